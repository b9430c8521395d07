"""The integer kernels of every instruction set, on QEMU."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from kernels import random_layers, rig

from onnx2c.ir.dims import Symbol
from onnx2c.ir.layers import Conv, Requantization, Window
from onnx2c.ir.views import View, new_view
from onnx2c.kernels.choices import kernels_for
from onnx2c.target.cpu import parse_cpu

FAMILIES = {
    "cortex-m0plus": "thumb1",
    "cortex-m3": "thumb2",
    "cortex-m55": "helium",
    "rv32imc": "rv32",
    "esp32+nomac16": "xtensa",
    "generic": "plain",
}
each_cpu = pytest.mark.parametrize("cpu", FAMILIES)
SAME = Window(3, before=1)


def check(cpu, layers, **how):
    return rig.check(cpu, layers, only=FAMILIES.get(cpu, "dsp"), board="rv32imc" if cpu == "generic" else cpu, **how)


def with_width(layer, width):
    def resized(view):
        return new_view(view.dtype, (*view.shape[:2], width, view.shape[3]))

    return replace(layer, **{name: resized(view) for name, view in vars(layer).items() if isinstance(view, View)})


def other_layers(rng, number):
    kinds = (random_layers.add, random_layers.pool, random_layers.channel_sum)
    return [kind(rng) for kind in kinds for _ in range(number)]


@each_cpu
def test_awkward_layers(cpu):
    rng = np.random.default_rng(1)
    names = check(cpu, random_layers.convolutions(rng, 42) + other_layers(rng, 6))
    assert {name.split()[1] for name in names} >= {"conv", "depthwise"}


@pytest.mark.parametrize("cpu", [*FAMILIES, "cortex-m4"])
def test_other_types_nibbles_and_groups(cpu):
    layers = random_layers.other_forms(np.random.default_rng(9), 35)
    check(cpu, layers)
    for layer in layers:
        tuned = kernels_for(layer, parse_cpu(cpu))[1:]
        assert [kernel for kernel in tuned if "shared" not in kernel.name], layer


@pytest.mark.parametrize("cpu", [*FAMILIES, "cortex-m4"])
def test_nibbles_stay_packed(cpu):
    layer = random_layers.pointwise(np.random.default_rng(0), channels=256, out_channels=16, size=(2, 4), weight_bits=4)
    layer = replace(layer, bias=np.zeros(16, np.int32), requantization=Requantization(np.full(16, 2**29), 5, 0, 3))
    own = [kernel for kernel in kernels_for(layer, parse_cpu(cpu)) if " conv " in kernel.name]
    assert own and max(kernel.weight_bytes for kernel in own) < 0.7 * layer.weights.size


@pytest.mark.parametrize("cpu", [*FAMILIES, "cortex-m4"])
def test_settings_that_come_from_a_weights_file(cpu):
    rng = np.random.default_rng(4)
    layers = [*random_layers.convolutions(rng, 10), *random_layers.other_forms(rng, 10), random_layers.add(rng)]
    extreme = random_layers.pointwise(rng, channels=510, out_channels=8, size=(1, 2))
    rule = Requantization(np.full(8, 2**17, np.int32), 1, 0, -3)
    layers.append(replace(extreme, weights=np.full_like(extreme.weights, -128), requantization=rule))
    layers = [replace(layer, bias=layer.bias % 999) if isinstance(layer, Conv) else layer for layer in layers]
    check(cpu, [replace(layer, is_replaceable=True) for layer in layers])


@each_cpu
def test_weights_with_a_zero_point(cpu):
    names = check(cpu, random_layers.with_zero_points(np.random.default_rng(8)))
    assert {name.split()[2][0] for name in names} >= {"1", "2"}


@each_cpu
def test_the_dilation_of_a_single_tap_means_nothing(cpu):
    layer = random_layers.conv(np.random.default_rng(1), size=(3, 5), rows=SAME, columns=Window(dilation=2))
    assert check(cpu, [layer])


@each_cpu
def test_layers_too_large_for_immediates_and_short_branches(cpu):
    rng = np.random.default_rng(2)
    layers = [
        *(random_layers.pointwise(rng, channels=depth, out_channels=5, size=(2, 3)) for depth in (160, 177, 289, 700)),
        random_layers.pointwise(rng, channels=4201, out_channels=3, size=(1, 2)),
        random_layers.pointwise(rng, channels=5, out_channels=4203, size=(1, 3)),
        random_layers.conv(rng, channels=150, out_channels=131, size=(2, 3), rows=SAME, columns=SAME),
        random_layers.conv(rng, channels=144, out_channels=4, size=(9, 1), rows=Window(5, 2, 2, 3), columns=Window()),
        random_layers.depthwise(rng, channels=1100, size=(2, 7), rows=SAME, columns=Window(3, 2, 1, 1)),
        random_layers.depthwise(rng, channels=130, size=(3, 17), rows=Window(7, before=3), columns=Window(7, before=3)),
        random_layers.depthwise(rng, channels=41, size=(35, 1), rows=Window(32), columns=Window()),
        random_layers.channel_sum(rng, channels=131),
        random_layers.pool(rng, channels=131),
    ]
    assert len(check(cpu, layers)) > len(layers)


@each_cpu
def test_requantisation_of_extreme_sums_and_multipliers(cpu):
    rng = np.random.default_rng(3)
    sums = [-(2**31) + 2**15, -(2**30), -65537, 65535, 2**30 + 32768, 2**31 - 2**15]
    multipliers = [0, 1, 0x7FFF, 0x8000, 0x8001, 0x3FFF7FFF, 0x3FFF8000, 2**30 - 1]
    bias, multipliers = (grid.ravel().astype(np.int32) for grid in np.meshgrid(sums, multipliers))
    layer = random_layers.pointwise(rng, channels=1, out_channels=len(bias), size=(3, 4))
    layers = [
        replace(layer, low=-128, high=127, bias=bias, requantization=Requantization(multipliers, shift, 0, zero_point))
        for shift, zero_point in ((1, 127), (9, -128), (22, -1))
    ]
    assert len(check(cpu, layers)) >= len(layers)


@each_cpu
@pytest.mark.parametrize(("compiler", "level"), [("gcc", "-O0"), ("gcc", "-Os"), ("clang", "-O2")])
def test_other_compilers_and_levels(cpu, compiler, level):
    if compiler == "clang" and not (shutil.which("clang") and cpu.startswith("cortex")):
        pytest.skip("the rig has Clang only for Arm")
    rng = np.random.default_rng(4)
    layers = random_layers.convolutions(rng, 12) + other_layers(rng, 2)
    assert check(cpu, layers, compiler=compiler, level=level)


def test_helium_add_and_pool_take_a_width_that_is_a_formula():
    rng, width = np.random.default_rng(5), Symbol("width", 1, 9)
    layers = [random_layers.add(rng), random_layers.pool(rng, rows=SAME, columns=SAME)]
    names = rig.check("cortex-m55", [with_width(layer, width) for layer in layers], only="helium")
    assert set(names) == {"helium add", "helium pool"}


@pytest.mark.parametrize("cpu", ["cortex-m3", "cortex-m4", "cortex-m55"])
def test_no_access_is_unaligned(cpu):
    rng = np.random.default_rng(7)
    layers = random_layers.convolutions(rng, 12) + random_layers.other_forms(rng, 7) + other_layers(rng, 3)
    # Newlib's prebuilt memcpy makes unaligned accesses of its own, and its memmove does not.
    flags = ["-mno-unaligned-access", "-Wl,--wrap=memcpy,--defsym=__wrap_memcpy=memmove"]
    assert check(cpu, layers, flags=flags)
