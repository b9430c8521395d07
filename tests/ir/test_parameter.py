"""The range of a parameter holds every value that another weights file could give it."""

import itertools
import operator

import numpy as np
import pytest

from onnx2c.errors import CompileError
from onnx2c.ir.nodes import Origin
from onnx2c.ir.parameter import Parameter, assumptions_waived

SPANS = [(2, 2), (0, 0), (-3, -3), (1, 5), (-4, 3), (-6, -2), (0, 7)]


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_arithmetic_keeps_every_result_within_its_range(operation):
    for left, right in itertools.product(SPANS, repeat=2):
        for a, b in itertools.product(np.linspace(*left, 4), np.linspace(*right, 4)):
            if b:
                result = operation(Parameter.ranging(a, left), Parameter.ranging(b, right))
                assert result.value == pytest.approx(operation(a, b))
                assert result.low <= result.value <= result.high


def test_a_known_zero_stays_known_beside_any_factor():
    anything = Parameter.ranging(np.float32(3))
    assert (Parameter.known(0.0) * anything).sole_value == (Parameter.known(0.0) / anything).sole_value == 0
    assert (anything - anything).sole_value is None


def test_only_a_known_array_has_zeros_to_rely_on():
    weights = np.int8([0, 5, -128])
    assert Parameter.known(weights).is_zero.tolist() == [True, False, False]
    assert Parameter.known(weights).magnitude.tolist() == [0, 5, 128]
    assert not Parameter.ranging(weights).is_zero.any()
    assert Parameter.ranging(weights).magnitude.tolist() == [128] * 3


def test_what_does_not_hold_rules_out_a_form_or_refuses_the_model():
    origin = Origin(operator="Conv", name="stem")
    assert not Parameter.known(1).allows(False, origin, "it is odd")
    with pytest.raises(CompileError, match="Conv node 'stem': it is odd"):
        Parameter.ranging(1).allows(False, origin, "it is odd")
    with assumptions_waived():
        assert Parameter.ranging(1).allows(False, origin, "it is odd")
