"""The files of a compiled model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnx2c import __version__
from onnx2c.codegen import guards, self_test, stages
from onnx2c.codegen.cores.platforms import ready_made_source
from onnx2c.codegen.digests import DigestUnit
from onnx2c.codegen.entry_points import EntryPoints
from onnx2c.codegen.hooks import Hooks
from onnx2c.codegen.interface import Interface, Port
from onnx2c.codegen.linkage import ALONE, Linkage
from onnx2c.codegen.serve import HASHED_NAME, Server
from onnx2c.codegen.size import code_bytes, library_bytes
from onnx2c.codegen.source import c_source
from onnx2c.codegen.staging.fills import LITTLE_ENDIAN
from onnx2c.codegen.statements.literals import comment
from onnx2c.codegen.unit import TranslationUnit
from onnx2c.codegen.weights_file.update import WeightsUpdate, linked_copy_label, start_file
from onnx2c.emit.definitions import FlashArray
from onnx2c.ir import dims
from onnx2c.ir.dtypes import bits, is_float, type_name
from onnx2c.ir.scalar import Expr, walk
from onnx2c.ir.uses import parts
from onnx2c.ir.views import View
from onnx2c.kernels.templates import float_literal
from onnx2c.options import Options
from onnx2c.planner import costs
from onnx2c.planner.plan import Plan, Region
from onnx2c.templates import environment_beside

_ENVIRONMENT = environment_beside(__file__, ends_in_newline=True)
_ENVIRONMENT.filters |= {"float": float_literal, "upper_bound": dims.upper}
_HEADER = _ENVIRONMENT.get_template("header.h.j2")


@dataclass(frozen=True)
class Files:
    interface: Interface
    options: Options
    unit: TranslationUnit
    header: str
    manifest: dict[str, Any]
    others: Mapping[str, str | bytes] = field(default_factory=dict)  # by name, such as the weights file
    server: Server | None = None

    @cached_property
    def source(self) -> str:
        return self.source_between(f'{_banner(self.options)}\n#include "{self.interface.prefix}.h"')

    def source_between(self, head: str, tail: str = "") -> str:
        """`head` must declare what the header does."""
        if self.manifest["uses_float"]:
            head += f"\n\n{guards.NO_FINITE_MATH}"
        if self.unit.staged_contents and not self.unit.file:  # a file's check turns such a CPU down
            head += f"\n\n{LITTLE_ENDIAN}"
        if self.server:
            head += self.server.hook_declarations()
            tail = self.server.definitions() + tail
        return c_source(self.unit, head, tail)

    @property
    def flash_bytes_beside_object(self) -> int:
        """What the model takes besides the object of NAME.c: the library's routines, and any linked weights file."""
        linked = self.unit.file.size if self.unit.file and self.options.link_weights else 0
        return linked + library_bytes(self.interface.plan, self.options.cpu)

    def inventory(self) -> dict[str, dict[str, Any]]:
        """What other models may share, as `DigestUnit.inventory` gives it. A linked weights file is one constant."""
        digests = _digests(self.interface, self.options)
        labels = [definition.label for definition in digests.definitions]
        assert labels == [definition.label for definition in self.unit.definitions][: len(labels)]
        found = digests.inventory()
        for definition in self.unit.definitions[len(labels) :]:
            if isinstance(definition, FlashArray):  # the table of the weights file's check
                found[definition.label] = digests.constant_entry(definition)
        if self.unit.file and self.options.link_weights:  # no model's code may depend on its values, so none shares it
            found[linked_copy_label(self.interface.prefix)] = {
                "bytes": self.unit.file.size,
                "symbol": "",
                "digest": None,
            }
        return found


