/* Calls to the host, on QEMU's Xtensa simulator. */
#include <stdint.h>

enum { SIM_EXIT = 1, SIM_READ = 3, SIM_WRITE = 4, SIM_OPEN = 5, SIM_CLOSE = 6, SIM_SEEK = 19 };

static inline int simcall(int operation, uintptr_t first, uintptr_t second, uintptr_t third)
{
    register int a2 __asm__("a2") = operation;
    register uintptr_t a3 __asm__("a3") = first, a4 __asm__("a4") = second, a5 __asm__("a5") = third;
    __asm__ volatile(".byte 0x00, 0x51, 0x00" : "+r"(a2), "+r"(a3) : "r"(a4), "r"(a5) : "memory");
    return a2;
}
