"""Turn assembly functions into a Kernel."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import Array
from onnx2c.ir.layers import ChannelSum, Layer
from onnx2c.kernels.dsp.assembly import CODE_STALL_PER_BYTE, Function, Unfit
from onnx2c.kernels.dsp.requantize import clamp_function
from onnx2c.kernels.kernel import Kernel, Unit
from onnx2c.kernels.templates import render

PARAMETERS = "const int8_t *const *rows, void *out, const void *weights, void *scratch"
WRAPPER_STACK_BYTES = 48
WRAPPER_CODE_BYTES = 32
WRAPPER_CYCLES = 12

Plan = TypeVar("Plan")


@dataclass(frozen=True)
class Weights:
    size: int  # in bytes
    pack: Callable[[], Array]


def requirements(*, is_aligned: bool) -> str:
    """Layers of whole words ask for less, since Clang allows unaligned access on bare metal only when told to."""
    always = "defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP) && !defined(__ARM_BIG_ENDIAN)"
    return always if is_aligned else f"{always} && defined(__ARM_FEATURE_UNALIGNED)"


def those_that_fit(build: Callable[[Plan], Kernel], plans: Iterable[Plan]) -> Iterator[Kernel]:
    for plan in plans:
        try:
            yield build(plan)
        except Unfit:
            continue


def wrap(
    name: str,
    layer: Layer,
    functions: dict[int, Function],
    *,
    code_key: Hashable,
    taps: int = 1,
    weights: Weights | None = None,
    scratch_bytes: int = 0,
    in_place: bool = False,
    fills_missing_rows: bool = False,
) -> Kernel:
    """`functions` take PARAMETERS, and are keyed by the rows that they compute: 1, and perhaps a whole band. If there
    is only one for a band of several rows, it takes `count` as well.

    With `fills_missing_rows`, another row of the window stands in for each that is NULL.
    """
    band = max(functions)
    takes_count = 1 not in functions
    row_bytes = upper(layer.result.shape[2]) * layer.out_channels
    is_clamped = not isinstance(layer, ChannelSum) and (layer.low > -128 or layer.high < 127)
    clamp = clamp_function(row_bytes, int(max(layer.low, -128)), int(min(layer.high, 127))) if is_clamped else None
    parts = [*functions.values(), *filter(None, [clamp])]
    routines = {routine for part in parts for routine in part.routines}

    def write(unit: Unit) -> str:
        hint, parameters = name.split()[0], PARAMETERS + ", int32_t count" * takes_count
        return render(
            "dsp/wrapper.c.j2",
            functions={rows: code.define(unit, hint, parameters) for rows, code in functions.items()},
            clamp=clamp and clamp.define(unit, "clamp", "int8_t *row"),
            weights=unit.constant("weights", weights.pack()) if weights else "0",
            band=band,
            taps=taps,
            row_bytes=row_bytes,
            fills_missing_rows=fills_missing_rows,
        )

    def cycles(count: int) -> float:
        code, calls = (functions[band], 1) if count == band or takes_count else (functions[1], count)
        first_fetch = (code.size + sum(routine.size for routine in code.routines)) * CODE_STALL_PER_BYTE
        return first_fetch + calls * (code.cycles + WRAPPER_CYCLES) + (count * clamp.cycles if clamp else 0)

    return Kernel(
        f"dsp {name}",
        write,
        cycles,
        code_bytes=sum(part.size + WRAPPER_CODE_BYTES for part in parts) + sum(routine.size for routine in routines),
        weight_bytes=weights.size if weights else 0,
        band=band,
        scratch_bytes=scratch_bytes,
        stack_bytes=max(part.stack_bytes for part in parts) + WRAPPER_STACK_BYTES + 4 * taps * fills_missing_rows,
        in_place=in_place,
        requires=requirements(is_aligned=layer.channels % 4 == 0 and not (clamp and row_bytes % 4)),
        code_key=code_key,
    )
