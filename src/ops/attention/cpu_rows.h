/* gqa_softmax and the merge on a CPU. Both make each row of their result on its own. */
#pragma once

#include "blocks/cpu/isa.h"

#include "core/problem.h"

/* Makes the rows from `first` to `end`, counted over batch, heads and queries. */
typedef void rows_kernel(const problem *p, const call *c, i64 first, i64 end);

ISA_DECLARE(rows_kernel, gqa_softmax_rows);
ISA_DECLARE(rows_kernel, merge_rows);
