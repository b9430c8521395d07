"""A quantised decoder keeps its cache as integers, and its attention as one layer."""

import numpy as np
import onnx
import pytest
from support import Built, oracle

from onnx2c.ir.layers import Attention

RUNS = 24
STATE = "k=k_next,v=v_next"


def decoder(is_masked):
    """Queries and keys are each scaled, as PyTorch exports it."""
    rng = np.random.default_rng(0)
    weights = ", ".join(f"float[8,8] w{n} = {{{', '.join(map(str, rng.normal(0, 0.4, 64).round(2)))}}}" for n in "qkv")
    mask = "first = Gather(kt, zero)  far = Less(first, never)  b = Where(far, least, none)  t = Add(u, b)"
    return f"""(float[1,8] x, float[past,8] k, float[past,8] v) => (y, k_next, v_next)
        <{weights}, float root = {{0.6}}, float never = {{-0.5}}, float least = {{-1e9}}, float none = {{0}},
        int64 zero = {{0}}> {{
        q = MatMul(x, wq)  fresh_k = MatMul(x, wk)  fresh_v = MatMul(x, wv)
        k_next = Concat<axis = 0>(k, fresh_k)  v_next = Concat<axis = 0>(v, fresh_v)
        kt = Transpose(k_next)  qs = Mul(q, root)  ks = Mul(kt, root)  u = MatMul(qs, ks)
        {mask if is_masked else "t = Identity(u)"}  p = Softmax(t)  y = MatMul(p, v_next) }}"""


@pytest.mark.parametrize(("is_masked", "flags"), [(False, ["--int8"]), (False, ["--min-snr=36"]), (True, ["--int8"])])
def test_the_cache_is_integers_that_attention_reads_in_place(is_masked, flags, cli, save, tmp_path):
    path, small = save(decoder(is_masked)), tmp_path / "q.onnx"
    np.save(tmp_path / "data.npy", data := np.random.default_rng(1).normal(size=(RUNS, 1, 8)).astype(np.float32))
    settings = f"--state={STATE}", f"--dim=past=0..{RUNS}"
    assert cli("quantize", path, "--data", tmp_path / "data.npy", "-o", small, *settings, *flags)[0] == 0

    model = onnx.load(small)
    built, state = Built(model, tmp_path, state=STATE, dim=f"past=0..{RUNS}"), [np.zeros((0, 8), np.float32)] * 2
    plan = built.compilation.plan
    (layer,) = (node for node in plan.program.graph.nodes if isinstance(node, Attention))
    assert [carry.versions for carry in plan.boundary.carries] == [(layer.keys.buffer,), (layer.values.buffer,)]
    assert layer.keys.dtype.kind == layer.values.dtype.kind == "i"
    assert layer.is_integer == (flags == ["--int8"] and not is_masked)
    for x, outcome in zip(data, built.run(*([x] for x in data)), strict=True):
        y, *state = oracle(model, [x, *state])
        np.testing.assert_allclose(outcome.outputs[0], y, atol=0.06)
