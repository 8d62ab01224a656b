/* Bias and its gradient as formulas, in double. */
#include "ops/bias/bias.h"

#include "blocks/blend.h"

/* The elements of one channel of one sample. */
static i64 positions(const kiln_tensor *t) {
    i64 count = 1;
    for (u32 i = 2; i < t->rank; i++) count *= t->shape[i];
    return count;
}

static double biased(const problem *p, const call *c, i64 i) {
    const kiln_tensor *y = &p->operands[BIAS_Y].tensor;
    return problem_element(p, c, BIAS_X, i) + problem_element(p, c, BIAS_BIAS, i / positions(y) % y->shape[1]);
}

static double channel_sum(const problem *p, const call *c, i64 channel) {
    const kiln_tensor *dy = &p->operands[BIAS_DY].tensor;
    i64 count = positions(dy);
    double sum = 0;
    for (i64 n = 0; n < dy->shape[0]; n++)
        for (i64 i = 0; i < count; i++) sum += problem_element(p, c, BIAS_DY, (n * dy->shape[1] + channel) * count + i);
    return sum;
}

kiln_status bias_reference(const problem *p, const call *c, sink *out) {
    bool forward = p->op == KILN_BIAS_FORWARD;
    int written = forward ? (int)BIAS_Y : (int)BIAS_DBIAS;
    i64 count = tensor_elements(&p->operands[written].tensor);
#pragma omp parallel for if (p->flops > 1e6)
    for (i64 i = 0; i < count; i += out->step)
        put_blended(p, c, out, written, i, forward ? biased(p, c, i) : channel_sum(p, c, i));
    return KILN_OK;
}