def generate(plan: Plan, name: str, options: Options, linkage: Linkage = ALONE) -> Files:
    interface = Interface(plan, name)
    unit = TranslationUnit(name, plan.program.string_bytes, linkage)
    scale_offsets = _write_code(unit, interface, options)
    update = WeightsUpdate(unit, _digests(interface, options), interface) if unit.file else None
    hooks = Hooks(plan, name, options)
    hooks.define_names(unit)
    stages.define_class_name(unit, interface)
    declarations = [*stages.declarations(interface), *hooks.declarations()]
    if options.self_test:
        declarations.append(self_test.declaration(interface))
    if update:
        update.define_check()
        declarations.append(update.declarations())
    server = Server(interface, options, _digests(Interface(plan, HASHED_NAME), options)) if options.serve else None
    if server:
        declarations.append(server.declarations())
    ports = *interface.inputs, *interface.outputs
    header = _HEADER.render(
        interface=interface,
        plan=plan,
        banner=_banner(options),
        symbols=[unit.symbol(symbol) for symbol in plan.symbols],
        weight_bytes=unit.weight_bytes,
        opaque_types={port.c_type: bits(port.view.dtype) for port in ports if port.is_opaque},
        declarations=declarations,
        scale_offsets=scale_offsets,
        comment=comment,
        Region=Region,
    )
    other_flash_bytes = code_bytes(unit, options.cpu, uses_float=_uses_float(plan)) + library_bytes(plan, options.cpu)
    manifest = _manifest(interface, options, unit.weight_bytes, other_flash_bytes)
    others: dict[str, str | bytes] = {**ready_made_source(manifest, _banner(options))}
    if server:
        others |= server.ready_made_source(_banner(options))
        manifest = server.added_to(manifest)
    manifest["sources"] += others
    if update:
        others |= update.files(options, _banner(options))
        manifest = update.added_to(manifest, options)
    return Files(interface, options, unit, header, manifest, others, server)


def _write_code(unit: TranslationUnit, interface: Interface, options: Options) -> dict[str, int]:
    """Define all that runs the model. Returns where the scales of its ports lie in the weights file, if it has one."""
    plan = interface.plan
    scale_offsets = start_file(unit, interface) if plan.program.has_weights_file else {}
    for symbol in plan.symbols:  # they are numbered in this order
        unit.symbol(symbol)
    EntryPoints(unit, interface, options, Hooks(plan, interface.prefix, options)).define()
    stages.define_put_row(unit, interface, options.cpu)
    if options.self_test:
        self_test.define(unit, interface, uses_float=_uses_float(plan))
    return scale_offsets


def _digests(interface: Interface, options: Options) -> DigestUnit:
    digests = DigestUnit(interface.prefix, interface.plan.program.string_bytes)
    _write_code(digests, interface, options)
    return digests


def _banner(options: Options) -> str:
    return comment(
        f"Generated by onnx2c {__version__} for {options.cpu.name}. This file carries no licence conditions."
    )


def _manifest(interface: Interface, options: Options, weight_bytes: int, other_flash_bytes: int) -> dict[str, Any]:
    plan = interface.plan
    return {
        "name": interface.prefix,
        "sources": [f"{interface.prefix}.c"],
        "cpu": options.cpu.name,
        "model_hash": plan.program.graph_hash or plan.program.model_hash,
        "arena_bytes": plan.arena_bytes,
        "state_bytes": plan.state_bytes,
        "fast_bytes": plan.fast_bytes,
        "stack_bytes": plan.stack_bytes,
        **({} if plan.second_stack_bytes is None else {"second_stack_bytes": plan.second_stack_bytes}),
        "ram_bytes": plan.ram_bytes,
        "weight_bytes": weight_bytes,
        "flash_bytes": weight_bytes + other_flash_bytes,
        "string_bytes": plan.program.string_bytes,
        "macs": costs.total_macs(plan.program.graph),
        "warmup_runs": plan.program.hop.warmup_runs if plan.program.hop else 0,
        "hooks": options.hooks,
        "self_test": options.self_test,
        "uses_float": _uses_float(plan),
        "dims": [
            {"name": dim.name, "c_name": dim.c_name, "min": dim.symbol.bounds[0], "max": dim.symbol.bounds[1]}
            for dim in interface.fields
        ],
        "inputs": [_describe(port) for port in interface.inputs],
        "outputs": [_describe(port) for port in interface.outputs],
        "state": [{"input": state.input, "output": state.output} for state in plan.program.states],
        **({"classes": list(plan.program.class_names)} if plan.program.class_names else {}),
    }


def _describe(port: Port) -> dict[str, Any]:
    described = {
        "name": port.name,
        "c_name": port.c_name,
        "dtype": type_name(port.view.dtype),
        "shape": list(port.axes),
    }
    return (
        described
        | (port.quantization._asdict() if port.quantization else {})
        | ({"external": True} if port.offset is None else {})
    )


def _uses_float(plan: Plan) -> bool:
    found = [part for part in parts(plan.program.graph.nodes) if isinstance(part, View | Expr)]
    expressions = walk(*(part for part in found if isinstance(part, Expr)))
    return any(is_float(part.dtype) for part in (*found, *expressions))
