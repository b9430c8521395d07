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
from onnx2c.frontend.load.class_names import class_names
from onnx2c.frontend.load.input_axes import Axis, axes_of, fed_inputs
from onnx2c.frontend.rewrite.annotations import state_rate, stated_rate, with_variables_as_ports
from onnx2c.frontend.rewrite.outputs import with_only_outputs
from onnx2c.ir.dtypes import Array
from onnx2c.options import Options
from onnx2c.planner.boundary import lower_program
from onnx2c.quantize import summary
from onnx2c.quantize.choices import Assignment, Precision
from onnx2c.quantize.graph.exclusion import excluded_nodes
from onnx2c.quantize.graph.folding import folded, require_float
from onnx2c.quantize.graph.network import Network
from onnx2c.quantize.graph.variables import with_variables_hidden
from onnx2c.quantize.measure.accuracy import accuracy
from onnx2c.quantize.measure.data_checks import check_variety, require_finite
from onnx2c.quantize.measure.parts import Judge
from onnx2c.quantize.measure.running import Dataset
from onnx2c.quantize.measure.staged import StagedModel
from onnx2c.quantize.quantizer import Quantizer, QuantizerSettings, Verdict
from onnx2c.report.boxes import Matching
from onnx2c.report.confusion import confusion_text, share_right
from onnx2c.report.evaluation import Classification, Detection
from onnx2c.report.facts import inspect_model
from onnx2c.report.terminal import problems_text
from onnx2c.verify.data import Data, read_data
from onnx2c.verify.data.labels import Labels, NoLabels, answers, labels_in_data, labels_in_file, threshold_for

_Facts = Mapping[str, Any]
_Outputs = Mapping[str, Sequence[Array]]  # of each run


@dataclass(frozen=True)
class QuantizeRequest:
    """The flags of the same names."""

    data: Sequence[str]
    test_data: Sequence[str] | None
    labels: str | None
    method: str
    min_snr: float | None
    int8: bool
    exclude: Sequence[str]
    sample_rate: int | None = None


@dataclass(frozen=True)
class QuantizeOutcome:
    model: onnx.ModelProto
    samples: int
    report: Sequence[str]  # paragraphs
    warnings: Sequence[str]
    evaluation: Classification | Detection | None = None


def quantize(
    model: onnx.ModelProto, request: QuantizeRequest, options: Options, progress: Callable[[str], None]
) -> QuantizeOutcome:
    declared = [value.name for value in fed_inputs(model.graph)]
    sample_rate = request.sample_rate or stated_rate(model)
    model = with_only_outputs(model, options)
    require_float(model)
    progress("planning the float model")
    before = inspect_model(model, dataclasses.replace(options, ram=None, flash=None, quantized_io=False))
    if before.facts["problems"]:
        raise CompileError(before.facts["problems"][0])
    staged = StagedModel(model, options) if options.has_stages else None
    names = staged.class_names if staged else class_names(model, options)
    bare = _without_stages(model, options)
    whole = dataclasses.replace(bare, quantized_io=False, hop={})  # the data holds whole windows
    program = before.program
    if not program or staged or program.hop or program.states:
        program = optimized_program(model, whole, needs_bounds=False, is_plain=True)
    state = cleared_state(program, lower_program(program, whole)[0])
    carries = {state.input: state.output for state in program.states}
    float_model = model
    model = with_variables_as_ports(model) if program.variables else model

    def read(paths: Sequence[str], flag: str) -> tuple[Data, Dataset]:
        if staged:
            files = staged.read(paths, sample_rate)
        else:
            files = read_data(paths, program, carries, declared, sample_rate, options)
        require_finite(runs := Dataset(staged.fed(files.samples) if staged else files.samples, state, carries), flag)
        return files, runs

    def planned(assignment: Assignment) -> _Facts:
        progress("planning the quantised model")
        return inspect_model(with_variables_hidden(quantizer.write(assignment), program.variables), options).facts

    def scores_of(network: onnx.ModelProto, outputs: _Outputs) -> Sequence[Array]:
        """What labels are for: the first output, after any model that follows."""
        if not staged or not options.after:
            return _scores(outputs, tests)
        runs = staged.outputs(with_variables_hidden(network, program.variables), test_files.samples)
        return [next(iter(run.values())) for run in runs]

    files, data = read(request.data, "--data")
    test_files, tests = read(request.test_data, "--test-data") if request.test_data else (files, data)
    warnings = [*dict.fromkeys([*files.notes, *test_files.notes]), *check_variety(data)]
    network = Network(folded(model))
    excluded = excluded_nodes(request.exclude, Network(model), program, network)
    expected = _outputs(model, tests)
    scores, labels = scores_of(model, expected), None
    try:
        if not options.detect:
            labels = (
                labels_in_file(request.labels, scores) if request.labels else labels_in_data(test_files, scores, names)
            )
    except NoLabels as reason:
        warnings.append(f"no accuracy is given: {reason}")

    settings = QuantizerSettings(request.method, request.min_snr, request.int8, excluded)
    quantizer = Quantizer(network, data, settings, bare, progress)
    assignment, after = _fitted(quantizer, options, planned)
    progress("measuring the error")
    report, verdict, evaluation = _measured(quantizer, assignment, tests, expected, labels, scores, scores_of)
    result = with_variables_hidden(quantizer.write(assignment), program.variables)
    if staged and options.detect:
        both = (staged.outputs(each, test_files.samples) for each in (float_model, result))
        pictures = [test_files.pictures.get(number) for number in range(len(tests))]
        evaluation = Detection("the float model", "the quantised model", list(map(Matching.of, *both)), pictures, names)
        report.append(evaluation.text)
    report += [summary.precisions_table(assignment), *summary.sizes_table(before.facts, after)]
    warnings += [*_shortfall(verdict, request), *_slowdown(before.facts, after)]
    if sample_rate:
        state_rate(result, sample_rate)
    return QuantizeOutcome(result, len(data), [*report, *_advice(after, network, options)], warnings, evaluation)


