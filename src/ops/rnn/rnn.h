/* A recurrent network as its solvers see it.
 *
 * Rows. Step t of sequence b is row  start(t) + b,  where start(t) is t * batch, or in the packed layout the number of
 * rows of earlier steps. A step is live if t is below the sequence's length. The padded layout has rows for dead steps
 * too, and whoever writes a part of the reserve space writes zeros there.
 *
 * The reserve space is a run of dense tensors, which are operands like any other. Each row holds all that its step's
 * gradient needs, the states before the step included, so a backward pass never looks at a neighbour or at hx.
 *
 * Solvers do not walk over the layers themselves: see walk.h. */
#pragma once

#include "core/problem.h"
#include <kiln/rnn.h>

/* Operands. In the backward passes a gradient takes its tensor's place, so backward data reads RNN_HY and writes
 * RNN_HX. Any but RNN_W may be unused, or empty. */
enum {
    RNN_X,
    RNN_Y,
    RNN_HX,
    RNN_CX,
    RNN_HY,
    RNN_CY,
    RNN_W,       /* the flat buffer, whose data is NULL if the call brings separate tensors: use rnn_weights_of */
    RNN_LENGTHS, /* on the host */

    /* The reserve space as the forward pass leaves it. Each part is (layers, rows, directions, width) and has x's type,
     * unless its line says otherwise. */
    RNN_SEED,        /* with dropout: two i32 that hold the 64 bits of the seed */
    RNN_INPUTS,      /* what each layer but the first read, after dropout; so it has one layer fewer */
    RNN_GATES,       /* the gates after their functions, in the weights' order; a GRU's are followed by v of n */
    RNN_H_BEFORE,    /* h before the step */
    RNN_C_BEFORE,    /* LSTM: c before the step, in f32 */
    RNN_UNPROJECTED, /* with a projection: o tanh(c) */
    RNN_U_GRADIENTS, /* From here on, written by backward data. The gradient of u for each gate. */
    RNN_V_GRADIENTS, /* GRU: that of v; for the other cells it is that of u */
    RNN_H_GRADIENTS, /* with a projection: the whole gradient of the h that the step made */
    RNN_OPERANDS
};

typedef enum { RNN_INFERENCE, RNN_TRAINING, RNN_BACKWARD_DATA, RNN_BACKWARD_WEIGHTS } rnn_pass;

/* Indices into rnn_problem.place. */
enum { LSTM_I, LSTM_F, LSTM_G, LSTM_O };
enum { GRU_R, GRU_Z, GRU_N, GRU_V };

typedef struct {
    problem base;
    rnn_pass pass;
    u32 type, cell, layout;
    i64 layers, directions;
    i64 steps, batch, rows;
    i64 input, hidden, width; /* of x, of the gates and c, and of h */
    int gates, saved_gates;   /* 1, 3 or 4; and what RNN_GATES has: 1 or 4 */
    int place[4];             /* where each gate comes in the weights and the reserve space; GRU_V comes last */
    bool bias, skip_input, projects, keep_padding;
    double dropout;               /* 0 in inference and with one layer */
    i64 reserve_at[RNN_OPERANDS]; /* in bytes; the call's data already points there */
    i64 reserve_bytes;
} rnn_problem;

extern const family rnn_family;

static inline const rnn_problem *as_rnn(const problem *p) { return (const rnn_problem *)p; }
static inline bool rnn_is_forward(const rnn_problem *p) { return p->pass <= RNN_TRAINING; }
static inline bool rnn_has(const rnn_problem *p, int which) { return p->base.operands[which].role != UNUSED; }
static inline const kiln_tensor *rnn_tensor(const rnn_problem *p, int which) { return &p->base.operands[which].tensor; }
/* The columns of a layer's W: 0 if it has none. */
static inline i64 rnn_input_width(const rnn_problem *p, i64 layer) {
    return layer ? p->directions * p->width : p->skip_input ? 0 : p->input;
}

/* ---- weights.c ---- */

/* As a double, because it is asked before the sizes are known to be sane. */
double rnn_weight_elements(const rnn_problem *p);
kiln_rnn_offsets rnn_weight_offsets(const rnn_problem *p, i64 slice);
/* A slice's weights, or in backward weights their gradients, however the call brought them. NULL for what is absent. */
kiln_rnn_weights rnn_weights_of(const rnn_problem *p, const call *c, i64 slice);
kiln_status rnn_check_weights(const rnn_problem *p, const kiln_rnn_args *args, const call *c);

/* ---- What a call brings besides tensors. A trial run has no arguments, and gets defaults. ---- */

static inline const kiln_rnn_args *rnn_args_of(const call *c) {
    static const kiln_rnn_args trial = {.seed = 0x123456789abcdef, .padding = -3};
    return c->args ? c->args : &trial;
}

static inline i64 rnn_length(const rnn_problem *p, const call *c, i64 sequence) {
    return p->layout == KILN_RNN_EQUAL ? p->steps : ((const i32 *)c->data[RNN_LENGTHS])[sequence];
}

/* Writes start(t) for each of the steps. */
void rnn_fill_starts(const rnn_problem *p, const call *c, i64 *starts);

/* ---- reference.c and sample.c ---- */

kiln_status rnn_reference(const problem *p, const call *c, sink *out);
void rnn_sample(rng *r, void *description);
/* Gives the operands trial data that a real call could have, and the outputs their error bounds. */
void rnn_prepare_trials(rnn_problem *p);
