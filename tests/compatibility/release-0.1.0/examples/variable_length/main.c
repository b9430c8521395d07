/* One build measures recordings of any length from 2 to 1024 samples. The time follows the length. */
#include <math.h>
#include <stdio.h>

#include "vibration.h"

static vibration_arena_t arena;

/* A square wave from 0 to `height` changes by `height` at each sample, so that is the RMS to expect. */
static int measures_square_wave(int samples, float height)
{
    arena.dims.samples = samples;
    float *signal = vibration_input_signal(&arena);
    for (int i = 0; i < samples; i++) signal[i] = i % 2 ? height : 0.0f;
    if (vibration_run(&arena) != ONNX2C_OK) return 0;

    const int changes = (int)vibration_output_change_dim(&arena, 2);
    const float rms = *vibration_output_rms(&arena);
    printf("%4d samples: %4d changes, RMS %.2f\n", samples, changes, (double)rms);
    return changes == samples - 1 && fabsf(rms - height) < 1e-3f;
}

static int refuses(int samples)
{
    arena.dims.samples = samples;
    const int refused = vibration_run(&arena) == ONNX2C_BAD_DIM;
    printf("%4d samples: %s\n", samples, refused ? "ONNX2C_BAD_DIM" : "accepted");
    return refused;
}

int main(void)
{
    vibration_init(&arena);
    return !(measures_square_wave(2, 0.5f) && measures_square_wave(100, 2.0f) &&
             measures_square_wave(VIBRATION_DIM_SAMPLES_MAX, 3.0f) && refuses(VIBRATION_DIM_SAMPLES_MAX + 1));
}
