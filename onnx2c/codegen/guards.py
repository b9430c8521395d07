"""The lines by which a generated file defends itself against compiler flags that would make it wrong."""

# These come before the includes, so that the inline functions of system headers get the same settings.
# GCC before 12 has a macro for only some of the flags, and Clang has none for reassociation.
EXACT_ARITHMETIC = """\
/* Float arithmetic must stay as it is written, even under -ffast-math and its parts. */
#if defined(__clang__)
#if __clang_major__ >= 13
#pragma clang fp reassociate(off)
#endif
#if __clang_major__ >= 18 && !defined(__apple_build_version__)
#pragma clang fp reciprocal(off)
#endif
#elif defined(__GNUC__)
#if __FINITE_MATH_ONLY__ || defined(__RECIPROCAL_MATH__) || defined(__ASSOCIATIVE_MATH__) || \\
    defined(__NO_SIGNED_ZEROS__) || (__GNUC__ < 12 && defined(__GCC_IEC_559) && __GCC_IEC_559 == 0)
#pragma GCC optimize("no-unsafe-math-optimizations", "no-finite-math-only")
#endif
#endif"""

# Only GCC has a pragma that brings NaN and infinity back on every CPU.
NO_FINITE_MATH = """\
#if defined(__clang__) || !defined(__GNUC__)
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || defined(_M_FP_FAST)
#error "onnx2c: fast math would make this model wrong. Give this file -fno-fast-math (Arm Compiler: -ffp-mode=full)."
#endif
#endif"""

RESERVED_BASE_REGISTER = """\
/* Assembly kernels borrow r9, where these forms of position-independent code keep the address of their data. */
#if (defined(__ARM_RWPI) || defined(__FDPIC__)) && !defined(ONNX2C_BORROW_REGISTERS) && !defined(ONNX2C_PORTABLE)
#define ONNX2C_PORTABLE
#endif"""

# No macro tells of -ffixed-r9 or -msingle-pic-base, so a function asks the compiler for the registers. The compiler
# quotes the line that fails, which therefore holds the message. For Thumb-1, GCC hands out no high registers at -Os,
# which link-time optimisation can bring in unseen. It still objects when the base register is overwritten.
_FREE_REGISTERS = """\
/* This is never called. It compiles only if r8, r9 and r10 are free for the assembly kernels to borrow. */
#if ({tuned}) && defined(__arm__) && !defined(ONNX2C_BORROW_REGISTERS)
__attribute__((used, section(".text.{prefix}_free_registers"))) static void onnx2c_free_registers(void)
{{
#if defined(__thumb2__) || defined(__clang__)
    int first, second, third;
    __asm__ volatile("" /* onnx2c: the flags reserve a register such as r9. Define ONNX2C_PORTABLE. */
        : "=h"(first), "=h"(second), "=h"(third) : : "r11", "r12", "lr");
#else
    __asm__ volatile("" /* onnx2c: the flags reserve a register such as r9. Define ONNX2C_PORTABLE. */
        : : : "r8", "r9", "r10");
#endif
}}
#endif"""


def free_registers(prefix: str, switches: list[str]) -> str:
    """The check is compiled if any of the macros in `switches` turns a tuned kernel on."""
    return _FREE_REGISTERS.format(prefix=prefix, tuned=" || ".join(switches) or "1")
