"""All that `onnx2c quantize` does between reading its flags and writing its results."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from onnx2c.codegen.samples import cleared_state
from onnx2c.compiler import optimized_program
from onnx2c.errors import CompileError
from onnx2c.frontend.annotations import with_variables_as_ports
from onnx2c.frontend.input_axes import fed_inputs
from onnx2c.frontend.outputs import with_only_outputs
from onnx2c.ir.dtypes import Array
from onnx2c.options import Options
from onnx2c.planner.boundary import lower_program
from onnx2c.quantize import summary
from onnx2c.quantize.accuracy import accuracy
from onnx2c.quantize.choices import Assignment, Precision
from onnx2c.quantize.data_checks import check_variety, require_finite
from onnx2c.quantize.exclusion import excluded_nodes
from onnx2c.quantize.folding import folded, require_float
from onnx2c.quantize.labels import read_labels, share_right
from onnx2c.quantize.network import Network
from onnx2c.quantize.parts import Judge
from onnx2c.quantize.quantizer import Quantizer, Settings, Verdict
from onnx2c.quantize.running import Dataset
from onnx2c.quantize.variables import with_variables_hidden
from onnx2c.report.facts import inspect_model
from onnx2c.report.terminal import problems_text
from onnx2c.verify.data import read_samples

_Facts = Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    """The flags of the same names."""

    data: Sequence[str]
    test_data: Sequence[str] | None
    labels: str | None
    method: str
    min_snr: float | None
    int8: bool
    exclude: Sequence[str]


@dataclass(frozen=True)
class Outcome:
    model: onnx.ModelProto
    samples: int
    report: Sequence[str]  # paragraphs
    warnings: Sequence[str]


def quantize(model: onnx.ModelProto, request: Request, options: Options, progress: Callable[[str], None]) -> Outcome:
    declared = [value.name for value in fed_inputs(model.graph)]
    model = with_only_outputs(model, options.only_output, options.state) if options.only_output else model
    require_float(model)
    progress("planning the float model")
    before = inspect_model(model, dataclasses.replace(options, ram=None, flash=None, quantized_io=False))
    if before.facts["problems"]:
        raise CompileError(before.facts["problems"][0])
    whole = dataclasses.replace(options, quantized_io=False, hop={})  # the data holds whole windows
    program = (
        optimized_program(model, whole, needs_bounds=False) if options.hop or not before.program else before.program
    )
    state = cleared_state(program, lower_program(program, whole)[0])
    carries = {**options.state, **{name: variable.output for name, variable in program.variables.items()}}
    model = with_variables_as_ports(model) if program.variables else model

    def read(paths: Sequence[str], flag: str) -> Dataset:
        require_finite(found := Dataset(read_samples(paths, program, carries, declared), state, carries), flag)
        return found

    def planned(assignment: Assignment) -> _Facts:
        progress("planning the quantised model")
        return inspect_model(with_variables_hidden(quantizer.write(assignment), program.variables), options).facts

    data = read(request.data, "--data")
    tests = read(request.test_data, "--test-data") if request.test_data else data
    warnings, network = check_variety(data), Network(folded(model))
    excluded = excluded_nodes(request.exclude, Network(model), program, network)
    expected = _outputs(model, tests)
    answer = next((name for name in expected if name not in carries.values()), network.outputs[0])
    labels = read_labels(request.labels, expected[answer]) if request.labels else None

    settings = Settings(request.method, request.min_snr, request.int8, excluded)
    quantizer = Quantizer(network, data, settings, options, progress)
    assignment, after = _fitted(quantizer, options, planned)
    progress("measuring the error")
    result, judge = quantizer.write(assignment), quantizer.judge_of(tests)
    got, verdict = _outputs(result, tests), quantizer.verdict(assignment, judge)
    errors = {name: accuracy(got[name], expected[name]) for name in expected}
    lines = [f"Worst for its bar: {summary.verdict_text(verdict)}"]
    if labels is not None:
        shares = [share_right(side[answer], expected[answer], labels) for side in (expected, got)]
        lines.append(f"Accuracy on {len(labels):,} labels: {shares[0]:.1%} in float, {shares[1]:.1%} quantised.")
    if max(assignment.values()) > Precision.INT8:
        plain = quantizer.verdict(quantizer.all_int8, quantizer.judge)
        lines.append(f"With --int8, {summary.verdict_text(plain)}")
        if labels is not None:
            share = share_right(_outputs(quantizer.write(quantizer.all_int8), tests)[answer], expected[answer], labels)
            lines[-1] += f" Its accuracy is {share:.1%}."
        lines.append("If that is enough for you, --int8 or a lower --min-snr gives a faster and smaller model.")
    report = [
        f"Against the float model, on {'the same data' if tests is data else 'the test data'}:\n"
        + summary.errors_table(errors, _worst_parts(judge, quantizer.noise(assignment, judge))),
        "\n".join(lines),
        summary.precisions_table(assignment),
        *summary.sizes_table(before.facts, after),
        *_advice(after, network, options),
    ]
    return Outcome(
        with_variables_hidden(result, program.variables), len(data), report, [*warnings, *_shortfall(verdict, request)]
    )


def _fitted(
    quantizer: Quantizer, options: Options, planned: Callable[[Assignment], _Facts]
) -> tuple[Assignment, _Facts]:
    """4-bit weights are slower than int8, so they are tried only where flash is short or is what counts."""
    assignment = quantizer.fastest()
    if min(assignment.values()) is Precision.FLOAT:
        plain = quantizer.verdict(quantizer.all_int8, quantizer.judge)
        raise CompileError(
            f"the bar cannot be met with anything in integers. With --int8, {summary.verdict_text(plain)}\n"
            "Lower the bar with --min-snr, or compile the float model."
        )
    if options.optimize == "flash":
        assignment = quantizer.smaller(assignment, math.inf)
    facts = planned(assignment)
    while options.flash and facts["memory"] and (excess := facts["memory"]["flash_bytes"] - options.flash) > 0:
        if (smaller := quantizer.smaller(assignment, excess)) is assignment:
            break
        assignment, facts = smaller, planned(smaller)
    return assignment, facts


def _outputs(model: onnx.ModelProto, data: Dataset) -> dict[str, list[Array]]:
    runs = list(data.runs(model))
    return {value.name: [run[value.name] for run in runs] for value in model.graph.output}


def _worst_parts(judge: Judge, noises: Array) -> dict[str, float]:
    pairs = list(zip(judge.parts, noises.tolist(), strict=True))
    return {name: max(noise for part, noise in pairs if part.tensor == name) for name in judge.tensors}


def _advice(facts: _Facts, network: Network, options: Options) -> list[str]:
    lines = summary.float_layers_text(facts, network)
    if not options.quantized_io:
        lines.append("Inputs and outputs are still float. Compile with --quantized-io to pass integers.")
    problems = problems_text(facts)
    if problems and facts["memory"] and (options.ram or options.flash):
        problems.append("A lower --min-snr lets more of the model be narrow.")
    return ["\n".join(lines), *problems] if lines else problems


def _shortfall(verdict: Verdict, request: Request) -> list[str]:
    if verdict.is_met:
        return []
    remedy = (
        "Drop --int8, so that the tensors at fault get more bits."
        if request.int8
        else "The bar is met on --data, which does not span the test data. Add such inputs to --data."
    )
    return [f"the bar is missed: {summary.verdict_text(verdict)} {remedy}"]
