"""What the commands do when the machine, the user or the compiler itself ends a run."""

import os
import resource
import subprocess
import sys

import onnx
import pytest
from support import parse

import onnx2c
from onnx2c.cli.main import main
from onnx2c.compiler import translate, write_files
from onnx2c.errors import InternalError


@pytest.fixture
def model(tmp_path):
    onnx.save(parse("(float[3] x) => (y) { y = Softmax(x) }"), path := tmp_path / "m.onnx")
    return path


def failing_with(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_short_write_is_an_error(model, tmp_path, unbuffered):
    with (tmp_path / "one.c").open("w") as file:
        done = subprocess.run(
            [sys.executable, "-B", "-m", "onnx2c", model],
            stdout=file,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024)),
        )
    assert done.returncode == 1
    assert done.stderr.startswith("onnx2c: error: cannot write to standard output") and done.stderr.count("\n") == 1


def test_ctrl_c_ends_with_one_line(model, monkeypatch, capsys):
    monkeypatch.setattr("onnx2c.compiler.optimize", failing_with(KeyboardInterrupt()))
    assert main([str(model)]) == 130
    assert capsys.readouterr() == ("", "onnx2c: interrupted\n")


@pytest.mark.parametrize(
    ("place", "message"), [("frontend.ops.softmax.produce", "in Softmax node 'y'"), ("compiler.optimize", "in onnx2c")]
)
def test_our_own_fault_is_not_blamed_on_the_model(model, monkeypatch, place, message):
    monkeypatch.setattr(f"onnx2c.{place}", failing_with(KeyError("lost")))
    with pytest.raises(InternalError, match=f"{message}.*please report") as failure:
        main([str(model)])
    assert isinstance(failure.value.__cause__, KeyError)


def test_a_write_that_fails_leaves_the_earlier_files_whole(tmp_path):
    write_files(tmp_path / "out", {"m.c": "old", "m.h": "old"})
    with pytest.raises(onnx2c.CompileError, match="cannot write into"):
        write_files(tmp_path / "out", {"m.c": "new", "no folder/m.h": "new"})
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {"m.c": "old", "m.h": "old"}


def test_millions_of_empty_nodes_are_refused_before_they_are_parsed(tmp_path, monkeypatch):
    nodes = b"\x0a\x00" * 12_000_000
    (path := tmp_path / "m.onnx").write_bytes(b"\x3a\x80\xec\xb8\x0b" + nodes)  # the graph, and its length
    monkeypatch.setattr("onnx.load_model_from_string", failing_with(MemoryError()))
    with pytest.raises(onnx2c.CompileError, match="over 500,000 nodes"):
        onnx2c.compile_model(path, tmp_path)


def test_verify_proves_the_memory_plan(tmp_path, monkeypatch):
    def overlapping(*arguments):
        compilation = translate(*arguments)
        first, second = (port.view.buffer for port in compilation.plan.program.inputs)
        compilation.plan.blocks[second] = compilation.plan.blocks[first]
        return compilation

    onnx.save(parse("(float[3] a, float[3] b) => (y) { y = Add(a, b) }"), path := tmp_path / "m.onnx")
    monkeypatch.setattr("onnx2c.compiler.translate", overlapping)
    with pytest.raises(InternalError, match="in the memory plan"):
        main(["verify", str(path)])
