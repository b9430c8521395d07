"""The generated C says whose each function and constant is, and has no arithmetic or loop that does nothing."""

import re
import textwrap
from pathlib import Path

import numpy as np
import pytest
from networks import Network
from support import Built, compiled, oracle, parse

from onnx2c.kernels import templates

IDLE = re.compile(r".*(?:[*/] 1|[-+] 0)\b(?!\.).*|.*for \(int32_t (\w+) = 0[,;].* \1 < 1;.*")
TWINS = """(float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y) <float[2, 2, 1, 1] w = {1, 2, 3, 4}>
    { a = Conv (x, w) t = Transpose <perm = [0, 1, 3, 2]> (a) s = CumSum (t, axis) y = Conv (s, w) }"""


def twins(first, second):
    model = parse(TWINS.replace("<float", "<int32 axis = {2}, float"))
    model.graph.node[0].name, model.graph.node[-1].name = first, second
    return model


def folded(template, **values):
    return templates._ENVIRONMENT.from_string(textwrap.dedent(template).lstrip("\n")).render(values)


def test_layers_that_share_a_kernel_and_weights_are_both_named_on_them():
    source = compiled(twins("/stem/Conv", "/head/Conv")).files.source
    shapes = r": float32\[1, 4, 4, 2\] -> float32\[1, 4, 4, 2\] \*/\n"
    both = rf"/\* Layer 1, Conv /stem/Conv{shapes}/\* Layer 5, Conv /head/Conv{shapes}"
    assert re.search(both + r"static ONNX2C_NOINLINE void conv_kernel_1\(", source)
    assert re.search(both + r"static const float layer1_stem_conv_weights\[", source)
    assert "conv_kernel_2" not in source and "head_conv" not in source


@pytest.mark.parametrize("name", ["*/ #error $name ??/\n\\", "é" * 500, "NET_WEIGHTS static h_t"])
def test_a_node_name_stays_text(name, tmp_path):
    model, x = twins(name, name + "2"), np.arange(32, dtype=np.float32).reshape(1, 2, 4, 4)
    built = Built(model, tmp_path, name="net")
    np.testing.assert_allclose(built.outputs(x)[0], oracle(model, [x])[0])
    assert built.manifest["flash_bytes"] == compiled(twins("a", "b")).manifest["flash_bytes"]


@pytest.mark.parametrize("cpu", ["generic", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_a_network_has_no_idle_code_and_no_anonymous_part(cpu, dtype):
    net = Network(dtype)
    features = net.conv(net.depthwise(net.conv(net.input(1, 1, 6, 6), 8)), 8, 1)
    source = compiled(net.model(net.dense(net.pooled(features), 4)), cpu=cpu).files.source
    assert [found[0] for found in IDLE.finditer(source)] == []
    constants = re.findall(r"^static const \w+ (\w+)\[", source, re.MULTILINE)
    assert constants and all(re.match(r"layers?\d", name) for name in constants)
    above = re.findall(r"(.*)\n(?:static ONNX2C_NOINLINE|ONNX2C_ASSEMBLY)", source)
    assert above and all(line.endswith("*/") for line in above)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("x{{ times(1) }} + k{{ over(1) }}{{ minus(0) }}{{ plus(0) }};", "x + k;"),
        ("x{{ times(10) }}{{ plus(1) }}{{ minus('n0') }}{{ minus(-2) }};", "x * 10 + 1 - n0 + 2;"),
        ("x{{ times(0) }}{{ over(2) }};", "x * 0 / 2;"),
    ],
)
def test_only_an_operand_that_changes_nothing_is_dropped(template, expected):
    assert folded(template) == expected


def test_a_loop_of_one_trip_becomes_a_block_that_keeps_its_steps():
    template = """
    {% call counted("k", n, "w += 4", pragma="") %}
        {% call counted("i", n, by=2, is_index_read=false) %}
            sum += w[k];
        {% endcall %}
    {% endcall %}
    """
    block = ["{", "    const int32_t k = 0;", "    {", "        sum += w[k];", "    }", "    w += 4;", "}"]
    assert folded(template, n=1).splitlines() == block
    for trips in (0, 3, "n0"):
        assert folded(template, n=trips).splitlines()[:2] == [
            f"for (int32_t k = 0; k < {trips}; k++, w += 4) {{",
            f"    ONNX2C_ROLLED for (int32_t i = 0; i < {trips}; i += 2) {{",
        ]


def test_every_kernel_template_loads():
    folder = Path(templates.__file__).parent
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*.j2")]
    assert names and all(map(templates._ENVIRONMENT.get_template, names))
