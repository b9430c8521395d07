"""Put every buffer of a list of steps somewhere."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from onnx2c.ir.program import Program
from onnx2c.ir.views import Buffer
from onnx2c.memory import costs
from onnx2c.memory.lifetimes import lifetimes, outside_arena
from onnx2c.memory.overlap import overlaps, scheduled
from onnx2c.memory.packing import Item, link, lowest_offset, pack
from onnx2c.memory.plan import Block, Boundary, Region, Step, Stream, aligned, buffer_written, buffers_read


def place(
    program: Program, boundary: Boundary, steps: Sequence[Step], least: int, fast_ram: int | None
) -> tuple[list[Step], dict[Buffer, Block]]:
    """The steps come back too, since where a stream's result lies decides which way it runs."""
    regions = outside_arena(program, boundary)
    workspaces = {step.workspace for step in steps if isinstance(step, Stream)}
    items = {}
    for buffer, (first, last) in lifetimes(program, boundary, steps).items():
        size = buffer.byte_size(program.string_bytes)
        is_scratch = buffer in workspaces
        items[buffer] = Item(
            aligned(size, 4), 8 if is_scratch or buffer.dtype.itemsize == 8 else 4, first, last, is_scratch
        )
    for now, step in enumerate(steps):
        if (result := buffer_written(step)) and items[result].first == now and result not in regions:
            allowed = overlaps(step, lambda buffer: items[buffer].last == now and buffer not in regions)  # noqa: B023
            items[result].may_overlap = {items[buffer]: overlap for buffer, overlap in allowed.items()}
    link([item for buffer, item in items.items() if buffer not in regions])

    offsets: dict[Item, int] = dict.fromkeys((items[buffer] for buffer in regions), 0)
    offsets |= _state_offsets(program, boundary, items)
    if fast_ram is not None:
        ports = {port.view.buffer for port in program.inputs} | {view.buffer for view in boundary.outputs}
        fast = _fast_offsets(steps, {b: item for b, item in items.items() if b not in ports}, fast_ram)
        regions |= {buffer: Region.FAST for buffer, item in items.items() if item in fast}
        offsets |= fast
    offsets |= pack([item for buffer, item in items.items() if buffer not in regions], max(least - (fast_ram or 0), 0))
    blocks = {
        buffer: Block(regions.get(buffer, Region.ARENA), offsets[item], item.size, item.first, item.last)
        for buffer, item in items.items()
    }
    return [_directed(step, items, blocks) if isinstance(step, Stream) else step for step in steps], blocks


def _state_offsets(program: Program, boundary: Boundary, items: dict[Buffer, Item]) -> dict[Item, int]:
    offsets, end = {}, 0
    for carry in boundary.carries:
        item = items[program.inputs[carry.input].view.buffer]
        item.size = max(item.size, items[boundary.outputs[carry.output].buffer].size)  # a cache grows once more
        offsets[item] = aligned(end, item.alignment)
        end = offsets[item] + item.size
    return offsets


def _fast_offsets(steps: Sequence[Step], items: dict[Buffer, Item], capacity: int) -> dict[Item, int]:
    """The buffers with the most time spent on each of their bytes go first."""
    heat: Counter[Buffer] = Counter()
    for step in steps:
        is_stream = isinstance(step, Stream)
        cycles = int(sum(map(costs.stage_cycles, step.stages))) if isinstance(step, Stream) else costs.step_cycles(step)
        heat.update(dict.fromkeys(buffers_read(step), cycles))
        heat.update({result: cycles // (4 if is_stream else 1)} if (result := buffer_written(step)) else {})
        heat.update({step.workspace: 2 * cycles} if isinstance(step, Stream) else {})
    offsets: dict[Item, int] = {}
    for buffer in sorted(items, key=lambda buffer: -heat[buffer] / max(items[buffer].size, 1)):
        if (offset := lowest_offset(items[buffer], offsets, capacity // 8 * 8)) is not None:
            offsets[items[buffer]] = offset
    return offsets


def _directed(stream: Stream, items: dict[Buffer, Item], blocks: dict[Buffer, Block]) -> Stream:
    result = stream.stages[-1].rows.result.buffer
    for source in buffers_read(stream):
        overlap = items[result].may_overlap.get(items[source])
        distance = blocks[result].offset - blocks[source].offset
        intersects = (
            blocks[result].region is blocks[source].region and -items[result].size < distance < items[source].size
        )
        if overlap and overlap.at_most is not None and intersects and distance > overlap.at_most:  # noqa: SIM102
            if not (overlap.is_in_place and distance == 0):
                return scheduled(stream.stages, lambda _: stream.workspace, is_backward=True)
    return stream
