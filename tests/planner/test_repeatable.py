"""One model gives one plan, whatever addresses Python gives to its objects."""

from itertools import count
from unittest import mock

from support import compiled, parse

from onnx2c.ir.dims import Symbol

TWO_RINGS = """(float[1,time,4] x, float[1,time,4] z) => (y)
    <int64[1] axis = {1}, int64[1] two = {2}, int64[1] end = {8}> {
    recent = Slice(z, two, end, axis)
    both = Concat<axis = 1>(x, recent)
    y = Sin(both) }"""


def source_with_hashes(step):
    """Each new symbol has a hash `step` on from the last, which decides the order of a set of them."""
    hashes = count(4, step)  # from the middle of a small set's eight places

    def own_hash(symbol):
        if "test_hash" not in vars(symbol):
            symbol.test_hash = next(hashes) % 8
        return symbol.test_hash

    with mock.patch.object(Symbol, "__hash__", own_hash):
        return compiled(parse(TWO_RINGS), hop="time=1", dim="time=8").files.source


def test_the_heads_of_two_rings_keep_their_order():
    assert len({source_with_hashes(step) for step in (1, 3, 5, 7)}) == 1
