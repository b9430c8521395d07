"""From the models of a firmware and what its build knows, to generated files and the flags to build them with."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnx2c.errors import UsageError
from onnx2c.integration.budget import TITLES, Budget, Memory
from onnx2c.integration.cache import Cache, Compiled
from onnx2c.integration.request import KINDS, Model
from onnx2c.options import parse_size
from onnx2c.target.cpu import CORES, Feature, parse_cpu
from onnx2c.target.toolchain import ProbeError, Toolchain, detect_cpu, lacks_cpu_flags, predefined_macros, reserves_r9


@dataclass(frozen=True)
class Home:
    """Where a model's arena, or its weights, will lie."""

    memory: Memory | str  # or why it is not known
    section: str | None = None


@dataclass(frozen=True)
class Job:
    model: Model
    toolchain: Toolchain | None  # None for a compiler that does not take GCC's flags
    homes: Mapping[str, Home]  # for "ram" and "flash"
    directory: Path  # for the generated files


@dataclass(frozen=True)
class Built:
    job: Job
    compiled: Compiled
    flags: list[str]  # for the generated sources, after the build's own

    @property
    def sources(self) -> list[Path]:
        return [self.job.directory / name for name in self.compiled.manifest["sources"]]

    def leaves_unused(self, feature: Feature) -> bool:
        """Whether the core may have this feature, and it was the flags and not the user that ruled it out."""
        cpu = parse_cpu(self.compiled.options["cpu"])
        on_core = feature in CORES[cpu.name.partition("+")[0]]
        return on_core and not cpu.has(feature) and "cpu" not in self.job.model.options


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


def build(jobs: Sequence[Job], cache: Cache, report: Report) -> list[Built]:
    """Compile the models of one firmware so that they fit it together."""
    _check_names([job.model.name for job in jobs], report)
    homes = [(_with_cpu(job, report), _known_memories(job)) for job in jobs]
    budget = Budget(homes, report.spell)
    for job in jobs:
        for kind in KINDS:
            report.note(_budget_origin(job, kind, budget))
    plans = budget.fit(cache)
    for plan in plans.values():
        report.note(plan.summary)
        for warning in plan.warnings:
            report.warn(f"{plan.manifest['name']}: {warning}")
    for claim in budget.claims:
        if (excess := budget.shortfall(claim.memory)) > 0:
            report.warn(
                f"with the budgets given by {report.spell(claim.kind)}, the models take {excess:,} bytes more than "
                f"the {budget.describe(claim.kind, claim.memory)}."
            )
    return [Built(job, plans[job.model.name], _extra_flags(job)) for job in jobs]


def publish(built: Sequence[Built]) -> list[Path]:
    """Bring each output folder up to date. Files that are already right keep their time, and are not rebuilt."""
    wanted = {}
    for one in built:
        for file in one.compiled.folder.iterdir():
            footer = _placement(one.job) if file.name == f"{one.compiled.manifest['name']}.h" else ""
            wanted[one.job.directory / file.name] = file.read_bytes() + footer.encode()
    for directory in {path.parent for path in wanted}:
        directory.mkdir(parents=True, exist_ok=True)
        for stale in set(directory.iterdir()) - wanted.keys():
            stale.unlink()
    for path, contents in wanted.items():
        if not path.exists() or path.read_bytes() != contents:
            draft = path.with_name(path.name + ".new")
            draft.write_bytes(contents)
            draft.replace(path)
    return list(wanted)


def warn_of_soft_float(built: Sequence[Built], report: Report) -> None:
    for one in built:
        if one.leaves_unused(Feature.FPU) and one.compiled.manifest["uses_float"]:
            cause = "computes in float, and these flags use no FPU"
        elif one.leaves_unused(Feature.MVE) and one.leaves_unused(Feature.FPU):
            cause = "cannot use Helium with these flags"
        else:
            continue
        report.warn(
            f"{one.job.model.name} {cause}, which is several times slower. Build with -mfloat-abi=hard if the chip "
            f"has that unit. If not, confirm with {report.spell('cpu')} {one.compiled.options['cpu']}."
        )


def _check_names(names: list[str], report: Report) -> None:
    seen = set()
    for name in names:
        if name.upper() in seen:  # as in its macros
            raise UsageError(f"two models of one firmware are named {name}. Rename one with {report.spell('name')}.")
        seen.add(name.upper())


def _known_memories(job: Job) -> dict[str, Memory]:
    return {kind: home.memory for kind, home in job.homes.items() if isinstance(home.memory, Memory)}


def _budget_origin(job: Job, kind: str, budget: Budget) -> str:
    memory = job.homes[kind].memory
    if kind in job.model.options:
        size = parse_size(job.model.options[kind])
        return f"{TITLES[kind]} budget {size:,} bytes for {job.model.name}, from {budget.spell(kind)}"
    if isinstance(memory, Memory):
        return budget.describe(kind, memory)
    return f"no {TITLES[kind]} budget: {memory} (set one with {budget.spell(kind)})"


def _with_cpu(job: Job, report: Report) -> Model:
    keyword, cpu = report.spell("cpu"), job.model.options.get("cpu")
    if cpu:
        report.note(f"CPU {cpu} for {job.model.name}, from {keyword}")
        return job.model
    cpu, origin = "generic", "as the compiler is neither GCC nor Clang"
    if job.toolchain:
        try:
            cpu, origin = detect_cpu(job.toolchain), "from the compiler's flags"
            if lacks_cpu_flags(job.toolchain):
                report.warn(
                    f"no -mcpu was found for {job.model.name}, so it gets portable C. Add that flag, or {keyword}."
                )
            elif reserves_r9(job.toolchain):
                cpu, origin = "generic", "as the flags reserve r9"
                report.warn(
                    f"the flags reserve r9, which the fast kernels borrow, so {job.model.name} gets portable C. "
                    f"If no interrupt handler relies on r9, name the CPU with {keyword}."
                )
        except ProbeError as error:
            origin = "as the compiler gave no answer"
            report.warn(f"the compiler did not say which CPU it builds for ({error}). Name it with {keyword}.")
    report.note(f"CPU {cpu}, {origin}")
    return dataclasses.replace(job.model, options=job.model.options | {"cpu": cpu})


def _extra_flags(job: Job) -> list[str]:
    flags = []
    if job.toolchain:
        levels = [flag for flag in job.toolchain.flags if flag.startswith("-O")]
        if not levels or levels[-1] in ("-O0", "-Og"):
            flags.append("-Os" if job.model.options.get("optimize", "").lower() == "flash" else "-O2")
        try:
            macros = predefined_macros(job.toolchain)
        except ProbeError:
            macros = {}
        if macros.get("__FINITE_MATH_ONLY__") == "1" or "__ASSOCIATIVE_MATH__" in macros:
            flags.append("-fno-fast-math")  # it would drop the checks for NaN, and change results
    return [*flags, *job.model.settings.get("compile_options", "").replace('"', "").split()]


def _placement(job: Job) -> str:
    """Sections go in the header rather than on the command line, so that every user of the header agrees."""
    prefix, arena, weights = job.model.name.upper(), job.homes["ram"].section, job.homes["flash"].section
    attribute = f' __attribute__((section("{arena}")))' if arena else ""
    return (
        f"\n/* From the build. Write: static {job.model.name}_arena_t arena {prefix}_PLACE_ARENA; */\n"
        f"#define {prefix}_PLACE_ARENA{attribute}\n"
    ) + (f'#define {prefix}_WEIGHTS_SECTION "{weights}"\n' if weights else "")
