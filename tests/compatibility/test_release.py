"""What was written against a release still works. Its folder holds what that release really gave, and never changes."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from compatibility import surface
from integration.projects import ROOT, CMakeProject, run
from integration.test_platformio import pio  # noqa: F401
from support import SANITIZERS, WARNINGS

RELEASE = Path(__file__).with_name("release-0.1.0")
RELEASED = RELEASE / "generated"
# A better plan or kernel may change these figures.
PLANNED = re.compile(r"(^|_)(arena|state|fast|stack|ram|weight|flash)_bytes$|^macs$|_LAYER_COUNT$", re.IGNORECASE)
EXAMPLES = {
    "digits": ("digits/src/main.c", "10 of 10 correct"),
    "smoother": ("streaming/main.c", "chunk 1: 5.0 6.0 7.0 8.0"),
    "vibration": ("variable_length/main.c", "1025 samples: ONNX2C_BAD_DIM"),
}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    surface.generate(RELEASE, folder)
    return folder


def lost(old, new, path=""):
    """What `new` lacks or has changed. It may have more keys, and more words in a list of words."""
    if isinstance(old, dict) and isinstance(new, dict):
        kept = [key for key in old if key in new and not PLANNED.search(key)]
        changed = [found for key in kept for found in lost(old[key], new[key], f"{path}/{key}")]
        return [f"{path}/{key} is gone" for key in old if key not in new] + changed
    if isinstance(old, set):
        return [f"{path}: {word} is gone" for word in sorted(old - new)]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [found for at, pair in enumerate(zip(old, new, strict=True)) for found in lost(*pair, f"{path}/{at}")]
    return [] if old == new else [f"{path} was {old}, and is {new}"]


def with_sets(names):
    if isinstance(names, dict):
        return {key: with_sets(part) for key, part in names.items()}
    return set(names) if isinstance(names, list) else names


def header_names(path):
    text = re.sub(r"/\*.*?\*/", "", path.read_text("utf-8"), flags=re.DOTALL)
    functions = re.findall(r"^(?:static inline )?(\w[\w *]*?)(\w+)\((.*)\);? *$", text, re.MULTILINE)
    return {
        "macros": {name: value.strip() for name, value in re.findall(r"^#define (\w+)(.*)", text, re.MULTILINE)},
        "statuses": dict(re.findall(r"(ONNX2C_\w+) = (\d+)", text)),
        "functions": {name: (returned, parameters) for returned, name, parameters in functions},
        "types": set(re.findall(r"(?:}|typedef char) (\w+_t)\b", text)),
        "dims": re.findall(r"(\w+);", "".join(re.findall(r"struct {([^{}]*)} dims;", text))),
    }


@pytest.mark.parametrize("part", surface.PARTS)
def test_names_keep_their_meaning(part):
    released = json.loads((RELEASE / "surface.json").read_text())[part]
    assert released
    assert lost(with_sets(released), with_sets(surface.PARTS[part](RELEASE))) == []


@pytest.mark.parametrize("name", surface.CASES)
def test_a_header_has_the_released_names(name, generated):
    released = header_names(RELEASED / f"{name}.h")
    assert f"{name}_run" in released["functions"] and len(released["statuses"]) == 6
    assert lost(released, header_names(generated / f"{name}.h")) == []


@pytest.mark.parametrize("name", surface.CASES)
def test_a_manifest_has_the_released_keys(name, generated):
    released, current = (json.loads((folder / f"{name}.json").read_text()) for folder in (RELEASED, generated))
    assert lost(released, current) == []
    assert surface.key_paths(released) <= surface.key_paths(current)


@pytest.mark.parametrize("compiler", [["gcc", "-xc", *WARNINGS], ["g++", "-xc++", "-std=c++11", "-Wall", "-Werror"]])
@pytest.mark.parametrize("is_released_first", [True, False])
def test_old_and_new_headers_compile_together(compiler, is_released_first, generated, tmp_path):
    folders = (RELEASED, generated) if is_released_first else (generated, RELEASED)
    headers = [folders[0] / "stepped.h", folders[1] / "odd.h"]  # both define the statuses and onnx2c_float16_t
    program = "".join(f'#include "{header}"\n' for header in headers)
    program += "onnx2c_status_t both(odd_arena_t *odd, stepped_arena_t *stepped)\n"
    program += "{ *stepped_input_half(stepped) = *odd_output_y(odd); return odd_run(odd); }\n"
    (tmp_path / "both.c").write_text(program)
    assert run(*compiler, "-fsyntax-only", tmp_path / "both.c") == ""


@pytest.mark.parametrize("name", [*EXAMPLES, "stepped"])
def test_a_released_program_runs_on_new_code(name, generated, tmp_path):
    main, printed = EXAMPLES.get(name, ("../stepped_main.c", "all as released"))
    sources = RELEASE / "examples" / main, generated / f"{name}.c"
    from_cmake = [f"-I{generated}", f"-D{name.upper()}_PLACE_ARENA="]
    run("gcc", *WARNINGS, *SANITIZERS, *from_cmake, *sources, "-lm", "-o", tmp_path / "program")
    assert printed in run(tmp_path / "program")


@pytest.mark.slow
@pytest.mark.parametrize(("main", "printed"), EXAMPLES.values())
def test_a_released_cmake_project_runs_on_qemu(main, printed, tmp_path):
    project = CMakeProject(RELEASE / "examples" / Path(main).parts[0], tmp_path)
    project.configure()
    project.build()
    assert printed in project.test()


@pytest.mark.slow
def test_the_released_platformio_project_runs_on_qemu(pio, tmp_path):  # noqa: F811
    project = shutil.copytree(RELEASE / "examples", tmp_path / "examples") / "platformio"
    settings = (project / "platformio.ini").read_text().replace("symlink://../..", f"symlink://{ROOT}")
    (project / "platformio.ini").write_text(f"{settings}custom_onnx2c_python = {sys.executable}\n")
    assert "10 of 10 correct" in pio(project, "run", "-t", "upload")
