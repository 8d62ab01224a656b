/* The pieces of work that the walk over the layers hands to a device, in a form that kernels can take too.
 * Rows and live steps are as in rnn.h. Elements have the type of x unless their line says otherwise; strides count
 * them. */
#pragma once

typedef struct {
    i64 steps, batch;
    const i32 *lengths; /* in the device's memory; NULL if every sequence has all the steps */
    const i64 *starts; /* likewise; NULL unless the layout is packed, and then dead steps have no place in any tensor */
} rnn_timeline;

/* Column j of step t of sequence b is at  (starts ? starts[t] : t) * step + b * sequence + j * column. */
typedef struct {
    void *data;
    i64 step, sequence, column;
    float padding; /* Of an output in the padded layout: what dead steps get, */
    u32 fills;     /* if this is not 0. Otherwise they are left alone. */
} rnn_view;

/* A layer's part of hx, cx, hy, cy or a gradient of one. */
typedef struct {
    void *data; /* NULL: zeros come in, or nothing goes out */
    i64 direction, sequence, column;
    i64 is_f32;
} rnn_state;

/* One layer's recurrence, in all directions, forward or backward. */
typedef struct {
    rnn_timeline time;
    i64 directions, hidden, width;
    i64 gate_at[4]; /* place times hidden, for each gate as rnn.h numbers them */
    struct {
        const void *recurrent, *input_bias, *recurrent_bias, *projection; /* NULL if absent; backward has no biases */
    } weights[2];

    /* Forward only: W x without its bias. Direction d and gate g add  d * u_direction + u_gate[g]  to the offset, which
     * is 0 with skip input. Dead steps hold anything. */
    rnn_view u;
    i64 u_direction, u_gate[4];
    /* Forward, the output; backward, its gradient. Direction d has the `width` columns from d * width on. */
    rnn_view y;
    /* Forward hx, cx, hy and cy; backward dhy, dcy, dhx and dcx. An out may be the same memory as its in. */
    rnn_state h_in, c_in, h_out, c_out;

    /* This layer's parts of the reserve space, (rows, directions, width). NULL for those that the pass does not use. */
    void *gates, *h_before, *unprojected, *u_gradients, *v_gradients, *h_gradients;
    float *c_before;
} rnn_layer;

/* At live steps,  to[j] = dropout(sum over k < terms of from[k * width + j])  for j < width. They may be one view. */
typedef struct {
    rnn_timeline time;
    rnn_view from, to;
    i64 width, terms;

    /* With `drops`, element row * width + j meets the rule dropout_rule_of(probability, seed, layer) of
     * philox_inline.h, and is multiplied by its gain or by 0. The seed is `seed` plus, if `more_seed` is not NULL, the
     * two words there, low first. If `saved_seed` is not NULL the seed is stored there likewise, even when there are no
     * rows. */
    u32 drops;
    float probability;
    u64 layer, seed;
    const u32 *more_seed;
    u32 *saved_seed;
} rnn_move;

/* The biases' gradients of a layer: sums over all rows of the reserve space's gradients, dead ones included. */
typedef struct {
    i64 rows, directions, columns; /* of each of the two tensors, which are dense */
    const void *from[2];           /* the gradients of u and of v: the same pointer except in a GRU */
    void *to[2][2];                /* [which of those][direction]: `columns` elements each */
} rnn_bias_sums;
