"""One file with `void entry(inputs..., outputs...)`, for projects that were written for kraiskil/onnx2c."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnx2c.codegen.files import Files, generate
from onnx2c.codegen.interface import Interface, Port
from onnx2c.codegen.linkage import Linkage
from onnx2c.codegen.source import weights_source
from onnx2c.emit.definitions import FlashArray
from onnx2c.errors import CompileError, quoted
from onnx2c.ir.dtypes import STRING, bits, type_name

_HALVES = {"float16": "_Float16", "bfloat16": "__bf16"}
_ON_ERROR = """\
/* The function has no result, so this is what a bad index or size in the inputs leads to. */
#ifndef ONNX2C_ON_ERROR
#include <stdlib.h>
#define ONNX2C_ON_ERROR(status) abort()
#endif"""


@dataclass(frozen=True)
class Style:
    function: str = "entry"
    has_local_arena: bool = False
    has_extern_weights: bool = False
    is_only_weights: bool = False

    @property
    def prefix(self) -> str:
        return f"{self.function}_model"


def single_file(files: Files, style: Style, declared: Mapping[str, tuple[int, ...]]) -> str:
    """`declared` has the shapes that the model states for its outputs, for those that only the data decides."""
    if style.has_extern_weights or style.is_only_weights:  # two files, which share the constants as two models would
        prefix = files.interface.prefix
        constants = (each.label for each in files.unit.definitions if isinstance(each, FlashArray))
        symbols = {label: f"{prefix}_{label}" for label in constants}
        linkage = Linkage(exports=symbols) if style.is_only_weights else Linkage(imports=symbols)
        files = generate(files.interface.plan, prefix, files.options, linkage)
    if style.is_only_weights:
        return weights_source(files.unit)
    return files.source_between(files.header, f"{_ON_ERROR}\n\n{_entry(files.interface, style, declared)}")


def _entry(interface: Interface, style: Style, declared: Mapping[str, tuple[int, ...]]) -> str:
    plan, prefix = interface.plan, interface.prefix
    parameters, before, checks, after = [], [], [], []
    for port in (*interface.inputs, *interface.outputs):
        shape = _shape(port, declared)
        axes = "".join(f"[{extent}]" for extent in shape)
        declarator = f"{port.parameter}{axes}" if shape else f"*{port.parameter}"
        parameters.append(f"{_qualifier(port)}{_element(port)} {declarator}")
        place, size = f"{prefix}_{port.parameter}(&arena)", f"sizeof({_element(port)}{axes})"
        if port.offset is not None and port.kind == "input":
            before.append(f"memcpy({place}, {port.parameter}, {size});")
        elif port.offset is not None:
            after.append(f"memcpy({port.parameter}, {place}, {size});")
        actual = f"{prefix}_{port.parameter}_dim"
        checks += [
            f"if (status == ONNX2C_OK && {actual}(&arena, {axis}) != {extent}) status = ONNX2C_BAD_DIM;"
            for axis, extent in enumerate(shape)
            if not isinstance(port.axes[axis], int)
        ]
    external = [f"({_qualifier(port)}void *){port.parameter}" for port in interface.externals]
    memories, start = ["&arena"], []
    if plan.boundary.has_state:
        memories.append("&state")
        start = [f"static {prefix}_state_t state;", "static bool has_started;"]
        start += [f"if (!has_started) {prefix}_reset(&state);", "has_started = true;"]
    lines = [
        f"{prefix}_arena_t arena;" if style.has_local_arena else f"static {prefix}_arena_t arena;",
        "onnx2c_status_t status;",
        *start,
        f"{prefix}_init(&arena);",
        *before,
        f"status = {prefix}_run({', '.join([*memories, *external])});",
        *checks,
        "if (status != ONNX2C_OK) { ONNX2C_ON_ERROR(status); return; }",
        *after,
    ]
    return "\n".join([f"void {style.function}({', '.join(parameters)})", "{", *(f"    {line}" for line in lines), "}"])


def _qualifier(port: Port) -> str:
    return "const " if port.kind == "input" else ""


def _element(port: Port) -> str:
    dtype = port.view.dtype
    if type_name(dtype) in _HALVES:
        return _HALVES[type_name(dtype)]
    if dtype == STRING or bits(dtype) < 8 or port.is_opaque:
        raise CompileError(
            f"the {port.kind} {quoted(port.name)} is {type_name(dtype)}, which has no C type. Use `onnx2c compile`."
        )
    return port.c_type


def _shape(port: Port, declared: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    fixed = tuple(axis for axis in port.axes if isinstance(axis, int))
    shape = fixed if len(fixed) == len(port.axes) else declared.get(port.name, ())
    if len(shape) != len(port.axes):
        raise CompileError(
            f"the shape of the {port.kind} {quoted(port.name)} depends on the data, and a C array cannot say that. "
            "Use `onnx2c compile`, whose outputs report their extents."
        )
    return shape
