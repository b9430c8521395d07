"""The macros and pragmas that come before a generated file's definitions."""

from __future__ import annotations

from collections.abc import Mapping

from onnx2c.codegen import guards
from onnx2c.target import chips

_PRELUDE = """\
#if defined(__GNUC__)
#define ONNX2C_ALIGNED(bytes) __attribute__((aligned(bytes)))
#define ONNX2C_NOINLINE __attribute__((noinline))
#else
#define ONNX2C_ALIGNED(bytes)
#define ONNX2C_NOINLINE
#endif

/* At other levels GCC would spill registers, past the stack that was planned. -Os stays as it is. */
#if defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#if (defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M') || (defined(__riscv_xlen) && __riscv_xlen == 32) || \\
    defined(__XTENSA__)
#pragma GCC optimize("O2")
#endif
#endif

/* Clang would unroll or vectorise these loops and spill registers, past the stack that was planned. */
#if defined(__clang__) && defined(__ARM_FEATURE_MVE)
#define ONNX2C_ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#elif defined(__clang__)
#define ONNX2C_ROLLED _Pragma("nounroll")
#else
#define ONNX2C_ROLLED
#endif

#if defined(__GNUC__) && __GNUC__ >= 8
#define ONNX2C_UNROLLED _Pragma("GCC unroll 4")
#else
#define ONNX2C_UNROLLED
#endif

/* Keeps GCC from joining a store to the next. Packing bytes into a word takes longer than storing each. */
#if defined(__GNUC__) && defined(__thumb2__)
#define ONNX2C_APART __asm__ volatile("" ::: "memory");
#else
#define ONNX2C_APART
#endif

#ifdef {macro}_WEIGHTS_SECTION
#define {macro}_WEIGHTS __attribute__((section({macro}_WEIGHTS_SECTION)))
#else
#define {macro}_WEIGHTS
#endif"""

# Messages rather than #warning, which is not C99, and which would stop a build with -Werror.
_SLOW_BUILD = """\
#if !defined(ONNX2C_NO_WARNINGS) && !defined(ONNX2C_PORTABLE) && !({all_tuned})
#pragma message("onnx2c: warning: the compiler or its flags rule out tuned kernels of {prefix}, so it is slower. " \\
    "Use GCC or Clang with the CPU and FPU that it is for, use --cpu generic, or define ONNX2C_NO_WARNINGS.")
#endif
#if !defined(ONNX2C_NO_WARNINGS) && defined(__GNUC__) && !defined(__OPTIMIZE__)
#pragma message("onnx2c: warning: without optimisation {prefix} is slow, and may pass its stack bound. " \\
    "Compile this file with -O2 or -Os, or define ONNX2C_NO_WARNINGS.")
#endif"""

_ASSEMBLY_PRELUDE = r"""#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Woverlength-strings"
#endif

/* Under branch target identification, an indirect branch faults unless it lands on a BTI instruction, whose name not
 * every assembler takes. A long call is such a branch, and so is a load of pc that does not pop the stack. */
#if defined(__ARM_FEATURE_BTI_DEFAULT)
#define ONNX2C_LANDING_PAD "    .inst.w 0xf3af800f\n"
#define ONNX2C_RETURN_FROM_SLOT "    ldr lr, [sp, #0]\n    bx lr\n"
#else
#define ONNX2C_LANDING_PAD
#define ONNX2C_RETURN_FROM_SLOT "    ldr pc, [sp, #0]\n"
#endif

/* Functions are global, since with link-time optimisation a caller may land in another object. There Clang also
 * forgets the CPU's features, except within a function. */
#if defined(__clang__)
#define ONNX2C_ASSEMBLY(name, parameters, directives, text) \
    __attribute__((visibility("hidden"))) void name parameters; \
    __attribute__((naked, noinline, used)) void name parameters { __asm__(ONNX2C_LANDING_PAD text); }
#else
#define ONNX2C_ASSEMBLY(name, parameters, directives, text) \
    void name parameters; \
    __asm__(".pushsection .text." #name ",\"ax\",%progbits\n.balign 4\n.global " #name "\n.hidden " #name "\n" \
        directives ".type " #name ", %function\n" #name ":\n" ONNX2C_LANDING_PAD text \
        ".size " #name ", . - " #name "\n.popsection");
#endif"""


def prelude(prefix: str, switches: Mapping[str, str], includes: str, *, has_assembly: bool) -> list[str]:
    """`switches` has the macro for each preprocessor condition that a tuned kernel requires."""
    sections = [
        f"#if !defined(ONNX2C_PORTABLE) && ({condition})\n#define {name} 1\n#else\n#define {name} 0\n#endif"
        for condition, name in switches.items()
    ]
    if switches:
        sections.append(_SLOW_BUILD.format(prefix=prefix, all_tuned=" && ".join(switches.values())))
    if has_assembly:
        check = guards.free_registers(prefix, list(switches.values()))
        sections = [guards.RESERVED_BASE_REGISTER, *sections, _ASSEMBLY_PRELUDE, check]
    if any(chips.IDF_TARGET in condition for condition in switches):
        sections.insert(0, chips.IDF_CONFIGURATION)
    return [guards.EXACT_ARITHMETIC, *sections, includes, _PRELUDE.format(macro=prefix.upper())]