def _without_stages(model: onnx.ModelProto, options: Options) -> Options:
    """Options that name the axes or the ports of a stage mean nothing to the model alone."""
    if not options.has_stages:
        return options
    inputs = fed_inputs(model.graph)
    axes = {
        name
        for value in inputs
        for axis in axes_of(value)
        if isinstance(axis, Axis)
        for name in (axis.name, axis.placeholder)
    }
    dim = {name: bounds for name, bounds in options.dim.items() if name in axes or not options.before}
    return dataclasses.replace(
        options.without_stages(), dim=dim, external=(), hop={} if options.before else options.hop
    )


def _measured(
    quantizer: Quantizer,
    assignment: Assignment,
    tests: Dataset,
    expected: _Outputs,
    labels: Labels | None,
    float_scores: Sequence[Array],
    scores_of: Callable[[onnx.ModelProto, _Outputs], Sequence[Array]],
) -> tuple[list[str], Verdict, Classification | Detection | None]:
    """The paragraphs about the error."""

    def answers_in(scores: Sequence[Array]) -> Array:
        return answers(scores, threshold_for(float_scores))

    written = quantizer.write(assignment)
    judge, got = quantizer.judge_of(tests), _outputs(written, tests)
    found = Classification("the quantised model", answers_in(scores_of(written, got)), labels) if labels else None
    verdict = quantizer.verdict(assignment, judge)
    lines = [f"Worst for its bar: {summary.verdict_text(verdict)}"]
    if labels and found:
        before, after = share_right(answers_in(float_scores), labels), share_right(found.answers, labels)
        lines.append(f"Accuracy on {len(labels.expected):,} labels: {before} in float, {after} quantised.")
    if max(assignment.values()) > Precision.INT8:
        lines.append(f"With --int8, {summary.verdict_text(quantizer.verdict(quantizer.all_int8, quantizer.judge))}")
        if labels is not None:
            plain = quantizer.write(quantizer.all_int8)
            lines[-1] += (
                f" Its accuracy is {share_right(answers_in(scores_of(plain, _outputs(plain, tests))), labels)}."
            )
        lines.append("If that is enough for you, --int8 or a lower --min-snr keeps more of the model in 8 bits.")
    errors = {name: accuracy(got[name], expected[name]) for name in expected}
    table = summary.errors_table(errors, _worst_parts(judge, quantizer.noise(assignment, judge)))
    which = "the same data" if judge is quantizer.judge else "the test data"
    matrix = [confusion_text(found.answers, found.labels, found.whose)] if found else []
    return [f"Against the float model, on {which}:\n{table}", "\n".join(lines), *matrix], verdict, found


def _fitted(
    quantizer: Quantizer, options: Options, planned: Callable[[Assignment], _Facts]
) -> tuple[Assignment, _Facts]:
    """4-bit weights are slower than int8, so they are tried only where flash is short or is what counts."""
    quantizer.choose_channel_scales()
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


def _outputs(model: onnx.ModelProto, data: Dataset) -> _Outputs:
    runs = list(data.runs(model))
    return {value.name: [run[value.name] for run in runs] for value in model.graph.output}


def _scores(outputs: _Outputs, data: Dataset) -> Sequence[Array]:
    """The first output that is not state, which labels are for."""
    return outputs[min(outputs, key=lambda name: name in data.carries.values())]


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


def _shortfall(verdict: Verdict, request: QuantizeRequest) -> list[str]:
    if verdict.is_met:
        return []
    remedy = (
        "Drop --int8, so that the tensors at fault get more bits."
        if request.int8
        else "The bar is met on --data, which does not span the test data. Add such inputs to --data."
    )
    return [f"the bar is missed: {summary.verdict_text(verdict)} {remedy}"]


def _slowdown(before: _Facts, after: _Facts) -> list[str]:
    """For an unknown CPU the estimates say too little."""
    if after["cpu"] == "generic" or not after["cycles"] or after["cycles"] <= before["cycles"]:
        return []
    return [
        f"the result is slower than the float model, by an estimated {after['cycles'] / before['cycles'] - 1:.0%}. "
        "If the float model fits, compile that."
    ]
