"""The facts of `inspect` as text."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

from onnx2c.errors import printable, quoted
from onnx2c.report.tables import shortened, table
from onnx2c.report.times import time_cells, time_headings, total_time

_MARKS = {
    "is_peak": ("peak", "the most of the arena is alive here"),
    "is_float_fallback": ("float", "a node of a quantised model that computes in float"),
    "is_streamed": ("stream", "runs interleaved with its neighbours, a few rows at a time, and shares their live RAM"),
    "is_incremental": ("hop", "computes only the new positions in each run"),
    "is_in_loop": ("loop", "inside a loop; cycles are for its most trips, and multiply-adds for one"),
    "has_unknown_trips": ("trips?", "only the run decides how many trips its loop makes, so one is counted"),
}


def as_text(facts: Mapping[str, Any], clock: float | None = None) -> str:
    ports = [(kind, port["name"], port_type(port)) for kind in ("input", "output") for port in facts[f"{kind}s"]]
    sections = [heading(facts), table(["", "name", "type"], ports)]
    if facts["dims"]:
        sections.append(dims_text(facts))
    if facts["layers"]:
        legend = (f"{word}: {about}" for word, about in marks_used(facts).items())
        sections += [_layers(facts, clock), "\n".join(legend)]
    if facts["hop"]:
        sections.append("\n".join(hop_lines(facts["hop"])))
    if facts["memory"]:
        sections.append("\n".join(f"{what:<15}{figure}" for what, figure in totals(facts, clock).items()))
    else:
        counts = ", ".join(f"{printable(operator)} {count}" for operator, count in facts["operators"].items())
        sections.append(textwrap.fill(f"operators: {counts}", 120, subsequent_indent="  "))
    return "\n\n".join([*sections, *problems_text(facts)])


def heading(facts: Mapping[str, Any]) -> str:
    opsets = ", ".join(f"{printable(domain)} {version}" for domain, version in facts["opsets"].items())
    nodes = sum(facts["operators"].values())
    return f"{facts['name']} for {facts['cpu']}: {nodes:,} nodes, {facts['parameters']:,} parameters, opset {opsets}"


def problems_text(facts: Mapping[str, Any]) -> list[str]:
    return [f"It does not compile yet: {problem}" for problem in facts["problems"]]


def port_type(port: Mapping[str, Any]) -> str:
    shape = "" if port["shape"] is None else f"[{', '.join(map(str, port['shape']))}]"
    levels = f", scale {port['scale']:.6g}, zero point {port['zero_point']}" if "scale" in port else ""
    return f"{port['dtype']}{shape}{levels}"


def dim_rows(facts: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    return [
        (
            dim["name"],
            str(dim["min"])
            if dim["min"] == dim["max"]
            else f"{dim['min']}..{'?' if dim['max'] is None else dim['max']}",
            dim["source"] or "no bound yet",
            ", ".join(dim["members"]),
        )
        for dim in facts["dims"]
    ]


def dims_text(facts: Mapping[str, Any]) -> str:
    rows = dim_rows(facts)
    return table(["dimension", "bounds", "from", "members"], rows) if rows else "Every size is fixed."


def hop_lines(hop: Mapping[str, Any]) -> list[str]:
    lines = [
        f"Each run takes {axis['hop']:,} new position{'s' if axis['hop'] > 1 else ''} on axis {axis['axis']} of "
        f"{quoted(axis['input'])}, "
        + (f"for a window of {axis['window']:,}." if axis["window"] else "which has no end.")
        for axis in hop["axes"]
    ]
    lines.append(f"Warm-up runs after a reset: {hop['warmup_runs']:,}.")
    for stop in hop["stops"]:
        gain = f" To gain more, {stop['remedy']}." if stop["remedy"] else ""
        node = f"{printable(stop['operator'])} {quoted(shortened(stop['name']))}"
        lines.append(f"Caching stops at {node}, since {stop['reason']}.{gain}")
    return lines


def marks(layer: Mapping[str, Any]) -> list[str]:
    return [word for key, (word, _) in _MARKS.items() if layer[key]]


def marks_used(facts: Mapping[str, Any]) -> dict[str, str]:
    return dict(meaning for key, meaning in _MARKS.items() if any(layer[key] for layer in facts["layers"]))


def totals(facts: Mapping[str, Any], clock: float | None = None) -> dict[str, str]:
    memory = {key.removesuffix("_bytes"): f"{size:,} B" for key, size in facts["memory"].items()}
    kinds = [kind for kind in ("arena", "state", "stack", "second_stack") if memory.get(kind, "0 B") != "0 B"]
    parts = " + ".join(f"{kind.replace('_', ' ')} {memory[kind]}" for kind in kinds)
    supposed = ", ".join(f"{printable(d['name'])} = {d['planned_max']}" for d in facts["dims"] if d["max"] is None)
    fallbacks = sum(layer["is_float_fallback"] for layer in facts["layers"])
    file = facts["weights_file"]
    is_open = any(layer["has_unknown_trips"] for layer in facts["layers"])
    caveat = ", for one trip of a loop that may make any number" if is_open else ""
    lines = {
        "supposing": supposed and f"{supposed}, for want of a bound",
        "RAM": f"{memory['ram']}: {parts}",
        "fast RAM": "" if memory["fast"] == "0 B" else memory["fast"],
        "smallest RAM": f"{memory['smallest_ram']}, with an arena of {memory['smallest_arena']} (--optimize ram)",
        "flash": f"about {memory['flash']}, of which {'constants' if file else 'weights'} {memory['weight']}",
        "weights file": file
        and f"{file['bytes']:,} B, {'linked, and so in' if file['linked'] else 'not in'} that flash",
        "multiply-adds": f"{facts['macs']:,}{caveat}",
        "time": total_time(facts["cycles"], clock) + caveat,
        "in float": f"{fallbacks} of {len(facts['layers'])} layers" if fallbacks else "",
    }
    return {what: figure for what, figure in lines.items() if figure}


def _layers(facts: Mapping[str, Any], clock: float | None) -> str:
    rows = [
        (
            *(layer["number"], layer["operator"], shortened(layer["name"]), layer["result"], layer["kernel"]),
            *(layer["macs"] or "", *times, layer["weight_bytes"] or "", layer["live_bytes"], " ".join(marks(layer))),
        )
        for layer, times in zip(facts["layers"], time_cells(facts["layers"], clock), strict=True)
    ]
    head = ["#>", "operator", "name", "result", "kernel", "multiply-adds>", *time_headings(facts["layers"], clock)]
    return table([*head, "weights>", "live RAM>", ""], rows)
