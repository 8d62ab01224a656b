/* For the references of operations that take alpha and beta. */
#pragma once

#include "core/problem.h"

/* Puts alpha times the value, plus beta times what it replaces, as an output's `index`-th element in row-major order.
 * With beta 0 the output is not read. */
static inline void put_blended(const problem *p, const call *c, sink *out, int which, i64 index, double value) {
    double old = c->beta != 0 ? c->beta * problem_element(p, c, which, index) : 0;
    out->put(out, which, tensor_offset(&p->operands[which].tensor, index), c->alpha * value + old);
}
