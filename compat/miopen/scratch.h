/* Workspace for the calls that have no argument for one. Without any, a GPU could not split a long sum among its
 * multiprocessors, and a channels-last batch norm would run on a handful of them. */
#pragma once

#include "status.h"
#include <pthread.h>

enum { SCRATCH_BYTES = 16 << 20, SCRATCH_STREAMS = 4 };

/* A buffer for each of the latest streams, whose order keeps one call's use of it from the next's. */
typedef struct {
    pthread_mutex_t lock;
    struct scratch_buffer {
        void *stream, *memory;
    } buffers[SCRATCH_STREAMS]; /* the most recently used first */
} scratch;

/* NULL if there is no memory. */
scratch *scratch_create(void);
/* Waits for the work that may use it. Accepts NULL. */
void scratch_destroy(scratch *s, kiln_device *device);

/* SCRATCH_BYTES for work on this stream, or NULL if there are none. Other threads wait until it is given back, which is
 * as soon as the work has been queued. */
void *scratch_take(scratch *s, kiln_device *device, void *stream);
void scratch_give_back(scratch *s);
