"""Time and memory of a compilation as a model grows tenfold, in nodes and in weights.

Each is measured in a process of its own, as CPU time and peak resident memory, less what the imports take.
"""

import multiprocessing
import resource
import time
from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx2c.compiler import translate
from onnx2c.options import Options


def _model(nodes: list[onnx.NodeProto], weights: dict[str, tuple[int, ...]], shape: list[int]) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    stored = [numpy_helper.from_array(random.normal(0, 0.1, size).astype("f"), name) for name, size in weights.items()]
    source = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, shape)
    result = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    return helper.make_model(helper.make_graph(nodes, "growth", [source], [result], stored))


def residual_blocks(count: int) -> onnx.ModelProto:
    """`count` nodes, in blocks of Conv, Relu, Conv, Add and Tanh."""
    nodes, weights = [], {}
    for k in range(count // 5):
        weights |= {f"v{k}": (8, 8, 3, 3), f"w{k}": (8, 8, 1, 1)}
        nodes += [
            helper.make_node("Conv", [f"x{k}", f"v{k}"], [f"a{k}"], pads=[1] * 4),
            helper.make_node("Relu", [f"a{k}"], [f"b{k}"]),
            helper.make_node("Conv", [f"b{k}", f"w{k}"], [f"c{k}"]),
            helper.make_node("Add", [f"c{k}", f"x{k}"], [f"d{k}"]),
            helper.make_node("Tanh", [f"d{k}"], [f"x{k + 1}"]),
        ]
    return _model(nodes, weights, [1, 8, 12, 12])


def dense_layer(count: int) -> onnx.ModelProto:
    """`count` weights."""
    return _model([helper.make_node("MatMul", ["x0", "w"], ["y"])], {"w": (500, count // 500)}, [1, 500])


def measure(make: Callable[[int], onnx.ModelProto], count: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    options = Options.parse(cpu="cortex-m4")
    at_rest = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model = make(count)
    start = time.process_time()
    translate(model, options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, (peak - at_rest) / 1024


if __name__ == "__main__":
    print(f"{'model':<22}{'seconds':>9}{'MB':>7}")
    for what, maker, size in ("nodes", residual_blocks, 500), ("weights", dense_layer, 200_000):
        for each in size, 10 * size:
            with multiprocessing.Pool(1) as pool:
                seconds, megabytes = pool.apply(measure, (maker, each))
            print(f"{f'{each:,} {what}':<22}{seconds:>9.2f}{megabytes:>7.0f}", flush=True)
