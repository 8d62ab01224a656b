/* Recurrent networks as their formulas, in double: one sequence at a time, or one weight's gradient at a time. */
#include "ops/rnn/rnn.h"

#include "blocks/philox_inline.h"
#include <math.h>
#include <stdlib.h>

typedef struct {
    const rnn_problem *p;
    const call *c;
    sink *out;
    i64 *starts;
    u64 seed;

    /* The sequence at hand, and a place in it. */
    i64 b, layer, direction, t;
    kiln_rnn_weights w;
    double *below, *above; /* (steps, pitch): the layer's input and output, or their gradients */
    i64 pitch;
    double *h, *cell, *u, *v, *m; /* m is h before the projection. In a backward pass all are gradients. */
} cursor;

/* ---- Tensors ---- */

static double load(const cursor *k, int which, i64 offset) {
    return number_load(rnn_tensor(k->p, which)->type, k->c->data[which], offset);
}

static i64 row_of(const cursor *k) { return k->starts[k->t] + k->b; }

static i64 sequence_offset(const cursor *k, int which, i64 column) {
    const i64 *stride = rnn_tensor(k->p, which)->stride;
    if (k->p->layout == KILN_RNN_PACKED) return row_of(k) * stride[0] + column * stride[1];
    return k->t * stride[0] + k->b * stride[1] + column * stride[2];
}

static i64 state_offset(const cursor *k, int which, i64 column) {
    const i64 *stride = rnn_tensor(k->p, which)->stride;
    return (k->layer * k->p->directions + k->direction) * stride[0] + k->b * stride[1] + column * stride[2];
}

static i64 reserve_offset(const cursor *k, int part, i64 column) {
    i64 layer = k->layer - (part == RNN_INPUTS);
    return ((layer * k->p->rows + row_of(k)) * k->p->directions + k->direction) * rnn_tensor(k->p, part)->shape[3] +
           column;
}

static double recall(const cursor *k, int part, i64 column) { return load(k, part, reserve_offset(k, part, column)); }

static void save(const cursor *k, int part, i64 column, double value) {
    if (k->p->base.operands[part].role == OUTPUT) k->out->put(k->out, part, reserve_offset(k, part, column), value);
}

static void load_state(const cursor *k, int which, double *state, i64 width) {
    for (i64 i = 0; i < width; i++) state[i] = rnn_has(k->p, which) ? load(k, which, state_offset(k, which, i)) : 0;
}

static void store_state(const cursor *k, int which, const double *state, i64 width) {
    for (i64 i = 0; i < width && rnn_has(k->p, which); i++)
        k->out->put(k->out, which, state_offset(k, which, i), state[i]);
}

static void load_sequence(cursor *k, int which, double *values, i64 width) {
    for (k->t = 0; k->t < rnn_length(k->p, k->c, k->b); k->t++)
        for (i64 i = 0; i < width; i++) values[k->t * k->pitch + i] = load(k, which, sequence_offset(k, which, i));
}

static void store_sequence(cursor *k, int which, const double *values, i64 width) {
    i64 length = rnn_length(k->p, k->c, k->b);
    for (k->t = 0; k->t < (k->p->layout == KILN_RNN_PACKED ? length : k->p->steps); k->t++) {
        for (i64 i = 0; i < width; i++) {
            i64 at = sequence_offset(k, which, i);
            double dead = k->p->keep_padding ? load(k, which, at) : rnn_args_of(k->c)->padding;
            k->out->put(k->out, which, at, k->t < length ? values[k->t * k->pitch + i] : dead);
        }
    }
}

static void zero_dead_steps(cursor *k) {
    for (k->t = rnn_length(k->p, k->c, k->b); k->p->layout == KILN_RNN_PADDED && k->t < k->p->steps; k->t++)
        for (int part = k->layer ? RNN_INPUTS : RNN_GATES; part < RNN_OPERANDS; part++)
            for (i64 i = 0; i < rnn_tensor(k->p, part)->shape[3]; i++) save(k, part, i, 0);
}

/* ---- Arithmetic ---- */

static double logistic(double x) { return 1 / (1 + exp(-x)); }

/* to = matrix from + bias, where the bias may be NULL. */
static void multiply(u32 type, double *to, const void *matrix, const double *from, const void *bias, i64 rows,
                     i64 columns) {
    for (i64 i = 0; i < rows; i++) {
        to[i] = bias ? number_load(type, bias, i) : 0;
        for (i64 j = 0; j < columns; j++) to[i] += number_load(type, matrix, i * columns + j) * from[j];
    }
}

