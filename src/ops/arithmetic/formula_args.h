/* The ops of kiln/arithmetic.h, counted from 0, for the host and the kernels. */
#pragma once

typedef enum {
    FORMULA_SET,
    FORMULA_TRANSFORM,
    FORMULA_ADD,
    FORMULA_MULTIPLY,
    FORMULA_MIN,
    FORMULA_MAX
} arithmetic_formula;
