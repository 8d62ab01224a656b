/* Pooling in blocks (blocks.h) on a GPU. */
#include "blocks/gpu/map.h"
#include "blocks/gpu/reduce.h"
#include "ops/pooling/blocks.h"

static void propose(const problem *base, proposals *out) {
    const pooling_problem *p = as_pooling(base);
    if (!pooling_is_in_blocks(p, out)) return;
    walk w = pooling_walk_of_blocks(p);
    (p->backward ? map_propose : reduce_propose)(base, &w, out);
}

static kiln_status build(kiln_plan *plan) {
    const pooling_problem *p = as_pooling(plan->problem);
    walk w = pooling_walk_of_blocks(p);
    return p->backward ? map_build(plan, &w, "ops/pooling/gpu_blocks.cu", &(kernel_prefix){0})
                       : reduce_build(plan, &w, (reducer){0});
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const pooling_problem *p = as_pooling(plan->problem);
    call scaled = pooling_call_of_blocks(p, c);
    return (p->backward ? map_launch : reduce_launch)(plan, &scaled);
}

const solver pooling_gpu_blocks = {.name = "pooling.blocks",
                                   .family = &pooling_family,
                                   .kind = DEVICE_GPU,
                                   .propose = propose,
                                   .state_size = sizeof(union {
                                       map_state backward;
                                       reduce_state forward;
                                   }),
                                   .build = build,
                                   .run = run};
