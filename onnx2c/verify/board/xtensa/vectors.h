/* The vector unit of the ESP32-S3, for emulator.c, after chapter 1 of its Technical Reference Manual.
 *
 * A function has the name of its instruction, and takes the operands that instructions.py lists. The chip ignores the
 * low bits of an address, and saturates its accumulators. Either would give a wrong result, so here both are refused.
 */
typedef union {
    int8_t s8[16];
    int16_t s16[8];
    int32_t s32[4];
} vector;

static vector q_registers[8];
static uint32_t sar_byte;
static int64_t accx;
static int64_t qacc[16];
static int qacc_lane_bits; /* 20 for 16 lanes, 40 for 8 lanes, or 0 while all are zero */

#define EACH(lane, count) for (int lane = 0; lane < (count); lane++)
#define LANES(type) ((int)(sizeof q_registers->type / sizeof *q_registers->type))
#define SAR (board_trapped.sar & 63)

/* Loads and stores. */

static void *aligned(uint32_t address, uint32_t bytes)
{
    if (address & (bytes - 1)) refuse("a misaligned address");
    return (void *)address;
}

static void copy_words(void *to, const void *from, int count)
{
    typedef int32_t __attribute__((may_alias)) word;
    EACH(i, count) ((word *)to)[i] = ((const word *)from)[i];
}

static void mv_qr(vector *to, const vector *from) { copy_words(to, from, 4); }
static void ld_qr(vector *u, uint32_t a, int32_t offset) { mv_qr(u, aligned(a + offset, 16)); }
static void st_qr(const vector *u, uint32_t a, int32_t offset) { mv_qr(aligned(a + offset, 16), u); }
static void ee_vld_128_ip(vector *u, uint32_t *a, int32_t step) { ld_qr(u, *a, 0), *a += step; }
static void ee_vst_128_ip(const vector *u, uint32_t *a, int32_t step) { st_qr(u, *a, 0), *a += step; }
static void ee_vld_l_64_ip(vector *u, uint32_t *a, int32_t step) { copy_words(u, aligned(*a, 8), 2), *a += step; }
static void ee_vld_h_64_ip(vector *u, uint32_t *a, int32_t step) { copy_words(u->s32 + 2, aligned(*a, 8), 2), *a += step; }
static void ee_vst_l_64_ip(const vector *u, uint32_t *a, int32_t step) { copy_words(aligned(*a, 8), u, 2), *a += step; }
static void ee_vldbc_8(vector *u, uint32_t a) { EACH(i, 16) u->s8[i] = *(int8_t *)a; }
static void ee_vldbc_16(vector *u, uint32_t a) { EACH(i, 8) u->s16[i] = *(int16_t *)aligned(a, 2); }
static void ee_vldbc_32(vector *u, uint32_t a) { EACH(i, 4) u->s32[i] = *(int32_t *)aligned(a, 4); }
static void ee_vldbc_32_ip(vector *u, uint32_t *a, int32_t step) { ee_vldbc_32(u, *a), *a += step; }

/* An `xp` form differs only in that its step is in a register. */
#define ee_vld_128_xp ee_vld_128_ip
#define ee_vst_128_xp ee_vst_128_ip
#define ee_vld_l_64_xp ee_vld_l_64_ip
#define ee_vld_h_64_xp ee_vld_h_64_ip
#define ee_vldbc_32_xp ee_vldbc_32_ip
#define ee_vmulas_s8_qacc_ld_xp ee_vmulas_s8_qacc_ld_ip
#define ee_vmulas_s16_qacc_ld_xp ee_vmulas_s16_qacc_ld_ip

/* Streams that start at any address. Their loads are meant to ignore its low bits. */

static void load_around(vector *u, uint32_t *a, int32_t step) { ld_qr(u, *a & -16, 0), *a += step; }
static void wur_sar_byte(uint32_t bytes) { sar_byte = bytes & 15; }
static void ee_ld_128_usar_ip(vector *u, uint32_t *a, int32_t step) { wur_sar_byte(*a), load_around(u, a, step); }

static void ee_src_q(vector *z, const vector *low, const vector *high)
{
    vector both[2];
    mv_qr(both, low), mv_qr(both + 1, high);
    EACH(i, 16) z->s8[i] = ((const int8_t *)both)[sar_byte + i];
}

