/* Listens for a doorbell. The model looks at half a second of audio, but each run takes only the newest 16 ms. */
#include <math.h>
#include <stdio.h>

#include "doorbell.h"

#define RATE 8000
#define STEADY_RUNS 3 /* that must agree before the decision changes */

static doorbell_arena_t arena; /* free for other work between runs */
static doorbell_state_t state; /* the rows that the next runs still need */

/* Stands in for a microphone: noise, a dong and a ding in the wrong order, a long ding, and then the doorbell. */
static int16_t sample_at(int n)
{
    static const struct { int from_ms, to_ms, hertz; } tones[] = {
        {600, 850, 660}, {850, 1100, 1000}, {1700, 2300, 1000}, {3000, 3250, 1000}, {3250, 3500, 660}};
    static uint32_t noise = 1;
    noise = noise * 1664525u + 1013904223u;
    float value = (float)(noise >> 16) / 65536.0f * 0.2f - 0.1f;
    for (size_t i = 0; i < sizeof tones / sizeof *tones; i++) {
        if (n >= tones[i].from_ms * (RATE / 1000) && n < tones[i].to_ms * (RATE / 1000))
            value += 0.5f * sinf(6.2831853f * (float)(n * tones[i].hertz % RATE) / RATE);
    }
    return (int16_t)(value * 32768.0f);
}

int main(void)
{
    int samples = 0, rings = 0, is_ringing = 0, dissent = 0;

    doorbell_init(&arena);
    doorbell_reset(&state);
    for (int run = 0; samples < 4 * RATE; run++) {
        int16_t *audio = doorbell_input_audio(&arena);
        for (int i = 0; i < (int)DOORBELL_INPUT_AUDIO_COUNT; i++) audio[i] = sample_at(samples++);
        if (doorbell_run(&arena, &state) != ONNX2C_OK) return 1;
        if (run < DOORBELL_WARMUP_RUNS) continue; /* the window is not full yet */

        /* Debounce, so that a score that wavers around the threshold triggers once. */
        dissent = (*doorbell_output_ringing(&arena) > 0.5f) != is_ringing ? dissent + 1 : 0;
        if (dissent < STEADY_RUNS) continue;
        dissent = 0;
        is_ringing = !is_ringing;
        if (is_ringing) {
            printf("doorbell at %d ms\n", samples / (RATE / 1000));
            rings++;
        }
    }
    return rings != 1;
}
