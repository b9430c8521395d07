"""A layer's lone parameters, as a kernel gets them: a known one as an integer, and any other as a place to load from.

Those places are the words just before the kernel's weights. The methods of `Scalar` take either form.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from onnx2c.ir.dtypes import INT32, limits
from onnx2c.ir.layers import Add, Conv, Layer, Requantization
from onnx2c.ir.parameter import Parameter, Parameterized


@dataclass(frozen=True)
class Setting:
    name: str
    distance: int  # in bytes, back from the weights

    def __str__(self) -> str:
        """In C, it is read into a variable of this name."""
        return self.name


Number: TypeAlias = int | Setting

ROUNDING, FACTOR = Setting("rounding", 4), Setting("factor", 8)  # a sum times the factor is that sum shifted left
PADDING = Setting("padding", 12)  # of a Conv
MULTIPLIER = Setting("multiplier", 12)  # of a product
FIRST, SECOND, BIAS, SHIFT = (Setting(name, 4 * n) for n, name in enumerate(("first", "second", "bias", "shift"), 1))


@dataclass(frozen=True)
class Settings:
    parameters: Mapping[Setting, Parameter]

    @classmethod
    def of(cls, layer: Layer) -> Settings:
        """The settings that lie before the weights of a layer's kernels."""
        if isinstance(layer, Add):
            first, second, bias = (layer.parameter(n, limits(INT32)) for n in (*layer.multipliers, layer.bias))
            # The least shift in the range is written into the code, and this is the rest.
            shift = layer.parameter(layer.shift, Add.SHIFTS) - layer.least_shift
            return cls({FIRST: first, SECOND: second, BIAS: bias, SHIFT: shift})
        if isinstance(layer, Conv):
            return cls.of_rule(layer, layer.requantization, {PADDING: layer.parameter(layer.padding)})
        return cls({})

    @classmethod
    def of_rule(
        cls, owner: Parameterized, rule: Requantization | None, others: Mapping[Setting, Parameter] | None = None
    ) -> Settings:
        rounding, factor = (rule.rounding, 2**rule.left) if rule else (0, 1)
        return cls({ROUNDING: owner.parameter(rounding), FACTOR: owner.parameter(factor), **(others or {})})

    def __getitem__(self, setting: Setting) -> Number:
        parameter = self.parameters[setting]
        return int(parameter.value) if parameter.is_known else setting

    @property
    def loaded(self) -> list[Setting]:
        return to_load(*map(self.__getitem__, self.parameters))

    @property
    def words(self) -> list[int]:
        """What must lie before the weights, in the order of the addresses."""
        in_order = sorted(self.loaded, key=lambda setting: -setting.distance)
        return [int(self.parameters[setting].value) for setting in in_order]


def to_load(*numbers: Number) -> list[Setting]:
    return [number for number in numbers if isinstance(number, Setting)]
