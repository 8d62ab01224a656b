/* What gpu.c and gpu_integer.cu agree on. */
#pragma once

#include "blocks/gpu/map_args.h"
#include "ops/arithmetic/integer_inline.h"

typedef struct {
    map_args map;
    integer_formula formula;
    i64 rank;
} integer_args;
