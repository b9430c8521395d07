"""The stack slots of a Winograd convolution, which its main function and its routines share."""

(
    OUT,
    SECOND_ROW,  # the distance to it; 0 in a band of one row, where the first row then overwrites it
    WEIGHTS,
    WEIGHTS_LIMIT,
    PATCH,
    PRODUCTS,
    PRODUCTS_LIMIT,
    ROUNDING,
    COLUMN,
    TILES,
    COUNTER,
    RETURN,
    *ROWS,
) = range(0, 64, 4)
SIZE = 64
