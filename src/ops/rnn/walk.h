/* The walk over a network's layers, for every pass and device.
 *
 * All that does not depend on the step before is a large matrix product for each layer and direction: W x, the gradient
 * of a layer's input, and the weights' gradients. The walk orders them, and finds each tensor's place in the caller's
 * memory, the reserve space or the workspace. A solver brings an engine that does the pieces.
 *
 * A solver asks for rnn_walk_bytes of workspace plus what its engine needs, which lies after the walk's. Its run puts
 * the timeline in the device's memory and calls rnn_walk. Any piece may have no rows, no steps or no sequences. */
#pragma once

#include "ops/rnn/rnn.h"

#include "ops/rnn/walk_args.h"

/* Element (i, j) is at data[i * row + j * column], and has the type of x. */
typedef struct {
    void *data;
    i64 row, column;
} rnn_matrix;

/* A pass has at most one shape of product for each of these, which is what a GPU builds ahead. */
typedef enum { RNN_FIRST_W, RNN_LATER_W, RNN_R, RNN_P, RNN_PRODUCT_KINDS } rnn_product_kind;

/* c = a b, or c += a b. a is rows x depth, and b is depth x columns. */
typedef struct {
    rnn_product_kind kind;
    i64 rows, columns, depth;
    rnn_matrix a, b, c;
    bool accumulate;
} rnn_product;

/* What a layer's u is made from. */
typedef struct {
    rnn_view x;
    i64 width;
    const void *weights[2]; /* W of each direction */
} rnn_input;

typedef struct rnn_job rnn_job;

typedef struct {
    kiln_status (*multiply)(const rnn_job *job, const rnn_product *m);
    kiln_status (*move)(const rnn_job *job, const rnn_move *m);
    kiln_status (*sum_biases)(const rnn_job *job, const rnn_bias_sums *s);
    kiln_status (*recur)(const rnn_job *job, const rnn_layer *layer); /* forward or backward, by the problem's pass */
    /* For a fused job: forward, making each step's u itself. */
    kiln_status (*recur_from)(const rnn_job *job, const rnn_layer *layer, const rnn_input *input);
} rnn_engine;

struct rnn_job {
    const rnn_engine *engine;
    const kiln_plan *plan;
    const call *call;
    rnn_timeline time;
    bool fused; /* W x is left to the steps. Only in a forward pass with no projection or skip input. */
};

/* A multiple of WORKSPACE_ALIGNMENT. */
size_t rnn_walk_bytes(const rnn_problem *p);
kiln_status rnn_walk(const rnn_job *job);

/* The sizes and strides of a kind of product; false if the pass has none. When the walk gives the pointers, each is a
 * multiple of `hidden` elements plus a multiple of `width` elements past the start of an operand or workspace. */
bool rnn_product_form(const rnn_problem *p, rnn_product_kind kind, rnn_product *m);
/* Whether the walk will call `move`. */
bool rnn_walk_moves(const rnn_problem *p);
