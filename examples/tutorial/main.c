/* Classifies the images that train.py wrote into samples.h. docs/guides/tutorial.md explains it. */
#include <stdio.h>
#include <string.h>

#include "reader.h"
#include "samples.h"

static reader_arena_t arena;

static int classify(const unsigned char *pixels)
{
    memcpy(reader_input_frame(&arena), pixels, READER_INPUT_FRAME_BYTES);
    if (reader_run(&arena) != ONNX2C_OK) return -1;
    return *reader_output_classes(&arena);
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
