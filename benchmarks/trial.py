"""Measure one case, and hold it to what needs no record: right answers, and the compiler's own promises."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx

from benchmarks.cases import PLAIN, CaseName, Variant
from benchmarks.measure import Measurement, measure
from benchmarks.networks import NETWORKS
from benchmarks.networks.builder import FLOAT, noise_for
from onnx2c.compiler import Compilation, translate
from onnx2c.ir.dtypes import Array
from onnx2c.options import Options
from onnx2c.target.cpu import Feature, parse_cpu
from onnx2c.verify.executable import Request
from onnx2c.verify.reference import Reference

Tensors = Mapping[str, Array]

_MOST_ERROR_IN_FLOAT = 1e-4
_MOST_ERROR_IF_QUANTIZED = 0.1
_MOST_ESTIMATE_ERROR = 0.15
_LEAST_ESTIMATED_CYCLES = 1_000_000  # Shorter runs are held to no bound.
_RUNS_WITH_STATE = 4
_CALIBRATION_SAMPLES = 32


def run_trial(name: CaseName, variant: Variant) -> tuple[Measurement, list[str]]:
    """The measurement, and the faults that it shows. Its figures gain the planner's `estimate` of the cycles."""
    network = NETWORKS[name.network]
    original = network.model()
    model = _quantized(original, name.core) if variant.is_quantized_first else original
    options = Options.parse(**{"name": "net", "cpu": name.core, **network.options, **variant.options})
    compilation = translate(model, options)
    samples, expected = (_hops if options.hop else _consecutive_runs)(original, options)
    inputs = [port["name"] for port in compilation.manifest["inputs"]]
    requests = [Request([sample[port] for port in inputs], is_stepped=bool(options.step)) for sample in samples]
    measurement = measure(compilation, parse_cpu(name.core), requests, variant.cflags)
    if "cycles" in measurement.figures:
        measurement.figures["estimate"] = round(compilation.plan.cycles)

    faults = [
        f"the output {port['name']} differs from ONNX Runtime's"
        for port, got in zip(compilation.manifest["outputs"], measurement.outcome.outputs, strict=False)
        if not is_near(got, expected[port["name"]], model)
    ]
    faults += _broken_promises(name, compilation, measurement)
    return measurement, faults


def _quantized(model: onnx.ModelProto, core: str) -> onnx.ModelProto:
    random = np.random.RandomState(2)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "float.onnx"))
        np.save(Path(folder, "data.npy"), [noise_for(model, random)["x"] for _ in range(_CALIBRATION_SAMPLES)])
        words = ["quantize", "float.onnx", "--data=data.npy", "--output=quantized.onnx", f"--cpu={core}"]
        done = subprocess.run([sys.executable, "-m", "onnx2c", *words], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"onnx2c quantize failed: {done.stderr}")
        return onnx.load(Path(folder, "quantized.onnx"))


def _consecutive_runs(model: onnx.ModelProto, options: Options) -> tuple[list[Tensors], Tensors]:
    """The inputs of each run, and what ONNX Runtime gives in the last."""
    reference, random = Reference(model), np.random.RandomState(1)
    samples = [noise_for(model, random) for _ in range(_RUNS_WITH_STATE if options.state else 1)]
    state = {value.name: _cleared(value, options) for value in model.graph.input if value.name in options.state}
    for sample in samples:
        outputs = reference.run(sample | state)
        state = {name: outputs[source] for name, source in options.state.items()}
    return list(samples), outputs


def _cleared(value: onnx.ValueInfoProto, options: Options) -> Array:
    """A state after a reset, at the least of its lengths."""
    tensor = value.type.tensor_type
    shape = [options.dim[dim.dim_param][0] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
    return np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))


def _hops(model: onnx.ModelProto, options: Options) -> tuple[list[Tensors], Tensors]:
    """The inputs of each run over two windows, and what ONNX Runtime gives on the second window."""
    ((dimension, size),) = options.hop.items()
    name, _, axis = dimension.rpartition("_")
    random = np.random.RandomState(1)
    windows = [noise_for(model, random)[name] for _ in range(2)]
    signal = np.concatenate(windows, int(axis))
    parts = np.split(signal, signal.shape[int(axis)] // size, int(axis))
    return [{name: part} for part in parts], Reference(model).run({name: windows[-1]})


def is_near(got: Array, expected: Array, model: onnx.ModelProto) -> bool:
    """The error is the root mean square of the differences, over the deviation of the expected values.

    Roundings that go the other way add up through a quantised network. So this catches a broken kernel, and leaves
    the last bit to the tests.
    """
    if got.shape != expected.shape:
        return False
    is_quantized = any("Quantize" in node.op_type for node in model.graph.node)
    most_error = _MOST_ERROR_IF_QUANTIZED if is_quantized else _MOST_ERROR_IN_FLOAT
    if expected.dtype == np.float16:  # Its last place is coarser than the error that float32 is allowed.
        most_error = max(most_error, float(np.finfo(np.float16).eps))
    return bool(np.sqrt(np.mean(np.square(got.astype(float) - expected))) <= most_error * expected.std())


def _is_timed_as_on_the_chip(name: CaseName, measurement: Measurement) -> bool:
    """An ESP32's C is built by the ESP8266's compiler, so where it has a large share the cycles prove no estimate."""
    if not parse_cpu(name.core).has(Feature.XTENSA):
        return True
    in_c = sum(cycles for symbol, cycles in measurement.profile.items() if "_asm_" not in symbol)
    return in_c <= _MOST_ESTIMATE_ERROR * measurement.figures["cycles"]


def _broken_promises(name: CaseName, compilation: Compilation, measurement: Measurement) -> Iterator[str]:
    manifest, figures, stack = compilation.manifest, measurement.figures, measurement.outcome.stack_bytes
    if stack > manifest["stack_bytes"]:
        yield f"the stack takes {stack} bytes, over its bound of {manifest['stack_bytes']}"
    if measurement.misaligned_accesses and parse_cpu(name.core).has(Feature.RISCV):
        yield "it makes a misaligned access, which many RISC-V chips trap"
    has_integer_ends = not any("float" in port["dtype"] for port in [*manifest["inputs"], *manifest["outputs"]])
    if NETWORKS[name.network].precision != FLOAT and has_integer_ends and manifest["uses_float"]:
        yield "it is quantised throughout, but uses float"
    is_long = figures.get("cycles", 0) > _LEAST_ESTIMATED_CYCLES
    if name.variant == PLAIN.name and is_long and _is_timed_as_on_the_chip(name, measurement):
        ratio = figures["estimate"] / figures["cycles"]
        if abs(ratio - 1) > _MOST_ESTIMATE_ERROR:
            yield f"the planner estimates {ratio:.2f} times the cycles"
