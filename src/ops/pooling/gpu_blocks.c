/* Averages on a GPU whose windows cut x into blocks, as a global one does: the shared reduction forward, and the shared
 * element-wise map backward. */
#include "blocks/gpu/map.h"
#include "blocks/gpu/reduce.h"
#include "ops/pooling/pooling.h"

/* Smaller windows are quicker as strips. */
enum { LEAST_TAPS = 16 };

_Static_assert((int)POOL_X == REDUCE_IN && (int)POOL_Y == REDUCE_OUT, "the blocks take a call's first operands");

static bool cuts_into_blocks(const pool_axis *a) {
    return axis_is_covered(a) || (a->stride == a->window && a->dilation == 1 && !a->pad && a->in == a->out * a->window);
}

static double taps_of(const pooling_problem *p) {
    return (double)p->axis[AXIS_D].window * (double)p->axis[AXIS_H].window * (double)p->axis[AXIS_W].window;
}

/* Each spatial axis becomes two: the window, and the tap within it. */
static walk walk_of_blocks(const pooling_problem *p) {
    kiln_tensor x = {.type = p->given.x.type}, y = x;
    for (int k = 0; k < POOL_AXES; k++) {
        const pool_axis *a = &p->axis[k];
        x.shape[x.rank] = a->out, x.stride[x.rank++] = a->step[POOL_X] * a->window;
        y.shape[y.rank] = a->out, y.stride[y.rank++] = a->step[POOL_Y];
        if (k < AXIS_D) continue;
        x.shape[x.rank] = a->window, x.stride[x.rank++] = a->step[POOL_X];
        y.shape[y.rank++] = 1;
    }
    return (p->backward ? walk_for_map : walk_of)((const kiln_tensor *[]){&x, &y}, 2);
}

static void propose(const problem *base, proposals *out) {
    const pooling_problem *p = as_pooling(base);
    bool suits = p->given.mode != KILN_POOL_MAX && taps_of(p) >= LEAST_TAPS;
    for (int k = AXIS_D; k < POOL_AXES; k++) suits &= cuts_into_blocks(&p->axis[k]);
    if (!suits) {
        decline(out, "it takes sums and averages over large windows that cut x into blocks");
        return;
    }
    walk w = walk_of_blocks(p);
    (p->backward ? map_propose : reduce_propose)(base, &w, out);
}

static kiln_status build(kiln_plan *plan) {
    const pooling_problem *p = as_pooling(plan->problem);
    walk w = walk_of_blocks(p);
    return p->backward ? map_build(plan, &w, "ops/pooling/gpu_blocks.cu", &(kernel_prefix){0})
                       : reduce_build(plan, &w, (reducer){0});
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const pooling_problem *p = as_pooling(plan->problem);
    call scaled = *c;
    if (p->given.mode != KILN_POOL_SUM) scaled.alpha = (float)(c->alpha / taps_of(p));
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
