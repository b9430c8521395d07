"""Compilations kept in the build folder, so that a model is compiled again only when its inputs change."""

from __future__ import annotations

import functools
import hashlib
import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnx2c.errors import BudgetError
from onnx2c.integration import environment
from onnx2c.options import Options


@dataclass(frozen=True)
class Compiled:
    folder: Path  # holds the generated files
    options: dict[str, Any]
    manifest: dict[str, Any]
    summary: str
    warnings: list[str]
    inputs: dict[str, str | None]  # the digest of the model and of each file of external data
    offer: dict[str, Any] | None = None  # the `flash_bytes` and `speedup` that a generous flash budget would give
    inventory: dict[str, dict[str, Any]] = field(default_factory=dict)  # see codegen/linkage.py


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.used: set[Path] = set()

    def compile(
        self,
        model: Path,
        options: Mapping[str, Any],
        least: str | None = None,
        linkage: Mapping[str, Any] | None = None,
    ) -> Compiled:
        """With `least`, the budget of that memory is the smallest that works. `linkage` is for a `LinkedUnit`."""
        key = json.dumps([str(model), options, least, linkage, _compiler_digest()], sort_keys=True)
        entry = self.folder / hashlib.sha256(key.encode()).hexdigest()[:16]
        self.used.add(entry)
        record = entry / "record.json"
        try:
            known = Compiled(entry / "files", **json.loads(record.read_text("utf-8")))
            if known.folder.is_dir() and known.inputs == digests(map(Path, known.inputs)):
                return known
        except (FileNotFoundError, ValueError):
            pass

        environment.require(environment.needs(model))
        from onnx2c.codegen.files import generate
        from onnx2c.codegen.linkage import LinkedUnit, inventory
        from onnx2c.compiler import translate, with_spare_flash

        inputs = digests([model])
        options = {**options, least: 1} if least else dict(options)
        try:
            compilation = translate(model, Options.parse(**options))
        except BudgetError as error:
            if error.memory != least:
                raise
            options[error.memory] = error.needed
            compilation = translate(model, Options.parse(**options))
        inputs |= digests(model.parent / name for name in compilation.manifest.get("files", ()))
        definitions = inventory(compilation.files.unit)
        if linkage:
            plan, name = compilation.plan, compilation.manifest["name"]
            unit = LinkedUnit(name, plan.program.string_bytes, **linkage)
            compilation = replace(compilation, files=generate(plan, name, Options.parse(**options), unit))
        shutil.rmtree(entry, ignore_errors=True)
        compilation.write(entry / "files")
        facts: dict[str, Any] = {"options": options, "manifest": compilation.manifest, "inputs": inputs}
        facts |= {"summary": compilation.summary, "warnings": list(compilation.warnings), "inventory": definitions}
        if faster := with_spare_flash(compilation, Options.parse(**options)):
            speedup = compilation.plan.cycles / faster.plan.cycles
            facts["offer"] = {"flash_bytes": faster.manifest["flash_bytes"], "speedup": speedup}
        record.write_text(json.dumps(facts), "utf-8")  # last, so that an entry with a record is whole
        return Compiled(entry / "files", **facts)

    def drop_unused(self) -> None:
        for entry in set(self.folder.glob("*")) - self.used:
            shutil.rmtree(entry, ignore_errors=True)  # it may be open in another program, or be Finder's own file


@functools.cache
def compiler_files() -> list[Path]:
    files = environment.PACKAGE.rglob("*.*")
    return sorted(file for file in files if file.suffix != ".pyc" and not file.name.startswith(".") and file.is_file())


@functools.cache
def _compiler_digest() -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in compiler_files())).hexdigest()


def digests(files: Iterable[Path]) -> dict[str, str | None]:
    return {str(file): hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None for file in files}