/* to += the matrix's transpose times from. */
static void add_transposed(u32 type, double *to, const void *matrix, const double *from, i64 rows, i64 columns) {
    for (i64 i = 0; i < rows; i++)
        for (i64 j = 0; j < columns; j++) to[j] += number_load(type, matrix, i * columns + j) * from[i];
}

/* On what enters the layer at hand from the one below, or on its gradient. */
static void drop(cursor *k, double *values) {
    dropout_rule rule = dropout_rule_of((float)k->p->dropout, k->seed, (u64)k->layer);
    i64 width = rnn_input_width(k->p, k->layer);
    for (k->t = 0; k->p->dropout > 0 && k->t < rnn_length(k->p, k->c, k->b); k->t++) {
        for (i64 i = 0; i < width; i++) {
            u64 element = (u64)(row_of(k) * width + i);
            bool kept = dropout_kept(rule, element / DROPOUT_BLOCK) >> element % DROPOUT_BLOCK & 1;
            values[k->t * k->pitch + i] *= kept ? rule.gain : 0;
        }
    }
}

/* ---- Forward ---- */

static double cell_forward(const cursor *k, i64 j) {
    i64 at[4];
    double s[4] = {0}, gate[4] = {0}, h;
    for (int g = 0; g < 4; g++) at[g] = k->p->place[g] * k->p->hidden + j;
    for (int g = 0; g < k->p->gates; g++) s[g] = k->u[at[g]] + k->v[at[g]];
    if (k->p->cell == KILN_RNN_LSTM) {
        for (int g = 0; g < 4; g++) gate[g] = g == LSTM_G ? tanh(s[g]) : logistic(s[g]);
        save(k, RNN_C_BEFORE, j, k->cell[j]);
        k->cell[j] = gate[LSTM_F] * k->cell[j] + gate[LSTM_I] * gate[LSTM_G];
        h = gate[LSTM_O] * tanh(k->cell[j]);
    } else if (k->p->cell == KILN_RNN_GRU) {
        gate[GRU_R] = logistic(s[GRU_R]), gate[GRU_Z] = logistic(s[GRU_Z]), gate[GRU_V] = k->v[at[GRU_N]];
        gate[GRU_N] = tanh(k->u[at[GRU_N]] + gate[GRU_R] * gate[GRU_V]);
        h = (1 - gate[GRU_Z]) * gate[GRU_N] + gate[GRU_Z] * k->h[j];
    } else {
        h = gate[0] = k->p->cell == KILN_RNN_TANH ? tanh(s[0]) : s[0] < 0 ? 0 : s[0];
    }
    for (int g = 0; g < k->p->saved_gates; g++) save(k, RNN_GATES, at[g], gate[g]);
    save(k, RNN_UNPROJECTED, j, h);
    return h;
}

static void step_forward(const cursor *k) {
    const rnn_problem *p = k->p;
    const double *x = k->below + k->t * k->pitch;
    i64 rows = p->gates * p->hidden;
    multiply(p->type, k->u, k->w.input, x, k->w.input_bias, rows, rnn_input_width(p, k->layer));
    for (i64 i = 0; i < rows && !k->w.input; i++) k->u[i] += x[i % p->hidden];
    multiply(p->type, k->v, k->w.recurrent, k->h, k->w.recurrent_bias, rows, p->width);
    for (i64 i = 0; i < p->width; i++) save(k, RNN_H_BEFORE, i, k->h[i]);
    for (i64 i = 0; i < p->width && k->layer; i++) save(k, RNN_INPUTS, i, x[k->direction * p->width + i]);

    for (i64 j = 0; j < p->hidden; j++) k->m[j] = cell_forward(k, j);
    if (p->projects) multiply(p->type, k->h, k->w.projection, k->m, NULL, p->width, p->hidden);
    else memcpy(k->h, k->m, (size_t)p->width * sizeof(double));
    memcpy(k->above + k->t * k->pitch + k->direction * p->width, k->h, (size_t)p->width * sizeof(double));
}

/* ---- Backward data ---- */

