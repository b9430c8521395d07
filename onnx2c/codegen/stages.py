"""The public functions that stages add: `NAME_put_row` and `NAME_class_name`."""

from __future__ import annotations

import numpy as np

from onnx2c.codegen.functions import define
from onnx2c.codegen.interface import Interface
from onnx2c.codegen.statements.body import function_body
from onnx2c.codegen.statements.literals import string_literal
from onnx2c.codegen.statements.nests import write_nest
from onnx2c.codegen.unit import TranslationUnit
from onnx2c.errors import CompileError, quoted
from onnx2c.ir import dims
from onnx2c.ir.dtypes import INT16
from onnx2c.ir.program import RowFeed
from onnx2c.kernels.maps.nest import Nest
from onnx2c.target.cpu import Cpu

# Bytes of code.
_PUT_ROW_BYTES = 120
_CLASS_NAME_BYTES = 24
_POINTER_BYTES = 4


def declarations(interface: Interface) -> list[str]:
    p, program, found = interface.prefix, interface.plan.program, []
    if feed := program.row_feed:
        found.append(
            f"#define {p.upper()}_FRAME_ROWS {feed.frame_rows}\n"
            f"#define {p.upper()}_FRAME_ROW_BYTES {feed.row_bytes}\n\n"
            f"/* Give it each row of a frame in order, and then run. It fills the inputs {feed.pixels} and "
            f"{feed.last_row},\n * so it must not be called during a run, or before you have read the outputs. */\n"
            f"void {p}_put_row({', '.join(_row_parameters(p))});"
        )
    if program.class_names:
        found.append(
            f"#define {p.upper()}_CLASS_COUNT {len(program.class_names)}\n"
            f"const char *{p}_class_name(int32_t k); /* in UTF-8, or NULL if there is no such class */"
        )
    return found


def define_class_name(unit: TranslationUnit, interface: Interface) -> None:
    names = interface.plan.program.class_names

    def write() -> list[str]:
        unit.declare_code(_CLASS_NAME_BYTES + sum(2 * _POINTER_BYTES + len(name.encode()) for name in names))
        return [
            "static const char *const names[] = {",
            *(f"    {string_literal(name)}," for name in names),
            "};",
            f"return k >= 0 && k < {len(names)} ? names[k] : NULL;",
        ]

    if names:
        unit.public("const char *", "class_name", ["int32_t k"], write)


def define_put_row(unit: TranslationUnit, interface: Interface, cpu: Cpu) -> None:
    if feed := interface.plan.program.row_feed:
        unit.public("void", "put_row", _row_parameters(interface.prefix), lambda: _put_row(unit, interface, feed, cpu))


def _row_parameters(prefix: str) -> list[str]:
    return [f"{prefix}_arena_t *arena", "int32_t y", "const uint8_t *bytes"]


def _put_row(unit: TranslationUnit, interface: Interface, feed: RowFeed, cpu: Cpu) -> list[str]:
    ports = {port.name: port for port in interface.inputs}
    for name in feed.pixels, feed.last_row:
        if ports[name].offset is None:
            raise CompileError(f"--camera-rows fills {quoted(name)} in the arena. Drop it from --external.")
    pixels, last_row = (interface.address(ports[name].view.buffer) for name in (feed.pixels, feed.last_row))
    with function_body(unit, feed.resize.result.buffer) as body:
        write_nest(body, Nest.of(feed.resize).merged(), cpu, dims.upper(ports[feed.pixels].view.size))
    resize = define(unit, "camera_row", body, is_disjoint=True)

    # One row of the frame may complete no row of the pixels, or several.
    first, last = int(feed.lower_rows[0]) - 1, int(feed.lower_rows[-1])
    done = unit.constant("rows_done", np.searchsorted(feed.lower_rows, np.arange(first, last + 3)).astype(np.int32))
    has_two_rows = feed.upper in resize.buffers and feed.lower in resize.buffers
    arguments = {
        feed.resize.result.buffer: f"(int8_t *){pixels} + row * {feed.resize.result.size}",
        feed.upper: last_row if has_two_rows else "seen",
        feed.lower: "seen",
    }
    if has_two_rows:
        arguments[feed.weight] = f"{unit.constant('row_weights', feed.weights.astype(INT16))} + row"
    unit.declare_code(_PUT_ROW_BYTES)
    keep = f"if (done[2] > done[1]) memcpy({last_row}, seen, {len(feed.seen_bytes)});"
    return [
        f"if (y < {first} || y > {last}) return;",
        f"const uint8_t *const seen = bytes + {feed.seen_bytes.start};",
        f"const int32_t *const done = {done} + (y - ({first}));",
        "for (int32_t row = done[0]; row < done[1]; row++) {",
        f"    {resize.function.call(*(arguments[buffer] for buffer in resize.buffers))};",
        "}",
        *([keep] if has_two_rows else []),
    ]
