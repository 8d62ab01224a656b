/* The GPU's engine for the walk over the layers: large products, moves, the biases' gradients and the timeline. */
#include "ops/rnn/gpu.h"

#include "blocks/gpu/upload.h"
#include <math.h>

enum { SMALL_TILE = 64 };

static const rnn_problem *problem_of(const rnn_job *job) { return as_rnn(job->plan->problem); }
static const rnn_gpu *state_of(const rnn_job *job) { return job->plan->state; }

/* ---- The timeline ---- */

static i64 starts_bytes(const rnn_problem *p) { return p->layout == KILN_RNN_PACKED ? 8 * p->steps : 0; }

static size_t before_scratch(const rnn_problem *p) {
    i64 timeline = p->layout == KILN_RNN_EQUAL ? 0 : starts_bytes(p) + 4 * p->batch;
    return rnn_walk_bytes(p) + (size_t)round_up(timeline, WORKSPACE_ALIGNMENT);
}

char *rnn_gpu_scratch(const rnn_job *job) {
    return job->call->workspace ? job->call->workspace + before_scratch(problem_of(job)) : NULL;
}

static kiln_status upload_timeline(rnn_job *job) {
    const rnn_problem *p = problem_of(job);
    if (p->layout == KILN_RNN_EQUAL || !p->batch) return KILN_OK;
    char *memory = job->call->workspace + rnn_walk_bytes(p);
    upload u = {state_of(job)->upload, job->call->stream, {(u32 *)memory}};
    for (i64 t = 0, row = 0, live = p->batch; t < starts_bytes(p) / 8; t++, row += live) {
        while (live && rnn_length(p, job->call, live - 1) <= t) live--;
        TRY(upload_put(&u, (u32)row));
        TRY(upload_put(&u, (u32)(row >> 32)));
    }
    for (i64 b = 0; b < p->batch; b++) TRY(upload_put(&u, (u32)rnn_length(p, job->call, b)));
    job->time.starts = p->layout == KILN_RNN_PACKED ? (const i64 *)memory : NULL;
    job->time.lengths = (const i32 *)(memory + starts_bytes(p));
    return upload_flush(&u);
}

/* ---- Products ---- */

static void lay_matrix(gemm_view *view, int down, int across, rnn_matrix m) {
    view->along[down].stride[0] = m.row, view->along[across].stride[0] = m.column;
}

gemm rnn_gemm_of(const rnn_problem *p, const rnn_product *m) {
    gemm g = {.type = p->type, .epilogue = {.out_type = p->type}};
    gemm_digit(&g, GEMM_M, 0, m->rows), gemm_digit(&g, GEMM_N, 0, m->columns), gemm_digit(&g, GEMM_K, 0, m->depth);
    lay_matrix(&g.view[GEMM_A], GEMM_M, GEMM_K, m->a);
    lay_matrix(&g.view[GEMM_B], GEMM_K, GEMM_N, m->b);
    lay_matrix(&g.view[GEMM_OUT], GEMM_M, GEMM_N, m->c);
    return g;
}

void rnn_gemm_settle(gemm *g, const rnn_problem *p) {
    /* An origin tells gemm_settle how far the pointers may be from aligned. */
    for (int v = GEMM_A; v <= GEMM_OUT; v++) g->view[v].origin = gcd_of(p->hidden, p->width);
    gemm_settle(g, &p->base);
    for (int v = GEMM_A; v <= GEMM_OUT; v++) g->view[v].origin = 0;
}

gemm_tiling rnn_gemm_tiling(const gemm *g, const rnn_problem *p, rnn_tiling_grade grade) {
    double m = (double)gemm_size(g, GEMM_M), n = (double)gemm_size(g, GEMM_N), k = (double)gemm_size(g, GEMM_K);
    gemm_tiling tilings[GEMM_MOST_TILINGS];
    int count = gemm_tilings(g, p->base.device, (m * k + n * k + m * n) * type_bytes(p->type), tilings);
    const gemm_tiling *best = tilings;
    for (const gemm_tiling *t = tilings; t < tilings + count; t++) {
        int gain = grade(p, t) - grade(p, best);
        if (gain > 0 || (!gain && t->seconds < best->seconds)) best = t;
    }
    return *best;
}

/* A large product grows with the length, and each tiling is a kernel. So it keeps to one small tile and one large, and
 * only a weight's gradient, whose sums are as long as the sequences, is split. */
