"""Run ONNX's node tests as C on the host, under the sanitizers.

It fails if a test that passing.txt lists does not pass, or if any test crashes.
"""

import argparse
import os
import re
import sys
import tempfile
import traceback
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from onnx2c.compiler import translate
from onnx2c.errors import CompileError
from onnx2c.options import Options
from onnx2c.verify.executable import Executable, Request

PASSING = Path(__file__).with_name("passing.txt")
FLAGS = ["-std=c99", "-O1", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# The tests state one tolerance for every type, which is less than a step of these.
LEAST_RTOL = {"bfloat16": 2**-6, "float16": 2**-9}


def verdict_of(model, data_sets, rtol, atol):
    """One of "ok", "refused", "wrong" and "crashed", and the reason."""
    data_sets = [(arrays(inputs), arrays(outputs)) for inputs, outputs in data_sets]
    try:
        try:
            compilation = translate(model, Options.parse(default_max=64, dim=bounds_of(model, data_sets)))
        except CompileError as error:
            return "refused", str(error)
        with tempfile.TemporaryDirectory() as folder:
            executable = Executable(compilation, Path(folder), None, FLAGS, "gcc")
            outcomes = executable.run([Request(inputs) for inputs, _ in data_sets])
    except Exception:
        return "crashed", traceback.format_exc()
    for outcome, (_, outputs) in zip(outcomes, data_sets, strict=True):
        if outcome.status != "OK":
            return "crashed", f"the run ended with {outcome.status}"
        for number, (got, expected) in enumerate(zip(outcome.outputs, outputs, strict=True)):
            if not agrees(got, np.asarray(expected), rtol, max(atol, 1e-6)):
                return "wrong", f"output {number} differs"
    return "ok", ""


def arrays(values):
    return [numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]


def bounds_of(model, data_sets):
    """The least and the greatest size that the data gives each variable dimension."""
    constants = {tensor.name for tensor in model.graph.initializer}
    ports = [port for port in model.graph.input if port.name not in constants]
    sizes = defaultdict(list)
    for inputs, _ in data_sets:
        for port, value in zip(ports, inputs, strict=False):
            pairs = zip(port.type.tensor_type.shape.dim, getattr(value, "shape", ()), strict=False)
            for axis, (dim, size) in enumerate(pairs):
                if not dim.HasField("dim_value") or dim.dim_value < 0:
                    sizes[dim.dim_param or f"{port.name}_{axis}"].append(size)
    return {name: (min(seen), max(seen)) for name, seen in sizes.items()}


def agrees(got, expected, rtol, atol):
    if expected.dtype.kind == "U":
        expected = expected.astype(object)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return False
    if "float" not in expected.dtype.name:
        return np.array_equal(got, expected)
    rtol = max(rtol, LEAST_RTOL.get(expected.dtype.name, 0))
    return np.allclose(got.astype(float), expected.astype(float), rtol, atol, equal_nan=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the tests whose names hold this expression")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes (default: one for each core)")
    arguments = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        tests = [test for test in load_model_tests(kind="node") if re.search(arguments.pattern, test.name)]
    listed = {name for name in PASSING.read_text().split() if re.search(arguments.pattern, name)}
    if not tests or not (listed or arguments.pattern):
        parser.error("there are no such tests, or passing.txt is empty")

    failures = [f"{name} is listed, but onnx has no such test" for name in listed - {test.name for test in tests}]
    counts = Counter()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        futures = [pool.submit(verdict_of, test.model, test.data_sets, test.rtol, test.atol) for test in tests]
        for test, future in zip(tests, futures, strict=True):
            verdict, reason = future.result()
            counts[verdict] += 1
            if verdict == "crashed" or (verdict != "ok" and test.name in listed):
                failures.append(f"{test.name}: {verdict}: {reason}")
            elif test.name not in listed:
                print(f"{test.name}: {verdict}: {reason or 'add it to passing.txt'}", flush=True)
    for failure in failures:
        print(f"FAILED {failure}")
    print(f"{len(tests)} tests of onnx {onnx.__version__}:", ", ".join(f"{n} {v}" for v, n in counts.most_common()))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
