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

/* NAME_run_on_cores, once the second core has been started. A board with one core runs the halves in turn. */
void board_cores_start(void);
void board_cores_run(void (*job)(void *data, int core), void *data);
size_t board_second_stack_used(void); /* the most so far, or 0 where that is not measured */

#endif
