"""Plot a model's time on a Cortex-M4 against its RAM budget, from the smallest that works upward. Needs matplotlib."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.measure import figures_of
from onnx2c import compile_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an .onnx or .tflite file with one input")
    parser.add_argument("-o", "--output", type=Path, required=True, help="an .svg or .png file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        least, most = (
            compile_model(options.model, folder, cpu="cortex-m4", optimize=goal)["ram_bytes"]
            for goal in ("ram", "speed")
        )
    budgets = np.geomspace(least, 1.1 * most, 16).round().astype(int)
    results = []
    for budget in budgets:
        figures = figures_of(options.model, ram=budget)
        results.append({"fast": figures["cycles"], "slowed": figures["cycles_with_wait_states"]})
        print(budget, figures["ram"], *results[-1].values(), flush=True)

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "onnx2c"}
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    for key, label in ("slowed", "flash with five wait states"), ("fast", "no wait states"):
        axes.step(budgets / 1024, [result[key] / 1e6 for result in results], ".-", where="post", label=label)
    axes.set(title=options.model.stem, xlabel="--ram, KiB", ylabel="estimated cycles, millions", ylim=(0, None))
    axes.legend(loc="lower right")
    figure.savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
