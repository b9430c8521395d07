"""How long each kind of instruction takes on each core. Every estimate of time starts from these tables.

The figures are from Arm's technical reference manuals, and for the M7 and M55 from LLVM's pipeline models.
Those of the ESP32 are from the ESP32-S3's manual.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias, get_args

Kind: TypeAlias = Literal[
    "alu",
    "shifted",  # arithmetic on a shifted operand
    "multiply",
    "multiply_add",
    "long_multiply",
    "accumulate",  # a multiply-add into an accumulator, which is its first operand
    "divide",
    "simd",  # on the bytes or halves of a word
    "pack",
    "saturate",
    "load",
    "narrow_load",
    "store",
    "transfer",  # of a list of registers
    "branch",  # not taken
    "float",
    "float_multiply_add",
    "float_divide",
    "float_move",
    "float_compare",
    "float_load",
    "float_store",
    "vector_access",
    "vector_alu",
    "vector_narrow",
    "vector_multiply",
    "vector_float",
    "predicate",
]


class Cost(NamedTuple):
    cycles: int = 1  # before the next instruction can start
    latency: int = 1  # until its result can be used
    unit: str = ""  # the part of the core that it needs, where there is only one
    busy: int = 1  # cycles for which it holds that unit
    early: int = 0  # cycles by which it needs its operands sooner than others do
    late: int = 0  # cycles by which it can do without the total that it adds to
    issue: Literal["any", "first", "alone"] = "any"  # where it may stand in a pair, on a core that starts two at once


@dataclass(frozen=True, eq=False)
class Timing:
    name: str
    costs: Mapping[Kind, Cost]
    taken_branch: int  # cycles that it adds
    missed_branch: int = 0  # cycles that the last pass of a loop adds, where branches are predicted
    is_dual_issue: bool = False
    retires_in_order: bool = False  # a quick result waits behind a slow one
    overlaps_loads: bool = False  # a load that follows a load takes one cycle
    transfer_words: int = 1  # that a list of registers moves in a cycle
    compiled: float = 1.0  # the cycles of compiled C over the sum of its instructions' own, for stalls and pairing
    # What flash with five wait states adds, behind a cache such as an STM32F4's. Faster cores have large caches.
    cache_bytes: int = 1024
    stall_per_code_byte: float = 0.0
    stall_per_weight_byte: float = 0.0


def _costs(**given: Cost) -> dict[Kind, Cost]:
    return {kind: given.get(kind, Cost()) for kind in get_args(Kind)}


def _all(cost: Cost, *kinds: Kind) -> dict[str, Cost]:
    return dict.fromkeys(kinds, cost)


CORTEX_M0 = Timing(
    "Cortex-M0+",
    _costs(**_all(Cost(2), "load", "narrow_load", "store", "multiply_add"), long_multiply=Cost(25), divide=Cost(60)),
    taken_branch=1,
    compiled=1.3,  # with eight registers it spills, and most instructions overwrite an operand
)

CORTEX_M4 = Timing(
    "Cortex-M4",
    _costs(
        **_all(Cost(2), "load", "narrow_load", "float_load"),
        divide=Cost(7),
        float=Cost(latency=2),
        float_multiply_add=Cost(3),
        float_divide=Cost(14),
    ),
    taken_branch=2,
    overlaps_loads=True,
    stall_per_code_byte=0.16,
    stall_per_weight_byte=5 / 16,
)

CORTEX_M3 = replace(
    CORTEX_M4,
    name="Cortex-M3",
    costs=_costs(**_all(Cost(2), "load", "narrow_load", "multiply_add"), long_multiply=Cost(4), divide=Cost(7)),
)

CORTEX_M7 = Timing(
    "Cortex-M7",
    _costs(
        **_all(Cost(latency=2, unit="multiplier", late=1), "multiply", "multiply_add", "long_multiply"),
        shifted=Cost(latency=2, unit="shifter"),
        divide=Cost(7, issue="alone"),
        simd=Cost(issue="first"),
        pack=Cost(latency=2, unit="shifter", issue="first"),
        saturate=Cost(latency=3, unit="shifter", issue="first"),
        **_all(Cost(latency=2), "load", "float_load"),
        narrow_load=Cost(latency=3),
        store=Cost(latency=3, unit="store", early=-1),
        transfer=Cost(latency=2, issue="alone"),
        branch=Cost(latency=2),
        float=Cost(latency=3, unit="fpu"),
        float_multiply_add=Cost(latency=6, unit="fpu", late=3),
        float_divide=Cost(14, latency=3, unit="fpu"),
        float_move=Cost(latency=3),
        float_compare=Cost(unit="fpu"),
        float_store=Cost(latency=2, unit="store", early=-2),
    ),
    taken_branch=0,
    missed_branch=6,
    is_dual_issue=True,
    retires_in_order=True,
    transfer_words=4,
    compiled=0.95,
)

# A vector instruction takes two beats, and the second can overlap the first of an instruction on another unit.
CORTEX_M55 = Timing(
    "Cortex-M55",
    _costs(
        **_all(Cost(latency=2), "shifted", "multiply", "multiply_add", "long_multiply", "pack", "saturate"),
        **_all(Cost(latency=2), "load", "narrow_load", "transfer"),
        divide=Cost(7),
        **_all(Cost(latency=2, unit="float"), "float", "float_multiply_add", "float_move"),
        float_divide=Cost(16),
        float_load=Cost(latency=2, unit="memory"),
        vector_access=Cost(unit="memory", busy=2),
        vector_alu=Cost(unit="integer", busy=2),
        vector_narrow=Cost(latency=3, unit="integer", busy=2),
        vector_multiply=Cost(latency=2, unit="float", busy=2),
        vector_float=Cost(unit="float", busy=2),
    ),
    taken_branch=0,
    missed_branch=2,
    retires_in_order=True,
    transfer_words=4,
    compiled=1.15,
)

# The result of a load or a multiplication comes an instruction late, but an accumulator can take a product each cycle.
ESP32 = Timing(
    "ESP32",
    _costs(
        **_all(Cost(latency=2), "load", "narrow_load", "float_load", "multiply", "long_multiply"),
        **_all(Cost(latency=2), "vector_access", "vector_multiply"),
        **_all(Cost(2), "multiply_add", "shifted"),
        accumulate=Cost(latency=2, late=1),
        divide=Cost(13),
        **_all(Cost(latency=4), "float", "float_multiply_add"),
        float_divide=Cost(60),
    ),
    taken_branch=2,
    compiled=1.3,
)

# A short in-order pipeline, as in most RISC-V microcontrollers.
IN_ORDER = Timing(
    "a simple in-order core",
    _costs(
        **_all(Cost(latency=2), "load", "narrow_load", "float_load"),
        **_all(Cost(2), "multiply_add", "shifted"),
        divide=Cost(20),
        float_divide=Cost(20),
    ),
    taken_branch=1,
    compiled=1.1,
)
