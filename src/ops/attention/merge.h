/* The merge of partial attention results, as its solvers see it. There may be no parts: then every row is empty.
 * A part whose lse is minus infinity is skipped, whatever its o holds. */
#pragma once

#include "core/problem.h"
#include <kiln/attention.h>

enum { MERGE_PART_O, MERGE_PART_LSE, MERGE_O, MERGE_LSE /* may be absent */ };

typedef struct {
    problem base;
    i64 parts, batch, heads, queries, value_size;
} merge_problem;

extern const family merge_family;

static inline const merge_problem *as_merge(const problem *p) { return (const merge_problem *)p; }
