"""What a model's code means, whatever its parts are called. Sharing and the layout hash both follow from that."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from onnx2c.codegen.hooks import numbered_layers
from onnx2c.codegen.owners import Owners
from onnx2c.codegen.unit import Owner, TranslationUnit
from onnx2c.emit.definitions import CFunction, FlashArray, FunctionKind
from onnx2c.planner.plan import Plan

_LEAST_SHARED_BYTES = 64  # the compiler folds a smaller constant into the code, if it can see it
_LAYOUT_DIGITS = 16


class DigestUnit(TranslationUnit):
    """A unit that is never printed, in which the name of each definition is the digest of its record.

    A body holds the names of its callees and constants, so its digest covers all that it reaches, and no node's name.
    """

    def _name(self, label: str, meaning: Hashable) -> str:
        return f"x{_digest(meaning)}"

    def comments(self, owner: Owner) -> list[str]:
        return []

    def layout_hash(self, facts: object) -> str:
        """The hash of the public functions, and of what else a weights file must agree with."""
        functions = (each for each in self.definitions if isinstance(each, CFunction))
        public = [function.name for function in functions if function.kind is FunctionKind.PUBLIC]
        return _digest((public, facts))[:_LAYOUT_DIGITS]

    def layers(self, plan: Plan) -> list[dict[str, Any]]:
        """A hash of each layer's own code, so that a later model that does not fit can be told where it differs."""
        own: dict[str, list[str]] = defaultdict(list)
        for definition in self.definitions:
            if len(definition.users) == 1:
                own[next(iter(definition.users))].append(definition.name)
        owners = Owners(plan)
        return [
            {
                "operator": layer.node.origin.operator,
                "name": layer.node.origin.name,
                "result": layer.node.result.describe(),
                "code": _digest(own[owners.of([layer.node]).nodes[0]])[:_LAYOUT_DIGITS],
            }
            for layer in numbered_layers(plan)
        ]

    def inventory(self) -> dict[str, dict[str, Any]]:
        """By label, each constant and each function that is never inlined.

        It has the `bytes` of a constant, the `symbol` that other files can know it by, and a `digest` that is equal
        only for definitions that can stand in for each other, and are compiled under the same conditions.
        """
        found, on_target = {}, set(self.on_target())
        for definition, branches in self.reached().items():
            label, size = definition.label, 0
            symbol = self._shared(label)
            guard = [] if None in branches else sorted(filter(None, branches))
            digest: str | None = _digest((definition.name, guard))
            if isinstance(definition, FlashArray):
                size = definition.array.nbytes if definition in on_target else 0
                if definition.array.nbytes < _LEAST_SHARED_BYTES:
                    digest = None
            elif not isinstance(definition, CFunction):
                continue
            elif definition.kind is FunctionKind.ASSEMBLY:
                symbol = label  # it is global already
            elif definition.kind is not FunctionKind.APART:
                continue
            found[label] = {"bytes": size, "symbol": symbol, "digest": digest}
        return found

    def constant_entry(self, constant: FlashArray) -> dict[str, Any]:
        """As `inventory` would give it, for a constant of another unit that is always compiled."""
        meaning = constant.array.dtype.str, constant.array.tobytes(), constant.align
        return {"bytes": constant.array.nbytes, "symbol": self._shared(constant.label), "digest": _digest(meaning)}

    def _shared(self, label: str) -> str:
        return f"{self.prefix}_shared_{label}"


def _digest(meaning: object) -> str:
    return hashlib.sha256(repr(meaning).encode()).hexdigest()[:32]
