/* Bias on a GPU, through the element-wise map and the reduction. */
#include "blocks/gpu/map.h"
#include "blocks/gpu/reduce.h"
#include "ops/bias/bias.h"

static void propose(const problem *p, proposals *out) {
    (p->op == KILN_BIAS_FORWARD ? map_propose : reduce_propose)(p, &as_bias(p)->walk, out);
}

static kiln_status build(kiln_plan *plan) {
    const bias_problem *p = as_bias(plan->problem);
    if (p->base.op == KILN_BIAS_BACKWARD) return reduce_build(plan, &p->walk, (reducer){0});
    return map_build(plan, &p->walk, "ops/bias/gpu.cu", &(kernel_prefix){0});
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    return (plan->problem->op == KILN_BIAS_FORWARD ? map_launch : reduce_launch)(plan, c);
}

typedef union {
    map_state forward;
    reduce_state backward;
} state;

const solver bias_gpu = {.name = "bias.gpu",
                         .family = &bias_family,
                         .kind = DEVICE_GPU,
                         .propose = propose,
                         .state_size = sizeof(state),
                         .build = build,
                         .run = run};
