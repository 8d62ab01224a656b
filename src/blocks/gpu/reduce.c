#include "blocks/gpu/reduce.h"

#include "blocks/gpu/reduce_grid.h"

enum { BLOCKS_PER_UNIT = 8, WIDEST_PACK = 16 };

typedef struct {
    i64 parts;
} config;

static reduce_layout layout_of(const problem *p, const walk *w, bool in_parts) {
    return reduce_layout_of(p, w, in_parts, WIDEST_PACK, REDUCE_MOST_THREADS);
}

void reduce_propose(const problem *p, const walk *w, proposals *out) {
    reduce_layout whole = layout_of(p, w, false), cut = layout_of(p, w, true);
    offer(out, &(config){1}, sizeof(config), reduce_seconds(p, &whole, 1), 0, "parts=1");
    i64 parts = reduce_parts(p, &cut, BLOCKS_PER_UNIT);
    if (parts < 2) return;
    i64 outputs = cut.kept.count * (cut.inner_summed ? 1 : cut.width);
    offer(out, &(config){parts}, sizeof(config), reduce_seconds(p, &cut, parts) + LAUNCH_SECONDS,
          (size_t)(parts * outputs) * sizeof(float), "parts=%d", (int)parts);
}

static kiln_status build_pass(const problem *p, const walk *w, i64 parts, reduce_pass *pass) {
    reduce_layout l = layout_of(p, w, parts > 1);
    kernel_prefix prefix = {0};
    pass->args =
        (reduce_args){.grid = reduce_grid_of(w, &l, parts, &prefix), .pack_stride = w->axis[0].stride[REDUCE_OUT]};
    int threads = reduce_threads(&l), sums = l.inner_summed ? 1 : l.width;
    pass->shape = (launch_shape){l.groups * parts, threads, threads * sums * (int)sizeof(float)};
    prefix_type(&prefix, "in_elem", w->type[REDUCE_IN]);
    prefix_type(&prefix, "out_elem", w->type[REDUCE_OUT]);
    return kernel_get(p->device, "blocks/gpu/reduce.cu", "reduce", &prefix, &pass->kernel);
}

/* From the workspace, which is a dense row of sums for each part, to the output. */
static walk walk_of_partials(const walk *w, i64 parts) {
    walk partials = {.operands = 2, .type = {KILN_F32, w->type[REDUCE_OUT]}};
    i64 outputs = 1;
    for (const walk_axis *a = w->axis; a < w->axis + w->rank; a++) {
        if (axis_is_summed(a)) continue;
        partials.axis[partials.rank++] = (walk_axis){a->size, {outputs, a->stride[REDUCE_OUT]}};
        outputs *= a->size;
    }
    partials.axis[partials.rank++] = (walk_axis){parts, {outputs, 0}};
    return partials;
}

kiln_status reduce_build(kiln_plan *plan, const walk *w) {
    reduce_state *s = plan->state;
    i64 parts = ((const config *)plan->candidate.config)->parts;
    TRY(build_pass(plan->problem, w, parts, &s->first));
    if (parts == 1) return KILN_OK;
    walk partials = walk_of_partials(w, parts);
    return build_pass(plan->problem, &partials, 1, &s->second);
}

static kiln_status launch_pass(const reduce_pass *pass, const void *in, void *partials, const call *c) {
    reduce_args args = pass->args;
    args.in = in, args.out = c->data[REDUCE_OUT], args.partials = partials;
    args.alpha = c->alpha, args.beta = c->beta;
    return kernel_launch(pass->kernel, pass->shape, &args, c->stream);
}

kiln_status reduce_launch(const kiln_plan *plan, const call *c) {
    const reduce_state *s = plan->state;
    if (!s->second.kernel) return launch_pass(&s->first, c->data[REDUCE_IN], NULL, c);
    TRY(launch_pass(&s->first, c->data[REDUCE_IN], c->workspace, c));
    return launch_pass(&s->second, c->workspace, NULL, c);
}
