/* A thread's place in a reduction's grid (reduce_grid.h), and the offsets of its operands. */
#pragma once

#include "blocks/gpu/common.cuh"
#include "blocks/gpu/reduce_grid_args.h"

/* The results that a pack belongs to. */
enum { SUMS = INNER_SUMMED ? 1 : WIDTH };

struct reduce_place {
    int term_lane, term_lanes, kept_lane, kept_lanes;
    int lane_step; /* threads from one term lane to the next */
    index_t part, kept;
    index_t term, end; /* the thread has every term_lanes-th term from the first of these to before the second */
    bool real;         /* `kept` is not past the end */
};

DEVICE reduce_place reduce_place_of(const reduce_grid &g, index_t block) {
    reduce_place p = {0, 1 << g.term_shift, 0, 1 << g.kept_shift, INNER_SUMMED ? 1 : 1 << g.kept_shift, block};
    p.term_lane = INNER_SUMMED ? thread_id() & (p.term_lanes - 1) : thread_id() >> g.kept_shift;
    p.kept_lane = INNER_SUMMED ? thread_id() >> g.term_shift : thread_id() & (p.kept_lanes - 1);
    p.kept = take_digit(p.part, g.groups) * p.kept_lanes + p.kept_lane;
    index_t first = p.part * (index_t)g.part_terms;
    p.term = first + p.term_lane;
    p.end = first + MIN((index_t)g.part_terms, (index_t)g.summed.count - first);
    p.real = p.kept < g.kept.count;
    return p;
}

/* The first term of the last batch of a thread that has some. */
DEVICE index_t last_batch_of(const reduce_grid &g, const reduce_place &p) {
    const int depth = MAX(DEPTH, 1);
    return p.term + (((p.end - 1 - p.term) >> g.term_shift) / depth * depth << g.term_shift);
}

DEVICE index_t offset_along(const reduce_axes &axes, int rank, int k, index_t index) {
    index_t offset = 0;
    UNROLL
    for (int i = 0; i < rank; i++)
        offset += (i < rank - 1 ? take_digit(index, axes.size[i]) : index) * (index_t)axes.stride[k][i];
    return offset;
}

/* In the walk's k-th operand. An element's offset is the sum of the two. */
DEVICE index_t kept_offset(const reduce_grid &g, int k, index_t kept) {
    return offset_along(g.kept, KEPT_RANK, k, kept);
}
DEVICE index_t term_offset(const reduce_grid &g, int k, index_t term) {
    return offset_along(g.summed, SUMMED_RANK, k, term);
}
