"""Random Maps with their inputs. Floats are small multiples of 1/4, so that every CPU must give them exactly."""

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast, const, select
from onnx2c.ir.dims import Symbol
from onnx2c.ir.dtypes import BOOL, FLOAT, INT8, INT32, UINT8, limits
from onnx2c.ir.nodes import Map, Origin
from onnx2c.ir.views import constant_view, flatten, new_view

INT16, UINT16 = np.dtype(np.int16), np.dtype(np.uint16)
LEVELS = [INT8, INT8, UINT8, INT16, UINT16]


def maps(rng, count):
    return [_Drawing(rng).map(str(number)) for number in range(count)]


class _Drawing:
    def __init__(self, rng):
        self._rng, self._arrays = rng, {}
        self._shape = self._pick(
            [self._pick(4, 7, 8, 16, 24, 37, 64, 1030)],
            [3, self._pick(5, 8, 16, 19, 40)],
            [self._pick(400, 515), self._pick(2, 3)],
            [self._pick(70, 130), self._pick(8, 16, 18)],
            [2, Symbol("n", 0, self._pick(5, 21, 50))],
        )

    def map(self, name):
        kind = self._pick(self._bytes, self._bytes, self._level, self._word, self._float, self._float)
        node = Map.of(self._shape, lambda *at: self._joined(kind, list(at)), Origin(name=name))
        return node, self._arrays

    def _pick(self, *choices):
        return choices[self._rng.integers(len(choices))]

    def _choose(self, depth, *choices):
        """The first choice ends the recursion."""
        return (self._pick(*choices) if depth > 0 else choices[0])()

    def _joined(self, kind, at):
        value = kind(at, 3)
        if self._rng.random() < 0.7:
            return value
        return select(apply("lt", at[-1], self._pick(1, 4, 8)), value, self._load(at, value.dtype))

    def _values(self, dtype, count):
        if dtype == FLOAT:
            return (self._rng.integers(-12, 13, count) / 4).astype(FLOAT)
        return self._rng.integers(*limits(dtype), count, endpoint=True).astype(dtype)

    def _load(self, at, dtype):
        """Mostly in step with the result; else transposed, broadcast, reversed or strided."""
        shape, last = self._shape, self._shape[-1]
        at, shape = self._pick(
            *[(at, shape)] * 5,
            (at[::-1], shape[::-1]),
            (at[-1:], shape[-1:]),
            (at[:-1], shape[:-1]),
            ([*at[:-1], last - 1 - at[-1]], shape),
            ([*at[:-1], 2 * at[-1] + 1], [*shape[:-1], 2 * last]),
        )
        buffer = new_view(dtype, shape).buffer
        self._arrays[buffer] = self._values(dtype, dims.upper(buffer.size))
        return algebra.load(buffer, flatten(at, shape))

    def _looked_up(self, at, level, dtype):
        level = self._pick(level, *[algebra.bitcast(level, UINT8)] * 3)
        low, high = limits(level.dtype)
        row = self._pick(0, 0, at[-1] if dims.upper(self._shape[-1]) < 9 else 0)
        table = constant_view(self._values(dtype, 256 * (dims.upper(row) + 1))).buffer
        return algebra.load(table, 256 * row + algebra.trusted_index(level, low, high) - low)

    def _bytes(self, at, depth):
        return self._choose(
            depth,
            lambda: self._load(at, self._pick(INT8, UINT8)),
            lambda: self._looked_up(at, self._bytes(at, depth - 1), self._pick(INT8, UINT8)),
            lambda: algebra.flip(self._bytes(at, depth - 1)),
            lambda: algebra.clip(self._bytes(at, depth - 1), 3, 100),
            lambda: self._blend(at, depth - 1),
        )

    def _blend(self, at, depth):
        """A weighted sum, which some weights keep within 16 bits."""
        first, second = (cast(self._bytes(at, depth), INT32) * self._pick(1, -3, 9, 120, 200) for _ in range(2))
        total = apply("shr", first - second + self._pick(0, 8, 20000), self._pick(1, 4))
        return cast(self._pick(total, apply("saturate8", total)), INT8)

    def _level(self, at, depth):
        dtype = self._pick(*LEVELS)
        scale = self._pick(const(0.5, FLOAT), const(0.0137, FLOAT), self._load(at, FLOAT))
        return self._choose(
            depth,
            lambda: self._load(at, dtype),
            lambda: self._bytes(at, depth - 1),
            lambda: algebra.quantize(self._float(at, depth - 1), scale, const(self._pick(0, 3), dtype)),
            lambda: cast(apply("saturate8", apply("shr", self._word(at, depth - 1), self._pick(1, 22))), INT8),
            lambda: cast(self._word(at, depth - 1), dtype),
        )

    def _word(self, at, depth):
        def word():
            return self._word(at, depth - 1)

        return self._choose(
            depth,
            lambda: self._load(at, INT32),
            lambda: cast(self._level(at, depth - 1), INT32),
            lambda: apply(self._pick("add", "sub", "mul", "min", "max", "and", "or", "xor"), word(), word()),
            lambda: apply(self._pick("neg", "abs"), word()),
            lambda: word() * 12345 + word() - algebra.lift(at[-1], INT32),
            lambda: apply("plus_high32", apply("shl", word(), 2), 987654321, -77),
            lambda: select(self._test(at, depth - 1), word(), 5),
            lambda: cast(self._float(at, depth - 1), INT32),
            lambda: self._reduced(at, INT32, self._pick(2, 5)),
        )

    def _float(self, at, depth):
        def real():
            return self._float(at, depth - 1)

        levels = self._bytes(at, depth - 1)
        return self._choose(
            depth,
            lambda: self._load(at, FLOAT),
            lambda: apply(self._pick("add", "sub", "min", "max"), real(), self._pick(real(), 0.5)),
            lambda: apply(self._pick("neg", "abs", "floor", "ceil", "rint"), real() / self._pick(2, -0.5)),
            lambda: 1 - real() * self._load(at, FLOAT),
            lambda: algebra.dequantize(levels, const(0.25, FLOAT), const(7, levels.dtype)),
            lambda: self._pick(cast(levels, FLOAT), self._looked_up(at, levels, FLOAT)),
            lambda: select(self._test(at, depth - 1), real(), real()),
            lambda: cast(self._test(at, depth - 1), FLOAT),
            lambda: self._reduced(at, FLOAT, self._pick(3, 300)),
        )

    def _test(self, at, depth):
        kind = self._pick(self._float, self._word)
        return self._choose(
            depth,
            lambda: apply(self._pick("lt", "le", "eq"), kind(at, depth - 1), kind(at, 0)),
            lambda: self._load(at, BOOL),
            lambda: apply(self._pick("and", "or", "xor"), ~self._test(at, 0), self._test(at, 0)),
        )

    def _reduced(self, at, dtype, terms):
        weights, source = new_view(dtype, [terms]).buffer, new_view(dtype, [terms + self._shape[-1]]).buffer
        self._arrays |= {buffer: self._values(dtype, dims.upper(buffer.size)) for buffer in (weights, source)}
        operation = self._pick("add", "add", "min", "max")
        fixed = self._pick(const(0, dtype), self._load(at, dtype))
        return algebra.reduce_over(
            operation, [terms], lambda k: algebra.load(weights, k) * (algebra.load(source, k + at[-1]) - fixed)
        )
