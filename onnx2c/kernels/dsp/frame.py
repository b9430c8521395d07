"""The stack slots of a convolution, which its main function and its routines share."""

(
    ROWS,
    OUT,  # where the next block of channels goes
    WEIGHTS,
    PATCH,
    WEIGHTS_LIMIT,
    PATCH_LIMIT,
    ROUNDING,
    ROUNDING_256,
    COLUMN,  # the offset in the input rows of the current tile
    TILES_LEFT,
    RETURN,
    SIZE,
) = range(0, 48, 4)


def input_sum(pixel: int) -> int:
    """These follow the others, where the weights have a zero point."""
    return SIZE + 4 * pixel
