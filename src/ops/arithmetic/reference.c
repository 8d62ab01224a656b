/* Tensor arithmetic as formulas, in double. */
#include "ops/arithmetic/arithmetic.h"

#include <math.h>

/* The input's element that goes with y's i-th. An axis of size 1 has stride 0. */
static double input(const problem *p, const call *c, int index, i64 i) {
    kiln_tensor t = p->operands[index].tensor;
    memcpy(t.shape, p->operands[ARITHMETIC_Y].tensor.shape, sizeof t.shape);
    return number_load(t.type, c->data[index], tensor_offset(&t, i));
}

static double combined(const problem *p, const call *c, i64 i) {
    double a = c->alpha * input(p, c, ARITHMETIC_A, i);
    if (p->op == KILN_ARITHMETIC_TRANSFORM) return a;
    double b = c->gamma * input(p, c, ARITHMETIC_B, i);
    if (p->op == KILN_ARITHMETIC_ADD || isnan(a) || isnan(b)) return a + b;
    return p->op == KILN_ARITHMETIC_MULTIPLY ? a * b : p->op == KILN_ARITHMETIC_MIN ? fmin(a, b) : fmax(a, b);
}

kiln_status arithmetic_reference(const problem *p, const call *c, sink *out) {
    const kiln_tensor *y = &p->operands[ARITHMETIC_Y].tensor;
    i64 count = tensor_elements(y);
    bool set = p->op == KILN_ARITHMETIC_SET;
#pragma omp parallel for if (count > 100000)
    for (i64 i = 0; i < count; i += out->step) {
        double value = set ? arithmetic_value(c) : combined(p, c, i);
        if (!set && c->beta != 0) value += c->beta * problem_element(p, c, ARITHMETIC_Y, i);
        out->put(out, ARITHMETIC_Y, tensor_offset(y, i), value);
    }
    return KILN_OK;
}
