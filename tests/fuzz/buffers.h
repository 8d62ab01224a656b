/* The memory that the fuzzers of libMIOpen hand to it. */
#pragma once

#include <stdlib.h>

enum { BUFFERS = 64, BUFFER_BYTES = 1 << 16 };

static inline void *buffer_at(int index) {
    static void *buffers[BUFFERS];
    if (!buffers[index]) buffers[index] = calloc(1, BUFFER_BYTES);
    return buffers[index];
}
