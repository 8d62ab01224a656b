/* Local response normalisation on a GPU: choosing a thread's run. */
#include "blocks/gpu/gpu.h"
#include "ops/lrn/gpu_args.h"
#include "ops/lrn/lrn.h"
#include <math.h>

enum { MOST_LINE_FLOATS = 96, LONGEST_RUN = 32, THREADS_PER_UNIT = 512 };

typedef struct {
    int run, pack;
} config;

typedef struct {
    const kernel *kernel;
    lrn_args args;
} state;

/* The outer of the axes that have the window. If they all have size 1, the walk has left them out and has room. */
static int run_axis(const lrn_problem *p) { return p->windowed ? 31 - __builtin_clz(p->windowed) : p->walk.rank; }
static int side_axis(const lrn_problem *p) {
    return __builtin_popcount(p->windowed) > 1 ? __builtin_ctz(p->windowed) : -1;
}

static lrn_args args_of(const lrn_problem *p, config c) {
    lrn_args args = {
        .items = 1, .offset = (float)p->given.offset, .factor = (float)p->factor, .exponent = (float)p->given.exponent};
    for (int i = 0; i < LRN_AXES; i++) {
        args.size[i] = p->walk.axis[i].size;
        args.count[i] = divisor_of(ceil_div(args.size[i], i == run_axis(p) ? c.run : i ? 1 : c.pack));
        args.items *= args.count[i].value;
        memcpy(args.stride[i], p->walk.axis[i].stride, sizeof args.stride[i]);
    }
    return args;
}

static void propose(const problem *base, proposals *out) {
    const lrn_problem *p = as_lrn(base);
    int widest = side_axis(p) == 0 ? 1 : widest_access(base, p->given.x.type), bytes = type_bytes(p->given.x.type);
    widest = walk_run_width(&p->walk, LRN_OPERANDS, widest);
    bool along = run_axis(p) == 0;
    i64 margins = (p->given.before + p->given.after) * (1 + p->backward), length = p->walk.axis[run_axis(p)].size;
    for (int pack = along ? widest : 1; pack <= widest; pack *= 2) {
        for (int run = along ? pack : 4; run <= (along ? max_of(2 * pack, 4) : LONGEST_RUN); run *= 2) {
            i64 floats = (run + margins) * (along ? 1 : pack);
            if (floats > MOST_LINE_FLOATS) continue;
            config c = {run, pack};
            /* Margins and narrow packs cost instructions, and long lines cost registers. */
            double slowness = (1 + 0.3 * (double)margins / run) * (1 + 1.0 / (pack * bytes));
            slowness *= 1 + (double)(run + margins) / (along ? 60 : 200) + (double)floats / (p->backward ? 200 : 400);
            slowness *= floats * (p->backward ? 3 : 1) > 64 ? 1.15 : 1;
            slowness *= (double)round_up(length, run) / (double)length;
            slowness *= fmax(1, (double)base->device->units * THREADS_PER_UNIT / (double)args_of(p, c).items);
            offer(out, &c, sizeof c, LAUNCH_SECONDS + slowness * problem_bytes(base) / base->device->gpu.memory_rate, 0,
                  "run=%d pack=%d", run, pack);
        }
    }
}

static kiln_status build(kiln_plan *plan) {
    const lrn_problem *p = as_lrn(plan->problem);
    state *s = plan->state;
    config c = *(const config *)plan->candidate.config;
    s->args = args_of(p, c);
    kernel_prefix prefix = {0};
    prefix_type(&prefix, "elem", p->given.x.type);
    prefix_index(&prefix, walk_reach(&p->walk) > NARROW_INDEX_LIMIT);
    PREFIX_CONSTS(&prefix, {"BACKWARD", p->backward}, {"BEFORE", p->given.before}, {"AFTER", p->given.after},
                  {"RANK", p->walk.rank}, {"RUN_AXIS", run_axis(p)}, {"SIDE_AXIS", side_axis(p)}, {"RUN", c.run},
                  {"PACK", c.pack});
    return kernel_get(p->base.device, "ops/lrn/gpu.cu", "lrn", &prefix, &s->kernel);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const state *s = plan->state;
    lrn_args args = s->args;
    memcpy(args.data, c->data, sizeof args.data);
    args.alpha = c->alpha, args.beta = c->beta;
    return kernel_launch(s->kernel, (launch_shape){ceil_div(args.items, LRN_THREADS), LRN_THREADS}, &args, c->stream);
}

const solver lrn_gpu = {.name = "lrn.gpu",
                        .family = &lrn_family,
                        .kind = DEVICE_GPU,
                        .propose = propose,
                        .state_size = sizeof(state),
                        .build = build,
                        .run = run};
