"""The hooks and the self-test, as firmware uses them."""

import json
import subprocess
import sys

import onnx
import pytest
from support import SANITIZERS, WARNINGS, compiled

from onnx2c import compile_model

HOOKED = r"""
#include <stdio.h>
#include "net.h"
static net_arena_t arena;
void net_before_layer(int layer) { printf("+%d ", layer); }
void net_after_layer(int layer) { printf("-%d ", layer); }
int main(void)
{
    for (int layer = 0; layer < NET_LAYER_COUNT; layer++) puts(net_layer_name(layer));
    net_init(&arena);
    return net_run(&arena) != ONNX2C_OK || net_layer_name(NET_LAYER_COUNT);
}
"""
SELF_TEST = '#include "net.h"\nstatic net_arena_t arena;\nint main(void) { return !net_self_test(&arena); }\n'


def run(model, folder, main, **options):
    compile_model(model, folder, name="net", **options)
    (folder / "main.c").write_text(main)
    subprocess.run(["gcc", *WARNINGS, *SANITIZERS, "-O0", "main.c", "net.c", "-lm"], cwd=folder, check=True)
    return subprocess.run([folder / "a.out"], capture_output=True, text=True)


def test_hooks_bracket_each_layer_of_inspect(cli, cnn, tmp_path):
    model = onnx.load(cnn)
    model.graph.node[0].name = 'a "b" \\ ??/ %s */ é1'
    onnx.save(model, cnn)
    done = run(cnn, tmp_path, HOOKED, hooks=True, optimize="ram")
    *names, calls = done.stdout.split("\n")
    layers = json.loads(cli("inspect", cnn, "--json", "--optimize", "ram")[1])["layers"]
    assert done.returncode == 0
    assert names == [f"{layer['operator']} {layer['name']}" for layer in layers]
    entered, left = calls.split()[::2], calls.split()[1::2]
    assert [call.replace("+", "-") for call in entered] == left
    assert set(entered) == {f"+{layer['number']}" for layer in layers}
    assert len(entered) > len(layers), "a stream calls them for each band"


def test_neither_leaves_a_trace_when_off(cnn):
    files = compiled(cnn).files
    assert "_layer" not in files.source + files.header
    assert "self_test" not in files.source + files.header


@pytest.mark.parametrize("model", ["cnn", "int8_cnn"])
def test_the_self_test_finds_a_wrong_weight(model, request, tmp_path, planted_fault):
    path = request.getfixturevalue(model)
    assert run(path, tmp_path, SELF_TEST, self_test=True).returncode == 0
    planted_fault("second")
    done = run(path, tmp_path, SELF_TEST, self_test=True)
    assert (done.returncode, done.stderr) == (1, "")


def test_the_self_test_takes_any_type(save, tmp_path):
    model = save(
        """(string[n] words, int64[3] at, float16[5] h, int4[7] small)
            => (string[3] y, float16[5] g, uint4[7] u, bool[5] b) {
            y = Gather(words, at)
            g = Tanh(h)
            u = Cast<to = 21>(small)
            b = Less(g, h)
        }"""
    )
    assert run(model, tmp_path, SELF_TEST, self_test=True, dim="n=1..2").returncode == 0


def test_compiling_does_not_load_the_runtime(int8_cnn, tmp_path):
    script = "import sys, onnx2c.cli.main as m; sys.exit(m.main(sys.argv[1:]) or 'onnxruntime' in sys.modules)"
    flags = ["--self-test", "--hooks", "--quantized-io"]
    subprocess.run([sys.executable, "-c", script, "compile", int8_cnn, "-o", tmp_path, *flags], check=True)
