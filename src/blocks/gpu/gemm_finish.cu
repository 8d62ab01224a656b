/* Adds up the partial sums of a split product in a fixed order, and applies the epilogue.
 * Tile:  one output a thread, or a run of OUT_RUN. With many splits and few outputs, `finish_lanes` threads share them.
 * Why:   one thread that walked hundreds of splits would wait for memory each time, with most of the chip idle. */
#include "blocks/gpu/gemm_view.cuh"

DEVICE void add_run(sum_type *run, const sum_type *from, int count) {
    sum_type more[OUT_RUN];
    load_words((u32 *)more, from, 4 * count);
    UNROLL
    for (int i = 0; i < count; i++) run[i] += more[i];
}

DEVICE void finish(const gemm_args &args, int count) {
    int lanes = (int)args.finish_lanes, across = THREADS / lanes, lane = thread_id() / across;
    index_t rest = (index_t)block_id() * across + thread_id() % across;
    index_t n = take_digit(rest, args.finish_columns) * count, row = rest, m = take_digit(rest, args.finish_rows);
    if (args.finish_turn.value > 1) {
        index_t upper = take_digit(n, args.finish_turn);
        n += upper * (index_t)args.axis[GEMM_N].digit[0].value;
    }
    bool wanted = rest < (index_t)args.axis[GEMM_G].size;

    const sum_type *partial = (const sum_type *)args.partial + row * args.partial_pitch + n;
    sum_type run[OUT_RUN] = {}, *shared = (sum_type *)shared_memory();
    UNROLL_BY_4
    for (int split = lane; split < (wanted ? (int)args.splits : 0); split += lanes)
        add_run(run, partial + split * args.partial_size, count);
    if (lanes > 1) {
        store_words(shared + thread_id() * count, (const u32 *)run, 4 * count);
        block_barrier();
        for (int other = 1; other < (lane ? 0 : lanes); other++)
            add_run(run, shared + (thread_id() + other * across) * count, count);
    }
    if (wanted && !lane)
        store_run(args, out_column_at(args, digits_of(args.axis[GEMM_G], G_DIGITS, rest), n), m, run, count);
}

KERNEL(gemm_finish, gemm_args, THREADS, 1) {
    if (args.finish_admits) admit_next_launch();
    follow_last_launch();
    if (args.finish_run == 1) finish(args, 1);
    else finish(args, OUT_RUN);
}
