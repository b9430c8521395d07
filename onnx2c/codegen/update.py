"""What `--weights-file` adds to a model's files: the file itself, its check, and what `--like` needs to know."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnx2c import __version__
from onnx2c.codegen.interface import Interface
from onnx2c.codegen.layout_hash import LayoutHasher
from onnx2c.codegen.unit import TranslationUnit
from onnx2c.codegen.weights_file import FORMAT, MAGIC, WeightsFile
from onnx2c.ir.dtypes import FLOAT, INT32
from onnx2c.options import Options
from onnx2c.templates import environment_beside

_TEXTS: Any = environment_beside(__file__).get_template("weights_file.c.j2").module
# Of each nibble. A byte's high nibble is shifted just four times.
_CRC_TABLE = np.array([zlib.crc32(bytes([nibble << 4])) ^ zlib.crc32(b"\0") for nibble in range(16)], np.uint32)


class WeightsUpdate:
    """Make it before any code, and call `check` after all other code."""

    def __init__(self, unit: TranslationUnit, interface: Interface) -> None:
        self._unit, self._interface, self._prefix = unit, interface, interface.prefix
        self._file = unit.file = WeightsFile()
        self._layout: dict[str, Any] = {}
        self.scale_offsets: dict[str, int] = {}  # by port; its zero point follows
        for port in (*interface.inputs, *interface.outputs):
            if levels := port.quantization:
                words = np.array([np.array(levels.scale, FLOAT).view(INT32), levels.zero_point]).astype(INT32)
                self.scale_offsets[port.parameter] = self._file.entry(port.parameter, words, None).offset

    def declarations(self) -> str:
        return str(_TEXTS.declarations(self._prefix, self._file.size)).strip()

    def check(self, entry_points: Sequence[str]) -> str:
        hasher, ports = LayoutHasher(self._unit), (*self._interface.inputs, *self._interface.outputs)
        facts = [(port.parameter, port.view.describe(), port.offset, bool(port.quantization)) for port in ports]
        layout_hash = hasher.of_all(*entry_points, repr((facts, self._file.size)))
        self._layout = {"layout_hash": layout_hash, "layers": hasher.layers(self._interface.plan)}
        magic, table = int.from_bytes(MAGIC, "little"), self._unit.constant("crc_table", _CRC_TABLE)
        return str(_TEXTS.check(self._prefix, magic, FORMAT, layout_hash, table)).strip()

    def files(self, options: Options, banner: str) -> dict[str, str | bytes]:
        contents = self._file.contents(self._layout["layout_hash"], self._interface.plan.program.model_hash)
        files: dict[str, str | bytes] = {f"{self._prefix}.weights": contents}
        if options.link_weights:
            words = np.frombuffer(contents, "<u8").tolist()
            files[f"{self._prefix}.weights.c"] = str(_TEXTS.linked_copy(self._prefix, banner, words))
        return files

    def added_to(self, manifest: dict[str, Any], options: Options) -> dict[str, Any]:
        about = {
            "file": f"{self._prefix}.weights",
            "format": FORMAT,
            "bytes": self._file.size,
            "linked": options.link_weights,
            "weights_hash": self._interface.plan.program.model_hash,
            "version": __version__,
            "options": replace(options, name=self._prefix).record(),
        }
        return manifest | {
            "sources": manifest["sources"] + [f"{self._prefix}.weights.c"] * options.link_weights,
            "flash_bytes": manifest["flash_bytes"] + self._file.size * options.link_weights,
            "weights_file": about | self._layout,
        }
