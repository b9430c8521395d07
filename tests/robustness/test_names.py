"""Names from a model, and the name of its file, stay text wherever they are written."""

import json
import subprocess
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from onnx import helper
from support import WARNINGS, Built, parse

from onnx2c import compile_model, names
from onnx2c.cli.main import main
from onnx2c.options import Options

AWKWARD = [
    *["*/ int x; /*", "line\nbreak\r\0", "\x1b[2J\x9b\u202e", "$name ${HOME} {{ 1 }}", "a;b\"c'\\", "??/", "<script>"],
    *["x" * 100_000, "x" * 100_001, "声音", "图像", "BROKEN", "1st", "int", "class", "errno", "signgam", "size_t"],
    *["y", "Y", "y_dim", "y_2", "y_count", "I", "M_PI", "HUGE_VAL", "NULL", "PRId32", "MODEL_ARENA_BYTES", "__LINE__"],
]


def awkward_model():
    """Each name is that of an input, of its dimension, of a node and, nearly, of an output."""
    inputs = [helper.make_tensor_value_info(name, 1, [name]) for name in AWKWARD]
    outputs = [helper.make_tensor_value_info(f"{name}!", 1, [name]) for name in AWKWARD]
    nodes = [helper.make_node("Neg", [name], [f"{name}!"], name) for name in AWKWARD]
    model = helper.make_model(helper.make_graph(nodes, "g", inputs, outputs))
    return onnx.ModelProto.FromString(model.SerializeToString().replace(b"BROKEN", b"BR\xff\xc0EN"))


def build(folder, source, *flags):
    (folder / "user.c").write_text(source)
    done = subprocess.run(["gcc", "-fsyntax-only", f"-I{folder}", *flags, folder / "user.c"], capture_output=True)
    assert done.returncode == 0, done.stderr


def is_plain(text):
    return text.replace("\n", "").isprintable()


def test_names_in_c_and_json(tmp_path):
    inputs = [np.full(2, k, np.float32) for k in range(len(AWKWARD))]
    outputs = Built(awkward_model(), tmp_path, default_max=2).outputs(*inputs)
    np.testing.assert_array_equal(outputs, -np.array(inputs))
    compile_model(awkward_model(), tmp_path, default_max=2)
    headers = "".join(f"#include <{name}.h>\n" for name in ("complex", "errno", "inttypes", "math", "stdio"))
    build(tmp_path, f'{headers}#include "model.c"\n', "-Werror")
    build(tmp_path, '#include "model.h"\n', "-Werror", "-xc++")
    for text in ((tmp_path / name).read_text() for name in ("model.c", "model.h")):
        assert text.isascii() and is_plain(text) and max(map(len, text.splitlines())) < 4095
    written = [port["name"] for port in json.loads((tmp_path / "model.json").read_text())["inputs"]]
    assert written == [name.replace("BROKEN", "BR\\xff\\xc0EN") for name in AWKWARD]


@pytest.mark.parametrize(
    "words",
    [
        ["compile", "-o", "out"],
        ["inspect"],
        ["inspect", "--dims"],
        ["inspect", "--json"],
        ["verify", "--default-max=2"],
    ],
)
def test_names_in_the_terminal(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(tmp_path)
    onnx.save(awkward_model(), "m.onnx")
    main([*words, "m.onnx"])
    printed = "".join(capsys.readouterr())
    assert "script" in printed and is_plain(printed) and "line\nbreak" not in printed


def test_names_in_one_c_file(tmp_path, capsys):
    onnx.save(awkward_model(), tmp_path / "m.onnx")
    assert main([str(tmp_path / "m.onnx")]) == 0
    printed = capsys.readouterr()
    assert is_plain(printed.err)
    build(tmp_path, printed.out, *WARNINGS)


def test_names_in_html(tmp_path):
    onnx.save(awkward_model(), tmp_path / "m.onnx")
    main(["inspect", str(tmp_path / "m.onnx"), "--html", str(tmp_path / "m.html"), "--default-max=2"])
    page, parser, tags = (tmp_path / "m.html").read_text("utf-8"), HTMLParser(), []
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(page)
    assert "table" in tags and "script" not in tags and "&lt;script&gt;" in page and is_plain(page)


def test_any_file_name_gives_a_header_that_hides_no_other(tmp_path):
    stems = ["math", "String", "stdint", "features", "main", "int", "3 axis-model (2)", "modèle", "声音", "9" * 60]
    sources = []
    for stem in stems:
        onnx.save(parse("(float[2] x) => (float[2] y) { y = Exp (x) }"), tmp_path / f"{stem}.onnx")
        name = compile_model(tmp_path / f"{stem}.onnx", tmp_path)["name"]
        assert names.prefix(name) == name  # the build systems apply the rule, and so does the compiler after them
        sources.append(name)
    assert sources[:7] == ["math_v", "String_v", "stdint_v", "features_v", "main_v", "int_v", "n3_axis_model_2"]
    build(tmp_path, "".join(f'#include "{name}.h"\n' for name in sources) + '#include "math_v.c"\n', *WARNINGS)


def test_options_as_people_type_them():
    tidy = Options.parse(cpu="cortex-m0plus", ram=65536, optimize="ram", dim={"a": 1, "b": (2, 3)}, external=["x", "y"])
    for gap in (",", ", ", " ", "\n", "\r\n"):
        typed = {"dim": f"a = 1{gap}b=2..3{gap}", "external": f"x{gap}y"}
        assert Options.parse(cpu="Cortex-M0+", ram=" 64 kB", optimize="RAM", **typed) == tidy