static void ee_src_q_qup(vector *z, vector *low, const vector *high)
{
    vector next;
    mv_qr(&next, high), ee_src_q(z, low, high), mv_qr(low, &next);
}

static void ee_src_q_ld_ip(vector *u, uint32_t *a, int32_t step, vector *low, const vector *high)
{
    ee_src_q(low, low, high), load_around(u, a, step);
}

/* Arithmetic on lanes. */

static int32_t saturated(int64_t value, int32_t greatest)
{
    return value > greatest ? greatest : value < ~greatest ? ~greatest : (int32_t)value;
}

#define LANEWISE(name, type, result) \
    static void name(vector *z, const vector *left, const vector *right) \
    { \
        EACH(i, LANES(type)) { \
            const int32_t x = left->type[i], y = right->type[i]; \
            z->type[i] = result; \
        } \
    }

LANEWISE(ee_andq, s32, x & y)
LANEWISE(ee_orq, s32, x | y)
LANEWISE(ee_vadds_s16, s16, saturated(x + y, INT16_MAX))
LANEWISE(ee_vadds_s32, s32, saturated((int64_t)x + y, INT32_MAX))
LANEWISE(ee_vsubs_s32, s32, saturated((int64_t)x - y, INT32_MAX))
LANEWISE(ee_vmul_s16, s16, (int64_t)(x * y) >> SAR)
LANEWISE(ee_vmax_s8, s8, x > y ? x : y)
LANEWISE(ee_vmax_s32, s32, x > y ? x : y)
LANEWISE(ee_vmin_s8, s8, x < y ? x : y)
LANEWISE(ee_vmin_s32, s32, x < y ? x : y)
LANEWISE(ee_vcmp_lt_s8, s8, -(x < y))
LANEWISE(ee_vcmp_lt_s16, s16, -(x < y))
LANEWISE(ee_vcmp_lt_s32, s32, -(x < y))
LANEWISE(ee_vcmp_gt_s32, s32, -(x > y))

static void ee_zero_q(vector *z) { EACH(i, 4) z->s32[i] = 0; }
static void ee_vsl_32(vector *z, const vector *x) { EACH(i, 4) z->s32[i] = (uint64_t)x->s32[i] << SAR; }
static void ee_vsr_32(vector *z, const vector *x) { EACH(i, 4) z->s32[i] = (int64_t)x->s32[i] >> SAR; }
static void ee_movi_32_a(const vector *x, uint32_t *a, int lane) { *a = x->s32[lane]; }
static void ee_movi_32_q(vector *z, uint32_t a, int lane) { z->s32[lane] = a; }

static void ee_vadds_s16_ld_incp(vector *u, uint32_t *a, vector *z, const vector *x, const vector *y)
{
    ee_vadds_s16(z, x, y), ee_vld_128_ip(u, a, 16);
}

static void ee_vadds_s16_st_incp(const vector *u, uint32_t *a, vector *z, const vector *x, const vector *y)
{
    ee_vst_128_ip(u, a, 16), ee_vadds_s16(z, x, y);
}

/* Lane `i` of the two vectors, one after the other, becomes their lane `source`. */
#define SHUFFLE(name, type, source) \
    static void name(vector *x, vector *y) \
    { \
        enum { n = LANES(type) }; \
        vector old[2]; \
        mv_qr(old, x), mv_qr(old + 1, y); \
        EACH(i, 2 * n) (i < n ? x : y)->type[i % n] = old[(source) / n].type[(source) % n]; \
    }

SHUFFLE(ee_vzip_8, s8, i / 2 + i % 2 * n)
SHUFFLE(ee_vzip_16, s16, i / 2 + i % 2 * n)
SHUFFLE(ee_vzip_32, s32, i / 2 + i % 2 * n)
SHUFFLE(ee_vunzip_8, s8, i % n * 2 + i / n)
SHUFFLE(ee_vunzip_16, s16, i % n * 2 + i / n)

/* ACCX, which holds one sum of 40 bits. */

static inline int64_t within(int bits, int64_t sum)
{
    if (sum >> (bits - 1) != sum >> 63) refuse("a saturated sum");
    return sum;
}

static void ee_zero_accx(void) { accx = 0; }
static void rur_accx_0(uint32_t *a) { *a = (uint32_t)accx; }
static void ee_srs_accx(uint32_t *a, uint32_t shift, int zero) { (void)zero, *a = within(32, accx >>= shift & 63); }

