"""Steps of a random graph that become loop nests. All are continuous, so that a rounding cannot grow into a jump."""

import itertools

import numpy as np
from differential.graph_builder import RUNS, Value, with_axis
from differential.steps.layer_steps import combined
from onnx import helper


def _axis(g, x):
    return g.integer(0, x.rank - 1)


def activation(g, x):
    names = ["Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSwish", "Neg", "Abs", "Elu", "Erf", "Softsign", "Identity"]
    return g.apply(g.pick(*names), x)


def with_constant(g, x):
    shape = [x.fixed(axis) if x.fixed(axis) and g.one_in(3) else 1 for axis in range(x.rank)]
    operator, values = g.pick("Add", "Mul", "Sub", "Div", "Max", "Min", "PRelu"), g.normal(*shape)
    operand = Value(g.constant(np.abs(values) + 0.5 if operator == "Div" else values), x.shapes)
    if operator in ("Div", "PRelu"):
        return g.apply(operator, x, operand.name)
    operands = [g.real(x), g.real(g.result(operand.name, x.shapes)) if g.one_in(3) else operand.name]
    return g.result(g.node(operator, *operands[:: g.pick(1, -1)]), x.shapes)


def with_earlier(g, x):
    def broadcasts(other):
        return other.rank == x.rank and np.all((other.shapes == x.shapes).all(0) | (other.shapes == 1).all(0))

    other = g.pick(x, *filter(broadcasts, g.values))
    if g.one_in(6):
        first, second = g.real(x), g.real(other)
        return g.result(g.node("Where", g.node("Less", first, second), first, second), x.shapes)
    return combined(g, g.pick("Add", "Add", "Mul", "Sub", "Max"), *g.pick((x, other), (other, x)))


def transpose(g, x):
    order = list(g.pick(*itertools.permutations(range(x.rank))))
    return g.move("Transpose", x, shapes=x.shapes[:, order], perm=order)


