/* The part of startup.c for the MPS2 and MPS3 boards. */
#define RETURN "bx lr"
#define READ_STACK_POINTER "mov %0, sp"

extern char board_stack_top[];
void board_reset(void);

static int call_host(int operation, const uintptr_t *arguments)
{
    register int r0 __asm__("r0") = operation;
    register const uintptr_t *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static void board_prepare_core(void)
{
#if __ARM_ARCH_ISA_THUMB == 1
    *(volatile uint32_t *)0xE000ED14 |= 1u << 3; /* the board has a larger core: make it trap unaligned access too */
#else
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* enable the FPU and Helium */
#endif
    __asm__ volatile("dsb\n isb" ::: "memory");
}

void board_reset(void)
{
    board_prepare_core();
    start();
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[7])(void);
} vectors = {board_stack_top, {board_reset, fault, fault, fault, fault, fault, fault}};
