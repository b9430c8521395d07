/* Takes new weights while it runs. An update goes into the slot that is not in use, so a bad one does no harm. */
#include <stdio.h>

#include "gauge.h"

enum fault { NONE, FLIPPED_BIT, CUT_SHORT };

static gauge_arena_t arena;
/* A product has these in flash. */
static _Alignas(GAUGE_WEIGHTS_FILE_ALIGNMENT) uint64_t slots[2][(GAUGE_WEIGHTS_FILE_BYTES + 15) / 16 * 2];
static const void *weights = gauge_linked_weights;

/* Stands in for a radio, by reading a file of the host. Returns how many bytes arrived. */
static size_t receive(void *slot, enum fault fault)
{
    FILE *file = fopen(UPDATE_FILE, "rb");
    if (!file) return 0;
    const size_t bytes = fread(slot, 1, sizeof slots[0] / (fault == CUT_SHORT ? 2 : 1), file);
    fclose(file);
    if (fault == FLIPPED_BIT) ((uint8_t *)slot)[sizeof slots[0] / 2] ^= 1;
    return bytes;
}

static bool update(const char *about, enum fault fault)
{
    const int spare = weights == slots[0];
    const size_t bytes = receive(slots[spare], fault);
    const bool is_sound = gauge_check_weights(slots[spare], bytes) == ONNX2C_OK;
    if (is_sound) weights = slots[spare]; /* between runs */
    printf("%s update in slot %c: %s\n", about, 'A' + spare, is_sound ? "accepted" : "rejected");
    return is_sound;
}

/* Scales change with the weights, so they are read from there. */
static int8_t level(float reading)
{
    const int32_t steps = (int32_t)(reading / gauge_input_readings_scale(weights) + 0.5f);
    return (int8_t)(steps + gauge_input_readings_zero_point(weights));
}

static long charge(void)
{
    gauge_input_readings(&arena)[0] = level(3.6f); /* volts */
    gauge_input_readings(&arena)[1] = level(1.0f); /* amperes */
    if (gauge_run(&arena, weights) != ONNX2C_OK) return -1;

    const int32_t steps = gauge_output_charge(&arena)[0] - gauge_output_charge_zero_point(weights);
    const long percent = (long)((float)steps * gauge_output_charge_scale(weights) + 0.5f);
    const char *place = weights == slots[0] ? "slot A" : weights == slots[1] ? "slot B" : "the linked copy";
    printf("  weights %016llx from %s: charge %ld%%\n", (unsigned long long)gauge_weights_hash(weights), place, percent);
    return percent;
}

int main(void)
{
    gauge_init(&arena);
    printf("start\n");
    bool right = charge() == 50;
    right &= !update("damaged", FLIPPED_BIT) && charge() == 50;
    right &= update("good", NONE) && charge() == 70;
    right &= !update("unfinished", CUT_SHORT) && charge() == 70;
    return !right;
}
