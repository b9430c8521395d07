/* The part of startup.c that runs a job on two cores: on those of mps2-an521, or else in turn on one.
 * The plugins that count leave out every function whose name starts with board_cores_.
 */
#define MARK(name) __attribute__((noipa)) static void name(void) { __asm__ volatile(""); }
MARK(board_cores_fork)
MARK(board_cores_join)

#if BOARD_CORES == 2
enum { SECOND_STACK_WORDS = 4096 };
#define SECOND_VECTOR_TABLE (*(volatile uintptr_t *)0x50021114)
#define HELD_CORES (*(volatile uint32_t *)0x50021118)

static uint32_t second_stack[SECOND_STACK_WORDS] __attribute__((aligned(8)));
static void (*volatile pending_job)(void *data, int core);
static void *volatile pending_data;

static void board_cores_serve(void)
{
    board_prepare_core();
    for (;;) {
        while (!pending_job) __asm__ volatile("wfe");
        __asm__ volatile("dmb" ::: "memory");
        pending_job(pending_data, 1);
        __asm__ volatile("dmb" ::: "memory");
        pending_job = NULL;
        __asm__ volatile("dsb\n sev" ::: "memory");
    }
}

__attribute__((aligned(128))) static const struct {
    uint32_t *stack;
    void (*handlers[7])(void);
} second_vectors = {second_stack + SECOND_STACK_WORDS, {board_cores_serve, fault, fault, fault, fault, fault, fault}};

void board_cores_start(void)
{
    for (int word = 0; word < SECOND_STACK_WORDS; word++) second_stack[word] = STACK_PAINT;
    SECOND_VECTOR_TABLE = (uintptr_t)&second_vectors;
    __asm__ volatile("dsb" ::: "memory");
    HELD_CORES = 0;
}

void board_cores_run(void (*job)(void *data, int core), void *data)
{
    board_cores_fork();
    pending_data = data;
    __asm__ volatile("dmb" ::: "memory");
    pending_job = job;
    __asm__ volatile("dsb\n sev" ::: "memory");
    job(data, 0);
    while (pending_job) __asm__ volatile("wfe");
    __asm__ volatile("dmb" ::: "memory");
    board_cores_join();
}

size_t board_second_stack_used(void)
{
    const volatile uint32_t *word = second_stack;
    while (word < second_stack + SECOND_STACK_WORDS && *word == STACK_PAINT) word++;
    return 4 * (size_t)(second_stack + SECOND_STACK_WORDS - word);
}
#else
MARK(board_cores_switch)

void board_cores_start(void) {}

/* The second half goes first, which shows up a half that relies on the other. */
void board_cores_run(void (*job)(void *data, int core), void *data)
{
    board_cores_fork();
    job(data, 1);
    board_cores_switch();
    job(data, 0);
    board_cores_join();
}

size_t board_second_stack_used(void) { return 0; }
#endif
