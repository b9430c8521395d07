"""Small valid .tflite files, and ways to damage them."""

import copy
import functools

import numpy as np
import tflite_files as files
from robustness.mutations import FLOATS, flip_bit, overwrite, splice, truncate

INTEGERS = [0, 1, 2, 3, 4, 5, 7, 9, 17, -1, -2, 64, 127, 65536, 10**6, 2**31 - 1, -(2**31)]


def _recurrent(dtype):
    net = files.Graph(dtype)
    return net.file(files.lstm(net, net.input(1, 3, 4), 4, 2), files.svdf(net, net.input(1, 3), 3, 2))


def _moves():
    net = files.Graph("int8")
    x = net.op(
        "SPACE_TO_BATCH_ND",
        net.op("PAD", net.input(1, 3, 4, 2), [[0, 0], [1, 0], [0, 0], [0, 0]]),
        [2, 1],
        [[0, 0], [0, 0]],
    )
    x = net.op("RESIZE_NEAREST_NEIGHBOR", net.op("MIRROR_PAD", x, [[0, 0], [1, 1], [0, 1], [0, 0]], mode=1), [3, 7])
    a, b = net.op("SPLIT", np.array(3), net.op("TRANSPOSE", x, [0, 2, 1, 3]), count=2, num_splits=2)
    a = net.op("STRIDED_SLICE", a, [0, 1], [2, 5], [1, 2], shrink_axis_mask=1)
    return net.file(net.op("GATHER", a, [1, 0], axis=1), net.op("MEAN", b, [1, 2]))


@functools.cache
def seeds():
    return {
        **{f"classifier of {dtype}": files.classifier(dtype) for dtype in ("float32", "int8", "uint8", "int16")},
        **{f"recurrent {dtype}": _recurrent(dtype) for dtype in ("float32", "int8")},
        "streaming": files.streaming_convolution("int8"),
        "loop": files.counted_loop(),
        "detector": files.detector("uint8", nms_score_threshold=0.5),
        "moves": _moves(),
    }


def mutant(contents, random):
    """The bytes of a damaged copy, and the names of what was done to it."""
    if random.random() < 0.4:
        change = random.choice([truncate, overwrite, overwrite, flip_bit, flip_bit, splice])
        return bytes(change(bytearray(contents), random)), [change.__name__]
    while True:
        model = copy.deepcopy(files.unpacked(contents))
        record = random.choice(list(_records(model)))
        name = random.choice([*vars(record), None])
        try:
            setattr(record, name, _changed(name, getattr(record, name), random))
            return files.packed(model), [f"{type(record).__name__}.{name}"]
        except (IndexError, OverflowError, TypeError):  # the field cannot hold that
            continue


def _records(record):
    yield record
    for value in vars(record).values():
        for item in value if isinstance(value, list) else [value]:
            if hasattr(item, "Pack"):
                yield from _records(item)


def _changed(name, value, random):
    if isinstance(value, np.ndarray) and random.random() < 0.7:
        items = value.view(np.int32) if name == "data" and value.size % 4 == 0 else value
        items[random.randrange(items.size or 1)] = random.choice(FLOATS if items.dtype.kind == "f" else INTEGERS)
        return value
    if isinstance(value, np.ndarray | list):
        return random.choice([list(value[1:]), list(value[:-1]), [*value, value[0]], list(value[::-1])])
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return random.choice(FLOATS if isinstance(value, float) else [*INTEGERS, value + 1, value - 1])
    if value is None:
        raise TypeError
    return None
