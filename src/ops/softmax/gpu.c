/* Softmax on a GPU. The kernels are in gpu.cu and, for rows that follow each other, gpu_rows.cu. */
#include "blocks/gpu/reduce_grid.h"
#include "ops/softmax/gpu_args.h"
#include "ops/softmax/softmax.h"

#include <math.h>

/* A thread of the largest block has registers to hold this many floats. If a row lies along several axes, each pack
 * needs an address of its own as well, and there is room for fewer. */
enum { HELD_FLOATS = 32, SCATTERED_PACKS = 8, BLOCKS_PER_UNIT = 4 };

typedef struct {
    i64 parts;
    int widest;       /* of a pack */
    int staged_terms; /* for each lane of gpu_rows.cu; 0 for gpu.cu */
} config;

typedef struct {
    const kernel *gather, *write;
    launch_shape shape;
    softmax_args args;
} state;

static reduce_layout layout_of(const softmax_problem *p, config c) {
    int operands = p->walk.operands - 1, batch = HELD_FLOATS / (operands - 1);
    if (c.staged_terms) return reduce_rows_for(&p->base, &p->walk, operands, operands - 1, c.staged_terms);
    reduce_needs needs = {operands, c.widest, batch, batch, REDUCE_MOST_THREADS, c.parts > 1, .holds = true};
    reduce_layout l = reduce_layout_for(&p->base, &p->walk, needs);
    if (l.summed_rank <= 1) return l;
    needs.deepest = SCATTERED_PACKS / (operands - 1);
    return reduce_layout_for(&p->base, &p->walk, needs);
}

static double seconds_of(const softmax_problem *p, const reduce_layout *l, i64 parts) {
    int inputs = p->backward ? 2 : 1;
    double reads = parts > 1 ? 2 : l->summed.count > l->term_lanes * l->depth ? 1.5 : 1;
    return (reads * inputs + 1) * (reduce_seconds(&p->base, l, parts) - LAUNCH_SECONDS) +
           LAUNCH_SECONDS * (parts > 1 ? 2 : 1);
}

/* Staging pays where packs would be narrow, or where it fits several blocks in a unit and gpu.cu only one. */
static void propose_staged(const softmax_problem *p, const reduce_layout *whole, proposals *out) {
    for (i64 terms = HELD_FLOATS, team = 0; terms >= HELD_FLOATS / 2; terms /= 2) {
        config c = {1, 0, (int)terms};
        reduce_layout l = layout_of(p, c);
        if (!l.staged || l.term_lanes == team) return;
        bool pays = whole->pack_bytes < 8 ||
                    (reduce_threads(whole) == REDUCE_MOST_THREADS && l.term_lanes < REDUCE_MOST_THREADS);
        double factor = (pays ? 0.7 : 1.2) * (team ? 1.1 : 1);
        offer(out, &c, sizeof c, factor * seconds_of(p, whole, 1), 0, "staged team=%d", (int)(team = l.term_lanes));
    }
}

static void propose(const problem *base, proposals *out) {
    const softmax_problem *p = as_softmax(base);
    /* A pack along a kept axis has a row for each element, and each row costs registers and a join of its own. */
    int widest = axis_is_summed(&p->walk, 0) ? 8 : 2;
    reduce_layout whole = layout_of(p, (config){1, widest}), cut = layout_of(p, (config){2, widest});
    offer(out, &(config){1, widest}, sizeof(config), seconds_of(p, &whole, 1), 0, "parts=1");
    propose_staged(p, &whole, out);
    /* Each part reads the summaries of all, which must be little beside its own terms. */
    double row_bytes = (double)cut.summed.count * cut.pack_bytes / reduce_sums(&cut);
    i64 parts = min_of(reduce_parts(base, &cut, BLOCKS_PER_UNIT), (i64)sqrt(row_bytes / 2 / sizeof(row_summary)));
    if (parts < 2) return;
    offer(out, &(config){parts, widest}, sizeof(config), seconds_of(p, &cut, parts),
          (size_t)(parts * cut.kept.count * reduce_sums(&cut)) * sizeof(row_summary), "parts=%d", (int)parts);
}

static kiln_status build_stage(const softmax_problem *p, config c, state *s, int stage, const kernel **k) {
    reduce_layout l = layout_of(p, c);
    kernel_prefix prefix = {0};
    s->args = (softmax_args){.grid = reduce_grid_of(&p->walk, &l, c.parts, &prefix), .parts = c.parts};
    s->shape = reduce_launch_shape(&l, c.parts, sizeof(float));
    prefix_type(&prefix, "elem", p->walk.type[SOFTMAX_OUT]);
    PREFIX_CONSTS(&prefix, {"LOG", p->log}, {"BACKWARD", p->backward}, {"STAGE", stage});
    return kernel_get(p->base.device, l.staged ? "ops/softmax/gpu_rows.cu" : "ops/softmax/gpu.cu", "softmax", &prefix,
                      k);
}

static kiln_status build(kiln_plan *plan) {
    const softmax_problem *p = as_softmax(plan->problem);
    state *s = plan->state;
    config c = *(const config *)plan->candidate.config;
    if (c.parts == 1) return build_stage(p, c, s, STAGE_WHOLE, &s->write);
    TRY(build_stage(p, c, s, STAGE_GATHER, &s->gather));
    return build_stage(p, c, s, STAGE_SPREAD, &s->write);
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
