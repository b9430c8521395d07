"""What the kernels of a plan ask of its addresses, beyond what the types of its buffers do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from onnx2c.ir.views import Buffer
from onnx2c.kernels.kernel import ALIGNED_AS_USUAL, Alignment
from onnx2c.planner.memory.lifetimes import Storage
from onnx2c.planner.plan import Region, Stage, Step, Stream
from onnx2c.planner.rows import RowNode


def can_align(storage: Storage, rows: RowNode, alignment: Alignment) -> bool:
    """A caller's own buffer and a constant have only the usual alignment, and a part lies where its whole puts it."""

    def is_free(buffer: Buffer) -> bool:
        is_ours = buffer.data is None and storage.elsewhere.get(buffer) is not Region.EXTERNAL
        return is_ours and (buffer not in storage.parts or storage.parts[buffer].offset % alignment.rows == 0)

    return all(map(is_free, _held_to(alignment, rows)))


def alignments(storage: Storage, steps: Sequence[Step]) -> dict[Buffer, int]:
    """The alignment of each buffer for which a step asks one."""
    found: dict[Buffer, int] = defaultdict(int)
    for stream in (step for step in steps if isinstance(step, Stream)):
        for stage in stream.stages:
            for buffer, alignment in _asked_by(stream, stage):
                found[storage.whole(buffer)] = max(found[storage.whole(buffer)], alignment)
    for carry in storage.boundary.carries:
        if carry.is_in_place:
            stored = storage.program.inputs[carry.input].view.buffer
            found[stored] = max(found[stored], found[carry.fresh.buffer])
    return dict(found)


def _asked_by(stream: Stream, stage: Stage) -> Iterator[tuple[Buffer, int]]:
    yield stream.workspace, stage.alignment.scratch
    if stage.staging and stage.staging.is_in_arena:
        yield stage.staging.buffer, stage.alignment.scratch
    yield from ((buffer, stage.alignment.rows) for buffer in _held_to(stage.alignment, stage.rows))


def _held_to(alignment: Alignment, rows: RowNode) -> Iterator[Buffer]:
    """The buffers whose rows may have a size that is a multiple of the alignment."""
    if alignment.rows > ALIGNED_AS_USUAL.rows:
        for view in (rows.result, *(operand.view for operand in rows.inputs)):
            size = view.shape[2] * view.shape[3] * view.dtype.itemsize
            if not isinstance(size, int) or size % alignment.rows == 0:
                yield from view.buffer.pieces
