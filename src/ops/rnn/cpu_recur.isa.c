/* One layer's recurrence on a CPU, forward or backward.
 * Tile:  a thread's share of the units is cut into groups, each of which has at most GROUP_COLUMNS sums for a sequence.
 * Flow:  pack the matrices and take in the states; then for each step and group, multiply the live sequences' rows by
 *        the group's panels and finish the cells from the sums while those are in the cache; give out the states.
 * Why:   a thread meets the same weights in every step. It walks them to and fro, so if they are too many for its cache
 *        it still finds there those that it used last. */
#include "ops/rnn/cpu_cells.h"

#include "blocks/cpu/matmul.h"
#include "ops/rnn/cpu_shares.h"
#include <omp.h>

/* A dot unit may compute more rows than there are. */
enum { MOST_ROWS = (RNN_CPU_SEQUENCES + DOT_SIDE - 1) / DOT_SIDE * DOT_SIDE, WORDS_PITCH = MOST_TERMS / 2 + DOT_SIDE };

/* A lone sequence needs wide panels to have enough sums in flight. */
enum { ROW_VECTORS = 8, ROW_PANEL = ROW_VECTORS * LANES };
static i64 panel_for(i64 sequences) { return sequences == 1 ? ROW_PANEL : FN(product_panel)(sequences); }

/* ---- A step ---- */

typedef struct {
    i64 direction, first, end; /* the last two bound its sequences */
} strand;

/* The sequences that take part in a stage. */
typedef struct {
    i64 count, multiplied;
    span spans[RNN_CPU_SEQUENCES];
    offset_pair rows[RNN_CPU_SEQUENCES], input_rows[RNN_CPU_SEQUENCES];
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
        if (c->input)
            r->input_rows[r->multiplied] = (offset_pair){rnn_view_at(&c->input->x, &l->time, t, b), own_sums - sums};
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
    float *sums, *input_sums;
    rnn_layer *fused; /* the thread's copy of the layer, whose u is in `input_sums` */
} shift;

/* The terms of one piece. Those of W x are the large product's, for the same bits. */
static i64 piece_terms(const context *c, int stage) {
    return stage == RNN_CPU_INPUT ? even_block(c->layout->stage[stage].depth, MATMUL_STRETCH, LANES) : MOST_TERMS;
}

/* A piece of a group's packed weights: its panel number `index` in the shift's order, from term k on. */
static product piece_of(const context *c, const shift *s, int stage, group g, i64 index, i64 k) {
    rnn_cpu_stage shape = c->layout->stage[stage];
    i64 columns = shape.gates * g.units, last = (columns - 1) & -c->panel;
    i64 column = s->backwards ? last - index * c->panel : index * c->panel, width = min_of(columns - column, c->panel);
    const float *panel = packed_of(c, stage, s->strand.direction, g) + column * shape.depth;
    product m = {s->roster.multiplied,
                 width,
                 min_of(shape.depth - k, piece_terms(c, stage)),
                 c->states + k,
                 panel + k * width,
                 s->sums + column,
                 .a_term = 1,
                 .b_term = width,
                 .row_list = s->roster.rows,
                 .accumulate = k > 0};
    if (stage != RNN_CPU_INPUT) return m;
    m.a_term = c->input->x.column, m.a = (const float *)c->input->x.data + k * m.a_term;
    m.row_list = s->roster.input_rows, m.c = s->input_sums + column;
    return m;
}

static void expect_piece(lookahead *ahead, product m) {
    lookahead_add(ahead, m.b, m.depth * m.columns * (i64)sizeof(float), 1, 0);
}

/* A group's units in one part of the reserve space, if the pass has that part. */
static void expect_saved(const context *c, lookahead *ahead, const char *part, i64 row, i64 gates, i64 size, group g) {
    i64 gate = c->p->hidden * size;
    if (part && g.units < c->p->hidden)
        lookahead_add(ahead, part + row * gates * gate + g.first * size, g.units * size, gates, gate);
    else if (part) lookahead_add(ahead, part + row * gates * gate, gates * gate, 1, 0);
}

