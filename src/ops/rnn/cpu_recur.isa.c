/* One layer's recurrence on a CPU, forward or backward.
 * Tile:  a thread's share of the units is cut into groups, each of which has at most GROUP_COLUMNS sums for a sequence.
 * Flow:  pack the matrices and take in the states; then for each step and group, multiply the live sequences' rows by
 *        the group's panels and finish the cells from the sums while those are in the cache; give out the states.
 * Why:   a thread meets the same weights in every step. It walks them to and fro, so if they are too many for its cache
 *        it still finds there those that it used last. */
#include "ops/rnn/cpu_cells.h"

#include "blocks/cpu/box.h"
#include "blocks/cpu/matmul.h"
#include "blocks/cpu/product.h"
#include <omp.h>

enum { GROUP_COLUMNS = 512, SUMS_PITCH = GROUP_COLUMNS + RNN_CPU_LINE, PANEL = PRODUCT_PANEL, MOST_TERMS = 512 };

typedef struct {
    const rnn_problem *p;
    const rnn_cpu_layout *layout;
    const rnn_layer *l;
    bool forward;
    float *directions, *states;
    relay_leg *legs;
} context;

static float *direction_of(const context *c, i64 d) { return c->directions + d * c->layout->direction_floats; }
static float *state_of(const context *c, i64 d, i64 b) {
    return c->states + (d * c->p->batch + b) * c->layout->state_floats;
}
static i64 length_of(const context *c, i64 b) { return c->l->time.lengths ? c->l->time.lengths[b] : c->p->steps; }

/* ---- Groups of units ---- */

/* Its columns are the units of gate 0, those of gate 1, and so on. They are packed as panels of (depth, PANEL). */
typedef struct {
    i64 first, units; /* whole cache lines, so the last group may reach past the stage's units */
} group;

typedef struct {
    i64 first, groups;
    i64 lines, longer; /* that each group has; the first so many have one more */
} share;

static share share_of(const context *c, int stage, i64 index) {
    rnn_cpu_stage s = c->layout->stage[stage];
    i64 lines = ceil_div(s.units, RNN_CPU_LINE), shares = c->layout->split.shares;
    i64 first = lines * index / shares, count = lines * (index + 1) / shares - first;
    i64 groups = ceil_div(count, GROUP_COLUMNS / RNN_CPU_LINE / s.gates);
    return groups ? (share){first, groups, count / groups, count % groups} : (share){0};
}

static group group_of(share s, i64 index) {
    i64 first = s.first + index * s.lines + min_of(index, s.longer);
    return (group){first * RNN_CPU_LINE, (s.lines + (index < s.longer)) * RNN_CPU_LINE};
}

static const void *weights_of(const context *c, int stage, i64 d) {
    return stage == RNN_CPU_RECURRENT ? c->l->weights[d].recurrent : c->l->weights[d].projection;
}

/* The first of a gate's rows in the weights. */
static i64 gate_row(const context *c, int stage, i64 gate) {
    return c->layout->stage[stage].gates > 1 ? c->l->gate_at[gate] : 0;
}

static float *packed_of(const context *c, int stage, i64 d, group g) {
    rnn_cpu_stage s = c->layout->stage[stage];
    return direction_of(c, d) + c->layout->packed_at[stage] + g.first * s.gates * s.depth;
}

/* ---- Before the steps ---- */

