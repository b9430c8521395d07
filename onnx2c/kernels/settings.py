"""The numbers of a layer that assembly holds as immediates, unless a weights file may replace them.

Then they lie in the words just before the kernel's weights, and a routine copies those that it needs to its stack.
"""

from __future__ import annotations

from dataclasses import dataclass

from onnx2c.ir.layers import Add, Conv, Layer, Requantization


@dataclass(frozen=True)
class Setting:
    name: str
    distance: int  # in bytes, back from the weights


ROUNDING, FACTOR = Setting("rounding", 4), Setting("factor", 8)  # a sum times the factor is that sum shifted left
PADDING = Setting("padding", 12)  # of a Conv
MULTIPLIER = Setting("multiplier", 12)  # of a product
FIRST, SECOND, BIAS, SHIFT = (Setting(name, 4 * n) for n, name in enumerate(("first", "second", "bias", "shift"), 1))


def of_rule(rule: Requantization | None) -> dict[Setting, int]:
    return {ROUNDING: rule.rounding if rule else 0, FACTOR: 2**rule.left if rule else 1}


def settings_of(layer: Layer) -> dict[Setting, int]:
    """An Add's shift is less the one bit that narrowing takes."""
    if layer.is_replaceable and isinstance(layer, Add):
        return {FIRST: layer.multipliers[0], SECOND: layer.multipliers[1], BIAS: layer.bias, SHIFT: layer.shift - 1}
    if layer.is_replaceable and isinstance(layer, Conv):
        return of_rule(layer.requantization) | {PADDING: layer.padding}
    return {}


def words_of(settings: dict[Setting, int]) -> list[int]:
    """In the order of their addresses."""
    return [settings[setting] for setting in sorted(settings, key=lambda setting: -setting.distance)]
