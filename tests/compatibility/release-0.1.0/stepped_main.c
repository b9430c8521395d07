/* Steps, state, fast memory, external buffers, hooks and a status, as release 0.1.0 offered them. */
#include <stdio.h>

#include "stepped.h"

#define REQUIRE(condition) if (!(condition)) return printf("failed: %s\n", #condition), 1

static stepped_arena_t arena;
static stepped_state_t state;
static stepped_fast_t fast;
static int begun, ended;

void stepped_before_layer(int layer) { begun += stepped_layer_name(layer) != NULL; }
void stepped_after_layer(int layer) { ended += layer < STEPPED_LAYER_COUNT; }

static void write_inputs(int32_t at)
{
    onnx2c_float16_t *half = stepped_input_half(&arena);
    half[0].bits = 0x3C00;
    half[1].bits = 0x4000;
    *stepped_input_at(&arena) = at;
}

int main(void)
{
    const float x[STEPPED_INPUT_X_COUNT] = {1, 1, 1, 1, 1, 1, 1, 1};
    float y[STEPPED_OUTPUT_Y_COUNT];
    onnx2c_status_t status;
    int pauses = 0;

    REQUIRE(sizeof arena == STEPPED_ARENA_BYTES && sizeof state == STEPPED_STATE_BYTES);
    REQUIRE(sizeof fast == STEPPED_FAST_BYTES);
    stepped_init(&arena);
    stepped_reset(&state);
    write_inputs(1);
    REQUIRE(stepped_run(&arena, &state, &fast, x, y) == ONNX2C_OK);
    REQUIRE(y[7] == 64 && stepped_output_picked(&arena)->bits == 0x4000);

    write_inputs(0);
    while ((status = stepped_step(&arena, &state, &fast, x, y)) == ONNX2C_BUSY) pauses++;
    REQUIRE(status == ONNX2C_OK && pauses > 0);
    REQUIRE(y[7] == 256 && stepped_output_picked(&arena)->bits == 0x3C00);
    REQUIRE(stepped_output_y_dim(&arena, 0) == 8 && stepped_output_y_dim(&arena, 1) == 0);
    REQUIRE(begun > 0 && begun == ended);

    write_inputs(2);
    REQUIRE(stepped_run(&arena, &state, &fast, x, y) == ONNX2C_BAD_INDEX);
    return puts("all as released") < 0;
}
