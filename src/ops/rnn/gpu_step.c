/* Recurrent networks on any GPU, of any size: a launch for each step, or two with a projection. See gpu_step.cu.
 * Backward weights has no recurrence, and is also done here. */
#include "ops/rnn/gpu.h"

#include "ops/rnn/gpu_step_args.h"

typedef struct {
    rnn_gpu engine;
    gemm_plan products[2]; /* a turn's: with R, and then with P */
} state;

static int product_count(const rnn_problem *p) {
    return p->pass == RNN_BACKWARD_WEIGHTS || !p->batch ? 0 : 1 + p->projects;
}

static bool does_cell(const rnn_problem *p, int which) { return !p->projects || rnn_is_forward(p) == !which; }

/* The scratch memory has four parts of this size: two vectors that take turns, h and c. */
static i64 part_bytes(const rnn_problem *p) {
    i64 widest = max_of(p->hidden, p->width) * max_of(4, rnn_is_forward(p) ? 0 : p->gates * type_bytes(p->type));
    return product_count(p) ? round_up(p->directions * p->batch * widest, WORKSPACE_ALIGNMENT) : 0;
}

/* Makes n count a unit's gates first. A GRU's fourth is outside the weights, and so 0. */
static void interleave_gates(gemm *g, const rnn_problem *p) {
    gemm_digit(g, GEMM_N, 0, 4), gemm_digit(g, GEMM_N, 1, p->hidden);
    gemm_view *weights = &g->view[GEMM_B];
    weights->along[GEMM_N] = (gemm_walk){.stride = {p->hidden * p->width, p->width}, .step = {1}};
    weights->limit[0] = p->gates, weights->bounds = p->gates < 4;
    g->view[GEMM_OUT].along[GEMM_N].stride[1] = 4;
}

static int has_whole_sums(const rnn_problem *p, const gemm_tiling *t) {
    (void)p;
    return !t->partial;
}

static gemm_tiling plan_product(const rnn_problem *p, int which, gemm *g) {
    i64 rows = which ? p->width : p->gates * p->hidden, columns = which ? p->hidden : p->width; /* of R or P */
    /* Nothing is stored through c. Its strides keep gemm_settle from exchanging the operands. */
    rnn_product m = {.rows = p->batch, rows, columns, {NULL, columns, 1}, {NULL, 1, columns}, {NULL, 64, 1}};
    if (!rnn_is_forward(p)) m.columns = columns, m.depth = m.a.row = rows, m.b = (rnn_matrix){NULL, columns, 1};
    *g = rnn_gemm_of(p, &m);
    bool gated = rnn_is_forward(p) && !which && p->gates > 1;
    if (gated) interleave_gates(g, p);
    gemm_digit(g, GEMM_G, 0, p->directions);
    g->portable_only = true;
    g->view[GEMM_A].along[GEMM_G].stride[0] = p->batch * m.depth;
    g->own_memory[GEMM_A] = true;
    g->wide = p->directions > 1 || rnn_gpu_is_wide(p); /* the directions' weights may lie anywhere */
    rnn_gemm_settle(g, p);
    gemm_tiling tiling = rnn_gemm_tiling(g, p, has_whole_sums);
    g->access[GEMM_OUT].run = gated ? 4 : 1;
    return tiling;
}

static void propose(const problem *base, proposals *out) {
    const rnn_problem *p = as_rnn(base);
    rnn_gpu_needs needs = rnn_gpu_needs_of(p);
    gemm g;
    for (int i = 0; i < product_count(p); i++)
        needs.seconds += (double)(p->layers * rnn_turns(p)) * (plan_product(p, i, &g).seconds + LAUNCH_SECONDS / 2);
    offer(out, NULL, 0, needs.seconds, rnn_gpu_workspace(needs, 4 * part_bytes(p)), "%s", "");
}

static kiln_status build(kiln_plan *plan) {
    const rnn_problem *p = as_rnn(plan->problem);
    state *s = plan->state;
    for (int i = 0; i < product_count(p); i++) {
        gemm g;
        gemm_tiling tiling = plan_product(p, i, &g);
        kernel_prefix cell = {0};
        rnn_gpu_prefix(&cell, p, does_cell(p, i), !p->projects || !does_cell(p, i));
        TRY(gemm_build(&s->products[i], &g, &tiling, p->base.device,
                       &(gemm_kernel){"ops/rnn/gpu_step.cu", "rnn_step", &cell}));
        s->products[i].product_shape.early = true;
    }
    return rnn_gpu_build(plan);
}

static kiln_status recur(const rnn_job *job, const rnn_layer *layer) {
    const rnn_problem *p = as_rnn(job->plan->problem);
    const state *s = job->plan->state;
    if (!p->batch) return KILN_OK;
    char *scratch = rnn_gpu_scratch(job), *vectors[2] = {scratch, scratch + part_bytes(p)};
    rnn_step_args args = {
        .layer = *layer, .h = (float *)(scratch + 2 * part_bytes(p)), .c = (float *)(scratch + 3 * part_bytes(p))};
    for (i64 launch = 0; launch < rnn_turns(p) * product_count(p); launch++) {
        i64 which = launch % product_count(p), last = p->directions - 1;
        const char *first = which ? layer->weights[0].projection : layer->weights[0].recurrent;
        const char *second = which ? layer->weights[last].projection : layer->weights[last].recurrent;
        gemm_bind(&s->products[which], &args.gemm, vectors[launch % 2], first, (epilogue_args){0}, NULL);
        args.gemm.view[GEMM_B].along[GEMM_G].stride[0] = ((intptr_t)second - (intptr_t)first) / type_bytes(p->type);
        args.turn = launch / product_count(p), args.sent = vectors[(launch + 1) % 2];
        TRY(gemm_launch(&s->products[which], &args.gemm, job->call->stream));
    }
    return KILN_OK;
}

static kiln_status run(const kiln_plan *plan, const call *c) { return rnn_gpu_run(plan, c, recur); }

const solver rnn_gpu_steps = {.name = "rnn.steps",
                              .family = &rnn_family,
                              .kind = DEVICE_GPU,
                              .propose = propose,
                              .state_size = sizeof(state),
                              .build = build,
                              .run = run};
