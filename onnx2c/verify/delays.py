"""Verify C that keeps delay lines, whose runs the reference cannot follow layer by layer.

The model is also compiled with none, and that plain C is verified in the usual way. The two must then agree.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx

from onnx2c.compiler import Compilation, best_fit, effective_model, optimized_program
from onnx2c.errors import CompileError, quoted
from onnx2c.ir.dtypes import Array
from onnx2c.ir.evaluate import bind_inputs
from onnx2c.ir.program import Program
from onnx2c.ir.state import StateStorage
from onnx2c.options import Options
from onnx2c.planner.search import Planner
from onnx2c.target.cpu import parse_cpu
from onnx2c.verify.comparison import Tolerance
from onnx2c.verify.data import Sample
from onnx2c.verify.executable import Outcome
from onnx2c.verify.reference import Reference
from onnx2c.verify.signals import joined, seen_by
from onnx2c.verify.verification import Bench, Findings, Verification, told


def needs_plain_twin(program: Program) -> bool:
    """Whether the C holds a state that cannot be read after each run, from an output or from a variable's place.

    Or it takes a frame row by row, and so has no input that the reference could be given.
    """
    return bool(program.row_feed) or any(
        state.storage is not StateStorage.TENSOR or not (state.is_shown or state.is_variable)
        for state in program.states
    )


def plain_compilation(source: onnx.ModelProto, options: Options) -> Compilation:
    options = _plain(options)
    return best_fit(Planner(optimized_program(source, options, is_plain=True), options), "plain", options)


def run_in_turn(program: Program, runs: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
    """Run the program in NumPy on each input in turn, starting from a reset."""
    evaluator = None
    for inputs in runs:
        evaluator = bind_inputs(program, inputs, evaluator)
        yield evaluator.run(program.graph)


def _plain(options: Options) -> Options:
    options = replace(options, hooks=False, self_test=False, serve=False)
    return replace(options, hop={}, hop_through_padding=False, ram=None, flash=None, step=None)


class _DelayVerification(Verification):
    def __init__(self, compilation: Compilation, source: onnx.ModelProto, options: Options, bench: Bench) -> None:
        super().__init__(compilation, effective_model(source, options)[0], options, bench)
        self._source = source

    def _plain(self, options: Options) -> Verification:
        self._bench.progress("compiling the model again, with no caches")
        bench = replace(self._bench, folder=self._bench.folder / "plain", firmware=None)
        if self._bench.firmware:  # Whoever has a board need not have QEMU, so the twin runs on the host.
            options = replace(options, cpu=parse_cpu("generic"))
        return Verification(plain_compilation(self._source, options), self._model, _plain(options), bench)

    def _concluded(self, findings: Findings, outcomes: Sequence[Outcome], faults: Iterable[str]) -> Findings:
        return replace(
            findings,
            stack_bytes=max(outcome.stack_bytes for outcome in outcomes),
            second_stack_bytes=max(outcome.second_stack_bytes for outcome in outcomes),
            step_calls=max(outcome.calls for outcome in outcomes),
            failure=findings.failure or next(filter(None, faults), "") or self._self_test_failure(),
        )

    def _fault(self, run: int, got: Outcome, expected: Sequence[Array], status: str = "OK") -> str:
        if got.status != status:
            return f"run {run + 1} ended with ONNX2C_{got.status}, but with no caches it gives ONNX2C_{status}."
        for port, output, wanted in zip(self._compilation.files.interface.outputs, got.outputs, expected, strict=False):
            if (difference := Tolerance().compare(output, wanted, self.steps.get(port.name))).wrong:
                fault = "put_row" if self._program.row_feed else "what is kept between runs"
                plain = "a whole frame" if self._program.row_feed else "no caches"
                return (
                    f"in run {run + 1}, the output {quoted(port.name)} {told(difference)}\n"
                    f"With {plain} the C is right, so the fault lies in {fault}."
                )
        return ""


class StateVerification(_DelayVerification):
    """For a model whose own state became delay lines, or is no longer among its outputs, or that takes rows."""

    def compare(self, samples: Sequence[Sample], reference: Reference, tolerance: Tolerance | None) -> Findings:
        outcomes, plain = list(self.outcomes(samples)), self._plain(self._options)
        judged, kept = itertools.tee(plain.outcomes(samples))
        pairs = enumerate(zip(outcomes, kept, strict=True))
        faults = (self._fault(run, got, wanted.outputs, wanted.status) for run, (got, wanted) in pairs)
        return self._concluded(plain.judge(samples, judged, reference, tolerance), outcomes, faults)


class HopVerification(_DelayVerification):
    """The samples are the inputs of consecutive runs, with the warm-up."""

    def compare(self, samples: Sequence[Sample], reference: Reference, tolerance: Tolerance | None) -> Findings:
        hop, names = self._program.hop, self._program.output_names
        assert hop
        outcomes, signal, runs = (
            list(self.outcomes(samples)),
            joined(samples, hop),
            range(hop.warmup_runs, len(samples)),
        )
        wholes = [seen_by(run, signal, hop) for run in (runs if hop.is_window else runs[-1:])]
        pins = {
            name: (len(samples) * axis.size,) * 2
            for axis in (() if hop.is_window else hop.axes)
            # The extent may be named by a placeholder, which a bound on the axis itself would override.
            for name in (str(axis.extent), *({f"{axis.input}_{axis.axis}"} & self._options.dim.keys()))
        }
        plain = self._plain(replace(self._options, dim={**self._options.dim, **pins}))
        judged, kept = itertools.tee(plain.outcomes(wholes))  # lazy, so a mismatch still ends the runs
        findings = plain.judge(wholes, judged, reference, tolerance)
        if findings.failure:
            return replace(findings, failure=f"even without --hop, {findings.failure}")
        if failed := [self._fault(run, got, []) for run, got in enumerate(outcomes) if got.status != "OK"]:
            return replace(findings, failure=failed[0])

        got = [outcomes[run].outputs for run in runs]
        exact = [[outputs[name] for name in names] for outputs in map(reference.run, wholes)]
        if not hop.is_window:
            exact, expected = _by_runs(exact[0], got), _by_runs(next(kept).outputs, got)
        elif hop.sees_past:
            expected = list(run_in_turn(self._program, map(self._in_order, samples)))[hop.warmup_runs :]
        else:
            expected = [outcome.outputs for outcome in kept]
        distances = {name: self._distance(number, got, exact) for number, name in enumerate(names)}
        findings = replace(findings, moved=distances) if hop.sees_past else replace(findings, errors=distances)
        faults = (self._fault(run, outcomes[run], wanted) for run, wanted in zip(runs, expected, strict=False))
        return self._concluded(replace(findings, compared=len(expected)), outcomes, faults)

    def _distance(self, output: int, got: Sequence[list[Array]], exact: Sequence[list[Array]]) -> float:
        step = self.steps.get(self._program.output_names[output])
        return max(Tolerance().compare(a[output], b[output], step).error for a, b in zip(got, exact, strict=False))


def _by_runs(wholes: Sequence[Array], runs: Sequence[list[Array]]) -> list[list[Array]]:
    """The part of a whole signal's outputs that each run should give. A model may cut off the last ones."""
    parts = []
    for run, outputs in enumerate(runs):
        part = [_part(whole, got.shape, run) for whole, got in zip(wholes, outputs, strict=True)]
        if all(wanted.shape == got.shape for wanted, got in zip(part, outputs, strict=True)):
            parts.append(part)
    if not parts:
        raise CompileError("the signal is too short for the model to give any output. Give more --samples or --data.")
    return parts


def _part(whole: Array, shape: Sequence[int], run: int) -> Array:
    for axis, count in enumerate(shape):
        if count != whole.shape[axis]:
            whole = np.split(whole, [run * count, (run + 1) * count], axis)[1]
    return whole
