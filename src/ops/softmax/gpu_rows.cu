/* Softmax or LOG-softmax, forward or BACKWARD, of rows that follow each other in memory.
 *
 * Tile:  some whole rows in shared memory (reduce_rows.cuh). A lane keeps its terms of x or y in DEPTH registers, of
 *        which only the last two may be empty; or with a DEPTH of 0 it reads them in each pass.
 * Flow:  stage the inputs, work out each row where it lies, and copy the results out.
 * Why:   memory moves 16 bytes at a time however short or odd the rows are, and a unit has room for several long rows,
 *        so that one moves while another is worked on. */
#include "blocks/gpu/reduce_rows.cuh"
#include "ops/softmax/gpu.cuh"

#if DEPTH
#define EACH_TERM                                                                                                      \
    UNROLL                                                                                                             \
    for (int i = 0; i < DEPTH; i++)                                                                                    \
        if (i < DEPTH - 2 || i < b.terms)
#else
#define EACH_TERM                                                                                                      \
    UNROLL_BY_4                                                                                                        \
    for (int i = 0; i < b.terms; i++)
#endif
#define TERM (DEPTH ? held[i] : to_f32(row[i * TEAM]))

/* The pointers are to this lane's first term. `old` is the output in memory, or NULL if that is not to be read. */
DEVICE void run_row(const softmax_args &args, const row_block &b, elem *row, const elem *dy, const elem *old) {
    const bool holds_weights = DEPTH && !LOG && !BACKWARD;
    float held[MAX(DEPTH, 1)] = {}, top = f32_from_bits(0xff800000), sum = 0;
    if (DEPTH) EACH_TERM held[i] = to_f32(row[i * TEAM]);
    if (!BACKWARD) {
        EACH_TERM top = fmaxf(top, TERM);
        join_lanes(b.place, JOIN_LARGEST_NUMBER, &top);
    }
    EACH_TERM {
        float term = BACKWARD ? (LOG ? 1 : TERM) * to_f32(dy[i * TEAM]) : exp_of(TERM - top);
        if (holds_weights) held[i] = term;
        sum += term;
    }
    join_lanes(b.place, JOIN_SUM, &sum);
    if (!BACKWARD) sum = LOG ? LN_2 * fast_log2(sum) : fast_reciprocal(sum);
    auto result = [&](int i) {
        if (BACKWARD) return gradient_of(TERM, to_f32(dy[i * TEAM]), sum);
        return LOG ? TERM - top - sum : sum * (holds_weights ? TERM : exp_of(TERM - top));
    };
    if (args.alpha == 1 && args.beta == 0) {
        EACH_TERM set_f32(row[i * TEAM], result(i));
        return;
    }
    EACH_TERM set_f32(row[i * TEAM], fmaf(args.alpha, result(i), old ? args.beta * to_f32(old[i * TEAM]) : 0));
}

KERNEL(softmax, softmax_args, THREADS, 1024 / THREADS) {
    row_block b = row_block_of(args.grid);
    int count = b.rows * b.length;
    elem *out = (elem *)args.out + b.start,
         *in = stage_in(room_of(args.grid, 0), (const elem *)args.in + b.start, count);
    const elem *dy = BACKWARD ? stage_in(room_of(args.grid, 1), (const elem *)args.dy + b.start, count) : in;
    stage_wait();
    NO_UNROLL
    for (int first = 0; first < b.rows; first += TEAMS) {
        int row = first + b.place.kept_lane, at = row * b.length + b.place.term_lane;
        run_row(args, b, in + at, dy + at, args.beta != 0 && row < b.rows ? out + at : nullptr);
    }
    block_barrier();
    stage_out(out, room_of(args.grid, 0), count);
}
