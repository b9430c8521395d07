/* The exception vectors of the Xtensa board, and the instructions of the ESP32 and ESP32-S3 that QEMU's core lacks.
 * It has the call0 ABI, and calls no library, whose instructions would be counted. */
#include <stdint.h>

#include "simcall.h"

enum { STATUS_REFUSED = 97, STATUS_FAULT = 99 }; /* qemu.py knows these */
enum { LBEG = 0, LEND = 1, LCOUNT = 2, EPC1 = 177, EXCCAUSE = 232 };
enum { ILLEGAL_INSTRUCTION = 0, UNALIGNED_ACCESS = 9 };

#define READ_SPECIAL(number) ({ register uint32_t a2 __asm__("a2"); __asm__ volatile(".byte 0x20, %1, 0x03" : "=r"(a2) : "i"(number)); a2 + 0; })
#define WRITE_SPECIAL(number, value) ({ register uint32_t a2 __asm__("a2") = value; __asm__ volatile(".byte 0x20, %1, 0x13" : : "r"(a2), "i"(number)); })

/* The state of the code that trapped. The handler's stack lies below it. */
struct {
    uint32_t stack[256], a[16], sar;
} board_trapped __attribute__((aligned(16)));
#define a_registers board_trapped.a

__asm__(".pushsection .vectors, \"ax\"\n .begin no-transform\n .global board_vectors\n board_vectors:\n"
        /* Every call is a call8, so only windows of eight registers are saved and restored. */
        ".org 0x80\n s32e a0, a9, -16\n l32e a0, a1, -12\n s32e a1, a9, -12\n s32e a2, a9, -8\n s32e a3, a9, -4\n"
        "s32e a4, a0, -32\n s32e a5, a0, -28\n s32e a6, a0, -24\n s32e a7, a0, -20\n rfwo\n"
        ".org 0xC0\n l32e a0, a9, -16\n l32e a1, a9, -12\n l32e a2, a9, -8\n l32e a7, a1, -12\n l32e a3, a9, -4\n"
        "l32e a4, a7, -32\n l32e a5, a7, -28\n l32e a6, a7, -24\n l32e a7, a7, -20\n rfwu\n"

        ".org 0x100\n 1: .word board_trapped + 1024\n"
        "2: wsr.excsave1 a0\n l32r a0, 1b\n"
        ".irp n,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n s32i a\\n, a0, 4 * \\n\n .endr\n"
        "mov.n sp, a0\n rsr.excsave1 a2\n s32i a2, sp, 0\n rsr.sar a2\n s32i a2, sp, 64\n"
        "call0 board_trap\n"
        "l32i a2, sp, 64\n wsr.sar a2\n"
        ".irp n,0,2,3,4,5,6,7,8,9,10,11,12,13,14,15,1\n l32i a\\n, sp, 4 * \\n\n .endr\n rfe\n"

        /* Calls the function at a9 for a call8. A library's has the call0 ABI, and so needs a window made for it. */
        ".org 0x200\n .global board_call\n board_call: bbsi a9, 26, 3f\n jx a9\n"
        "3: wsr.excsave2 a9\n entry sp, 32\n mov.n a12, a0\n rsr.excsave2 a0\n callx0 a0\n mov.n a0, a12\n retw\n"

        ".org 0x300\n j 2b\n .org 0x3C0\n call0 board_double_trap\n .end no-transform\n .popsection");

static void print(const char *text)
{
    for (; *text; text++) simcall(SIM_WRITE, 2, (uintptr_t)text, 1);
}

__attribute__((noreturn, noinline)) static void refuse(const char *cause)
{
    const uint32_t address = READ_SPECIAL(EPC1);
    char digits[9];
    for (int place = 0; place < 8; place++) digits[place] = "0123456789abcdef"[address >> (28 - 4 * place) & 15];
    digits[8] = 0;
    print(cause);
    print(" at 0x");
    print(digits);
    for (;;) simcall(SIM_EXIT, STATUS_REFUSED, 0, 0);
}

static void muluh(uint32_t *result, uint32_t x, uint32_t y)
{
    const uint32_t first = (x >> 16) * (y & 0xFFFF) + ((x & 0xFFFF) * (y & 0xFFFF) >> 16);
    const uint32_t second = (x & 0xFFFF) * (y >> 16) + (first & 0xFFFF);
    *result = (x >> 16) * (y >> 16) + (first >> 16) + (second >> 16);
}

static void mulsh(uint32_t *result, uint32_t x, uint32_t y)
{
    muluh(result, x, y);
    *result -= (x >> 31 ? y : 0) + (y >> 31 ? x : 0);
}

#include "vectors.h"

#define INSTRUCTION(name, mask, base, call) static void run_##name(uint32_t word) { (void)word; call; }
#include "emulated.h"
#undef INSTRUCTION

typedef struct {
    uint32_t mask, base;
    void (*run)(uint32_t word);
} instruction;

static const instruction instructions[] = {
#define INSTRUCTION(name, mask, base, call) {mask, base, run_##name},
#include "emulated.h"
};

static const instruction *decode(uint32_t address, uint32_t word)
{
    static const instruction *last_seen[1024];
    const instruction **const seen = &last_seen[address % 1024];
    if (*seen && (word & (*seen)->mask) == (*seen)->base) return *seen;
    for (*seen = instructions; *seen < instructions + sizeof instructions / sizeof *instructions; ++*seen)
        if ((word & (*seen)->mask) == (*seen)->base) return *seen;
    refuse("an unknown instruction");
}

__attribute__((used)) void board_double_trap(void) { simcall(SIM_EXIT, STATUS_FAULT, 0, 0); }

__attribute__((used)) void board_trap(void)
{
    const uint32_t cause = READ_SPECIAL(EXCCAUSE), address = READ_SPECIAL(EPC1);
    if (cause == UNALIGNED_ACCESS) refuse("a misaligned address");
    if (cause != ILLEGAL_INSTRUCTION) board_double_trap();

    const volatile uint8_t *const code = (const uint8_t *)address;
    const uint32_t word = code[0] | code[1] << 8 | code[2] << 16 | (uint32_t)code[3] << 24;
    decode(address, word)->run(word);

    uint32_t next = address + ((word & 0xE) == 0xE ? 4 : 3);
    const uint32_t passes_left = READ_SPECIAL(LCOUNT);
    if (passes_left && next == READ_SPECIAL(LEND)) {
        WRITE_SPECIAL(LCOUNT, passes_left - 1);
        next = READ_SPECIAL(LBEG);
    }
    WRITE_SPECIAL(EPC1, next);
}
