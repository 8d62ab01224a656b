/* Before a backward pass in one launch: keeps each query's row_numbers, and clears dq where it sees no key.
 * Tile:  LANES neighbouring lanes share a query. */
#include "ops/attention/gpu_numbers.cuh"

/* Units are padded queries (tiles), then heads (owners). */
KERNEL(attention_numbers, attention_args, THREADS, 1) {
    follow_last_launch();
    i64 unit = ((i64)block_id() * THREADS + thread_id()) / LANES;
    int row = (int)take_digit(unit, args.schedule.tiles), head = (int)take_digit(unit, args.schedule.owners);
    place query = {(int)unit, head, row};
    sequence s = sequence_at(args, query.batch);
    row_numbers numbers = compute_numbers(args, query, row < s.queries, LANES);
    if (lane_id() % LANES == 0) *kept_numbers(args, query) = numbers;
    if (row >= args.rule.queries || sees_a_key(s, row)) return;
    NO_UNROLL
    for (int col = lane_id() % LANES; col < HEAD; col += LANES)
        store_number(args.data[ATTN_DQ], offset_of(args, ATTN_DQ, query) + col * column_stride(args, ATTN_DQ, OUT_RUN),
                     0, OUT_TYPE);
}
