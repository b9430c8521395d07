"""The CPUs that `--cpu` names, and the features that kernels ask for."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from onnx2c.errors import UsageError, quoted


class Feature(enum.Flag):
    NONE = 0
    THUMB = enum.auto()
    THUMB2 = enum.auto()
    DSP = enum.auto()
    FPU = enum.auto()
    MVE = enum.auto()
    MVE_FLOAT = enum.auto()


@dataclass(frozen=True)
class Cpu:
    name: str
    features: Feature

    def has(self, feature: Feature) -> bool:
        return feature in self.features


_MAINLINE = Feature.THUMB | Feature.THUMB2
_DSP = _MAINLINE | Feature.DSP | Feature.FPU
_HELIUM = _DSP | Feature.MVE | Feature.MVE_FLOAT

CORES = {
    "generic": Feature.NONE,
    **dict.fromkeys(["cortex-m0", "cortex-m0plus", "cortex-m1", "cortex-m23"], Feature.THUMB),
    "cortex-m3": _MAINLINE,
    **dict.fromkeys(["cortex-m4", "cortex-m7", "cortex-m33", "cortex-m35p"], _DSP),
    **dict.fromkeys(["cortex-m52", "cortex-m55", "cortex-m85"], _HELIUM),
}

# GCC's modifiers, and what each takes away.
MODIFIERS = {
    "nodsp": Feature.DSP | Feature.MVE | Feature.MVE_FLOAT,
    "nofp": Feature.FPU | Feature.MVE_FLOAT,
    "nofp.dp": Feature.NONE,
    "nomve": Feature.MVE | Feature.MVE_FLOAT,
    "nomve.fp": Feature.MVE_FLOAT,
    "nopacbti": Feature.NONE,
}


def parse_cpu(text: str) -> Cpu:
    name = text.strip().lower().replace("cortex-m0+", "cortex-m0plus", text.strip().endswith("+"))
    core, *modifiers = name.split("+")
    if core not in CORES:
        raise UsageError(f"unknown CPU {quoted(text)}. Use one of: {', '.join(CORES)}.")
    features = CORES[core]
    for modifier in modifiers:
        if modifier not in MODIFIERS:
            known = ", ".join(f"+{known}" for known in MODIFIERS)
            raise UsageError(f"unknown CPU modifier in {quoted(text)}. Use any of: {known}.")
        features &= ~MODIFIERS[modifier]
    return Cpu(name, features)
