#include "blocks/gpu/reduce_grid.h"

#include <math.h>

_Static_assert((int)REDUCE_AXES == KILN_MAX_RANK && (int)REDUCE_OPERANDS == WALK_OPERANDS, "a grid must hold any walk");

enum { USUAL_THREADS = 256, SECTOR_BYTES = 32 };
static const double MEMORY_LATENCY = 0.8e-6;

static bool is_summed(const walk *w, int axis) { return !w->axis[axis].stride[w->operands - 1]; }

static void sort_axes(reduce_layout *l, const walk *w) {
    l->kept.count = l->summed.count = 1;
    for (int i = 0; i < w->rank; i++) {
        const walk_axis *a = &w->axis[i];
        reduce_axes *to = is_summed(w, i) ? &l->summed : &l->kept;
        int at = is_summed(w, i) ? l->summed_rank++ : l->kept_rank++, unit = i ? 1 : l->width;
        to->count *= a->size / unit;
        to->size[at] = divisor_of(a->size / unit);
        for (int k = 0; k < w->operands; k++) to->stride[k][at] = a->stride[k] * unit;
    }
}

/* A wave's worth of lanes goes along the innermost axis, and no more lanes share the terms than can have a batch. */
static void share_lanes(reduce_layout *l, i64 threads, i64 most_inner) {
    i64 inner = min_of(most_inner, power_of_two_above(l->inner_summed ? l->summed.count : l->kept.count));
    i64 useful = power_of_two_above(ceil_div(l->summed.count, l->depth));
    l->term_lanes = l->inner_summed ? min_of(threads, max_of(useful, inner)) : min_of(threads / inner, useful);
    l->kept_lanes = threads / l->term_lanes;
    l->groups = ceil_div(l->kept.count, l->kept_lanes);
}

/* Without parts, the only ways to more loads in flight are larger blocks and narrower columns. */
reduce_layout reduce_layout_of(const problem *p, const walk *w, bool in_parts, int widest, int most_threads) {
    reduce_layout l = {.inner_summed = is_summed(w, 0), .width = (int)min_of(widest, widest_access(p, w->type[0]))};
    for (int k = 0; k < w->operands - 1; k++)
        while (!walk_has_runs(w, k, 0, l.width)) l.width /= 2;
    l.pack_bytes = l.width * type_bytes(w->type[0]);
    l.depth = l.pack_bytes == 16 ? 4 : 8;
    sort_axes(&l, w);
    share_lanes(&l, USUAL_THREADS, p->device->gpu.wave);
    if (in_parts || l.groups >= (i64)2 * p->device->units) return l;
    for (int inner = p->device->gpu.wave; inner * l.pack_bytes >= SECTOR_BYTES; inner /= 2) {
        share_lanes(&l, most_threads, inner);
        if (l.inner_summed || 2 * l.groups > p->device->units) break;
    }
    return l;
}

i64 reduce_parts(const problem *p, const reduce_layout *l, int blocks_per_unit) {
    i64 batches = l->summed.count / (l->term_lanes * l->depth);
    return min_of((i64)blocks_per_unit * p->device->units / l->groups, batches / 2);
}

double reduce_seconds(const problem *p, const reduce_layout *l, i64 parts) {
    double blocks = (double)(l->groups * parts), in_flight = reduce_threads(l) * l->depth;
    double rate = fmin(p->device->gpu.memory_rate * fmin(1, 2 * blocks / p->device->units),
                       blocks * in_flight * l->pack_bytes / MEMORY_LATENCY);
    return LAUNCH_SECONDS + (double)(l->kept.count * l->summed.count) * l->pack_bytes / rate;
}

reduce_grid reduce_grid_of(const walk *w, const reduce_layout *l, i64 parts, kernel_prefix *prefix) {
    prefix_index(prefix, walk_reach(w) > NARROW_INDEX_LIMIT);
    PREFIX_CONSTS(prefix, {"INNER_SUMMED", l->inner_summed}, {"KEPT_RANK", l->kept_rank},
                  {"SUMMED_RANK", l->summed_rank}, {"WIDTH", l->width}, {"DEPTH", l->depth});
    return (reduce_grid){.kept = l->kept,
                         .summed = l->summed,
                         .groups = divisor_of(l->groups),
                         .part_terms = ceil_div(l->summed.count, parts),
                         .kept_shift = __builtin_ctzll((u64)l->kept_lanes),
                         .term_shift = __builtin_ctzll((u64)l->term_lanes)};
}
