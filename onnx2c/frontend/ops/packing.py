"""Pack and Unpack. A group of codes is the digits of one number, and those numbers lie end to end in the words."""

from __future__ import annotations

from onnx2c.frontend.load.stored import dtype_of
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import normal_axis, require, same, size
from onnx2c.frontend.trace.tensor import Tensor, build, constant, replaced
from onnx2c.ir import dims
from onnx2c.ir.algebra import apply, cast, select, sum_over
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT32, INT64, UINT8
from onnx2c.ir.scalar import Expr


def _digits(bits: int, radix: int, group_size: int) -> tuple[int, Tensor, int]:
    """The radix, the value of each place in a group, and the bits that a group takes."""
    require(bool(bits) != bool(radix or group_size) and 0 <= bits <= 8, "it needs bits, or a radix and a group_size")
    radix, group_size = (2**bits, 1) if bits else (radix, group_size)
    require(2 <= radix <= 256 and 0 < group_size < 64 and radix**group_size < 2**63, "its groups do not fit 63 bits")
    width = (radix**group_size - 1).bit_length()
    return radix, constant([radix**place for place in range(group_size)], INT32 if width < 32 else INT64), width


@op("Pack")
def pack(
    x: Tensor, *, axis: int = -1, bits: int = 0, group_size: int = 0, output_type: int = 2, radix: int = 0
) -> Tensor:
    _, places, width = _digits(bits, radix, group_size)
    axis, dtype = normal_axis(axis, x.rank), dtype_of(output_type)
    groups, word_bits = dims.ceil_divide(x.shape[axis], places.size), 8 * dtype.itemsize

    def word(*at: Dim) -> Expr:
        def share(k: Dim) -> Expr:
            group = at[axis] * word_bits // width + k

            def digit(place: Dim) -> Expr:
                code = group * places.size + place
                value = cast(x[replaced(at, axis, code)], places.dtype) * places[place]
                return select(apply("lt", code, x.shape[axis]), value, 0)

            number, shift = cast(sum_over([places.size], digit), INT64), group * width - at[axis] * word_bits
            return cast(select(apply("lt", shift, 0), apply("shr", number, -shift), apply("shl", number, shift)), dtype)

        return sum_over([word_bits // width + 2 * bool(word_bits % width)], share)

    return build(replaced(x.shape, axis, dims.ceil_divide(groups * width, word_bits)), word)


@op("Unpack")
def unpack(x: Tensor, count: Tensor, *, axis: int = -1, bits: int = 0, group_size: int = 0, radix: int = 0) -> Tensor:
    radix, places, width = _digits(bits, radix, group_size)
    axis, word_bits = normal_axis(axis, x.rank), 8 * x.dtype.itemsize
    codes = size(count.item(), axis, most=x.shape[axis] * word_bits // width * places.size)
    words = dims.ceil_divide(dims.ceil_divide(codes, places.size) * width, word_bits)
    same(words, x.shape[axis], "the words that its count needs and those that it has")

    def code(*at: Dim) -> Expr:
        start = at[axis] // places.size * width

        def share(k: Dim) -> Expr:
            word, shift = start // word_bits + k, k * word_bits - start % word_bits
            value = cast(x[replaced(at, axis, word)], INT64 if word_bits > 8 else places.dtype)
            moved = select(apply("le", shift, 0), apply("shr", value, -shift), apply("shl", value, shift))
            return select(apply("lt", shift, width), cast(moved, places.dtype), 0)

        number = sum_over([width // word_bits + 2 if word_bits % width else 1], share) & (2**width - 1)
        return cast(apply("rem", number / places[at[axis] % places.size], radix), UINT8)

    return build(replaced(x.shape, axis, codes), code)
