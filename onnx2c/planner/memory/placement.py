"""Put every buffer of a list of steps somewhere."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from onnx2c.ir.program import Program
from onnx2c.ir.views import Buffer
from onnx2c.options import Options
from onnx2c.planner import costs
from onnx2c.planner.memory.alignment import alignments
from onnx2c.planner.memory.lifetimes import Storage
from onnx2c.planner.memory.overlap import overlaps
from onnx2c.planner.memory.packing import Item, link, lowest_offset, pack
from onnx2c.planner.plan import (
    Block,
    Boundary,
    Region,
    Step,
    Stream,
    aligned,
    alignment_of,
    buffer_written,
    buffers_read,
    buffers_written,
    scratch_buffers,
)
from onnx2c.planner.schedule import scheduled
from onnx2c.target.cpu import Cpu


def place(
    storage: Storage, steps: Sequence[Step], least: int, options: Options
) -> tuple[list[Step], dict[Buffer, Block]]:
    """The steps come back too, since where a stream's result lies decides which way it runs."""
    program, boundary, regions = storage.program, storage.boundary, dict(storage.elsewhere)
    items, fast_ram = _items(storage, steps), options.fast_ram
    link([item for buffer, item in items.items() if buffer not in regions])
    offsets: dict[Item, int] = dict.fromkeys((items[buffer] for buffer in regions), 0)
    offsets |= _state_offsets(program, boundary, items)
    if fast_ram is not None:
        ports = {storage.whole(view.buffer) for view in (*(port.view for port in program.inputs), *boundary.outputs)}
        movable = {buffer: item for buffer, item in items.items() if buffer not in ports and buffer not in regions}
        fast = _fast_offsets(steps, movable, fast_ram, options.cpu)
        regions |= {buffer: Region.FAST for buffer, item in items.items() if item in fast}
        offsets |= fast
    offsets |= pack([item for buffer, item in items.items() if buffer not in regions], max(least - (fast_ram or 0), 0))
    blocks = {
        buffer: Block(regions.get(buffer, Region.ARENA), offsets[item], item.size, item.first, item.last)
        for buffer, item in items.items()
    }
    directed = [_directed(step, items, blocks) if isinstance(step, Stream) else step for step in steps]
    for buffer, (whole, offset) in storage.parts.items():
        size = buffer.byte_size(program.string_bytes)
        blocks[buffer] = blocks[whole]._replace(offset=blocks[whole].offset + offset, size=size)
    return directed, blocks


def _items(storage: Storage, steps: Sequence[Step]) -> dict[Buffer, Item]:
    workspaces = {buffer for step in steps for buffer in scratch_buffers(step)}
    asked, items = alignments(storage, steps), {}
    for buffer, (first, last) in storage.lifetimes(steps).items():
        size, is_scratch = aligned(buffer.byte_size(storage.program.string_bytes), 4), buffer in workspaces
        usual = 8 if is_scratch or buffer.dtype.itemsize == 8 else 4
        items[buffer] = Item(size, max(usual, asked.get(buffer, 0)), first, last, is_scratch)
    for now, step in enumerate(steps):
        if (result := buffer_written(step)) and result not in storage.pinned and items[result].first == now:
            dying = [b for b in buffers_read(step) if b not in storage.pinned and items[b].last == now]
            items[result].may_overlap = {items[buffer]: overlap for buffer, overlap in overlaps(step, dying).items()}
    return items


def _state_offsets(program: Program, boundary: Boundary, items: dict[Buffer, Item]) -> dict[Item, int]:
    offsets, end = {}, 0
    for carry in boundary.carries:
        item = items[program.inputs[carry.input].view.buffer]
        carried = carry.fresh.buffer.byte_size(program.string_bytes)
        item.size = max(item.size, aligned(carried, 4))  # a cache grows once more
        offsets[item] = aligned(end, item.alignment)
        offsets |= {items[version]: offsets[item] for version in carry.versions}
        end = offsets[item] + item.size
    for item in (items[ring.buffer] for ring in boundary.rings):
        offsets[item] = aligned(end, item.alignment)
        end = offsets[item] + item.size
    return offsets


def _fast_offsets(steps: Sequence[Step], items: dict[Buffer, Item], capacity: int, cpu: Cpu) -> dict[Item, int]:
    """The buffers with the most time spent on each of their bytes go first."""
    heat: Counter[Buffer] = Counter()
    for step in steps:
        is_stream = isinstance(step, Stream)
        stages = step.stages if isinstance(step, Stream) else ()
        cycles = int(sum(costs.stage_cycles(stage, cpu) for stage in stages) or costs.step_cycles(step, cpu))
        heat.update(dict.fromkeys(buffers_read(step), cycles))
        heat.update(dict.fromkeys(buffers_written(step), cycles // (4 if is_stream else 1)))
        heat.update(dict.fromkeys(scratch_buffers(step), 2 * cycles))
    offsets: dict[Item, int] = {}
    capacity -= capacity % alignment_of(stage for step in steps if isinstance(step, Stream) for stage in step.stages)
    for buffer in sorted(items, key=lambda buffer: -heat[buffer] / max(items[buffer].size, 1)):
        if (offset := lowest_offset(items[buffer], offsets, capacity)) is not None:
            offsets[items[buffer]] = offset
    return offsets


def _directed(stream: Stream, items: dict[Buffer, Item], blocks: dict[Buffer, Block]) -> Stream:
    result = stream.stages[-1].rows.result.buffer
    allowed = items[result].may_overlap if result in items else {}
    for source in buffers_read(stream):
        overlap = allowed.get(items[source]) if source in items else None
        if overlap is None or overlap.at_most is None or blocks[result].region is not blocks[source].region:
            continue
        distance = blocks[result].offset - blocks[source].offset
        intersects = -items[result].size < distance < items[source].size
        if intersects and distance > overlap.at_most and not (overlap.is_in_place and distance == 0):
            return scheduled(stream.stages, stream.workspace, is_backward=True)
    return stream
