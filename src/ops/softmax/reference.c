/* Softmax and its gradient as formulas, in double. */
#include "ops/softmax/softmax.h"

#include <math.h>

/* One operand's elements that share a sum. */
typedef struct {
    kiln_tensor terms;
    const void *data;
    i64 offset;
} row;

static row row_of(const softmax_problem *p, const call *c, int index, i64 number) {
    const kiln_tensor *t = &p->base.operands[index].tensor;
    kiln_tensor rows = axes_of(t, ~p->axes);
    return (row){axes_of(t, p->axes), c->data[index], tensor_offset(&rows, number)};
}

static i64 place(const row *r, i64 i) { return r->offset + tensor_offset(&r->terms, i); }
static double at(const row *r, i64 i) { return number_load(r->terms.type, r->data, place(r, i)); }

static void put(const call *c, sink *out, const row *r, i64 i, double value) {
    out->put(out, SOFTMAX_OUT, place(r, i), c->alpha * value + (c->beta != 0 ? c->beta * at(r, i) : 0));
}

static void forward(const softmax_problem *p, const call *c, sink *out, i64 number) {
    row x = row_of(p, c, SOFTMAX_IN, number), y = row_of(p, c, SOFTMAX_OUT, number);
    i64 count = tensor_elements(&x.terms);
    double top = -INFINITY, sum = 0;
    for (i64 i = 0; i < count; i++) top = fmax(top, at(&x, i));
    for (i64 i = 0; i < count; i++) sum += exp(at(&x, i) - top);
    for (i64 i = 0; i < count; i++)
        put(c, out, &y, i, p->log ? at(&x, i) - top - log(sum) : exp(at(&x, i) - top) / sum);
}

static void backward(const softmax_problem *p, const call *c, sink *out, i64 number) {
    row y = row_of(p, c, SOFTMAX_IN, number), dy = row_of(p, c, SOFTMAX_DY, number);
    row dx = row_of(p, c, SOFTMAX_OUT, number);
    i64 count = tensor_elements(&y.terms);
    double sum = 0;
    for (i64 i = 0; i < count; i++) sum += p->log ? at(&dy, i) : at(&y, i) * at(&dy, i);
    for (i64 i = 0; i < count; i++)
        put(c, out, &dx, i, p->log ? at(&dy, i) - exp(at(&y, i)) * sum : at(&y, i) * (at(&dy, i) - sum));
}

kiln_status softmax_reference(const problem *base, const call *c, sink *out) {
    const softmax_problem *p = as_softmax(base);
    kiln_tensor rows = axes_of(&base->operands[SOFTMAX_OUT].tensor, ~p->axes);
    i64 count = tensor_elements(&rows);
#pragma omp parallel for if (base->flops > 1e6)
    for (i64 i = 0; i < count; i += out->step) (p->backward ? backward : forward)(p, c, out, i);
    return KILN_OK;
}
