"""Indices and sizes that come from data: whatever they hold, C stays in bounds and ends as the evaluator does."""

import numpy as np
import pytest
from differential.effort import FACTOR
from differential.worst_values import worst
from support import Built, parse

from onnx2c.ir import dims
from onnx2c.ir.evaluate import RunError, run_program

# Each reads some of: float[2,3] x, float[1,1,2,3] image, int64[1] i, j and k, int64[2] pair, float[1] f, g and h.
NODES = {
    "gather": "y = Gather<axis=1>(x, pair)",
    "gather by a float": "at = Cast<to=7>(f) y = Gather(x, at)",
    "gather by the greatest": "at = ArgMax<axis=1>(x) y = Gather<axis=1>(x, at)",
    "gather_nd": "y = GatherND(x, pair)",
    "scatter": "y = ScatterElements(pair, i, j)",
    "slice": "axes = Constant<value_ints=[1]>() y = Slice(x, i, j, axes, k)",
    "reshape": "y = Reshape(x, pair)",
    "expand": "y = Expand(f, pair)",
    "tile": "y = Tile(x, pair)",
    "fill": "y = ConstantOfShape(pair)",
    "pad": "axes = Constant<value_ints=[1]>() y = Pad(x, pair, , axes)",
    "reflect": 'axes = Constant<value_ints=[1]>() y = Pad<mode="reflect">(x, pair, , axes)',
    "split": "y, rest = Split<axis=1>(x, pair)",
    "top_k": "values, y = TopK(x, i)",
    "range": "a = Squeeze(i) b = Squeeze(j) c = Squeeze(k) y = Range(a, b, c)",
    "range of floats": "a = Squeeze(f) b = Squeeze(g) c = Squeeze(h) y = Range(a, b, c)",
    "one_hot": "depth = Squeeze(g) y = OneHot(f, depth, pair)",
    "trilu": "n = Squeeze(i) y = Trilu(x, n)",
    "resize": 'scales = Concat<axis=0>(f, g) y = Resize<mode="linear">(x, , scales)',
    "resize to a size": "y = Resize(x, , , pair)",
    "grid_sample": "s = Constant<value_ints=[1,3,1,2]>() grid = Reshape(x, s) y = GridSample(image, grid)",
}
PORTS = {"x": "float[2,3]", "image": "float[1,1,2,3]", "pair": "int64[2]"}
PORTS |= dict.fromkeys("ijk", "int64[1]") | dict.fromkeys("fgh", "float[1]")


def wild_inputs(program, random):
    """Tame values are mixed in, so that a run gets past its first check."""
    arrays = []
    for port in program.inputs:
        shape, dtype = [dims.upper(extent) for extent in port.view.shape], port.view.dtype
        is_wild = random.random(shape) < random.choice([0, 0.5, 1])
        arrays.append(np.where(is_wild, random.choice(worst(dtype), shape), random.integers(0, 4, shape).astype(dtype)))
    return arrays


@pytest.mark.parametrize("name", NODES)
def test_any_operand_gives_the_result_or_the_status_of_the_evaluator(name, tmp_path):
    ports = ", ".join(f"{kind} {port}" for port, kind in PORTS.items())
    built = Built(parse(f"({ports}) => (y) {{ {NODES[name]} }}"), tmp_path, default_max=8)
    program, random = built.compilation.plan.program, np.random.default_rng(0)
    runs = [wild_inputs(program, random) for _ in range(40 * FACTOR)]
    outcomes = built.run(*runs)
    assert "OK" in {outcome.status for outcome in outcomes}
    for inputs, outcome in zip(runs, outcomes, strict=True):
        try:
            (want,) = run_program(program, inputs)
        except RunError as error:
            assert outcome.status == error.status.name, inputs
        else:
            assert outcome.status == "OK", inputs
            assert outcome.outputs[0].shape == want.shape, inputs
            np.testing.assert_allclose(outcome.outputs[0], want, rtol=1e-5, err_msg=str(inputs))
