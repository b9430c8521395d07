"""`onnx2c compile`."""

from __future__ import annotations

import argparse
from typing import Any

from onnx2c.cli.arguments import MODEL_FORMS, add_compile_options, compile_options
from onnx2c.cli.progress import warn
from onnx2c.options import Options


def add_parser(commands: Any) -> None:
    about = "write NAME.h, NAME.c and NAME.json"
    parser = commands.add_parser("compile", help=about, description=f"Compile a model, and {about}.")
    parser.add_argument("model", metavar="MODEL", help=MODEL_FORMS)
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the folder to write into")
    add_compile_options(parser)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    options = Options.parse(**compile_options(arguments))

    from onnx2c.compiler import translate

    compilation = translate(arguments.model, options)
    compilation.write(arguments.output)
    warn(*compilation.warnings)
    print(compilation.summary)
