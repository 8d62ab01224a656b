/* gqa_softmax as its solvers see it. softmax_span_of gives each row's columns. x and y may be the same memory; x is not
 * read outside a row's softmax, and y is not touched from `written` on. */
#pragma once

#include "core/problem.h"
#include <kiln/gqa.h>

#include "ops/attention/sequence_inline.h"

enum { GQA_SOFTMAX_X, GQA_SOFTMAX_Y, GQA_SOFTMAX_SEQLENS };

typedef struct {
    problem base;
    u32 type;
    i64 batch, heads;
    sequence_rule rule; /* its queries are the tokens, and its keys the capacity */
} gqa_softmax_problem;

extern const family gqa_softmax_family;

static inline const gqa_softmax_problem *as_gqa_softmax(const problem *p) { return (const gqa_softmax_problem *)p; }
