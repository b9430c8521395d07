"""Parse the command line, run a command, and turn refusals into messages."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from onnx2c import __version__
from onnx2c.cli import arduino, drop_in, inspect, quantize, verify
from onnx2c.cli import compile as compile_command
from onnx2c.cli.arguments import with_ranges_attached
from onnx2c.cli.standard_output import checked_output
from onnx2c.collector import collect_seldom
from onnx2c.errors import CompileError, InternalError, UsageError
from onnx2c.integration.environment import cmake_directory

# Each has `add_parser(commands)`, and imports the compiler only when it runs, so that `--help` answers at once.
COMMANDS = (compile_command, inspect, verify, quantize, arduino)


class _PrintCMakeDirectory(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(cmake_directory())
        parser.exit()


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="onnx2c",
        description="Compile ONNX models to C for microcontrollers.",
        epilog="`onnx2c MODEL > model.c` writes one file as kraiskil/onnx2c does. `onnx2c MODEL --help` has its flags.",
    )
    parser.add_argument("--version", action="version", version=f"onnx2c {__version__}")
    parser.add_argument("--cmake-dir", action=_PrintCMakeDirectory, nargs=0, help="print the value for -Donnx2c_DIR")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in COMMANDS:
        command.add_parser(commands)
    return parser


def _is_drop_in(first: str) -> bool:
    """A command is a bare word, so a mistyped one still gets the list of commands."""
    if first.startswith("-"):
        return first not in ("-h", "--help", "--version", "--cmake-dir")
    is_command = first in (command.__name__.rpartition(".")[2] for command in COMMANDS)
    return not is_command and (not first.isalpha() or os.path.isfile(first))


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    collect_seldom()
    try:
        with checked_output():
            parser = drop_in.make_parser() if words and _is_drop_in(words[0]) else _make_parser()
            arguments = parser.parse_args(with_ranges_attached(words))
            return int(arguments.run(arguments) or 0)
    except CompileError as error:
        print(f"onnx2c: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("onnx2c: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except MemoryError:
        print("onnx2c: error: this machine is out of memory. Give it more, or use a smaller model.", file=sys.stderr)
        return 1
    except InternalError:
        raise
    except Exception as error:
        raise InternalError(f"in onnx2c {__version__}") from error
