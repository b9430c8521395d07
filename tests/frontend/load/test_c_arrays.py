"""A model that is held as an array in C source."""

import json

import numpy as np
import pytest
from support import parse
from tflite_files import classifier

from onnx2c.errors import CompileError
from onnx2c.frontend.load.model_file import load_model
from onnx2c.integration import environment
from onnx2c.integration.systems.platformio import model_lines

MODEL = classifier() + bytes(range(256))
MODEL += bytes(-len(MODEL) % 4)


def listed(form="0x{:02x}", values=MODEL):
    items = [form.format(value) for value in values]
    return ",\n".join("  " + ", ".join(items[k : k + 12]) for k in range(0, len(items), 12))


def literals(form):
    return "\n".join(f'"{"".join(map(form, MODEL[k : k + 20]))}"' for k in range(0, len(MODEL), 20))


def shortest_escape(byte):
    named = {10: r"\n", 9: r"\t", 34: r"\"", 92: "\\\\", 63: r"\?"}
    return named.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")


XXD = f"unsigned char net[] = {{\n{listed()}\n}};\nunsigned int net_len = {len(MODEL)};\n"
COMMENTED = listed().replace(",\n", ", // it's {1, 2}\n /* 0x00, */")
HEX_ESCAPES, CHARACTERS = literals("\\x{:02x}".format), listed("'\\x{:02x}'")
FORMS = {
    "xxd": XXD,
    "bare list": listed(),
    "decimal": f"static const uint8_t net[{len(MODEL)}] PROGMEM = {{{listed('{}')},}};",
    "octal with suffixes": f"const uint8_t net[] = {{{listed('0{:o}U')}}};",
    "signed": f"const signed char net[] = {{{listed('{}', np.frombuffer(MODEL, np.int8))}}};",
    "casts": f"const char net[] = {{{listed('(char)0X{:X}')}}};",
    "characters": f"const char net[] = {{{CHARACTERS}}};",
    "words": f"const uint32_t net[] = {{{listed('{:#x}', np.frombuffer(MODEL, '<u4'))}}};\nint net_len = {len(MODEL)};",
    "comments": f"/* © old[] = {{{listed(values=MODEL[:40])}}}; */\nalignas(8) const uint8_t net[] = {{{COMMENTED}}};",
    "std::array": f"namespace a {{ constexpr std::array<uint8_t, {len(MODEL)}> net{{{{{listed()}}}}}; }}",
    "hexadecimal string": f"const char net[] __attribute__((aligned(4))) =\n{HEX_ESCAPES};",
    "plain string": f"const char *net = {literals(shortest_escape)};\nconst int net_size = {len(MODEL) + 1};",
    "among others": f"""#include "net.h"
        #ifdef __cplusplus
        extern "C" {{
        #endif
        const char *labels[] = {{"a}}", "http://b"}};
        const float mean[2][1] = {{{{0.5f}}, {{1.5f}}}};
        const uint8_t sample[] = {{8, 1, 18, 4}};
        int count(void) {{ return 2; }}
        {XXD}}}""",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_bytes(tmp_path, form):
    (tmp_path / "net.cc").write_text(FORMS[form], "utf-8")
    assert load_model(tmp_path / "net.cc").tflite.contents == MODEL


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_file_from_windows(tmp_path, encoding):
    (tmp_path / "net.txt").write_text(FORMS["comments"], encoding, newline="\r\n")
    assert load_model(tmp_path / "net.txt").tflite.contents == MODEL


def test_an_onnx_model(tmp_path):
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    (tmp_path / "net.h").write_text(f"char net[] = {{{listed(values=model.SerializeToString())}}};")
    assert load_model(tmp_path / "net.h").model.graph == model.graph


LINES = XXD.splitlines(keepends=True)
FAULTS = {
    "where the source says": "".join(LINES[:30] + LINES[31:]),
    "is cut short": "".join(LINES[:-4]),
    "'0x100', which is not a plain byte": "".join([*LINES[:30], "0x100,", *LINES[30:]]),
    "'#if A 1', which is not a plain byte": "".join([*LINES[:30], "#if A\n1,\n#endif\n", *LINES[30:]]),
    "holds 2 models: 'net', 'other'": f"{XXD} char other[] = {{{listed(values=MODEL[:-4])}}};",
    "only declares": "extern const unsigned char net[];",
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_source_is_refused(tmp_path, message):
    (tmp_path / "net.h").write_text(FAULTS[message])
    with pytest.raises(CompileError, match=f"net.h .*{message}"):
        load_model(tmp_path / "net.h")


def test_the_commands_take_one(cli, tmp_path):
    (source := tmp_path / "kws.tflite.cc").write_text(XXD)
    assert json.loads(cli("inspect", source, "--json")[1])["name"] == "kws"
    assert "void entry(" in cli(source)[1]
    assert "agrees with LiteRT" in cli("verify", source, "--cflags=-O0", "--samples=1")[1]


def test_the_source_is_not_overwritten(cli, tmp_path):
    (source := tmp_path / "net.h").write_text(XXD)
    status, _, error = cli("compile", source, "-o", tmp_path)
    assert status == 1 and "Give another --name" in error and source.read_text() == XXD
    assert cli("compile", source, "-o", tmp_path, "--name=kws")[0] == 0


def test_builds_know_the_format_inside(tmp_path):
    (tmp_path / "net.cc").write_text(XXD)
    assert {environment.TFLITE_SCHEMA, environment.LITERT} < set(environment.needs(tmp_path / "net.cc", verifies=True))
    assert model_lines("a.cc, b.cpp, c.tflite") == ["a.cc", "b.cpp", "c.tflite"]