static int grade_for_any_length(const rnn_problem *p, const gemm_tiling *t) {
    gemm_tile tile = t->tile;
    bool small = tile.m == SMALL_TILE && tile.n == SMALL_TILE, large = tile.m == 128 && tile.n == 128 << tile.hopper;
    bool deep = tile.k_bytes == 128;
    if (t->partial && (p->pass != RNN_BACKWARD_WEIGHTS || !small)) return 0;
    return !(small || large) ? 1 : tile.hopper ? 4 : 2 + deep;
}

/* False if the walk never asks for this kind. */
static bool plan_product(const rnn_problem *p, rnn_product_kind kind, gemm *g, gemm_tiling *tiling) {
    rnn_product m;
    if (!rnn_product_form(p, kind, &m) || !m.rows) return false;
    *g = rnn_gemm_of(p, &m);
    rnn_gemm_settle(g, p);
    gemm filled = *g; /* so that the small tile is on offer however short the sequences are */
    for (int axis = GEMM_M; axis <= GEMM_N; axis++) filled.size[axis][0] = max_of(g->size[axis][0], SMALL_TILE);
    *tiling = rnn_gemm_tiling(&filled, p, grade_for_any_length);
    return true;
}

static kiln_status multiply(const rnn_job *job, const rnn_product *m) {
    const gemm_plan *plan = &state_of(job)->products[m->kind];
    epilogue_args epilogue = epilogue_of(&(epilogue_form){.out_type = problem_of(job)->type}, m->c.data);
    epilogue.beta = m->accumulate;
    gemm_args args;
    gemm_bind(plan, &args, m->a.data, m->b.data, epilogue, rnn_gpu_scratch(job));
    return gemm_launch(plan, &args, job->call->stream);
}

/* ---- Moves ---- */

static int move_run(const rnn_problem *p) {
    const kiln_tensor *x = rnn_tensor(p, RNN_X);
    i64 run = x->stride[x->rank - 1] == 1 ? gcd_of(widest_access(&p->base, p->type), p->input) : 1;
    for (u32 i = 0; i + 1 < x->rank; i++) run = gcd_of(run, x->stride[i]);
    return (int)(p->dropout > 0 ? gcd_of(run, p->directions * p->width) : run);
}

static kiln_status move(const rnn_job *job, const rnn_move *m) {
    i64 runs = m->width / move_run(problem_of(job));
    rnn_move_args args = {*m, divisor_of(runs), divisor_of(m->time.batch)};
    i64 blocks = max_of(ceil_div(runs * m->time.batch * m->time.steps, RNN_HELPER_THREADS), 1); /* for the seed */
    return kernel_launch(state_of(job)->mover, (launch_shape){blocks, RNN_HELPER_THREADS}, &args, job->call->stream);
}

/* ---- The biases' gradients. Many rows are cut into parts, whose sums a second pass adds up. ---- */

static bool sums_biases(const rnn_problem *p) { return p->pass == RNN_BACKWARD_WEIGHTS && p->bias; }
static i64 sum_columns(const rnn_problem *p) { return p->directions * p->gates * p->hidden; }
static i64 sum_tensors(const rnn_problem *p) { return p->cell == KILN_RNN_GRU ? 2 : 1; }
static int sum_run(const rnn_problem *p, int pass) {
    return pass ? 1 : (int)gcd_of(widest_access(&p->base, p->type), sum_columns(p));
}
static i64 sum_tiles(const rnn_problem *p, int pass) {
    return sum_tensors(p) * ceil_div(sum_columns(p), (i64)RNN_SUM_ACROSS * sum_run(p, pass));
}

static i64 sum_parts(const rnn_problem *p) {
    enum { FEWEST_ROWS = 128, BLOCKS_PER_UNIT = 6 };
    return max_of(min_of(p->rows / FEWEST_ROWS, (i64)BLOCKS_PER_UNIT * p->base.device->units / sum_tiles(p, 0)), 1);
}

static kiln_status launch_sums(const rnn_job *job, int pass, const rnn_sum_args *args) {
    const rnn_problem *p = problem_of(job);
    launch_shape shape = {sum_tiles(p, pass) * args->parts, RNN_HELPER_THREADS,
                          RNN_HELPER_THREADS * sum_run(p, pass) * 4};
    return kernel_launch(state_of(job)->sums[pass], shape, args, job->call->stream);
}

static kiln_status sum_biases(const rnn_job *job, const rnn_bias_sums *s) {
    const rnn_problem *p = problem_of(job);
    i64 parts = sum_parts(p), columns = sum_columns(p);
    float *partial = parts > 1 ? (float *)rnn_gpu_scratch(job) : NULL;
    rnn_sum_args args = {
        {s->from[0], s->from[1]},  s->rows, columns, sum_tensors(p), parts, ceil_div(s->rows, parts), partial,
        .bias_columns = s->columns};
    memcpy(args.to, s->to, sizeof args.to);
    TRY(launch_sums(job, 0, &args));
    if (!partial) return KILN_OK;
    for (int i = 0; i < args.tensors; i++) args.from[i] = partial + i * parts * columns;
    args.rows = args.part_rows = parts, args.parts = 1, args.partial = NULL;
    return launch_sums(job, 1, &args);
}