/* What finishing the group will read and write. */
static void expect_spans(const context *c, const shift *s, group g, lookahead *ahead) {
    const rnn_problem *p = c->p;
    const rnn_layer *l = c->l;
    i64 size = type_bytes(p->type), bytes = g.units * size, gate = p->hidden * size;
    for (const span *one = s->roster.spans; one < s->roster.spans + s->roster.count; one++) {
        if (one->ended) continue;
        if (l->y.column == 1) lookahead_add(ahead, (char *)l->y.data + (one->y + g.first) * size, bytes, 1, 0);
        if (c->forward && l->u_direction && !c->input)
            lookahead_add(ahead, (char *)l->u.data + (one->u + g.first) * size, bytes, p->gates, gate);
        expect_saved(c, ahead, l->gates, one->saved, p->saved_gates, size, g);
        expect_saved(c, ahead, l->u_gradients, one->saved, p->gates, size, g);
        expect_saved(c, ahead, l->v_gradients, one->saved, p->gates, size, g);
        expect_saved(c, ahead, (char *)l->c_before, one->saved, 1, sizeof(float), g);
        if (c->forward || p->cell == KILN_RNN_GRU) expect_saved(c, ahead, l->h_before, one->saved, 1, size, g);
    }
}

/* The rows of x that the next step will probably read. */
static void expect_input(const context *c, const shift *s, lookahead *ahead) {
    const rnn_view *x = &c->input->x;
    i64 step = c->l->time.starts ? c->p->batch * x->step : x->step;
    for (i64 i = 0; x->column == 1 && i < s->roster.count; i++) {
        uintptr_t row = (uintptr_t)x->data +
                        (uintptr_t)(s->roster.input_rows[i].a + (s->strand.direction ? -step : step)) * sizeof(float);
        lookahead_add(ahead, (const void *)row, c->input->width * (i64)sizeof(float), 1, 0);
    }
}

/* `next` is the group whose weights follow, which may have no units. */
static void multiply_packed(const context *c, const shift *s, int stage, group g, group next) {
    rnn_cpu_stage shape = c->layout->stage[stage];
    int next_stage = c->layout->split.fused && stage == s->stage ? RNN_CPU_INPUT : s->stage;
    i64 terms = piece_terms(c, stage), panels = ceil_div(shape.gates * g.units, c->panel),
        left = panels * ceil_div(shape.depth, terms);
    bool looks_ahead = s->roster.multiplied > MATMUL_FEW_ROWS; /* with fewer there is no time to spare */
    lookahead ahead;
    lookahead_clear(&ahead);
    if (looks_ahead && stage == RNN_CPU_RECURRENT && !c->p->projects) expect_spans(c, s, g, &ahead);
    if (looks_ahead && stage == RNN_CPU_INPUT && g.first == s->share.first * RNN_CPU_LINE) expect_input(c, s, &ahead);
    for (i64 k = 0; k < shape.depth; k += terms) {
        for (i64 i = 0; i < panels; i++, left--) {
            product m = piece_of(c, s, stage, g, i, k);
            if (looks_ahead) {
                i64 for_later = ahead.lines - ahead.lines / left;
                if (c->layout->streams && i + 1 < panels) expect_piece(&ahead, piece_of(c, s, stage, g, i + 1, k));
                else if (c->layout->streams && left > 1) expect_piece(&ahead, piece_of(c, s, stage, g, 0, k + terms));
                else if (c->layout->streams && next.units) expect_piece(&ahead, piece_of(c, s, next_stage, next, 0, 0));
                lookahead_pace(&ahead, for_later, 1);
                m.ahead = &ahead;
            }
            FN(product_run)(&m);
        }
    }
}

INLINE void add_panel(float *sums, const float *row, const float *panel, i64 depth, int vectors) {
    for (i64 first = 0; first < depth; first += MOST_TERMS) {
        vec own[ROW_VECTORS] = {0};
        for (i64 k = first, end = min_of(first + MOST_TERMS, depth); k < end; k++, panel += vectors * LANES) {
            UNROLL
            for (int v = 0; v < vectors; v++) own[v] = vec_fma(vec_splat(row[k]), vec_load(panel + v * LANES), own[v]);
        }
        UNROLL
        for (int v = 0; v < vectors; v++)
            vec_store(sums + v * LANES, first ? own[v] + vec_load(sums + v * LANES) : own[v]);
    }
}

/* The same sums for a lone sequence, whose step is too short to repay the micro-kernel's choosing of tiles. */
static void multiply_row(const context *c, const shift *s, group g) {
    rnn_cpu_stage shape = c->layout->stage[s->stage];
    const float *row = c->states + s->roster.rows[0].a, *packed = packed_of(c, s->stage, s->strand.direction, g);
    i64 columns = shape.gates * g.units, last = (columns - 1) & -c->panel;
    for (i64 done = 0; done < columns; done += c->panel) {
        i64 column = s->backwards ? last - done : done, vectors = min_of(columns - column, c->panel) / LANES;
        UNROLL
        for (int v = RNN_CPU_LINE / LANES; v <= ROW_VECTORS; v += RNN_CPU_LINE / LANES)
            if (v == vectors)
                add_panel(s->sums + s->roster.rows[0].other + column, row, packed + column * shape.depth, shape.depth,
                          v);
    }
}

