/* What one unit of one sequence does at one step, forward or backward: all of a recurrence but its matrix product.
 *
 * A recurrence is a run of turns. In each, a unit takes its sums from the product, advances, and sends numbers to the
 * next product: h forward, and the gates' gradients backward. Turn 0 has no sums and only sends the first state; turns
 * 1 to `steps` are the steps; and a backward pass has one more, whose sums complete dhx. A sequence that has no step at
 * a turn keeps its state, so every sequence of a direction is at the same step, whatever the lengths.
 *
 * With a projection a turn has two products, and one kernel DOES_CELL while another DOES_H. Otherwise one does both.
 * The prefix comes from rnn_gpu_prefix. */
#pragma once

#include "blocks/gpu/common.cuh"
#include "ops/rnn/walk_args.h"

#define GATES (IS_LSTM ? 4 : IS_GRU ? 3 : 1)
#define SAVED_GATES (GATES > 1 ? 4 : 1)
#define CELL_SUMS (FORWARD && DOES_CELL ? GATES : 1)   /* that a unit takes from the product */
#define CELL_SENDS (!FORWARD && DOES_CELL ? GATES : 1) /* and sends to the next */
#define HAS_C (IS_LSTM && DOES_CELL)

enum { LSTM_I, LSTM_F, LSTM_G, LSTM_O };
enum { GRU_R, GRU_Z, GRU_N, GRU_V };

/* Where a gate comes in the weights. */
DEVICE int gate_place(int gate) { return PLACES >> 2 * gate & 3; }

struct cell_place {
    int direction, unit, sequence, length;
    index_t u, y; /* its offsets in those views at step 0 */
};

struct cell_time {
    u32 t;         /* past every length if the turn has no step */
    index_t start; /* as in rnn_view */
};

/* Backward, the parts of the states' gradients that do not pass through the product. */
struct cell_state {
    float h, c;
};

/* As they lie in memory, so that nothing waits for a load before its value is needed. */
struct cell_inputs {
    u32 gate[4]; /* forward W x; backward what the forward pass saved */
    u32 dy, before /* the state before the step: c of an LSTM, h of a GRU */;
};

struct cell_results {
    float gate[4]; /* forward the gates; backward the gradients of u */
    float h;       /* or its gradient */
    float sent[4];
    cell_state before;
};

DEVICE u32 last_turn(const rnn_layer &l) { return (u32)l.time.steps + !FORWARD; }

DEVICE cell_place cell_place_of(const rnn_layer &l, int direction, int unit, int sequence) {
    return {direction,
            unit,
            sequence,
            RAGGED ? l.time.lengths[sequence] : (int)l.time.steps,
            (index_t)(sequence * l.u.sequence + unit * l.u.column + direction * l.u_direction),
            (index_t)(sequence * l.y.sequence + (direction * WIDTH + unit) * l.y.column)};
}

DEVICE cell_time cell_time_of(const rnn_layer &l, int direction, u32 turn) {
    u32 steps = (u32)l.time.steps, t = FORWARD == !direction ? turn - 1 : steps - turn;
    return {t, PACKED && t < steps ? (index_t)l.time.starts[t] : (index_t)t};
}

DEVICE bool is_live(cell_place p, cell_time when) { return when.t < (u32)p.length; }

/* ---- Memory ---- */

DEVICE elem *view_at(const rnn_view &view, index_t place, cell_time when) {
    return (elem *)view.data + (when.start * (index_t)view.step + place);
}

/* The unit's offset in a part of the reserve space. */
DEVICE index_t reserve_at(const rnn_layer &l, cell_place p, cell_time when, int width) {
    index_t row = (PACKED ? when.start : when.start * (index_t)l.time.batch) + p.sequence;
    return (row * DIRECTIONS + p.direction) * width + p.unit;
}

DEVICE i64 state_at(const rnn_state &s, cell_place p) {
    return p.direction * s.direction + p.sequence * s.sequence + p.unit * s.column;
}

DEVICE float state_read(const rnn_state &s, cell_place p) {
    if (!s.data) return 0;
    return s.is_f32 ? ((const float *)s.data)[state_at(s, p)] : to_f32(((const elem *)s.data)[state_at(s, p)]);
}

DEVICE void state_write(const rnn_state &s, cell_place p, float value) {
    if (s.data && s.is_f32) ((float *)s.data)[state_at(s, p)] = value;
    else if (s.data) set_f32(((elem *)s.data)[state_at(s, p)], value);
}

DEVICE cell_state cell_start(const rnn_layer &l, cell_place p) {
    return {DOES_H ? state_read(l.h_in, p) : 0, HAS_C ? state_read(l.c_in, p) : 0};
}

