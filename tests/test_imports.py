"""Imports run one way, and `compile` brings in nothing that a user's build does not have."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import onnx2c

PACKAGE = Path(onnx2c.__file__).parent
# Each may import those before it.
ORDER = [
    *("collector", "errors", "formats", "limits", "names", "templates", "target", "fielded", "stage_settings"),
    *("options", "ir", "frontend", "passes", "emit", "kernels", "planner", "codegen", "compiler"),
    *("verify", "report", "quantize", "integration", "cli", "__main__"),
]


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, _, rest in ((prefix + alias.name).partition(".") for alias in node.names):
                if package == "onnx2c" and (part := rest.partition(".")[0]) in ORDER:
                    yield part


def test_no_stage_imports_a_later_one():
    backward = [
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in PACKAGE.rglob("*.py")
        if (own := path.relative_to(PACKAGE).parts[0].removesuffix(".py")) != "__init__"
        for part in imported_parts(path)
        if ORDER.index(part) > ORDER.index(own)
    ]
    assert backward == []


def test_compiling_imports_no_runtime_and_no_tflite_schema():
    script = "import sys, onnx2c.cli.main, onnx2c.compiler; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"onnxruntime", "ai_edge_litert", "tflite", "flatbuffers"}.isdisjoint(loaded)


@pytest.mark.parametrize("flags", ["--help", "--version", "--cmake-dir", "compile --help", "model.onnx --help"])
def test_help_does_not_load_the_compiler(flags):
    command = [sys.executable, "-X", "importtime", "-m", "onnx2c", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout and "onnx2c.cli.main" in loaded
    assert {"numpy", "onnx", "jinja2", "onnx2c.compiler"}.isdisjoint(loaded)
