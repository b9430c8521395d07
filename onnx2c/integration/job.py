"""What the build systems' modules hand to `firmware`, and what they get back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from onnx2c.integration.cache import Compiled
from onnx2c.integration.request import Model
from onnx2c.target.toolchain import Toolchain


@dataclass(frozen=True)
class Memory:
    """One contiguous memory of the target."""

    source: str  # completes "131,072 bytes in ..."
    size: int
    holds_firmware: bool = True  # so it needs a reserve


@dataclass(frozen=True)
class Home:
    """Where a model's arena, or its weights, will lie."""

    memory: Memory | str  # or why it is not known
    section: str | None = None
    statement: str = ""  # for the linker's SECTIONS, if the firmware's own script does not place `section`
    others: Mapping[str, Memory] = field(default_factory=dict)  # by name, the regions that could be asked for instead
    fallback: Home | None = None  # slower, and taken without being asked for if the models do not fit otherwise


@dataclass(frozen=True)
class Partition:
    """The part of the flash that holds a model's weights file."""

    name: str
    size: int
    address: int | None = None  # where the CPU reads it, unless the firmware must map it first
    is_linked: bool = False  # the linker puts the file there, and no flashing tool


class SerialFlash(NamedTuple):
    """A chip that fetches its code and constants through a cache."""

    chip: str
    cache_bytes: int


@dataclass(frozen=True)
class Job:
    model: Model
    toolchain: Toolchain | None  # with the firmware's flags; None for a compiler that does not take GCC's
    homes: Mapping[str, Home]  # for "ram", "flash" and perhaps "overflow", which takes what the flash cannot
    directory: Path  # for the generated files
    partition: Partition | None = None
    serial_flash: SerialFlash | None = None
    system: Literal["esp-idf", "zephyr"] | None = None  # Arduino on an ESP32 is built on ESP-IDF

    @property
    def model_toolchain(self) -> Toolchain | None:
        """The toolchain, with the flags that the user added for the generated code."""
        return self.toolchain and self.toolchain.plus(self.model.compile_options)


@dataclass(frozen=True)
class Built:
    job: Job
    compiled: Compiled

    @property
    def sources(self) -> list[Path]:
        return [self.job.directory / name for name in self.compiled.manifest["sources"]]

    @property
    def linker_script(self) -> Path | None:
        """To be read after the firmware's own: by a last -T, or else as an input, at which the linker warns."""
        is_needed = any(home.statement for home in self.job.homes.values())
        is_needed |= bool(self.job.partition and self.job.partition.is_linked)
        return self.job.directory / f"{self.job.model.name}.ld" if is_needed else None

    @property
    def weights_file(self) -> Path:
        return self.job.directory / str(self.compiled.manifest["weights_file"]["file"])


@dataclass
class Report:
    """What to tell the user, each line once."""

    spell: Callable[[str], str]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
