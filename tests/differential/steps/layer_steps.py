"""Steps of a random graph that become layers. Each takes the builder and a value, and gives None if it cannot apply."""

import numpy as np
from differential.graph_builder import Value, with_axis

CHANNELS = (4, 1, 2, 3, 8, 5, 6, 12, 16, 7, 9, 20, 32, 17)


def _weights(g, shape, axis, fan_in):
    """Mostly of unit gain, and sometimes pruned. Gives their name in float, and those of their quantised parts."""
    gain = g.pick(*[1] * 12, 1e-4, 150) if g.style in ("qdq", "qoperator") else 1
    weights = g.normal(*shape, deviation=gain * fan_in**-0.5)
    others = tuple(other for other in range(len(shape)) if other != axis)
    largest = np.abs(weights).max(axis=others if g.one_in(2) else None, keepdims=True)
    for pruned in (0, 1) if g.one_in(3) else ():
        np.moveaxis(weights, pruned, 0)[g.random.random(shape[pruned]) < g.pick(0.6, 0, 0.9)] = 0
    if g.style == "float" or (g.style == "mixed" and g.one_in(2)):
        return g.constant(weights), None
    # With AVX2, ONNX Runtime's integer operators saturate on 8-bit weights.
    offset = g.pick(0, 0, 5)
    scales = (largest / ((63 if g.style == "qoperator" else 127) - offset)).astype(np.float32)
    dtype = g.pick(np.int8, g.dtype)
    zero_point = offset + 128 * (dtype == np.uint8)
    flat = scales.reshape(-1 if scales.size > 1 else ())
    stored = [
        g.constant(np.rint(weights / scales) + zero_point, dtype),
        g.constant(flat),
        g.constant(np.full(flat.shape, zero_point), dtype),
    ]
    return g.node("DequantizeLinear", *stored, axis=axis), stored


def _bias(g, x, count, stored):
    bias = g.normal(count, deviation=0.5)
    if not (x.levels and stored):
        return g.constant(bias), None
    scales = g.constants[x.levels.scale] * g.constants[stored[1]]
    whole = g.constant(np.rint(bias / scales), np.int32)
    return g.node("DequantizeLinear", whole, g.constant(scales), axis=0), whole


