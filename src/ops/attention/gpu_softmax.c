/* gqa_softmax on a GPU. */
#include "ops/attention/gpu.h"
#include "ops/attention/gpu_softmax_args.h"
#include "ops/attention/softmax.h"

enum { FEWEST_LANES = 8, FEWEST_THREADS = 128, MOST_HELD = 8 /* runs of a lane */ };

typedef struct {
    int run, held, team, stashed;
} config;

static i64 rows_of(const gqa_softmax_problem *p) { return p->batch * p->heads * p->rule.queries; }

/* As many as have the registers for what they hold. */
static int unit_threads(const config *c) {
    int values = c->held * c->run;
    return values > 40 ? 512 : values > 32 ? 768 : 1024;
}

static int threads_of(const config *c) { return (int)max_of(c->team, FEWEST_THREADS); }
static int shared_bytes(const config *c) { return threads_of(c) / 4 + c->stashed * threads_of(c) * 16; }

/* The smallest team that holds so many runs, unless it would have a unit to itself. */
static config config_for(const gqa_softmax_problem *p, int run, int held, i64 runs) {
    config c = {run, held, FEWEST_LANES};
    while (4 * c.team <= unit_threads(&c) && (i64)c.team * held < runs) c.team *= 2;
    c.held = (int)min_of(held, ceil_div(runs, c.team));
    i64 room = p->base.device->gpu.shared_bytes / 16 / unit_threads(&c) - 1, rest = ceil_div(runs, c.team) - c.held;
    c.stashed = run * type_bytes(p->type) == 16 ? (int)min_of(round_up(rest, 4), room / 4 * 4) : 0;
    return c;
}

/* Lanes should hold much, as each must find its row and join the totals. With few rows, more lanes are better. */
static double penalty_of(const gqa_softmax_problem *p, const config *c, i64 runs) {
    if (rows_of(p) * c->team < 256 * (i64)p->base.device->units) return 1 + 0.05 * c->held;
    bool is_long = (i64)c->team * c->held < runs;
    return 1 + 1.0 / c->held + (c->team < 16 ? 0.2 : 0) + (!is_long ? 0 : c->held * c->run > 32 ? 1.2 : 1);
}

static void propose(const problem *base, proposals *out) {
    const gqa_softmax_problem *p = as_gqa_softmax(base);
    const operand *o = base->operands;
    int run = last_axis_run(base, &o[GQA_SOFTMAX_X].tensor, last_axis_run(base, &o[GQA_SOFTMAX_Y].tensor, 8));
    i64 longest = min_of(p->rule.align_last ? p->rule.keys : p->rule.queries, p->rule.before + run);
    i64 runs = ceil_div(min_of(longest, p->rule.keys), run);
    double seconds = LAUNCH_SECONDS + problem_bytes(base) / base->device->gpu.memory_rate;
    for (int held = MOST_HELD, last_team = 0; held; held /= 2) {
        config c = config_for(p, run, held, runs);
        if (c.team == last_team) continue;
        last_team = c.team;
        offer(out, &c, sizeof c, seconds * penalty_of(p, &c, runs), 0, "lanes=%d held=%d", c.team, c.held * run);
    }
}

static kiln_status build(kiln_plan *plan) {
    const config *c = (const config *)plan->candidate.config;
    kernel_prefix prefix = {0};
    prefix_type(&prefix, "elem", as_gqa_softmax(plan->problem)->type);
    PREFIX_CONSTS(&prefix, {"RUN", c->run}, {"HELD", c->held}, {"STASHED", c->stashed}, {"TEAM", c->team},
                  {"THREADS", threads_of(c)}, {"RESIDENT", unit_threads(c) / threads_of(c)});
    return kernel_get(plan->problem->device, "ops/attention/gpu_softmax.cu", "gqa_softmax", &prefix, plan->state);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const gqa_softmax_problem *p = as_gqa_softmax(plan->problem);
    const config *chosen = (const config *)plan->candidate.config;
    const operand *o = p->base.operands;
    gqa_softmax_args args = {.x = c->data[GQA_SOFTMAX_X],
                             .y = c->data[GQA_SOFTMAX_Y],
                             .seqlens_k = c->data[GQA_SOFTMAX_SEQLENS],
                             .seqlens_stride = o[GQA_SOFTMAX_SEQLENS].tensor.stride[0],
                             .rows = rows_of(p),
                             .tokens = divisor_of(p->rule.queries),
                             .heads = divisor_of(p->heads),
                             .rule = p->rule};
    memcpy(args.x_stride, o[GQA_SOFTMAX_X].tensor.stride, sizeof args.x_stride);
    memcpy(args.y_stride, o[GQA_SOFTMAX_Y].tensor.stride, sizeof args.y_stride);
    int threads = threads_of(chosen);
    int resident = p->base.device->units * (unit_threads(chosen) / threads);
    args.ahead =
        chosen->held > 2 ? resident / 2 : 0; /* with less in a lane, finding the row costs more than it saves */
    launch_shape shape = {ceil_div(args.rows, threads / chosen->team), threads, shared_bytes(chosen), .early = true};
    return kernel_launch(*(const kernel **)plan->state, shape, &args, c->stream);
}

const solver gqa_softmax_gpu = {.name = "gqa_softmax.gpu",
                                .family = &gqa_softmax_family,
                                .kind = DEVICE_GPU,
                                .propose = propose,
                                .state_size = sizeof(kernel *),
                                .build = build,
                                .run = run};