/* From m[j], sets unit j of u and v, and what reaches the states before the step other than through R. */
static void cell_backward(const cursor *k, i64 j) {
    i64 at[4];
    double gate[4] = {0}, d[4] = {0}, dh = k->m[j];
    for (int g = 0; g < 4; g++) at[g] = k->p->place[g] * k->p->hidden + j;
    for (int g = 0; g < k->p->saved_gates; g++) gate[g] = recall(k, RNN_GATES, at[g]);
    if (k->p->cell == KILN_RNN_LSTM) {
        double i = gate[LSTM_I], f = gate[LSTM_F], g = gate[LSTM_G], o = gate[LSTM_O];
        double before = recall(k, RNN_C_BEFORE, j), squashed = tanh(f * before + i * g);
        double dc = k->cell[j] + dh * o * (1 - squashed * squashed);
        d[LSTM_I] = dc * g * i * (1 - i), d[LSTM_F] = dc * before * f * (1 - f);
        d[LSTM_G] = dc * i * (1 - g * g), d[LSTM_O] = dh * squashed * o * (1 - o);
        k->cell[j] = dc * f;
    } else if (k->p->cell == KILN_RNN_GRU) {
        double r = gate[GRU_R], z = gate[GRU_Z], n = gate[GRU_N];
        d[GRU_N] = dh * (1 - z) * (1 - n * n);
        d[GRU_Z] = dh * (recall(k, RNN_H_BEFORE, j) - n) * z * (1 - z);
        d[GRU_R] = d[GRU_N] * gate[GRU_V] * r * (1 - r);
        k->h[j] = dh * z;
    } else {
        d[0] = k->p->cell == KILN_RNN_TANH ? dh * (1 - gate[0] * gate[0]) : gate[0] <= 0 ? 0 : dh;
    }
    for (int g = 0; g < k->p->gates; g++) {
        k->u[at[g]] = d[g];
        k->v[at[g]] = k->p->cell == KILN_RNN_GRU && g == GRU_N ? d[g] * gate[GRU_R] : d[g];
        save(k, RNN_U_GRADIENTS, at[g], k->u[at[g]]);
        save(k, RNN_V_GRADIENTS, at[g], k->v[at[g]]);
    }
}

static void step_backward(const cursor *k) {
    const rnn_problem *p = k->p;
    double *dx = k->below + k->t * k->pitch;
    i64 rows = p->gates * p->hidden;
    for (i64 i = 0; i < p->width; i++) {
        k->h[i] += k->above[k->t * k->pitch + k->direction * p->width + i];
        save(k, RNN_H_GRADIENTS, i, k->h[i]);
    }
    for (i64 j = 0; j < p->hidden; j++) k->m[j] = p->projects ? 0 : k->h[j];
    if (p->projects) add_transposed(p->type, k->m, k->w.projection, k->h, p->width, p->hidden);
    memset(k->h, 0, (size_t)p->width * sizeof(double));

    for (i64 j = 0; j < p->hidden; j++) cell_backward(k, j);
    add_transposed(p->type, k->h, k->w.recurrent, k->v, rows, p->width);
    add_transposed(p->type, dx, k->w.input, k->u, rows, rnn_input_width(p, k->layer));
    for (i64 i = 0; i < rows && !k->w.input; i++) dx[i % p->hidden] += k->u[i];
}

/* ---- A sequence through all layers ---- */

static void run_layer(cursor *k) {
    const rnn_problem *p = k->p;
    bool forward = rnn_is_forward(p);
    i64 length = rnn_length(p, k->c, k->b);
    for (k->direction = 0; k->direction < p->directions; k->direction++) {
        k->w = rnn_weights_of(p, k->c, k->layer * p->directions + k->direction);
        load_state(k, forward ? RNN_HX : RNN_HY, k->h, p->width);
        load_state(k, forward ? RNN_CX : RNN_CY, k->cell, p->hidden);
        for (i64 i = 0; i < length; i++) {
            k->t = forward == !k->direction ? i : length - 1 - i;
            (forward ? step_forward : step_backward)(k);
        }
        store_state(k, forward ? RNN_HY : RNN_HX, k->h, p->width);
        store_state(k, forward ? RNN_CY : RNN_CX, k->cell, p->hidden);
        zero_dead_steps(k);
    }
}

static void exchange_sides(cursor *k) {
    double *below = k->below;
    k->below = k->above, k->above = below;
}

static void sequence_forward(cursor *k) {
    load_sequence(k, RNN_X, k->above, k->p->input);
    for (k->layer = 0; k->layer < k->p->layers; k->layer++) {
        exchange_sides(k);
        if (k->layer) drop(k, k->below);
        run_layer(k);
    }
    store_sequence(k, RNN_Y, k->above, k->p->directions * k->p->width);
}

static void sequence_backward(cursor *k) {
    load_sequence(k, RNN_Y, k->below, k->p->directions * k->p->width);
    for (k->layer = k->p->layers - 1; k->layer >= 0; k->layer--) {
        exchange_sides(k);
        memset(k->below, 0, (size_t)(k->p->steps * k->pitch) * sizeof(double));
        run_layer(k);
        if (k->layer) drop(k, k->below);
    }
    if (k->c->data[RNN_X]) store_sequence(k, RNN_X, k->below, k->p->input);
}

