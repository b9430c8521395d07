"""Runs the build step from a checkout, with any Python: nothing needs to be installed."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 (the build chooses this Python, not pip)
        sys.exit(
            f"onnx2c needs Python 3.10 or later, and {sys.executable} is older. Name another with ONNX2C_PYTHON in "
            "CMake, or with custom_onnx2c_python in PlatformIO."
        )
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    sys.meta_path.insert(0, PathFinder)  # or an editable install of another onnx2c would be found before this one

    from onnx2c.integration.main import main

    sys.exit(main())
