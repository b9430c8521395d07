import ml_dtypes
import numpy as np
import pytest
from frontend.evaluation import ints, normal, trace
from frontend.single_nodes import check_node, node_model
from onnx import TensorProto

from onnx2c.errors import CompileError

EDGES = np.array([-np.inf, -90, -2.5, -1, -0.5, -0.0, 0, 0.5, 1, 1.5, 2.5, 90, np.inf, np.nan], np.float32)
FINITE = EDGES[1:-2]


@pytest.mark.parametrize(
    "operator",
    ["Abs", "Neg", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Log", "Reciprocal", "Sign", "IsNaN", "IsInf", "Atan"],
)
def test_unary_at_the_edges(operator):
    check_node(operator, EDGES)


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        *(
            (name, {})
            for name in ["Sigmoid", "Tanh", "Erf", "Softplus", "Softsign", "Mish", "HardSwish", "Selu", "Gelu"]
        ),
        *((name, {"alpha": 0.7}) for name in ["Elu", "Celu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid"]),
        ("Gelu", {"approximate": "tanh"}),
        ("Shrink", {"bias": 0.25, "lambd": 1.0}),
        ("Clip", {"min": -1.0, "opset": 7}),
    ],
)
def test_activation(operator, attributes):
    check_node(operator, FINITE, **attributes)


def test_clip_with_skipped_and_crossed_bounds():
    check_node("Clip", FINITE, None, np.float32(1))
    check_node("Clip", FINITE, np.float32(2), np.float32(1))
    check_node("Clip", ints(-5, 0, 5), np.int64(-1))


@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul", "Div", "Less", "GreaterOrEqual", "Equal", "Min", "Mod"])
def test_integers_broadcast(operator):
    check_node(operator, ints(-7, 7, 0, 9).reshape(4, 1), ints(2, -2, 9))


@pytest.mark.parametrize("operator", ["Min", "Max", "Sum"])
def test_variadic_broadcast(operator):
    check_node(operator, normal(2, 3, 4), normal(3, 1), normal(4), normal())


@pytest.mark.parametrize("exponent", [*np.float32([2, 3, 0.5, -1.5, 0]), np.int64(-3)])
def test_power(exponent):
    check_node("Pow", EDGES, exponent)


def test_power_of_integers():
    check_node("Pow", ints(-3, 0, 2, 10), np.int64(5))
    check_node("Pow", ints(1, 4, 10), np.float32(0.5))


@pytest.mark.parametrize("to", [TensorProto.BOOL, TensorProto.INT8, TensorProto.FLOAT16, TensorProto.INT64])
def test_cast(to):
    check_node("Cast", FINITE, to=to)
    check_node("Cast", ints(-300, -1, 0, 200, 70000), to=to)


@pytest.mark.parametrize(
    ("opset", "saturate", "expected"), [(24, 1, [240, 240]), (21, 1, [240, np.nan]), (24, 0, [np.nan, np.nan])]
)
def test_float8_saturation_follows_the_opset(opset, saturate, expected):
    x, to = np.float32([1000, np.inf]), TensorProto.FLOAT8E4M3FNUZ
    program = trace(node_model("Cast", [x], given=0, opset=opset, to=to, saturate=saturate))
    np.testing.assert_array_equal(program.graph.results[0].buffer.data.astype(float), expected)


@pytest.mark.parametrize(("mode", "expected"), [("up", [2, 2, 4]), ("nearest", [1, 2, 4]), ("down", [1, 1, 4])])
def test_e8m0_rounding(mode, expected):
    result = np.array([*expected, 2.0**-127, 2.0**127]).astype(ml_dtypes.float8_e8m0fnu)
    x = np.float32([1.25, 1.5, 4, 0, np.inf])
    check_node("Cast", x, to=TensorProto.FLOAT8E8M0, round_mode=mode, opset=24, expected=[result])


def test_strings_are_cast_only_when_constant():
    texts = np.array(["1.5", "-INF", "1e3"], object)
    program = trace(node_model("Cast", [texts], given=0, to=TensorProto.FLOAT))
    assert program.graph.results[0].buffer.data.tolist() == [1.5, -np.inf, 1000]
    with pytest.raises(CompileError, match="needs a constant input"):
        trace(node_model("Cast", [texts], given=1, to=TensorProto.FLOAT))


@pytest.mark.parametrize(("operator", "reason"), [("RandomNormalLike", "random"), ("RegexFullMatch", "regular expr")])
def test_refusal_names_the_operator_and_the_reason(operator, reason):
    with pytest.raises(CompileError, match=rf"{operator} \(.*{reason}"):
        trace(node_model(operator, [FINITE], given=1))


def test_dropout_is_for_inference_only():
    check_node("Dropout", FINITE, np.float32(0.5), outputs=2)
    with pytest.raises(CompileError, match="training mode"):
        trace(node_model("Dropout", [FINITE, np.float32(0.5), np.array(True)], given=1))
