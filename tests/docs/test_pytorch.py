"""The tutorial's commands work, and PyTorch's own quantised exports compile. These need the extra `pytorch`."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from support import Built, compiled

from onnx2c.ir.layers import Conv

ROOT = Path(__file__).parents[2]
TUTORIAL = (ROOT / "docs/guides/tutorial.md").read_text("utf-8").partition("\n## 1.")[2]


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("language, file", [("python", "train.py"), ("cmake", "CMakeLists.txt"), ("c", "main.c")])
def test_the_tutorial_quotes_its_files(language, file):
    (excerpt,) = blocks(language)
    source = (ROOT / "examples/tutorial" / file).read_text("utf-8")
    assert excerpt in source or textwrap.indent(excerpt, "    ") in source


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path):
    for name in "board", "tutorial":
        shutil.copytree(ROOT / "examples" / name, tmp_path / "examples" / name, ignore=shutil.ignore_patterns("build"))
    script = re.sub(r"^(.*)# this fails$", r"if \1; then exit 1; fi", "".join(blocks("sh")), flags=re.MULTILINE)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-ec", f"exec 2>&1\n{script}"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:]

    def without_figures(text):
        return " ".join(re.sub(r"\d[\d.]*", "0", text).split())

    for shown in blocks("text"):
        assert without_figures(shown) in without_figures(done.stdout)
    before, after = map(float, re.search(r"(\S+)% in float, (\S+)% quantised", done.stdout).groups())
    assert before > 95 and after > before - 1
    first, fitted = (
        tuple(map(int, run)) for run in re.findall(r"(\d+) of 10 correct, in an arena of (\d+)", done.stdout)
    )
    assert first[0] == fitted[0] >= 9 and fitted[1] <= min(first[1], 3900)


def network():
    from torch import manual_seed, nn

    manual_seed(0)
    first = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 5))


def after_qat(images, path):
    import torch
    from torch.ao import quantization

    model = quantization.QuantWrapper(network()).train()
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    quantization.fuse_modules_qat(model.module, [["0", "1", "2"], ["4", "5"]], inplace=True)
    optimizer = torch.optim.SGD(quantization.prepare_qat(model, inplace=True).parameters(), 0.01)
    for _ in range(5):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), torch.arange(len(images)) % 5).backward()
        optimizer.step()
    model = quantization.convert(model.eval())
    torch.onnx.export(model, (images[:1],), path, dynamo=False)
    return model


def after_pt2e(images, path):
    import torch
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as backend

    quantizer = backend.X86InductorQuantizer().set_global(backend.get_default_x86_inductor_quantization_config())
    model = prepare_pt2e(torch.export.export(network().eval(), (images[:1],)).module(), quantizer)
    for image in images:
        model(image[None])
    torch.onnx.export(model := convert_pt2e(model), (images[:1],), path, verbose=False)
    return model


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("export", [after_qat, after_pt2e])
def test_a_model_that_pytorch_quantised_compiles_as_it_is(export, tmp_path):
    import torch

    images = torch.from_numpy(np.random.default_rng(0).normal(size=(16, 3, 12, 12)).astype(np.float32))
    model = export(images, tmp_path / "model.onnx")
    built = Built(tmp_path / "model.onnx", tmp_path / "c")
    for image in images[:4, None]:
        expected = model(image).detach().numpy()
        np.testing.assert_allclose(built.outputs(image.numpy())[0], expected, atol=0.05 * np.abs(expected).max())
    layers = [node for node in compiled(tmp_path / "model.onnx").plan.program.graph.nodes if isinstance(node, Conv)]
    assert [layer.is_integer for layer in layers[:2]] == [True, True]
