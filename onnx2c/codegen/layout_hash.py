"""Hashes of the code that reads a weights file. What the model calls its nodes does not count."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from typing import Any

from onnx2c.codegen.hooks import numbered_layers
from onnx2c.codegen.owners import Owners
from onnx2c.codegen.unit import TranslationUnit
from onnx2c.planner.plan import Plan

_COMMENT_OR_NAME = re.compile(r"/\*.*?\*/|\b[A-Za-z_]\w*")
_LAYER_NAME = re.compile(r'(?m)^    case \d+: return ".*$')


class LayoutHasher:
    def __init__(self, unit: TranslationUnit) -> None:
        assert unit.file
        self._definitions = [*unit.functions, *unit.constants]
        self._named_after_nodes = {*unit.file.names, *(constant.name for constant in unit.constants)}

    def of_all(self, *texts: str) -> str:
        return self._hash([*(definition.text for definition in self._definitions), *texts])

    def layers(self, plan: Plan) -> list[dict[str, Any]]:
        """So that a later model that does not fit can be told where it differs."""
        texts: dict[str, list[str]] = {}
        for definition in self._definitions:
            for user in definition.users if len(definition.users) == 1 else ():
                texts.setdefault(user, []).append(definition.text)
        owners = Owners(plan)
        return [
            {
                "operator": layer.node.origin.operator,
                "name": layer.node.origin.name,
                "result": layer.node.result.describe(),
                "code": self._hash(texts.get(owners.of([layer.node]).nodes[0], [])),
            }
            for layer in numbered_layers(plan)
        ]

    def _hash(self, texts: Iterable[str]) -> str:
        numbers: dict[str, int] = {}

        def plain(found: re.Match[str]) -> str:
            if found[0] in self._named_after_nodes:
                return f"${numbers.setdefault(found[0], len(numbers))}"
            return "" if found[0].startswith("/*") else found[0]

        text = _COMMENT_OR_NAME.sub(plain, _LAYER_NAME.sub("", "\n".join(texts)))
        return hashlib.sha256(text.encode()).hexdigest()[:16]
