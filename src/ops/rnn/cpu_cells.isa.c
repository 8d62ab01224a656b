/* The cells' formulas and their gradients, a vector of units at a time. */
#include "ops/rnn/cpu_cells.h"

#include "blocks/cpu/vecmath.h"

/* ---- Forward ---- */

INLINE vec input_of(const span *s, u32 type, int g, i64 j, i64 n) {
    const rnn_view *u = &s->l->u;
    return vec_gather_as_n(type, u->data, s->u + (s->l->u_gate[g] + j) * u->column, u->column, n);
}

INLINE vec bias_of(const span *s, int g, i64 j) {
    return vec_load(s->bias + g * round_up(s->l->hidden, RNN_CPU_LINE) + j);
}

INLINE vec sum_of(const span *s, int g, i64 j) { return vec_load(s->sums + g * s->pitch + j - s->first); }

INLINE vec total_of(const span *s, u32 type, int g, i64 j, i64 n) {
    return input_of(s, type, g, j, n) + bias_of(s, g, j) + sum_of(s, g, j);
}

INLINE void put_h(const span *s, u32 type, i64 j, i64 n, vec h) {
    const rnn_layer *l = s->l;
    if (l->h_before) vec_store_as_n(type, l->h_before, s->saved * l->width + j, vec_load(s->before + j), n);
    vec_store(s->after + j, h);
    vec_scatter_as_n(type, l->y.data, s->y + j * l->y.column, l->y.column, h, n);
}

INLINE void save_gates(const span *s, u32 type, void *part, int gates, i64 j, i64 n, const vec *gate) {
    UNROLL
    for (int g = 0; g < gates; g++)
        vec_store_as_n(type, part, s->saved * gates * s->l->hidden + s->l->gate_at[g] + j, gate[g], n);
}

INLINE vec lstm_forward(const span *s, u32 type, i64 j, i64 n, vec *gate) {
    UNROLL
    for (int g = 0; g < 4; g++) {
        vec total = total_of(s, type, g, j, n);
        gate[g] = g == LSTM_G ? vec_tanh(total) : vec_sigmoid(total);
    }
    float *cell = s->state + s->layout->cell_at + j;
    vec before = vec_load(cell), c = vec_fma(gate[LSTM_F], before, gate[LSTM_I] * gate[LSTM_G]);
    if (s->l->c_before) vec_store_n(s->l->c_before + s->saved * s->l->hidden + j, before, n);
    vec_store(cell, c);
    return gate[LSTM_O] * vec_tanh(c);
}

INLINE vec gru_forward(const span *s, u32 type, i64 j, i64 n, vec *gate) {
    gate[GRU_R] = vec_sigmoid(total_of(s, type, GRU_R, j, n));
    gate[GRU_Z] = vec_sigmoid(total_of(s, type, GRU_Z, j, n));
    gate[GRU_V] = sum_of(s, GRU_N, j) + bias_of(s, GRU_V, j);
    gate[GRU_N] = vec_tanh(vec_fma(gate[GRU_R], gate[GRU_V], input_of(s, type, GRU_N, j, n) + bias_of(s, GRU_N, j)));
    return vec_fma(gate[GRU_Z], vec_load(s->before + j), (1 - gate[GRU_Z]) * gate[GRU_N]);
}

INLINE void cell_forward(const span *s, u32 cell, u32 type, i64 j, i64 n) {
    const rnn_layer *l = s->l;
    vec gate[4], h;
    if (cell == KILN_RNN_LSTM) h = lstm_forward(s, type, j, n, gate);
    else if (cell == KILN_RNN_GRU) h = gru_forward(s, type, j, n, gate);
    else if (cell == KILN_RNN_TANH) h = gate[0] = vec_tanh(total_of(s, type, 0, j, n));
    else h = gate[0] = vec_max(vec_zero(), total_of(s, type, 0, j, n));
    if (l->gates) save_gates(s, type, l->gates, cell >= KILN_RNN_LSTM ? 4 : 1, j, n, gate);
    if (cell != KILN_RNN_LSTM || !l->weights[0].projection) {
        put_h(s, type, j, n, h);
        return;
    }
    vec_store(s->state + s->layout->middle_at + j, h);
    if (l->unprojected) vec_store_as_n(type, l->unprojected, s->saved * l->hidden + j, h, n);
}

/* ---- Backward. Each cell sets the gradients of its gates' u. ---- */

INLINE void lstm_backward(const span *s, i64 j, i64 n, const vec *gate, vec dh, vec *d) {
    float *cell = s->state + s->layout->cell_at + j;
    vec i = gate[LSTM_I], f = gate[LSTM_F], g = gate[LSTM_G], o = gate[LSTM_O];
    vec before = vec_load_n(s->l->c_before + s->saved * s->l->hidden + j, n);
    vec squashed = vec_tanh(vec_fma(f, before, i * g));
    vec dc = vec_fma(dh * o, 1 - squashed * squashed, vec_load(cell));
    d[LSTM_I] = dc * g * i * (1 - i), d[LSTM_F] = dc * before * f * (1 - f);
    d[LSTM_G] = dc * i * (1 - g * g), d[LSTM_O] = dh * squashed * o * (1 - o);
    vec_store(cell, dc * f);
}