static bool run_sequence(cursor k) {
    const rnn_problem *p = k.p;
    i64 vector = 4 * max_of(p->hidden, p->width);
    k.pitch = max_of(p->input, p->directions * p->width);
    double *memory = calloc((size_t)(2 * p->steps * k.pitch + 5 * vector), sizeof(double));
    if (!memory) return false;
    k.h = memory, k.cell = k.h + vector, k.u = k.cell + vector, k.v = k.u + vector, k.m = k.v + vector;
    k.below = k.m + vector, k.above = k.below + p->steps * k.pitch;
    (rnn_is_forward(p) ? sequence_forward : sequence_backward)(&k);
    free(memory);
    return true;
}

/* ---- Backward weights ---- */

enum { ONES = -1 };

/* Over all live steps, the sum of column i of one operand times column j of another. */
static double sum_of_products(cursor k, int left, i64 i, int right, i64 j) {
    double sum = 0;
    for (k.b = 0; k.b < k.p->batch; k.b++) {
        for (k.t = 0; k.t < rnn_length(k.p, k.c, k.b); k.t++) {
            /* A layer reads both directions of the one below. */
            i64 column = right == RNN_INPUTS ? j - k.direction * k.p->width : j;
            double other = right == ONES    ? 1
                           : right == RNN_X ? load(&k, RNN_X, sequence_offset(&k, RNN_X, j))
                                            : recall(&k, right, column);
            sum += recall(&k, left, i) * other;
        }
    }
    return sum;
}

static void weight_gradient(const cursor *k, void *data, i64 offset, int left, int right, i64 columns) {
    i64 count = offset < 0 ? 0 : rnn_tensor(k->p, left)->shape[3] * columns;
#pragma omp parallel for if (k->p->base.flops > 1e6)
    for (i64 i = 0; i < count; i += k->out->step) {
        double sum = sum_of_products(*k, left, i / columns, right, i % columns);
        if (k->c->data[RNN_W]) k->out->put(k->out, RNN_W, offset + i, sum);
        else number_store(k->p->type, data, i, sum);
    }
}

static void slice_gradients(cursor k, i64 slice) {
    const rnn_problem *p = k.p;
    k.layer = slice / p->directions, k.direction = slice % p->directions;
    kiln_rnn_weights dw = rnn_weights_of(p, k.c, slice);
    kiln_rnn_offsets at = rnn_weight_offsets(p, slice);
    int dv = p->cell == KILN_RNN_GRU ? RNN_V_GRADIENTS : RNN_U_GRADIENTS;
    weight_gradient(&k, dw.input, at.input, RNN_U_GRADIENTS, k.layer ? RNN_INPUTS : RNN_X, rnn_input_width(p, k.layer));
    weight_gradient(&k, dw.recurrent, at.recurrent, dv, RNN_H_BEFORE, p->width);
    weight_gradient(&k, dw.input_bias, at.input_bias, RNN_U_GRADIENTS, ONES, 1);
    weight_gradient(&k, dw.recurrent_bias, at.recurrent_bias, dv, ONES, 1);
    weight_gradient(&k, dw.projection, at.projection, RNN_H_GRADIENTS, RNN_UNPROJECTED, p->hidden);
}

/* ---- All passes ---- */

static u64 settle_seed(const rnn_problem *p, const call *c, sink *out) {
    u64 seed = 0;
    if (p->pass == RNN_BACKWARD_DATA) return memcpy(&seed, c->data[RNN_SEED], sizeof seed), seed;
    const kiln_rnn_args *args = rnn_args_of(c);
    seed = args->seed + (args->device_seed ? *args->device_seed : 0);
    for (int i = 0; i < 2; i++) out->put(out, RNN_SEED, i, (i32)(u32)(seed >> 32 * i));
    return seed;
}

kiln_status rnn_reference(const problem *base, const call *c, sink *out) {
    const rnn_problem *p = as_rnn(base);
    cursor k = {.p = p, .c = c, .out = out, .starts = malloc((size_t)(p->steps + 1) * sizeof(i64))};
    if (!k.starts) return out_of_memory("the reference");
    rnn_fill_starts(p, c, k.starts);
    if (p->dropout > 0) k.seed = settle_seed(p, c, out);
    bool done = true;
    if (p->pass == RNN_BACKWARD_WEIGHTS) {
        for (i64 slice = 0; slice < p->layers * p->directions; slice++) slice_gradients(k, slice);
    } else {
#pragma omp parallel for firstprivate(k) reduction(&& : done) if (base->flops > 1e6)
        for (i64 b = 0; b < p->batch; b += out->step) k.b = b, done = run_sequence(k) && done;
    }
    free(k.starts);
    return done ? KILN_OK : out_of_memory("the reference");
}
