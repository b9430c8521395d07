"""Parse the command line, run a command, and turn refusals into messages."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from onnx2c import __version__
from onnx2c.cli import compile as compile_command
from onnx2c.errors import CompileError, UsageError
from onnx2c.integration.environment import cmake_directory

# Each has `add_parser(commands)`, and imports what is slow only when it runs.
COMMANDS = (compile_command,)


class _PrintCMakeDirectory(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(cmake_directory())
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="onnx2c", description="Compile ONNX models to C for microcontrollers.")
    parser.add_argument("--version", action="version", version=f"onnx2c {__version__}")
    parser.add_argument("--cmake-dir", action=_PrintCMakeDirectory, nargs=0, help="print the value for -Donnx2c_DIR")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in COMMANDS:
        command.add_parser(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments) or 0)
    except CompileError as error:
        print(f"onnx2c: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
