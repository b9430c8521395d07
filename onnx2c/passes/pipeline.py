"""The passes, in order."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from onnx2c.ir.nodes import Graph
from onnx2c.ir.program import Program
from onnx2c.ir.uses import with_bodies
from onnx2c.passes.channels import drop_idle_channels
from onnx2c.passes.epilogues import fold_epilogues
from onnx2c.passes.flatten import fold_shuffles
from onnx2c.passes.fusion import fuse, fuse_up_to_quantization
from onnx2c.passes.integer_layers import make_integer_layers
from onnx2c.passes.integer_maps import make_integer_maps
from onnx2c.passes.layout import settle_layout
from onnx2c.passes.pauses import cut_dense_layers
from onnx2c.passes.port_scales import port_scales
from onnx2c.passes.prune import prune
from onnx2c.passes.windows import drop_cropped_rows, fold_padding, stand_signals_upright

Pass = Callable[[Graph], Graph]


def _in_every_graph(rewrite: Pass) -> Pass:
    def everywhere(graph: Graph) -> Graph:
        return rewrite(Graph(tuple(with_bodies(node, everywhere) for node in graph.nodes), graph.results))

    return everywhere


PASSES: tuple[Pass, ...] = (
    _in_every_graph(fold_epilogues),
    _in_every_graph(drop_cropped_rows),
    _in_every_graph(fold_epilogues),
    _in_every_graph(make_integer_layers),
    settle_layout,
    _in_every_graph(fuse_up_to_quantization),
    _in_every_graph(make_integer_maps),
    settle_layout,
    _in_every_graph(fold_epilogues),
    _in_every_graph(fuse),
    _in_every_graph(fold_padding),
    settle_layout,
    _in_every_graph(fuse),
    _in_every_graph(fold_shuffles),
    prune,
    _in_every_graph(stand_signals_upright),
    _in_every_graph(drop_idle_channels),
    prune,
)


def optimize(program: Program, step: int | None = None) -> Program:
    """`step` is the most multiply-adds that should run without a pause."""
    graph = settle_layout(prune(program.graph))
    scales = port_scales(dataclasses.replace(program, graph=graph))
    for rewrite in PASSES:
        graph = rewrite(graph)
    if step is not None:
        graph = _in_every_graph(lambda inner: cut_dense_layers(inner, step))(graph)
    return dataclasses.replace(program, graph=graph, quantization=scales)
