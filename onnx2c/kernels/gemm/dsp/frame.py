"""The stack slots of a convolution, which its main function and its subroutines share."""

from onnx2c.kernels.isa.thumb2 import shared_slots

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
BYTES = 44  # less the input sums
