"""Write the model with each choice at its precision, in the QDQ form that ONNX Runtime's own quantiser writes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import numpy_helper

from onnx2c.frontend.onnx_graph import names_read, opsets_of
from onnx2c.frontend.ops.quantization import MICROSOFT
from onnx2c.ir.dtypes import FLOAT, INT8, INT32, UINT8, Array
from onnx2c.quantize import operators
from onnx2c.quantize.calibration import Range
from onnx2c.quantize.choices import Activations, Assignment, Choices, Precision, Weights
from onnx2c.quantize.folding import WIDE_OPSET, import_used_domains, unused_name
from onnx2c.quantize.layers import Layer
from onnx2c.quantize.network import Node, attribute
from onnx2c.quantize.patches import Patches
from onnx2c.quantize.rounding import Grid, activation_grid, levels_on, rounded_along, rounded_filters
from onnx2c.quantize.weights import LayerWeights


class Writer:
    """Every tensor keeps its name, for its value after rounding. An input has that under `rounded_name`."""

    def __init__(self, choices: Choices, patches: Mapping[str, Patches], method: str) -> None:
        self._choices, self._weights = choices, LayerWeights(patches)
        self._ranges = {group: _range(choices, group, method) for group in choices.activations}

    def model(self, assignment: Assignment) -> onnx.ModelProto:
        rounded = {choice: precision for choice, precision in assignment.items() if precision is not Precision.FLOAT}
        grids: dict[str, Grid] = {}
        for group in reversed(self._choices.activations):
            if group in rounded:
                concat = self.lender(group, assignment)
                lent = grids.get(concat.output[0]) if concat else None
                grids |= dict.fromkeys(group.tensors, lent or activation_grid(self._ranges[group], rounded[group]))
        return _Rewrite(self._choices, grids, self._weights).model(rounded)

    def lender(self, group: Activations, assignment: Assignment) -> Node | None:
        """The Concat whose scale the group takes. It would round to that anyway, and so need not."""
        concat = self._choices.concat_after(group)
        joined = self._choices.group_of.get(concat.output[0]) if concat else None
        return concat if joined and assignment.get(joined) is assignment[group] else None


def rounded_name(model: onnx.ModelProto, tensor: str) -> str:
    is_input = any(value.name == tensor for value in model.graph.input)
    renamed = f"{tensor}/rounded"
    return renamed if is_input and any(renamed in node.output for node in model.graph.node) else tensor


def _range(choices: Choices, group: Activations, method: str) -> Range:
    writer = choices.network.writer.get(group.tensors[0])
    if writer and writer.op_type == "Softmax":
        return Range(0, 1)
    # The first tensor holds the values of the rest, but for those that a Pad adds or that a state brings.
    ranges = [choices.statistics[name].range("minmax" if k else method) for k, name in enumerate(group.tensors)]
    first = choices.statistics[group.tensors[0]].range("minmax")
    ranges[1:] = [other for other in ranges[1:] if other.low < first.low or other.high > first.high]
    return Range(min(one.low for one in ranges), max(one.high for one in ranges))


class _Rewrite:
    def __init__(self, choices: Choices, grids: Mapping[str, Grid], weights: LayerWeights) -> None:
        self._choices, self._network, self._grids, self._weights = choices, choices.network, grids, weights
        self._nodes: list[Node] = []
        self._stored: list[onnx.TensorProto] = []
        self._taken = {*self._network.writer, *self._network.readers, *(node.name for node in self._network.nodes)}
        self._biases: dict[str, tuple[int, str]] = {}  # by the node that adds one: its place, and its new name
        self._opset = opsets_of(self._network.model).get("", WIDE_OPSET)

    def model(self, rounded: Assignment) -> onnx.ModelProto:
        network = self._network
        weights = {choice.node.name: choice for choice in rounded if isinstance(choice, Weights)}
        renamed = {name: self._name(name, "rounded") for name in network.inputs if name in self._grids}
        for name, result in renamed.items():
            self._round(name, name, result)
        for original in network.nodes:
            node = Node()
            node.CopyFrom(original)
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [self._name(name, "exact") if name in self._grids else name for name in node.output]
            if choice := weights.get(node.name):
                self._round_weights(node, choice, rounded[choice])
            if node.name in self._biases:
                place, name = self._biases[node.name]
                node.input[place : place + 1] = [name]
            self._nodes.append(node)
            for exact, name in zip(node.output, original.output, strict=True):
                if exact != name:
                    self._round(name, exact, name)
        return self._assembled()

    def _assembled(self) -> onnx.ModelProto:
        model, original = onnx.ModelProto(), self._network.model
        model.CopyFrom(original)
        used = {*self._network.outputs, *(name for node in self._nodes for name in names_read(node))}
        del model.graph.node[:], model.graph.initializer[:]
        model.graph.node.extend(self._nodes)
        model.graph.initializer.extend(t for t in (*original.graph.initializer, *self._stored) if t.name in used)
        if "" not in opsets_of(model):
            model.opset_import.add(domain="", version=self._opset)
        import_used_domains(model)
        return model

    def _name(self, stem: str, role: str) -> str:
        return unused_name(f"{stem}/{role}", self._taken)

    def _constant(self, stem: str, role: str, array: Array) -> str:
        self._stored.append(numpy_helper.from_array(array, self._name(stem, role)))
        return self._stored[-1].name

    def _parameters(self, stem: str, grid: Grid) -> Iterator[str]:
        yield self._constant(stem, "scale", grid.scale)
        yield self._constant(stem, "zero_point", grid.zero_point)

    def _convert(self, operator: str, inputs: list[str], result: str, grid: Grid, axis: int | None = None) -> None:
        is_standard = self._opset >= WIDE_OPSET or grid.zero_point.dtype in (INT8, INT32)
        name, domain = self._name(result, operator), None if is_standard else MICROSOFT
        self._nodes.append(onnx.helper.make_node(operator, inputs, [result], name, domain=domain, axis=axis))

    def _round(self, tensor: str, exact: str, result: str) -> None:
        grid, levels = self._grids[tensor], self._name(tensor, "levels")
        parameters = list(self._parameters(tensor, grid))
        self._convert("QuantizeLinear", [exact, *parameters], levels, grid)
        self._convert("DequantizeLinear", [levels, *parameters], result, grid)

    def _dequantized(self, stem: str, levels: Array, grid: Grid, axis: int | None = None) -> str:
        inputs = [self._constant(stem, "levels", levels), *self._parameters(stem, grid)]
        self._convert("DequantizeLinear", inputs, result := self._name(stem, "rounded"), grid, axis)
        return result

    def _round_weights(self, node: Node, choice: Weights, precision: Precision) -> None:
        if layer := self._choices.layers.get(node.name):
            self._round_layer(node, layer, precision)
        elif node.op_type == "LSTM" and not attribute(node, "layout", 0):
            self._round_lstm(node)
        else:
            for place in choice.operands:
                name, values = node.input[place], self._network.constants[node.input[place]]
                if node.op_type in operators.RECURRENT:
                    node.input[place] = self._dequantized(name, *rounded_along(values, 1, precision), axis=1)
                else:
                    grid = activation_grid(Range(min(values.min(), 0), max(values.max(), 0)), precision)
                    node.input[place] = self._dequantized(name, levels_on(grid, values), grid)

    def _round_layer(self, node: Node, layer: Layer, precision: Precision) -> None:
        source = self._grids.get(layer.source)
        levels, grid, bias = self._weights.rounded(layer, precision, source)
        node.input[1] = self._dequantized(node.input[1], levels, grid, layer.filter_axis)
        if bias is None:
            return
        if source and layer.result in self._grids:
            sums = Grid(grid.scale * source.scale, np.zeros(len(bias), INT32))
            name = self._dequantized(f"{node.name}/bias", levels_on(sums, bias), sums, axis=0)
        else:
            name = self._constant(node.name, "bias", bias.astype(FLOAT))
        if layer.adder:
            self._biases[layer.adder.name] = int(layer.adder.input[0] == layer.tensors[0]), name
        else:
            self._biases[node.name] = 2, name

    def _round_lstm(self, node: Node) -> None:
        """The weights are unsigned, as ONNX Runtime's products with signed ones saturate on some x86 CPUs."""
        node.op_type, node.domain = "DynamicQuantizeLSTM", MICROSOFT
        kept = [given for given in node.attribute if given.name != "layout"]
        del node.attribute[:]
        node.attribute.extend(kept)
        node.input.extend([""] * (8 - len(node.input)))
        for place in 1, 2:
            name, values = node.input[place], self._network.constants[node.input[place]]
            levels, grid = rounded_filters(values, Precision.INT8)
            unsigned = levels.view(UINT8) ^ np.uint8(128)
            node.input[place] = self._constant(name, "levels", unsigned.transpose(0, 2, 1))
            scales = grid.scale.reshape(values.shape[:2])
            node.input.extend(self._parameters(name, Grid(scales, np.full(scales.shape, 128, UINT8))))
