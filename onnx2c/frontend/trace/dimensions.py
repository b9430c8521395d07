"""Names and bounds of dynamic dimensions, by the rules in docs/guides/dimensions.md.

What one trace of the model learns (that two names are equal, that an output names a size) holds from the start of the
next, so a model is traced until nothing more is learnt. Dimensions are known by name from trace to trace.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx2c.errors import CompileError, quoted
from onnx2c.frontend.load.input_axes import Axis
from onnx2c.ir.dims import Dim, Symbol
from onnx2c.ir.program import DimGroup
from onnx2c.options import Options

BATCH = "leading axis, pinned by default"
_MADE_UP_BOUND = 512  # lets a model with an unbounded dimension be traced, so that every missing flag is reported


@dataclass
class _Name:
    is_written: bool  # a dim_param, rather than made from a tensor's name
    placeholder: str
    is_leading: bool = False
    least: int = 1


class Dimensions:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._inputs: dict[str, _Name] = {}
        self._placeholders: dict[str, list[str]] = {}  # such as `?`, to the names of the axes that have it
        self._equal: dict[str, list[str]] = {}  # an input's name, to all those of its group
        self._output_names: dict[str, list[str]] = {}  # a dimension's name, to the dim_params of outputs that have it
        self._aliases: dict[str, list[str]] = {}  # a data size's name, to those of later tensors with that extent
        self._ambiguous: set[str] = set()  # those dim_params that stand for several sizes
        self._declared: dict[str, int] = {}
        self.groups: dict[str, DimGroup] = {}  # of the present trace, by each input's or data size's own name
        self.has_learnt = False

    def start_trace(self) -> None:
        self.groups, self.has_learnt = {}, False

    def declare_input(self, axis: Axis, *, is_leading: bool, is_state: bool) -> None:
        entry = self._inputs.setdefault(axis.name, _Name(axis.is_written, axis.placeholder))
        entry.is_leading |= is_leading
        entry.least = min(entry.least, int(not is_state))
        self._equal.setdefault(axis.name, [axis.name])
        if axis.placeholder:
            self._placeholders.setdefault(axis.placeholder, []).append(axis.name)

    def field_of(self, name: str) -> str:
        """What the interface calls an input's axis. A placeholder serves only if all its axes are one size."""
        placeholder = self._inputs[name].placeholder
        return placeholder if placeholder and set(self._placeholders[placeholder]) <= set(self._equal[name]) else name

    def of_input(self, name: str) -> Dim:
        if name not in self.groups:
            own = self._equal[name]
            self.groups |= dict.fromkeys(own, self._input_group(own))
        return self.groups[name].dim

    def of_data(self, name: str, least: int, own: int | None, declared: int | None, otherwise: int | None) -> Symbol:
        """A size that depends on data. `own` is the operator's bound; `otherwise` is a loose one, as a last resort."""
        while name in self.groups:  # the same tensor name in two subgraphs, or in two calls of a function
            name += "'"
        named = [name, *self._output_names.get(name, [])]
        members = [*named, *self._aliases.get(name, [])]
        given = [self._options.dim[member][1] for member in members if member in self._options.dim]
        sources = [
            (min([*given, *([] if own is None else [own])]) if given else None, "--dim"),
            (own, "the operator"),
            (self._declared.get(name, declared), "the declared shape"),
            (otherwise, "the operator"),
            (self._options.default_max, "--default-max"),
            (_MADE_UP_BOUND, ""),
        ]
        high, source = next((bound, source) for bound, source in sources if bound is not None)
        symbol = Symbol(self._elected(named), min(least, high), high)
        self.groups[name] = DimGroup(symbol.name, tuple(members), symbol, source)
        return symbol

    def learn_equal(self, left: Symbol, right: Symbol) -> None:
        """Every run needs these two input dimensions to be equal."""
        names = {member for symbol in (left, right) for name in self._names_of(symbol) for member in self._equal[name]}
        merged = [name for name in self._inputs if name in names]
        self.has_learnt |= merged != self._equal[merged[0]]
        self._equal |= dict.fromkeys(merged, merged)

    def learn_alias(self, symbol: Symbol, alias: str, declared: int | None) -> None:
        """Another tensor takes an extent from the same data."""
        for name in self._names_of(symbol)[:1]:
            if alias not in (name, *self._aliases.setdefault(name, [])):
                self._aliases[name].append(alias)
                self.has_learnt = True
            if declared is not None:
                self._declared.setdefault(name, declared)

    def learn_from_outputs(self, axes: Sequence[tuple[Dim, int | str]]) -> None:
        """Each output axis as it was inferred, with what the file declares for it."""
        sizes: dict[str, set[Dim]] = {}
        for dim, declared in axes:
            if isinstance(declared, str):
                sizes.setdefault(declared, set()).add(dim)
            for name in self._names_of(dim)[:1]:
                if isinstance(declared, int):
                    is_new = name not in self._declared and name not in self._inputs
                    self.has_learnt |= is_new and self.groups[name].source not in ("--dim", "the operator")
                    self._declared.setdefault(name, declared)
                elif declared not in (*self._inputs, *self._placeholders, *self._output_names.setdefault(name, [])):
                    self._output_names[name].append(declared)
                    self.has_learnt = True
        self._ambiguous = {name for name, dims in sizes.items() if len(dims) > 1}

    def distinct_groups(self) -> tuple[DimGroup, ...]:
        return tuple(dict.fromkeys(self.groups.values()))

    def check_flags(self, needless: Sequence[str] = ()) -> None:
        known = list(dict.fromkeys(member for group in self.groups.values() for member in group.members))
        if unknown := [name for name in self._options.dim if name not in (*known, *needless)]:
            remedy = f"It has: {', '.join(map(quoted, known))}." if known else "All its sizes are fixed: drop the flag."
            raise CompileError(f"--dim names {quoted(unknown[0])}, but the model has no such dimension. {remedy}")

    def _names_of(self, dim: Dim) -> list[str]:
        return [name for name, group in self.groups.items() if group.dim is dim and isinstance(dim, Symbol)]

    def _elected(self, members: Sequence[str]) -> str:
        """A dim_param of an input, else one of an output, else the first name in the model's order."""
        fields = {self.field_of(name): self._inputs[name] for name in members if name in self._inputs}
        written = [field for field, entry in fields.items() if entry.is_written or field == entry.placeholder]
        from_outputs = [name for name in members[1:] if name not in self._inputs and name not in self._ambiguous]
        return [*written, *from_outputs, *members][0]

    def _input_group(self, own: Sequence[str]) -> DimGroup:
        members = list(dict.fromkeys([*own, *(alias for name in own for alias in self._output_names.get(name, []))]))
        placeholders = list(dict.fromkeys(filter(None, (self._inputs[name].placeholder for name in own))))
        given = self._given(members) or self._given(placeholders)
        if given:
            low, high, source = max(b[0] for b in given.values()), min(b[1] for b in given.values()), "--dim"
        elif any(map(self._is_batch, own)):
            low, high, source = 1, 1, BATCH
        else:
            low, high = min(self._inputs[name].least for name in own), self._options.default_max or _MADE_UP_BOUND
            source = "--default-max" if self._options.default_max else ""
        if low > high:
            names = " and ".join(map(quoted, given))
            raise CompileError(f"the model needs {names} to be equal, but their --dim ranges do not meet. Widen one.")
        name = self._elected(members)
        is_pinned = low == high and all(bounds[0] == bounds[1] for bounds in given.values())
        dim = low if is_pinned else Symbol(name, low, high, is_input=True)
        return DimGroup(name, (*members, *placeholders), dim, source)

    def _given(self, names: Sequence[str]) -> dict[str, tuple[int, int]]:
        return {name: self._options.dim[name] for name in names if name in self._options.dim}

    def _is_batch(self, name: str) -> bool:
        entry = self._inputs[name]
        if entry.placeholder:  # where it marks only leading axes, a bound can mean nothing else
            is_elsewhere = not all(self._inputs[other].is_leading for other in self._placeholders[entry.placeholder])
            return entry.is_leading and (is_elsewhere or not self._options.default_max)
        return entry.is_leading and (not entry.is_written or name.startswith("unk__") or "batch" in name.lower())
