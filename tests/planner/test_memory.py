"""Budgets, streaming, and memory outside the arena."""

import dataclasses
import re

import numpy as np
import pytest
from networks import Network, residual_network
from support import Built, compiled, oracle, parse

from benchmarks.networks import NETWORKS
from onnx2c.errors import BudgetError
from onnx2c.ir.evaluate import run_program
from onnx2c.planner.checker import PlanError, check_plan
from onnx2c.planner.plan import Region, Stream
from onnx2c.verify.executable import Request

M4 = "cortex-m4"


def longest_stream(plan):
    return max(len(step.stages) for step in plan.steps if isinstance(step, Stream))


def test_a_refusal_names_the_smallest_budget_and_that_budget_works():
    _, model = residual_network()
    with pytest.raises(BudgetError) as refusal:
        compiled(model, cpu=M4, ram="1K")
    needed = refusal.value.needed
    assert re.search(rf"{needed - 1024} bytes short.*--ram {needed}.*peak at Conv", str(refusal.value))
    assert compiled(model, cpu=M4, ram=needed).manifest["ram_bytes"] == needed
    assert compiled(model, cpu=M4, optimize="ram").manifest["ram_bytes"] == needed
    with pytest.raises(BudgetError):
        compiled(model, cpu=M4, ram=needed - 1)


def test_a_few_bytes_are_not_saved_at_the_cost_of_much_time():
    model = NETWORKS["vww_int8"].model()
    chosen = compiled(model, cpu=M4).plan
    smaller = compiled(model, cpu=M4, ram=chosen.ram_bytes - 1).plan
    assert smaller.ram_bytes > 0.999 * chosen.ram_bytes and smaller.cycles > 1.01 * chosen.cycles


def test_a_flash_budget_shrinks_the_code_and_then_refuses():
    _, model = residual_network()
    with pytest.raises(BudgetError, match="--flash") as refusal:
        compiled(model, cpu=M4, flash="4K")
    needed = refusal.value.needed
    assert compiled(model, cpu=M4, flash=needed).manifest["flash_bytes"] == needed
    assert needed < compiled(model, cpu=M4).manifest["flash_bytes"]


@pytest.mark.parametrize("options", [{}, {"optimize": "ram"}, {"optimize": "flash"}], ids=str)
@pytest.mark.parametrize("level", ["-O2", "-Os"])
def test_every_plan_gives_the_same_bits_within_its_stack(options, level, tmp_path):
    net, model = residual_network()
    built, inputs = Built(model, tmp_path, cpu=M4, flags=[level], **options), net.data()
    (outcome,) = built.run(inputs)
    np.testing.assert_array_equal(outcome.outputs[0], run_program(compiled(model).plan.program, inputs)[0])
    assert 0 < outcome.stack_bytes <= built.manifest["stack_bytes"] <= 850


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_stream_runs_at_every_length_and_batch(dtype, tmp_path):
    net, model = residual_network(dtype, rows="rows", batch="batch")
    built = Built(model, tmp_path, dim="rows=1..60 batch=1..2", optimize="ram")
    assert longest_stream(built.compilation.plan) >= 8
    runs = [net.data(rows=rows, batch=1 + rows % 2) for rows in (1, 2, 7, 33, 59, 60)]
    for inputs, outcome in zip(runs, built.run(*runs), strict=True):
        np.testing.assert_allclose(outcome.outputs[0], oracle(model, inputs)[0], atol=2 if net.is_quantized else 1e-4)


def test_streaming_keeps_inner_tensors_from_ever_existing_whole():
    _, model = residual_network(rows=200)
    assert compiled(model, optimize="ram").manifest["arena_bytes"] < 200 * 10 * 16 // 2


def test_results_trail_their_inputs_without_drifting():
    net = Network()
    x = net.input(1, 12, 8, 32)
    for _ in range(40):  # more than one stream can hold
        x = net.depthwise(x)
    assert compiled(net.model(x)).manifest["arena_bytes"] <= 12 * 8 * 32 * 4 // 3


def test_operators_are_ordered_for_the_lowest_peak():
    net = Network("float32")
    x = net.input(1, 4)
    wide = [net.dense(x, 1000, relu=True) for _ in range(6)]
    assert compiled(net.model(*(net.dense(y, 2) for y in wide))).manifest["arena_bytes"] < 2 * 4000


