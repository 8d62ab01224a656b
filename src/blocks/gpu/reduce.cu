/* Sums over any axes.
 *
 * Tile:  a grid of kept places and terms (reduce_grid.h). A thread loads packs of WIDTH elements.
 * Flow:  each thread adds its terms, DEPTH loads at a time; a tree in shared memory adds the threads.
 * Why:   the order is fixed and needs no atomics. A thread's f32 sums move into double every few dozen terms, so the
 *        error does not grow with their number. Loads past the end repeat the last term instead of branching. */
#include "blocks/gpu/reduce_args.h"
#include "blocks/gpu/reduce_grid.cuh"

enum { IN, OUT };
enum { BATCHES_IN_F32 = 8 };

DEVICE void add_batch(float *sums, const in_elem *in, const reduce_grid &grid, index_t term, index_t end, int step) {
    float packs[DEPTH][WIDTH];
    UNROLL
    for (int i = 0; i < DEPTH; i++)
        load_f32(packs[i], in + term_offset(grid, IN, MIN(term + i * step, end - 1)), WIDTH);
    UNROLL
    for (int i = 0; i < DEPTH; i++) {
        UNROLL
        for (int j = SUMS; j < WIDTH; j++) packs[i][0] += packs[i][j];
        UNROLL
        for (int j = 0; j < SUMS; j++) sums[j] += term + i * step < end ? packs[i][j] : 0;
    }
}

DEVICE void add_terms(double *totals, const in_elem *in, const reduce_grid &grid, index_t term, index_t end, int step) {
    while (term < end) {
        float sums[SUMS] = {};
        NO_UNROLL
        for (int i = 0; i < BATCHES_IN_F32 && term < end; i++, term += DEPTH * step)
            add_batch(sums, in, grid, term, end, step);
        UNROLL
        for (int j = 0; j < SUMS; j++) totals[j] += sums[j];
    }
}

DEVICE void write_sum(const reduce_args &args, index_t part, index_t kept, int j, float sum) {
    if (args.partials) {
        args.partials[(part * args.grid.kept.count + kept) * SUMS + j] = sum;
        return;
    }
    out_elem *out = (out_elem *)args.out + kept_offset(args.grid, OUT, kept) + j * args.pack_stride;
    set_f32(*out, args.alpha * sum + (args.beta != 0 ? args.beta * to_f32(*out) : 0));
}

KERNEL(reduce, reduce_args, REDUCE_MOST_THREADS, 1) {
    reduce_place p = reduce_place_of(args.grid, block_id());
    int threads = p.term_lanes * p.kept_lanes;
    double totals[SUMS] = {};
    if (p.real) {
        const in_elem *in = (const in_elem *)args.in + kept_offset(args.grid, IN, p.kept);
        add_terms(totals, in, args.grid, p.term, p.end, p.term_lanes);
    }
    float *mine = (float *)shared_memory() + thread_id();
    UNROLL
    for (int j = 0; j < SUMS; j++) mine[j * threads] = (float)totals[j];
    for (int half = p.term_lanes / 2; half; half /= 2) {
        block_barrier();
        if (p.term_lane >= half) continue;
        UNROLL
        for (int j = 0; j < SUMS; j++) mine[j * threads] += mine[j * threads + half * p.lane_step];
    }
    if (!p.real || p.term_lane) return;
    UNROLL
    for (int j = 0; j < SUMS; j++) write_sum(args, p.part, p.kept, j, mine[j * threads]);
}