/* ---- The whole ---- */

rnn_gpu_needs rnn_gpu_needs_of(const rnn_problem *p) {
    rnn_gpu_needs needs = {.before_scratch = before_scratch(p)};
    if (sums_biases(p) && sum_parts(p) > 1)
        needs.scratch = (size_t)(sum_tensors(p) * sum_parts(p) * sum_columns(p) * 4);
    for (rnn_product_kind kind = 0; kind < RNN_PRODUCT_KINDS; kind++) {
        gemm g;
        gemm_tiling tiling;
        if (!plan_product(p, kind, &g, &tiling)) continue;
        i64 layers = kind == RNN_FIRST_W ? 1 : p->layers - (kind == RNN_LATER_W);
        needs.seconds += tiling.seconds * (double)(layers * p->directions);
        if (tiling.workspace > needs.scratch) needs.scratch = tiling.workspace;
    }
    return needs;
}

static kiln_status build_helper(const rnn_problem *p, const char *path, const char *entry, u32 source, int run,
                                const kernel **out) {
    kernel_prefix prefix = {0};
    prefix_type(&prefix, "elem", p->type);
    prefix_type(&prefix, "source", source);
    prefix_const(&prefix, "RUN", run);
    return kernel_get(p->base.device, path, entry, &prefix, out);
}

kiln_status rnn_gpu_build(kiln_plan *plan) {
    const rnn_problem *p = as_rnn(plan->problem);
    rnn_gpu *s = plan->state;
    for (rnn_product_kind kind = 0; kind < RNN_PRODUCT_KINDS; kind++) {
        gemm g;
        gemm_tiling tiling;
        if (plan_product(p, kind, &g, &tiling)) TRY(gemm_build(&s->products[kind], &g, &tiling, p->base.device, NULL));
    }
    if (rnn_walk_moves(p)) TRY(build_helper(p, "ops/rnn/gpu_move.cu", "rnn_mover", p->type, move_run(p), &s->mover));
    for (int pass = 0; sums_biases(p) && pass < min_of(sum_parts(p), 2); pass++)
        TRY(build_helper(p, "ops/rnn/gpu_sums.cu", "rnn_sums", pass ? KILN_F32 : p->type, sum_run(p, pass),
                         &s->sums[pass]));
    return p->layout == KILN_RNN_EQUAL ? KILN_OK : upload_build(p->base.device, &s->upload);
}

kiln_status rnn_gpu_run(const kiln_plan *plan, const call *c,
                        kiln_status (*recur)(const rnn_job *, const rnn_layer *)) {
    const rnn_problem *p = as_rnn(plan->problem);
    rnn_job job = {&(rnn_engine){multiply, move, sum_biases, recur}, plan, c, {p->steps, p->batch}};
    TRY(upload_timeline(&job));
    return rnn_walk(&job);
}

/* ---- Cells ---- */

bool rnn_gpu_is_wide(const rnn_problem *p) {
    i64 widest = p->directions * max_of(4 * p->hidden, p->width);
    i64 reach = max_of(tensor_span(rnn_tensor(p, RNN_X)), tensor_span(rnn_tensor(p, RNN_Y)));
    return reach > NARROW_INDEX_LIMIT || (double)(p->rows + p->batch) * (double)widest > NARROW_INDEX_LIMIT;
}

void rnn_gpu_prefix(kernel_prefix *prefix, const rnn_problem *p, bool does_cell, bool does_h) {
    PREFIX_CONSTS(prefix, {"IS_LSTM", p->cell == KILN_RNN_LSTM}, {"IS_GRU", p->cell == KILN_RNN_GRU},
                  {"IS_TANH", p->cell == KILN_RNN_TANH}, {"FORWARD", rnn_is_forward(p)},
                  {"TRAINING", p->pass == RNN_TRAINING}, {"SKIP_INPUT", p->skip_input},
                  {"RAGGED", p->layout != KILN_RNN_EQUAL}, {"PACKED", p->layout == KILN_RNN_PACKED},
                  {"PLACES", p->place[0] | p->place[1] << 2 | p->place[2] << 4 | p->place[3] << 6},
                  {"DIRECTIONS", p->directions}, {"HIDDEN", p->hidden}, {"WIDTH", p->width}, {"DOES_CELL", does_cell},
                  {"DOES_H", does_h});
}
