"""The operators that ONNX Runtime's optimiser and quantiser write."""

import numpy as np
import onnx
import onnxruntime
import pytest
from frontend.evaluation import integers, normal, trace
from frontend.single_nodes import Fed, check, count, evaluate, fed, one_node
from networks import residual_network
from support import Built, compiled, oracle

from onnx2c import CompileError
from onnx2c.ir.layers import Conv

MS = {"domain": "com.microsoft"}
IMAGE, FILTERS, BIAS = normal(1, 3, 6, 5), normal(4, 3, 3, 3), normal(4)
TOKENS, WIDE = Fed(normal(2, 5, 8), (1,)), normal(8)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("Tanh", None), ("Clip", [-1.0, 0.5]), ("LeakyRelu", [0.2]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv(activation, parameters):
    settings, residual = {"activation": activation, "activation_params": parameters, **MS}, normal(1, 4, 4, 3)
    assert count(check("FusedConv", Fed(IMAGE), FILTERS, BIAS, Fed(residual), **settings), Conv) == 1
    (first,) = evaluate("FusedConv", Fed(IMAGE), FILTERS, BIAS, Fed(residual), **settings)
    image, added, expected = (x.transpose(0, 2, 3, 1) for x in (IMAGE, residual, first))
    np.testing.assert_array_equal(
        evaluate("NhwcFusedConv", Fed(image), FILTERS, BIAS, Fed(added), **settings)[0], expected
    )


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Softsign", {}),
        ("Elu", {"activation_alpha": 0.5}),
        ("HardSigmoid", {"activation_alpha": 0.3, "activation_beta": 0.4}),
        ("Selu", {"activation_alpha": 1.2, "activation_gamma": 0.7}),
    ],
)
def test_fused_gemm(activation, parameters):
    inputs = Fed(normal(2, 5)), normal(4, 5), BIAS
    assert count(check("FusedGemm", *inputs, activation=activation, transB=1, **parameters, **MS), Conv) == 1


@pytest.mark.parametrize(
    "flags", [(), ("transA",), ("transB", "transBatchA"), ("transA", "transBatchA", "transBatchB")]
)
def test_fused_matmul(flags):
    operands = (Fed(normal(3, 3, 3, 3, seed=seed)) for seed in (0, 1))
    check("FusedMatMul", *operands, alpha=0.4, **dict.fromkeys(flags, 1), **MS)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("Gelu", [TOKENS], {}),
        ("BiasGelu", [TOKENS, WIDE], {}),
        ("FastGelu", [TOKENS, WIDE], {}),
        ("QuickGelu", [TOKENS], {}),
        ("SkipLayerNormalization", [TOKENS, Fed(normal(5, 8), (0,)), WIDE, -WIDE, 2 * WIDE], {}),
        ("SkipSimplifiedLayerNormalization", [TOKENS, TOKENS, WIDE, 2 * WIDE], {"epsilon": 0.1}),
        ("SimplifiedLayerNormalization", [TOKENS, WIDE], {"domain": "", "opset": 17}),
        ("NhwcMaxPool", [Fed(integers(np.uint8, 1, 6, 5, 3))], {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}),
        ("CDist", [Fed(normal(5, 3), (0,)), normal(4, 3)], {"metric": "euclidean"}),
        ("CDist", [Fed(normal(5, 3), (0,)), normal(4, 3)], {"metric": "sqeuclidean"}),
    ],
)
def test_other_fusions(operator, inputs, attributes):
    check(operator, *inputs, **MS | attributes)


MASKS = [None, np.int32([3, 5]), np.int32([4, 5, 0, 1]), np.int32([[1, 1, 0, 1, 0], [1, 0, 1, 1, 1]])]


@pytest.mark.parametrize("mask", [*MASKS, integers(np.int32, 2, 5, 5, low=0, high=1) | np.eye(5, dtype=np.int32)])
def test_attention(mask):
    inputs = Fed(TOKENS.array), normal(8, 20) / 3, normal(20), mask if mask is None else Fed(mask)
    check("Attention", *inputs, None, normal(1, 2, 5, 5), num_heads=2, qkv_hidden_sizes=[4, 4, 12], **MS)


