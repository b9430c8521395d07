"""The C file as it is collected: helpers, functions and constants, each stored once."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from onnx2c.codegen import guards
from onnx2c.codegen.helpers import helper_source
from onnx2c.codegen.helpers.tables import TABLES
from onnx2c.codegen.statements.formulas import c_formula
from onnx2c.codegen.statements.literals import comment, initializer, literal, stored_form
from onnx2c.codegen.weights_file import POINTER, WeightsFile
from onnx2c.emit.function import c_function_text
from onnx2c.emit.unit import RETURN_FROM_SLOT
from onnx2c.ir.c_types import value_type
from onnx2c.ir.dims import Atom, Dim, Symbol
from onnx2c.ir.dtypes import BOOL, INT32, UINT8, Array, DType, is_float
from onnx2c.ir.layers import Layer
from onnx2c.ir.views import Buffer
from onnx2c.kernels.kernel import Kernel
from onnx2c.names import word

_PRELUDE = """\
#if defined(__GNUC__)
#define ONNX2C_ALIGNED(bytes) __attribute__((aligned(bytes)))
#define ONNX2C_NOINLINE __attribute__((noinline))
#else
#define ONNX2C_ALIGNED(bytes)
#define ONNX2C_NOINLINE
#endif

/* At other levels GCC would spill registers, past the stack that was planned. -Os stays as it is. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#if (defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M') || (defined(__riscv_xlen) && __riscv_xlen == 32)
#pragma GCC optimize("O2")
#endif
#endif

/* Clang would unroll or vectorise these loops and spill registers, past the stack that was planned. */
#if defined(__clang__) && defined(__ARM_FEATURE_MVE)
#define ONNX2C_ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#elif defined(__clang__)
#define ONNX2C_ROLLED _Pragma("nounroll")
#else
#define ONNX2C_ROLLED
#endif

#if defined(__GNUC__) && __GNUC__ >= 8
#define ONNX2C_UNROLLED _Pragma("GCC unroll 4")
#else
#define ONNX2C_UNROLLED
#endif

/* Keeps GCC from joining a store to the next. Packing bytes into a word takes longer than storing each. */
#if defined(__GNUC__) && defined(__thumb2__)
#define ONNX2C_APART __asm__ volatile("" ::: "memory");
#else
#define ONNX2C_APART
#endif

#ifdef {macro}_WEIGHTS_SECTION
#define {macro}_WEIGHTS __attribute__((section({macro}_WEIGHTS_SECTION)))
#else
#define {macro}_WEIGHTS
#endif"""

# Messages rather than #warning, which is not C99, and which would stop a build with -Werror.
_SLOW_BUILD = """\
#if !defined(ONNX2C_NO_WARNINGS) && !defined(ONNX2C_PORTABLE) && !({all_tuned})
#pragma message("onnx2c: warning: the compiler or its flags rule out tuned kernels of {prefix}, so it is slower. " \\
    "Use GCC or Clang with the CPU and FPU that it is for, use --cpu generic, or define ONNX2C_NO_WARNINGS.")
#endif
#if !defined(ONNX2C_NO_WARNINGS) && defined(__GNUC__) && !defined(__OPTIMIZE__)
#pragma message("onnx2c: warning: without optimisation {prefix} is slow, and may pass its stack bound. " \\
    "Compile this file with -O2 or -Os, or define ONNX2C_NO_WARNINGS.")
#endif"""

_ASSEMBLY_PRELUDE = r"""#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Woverlength-strings"
#endif

/* Under branch target identification, an indirect branch faults unless it lands on a BTI instruction, whose name not
 * every assembler takes. A long call is such a branch, and so is a load of pc that does not pop the stack. */
#if defined(__ARM_FEATURE_BTI_DEFAULT)
#define ONNX2C_LANDING_PAD "    .inst.w 0xf3af800f\n"
#define ONNX2C_RETURN_FROM_SLOT "    ldr lr, [sp, #0]\n    bx lr\n"
#else
#define ONNX2C_LANDING_PAD
#define ONNX2C_RETURN_FROM_SLOT "    ldr pc, [sp, #0]\n"
#endif

/* Functions are global, since with link-time optimisation a caller may land in another object. There Clang also
 * forgets the CPU's features, except within a function. */
#if defined(__clang__)
#define ONNX2C_ASSEMBLY(name, parameters, directives, text) \
    __attribute__((visibility("hidden"))) void name parameters; \
    __attribute__((naked, noinline, used)) void name parameters { __asm__(ONNX2C_LANDING_PAD text); }
#else
#define ONNX2C_ASSEMBLY(name, parameters, directives, text) \
    void name parameters; \
    __asm__(".pushsection .text." #name ",\"ax\",%progbits\n.balign 4\n.global " #name "\n.hidden " #name "\n" \
        directives ".type " #name ", %function\n" #name ":\n" ONNX2C_LANDING_PAD text \
        ".size " #name ", . - " #name "\n.popsection");
#endif"""


