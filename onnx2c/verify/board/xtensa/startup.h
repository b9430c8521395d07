/* The part of startup.c for QEMU's Xtensa simulator. The program has the windowed ABI, as under ESP-IDF. */
#include "simcall.h"

/* A window that is saved lands in the 16 bytes below the stack pointer, so those must not be painted. */
#define READ_STACK_POINTER "addi %0, sp, -16"

static int call_host(int operation, const uintptr_t *arguments)
{
    const uintptr_t first = arguments[0], second = arguments[1], third = arguments[2];
    switch (operation) {
    case SYS_OPEN: return simcall(SIM_OPEN, first, second == WRITE_BINARY ? HOST_OPEN_TO_WRITE : 0, 0644);
    case SYS_CLOSE: return simcall(SIM_CLOSE, first, 0, 0);
    case SYS_WRITE: return (int)third - simcall(SIM_WRITE, first, second, third);
    case SYS_READ: return (int)third - simcall(SIM_READ, first, second, third);
    case SYS_FLEN: {
        const int size = simcall(SIM_SEEK, first, 0, 2);
        simcall(SIM_SEEK, first, 0, 0);
        return size;
    }
    default: return simcall(SIM_EXIT, second, 0, 0);
    }
}

/* The special registers are WINDOWBASE 72, WINDOWSTART 73, CPENABLE 224, PS 230 and VECBASE 231. */
__asm__(".pushsection .text.board_reset, \"ax\"\n .balign 4\n .global board_reset\n board_reset:\n"
        ".macro write_special number, value\n movi a2, \\value\n .byte 0x20, \\number, 0x13\n rsync\n .endm\n"
        "write_special 72, 0\n write_special 73, 1\n write_special 224, 1\n write_special 231, board_vectors\n"
        "write_special 230, 0x40000\n"
        /* A saved window finds its caller's stack pointer 12 bytes below its own. */
        "movi a0, 0\n movi sp, board_stack_top\n addi a2, sp, -12\n addi a3, sp, 32\n s32i a3, a2, 0\n"
        "call8 start\n .popsection");

/* Only one instruction bears its name, so that QEMU sees it once for each call. An `entry` could run twice. */
__asm__(".pushsection .text.board_mark, \"ax\"\n .balign 4\n .global board_mark\n .type board_mark, @function\n"
        "board_mark:\n slli a8, a8, 2\n .size board_mark, . - board_mark\n srli a8, a8, 2\n jx a8\n .popsection");