DEVICE void cell_finish(const rnn_layer &l, cell_place p, cell_state s) {
    if (DOES_H) state_write(l.h_out, p, s.h);
    if (HAS_C) state_write(l.c_out, p, s.c);
}

/* Both biases of a gate as one, except that a GRU has its recurrent bias of n at GRU_V. */
DEVICE void cell_biases(float bias[4], const rnn_layer &l, int direction, int unit) {
    const elem *input = (const elem *)l.weights[direction].input_bias;
    const elem *recurrent = (const elem *)l.weights[direction].recurrent_bias;
    UNROLL
    for (int g = 0; g < 4; g++) bias[g] = 0;
    UNROLL
    for (int g = 0; g < GATES; g++) {
        if (!FORWARD || !DOES_CELL || !input) continue;
        bias[g] += to_f32(input[gate_place(g) * HIDDEN + unit]);
        bias[IS_GRU && g == GRU_N ? GRU_V : g] += to_f32(recurrent[gate_place(g) * HIDDEN + unit]);
    }
}

/* Without `in`, it only starts bringing them from memory to the cache. */
DEVICE void cell_fetch(cell_inputs *in, const rnn_layer &l, cell_place p, cell_time when, bool wanted) {
#define FETCH(field, from) (in ? load_if(wanted, in->field, from, sizeof *(from)) : prefetch_if(wanted, from))
    wanted &= is_live(p, when);
    if (FORWARD && DOES_CELL) {
        const elem *u = view_at(l.u, p.u, when);
        UNROLL
        for (int g = 0; g < GATES; g++) FETCH(gate[g], u + (SKIP_INPUT ? l.u_gate[g] : gate_place(g) * HIDDEN));
    }
    if (!FORWARD && DOES_H) FETCH(dy, view_at(l.y, p.y, when));
    if (!FORWARD && DOES_CELL) {
        const elem *gates = (const elem *)l.gates + reserve_at(l, p, when, SAVED_GATES * HIDDEN);
        UNROLL
        for (int g = 0; g < SAVED_GATES; g++) FETCH(gate[g], gates + gate_place(g) * HIDDEN);
        if (IS_LSTM) FETCH(before, l.c_before + reserve_at(l, p, when, HIDDEN));
        if (IS_GRU) FETCH(before, (const elem *)l.h_before + reserve_at(l, p, when, HIDDEN));
    }
}

DEVICE void save_if(bool wanted, void *to, index_t at, float value) {
    store_if(wanted, (elem *)to + at, pack(&value, 0, 1, elem()), elem_bytes);
}

DEVICE void save_gates(bool wanted, bool live, elem *to, int count, const float *values) {
    UNROLL
    for (int g = 0; g < count; g++) save_if(wanted, to, gate_place(g) * HIDDEN, live ? values[g] : 0);
}

/* Writes the step's output and its part of the reserve space. */
DEVICE void cell_save(const cell_results &r, const rnn_layer &l, cell_place p, cell_time when, bool wanted) {
    wanted &= PACKED ? is_live(p, when) : when.t < (u32)l.time.steps;
    bool live = PACKED || !RAGGED || is_live(p, when);
    index_t in_h = reserve_at(l, p, when, WIDTH), in_cell = reserve_at(l, p, when, HIDDEN);
    index_t in_gates = reserve_at(l, p, when, (FORWARD ? SAVED_GATES : GATES) * HIDDEN);
    if (FORWARD && DOES_H) save_if(wanted & (live | !!l.y.fills), view_at(l.y, p.y, when), 0, live ? r.h : l.y.padding);
    if (TRAINING && DOES_H) save_if(wanted, l.h_before, in_h, live ? r.before.h : 0);
    if (TRAINING && DOES_CELL) save_gates(wanted, live, (elem *)l.gates + in_gates, SAVED_GATES, r.gate);
    if (TRAINING && HAS_C) store_if(wanted, l.c_before + in_cell, f32_bits(live ? r.before.c : 0), 4);
    if (TRAINING && !DOES_H) save_if(wanted, l.unprojected, in_cell, live ? r.h : 0);
    if (!FORWARD && DOES_CELL) save_gates(wanted, live, (elem *)l.u_gradients + in_gates, GATES, r.gate);
    if (!FORWARD && IS_GRU) save_gates(wanted, live, (elem *)l.v_gradients + in_gates, GATES, r.sent);
    if (!FORWARD && !DOES_CELL) save_if(wanted, l.h_gradients, in_h, live ? r.h : 0);
}

/* ---- Arithmetic ---- */

