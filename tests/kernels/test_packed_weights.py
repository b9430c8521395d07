"""Weights of 4 bits, blocked scales, groups and depth multipliers, from ONNX to the tuned kernels."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import Built, oracle

from onnx2c.planner.plan import Stream


def model_of(nodes, constants, shape, output_type=TensorProto.FLOAT):
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", output_type, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)], ir_version=10
    )


def kernel_names(built):
    steps = built.compilation.plan.steps
    return [stage.kernel.name for step in steps if isinstance(step, Stream) for stage in step.stages if stage.kernel]


def convolution(rng, weight_shape, dtype, group, *, is_quantized):
    low, high = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
    constants = {
        "codes": rng.integers(low, high + 1, weight_shape).astype(dtype),
        "scales": rng.uniform(0.5, 1, weight_shape[0]).astype(np.float32) / high / np.prod(weight_shape[1:]) ** 0.5,
        "zeros": (rng.integers(5, 11, weight_shape[0]) * (low == 0)).astype(dtype),
        "step": np.float32(0.03),
        "zero": np.int8(-3),
    }
    constants["scales"] = constants["scales"].astype(np.float32)
    window = {"group": group, "pads": [weight_shape[2] // 2] * 4}
    nodes = [helper.make_node("DequantizeLinear", ["codes", "scales", "zeros"], ["w"], axis=0)]
    if not is_quantized:
        return [*nodes, helper.make_node("Conv", ["x", "w"], ["y"], **window)], constants
    return [
        *nodes,
        helper.make_node("QuantizeLinear", ["x", "step", "zero"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "step", "zero"], ["real"]),
        helper.make_node("Conv", ["real", "w"], ["sums"], **window),
        helper.make_node("QuantizeLinear", ["sums", "step", "zero"], ["y"]),
    ], constants


@pytest.mark.parametrize(
    ("cpu", "weight_shape", "dtype", "group", "kernel"),
    [
        ("cortex-m4", (32, 24, 3, 3), ml_dtypes.int4, 1, "dsp conv"),
        ("cortex-m55", (32, 24, 3, 3), ml_dtypes.uint4, 1, "helium conv"),
        ("generic", (32, 12, 3, 3), ml_dtypes.uint4, 2, "plain conv"),
        ("cortex-m55", (48, 1, 3, 3), np.int8, 24, "helium depthwise"),
    ],
)
def test_quantised_convolutions_reach_tuned_kernels(cpu, weight_shape, dtype, group, kernel, tmp_path):
    rng = np.random.default_rng(0)
    model = model_of(*convolution(rng, weight_shape, dtype, group, is_quantized=True), [1, 24, 6, 8], TensorProto.INT8)
    built, x = Built(model, tmp_path, cpu=cpu), rng.standard_normal((1, 24, 6, 8), np.float32)
    np.testing.assert_allclose(built.outputs(x)[0].astype(int), oracle(model, [x])[0], atol=1, rtol=0)
    assert [name.startswith(kernel) for name in kernel_names(built)] == [True]
    assert (
        built.manifest["weight_bytes"] < np.prod(weight_shape) * ml_dtypes.iinfo(dtype).bits / 8 + 24 * weight_shape[0]
    )


@pytest.mark.parametrize(("taps", "options"), [(1, {}), (3, {"flash": "12K"})])
def test_nibbles_stay_packed_under_float_activations(taps, options, tmp_path):
    rng, shape = np.random.default_rng(1), (64 // taps, 48, taps, taps)
    model = model_of(*convolution(rng, shape, ml_dtypes.uint4, 1, is_quantized=False), [1, 48, 2, 5])
    built, x = Built(model, tmp_path, **options), rng.standard_normal((1, 48, 2, 5), np.float32)
    np.testing.assert_allclose(built.outputs(x)[0], oracle(model, [x])[0], atol=1e-4)
    assert built.manifest["weight_bytes"] < 0.75 * np.prod(shape)


@pytest.mark.parametrize(
    ("cpu", "rows", "bits", "has_zero_points"),
    [("generic", 4, 4, True), ("cortex-m4", 1, 8, False), ("cortex-m55", 5, 4, False), ("cortex-m55", 1, 8, True)],
)
def test_blocked_scales(cpu, rows, bits, has_zero_points, tmp_path):
    rng, depth, filters = np.random.default_rng(2), 104, 21
    constants = {
        "codes": rng.integers(0, 256, (filters, 4, 4 * bits), np.uint8),
        "scales": rng.uniform(-0.01, 0.01, filters * 4).astype(np.float32),
    } | ({"zeros": rng.integers(0, 256, filters * bits // 2, np.uint8)} if has_zero_points else {})
    sizes = {"K": depth, "N": filters, "block_size": 32, "bits": bits}
    node = helper.make_node("MatMulNBits", ["x", *constants], ["y"], domain="com.microsoft", **sizes)
    model, x = model_of([node], constants, [rows, depth]), rng.standard_normal((rows, depth), np.float32)
    built = Built(model, tmp_path, cpu=cpu)
    np.testing.assert_allclose(built.outputs(x)[0], oracle(model, [x])[0], atol=1e-4)
    assert ["blocked" in name for name in kernel_names(built)] == [True]
    assert built.manifest["weight_bytes"] < filters * (depth * bits // 8 + 32)
