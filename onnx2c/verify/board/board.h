/* What a program gets from a QEMU board. It defines main(), whose result becomes QEMU's exit status. */
#ifndef ONNX2C_BOARD_H
#define ONNX2C_BOARD_H

#include <stddef.h>

/* Whole files, in the folder that QEMU runs in. A failure ends the program. */
size_t board_read(const char *name, void *data, size_t capacity);
void board_write(const char *name, const void *data, size_t size);

/* Adds to the file "log". */
void board_log(const void *data, size_t size);

/* count.c notes how many instructions have run at each call. */
void board_mark(void);

/* Call both from one function: the second gives the stack that was used below it since the first, up to `depth`. */
void board_paint_stack(size_t depth);
size_t board_stack_used(void);

#endif
