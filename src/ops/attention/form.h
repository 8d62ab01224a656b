/* What the families in this folder share in checking and sampling their many operands. */
#pragma once

#include "core/problem.h"

#include "ops/attention/sequence_inline.h"

/* Sets of types. f64 is for the reference solver. */
enum {
    SINGLE_TYPES = 1 << KILN_F32 | 1 << KILN_F64,
    HALF_TYPES = 1 << KILN_F16 | 1 << KILN_BF16,
    REAL_TYPES = SINGLE_TYPES | HALF_TYPES,
    FP8_TYPES = 1 << KILN_F8_E4M3 | 1 << KILN_F8_E5M2 | 1 << KILN_F8_E4M3_FNUZ | 1 << KILN_F8_E5M2_FNUZ,
};

enum { ANY_SIZE = -1 };

/* What an operand must look like. */
typedef struct {
    u32 types, rank;
    i64 shape[5];
    const char *axes; /* "batch, heads", for sentences */
    bool broadcasts;  /* any size may be 1 instead */
    bool optional;    /* it may be left out of the description */
    bool small;       /* kernels read it an element at a time, so a GPU needs no more alignment than that */
} tensor_form;

/* problem_add, and then the check against the form. */
kiln_status form_add(problem *p, int index, operand_role role, const char *name, kiln_tensor *t, size_t arg,
                     tensor_form form);

/* Checks the counts and the window, and makes a causal rule or one that looks both ways. */
kiln_status form_rule(const problem *p, i64 queries, i64 keys, i64 window, bool causal, sequence_rule *rule);
/* Refuses an entry of a vector of lengths, on the host, that is outside 0 to `highest`. The operand may be absent. */
kiln_status form_check_lengths(const problem *p, const call *c, int index, i64 highest);

/* For trials: a length that is often `highest`, and now and then one that has to be clamped. */
double form_trial_length(i64 highest, rng *r);
/* For samples: a tensor of (batch, heads, rows, columns) as BHSD, as BSHD, or if `awkward` in any order. */
kiln_tensor form_sample_layout(kiln_tensor t, bool awkward, rng *r);
