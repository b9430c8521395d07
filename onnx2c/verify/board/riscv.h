/* The part of startup.c for the RISC-V board "virt". */
#define RETURN "ret"
#define READ_STACK_POINTER "mv %0, sp"

static int call_host(int operation, const uintptr_t *arguments)
{
    register int a0 __asm__("a0") = operation;
    register const uintptr_t *a1 __asm__("a1") = arguments;
    /* A breakpoint between these two shifts, uncompressed and within one page, is a call to the host. */
    __asm__ volatile(".balign 16\n .option push\n .option norvc\n slli x0, x0, 31\n ebreak\n srai x0, x0, 7\n .option pop"
                     : "+r"(a0) : "r"(a1) : "memory");
    return a0;
}

/* Bit 13 of mstatus enables the FPU. Picolibc keeps errno where tp points. */
__asm__(".pushsection .vectors, \"ax\"\n .global board_reset\n board_reset:\n .option push\n .option arch, +zicsr\n"
        "la sp, board_stack_top\n la tp, board_thread_data\n la t0, fault\n csrw mtvec, t0\n"
        "li t0, 1 << 13\n csrs mstatus, t0\n .option pop\n j start\n .popsection");
