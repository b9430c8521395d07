import html.parser
import json

import numpy as np
import onnx
from support import compiled, parse


def facts_of(cli, *words):
    status, out, _ = cli("inspect", *words, "--json")
    assert status == 0
    return json.loads(out)


def test_figures_are_those_of_the_compiler(cli, cnn):
    facts, manifest = facts_of(cli, cnn, "--cpu", "cortex-m4"), compiled(cnn, cpu="cortex-m4").manifest
    assert facts["problems"] == []
    assert facts["memory"]["ram_bytes"] == manifest["ram_bytes"]
    assert facts["memory"]["smallest_ram_bytes"] == compiled(cnn, cpu="cortex-m4", optimize="ram").manifest["ram_bytes"]
    macs = {layer["name"]: layer["macs"] for layer in facts["layers"] if layer["macs"]}
    assert macs == {"first": 256 * 8 * 27, "second": 256 * 8 * 72, "scores": 1000}
    peaks = {layer["live_bytes"] for layer in facts["layers"] if layer["is_peak"]}
    assert peaks == {max(layer["live_bytes"] for layer in facts["layers"])}
    assert 0.8 * manifest["arena_bytes"] < peaks.pop() <= manifest["arena_bytes"]
    assert f"{manifest['ram_bytes']:,} B" in cli("inspect", cnn, "--cpu", "cortex-m4")[1]


def test_only_what_fell_back_to_float_is_marked(cli, cnn, images, int8_cnn, tmp_path):
    def marked(model):
        return {layer["name"] for layer in facts_of(cli, model)["layers"] if layer["is_float_fallback"]}

    assert marked(cnn) == marked(int8_cnn) == set()
    cli("quantize", cnn, "--data", images, "--exclude", "second", "-o", tmp_path / "mixed.onnx")
    assert "second" in marked(tmp_path / "mixed.onnx")
    assert "first" not in marked(tmp_path / "mixed.onnx")


def test_over_budget_shows_the_smallest_plan(cli, cnn):
    facts = facts_of(cli, cnn, "--ram", 100)
    assert f"--ram {facts['memory']['ram_bytes']} " in facts["problems"][0]


def test_an_unsupported_operator_leaves_the_signature(cli, save, tmp_path):
    model = save("(float[n, 2] x) => (float[n, 2] y) { a = Relu(x) y = RandomNormalLike(a) }")
    status, out, _ = cli("inspect", model, "--html", tmp_path / "page.html")
    assert status == 0
    for text in out, (tmp_path / "page.html").read_text("utf-8"):
        assert "float32[n, 2]" in text and "Relu" in text and "does not compile yet" in text


def test_dims_are_grouped_and_name_the_shapes(cli, save):
    model = save(
        "(float[2, n] a, float[n2, 3] b, float[m, 3] c) => (float[2, 3] y, float[?, 3] z) "
        "{ y = MatMul(a, b) z = Concat<axis = 0>(b, c) }"
    )
    status, out, _ = cli("inspect", model, "--dims", "--dim", "n2=2..9")
    rows = [line.split() for line in out.splitlines()]
    assert status == 0
    assert ["n", "2..9", "--dim", "n,", "n2"] in rows
    assert ["m", "1..?", "no", "bound", "yet", "m"] in rows
    assert "float32[m + n, 3]" in out and "--dim m=1..MAX" in out
    assert "m = 1, for want of a bound" in cli("inspect", model, "--dim", "n2=2..9")[1]


def test_names_stay_text(cli, save, tmp_path):
    name = '"></title></svg><script>alert(1)</script>\x1b[2J'
    model = onnx.load(path := save("(float[2, n] x) => (float[2, n] y) { y = Tanh(x) }"))
    node, (source,) = model.graph.node[0], model.graph.input
    node.name = node.input[0] = source.name = source.type.tensor_type.shape.dim[1].dim_param = name
    onnx.save(model, path)
    _, out, _ = cli("inspect", path, "--html", tmp_path / "page.html")
    assert "\x1b" not in out

    tags, texts = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed((tmp_path / "page.html").read_text("utf-8"))
    assert "rect" in tags and {"script", "link", "img"}.isdisjoint(tags)
    assert any("<script>alert(1)</script>" in text for text in texts)


def test_the_page_never_replaces_the_model(cli, cnn):
    before = cnn.read_bytes()
    assert cli("inspect", cnn, "--html", cnn)[0] == 2
    assert cnn.read_bytes() == before


def test_a_sparse_weight_is_no_input_of_a_model_that_cannot_be_traced(cli, save):
    model = onnx.load(path := save("(float[4] x, float[4] w) => (float[4] y) { y = Unheard(x, w) }"))
    values, indices = onnx.numpy_helper.from_array(np.float32([1]), "w"), onnx.numpy_helper.from_array(np.int64([2]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
    onnx.save(model, path)
    assert [port["name"] for port in json.loads(cli("inspect", path, "--json")[1])["inputs"]] == ["x"]


def saved(model, folder):
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def test_multiply_adds_are_counted_through_nested_sums(cli, tmp_path):
    model = parse("""(float[1,3,8,8] x, float[4,3,3,3] w) => (float[1,4,3,3] y) {
        c = Conv(x, w)  y = MaxPool<kernel_shape = [2,2], strides = [2,2]>(c) }""")
    assert facts_of(cli, saved(model, tmp_path))["macs"] == 4 * 6 * 6 * 27


def test_a_sum_that_many_elements_share_is_counted_once(cli, tmp_path):
    model = parse("""(float[4,50] x, float[4,50] z) => (float[4,50] y) <int64[1] axes = {1}> {
        s = ReduceSumSquare(x, axes)  y = Mul(z, s) }""")
    assert facts_of(cli, saved(model, tmp_path))["macs"] == 200


def test_a_loop_of_unknown_length_is_said_to_be_counted_once(cli, tmp_path):
    model = parse("""(float[1] x, bool go) => (float[1] y) <float[1] half = {0.5}> {
        y = Loop("", go, x) <body = b (int64 i, bool c, float[1] v) => (bool[1] more, float[1] w) {
            w = Mul(v, half)  more = Greater(w, half) }> }""")
    assert "cycles, for one trip of a loop that may make any number" in cli("inspect", saved(model, tmp_path))[1]
    assert any(layer["has_unknown_trips"] for layer in facts_of(cli, tmp_path / "m.onnx")["layers"])


def test_a_refusal_names_the_peak_of_the_table(cli, tmp_path):
    """The first node runs in place, so its two tensors take less room than those of the second."""
    model = parse("""(float[1000] x) => (float[1000] a, float[300] b) <int64[1] first = {0}, int64[1] end = {300}> {
        a = Neg(x)  part = Slice(a, first, end)  b = Abs(part) }""")
    facts = facts_of(cli, saved(model, tmp_path), "--ram", 100)
    (peak,) = (layer for layer in facts["layers"] if layer["is_peak"])
    assert peak["operator"] != "Neg" and f"the peak at {peak['operator']} '{peak['name']}'" in facts["problems"][0]
