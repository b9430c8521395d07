"""`onnx2c compile` and `compile_model`, as users meet them."""

import json
import subprocess
import sys

import onnx
import pytest
from networks import residual_network
from support import parse

import onnx2c
from onnx2c.cli.main import main
from onnx2c.options import Options


@pytest.fixture
def model(tmp_path):
    onnx.save(parse("(float[batch,n] x) => (float[batch,n] y) { y = Relu(x) }"), path := tmp_path / "2nd model-a.onnx")
    return path


def run(capsys, *arguments):
    status = main(["compile", *map(str, arguments)])
    return status, capsys.readouterr()


def test_it_writes_three_files_and_one_line(model, tmp_path, capsys):
    status, said = run(capsys, model, "-o", tmp_path / "out", "--dim", "n=1..9", "--cpu", "Cortex-M4", "--ram", "1 kib")
    assert status == 0
    assert said.out.count("\n") == 1
    assert "'batch' pinned to 1" in said.out
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        f"n2nd_model_a.{e}" for e in ("c", "h", "json")
    ]
    manifest = json.loads((tmp_path / "out/n2nd_model_a.json").read_text())
    assert manifest["dims"] == [{"name": "n", "c_name": "n", "min": 1, "max": 9}]
    assert manifest["inputs"] == [{"name": "x", "c_name": "x", "dtype": "float32", "shape": [1, "n"]}]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ([], 1, "--dim n=1..MAX"),
        (["--dim", "m=3"], 1, "'batch', 'n'"),
        (["--dim", "n=900", "--ram", "1K"], 1, "bytes short"),
        (["--dim", "n=9", "--external", "z"], 1, "'x', 'y'"),
        (["--cpu", "cortex-m5"], 2, "cortex-m4"),
        (["--ram", "lots"], 2, "64K"),
        (["--dim", "n=9..1"], 2, "smaller bound first"),
    ],
)
def test_a_refusal_names_the_remedy_and_keeps_earlier_output(flags, status, message, model, tmp_path, capsys):
    run(capsys, model, "-o", tmp_path / "out", "--dim", "n=4")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    refused, said = run(capsys, model, "-o", tmp_path / "out", *flags)
    assert (refused, said.out) == (status, "")
    assert message in said.err
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_all_unsupported_nodes_are_listed_at_once(tmp_path):
    model = parse("(float[2] x) => (y) { a = RandomUniformLike(x)  b = Bernoulli(a)  y = Mystery(b) }")
    with pytest.raises(onnx2c.CompileError, match=r"(?s)RandomUniformLike.*Bernoulli.*Mystery"):
        onnx2c.compile_model(model, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_header_gives_the_quantisation_of_the_ports(tmp_path):
    model = parse("""(uint8[4] x) => (int8[4] y) <float s = {0.5}, uint8 z = {7}, float t = {0.25}, int8 w = {-3}> {
        a = DequantizeLinear(x, s, z)  b = Tanh(a)  y = QuantizeLinear(b, t, w) }""")
    onnx2c.compile_model(model, tmp_path, name="q")
    header = (tmp_path / "q.h").read_text()
    for line in "INPUT_X_SCALE 0.5f", "INPUT_X_ZERO_POINT (7)", "OUTPUT_Y_SCALE 0.25f", "OUTPUT_Y_ZERO_POINT (-3)":
        assert f"#define Q_{line}\n" in header


def test_the_same_input_gives_the_same_bytes_in_any_process(tmp_path):
    onnx.save(residual_network(rows="rows", batch="batch")[1], path := tmp_path / "net.onnx")
    onnx2c.compile_model(path, tmp_path / "a", dim={"rows": (4, 30), "batch": (1, 2)}, cpu="cortex-m4")
    flags = ["--dim=rows=4..30,batch=1..2", "--cpu=cortex-m4"]
    subprocess.run([sys.executable, "-m", "onnx2c", "compile", path, "-o", tmp_path / "b", *flags], check=True)
    for name in "net.c", "net.h", "net.json":
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


@pytest.mark.parametrize("size", ["65,536", "65,536 B", "65_536", "65536 bytes"])
def test_a_size_is_taken_as_it_is_printed(size):
    assert Options.parse(ram=size).ram == 65536


@pytest.mark.parametrize("option", [{"ram": "1,5M"}, {"ram": "1,500M"}, {"ram": "65,53"}, {"cpu": "cortex-m3f"}])
def test_an_ambiguous_spelling_is_refused(option):
    with pytest.raises(onnx2c.CompileError):
        Options.parse(**option)


def test_a_core_may_be_named_as_in_a_data_sheet():
    names = ["cortex-m4f", "Cortex M7", "CM33F+nodsp", "Cortex-M0+", "m0+", "cortex-m35p", "cortex-m0plus+nofp"]
    cores = ["m4", "m7", "m33+nodsp", "m0plus", "m0plus", "m35p", "m0plus+nofp"]
    assert [Options.parse(cpu=name).cpu.name for name in names] == [f"cortex-{core}" for core in cores]
