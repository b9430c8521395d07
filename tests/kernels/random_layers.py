"""Awkward layers for `rig.check`. What is not given is drawn from `rng`, a seeded `numpy.random.Generator`."""

import numpy as np

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import FLOAT, INT8, INT16, INT32, limits
from onnx2c.ir.layers import Add, BlockedDense, ChannelSum, Conv, Pool, Requantization, Softmax, Window
from onnx2c.ir.views import new_view

CHANNELS = [1, 2, 3, 4, 7, 8, 10, 16, 22, 33]
WIDTHS = [1, 1, 2, 3, 5, 8, 13]


def conv(
    rng,
    *,
    dtype=INT8,
    channels=None,
    out_channels=None,
    groups=1,
    size=None,
    rows=None,
    columns=None,
    has_zero_point=False,
    result_dtype=None,
    weight_bits=8,
):
    """`size` is (height, width). A window that is given has the same padding at both ends."""
    channels, out_channels = channels or groups * _pick(rng, CHANNELS), out_channels or groups * _pick(rng, CHANNELS)
    source, result, rows, columns = _windowed(rng, dtype, channels, out_channels, size, rows, columns)
    shape = (out_channels, rows.taps, columns.taps, channels // groups)
    if dtype == FLOAT:
        weights, bias = (rng.standard_normal(each).astype(FLOAT) for each in (shape, out_channels))
        return Conv(result, source, *_clamp(rng, dtype), weights, bias, rows, columns)
    result, most = new_view(result_dtype or dtype, result.shape), -limits(dtype)[0]
    weights = _weights(rng, shape) >> (8 - weight_bits)
    if has_zero_point:  # one for the layer, or one for each filter
        zero_points = rng.choice([-128, -19, 0, 7, 127], (_pick(rng, [1, out_channels]), 1, 1, 1))
        weights = (weights - (zero_points >> (8 - weight_bits))).astype(INT16 if weight_bits == 8 else INT8)
    reach = most * np.abs(weights.astype(int)).reshape(out_channels, -1).sum(axis=1)
    spread = 0.58 * most * np.sqrt(np.square(weights.astype(float)).reshape(out_channels, -1).sum(axis=1)) + 1
    bias = rng.normal(0, spread)
    huge = rng.random(out_channels) < _pick(rng, [0, 0, 0.3])  # as dead channels have in real models
    bias[huge] = rng.uniform(-1, 1, huge.sum()) * (2**31 - 1 - reach.max())
    bound = (reach + np.abs(bias)).max()
    assert bound < 2**31, "too deep for this type"
    steps = 1 if result.dtype == INT8 else 256
    scale = _requantization(rng, 50 * steps / np.maximum(spread, np.abs(bias)), bound, steps)
    # Some channels get a negative multiplier, as a batch normalisation with a negative gain leaves them.
    scale.multipliers[scale.multipliers % 3 == 0] *= -1
    padding = _pick(rng, [-most, 0, most - 1, int(rng.integers(-most, most))])
    clamp, scale = (limits(INT32), None) if result.dtype == INT32 else (_clamp(rng, result.dtype), scale)
    return Conv(result, source, *clamp, weights, bias.astype(INT32), rows, columns, padding, None, scale, weight_bits)


def pointwise(rng, **given):
    return conv(rng, **{"rows": Window(), "columns": Window(), **given})


def dense(rng, **given):
    return pointwise(rng, size=(1, 1), **given)


def depthwise(rng, *, channels=None, multiplier=1, **given):
    channels = channels or _pick(rng, CHANNELS[1:])
    return conv(rng, channels=channels, out_channels=channels * multiplier, groups=channels, **given)


def narrow_depthwise(rng):
    """Windows of one column, on rows whose pixels fill whole vectors and do not."""
    three = Window(3, before=1)
    cases = [
        (8, (5, 21), three, Window(), {}),
        (12, (7, 11), Window(3, 2, 1, 1), Window(), {}),
        (20, (4, 8), three, Window(), {}),
        (3, (6, 37), Window(2, 1, 3, 3), Window(), {}),
        (2, (6, 16), Window(5, before=2), Window(), {}),
        (6, (3, 19), Window(1), Window(1, 2), {}),
        (4, (5, 13), Window(4, 2, 2, 2), Window(), {}),
        (5, (4, 23), three, Window(), {"has_zero_point": True}),
        (6, (4, 13), three, Window(), {"dtype": INT16}),
    ]
    return [
        depthwise(rng, channels=channels, size=size, rows=rows, columns=columns, **more)
        for channels, size, rows, columns, more in cases
    ]


def pool(rng, *, dtype=INT8, is_mean=None, channels=None, size=None, rows=None, columns=None):
    channels = channels or _pick(rng, CHANNELS)
    source, result, rows, columns = _windowed(rng, dtype, channels, channels, size, rows, columns, dense_windows=True)
    is_mean = _pick(rng, [False, True]) if is_mean is None else is_mean
    common = result, source, *_clamp(rng, dtype), is_mean, rows, columns, is_mean and _pick(rng, [False, True])
    if dtype != INT8 or not is_mean:
        return Pool(*common)
    divisors = np.arange(1, rows.taps * columns.taps + 1)
    return Pool(*common, int(rng.integers(-128, 128)), _requantization(rng, 0.7 / divisors, 255 * divisors[-1]))


def channel_sum(rng, *, dtype=INT8, channels=None, size=None):
    shape = (1, *(size or _size(rng)), channels or _pick(rng, CHANNELS))
    result = new_view(INT32 if dtype == INT8 else dtype, (1, 1, 1, shape[3]))
    return ChannelSum(result, new_view(dtype, shape), -np.inf, np.inf)


def add(rng, *, channels=None, size=None):
    shape = (1, *(size or _size(rng)), channels or _pick(rng, CHANNELS))
    result, source, other = (new_view(INT8, shape) for _ in range(3))
    shift = _pick(rng, [1, 8, 14, 15, 16, 17, 22])
    multipliers = tuple(int(min(rng.uniform(0.2, 1.5) * 2**shift + 1, 32767)) for _ in range(2))
    bias = int(rng.uniform(-60, 60) * 2**shift)
    return Add(result, source, *_clamp(rng, INT8), other, multipliers, bias, shift)


def softmax(rng, classes, *, dtype=INT8):
    result, source = (new_view(dtype, (1, 6, 1, classes)) for _ in range(2))
    if dtype != INT8:
        return Softmax(result, source, -np.inf, np.inf)
    powers = np.rint(2**20 * np.exp(-_pick(rng, [0.01, 0.1, 0.5]) * np.arange(256))).astype(np.uint32)
    steps, zero_point = _pick(rng, [(2**56, -128), (2**62, -128), (100 * 2**48, 3)])
    return Softmax(result, source, *_clamp(rng, dtype), np.trim_zeros(powers, "b"), steps, zero_point)


def blocked_dense(rng):
    depth, count, block = (_pick(rng, sizes) for sizes in ([8, 16, 40, 72], [1, 3, 4, 9], [8, 16, 32, 64]))
    bits, blocks, size = _pick(rng, [4, 8]), -(-depth // block), (1, _pick(rng, [1, 4, 5]), _pick(rng, [1, 1, 2, 7]))
    offsets = (
        rng.integers(0, 2**bits, (count, blocks)) if rng.integers(2) else np.full((count, blocks), 2 ** (bits - 1))
    )
    weights = rng.integers(0, 2**bits, (count, depth)) - np.repeat(offsets, block, axis=1)[:, :depth]
    scales, bias = np.float32(rng.uniform(0.1, 1, offsets.shape) / 2**bits), np.float32(rng.normal(size=count))
    result, source = new_view(FLOAT, (*size, count)), new_view(FLOAT, (*size, depth))
    return BlockedDense(result, source, *_clamp(rng, FLOAT), weights.astype(np.int16), scales, block, bits, bias)


def convolutions(rng, number, dtype=INT8):
    """Every kind in turn."""
    kinds = [
        conv,
        depthwise,
        pointwise,
        lambda rng, dtype: conv(rng, dtype=dtype, channels=_pick(rng, [1, 3])),
        depthwise,
        dense,
        lambda rng, dtype: depthwise(rng, dtype=dtype, channels=3, multiplier=2),
    ]
    return [kinds[index % len(kinds)](rng, dtype=dtype) for index in range(number)]


def with_zero_points(rng):
    """Plain convolutions of every build: odd and joined strips, signals, deep and dense ones."""
    same = Window(3, before=1)
    shapes = [
        {"channels": 3, "size": (3, 7), "rows": same, "columns": same},
        {"channels": 9, "out_channels": 10, "size": (3, 9), "rows": same, "columns": same},
        {"channels": 22, "size": (9, 1), "rows": Window(5, 2, 1, 2), "columns": Window()},
        {"channels": 71, "out_channels": 13, "size": (3, 5), "rows": Window(), "columns": Window()},
        {"channels": 332, "out_channels": 37, "size": (1, 1), "rows": Window(), "columns": Window()},
        {},
    ]
    return [conv(rng, has_zero_point=True, **shape) for shape in shapes]


def other_forms(rng, number):
    """Each mix of types and of weights in turn, on each kind of convolution."""
    forms = [
        {"result_dtype": INT32},
        {"dtype": INT16},
        {"weight_bits": 4},
        {"result_dtype": INT16},
        {"dtype": INT16, "result_dtype": INT8, "has_zero_point": True},
        {"weight_bits": 4, "has_zero_point": True, "result_dtype": INT32},
        {"dtype": INT16, "weight_bits": 4, "result_dtype": INT32},
    ]
    kinds = [conv, depthwise, pointwise, dense, lambda rng, **form: conv(rng, groups=_pick(rng, [2, 3]), **form)]
    small = {"rows": Window(3, before=1), "columns": Window(2, before=1)}  # so that sums of int16 fit
    return [
        kind(rng, **form, **small if kind in (conv, kinds[-1]) and form.get("dtype") else {})
        for kind, form in ((kinds[index % len(kinds)], forms[index % len(forms)]) for index in range(number))
    ]


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _size(rng):
    return _pick(rng, [1, 2, 3, 5, 7]), _pick(rng, WIDTHS)


def _windowed(rng, dtype, channels, out_channels, size, rows, columns, dense_windows=False):
    size = size or _size(rng)
    (rows, height), (columns, width) = (
        _axis(rng, extent, window, dense_windows) for extent, window in zip(size, (rows, columns), strict=True)
    )
    return new_view(dtype, (1, *size, channels)), new_view(dtype, (1, height, width, out_channels)), rows, columns


def _axis(rng, extent, window, is_dense):
    """A window, and the extent of its result. A dense one always has a tap inside the source."""
    if window:
        after = window.before
    elif extent == 1 and rng.random() < 0.7:
        window, after = Window(), 0
    else:
        taps, stride = _pick(rng, [1, 2, 3, 3, 3, 4, 5]), _pick(rng, [1, 1, 1, 2, 2, 3])
        dilation = 1 if is_dense else _pick(rng, [1, 1, 1, 2, 3])
        span = (taps - 1) * dilation + 1
        before, after = (_pick(rng, [0, span // 2, span // 2, span - is_dense]) for _ in range(2))
        window, after = Window(taps, stride, dilation, before), max(after, span - before - upper(extent))
    return window, (extent + window.before + after - window.span) // window.stride + 1


def _weights(rng, shape):
    kinds = [
        lambda: rng.integers(-127, 128, shape),
        lambda: rng.integers(-127, 128, shape),
        lambda: rng.integers(-20, 21, shape),
        lambda: rng.choice([-127, 127], shape),
        lambda: rng.integers(-128, 128, shape),
        lambda: rng.choice([-128, -128, 127], shape),
    ]
    return _pick(rng, kinds)().astype(INT8)


def _requantization(rng, scales, sum_bound, steps=1):
    """Multipliers of about `scales`, which keep most results off the clamp, at any shift that can express them."""
    scales = scales * rng.uniform(0.5, 1, len(scales))
    spare_bits = 31 - int(sum_bound + 1).bit_length()
    widest = int(np.floor(-2 - np.log2(scales.max())))
    left = min(max(_pick(rng, [0, 0, 0, 2, 12]), 1 - widest), max(spare_bits, 0))
    shift = int(np.clip(widest + left - _pick(rng, [0, 0, 3]), 1, 22 if steps == 1 else 14))
    multipliers = np.minimum(scales * 2.0 ** (32 + shift - left), 2**30 - 1).astype(INT32)
    return Requantization(
        multipliers, shift, left, steps * _pick(rng, [-128, 0, 127, *map(int, rng.integers(-60, 60, 3))])
    )


def _clamp(rng, dtype):
    if dtype == INT16:
        return _pick(rng, [limits(INT16), limits(INT16), (0, 32767), (-700, 9000), (0, 12345)])
    if dtype != INT8:
        return _pick(rng, [(-np.inf, np.inf), (0.0, np.inf), (0.0, 6.0)])
    return _pick(rng, [(-128, 127), (-128, 127), (-128, 127), (0, 127), (-17, 127), (-128, 90), (-100, -3), (5, 101)])
