/* An activation as its solvers see it: one output, and one or two inputs. */
#pragma once

#include "blocks/function.h"
#include "blocks/walk.h"
#include "core/problem.h"

enum { ACTIVATION_OUT, ACTIVATION_IN, ACTIVATION_DY }; /* operands: y or dx; x or y; and dy if backward */

typedef enum { ACTIVATION_VALUE, ACTIVATION_SLOPE_AT_X, ACTIVATION_SLOPE_AT_Y } activation_pass;

typedef struct {
    problem base;
    activation_pass pass;
    kiln_function function;
    walk walk;
} activation_problem;

extern const family activation_family;

static inline const activation_problem *as_activation(const problem *p) { return (const activation_problem *)p; }

kiln_status activation_reference(const problem *p, const call *c, sink *out);
void activation_sample(rng *r, void *description);

/* True if the function's gradient can be told from its output. */
bool activation_slope_follows_y(kiln_function f);

/* The CPU solver's kernel, for each instruction set. */
typedef void activation_kernel(const activation_problem *p, const call *c);
