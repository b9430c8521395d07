/* Classifies handwritten digits that the model was not trained on. The PlatformIO and Zephyr examples build this too. */
#include <stdio.h>

#include "digits.h"
#include "samples.h"

static digits_arena_t arena DIGITS_PLACE_ARENA;

static int classify(const uint8_t *pixels)
{
    int8_t *image = digits_input_image(&arena);
    for (int i = 0; i < (int)DIGITS_INPUT_IMAGE_COUNT; i++) {
        const float brightness = pixels[i] / 16.0f;
        image[i] = (int8_t)((int)(brightness / DIGITS_INPUT_IMAGE_SCALE + 0.5f) + DIGITS_INPUT_IMAGE_ZERO_POINT);
    }
    if (digits_run(&arena) != ONNX2C_OK) return -1;

    const int8_t *scores = digits_output_scores(&arena);
    int best = 0;
    for (int digit = 1; digit < (int)DIGITS_OUTPUT_SCORES_COUNT; digit++) {
        if (scores[digit] > scores[best]) best = digit;
    }
    return best;
}

int main(void)
{
    const int count = sizeof samples / sizeof *samples;
    int correct = 0;

    digits_init(&arena);
    for (int i = 0; i < count; i++) {
        const int digit = classify(samples[i].pixels);
        printf("image of a %d: predicted %d\n", samples[i].label, digit);
        correct += digit == samples[i].label;
    }
    printf("%d of %d correct, in an arena of %u bytes\n", correct, count, (unsigned)sizeof arena);
    return correct != count;
}
