/* Reductions over any axes, for one TERM and JOIN.
 *
 * Tile:  a grid of kept places and terms (reduce_grid.h). A thread loads packs of WIDTH elements.
 * Flow:  each thread joins its terms, DEPTH loads at a time, and then the threads join theirs. The SECOND_PASS reads
 *        the tallies that the parts of the first have left.
 * Why:   the order is fixed and needs no atomics. A thread's f32 sums move into double every few dozen terms, so the
 *        error does not grow with their number. Loads past the end repeat the last term instead of branching. */
#include "blocks/gpu/reduce_args.h"
#include "blocks/gpu/reduce_join.cuh"

enum { IN, OUT, POSITION, INDEX };
enum { BATCHES_IN_F32 = 8 };

DEVICE tally no_terms() { return LOCATES ? 0 : (tally)join_identity(JOIN); }

DEVICE void load_terms(tally *terms, const reduce_args &args, const in_elem *in, index_t term) {
    in += term_offset(args.grid, IN, term);
#if SECOND_PASS
    UNROLL
    for (int j = 0; j < WIDTH; j++) terms[j] = ((const tally *)in)[j];
#else
    float x[WIDTH];
    load_f32(x, in, WIDTH);
    UNROLL
    for (int j = 0; j < WIDTH; j++) {
        float t = TERM == TERM_NEGATED  ? -x[j]
                  : TERM == TERM_ABS    ? fabsf(x[j])
                  : TERM == TERM_SQUARE ? x[j] * x[j]
                                        : x[j];
        u32 position =
            (u32)term_offset(args.grid, POSITION, term) + (INNER_SUMMED ? j * args.pack_stride[POSITION] : 0);
        if (LOCATES) terms[j] = key_of(JOIN, t, position);
        else terms[j] = t;
    }
#endif
}

DEVICE void join_batch(tally *tallies, const reduce_args &args, const in_elem *in, const reduce_place &p) {
    tally packs[DEPTH][WIDTH];
    UNROLL
    for (int i = 0; i < DEPTH; i++) load_terms(packs[i], args, in, MIN(p.term + i * p.term_lanes, p.end - 1));
    UNROLL
    for (int i = 0; i < DEPTH; i++) {
        bool counts = JOIN >= JOIN_LARGEST || p.term + i * p.term_lanes < p.end;
        UNROLL
        for (int j = SUMS; j < WIDTH; j++) packs[i][0] = joined(JOIN, packs[i][0], packs[i][j]);
        UNROLL
        for (int j = 0; j < SUMS; j++) tallies[j] = joined(JOIN, tallies[j], counts ? packs[i][j] : no_terms());
    }
}

DEVICE void join_terms(tally *tallies, const reduce_args &args, reduce_place p) {
    const in_elem *in = (const in_elem *)args.in + kept_offset(args.grid, IN, p.kept);
    double totals[SUMS] = {};
    while (p.term < p.end) {
        NO_UNROLL
        for (int i = 0; i < BATCHES_IN_F32 && p.term < p.end; i++, p.term += DEPTH * p.term_lanes)
            join_batch(tallies, args, in, p);
        UNROLL
        for (int j = 0; j < SUMS && JOIN == JOIN_SUM && p.term < p.end; j++) totals[j] += tallies[j], tallies[j] = 0;
    }
    UNROLL
    for (int j = 0; j < SUMS && JOIN == JOIN_SUM; j++) tallies[j] += (float)totals[j];
}

DEVICE void write_result(const reduce_args &args, const reduce_place &p, int j, tally t) {
    if (args.partials) {
        ((tally *)args.partials)[(p.part * args.grid.kept.count + p.kept) * SUMS + j] = t;
        return;
    }
#if LOCATES
    ((index_elem *)args.indices)[kept_offset(args.grid, INDEX, p.kept) + j * args.pack_stride[INDEX]] = key_position(t);
    float value = key_term(t);
#else
    float value = TERM == TERM_SQUARE ? sqrtf(t) : t;
#endif
    out_elem *out = (out_elem *)args.out + kept_offset(args.grid, OUT, p.kept) + j * args.pack_stride[OUT];
    set_f32(*out, args.alpha * value + (args.beta != 0 ? args.beta * to_f32(*out) : 0));
}

KERNEL(reduce, reduce_args, REDUCE_MOST_THREADS, 1) {
    reduce_place p = reduce_place_of(args.grid, block_id());
    tally tallies[SUMS];
    UNROLL
    for (int j = 0; j < SUMS; j++) tallies[j] = no_terms();
    if (p.real) join_terms(tallies, args, p);
    join_lanes(p, JOIN, tallies);
    if (!p.real || p.term_lane) return;
    UNROLL
    for (int j = 0; j < SUMS; j++) write_result(args, p, j, tallies[j]);
}
