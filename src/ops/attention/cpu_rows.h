/* gqa_softmax and the merge on a CPU. Both make each row of their result on its own. */
#pragma once

#include "blocks/cpu/isa.h"

#include "core/problem.h"

/* Makes the rows from `first` to `end`, counted over batch, heads and queries. */
typedef void rows_kernel(const problem *p, const call *c, i64 first, i64 end);

ISA_DECLARE(rows_kernel, gqa_softmax_rows);
ISA_DECLARE(rows_kernel, merge_rows);

/* The offset of a row in a tensor whose axes from `axis` on are batch, heads and queries. */
static inline i64 row_offset(const kiln_tensor *t, int axis, i64 row) {
    const i64 *shape = t->shape + axis, *stride = t->stride + axis, head = row / shape[2];
    return head / shape[1] * stride[0] + head % shape[1] * stride[1] + row % shape[2] * stride[2];
}