DEVICE float logistic(float x) { return fast_reciprocal(1 + fast_exp2(-1.442695041f * x)); }

/* tanh. The quotient's error is absolute, so the series takes over near 0. */
DEVICE float squash(float x) {
    float square = x * x, series = -1 / 3.f;
    if (elem_bytes == 4) series += square * (2 / 15.f - square * (17 / 315.f));
    float quotient = 1 - 2 * fast_reciprocal(1 + fast_exp2(2.885390082f * x));
    return square < (elem_bytes == 4 ? 1 / 16.f : 1 / 256.f) ? fmaf(x * square, series, x) : quotient;
}

DEVICE float value_of(u32 bits) { return unpack(&bits, 0, elem()); }

/* Gives h, and updates c. */
DEVICE float gates_forward(float *gate, cell_state &s, const cell_inputs &in, const float *v, const float *bias) {
    float sum[4];
    UNROLL
    for (int g = 0; g < GATES; g++) sum[g] = value_of(in.gate[g]) + bias[g] + (IS_GRU && g == GRU_N ? 0 : v[g]);
    if (IS_LSTM) {
        UNROLL
        for (int g = 0; g < 4; g++) gate[g] = g == LSTM_G ? squash(sum[g]) : logistic(sum[g]);
        s.c = gate[LSTM_F] * s.c + gate[LSTM_I] * gate[LSTM_G];
        return gate[LSTM_O] * squash(s.c);
    }
    if (IS_GRU) {
        gate[GRU_R] = logistic(sum[GRU_R]), gate[GRU_Z] = logistic(sum[GRU_Z]), gate[GRU_V] = v[GRU_N] + bias[GRU_V];
        gate[GRU_N] = squash(sum[GRU_N] + gate[GRU_R] * gate[GRU_V]);
        return (1 - gate[GRU_Z]) * gate[GRU_N] + gate[GRU_Z] * s.h;
    }
    return gate[0] = IS_TANH ? squash(sum[0]) : sum[0] < 0 ? 0 : sum[0];
}

/* From the gradient of h to those of u, and to what passes on to the step before. */
DEVICE void gates_backward(float *d, cell_state &s, const cell_inputs &in, float dh) {
    float gate[4];
    UNROLL
    for (int g = 0; g < SAVED_GATES; g++) gate[g] = value_of(in.gate[g]);
    if (IS_LSTM) {
        float i = gate[LSTM_I], f = gate[LSTM_F], g = gate[LSTM_G], o = gate[LSTM_O];
        float before = f32_from_bits(in.before), squashed = squash(f * before + i * g);
        float dc = s.c + dh * (o * (1 - squashed * squashed));
        d[LSTM_I] = dc * (g * i * (1 - i)), d[LSTM_F] = dc * (before * f * (1 - f));
        d[LSTM_G] = dc * (i * (1 - g * g)), d[LSTM_O] = dh * (squashed * o * (1 - o));
        s.c = dc * f;
    } else if (IS_GRU) {
        float r = gate[GRU_R], z = gate[GRU_Z], n = gate[GRU_N];
        d[GRU_N] = dh * ((1 - z) * (1 - n * n));
        d[GRU_Z] = dh * ((value_of(in.before) - n) * z * (1 - z));
        d[GRU_R] = d[GRU_N] * (gate[GRU_V] * r * (1 - r));
        s.h = dh * z;
    } else {
        d[0] = IS_TANH ? dh * (1 - gate[0] * gate[0]) : gate[0] <= 0 ? 0 : dh;
    }
}

/* One turn, from the product's sums. It has no branches, so that a thread's units overlap. */
DEVICE cell_results cell_advance(cell_state &s, const cell_inputs &in, const float *sums, const float *bias,
                                 bool live) {
    cell_results r;
    r.before = s;
    cell_state next = s;
    if (FORWARD) {
        r.h = next.h = DOES_CELL ? gates_forward(r.gate, next, in, sums, bias) : sums[0];
    } else {
        s.h = (DOES_H ? s.h : 0) + sums[0];
        r.h = s.h + (DOES_H ? value_of(in.dy) : 0), next.h = 0;
        if (DOES_CELL) gates_backward(r.gate, next, in, r.h);
        UNROLL
        for (int g = 0; g < CELL_SENDS; g++) {
            float sent = !DOES_CELL ? r.h : IS_GRU && g == GRU_N ? r.gate[g] * value_of(in.gate[GRU_R]) : r.gate[g];
            r.sent[g] = live ? sent : 0;
        }
    }
    s.h = live ? next.h : s.h, s.c = live ? next.c : s.c;
    if (FORWARD) r.sent[0] = s.h;
    return r;
}
