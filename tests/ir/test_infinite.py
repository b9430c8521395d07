"""Infinite bounds, against what plain integers give once the unit is large."""

import math
import operator

import pytest
from differential.effort import examples
from hypothesis import given
from hypothesis import strategies as st

from onnx2c import CompileError
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Index, Symbol
from onnx2c.ir.infinite import infinite_multiple, is_infinite

UNIT = math.factorial(400)  # Every divisor that is drawn here divides it.
SMALL = st.integers(-9, 9)
NUMBERS = st.tuples(SMALL, SMALL, st.integers(-1, 1))
LENGTH = Symbol("T", infinite_multiple(3), infinite_multiple(6))


def at_unit(number):
    return sum(c * UNIT**power for power, c in enumerate(number.coefficients)) if is_infinite(number) else number


def number_of(coefficients):
    unit = infinite_multiple(1)
    return coefficients[0] + coefficients[1] * unit + coefficients[2] * unit * unit


@examples(200)
@given(NUMBERS, NUMBERS)
def test_arithmetic_is_that_of_a_large_unit(first, second):
    a, b = number_of(first), number_of(second)
    divisions = [operator.floordiv] if b != 0 else []
    for operation in [operator.add, operator.sub, operator.mul, operator.lt, operator.ge, operator.eq, max, *divisions]:
        assert at_unit(operation(a, b)) == operation(at_unit(a), at_unit(b))


@examples(100)
@given(st.lists(st.tuples(SMALL, SMALL, st.integers(1, 4)), min_size=1, max_size=3), SMALL)
def test_a_length_after_strides_has_exact_bounds(steps, share):
    def of(length):
        size = length
        for factor, offset, stride in steps:
            size = (factor * size + offset) // stride
        return size - share * length

    low, high = map(at_unit, LENGTH.bounds)
    values = [of(length) for step in range(65) for length in (low + step, high - step)]
    assert tuple(map(at_unit, dims.bounds(of(LENGTH)))) == (min(values), max(values))


@pytest.mark.parametrize("number", [8000, 2**63 - 1, 10**400])
def test_an_endless_length_passes_every_number_and_a_position_is_on_neither_side(number):
    assert dims.minimum(LENGTH, number) == number
    assert not dims.at_most(Index(LENGTH), number)
    assert not dims.at_most(number, Index(LENGTH))


def test_an_infinite_bound_never_becomes_a_value():
    for use in (range, algebra.lift, lambda bound: dims.minimum(LENGTH, bound)):
        with pytest.raises(CompileError, match="length of the whole signal"):
            use(dims.upper(LENGTH))
