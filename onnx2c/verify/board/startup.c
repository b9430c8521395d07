/* Start-up and semihosting for QEMU's MPS2 and MPS3 boards. */
#include <stdint.h>
#include <string.h>

#include "board.h"

int main(void);
void board_reset(void);

extern char board_data_load[], board_data_start[], board_data_end[], board_bss_start[], board_bss_end[];
extern char board_stack_top[];

enum { SYS_OPEN = 1, SYS_CLOSE = 2, SYS_WRITE = 5, SYS_READ = 6, SYS_FLEN = 12, SYS_EXIT_EXTENDED = 0x20 };
enum { READ_BINARY = 1, WRITE_BINARY = 5, APPLICATION_EXIT = 0x20026 };
enum { STATUS_FILE = 98, STATUS_FAULT = 99 }; /* qemu.py knows these */
enum { STACK_PAINT = 0x5AFEC0DE };

static int semihost(int operation, uintptr_t first, uintptr_t second, uintptr_t third)
{
    const uintptr_t arguments[] = {first, second, third};
    register int r0 __asm__("r0") = operation;
    register const uintptr_t *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void leave(int status) { semihost(SYS_EXIT_EXTENDED, APPLICATION_EXIT, status, 0); }

static void fault(void) { leave(STATUS_FAULT); }

size_t board_read(const char *name, void *data, size_t capacity)
{
    const int file = semihost(SYS_OPEN, (uintptr_t)name, READ_BINARY, strlen(name));
    const size_t size = semihost(SYS_FLEN, file, 0, 0);
    if (file < 0 || size > capacity || semihost(SYS_READ, file, (uintptr_t)data, size)) leave(STATUS_FILE);
    semihost(SYS_CLOSE, file, 0, 0);
    return size;
}

void board_write(const char *name, const void *data, size_t size)
{
    const int file = semihost(SYS_OPEN, (uintptr_t)name, WRITE_BINARY, strlen(name));
    if (file < 0 || semihost(SYS_WRITE, file, (uintptr_t)data, size)) leave(STATUS_FILE);
    semihost(SYS_CLOSE, file, 0, 0);
}

void board_log(const void *data, size_t size)
{
    static int file = -1;
    if (file < 0) file = semihost(SYS_OPEN, (uintptr_t) "log", WRITE_BINARY, 3);
    if (file < 0 || semihost(SYS_WRITE, file, (uintptr_t)data, size)) leave(STATUS_FILE);
}

/* One instruction whatever the flags, so that QEMU sees one block for each call. */
__attribute__((naked, noinline, used)) void board_mark(void) { __asm__ volatile("bx lr"); }

static volatile uint32_t *paint_bottom, *paint_top;

/* These two are optimised whatever the flags, so that their own frames stay small. */
__attribute__((noinline, optimize("O2"))) void board_paint_stack(size_t depth)
{
    volatile uint32_t *word;
    __asm__ volatile("mov %0, sp" : "=r"(word));
    paint_top = __builtin_dwarf_cfa(); /* the caller's stack pointer */
    paint_bottom = paint_top - depth / 4;
    while (word > paint_bottom) *--word = STACK_PAINT;
}

__attribute__((noinline, optimize("O2"))) size_t board_stack_used(void)
{
    volatile uint32_t *word = paint_bottom;
    while (word < paint_top && *word == STACK_PAINT) word++;
    return 4 * (size_t)(paint_top - word);
}

/* Apart from board_reset, since it may use the FPU. */
__attribute__((noinline)) static void start(void)
{
    memcpy(board_data_start, board_data_load, (size_t)(board_data_end - board_data_start));
    memset(board_bss_start, 0, (size_t)(board_bss_end - board_bss_start));
    leave(main());
}

void board_reset(void)
{
#if __ARM_ARCH_ISA_THUMB == 1
    *(volatile uint32_t *)0xE000ED14 |= 1u << 3; /* the board has a larger core: make it trap unaligned access too */
#else
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* enable the FPU and Helium */
#endif
    __asm__ volatile("dsb\n isb" ::: "memory");
    start();
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[7])(void);
} vectors = {board_stack_top, {board_reset, fault, fault, fault, fault, fault, fault}};
