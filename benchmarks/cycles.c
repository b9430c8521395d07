/* A QEMU plugin. It counts what runs between the last two calls of board_mark(). cycles.py reads its output.
 *
 * Instructions are exact. Cycles are an estimate for a Cortex-M4 on zero-wait-state memory, from
 * the timings in its Technical Reference Manual. The estimate keeps tuning honest: an LDM of eight
 * words is one instruction and nine cycles.
 *
 * Stalls estimate what flash adds on a part like an STM32F4 at full speed: five wait states, 16-byte
 * lines, a prefetch of the next line, and LRU caches of 64 lines of code and 8 of data.
 *
 * Serial misses are those of flash behind a serial bus, as on an RP2350: code and constants share one
 * cache of 16 KB, with two ways and 8-byte lines, which is cold at the start of each run.
 *
 * A branch counts as mispredicted where a two-bit predictor would miss it.
 *
 * The halves of a job for two cores run in turn, between the marks of board/cores.h, and only the longer counts.
 *
 * Debian ships no qemu-plugin.h, so the few entry points used (API version 1) are declared here.
 */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct tb;
struct insn;
size_t qemu_plugin_tb_n_insns(const struct tb *);
uint64_t qemu_plugin_tb_vaddr(const struct tb *);
struct insn *qemu_plugin_tb_get_insn(const struct tb *, size_t);
const void *qemu_plugin_insn_data(const struct insn *);
size_t qemu_plugin_insn_size(const struct insn *);
const char *qemu_plugin_insn_symbol(const struct insn *);
unsigned qemu_plugin_mem_size_shift(uint32_t);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, struct tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct tb *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_mem_cb(struct insn *, void (*)(unsigned, uint32_t, uint64_t, void *), int, int, void *);
void qemu_plugin_register_atexit_cb(uint64_t, void (*)(uint64_t, void *), void *);

int qemu_plugin_version = 1;

enum { BRANCH_REFILL = 2, WAIT_STATES = 5, LINE = 16, FLASH_END = 0x400000, ANY_ACCESS = 3 };
enum { SERIAL_LINE = 8, SERIAL_SETS = 1024 };

typedef struct {
    unsigned size, lines[64];
    uint64_t clock, used[FLASH_END / LINE]; /* when each line was last used; 0 if it is not held */
} cache;

typedef struct {
    uint64_t runs, branches, stalls, mispredicted, misaligned, serial_misses;
} totals;

typedef enum { WORK, MARK, FORK, SWITCH, JOIN, HANDOVER } role;

typedef struct block {
    uint64_t start, end, instructions, cycles;
    totals totals[3]; /* of the run, and of each half of the present job */
    unsigned taken_lately; /* 0 to 3 */
    uint16_t *line_cycles;
    role role;
    const char *symbol;
    struct block *next;
} block;

static block *blocks, *previous;
static cache code_cache = {.size = 64}, data_cache = {.size = 8};
static uint64_t serial_cache[SERIAL_SETS][2]; /* each is a line's number plus one, and the newer is first */
static bool counting;
static unsigned half; /* 1 or 2 within a job, and otherwise 0 */
static const char *out_path;
static uint64_t first_counted; /* the board's own handlers lie below it */

