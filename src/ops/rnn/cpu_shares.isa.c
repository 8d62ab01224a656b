/* What comes before and after a layer's steps on a CPU: packing the matrices, and moving the states. */
#include "ops/rnn/cpu_shares.h"

#include <omp.h>

static void pack_panel(const context *c, int stage, i64 d, group g, i64 column) {
    rnn_cpu_stage s = c->layout->stage[stage];
    i64 width = min_of(s.gates * g.units - column, c->panel);
    i64 unit_stride = c->forward ? s.depth : 1, term_stride = c->forward ? 1 : s.units;
    float *panel = packed_of(c, stage, d, g) + column * s.depth;
    for (i64 j = 0, count; j < width; j += count) {
        i64 gate = (column + j) / g.units, unit = g.first + (column + j) % g.units;
        count = min_of(width - j, g.first + g.units - unit);
        i64 real = max_of(min_of(count, s.units - unit), 0), row = gate_row(c, stage, gate) + unit;
        box part = {c->p->type, 2, row * unit_stride, {{real, 1, unit_stride}, {s.depth, width, term_stride}}};
        FN(box_load)(panel + j, weights_of(c, stage, d), &part);
        for (i64 k = 0; real < count && k < s.depth; k++)
            memset(panel + k * width + j + real, 0, (size_t)(count - real) * sizeof(float));
    }
}

static void pack_strips(const context *c, int stage, i64 d, group g, i64 column) {
    rnn_cpu_stage s = c->layout->stage[stage];
    i64 end = min_of(s.gates * g.units, column + c->panel), words = rnn_packed_depth(c->layout, stage);
    i64 unit_stride = c->forward ? s.depth : 1, term_stride = c->forward ? 1 : s.units;
    for (i64 count; column < end; column += count) {
        i64 unit = g.first + column % g.units, row = gate_row(c, stage, column / g.units) + unit;
        count = min_of(end - column, g.first + g.units - unit);
        i64 real = min_of(count, s.units - unit);
        u32 *strips = (u32 *)packed_of(c, stage, d, g) + column * words;
        if (real < count || 2 * words > s.depth) memset(strips, 0, (size_t)(count * words) * sizeof *strips);
        box part = {KILN_BF16, 2, row * unit_stride, {{s.depth, DOT_SIDE, term_stride}, {real, 1, unit_stride}}};
        dot_pack_runs(c->layout->dots, strips, weights_of(c, stage, d), part, 1, DOT_SIDE, words * DOT_SIDE);
    }
}

/* Every `parts`-th panel of a share, from number `part` on. */
static void pack_share(const context *c, int stage, i64 d, i64 index, i64 part, i64 parts) {
    share s = c->layout->stage[stage].units ? share_of(c, stage, index) : (share){0};
    for (i64 i = 0, panel = 0; i < s.groups; i++) {
        group g = group_of(s, i);
        for (i64 column = 0; column < c->layout->stage[stage].gates * g.units; column += c->panel)
            if (panel++ % parts == part) (c->layout->dots ? pack_strips : pack_panel)(c, stage, d, g, column);
    }
}

static void pack_biases(const context *c, i64 d) {
    const rnn_problem *p = c->p;
    const rnn_layer *l = c->l;
    i64 pitch = round_up(p->hidden, RNN_CPU_LINE);
    float *bias = direction_of(c, d) + c->layout->bias_at;
    memset(bias, 0, (size_t)(4 * pitch) * sizeof(float));
    for (int g = 0; p->bias && g < p->gates; g++) {
        box gate = {p->type, 1, l->gate_at[g], {{p->hidden, 1, 1}}};
        bool apart = p->cell == KILN_RNN_GRU && g == GRU_N;
        FN(box_load)(bias + g * pitch, l->weights[d].input_bias, &gate);
        FN(box_add)(bias + (apart ? GRU_V : g) * pitch, l->weights[d].recurrent_bias, &gate, 1);
    }
}

static void pack(const context *c) {
    i64 shares = c->layout->split.shares, parts = ceil_div(omp_get_num_threads(), shares);
    for (i64 d = 0; d < c->p->directions; d++) {
#pragma omp for schedule(static, 1) nowait
        for (i64 i = 0; i < parts * shares; i++) {
            for (int stage = 0; c->layout->split.packs && stage < RNN_CPU_STAGES; stage++)
                pack_share(c, stage, d, i % shares, i / shares, parts);
            if (!i && c->forward) pack_biases(c, d);
        }
    }
}

static void move_state(const context *c, const rnn_state *state, i64 d, i64 b, float *mine, i64 width, bool out) {
    u32 type = state->is_f32 ? KILN_F32 : c->p->type;
    for (i64 j = 0; state->data && j < width; j += LANES) {
        i64 at = d * state->direction + b * state->sequence + j * state->column;
        if (out) vec_scatter_as_n(type, state->data, at, state->column, vec_load(mine + j), width - j);
        else vec_store(mine + j, vec_gather_as_n(type, state->data, at, state->column, width - j));
    }
}

static void move_states(const context *c, i64 d, i64 b, bool out) {
    const rnn_layer *l = c->l;
    float *state = state_of(c, d, b);
    i64 h_at = c->forward ? c->layout->left_at[out ? length_of(c, b) % 2 : 0] : c->layout->carry_at;
    move_state(c, out ? &l->h_out : &l->h_in, d, b, state + h_at, l->width, out);
    move_state(c, out ? &l->c_out : &l->c_in, d, b, state + c->layout->cell_at, l->hidden, out);
}

static void zero_row(void *part, i64 row, i64 width, u32 type) {
    size_t bytes = (size_t)(width * type_bytes(type));
    if (part) memset((char *)part + (size_t)row * bytes, 0, bytes);
}

static void fill_dead_step(const context *c, i64 d, i64 t, i64 b) {
    const rnn_problem *p = c->p;
    const rnn_layer *l = c->l;
    i64 row = rnn_row_at(&l->time, t, b) * p->directions + d;
    if (c->forward) {
        FN(rnn_pad)(p->type, &l->y, rnn_view_at(&l->y, &l->time, t, b) + d * p->width * l->y.column, p->width);
        zero_row(l->gates, row, p->saved_gates * p->hidden, p->type);
        zero_row(l->h_before, row, p->width, p->type);
        zero_row(l->c_before, row, p->hidden, KILN_F32);
        zero_row(l->unprojected, row, p->hidden, p->type);
    } else {
        zero_row(l->u_gradients, row, p->gates * p->hidden, p->type);
        zero_row(l->v_gradients, row, p->gates * p->hidden, p->type);
        zero_row(l->h_gradients, row, p->width, p->type);
    }
}

static void start_sequence(const context *c, i64 d, i64 b) {
    memset(state_of(c, d, b), 0, (size_t)c->layout->state_floats * sizeof(float));
    move_states(c, d, b, false);
    for (i64 t = length_of(c, b); c->p->layout == KILN_RNN_PADDED && t < c->p->steps; t++) fill_dead_step(c, d, t, b);
}

void FN(rnn_cpu_start)(const context *c) {
    pack(c);
#pragma omp for schedule(static)
    for (i64 i = 0; i < c->p->directions * c->p->batch; i++) start_sequence(c, i / c->p->batch, i % c->p->batch);
}

void FN(rnn_cpu_give_states)(const context *c) {
#pragma omp for schedule(static)
    for (i64 i = 0; i < c->p->directions * c->p->batch; i++) move_states(c, i / c->p->batch, i % c->p->batch, true);
}
