/* Pooling in blocks (blocks.h) on a CPU. */
#include "blocks/cpu/map.h"
#include "blocks/cpu/reduce.h"
#include "ops/pooling/blocks.h"

INLINE vec scaled(const void *factor, const vec *in) { return *(const float *)factor * in[0]; }

static void share_out(const void *factor, float *out, const float *const *in, i64 count) {
    map_vectors(scaled, &(float){*(const float *)factor}, 1, out, in, count);
}

void FN(pooling_blocks)(const pooling_problem *p, const call *c) {
    walk w = pooling_walk_of_blocks(p);
    call divided = pooling_call_of_blocks(p, c);
    if (!p->backward) {
        FN(reduce_run)(&p->base, &w, (reducer){0}, &divided);
        return;
    }
    float factor = divided.alpha;
    divided.alpha = 1;
    FN(map_run)(&p->base, &w, &divided, share_out, &factor);
}
