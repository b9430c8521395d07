"""Made-up inputs for a model, for the self-test and for `verify`."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from onnx2c.ir import dims
from onnx2c.ir.dims import Symbol
from onnx2c.ir.dtypes import BOOL, STRING, Array, DType, bits, is_float, limits
from onnx2c.ir.program import Input, Program
from onnx2c.planner.plan import Boundary

# Wide integers are indices, masks, counts or axes. These ranges are tried in turn, until the model accepts one.
STYLES = ((0, 3), (0, 1), (1, 1), (0, 0))
_WORDS = np.array(["a", "b", "ab", "B", "c", ""], object)


def random_values(
    generator: np.random.RandomState, dtype: DType, shape: tuple[int, ...], style: tuple[int, int]
) -> Array:
    if dtype == STRING:
        return np.asarray(_WORDS[generator.randint(len(_WORDS), size=shape)], object)
    if is_float(dtype):
        return np.asarray(generator.standard_normal(shape)).astype(dtype)
    low, high = style if bits(dtype) > 16 else limits(dtype)
    values = np.asarray(generator.randint(low, high + 1, shape, np.int64))
    if (dtype == BOOL or (low, high) == (0, 1)) and values.size > 1:
        values[..., :1] = 1  # a mask that hides a whole row gives NaN
    return values.astype(dtype)


def input_shape(port: Input, sizes: Mapping[Symbol, int]) -> tuple[int, ...]:
    """A dimension that is not in `sizes` is at its largest."""
    return tuple(sizes[n] if isinstance(n, Symbol) and n in sizes else dims.upper(n) for n in port.view.shape)


def cleared_state(program: Program, boundary: Boundary) -> dict[str, Array]:
    """The inputs that the state holds, as `NAME_reset` leaves them."""
    least = {symbol: symbol.bounds[0] for symbol in boundary.carried_sizes}
    state = {}
    for carry in boundary.carries:
        port = program.inputs[carry.input]
        state[port.name] = carry.state.after_reset(port.view.dtype, input_shape(port, least))
    return state
