"""Cut a layer that has only one row into two smaller layers, which the kernels serve like any others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from onnx2c.ir import dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.layers import Attention, Conv, Layer, MatMul
from onnx2c.ir.layers.products import FEWEST_LINES, Matrices, Product
from onnx2c.ir.views import View
from onnx2c.kernels.choices import kernels_for
from onnx2c.kernels.kernel import Kernel
from onnx2c.planner.plan import Share, Stage
from onnx2c.planner.rows import RowNode
from onnx2c.target.cpu import Cpu

_CHANNEL_GRAIN = 16  # The second share's results then start as well aligned as the first's.


def shared_stages(rows: RowNode, cpu: Cpu) -> list[Stage]:
    """Both shares of a stage have kernels of one kind, so what suits the first suits the second."""
    stages = []
    for first, second, offset in _cuts(rows.node) if isinstance(rows.node, Layer) else ():
        seconds = sorted(kernels_for(second, cpu), key=lambda kernel: kernel.cycles(1), reverse=True)
        fastest = {(kernel.name, kernel.alignment): kernel for kernel in seconds}
        for kernel in kernels_for(first, cpu):
            if other := fastest.get((kernel.name, kernel.alignment)):
                shares = Share(first, kernel, 0), Share(second, other, offset)
                stages.append(Stage(rows, _together(kernel, other), 1, is_split=True, shares=shares))
    return stages


def _together(first: Kernel, second: Kernel) -> Kernel:
    """The figures by which the planner prices the pair."""
    shares_code = first.code_key is not None and first.code_key == second.code_key
    return replace(
        first,
        cycles=lambda count: max(first.cycles(count), second.cycles(count)),
        code_bytes=first.code_bytes + (0 if shares_code else second.code_bytes),
        weight_bytes=first.weight_bytes + second.weight_bytes,
        scratch_bytes=max(first.scratch_bytes, second.scratch_bytes),
        stack_bytes=max(first.stack_bytes, second.stack_bytes),
        in_place=False,
    )


def _cuts(layer: Layer) -> Iterator[tuple[Layer, Layer, int]]:
    """Pairs of layers, each with the element of the result at which the second's starts."""
    if isinstance(layer, Conv) and layer.result.shape[:3] == (1, 1, 1) and layer.groups == 1:
        middle = (layer.out_channels + _CHANNEL_GRAIN) // (2 * _CHANNEL_GRAIN) * _CHANNEL_GRAIN
        if 0 < middle < layer.out_channels:
            yield _filters(layer, slice(middle)), _filters(layer, slice(middle, None)), middle
    elif isinstance(layer, MatMul) or (isinstance(layer, Attention) and not layer.varying):
        product = (layer.product if isinstance(layer, MatMul) else layer.scores).sized()
        for axis, extent in enumerate((*product.batch, product.rows)):
            if extent >= (2 if axis < len(product.batch) else 2 * FEWEST_LINES):
                middle = (extent + 1) // 2
                yield _part(layer, axis, range(middle)), _part(layer, axis, range(middle, extent)), 0


def _filters(layer: Conv, chosen: slice) -> Conv:
    return layer.with_filters(chosen, View(layer.result.buffer, (1, 1, 1, len(layer.bias[chosen]))))


def _part(layer: MatMul | Attention, axis: int, along: range) -> Layer:
    """`axis` is one of the batch, or the one after those, which is the rows."""
    if isinstance(layer, MatMul):
        return replace(layer, product=_part_of_product(layer.product, axis, along))
    mask, hiding = layer.weighting.mask, layer.weighting.hiding
    if hiding and hiding.flags:
        hiding = replace(hiding, flags=_advanced(hiding.flags, axis, along.start))
    elif hiding and hiding.diagonal is not None and axis == len(layer.scores.batch):
        hiding = replace(hiding, diagonal=hiding.diagonal + along.start)
    return replace(
        layer,
        scores=_part_of_product(layer.scores, axis, along),
        weighting=replace(layer.weighting, mask=mask and _advanced(mask, axis, along.start), hiding=hiding),
        mix=_part_of_product(layer.mix, axis, along),
    )


def _part_of_product(product: Product[Dim], axis: int, along: range) -> Product[Dim]:
    *batch, rows = (len(along) if k == axis else extent for k, extent in enumerate((*product.batch, product.rows)))
    return replace(
        product,
        batch=tuple(batch),
        rows=rows,
        left=_advanced(product.left, axis, along.start),
        right=_advanced(product.right, axis, along.start) if axis < len(batch) else product.right,
        out=_advanced(product.out, axis, along.start),
    )


def _advanced(matrices: Matrices[Dim], axis: int, count: int) -> Matrices[Dim]:
    step = dims.upper((*matrices.batch_steps, matrices.row_step)[axis])
    return replace(matrices, start=matrices.start + count * step)
