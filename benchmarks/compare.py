"""Measure MLPerf Tiny's models on QEMU, and print them beside the figures recorded for TensorFlow Lite Micro."""

from __future__ import annotations

import argparse
import hashlib
import json
import shlex
import statistics
from pathlib import Path

from benchmarks.measure import figures_of
from onnx2c import CompileError
from onnx2c.cli.arguments import add_compile_options, compile_options

RECORDED = Path(__file__).with_name("tflite_micro.json")
_HARNESS_BYTES = 1536  # of flash, which the recorded figures include


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="a clone of mlcommons/tiny, or any folder that holds its .tflite files"
    )
    parser.add_argument("--float", action="store_true", help="measure the float models instead of the int8 ones")
    parser.add_argument("--cflags", default="", help="for the C compiler, after -O2, as --cflags=-Os")
    add_compile_options(parser)
    parser.set_defaults(cpu="cortex-m4")
    arguments = parser.parse_args()

    kind, cpu = "float" if arguments.float else "int8", arguments.cpu
    models = [model for model in json.loads(RECORDED.read_text("utf-8"))["models"] if model["type"] == kind]
    if cpu not in models[0]["figures"]:
        parser.error(f"there are {kind} figures only for --cpu {', '.join(models[0]['figures'])}")
    files = {hashlib.sha256(path.read_bytes()).hexdigest(): path for path in arguments.folder.rglob("*.tflite")}
    if missing := [model["file"] for model in models if model["sha256"] not in files]:
        parser.error(
            f"{arguments.folder} lacks these files of mlcommons/tiny, or has other versions: {', '.join(missing)}"
        )

    keys, ratios = list(models[0]["figures"][cpu]), []
    print_row(f"{kind} on {cpu}", "", [key.removeprefix("cycles_").replace("_", " ") for key in keys])
    for model in models:
        try:
            ours = figures_of(files[model["sha256"]], None, shlex.split(arguments.cflags), **compile_options(arguments))
        except CompileError as error:
            parser.exit(1, f"{model['name']}: {error}\n")
        ours["flash"] += _HARNESS_BYTES
        theirs = model["figures"][cpu]
        ratios.append([theirs[key] / ours[key] for key in keys])
        print_row(model["name"], "onnx2c", [f"{ours[key]:,}" for key in keys])
        print_row("", "TFLite Micro", [f"{theirs[key]:,}" for key in keys])
        print_row("", "ratio", [f"{ratio:.2f}" for ratio in ratios[-1]])
    for label, combined in ("geometric mean", statistics.geometric_mean), ("lowest", min):
        print_row(label, "ratio", [f"{combined(column):.2f}" for column in zip(*ratios, strict=True)])
    print(f"Cycles are estimated, and not measured on silicon. {RECORDED.name} says how TFLite Micro was built.")


def print_row(model: str, system: str, cells: list[str]) -> None:
    print(f"{model:24}{system:13}{''.join(f'{cell:>17}' for cell in cells)}", flush=True)


if __name__ == "__main__":
    main()
