/* Recurrent networks on a CPU: how a call is shared out, and what it keeps in the workspace.
 *
 * A call is one parallel region. All its threads take the walk over the layers together, so each function here is
 * called by all of them, and returns when all are done.
 *
 * A strand is one direction of a run of sequences. Strands do not depend on each other, so each goes through all its
 * steps on one crew of threads. The crew's members share the units, and so the weights, and meet after every step. */
#pragma once

#include "blocks/cpu/matmul.h"
#include "blocks/cpu/relay.h"
#include "ops/rnn/walk.h"

enum {
    RNN_CPU_SEQUENCES = 72, /* the most that a strand has */
    RNN_CPU_LINE = 16,      /* floats in a cache line, which is whole vectors on any instruction set */
    RNN_CPU_PART_LINES = 4, /* of units, in a part of a share: whole panels on any instruction set */
};

typedef struct {
    i64 runs;   /* of sequences in the batch */
    int shares; /* threads in a crew */
    int threads;
    bool packs; /* otherwise the matrices are read where they lie, one sequence at a time */
    bool fused; /* each step makes its own W x, which so never leaves the cache */
} rnn_cpu_split;

/* A product within a step. Each of the units has `gates` sums of `depth` terms. */
typedef struct {
    i64 gates, units, depth;
} rnn_cpu_stage;

enum { RNN_CPU_RECURRENT, RNN_CPU_PROJECTION, RNN_CPU_INPUT /* W x, in the recurrent stage's round */, RNN_CPU_STAGES };

typedef struct {
    rnn_cpu_split split;
    rnn_cpu_stage stage[RNN_CPU_STAGES]; /* one that the pass lacks has no units */
    const dot_unit *dots; /* multiplies in bf16, and packed matrices then hold words; NULL means in f32 */
    int parts;            /* of a share in a long step, so that a member that is ahead can help the others */
    bool streams;         /* a share of the weights is too large to stay in a core's cache */

    /* Offsets in floats within what a direction has: its packed matrices, and the biases of four sums. */
    i64 packed_at[RNN_CPU_STAGES], bias_at, direction_floats;
    /* Likewise within what each sequence has in each direction. Backward, all are gradients. */
    i64 left_at[2]; /* what meets R: h, or v. A step reads one and writes the other. */
    i64 cell_at;    /* c */
    i64 middle_at;  /* what meets P */
    i64 carry_at;   /* backward: what reaches h other than through R */
    i64 state_floats;

    /* Offsets in bytes within the workspace. */
    i64 starts, legs, directions, states, bytes;
    i64 scratch; /* of the large products, which lies over the directions and the states */
} rnn_cpu_layout;

/* The floats that a column of a packed matrix takes. */
static inline i64 rnn_packed_depth(const rnn_cpu_layout *l, int stage) {
    i64 depth = l->stage[stage].depth;
    return l->dots ? round_up(ceil_div(depth, 2), DOT_SIDE) : depth;
}

/* Still without its scratch. */
matmul rnn_cpu_matmul(const rnn_problem *p, const rnn_cpu_layout *l, const rnn_product *m);

ISA_DECLARE(const rnn_engine, rnn_cpu_engine);

#ifdef ISA
#include "blocks/cpu/strided.h"

/* `input` is NULL unless the job is fused. */
kiln_status FN(rnn_cpu_recur)(const rnn_job *job, const rnn_layer *layer, const rnn_input *input);

static inline bool rnn_is_live(const rnn_timeline *time, i64 t, i64 b) {
    return !time->lengths || t < time->lengths[b];
}

static inline i64 rnn_row_at(const rnn_timeline *time, i64 t, i64 b) {
    return (time->starts ? time->starts[t] : t * time->batch) + b;
}

static inline i64 rnn_view_at(const rnn_view *view, const rnn_timeline *time, i64 t, i64 b) {
    return (time->starts ? time->starts[t] : t) * view->step + b * view->sequence;
}

/* Gives `count` columns of a dead step, from offset `at` on, their padding if the view has any. */
void FN(rnn_pad)(u32 type, const rnn_view *view, i64 at, i64 count);
#endif
