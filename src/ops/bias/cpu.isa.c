/* Bias on a CPU, through the element-wise map and the reduction. */
#include "blocks/cpu/map.h"
#include "blocks/cpu/reduce.h"
#include "ops/bias/bias.h"

static void add(const void *context, float *out, const float *const *in, i64 count) {
    map_vectors(map_sum_of_two, context, 2, out, in, count);
}

void FN(bias_vectors)(const bias_problem *p, const call *c) {
    if (p->base.op == KILN_BIAS_FORWARD) FN(map_run)(&p->base, &p->walk, c, add, NULL);
    else FN(reduce_run)(&p->base, &p->walk, (reducer){0}, c);
}
