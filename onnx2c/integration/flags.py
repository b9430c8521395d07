"""What a firmware's C flags mean for a model: its CPU, the flags that it needs besides, and the speed they cost."""

from __future__ import annotations

import re
from collections.abc import Sequence

from onnx2c.integration.job import Built, Job, Report
from onnx2c.target.cpu import CORES, MODIFIERS, Feature, parse_cpu
from onnx2c.target.toolchain import (
    ProbeError,
    Toolchain,
    detect_cpu,
    lacks_cpu_flags,
    predefined_macros,
    reserving_flag,
)

# Flags that change the code, and that every GCC takes for every CPU.
_UNIVERSAL = re.compile(r"-O([0-3sg]?|fast)|-f(no-)?(fast-math|finite-math-only|math-errno)|-ffp-contract=(off|fast)")
# No macro tells of most of these under Clang.
_INEXACT_MATH = re.compile(
    r"-Ofast|-f(fast-math|finite-math-only|unsafe-math-optimizations|associative-math|reciprocal-math|approx-func)"
    r"|-fno-(signed-zeros|honor-nans|honor-infinities)|-ffp-model=(fast|aggressive)"
)
_PSRAM_FIX = "-mfix-esp32-psram-cache-issue"
_BORROW = "-DONNX2C_BORROW_REGISTERS"


def chosen_cpu(job: Job, report: Report) -> str:
    name, toolchain = job.model.name, job.model_toolchain
    if given := job.model.options.get("cpu"):
        cpu, origin = _less_unsaved_units(str(given), job), f"from {report.spell('cpu')}"
        described = f"{cpu} for {name}"
    else:
        cpu, origin = _detected_cpu(job, report)
        described = cpu
    may_borrow = cpu == "generic" or _BORROW in job.model.compile_options
    if toolchain and not may_borrow and (flag := reserving_flag(toolchain)):
        report.warn(
            f"{flag} reserves a register that the fast kernels borrow, so {name} gets portable C. "
            f"If no interrupt handler relies on that register, add {_BORROW} to {report.spell('compile_options')}."
        )
        report.note(f"CPU generic, as {flag} reserves a register")
        return "generic"
    report.note(f"CPU {described}, {origin}")
    return cpu


def _detected_cpu(job: Job, report: Report) -> tuple[str, str]:
    """The CPU, and how it was learnt."""
    name, keyword, toolchain = job.model.name, report.spell("cpu"), job.model_toolchain
    if not toolchain:
        return "generic", "as the compiler is neither GCC nor Clang"
    try:
        if lacks_cpu_flags(toolchain):
            report.warn(f"no -mcpu was found for {name}, so it gets portable C. Add that flag, or {keyword}.")
        cpu = detect_cpu(toolchain)
    except ProbeError as error:
        report.warn(f"the compiler did not say which CPU it builds for ({error}). Name it with {keyword}.")
        return "generic", "as the compiler gave no answer"
    if parse_cpu(cpu).has(Feature.XTENSA_LOOPS) and not job.system:
        return "generic", "as only ESP-IDF and Zephyr tell the C which ESP32 it is for"
    if _PSRAM_FIX in toolchain.flags and job.homes["ram"].section:
        report.warn(
            f"{name} gets portable C, as the arena may lie in PSRAM and assembly would lack {_PSRAM_FIX}. "
            "If your ESP32 is of revision 3 or later, set CONFIG_ESP32_REV_MIN_3=y."
        )
        return "generic", f"as {_PSRAM_FIX} does not reach assembly"
    return _less_unsaved_units(cpu, job), "from the compiler's flags"


def _less_unsaved_units(cpu: str, job: Job) -> str:
    """Zephyr saves neither MAC16 nor, as a rule, the S3's vector unit when it switches threads."""
    if job.system != "zephyr":
        return cpu
    return cpu + "".join(f"+{name}" for name in ("nomac16", "nopie") if parse_cpu(cpu).has(MODIFIERS[name]))


def extra_flags(job: Job) -> list[str]:
    """The flags that the generated sources get after the firmware's own."""
    flags = []
    if job.toolchain:
        levels = [flag for flag in job.toolchain.flags if flag.startswith("-O")]
        if not levels or levels[-1] in ("-O0", "-Og"):
            flags.append("-Os" if job.model.options.get("optimize", "").lower() == "flash" else "-O2")
        macros = _macros(job.toolchain)
        if macros.get("__FINITE_MATH_ONLY__") == "1" or any(map(_INEXACT_MATH.fullmatch, job.toolchain.flags)):
            flags.append("-ffp-mode=full" if "__ARMCC_VERSION" in macros else "-fno-fast-math")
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


def uses_fpu_registers(toolchain: Toolchain) -> bool:
    return bool(_macros(toolchain).keys() & {"__ARM_FP", "__ARM_FEATURE_MVE", "__riscv_flen"})


def always_uses_fpu(toolchain: Toolchain) -> bool:
    """An Xtensa compiler has no flag that keeps it from its core's FPU."""
    return "__XTENSA__" in _macros(toolchain) and "__XTENSA_SOFT_FLOAT__" not in _macros(toolchain)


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
