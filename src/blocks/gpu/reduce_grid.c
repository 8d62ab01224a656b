#include "blocks/gpu/reduce_grid.h"

#include <math.h>

_Static_assert((int)REDUCE_AXES == KILN_MAX_RANK && (int)REDUCE_OPERANDS == WALK_OPERANDS, "a grid must hold any walk");

enum { USUAL_THREADS = 256, SECTOR_BYTES = 32, SHORT_RUN_BYTES = 64, THREADS_PER_UNIT = 1024 };
enum { STAGED_BYTES = 24576, MOST_HELD = 32 };
static const double MEMORY_LATENCY = 0.8e-6;

static void sort_axes(reduce_layout *l, const walk *w) {
    l->kept.count = l->summed.count = 1;
    for (int i = 0; i < w->rank; i++) {
        const walk_axis *a = &w->axis[i];
        reduce_axes *to = axis_is_summed(w, i) ? &l->summed : &l->kept;
        int at = axis_is_summed(w, i) ? l->summed_rank++ : l->kept_rank++, unit = i ? 1 : l->width;
        to->count *= a->size / unit;
        to->size[at] = divisor_of(a->size / unit);
        for (int k = 0; k < w->operands; k++) to->stride[k][at] = a->stride[k] * unit;
    }
}

/* `run` lanes go along the innermost axis if it is that long. No more share the terms than can each have a batch. */
static reduce_layout share_lanes(reduce_layout l, i64 least_threads, i64 most_threads, i64 run) {
    i64 inner = min_of(run, power_of_two_above(l.inner_summed ? l.summed.count : l.kept.count));
    i64 useful = power_of_two_above(ceil_div(l.summed.count, l.depth));
    l.term_lanes = l.inner_summed ? min_of(most_threads, max_of(useful, inner)) : min_of(most_threads / inner, useful);
    l.kept_lanes = max_of(least_threads / l.term_lanes, l.inner_summed ? 1 : inner);
    l.groups = ceil_div(l.kept.count, l.kept_lanes);
    /* A thread's few batches are made even. With narrow packs that would make too many kernels. */
    i64 terms = max_of(ceil_div(l.summed.count, l.term_lanes), 1), batches = ceil_div(terms, l.depth);
    l.depth =
        (int)(l.width > 1 && batches <= 3 ? ceil_div(terms, batches) : min_of(l.depth, power_of_two_above(terms)));
    return l;
}

reduce_layout reduce_layout_for(const problem *p, const walk *w, reduce_needs needs) {
    int widest = (int)min_of(needs.widest, widest_access(p, w->type[0]));
    reduce_layout bare = {.inner_summed = axis_is_summed(w, 0), .width = walk_run_width(w, needs.packed, widest)};
    bare.pack_bytes = bare.width * type_bytes(w->type[0]);
    bare.depth = (int)min_of(needs.deepest, needs.batch / bare.width);
    sort_axes(&bare, w);
    int run = bare.inner_summed || needs.holds ? SHORT_RUN_BYTES / bare.pack_bytes : p->device->gpu.wave;
    /* Where columns alone fill the GPU, sharing their terms would only add the cost of joining them. */
    if (!bare.inner_summed && !needs.holds && bare.kept.count >= (i64)THREADS_PER_UNIT * p->device->units)
        return share_lanes(bare, USUAL_THREADS, USUAL_THREADS, USUAL_THREADS);
    /* A shorter run that still fills whole sectors is better than lanes with no column. */
    while (!bare.inner_summed && run * bare.pack_bytes > SECTOR_BYTES && bare.kept.count > run / 2 &&
           8 * round_up(bare.kept.count, run) > 9 * bare.kept.count &&
           bare.kept.count * bare.pack_bytes % SECTOR_BYTES == 0)
        run /= 2;
    bool grows = needs.holds && !needs.in_parts;
    reduce_layout l = share_lanes(bare, USUAL_THREADS, grows ? needs.most_threads : USUAL_THREADS, run);
    if (needs.in_parts || l.groups >= (i64)2 * p->device->units) return l;
    /* Without parts, the only ways to more loads in flight are larger blocks and narrower columns. */
    for (; run && run * l.pack_bytes >= SECTOR_BYTES; run /= 2) {
        l = share_lanes(bare, USUAL_THREADS, needs.most_threads, run);
        if (l.inner_summed || 2 * l.groups > p->device->units) break;
    }
    return l;
}

reduce_layout reduce_rows_for(const problem *p, const walk *w, int operands, int staged, int terms) {
    reduce_layout l = {.inner_summed = true, .width = 1, .pack_bytes = type_bytes(w->type[0])};
    sort_axes(&l, w);
    i64 length = l.summed.count, row_bytes = length * l.pack_bytes;
    bool suits = axis_is_summed(w, 0) && l.summed_rank == 1 && length > 0 && !(p->flags & KILN_UNALIGNED);
    for (int k = 0; k < operands; k++) suits &= walk_is_dense(w, k);
    if (!suits || row_bytes > p->device->gpu.shared_bytes) return l;
    bool alone = 2 * staged * row_bytes > p->device->gpu.shared_bytes; /* a unit has room for only one block */
    l.term_lanes = min_of(power_of_two_above(ceil_div(length, terms)), REDUCE_MOST_THREADS / (alone ? 1 : 2));
    l.kept_lanes = max_of(USUAL_THREADS / l.term_lanes, 1);
    i64 rounds = min_of(STAGED_BYTES / (staged * l.kept_lanes * row_bytes),
                        l.kept.count / (4 * l.kept_lanes * p->device->units));
    l.staged_rows = (int)(l.kept_lanes * max_of(rounds, 1));
    l.groups = ceil_div(l.kept.count, l.staged_rows);
    l.room_bytes = (int)round_up(l.staged_rows * row_bytes + 16, 16);
    l.depth = length > MOST_HELD * l.term_lanes ? 0 : (int)round_up(ceil_div(length, l.term_lanes), 2);
    l.staged = staged;
    if (reduce_launch_shape(&l, 1, 0).shared_bytes > p->device->gpu.shared_bytes) l.staged = 0;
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
    if (l->staged) PREFIX_CONSTS(prefix, {"TEAM", l->term_lanes}, {"THREADS", reduce_threads(l)});
    return (reduce_grid){.kept = l->kept,
                         .summed = l->summed,
                         .groups = divisor_of(l->groups),
                         .part_terms = ceil_div(l->summed.count, parts),
                         .kept_shift = __builtin_ctzll((u64)l->kept_lanes),
                         .term_shift = __builtin_ctzll((u64)l->term_lanes),
                         .staged_rows = l->staged_rows,
                         .room_bytes = l->room_bytes};
}

launch_shape reduce_launch_shape(const reduce_layout *l, i64 parts, int tally_bytes) {
    int threads = reduce_threads(l), each = l->staged ? (int)sizeof(u64) : reduce_sums(l) * tally_bytes;
    return (launch_shape){l->groups * parts, threads, threads * each + l->staged * l->room_bytes};
}
