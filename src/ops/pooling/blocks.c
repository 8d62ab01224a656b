#include "ops/pooling/blocks.h"

/* Smaller windows are quicker one at a time. */
enum { LEAST_TAPS = 17 };

_Static_assert((int)POOL_X == REDUCE_IN && (int)POOL_Y == REDUCE_OUT, "the blocks take a call's first operands");

static bool cuts_into_blocks(const pool_axis *a) {
    return axis_is_covered(a) || (a->stride == a->window && a->dilation == 1 && !a->pad && a->in == a->out * a->window);
}

/* Each spatial axis becomes two: the window, and the tap within it. */
walk pooling_walk_of_blocks(const pooling_problem *p) {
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

bool pooling_is_in_blocks(const pooling_problem *p, proposals *out) {
    bool suits = p->given.mode != KILN_POOL_MAX && pooling_taps(p) >= LEAST_TAPS;
    for (int k = AXIS_D; k < POOL_AXES; k++) suits &= cuts_into_blocks(&p->axis[k]);
    if (!suits) decline(out, "it takes sums and averages over large windows that cut x into blocks");
    return suits;
}

call pooling_call_of_blocks(const pooling_problem *p, const call *c) {
    call scaled = *c;
    if (p->given.mode != KILN_POOL_SUM) scaled.alpha = (float)(c->alpha / pooling_taps(p));
    return scaled;
}
