"""Plans for two cores: what they split, what they cost, and the checker's proof that the halves keep apart."""

from dataclasses import replace

import numpy as np
import pytest
from networks import Network, residual_network
from support import compiled, parse

from benchmarks.networks import NETWORKS
from onnx2c.errors import BudgetError, UsageError
from onnx2c.planner.checker import PlanError, check_plan
from onnx2c.planner.cores.idle import split_nodes
from onnx2c.planner.plan import Compute, Stage, Stream, kernels_of


def perceptron():
    net = Network()
    return net.model(net.dense(net.dense(net.input(1, 200), 90), 3))


def with_step(plan, old, new):
    return replace(plan, steps=tuple(new if step is old else step for step in plan.steps))


def split_streams(plan):
    return [step for step in plan.steps if isinstance(step, Stream) and step.stages[0].is_split]


def test_convolutions_are_split_and_the_small_classifier_is_not():
    model = residual_network()[1]
    one, two = (compiled(model, cpu="cortex-m4", cores=cores) for cores in (1, 2))
    assert {node.origin.operator for node in split_nodes(two.plan)} == {"Conv", "Add"}
    assert one.plan.cycles / two.plan.cycles > 1.8
    assert not two.warnings
    figures = two.manifest
    assert figures["ram_bytes"] == figures["arena_bytes"] + figures["stack_bytes"] + figures["second_stack_bytes"]


def test_one_core_leaves_no_trace():
    compilation = compiled(residual_network()[1], cores=1)
    assert "cores" not in compilation.files.header + compilation.files.source
    assert compilation.manifest["sources"] == ["model.c"]


def test_the_smallest_budget_for_one_core_serves_two_and_says_that_one_is_idle():
    model = residual_network()[1]
    with pytest.raises(BudgetError) as refusal:
        compiled(model, cpu="cortex-m4", ram=1)
    compilation = compiled(model, cpu="cortex-m4", cores=2, ram=refusal.value.needed)
    assert compilation.plan.ram_bytes <= refusal.value.needed
    assert any("the second core is idle" in warning for warning in compilation.warnings)


def test_where_ram_is_short_a_stream_splits_only_some_of_its_stages():
    model = NETWORKS["resnet8_int8"].model()
    one, two = (compiled(model, cpu="cortex-m4", cores=cores).plan for cores in (1, 2))
    between = compiled(model, cpu="cortex-m4", cores=2, ram=(one.ram_bytes + 3 * two.ram_bytes) // 4).plan
    assert two.cycles < between.cycles < 0.8 * one.cycles
    streams = [step for step in between.steps if isinstance(step, Stream)]
    convolutions = [[s for s in stream.stages if s.rows.node.origin.operator == "Conv"] for stream in streams]
    assert any({stage.is_split for stage in stages} == {False, True} for stages in convolutions)


@pytest.mark.parametrize("cpu", ["generic", "cortex-m4", "cortex-m55"])
def test_float_layers_keep_their_kernels(cpu):
    model = residual_network(np.float32)[1]
    plans = [compiled(model, cpu=cpu, cores=cores).plan for cores in (1, 2)]
    one, two = ([k.name for step in plan.steps for k in kernels_of(step).values() if k] for plan in plans)
    assert one == two
    assert plans[0].cycles / plans[1].cycles > 1.7


@pytest.mark.parametrize("cores", [0, 3, "two", True])
def test_other_counts_are_refused(cores):
    with pytest.raises(UsageError, match=r"--cores: .* is not 1 or 2"):
        compiled(perceptron(), cores=cores)


def test_the_checker_catches_shared_scratch(monkeypatch):
    plan = compiled(residual_network()[1], cpu="cortex-m4", cores=2).plan
    monkeypatch.setattr(Stage, "second_scratch_offset", 0)
    with pytest.raises(PlanError, match="one core writes"):
        check_plan(plan)


def test_the_checker_catches_shares_that_meet_or_leave_a_gap():
    plan = compiled(perceptron(), cpu="cortex-m4", cores=2).plan
    (stream,) = split_streams(plan)
    (stage,) = stream.stages
    first, second = stage.shares
    for offset, fault in (second.offset - 1, "one core writes"), (second.offset + 1, "leave out"):
        moved = replace(stage, shares=(first, second._replace(offset=offset)))
        with pytest.raises(PlanError, match=fault):
            check_plan(with_step(plan, stream, replace(stream, stages=(moved,))))


def test_a_map_that_overwrites_what_it_has_read_is_sound_only_on_one_core():
    model = parse("(float[4000] x) => (int8[4000] y) <float s = {0.1}, int8 z = {0}> { y = QuantizeLinear(x, s, z) }")
    plan = compiled(model, optimize="ram").plan
    (step,) = plan.steps
    with pytest.raises(PlanError, match="one core writes"):
        check_plan(with_step(plan, step, Compute(step.node, cut=2000)))
    assert compiled(model, cores=2).plan.steps[0].cut
