"""Compare a .tflite file, as onnx2c computes it, with LiteRT."""

import numpy as np
from support import Built
from tflite_files import LiteRt

from onnx2c.compiler import optimized_program
from onnx2c.frontend.tflite.translation import translate
from onnx2c.ir.evaluate import run_program
from onnx2c.options import Options


def assert_close(got, expected, steps=1):
    assert [(a.dtype, a.shape) for a in got] == [(a.dtype, a.shape) for a in expected]
    for number, (a, b) in enumerate(zip(got, expected, strict=True)):
        if a.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, err_msg=f"output {number}")
        else:
            allowed = steps if a.dtype.kind != "b" and a.itemsize <= 2 else 0
            np.testing.assert_allclose(a.astype(float), b.astype(float), 0, allowed, err_msg=f"output {number}")


def evaluated(contents, inputs, **options):
    """The optimised program, in NumPy."""
    return run_program(optimized_program(translate(contents).model, Options.parse(**options)), inputs)


def check(contents, steps=1, inputs=None, **options):
    """One run in NumPy."""
    reference = LiteRt(contents)
    inputs = inputs or reference.random_inputs(np.random.default_rng(1))
    assert_close(evaluated(contents, inputs, **options), reference.run(inputs), steps)


def built(contents, folder, **options):
    (folder / "m.tflite").write_bytes(contents)
    return Built(folder / "m.tflite", folder, **options)


def check_runs(contents, folder, runs=20, steps=1, **options):
    """Consecutive runs of the C, beside a LiteRT that keeps its own state."""
    reference, random, program = LiteRt(contents), np.random.default_rng(1), built(contents, folder, **options)
    samples = [reference.random_inputs(random) for _ in range(runs)]
    for inputs, outcome in zip(samples, program.run(*samples), strict=True):
        expected = (LiteRt(contents) if options.get("stateless") else reference).run(inputs)
        assert_close(outcome.outputs[: len(expected)], expected, steps)
    return program
