"""Time follows the actual length: a model built for 1..128 frames and run at 16, against one pinned to 16.

Exits with 1 if the first takes more than 1.25 times the instructions of the second.
"""

from __future__ import annotations

import sys

import numpy as np
import onnx

from benchmarks.measure import figures_of

LIMIT, FRAMES, MOST_FRAMES = 1.25, 16, 128
FEATURES = 12

# Each is the nodes of a graph, and the shapes of their weights.
MODELS: dict[str, tuple[str, dict[str, tuple[int, ...]]]] = {
    "convolutions": (
        """
        signal = Transpose <perm = [0, 2, 1]> (x)
        first = Conv <pads = [1, 1]> (signal, w1)
        active = Relu (first)
        second = Conv <pads = [2, 2], dilations = [2]> (active, w2)
        joined = Add (second, active)
        y = GlobalAveragePool (joined)
        """,
        {"w1": (20, FEATURES, 3), "w2": (20, 20, 3)},
    ),
    "recurrent": (
        """
        steps = Transpose <perm = [1, 0, 2]> (x)
        states, y = GRU <hidden_size = 16> (steps, w, r)
        """,
        {"w": (1, 48, FEATURES), "r": (1, 48, 16)},
    ),
    "attention": (
        """
        q = MatMul (x, wq)
        k = MatMul (x, wk)
        v = MatMul (x, wv)
        keys = Transpose <perm = [0, 2, 1]> (k)
        scores = MatMul (q, keys)
        shares = Softmax (scores)
        y = MatMul (shares, v)
        """,
        dict.fromkeys(["wq", "wk", "wv"], (FEATURES, 16)),
    ),
}


def main() -> int:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1, FRAMES, FEATURES), np.float32)
    worst = 0.0
    print(f"{'model':14}{'pinned':>10}{'variable':>10}{'ratio':>7}")
    for name, (nodes, shapes) in MODELS.items():
        signature = f"{name} (float[1, frames, {FEATURES}] x) => (float[?, ?, ?] y)"
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {signature} {{{nodes}}}')
        for weights, shape in shapes.items():
            values = 0.2 * rng.standard_normal(shape, np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, weights))
        pinned, variable = (
            figures_of(model, x, dim={"frames": bounds})["instructions"] for bounds in (FRAMES, (1, MOST_FRAMES))
        )
        worst = max(worst, variable / pinned)
        print(f"{name:14}{pinned:10}{variable:10}{variable / pinned:7.2f}")
    print(f"The limit is {LIMIT}: {'exceeded' if worst > LIMIT else 'met'}.")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
