"""What a random model's C must satisfy."""

import numpy as np
import onnxruntime
import pytest
from graph_builder import NUDGE
from support import SANITIZERS, WARNINGS

from onnx2c.compiler import translate
from onnx2c.errors import BudgetError
from onnx2c.ir.evaluate import bind_inputs, run_program
from onnx2c.memory.checker import check_plan
from onnx2c.options import Options
from onnx2c.verify.executable import Executable, Request

_NUDGES = (-0.13, 0.13, -0.01, 0.01)  # fixed point may be off by an eighth of a step before it rounds


def check_case(case, folder, *, on_qemu):
    options = Options.parse(**case.options, ram=_budget(case))
    compilation = translate(case.model, options)
    plan, manifest = compilation.plan, compilation.manifest
    assert manifest["ram_bytes"] <= (options.ram or np.inf)
    flags = [*WARNINGS, *([case.optimization] if on_qemu else [*SANITIZERS, "-O0"])]
    executable = Executable(compilation, folder, options.cpu if on_qemu else None, flags, "gcc")
    names = [port.name for port in case.model.graph.input]
    requests = [
        Request([x for name, x in zip(names, inputs, strict=True) if name not in options.state], is_stepped=run != 1)
        for run, inputs in enumerate(case.runs)
    ]
    reference, carried = _session(case.model), {}
    for inputs, outcome in zip(case.runs, executable.run(requests), strict=True):
        feed = dict(zip(names, inputs, strict=True)) | carried
        check_plan(plan, bind_inputs(plan.program, inputs).symbols)
        assert outcome.status == "OK"
        assert outcome.stack_bytes <= manifest["stack_bytes"], "the stack passed its bound"
        _compare(outcome.outputs, reference.run(None, feed), case.twin, feed)
        if not manifest["uses_float"]:
            for got, want in zip(outcome.outputs, run_program(plan.program, inputs), strict=True):
                np.testing.assert_array_equal(got, want, "C differs from the evaluator")
        results = dict(zip(plan.program.output_names, outcome.outputs, strict=True))
        carried = {name: results[source] for name, source in options.state.items()}
    return compilation


def _budget(case):
    if case.ram_factor is None:
        return None
    with pytest.raises(BudgetError) as refusal:
        translate(case.model, Options.parse(**case.options, ram=1))
    return int(refusal.value.needed * case.ram_factor)


def _session(model):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), settings)


def _distance(a, b):
    return np.abs(a.astype(float) - b).max()


def _compare(outputs, expected, twin, feed):
    """An output may differ by float rounding, and by twice what the twin moves when values near a tie are tipped."""
    nudged = []
    for k, (got, want) in enumerate(zip(outputs, expected, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        allowed = 2e-4 * max(np.abs(want).max(), 1) if want.dtype.kind == "f" else 0
        if not _distance(got, want) <= allowed:
            if not nudged:
                session = _session(twin)
                nudged = [session.run(None, feed | {NUDGE: np.array(steps, np.float32)}) for steps in _NUDGES]
            allowed += 2 * max(_distance(results[k], want) for results in nudged)
        assert _distance(got, want) <= allowed, f"output {k} is {_distance(got, want)} off, with {allowed} allowed"
