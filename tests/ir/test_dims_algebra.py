"""The algebra of dims against plain integers, at every value of its variables."""

import itertools
import operator

import numpy as np
from differential.effort import examples
from hypothesis import given
from hypothesis import strategies as st

from onnx2c.ir import dims
from onnx2c.ir.dims import Index, Symbol
from onnx2c.ir.views import flatten, unflatten

OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "ceil": (dims.ceil_divide, lambda a, b: -(-a // b)),
    "min": (dims.minimum, np.minimum),
    "max": (dims.maximum, np.maximum),
}


class World:
    """Two symbols and three indices. A term is a dim, with its values at all the points that can occur."""

    def __init__(self, draw):
        self.draw = draw
        lows = draw(st.integers(0, 3)), draw(st.integers(1, 3))
        n, m = (Symbol(name, low, low + draw(st.integers(0, 4))) for name, low in zip("nm", lows, strict=True))
        last = draw(st.integers(2, 4))
        self.variables = n, m, Index(n + 1), Index(m), Index(last)
        sizes = itertools.product(*(range(s.bounds[0], s.bounds[1] + 1) for s in (n, m)))
        points = [(a, b, *at) for a, b in sizes for at in np.ndindex(a + 1, b, last)]
        self.values = dict(zip(self.variables, np.array(points).T, strict=True))
        self.terms = list(self.values.items())

    def operand(self):
        return self.draw(st.sampled_from(self.terms) | st.integers(-4, 12).map(lambda number: (number, number)))

    def grow(self):
        name = self.draw(st.sampled_from(list(OPERATIONS)))
        (a, x), (b, y) = self.draw(st.sampled_from(self.terms[::-1])), self.operand()
        if name in ("//", "%", "ceil") and np.min(y) < 1:
            b, y = dims.maximum(b, 1), np.maximum(y, 1)
        if name in ("+", "-", "*", "min", "max") and self.draw(st.booleans()):
            (a, x), (b, y) = (b, y), (a, x)
        on_dims, on_integers = OPERATIONS[name]
        term = on_dims(a, b), on_integers(x, y)
        self.terms += [term] * int(np.max(np.abs(term[1])) < 10_000)
        return term

    def check(self, dim, expected):
        assert np.all(dims.value_of(dim, self.values.__getitem__) == expected), dim
        assert dims.lower(dim) <= np.min(expected) and np.max(expected) <= dims.upper(dim), dim


@examples(200)
@given(st.data())
def test_formulas_keep_their_values_and_bounds_and_prove_only_what_holds(data):
    world = World(data.draw)
    for _ in range(8):
        world.check(*world.grow())
    for (a, x), (b, y) in itertools.permutations(world.terms[-5:], 2):
        assert not dims.at_most(a, b) or np.all(x <= y), (a, b)
        assert not dims.equal(a, b) or np.all(x == y), (a, b)


@examples(100)
@given(st.data())
def test_replacing_an_index_keeps_the_value(data):
    world = World(data.draw)
    formula = [world.grow() for _ in range(5)][-1][0]
    index = world.variables[-1]
    inner, values = world.grow()
    moved = world.values | {index: values % index.extent}
    rebuilt = dims.rebuild(formula, lambda leaf: inner % index.extent if leaf is index else leaf)
    world.check(rebuilt, dims.value_of(formula, moved.__getitem__))


@examples(100)
@given(st.data())
def test_an_offset_in_one_shape_is_found_in_another(data):
    world = World(data.draw)
    position = data.draw(st.permutations(world.variables[2:]))
    shape = [index.extent for index in position]
    other = data.draw(st.permutations(shape))
    offset = flatten(position, shape)
    rest = dims.value_of(offset, world.values.__getitem__)
    for at, extent in reversed(list(zip(unflatten(offset, other), other, strict=True))):
        rest, expected = divmod(rest, dims.value_of(extent, world.values.__getitem__))
        world.check(at, expected)
