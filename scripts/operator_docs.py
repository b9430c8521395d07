"""Write docs/reference/operators.md from the registry: `python scripts/operator_docs.py`."""

from __future__ import annotations

import inspect
import textwrap
from collections import defaultdict
from pathlib import Path

import onnx

import onnx2c.frontend.tflite.ops  # noqa: F401  (these fill the registries)
from onnx2c.frontend.load.old_opsets import OLDEST_OPSET
from onnx2c.frontend.ops import qonnx
from onnx2c.frontend.tflite.integer_cell import DOMAIN
from onnx2c.frontend.tflite.registry import BUILTINS, CUSTOM
from onnx2c.frontend.trace.registry import OPERATORS, REFUSED

PAGE = Path(__file__).resolve().parents[1] / "docs/reference/operators.md"

_HEAD = """\
# Operators

<!-- Written by scripts/operator_docs.py. A limit is the docstring of the operator's definition. -->

onnx2c takes opsets {oldest} to {newest} of `ai.onnx`, each with its own semantics. Older ones go through ONNX's
converter. A model is judged by the operators that its outputs need, not by the domains that it imports. Model-local
functions are inlined. An attribute that is not implemented is refused by name.

- Inputs and outputs of a model are tensors. Sequences and optionals may stand inside it.
- Floats of 16 bits or fewer are storage types: arithmetic on them is done in float.
- Complex types are refused.
- Where the specification is silent, results follow ONNX Runtime with its optimisations off.
- An operator marked † is compiled from its function body in ONNX.

A `.tflite` file has [operators of its own](#tensorflow-lite).
"""
_TFLITE = """\
## TensorFlow Lite

These are the operators of TensorFlow Lite Micro, and those that the converters of TensorFlow and PyTorch write for
LiteRT. They take floats, integers, and int8, uint8 and 16-bit activations, with fused activations and a scale for each
channel of the weights. Weights may have 4 bits, or be sparse. Each operator becomes a few ONNX nodes while the file is
loaded, and those are what `onnx2c inspect` and messages name. Axes and permutations must be constants. Complex numbers
and tensor lists may stand inside a model. Strings and blockwise weights are refused.

{names}

The others are refused. Among them are those for random numbers, hash tables and text, the `Flex` operators apart from
tensor lists, and TensorFlow Lite Micro's `CIRCULAR_BUFFER` and `TFLM_DECODE`.

LiteRT has no sound kernel for the `Signal` operators, an SVDF with 8-bit state, or an integer LSTM with 16-bit
activations or a cell scale outside 2⁻¹⁵ to 2⁻⁹. Those follow TensorFlow Lite Micro. `onnx2c verify` cannot check a
model that has them, tensor lists or `LOCAL_RESPONSE_NORMALIZATION`.
"""


def page() -> str:
    schemas = {(schema.domain, schema.name): schema for schema in onnx.defs.get_all_schemas()}
    names: dict[str, list[str]] = defaultdict(list)
    limits: dict[str, list[str]] = defaultdict(list)
    refused: dict[str, list[str]] = defaultdict(list)
    for key in sorted({*schemas, *OPERATORS, *REFUSED}):
        domain, name = key
        if domain == DOMAIN or domain in qonnx.DOMAINS[1:]:
            continue
        if key in REFUSED or not (key in OPERATORS or _has_body(schemas[key])):
            refused[REFUSED.get(key, "it is not implemented")].append(name)
            continue
        names[domain or "ai.onnx"].append(name + "†" * (key not in OPERATORS))
        if limit := _limit(key):
            limits[limit].append(name)
    sections = [_HEAD.format(oldest=OLDEST_OPSET, newest=onnx.defs.onnx_opset_version())]
    sections += [f"## {domain}\n\n{textwrap.fill(', '.join(listed), 120)}\n" for domain, listed in names.items()]
    return "\n".join(
        [*sections, _table("## Limits", "limit", limits), _table("## Refused", "reason", refused), *_tflite()]
    )


def _tflite() -> list[str]:
    definitions = dict(sorted(BUILTINS.items())) | dict(sorted(CUSTOM.items()))
    limits: dict[str, list[str]] = defaultdict(list)
    for name, function in definitions.items():
        if inspect.isfunction(function) and function.__doc__:
            limits[" ".join(function.__doc__.split())].append(name)
    return [
        _TFLITE.format(names=textwrap.fill(", ".join(definitions), 120)),
        _table("### Their limits", "limit", limits),
    ]


def _has_body(schema: onnx.defs.OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def _limit(key: tuple[str, str]) -> str:
    functions = [version.function for version in OPERATORS.get(key, [])]
    own = [f for f in functions if inspect.isfunction(f) and f.__module__.startswith("onnx2c.")]
    return " ".join(dict.fromkeys(" ".join(f.__doc__.split()) for f in own if f.__doc__))


def _table(title: str, column: str, operators: dict[str, list[str]]) -> str:
    rows = "".join(f"| {', '.join(dict.fromkeys(names))} | {text} |\n" for text, names in operators.items())
    return f"{title}\n\n| operator | {column} |\n| --- | --- |\n{rows}"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