/* Makes a group's u, and points the spans to it. */
static void multiply_input(const context *c, shift *s, group g) {
    multiply_packed(c, s, RNN_CPU_INPUT, g, g);
    for (i64 gate = 0; gate < c->p->gates; gate++) s->fused->u_gate[gate] = gate * g.units;
    for (i64 i = 0; i < s->roster.count; i++)
        s->roster.spans[i].l = s->fused, s->roster.spans[i].u = i * SUMS_PITCH - g.first;
}

__attribute__((noinline)) static void multiply_words(const context *c, const shift *s, group g) {
    _Alignas(64) u32 words[MOST_ROWS * WORDS_PITCH];
    rnn_cpu_stage shape = c->layout->stage[s->stage];
    const u32 *strips = (const u32 *)packed_of(c, s->stage, s->strand.direction, g);
    lookahead ahead;
    lookahead_clear(&ahead);
    dot_product m = {s->roster.count,    shape.gates * g.units,
                     .a = words,         .a_row = WORDS_PITCH,
                     .b_word = DOT_SIDE, .b_strip = rnn_packed_depth(c->layout, s->stage) * DOT_SIDE,
                     .c = s->sums,       .c_row = SUMS_PITCH};
    if (m.rows > MATMUL_FEW_ROWS && !c->p->projects) expect_spans(c, s, g, m.ahead = &ahead);
    lookahead_pace(&ahead, 0, ceil_div(shape.depth, MOST_TERMS));
    for (i64 k = 0; k < shape.depth; k += MOST_TERMS, m.accumulate = true) {
        i64 terms = min_of(shape.depth - k, MOST_TERMS);
        for (const offset_pair *r = s->roster.rows; r < s->roster.rows + s->roster.multiplied; r++)
            c->layout->dots->round(words + r->other / SUMS_PITCH * WORDS_PITCH, c->states + r->a + k, terms);
        m.b = strips + k / 2 * DOT_SIDE;
        dot_run(c->layout->dots, m, ceil_div(terms, 2));
    }
    /* The rows of the sequences that only begin went along with the others. */
    for (i64 i = 0, row = 0; s->roster.multiplied < m.rows && i < m.rows; i++)
        if (row < s->roster.multiplied && s->roster.rows[row].other == i * SUMS_PITCH) row++;
        else memset(s->sums + i * SUMS_PITCH, 0, GROUP_COLUMNS * sizeof(float));
}

static void multiply_in_place(const context *c, const shift *s, group g) {
    rnn_cpu_stage shape = c->layout->stage[s->stage];
    char *weights = (char *)weights_of(c, s->stage, s->strand.direction);
    i64 units = min_of(g.units, shape.units - g.first);
    for (i64 i = 0; i < shape.gates; i++) {
        i64 gate = s->backwards ? shape.gates - 1 - i : i, row = gate_row(c, s->stage, gate) + g.first;
        matrix b = {c->p->type, weights + row * shape.depth * type_bytes(c->p->type), 1, shape.depth};
        for (const offset_pair *r = s->roster.rows; r < s->roster.rows + s->roster.multiplied; r++) {
            FN(matmul_row)(s->sums + r->other + gate * g.units, c->states + r->a, b, units, shape.depth);
        }
    }
}

static group group_in_turn(const shift *s, i64 index) {
    if (index == s->share.groups) return (group){0};
    return group_of(s->share, s->backwards ? s->share.groups - 1 - index : index);
}

/* The product of a few sequences has no time for a lookahead, but they need so little that it is asked for at once. */
static void fetch_spans(const context *c, const shift *s, group g) {
    lookahead ahead;
    lookahead_clear(&ahead);
    expect_spans(c, s, g, &ahead);
    ahead.step = ahead.lines;
    lookahead_step(&ahead);
}

static void run_shift(const context *c, shift *s, int part) {
    int groups = (int)s->share.groups, parts = c->layout->parts;
    span_function *finish = FN(rnn_span_function)(c->p, s->stage);
    for (int i = part * groups / parts; s->roster.count && i < (part + 1) * groups / parts; i++) {
        group g = group_in_turn(s, i);
        if (s->roster.count <= MATMUL_FEW_ROWS && !c->p->projects) fetch_spans(c, s, g);
        if (c->input) multiply_input(c, s, g);
        if (c->layout->dots) multiply_words(c, s, g);
        else if (c->layout->split.packs && c->panel == ROW_PANEL && s->roster.multiplied) multiply_row(c, s, g);
        else if (c->layout->split.packs) multiply_packed(c, s, s->stage, g, group_in_turn(s, i + 1));
        else multiply_in_place(c, s, g);
        for (span *one = s->roster.spans; one < s->roster.spans + s->roster.count; one++) {
            one->first = g.first, one->pitch = g.units;
            one->count = min_of(g.units, c->layout->stage[s->stage].units - g.first);
            finish(one, c->p->type);
        }
    }
}