static void ee_vmulas_s8_accx(const vector *x, const vector *y)
{
    int32_t sum = 0;
    EACH(i, 16) sum += x->s8[i] * y->s8[i];
    accx = within(40, accx + sum);
}

static void ee_vmulas_s16_accx(const vector *x, const vector *y)
{
    EACH(i, 8) accx += x->s16[i] * y->s16[i];
    within(40, accx);
}

static void ee_vmulas_s8_accx_ld_ip(vector *u, uint32_t *a, int32_t step, const vector *x, const vector *y)
{
    ee_vmulas_s8_accx(x, y), ee_vld_128_ip(u, a, step);
}

static void ee_vmulas_s8_accx_ld_ip_qup(vector *u, uint32_t *a, int32_t step, const vector *x, const vector *y,
                                        vector *low, const vector *high)
{
    ee_vmulas_s8_accx(x, y), ee_src_q_ld_ip(u, a, step, low, high);
}

/* QACC, which holds a sum for each lane. */

static void ee_zero_qacc(void)
{
    EACH(i, 16) qacc[i] = 0;
    qacc_lane_bits = 0;
}

static void use_qacc_lanes_of(int bits)
{
    if (qacc_lane_bits && qacc_lane_bits != bits) refuse("a change of QACC's lanes without clearing it");
    qacc_lane_bits = bits;
}

static void ee_vmulas_s8_qacc(const vector *x, const vector *y)
{
    use_qacc_lanes_of(20);
    EACH(i, 16) qacc[i] = within(20, qacc[i] + x->s8[i] * y->s8[i]);
}

static void ee_vmulas_s16_qacc(const vector *x, const vector *y)
{
    use_qacc_lanes_of(40);
    EACH(i, 8) qacc[i] = within(40, qacc[i] + x->s16[i] * y->s16[i]);
}

static void ee_vsmulas_s16_qacc(const vector *x, const vector *y, int lane)
{
    vector same;
    EACH(i, 8) same.s16[i] = y->s16[lane];
    ee_vmulas_s16_qacc(x, &same);
}

static void ee_vmulas_s8_qacc_ld_ip(vector *u, uint32_t *a, int32_t step, const vector *x, const vector *y)
{
    ee_vmulas_s8_qacc(x, y), ee_vld_128_ip(u, a, step);
}

static void ee_vmulas_s16_qacc_ld_ip(vector *u, uint32_t *a, int32_t step, const vector *x, const vector *y)
{
    ee_vmulas_s16_qacc(x, y), ee_vld_128_ip(u, a, step);
}

static void ee_vsmulas_s16_qacc_ld_incp(vector *u, uint32_t *a, const vector *x, const vector *y, int lane)
{
    ee_vsmulas_s16_qacc(x, y, lane), ee_vld_128_ip(u, a, 16);
}

static void ee_srcmb_s16_qacc(vector *z, uint32_t shift, int zero)
{
    (void)zero, use_qacc_lanes_of(40);
    EACH(i, 8) z->s16[i] = saturated(qacc[i] >>= shift & 63, INT16_MAX);
}

/* Each half of QACC is five words, with its lanes packed. */
static void store_qacc(int half, int first_word, int words, uint32_t *a, int32_t step)
{
    const int lanes_in_pair = qacc_lane_bits == 20 ? 2 : 1;
    uint8_t bytes[20] __attribute__((aligned(4)));
    EACH(pair, 4) {
        const int64_t *const lanes = qacc + (4 * half + pair) * lanes_in_pair;
        uint64_t packed = lanes_in_pair == 2 ? (lanes[0] & 0xFFFFF) | (uint64_t)lanes[1] << 20 : (uint64_t)lanes[0];
        EACH(i, 5) bytes[5 * pair + i] = (uint8_t)packed, packed >>= 8;
    }
    copy_words(aligned(*a, 4 * words), bytes + 4 * first_word, words);
    *a += step;
}

static void ee_st_qacc_l_l_128_ip(uint32_t *a, int32_t step) { store_qacc(0, 0, 4, a, step); }
static void ee_st_qacc_l_h_32_ip(uint32_t *a, int32_t step) { store_qacc(0, 4, 1, a, step); }
static void ee_st_qacc_h_l_128_ip(uint32_t *a, int32_t step) { store_qacc(1, 0, 4, a, step); }
static void ee_st_qacc_h_h_32_ip(uint32_t *a, int32_t step) { store_qacc(1, 4, 1, a, step); }
