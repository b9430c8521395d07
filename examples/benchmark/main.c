/* Serves each network until the host has finished with it, and then the next. They share one arena. */
#include "networks.h"

#define ARENA(name) name##_arena_t name;
static union { EACH_NETWORK(ARENA) } arena;

#define SERVE(name) while (name##_serve(&arena.name) == ONNX2C_BUSY) {}

int main(void)
{
    for (;;) { EACH_NETWORK(SERVE) }
}
