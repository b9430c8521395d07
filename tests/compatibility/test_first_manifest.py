"""A NAME.json as onnx2c 0.1.0 wrote it. Its folder never changes."""

from pathlib import Path

import pytest

from onnx2c import CompileError
from onnx2c.options import Options

STORED = Path(__file__).with_name("manifest-first-form") / "digits.json"


def test_like_says_that_its_firmware_takes_no_weights_file():
    with pytest.raises(CompileError, match=r"digits\.json was compiled without --weights-file.*Build it once more"):
        Options.parse(like=STORED)
