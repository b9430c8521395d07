"""Steps of a random graph that are quantised as they run, in the form that ONNX Runtime's quantiser writes."""

import numpy as np
from differential.graph_builder import Levels, with_axis
from differential.steps.layer_steps import CHANNELS, _window
from onnx import TensorProto, helper


def _product(g, operator, x, weights, shapes, **attributes):
    """Weights have seven bits, as ONNX Runtime saturates on more with AVX2. A zero point can take them past eight."""
    real = g.real(x)
    levels, scale, zero_point = g.node("DynamicQuantizeLinear", real, outputs=3)
    with g.twin_only():
        rounded = g.quantized(real, x.shapes, Levels(scale, zero_point))
    g.nodes.append(helper.make_node("Identity", [levels], [rounded.name]))
    step, offset = np.abs(weights).max() / 63, g.pick(64, 64, 0, 200)
    stored = g.constant(np.rint(weights / step) + 64, np.uint8), g.constant(offset, np.uint8)
    sums = g.node(operator, rounded.name, stored[0], zero_point, stored[1], **attributes)
    scales = g.node("Mul", scale, g.constant(step / (1 + abs(offset - 64) / 16), np.float32))
    name = g.node("Mul", g.node("Cast", sums, to=TensorProto.FLOAT), scales)
    return g.result(g.node("Relu", name) if g.one_in(2) else name, shapes)


def dynamic_dense(g, x):
    if not 0 < (depth := x.fixed(-1)) <= 600:
        return None
    count = g.pick(*CHANNELS)
    return _product(
        g, "MatMulInteger", x, g.normal(depth, count, deviation=depth**-0.5), with_axis(x.shapes, -1, count)
    )


def dynamic_conv(g, x):
    if x.rank not in (3, 4) or not 0 < (channels := x.fixed(1)) <= 40:
        return None
    groups = g.pick(1, 1, channels)
    count, (attributes, shapes) = g.pick(*CHANNELS) if groups == 1 else channels, _window(g, x)
    shape = (count, channels // groups, *attributes["kernel_shape"])
    weights = g.normal(*shape, deviation=np.prod(shape[1:]) ** -0.5)
    return _product(g, "ConvInteger", x, weights, with_axis(shapes, 1, count), group=groups, **attributes)


DYNAMIC_STEPS = [dynamic_dense, dynamic_conv]
