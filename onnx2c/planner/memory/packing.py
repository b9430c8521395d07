"""Give offsets to items with sizes and lifetimes, in as little memory as can be found quickly."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from onnx2c.planner.memory.overlap import Overlap
from onnx2c.planner.plan import aligned

_UNLIMITED = 1 << 62
_SEARCH_WORK = 400_000  # pairs of items looked at, in all, by the search that follows the first answer


@dataclass(eq=False)
class Item:
    size: int
    alignment: int
    first: int
    last: int
    is_scratch: bool = False
    may_overlap: dict[Item, Overlap] = field(default_factory=dict)  # inputs of the step that writes it
    neighbours: list[Item] = field(default_factory=list)  # alive at the same time


def link(items: Sequence[Item]) -> None:
    alive: list[Item] = []
    for item in sorted(items, key=lambda item: item.first):
        alive = [other for other in alive if other.last >= item.first]
        item.neighbours = list(alive)
        for other in alive:
            other.neighbours.append(item)
        alive.append(item)


def lowest_offset(item: Item, offsets: dict[Item, int], capacity: int = _UNLIMITED) -> int | None:
    return next((low for low, _ in _gaps(item, offsets, capacity)), None)


def pack(items: Sequence[Item], least: int) -> dict[Item, int]:
    """`least` is an estimate of the best that can be done; the items are linked."""
    best: dict[Item, int] = {}
    for item in sorted(items, key=lambda item: -item.size):
        best[item] = lowest_offset(item, best) or 0
    # A chain whose results trail their inputs does best at alternate ends of a given capacity, so search for one.
    order = sorted(items, key=lambda item: (not item.is_scratch, item.first))
    pass_work = sum(len(item.neighbours) + 4 for item in items) + 1
    low, capacity, rounds = least, least, min(max(_SEARCH_WORK // pass_work, 2), 14)
    for _ in range(rounds):
        if low >= extent(best):
            break
        found = _within(order, capacity, tries=len(order) + _SEARCH_WORK // rounds * len(order) // pass_work // 4)
        best, low = (best, capacity + 4) if found is None else (found, low)
        capacity = (low + extent(best)) // 8 * 4
    return best


def extent(offsets: dict[Item, int]) -> int:
    return max((offset + item.size for item, offset in offsets.items()), default=0)


def _within(order: Sequence[Item], capacity: int, tries: int) -> dict[Item, int] | None:
    offsets: dict[Item, int] = {}
    choices: list[list[int]] = []
    while len(offsets) < len(order):
        if len(choices) == len(offsets):
            choices.append(_candidates(order[len(offsets)], offsets, capacity))
        if (tries := tries - 1) < 0 or not (choices[-1] or offsets):
            return None
        if choices[-1]:
            offsets[order[len(offsets)]] = choices[-1].pop()
        else:
            choices.pop()
            offsets.popitem()
    return offsets


def _candidates(item: Item, offsets: dict[Item, int], capacity: int) -> list[int]:
    """The ends of each gap, with the best last: those near an end of the memory leave the most room together."""
    gaps = list(_gaps(item, offsets, capacity))
    ends = {end for gap in gaps for end in gap}
    same = {offsets[other] for other, overlap in item.may_overlap.items() if overlap.is_in_place and other in offsets}
    same = {offset for offset in same if any(offset in range(low, high + 1, item.alignment) for low, high in gaps)}
    if item.is_scratch:
        return sorted(ends)[:1]
    return sorted(ends | same, key=lambda at: (at not in same, min(at, capacity - item.size - at), at))[3::-1]


def _gaps(item: Item, offsets: dict[Item, int], capacity: int) -> Iterator[tuple[int, int]]:
    """The least and greatest aligned offset of each range where the item may start, from the lowest up."""
    barred = []  # open intervals
    for other in item.neighbours:
        if other not in offsets or not (item.size and other.size):
            continue
        low, high, at = -item.size, other.size, offsets[other]
        overlap = item.may_overlap.get(other) or _mirrored(other.may_overlap.get(item))
        low = low if overlap.at_most is None else max(low, overlap.at_most)
        high = high if overlap.at_least is None else min(high, overlap.at_least)
        if overlap.is_in_place and low < 0 < high:
            barred += [(at + low, at), (at, at + high)]
        elif low < high:
            barred.append((at + low, at + high))
    start = 0
    for low, high in [*sorted(barred), (capacity, capacity)]:
        end = min(low, capacity - item.size) // item.alignment * item.alignment
        if start <= end:
            yield start, end
        start = max(start, aligned(high, item.alignment))


def _mirrored(overlap: Overlap | None) -> Overlap:
    """The same rule, seen from the input."""
    if overlap is None:
        return Overlap()
    at_most, at_least = (None if distance is None else -distance for distance in (overlap.at_least, overlap.at_most))
    return Overlap(overlap.is_in_place, at_most, at_least)
