/* The routines that an ESP8266 has in ROM, and that Debian's libgcc therefore lacks. They have the call0 ABI.
 *
 * Floats go through the FPU of QEMU's core. It also has double precision, which no ESP32 has, so those instructions are
 * given as bytes. They work on f0 and f1, and on a2 to a5.
 */
#include <stdint.h>

#define ROUTINE(name, text) \
    __asm__(".pushsection .text." #name ", \"ax\"\n .balign 4\n .global " #name "\n .type " #name ", @function\n" \
            #name ":\n" text "\n ret\n .size " #name ", . - " #name "\n .popsection");

ROUTINE(__divsi3, "quos a2, a2, a3")
ROUTINE(__udivsi3, "quou a2, a2, a3")
ROUTINE(__umodsi3, "remu a2, a2, a3")

#define SINGLE(mnemonic) "wfr f0, a2\n wfr f1, a3\n" mnemonic " f0, f0, f1\n rfr a2, f0"
ROUTINE(__addsf3, SINGLE("add.s"))
ROUTINE(__subsf3, SINGLE("sub.s"))
ROUTINE(__mulsf3, SINGLE("mul.s"))
ROUTINE(__floatsisf, "float.s f0, a2, 0\n rfr a2, f0")
ROUTINE(__floatunsisf, "ufloat.s f0, a2, 0\n rfr a2, f0")
ROUTINE(__fixunssfsi, "wfr f0, a2\n utrunc.s a2, f0, 0")

#define WORD(value) ".byte " #value " & 255, " #value " >> 8 & 255, " #value " >> 16\n"
#define FIRST_DOUBLE WORD(0x8e0320)                   /* wfrd f0, a3, a2 */
#define BOTH_DOUBLES FIRST_DOUBLE WORD(0x8e1540)      /* wfrd f1, a5, a4 */
#define DOUBLE_RESULT "rfr a2, f0\n" WORD(0xff3040)   /* rfrd a3, f0 */
ROUTINE(__adddf3, BOTH_DOUBLES WORD(0x0f0010) DOUBLE_RESULT)
ROUTINE(__subdf3, BOTH_DOUBLES WORD(0x1f0010) DOUBLE_RESULT)
ROUTINE(__muldf3, BOTH_DOUBLES WORD(0x2f0010) DOUBLE_RESULT)
/* QEMU does a whole division in mkdadj.d f0, f1, which divides f1 by f0. */
ROUTINE(__divdf3, WORD(0x8e1320) WORD(0x8e0540) WORD(0xff01d0) DOUBLE_RESULT)
ROUTINE(__floatsidf, WORD(0xcf0200) DOUBLE_RESULT)
ROUTINE(__floatunsidf, WORD(0xdf0200) DOUBLE_RESULT)
ROUTINE(__fixdfsi, FIRST_DOUBLE WORD(0x9f2000))
ROUTINE(__fixunsdfsi, FIRST_DOUBLE WORD(0xef2000))
ROUTINE(__extendsfdf2, "wfr f0, a2\n" WORD(0xfa0020) DOUBLE_RESULT)
ROUTINE(__truncdfsf2, FIRST_DOUBLE WORD(0xff0020) "rfr a2, f0")

int64_t __divmoddi4(int64_t x, int64_t y, int64_t *remainder);
uint64_t __udivmoddi4(uint64_t x, uint64_t y, uint64_t *remainder);

uint64_t __umulsidi3(uint32_t x, uint32_t y)
{
    uint32_t high;
    __asm__("muluh %0, %1, %2" : "=r"(high) : "r"(x), "r"(y));
    return (uint64_t)high << 32 | x * y;
}

uint64_t __muldi3(uint64_t x, uint64_t y)
{
    const uint32_t crossed = (uint32_t)x * (uint32_t)(y >> 32) + (uint32_t)(x >> 32) * (uint32_t)y;
    return __umulsidi3(x, y) + ((uint64_t)crossed << 32);
}

int64_t __divdi3(int64_t x, int64_t y)
{
    int64_t remainder;
    return __divmoddi4(x, y, &remainder);
}

uint64_t __udivdi3(uint64_t x, uint64_t y) { return __udivmoddi4(x, y, 0); }

uint64_t __umoddi3(uint64_t x, uint64_t y)
{
    uint64_t remainder;
    __udivmoddi4(x, y, &remainder);
    return remainder;
}
