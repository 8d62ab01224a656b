/* The heap of a program that is linked with --wrap for each of its functions. Only kiln's own calls come here. */
#pragma once

#include <stdatomic.h>

typedef struct {
    atomic_long countdown;          /* the allocation that takes it from 1 to 0 fails */
    atomic_long blocks, bytes, cap; /* in use, and the most bytes, if not 0 */
} heap_state;

extern heap_state heap;
