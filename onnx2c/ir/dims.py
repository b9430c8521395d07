"""Sizes and offsets as integer formulas with bounds.

A `Dim` is an int, or a polynomial over atoms kept in a normal form, so that equal formulas compare equal. Sizes and
loop indices share this algebra: it is what cancels a pair of transposes, and what proves two extents the same.

The length of an endless signal has infinite bounds (`infinite.py`). They are only bounds, and never part of a formula.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from onnx2c.errors import CompileError
from onnx2c.ir.infinite import is_infinite, refuse_infinite
from onnx2c.limits import MOST_FORMULA_DEPTH, MOST_FORMULA_LEAVES

Dim: TypeAlias = "int | Formula"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"
Rank: TypeAlias = "tuple[Any, ...]"  # orders formulas alike in every run, which hashes would not

_SERIALS = itertools.count()
_MOST_CASES = 1 << 16  # with no more combinations of symbols than this, bounds are found exactly by trying them all


class Formula:
    """A `Dim` that is not a constant."""

    variables: frozenset[Variable]
    is_opaque: bool  # true if it depends on a value read from a tensor

    @cached_property
    def bounds(self) -> tuple[int, int]:
        symbols = list(self.variables)
        low, high = self.interval()
        if self.is_opaque or not all(isinstance(symbol, Symbol) for symbol in symbols):
            return low, high
        if any(map(is_endless, symbols)):
            return _periodic_bounds(self) or (low, high)
        cases = math.prod(s.bounds[1] - s.bounds[0] + 1 for s in symbols)
        if cases > _MOST_CASES or max(-low, high) >= 2**62:
            return low, high
        grids = np.ix_(*(np.arange(s.bounds[0], s.bounds[1] + 1) for s in symbols))
        values = value_of(self, dict(zip(symbols, grids, strict=True)).__getitem__)
        return int(values.min()), int(values.max())

    def interval(self) -> tuple[int, int]:
        raise NotImplementedError

    def __add__(self, other: Dim) -> Dim:
        return total([self, other]) if isinstance(other, int | Formula) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if isinstance(other, int | Formula) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, int | Formula) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        return spell(self, _describe)


class Atom(Formula):
    """A formula that is not a sum or a product."""

    is_opaque = False
    leaf_count, depth = 1, 0
    rank: Rank = (2,)


class Variable(Atom):
    below: Dim | None = None  # what it is certain to be less than

    def __init__(self, name: str, low: int, high: int) -> None:
        self.name = name
        self.bounds = low, high
        self.variables = frozenset([self])
        self.rank = 0, next(_SERIALS)


class Symbol(Variable):
    """A number that is known at run time: a size given by the caller or found from data, or a Loop's counter."""

    def __init__(self, name: str, low: int, high: int, *, is_input: bool = False) -> None:
        super().__init__(name, low, high)
        self.is_input = is_input


class Index(Variable):
    """The variable of a loop over `range(extent)`."""

    def __init__(self, extent: Dim) -> None:
        super().__init__("i", 0, max(upper(extent) - 1, 0))
        self.extent = self.below = extent


class Binary(Atom):
    """A floor division, a minimum or a maximum."""

    def __init__(self, operator: str, left: Dim, right: Dim) -> None:
        self.operator, self.left, self.right = operator, left, right
        self.variables = variables(left) | variables(right)
        self.is_opaque = is_opaque(left) or is_opaque(right)
        self._key = (operator, (left, right) if operator == "//" else frozenset([left, right]))
        self._hash = hash(self._key)
        atoms = [atom for side in (left, right) for monomial in terms(side) for atom in monomial]
        self.leaf_count = sum([atom.leaf_count for atom in atoms])
        self.depth = 1 + max([atom.depth for atom in atoms], default=0)
        if self.leaf_count > MOST_FORMULA_LEAVES or self.depth > MOST_FORMULA_DEPTH:
            raise CompileError("a size is too long a formula of the model's dimensions. Pin them with --dim NAME=N.")
        sides = [rank_of(left), rank_of(right)]
        self.rank = 1, operator, sides if operator == "//" else sorted(sides)

    def interval(self) -> tuple[int, int]:
        left, right = bounds(self.left), bounds(self.right)
        if self.operator == "//":
            quotients = [a // max(b, 1) for a in left for b in right]
            return min(quotients), max(quotients)
        choose = min if self.operator == "min" else max
        return choose(left[0], right[0]), choose(left[1], right[1])

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Binary) and self._key == other._key


