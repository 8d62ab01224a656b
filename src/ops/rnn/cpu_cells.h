/* What follows a step's products on a CPU: the cells' formulas and gradients, for a span of one sequence's units.
 */
#pragma once

#include "ops/rnn/cpu.h"

typedef struct {
    const rnn_layer *l;
    const rnn_cpu_layout *layout;
    const float *bias; /* of gate g and unit j at g * round_up(hidden, RNN_CPU_LINE) + j; a GRU's v of n is gate 3 */
    const float *sums; /* of gate g and unit first + j at g * pitch + j */
    i64 first, count, pitch;

    float *state;
    const float *before; /* the two of rnn_cpu_layout.left_at */
    float *after;
    i64 u, y,
        saved;  /* where the sequence's step starts in those views, and its (row, direction) in the reserve space */
    bool ended; /* backward: the sequence has no step left, and only the gradient of hx remains */
} span;

typedef void span_function(const span *s, u32 type);

/* What finishes a stage of the problem's steps. */
span_function *FN(rnn_span_function)(const rnn_problem *p, int stage);
