/* Recurrent networks for trial runs: random problems, and data that a real call could have. */
#include "ops/rnn/rnn.h"

#include <math.h>

/* ---- Data ---- */

/* Packed lengths fall about evenly from the longest, as far as `rows` allows. Padded ones come in any order. */
static i64 trial_length(const rnn_problem *p, i64 b) {
    if (p->layout == KILN_RNN_PADDED) {
        rng r = {(u64)(b + p->rows)};
        return random_one_in(&r, 3) ? p->steps : random_between(&r, 0, p->steps);
    }
    i64 mean = p->rows / p->batch, slope = min_of(mean, p->steps - mean - 1);
    i64 tilt = p->batch > 1 && slope > 0 ? slope * (p->batch - 1 - 2 * b) / (p->batch - 1) : 0;
    return mean + (b < p->rows % p->batch) + tilt;
}

static double length_value(const problem *p, i64 index, rng *r) {
    (void)r;
    return (double)trial_length(as_rnn(p), index);
}

static bool is_dead(const rnn_problem *p, int which, i64 index) {
    if (p->layout != KILN_RNN_PADDED) return false;
    i64 row = index /
              (which == RNN_X   ? p->input
               : which == RNN_Y ? p->directions * p->width
                                : p->directions * rnn_tensor(p, which)->shape[3]) %
              p->rows;
    return row / p->batch >= trial_length(p, row % p->batch);
}

/* Small enough that the network forgets, as a trained one does; larger weights would make rounding errors grow. */
static double weight_value(const problem *base, i64 index, rng *r) {
    const rnn_problem *p = as_rnn(base);
    bool first = index < rnn_weight_offsets(p, 0).recurrent;
    return random_real(r) / sqrt((double)(first ? p->input : max_of(p->hidden, p->width) + 1));
}

static double gate_value(const problem *base, i64 index, rng *r) {
    const rnn_problem *p = as_rnn(base);
    int place = (int)(index / p->hidden % p->saved_gates);
    bool logistic = p->cell == KILN_RNN_LSTM ? place != p->place[LSTM_G] : p->cell == KILN_RNN_GRU && place < GRU_N;
    double value = is_dead(p, RNN_GATES, index) ? 0 : random_real(r);
    return logistic ? fabs(value) : p->cell == KILN_RNN_RELU ? fmax(value, 0) : value;
}

#define RAGGED_VALUE(name, which, dead)                                                                                \
    static double name(const problem *p, i64 index, rng *r) {                                                          \
        return is_dead(as_rnn(p), which, index) ? (dead) : random_real(r);                                             \
    }
RAGGED_VALUE(x_value, RNN_X, NAN)
RAGGED_VALUE(dy_value, RNN_Y, NAN)
RAGGED_VALUE(h_value, RNN_H_BEFORE, 0)
RAGGED_VALUE(unprojected_value, RNN_UNPROJECTED, 0)
RAGGED_VALUE(gradient_value, RNN_U_GRADIENTS, 0)

void rnn_prepare_trials(rnn_problem *p) {
    operand *o = p->base.operands;
    o[RNN_LENGTHS].trial_value = length_value;
    if (o[RNN_W].role == INPUT) o[RNN_W].trial_value = weight_value;
    if (o[RNN_GATES].role == INPUT) o[RNN_GATES].trial_value = gate_value;
    if (p->layout == KILN_RNN_PADDED) {
        if (o[RNN_X].role == INPUT) o[RNN_X].trial_value = x_value;
        if (o[RNN_Y].role == INPUT) o[RNN_Y].trial_value = dy_value;
    }
    if (p->layout == KILN_RNN_PADDED && p->pass == RNN_BACKWARD_WEIGHTS) {
        o[RNN_INPUTS].trial_value = o[RNN_H_BEFORE].trial_value = o[RNN_H_GRADIENTS].trial_value = h_value;
        o[RNN_UNPROJECTED].trial_value = unprojected_value;
        o[RNN_U_GRADIENTS].trial_value = o[RNN_V_GRADIENTS].trial_value = gradient_value;
    }

    /* A layer rounds W x, h and its output to x's type, where a convolution rounds once. */
    u32 rounded_to = p->type == KILN_F32 && p->base.flags & KILN_ALLOW_TF32 ? KILN_F16 : p->type;
    for (int i = 0; i < RNN_OPERANDS; i++) {
        if (i != RNN_SEED) o[i].bound = 2 * type_error_bound(rounded_to);
        if (i != RNN_SEED) o[i].normal = 0.25;
    }
}

