"""Find the fastest plan within a RAM budget, or the smallest.

The candidates never depend on the budget. That is why the smallest budget that a refusal names then works.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx2c.ir.dims import Symbol
from onnx2c.ir.program import Program
from onnx2c.ir.uses import symbols_in
from onnx2c.options import Options
from onnx2c.planner import costs
from onnx2c.planner.boundary import lower_program
from onnx2c.planner.lifetimes import Storage, outside_arena
from onnx2c.planner.parts import share_parts
from onnx2c.planner.placement import place
from onnx2c.planner.plan import Copy, Plan, Region, nodes_of
from onnx2c.planner.refusal import too_large
from onnx2c.planner.segments import Segments, Taste, Way

_SLACK = 1.015  # a plan this much slower than the fastest is preferred if it is smaller
_MOST_PLACEMENTS = 12
_SEARCH_WORK = 1_500_000  # ways looked at, for each limit on the stack
_LAVISH = Taste(0.0, has_flash_to_spare=True)
_FAIR = Taste(1e-6)  # a kilobyte of flash must gain a thousandth of the time
_THRIFTY = (Taste(1e-5), Taste(1e-4), Taste(1e-2, slowest=4))
_SMALLEST = Taste(1.0, slowest=math.inf)


@dataclass(frozen=True, eq=False)
class _Candidate:
    ways: tuple[Way, ...]
    peak: int

    @cached_property
    def stack(self) -> int:
        return costs.RUN_STACK + max((way.stack for way in self.ways), default=0)

    @cached_property
    def cost(self) -> float:
        return sum(way.cost for way in self.ways)

    @cached_property
    def cycles(self) -> float:
        return sum(way.cycles for way in self.ways)

    @property
    def ram(self) -> int:
        return self.peak + self.stack


class Planner:
    def __init__(self, program: Program, options: Options) -> None:
        self._program, self._options = program, options
        self._boundary, steps = lower_program(program, options)
        self._steps, parts = share_parts(steps, outside_arena(program, self._boundary))
        self._storage = Storage(program, self._boundary, parts)
        self._segments = Segments(self._storage, self._steps, options)
        self._frontiers: dict[Taste, list[_Candidate]] = {}
        self._placed: dict[_Candidate, Plan] = {}
        self._most_placements = max(min(_MOST_PLACEMENTS, 4000 // (len(self._steps) + 1)), 1)
        self._taste = _THRIFTY[-1] if options.optimize == "flash" else _FAIR

    def plans(self) -> Iterator[Plan]:
        """Plans within the RAM budget, the best first, then with less and less flash."""
        tastes = [self._taste]
        if self._options.flash is not None:
            if self._options.optimize == "speed" and self._segments.can_use_spare_flash:
                tastes.insert(0, _LAVISH)
            tastes += [*_THRIFTY, _SMALLEST]
        budget = self._options.ram
        if budget is not None and (smallest := self.smallest()).ram_bytes > budget:
            raise too_large(smallest, budget)
        for taste in dict.fromkeys(tastes):
            plan = self._smallest(taste) if self._options.optimize == "ram" else self._fastest(taste, budget)
            if budget is None or plan.ram_bytes <= budget:
                yield plan

    def smallest(self) -> Plan:
        return self._smallest(self._taste)

    def _smallest(self, taste: Taste) -> Plan:
        candidates = sorted(self._frontier(taste), key=lambda candidate: (candidate.ram, candidate.cost))
        best = self._place(candidates[0])
        for candidate in candidates[1 : self._most_placements]:
            if candidate.ram - (self._options.fast_ram or 0) < best.memory_bytes(Region.ARENA) + best.stack_bytes:
                best = min(best, self._place(candidate), key=lambda plan: (plan.ram_bytes, plan.cycles))
        return best

    def _fastest(self, taste: Taste, budget: int | None) -> Plan:
        room = math.inf if budget is None else budget + (self._options.fast_ram or 0)
        candidates = [candidate for candidate in self._frontier(taste) if candidate.ram <= room]
        for _ in range(2 * self._most_placements if candidates else 0):
            best = min(candidates, key=lambda candidate: candidate.cost)
            near = [c for c in candidates if c.cost <= best.cost + (_SLACK - 1) * best.cycles]
            tried = sorted(near, key=lambda c: (c.ram, c.cost))[: min(3, self._most_placements)]
            plan = min(map(self._place, tried), key=lambda plan: (plan.ram_bytes, plan.cycles))
            if budget is None or plan.ram_bytes <= budget:
                return plan
            candidates = [c for c in candidates if c.ram < min(other.ram for other in tried)]
            if not candidates:
                break
        return self._smallest(taste)

    def _frontier(self, taste: Taste) -> list[_Candidate]:
        """The best cover of the steps under each of a falling series of limits on the arena and on the stack."""
        if taste not in self._frontiers:
            ways = sorted(self._segments.ways(taste), key=lambda way: way.start)
            least: dict[int, int] = {}
            for way in ways:
                least[way.start] = min(way.stack, least.get(way.start, way.stack))
            low, high = max(least.values(), default=0), max((way.stack for way in ways), default=0)
            self._frontiers[taste] = [
                candidate
                for stack in dict.fromkeys([high, (low + high) // 2, (3 * low + high) // 4, low])
                for candidate in self._covers([way for way in ways if way.stack <= stack])
            ]
        return self._frontiers[taste]

    def _covers(self, ways: list[Way]) -> Iterator[_Candidate]:
        floor = max(_least_peak(ways, len(self._steps)), self._segments.at_start)
        limit, count = math.inf, max(min(_SEARCH_WORK // (len(ways) + 1) // 4, 120), 4)
        while True:
            ways = [way for way in ways if way.peak <= limit]
            cover = _cheapest_cover(ways, len(self._steps))
            peak = max([self._segments.at_start, *(way.peak for way in cover)])
            yield _Candidate(cover, peak)
            count -= 1
            if peak <= floor or count == 0:
                return
            limit = max(min(peak * (floor / peak) ** (1 / count), peak - 1), floor) if count > 1 else floor

    def _place(self, candidate: _Candidate) -> Plan:
        if candidate not in self._placed:
            chosen = [way.step for way in candidate.ways]
            steps, blocks = place(self._storage, chosen, candidate.peak, self._options.fast_ram)
            self._placed[candidate] = Plan(
                self._program,
                self._boundary,
                tuple(steps),
                blocks,
                self._storage.parts,
                self._symbols,
                is_stepped=self._options.step is not None,
                has_fast=self._options.fast_ram is not None,
                stack_bytes=-(-candidate.stack // 8) * 8,
                code_bytes=costs.code_bytes(steps),
                cycles=candidate.cycles,
            )
        return self._placed[candidate]

    @cached_property
    def _symbols(self) -> tuple[Symbol, ...]:
        found = dict.fromkeys(self._program.fields.values())
        for step in self._steps:
            symbols = symbols_in((step.source, step.offset) if isinstance(step, Copy) else tuple(nodes_of(step)))
            found |= dict.fromkeys(sorted(symbols, key=lambda symbol: symbol.name))
        return tuple(found | dict.fromkeys(sorted(symbols_in(self._boundary.outputs), key=lambda symbol: symbol.name)))


def _least_peak(ways: Sequence[Way], count: int) -> int:
    least = [0] + [1 << 62] * count
    for way in ways:
        least[way.end] = min(least[way.end], max(least[way.start], way.peak))
    return least[-1]


def _cheapest_cover(ways: Sequence[Way], count: int) -> tuple[Way, ...]:
    """A shortest path. The ways are sorted by their starts."""
    cheapest, arrivals = [0.0] + [math.inf] * count, {}
    for way in ways:
        if (cost := cheapest[way.start] + way.cost) < cheapest[way.end]:
            cheapest[way.end], arrivals[way.end] = cost, way
    cover = []
    while count:
        cover.append(arrivals[count])
        count = cover[-1].start
    return tuple(reversed(cover))
