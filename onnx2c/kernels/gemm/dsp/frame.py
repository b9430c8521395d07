"""The stack slots that a convolution shares with its subroutines. Those that every kernel needs are first."""

from onnx2c.emit.instruction import Address
from onnx2c.kernels.isa.thumb2 import shared_slots
from onnx2c.kernels.settings import FACTOR, PADDING, Number

(
    ROWS,
    OUT,  # where the next block of channels goes
    WEIGHTS,
    PATCH,
    WEIGHTS_LIMIT,
    PATCH_LIMIT,
    COLUMN,  # the offset in the input rows of the current tile
    TILES_LEFT,
    EVEN_ROUNDING,
    ODD_ROUNDING,
    *INPUT_SUMS,  # of each pixel's patch, where the weights have offsets
) = shared_slots(14)
PATCH_START = 4 * 15  # of a patch that lies on the stack
# In the place of such a patch, which needs weights that mix.
SETTINGS: dict[Number, Address] = dict(zip((FACTOR, PADDING), shared_slots(16)[14:], strict=True))
SIZE_WITH_SETTINGS = 4 * 17


def size(input_sums: int, *, rounds: bool) -> int:
    """The bytes of the frame, up to the last slot that is used."""
    last = INPUT_SUMS[input_sums - 1] if input_sums else ODD_ROUNDING if rounds else TILES_LEFT
    assert isinstance(last.offset, int)
    return last.offset + 4
