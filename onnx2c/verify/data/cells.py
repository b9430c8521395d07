"""The rows and the numbers of a CSV file, as spreadsheets and data loggers write them."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from onnx2c.errors import CompileError, quoted

_DELIMITERS = "\t;|,"  # the comma is last, as it may also be a decimal mark
_SNIFFED_LINES = 50
_GROUP_MARKS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"


def _number_pattern(decimal_mark: str, group_mark: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group_mark}{_GROUP_MARKS}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+)(?:e[-+]?[0-9]+)?"
    return re.compile(rf"[-+\N{{MINUS SIGN}}]?(?:{digits}|nan|inf|infinity)", re.IGNORECASE)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # by the decimal mark
_TO_PYTHON = {
    decimal: str.maketrans({decimal: ".", "\N{MINUS SIGN}": "-", **dict.fromkeys(group + _GROUP_MARKS)})
    for decimal, group in (".,", ",.")
}


class TableRow(NamedTuple):
    line: int
    cells: list[str]


def read_rows(path: Path) -> tuple[list[TableRow], str]:
    """The rows that are not empty, and the delimiter."""
    contents = path.read_bytes()
    text = io.StringIO(contents.decode(json.detect_encoding(contents), "backslashreplace").rstrip("\x1a"), None).read()
    delimiter = _delimiter(text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [TableRow(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise CompileError(f"it is not plain CSV at line {reader.line_num}: {error}. Save it as CSV again.") from None
    return [row for row in rows if any(row.cells)], delimiter


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBERS.values())


def decimal_mark(rows: Iterable[TableRow], delimiter: str) -> str:
    """The one that reads every cell, all of which are numbers. `1,234` alone does not settle it."""
    marks, doubtful = [".", ","], None
    for line, cells in rows:
        for cell in cells:
            marks = [mark for mark in marks if _NUMBERS[mark].fullmatch(cell)]
            if not marks:
                raise CompileError(
                    f"line {line} has {quoted(cell)}, whose decimal mark is not that of the numbers before it. "
                    "Write them all with a point."
                )
            # Those who write semicolons between cells may write points between thousands.
            if not doubtful and ("," in cell or ("." in cell and delimiter == ";")):
                doubtful = f"line {line} has {quoted(cell)}"
    if len(marks) > 1 and doubtful:
        raise CompileError(
            f"{doubtful}, whose mark may be a decimal one or stand between thousands. "
            "Save the file with commas between cells, decimal points, and no marks between thousands."
        )
    return marks[0]


def number(cell: str, mark: str) -> float:
    return float(cell.translate(_TO_PYTHON[mark]))


def _delimiter(text: str) -> str:
    """That of the last lines, since the first may be a title."""
    lines = [re.sub(r'"[^"]*"', "", line).strip(" ") for line in text.rstrip().rsplit("\n", _SNIFFED_LINES)]
    lines = [line for line in lines[-_SNIFFED_LINES:] if re.search(r"[0-9]", line) and not line.startswith("#")]
    return next((mark for mark in f"{_DELIMITERS} " if 2 * sum(mark in line for line in lines) > len(lines)), ",")
