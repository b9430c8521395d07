/* The second core of board.h on the host: a thread for each job. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "board.h"

typedef struct {
    void (*job)(void *data, int core);
    void *data;
} half;

static void *run_second(void *given)
{
    const half *const second = given;
    second->job(second->data, 1);
    return NULL;
}

void board_cores_run(void (*job)(void *data, int core), void *data)
{
    half second = {job, data};
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_second, &second)) {
        fputs("it could not start a thread for the second core\n", stderr);
        exit(EXIT_FAILURE);
    }
    job(data, 0);
    pthread_join(thread, NULL);
}

void board_cores_start(void) {}
size_t board_second_stack_used(void) { return 0; }
