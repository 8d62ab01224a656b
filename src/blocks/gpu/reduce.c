#include "blocks/gpu/reduce.h"

#include <math.h>

_Static_assert((int)REDUCE_AXES == KILN_MAX_RANK, "reduce_args must hold any walk");

enum { USUAL_THREADS = 256, BLOCKS_PER_UNIT = 8, SECTOR_BYTES = 32 };
static const double MEMORY_LATENCY = 0.8e-6;

typedef struct {
    i64 parts;
} config;

/* How one pass is laid over threads. */
typedef struct {
    bool inner_summed;
    int width, pack_bytes, depth, kept_rank, summed_rank;
    reduce_axes kept, summed;
    i64 kept_lanes, term_lanes, groups;
} layout;

static void sort_axes(layout *l, const walk *w) {
    l->kept.count = l->summed.count = 1;
    for (int i = 0; i < w->rank; i++) {
        const walk_axis *a = &w->axis[i];
        reduce_axes *to = axis_is_summed(a) ? &l->summed : &l->kept;
        int at = axis_is_summed(a) ? l->summed_rank++ : l->kept_rank++, unit = i ? 1 : l->width;
        to->count *= a->size / unit;
        to->size[at] = divisor_of(a->size / unit);
        to->in_stride[at] = a->stride[REDUCE_IN] * unit;
        to->out_stride[at] = a->stride[REDUCE_OUT] * unit;
    }
}

/* A wave's worth of lanes goes along the innermost axis, and no more lanes share the terms than can have a batch. */
static void share_lanes(layout *l, i64 threads, i64 most_inner) {
    i64 inner = min_of(most_inner, power_of_two_above(l->inner_summed ? l->summed.count : l->kept.count));
    i64 useful = power_of_two_above(ceil_div(l->summed.count, l->depth));
    l->term_lanes = l->inner_summed ? min_of(threads, max_of(useful, inner)) : min_of(threads / inner, useful);
    l->kept_lanes = threads / l->term_lanes;
    l->groups = ceil_div(l->kept.count, l->kept_lanes);
}

/* Without parts, the only ways to more loads in flight are larger blocks and narrower columns. */
static layout layout_of(const problem *p, const walk *w, bool in_parts) {
    layout l = {.inner_summed = axis_is_summed(&w->axis[0]), .width = widest_access(p, w->type[REDUCE_IN])};
    while (!walk_has_runs(w, REDUCE_IN, 0, l.width)) l.width /= 2;
    l.pack_bytes = l.width * type_bytes(w->type[REDUCE_IN]);
    l.depth = l.pack_bytes == 16 ? 4 : 8;
    sort_axes(&l, w);
    share_lanes(&l, USUAL_THREADS, p->device->gpu.wave);
    if (in_parts || l.groups >= (i64)2 * p->device->units) return l;
    for (int inner = p->device->gpu.wave; inner * l.pack_bytes >= SECTOR_BYTES; inner /= 2) {
        share_lanes(&l, REDUCE_MOST_THREADS, inner);
        if (l.inner_summed || 2 * l.groups > p->device->units) break;
    }
    return l;
}

static double pass_seconds(const problem *p, const layout *l, i64 parts) {
    double blocks = (double)(l->groups * parts), in_flight = (double)(l->kept_lanes * l->term_lanes * l->depth);
    double rate = fmin(p->device->gpu.memory_rate * fmin(1, 2 * blocks / p->device->units),
                       blocks * in_flight * l->pack_bytes / MEMORY_LATENCY);
    return LAUNCH_SECONDS + (double)(l->kept.count * l->summed.count) * l->pack_bytes / rate;
}

void reduce_propose(const problem *p, const walk *w, proposals *out) {
    layout whole = layout_of(p, w, false), cut = layout_of(p, w, true);
    offer(out, &(config){1}, sizeof(config), pass_seconds(p, &whole, 1), 0, "parts=1");
    i64 batches = cut.summed.count / (cut.term_lanes * cut.depth);
    i64 parts = min_of((i64)BLOCKS_PER_UNIT * p->device->units / cut.groups, batches / 2);
    if (parts < 2) return;
    i64 outputs = cut.kept.count * (cut.inner_summed ? 1 : cut.width);
    offer(out, &(config){parts}, sizeof(config), pass_seconds(p, &cut, parts) + LAUNCH_SECONDS,
          (size_t)(parts * outputs) * sizeof(float), "parts=%d", (int)parts);
}

static kiln_status build_pass(const problem *p, const walk *w, i64 parts, reduce_pass *pass) {
    layout l = layout_of(p, w, parts > 1);
    pass->args = (reduce_args){.kept = l.kept,
                               .summed = l.summed,
                               .groups = divisor_of(l.groups),
                               .part_terms = ceil_div(l.summed.count, parts),
                               .pack_stride = w->axis[0].stride[REDUCE_OUT],
                               .kept_shift = __builtin_ctzll((u64)l.kept_lanes),
                               .term_shift = __builtin_ctzll((u64)l.term_lanes)};
    int threads = (int)(l.kept_lanes * l.term_lanes), sums = l.inner_summed ? 1 : l.width;
    pass->shape = (launch_shape){l.groups * parts, threads, threads * sums * (int)sizeof(float)};
    kernel_prefix prefix = {0};
    prefix_type(&prefix, "in_elem", w->type[REDUCE_IN]);
    prefix_type(&prefix, "out_elem", w->type[REDUCE_OUT]);
    prefix_index(&prefix, walk_reach(w) > NARROW_INDEX_LIMIT);
    prefix_const(&prefix, "INNER_SUMMED", l.inner_summed);
    prefix_const(&prefix, "KEPT_RANK", l.kept_rank);
    prefix_const(&prefix, "SUMMED_RANK", l.summed_rank);
    prefix_const(&prefix, "WIDTH", l.width);
    prefix_const(&prefix, "DEPTH", l.depth);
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