def _window(g, x, *, keeps_shape=False, is_pool=False):
    """Its attributes, and the shapes of the result."""
    shapes, axes = x.shapes.copy(), []
    for axis in range(2, x.rank):
        taps, dilation = g.pick(3, 1, 2, 3, 1, 5, 4), 1 if is_pool else g.pick(1, 1, 1, 2, 3)
        stride, span = 1 if keeps_shape else g.pick(1, 1, 2, 2, 3), (taps - 1) * dilation + 1
        before = g.pick(span // 2, 0, span - 1, (span - 1) // 2)
        after = span - 1 - before if keeps_shape else g.pick(span // 2, 0, span - 1 + (not is_pool))
        if x.least[axis] + before + after < span:
            after = span - 1 - before
        shapes[:, axis] = (x.shapes[:, axis] + before + after - span) // stride + 1
        axes.append((taps, stride, dilation, before, after))
    taps, strides, dilations, befores, afters = zip(*axes, strict=True)
    attributes = {"kernel_shape": taps, "strides": strides} | ({} if is_pool else {"dilations": dilations})
    if set(dilations) == {1} and all(map(int.__ge__, taps, strides)) and g.one_in(5):
        shapes[:, 2:] = -(-x.shapes[:, 2:] // np.array(strides))
        return attributes | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}, shapes
    return attributes | {"pads": befores + afters}, shapes


def _activated(g, name):
    kind = g.pick("", "Relu", "", "Clip")
    bounds = [g.constant(bound, np.float32) for bound in (g.pick(0, -1), g.pick(6, 1.5))] if kind == "Clip" else []
    return g.node(kind, name, *bounds) if kind else name


def conv(g, x, *, keeps_shape=False, weights_of=_weights):
    if x.rank not in (3, 4) or not (channels := x.fixed(1)) or channels > 40:
        return None
    groups = g.pick(1, 1, channels, 1, channels, 2 - channels % 2)
    count = channels if keeps_shape else g.pick(*CHANNELS) if groups == 1 else groups * g.pick(1, 1, 1, 2, 3)
    attributes, shapes = _window(g, x, keeps_shape=keeps_shape)
    if g.one_in(4):
        attributes, shapes = {"kernel_shape": [1] * (x.rank - 2)}, x.shapes
    shape, shapes = (count, channels // groups, *attributes["kernel_shape"]), with_axis(shapes, 1, count)
    weights, stored = weights_of(g, shape, 0, np.prod(shape[1:]))
    bias, whole = ("", "") if g.one_in(5) else _bias(g, x, count, stored)
    if not g.wants_qoperator(x):
        name = g.node("Conv", g.real(x), weights, *[bias] * bool(bias), group=groups, **attributes)
        return g.result(_activated(g, name), shapes)
    with g.twin_only():
        y = g.apply("Conv", x, weights, *[bias] * bool(bias), shapes=shapes, group=groups, **attributes)
    inputs = [x.name, *x.levels, *stored, *y.levels, *[whole] * bool(whole)]
    return g.qoperator("QLinearConv", inputs, y, group=groups, **attributes)


def conv_transpose(g, x):
    if x.rank not in (3, 4) or not (channels := x.fixed(1)) or channels > 40:
        return None
    count, taps, stride, spatial = g.pick(*CHANNELS[:6]), g.pick(2, 3, 4), g.pick(2, 1), x.rank - 2
    weights, _ = _weights(g, (channels, count, *[taps] * spatial), 1, channels * taps)
    shapes, pad = with_axis(x.shapes, 1, count), g.integer(0, (taps - 1) // 2)
    shapes[:, 2:] = (shapes[:, 2:] - 1) * stride + taps - 2 * pad
    name = g.node("ConvTranspose", g.real(x), weights, strides=[stride] * spatial, pads=[pad] * 2 * spatial)
    return g.result(_activated(g, name), shapes)


def pool(g, x):
    if x.rank not in (3, 4):
        return None
    attributes, shapes = _window(g, x, is_pool=True)
    if "pads" in attributes and g.one_in(3):
        (before, after), strides = np.reshape(attributes["pads"], (2, -1)), np.array(attributes["strides"])
        last = -(-(x.shapes[:, 2:] + before + after - attributes["kernel_shape"]) // strides)
        # For a last window that starts in the padding, ONNX Runtime infers one shape and computes another.
        if np.all(last * strides < x.shapes[:, 2:] + before):
            shapes[:, 2:], attributes["ceil_mode"] = last + 1, 1
    if g.one_in(2):
        return g.move("MaxPool", x, shapes=shapes, **attributes)
    name = g.node("AveragePool", g.real(x), count_include_pad=g.pick(0, 1), **attributes)
    return g.result(name, shapes, like=x)


def global_pool(g, x):
    if x.rank not in (3, 4):
        return None
    shapes = with_axis(x.shapes, slice(2, None), 1)
    if not g.wants_qoperator(x):
        return g.apply(g.pick("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool"), x, shapes=shapes)
    with g.twin_only():
        y = g.apply("GlobalAveragePool", x, shapes=shapes)
    return g.qoperator("QLinearGlobalAveragePool", [x.name, *x.levels, *y.levels], y, channels_last=0)


def dense(g, x, *, keeps_shape=False, count=None, weights_of=_weights):
    if not 0 < (depth := x.fixed(-1)) <= 600:
        return None
    count = depth if keeps_shape else count or g.pick(*CHANNELS)
    shapes = with_axis(x.shapes, -1, count)
    if x.rank == 2 and g.one_in(2):
        weights, stored = weights_of(g, (count, depth), 0, depth)
        name = g.node("Gemm", g.real(x), weights, _bias(g, x, count, stored)[0], transB=1)
        return g.result(_activated(g, name), shapes)
    weights, stored = weights_of(g, (depth, count), 1, depth)
    if not g.wants_qoperator(x):
        name = g.node("Add", g.node("MatMul", g.real(x), weights), _bias(g, x, count, stored)[0])
        return g.result(_activated(g, name), shapes)
    with g.twin_only():
        y = g.apply("MatMul", x, weights, shapes=shapes)
    return g.qoperator("QLinearMatMul", [x.name, *x.levels, *stored, *y.levels], y)


def combined(g, operator, a, b):
    shapes = np.maximum(a.shapes, b.shapes)
    if not (g.wants_qoperator(a, b) and operator in ("Add", "Mul")):
        return g.result(_activated(g, g.node(operator, g.real(a), g.real(b))), shapes)
    with g.twin_only():
        y = g.apply(operator, a, g.real(b), shapes=shapes)
    return g.qoperator(f"QLinear{operator}", [a.name, *a.levels, b.name, *b.levels, *y.levels], y)


def residual(g, x):
    y = x
    for _ in range(g.integer(1, 3)):
        y = conv(g, y, keeps_shape=True) or dense(g, y, keeps_shape=True) or y
    return combined(g, "Add", *g.pick((x, y), (y, x)))


def squeeze_and_excite(g, x):
    gate = (mean := global_pool(g, x)) and conv(g, mean, keeps_shape=True)
    return gate and combined(g, "Mul", x, g.apply(g.pick("Sigmoid", "HardSigmoid"), gate))


def padded_conv(g, x):
    if x.rank not in (3, 4):
        return None
    pads = np.array([[0, 0, *(g.integer(0, 3) for _ in range(x.rank - 2))] for _ in range(2)])
    name, shapes = g.node("Pad", g.real(x), g.ints(*pads.ravel())), x.shapes + pads.sum(axis=0)
    return g.pick(conv, conv, pool)(g, g.result(name, shapes, like=x))


def batch_norm(g, x):
    if x.rank < 2 or not (channels := x.fixed(1)):
        return None
    statistics = [*(g.normal(channels, deviation=0.7) for _ in range(3)), np.abs(g.normal(channels)) + 0.5]
    return g.apply("BatchNormalization", x, *map(g.constant, statistics))


def softmax(g, x):
    name = g.node(g.pick("Softmax", "Softmax", "LogSoftmax"), g.real(x), axis=g.pick(-1, g.integer(0, x.rank - 1)))
    if not x.levels or g.one_in(3):
        return g.result(name, x.shapes)
    levels = x.levels._make([g.constant(1 / 256, np.float32), g.constant(np.iinfo(g.dtype).min, g.dtype)])
    return g.quantized(name, x.shapes, levels)


def attention(g, x):
    if x.rank < 2 or x.shapes[:, -2].max() > 24:
        return None
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    keys = g.move("Transpose", x, shapes=x.shapes[:, order], perm=order)
    name = g.node("MatMul", g.real(x), g.real(keys))
    scores = Value(name, with_axis(x.shapes, -1, x.shapes[:, -2]))
    scores = g.apply("Div", scores, g.constant(x.shapes[:, -1].max(), np.float32))
    return g.apply("MatMul", g.apply("Softmax", scores), g.real(x), shapes=x.shapes)


LAYER_STEPS = [conv] * 7 + [pool, residual, dense, padded_conv] * 2
LAYER_STEPS += [global_pool, squeeze_and_excite, batch_norm, softmax, conv_transpose, attention]