def test_causal_attention_with_a_past():
    settings, past = {"num_heads": 2, "unidirectional": 1, **MS}, normal(2, 2, 2, 3, 4)
    check("Attention", TOKENS, normal(8, 24) / 3, normal(24), None, Fed(past, (3,)), outputs=2, **settings)
    operands = [Fed(normal(2, 5, 8, seed=seed)) for seed in range(3)]
    check("MultiHeadAttention", *operands, normal(24), None, None, *map(Fed, past), outputs=3, scale=0.3, **settings)


@pytest.mark.parametrize(("queries", "keys", "past"), [(3, 5, 0), (5, 3, 0), (1, 4, 0), (2, 4, 3)])
def test_causal_attention_with_unequal_lengths(queries, keys, past):
    operands = [Fed(normal(2, count, 8, seed=seed)) for seed, count in enumerate([queries, keys, keys])]
    earlier = [None, None, None, *map(Fed, normal(2, 2, 2, past, 4))] if past else []
    check("MultiHeadAttention", *operands, *earlier, outputs=3 if past else 1, num_heads=2, unidirectional=1, **MS)


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_a_mask_may_filter_with_infinity(unidirectional, tmp_path):
    mask = np.int32([[0, 0, 1, 1, 1], [1, 1, 1, 0, 0]])
    inputs = [Fed(TOKENS.array), normal(8, 24) / 3, normal(24), Fed(mask)]
    model = one_node("Attention", inputs, num_heads=2, mask_filter_value=-np.inf, unidirectional=unidirectional, **MS)
    (got,), (expected,) = Built(model, tmp_path).outputs(*fed(inputs)), oracle(model, fed(inputs))
    np.testing.assert_allclose(got, expected, atol=1e-5, equal_nan=False)


def test_quantised_attention():
    x, weights, scale = Fed(integers(np.uint8, 2, 5, 8)), integers(np.uint8, 8, 24), np.float32(0.007)
    check("QAttention", x, weights, normal(24), scale, scale, Fed(MASKS[3]), *np.uint8([120, 128]), num_heads=2, **MS)


def test_embeddings():
    ids = [Fed(integers(np.int32, 2, 5, low=0, high=high)) for high in (6, 1)]
    shapes = (7, 8), (6, 8), (2, 8), (8,), (8,)
    check("EmbedLayerNormalization", *ids, *(normal(*shape) for shape in shapes), Fed(MASKS[3]), outputs=3, **MS)
    tables, levels = (integers(np.uint8, *s) for s in shapes), [*np.float32([1, 2, 3, 4, 5]) / 100, *np.uint8([9] * 5)]
    check("QEmbedLayerNormalization", *ids, *tables, Fed(MASKS[3]), *levels, outputs=2, **MS)


def test_an_optimised_graph_gets_the_kernels_of_the_plain_one(tmp_path):
    _, model = residual_network("float32")
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), settings)
    fused = onnx.load(tmp_path / "fused.onnx")
    assert "FusedConv" in {node.op_type for node in fused.graph.node}
    plain, optimised = (compiled(one, cpu="cortex-m4").plan for one in (model, fused))
    assert (optimised.cycles, optimised.arena_bytes) == (plain.cycles, plain.arena_bytes)


@pytest.mark.parametrize(
    ("inputs", "attributes", "problem"),
    [
        ([Fed(IMAGE)], {}, "cannot take 1 inputs"),
        ([Fed(IMAGE), None], {}, "input w is missing"),
        ([Fed(IMAGE), FILTERS], {"group": 1.0}, "must be of the type INT"),
        ([Fed(IMAGE), FILTERS], {"tilt": 1}, "'tilt' is not implemented"),
    ],
)
def test_a_node_with_no_schema_is_held_to_its_definition(inputs, attributes, problem):
    with pytest.raises(CompileError, match=problem):
        trace(one_node("FusedConv", inputs, **attributes, **MS))
