/* Reads digits through a camera whose frame of 150 KB would not fit the board's 64 KB, and is never stored. */
#include <stdio.h>

#include "../digits/src/samples.h"
#include "reader.h"

#define WIDTH 320
#define CELL (READER_FRAME_ROWS / 8) /* the pixels of the frame for each one of a sample */

static reader_arena_t arena;

/* Stands in for the sensor and its DMA: one row of RGB565, high byte first, with the digit in its middle. */
static void capture_row(const uint8_t *digit, int y, uint8_t *bytes)
{
    for (int x = 0; x < WIDTH; x++) {
        const int across = x - (WIDTH - READER_FRAME_ROWS) / 2;
        const int ink = across >= 0 && across < READER_FRAME_ROWS ? digit[y / CELL * 8 + across / CELL] : 0;
        const int pixel = (ink * 31 / 16) << 11 | (ink * 63 / 16) << 5 | ink * 31 / 16;
        bytes[2 * x] = (uint8_t)(pixel >> 8);
        bytes[2 * x + 1] = (uint8_t)pixel;
    }
}

int main(void)
{
    static uint8_t row[READER_FRAME_ROW_BYTES];
    const int count = sizeof samples / sizeof *samples;
    int correct = 0;

    reader_init(&arena);
    for (int i = 0; i < count; i++) {
        for (int y = 0; y < READER_FRAME_ROWS; y++) {
            capture_row(samples[i].pixels, y, row);
            reader_put_row(&arena, y, row); /* on a board, in the camera's interrupt */
        }
        if (reader_run(&arena) != ONNX2C_OK) return 1;

        const int32_t best = *reader_output_classes(&arena);
        printf("frame %d shows a %s\n", i, reader_class_name(best));
        correct += best == samples[i].label;
    }
    printf("%d of %d correct, in an arena of %u bytes\n", correct, count, (unsigned)sizeof arena);
    return correct != count;
}
