"""The NAME.json of firmware that takes a weights file, and how another compilation differs from it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from onnx2c.errors import CompileError, UsageError, printable, quoted

Manifest = Mapping[str, Any]
_OF_THE_FILE = {"options": dict, "layers": list, "layout_hash": str, "version": str}
_REMEDY = "Give the NAME.json that was written with the firmware's NAME.c"
_OF_A_PORT = ("name", "dtype", "shape")


class Fielded(NamedTuple):
    path: str
    manifest: Manifest

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Fielded:
        place, manifest = _read_manifest(path)
        if "weights_file" not in manifest:
            raise CompileError(
                f"--like: {place} was compiled without --weights-file, so that firmware cannot take new weights. "
                "Build it once more, with that option."
            )
        about = manifest["weights_file"]
        is_whole = isinstance(about, dict) and all(isinstance(about.get(k), t) for k, t in _OF_THE_FILE.items())
        lists = [about["layers"], manifest.get("inputs"), manifest.get("outputs")] if is_whole else [None]
        if not all(isinstance(some, list) and all(isinstance(each, dict) for each in some) for some in lists):
            raise CompileError(f"--like: {place} is damaged. {_REMEDY}.")
        return cls(place, manifest)

    @property
    def options(self) -> Mapping[str, Any]:
        return dict(self.manifest["weights_file"]["options"])

    @property
    def version(self) -> str:
        """The version of onnx2c that built the firmware."""
        return printable(self.manifest["weights_file"]["version"])

    def require_version(self, own_version: str) -> None:
        """Call this on a refusal. Another version plans and packs otherwise, so the model may not be to blame."""
        if self.version != own_version:
            raise CompileError(
                f"--like: the firmware of {self.path} was built with onnx2c {self.version}, and onnx2c {own_version} "
                f"cannot write weights for it. Use onnx2c {self.version} for this firmware, or build new firmware, "
                "without --like."
            )

    def require_fit(self, new: Manifest) -> None:
        if new["weights_file"]["layout_hash"] != self.manifest["weights_file"]["layout_hash"]:
            found = list(_differences(self.manifest, new)) or ["its graph differs in how its layers are connected"]
            raise CompileError(
                f"this model does not fit the firmware of {self.path}:\n"
                + "".join(f"- {difference}\n" for difference in found)
                + "Undo that, or build new firmware for it, without --like."
            )
        # The names stay in the firmware, so it would give the old ones for the new model's answers.
        for number, (was, now) in enumerate(zip(_classes_in(self.manifest), _classes_in(new), strict=False)):
            if was != now:
                raise CompileError(
                    f"class {number} of this model is {quoted(now)}, and the firmware of {self.path} calls it "
                    f"{quoted(was)}. Train with the firmware's classes in their order, or build new firmware. "
                    "If the old names will do, give them with --classes."
                )


def served_options(path: str) -> dict[str, Any]:
    """The options of firmware that was compiled with --serve, from its NAME.json."""
    place, manifest = _read_manifest(path)
    about = manifest.get("serve")
    if not isinstance(about, dict) or not isinstance(about.get("options"), dict):
        raise CompileError(f"--like: {place} was compiled without --serve. Build the firmware with that option.")
    return dict(about["options"])


def firmware_classes(path: str) -> tuple[str, ...]:
    """The names that firmware was built with, from its NAME.json."""
    return _classes_in(_read_manifest(path)[1])


def _classes_in(manifest: Manifest) -> tuple[str, ...]:
    names = manifest.get("classes")
    return tuple(map(str, names)) if isinstance(names, list) else ()


def _read_manifest(path: str | os.PathLike[str]) -> tuple[str, Manifest]:
    """The path as messages show it, and the contents."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"give the path of a NAME.json, not a {type(path).__name__}.")
    place = printable(os.fspath(path))
    try:
        manifest = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise CompileError(f"--like cannot read {place}: {error.strerror}. {_REMEDY}.") from None
    except (ValueError, RecursionError):
        raise CompileError(f"--like: {place} is not JSON. {_REMEDY}.") from None
    if not isinstance(manifest, dict) or "arena_bytes" not in manifest:
        raise CompileError(f"--like: {place} does not describe a compiled model. {_REMEDY}.")
    return place, manifest


def first_other_layer(old: Manifest, new: Manifest) -> tuple[Manifest, Manifest] | None:
    """The old and the new. A change of shape comes first, since it may move the code of every layer."""
    pairs = list(zip(old["weights_file"]["layers"], new["weights_file"]["layers"], strict=False))
    keys = (("operator", "result"), ("code",))
    return next(((a, b) for some in keys for a, b in pairs if any(a.get(key) != b[key] for key in some)), None)


def describe_layer(layer: Manifest) -> str:
    return f"{printable(str(layer.get('operator')))} node {quoted(str(layer.get('name')))}"


def option_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for key in sorted({*old, *new}):
        was, now = (json.dumps(options[key]) if key in options else "not given" for options in (old, new))
        if was != now:
            yield f"--{key.replace('_', '-')} is {now}, and was {was}"


def _differences(old: Manifest, new: Manifest) -> Iterator[str]:
    before, after = old["weights_file"], new["weights_file"]
    yield from option_differences(before["options"], after["options"])
    for kind in "inputs", "outputs":
        was, now = (", ".join(" ".join(str(port.get(k)) for k in _OF_A_PORT) for port in m[kind]) for m in (old, new))
        if was != now:
            yield f"its {kind} are {printable(now)}, and were {printable(was)}"
    if len(before["layers"]) != len(after["layers"]):
        yield f"it has {len(after['layers'])} layers, and had {len(before['layers'])}"
    if pair := first_other_layer(old, new):
        was, now = (f"{layer.get('operator')} giving {layer.get('result')}" for layer in pair)
        how = (
            f"is a {now}, where there was a {was}" if was != now else "needs other code, for an attribute or a setting"
        )
        yield f"the first layer that differs, {describe_layer(pair[1])}, {printable(how)}"
