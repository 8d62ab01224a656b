/* Setting and transforming integers, with a thread for each element. */
#include "blocks/gpu/common.cuh"
#include "ops/arithmetic/gpu_integer_args.h"

KERNEL(integers, integer_args, MAP_THREADS, 1) {
    i64 index = (i64)block_id() * MAP_THREADS + thread_id(), to = 0, from = 0;
    if (index >= args.map.elements) return;
    for (int i = 0; i < args.rank; i++) {
        i64 digit = take_digit(index, args.map.size[i]);
        to += digit * args.map.stride[i][0], from += digit * args.map.stride[i][1];
    }
    elem *y = (elem *)args.map.data[0] + to;
    const elem *a = (const elem *)args.map.data[1];
    *y = (elem)integer_result(args.formula, a ? a[from] : 0, args.formula.beta != 0 ? *y : 0);
}
