/* gqa_softmax on a GPU. */
#include "ops/attention/gpu.h"
#include "ops/attention/gpu_softmax_args.h"
#include "ops/attention/softmax.h"

enum { FEWEST_THREADS = 128, MOST_THREADS = 1024, MOST_HELD = 8 /* runs of a lane */ };

typedef struct {
    int run, held, team;
} config;

static i64 rows_of(const gqa_softmax_problem *p) { return p->batch * p->heads * p->rule.queries; }

/* Offers teams that just hold the longest softmax, the one that is expected to be fastest first. */
static void propose(const problem *base, proposals *out) {
    const gqa_softmax_problem *p = as_gqa_softmax(base);
    const operand *o = base->operands;
    int run = last_axis_run(base, &o[GQA_SOFTMAX_X].tensor, last_axis_run(base, &o[GQA_SOFTMAX_Y].tensor, 8));
    i64 longest = min_of(p->rule.align_last ? p->rule.keys : p->rule.queries, p->rule.before + run);
    i64 runs = ceil_div(min_of(longest, p->rule.keys), run);
    double seconds = LAUNCH_SECONDS + problem_bytes(base) / base->device->gpu.memory_rate;
    for (int held = MOST_HELD, last_team = 0; held; held /= 2) {
        config c = {run, held, 8};
        while (c.team < MOST_THREADS && c.team * held < runs) c.team *= 2;
        if (c.team == last_team) continue;
        c.held = (int)min_of(held, ceil_div(runs, last_team = c.team));
        bool idle = rows_of(p) * c.team < 256 * base->device->units;
        double penalty = idle ? 1 + 0.05 * held : 1 + 1.0 / held + (c.team < 16 ? 0.2 : 0);
        offer(out, &c, sizeof c, seconds * penalty, 0, "lanes=%d held=%d", c.team, c.held * run);
    }
}

static int threads_of(const config *c) { return (int)max_of(c->team, FEWEST_THREADS); }

static kiln_status build(kiln_plan *plan) {
    const config *c = (const config *)plan->candidate.config;
    kernel_prefix prefix = {0};
    prefix_type(&prefix, "elem", as_gqa_softmax(plan->problem)->type);
    PREFIX_CONSTS(&prefix, {"RUN", c->run}, {"HELD", c->held}, {"TEAM", c->team}, {"THREADS", threads_of(c)});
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
    launch_shape shape = {ceil_div(args.rows, threads / chosen->team), threads, threads / 32 * 2 * (int)sizeof(float),
                          .early = true};
    return kernel_launch(*(const kernel **)plan->state, shape, &args, c->stream);
}

const solver gqa_softmax_gpu = {.name = "gqa_softmax.gpu",
                                .family = &gqa_softmax_family,
                                .kind = DEVICE_GPU,
                                .propose = propose,
                                .state_size = sizeof(kernel *),
                                .build = build,
                                .run = run};
