"""The files that the Xtensa board needs beside those in `board/xtensa/`, written from the table of instructions."""

from __future__ import annotations

from pathlib import Path

from onnx2c.verify.xtensa.encoding import assembler_macros, c_decoder
from onnx2c.verify.xtensa.instructions import EMULATED, NATIVE

# A direct call's distance cannot be filled in by a macro, so this takes the form that -mlongcalls gives.
# A function that is not yet defined may be a library's, which `board_call` finds out.
_CALL = r"""
.macro call8 function
.ifdef \function
movi a8, \function
.else
movi a9, \function
movi a8, board_call
.endif
callx8 a8
.endm
"""

# The tools take what a macro writes for data, so they must not move code. Nor must they refuse to mix the two ABIs.
_FLAGS = ("-Wa,--no-target-align,--no-link-relax,--abi-call0", "-Wl,--no-relax,--abi-call0")


def flags_with_sources(folder: Path) -> list[str]:
    """Writes them into `folder`, and gives the flags that GCC needs for the board."""
    (folder / "mnemonics.s").write_text(assembler_macros([*NATIVE, *EMULATED]) + _CALL)
    (folder / "emulated.h").write_text(c_decoder(EMULATED))
    return [f"-I{folder}", "-Xassembler", str(folder / "mnemonics.s"), *_FLAGS]
