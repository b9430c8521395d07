"""Models for two cores give the bits that they give on one: with threads on the host, and on QEMU's two cores."""

import numpy as np
import pytest
from networks import Network, residual_network
from support import WARNINGS, Built, compiled

from benchmarks.networks import NETWORKS
from benchmarks.networks.builder import noise_for
from onnx2c.planner.cores.idle import split_nodes
from onnx2c.verify.counting import marks
from onnx2c.verify.executable import Executable, Request
from onnx2c.verify.qemu import FirmwareError

THREAD_SANITIZER = [*WARNINGS, "-O1", "-fsanitize=thread"]


def outputs_of(compilation, folder, requests, flags=("-O1",)):
    outcomes = Executable(compilation, folder, None, flags, "gcc").run(requests)
    assert {outcome.status for outcome in outcomes} == {"OK"}
    return [y.tobytes() for outcome in outcomes for y in outcome.outputs]


def check_on_threads(model, folder, requests, **options):
    """Returns the operators that were split."""
    one, two = (compiled(model, **options, cores=cores) for cores in (1, 2))
    assert outputs_of(two, folder, requests, THREAD_SANITIZER) == outputs_of(one, folder, requests)
    return {node.origin.operator for node in split_nodes(two.plan)}


@pytest.mark.parametrize("options", [{}, {"ram": "7K", "step": 20_000, "weights_file": True, "hooks": True}])
def test_a_network_of_any_height_has_no_race(tmp_path, options):
    net, model = residual_network(rows="rows")
    requests = [Request(net.data(rows=rows), is_stepped="step" in options) for rows in (24, 1, 7)]
    assert "Conv" in check_on_threads(model, tmp_path, requests, dim="rows=1..24", **options)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_a_dense_layer_is_split_by_its_outputs(tmp_path, dtype):
    net = Network(dtype)
    model = net.model(net.dense(net.dense(net.input(1, 200), 90, relu=True), 64))
    assert check_on_threads(model, tmp_path, [Request(net.data())], weights_file=True) == {"Gemm"}


def test_a_hop_is_split(tmp_path):
    net = Network()
    model = net.model(net.conv(net.conv(net.input(1, "time", 24), 48, pads=[0, 0]), 40, pads=[0, 0]))
    requests = [Request(net.data(time=1)) for _ in range(8)]
    assert check_on_threads(model, tmp_path, requests, hop="time=1") == {"Conv"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["transformer_int8", "transformer_f32", "yolo_int8", "resnet8_f32", "lstm_f32"])
def test_whole_networks_have_no_race(tmp_path, name):
    model = NETWORKS[name].model()
    assert check_on_threads(model, tmp_path, [Request([*noise_for(model, np.random.RandomState(0)).values()])])


def test_the_thread_sanitizer_sees_rows_that_both_cores_write(tmp_path, monkeypatch):
    net, model = residual_network()
    compilation = compiled(model, cores=2)
    racing = compilation.files.source.replace("top = middle;", "")
    monkeypatch.setitem(vars(compilation.files), "source", racing)
    with pytest.raises(FirmwareError, match="data race"):
        outputs_of(compilation, tmp_path, [Request(net.data())], THREAD_SANITIZER)


@pytest.mark.parametrize(("cpu", "has_two"), [("cortex-m0plus", True), ("cortex-m33", True), ("cortex-m55", False)])
def test_on_qemu_only_the_longer_half_counts(tmp_path, cpu, has_two):
    net, model = residual_network()
    requests, outcomes, instructions = [Request(net.data())], [], []
    for cores in 1, 2:
        built = Built(model, tmp_path, cpu=cpu, cores=cores)
        outcomes += built.run(*requests)
        start, end = marks(built.executable, requests, "gcc")
        instructions.append(end - start)
    np.testing.assert_array_equal(outcomes[0].outputs[0], outcomes[1].outputs[0])
    assert 1.6 < instructions[0] / instructions[1] < 2.1
    assert outcomes[1].stack_bytes <= built.manifest["stack_bytes"]
    assert outcomes[1].second_stack_bytes <= built.manifest["second_stack_bytes"]
    assert bool(outcomes[1].second_stack_bytes) == has_two
