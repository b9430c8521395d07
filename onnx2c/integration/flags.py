"""What a firmware's C flags mean for a model: its CPU, the flags that it needs besides, and the speed they cost."""

from __future__ import annotations

import re
from collections.abc import Sequence

from onnx2c.integration.job import Built, Job, Report
from onnx2c.target.cpu import CORES, Feature, parse_cpu
from onnx2c.target.toolchain import ProbeError, Toolchain, detect_cpu, lacks_cpu_flags, predefined_macros, reserves_r9

# Flags that change the code, and that every GCC takes for every CPU.
_UNIVERSAL = re.compile(r"-O([0-3sg]?|fast)|-f(no-)?(fast-math|finite-math-only|math-errno)|-ffp-contract=(off|fast)")


def chosen_cpu(job: Job, report: Report) -> str:
    name, keyword, toolchain = job.model.name, report.spell("cpu"), job.model_toolchain
    if given := job.model.options.get("cpu"):
        report.note(f"CPU {given} for {name}, from {keyword}")
        return str(given)
    cpu, origin = "generic", "as the compiler is neither GCC nor Clang"
    if toolchain:
        try:
            cpu, origin = detect_cpu(toolchain), "from the compiler's flags"
            if lacks_cpu_flags(toolchain):
                report.warn(f"no -mcpu was found for {name}, so it gets portable C. Add that flag, or {keyword}.")
            elif reserves_r9(toolchain):
                cpu, origin = "generic", "as the flags reserve r9"
                report.warn(
                    f"the flags reserve r9, which the fast kernels borrow, so {name} gets portable C. "
                    f"If no interrupt handler relies on r9, name the CPU with {keyword}."
                )
        except ProbeError as error:
            origin = "as the compiler gave no answer"
            report.warn(f"the compiler did not say which CPU it builds for ({error}). Name it with {keyword}.")
    report.note(f"CPU {cpu}, {origin}")
    return cpu


def extra_flags(job: Job) -> list[str]:
    """For the generated sources, after the firmware's own."""
    flags = []
    if job.toolchain:
        levels = [flag for flag in job.toolchain.flags if flag.startswith("-O")]
        if not levels or levels[-1] in ("-O0", "-Og"):
            flags.append("-Os" if job.model.options.get("optimize", "").lower() == "flash" else "-O2")
        macros = _macros(job.toolchain)
        if macros.get("__FINITE_MATH_ONLY__") == "1" or "__ASSOCIATIVE_MATH__" in macros:
            flags.append("-fno-fast-math")  # it would drop the checks for NaN, and change results
    return [*flags, *job.model.compile_options]


def needs_libm(one: Built) -> bool:
    """Arm Compiler's and Microsoft's C libraries have the mathematics built in, and no libm to find."""
    toolchain = one.job.toolchain
    if not toolchain or not one.compiled.manifest["uses_float"]:
        return False
    return not _macros(toolchain).keys() & {"__ARMCC_VERSION", "_MSC_VER"}


def verifier_flags(job: Job, cpu: str) -> list[str]:
    """Those of the model's flags that `onnx2c verify` can pass to its own compiler, which is a GCC or the host's."""
    if not job.toolchain:
        return []
    flags = job.toolchain.plus(extra_flags(job)).flags
    macros = _macros(job.toolchain)
    if parse_cpu(cpu).has(Feature.THUMB) and "__arm__" in macros and "__clang__" not in macros:
        return list(flags)
    return list(filter(_UNIVERSAL.fullmatch, (flag.replace("-Oz", "-Os") for flag in flags)))


def leaves_unused(one: Built, feature: Feature) -> bool:
    """Whether the core may have this feature, and it was the flags and not the user that ruled it out."""
    cpu = parse_cpu(one.compiled.options["cpu"])
    on_core = feature in CORES.get(cpu.core, Feature.NONE)
    return on_core and not cpu.has(feature) and "cpu" not in one.job.model.options


def warn_of_soft_float(built: Sequence[Built], report: Report, remedy: str) -> None:
    """`remedy` says how to give `{flags}` to the whole firmware.

    Giving them to the model alone would link, but not run: vendors' start-up code turns the FPU on, and an RTOS
    saves its registers, only when they too are compiled for it.
    """
    for one in built:
        if leaves_unused(one, Feature.FPU) and one.compiled.manifest["uses_float"]:
            cause = "computes in float, and these flags use no FPU, which is many times slower"
        elif leaves_unused(one, Feature.MVE) and leaves_unused(one, Feature.FPU):
            cause = "cannot use Helium with these flags, which is several times slower"
        else:
            continue
        cpu = one.compiled.options["cpu"]
        report.warn(
            f"{one.job.model.name} {cause}. If the chip has that unit, {remedy.format(flags=_fpu_flags(cpu))}. "
            f"If not, confirm with {report.spell('cpu')} {cpu}."
        )


def _fpu_flags(cpu: str) -> str:
    """softfp links with soft libraries. GCC 7 needs the FPU's name, and single precision is what every chip has."""
    core = parse_cpu(cpu).core
    if Feature.MVE in CORES[core]:
        return "-mfloat-abi=softfp"
    return f"-mfloat-abi=softfp -mfpu=fpv{4 if core == 'cortex-m4' else 5}-sp-d16"


def _macros(toolchain: Toolchain) -> dict[str, str]:
    try:
        return predefined_macros(toolchain)
    except ProbeError:
        return {}
