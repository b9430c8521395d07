"""A C file among others: what it shares with those of other models, and which weights go in a second section."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from onnx2c.codegen.files import Files, generate
from onnx2c.codegen.unit import Definition, TranslationUnit
from onnx2c.options import Options
from onnx2c.planner.plan import Plan

_LEAST_SHARED_BYTES = 64  # the compiler folds a smaller constant into the code, if it can see it
_IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*")
_UNUSED_CALLEES = """\
/* Some functions are another model's, and what only they used here is left over. */
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-const-variable"
#endif"""


def inventory(unit: TranslationUnit, links_weights: bool = False) -> dict[str, dict[str, Any]]:
    """By name, each constant and each function that is never inlined. A linked weights file is one constant.

    It has the `bytes` of a constant, the `symbol` that other files can know it by, and a `digest` that is equal only
    for definitions that can stand in for each other, whatever they and all that they use are called.
    """
    meanings = {switch: f"({condition})" for condition, switch in unit.switches.items()}

    def meaning(word: str) -> str:
        """A definition may bring more names than its own, such as `conv_1_row` or the label `.Lconv_1_loop`."""
        for end in (len(word), *(number.end() for number in re.finditer(r"_\d+", word))):
            for start in range(1 + word.startswith("L")):
                if word[start:end] in meanings:
                    return word[:start] + meanings[word[start:end]] + word[end:]
        return word

    def spelled_out(text: str) -> str:
        return _IDENTIFIER.sub(lambda word: meaning(word[0]), text)

    found = {}
    for definition in (*unit.constants, *unit.functions):  # each comes after those that it uses
        name, is_constant = definition.name, bool(definition.declaration)
        if is_constant:
            contents = definition.text.replace(name, "", 1).replace(f"{unit.prefix.upper()}_WEIGHTS", "", 1)
        else:
            meanings[name] = "$name"
            contents = spelled_out(definition.text)
        meanings[name] = _digest(contents)
        if is_constant or _prototype(definition):
            guard = [""] if "" in definition.conditions else sorted(map(spelled_out, definition.conditions))
            is_worthwhile = not is_constant or definition.size >= _LEAST_SHARED_BYTES
            found[name] = {
                "bytes": definition.size * definition.is_on_target,
                "symbol": f"{unit.prefix}_shared_{name}" if definition.text.startswith("static") else name,
                "digest": _digest(repr((meanings[name], guard))) if is_worthwhile else None,
            }
    if unit.file and links_weights:  # never shared, so that no model's code depends on the values in a weights file
        found[_linked_copy(unit.prefix)] = {
            "bytes": unit.file.size,
            "symbol": _linked_copy(unit.prefix),
            "digest": None,
        }
    return found


def linked_files(plan: Plan, name: str, options: Options, linkage: Mapping[str, Any]) -> Files:
    """`linkage` has the keywords of `LinkedUnit`."""
    files = generate(plan, name, options, LinkedUnit(name, plan.program.string_bytes, **linkage))
    if _linked_copy(name) not in linkage.get("overflow", ()):
        return files
    copy, macro = f"{name}.weights.c", name.upper()
    moved = str(files.others[copy]).replace(f"{macro}_WEIGHTS_SECTION", f"{macro}_OVERFLOW_SECTION")
    return replace(files, others={**files.others, copy: moved})


class LinkedUnit(TranslationUnit):
    """`exports` and `imports` give the symbols of definitions that other files use, and that they hold for this one.

    The constants in `overflow` go in the section NAME_OVERFLOW_SECTION.
    """

    def __init__(
        self,
        prefix: str,
        string_bytes: int,
        exports: Mapping[str, str] = {},
        imports: Mapping[str, str] = {},
        overflow: Collection[str] = (),
    ) -> None:
        super().__init__(prefix, string_bytes)
        self._exports, self._imports, self._overflow = exports, imports, overflow

    def text(self, entry_points: str = "", head: str = "") -> str:
        macro, symbols = self.prefix.upper(), {**self._exports, **self._imports}
        for constant in self.constants:
            if constant.name in self._overflow:
                section = f"__attribute__((section({macro}_OVERFLOW_SECTION)))"
                constant.declaration = constant.declaration.replace(f"{macro}_WEIGHTS", section)
                constant.text = constant.text.replace(f"{macro}_WEIGHTS", section, 1)
            if constant.name in symbols:
                constant.declaration = constant.declaration.replace("static", "extern", 1)
                constant.text = constant.text.removeprefix("static ")
            if constant.name in self._imports:
                constant.text = f"/* {constant.name} is another model's. */"
        for function in self.functions:
            if function.name in self._imports:
                function.text = _prototype(function)
            elif function.name in self._exports and function.text.startswith("static"):
                function.text = f"{_prototype(function)}\n{function.text.removeprefix('static ')}"
        text = super().text(entry_points, f"{head}\n\n{_UNUSED_CALLEES}" if self._imports else head)
        return _IDENTIFIER.sub(lambda word: symbols.get(word[0], word[0]), text)


def _linked_copy(prefix: str) -> str:
    return f"{prefix}_linked_weights"


def _prototype(function: Definition) -> str:
    """Of a routine in assembly, or of a function that is never inlined. Empty for anything else."""
    found = re.match(r"static (ONNX2C_NOINLINE [^{]*\))\n{|ONNX2C_ASSEMBLY\((\w+), (\([^)]*\))", function.text)
    return f"{found[1] or f'void {found[2]}{found[3]}'};" if found else ""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
