/* Sums over any axes.
 *
 * Tile:  a block has some places along the kept axes and one part of the terms. Its threads form a grid of the two,
 *        with neighbours along whichever is innermost in the input. A thread loads packs of WIDTH elements.
 * Flow:  each thread adds its terms, DEPTH loads at a time; a tree in shared memory adds the threads.
 * Why:   the order is fixed and needs no atomics. A thread's f32 sums move into double every few dozen terms, so the
 *        error does not grow with their number. Loads past the end repeat the last term instead of branching. */
#include "blocks/gpu/common.cuh"
#include "blocks/gpu/reduce_args.h"

enum { SUMS = INNER_SUMMED ? 1 : WIDTH, BATCHES_IN_F32 = 8 };

DEVICE index_t offset_of(index_t index, const divisor *size, const i64 *stride, int rank) {
    index_t offset = 0;
    UNROLL
    for (int i = 0; i < rank; i++) offset += (i < rank - 1 ? take_digit(index, size[i]) : index) * (index_t)stride[i];
    return offset;
}

DEVICE void add_batch(float *sums, const in_elem *in, const reduce_axes &axes, index_t term, index_t end, int step) {
    float packs[DEPTH][WIDTH];
    UNROLL
    for (int i = 0; i < DEPTH; i++)
        load_f32(packs[i], in + offset_of(MIN(term + i * step, end - 1), axes.size, axes.in_stride, SUMMED_RANK),
                 WIDTH);
    UNROLL
    for (int i = 0; i < DEPTH; i++) {
        UNROLL
        for (int j = SUMS; j < WIDTH; j++) packs[i][0] += packs[i][j];
        UNROLL
        for (int j = 0; j < SUMS; j++) sums[j] += term + i * step < end ? packs[i][j] : 0;
    }
}

DEVICE void add_terms(double *totals, const in_elem *in, const reduce_axes &axes, index_t term, index_t end, int step) {
    while (term < end) {
        float sums[SUMS] = {};
        NO_UNROLL
        for (int i = 0; i < BATCHES_IN_F32 && term < end; i++, term += DEPTH * step)
            add_batch(sums, in, axes, term, end, step);
        UNROLL
        for (int j = 0; j < SUMS; j++) totals[j] += sums[j];
    }
}

DEVICE void write_sum(const reduce_args &args, index_t part, index_t kept, int j, float sum) {
    if (args.partials) {
        args.partials[(part * args.kept.count + kept) * SUMS + j] = sum;
        return;
    }
    out_elem *out =
        (out_elem *)args.out + offset_of(kept, args.kept.size, args.kept.out_stride, KEPT_RANK) + j * args.pack_stride;
    set_f32(*out, args.alpha * sum + (args.beta != 0 ? args.beta * to_f32(*out) : 0));
}

KERNEL(reduce, reduce_args, REDUCE_MOST_THREADS, 1) {
    int term_lanes = 1 << args.term_shift, kept_lanes = 1 << args.kept_shift, threads = term_lanes * kept_lanes;
    int term_lane = INNER_SUMMED ? thread_id() & (term_lanes - 1) : thread_id() >> args.kept_shift;
    int kept_lane = INNER_SUMMED ? thread_id() >> args.term_shift : thread_id() & (kept_lanes - 1);
    index_t part = block_id(), kept = take_digit(part, args.groups) * kept_lanes + kept_lane;
    index_t first = part * (index_t)args.part_terms;
    index_t end = first + MIN((index_t)args.part_terms, (index_t)args.summed.count - first);
    bool real = kept < args.kept.count;

    double totals[SUMS] = {};
    if (real) {
        const in_elem *in = (const in_elem *)args.in + offset_of(kept, args.kept.size, args.kept.in_stride, KEPT_RANK);
        add_terms(totals, in, args.summed, first + term_lane, end, term_lanes);
    }
    float *mine = (float *)shared_memory() + thread_id();
    UNROLL
    for (int j = 0; j < SUMS; j++) mine[j * threads] = (float)totals[j];
    for (int half = term_lanes / 2; half; half /= 2) {
        block_barrier();
        if (term_lane >= half) continue;
        UNROLL
        for (int j = 0; j < SUMS; j++) mine[j * threads] += mine[j * threads + half * (INNER_SUMMED ? 1 : kept_lanes)];
    }
    if (!real || term_lane) return;
    UNROLL
    for (int j = 0; j < SUMS; j++) write_sum(args, part, kept, j, mine[j * threads]);
}
