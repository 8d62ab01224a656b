/* Softmax on a GPU. The kernel is in gpu.cu. */
#include "blocks/gpu/reduce_grid.h"
#include "ops/softmax/gpu_args.h"
#include "ops/softmax/softmax.h"

#include <math.h>

/* A thread of the largest block has registers to hold this many floats. */
enum { HELD_FLOATS = 32, BLOCKS_PER_UNIT = 4 };

typedef struct {
    i64 parts;
} config;

typedef struct {
    const kernel *gather, *write;
    launch_shape shape;
    softmax_args args;
} state;

/* A pack along a kept axis has a row for each element, and each row costs registers and a join of its own. */
static reduce_layout layout_of(const softmax_problem *p, bool in_parts) {
    int batch = HELD_FLOATS / (p->backward ? 2 : 1), widest = axis_is_summed(&p->walk, 0) ? 8 : 4;
    reduce_needs needs = {p->walk.operands - 1, widest, batch, batch, REDUCE_MOST_THREADS, in_parts, .holds = true};
    return reduce_layout_for(&p->base, &p->walk, needs);
}

static double seconds_of(const softmax_problem *p, const reduce_layout *l, i64 parts) {
    int inputs = p->backward ? 2 : 1;
    double reads = parts > 1 ? 2 : l->summed.count > l->term_lanes * l->depth ? 1.5 : 1;
    return (reads * inputs + 1) * (reduce_seconds(&p->base, l, parts) - LAUNCH_SECONDS) +
           LAUNCH_SECONDS * (parts > 1 ? 2 : 1);
}

static void propose(const problem *base, proposals *out) {
    const softmax_problem *p = as_softmax(base);
    reduce_layout whole = layout_of(p, false), cut = layout_of(p, true);
    offer(out, &(config){1}, sizeof(config), seconds_of(p, &whole, 1), 0, "parts=1");
    /* Each part reads the summaries of all, which must be little beside its own terms. */
    double row_bytes = (double)cut.summed.count * cut.pack_bytes / reduce_sums(&cut);
    i64 parts = min_of(reduce_parts(base, &cut, BLOCKS_PER_UNIT), (i64)sqrt(row_bytes / 2 / sizeof(row_summary)));
    if (parts < 2) return;
    offer(out, &(config){parts}, sizeof(config), seconds_of(p, &cut, parts),
          (size_t)(parts * cut.kept.count * reduce_sums(&cut)) * sizeof(row_summary), "parts=%d", (int)parts);
}

static kiln_status build_stage(const softmax_problem *p, state *s, int stage, const kernel **k) {
    reduce_layout l = layout_of(p, s->args.parts > 1);
    kernel_prefix prefix = {0};
    s->args.grid = reduce_grid_of(&p->walk, &l, s->args.parts, &prefix);
    int threads = reduce_threads(&l);
    s->shape = (launch_shape){l.groups * s->args.parts, threads, threads * reduce_sums(&l) * (int)sizeof(float)};
    prefix_type(&prefix, "elem", p->walk.type[SOFTMAX_OUT]);
    PREFIX_CONSTS(&prefix, {"LOG", p->log}, {"BACKWARD", p->backward}, {"STAGE", stage});
    return kernel_get(p->base.device, "ops/softmax/gpu.cu", "softmax", &prefix, k);
}

static kiln_status build(kiln_plan *plan) {
    const softmax_problem *p = as_softmax(plan->problem);
    state *s = plan->state;
    s->args.parts = ((const config *)plan->candidate.config)->parts;
    if (s->args.parts == 1) return build_stage(p, s, STAGE_WHOLE, &s->write);
    TRY(build_stage(p, s, STAGE_GATHER, &s->gather));
    return build_stage(p, s, STAGE_SPREAD, &s->write);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const state *s = plan->state;
    softmax_args args = s->args;
    args.out = c->data[SOFTMAX_OUT], args.in = c->data[SOFTMAX_IN], args.dy = c->data[SOFTMAX_DY];
    args.partials = (row_summary *)c->workspace, args.alpha = c->alpha, args.beta = c->beta;
    if (s->gather) TRY(kernel_launch(s->gather, s->shape, &args, c->stream));
    return kernel_launch(s->write, s->shape, &args, c->stream);
}

const solver softmax_gpu = {.name = "softmax.gpu",
                            .family = &softmax_family,
                            .kind = DEVICE_GPU,
                            .propose = propose,
                            .state_size = sizeof(state),
                            .build = build,
                            .run = run};
