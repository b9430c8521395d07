"""Aligned columns of text."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2c.errors import printable

_WIDEST = 44


def table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A heading that ends in `>` aligns its column to the right. Whole numbers get thousands separators."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row] for row in rows]
    cells.insert(0, [title.removesuffix(">") for title in head])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligners = [str.rjust if title.endswith(">") else str.ljust for title in head]
    lines = ("  ".join(align(cell, n) for align, cell, n in zip(aligners, row, widths, strict=True)) for row in cells)
    return "\n".join(line.rstrip() for line in lines)


def shortened(name: str) -> str:
    """Exporters put what tells names apart at the end."""
    return name if len(name) <= _WIDEST else f"...{name[3 - _WIDEST :]}"
