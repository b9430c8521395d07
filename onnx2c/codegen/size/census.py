"""Count the things in our own C that become instructions: operations by type, loads, loops, calls and assembly."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from onnx2c.codegen.size.syntax import Bracketed, Item, functions, parse

_RANKS = ("int", "int64", "float", "double")  # an operation has the last of these that an operand has
_TYPES = {"float": "float", "double": "double", "int64_t": "int64", "uint64_t": "int64"}
_TYPE_NAME = re.compile(r"float|double|bool|void|char|int|unsigned|\w+_t")
_OPERATIONS = {
    **dict.fromkeys(["+", "-", "++", "--"], "add"),
    **dict.fromkeys(["/", "%"], "divide"),
    **dict.fromkeys(["<<", ">>"], "shift"),
    **dict.fromkeys(["&", "|", "^", "~"], "logic"),
    **dict.fromkeys(["<", ">", "<=", ">=", "==", "!="], "compare"),
    "*": "multiply",
}
_KEYWORDS = {
    **dict.fromkeys(["if", "?", "&&", "||", "case"], "branch"),
    **dict.fromkeys(["else", "break", "continue", "return", "goto"], "jump"),
    **dict.fromkeys(["for", "while"], "loop"),
    "->": "field",
}
_SEPARATORS = frozenset([";", ",", "?", ":", "&&", "||"])
_NARROW = re.compile(  # instructions that have a form of 16 bits
    r"(?:(?:add|addi|slli) (\w+), \1, (?:[a-z]\w+|-?[12]?\d)|mv .*|[ls]w \w+, \d+\(sp\)"
    r"|it[te]* .*|bx .*|cbn?z .*|mov \w+, [a-z]\w+|(?:push|pop) {(?:r[0-7]|lr|pc|[-, ])*}"
    r"|(?:\w{3}s|cmp|tst|[su]xt[bh]|(?:ldr|str)s?[bh]?|ldm\w*|stm\w*) (?:r[0-7]\b|sp|#\d\d?\b|[-, \[\]{}])*)"
)
_MOST_INLINED = {True: 60, False: 8}  # things, in a function that is marked `inline` and in one that is not


def census(code: str) -> dict[str, Counter[str]]:
    """For each function that the compiler is likely to emit, with those that it is likely to inline there."""
    source = parse(code)
    types = _declared_types(
        [item if isinstance(item, str) or item.bracket == "[" else Bracketed(item.bracket, ()) for item in source]
    )
    found = list(functions(source))
    calls = Counter(word for *_, body in found for word in _words(body))
    inlined: dict[str, Counter[str]] = {}
    emitted: dict[str, Counter[str]] = {}
    for name, head, body in found:
        counter = _Counter(types | _declared_types([*head, body]), inlined)
        counter.statements(body.items)
        is_marked, is_small = "inline" in head, counter.counts.total() <= _MOST_INLINED["inline" in head]
        if "static" in head and "ONNX2C_NOINLINE" not in head and (is_small or calls[name] <= 1):
            inlined[name] = counter.counts
        elif calls[name] or "static" not in head or not is_marked:
            parameters = head[-1].items.count(",") if isinstance(head[-1], Bracketed) else 0
            emitted[name] = counter.counts + Counter({"function": 1, "parameter": parameters})
    return emitted


@dataclass
class _Counter:
    types: Mapping[str, str]  # of variables and functions, with a star for a pointer or an array
    inlined: Mapping[str, Counter[str]]
    counts: Counter[str] = field(default_factory=Counter)
    seen: set[Item] = field(default_factory=set)  # expressions, which a compiler computes once
    known: set[Item] = field(default_factory=set)  # variables whose values it can work out
    zeros: set[Item] = field(default_factory=set)  # those of them that are 0
    copies: int = 1

    def statements(self, items: tuple[Item, ...]) -> str:
        """Returns the highest type among their values."""
        ranks, start, outer = ["int"], 0, self.copies
        for at, item in enumerate([*items, ";"]):
            is_block = isinstance(item, Bracketed) and item.bracket == "{"
            if item in _SEPARATORS or is_block:
                ranks.append(self._expression(items[start:at]))
                start = at + 1
                if isinstance(item, Bracketed):
                    self.statements(item.items)
                elif item in _KEYWORDS:
                    self._add(_KEYWORDS[item])
                self.copies = outer if is_block or item == ";" else self.copies
        return max(ranks, key=_RANKS.index)

    def _expression(self, items: tuple[Item, ...]) -> str:
        if items[:1] == ("const",) and items[3:4] == ("=",) and all(map(self._is_known, items[4:])):
            self.known.add(items[2])
            (self.zeros.add if items[4:] == ("0",) else self.zeros.discard)(items[2])
            return "int"
        ranks, operations, cast, at = [], [], None, 0
        while at < len(items):
            item, following = items[at], items[at + 1] if at + 1 < len(items) else None
            argument = following if isinstance(following, Bracketed) else None
            at, rank = at + 1, None
            if isinstance(item, Bracketed) and _is_cast(item):
                cast = cast or _declared_types([*item.items, "_"]).get("_", "int")
            elif isinstance(item, Bracketed):
                rank = self._once(item)
            elif argument and item in ("for", "while", "if", "switch"):
                self._control(item, argument)
                at += 1
            elif argument and argument.bracket == "(" and item[0].isalpha() and item not in _KEYWORDS:
                rank, at = self._call(item, argument), at + 1
            elif item == "ONNX2C_UNROLLED":
                self.copies *= 4
            elif item in _KEYWORDS:
                self._add(_KEYWORDS[item])
            elif item.removesuffix("=") in _OPERATIONS or item in _OPERATIONS:
                is_trivial = (item, following) in (("*", "1"), ("+", "0"), ("-", "0"))
                is_trivial |= item == "+" and following in self.zeros
                is_trivial |= self._is_known(following) and self._is_known(items[at - 2])
                is_declarator = item == "*" and at > 1 and _TYPE_NAME.fullmatch(str(items[at - 2]))
                if not (is_trivial or is_declarator):
                    is_power = isinstance(following, str) and following.isdigit() and int(following).bit_count() == 1
                    operations.append((_OPERATIONS.get(item) or _OPERATIONS[item[:-1]], is_power))
            else:
                rank = self._operand(item, is_element=bool(argument) or items[at - 2 : at - 1] == ("*",))
            if rank and cast:
                self._convert(rank, cast)
                rank, cast = cast, None
            ranks += [rank.replace("*", "") if "*" not in rank else "int"] if rank else []
        rank = max(ranks, key=_RANKS.index, default="int")
        for operation, is_power in operations:
            is_shift = is_power and rank in ("int", "int64") and operation in ("multiply", "divide")
            self._add(f"{rank}_{'shift' if is_shift else operation}")
        return rank

    def _is_known(self, item: Item | None) -> bool:
        if isinstance(item, Bracketed):
            return item.bracket == "(" and all(map(self._is_known, item.items))
        return item is not None and (item in self.known or item.isdigit() or item in ("+", "-", "*", "/"))

    def _operand(self, word: str, is_element: bool) -> str | None:
        if word[0] == '"':
            for line in word.strip('"').split("\\n"):
                if re.fullmatch(r"[a-z].*[^:]", line := line.strip()):
                    self._add("narrow_instruction" if _NARROW.fullmatch(line) else "wide_instruction")
            return None
        if word[0].isdigit():
            is_real = re.search(r"[.p]|^\d+e", word)
            if word not in self.seen and (is_real or len(word) > 3):
                self.seen.add(word)
                self._add("literal")
            return ("float" if word.endswith("f") else "double") if is_real else "int"
        if not (word[0].isalpha() or word[0] == "_") or _TYPE_NAME.fullmatch(word) or word == "const":
            return None
        return self.types.get(word, "int").replace("*", "", is_element)

    def _once(self, group: Bracketed) -> str | None:
        copies, self.copies = self.copies, self.copies * (group not in self.seen)
        self.seen.add(group)
        rank = self.statements(group.items)
        self.copies = copies
        if group.bracket == "[":
            self._add("element")
            return None
        return rank

    def _control(self, keyword: str, header: Bracketed) -> None:
        counted = re.fullmatch(r"\w+ (\w+) = 0 ; \1 < (\w+) ; .*", " ".join(map(str, header.items)))
        if counted and counted[2] == "1":
            self.known.add(counted[1])
            return
        if counted and self._is_known(counted[2]):
            self._add("counted_loop")
            return
        copies, self.copies = self.copies, min(self.copies, 2)
        self._add(_KEYWORDS.get(keyword, "branch"))
        self.statements(header.items)
        self.copies = copies

    def _call(self, name: str, arguments: Bracketed) -> str:
        rank = self.statements(arguments.items)
        if name in self.inlined:
            for thing, count in self.inlined[name].items():
                self._add(thing, count)
        elif name == "AT":
            self._add("address")
        elif re.fullmatch(r"v\w+q\w*", name):
            self._add("intrinsic")
        elif not re.fullmatch(r"U?INT\d+_C|sizeof|volatile|_\w+", name):
            count = arguments.items.count(",") + 1
            self._add("call")
            self._add("argument", count)
            self._add("stacked_argument", max(count - 4, 0))
            if name not in self.types:
                self._add(f"{rank}_compare" if name == "isnan" else name)
                return "int" if name == "isnan" else rank
        return self.types.get(name, "int")

    def _convert(self, source: str, target: str) -> None:
        if source != target and "*" not in source + target and {source, target} & {"float", "double"}:
            self._add(f"{source}_to_{target}")
            self._add("conversion")

    def _add(self, thing: str, count: int = 1) -> None:
        self.counts[thing] += count * self.copies


def _is_cast(group: Bracketed) -> bool:
    words = [item for item in group.items if item not in ("const", "*")]
    return group.bracket == "(" and bool(words) and all(_TYPE_NAME.fullmatch(str(word)) for word in words)


def _words(group: Bracketed) -> Iterator[str]:
    for item in group.items:
        yield from _words(item) if isinstance(item, Bracketed) else [item]


def _declared_types(items: list[Item]) -> dict[str, str]:
    """By name, with no regard to scopes."""
    types: dict[str, str] = {}
    base, stars, is_expected = None, "", False
    for item, following in zip(items, [*items[1:], ";"], strict=False):
        if isinstance(item, Bracketed):
            types |= _declared_types(list(item.items))
            base = None if item.bracket == "{" else base
        elif _TYPE_NAME.fullmatch(item) and not is_expected:
            base, stars, is_expected = _TYPES.get(item, "int"), "", True
        elif item in (";", ","):
            base, stars, is_expected = base if item == "," else None, "", False
            is_expected = base is not None and not _TYPE_NAME.fullmatch(str(following)) and following != "const"
        elif is_expected and item == "*":
            stars = "*"
        elif is_expected and item not in ("const", "restrict", "ONNX2C_NOINLINE") and not _TYPE_NAME.fullmatch(item):
            is_array = isinstance(following, Bracketed) and following.bracket == "["
            types[item], is_expected = f"{base}{'*' if is_array else stars}", False
    return types
