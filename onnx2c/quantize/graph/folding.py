"""Bring a float model into the shape that is quantised: constants folded, and batch norms inside their layers."""

from __future__ import annotations

import contextlib
import itertools
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper, version_converter

from onnx2c.errors import CompileError, printable
from onnx2c.frontend.load.input_axes import fed_inputs
from onnx2c.frontend.load.onnx_graph import domain_name, node_name, opsets_of, subgraphs
from onnx2c.frontend.load.stored import array_of
from onnx2c.frontend.ops import qonnx
from onnx2c.quantize.graph.attention import move_key_factors
from onnx2c.quantize.graph.operators import RECURRENT
from onnx2c.quantize.graph.unfusing import unfuse
from onnx2c.verify.reference import import_runtime

WIDE_OPSET = 21  # the first whose QuantizeLinear knows 4 and 16 bits
_WIDE_IR_VERSION = 10
_PER_CHANNEL_OPSET = 13
_QUANTIZED = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeLSTM")
_CONVERTER_ERRORS = RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError


def require_float(model: onnx.ModelProto) -> None:
    if any(node.op_type in _QUANTIZED or node.domain in qonnx.DOMAINS for node in _every_node(model.graph.node)):
        raise CompileError("the model is quantised already. Start from the float model.")


def folded(original: onnx.ModelProto) -> onnx.ModelProto:
    """The nodes have the names that `inspect` shows, and every weight is an initializer."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    for sparse in model.graph.sparse_initializer:  # only dense weights are quantised
        model.graph.initializer.append(numpy_helper.from_array(array_of(sparse), sparse.values.name))
    del model.graph.sparse_initializer[:]
    inputs = fed_inputs(model.graph)
    del model.graph.input[:], model.graph.value_info[:]  # exporters declare wrong inner shapes
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, _WIDE_IR_VERSION)
    taken: set[str] = set()
    for node in model.graph.node:
        node.name = unused_name(node_name(node), taken)
    # The converter drops local functions, which the first folding inlines, and adds constants, which the second folds.
    model = _upgraded(_optimized(model))
    unfuse(model.graph)
    model = _optimized(model)
    move_key_factors(model)
    del model.graph.value_info[:]
    taken = {node.name for node in model.graph.node}
    for node in model.graph.node:
        if fusion := re.fullmatch(r"(.+?)(/\w+Fusion/?)+", node.name):  # as in `dense/MatMulAddFusion`
            node.name = unused_name(fusion[1], taken)
        if node.op_type in RECURRENT and not node.output[0]:  # its state is calibrated on every step
            node.output[0] = unused_name(f"{node.name}/steps", taken)
    return model


def unused_name(wanted: str, taken: set[str]) -> str:
    """It is added to `taken`."""
    names = itertools.chain([wanted], (f"{wanted}_{k}" for k in itertools.count(2)))
    name = next(name for name in names if name not in taken)
    taken.add(name)
    return name


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    opset = opsets_of(model).get("", WIDE_OPSET)
    with contextlib.suppress(*_CONVERTER_ERRORS):
        return model if opset >= WIDE_OPSET else version_converter.convert_version(model, WIDE_OPSET)
    try:
        return model if opset >= _PER_CHANNEL_OPSET else version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    except _CONVERTER_ERRORS as error:
        raise CompileError(
            f"ONNX cannot convert the model to opset {_PER_CHANNEL_OPSET}, which a scale for each channel needs "
            f"({printable(str(error))}). Export it with that opset or a later one."
        ) from None


def _optimized(original: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX Runtime hands its result over only through a file."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            saved = str(Path(folder, "folded.onnx"))
            model = None if _refusal(original, saved) else onnx.load(saved)
    except (OSError, DecodeError):
        model = None
    if model is None and (refusal := _refusal(original, "")):
        raise CompileError(
            f"ONNX Runtime cannot load the model: {refusal}\nTry a newer version of it, or export the model again."
        )
    if model is None:
        raise CompileError(
            "cannot write a copy of the model into the temporary folder. "
            "Free some space there, or set TMPDIR to another folder."
        )
    import_used_domains(model)
    return model


def _refusal(model: onnx.ModelProto, saved: str) -> str:
    """Why ONNX Runtime cannot optimise the model, and save it if a path is given. Empty if it can."""
    runtime = import_runtime()
    settings = runtime.SessionOptions()
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    settings.optimized_model_filepath = saved
    try:
        runtime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    except Exception as error:  # its errors have no base class of their own
        return printable(str(error).strip())[-400:]
    return ""


def import_used_domains(model: onnx.ModelProto) -> None:
    """ONNX Runtime imports every domain that it knows."""
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    versions = opsets_of(model)
    used = {domain_name(node.domain) for node in _every_node(nodes)} | ({""} & versions.keys())
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(domain, versions.get(domain, 1)) for domain in sorted(used))


def _every_node(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _every_node(graph.node)