/* `after_load` carries the pipelining of neighbouring single loads from one call to the next. */
static unsigned cycles_of(const uint16_t *code, size_t size, bool *after_load)
{
    const unsigned hi = code[0], lo = size == 4 ? code[1] : 0;
    const unsigned load = *after_load ? 1 : 2;
    *after_load = false;
    if (size == 2) {
        const bool register_offset = (hi & 0xF000) == 0x5000 && (hi & 0x0E00) >= 0x0600;
        const bool immediate = hi >= 0x6000 && hi < 0xA000 && (hi & 0x0800);
        if (register_offset || immediate || (hi & 0xF800) == 0x4800)
            return *after_load = true, load;
        if ((hi & 0xF000) == 0xC000) return 1 + __builtin_popcount(hi & 0xFF);  /* LDM, STM */
        if ((hi & 0xF600) == 0xB400) return 1 + __builtin_popcount(hi & 0x1FF); /* PUSH, POP */
        return 1;
    }
    if ((hi & 0xFE40) == 0xE800) return 1 + __builtin_popcount(lo); /* LDM.W, STM.W */
    if ((hi & 0xFE40) == 0xE840) return 3;                          /* LDRD, STRD, TBB */
    if ((hi & 0xFE10) == 0xF810) return *after_load = true, load;   /* LDR{,B,H,SB,SH}.W */
    if ((hi & 0xFFD0) == 0xFB90) return 7;                          /* SDIV, UDIV: 2 to 12 */
    if ((lo & 0x0E00) != 0x0A00) return 1;
    if ((hi & 0xFFE0) == 0xEC40) return 2;                          /* VMOV, two registers */
    if ((hi & 0xFF30) == 0xED10) return *after_load = true, load;   /* VLDR */
    if ((hi & 0xFF30) == 0xED00) return 1;                          /* VSTR */
    if ((hi & 0xFE00) == 0xEC00) return 1 + (lo & 0xFF);            /* VLDM, VSTM */
    if ((hi & 0xFF00) == 0xEE00 && !(lo & 0x10)) {
        const unsigned op = hi & 0xB0;
        if (op == 0x00 || op == 0x10 || op == 0x90 || op == 0xA0) return 3; /* VMLA, VFMA */
        if (op == 0x80 || (op == 0xB0 && (hi & 0xF) == 1 && (lo & 0xC0) == 0xC0))
            return 14;                                              /* VDIV, VSQRT */
    }
    return 1;
}

static bool hit(cache *c, unsigned line)
{
    const bool held = c->used[line];
    if (!held) {
        unsigned *oldest = c->lines;
        for (unsigned *l = c->lines; l < c->lines + c->size; l++)
            if (c->used[*l] < c->used[*oldest]) oldest = l;
        c->used[*oldest] = 0;
        *oldest = line;
    }
    c->used[line] = ++c->clock;
    return held;
}

static bool serial_miss(uint64_t address)
{
    const uint64_t line = address / SERIAL_LINE + 1;
    uint64_t *set = serial_cache[line % SERIAL_SETS];
    if (set[0] == line) return false;
    const bool missed = set[1] != line;
    set[1] = set[0];
    set[0] = line;
    return missed;
}

static void fetch(block *b)
{
    static unsigned current, spent; /* the line being run, and the cycles that its successor's prefetch has had */
    for (unsigned first = b->start / LINE, line = first; line * LINE < b->end; line++) {
        if (line != current) {
            if (!hit(&code_cache, line))
                b->totals[half].stalls += line != current + 1 || !spent ? WAIT_STATES : spent > WAIT_STATES ? 0 : WAIT_STATES + 1 - spent;
            current = line;
            spent = 0;
        }
        spent += b->line_cycles[line - first];
    }
    for (uint64_t at = b->start & -SERIAL_LINE; at < b->end; at += SERIAL_LINE) b->totals[half].serial_misses += serial_miss(at);
}

static void on_access(unsigned cpu, uint32_t info, uint64_t address, void *data)
{
    totals *total = &((block *)data)->totals[half];
    if (!counting) return;
    if (address & ((1u << qemu_plugin_mem_size_shift(info)) - 1)) total->misaligned++;
    if (address >= FLASH_END) return;
    if (!hit(&data_cache, address / LINE)) total->stalls += WAIT_STATES;
    total->serial_misses += serial_miss(address);
}

static void leave(block *b, bool taken)
{
    b->totals[half].branches += taken;
    b->totals[half].mispredicted += taken != (b->taken_lately >= 2);
    if (taken && b->taken_lately < 3) b->taken_lately++;
    if (!taken && b->taken_lately > 0) b->taken_lately--;
}

static void start_counting(void)
{
    for (block *b = blocks; b; b = b->next) memset(b->totals, 0, sizeof b->totals);
    memset(serial_cache, 0, sizeof serial_cache);
    previous = NULL;
}

static uint64_t cycles_in(const block *b, const totals *t) { return t->runs * b->cycles + t->branches * BRANCH_REFILL; }