def test_concat_and_split_copy_nothing(tmp_path):
    net = Network("float32")
    x = net.input(1, 8)
    joined = net.apply("Concat", net.dense(x, 64), net.dense(x, 32), channels=96, axis=1)
    halves = [net.node("Slice", joined.name, *map(net.constant, ([a], [a + 48], [1]))) for a in (0, 48)]
    model = net.model(*(net.dense(dataclasses.replace(joined, name=half, channels=48), 3) for half in halves), joined)
    built, inputs = Built(model, tmp_path), net.data()
    assert all(isinstance(step, Stream) for step in built.compilation.plan.steps)
    for got, want in zip(built.outputs(*inputs), oracle(model, inputs), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_the_branches_of_an_if_share_memory():
    branch = "g () => (z{0}) {{ w{0} = {1}(x)  m{0} = MatMul(w{0}, w{0})  z{0} = ReduceMax(m{0}) }}"
    sides = f"then_branch = {branch.format(1, 'Exp')}, else_branch = {branch.format(2, 'Sin')}"
    model = parse(f"(bool c, float[32,32] x) => (y) {{ y = If<{sides}>(c) }}")
    assert compiled(model).manifest["arena_bytes"] < 2.1 * 4096


def test_fast_memory_takes_the_hottest_buffers(tmp_path):
    net, model = residual_network()
    built, inputs = Built(model, tmp_path, cpu=M4, fast_ram="6K"), net.data()
    plan = built.compilation.plan
    hottest = max((step for step in plan.steps if isinstance(step, Stream)), key=lambda step: step.workspace.size)
    assert plan.blocks[hottest.workspace].region is Region.FAST
    assert 0 < built.manifest["fast_bytes"] <= 6144
    assert built.manifest["arena_bytes"] < compiled(model, cpu=M4).manifest["arena_bytes"]
    np.testing.assert_array_equal(built.outputs(*inputs)[0], run_program(plan.program, inputs)[0])


def test_external_buffers_leave_the_arena_and_the_input_stays_intact(tmp_path):
    model = parse("(float[500] x) => (y, z, same) { y = Relu(x)  z = Identity(y)  same = Identity(x) }")
    built, x = Built(model, tmp_path, external="x, y z same"), np.linspace(-1, 1, 500, dtype=np.float32)
    assert built.manifest["arena_bytes"] <= 8
    np.testing.assert_array_equal(built.run(Request([x]))[0].outputs, [np.maximum(x, 0), np.maximum(x, 0), x])


def random_graph(seed):
    """Branches, shared tensors, residuals and joins, on a variable number of rows."""
    net = Network(["int8", "float32"][seed % 2], seed)
    levels = [[net.input(1 + seed % 3 // 2, "rows", int(net.random.integers(1, 6)), 4)]]  # tensors of one size
    for _ in range(14):
        level = levels[-1] if net.random.random() < 0.85 else levels[net.random.integers(len(levels))]
        x, other = level[-1], level[net.random.integers(len(level))]
        choice, taps = net.random.integers(7), int(net.random.choice([1, 3, 5]))
        if choice == 0 and len(levels) < 4:
            levels.append([net.conv(x, 8, taps, strides=[2, 1])])
        elif choice in (1, 2) and other.channels == x.channels:
            level.append(net.apply("Add" if choice == 1 else "Mul", x, other))
        elif choice == 3:
            level.append(net.apply("Concat", x, other, channels=x.channels + other.channels, axis=1))
        elif choice == 4:
            level.append(net.apply("MaxPool", x, kernel_shape=[3, 1], pads=[1, 0, 1, 0]))
        else:
            level.append(
                net.depthwise(other, taps) if choice == 5 else net.conv(x, int(net.random.choice([4, 8])), taps)
            )
    return net.model(levels[0][-1], net.pooled(levels[-1][-1]))


@pytest.mark.parametrize("seed", range(24))
def test_plans_of_random_graphs_overwrite_nothing_alive(seed):
    plan = compiled(random_graph(seed), dim="rows=1..37", optimize=["ram", "speed"][seed // 2 % 2]).plan
    for rows in 1, 2, 9, 36:
        check_plan(plan, {plan.program.fields["rows"]: rows})


def test_the_checker_catches_a_short_ring_a_wrong_direction_and_a_moved_buffer():
    plan = compiled(residual_network()[1], optimize="ram").plan
    stream = max((step for step in plan.steps if isinstance(step, Stream)), key=lambda step: len(step.stages))
    buffer, ring = max(stream.rings.items(), key=lambda item: item[1].rows)

    def with_stream(**changes):
        changed = dataclasses.replace(stream, **changes)
        return dataclasses.replace(plan, steps=tuple(changed if step is stream else step for step in plan.steps))

    source = plan.program.inputs[0].view.buffer
    onto_rings = plan.blocks[source]._replace(offset=plan.blocks[stream.workspace].offset)
    for broken in (
        with_stream(rings={**stream.rings, buffer: ring._replace(rows=ring.rows - 1)}),
        with_stream(calls=stream.calls[::-1]),
        dataclasses.replace(plan, blocks={**plan.blocks, source: onto_rings}),
    ):
        with pytest.raises(PlanError):
            check_plan(broken)


def test_the_checker_takes_given_sizes_beside_ones_that_depend_on_data():
    model = parse("""(float[1,1,rows,6] x, bool[6] keep) => (y) <float[2,1,1,1] w = {1, 2}> {
        kept = Compress<axis = 3>(x, keep)  y = Conv(kept, w) }""")
    plan = compiled(model, dim="rows=2..9").plan
    check_plan(plan, {plan.program.fields["rows"]: 4})
