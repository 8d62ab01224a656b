/* Reductions over any axes, for one TERM and JOIN.
 *
 * Tile:  a grid of kept places and terms (reduce_grid.h). A thread loads packs of WIDTH elements.
 * Flow:  each thread joins its terms, DEPTH loads at a time, and then the threads join theirs. The SECOND_PASS reads
 *        the tallies that the parts of the first have left.
 * Why:   the order is fixed and needs no atomics. A thread's f32 sums move into double every few dozen terms, so the
 *        error does not grow with their number. Loads past the end repeat the last term instead of branching. */
#include "blocks/gpu/reduce.cuh"

enum { BATCHES_IN_F32 = 8 };

DEVICE index_t term_at(const reduce_place &p, int i) { return MIN(p.term + i * p.term_lanes, p.end - 1); }

#if LOCATES && !SECOND_PASS

/* Positions rise along one axis, so they do through a whole batch if no other is summed. */
DEVICE void join_batch(tally *tallies, const reduce_args &args, const in_elem *in, const reduce_place &p) {
    const int run = WIDTH / SUMS, rising = SUMMED_RANK == 1 ? DEPTH : 1;
    float x[DEPTH][WIDTH];
    UNROLL
    for (int i = 0; i < DEPTH; i++) load_f32(x[i], in + term_offset(args.grid, IN, term_at(p, i)), WIDTH);
    UNROLL
    for (int first = 0; first < DEPTH; first += rising) {
        UNROLL
        for (int j = 0; j < SUMS; j++) {
            leader l = {term_of(x[first][j]), 0};
            UNROLL
            for (int at = 1; at < rising * run; at++) challenge(l, term_of(x[first + at / run][j + at % run]), at);
            u32 position = (u32)term_offset(args.grid, POSITION, term_at(p, first + (u32)l.at / run)) +
                           (u32)l.at % run * (u32)args.pack_stride[POSITION];
            tallies[j] = joined(JOIN, tallies[j], key_of(JOIN, l.term, position));
        }
    }
}

#else

DEVICE void load_terms(tally *terms, const in_elem *in) {
#if SECOND_PASS
    UNROLL
    for (int j = 0; j < WIDTH; j++) terms[j] = ((const tally *)in)[j];
#else
    load_f32(terms, in, WIDTH);
    UNROLL
    for (int j = 0; j < WIDTH; j++) terms[j] = term_of(terms[j]);
#endif
}

DEVICE void join_batch(tally *tallies, const reduce_args &args, const in_elem *in, const reduce_place &p) {
    tally packs[DEPTH][WIDTH];
    UNROLL
    for (int i = 0; i < DEPTH; i++) load_terms(packs[i], in + term_offset(args.grid, IN, term_at(p, i)));
    UNROLL
    for (int i = 0; i < DEPTH; i++) {
        bool counts = JOIN >= JOIN_LARGEST || p.term + i * p.term_lanes < p.end;
        UNROLL
        for (int j = SUMS; j < WIDTH; j++) packs[i][0] = joined(JOIN, packs[i][0], packs[i][j]);
        UNROLL
        for (int j = 0; j < SUMS; j++) tallies[j] = joined(JOIN, tallies[j], counts ? packs[i][j] : no_terms());
    }
}

#endif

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
