"""The text of a C file, printed from its records. This comes last, and nothing reads or edits what it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx2c.codegen.prelude import prelude
from onnx2c.codegen.statements.literals import comment, initializer
from onnx2c.codegen.unit import Branches, TranslationUnit
from onnx2c.emit.definitions import (
    FILE_POINTER,
    CFunction,
    Definition,
    FileEntry,
    FlashArray,
    FunctionKind,
    HelperFunction,
    Include,
    Struct,
)
from onnx2c.emit.unit import RETURN_FROM_SLOT
from onnx2c.ir.c_types import value_type

_MOST_COMMENTS = 12
_AT = "#define AT(region, offset) ((void *)((region)->memory.bytes + (offset)))"
_QUALIFIERS = {
    FunctionKind.APART: "static ONNX2C_NOINLINE ",
    FunctionKind.LOCAL: "static ",
    FunctionKind.JOB: "static ",
    FunctionKind.INLINE: "static inline ",
    FunctionKind.ASSEMBLY: "",
    FunctionKind.PUBLIC: "",
}


def c_source(unit: TranslationUnit, head: str = "", tail: str = "") -> str:
    """The file, between a `head` and a `tail` of the caller's own. Weights come last, so that the code can be read."""
    printer = _Printer(unit)
    code = "\n\n".join(filter(None, [head, *printer.opening(), *printer.code(), tail]))
    weights = printer.weights()
    # The pieces are joined once, since the weights can be a hundred megabytes of text.
    return "".join([code, "\n\n" if weights else "", *weights, "\n"])


def weights_source(unit: TranslationUnit) -> str:
    """A file with only the constants."""
    printer = _Printer(unit)
    return "".join(["\n\n".join(printer.opening()), "\n\n", *printer.weights(), "\n"])


class _Printer:
    def __init__(self, unit: TranslationUnit) -> None:
        self._unit = unit
        self._linkage = unit.linkage
        self._guards = {each: _guard(branches) for each, branches in unit.reached(unit.linkage.imports).items()}
        constants = [each for each in self._guards if isinstance(each, FlashArray)]
        self._constants = sorted(constants, key=self._guards.__getitem__)

    def opening(self) -> list[str]:
        unit = self._unit
        includes = [(guard, f"#include <{each.name}>") for each, guard in self._guards.items() if type(each) is Include]
        has_assembly = any(_is_function(each, FunctionKind.ASSEMBLY) for each in unit.definitions)
        return prelude(unit.prefix, unit.switches, "".join(_guarded(includes, "\n")), has_assembly=has_assembly)

    def code(self) -> list[str]:
        declarations = [(self._guards[each], self._declaration(each)) for each in self._constants]
        public = [each for each in self._guards if _is_function(each, FunctionKind.PUBLIC)]
        inner = [each for each in self._guards if not isinstance(each, FlashArray | Include) and each not in public]
        sections = ["".join(_guarded(declarations, "\n")), "".join(self._listed(inner))]
        return [*sections, _AT, "".join(self._listed(public)), "#undef AT"] if public else sections

    def weights(self) -> list[str]:
        return self._listed([each for each in self._constants if each.label not in self._linkage.imports])

    def _listed(self, definitions: Sequence[Definition]) -> list[str]:
        return _guarded([(self._guards[each], _commented(each, self._text)) for each in definitions], "\n\n")

    def _text(self, definition: Definition) -> str:
        if isinstance(definition, FlashArray):
            storage = "" if definition.label in self._linkage.exports else "static "
            return f"{storage}{self._declarator(definition)} = {{\n{initializer(definition.array)}\n}};"
        if isinstance(definition, Struct):
            return "\n".join(["typedef struct {", *_indented(definition.fields), f"}} {definition.name};"])
        if isinstance(definition, HelperFunction):
            return definition.text
        assert isinstance(definition, CFunction)
        return self._function(definition)

    def _declaration(self, constant: FlashArray) -> str:
        is_shared = constant.label in self._linkage.exports or constant.label in self._linkage.imports
        return f"{'extern' if is_shared else 'static'} {self._declarator(constant)};"

    def _declarator(self, constant: FlashArray) -> str:
        macro, array = self._unit.prefix.upper(), constant.array
        section = f"{macro}_WEIGHTS"
        if constant.label in self._linkage.overflow:
            section = f"__attribute__((section({macro}_OVERFLOW_SECTION)))"
        return (
            f"const {value_type(array.dtype)} {constant.name}[{array.size}] ONNX2C_ALIGNED({constant.align}) {section}"
        )

    def _function(self, function: CFunction) -> str:
        takes_pointers = function.kind not in (FunctionKind.PUBLIC, FunctionKind.JOB)
        pointers = [f"const uint8_t *{name}" for name in function.pointers] if takes_pointers else []
        parameters = ", ".join([*pointers, *function.parameters]) or "void"
        head = f"{function.returns} {function.name}({parameters})"
        if function.label in self._linkage.imports:
            return f"{head};"
        if function.kind is FunctionKind.ASSEMBLY:
            directives = "".join(f"{directive}\\n" for directive in function.directives)
            lines = "\n".join(f"    {_assembly_line(line)}" for line in function.lines)
            return f'ONNX2C_ASSEMBLY({function.name}, ({parameters}), "{directives}",\n{lines})'
        if function.label in self._linkage.exports:
            head = f"ONNX2C_NOINLINE {head};\nONNX2C_NOINLINE {head}"
        else:
            head = _QUALIFIERS[function.kind] + head
        return "\n".join([head, "{", *_indented([*_reaching_file(function), *function.lines]), "}"])


