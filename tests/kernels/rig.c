/* Runs the cases that rig.py lays out. A case is an image of memory, read from a file and written back. */
#include <stdint.h>
#include <string.h>

#include "board.h"

typedef void Kernel(const void *rows, void *out, int32_t count, void *scratch);
extern Kernel *const kernels[];
extern const uint32_t kernel_count;

/* Addresses in an image are offsets from its start. */
typedef struct {
    uint32_t rows, row_count, out, count;
} Call;

static union {
    struct {
        uint32_t stack_used, registers_lost, scratch, scratch_bytes, call_count; /* then the calls */
    } header;
    uint8_t bytes[2 << 20];
} image __attribute__((aligned(16)));

/* Calls `kernel` with its four `arguments`, with `registers` in those that a callee must keep, and stores them back. */
void call_with_registers(Kernel *kernel, const uintptr_t *arguments, uint32_t *registers);
#if defined(__XTENSA__)
/* The window keeps the caller's registers, unless the kernel writes over the place where they are saved. */
enum { REGISTER_WORDS = 5, CALL_FRAME_BYTES = 64 }; /* with that of the case, as there are no tail calls */
__asm__(".pushsection .text.call_with_registers, \"ax\"\n .balign 4\n call_with_registers: entry sp, 32\n"
        "mov a8, a2\n l32i a10, a3, 0\n l32i a11, a3, 4\n l32i a12, a3, 8\n l32i a13, a3, 12\n mov a2, a4\n"
        ".irp n,3,4,5,6,7\n l32i a\\n, a2, 4*\\n-12\n .endr\n callx8 a8\n"
        ".irp n,3,4,5,6,7\n s32i a\\n, a2, 4*\\n-12\n .endr\n retw\n .popsection");
#elif defined(__riscv)
enum { REGISTER_WORDS = 12, CALL_FRAME_BYTES = 64 };
#define EACH_SAVED(access, base) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" access " s\\n, 4*\\n(" base ")\n .endr\n"
__asm__(".pushsection .text.call_with_registers, \"ax\"\n call_with_registers:\n"
        "addi sp, sp, -64\n" EACH_SAVED("sw", "sp") "sw ra, 48(sp)\n sw a2, 52(sp)\n" EACH_SAVED("lw", "a2")
        "mv t0, a0\n lw a0, 0(a1)\n lw a2, 8(a1)\n lw a3, 12(a1)\n lw a1, 4(a1)\n jalr t0\n"
        "lw a2, 52(sp)\n" EACH_SAVED("sw", "a2") EACH_SAVED("lw", "sp") "lw ra, 48(sp)\n addi sp, sp, 64\n ret\n .popsection");
#else
enum { REGISTER_WORDS = 24, CALL_FRAME_BYTES = 40 + 64 };
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
#define WITH_FPU(text, otherwise) text
#else
#define WITH_FPU(text, otherwise) otherwise
#endif
#define HIGH_FROM_LOW "mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n"
#define LOW_FROM_HIGH "mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n"
__asm__(".pushsection .text.call_with_registers\n .syntax unified\n .thumb_func\n call_with_registers:\n"
        "push {r4-r7, lr}\n" LOW_FROM_HIGH "push {r4-r7}\n" WITH_FPU("vpush {d8-d15}\n", "sub sp, #64\n") "push {r2}\n"
        "ldm r2!, {r4-r7}\n" HIGH_FROM_LOW "ldm r2!, {r4-r7}\n" WITH_FPU("vldm r2, {d8-d15}\n", "")
        "mov r12, r0\n ldm r1, {r0-r3}\n blx r12\n"
        "pop {r2}\n adds r2, #16\n stm r2!, {r4-r7}\n" WITH_FPU("vstm r2, {d8-d15}\n", "")
        LOW_FROM_HIGH "subs r2, #32\n stm r2!, {r4-r7}\n"
        WITH_FPU("vpop {d8-d15}\n", "add sp, #64\n") "pop {r4-r7}\n" HIGH_FROM_LOW "pop {r4-r7, pc}\n .popsection");
#endif

static void make_call(Kernel *kernel, const Call *call)
{
    const uintptr_t base = (uintptr_t)image.bytes;
    uint32_t *const rows = (uint32_t *)(base + call->rows);
    const uintptr_t arguments[] = {(uintptr_t)rows, base + call->out, call->count, base + image.header.scratch};
    uint32_t registers[REGISTER_WORDS];
    for (uint32_t i = 0; i < REGISTER_WORDS; i++) registers[i] = 0xC0FFEE00 + i;
    for (uint32_t i = 0; i < call->row_count; i++) rows[i] += rows[i] ? base : 0;
    memset(image.bytes + image.header.scratch, 0xFB, image.header.scratch_bytes);

    board_paint_stack(8192);
    call_with_registers(kernel, arguments, registers);
    const uint32_t stack_used = board_stack_used() - CALL_FRAME_BYTES;

    if (stack_used > image.header.stack_used) image.header.stack_used = stack_used;
    for (uint32_t i = 0; i < REGISTER_WORDS; i++) image.header.registers_lost += registers[i] != 0xC0FFEE00 + i;
    for (uint32_t i = 0; i < call->row_count; i++) rows[i] -= rows[i] ? base : 0;
}

int main(void)
{
#if defined(__arm__) && !defined(__ARM_FEATURE_UNALIGNED)
    *(volatile uint32_t *)0xE000ED14 |= 1u << 3; /* CCR.UNALIGN_TRP */
#endif
    for (uint32_t index = 0; index < kernel_count; index++) {
        char name[] = "0000.in\0";
        for (uint32_t digit = 4, rest = index; digit--; rest /= 10) name[digit] += rest % 10;
        const size_t size = board_read(name, &image, sizeof image);
        const Call *const calls = (const Call *)(image.bytes + sizeof image.header);
        for (uint32_t i = 0; i < image.header.call_count; i++) make_call(kernels[index], calls + i);
        strcpy(name + 5, "out");
        board_write(name, &image, size);
    }
    return 0;
}
