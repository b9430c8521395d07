"""The tensors that a model stores, in its own file or beside it."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from onnx2c.errors import CompileError, printable, quoted
from onnx2c.ir.dtypes import BOOL, INT64, UINT8, Array, DType, bits, type_name
from onnx2c.limits import MOST_RANK, MOST_STORED_BYTES

Stored = onnx.TensorProto | onnx.SparseTensorProto
LFS_POINTER = b"version https://git-lfs"


def dtype_of(code: int) -> DType:
    try:
        dtype: DType = onnx.helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise CompileError(f"{code} is not an element type of ONNX. Export the model again.") from None
    if "complex" in type_name(dtype):
        raise CompileError("complex tensors are not supported. Hold the two parts along a last axis of 2.")
    return dtype


def stored_bytes(tensor: Stored) -> int:
    """What its dimensions call for, if it is dense."""
    values = _values_of(tensor)
    if len(tensor.dims) > MOST_RANK:
        raise _damaged(tensor, f"it has more than {MOST_RANK} axes")
    if min(tensor.dims, default=0) < 0 or math.prod(filter(None, tensor.dims)) > 8 * MOST_STORED_BYTES:
        raise _damaged(tensor, f"its shape is {list(tensor.dims)}")
    return int(math.prod(tensor.dims) * bits(dtype_of(values.data_type)) + 7) // 8


def array_of(tensor: Stored) -> Array:
    size = stored_bytes(tensor)
    if isinstance(tensor, onnx.SparseTensorProto):
        return _dense(tensor)
    if is_external(tensor):
        raise CompileError(f"the data of {quoted(tensor.name)} is in another file. Pass the model by its path.")
    if tensor.HasField("raw_data") and (held := len(tensor.raw_data)) != size:
        raise _damaged(tensor, f"its shape needs {size:,} bytes, and it holds {held:,}")
    try:
        array = np.asarray(numpy_helper.to_array(tensor), dtype_of(tensor.data_type))
    except (ValueError, TypeError) as error:
        raise _damaged(tensor, printable(str(error))) from None
    return np.asarray(array.view(UINT8) != 0) if array.dtype == BOOL else array


def is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def read_external(tensor: onnx.TensorProto, folder: Path) -> str:
    """Move a tensor's data in from its file, and return that file's name."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, size = entries.get("location", ""), stored_bytes(tensor)
    offset, length = entries.get("offset") or "0", entries.get("length") or str(size)
    if not location or not location.isprintable() or not all(n.isdecimal() and len(n) < 19 for n in (offset, length)):
        raise _damaged(tensor, f"it does not say where in {quoted(location)} its data lies")
    if int(length) != size:
        raise _damaged(tensor, f"its shape needs {size:,} bytes, and {quoted(location)} is said to hold {length}")
    kept = f"the model keeps its weights in {quoted(location)}"
    try:
        path = (folder / location).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise CompileError(f"{kept}, which leads outside its folder. Copy the file itself next to the model.")
        if not path.is_file():
            raise CompileError(f"{kept}, and its folder has no such file. Copy it there, under that name.")
        with path.open("rb") as file:
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                raise CompileError(f"{kept}, which is a Git LFS pointer. Fetch it with `git lfs pull`.")
            file.seek(int(offset))
            data = file.read(size)
    except (OSError, RuntimeError) as error:  # the second is a loop of links
        raise CompileError(f"{kept}, which cannot be read ({printable(str(error))}). Copy it again.") from None
    if len(data) < size:
        raise CompileError(f"{kept}, which is cut short or belongs to another model. Copy it again.")
    tensor.raw_data, tensor.data_location = data, onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
    return str(location)


def _dense(tensor: onnx.SparseTensorProto) -> Array:
    values, at, shape = array_of(tensor.values), array_of(tensor.indices), tuple(tensor.dims)
    if values.ndim != 1 or at.dtype != INT64 or at.shape not in (values.shape, (len(values), len(shape))):
        raise _damaged(tensor, "its indices do not match its values")
    if np.any((at < 0) | (at >= (math.prod(shape) if at.ndim == 1 else shape))):
        raise _damaged(tensor, "an index lies outside it")
    dense = np.full(shape, "", object) if values.dtype == object else np.zeros(shape, values.dtype)
    dense.flat[at if at.ndim == 1 else np.ravel_multi_index(tuple(at.T), shape)] = values
    return dense


def _values_of(tensor: Stored) -> onnx.TensorProto:
    return tensor.values if isinstance(tensor, onnx.SparseTensorProto) else tensor


def _damaged(tensor: Stored, cause: str) -> CompileError:
    return CompileError(f"the tensor {quoted(_values_of(tensor).name)} is damaged: {cause}. Export the model again.")
