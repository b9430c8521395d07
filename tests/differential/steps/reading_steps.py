"""Steps of a random graph that read only a part of a tensor, or sum it up in several ways."""

import numpy as np
from differential.graph_builder import RUNS, Value, with_axis
from differential.steps.layer_steps import combined, conv, dense
from differential.steps.tensor_steps import activation, layer_norm
from onnx import TensorProto, helper


def _softmax(g, x):
    return g.apply("Softmax", x, axis=g.pick(-1, min(1, x.rank - 1)))


def _residual(g, x):
    return combined(g, "Add", x, activation(g, x))


def few_rows(g, x):
    """Row-wise work, of which only a few positions along some axes are read. Those may be joined to others first."""
    for _ in range(g.integer(1, 3)):
        x = g.pick(conv, conv, dense, _softmax, layer_norm, activation, _residual)(g, x) or x
    for axis in {g.integer(0, x.rank - 1), int(np.argmax(x.least))}:
        if g.one_in(4):
            both = g.node("Concat", g.real(activation(g, x)), g.real(x), axis=axis)
            x = g.result(both, with_axis(x.shapes, axis, 2 * x.shapes[:, axis]), like=x)
        count = g.integer(1, 3)
        indices = [g.random.integers(-x.least[axis], x.least[axis], count) for _ in range(RUNS)]
        name = g.input(indices) if g.one_in(2) else g.constant(indices[0])
        x = g.move("Gather", x, name, shapes=with_axis(x.shapes, axis, count), axis=axis)
    return x


def statistics(g, x):
    """Moments and extremes along an axis, side by side."""
    axis, signal = g.pick(x.rank - 1, int(np.argmax(x.least))), g.real(x)

    def reduced(operator, name):
        return g.node(operator, name, g.ints(axis))

    def moment(name, order):
        return reduced("ReduceMean", g.node("Pow", name, g.constant(order, np.float32)))

    centred = g.node("Sub", signal, mean := reduced("ReduceMean", signal))
    deviation = g.node("Sqrt", g.node("Add", moment(centred, 2), g.constant(1, np.float32)))
    scores = g.node("Div", centred, deviation)
    every = [mean, deviation, moment(signal, 2), moment(scores, 3), moment(scores, 4)]
    every += [reduced("ReduceMax", signal), reduced("ReduceMin", signal), reduced("ReduceMax", scores)]
    chosen = [name for name in every if not g.one_in(3)] or [mean]
    return g.result(g.node("Concat", *chosen, axis=axis), with_axis(x.shapes, axis, len(chosen)))


def triangular_sum(g, x):
    if x.rank < 2:
        return None
    masked = g.node("Trilu", g.real(x), g.constant(g.integer(-2, 2), np.int64), upper=g.pick(0, 1))
    mean = g.node("ReduceMean", masked, g.ints(axis := g.pick(-1, -2)))
    return g.result(mean, with_axis(x.shapes, axis, 1))


def outer_product_by_steps(g, x):
    """An unrolled recurrence, which reads a slice of one large product in each step."""
    if x.rank != 3 or not 2 <= (steps := x.fixed(1)) <= 8:
        return None
    decays = g.node("Sigmoid", g.node("Mul", g.node("Unsqueeze", g.real(x), g.ints(3)), g.constant(g.normal(4))))
    state = g.constant(1, np.float32)
    for step in range(steps):
        decay = g.node("Gather", decays, g.constant(step, np.int64), axis=1)
        state = g.node("Add", g.node("Mul", state, decay), decay)
    return g.result(state, np.hstack([x.shapes[:, [0, 2]], np.full((RUNS, 1), 4)]))


def greatest_class(g, x):
    """The value at the position of an extreme, which unlike that position does not jump."""
    if x.rank == 4 and x.size < 300 and g.one_in(2):
        factors = [1, 1, g.pick(4, 5), g.pick(4, 1, 2)]
        scales = g.constant(factors, np.float32)
        x = Value(g.node("Resize", g.real(x), "", scales, mode="linear"), x.shapes * factors)
    axis = g.pick(min(1, x.rank - 1), x.rank - 1)
    position = g.node(g.pick("ArgMax", "ArgMin"), g.real(x), axis=axis, select_last_index=g.pick(0, 0, 1))
    return g.result(g.node("GatherElements", g.real(x), position, axis=axis), with_axis(x.shapes, axis, 1), like=x)


def filled_list(g, x):
    """A while loop that reads a row of `x` by its own counter, and sets that row of a list, as Keras writes a cell."""
    rows = g.node("Transpose", g.real(x), perm=(order := [*range(1, x.rank), 0]))
    length, zero, one = g.node("Shape", rows, end=1), g.ints(0), g.ints(1)
    (trip, going, counter, items), results = (g.name("v") for _ in range(4)), [g.name("v"), g.name("v")]
    with g.subgraph() as both:
        following = g.node("Add", counter, one)
        at = g.pick(counter, g.node("Sub", length, following))
        row = g.node("Tanh", g.node("Gather", g.pick(rows, rows, items), at))
        if g.one_in(2):
            changed = g.node("ScatterND", items, g.node("Unsqueeze", at, zero), row)
        else:
            after = g.node("Slice", items, g.node("Add", at, one), length)
            changed = g.node("Concat", g.node("Slice", items, zero, at), row, after, axis=0)
            changed = g.node("Reshape", changed, g.node("Shape", rows))
        outputs = list(
            map(helper.make_empty_tensor_value_info, (g.node("Less", following, length), following, changed))
        )
    ports = [(trip, TensorProto.INT64, []), (going, TensorProto.BOOL, []), (counter, TensorProto.INT64, [1])]
    ports = [helper.make_tensor_value_info(*port) for port in (*ports, (items, TensorProto.FLOAT, None))]
    for nodes, body in zip((g.nodes, g.twin_nodes), both, strict=True):
        graph = helper.make_graph(body, "body", ports, outputs)
        nodes.append(helper.make_node("Loop", ["", g.constant(True), zero, rows], results, body=graph))
    return g.result(results[1], x.shapes[:, order])


READING_STEPS = [few_rows, few_rows, statistics, triangular_sum, outer_product_by_steps, greatest_class, filled_list]
