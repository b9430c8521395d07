"""`onnx2c quantize`."""

from __future__ import annotations

import argparse
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx2c.cli.arguments import DATA_FORMS, add_compile_options, compile_options, require_other_file
from onnx2c.cli.progress import Progress
from onnx2c.errors import CompileError, quoted
from onnx2c.options import Options
from onnx2c.report.tables import shortened, table

if TYPE_CHECKING:
    from onnx2c.quantize.accuracy import Accuracy

_POOR_DECIBELS = 15
_MOST_NAMED = 8


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "quantize",
        help="turn a float model into int8, in the form that the fast kernels take",
        description="Quantise a float model to int8 with ONNX Runtime, calibrated on your data. It reports the error "
        "against the float model, and the RAM and flash of both under the compilation options.",
    )
    add, add_paths = (
        parser.add_argument,
        functools.partial(parser.add_argument, nargs="+", action="extend", metavar="PATH"),
    )
    add("model", metavar="MODEL", help="a float .onnx file")
    add("-o", "--output", metavar="FILE", required=True, help="the .onnx file to write")
    add_paths("--data", required=True, help=f"real inputs, prepared as for the model: {DATA_FORMS}")
    add_paths("--test-data", help="other inputs, to measure the error on (default: those of --data)")
    add("--method", choices=["minmax", "percentile"], default="minmax", help="percentile clips rare outliers")
    add(
        "--exclude", action="append", default=[], metavar="NODE", help="leave a node in float, by its name in `inspect`"
    )
    add_compile_options(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    options, progress = Options.parse(**compile_options(arguments)), Progress()
    require_other_file("--output", arguments.output, [arguments.model, *arguments.data, *(arguments.test_data or [])])

    import numpy as np

    from onnx2c.codegen.samples import cleared_state
    from onnx2c.compiler import write_files
    from onnx2c.frontend.load import load_model
    from onnx2c.ir.dtypes import is_float
    from onnx2c.planner.boundary import lower_program
    from onnx2c.quantize.accuracy import accuracy, outputs_of
    from onnx2c.quantize.calibration import quantized, require_float
    from onnx2c.report.facts import inspect_model
    from onnx2c.verify.data import read_samples
    from onnx2c.verify.reference import Reference

    model = load_model(arguments.model).model
    require_float(model)
    reference = Reference(model)
    progress("planning the float model")
    before = inspect_model(model, dataclasses.replace(options, ram=None, flash=None, quantized_io=False))
    if before.facts["problems"] or not (program := before.program):
        raise CompileError(before.facts["problems"][0])
    state = cleared_state(program, lower_program(program, options)[0])
    samples = read_samples(arguments.data, program, options.state)
    tests = read_samples(arguments.test_data, program, options.state) if arguments.test_data else samples
    for number, sample in enumerate(samples, 1):
        if name := next((name for name, a in sample.items() if is_float(a.dtype) and not np.isfinite(a).all()), None):
            raise CompileError(f"sample {number} has NaN or infinity in {quoted(name)}, so gives no range. Remove it.")

    progress("running the float model")
    runs = outputs_of(reference, samples, state, options.state)
    feeds = [{port.name: run[port.name] for port in program.inputs} for run in runs]
    result = quantized(model, feeds, arguments.method, arguments.exclude, progress)
    progress("measuring the error")
    expected = runs if tests is samples else outputs_of(reference, tests, state, options.state)
    got = outputs_of(Reference(result), tests, state, options.state)
    errors = {
        name: accuracy(*([run[name] for run in side] for side in (got, expected))) for name in program.output_names
    }
    progress("planning the quantised model")
    after = inspect_model(result, options)
    write_files(Path(arguments.output).parent, {Path(arguments.output).name: result.SerializeToString()})

    print(f"Wrote {arguments.output}, calibrated on {len(samples):,} sample{'s' * (len(samples) > 1)}.\n")
    print(f"Against the float model, on {'the test data' if arguments.test_data else 'the same data'}:")
    print(_errors(errors), *_sizes(before.facts, after.facts), *_advice(errors, after.facts, options), sep="\n\n")


def _errors(errors: Mapping[str, Accuracy]) -> str:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    rows = [
        (name, shown(e.largest_error, "{:.3g}"), shown(e.signal_to_noise, "{:.1f} dB"), shown(e.agreement, "{:.1%}"))
        for name, e in errors.items()
    ]
    return table(["output", "largest error>", "signal to noise>", "same answer>"], rows)


def _sizes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    if not after["memory"]:
        return []
    titles = {"RAM": "ram_bytes", "smallest RAM": "smallest_ram_bytes", "flash, estimated": "flash_bytes"}
    figures = {title: (before["memory"][key], after["memory"][key]) for title, key in titles.items()}
    rows = [(title, old, new, f"{new / old - 1:+.0%}") for title, (old, new) in figures.items()]
    return [table([f"bytes, for {after['cpu']}", "float>", "int8>", "change>"], rows)]


def _advice(errors: Mapping[str, Accuracy], facts: Mapping[str, Any], options: Options) -> list[str]:
    from onnx2c.report.terminal import problems_text

    lines = []
    if any(error.signal_to_noise is not None and error.signal_to_noise < _POOR_DECIBELS for error in errors.values()):
        lines.append("The error is large. Check that the data is real, or try --method percentile or --exclude.")
    floats = [
        f"{one['operator']} {quoted(shortened(one['name']))}" for one in facts["layers"] if one["is_float_fallback"]
    ]
    if floats := list(dict.fromkeys(floats)):
        more = f", and {len(floats) - _MOST_NAMED} more" * (len(floats) > _MOST_NAMED)
        lines.append(f"Still in float: {', '.join(floats[:_MOST_NAMED])}{more}.")
    if not options.quantized_io:
        lines.append("Inputs and outputs are still float. Compile with --quantized-io to pass int8.")
    return ["\n".join(lines), *problems_text(facts)] if lines else problems_text(facts)
