"""int8 kernels for the DSP extension of the Cortex-M4, M7 and M33, as generated assembly."""

from __future__ import annotations

from collections.abc import Iterable

from onnx2c.ir.dims import upper
from onnx2c.ir.layers import Add, ChannelSum, Conv, Layer, Pool
from onnx2c.kernels.dsp import add, conv, depthwise, pool, shared, winograd
from onnx2c.kernels.kernel import Kernel
from onnx2c.target.cpu import Cpu, Feature


def kernels(layer: Layer, cpu: Cpu) -> list[Kernel]:
    if not (cpu.has(Feature.DSP) and layer.is_integer):
        return []
    generated = _best(list(_variants(layer)), upper(layer.result.shape[1])) if _has_constant_rows(layer) else []
    if isinstance(layer, Conv) and layer.requantization:
        return [*generated, *shared.kernels(layer, layer.requantization)]
    return generated


def _has_constant_rows(layer: Layer) -> bool:
    """The code is written for the exact length of a row, and for its padding."""
    extents = (*layer.source.shape[2:], *layer.result.shape[2:])
    before = layer.columns.before if isinstance(layer, Conv | Pool) else 0
    return isinstance(before, int) and all(isinstance(extent, int) and extent > 0 for extent in extents)


def _variants(layer: Layer) -> Iterable[Kernel]:
    if isinstance(layer, Conv) and layer.requantization:
        if layer.is_depthwise:
            return depthwise.kernels(layer, layer.requantization)
        if layer.groups == 1:
            return (*conv.kernels(layer, layer.requantization), *winograd.kernels(layer, layer.requantization))
    if isinstance(layer, Pool):
        return pool.kernels(layer)
    if isinstance(layer, ChannelSum):
        return pool.channel_sums(layer)
    return add.kernels(layer) if isinstance(layer, Add) else []


def _best(variants: list[Kernel], height: int) -> list[Kernel]:
    """Leave out each variant that another matches or beats in every respect."""

    def costs(kernel: Kernel) -> tuple[float, ...]:
        bands, rest = divmod(max(height, 1), kernel.band)
        cycles = bands * kernel.cycles(kernel.band) + (kernel.cycles(rest) if rest else 0)
        flash = kernel.code_bytes + kernel.weight_bytes
        return cycles, flash, kernel.scratch_bytes, kernel.band, not kernel.in_place, kernel.needs_flash_budget

    kept: dict[Kernel, tuple[float, ...]] = {}
    for kernel in sorted(variants, key=costs):
        own = costs(kernel)
        if not any(all(a <= b for a, b in zip(other, own, strict=True)) for other in kept.values()):
            kept[kernel] = own
    return list(kept)