/* ---- Problems ---- */

enum { MOST_FLOPS = 30000000 };

static i64 sample_width(rng *r) {
    if (random_one_in(r, 2)) return RANDOM_PICK(r, 8, 16, 32, 48, 64, 96, 128);
    return random_one_in(r, 3) ? random_between(r, 1, 7) : random_between(r, 8, 140);
}

static kiln_tensor sample_sequences(rng *r, u32 type, const kiln_rnn *d, i64 rows, i64 width) {
    kiln_tensor t =
        d->layout == KILN_RNN_PACKED ? KILN_DENSE(type, rows, width) : KILN_DENSE(type, d->steps, d->batch, width);
    if (random_one_in(r, 5)) return tensor_scrambled(t, r);
    if (t.rank == 3 && random_one_in(r, 3)) t.stride[0] = width, t.stride[1] = d->steps * width; /* batch-major */
    return t;
}

static kiln_tensor sample_state(rng *r, u32 type, const kiln_rnn *d, i64 width) {
    if (random_one_in(r, 4)) return (kiln_tensor){0};
    kiln_tensor t = KILN_DENSE(type, (i64)d->layers * d->directions, d->batch, width);
    return random_one_in(r, 4) ? tensor_scrambled(t, r) : t;
}

static void sample_network(rng *r, kiln_rnn *d) {
    d->cell = (u32)RANDOM_PICK(r, KILN_RNN_RELU, KILN_RNN_TANH, KILN_RNN_LSTM, KILN_RNN_LSTM, KILN_RNN_LSTM,
                               KILN_RNN_GRU, KILN_RNN_GRU);
    d->gate_order = random_one_in(r, 2);
    d->layout = (u32)random_between(r, KILN_RNN_EQUAL, KILN_RNN_PACKED);
    d->layers = (u32)RANDOM_PICK(r, 1, 1, 2, 2, 3);
    d->directions = (u32)random_between(r, 1, 2);
    d->bias = !random_one_in(r, 4);
    d->skip_input = random_one_in(r, 6);
    d->keep_padding = random_one_in(r, 4);
    d->dropout = random_one_in(r, 2) ? 0 : random_one_in(r, 12) ? 1 : 0.3;
    d->hidden = sample_width(r);
    d->projection = d->cell == KILN_RNN_LSTM && random_one_in(r, 4) ? sample_width(r) : 0;
}

void rnn_sample(rng *r, void *description) {
    kiln_rnn *d = description;
    d->size = sizeof *d;
    d->op = KILN_RNN_FORWARD + (u32)RANDOM_PICK(r, 0, 0, 1, 1, 2, 2, 2, 3, 3);
    sample_network(r, d);
    u32 type = (u32)RANDOM_PICK(r, KILN_F32, KILN_F32, KILN_F16, KILN_F16, KILN_BF16);
    i64 input = d->skip_input ? d->hidden : sample_width(r), width = d->projection ? d->projection : d->hidden;
    i64 row_flops = 8 * d->hidden * (input + 2 * width) * d->layers * d->directions;
    do {
        d->steps = RANDOM_PICK(r, 1, 2, 3, 4, 5, 7, 12);
        d->batch = random_one_in(r, 4) ? random_between(r, 9, 70) : RANDOM_PICK(r, 1, 1, 2, 3, 5, 8);
    } while (d->steps * d->batch * row_flops > MOST_FLOPS);
    if (random_one_in(r, 30)) *(random_one_in(r, 2) ? &d->steps : &d->batch) = 0;
    i64 rows = random_between(r, d->steps * d->batch / 3, d->steps * d->batch);
    d->x = sample_sequences(r, type, d, rows, input);
    d->y = sample_sequences(r, type, d, rows, d->directions * width);
    d->hx = sample_state(r, type, d, width), d->hy = sample_state(r, type, d, width);
    if (d->cell != KILN_RNN_LSTM) return;
    d->cx = sample_state(r, random_one_in(r, 3) ? KILN_F32 : type, d, d->hidden);
    d->cy = sample_state(r, random_one_in(r, 3) ? KILN_F32 : type, d, d->hidden);
}
