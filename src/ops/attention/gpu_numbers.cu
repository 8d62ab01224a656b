/* Keeps each query's row_numbers in the workspace. Four lanes share a query. */
#include "ops/attention/gpu_numbers.cuh"

/* Units are padded queries (tiles), then heads (owners). */
KERNEL(attention_numbers, attention_args, THREADS, 1) {
    i64 unit = (i64)block_id() * (THREADS / 4) + thread_id() / 4;
    bool present = unit < args.schedule.units;
    int row = (int)take_digit(unit, args.schedule.tiles), head = (int)take_digit(unit, args.schedule.owners);
    place query = {(int)unit, head, row};
    row_numbers numbers = compute_numbers(args, query, present && row < sequence_at(args, query.batch).queries, 4);
    if (present && thread_id() % 4 == 0) *kept_numbers(args, query) = numbers;
}
