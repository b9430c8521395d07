"""The errors that docs/reference/accuracy.md states. Run this file as a script to measure them on more inputs."""

import ctypes
import platform
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from onnx2c.codegen.source import c_source
from onnx2c.codegen.unit import TranslationUnit
from onnx2c.ir.operations import OPERATIONS

ULPS = {"exp": 1.5, "sigmoid": 3, "tanh": 2, "erf": 2.5, "log": 2.5}
EDGES = [0.0, 1e-45, 1e-38, 1, 4, 4.03125, 8.125, 10, 17.5, 87, 88.72283, 88.72284, 103.9, 104, 3.4e38, np.inf, np.nan]


def build(folder, fused):
    unit = TranslationUnit("net")
    loops = [
        f"void all_{name}(float *x, int n) {{ while (n--) x[n] = {unit.helper(f'{name}_f32')}(x[n]); }}"
        for name in ULPS
    ]
    (folder / "all.c").write_text(c_source(unit, tail="\n".join(loops)))
    rounding = ["-ffp-contract=fast", "-march=native"] if fused else ["-ffp-contract=off"]
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wdouble-promotion", "-Werror"]
    subprocess.run(
        ["gcc", *strict, *rounding, "-O2", "-shared", "-fPIC", "all.c", "-o", "all.so"], cwd=folder, check=True
    )
    return ctypes.CDLL(str(folder / "all.so"))


def both(library, name, x):
    got = x.copy()
    library[f"all_{name}"](got.ctypes.data_as(ctypes.c_void_p), got.size)
    with np.errstate(all="ignore"):
        return got, OPERATIONS[name](x.astype(np.float64))


def worst_ulps(library, name, x):
    got, exact = both(library, name, x)
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~is_finite], rounded[~is_finite])
    return (abs(got[is_finite] - exact[is_finite]) / np.spacing(abs(rounded[is_finite]))).max()


def every(step):
    return np.arange(0, 2**32, step).astype(np.uint32).view(np.float32)


@pytest.fixture(scope="module", params=[False, True], ids=["separate", "fused"])
def library(request, tmp_path_factory):
    return build(tmp_path_factory.mktemp("transcendental"), request.param)


@pytest.mark.parametrize("name", ULPS)
def test_error_is_within_the_stated_bound(library, name):
    edges = np.float32(EDGES)
    near = np.concatenate([edges, np.nextafter(edges, np.float32(0)), np.nextafter(edges, np.float32(np.inf))])
    x = np.concatenate([near, -near, every(20011), np.linspace(-12, 12, 100_000, dtype=np.float32)])
    assert worst_ulps(library, name, x) <= ULPS[name]


@pytest.mark.parametrize("name", ULPS)
def test_zeros_and_infinities_are_exact(library, name):
    got, exact = both(library, name, np.float32([0.0, -0.0, np.inf, -np.inf]))
    # The sign of a NaN depends on the host's CPU, but that of a zero does not.
    is_number = ~np.isnan(exact)
    np.testing.assert_array_equal(got, exact.astype(np.float32))
    np.testing.assert_array_equal(np.signbit(got[is_number]), np.signbit(exact[is_number]))


if __name__ == "__main__":
    for is_fused in (False, True):
        with tempfile.TemporaryDirectory() as scratch:
            built = build(Path(scratch), is_fused)
            errors = {name: round(float(worst_ulps(built, name, every(251))), 2) for name in ULPS}
            print(platform.machine(), "fused" if is_fused else "separate", errors)
