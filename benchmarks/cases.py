"""What is measured. A case is a network, on a core, in a variant. Adding one of any of them takes one line."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchmarks.networks import NETWORKS
from benchmarks.networks.builder import FLOAT

TINY = ["kws_int8", "resnet8_int8", "vww_int8", "ad_int8", "strww_int8"]
INTEGER = [name for name, network in NETWORKS.items() if network.precision != FLOAT]

# These networks run on each core. Without an FPU, a float network would time only the compiler's library.
CORES: dict[str, Collection[str]] = {
    "cortex-m0plus": INTEGER,
    "cortex-m3": TINY,
    "cortex-m4": NETWORKS,
    "cortex-m7": [*TINY, "resnet8_f32", "transformer_int8", "lstm_f32"],
    "cortex-m55": NETWORKS,
    "rv32imac": INTEGER,
    "esp32": [*TINY, "resnet8_f32"],
    "esp32s3": INTEGER,
}


@dataclass(frozen=True)
class Variant:
    name: str  # several variants may share one, if their networks differ
    networks: Collection[str]
    options: Mapping[str, Any] = field(default_factory=dict)  # of onnx2c
    cores: Collection[str] = ("cortex-m4",)
    cflags: Sequence[str] = ()  # after -O2
    is_quantized_first: bool = False  # by `onnx2c quantize`


PLAIN = Variant("plain", NETWORKS, cores=CORES)
VARIANTS = [
    PLAIN,
    Variant("portable", TINY, {"cpu": "generic"}, cores=["rv32imac"]),
    Variant("Os", ["kws_int8", "resnet8_int8", "transformer_int8"], cflags=["-Os"]),
    Variant("least-ram", TINY, {"optimize": "ram"}),
    Variant("least-flash", ["kws_int8"], {"optimize": "flash"}),
    Variant("spare-flash", ["resnet8_int8"], {"flash": "1M"}),
    Variant("tight-ram", ["kws_int8"], {"ram": "7K"}),
    Variant("tight-ram", ["resnet8_int8"], {"ram": "18K"}),
    Variant("tight-ram", ["resnet8_f32"], {"ram": "72K"}),
    Variant("step", ["kws_int8"], {"step": 100_000}),
    Variant("weights-file", ["kws_int8", "resnet8_int8", "ad_int8", "strww_int8"], {"weights_file": True}),
    Variant("hop", ["strww_int8"], {"hop": {"x_1": 1}}),
    Variant("hop", ["kws_int8"], {"hop": {"x_1": 2}}),
    Variant("hop", ["log_mel_f32"], {"hop": {"x_1": 160}}),
    Variant("hop", ["tcn_int8"], {"hop": {"x_1": 1}, "hop_through_padding": True}),
    Variant("two-cores", [*TINY, "yolo_int8", "transformer_int8", "resnet8_f32"], {"cores": 2}),
    Variant("serial-flash", ["resnet8_int8"], {"flash_cache": "16K", "ram": "24K"}),
    Variant("serial-flash", ["strww_int8", "vww_int8", "lstm_dynamic", "resnet8_f32"], {"flash_cache": "16K"}),
    Variant("packed", ["resnet8_w5a8"], {"flash": "80K"}),
    Variant("read-weights", ["resnet8_int8", "ad_int8"], {"read_weights": True, "ram": "40K"}),
    Variant("quantize", ["kws_f32", "resnet8_f32", "lstm_f32"], is_quantized_first=True),
]


class CaseName(NamedTuple):
    network: str
    core: str
    variant: str

    def __str__(self) -> str:
        return " ".join(self)


def all_cases() -> dict[CaseName, Variant]:
    return dict(_cases())


def _cases() -> Iterator[tuple[CaseName, Variant]]:
    for variant in VARIANTS:
        named = [(network, core) for core in variant.cores for network in variant.networks if network in CORES[core]]
        if not named or not set(variant.networks) <= set(NETWORKS):
            raise ValueError(f"the variant {variant.name} has no cases, or names an unknown network")
        yield from ((CaseName(network, core, variant.name), variant) for network, core in named)


def selected(names: Collection[CaseName], words: Collection[str]) -> list[CaseName]:
    """Each word is a network, a core or a variant. Where no word is of one kind, all of that kind are taken."""
    kinds = [{name[place] for name in names} for place in range(len(CaseName._fields))]
    known = set().union(*kinds)
    if unknown := sorted(set(words) - known):
        raise ValueError(f"{unknown[0]} is no network, core or variant. There are: {', '.join(sorted(known))}")
    wanted = [kind & set(words) or kind for kind in kinds]
    chosen = [name for name in names if all(part in kind for part, kind in zip(name, wanted, strict=True))]
    if not chosen:
        raise ValueError("there is no such case")
    return chosen