static void pack_panel(const context *c, int stage, i64 d, group g, i64 column) {
    rnn_cpu_stage s = c->layout->stage[stage];
    i64 width = min_of(s.gates * g.units - column, PANEL);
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

/* Every `parts`-th panel of a share, from number `part` on. */
static void pack_share(const context *c, int stage, i64 d, i64 index, i64 part, i64 parts) {
    share s = share_of(c, stage, index);
    for (i64 i = 0, panel = 0; i < s.groups; i++) {
        group g = group_of(s, i);
        for (i64 column = 0; column < c->layout->stage[stage].gates * g.units; column += PANEL)
            if (panel++ % parts == part) pack_panel(c, stage, d, g, column);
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
            for (int stage = 0; c->layout->split.packs && stage <= c->p->projects; stage++)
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

/* ---- A step ---- */

typedef struct {
    i64 direction, first, end; /* the last two bound its sequences */
} strand;

/* The sequences that take part in a stage. */
typedef struct {
    i64 count, multiplied;
    span spans[RNN_CPU_SEQUENCES];
    offset_pair rows[RNN_CPU_SEQUENCES];
} roster;

/* A backward pass has one more turn than there are steps, for the product that follows the last. */
static void call_roll(const context *c, strand s, i64 turn, int stage, float *sums, roster *r) {
    const rnn_layer *l = c->l;
    const rnn_cpu_layout *layout = c->layout;
    bool rising = c->forward == !s.direction, follows = !c->forward && stage == RNN_CPU_RECURRENT;
    i64 t = rising ? turn : c->p->steps - 1 - turn;
    r->count = r->multiplied = 0;
    for (i64 b = s.first; b < s.end; b++) {
        i64 length = length_of(c, b), taken = rising ? turn : turn - (c->p->steps - length);
        if (taken < 0 || taken >= length + follows) continue;
        float *state = state_of(c, s.direction, b), *own_sums = sums + r->count * SUMS_PITCH;
        span *mine = &r->spans[r->count++];
        mine->l = l, mine->layout = layout, mine->bias = direction_of(c, s.direction) + layout->bias_at;
        mine->sums = own_sums, mine->state = state, mine->ended = taken == length;
        mine->before = state + layout->left_at[taken % 2], mine->after = state + layout->left_at[1 - taken % 2];
        if (!mine->ended) {
            mine->u = rnn_view_at(&l->u, &l->time, t, b) + s.direction * l->u_direction * l->u.column;
            mine->y = rnn_view_at(&l->y, &l->time, t, b) + s.direction * l->width * l->y.column;
            mine->saved = rnn_row_at(&l->time, t, b) * l->directions + s.direction;
        }
        const float *left = stage == RNN_CPU_RECURRENT ? mine->before : state + layout->middle_at;
        if (follows && !taken) memset(own_sums, 0, GROUP_COLUMNS * sizeof(float));
        else r->rows[r->multiplied++] = (offset_pair){left - c->states, own_sums - sums};
    }
}

/* What one thread does in one round. */
typedef struct {
    strand strand;
    int stage;
    bool backwards; /* through the groups and their panels */
    share share;
    roster roster;
    float *sums;
} shift;

/* A piece of a group's packed weights: its panel number `index` in the shift's order, from term k on. */
static product piece_of(const context *c, const shift *s, group g, i64 index, i64 k) {
    rnn_cpu_stage shape = c->layout->stage[s->stage];
    i64 columns = shape.gates * g.units, column = (s->backwards ? (columns - 1) / PANEL - index : index) * PANEL;
    i64 width = min_of(columns - column, PANEL);
    const float *panel = packed_of(c, s->stage, s->strand.direction, g) + column * shape.depth;
    return (product){s->roster.multiplied,
                     width,
                     min_of(shape.depth - k, MOST_TERMS),
                     c->states + k,
                     panel + k * width,
                     s->sums + column,
                     .a_term = 1,
                     .b_term = width,
                     .row_list = s->roster.rows,
                     .accumulate = k > 0};
}

static void expect_piece(lookahead *ahead, product m) {
    lookahead_add(ahead, m.b, m.depth * m.columns * (i64)sizeof(float), 1, 0);
}

/* What finishing the group will read and write. */
static void expect_spans(const context *c, const shift *s, group g, lookahead *ahead) {
    const rnn_problem *p = c->p;
    const rnn_layer *l = c->l;
    i64 size = type_bytes(p->type), bytes = g.units * size, gate = p->hidden * size;
    for (const span *one = s->roster.spans; one < s->roster.spans + s->roster.count; one++) {
        if (one->ended) continue;
        if (l->y.column == 1) lookahead_add(ahead, (char *)l->y.data + (one->y + g.first) * size, bytes, 1, 0);
        if (c->forward && l->u_direction)
            lookahead_add(ahead, (char *)l->u.data + (one->u + g.first) * size, bytes, p->gates, gate);
        if (l->gates)
            lookahead_add(ahead, (char *)l->gates + one->saved * p->saved_gates * gate + g.first * size, bytes,
                          p->saved_gates, gate);
    }
}

static void multiply_packed(const context *c, const shift *s, group g, group next) {
    rnn_cpu_stage shape = c->layout->stage[s->stage];
    i64 panels = ceil_div(shape.gates * g.units, PANEL), left = panels * ceil_div(shape.depth, MOST_TERMS);
    bool looks_ahead = s->roster.multiplied > MATMUL_FEW_ROWS; /* with fewer there is no time to spare */
    lookahead ahead;
    lookahead_clear(&ahead);
    if (looks_ahead && !c->p->projects) expect_spans(c, s, g, &ahead);
    for (i64 k = 0; k < shape.depth; k += MOST_TERMS) {
        for (i64 i = 0; i < panels; i++, left--) {
            product m = piece_of(c, s, g, i, k);
            if (looks_ahead) {
                i64 for_later = ahead.lines - ahead.lines / left;
                if (c->layout->streams && i + 1 < panels) expect_piece(&ahead, piece_of(c, s, g, i + 1, k));
                else if (c->layout->streams && left > 1) expect_piece(&ahead, piece_of(c, s, g, 0, k + MOST_TERMS));
                else if (c->layout->streams && next.units) expect_piece(&ahead, piece_of(c, s, next, 0, 0));
                lookahead_pace(&ahead, for_later, 1);
                m.ahead = &ahead;
            }
            FN(product_run)(&m);
        }
    }
}

static void multiply_in_place(const context *c, const shift *s, group g) {
    rnn_cpu_stage shape = c->layout->stage[s->stage];
    char *weights = (char *)weights_of(c, s->stage, s->strand.direction);
    for (i64 i = 0; i < shape.gates; i++) {
        i64 gate = s->backwards ? shape.gates - 1 - i : i, row = gate_row(c, s->stage, gate) + g.first;
        matrix b = {c->p->type, weights + row * shape.depth * type_bytes(c->p->type), 1, shape.depth};
        for (const offset_pair *r = s->roster.rows; r < s->roster.rows + s->roster.multiplied; r++) FN(matmul_row)
        (s->sums + r->other + gate * g.units, c->states + r->a, b, min_of(g.units, shape.units - g.first), shape.depth);
    }
}

static group group_in_turn(const shift *s, i64 index) {
    if (index == s->share.groups) return (group){0};
    return group_of(s->share, s->backwards ? s->share.groups - 1 - index : index);
}

static void run_shift(const context *c, shift *s) {
    span_function *finish = FN(rnn_span_function)(c->p, s->stage);
    for (i64 i = 0; s->roster.count && i < s->share.groups; i++) {
        group g = group_in_turn(s, i);
        if (c->layout->split.packs) multiply_packed(c, s, g, group_in_turn(s, i + 1));
        else multiply_in_place(c, s, g);
        for (span *one = s->roster.spans; one < s->roster.spans + s->roster.count; one++) {
            one->first = g.first, one->pitch = g.units;
            one->count = min_of(g.units, c->layout->stage[s->stage].units - g.first);
            finish(one, c->p->type);
        }
    }
}

/* ---- All steps ---- */

static void run_strand(const context *c, strand sequences, const relay *crew) {
    _Alignas(64) float sums[RNN_CPU_SEQUENCES * SUMS_PITCH];
    share
        usual[RNN_CPU_STAGES]; /* worked out ahead, as a step of one sequence can take less time than a few divisions */
    for (int stage = 0; stage <= c->p->projects; stage++) usual[stage] = share_of(c, stage, crew->first);
    shift s;
    s.strand = sequences, s.sums = sums;
    for (i64 turn = 0, round = 0; turn < c->p->steps + !c->forward; turn++) {
        s.backwards = turn % 2;
        for (s.stage = 0; s.stage <= c->p->projects; s.stage++) {
            call_roll(c, sequences, turn, s.stage, sums, &s.roster);
            for (relay_turn held = relay_begin(round++); relay_next(crew, &held);) {
                s.share = held.share == crew->first ? usual[s.stage] : share_of(c, s.stage, held.share);
                run_shift(c, &s);
            }
        }
    }
}

/* The plan fixes the strands and the shares. However many threads have come, they deal those out among them. */
static void run_strands(const context *c) {
    rnn_cpu_split split = c->layout->split;
    int members = (int)min_of(split.shares, omp_get_num_threads()), crews = omp_get_num_threads() / members;
    int crew = omp_get_thread_num() / members, member = omp_get_thread_num() % members;
    for (i64 i = crew; crew < crews && i < c->p->directions * split.runs; i += crews) {
        i64 run = i % split.runs, batch = c->p->batch;
        relay mine = {c->legs + i * split.shares, split.shares, member * split.shares / members,
                      (member + 1) * split.shares / members};
        run_strand(c, (strand){i / split.runs, batch * run / split.runs, batch * (run + 1) / split.runs}, &mine);
    }
}

kiln_status FN(rnn_cpu_recur)(const rnn_job *job, const rnn_layer *layer) {
    const rnn_problem *p = as_rnn(job->plan->problem);
    const rnn_cpu_layout *layout = job->plan->state;
    char *workspace = job->call->workspace;
    context c = {p,
                 layout,
                 layer,
                 rnn_is_forward(p),
                 (float *)(workspace + layout->directions),
                 (float *)(workspace + layout->states),
                 (relay_leg *)(workspace + layout->legs)};
    if (!omp_get_thread_num()) memset(c.legs, 0, (size_t)(layout->directions - layout->legs));
    pack(&c);
#pragma omp for schedule(static)
    for (i64 i = 0; i < p->directions * p->batch; i++) start_sequence(&c, i / p->batch, i % p->batch);
    run_strands(&c);
#pragma omp barrier
#pragma omp for schedule(static)
    for (i64 i = 0; i < p->directions * p->batch; i++) move_states(&c, i / p->batch, i % p->batch, true);
    return KILN_OK;
}
