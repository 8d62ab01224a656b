/* A backward pass with few own rows splits the others among blocks, and each leaves its sums in f32. They are dense:
 * splits, sequences, heads, own rows, and the columns of the head size followed by those of the value size. */
#pragma once

#include "ops/attention/gpu_operands.cuh"

#define HEAD_PITCH (HEAD_SUMS * CEIL_DIV(HEAD, PART_RUN) * PART_RUN)
#define PART_PITCH (HEAD_PITCH + VALUE_SUMS * CEIL_DIV(VALUE, PART_RUN) * PART_RUN)

DEVICE float *gradient_part(const attention_args &args, int split, place own) {
    i64 head = ((i64)split * args.batch + own.batch) * args.schedule.owners.value + own.head;
    return args.gradient_parts + (head * (OWN_KEYS ? args.rule.keys : args.rule.queries) + own.row) * PART_PITCH;
}
