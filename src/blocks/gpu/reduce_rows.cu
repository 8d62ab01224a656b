/* Reductions of rows that follow each other in memory. They are staged (reduce_rows.cuh), so that memory is read 16
 * bytes at a time however short or odd they are. */
#include "blocks/gpu/reduce_rows.cuh"

#include "blocks/gpu/reduce.cuh"

/* `row` points to this lane's first term. */
DEVICE tally join_terms(const reduce_args &args, const row_block &b, const in_elem *row) {
#if LOCATES
    if (!b.terms) return no_terms();
    leader l = {term_of(to_f32(row[0])), 0};
    UNROLL_BY_4
    for (int i = 1; i < b.terms; i++) challenge(l, term_of(to_f32(row[i * TEAM])), i);
    return key_of(JOIN, l.term, (l.at * TEAM + b.place.term_lane) * (u32)args.pack_stride[POSITION]);
#else
    tally t = no_terms();
    UNROLL_BY_4
    for (int i = 0; i < b.terms; i++) t = joined(JOIN, t, term_of(to_f32(row[i * TEAM])));
    return t;
#endif
}

KERNEL(reduce, reduce_args, THREADS, 1024 / THREADS) {
    row_block b = row_block_of(args.grid);
    const in_elem *in = stage_in(room_of(args.grid, 0), (const in_elem *)args.in + b.start, b.rows * b.length);
    stage_wait();
    NO_UNROLL
    for (int first = 0; first < b.rows; first += TEAMS) {
        int row = first + b.place.kept_lane;
        tally t = join_terms(args, b, in + row * b.length + b.place.term_lane);
        join_lanes(b.place, JOIN, &t);
        b.place.kept = (index_t)b.first + row;
        if (row < b.rows && !b.place.term_lane) write_result(args, b.place, 0, t);
    }
}