INLINE void gru_backward(const span *s, u32 type, i64 j, i64 n, const vec *gate, vec dh, vec *d) {
    vec r = gate[GRU_R], z = gate[GRU_Z], fresh = gate[GRU_N];
    vec before = vec_load_as_n(type, s->l->h_before, s->saved * s->l->hidden + j, n);
    d[GRU_N] = dh * (1 - z) * (1 - fresh * fresh);
    d[GRU_Z] = dh * (before - fresh) * z * (1 - z);
    d[GRU_R] = d[GRU_N] * gate[GRU_V] * r * (1 - r);
    vec_store(s->state + s->layout->carry_at + j, dh * z);
}

INLINE void cell_backward(const span *s, u32 cell, u32 type, i64 j, i64 n, vec dh) {
    const rnn_layer *l = s->l;
    const int gates = cell == KILN_RNN_LSTM ? 4 : cell == KILN_RNN_GRU ? 3 : 1, saved = gates > 1 ? 4 : 1;
    vec gate[4], d[4];
    UNROLL
    for (int g = 0; g < saved; g++)
        gate[g] = vec_load_as_n(type, l->gates, s->saved * saved * l->hidden + l->gate_at[g] + j, n);
    if (cell == KILN_RNN_LSTM) lstm_backward(s, j, n, gate, dh, d);
    else if (cell == KILN_RNN_GRU) gru_backward(s, type, j, n, gate, dh, d);
    else if (cell == KILN_RNN_TANH) d[0] = dh * (1 - gate[0] * gate[0]);
    else d[0] = vec_select(vec_less_equal(gate[0], vec_zero()), vec_zero(), dh);
    save_gates(s, type, l->u_gradients, gates, j, n, d);
    if (cell == KILN_RNN_GRU) {
        d[GRU_N] *= gate[GRU_R];
        save_gates(s, type, l->v_gradients, gates, j, n, d);
    }
    UNROLL
    for (int g = 0; g < gates; g++) vec_store_n(s->after + l->gate_at[g] + j, d[g], n);
}

/* The sums are what reaches h through R. */
INLINE void h_backward(const span *s, u32 cell, u32 type, i64 j, i64 n) {
    const rnn_layer *l = s->l;
    float *carry = s->state + s->layout->carry_at + j;
    vec dh = sum_of(s, 0, j) + vec_load(carry);
    vec_store(carry, s->ended ? dh : vec_zero());
    if (s->ended) return;
    dh += vec_gather_as_n(type, l->y.data, s->y + j * l->y.column, l->y.column, n);
    if (cell != KILN_RNN_LSTM || !l->h_gradients) {
        cell_backward(s, cell, type, j, n, dh);
        return;
    }
    vec_store(s->state + s->layout->middle_at + j, dh);
    vec_store_as_n(type, l->h_gradients, s->saved * l->width + j, dh, n);
}

/* ---- Whole spans ---- */

enum { AFTER_PROJECTION = 0 }; /* in place of a kind of cell */

INLINE void finish_vector(const span *s, bool forward, u32 cell, u32 type, i64 j, i64 n) {
    if (cell == AFTER_PROJECTION && forward) put_h(s, type, j, n, sum_of(s, 0, j));
    else if (cell == AFTER_PROJECTION) cell_backward(s, KILN_RNN_LSTM, type, j, n, sum_of(s, 0, j));
    else if (forward) cell_forward(s, cell, type, j, n);
    else h_backward(s, cell, type, j, n);
}

/* Whole vectors of dense f32 have a loop with no choices. It works from copies, which its stores cannot change.
 */
INLINE void finish(span s, bool forward, u32 cell, u32 type) {
    rnn_layer l = *s.l;
    rnn_cpu_layout layout = *s.layout;
    s.l = &l, s.layout = &layout;
    i64 j = s.first, end = s.first + s.count;
    if (type == KILN_F32 && l.u.column == 1 && l.y.column == 1)
        for (; j + LANES <= end; j += LANES) finish_vector(&s, forward, cell, KILN_F32, j, LANES);
    for (; j < end; j += LANES) finish_vector(&s, forward, cell, type, j, end - j);
}

#define DEFINE_FINISH(name, forward, cell)                                                                             \
    static void name(const span *s, u32 type) { finish(*s, forward, cell, type); }
#define DEFINE_PAIR(cell) DEFINE_FINISH(backward_##cell, false, cell) DEFINE_FINISH(forward_##cell, true, cell)
#define NAME_PAIR(cell) [cell] = {backward_##cell, forward_##cell},
#define EACH_CELL(X) X(AFTER_PROJECTION) X(KILN_RNN_RELU) X(KILN_RNN_TANH) X(KILN_RNN_LSTM) X(KILN_RNN_GRU)

EACH_CELL(DEFINE_PAIR)

span_function *FN(rnn_span_function)(const rnn_problem *p, int stage) {
    static span_function *const functions[][2] = {EACH_CELL(NAME_PAIR)};
    return functions[stage == RNN_CPU_PROJECTION ? AFTER_PROJECTION : p->cell][rnn_is_forward(p)];
}
