/* Makes a dense copy whose rows are padded with zeros. A thread writes a run of 8 columns, and reads RUN at a time. */
#include "blocks/gpu/any_type.cuh"
#include "ops/attention/gpu_copy_args.h"

KERNEL(attention_copy, copy_args, THREADS, 1) {
    follow_last_launch();
    i64 unit = (i64)block_id() * THREADS + thread_id(), batch = unit;
    if (unit >= args.units) return;
    i64 col = take_digit(batch, args.runs) * 8, row = take_digit(batch, args.rows),
        head = take_digit(batch, args.heads);
    i64 at = batch * args.stride[0] + head * args.stride[1] + row * args.stride[2];
    float values[8] = {};
    UNROLL
    for (int i = 0; i < 8; i += RUN)
        if (col + i < args.size) load_numbers(values + i, args.from, at + (col + i) * args.stride[3], RUN, FROM_TYPE);
    store_numbers(args.to, 8 * unit, values, 8, TO_TYPE);
}
