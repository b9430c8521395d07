"""Sharing a firmware's memories among its models."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnx2c.errors import BudgetError, CompileError, UsageError
from onnx2c.integration.cache import Cache, Compiled
from onnx2c.integration.flash import FlashMeter
from onnx2c.integration.job import Home, Memory
from onnx2c.integration.request import KINDS, Model, parse_reserve

DEFAULT_RESERVE = "25%"
TITLES = {"ram": "RAM", "flash": "flash", "overflow": "flash"}


@dataclass(frozen=True)
class Claim:
    """A model's need for RAM, for flash, or for the second flash that its weights overflow into."""

    model: str
    kind: str
    memory: Memory
    explicit: bool  # the user gave this model a budget of its own
    union: str | None  # the arena that it shares


@dataclass(frozen=True)
class Use:
    own: int
    shareable: int = 0  # needed only during a run
    constants: frozenset[tuple[Hashable, int]] = frozenset()  # the identity and size of those parts of `own`


class Budget:
    """The models of one firmware, each with the memory that holds its arena ("ram") and its weights ("flash").

    Models that have the same value in `groups` store equal constants once. `meters` measure their flash.
    """

    def __init__(
        self,
        homes: Sequence[tuple[Model, Mapping[str, Home]]],
        spell: Callable[[str], str],
        groups: Mapping[str, Hashable] = {},
        meters: Mapping[str, FlashMeter] = {},
    ) -> None:
        self.spell, self.groups, self.meters = spell, groups, meters
        self.models = {model.name: model for model, _ in homes}
        self.homes = {model.name: its_homes for model, its_homes in homes}
        self.claims = [
            Claim(model.name, kind, home.memory, kind in model.options, model.settings.get("share_arena"))
            for model, its_homes in homes
            for kind, home in its_homes.items()
            if isinstance(home.memory, Memory)
        ]
        self.reserves = {claim.memory: self._reserve(claim.memory) for claim in self.claims}
        self.uses: dict[Claim, Use] = {}
        self.overflows: dict[str, list[str]] = {}  # the constants of a model that go in its second flash

    def fit(self, cache: Cache) -> dict[str, Compiled]:
        """Plan each model as if it were alone. Where that is too much, the first take what the later can spare."""
        plans = {name: self._compile(cache, name) for name in self.models}
        self.uses = {claim: self._use(claim, plans[claim.model]) for claim in self.claims}
        flexible = [claim for claim in self.claims if not claim.explicit and claim.kind in KINDS]
        squeezed = [claim for claim in flexible if self.shortfall(claim.memory) > 0]
        self.uses |= {claim: self._use(claim, self._compile(cache, claim.model, claim.kind)) for claim in squeezed}
        for claim in squeezed:
            if self.shortfall(claim.memory) > 0:
                raise self._refusal(claim)
        for name in dict.fromkeys(claim.model for claim in squeezed):
            plans[name] = self._compile(cache, name, share=True)
            self.uses |= {claim: self._use(claim, plans[name]) for claim in self.claims if claim.model == name}
        for claim in self.claims:
            if claim.kind == "overflow":
                self._split(claim, plans[claim.model])
        return plans

    def available(self, memory: Memory) -> int:
        return max(memory.size - self.reserves[memory], 0)

    def shortfall(self, memory: Memory) -> int:
        return _total(self.uses, memory) - self.available(memory)

    def describe(self, kind: str, memory: Memory) -> str:
        keyword = f" ({self.spell(kind + '_reserve')})" if kind in KINDS else ""
        return (
            f"{TITLES[kind]} budget {self.available(memory):,} bytes: {memory.size:,} in {memory.source}, "
            f"less a reserve of {self.reserves[memory]:,}{keyword}"
        )

    def _use(self, claim: Claim, plan: Compiled) -> Use:
        figures = plan.manifest
        if claim.kind == "ram":
            return Use(figures["state_bytes"], figures["ram_bytes"] - figures["state_bytes"])
        if "overflow" in self.homes[claim.model]:  # its weights take what the others leave, in `_split`
            code = figures["flash_bytes"] - figures["weight_bytes"] - plan.linked_bytes
            return Use(code if claim.kind == "flash" else 0)
        group = self.groups.get(claim.model, claim.model)
        constants = (((group, item["digest"]), item["bytes"]) for item in plan.inventory.values() if item["digest"])
        return Use(figures["flash_bytes"], constants=frozenset(constants))

    def _split(self, second: Claim, plan: Compiled) -> None:
        """Fill the first flash with whole constants, the largest first, and leave the rest to the second."""
        (first,) = (claim for claim in self.claims if (claim.model, claim.kind) == (second.model, "flash"))
        self.overflows[first.model] = []
        for name, item in sorted(plan.inventory.items(), key=lambda pair: -pair[1]["bytes"]):
            claim = first if self.shortfall(first.memory) + item["bytes"] <= 0 else second
            self.uses[claim] = Use(self.uses[claim].own + item["bytes"])
            if claim is second and item["bytes"] > 0:
                self.overflows[first.model].append(name)
        if (excess := self.shortfall(second.memory)) > 0:
            whole = f"\nThe linked weights are one array of {plan.linked_bytes:,} bytes." if plan.linked_bytes else ""
            raise BudgetError(
                f"{first.model}: with each array whole in one region, the weights are {excess:,} bytes over the "
                f"budget.\n{self.describe('flash', first.memory)}.\n{self.describe('overflow', second.memory)}.\n"
                f"Lower the reserve, or use a model with fewer weights.{whole}{self._unlinking(first)}",
                "flash",
                plan.manifest["flash_bytes"],
            )

    def _reserve(self, memory: Memory) -> int:
        """A reserve belongs to a memory, so any model in it may set it."""
        asked = [(claim, f"{claim.kind}_reserve") for claim in self.claims if claim.memory == memory]
        given = {
            parse_reserve(text, memory.size): f"{self.spell(key)} {text} on {claim.model}"
            for claim, key in asked
            if (text := self.models[claim.model].settings.get(key))
        }
        if len(given) > 1:
            raise UsageError(f"{' and '.join(given.values())} both apply to {memory.source}. Keep one.")
        return next(iter(given), _default_reserve(memory))

    def _compile(self, cache: Cache, name: str, least: str | None = None, share: bool = False) -> Compiled:
        """Compile within the whole of each memory or, with `share`, within what the other claims leave."""
        model = self.models[name]
        claims = {claim.kind: claim for claim in self.claims if claim.model == name and not claim.explicit}
        if "overflow" in self.homes[name]:
            claims.pop("flash", None)
        others = dict(self.uses) if share else {}
        budgets = {}
        for kind in filter(claims.__contains__, KINDS):
            budgets[kind] = self._room(claims[kind], others)
            if share:  # weights and arena may lie in one memory, and must not both be offered the same bytes
                others[claims[kind]] = Use(budgets[kind])
        # A flash budget would be spent on speed, so what the chip has is passed on only when it is in the way.
        ceiling = {"flash": budgets.pop("flash")} if "flash" in budgets else {}
        meter = self.meters.get(name)
        try:
            compiled = cache.compile(model.path, model.options | budgets, least, meter)
            if ceiling and compiled.manifest["flash_bytes"] > ceiling["flash"]:
                return cache.compile(model.path, model.options | budgets | ceiling, least, meter)
            return compiled
        except BudgetError as error:
            origin = f"\n{self._advice(claims[error.memory], error.needed)}" if error.memory in claims else ""
            raise BudgetError(f"{name}: {error}{origin}", error.memory, error.needed) from None
        except CompileError as error:
            raise CompileError(f"{name}: {error}") from None

    def _room(self, claim: Claim, uses: Mapping[Claim, Use]) -> int:
        others = {
            other: Use(use.own) if claim.kind == "ram" and claim.union and other.union == claim.union else use
            for other, use in uses.items()
            if other != claim
        }
        held = Use(0, constants=uses[claim].constants) if claim in uses else Use(0)  # what others store for it is free
        return max(self.available(claim.memory) - _total(others | {claim: held}, claim.memory), 0)

    def _advice(self, claim: Claim, needed: int) -> str:
        advice = (
            f"{self.describe(claim.kind, claim.memory)}. Lower the reserve, "
            f"or give the model a budget of its own with {self.spell(claim.kind)}.{self._unlinking(claim)}"
        )
        roomy = [
            f"{self.spell(claim.kind + '_region')} {name} ({memory.size:,} bytes)"
            for name, memory in self.homes[claim.model][claim.kind].others.items()
            if memory.size - _default_reserve(memory) >= needed
        ]
        if claim.kind == "flash" and not roomy:
            roomy = [
                f"{self.spell('overflow_region')} {name} ({memory.size:,} bytes) for what does not fit"
                for name, memory in self.homes[claim.model]["flash"].others.items()
                if memory.size + self.available(claim.memory) >= needed
            ]
        return f"{advice}\nAnother region would do for {claim.model}: give {' or '.join(roomy)}." if roomy else advice

    def _unlinking(self, claim: Claim) -> str:
        if claim.kind != "flash" or not self.models[claim.model].options.get("link_weights"):
            return ""
        return (
            f"\nTo keep the weights of {claim.model} outside the firmware, give {self.spell('weights_file')} "
            f"in place of {self.spell('link_weights')}."
        )

    def _refusal(self, claim: Claim) -> BudgetError:
        memory, needed = claim.memory, _total(self.uses, claim.memory)
        here = {other: use for other, use in self.uses.items() if other.memory == memory}
        lines = [
            f"{_listed(other.model for other in here)}: at least {needed:,} bytes are needed in all, "
            f"which is {self.shortfall(memory):,} bytes over the budget.",
            *(
                f"  {other.model}: {use.own + use.shareable:,} bytes of {TITLES[other.kind]}"
                for other, use in here.items()
            ),
            self._advice(claim, here[claim].own + here[claim].shareable),
        ]
        if len({other.union or other for other in here if other.kind == "ram"}) > 1:
            lines.append(f"Models that never run at the same time can share an arena: see {self.spell('share_arena')}.")
        return BudgetError("\n".join(lines), claim.kind, needed)


def _default_reserve(memory: Memory) -> int:
    return parse_reserve(DEFAULT_RESERVE, memory.size) if memory.holds_firmware else 0


def _total(uses: Mapping[Claim, Use], memory: Memory) -> int:
    here = {claim: use for claim, use in uses.items() if claim.memory == memory}
    arenas: dict[Claim | str, int] = {}
    for claim, use in here.items():
        arenas[claim.union or claim] = max(arenas.get(claim.union or claim, 0), use.shareable)
    constants = [constant for use in here.values() for constant in use.constants]
    repeated = sum(size for _, size in constants) - sum(size for _, size in set(constants))
    return sum(use.own for use in here.values()) + sum(arenas.values()) - repeated


def _listed(names: Iterable[str]) -> str:
    return " and ".join(dict.fromkeys(names))
