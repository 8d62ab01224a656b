/* One FORMULA of tensor arithmetic in floats. blocks/gpu/map.cuh does the rest. */
#include "blocks/gpu/map.cuh"
#include "ops/arithmetic/formula_args.h"

/* The parameters are alpha, or to set the value, and gamma. */
DEVICE float map_formula(const float *parameters, const float *inputs) {
    if (FORMULA == FORMULA_SET) return parameters[0];
    float a = parameters[0] * inputs[0];
    if (FORMULA == FORMULA_TRANSFORM) return a;
    float b = parameters[1] * inputs[1];
    if (FORMULA == FORMULA_ADD) return a + b;
    if (FORMULA == FORMULA_MULTIPLY) return a * b;
    return a != a || (FORMULA == FORMULA_MIN ? a < b : a > b) ? a : b;
}
