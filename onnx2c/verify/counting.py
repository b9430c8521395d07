"""Count instructions on QEMU, with the plugin in `board/count.c`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence

from onnx2c.verify.executable import Executable, Request, call
from onnx2c.verify.qemu import BOARD_FOLDER, FirmwareError

_API_VERSIONS = (1, 2)  # a QEMU takes only some, and the calls that the plugin makes are the same in each


def marks(executable: Executable, requests: Sequence[Request], host_compiler: str) -> list[int] | None:
    """The instructions run before each `board_mark`. None if the plugin cannot be built, or QEMU takes none."""
    plugin = executable.path.with_name("count.so")
    flags = ["-O2", "-shared", "-fPIC", f"-DFIRST_COUNTED={executable.board.code}u"]
    if sys.platform == "darwin":
        flags.append("-Wl,-undefined,dynamic_lookup")
    for version in _API_VERSIONS:
        with contextlib.suppress(FirmwareError):
            call([host_compiler, *flags, f"-DAPI_VERSION={version}", BOARD_FOLDER / "count.c", "-o", plugin], None)
            executable.run(requests, ["-plugin", f"./{plugin.name}"])
            return list(map(int, plugin.with_name("counts").read_text().split()))
    return None
