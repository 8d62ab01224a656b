/* Activation functions as formulas in double, for references, and what else any operation that takes one needs. */
#pragma once

#include "core/random.h"
#include "core/status.h"
#include "core/text.h"
#include <kiln/activation.h>

enum { FUNCTION_MODES = KILN_TANH + 1 };

/* Refuses an unknown mode or a NaN parameter, and zeroes the parameters that the mode does not use. */
kiln_status function_check(kiln_function *f, const char *op);
void function_describe(kiln_function f, text *out);
kiln_function function_sample(rng *r);

/* KILN_POWER gives 0 at and below this base, and KILN_SCALED_TANH with no larger a b has slope 0. `type` is the
 * output's. */
static inline float power_cutoff(u32 type) { return type == KILN_F16 ? 1e-4f : 1e-6f; }

double function_value(kiln_function f, u32 type, double x);
