/* Between two launches of gpu.cu: adds up each feature's partial sums in a fixed order, and works out the feature. */
#include "ops/batch_norm/gpu.cuh"

KERNEL(settle, norm_args, SETTLE_THREADS, 1) {
    int lanes = 1 << args.settle_shift, lane = thread_id() & (lanes - 1);
    i64 index = ((i64)block_id() * SETTLE_THREADS + thread_id()) >> args.settle_shift;
    i64 count = index < args.features.count ? args.spread.value * args.parts : 0;
    feature before = {};
    if (count && !lane && args.steps == STEP_GRADIENTS) before = feature_known(args, index);
    feature_sums sums = {}, *mine = (feature_sums *)shared_memory() + thread_id();
    UNROLL_BY_4
    for (i64 i = lane; i < count; i += lanes) add_sums(sums, args.partials[index * count + i]);
    *mine = sums;
    add_lanes(mine, lane, lanes, 1, 1, 0);
    if (count && !lane) args.settled[index] = feature_after(args, args.steps, index, before, *mine);
}
