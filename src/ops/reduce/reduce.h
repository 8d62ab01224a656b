/* A reduction as its solvers see it. Its operands are those of the shared blocks: see blocks/walk.h. */
#pragma once

#include "blocks/walk.h"
#include "core/problem.h"
#include <kiln/reduce.h>

typedef struct {
    problem base;
    u32 mode, axes;
    i64 terms; /* of each result */
    reducer reducer;
    walk walk;
} reduce_problem;

extern const family reduce_family;

static inline const reduce_problem *as_reduce(const problem *p) { return (const reduce_problem *)p; }

kiln_status reduce_reference(const problem *p, const call *c, sink *out);

/* The CPU solver's kernel, for each instruction set. */
typedef void reduce_kernel(const reduce_problem *p, const call *c);
