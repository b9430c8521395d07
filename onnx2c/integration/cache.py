"""Compilations kept in the build folder, so that a model is compiled again only when its inputs change."""

from __future__ import annotations

import functools
import hashlib
import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx2c.errors import BudgetError
from onnx2c.integration import environment
from onnx2c.integration.flash import FlashMeter
from onnx2c.options import Options

if TYPE_CHECKING:
    from onnx2c.compiler import Compilation
    from onnx2c.planner.plan import Plan


@dataclass(frozen=True)
class Compiled:
    folder: Path  # holds the generated files
    options: dict[str, Any]
    manifest: dict[str, Any]
    summary: str
    warnings: list[str]
    inputs: dict[str, str | None]  # the digest of the model, and of each other file that was read
    offer: dict[str, Any] | None = None  # the `flash_bytes` and `speedup` that a generous flash budget would give
    inventory: dict[str, dict[str, Any]] = field(default_factory=dict)  # see `Files.inventory`
    why_estimated: str = ""  # what kept the compiler from measuring its flash

    @property
    def linked_bytes(self) -> int:
        """The size of the copy of the weights file that is linked into the firmware."""
        about = self.manifest.get("weights_file")
        return int(about["bytes"]) if about and about["linked"] else 0


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.used: set[Path] = set()
        self._plans: dict[Path, Plan] = {}  # those made in this run, by the folder of their files

    def compile(
        self, model: Path, options: Mapping[str, Any], least: str | None = None, meter: FlashMeter | None = None
    ) -> Compiled:
        """With `least`, the budget of that memory is the smallest that works. With no `meter`, flash is estimated."""
        entry = self._entry(model, options, least, meter and (repr(meter.toolchain), meter.arguments))
        if known := _read(entry):
            return known

        _require_packages(model, options)
        from onnx2c.compiler import translate, with_spare_flash

        inputs, measure = digests([model]), meter.flash_bytes if meter else None
        options = {**options, least: 1} if least else dict(options)
        try:
            compilation = translate(model, Options.parse(**options), measure)
        except BudgetError as error:
            if error.memory != least:
                raise
            options[error.memory] = error.needed
            compilation = translate(model, Options.parse(**options), measure)
        if compilation.files.options.flash != Options.parse(**options).flash:
            options["flash"] = compilation.files.options.flash  # the budget that gives this plan with no compiler
        inputs |= digests(model.parent / name for name in compilation.manifest.get("files", ()))
        inputs |= digests(compilation.source.stage_files if compilation.source else ())
        facts: dict[str, Any] = {"options": options, "manifest": compilation.manifest, "inputs": inputs}
        facts |= {"summary": compilation.summary, "warnings": list(compilation.warnings)}
        facts["inventory"] = compilation.files.inventory()
        if faster := with_spare_flash(compilation, Options.parse(**options), measure):
            speedup = compilation.plan.cycles / faster.plan.cycles
            facts["offer"] = {"flash_bytes": faster.manifest["flash_bytes"], "speedup": speedup}
        facts["why_estimated"] = meter.failure if meter else ""
        self._plans[entry / "files"] = compilation.plan
        return _write(entry, compilation, facts)

    def link(self, model: Path, alone: Compiled, linkage: Mapping[str, Any]) -> Compiled:
        """The plan and the figures of `alone`, with its C written again. `linkage` has the fields of a `Linkage`."""
        entry = self._entry(model, alone.options, linkage)
        if known := _read(entry):
            return known

        _require_packages(model, alone.options)
        from onnx2c.codegen.files import generate
        from onnx2c.codegen.linkage import Linkage
        from onnx2c.compiler import Compilation, translate

        options = Options.parse(**alone.options)
        plan = self._plans.get(alone.folder) or translate(model, options).plan
        files = generate(plan, alone.manifest["name"], options, Linkage(**linkage))
        facts = {key: value for key, value in vars(alone).items() if key != "folder"}
        return _write(entry, Compilation(plan, files, alone.manifest), facts)

    def _entry(self, model: Path, *settings: object) -> Path:
        key = json.dumps([str(model), *settings, _compiler_digest()], sort_keys=True)
        entry = self.folder / hashlib.sha256(key.encode()).hexdigest()[:16]
        self.used.add(entry)
        return entry

    def drop_unused(self) -> None:
        for entry in set(self.folder.glob("*")) - self.used:
            shutil.rmtree(entry, ignore_errors=True)  # it may be open in another program, or be Finder's own file


def _require_packages(model: Path, options: Mapping[str, Any]) -> None:
    for path in model, *(Path(options[key]) for key in ("before", "after") if key in options):
        environment.require(environment.needs(path))


def _read(entry: Path) -> Compiled | None:
    try:
        known = Compiled(entry / "files", **json.loads((entry / "record.json").read_text("utf-8")))
    except (FileNotFoundError, ValueError):
        return None
    return known if known.folder.is_dir() and known.inputs == digests(map(Path, known.inputs)) else None


def _write(entry: Path, compilation: Compilation, facts: Mapping[str, Any]) -> Compiled:
    shutil.rmtree(entry, ignore_errors=True)
    compilation.write(entry / "files")
    (entry / "record.json").write_text(json.dumps(facts), "utf-8")  # last, so that an entry with a record is whole
    return Compiled(entry / "files", **facts)


@functools.cache
def compiler_files() -> list[Path]:
    files = environment.PACKAGE.rglob("*.*")
    return sorted(file for file in files if file.suffix != ".pyc" and not file.name.startswith(".") and file.is_file())


@functools.cache
def _compiler_digest() -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in compiler_files())).hexdigest()


def digests(files: Iterable[Path]) -> dict[str, str | None]:
    return {str(file): hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None for file in files}
