/* What map.c and map.cuh agree on. */
#pragma once

#include "blocks/gpu/divisor_args.h"

enum { MAP_OPERANDS = 4, MAP_AXES = 8, MAP_PARAMETERS = 4, MAP_THREADS = 256, MAP_TILE_ELEMENTS = 4096 };

/* Floats from one column of a tile to the next in shared memory. The excess spreads a wave's reads over the banks. */
#define MAP_TILE_PITCH(columns) (MAP_TILE_ELEMENTS / (columns) + ((columns) < 32 ? 32 / (columns) : 1))

typedef struct {
    void *data[MAP_OPERANDS]; /* the output, then the inputs */
    divisor size[MAP_AXES];   /* the innermost first; with tiles, the first two count tiles */
    i64 stride[MAP_AXES][MAP_OPERANDS];
    i64 elements, columns, rows; /* the last two are the sizes of axes 0 and 1 */
    float alpha, beta;
    float parameters[MAP_PARAMETERS];
    u64 words[MAP_PARAMETERS]; /* for map_make */
} map_args;