class Polynomial(Formula):
    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = 0

    def __getattr__(self, name: str) -> Any:
        """Most polynomials are steps on the way to another, so what they depend on is found only when asked."""
        if name not in ("variables", "is_opaque"):
            raise AttributeError(name)
        atoms = [atom for monomial in self.terms for atom in monomial]
        self.variables = frozenset().union(*[atom.variables for atom in atoms])
        self.is_opaque = any(atom.is_opaque for atom in atoms)
        return vars(self)[name]

    def interval(self) -> tuple[int, int]:
        low = high = 0
        for monomial, coefficient in self.terms.items():
            ends = [coefficient]
            for atom in monomial:
                ends = [end * bound for end in (min(ends), max(ends)) for bound in atom.bounds]
            low, high = low + min(ends), high + max(ends)
        # A remainder is held as x - b * (x // b), whose terms must be bounded together.
        remainders = [(m[0], c) for m, c in self.terms.items() if len(m) == 1 and _is_constant_quotient(m[0]) and c < 0]
        for quotient, coefficient in remainders[:1]:
            assert isinstance(quotient, Binary) and isinstance(quotient.right, int)
            rest = bounds((self - quotient * coefficient) * quotient.right + quotient.left * coefficient)
            slack = -coefficient * (quotient.right - 1)
            low, high = max(low, -(-rest[0] // quotient.right)), min(high, (rest[1] + slack) // quotient.right)
        return low, high

    def __hash__(self) -> int:
        self._hash = self._hash or hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms


def terms(dim: Dim) -> Mapping[Monomial, int]:
    if isinstance(dim, Polynomial):
        return dim.terms
    if isinstance(dim, Atom):
        return {(dim,): 1}
    if not isinstance(dim, int):
        assert is_infinite(dim), f"{dim!r} is not a dim"
        refuse_infinite()
    return {(): dim} if dim else {}


def rank_of(dim: Dim) -> Rank:
    return tuple(sorted(([atom.rank for atom in monomial], factor) for monomial, factor in terms(dim).items()))


def _in_order(atom: Atom) -> Rank:
    return atom.rank, hash(atom)  # values from tensors all have one rank


def from_terms(parts: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in parts:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    sums = {monomial: coefficient for monomial, coefficient in sums.items() if coefficient}
    if len(sums) > 1:
        return Polynomial(sums)
    monomial, coefficient = next(iter(sums.items()), ((), 0))
    if not monomial:
        return coefficient
    return monomial[0] if len(monomial) == coefficient == 1 else Polynomial(sums)


def total(dims: Iterable[Dim]) -> Dim:
    parts = [dim for dim in dims if dim != 0]
    return parts[0] if len(parts) == 1 else from_terms([term for dim in parts for term in terms(dim).items()])


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def bounds(dim: Dim) -> tuple[int, int]:
    return (dim, dim) if isinstance(dim, int) else dim.bounds


def lower(dim: Dim) -> int:
    return dim if isinstance(dim, int) else dim.bounds[0]


def upper(dim: Dim) -> int:
    return dim if isinstance(dim, int) else dim.bounds[1]


def is_endless(dim: Dim) -> bool:
    """Whether it grows without limit along an endless signal."""
    return any(map(is_infinite, bounds(dim)))


def is_within(dim: Dim, limit: int) -> bool:
    """Whether a size keeps to a limit on the work of one run. A run holds only a few positions of an endless axis."""
    return is_endless(dim) or upper(dim) <= limit


def period_of(dim: Dim) -> int:
    """A step of its variables by which each of its divisions by a constant comes out even."""
    periods = [1]
    for atom in (atom for monomial in terms(dim) for atom in monomial):
        if isinstance(atom, Binary):
            divisor = upper(atom.right) if _is_constant_quotient(atom) else 1
            periods += [period_of(atom.left) * divisor, period_of(atom.right)]
    return math.lcm(*periods)


def variables(dim: Dim) -> frozenset[Variable]:
    return frozenset() if isinstance(dim, int) else dim.variables


def is_opaque(dim: Dim) -> bool:
    return not isinstance(dim, int) and dim.is_opaque


def at_most(left: Dim, right: Dim) -> bool:
    """Whether `left <= right` is proved."""
    gap = right - left
    if lower(gap) >= 0:
        return True
    # An index lies below its extent, which intervals forget when that extent is itself a formula.
    for index in variables(gap):
        if isinstance(index.below, Formula):
            slope = coefficient_of(gap, index)
            rest = gap - slope * index
            if index not in variables(rest) | variables(slope) and upper(slope) <= 0:
                return at_most(0, rest + slope * (index.below - 1))
    return False


def equal(left: Dim, right: Dim) -> bool:
    """Whether `left == right` is proved."""
    return left == right or bounds(left - right) == (0, 0)


def coefficient_of(dim: Dim, atom: Atom) -> Dim:
    """What `atom` is multiplied by in `dim`."""
    return from_terms((_without(monomial, atom), c) for monomial, c in terms(dim).items() if atom in monomial)


def minimum(left: Dim, right: Dim) -> Dim:
    return left if at_most(left, right) else right if at_most(right, left) else Binary("min", left, right)


def maximum(left: Dim, right: Dim) -> Dim:
    return left if at_most(right, left) else right if at_most(left, right) else Binary("max", left, right)


def capped(dim: Dim, bound: int) -> Dim:
    """At most a number that `upper` gave, which is no limit if it is infinite."""
    return dim if is_infinite(bound) else minimum(dim, bound)


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def ceil_divide(left: Dim, right: Dim) -> Dim:
    return (left + right - 1) // right


def rebuild(dim: Dim, replace: Callable[[Atom], Dim]) -> Dim:
    """The formula with each of its leaves replaced, and simplified anew."""
    if isinstance(dim, int):
        return dim
    if isinstance(dim, Binary):
        combine = {"//": _floor_divide, "min": minimum, "max": maximum}[dim.operator]
        return combine(rebuild(dim.left, replace), rebuild(dim.right, replace))
    if isinstance(dim, Atom):
        return replace(dim)
    return total(product([c, *(rebuild(atom, replace) for atom in monomial)]) for monomial, c in terms(dim).items())


def leaves(dim: Dim) -> list[Atom]:
    """The variables and the opaque values that the formula is made of."""
    if isinstance(dim, Binary):
        return leaves(dim.left) + leaves(dim.right)
    if isinstance(dim, Atom):
        return [dim]
    return [leaf for monomial in terms(dim) for atom in monomial for leaf in leaves(atom)]


def value_of(dim: Dim, leaf_value: Callable[[Any], Any]) -> Any:
    """Evaluate on ints, or on NumPy arrays of them."""
    if isinstance(dim, Binary):
        left, right = value_of(dim.left, leaf_value), value_of(dim.right, leaf_value)
        if dim.operator == "//":
            return left // np.maximum(right, 1)
        return np.minimum(left, right) if dim.operator == "min" else np.maximum(left, right)
    if isinstance(dim, Atom):
        return leaf_value(dim)
    return sum(c * math.prod(value_of(atom, leaf_value) for atom in monomial) for monomial, c in terms(dim).items())


def spell(dim: Dim, spell_atom: Callable[[Atom], str], times: str = "*") -> str:
    """The formula as text, with its terms in an order that depends only on how they read."""
    parts = []
    for monomial, coefficient in sorted(terms(dim).items(), key=lambda term: [atom.rank for atom in term[0]]):
        factors = sorted(map(spell_atom, monomial))
        text = times.join(factors if factors and abs(coefficient) == 1 else [str(abs(coefficient)), *factors])
        parts.append((coefficient < 0, not factors, -len(factors), -abs(coefficient), text))
    spelled = "".join(f" {'-' if part[0] else '+'} {part[-1]}" for part in sorted(parts))
    sign = "-" if spelled.startswith(" -") else ""
    return sign + spelled[3:] or "0"


def _describe(atom: Atom) -> str:
    if not isinstance(atom, Binary):
        return atom.name if isinstance(atom, Variable) else "?"
    if atom.operator != "//":
        return f"{atom.operator}({', '.join(sorted([str(atom.left), str(atom.right)]))})"
    left, right = (f"({side})" if isinstance(side, Polynomial) else side for side in (atom.left, atom.right))
    return f"floor({left}/{right})"


def _is_constant_quotient(dim: Dim) -> bool:
    return isinstance(dim, Binary) and dim.operator == "//" and isinstance(dim.right, int)


def _is_linear(dim: Dim) -> bool:
    """Whether it has only sums, multiples and divisions by constants."""
    atoms = [atom for monomial in terms(dim) for atom in monomial]
    return all(len(monomial) <= 1 for monomial in terms(dim)) and all(
        _is_constant_quotient(atom) and _is_linear(atom.left) for atom in atoms if isinstance(atom, Binary)
    )


def _periodic_bounds(formula: Formula) -> tuple[int, int] | None:
    """Exact bounds of a linear formula of one symbol. It rises alike in every period, so one at each end decides."""
    period, (symbol, *others) = period_of(formula), formula.variables
    if others or not _is_linear(formula) or period > _MOST_CASES or any(end % period != 0 for end in symbol.bounds):
        return None
    values = value_of(formula, lambda _: np.arange(-period, period + 1).astype(object))
    rise = int(values[-1] - values[period])
    stretches = values[period:], values[: period + 1]  # up from the lower bound, and down from the upper
    extremes = [
        rise * (end // period) + int(value)
        for end, stretch in zip(symbol.bounds, stretches, strict=True)
        for value in (stretch.min(), stretch.max())
    ]
    return min(extremes), max(extremes)


def _without(monomial: Monomial, atom: Atom) -> Monomial:
    at = monomial.index(atom)
    return monomial[:at] + monomial[at + 1 :]


def _multiply(left: Dim, right: Dim) -> Dim:
    if right == 1:
        return left
    if isinstance(right, int):
        return from_terms([(monomial, coefficient * right) for monomial, coefficient in terms(left).items()])
    return from_terms(
        (tuple(sorted(a + b, key=_in_order)), x * y) for a, x in terms(left).items() for b, y in terms(right).items()
    )


def _exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """Long division of polynomials; None if it leaves a remainder."""

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(terms(dim).items(), key=lambda term: (len(term[0]), list(map(_in_order, term[0]))))

    lead, scale = leading(divisor)
    quotient: Dim = 0
    while dividend != 0:
        monomial, coefficient = leading(dividend)
        for atom in lead:
            if atom not in monomial:
                return None
            monomial = _without(monomial, atom)
        if coefficient % scale:
            return None
        part = from_terms([(monomial, coefficient // scale)])
        quotient, dividend = quotient + part, dividend - part * divisor
    return quotient


def _split(dividend: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """Find q and r with `dividend == q * divisor + r`, moving into q the terms that divide exactly."""
    if isinstance(divisor, int):
        whole = from_terms((m, c // divisor) for m, c in terms(dividend).items() if not m or c % divisor == 0)
        return whole, dividend - whole * divisor
    groups: dict[Monomial, list[tuple[Monomial, int]]] = {}
    for monomial, coefficient in terms(dividend).items():
        moving = tuple(a for a in monomial if a.is_opaque or not a.variables <= divisor.variables)
        groups.setdefault(moving, []).append((tuple(a for a in monomial if a not in moving), coefficient))
    whole = total(product(m) * (_exact_quotient(from_terms(parts), divisor) or 0) for m, parts in groups.items())
    return whole, dividend - whole * divisor


def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    """A divisor that is a formula is a size, so never negative. Where it is zero, nothing is indexed by the result."""
    if isinstance(divisor, int):
        if divisor < 0:
            return _floor_divide(-dividend, -divisor)
        divisor = max(divisor, 1)
    whole, rest = _split(dividend, divisor)
    if rest == 0 or (lower(rest) >= 0 and at_most(rest, divisor - 1)):
        return whole
    if not isinstance(divisor, int):
        return whole + Binary("//", rest, divisor)
    if lower(rest) // divisor == upper(rest) // divisor:
        return whole + lower(rest) // divisor
    for factor in sorted({math.gcd(c, divisor) for m, c in terms(rest).items() if m} - {1}, reverse=True):
        coarse, fine = _split(rest, factor)
        if lower(fine) >= 0 and upper(fine) < factor:
            return whole + _floor_divide(coarse, divisor // factor)
    offset = terms(rest).get((), 0)
    if isinstance(inner := rest - offset, Binary) and _is_constant_quotient(inner):
        return whole + _floor_divide(inner.left + offset * inner.right, inner.right * divisor)
    return whole + Binary("//", rest, divisor)
