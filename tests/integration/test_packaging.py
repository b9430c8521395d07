import json
import re
import sys
import sysconfig
import venv
from pathlib import Path

from integration.projects import EXAMPLES, ROOT, CMakeProject, run

import onnx2c
from onnx2c.integration import environment


def test_the_manifests_agree():
    pyproject = (ROOT / "pyproject.toml").read_text()

    def declared(key):
        return json.loads(re.search(rf"^{key} = (.*)$", pyproject, re.MULTILINE)[1])

    assert declared("version") == onnx2c.__version__
    semantic_version = onnx2c.__version__.replace(".dev", "-dev")
    assert json.loads((ROOT / "library.json").read_text())["version"] == semantic_version
    of_builds = [each for each in declared("dependencies") if not each.startswith("tqdm")]  # that is for `quantize`
    assert of_builds == [*environment.COMPILER, environment.TFLITE_SCHEMA]
    assert declared("onnxruntime") + declared("litert") == [environment.ONNX_RUNTIME, environment.LITERT]
    library_version = json.loads((ROOT / "library.json").read_text())["version"]
    assert f'version: "{library_version}"' in (ROOT / "idf_component.yml").read_text().splitlines()
    _, included, own = (ROOT / "zephyr/requirements.txt").read_text().splitlines()
    assert [*(ROOT / "zephyr" / included.removeprefix("-r ")).read_text().split(), own] == of_builds


def test_find_package_finds_the_wheel_on_path(tmp_path):
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    run(*pip, "wheel", "--no-index", "--no-deps", "--no-build-isolation", "-w", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("onnx2c-*-py3-none-any.whl")

    home = tmp_path / "my env"
    venv.create(home, symlinks=True)
    clean = {"PYTHONPATH": ""}
    run(*pip, "--python", home / "bin/python", "install", "--no-index", "--no-deps", wheel, env=clean)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    package = home / "share/cmake/onnx2c"
    assert run(home / "bin/onnx2c", "--cmake-dir", env=clean) == str(package)
    project = CMakeProject(EXAMPLES / "digits", tmp_path / "build")
    first_on_path = {"PATH": f"{home}/bin:{run('printenv', 'PATH')}"}
    run("cmake", "-S", project.source, "-B", project.build_dir, "-G", "Ninja", env=clean | first_on_path)
    assert f"onnx2c_DIR:PATH={package}" in (project.build_dir / "CMakeCache.txt").read_text()
    project.build()
    assert "10 of 10 correct" in project.test()


def test_a_private_environment_that_cannot_be_made_gives_the_commands(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    cache = tmp_path / "my cache"
    offline = {"PYTHONPATH": "", "ONNX2C_CACHE_DIR": str(cache), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    project = CMakeProject(EXAMPLES / "digits", tmp_path / "build")
    said = project.configure(f"-DONNX2C_PYTHON={tmp_path}/bare/bin/python", fails=True, env=offline)
    assert "No matching distribution" in said
    assert re.search(rf"'{re.escape(str(cache))}/python-\w+/bin/python' -E -m pip install 'onnx>=", said)
    assert list(Path(cache).iterdir()) == []
