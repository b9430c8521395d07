import argparse
import re
from pathlib import Path

import pytest

from onnx2c.cli.arguments import add_compile_options, compile_options
from onnx2c.errors import UsageError
from onnx2c.integration.request import command_line, parse_settings
from onnx2c.integration.systems import cmake
from onnx2c.integration.systems.platformio import model_lines, parse_line
from onnx2c.options import Options


@pytest.fixture
def parser():
    parser = argparse.ArgumentParser(add_help=False)
    add_compile_options(parser)
    return parser


def test_both_builds_offer_every_flag_of_compile(parser):
    with pytest.raises(UsageError) as in_cmake:
        parse_settings(["?"], cmake.SYNTAX)
    with pytest.raises(UsageError) as in_platformio:
        parse_line("m.onnx --?", Path())
    flags = set(re.findall(r"--[a-z-]+", parser.format_usage())) - {"--like"}
    assert "--ram" in flags
    assert flags <= set(re.findall(r"--[a-z-]+", str(in_platformio.value)))
    assert {flag[2:].upper().replace("-", "_") for flag in flags} <= set(re.findall(r"\w+", str(in_cmake.value)))


def test_keywords_mean_what_the_flags_mean(parser):
    words = [
        "DIMS",
        "a=1..4",
        "b=2",
        "RAM",
        "64K",
        "DIM",
        "c=3",
        "STATE",
        "h=h2",
        "TEST",
        "COMPILE_OPTIONS",
        "--coverage",
    ]
    options, settings = parse_settings(words, cmake.SYNTAX)
    expected = Options.parse(dim="a=1..4 b=2 c=3", ram=65536, state="h=h2")
    assert Options.parse(**options) == expected
    assert Options.parse(**compile_options(parser.parse_args(command_line(options)))) == expected
    assert settings == {"test": True, "compile_options": "--coverage"}


@pytest.mark.parametrize(
    "line",
    [
        'my models/2-kws.onnx --ram 64K --dim "a b"=1..4 --dim n=2',
        "\"my models/2-kws.onnx\"   --ram=64k --dim='a b'=1..4,n=2",
        'my models/2-kws.onnx --dim "a b" = 1..4 n=2 --ram "64 KiB"',
    ],
)
def test_platformio_lines_as_people_type_them(line):
    model = parse_line(line, Path("/project"))
    assert model.path == Path("/project/my models/2-kws.onnx")
    assert Options.parse(**model.options) == Options.parse(name="n2_kws", ram=65536, dim={"a b": (1, 4), "n": 2})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--ram 1K", "starts with the model's file"),
        ("m.onnx --ram", "--ram needs a value"),
        ("m.onnx --ram lots", "'lots' is not a size"),
        ("m.onnx --ram 1K --ram 2K", "given twice"),
        ("m.onnx --dim n=1 --rma 1K", "'--rma' is not a keyword"),
        ("m.onnx --arena-section a*/b", "not a section name"),
        ("m.onnx --like=old.json", "a build does not take it. Build with --weights-file or --link-weights"),
    ],
)
def test_bad_lines(line, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        parse_line(line, Path())


@pytest.mark.parametrize("gap", ["\n", ", ", ",\n"])
def test_platformio_models_on_one_line_or_on_several(gap):
    lines = ["a.onnx", "my b.onnx --dim n=1, m=2", "c.onnx --external x, y", "d.tflite", "e.TFLITE", "f.onnx"]
    assert [line.rstrip(",") for line in model_lines(gap.join(lines))] == lines
    assert model_lines('"one, two.onnx"') == ['"one, two.onnx"']
