/* Comparing plans with the reference. */
#pragma once

#include "core/trial.h"
#include <kiln/verify.h>

struct expected {
    i64 offset;
    double value;
    int operand;
};

/* The reference's results on a guarded trial, kept so that many plans can be held against them. */
typedef struct {
    sink sink;
    trial trial;
    struct expected *results;
    size_t capacity;
    atomic_size_t count;
} verifier;

/* `workspace_bytes` is the most that any of the plans will need. Call verifier_close whatever the status. */
kiln_status verifier_open(verifier *v, const problem *p, size_t workspace_bytes, u64 seed);
/* Sets the report's error and bound, also when they are why it fails. */
kiln_status verifier_check(verifier *v, const kiln_plan *plan, kiln_report *report);
void verifier_close(verifier *v);

/* The steps of those, for a caller that brings its own buffers and has set only v->trial.problem. The first runs the
 * reference for one result in `step`. The second holds one output, on the host, to those results. */
kiln_status verifier_expect(verifier *v, const call *on_host, i64 step);
kiln_status verifier_compare(const verifier *v, int index, const char *origin, kiln_report *report);
/* The least prime that is n or more, and 1 for 1. */
i64 prime_from(i64 n);
