/* Tensor arithmetic as its solvers see it: one output, and up to two inputs. */
#pragma once

#include "blocks/walk.h"
#include "core/problem.h"
#include "ops/arithmetic/formula_args.h"
#include <kiln/arithmetic.h>
#include <math.h>

#include "ops/arithmetic/integer_inline.h"

enum { ARITHMETIC_Y, ARITHMETIC_A, ARITHMETIC_B };

typedef struct {
    problem base;
    arithmetic_formula formula;
    bool integers;
    walk walk;
} arithmetic_problem;

extern const family arithmetic_family;

static inline const arithmetic_problem *as_arithmetic(const problem *p) { return (const arithmetic_problem *)p; }

/* What FORMULA_SET writes. A trial run has no arguments. */
static inline double arithmetic_value(const call *c) {
    return c->args ? ((const kiln_arithmetic_args *)c->args)->value : -37.25;
}

static inline integer_formula integer_formula_of(const arithmetic_problem *p, const call *c) {
    double largest = p->walk.type[ARITHMETIC_Y] == KILN_I8 ? INT8_MAX : INT32_MAX;
    if (p->formula == FORMULA_SET) return (integer_formula){arithmetic_value(c), 0, 0, largest};
    return (integer_formula){0, c->alpha, c->beta, largest};
}

kiln_status arithmetic_reference(const problem *p, const call *c, sink *out);

/* The CPU solver's kernel, for each instruction set. */
typedef void arithmetic_kernel(const arithmetic_problem *p, const call *c);
