"""The compile and link flags of a CMake target, from the variables and properties that cmake/ hands over."""

from __future__ import annotations

import dataclasses
import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from onnx2c.errors import UsageError, quoted
from onnx2c.integration.systems.genex import UNKNOWN, evaluate
from onnx2c.target.linker import LinkerSetup
from onnx2c.target.toolchain import Toolchain


@dataclass(frozen=True)
class CMakeTarget:
    name: str
    variables: Mapping[str, str]  # of the target's directory
    properties: Mapping[str, Mapping[str, str]]  # of the target, and of every target that it mentions

    def configurations(self) -> dict[str, CMakeTarget]:
        """The target in each configuration of a multi-configuration generator, or else under the empty name."""
        names = filter(None, self.variables["CMAKE_CONFIGURATION_TYPES"].split(";"))
        each = {n: dataclasses.replace(self, variables={**self.variables, "CMAKE_BUILD_TYPE": n}) for n in names}
        return each or {"": self}

    def toolchain(self) -> Toolchain | None:
        if self.variables["CMAKE_C_COMPILER_ID"] not in ("GNU", "Clang", "AppleClang", "ARMClang"):
            return None
        if self.variables["CMAKE_C_COMPILER_FRONTEND_VARIANT"] == "MSVC":
            return None
        triple = self.variables["CMAKE_C_COMPILER_TARGET"] if self.variables["CMAKE_C_COMPILER_ID"] != "GNU" else ""
        command = [self.variables["CMAKE_C_COMPILER"], *_split(self.variables["CMAKE_C_COMPILER_ARG1"])]
        flags = [
            *([f"--target={triple}"] if triple else []),
            *self._variable_flags("CMAKE_C_FLAGS"),
            *_split(self._evaluate(self._own("COMPILE_FLAGS"))),
            *self._options("COMPILE_OPTIONS", linking=False),
        ]
        return Toolchain.of(command, (flag for flag in flags if UNKNOWN not in flag))

    def linker_setup(self) -> LinkerSetup:
        # Ninja links in the top build folder, and Make in the target's own.
        ninja = "Ninja" in self.variables["CMAKE_GENERATOR"]
        directory = Path(self.variables["CMAKE_BINARY_DIR" if ninja else "CMAKE_CURRENT_BINARY_DIR"])
        libraries = self._collect("LINK_LIBRARIES", linking=True)
        flags = [
            *self._variable_flags("CMAKE_C_FLAGS"),
            *self._variable_flags("CMAKE_C_LINK_FLAGS"),
            *self._variable_flags("CMAKE_EXE_LINKER_FLAGS"),
            *_split(self._own("LINK_FLAGS")),
            *self._options("LINK_OPTIONS", linking=True),
            *(f"-L{folder}" for folder in self._collect("LINK_DIRECTORIES", linking=True)),
            *(word for item in libraries if item.startswith("-") for word in _split(item)),
        ]
        return LinkerSetup.of((flag for flag in flags if UNKNOWN not in flag), directory)

    def _own(self, name: str) -> str:
        return self.properties[self.name].get(name, "")

    def _variable_flags(self, name: str) -> list[str]:
        configured = f"{name}_{self.variables['CMAKE_BUILD_TYPE'].upper()}"
        return _split(f"{self.variables[name]} {self.variables.get(configured, '')}")

    def _options(self, name: str, linking: bool) -> Iterator[str]:
        for option in dict.fromkeys(self._collect(name, linking)):
            plain = option.removeprefix("LINKER:")
            if plain.startswith("SHELL:"):
                yield from _split(plain.removeprefix("SHELL:"))
            else:
                yield from [option] if plain == option else plain.split(",")

    def _collect(self, name: str, linking: bool) -> list[str]:
        """A property of the target, followed by what the targets that it links add to it."""
        items = self._items(self._own(name), linking)
        seen = {self.name}
        pending = self._items(self._own("LINK_LIBRARIES"), linking)
        while pending:
            library = pending.pop(0)
            if library in self.properties and library not in seen:
                seen.add(library)
                items += self._items(self.properties[library].get(f"INTERFACE_{name}", ""), linking)
                pending[:0] = self._items(self.properties[library].get("INTERFACE_LINK_LIBRARIES", ""), linking)
        return items

    def _items(self, text: str, linking: bool) -> list[str]:
        return [item for item in self._evaluate(text, linking).split(";") if item]

    def _evaluate(self, text: str, linking: bool = False, within: tuple[str, ...] = ()) -> str:
        facts = {
            "CONFIG": self.variables["CMAKE_BUILD_TYPE"],
            "C_COMPILER_ID": self.variables["CMAKE_C_COMPILER_ID"],
            "PLATFORM_ID": self.variables["CMAKE_SYSTEM_NAME"],
            "COMPILE_LANGUAGE": "C",
            "LINK_LANGUAGE": "C",
        }

        def query(name: str, values: list[str]) -> str | bool:
            if name in facts:
                return facts[name].lower() in map(str.lower, values) if values else facts[name]
            if name in ("COMPILE_LANG_AND_ID", "LINK_LANG_AND_ID"):
                return values[:1] == ["C"] and facts["C_COMPILER_ID"] in values[1:]
            if name == ("LINK_ONLY" if linking else "COMPILE_ONLY"):
                return ",".join(values)
            if name == "TARGET_PROPERTY" and values:
                owner = self.properties.get(values[0] if len(values) > 1 else self.name, {})
                value = owner.get(values[-1], "")
                return UNKNOWN if value in within else self._evaluate(value, linking, (*within, value))
            return UNKNOWN

        return evaluate(text, query)


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise UsageError(f"cannot read the flags {quoted(text)}: {error}.") from None
