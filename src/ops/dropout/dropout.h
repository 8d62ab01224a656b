/* Dropout as its solvers see it: a map from a mask and x.
 *
 * A mask that is drawn is walked like a row-major tensor, so an element's offset in it is its place among the draws. */
#pragma once

#include "blocks/walk.h"
#include "core/problem.h"
#include <kiln/dropout.h>

#include "blocks/philox_inline.h"

enum { DROPOUT_Y, DROPOUT_MASK, DROPOUT_X, DROPOUT_SEED };

typedef struct {
    problem base;
    bool draws;
    walk walk;
} dropout_problem;

extern const family dropout_family;

static inline const dropout_problem *as_dropout(const problem *p) { return (const dropout_problem *)p; }

/* The call's rule, without the seed that is on the device. A trial run has no arguments. */
static inline dropout_rule dropout_call_rule(const call *c) {
    static const kiln_dropout_args trial = {.probability = 0.375, .seed = 0x123456789abcdef, .offset = 0x5ffffffff};
    const kiln_dropout_args *a = c->args ? c->args : &trial;
    return dropout_rule_of((float)a->probability, a->seed, a->offset);
}

/* The whole rule, where the device's memory is the host's. */
static inline dropout_rule dropout_host_rule(const call *c) {
    dropout_rule rule = dropout_call_rule(c);
    if (c->data[DROPOUT_SEED]) rule.seed += *(const u64 *)c->data[DROPOUT_SEED];
    return rule;
}

kiln_status dropout_reference(const problem *p, const call *c, sink *out);

/* The CPU solver's kernel, for each instruction set. */
typedef void dropout_kernel(const dropout_problem *p, const call *c);
