/* Reductions as formulas, in double. */
#include "ops/reduce/reduce.h"

#include "blocks/blend.h"
#include <math.h>

typedef struct {
    double value;
    i64 position;
} result;

static bool beats(const reduce_problem *p, double x, double best) {
    if (isnan(x) || isnan(best)) return p->reducer.join == JOIN_LARGEST_NUMBER ? !isnan(x) : !isnan(best);
    return p->mode == KILN_REDUCE_MIN ? x < best : x > best;
}

static result reduced(const reduce_problem *p, const call *c, i64 number) {
    const kiln_tensor *t = &p->base.operands[REDUCE_IN].tensor;
    kiln_tensor kept = axes_of(t, ~p->axes), terms = axes_of(t, p->axes);
    i64 offset = tensor_offset(&kept, number);
    result r = {p->mode == KILN_REDUCE_PRODUCT};
    for (i64 i = 0; i < p->terms; i++) {
        double x = number_load(t->type, c->data[REDUCE_IN], offset + tensor_offset(&terms, i));
        if (p->mode == KILN_REDUCE_ABS_MAX || p->mode == KILN_REDUCE_NORM1) x = fabs(x);
        switch (p->mode) {
        case KILN_REDUCE_SUM:
        case KILN_REDUCE_MEAN:
        case KILN_REDUCE_NORM1: r.value += x; break;
        case KILN_REDUCE_NORM2: r.value += x * x; break;
        case KILN_REDUCE_PRODUCT: r.value *= x; break;
        default: r = !i || beats(p, x, r.value) ? (result){x, i} : r;
        }
    }
    if (p->mode == KILN_REDUCE_MEAN) r.value /= (double)p->terms;
    if (p->mode == KILN_REDUCE_NORM2) r.value = sqrt(r.value);
    return r;
}

kiln_status reduce_reference(const problem *p, const call *c, sink *out) {
    const kiln_tensor *y = &p->operands[REDUCE_OUT].tensor, *indices = &p->operands[REDUCE_INDEX].tensor;
    i64 count = tensor_elements(y);
#pragma omp parallel for if (p->flops > 1e6)
    for (i64 i = 0; i < count; i += out->step) {
        result r = reduced(as_reduce(p), c, i);
        put_blended(p, c, out, REDUCE_OUT, i, r.value);
        if (indices->type) out->put(out, REDUCE_INDEX, tensor_offset(indices, i), (double)r.position);
    }
    return KILN_OK;
}
