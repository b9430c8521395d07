"""The public names of whichever onnx2c Python finds, as data. Run with a release, it records them for the tests.

PYTHONPATH=CHECKOUT python tests/compatibility/surface.py tests/compatibility/release-VERSION
"""

import argparse
import contextlib
import inspect
import io
import json
import re
import sys
from pathlib import Path

import onnx

import onnx2c
from onnx2c.cli import drop_in
from onnx2c.cli.main import _make_parser, main
from onnx2c.integration.request import parse_settings
from onnx2c.integration.systems import cmake, platformio
from onnx2c.options import Options

TEXT_MODELS = {
    "stepped": """(float[8] x, float[8] sum, float16[2] half, int32[1] at)
        => (float[8] y, float[8] next, float16[1] picked)
        { next = Add (x, sum) rising = CumSum (next, zero) y = Mul (rising, rising) picked = Gather (half, at) }""",
    "odd": """(float16[2] "a/b", bfloat16["SEQ_LEN"] "a.b", float8e5m2[2] "é", int4[2] "2nd", string[1] "int",
        bool y_dim, uint64["default"] X) => (float16[2] y, bfloat16["SEQ_LEN"] Y, string[1] "y.dim")
        { y = Identity ("a/b") Y = Identity ("a.b") "y.dim" = Identity ("int") }""",
}
# Between them, they bring out every kind of name in a header and in NAME.json.
CASES = {
    "digits": {},
    "smoother": {"state": "history=next_history", "optimize": "ram", "ram": "4K", "flash": "1M"},
    "vibration": {"dim": {"samples": (2, 1024)}, "cpu": "cortex-m4"},
    "stepped": {
        "state": {"sum": "next"},
        "step": 4,
        "fast_ram": 64,
        "external": "x,y",
        "hooks": True,
        "self_test": True,
    },
    "odd": {"default_max": 3, "max_string": 12},
}
CORES = ["m0", "m0plus", "m1", "m3", "m4", "m7", "m23", "m33", "m35p", "m52", "m55", "m85"]
CPU_SUFFIXES = ["", "+nodsp", "+nofp", "+nofp.dp", "+nomve", "+nomve.fp", "+nopacbti"]
SIZES = ["65536", "64K", "64k", "64KiB", "64 KB", "0x10000", "1M", "1.5M"]
SETTING_VALUES = [[], ["4096"], ["cortex-m4"], ["ram"], ["a=1", "b=2"]]


def model_file(name, release, folder):
    if name not in TEXT_MODELS:
        return next(release.glob(f"examples/*/{name}.onnx"))
    graph = TEXT_MODELS[name].replace("{", "<int32 zero = {0}> {", 1)
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}'), folder / f"{name}.onnx")
    return folder / f"{name}.onnx"


def generate(release, folder):
    for name, options in CASES.items():
        onnx2c.compile_model(model_file(name, release, folder), folder, name=name, **options)


def flags():
    """For each command, how each of its arguments is given."""
    top = _make_parser()
    (commands,) = (action for action in top._actions if isinstance(action, argparse._SubParsersAction))
    parsers = {"onnx2c": top, "onnx2c MODEL": drop_in.make_parser(), **commands.choices}
    return {
        command: {
            flag: " ".join([_arity(action), *["required"] * action.required])
            for action in parser._actions
            if action is not commands
            for flag in action.option_strings or [action.metavar]
        }
        for command, parser in parsers.items()
    }


def _arity(action):
    if action.nargs == 0:
        return "switch"
    return "values" if isinstance(action, argparse._AppendAction) or action.nargs in ("+", "*") else "value"


def keywords(dialect):
    """Each keyword of a build system, with each sample value that it takes."""
    try:
        parse_settings(["?"], dialect)
    except onnx2c.CompileError as error:
        listed = str(error).partition("The keywords are: ")[2].rstrip(".").split(", ")
    taken = []
    for keyword in listed:
        for values in SETTING_VALUES:
            with contextlib.suppress(onnx2c.CompileError):
                parse_settings([keyword, *values], dialect)
                taken.append(" ".join([keyword, *values]))
    return taken


def cpus():
    found = {}
    for name in ["generic", "Cortex-M4", *(f"cortex-{core}{suffix}" for core in CORES for suffix in CPU_SUFFIXES)]:
        with contextlib.suppress(onnx2c.CompileError):
            found[name] = Options.parse(cpu=name).cpu.name
    return found


def python_names():
    parameters = inspect.signature(onnx2c.compile_model).parameters.values()
    return {
        "names": [name for name in [*onnx2c.__all__, "__version__"] if hasattr(onnx2c, name)],
        "compile_model": [f"{at}: {p.name}, {p.kind.description}" for at, p in enumerate(parameters)],
        "keywords": list(inspect.signature(Options).parameters),
        "error_bases": [base.__name__ for base in onnx2c.CompileError.__mro__],
    }


def key_paths(value, path=""):
    """Like `.layers[].name: str`, for each value in some JSON."""
    if isinstance(value, dict):
        return {found for key, part in value.items() for found in key_paths(part, f"{path}.{key}")}
    if isinstance(value, list):
        return {found for part in value for found in key_paths(part, f"{path}[]")}
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


def inspection_keys(release):
    found = set()
    for name, options in [("digits", []), ("vibration", []), ("vibration", ["--dim=samples=2..64"])]:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            main(["inspect", str(model_file(name, release, None)), "--json", *options])
        found |= key_paths(json.loads(printed.getvalue()))
    return sorted(found)


def build_variables():
    root = Path(onnx2c.__file__).parents[1]
    options = re.findall(r'"(custom_onnx2c_\w+)"', (root / "platformio/extra_script.py").read_text())
    symbols = re.findall(r"^(?:menu)?config (\w+)", (root / "zephyr/Kconfig").read_text(), re.MULTILINE)
    return sorted({*options, *(f"CONFIG_{symbol}" for symbol in symbols)})


PARTS = {
    "flags": lambda _: flags(),
    "cmake_keywords": lambda _: keywords(cmake.DIALECT),
    "platformio_flags": lambda _: keywords(platformio.DIALECT),
    "build_variables": lambda _: build_variables(),
    "cpus": lambda _: cpus(),
    "sizes": lambda _: {size: Options.parse(ram=size).ram for size in SIZES},
    "python": lambda _: python_names(),
    "inspect_json": inspection_keys,
}


def record(release):
    folder = release / "generated"
    folder.mkdir(exist_ok=True)
    generate(release, folder)
    for path in [*folder.glob("*.c"), *folder.glob("*.onnx")]:
        path.unlink()
    surface = {part: find(release) for part, find in PARTS.items()}
    (release / "surface.json").write_text(json.dumps(surface, indent=1) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
