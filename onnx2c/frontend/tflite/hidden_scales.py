"""Give the hidden state of each integer LSTM the scale of its result.

The two hold the same values, but for a bidirectional layer the converter calibrates them apart. A kernel that writes
one set of levels to both then reads its own state back with the wrong scale.
"""

from __future__ import annotations

from dataclasses import replace

from onnx2c.frontend.tflite.file import File, TfliteOperator, TfliteSubgraph, TfliteTensor

_HIDDEN_STATE = 18  # its place among the inputs


def with_one_hidden_scale(file: File) -> File:
    return replace(file, subgraphs=tuple(map(_rescaled, file.subgraphs)))


def quantized_hidden_state(operator: TfliteOperator) -> TfliteTensor | None:
    """None unless the operator is an integer LSTM."""
    is_lstm = operator.name in ("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM")
    if not is_lstm or len(operator.inputs) <= _HIDDEN_STATE or not operator.outputs:
        return None
    hidden = operator.inputs[_HIDDEN_STATE]
    return hidden if hidden and hidden.is_variable and hidden.scales and operator.outputs[0].scales else None


def _rescaled(graph: TfliteSubgraph) -> TfliteSubgraph:
    rescaled = {
        hidden: replace(hidden, scales=operator.outputs[0].scales)
        for operator in graph.operators
        if (hidden := quantized_hidden_state(operator)) and hidden not in graph.outputs
    }
    operators = (replace(op, inputs=tuple(t and rescaled.get(t, t) for t in op.inputs)) for op in graph.operators)
    return replace(graph, tensors=tuple(rescaled.get(t, t) for t in graph.tensors), operators=tuple(operators))
