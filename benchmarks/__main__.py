"""Measure the generated networks on QEMU. It fails if one is wrong, or has a figure over 2% worse than its record."""

from __future__ import annotations

import argparse
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import records
from benchmarks.cases import CaseName, all_cases, selected
from benchmarks.measure import Figures, Measurement
from benchmarks.trial import run_trial

_PROFILE_LINES = 12


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", metavar="NAME", help="only these networks, cores and variants: kws_int8 cortex-m4 plain")
    add("--record", action="store_true", help="keep the figures as the new records")
    add("--records", type=Path, default=records.RECORDED, metavar="CSV", help="default: benchmarks/recorded.csv")
    add("--jobs", type=int, default=os.cpu_count(), metavar="N", help="processes (default: one for each core)")
    add("--profile", action="store_true", help="show the functions that take the most time")
    arguments = parser.parse_args(words)
    try:
        cases = all_cases()
        names = selected(cases, arguments.only)
    except ValueError as error:
        parser.error(str(error))

    recorded = records.read(arguments.records) if arguments.records.exists() else {}
    stale = [name for name in recorded if name not in cases]
    failures = [] if arguments.record else [f"{name}: it has a record, but is no longer a case" for name in stale]
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for name, (measurement, faults) in zip(names, pool.map(_attempt, names), strict=True):
            if measurement:
                _show(name, measurement, recorded.get(name, {}), arguments.profile)
            if measurement and not arguments.record:
                faults += _regressions(recorded.get(name), measurement.figures)
            elif measurement and not faults:
                recorded[name] = measurement.figures
                records.write(arguments.records, {key: recorded[key] for key in recorded if key in cases})
            failures += [f"{name}: {fault}" for fault in faults]
    for failure in failures:
        print(f"FAILED {failure}")
    print(f"{len(names)} measured, {len(failures)} failed.")
    return 1 if failures else 0


def _attempt(name: CaseName) -> tuple[Measurement | None, list[str]]:
    try:
        return run_trial(name, all_cases()[name])
    except Exception:  # One case must not hide the others.
        return None, [traceback.format_exc()]


def _regressions(recorded: Figures | None, measured: Figures) -> list[str]:
    if not recorded:
        return ["it has no record. Add one with --record"]
    return [
        f"{key} rose by {change:.1%}, from {recorded[key]:,} to {measured[key]:,}"
        for key, change in records.changes(recorded, measured).items()
        if change > records.TOLERANCE
    ]


def _show(name: CaseName, measurement: Measurement, recorded: Figures, has_profile: bool) -> None:
    changes = records.changes(recorded, measurement.figures)
    cells = [
        f"{key} {value:,}" + (f" ({changes[key]:+.1%})" if changes.get(key) else "")
        for key, value in measurement.figures.items()
    ]
    print(f"{name}: {'; '.join(cells)}", flush=True)
    for symbol, time in measurement.profile.most_common(_PROFILE_LINES if has_profile else 0):
        print(f"{time:>14,}  {symbol}")


if __name__ == "__main__":
    sys.exit(main())