_MOST_COMMENTS = 12


class Owner(NamedTuple):
    stem: str  # what the names of its constants start with
    nodes: tuple[str, ...]  # a line about each


@dataclass
class Definition:
    name: str
    text: str
    conditions: list[str] = field(default_factory=list)  # it is compiled if any holds; "" always does
    declaration: str = ""
    size: int = 0
    is_on_target: bool = False  # whether the CPU that was asked for uses it
    users: dict[str, None] = field(default_factory=dict)  # nodes; kept out of the text, so that layers can share it

    def commented(self, text: str) -> str:
        lines = list(self.users)
        if len(lines) > _MOST_COMMENTS:
            lines[_MOST_COMMENTS - 1 :] = [f"and {len(lines) - _MOST_COMMENTS + 1} more"]
        return "\n".join([*map(comment, lines), text]) if lines else text


class TranslationUnit:
    """Implements `onnx2c.emit.unit.Unit`."""

    def __init__(self, prefix: str, string_bytes: int = 32, has_extern_weights: bool = False) -> None:
        self._has_extern_weights = has_extern_weights  # then they are in `weights_text`, and not in `text`
        self.prefix, self.string_bytes = prefix, string_bytes
        self.file: WeightsFile | None = None  # if set, it takes all that comes from training
        self.symbols_used: dict[Symbol, None] = {}  # since it was last cleared, in order
        self._symbol_names: dict[Symbol, str] = {}
        self._includes: dict[Hashable, Definition] = {}
        self._code: dict[Hashable, Definition] = {}
        self._constants: dict[Hashable, Definition] = {}
        self.switches: dict[str, str] = {}  # for each condition of a tuned kernel, the macro that says if it holds
        self._counts: dict[str, int] = {}
        self._owner: Owner | None = None
        self._condition, self._is_on_target, self._has_assembly = "", True, False
        for header in ("math.h", "stdbool.h", "stddef.h", "stdint.h", "string.h"):
            self.include(header)

    @property
    def weight_bytes(self) -> int:
        return sum(constant.size for constant in self._constants.values() if constant.is_on_target)

    @property
    def constants(self) -> list[Definition]:
        return list(self._constants.values())

    @property
    def functions(self) -> list[Definition]:
        """With the types that they need."""
        return list(self._code.values())

    @contextlib.contextmanager
    def owned_by(self, owner: Owner | None) -> Iterator[None]:
        """Within it, new constants are named after the owner, and functions get a comment that describes it."""
        outer, self._owner = self._owner, owner
        yield
        self._owner = outer

    def constant(self, hint: str, array: Array, align: int = 4) -> str:
        stored = stored_form(array, self.string_bytes)
        stored = stored if stored.size else np.zeros(1, stored.dtype)
        key = stored.dtype, align, hashlib.sha256(stored.tobytes()).digest()
        if key not in self._constants:
            name = self._constant_name(hint)
            head = f"const {value_type(stored.dtype)} {name}[{stored.size}]"
            head += f" ONNX2C_ALIGNED({max(align, stored.itemsize)}) {self.prefix.upper()}_WEIGHTS"
            declaration = f"{'extern' if self._has_extern_weights else 'static'} {head};"
            text = f"{'static ' * (not self._has_extern_weights)}{head} = {{\n{initializer(stored)}\n}};"
            self._constants[key] = Definition(name, text, declaration=declaration, size=stored.nbytes)
        return self._use(self._owned(self._constants[key]))

    def weights(self, hint: str, array: Array, key: Hashable = None) -> str:
        if not self.file:
            return self.constant(hint, array)
        stored = stored_form(array.view(UINT8) if array.dtype == BOOL else array, self.string_bytes)
        return self._entry(hint, stored if stored.size else np.zeros(1, stored.dtype), key)

    def number(self, hint: str, value: float, dtype: DType = INT32, key: Hashable = None) -> int | str:
        if self.file:
            return self._entry(hint, np.asarray(value).astype(dtype), key)
        return literal(np.asarray(value, dtype)) if is_float(dtype) else int(value)

    def table(self, buffer: Buffer) -> str:
        """The contents of a constant of the graph."""
        assert buffer.data is not None
        if buffer.is_replaceable:
            return self.weights("table", buffer.data, buffer)
        return self.constant("table", buffer.data, 8 if buffer.dtype.itemsize == 8 else 4)

    def _entry(self, hint: str, array: Array, key: Hashable) -> str:
        assert self.file
        # Layers share a table of the graph, but not a lone value: exporters merge those that happen to be equal.
        scope = None if isinstance(key, Buffer) and array.size > 1 else self._owner
        return self.file.entry((scope, hint, key), array, lambda: self._constant_name(hint)).name

    def with_file_at(self, pointer: str, function: str) -> str:
        """The definition of a public function, which has the weights file under this name."""
        head, brace, body = function.partition("\n{\n")
        reaching = self.file and self.file.reached_from(body)
        start = f"    const uint8_t *const {POINTER} = (const uint8_t *){pointer};\n"
        return head + brace + start + reaching if reaching else function

    def function(self, hint: str, text: str) -> str:
        head, brace, body = text.partition("\n{\n")
        if reaching := self.file and self.file.reached_from(body):
            text = (
                head.replace("$name(", f"$name(const uint8_t *{POINTER}, ").replace(", void)", ")") + brace + reaching
            )
        if text not in self._code:
            name = self._fresh(hint)
            self._code[text] = Definition(name, text.strip().replace("$name", name))
            if self.file and reaching:
                self.file.readers.add(name)
        return self._use(self._owned(self._code[text]))

    def assembly(self, hint: str, parameters: Sequence[str], directives: Sequence[str], lines: Sequence[str]) -> str:
        self._has_assembly = True
        opening = "".join(f"{directive}\\n" for directive in directives)
        body = "\n".join(f"    {_assembly_line(line)}" for line in lines)
        text = f'ONNX2C_ASSEMBLY($name, ({", ".join(parameters) or "void"}), "{opening}",\n{body})'
        return self.function(f"{self.prefix}_asm_{hint}", text)

    def helper(self, name: str) -> str:
        if name in TABLES:
            with self.owned_by(None):
                return self.constant(name, TABLES[name]())
        # Rendered under each condition, so that the helpers that it calls are kept under that one too.
        if name not in self._code or self._condition not in self._code[name].conditions:
            text = helper_source(name, self.helper, self.string_bytes)
            self._code.setdefault(name, Definition(f"onnx2c_{name}", text.replace("$name", f"onnx2c_{name}")))
        return self._use(self._code[name])

    def include(self, header: str) -> None:
        self._use(self._includes.setdefault(header, Definition(header, f"#include <{header}>")))

    def size(self, dim: Dim) -> int | str:
        def leaf(atom: Atom) -> str:
            assert isinstance(atom, Symbol)
            return self.symbol(atom)

        return dim if isinstance(dim, int) else c_formula(dim, leaf, self.helper)

    def symbol(self, symbol: Symbol) -> str:
        """The name of the parameter, and of the arena's field, that holds a symbol."""
        self.symbols_used[symbol] = None
        if symbol not in self._symbol_names:
            self._symbol_names[symbol] = f"n{len(self._symbol_names)}_{word(symbol.name)[-24:].lstrip('_')}"
        return self._symbol_names[symbol]

    def alternatives(self, requires: str, tuned: Callable[[], list[str]], plain: Callable[[], list[str]]) -> list[str]:
        """The tuned lines where a preprocessor condition holds, and the plain ones elsewhere."""
        switch = self.switches.setdefault(requires, f"{self.prefix.upper()}_TUNED_{len(self.switches) + 1}")
        with self._under(switch, is_on_target=True):
            lines = [f"#if {switch}", *tuned()]
        with self._under(f"!{switch}", is_on_target=False):
            return [*lines, "#else", *plain(), "#endif"]

    def kernel(self, hint: str, layer: Layer, chosen: Kernel, portable: Kernel) -> tuple[str, list[Symbol]]:
        """Define a layer's kernel. Returns its name, and the symbols that it takes after the usual parameters."""
        outer, self.symbols_used = self.symbols_used, {}
        if chosen.requires:
            sides = (lambda: [chosen.write(self).strip("\n")]), (lambda: [portable.write(self).strip("\n")])
            body = "\n".join(self.alternatives(chosen.requires, *sides))
        else:
            body = chosen.write(self).strip("\n")
        symbols, self.symbols_used = list(self.symbols_used), outer
        names = [self._symbol_names[symbol] for symbol in symbols]
        source, result = value_type(layer.source.dtype), value_type(layer.result.dtype)
        parameters = [f"const {source} *const *rows", f"{result} *out", "int32_t count", "void *scratch"]
        parameters += [f"int32_t {name}" for name in names]
        unused = " ".join(f"(void){name};" for name in ["rows", "count", "scratch", *names])
        return self.function(hint, c_function_text(parameters, f"{unused}\n{body}")), symbols

    def text(self, entry_points: str = "", head: str = "") -> str:
        """The file, after its `head`. Weights come last, so that the code can be read."""
        sections = [
            head,
            *self._opening(),
            _joined([(d.conditions, d.declaration) for d in self._by_condition()], "\n"),
            _joined([(d.conditions, d.commented(d.text)) for d in self._code.values()], "\n\n"),
            entry_points,
        ]
        weights = [] if self._has_extern_weights else self._weights()
        # Joined once, since the weights can be a hundred megabytes of text.
        return "".join(["\n\n".join(filter(None, sections)), "\n\n" * bool(weights), *weights, "\n"])

    def weights_text(self) -> str:
        return "".join(["\n\n".join(self._opening()), "\n\n", *self._weights(), "\n"])

    def _opening(self) -> list[str]:
        switches = [
            f"#if !defined(ONNX2C_PORTABLE) && ({condition})\n#define {name} 1\n#else\n#define {name} 0\n#endif"
            for condition, name in self.switches.items()
        ]
        if switches:
            switches.append(_SLOW_BUILD.format(prefix=self.prefix, all_tuned=" && ".join(self.switches.values())))
        if self._has_assembly:
            check = guards.free_registers(self.prefix, list(self.switches.values()))
            switches = [guards.RESERVED_BASE_REGISTER, *switches, _ASSEMBLY_PRELUDE, check]
        includes = _joined([(d.conditions, d.text) for d in self._includes.values()], "\n")
        return [guards.EXACT_ARITHMETIC, *switches, includes, _PRELUDE.format(macro=self.prefix.upper())]

    def _weights(self) -> list[str]:
        return _pieces([(d.conditions, d.commented(d.text)) for d in self._by_condition()], "\n\n")

    def _by_condition(self) -> list[Definition]:
        """The constants, otherwise in the order of the layers."""
        return sorted(self._constants.values(), key=lambda constant: constant.conditions)

    @contextlib.contextmanager
    def _under(self, condition: str, *, is_on_target: bool) -> Iterator[None]:
        self._condition, self._is_on_target = condition, is_on_target
        yield
        self._condition, self._is_on_target = "", True

    def _use(self, definition: Definition) -> str:
        if self._condition not in definition.conditions:
            definition.conditions.append(self._condition)
        definition.is_on_target |= self._is_on_target
        return definition.name

    def _owned(self, definition: Definition) -> Definition:
        definition.users |= dict.fromkeys(self._owner.nodes if self._owner else ())
        return definition

    def _constant_name(self, hint: str) -> str:
        if self._owner is None:
            return self._fresh(f"{self.prefix}_{hint}" if self._has_extern_weights else hint)
        name = f"{self._owner.stem}_{'portable_' * (not self._is_on_target)}{hint}"
        # The second case is a model called `layer0`, whose public names could be the same.
        if self._has_extern_weights or name.startswith(f"{self.prefix}_"):
            name = f"{self.prefix}_{name}"
        return self._fresh(name).removesuffix("_1")

    def _fresh(self, hint: str) -> str:
        self._counts[hint] = self._counts.get(hint, 0) + 1
        return f"{hint}_{self._counts[hint]}"


def _assembly_line(line: str) -> str:
    if line == RETURN_FROM_SLOT:
        return line
    return f'"{line}\\n"' if line.endswith(":") else f'"    {line}\\n"'


def _joined(items: Sequence[tuple[list[str], str]], gap: str) -> str:
    return "".join(_pieces(items, gap))


def _pieces(items: Sequence[tuple[list[str], str]], gap: str) -> list[str]:
    """The texts in order and the gaps between them, with one `#if` around each run that has the same conditions."""
    runs: list[tuple[str, list[str]]] = []
    for conditions, text in items:
        guard = "" if "" in conditions else " || ".join(sorted(conditions))
        if not runs or runs[-1][0] != guard:
            runs.append((guard, []))
        runs[-1][1].extend([gap, text])
    pieces = []
    for guard, (_, *texts) in runs:
        pieces += [gap, f"#if {guard}\n", *texts, "\n#endif"] if guard else [gap, *texts]
    return pieces[1:]
