"""Save networks of the benchmarks as ONNX files, to compile by hand or to build into firmware."""

from __future__ import annotations

import argparse
from pathlib import Path

import onnx

from benchmarks.networks import NETWORKS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.networks", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=NETWORKS, metavar="NETWORK")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        path = arguments.folder / f"{name}.onnx"
        onnx.save(NETWORKS[name].model(), path)
        print(path, *NETWORKS[name].flags())


if __name__ == "__main__":
    main()
