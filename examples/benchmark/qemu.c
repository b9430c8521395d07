/* The three functions that serving needs, for QEMU's mps2-an386: its first UART, and a timer of 25 MHz. */
#include <stdint.h>

#include "networks.h"

#define UART ((volatile struct { uint32_t data, state, control, interrupts, divider; } *)0x40004000)
#define TIMER ((volatile struct { uint32_t control, value, reload; } *)0x40000000)
#define NVIC_ENABLE (*(volatile uint32_t *)0xE000E100)
#define NVIC_CLEAR_PENDING (*(volatile uint32_t *)0xE000E280)
enum { SEND_IS_FULL = 1, HAS_RECEIVED = 2, SEND_AND_RECEIVE = 3, INTERRUPT_ON_RECEIVE = 8, UART_IRQ = 1, RUNNING = 1 };

static int receive(void)
{
    if (!UART->control) {
        UART->divider = 25000000 / 115200;
        UART->control = SEND_AND_RECEIVE | INTERRUPT_ON_RECEIVE;
        __asm__ volatile("cpsid i"); /* The interrupt only ends a sleep, so it needs no handler. */
        NVIC_ENABLE = UART_IRQ;
        (void)UART->data; /* QEMU hands over bytes that came earlier only after a read. */
        TIMER->reload = UINT32_MAX;
        TIMER->control = RUNNING;
    }
    while (!(UART->state & HAS_RECEIVED)) {
        __asm__ volatile("wfi");
        UART->interrupts = HAS_RECEIVED;
        NVIC_CLEAR_PENDING = UART_IRQ;
    }
    return (int)UART->data;
}

static void send(int byte)
{
    while (UART->state & SEND_IS_FULL) {}
    UART->data = (uint32_t)byte;
}

#define DEFINE_LINK(name)                          \
    int name##_receive(void) { return receive(); } \
    void name##_send(int byte) { send(byte); }     \
    uint32_t name##_clock(void) { return ~TIMER->value; /* The timer counts down. */ }
EACH_NETWORK(DEFINE_LINK)
