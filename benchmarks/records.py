"""The figures that each case is held to. They lie in a CSV file, with a line for each case."""

from __future__ import annotations

import csv
from collections.abc import Mapping
from pathlib import Path

from benchmarks.cases import CaseName
from benchmarks.measure import Figures

RECORDED = Path(__file__).with_name("recorded.csv")
TOLERANCE = 0.02
_FIGURES = ["instructions", "cycles", "cycles_with_wait_states", "cycles_from_serial_flash", "estimate", "ram", "flash"]


def read(path: Path) -> dict[CaseName, Figures]:
    with path.open(newline="", encoding="utf-8") as file:
        return {
            CaseName(*(row[key] for key in CaseName._fields)): {key: int(row[key]) for key in _FIGURES if row[key]}
            for row in csv.DictReader(file)
        }


def write(path: Path, records: Mapping[CaseName, Figures]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, [*CaseName._fields, *_FIGURES], lineterminator="\n")
        writer.writeheader()
        writer.writerows(name._asdict() | records[name] for name in sorted(records))


def changes(recorded: Figures, measured: Figures) -> dict[str, float]:
    """How much each figure that is held has grown, as a share of its record."""
    # Where there are cycles, more instructions may well be faster.
    not_held = {"estimate", "instructions"} if "cycles" in recorded else set()
    return {key: measured[key] / recorded[key] - 1 for key in recorded if key not in not_held}
