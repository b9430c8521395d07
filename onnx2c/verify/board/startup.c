/* Start-up and semihosting for QEMU's boards. What depends on the instruction set is in a header for each. */
#include <stdint.h>
#include <string.h>

#include "board.h"

int main(void);
static void start(void), fault(void);

extern char board_data_load[], board_data_start[], board_data_end[], board_bss_start[], board_bss_end[];

enum { SYS_OPEN = 1, SYS_CLOSE = 2, SYS_WRITE = 5, SYS_READ = 6, SYS_FLEN = 12, SYS_EXIT_EXTENDED = 0x20 };
enum { READ_BINARY = 1, WRITE_BINARY = 5, APPLICATION_EXIT = 0x20026 };
enum { STATUS_FILE = 98, STATUS_FAULT = 99 }; /* qemu.py knows these */
enum { STACK_PAINT = 0x5AFEC0DE };

#if defined(__riscv)
#include "riscv.h"
#elif defined(__XTENSA__)
#include "xtensa/startup.h"
#else
#include "cortex_m.h"
#endif

static int semihost(int operation, uintptr_t first, uintptr_t second, uintptr_t third)
{
    const uintptr_t arguments[] = {first, second, third};
    return call_host(operation, arguments);
}

static void leave(int status) { semihost(SYS_EXIT_EXTENDED, APPLICATION_EXIT, status, 0); }

__attribute__((used, aligned(4))) static void fault(void) { leave(STATUS_FAULT); }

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

#ifdef RETURN
/* One instruction whatever the flags, so that QEMU sees one block for each call. */
__attribute__((naked, noinline, used)) void board_mark(void) { __asm__ volatile(RETURN); }
#endif

static volatile uint32_t *paint_bottom, *paint_top;

/* These two are optimised whatever the flags, so that their own frames stay small. */
__attribute__((noinline, optimize("O2"))) void board_paint_stack(size_t depth)
{
    volatile uint32_t *word;
    __asm__ volatile(READ_STACK_POINTER : "=r"(word));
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

#include "cores.h"

/* Apart from board_reset, since it may use the FPU. */
__attribute__((noinline, used)) static void start(void)
{
    memcpy(board_data_start, board_data_load, (size_t)(board_data_end - board_data_start));
    memset(board_bss_start, 0, (size_t)(board_bss_end - board_bss_start));
    leave(main());
}
