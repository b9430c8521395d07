"""The vectors of the ESP32-S3 need addresses at multiples of 16. Its emulator stops at any other."""

import dataclasses
import subprocess

import numpy as np
import pytest
from networks import Network, residual_network
from onnx import TensorProto, helper
from support import Built, compiled

from onnx2c.ir.evaluate import run_program
from onnx2c.planner.checker import PlanError, check_plan
from onnx2c.planner.plan import Region, Stream, stagings_of
from onnx2c.verify.executable import Request

S3 = "esp32s3"


def whole_vectors(rows=6):
    """The input, the output and the tensors between have pixels of whole vectors. A small input lies among them."""
    net = Network()
    x, odd = net.input(1, rows, 3, 16), net.input(1, 1, 1, 3)
    y = net.apply("Add", x, net.conv(net.depthwise(net.conv(x, 48, 1)), 16, 3, relu=False))
    return net, net.model(net.apply("MaxPool", y, kernel_shape=[2, 2]), net.conv(odd, 5, 1))


def stages(plan):
    return [stage for step in plan.steps if isinstance(step, Stream) for stage in step.stages if stage.kernel]


def assert_exact(built, inputs, **dims):
    (outcome,) = built.run(Request(inputs, dims, is_stepped=True))
    assert outcome.status == "OK" and outcome.stack_bytes <= built.manifest["stack_bytes"]
    for got, want in zip(outcome.outputs, run_program(built.compilation.plan.program, inputs), strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fast_ram": 1000, "step": 3000},
        {"weights_file": True},
        {"weights_file": True, "read_weights": True},
        {"flash_cache": "4K"},
        {"cores": 2},
    ],
    ids=str,
)
def test_every_place_that_a_kernel_reads_is_aligned(options, tmp_path):
    net, model = whole_vectors()
    built = Built(model, tmp_path, cpu=S3, **options)
    plan = built.compilation.plan
    assert plan.alignment == 16 and any(stage.alignment.rows == 16 for stage in stages(plan))
    assert any(map(stagings_of, plan.steps)) == ("read_weights" in options or "flash_cache" in options)
    assert_exact(built, net.data())


def test_rings_are_aligned(tmp_path):
    net, model = residual_network(rows=12)
    built = Built(model, tmp_path, cpu=S3, optimize="ram")
    assert any(step.rings for step in built.compilation.plan.steps if isinstance(step, Stream))
    assert_exact(built, net.data())


def test_sizes_before_the_memory_keep_it_aligned(tmp_path):
    net, model = whole_vectors("time")
    assert_exact(Built(model, tmp_path, cpu=S3, dim=["time=2..9"]), net.data(time=5), time=5)


def test_a_callers_buffers_need_no_more_than_on_other_cpus(tmp_path):
    net, model = whole_vectors()
    built = Built(model, tmp_path, cpu=S3, external=[model.graph.input[0].name, model.graph.output[0].name])
    plan = built.compilation.plan
    external = {buffer for buffer, block in plan.blocks.items() if block.region is Region.EXTERNAL}
    readers = [stage for stage in stages(plan) if any(each.view.buffer in external for each in stage.rows.inputs)]
    assert readers and all(stage.kernel.name.startswith("pie") and stage.alignment.rows == 4 for stage in readers)
    assert_exact(built, net.data())


def test_a_model_without_vectors_asks_for_nothing():
    assert compiled(residual_network(np.float32)[1], cpu=S3).plan.alignment == 8


@pytest.mark.parametrize("moved", ["scratch", "row"])
def test_the_checker_finds_a_misaligned_block(moved):
    plan = compiled(whole_vectors()[1], cpu=S3).plan
    stream = next(step for step in plan.steps if isinstance(step, Stream) and step.stages[0].alignment.rows == 16)
    buffer = stream.workspace if moved == "scratch" else stream.stages[0].rows.inputs[0].view.buffer
    apart = plan.blocks[buffer]._replace(offset=plan.memory_bytes(Region.ARENA) + 8)
    with pytest.raises(PlanError, match=moved):
        check_plan(dataclasses.replace(plan, blocks={**plan.blocks, buffer: apart}))


def test_a_run_refuses_a_misaligned_arena(tmp_path):
    compiled(whole_vectors()[1], cpu=S3, name="net").write(tmp_path)
    (tmp_path / "main.c").write_text("""
        #include "net.h"
        static net_arena_t arenas[2];
        int main(void) {
            return _Alignof(net_arena_t) != 16 || net_run(arenas) != ONNX2C_OK
                || net_run((void *)((char *)arenas + 8)) != ONNX2C_MISALIGNED;
        }""")
    subprocess.run(["gcc", "-O2", "main.c", "net.c", "-lm", "-o", "main"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "main"], check=True)


@pytest.mark.parametrize(("cpu", "alignment"), [(S3, 16), ("cortex-m4", 8)])
def test_a_weights_file_keeps_its_format_and_states_its_alignment(cpu, alignment):
    compilation = compiled(whole_vectors()[1], cpu=cpu, name="net", weights_file=True)
    assert compilation.manifest["weights_file"]["format"] == 1
    assert f"#define NET_WEIGHTS_FILE_ALIGNMENT {alignment}\n" in compilation.files.header


def test_delay_lines_in_the_state_are_aligned(tmp_path):
    net = Network()
    x = net.conv(net.input(1, "time", 3), 16, 2, pads=[0, 0])
    model = net.model(net.conv(net.depthwise(net.conv(x, 32, 3, pads=[0, 0]), pads=[0, 0]), 16, 2, pads=[0, 0]))
    options = {"hop": {"time": 2}}
    built = Built(model, tmp_path / "s3", cpu=S3, **options)
    plan = built.compilation.plan
    rings = {ring.buffer for ring in plan.boundary.rings}
    readers = [stage for stage in stages(plan) if rings & set(stage.rows.inputs[0].view.buffer.pieces)]
    assert any(stage.alignment.rows == 16 for stage in readers)
    hops = [net.data(time=2) for _ in range(8)]
    for got, want in zip(built.run(*hops), Built(model, tmp_path / "host", **options).run(*hops), strict=True):
        np.testing.assert_array_equal(got.outputs[0], want.outputs[0])


def test_a_part_of_a_concat_may_lie_off_the_grain(tmp_path):
    net = Network()
    first, second = net.input(1, 1, 1, 20), net.input(1, 1, 1, 64)
    whole = net.node("Concat", "x0", "x1", axis=3)
    net.outputs.append(helper.make_tensor_value_info(whole, TensorProto.INT8, None))
    built = Built(net.model(net.conv(first, 8, 1), net.conv(second, 32, 1)), tmp_path, cpu=S3)
    assert any(part.offset % 16 for part in built.compilation.plan.parts.values())
    assert_exact(built, net.data())
