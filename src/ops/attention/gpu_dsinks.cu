/* The gradient of the sinks: a block sums over the queries of one head, in a fixed order. */
#include "ops/attention/gpu_numbers.cuh"

KERNEL(attention_dsinks, attention_args, THREADS, 1) {
    follow_last_launch();
    place head = {block_id(), 0, 0};
    float sink = load_small(args, ATTN_SINKS, head), sum = 0, *sums = (float *)shared_memory();
    for (int batch = 0; batch < args.batch; batch++) {
        int queries = sequence_at(args, batch).queries;
        for (int row = thread_id(); row < queries; row += THREADS) {
            place query = {batch, block_id(), row};
            sum -= fast_exp(sink - shift_of(args, query, true)) * numbers_of(args, query, true, 1).delta;
        }
    }
    sum = wave_sum(sum);
    if (!lane_id()) sums[wave_id()] = sum;
    block_barrier();
    if (thread_id()) return;
    for (int wave = 1; wave < THREADS / WAVE; wave++) sum += sums[wave];
    store_number(args.data[ATTN_DSINKS], offset_of(args, ATTN_DSINKS, head), sum, (int)args.layout[ATTN_DSINKS].type);
}