static void keep_longer_half(void)
{
    uint64_t first = 0, second = 0;
    for (const block *b = blocks; b; b = b->next) {
        first += cycles_in(b, &b->totals[1]);
        second += cycles_in(b, &b->totals[2]);
    }
    for (block *b = blocks; b; b = b->next) {
        const totals run = b->totals[0], longer = b->totals[first > second ? 1 : 2];
        memset(b->totals, 0, sizeof b->totals);
        b->totals[0] = (totals){run.runs + longer.runs, run.branches + longer.branches, run.stalls + longer.stalls,
                                run.mispredicted + longer.mispredicted, run.misaligned + longer.misaligned,
                                run.serial_misses + longer.serial_misses};
    }
}

static role role_of(const char *symbol)
{
    if (!strcmp(symbol, "board_mark")) return MARK;
    if (!strcmp(symbol, "board_cores_fork")) return FORK;
    if (!strcmp(symbol, "board_cores_switch")) return SWITCH;
    if (!strcmp(symbol, "board_cores_join")) return JOIN;
    return strcmp(symbol, "board_cores_run") ? WORK : HANDOVER;
}

static void on_run(unsigned cpu, void *data)
{
    block *b = data;
    if (b->role == MARK) {
        counting = !counting;
        if (counting) start_counting();
        return;
    }
    if (!counting) return;
    if (previous) leave(previous, previous->end != b->start);
    previous = NULL;
    if (b->role == FORK) half = 1;
    if (b->role == SWITCH) half = 2;
    if (b->role == JOIN) {
        keep_longer_half();
        half = 0;
        b->totals[0].runs++; /* cycles.py prices each */
    }
    if (b->role == WORK) {
        b->totals[half].runs++;
        previous = b;
        if (b->end < FLASH_END) fetch(b);
    }
}

static void on_translate(uint64_t id, struct tb *tb)
{
    if (qemu_plugin_tb_vaddr(tb) < first_counted) return;
    block *b = calloc(1, sizeof *b);
    const char *symbol = qemu_plugin_insn_symbol(qemu_plugin_tb_get_insn(tb, 0));
    b->symbol = strdup(symbol && *symbol ? symbol : "?");
    b->role = role_of(b->symbol);
    b->start = b->end = qemu_plugin_tb_vaddr(tb);
    b->instructions = qemu_plugin_tb_n_insns(tb);
    b->line_cycles = calloc(b->instructions / 4 + 2, sizeof *b->line_cycles);
    bool after_load = false;
    for (size_t i = 0; i < b->instructions; i++) {
        struct insn *insn = qemu_plugin_tb_get_insn(tb, i);
        const unsigned cycles = cycles_of(qemu_plugin_insn_data(insn), qemu_plugin_insn_size(insn), &after_load);
        b->cycles += cycles;
        b->end += qemu_plugin_insn_size(insn);
        b->line_cycles[(b->end - 1) / LINE - b->start / LINE] += cycles;
        qemu_plugin_register_vcpu_mem_cb(insn, on_access, 0, ANY_ACCESS, b);
    }
    b->next = blocks;
    blocks = b;
    qemu_plugin_register_vcpu_tb_exec_cb(tb, on_run, 0, b);
}

static void on_finish(uint64_t id, void *data)
{
    FILE *out = fopen(out_path, "w");
    for (const block *b = blocks; b; b = b->next) {
        const totals t = b->totals[0];
        if (!t.runs) continue;
        const uint64_t columns[] = {b->start, b->end, t.runs, t.runs * b->instructions, cycles_in(b, &t),
                                    t.stalls, t.mispredicted, t.misaligned, t.serial_misses, t.branches};
        fputs(b->symbol, out);
        for (size_t i = 0; i < sizeof columns / sizeof *columns; i++) fprintf(out, " %" PRIu64, columns[i]);
        fputc('\n', out);
    }
    fclose(out);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
    if (argc != 2 || strncmp(argv[0], "out=", 4) || strncmp(argv[1], "from=", 5)) return -1;
    out_path = strdup(argv[0] + 4);
    first_counted = strtoull(argv[1] + 5, NULL, 10);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    qemu_plugin_register_atexit_cb(id, on_finish, NULL);
    return 0;
}
