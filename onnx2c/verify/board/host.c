/* board.h on the host, where the stack is not measured. */
#include <stdio.h>
#include <stdlib.h>

#include "board.h"

static FILE *opened(const char *name, const char *mode)
{
    FILE *file = fopen(name, mode);
    if (!file) exit(98);
    return file;
}

size_t board_read(const char *name, void *data, size_t capacity)
{
    FILE *file = opened(name, "rb");
    const size_t size = fread(data, 1, capacity, file);
    fclose(file);
    return size;
}

void board_write(const char *name, const void *data, size_t size)
{
    FILE *file = opened(name, "wb");
    if (fwrite(data, 1, size, file) != size || fclose(file)) exit(98);
}

void board_log(const void *data, size_t size)
{
    static FILE *file;
    if (!file) file = opened("log", "wb");
    if (fwrite(data, 1, size, file) != size || fflush(file)) exit(98);
}

void board_mark(void) {}
void board_paint_stack(size_t depth) { (void)depth; }
size_t board_stack_used(void) { return 0; }