def reshape(g, x):
    """Merges neighbouring axes, or splits one."""
    axis, shapes = _axis(g, x), x.shapes
    if x.rank > 1 and (x.rank == 5 or g.one_in(2)):
        end = g.integer(axis + 1, x.rank)
        middle = shapes[:, axis:end].prod(axis=1, keepdims=True)
    else:
        factor = g.pick(*(n for n in (2, 3, 4, 1) if (x.fixed(axis) or 1) % n == 0))
        end, middle = axis + 1, np.stack([shapes[:, axis] // factor, [factor] * RUNS][:: g.pick(1, -1)], axis=1)
    shapes = np.hstack([shapes[:, :axis], middle, shapes[:, end:]])
    inner = g.ints(*(n if n == middle[1, k] == middle[2, k] else -1 for k, n in enumerate(middle[0])))
    ends = g.node("Shape", x.name, end=axis), g.node("Shape", x.name, start=end)
    return g.move("Reshape", x, g.node("Concat", ends[0], inner, ends[1], axis=0), shapes=shapes)


def flatten(g, x):
    return g.move("Flatten", x, shapes=np.stack([x.shapes[:, 0], x.shapes[:, 1:].prod(axis=1)], axis=1))


def pad(g, x):
    mode = g.pick("constant", "constant", "edge", "reflect")
    most = [min(n - 1, 2) if mode == "reflect" else 2 for n in x.least]
    pads = np.array([[g.pick(0, g.integer(0, n)) for n in most] for _ in range(2)])
    fill = [g.constant(0.5, np.float32)] if mode == "constant" and g.one_in(3) else []
    name = g.node("Pad", g.real(x), g.ints(*pads.ravel()), *fill, mode=mode)
    return g.result(name, x.shapes + pads.sum(axis=0), like=x)


def concat(g, x):
    axis = g.pick(min(1, x.rank - 1), _axis(g, x))
    same = [v for v in g.values if v.rank == x.rank and not with_axis(v.shapes - x.shapes, axis, 0).any()]
    parts = [x, *(g.pick(x, *same) for _ in range(g.integer(1, 2)))][:: g.pick(1, -1)]
    shapes = with_axis(x.shapes, axis, sum(part.shapes[:, axis] for part in parts))
    return g.result(g.node("Concat", *map(g.real, parts), axis=axis), shapes, like=x)


def split(g, x):
    if (extent := x.fixed(axis := _axis(g, x))) < 2:
        return None
    sizes = [first := g.integer(1, extent - 1), extent - first]
    names = g.node("Split", g.real(x), g.ints(*sizes), outputs=2, axis=axis)
    parts = [g.result(name, with_axis(x.shapes, axis, n), like=x) for name, n in zip(names, sizes, strict=True)]
    g.values.append(parts[0])
    return parts[1]


def strided_slice(g, x):
    axis, step = _axis(g, x), g.pick(1, 2, -1, 3, -2)
    start, end = g.pick(0, 1, -2, 2, -1), g.pick(1000 * step, -1, 3, 1000 * step)
    extents = [len(range(n)[start:end:step]) for n in x.shapes[:, axis]]
    operands = map(g.ints, (start, end, axis, step))
    # With a negative step, ONNX clamps a start before the first element where Python does not.
    is_usable = min(extents) > 0 and x.least[axis] >= -start
    return g.move("Slice", x, *operands, shapes=with_axis(x.shapes, axis, extents)) if is_usable else None


def gather(g, x):
    axis, count = _axis(g, x), g.integer(1, 5)
    indices = [g.random.integers(-x.least[axis], x.least[axis], count) for _ in range(RUNS)]
    name = g.input(indices) if g.one_in(2) else g.constant(indices[0])
    return g.move("Gather", x, name, shapes=with_axis(x.shapes, axis, count), axis=axis)


def reduction(g, x):
    axes = sorted({_axis(g, x) for _ in range(g.integer(1, 2))})
    keeps = len(axes) == x.rank or not g.one_in(3)
    shapes = with_axis(x.shapes, axes, 1) if keeps else np.delete(x.shapes, axes, axis=1)
    operator = g.pick("ReduceMean", "ReduceMax", "ReduceSum", "ReduceMin", "ReduceL2", "ReduceLogSumExp")
    return g.apply(operator, x, g.ints(*axes), shapes=shapes, keepdims=int(keeps))


def enlarge(g, x):
    factors = [g.pick(1, 2) if axis >= x.rank - 2 else 1 for axis in range(x.rank)]
    shapes = x.shapes * factors
    if x.rank != 4 or g.one_in(3):
        return g.move("Tile", x, g.ints(*factors), shapes=shapes)
    return g.apply("Resize", x, "", g.constant(factors, np.float32), shapes=shapes, mode=g.pick("nearest", "linear"))


def layer_norm(g, x):
    scale = x.fixed(-1) and g.constant(g.normal(x.fixed(-1)))
    return g.apply("LayerNormalization", x, scale, epsilon=0.1) if scale else None


def running_sum(g, x):
    return g.apply("CumSum", x, g.constant(_axis(g, x), np.int64), reverse=g.pick(0, 1), exclusive=g.pick(0, 1))


def top_k(g, x):
    axis = _axis(g, x)
    count = g.integer(1, x.least[axis])
    name, _ = g.node("TopK", g.real(x), g.ints(count), outputs=2, axis=axis, largest=g.pick(1, 0))
    return g.result(name, with_axis(x.shapes, axis, count), like=x)


def through_integers(g, x):
    """Exact arithmetic on levels, in types of other widths."""
    if not x.levels:
        return None
    dtype = g.pick(np.int32, np.int64, np.float64)
    wide = g.node("Cast", x.name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    g.values.append(Value(g.node("Cast", g.node("Div", wide, g.constant(64, dtype)), to=1), x.shapes))
    changed = g.node(g.pick("Sub", "Max", "Min"), g.constant(g.integer(0, 100), dtype), wide)
    return g.apply("Mul", Value(g.node("Cast", changed, to=1), x.shapes), g.constant(1 / 64, np.float32))


def compress(g, x):
    """Makes a size that depends on data."""
    if not (extent := x.fixed(axis := _axis(g, x))):
        return None
    counts = [extent, 1, g.integer(1, extent)]
    masks = [g.random.permutation(extent) < count for count in counts]
    return g.move("Compress", x, g.input(masks), shapes=with_axis(x.shapes, axis, counts), axis=axis)


def scatter(g, x):
    axis = _axis(g, x)
    indices = g.input([g.random.integers(0, shape[axis], [1] * x.rank) for shape in x.shapes])
    update = g.node("ReduceMean", g.real(x))
    return g.apply("ScatterElements", x, indices, update, axis=axis, reduction=g.pick("none", "add"))


def space_to_depth(g, x):
    if x.rank != 4 or not all(x.fixed(axis) and x.fixed(axis) % 2 == 0 for axis in (2, 3)):
        return None
    return g.apply("SpaceToDepth", x, shapes=x.shapes * [1, 4, 1, 1] // [1, 1, 2, 2], blocksize=2)


TENSOR_STEPS = [activation, with_constant, with_earlier, transpose, reshape, concat] * 2
TENSOR_STEPS += [flatten, pad, split, strided_slice, gather, reduction, enlarge, layer_norm, running_sum, top_k]
TENSOR_STEPS += [through_integers, scatter, space_to_depth, compress]
