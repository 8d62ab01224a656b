/* Local response normalisation and its gradient as formulas, in double. Elements are numbered in row-major order. */
#include "ops/lrn/lrn.h"

#include "blocks/blend.h"
#include <math.h>

typedef double term(const lrn_problem *p, const call *c, i64 element);

/* The sum of a term over the elements from `before` back to `after` on, along each axis that has the window. */
static double window_sum(const lrn_problem *p, const call *c, i64 element, i64 before, i64 after, term *f) {
    const kiln_tensor *x = &p->given.x;
    bool within = p->given.mode == KILN_LRN_WITHIN_CHANNEL;
    int axis = within ? 2 : 1;
    i64 step = kiln_dense(x->type, x->rank, x->shape).stride[axis], columns = within ? x->shape[3] : 1;
    i64 row = element / step % x->shape[axis], column = element % columns;
    double sum = 0;
    for (i64 i = max_of(row - before, 0); i <= min_of(row + after, x->shape[axis] - 1); i++)
        for (i64 k = max_of(column - before, 0); k <= min_of(column + after, columns - 1); k++)
            sum += f(p, c, element + (i - row) * step + k - column);
    return sum;
}

static double square(const lrn_problem *p, const call *c, i64 i) {
    return pow(problem_element(&p->base, c, LRN_X, i), 2);
}

static double scale(const lrn_problem *p, const call *c, i64 i) {
    return p->given.offset + p->factor * window_sum(p, c, i, p->given.before, p->given.after, square);
}

/* dy y / s */
static double feedback(const lrn_problem *p, const call *c, i64 i) {
    return problem_element(&p->base, c, LRN_DY, i) * problem_element(&p->base, c, LRN_X, i) *
           pow(scale(p, c, i), -p->given.exponent - 1);
}

kiln_status lrn_reference(const problem *base, const call *c, sink *out) {
    const lrn_problem *p = as_lrn(base);
    const kiln_lrn *d = &p->given;
#pragma omp parallel for if (base->flops > 1e6)
    for (i64 i = 0; i < tensor_elements(&d->x); i += out->step) {
        double value = problem_element(base, c, p->backward ? LRN_DY : LRN_X, i) * pow(scale(p, c, i), -d->exponent);
        if (p->backward)
            value -= 2 * p->factor * d->exponent * problem_element(base, c, LRN_X, i) *
                     window_sum(p, c, i, d->after, d->before, feedback);
        put_blended(base, c, out, LRN_OUT, i, value);
    }
    return KILN_OK;
}
