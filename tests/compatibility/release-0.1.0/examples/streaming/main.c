/* Smooths a stream one chunk at a time. The state carries the last samples from each run to the next. */
#include <math.h>
#include <stdio.h>

#include "smoother.h"

static smoother_arena_t arena; /* free for other work between runs */
static smoother_state_t state; /* one for each stream */

/* Feeds a step from 0 to 8. Its mean over 8 samples climbs by 1 a sample, across the chunks, and stays at 8. */
static int follows_step(void)
{
    int samples = 0, right = 1;

    smoother_reset(&state);
    for (int run = 0; run < 3; run++) {
        float *chunk = smoother_input_chunk(&arena);
        for (int i = 0; i < (int)SMOOTHER_INPUT_CHUNK_COUNT; i++) chunk[i] = 8.0f;
        if (smoother_run(&arena, &state) != ONNX2C_OK) return 0;

        const float *smooth = smoother_output_smooth(&arena);
        printf("chunk %d:", run);
        for (int i = 0; i < (int)SMOOTHER_OUTPUT_SMOOTH_COUNT; i++) {
            samples++;
            printf(" %.1f", (double)smooth[i]);
            right &= fabsf(smooth[i] - (float)(samples < 8 ? samples : 8)) < 1e-4f;
        }
        printf("\n");
    }
    return right;
}

int main(void)
{
    smoother_init(&arena);
    return !(follows_step() && follows_step()); /* the second time shows that reset forgets the first */
}
