"""Print speed, RAM and flash for a folder of models, beside the figures recorded for other systems."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="a model's folder, or a folder of them")
    parser.add_argument("--referee", type=Path, required=True, help="the folder that holds judge and peers.json")
    parser.add_argument("--cpu", choices=["m0", "m3", "m4", "m7", "m55"], default="m4")
    parser.add_argument("--flags", default="", help="for onnx2c compile, as --flags='--optimize ram'")
    parser.add_argument("--cflags", default="", help="for the C compiler, as --cflags=-Os")
    options = parser.parse_args()
    judge, table = options.referee / "judge", options.referee / "peers.json"
    if not (judge.is_file() and table.is_file()):
        parser.error(f"{options.referee} does not hold both judge and peers.json")
    peers = json.loads(table.read_text("utf-8"))["models"]

    keys = ["m4_cycles" if options.cpu == "m4" else "instructions", "ram", "flash"]
    ratios: dict[str, list[list[float]]] = defaultdict(list)
    command = [
        sys.executable,
        judge,
        *options.models,
        *(f"--{n}={vars(options)[n]}" for n in ("cpu", "flags", "cflags")),
    ]
    print_row("model", "system", [f"{key.removeprefix('m4_'):>13}{'':8}" for key in keys])
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as judging:
        for ours in map(json.loads, judging.stdout or ()):
            if ours.get("verdict") == "ok":
                for peer, gains in print_model(ours, peers.get(ours["model"], {}).get(options.cpu, {}), keys).items():
                    ratios[peer].append(gains)
            elif "verdict" in ours:
                print(f"{ours['model']:28}{ours['verdict']}: {ours['why']}")
    for peer, rows in ratios.items():
        means = map(statistics.geometric_mean, zip(*rows, strict=True))
        print_row(f"geometric mean of {len(rows)}", peer, [f"{mean:20.2f}x" for mean in means])
    print("A ratio is the other system's figure over onnx2c's. Cycles are estimated on QEMU, not measured on silicon.")
    return judging.returncode


def print_model(ours: dict[str, Any], peers: dict[str, dict[str, int]], keys: list[str]) -> dict[str, list[float]]:
    """Returns each peer's ratios."""
    ratios = {peer: [theirs[key] / ours[key] for key in keys] for peer, theirs in peers.items()}
    print_row(ours["model"], "onnx2c", [f"{ours[key]:13,}{'':8}" for key in keys])
    for peer, theirs in peers.items():
        print_row("", peer, [f"{theirs[key]:13,}{ratio:7.2f}x" for key, ratio in zip(keys, ratios[peer], strict=True)])
    return ratios


def print_row(model: str, system: str, cells: list[str]) -> None:
    print(f"{model:28}{system:17}{''.join(cells)}".rstrip(), flush=True)


if __name__ == "__main__":
    sys.exit(main())
