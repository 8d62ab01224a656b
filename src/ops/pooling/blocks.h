/* Sums and averages whose windows cut x into blocks, as a global one does. On any device they are the shared reduction
 * forward, and the shared element-wise map backward. */
#pragma once

#include "blocks/walk.h"
#include "ops/pooling/pooling.h"

/* Declines if they are not. */
bool pooling_is_in_blocks(const pooling_problem *p, proposals *out);
walk pooling_walk_of_blocks(const pooling_problem *p);
/* The call with an average's division in its alpha. */
call pooling_call_of_blocks(const pooling_problem *p, const call *c);
