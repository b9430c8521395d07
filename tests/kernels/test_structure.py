"""An instruction set stays in its own folder."""

import re
from pathlib import Path

import onnx2c

PACKAGE = Path(onnx2c.__file__).parent


def files_with(pattern, *packages):
    paths = [path for package in packages for path in (PACKAGE / package).rglob("*") if path.suffix in (".py", ".j2")]
    return {path.relative_to(PACKAGE).as_posix() for path in paths if re.search(pattern, path.read_text("utf-8"))}


def test_only_the_choices_and_the_instruction_sets_ask_for_features():
    asking = files_with(r"\bFeature\b", "kernels")
    assert {name for name in asking if not name.startswith("kernels/isa/")} == {"kernels/choices.py"}


def test_helium_lies_in_one_folder():
    naming = files_with(r"Feature\.MVE|\bmve|arm_mve|32x4_t|q_[fsu]32", "kernels", "passes", "planner", "codegen")
    assert {name for name in naming if not name.startswith("kernels/isa/mve/")} == {"kernels/choices.py"}
