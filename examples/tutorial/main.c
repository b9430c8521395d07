/* Classifies the images that train.py wrote into samples.h. docs/guides/tutorial.md explains it. */
#include <math.h>
#include <stdio.h>

#include "reader.h"
#include "samples.h"

static reader_arena_t arena;

static int classify(const unsigned char *pixels)
{
    int8_t *image = reader_input_image(&arena);
    for (int i = 0; i < (int)READER_INPUT_IMAGE_COUNT; i++) {
        const long level = lrintf(pixels[i] / 255.0f / READER_INPUT_IMAGE_SCALE) + READER_INPUT_IMAGE_ZERO_POINT;
        image[i] = (int8_t)(level < -128 ? -128 : level > 127 ? 127 : level);
    }
    if (reader_run(&arena) != ONNX2C_OK) return -1;

    int best = 0;
    for (int digit = 1; digit < (int)READER_OUTPUT_SCORES_COUNT; digit++) {
        if (reader_output_scores(&arena)[digit] > reader_output_scores(&arena)[best]) best = digit;
    }
    return best;
}

int main(void)
{
    const int count = sizeof samples / sizeof *samples;
    int correct = 0;

    reader_init(&arena);
    for (int i = 0; i < count; i++) correct += classify(samples[i].pixels) == samples[i].label;
    printf("%d of %d correct, in an arena of %u bytes\n", correct, count, (unsigned)sizeof arena);
    return 0;
}
