"""The CPU time of `onnx2c compile` on generated networks, alone or beside that of another installation."""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx

from benchmarks.networks import NETWORKS

_REPEATS = 3


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compile_time", description=__doc__)
    add = parser.add_argument
    add("--networks", nargs="+", choices=NETWORKS, default=["vww_int8"], metavar="NETWORK")
    add("--cores", nargs="+", default=["cortex-m4", "cortex-m0plus", "cortex-m55", "rv32imac"], metavar="CPU")
    add("--against", type=os.path.abspath, metavar="PYTHON", help="a Python that has another onnx2c installed")
    arguments = parser.parse_args()
    pythons = [sys.executable, arguments.against] if arguments.against else [sys.executable]

    print(f"{'':36}{'seconds':>9}" + (f"{'other':>9}{'ratio':>7}" if arguments.against else ""))
    with tempfile.TemporaryDirectory() as folder:
        _show("importing onnx alone", pythons, ["-c", "import onnx"], folder)
        for name in arguments.networks:
            onnx.save(NETWORKS[name].model(), Path(folder, "net.onnx"))
            for core in arguments.cores:
                words = ["-m", "onnx2c", "compile", "net.onnx", "--output=generated", f"--cpu={core}"]
                _show(f"{name} {core}", pythons, [*words, *NETWORKS[name].flags()], folder)


def _show(label: str, pythons: Sequence[str], words: Sequence[str], folder: str) -> None:
    """The Pythons take turns, so that a busy machine slows them alike. The best of each counts."""
    rounds = [[_cpu_seconds([python, *words], folder) for python in pythons] for _ in range(_REPEATS)]
    ours, *others = map(min, zip(*rounds, strict=True))
    print(f"{label:36}{ours:9.2f}", *(f"{other:8.2f}{ours / other:7.2f}" for other in others), flush=True)


def _cpu_seconds(command: Sequence[str], folder: str) -> float:
    # An installed package has its bytecode, so the first run may store that for the others.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    main()
