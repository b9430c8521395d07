"""Steps of a random graph for what lies between the convolutions of today's vision networks."""

import numpy as np
from differential.graph_builder import Value, with_axis
from differential.steps.layer_steps import combined, conv, conv_transpose


def self_gated(g, x):
    """SiLU, hard-swish or Mish, with or without roundings inside."""
    gate = x
    for operator in g.pick(["Sigmoid"], ["HardSigmoid"], ["Softplus", "Tanh"]):
        gate = g.apply(operator, gate) if g.one_in(2) else Value(g.node(operator, g.real(gate)), x.shapes)
    return combined(g, "Mul", x, gate)


def normalised_bytes(g, x):
    """`(x / 255 - mean) / std`, with a mean and a deviation for each channel."""
    if not x.levels or x.rank < 2 or not (channels := x.fixed(1)):
        return None
    shape = [channels, *[1] * (x.rank - 2)]
    unit = g.node("Div", g.node("Cast", x.name, to=1), g.constant(255, np.float32))
    centred = g.node("Sub", unit, g.constant(g.normal(*shape, deviation=0.2)))
    return g.result(g.node("Div", centred, g.constant(np.abs(g.normal(*shape)) + 0.3)), x.shapes)


def resize(g, x):
    if x.rank not in (3, 4):
        return None
    factors = [1, 1, *(g.pick(2, 2, 3, 1.5, 0.5 if least > 1 else 1) for least in x.least[2:])]
    # Nearest neighbours jump, so those are chosen only where no coordinate is near a tie.
    mode = g.pick("linear", "linear", "cubic" if x.rank == 4 else "linear", "nearest")
    transform = "asymmetric" if mode == "nearest" else g.pick("half_pixel", "align_corners", "asymmetric")
    return g.apply(
        "Resize",
        x,
        "",
        g.constant(factors, np.float32),
        shapes=(x.shapes * factors).astype(int),
        mode=mode,
        nearest_mode="floor",
        coordinate_transformation_mode=transform,
    )


def _cropped(g, x, shapes):
    """To the rows and columns of `shapes`, which it has at least."""
    for axis in range(2, x.rank):
        if len(spare := set(x.shapes[:, axis] - shapes[:, axis])) > 1:
            return None
        if spare := spare.pop():
            start = g.integer(0, spare)
            operands = map(g.ints, (start, start - spare or 1000, axis))
            x = g.move("Slice", x, *operands, shapes=with_axis(x.shapes, axis, shapes[:, axis]))
    return x


def _joined(g, *parts):
    shapes = with_axis(parts[0].shapes, 1, sum(part.shapes[:, 1] for part in parts))
    y = g.result(g.node("Concat", *map(g.real, parts), axis=1), shapes, like=parts[0])
    return conv(g, y) or y


def skip_connection(g, x):
    """A level of a U-Net: down, through a convolution, up, and joined to its input."""
    if x.rank not in (3, 4) or not x.fixed(1) or min(x.least[2:]) < 2:
        return None
    x = conv(g, x, keeps_shape=True) or x
    halves = with_axis(x.shapes, slice(2, None), x.shapes[:, 2:] // 2)
    y = g.move("MaxPool", x, shapes=halves, kernel_shape=[2] * (x.rank - 2), strides=[2] * (x.rank - 2))
    y = g.pick(conv_transpose, resize)(g, conv(g, y, keeps_shape=True) or y) or y
    shapes = np.minimum(x.shapes, y.shapes)
    parts = [_cropped(g, part, shapes) for part in (x, y)[:: g.pick(1, -1)]]
    return _joined(g, *parts) if all(parts) else conv(g, y)


def split_block(g, x):
    """A detector's block: half the channels go through a bottleneck, and all three parts are joined."""
    if x.rank not in (3, 4) or (channels := x.fixed(1)) < 2:
        return None
    x, sizes = self_gated(g, conv(g, x, keeps_shape=True) or x), [channels // 2, channels - channels // 2]
    names = g.node("Split", g.real(x), g.ints(*sizes), outputs=2, axis=1)
    first, second = (g.result(name, with_axis(x.shapes, 1, n), like=x) for name, n in zip(names, sizes, strict=True))
    inner = self_gated(g, conv(g, second, keeps_shape=True) or second)
    return _joined(g, first, second, combined(g, "Add", second, inner))


def side_branch(g, x):
    """A wide tensor that a pool and a narrow convolution both shrink, as in a detector's neck. Both stay in use."""
    if x.rank not in (3, 4) or min(x.least[2:]) < 2:
        return None
    wide = conv(g, x, keeps_shape=True) or x
    halves = with_axis(wide.shapes, slice(2, None), wide.shapes[:, 2:] // 2)
    window = {"kernel_shape": [2] * (x.rank - 2), "strides": [2] * (x.rank - 2)}
    side = g.move("MaxPool", wide, shapes=halves, **window)
    deep = g.apply("AveragePool", conv(g, wide, keeps_shape=True) or wide, shapes=halves, **window)
    mean = g.apply("GlobalAveragePool", deep, shapes=with_axis(halves, slice(2, None), 1))
    return combined(g, "Add", side, combined(g, "Mul", deep, mean))


MAP_STEPS = [side_branch, self_gated, normalised_bytes, resize, skip_connection, skip_connection, split_block]