/* ---- All steps ---- */

/* The others' parts of the states are in their caches, and the product would wait for one line after another. */
static void fetch_states(const context *c, const shift *s) {
    i64 depth = c->layout->stage[s->stage].depth;
    for (i64 i = 0; i < s->roster.multiplied && i < MATMUL_FEW_ROWS; i++)
        for (i64 k = 0; k < depth; k += RNN_CPU_LINE) __builtin_prefetch(c->states + s->roster.rows[i].a + k);
}

static void run_strand(const context *c, strand sequences, const relay *crew) {
    _Alignas(64) float sums[MOST_ROWS * SUMS_PITCH], input_sums[RNN_CPU_SEQUENCES * SUMS_PITCH];
    rnn_layer fused = *c->l;
    fused.u = (rnn_view){input_sums, .column = 1};
    int parts = c->layout->parts, own = crew->first / parts;
    share usual[RNN_CPU_STAGES]; /* worked out ahead, as it would show in the step of one sequence */
    for (int stage = 0; stage <= c->p->projects; stage++) usual[stage] = share_of(c, stage, own);
    shift s;
    s.strand = sequences, s.sums = sums, s.input_sums = input_sums, s.fused = &fused;
    for (i64 turn = 0, round = 0; turn < c->p->steps + !c->forward; turn++) {
        s.backwards = turn % 2;
        for (s.stage = 0; s.stage <= c->p->projects; s.stage++) {
            call_roll(c, sequences, turn, s.stage, sums, &s.roster);
            if (crew->shares > 1) fetch_states(c, &s);
            for (relay_turn held = relay_begin(round++); relay_next(crew, &held);) {
                s.share = held.share / parts == own ? usual[s.stage] : share_of(c, s.stage, held.share / parts);
                run_shift(c, &s, held.share % parts);
            }
        }
    }
}

static void join_strand(const context *c, i64 index, int member, int members) {
    rnn_cpu_split split = c->layout->split;
    int parts = c->layout->parts;
    i64 run = index % split.runs, batch = c->p->batch;
    relay mine = {c->legs + index * split.shares * parts, split.shares * parts, member * split.shares / members * parts,
                  (member + 1) * split.shares / members * parts};
    run_strand(c, (strand){index / split.runs, batch * run / split.runs, batch * (run + 1) / split.runs}, &mine);
}

/* The plan fixes the strands and the shares. However many threads have come, they deal those out among them. */
static void run_strands(const context *c) {
    i64 strands = c->p->directions * c->layout->split.runs;
    int members = (int)min_of(c->layout->split.shares, omp_get_num_threads()), crews = omp_get_num_threads() / members;
    if (members == 1) {
#pragma omp for schedule(dynamic) nowait
        for (i64 i = 0; i < strands; i++) join_strand(c, i, 0, 1);
        return;
    }
    int crew = omp_get_thread_num() / members, member = omp_get_thread_num() % members;
    for (i64 i = crew; crew < crews && i < strands; i += crews) join_strand(c, i, member, members);
}

kiln_status FN(rnn_cpu_recur)(const rnn_job *job, const rnn_layer *layer, const rnn_input *input) {
    const rnn_problem *p = as_rnn(job->plan->problem);
    rnn_cpu_layout layout = *(const rnn_cpu_layout *)job->plan->state;
    if (input) layout.stage[RNN_CPU_INPUT].depth = input->width;
    char *workspace = job->call->workspace;
    context c = {p,
                 &layout,
                 layer,
                 input,
                 rnn_is_forward(p),
                 panel_for(ceil_div(p->batch, max_of(layout.split.runs, 1))),
                 (float *)(workspace + layout.directions),
                 (float *)(workspace + layout.states),
                 (relay_leg *)(workspace + layout.legs)};
    if (!omp_get_thread_num()) memset(c.legs, 0, (size_t)(layout.directions - layout.legs));
    FN(rnn_cpu_start)(&c);
    run_strands(&c);
#pragma omp barrier
    FN(rnn_cpu_give_states)(&c);
    return KILN_OK;
}
