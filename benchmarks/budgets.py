"""Plot a model's time on a Cortex-M4 against its RAM budget, from the smallest that works upward. Needs matplotlib."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from onnx2c import compile_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with model.onnx and its data sets")
    parser.add_argument("--referee", type=Path, required=True, help="the folder that holds judge")
    parser.add_argument("-o", "--output", type=Path, required=True, help="an .svg or .png file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        least, most = (
            compile_model(options.model / "model.onnx", folder, cpu="cortex-m4", optimize=goal)["ram_bytes"]
            for goal in ("ram", "speed")
        )
    budgets = np.geomspace(least, 1.1 * most, 16).round().astype(int)
    results = []
    for budget in budgets:
        judge = [sys.executable, options.referee / "judge", options.model, "--cpu=m4", f"--flags=--ram {budget}"]
        results.append(json.loads(subprocess.check_output(judge).splitlines()[0]))
        print(budget, *(results[-1][key] for key in ("ram", "m4_cycles", "m4_cycles_5ws")), flush=True)

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "onnx2c"}
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for key, label in ("m4_cycles_5ws", "flash with five wait states"), ("m4_cycles", "no wait states"):
        axes.step(budgets / 1024, [result[key] / 1e6 for result in results], ".-", where="post", label=label)
    axes.set(title=options.model.name, xlabel="--ram, KiB", ylabel="estimated cycles, millions", ylim=(0, None))
    axes.legend(loc="lower right")
    figure.savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
