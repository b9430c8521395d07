"""Read a model, and the tensors and types in it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, numpy_helper, version_converter

from onnx2c.errors import CompileError, printable, quoted
from onnx2c.ir.dtypes import Array, DType, type_name

OLDEST_OPSET = 7


@dataclass(frozen=True)
class Source:
    model: onnx.ModelProto
    files: tuple[str, ...] = ()  # external data that was read, relative to the model's folder


def load_model(model: str | os.PathLike[str] | onnx.ModelProto) -> Source:
    source = Source(model) if isinstance(model, onnx.ModelProto) else _read(Path(model))
    if not source.model.graph.output:
        raise CompileError("the model has no outputs: it is empty, cut short or not ONNX. Export it again.")
    return Source(_upgraded(source.model), source.files)


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_name(entry.domain): entry.version for entry in owner.opset_import}


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def dtype_of(code: int) -> DType:
    try:
        dtype: DType = onnx.helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise CompileError(f"{code} is not an element type of ONNX. Export the model again.") from None
    if "complex" in type_name(dtype):
        raise CompileError("complex tensors are not supported. Hold the two parts along a last axis of 2.")
    return dtype


def array_of(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
    if isinstance(tensor, onnx.SparseTensorProto):
        values, at = array_of(tensor.values), array_of(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.flat[at if at.ndim == 1 else np.ravel_multi_index(tuple(at.T), dense.shape)] = values
        return dense
    if external_data_helper.uses_external_data(tensor):
        raise CompileError(f"the data of {quoted(tensor.name)} is in another file. Pass the model by its path.")
    try:
        return np.asarray(numpy_helper.to_array(tensor), dtype_of(tensor.data_type))
    except (ValueError, TypeError) as error:
        raise CompileError(f"the tensor {quoted(tensor.name)} is damaged ({error}). Export the model again.") from None


def _read(path: Path) -> Source:
    shown = printable(str(path))
    try:
        contents = path.read_bytes()
        model = onnx.load_model_from_string(contents)
    except OSError as error:
        raise CompileError(f"cannot read {shown}: {error.strerror}. Check the path.") from None
    except DecodeError:
        raise CompileError(f"{shown} {_what_instead(contents)}") from None
    outside = [t for t in external_data_helper._get_all_tensors(model) if external_data_helper.uses_external_data(t)]
    files = {entry.value for tensor in outside for entry in tensor.external_data if entry.key == "location"}
    try:
        external_data_helper.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        names = ", ".join(map(quoted, sorted(files)))
        raise CompileError(
            f"cannot read the weights that {shown} keeps in {names} ({printable(str(error))}). "
            "Keep those files in the model's folder."
        ) from None
    return Source(model, tuple(sorted(files)))


def _what_instead(contents: bytes) -> str:
    if contents.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer. Fetch the model with `git lfs pull`."
    if contents[4:8] == b"TFL3":
        return "is a TensorFlow Lite model. Convert it to ONNX first, with tf2onnx."
    return "is damaged, or is not an ONNX model. Export or copy it again."


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    opset, newest = opsets_of(model).get("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise CompileError(f"the model has opset {opset}, and the newest known is {newest}. Export it with that one.")
    if opset >= OLDEST_OPSET:
        return model
    try:
        return version_converter.convert_version(model, OLDEST_OPSET)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise CompileError(
            f"ONNX cannot convert this model from opset {opset} ({printable(str(error))}). Export it with a newer one."
        ) from None