def _is_function(definition: Definition, kind: FunctionKind) -> bool:
    return isinstance(definition, CFunction) and definition.kind is kind


def _reaching_file(function: CFunction) -> list[str]:
    """The lines that give names to what a function reads from the weights file."""
    lines, entries = [], function.uses.entries
    if function.reads_file and function.kind is FunctionKind.PUBLIC:
        lines.append(f"const uint8_t *const {FILE_POINTER} = (const uint8_t *)weights;")
    lines += map(_entry_declaration, entries.values())
    if entries:  # a side of an `#if` that is not compiled may be the only one to use an entry
        lines.append(" ".join(f"(void){name};" for name in entries))
    return lines


def _entry_declaration(entry: FileEntry) -> str:
    c_type = f"const {value_type(entry.array.dtype)}"
    pointer = f"({c_type} *)(const void *)({entry.pointer} + {entry.offset})"
    return f"{c_type} *const {entry.name} = {pointer};" if entry.array.ndim else f"{c_type} {entry.name} = *{pointer};"


def _indented(lines: Sequence[str]) -> list[str]:
    """Preprocessor lines stay at the margin."""
    return [line if not line or line.startswith("#") else f"    {line}" for line in lines]


def _assembly_line(line: str) -> str:
    if line == RETURN_FROM_SLOT:
        return line
    return f'"{line}\\n"' if line.endswith(":") else f'"    {line}\\n"'


def _commented(definition: Definition, text_of: Callable[[Definition], str]) -> str:
    lines = list(definition.users)
    if len(lines) > _MOST_COMMENTS:
        lines[_MOST_COMMENTS - 1 :] = [f"and {len(lines) - _MOST_COMMENTS + 1} more"]
    return "\n".join([*map(comment, lines), text_of(definition)])


def _guard(branches: Branches) -> str:
    """The condition under which a definition is compiled. It is empty for one that always is."""
    if None in branches:
        return ""
    return " || ".join(sorted(each.switch if each.is_tuned else f"!{each.switch}" for each in branches if each))


def _guarded(items: Sequence[tuple[str, str]], gap: str) -> list[str]:
    """The texts in order and the gaps between them, with one `#if` around each run that has the same guard."""
    runs: list[tuple[str, list[str]]] = []
    for guard, text in items:
        if not runs or runs[-1][0] != guard:
            runs.append((guard, []))
        runs[-1][1].extend([gap, text])
    pieces = []
    for guard, (_, *texts) in runs:
        pieces += [gap, f"#if {guard}\n", *texts, "\n#endif"] if guard else [gap, *texts]
    return pieces[1:]
