/* Reductions on a GPU: the shared block does it all. */
#include "blocks/gpu/reduce.h"
#include "ops/reduce/reduce.h"

static void propose(const problem *p, proposals *out) { reduce_propose(p, &as_reduce(p)->walk, out); }

static kiln_status build(kiln_plan *plan) {
    const reduce_problem *p = as_reduce(plan->problem);
    return reduce_build(plan, &p->walk, p->reducer);
}

const solver reduce_gpu = {.name = "reduce.gpu",
                           .family = &reduce_family,
                           .kind = DEVICE_GPU,
                           .propose = propose,
                           .state_size = sizeof(reduce_state),
                           .build = build,
                           .run = reduce_launch};
