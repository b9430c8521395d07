"""With `--read-weights` the file is not mapped, and code reaches it only through the user's `NAME_read_weights`."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from onnx2c.codegen.statements.literals import stored_form
from onnx2c.codegen.unit import TranslationUnit
from onnx2c.emit.definitions import FILE_POINTER
from onnx2c.ir.c_types import value_type
from onnx2c.ir.dtypes import Array, DType

_FAILURE = "ONNX2C_BAD_WEIGHTS"
_READ_BYTES = 28  # of code


def read_statement(
    unit: TranslationUnit, offset: int | str, target: str, size: int | str, failure: str = _FAILURE
) -> str:
    """The open function returns `failure` if the read fails."""
    unit.declare_code(_READ_BYTES)
    return f"if (!{unit.prefix}_read_weights({FILE_POINTER}, {offset}, {target}, {size})) return {failure};"


def copy_statement(unit: TranslationUnit, target: str, hint: str, array: Array, key: Hashable) -> str:
    """Copy values that come from training, from wherever they are."""
    if unit.reads_by_calls:
        return read_statement(unit, unit.file_offset(hint, array, key), target, array.nbytes)
    return f"memcpy({target}, {unit.weights(hint, array, key)}, {array.nbytes});"


def local_weights(
    unit: TranslationUnit, hint: str, array: Array, key: Hashable, failure: str = _FAILURE
) -> tuple[list[str], str]:
    """As `unit.weights`, for a few values outside any step. The lines come first, within a block of their own."""
    if not unit.reads_by_calls:
        return [], unit.weights(hint, array, key)
    stored = stored_form(array, unit.string_bytes)
    read = read_statement(unit, unit.file_offset(hint, array, key), hint, f"sizeof {hint}", failure)
    return [f"{value_type(stored.dtype)} {hint}[{stored.size}];", read], hint


def local_number(
    unit: TranslationUnit, hint: str, value: float, dtype: DType, key: Hashable, failure: str = _FAILURE
) -> tuple[list[str], int | str]:
    """This does for `unit.number` what `local_weights` does for `unit.weights`."""
    if not unit.reads_by_calls:
        return [], unit.number(hint, value, dtype, key)
    lines, name = local_weights(unit, hint, np.asarray([value]).astype(dtype), key, failure)
    return lines, f"{name}[0]"


def in_block(before: list[str], lines: list[str]) -> list[str]:
    """`lines`, in a block of their own with the declarations that come before them, if there are any."""
    return ["{", *(f"    {line}" for line in (*before, *lines)), "}"] if before else lines
