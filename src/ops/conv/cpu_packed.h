/* Weights packed ahead on a CPU: [bundle][panel], each with all source channels and taps, in f32. The direct and the
 * Winograd solver read the same form, so one snapshot serves a layer at any size of input. */
#pragma once

#include "ops/conv/cpu_tiling.h"

/* All take a layout whose supply is WEIGHTS_AHEAD. */
size_t packed_bytes(const layout *l);
/* Of a block's first weight. */
i64 packed_offset(const layout *l, const box_block *block);
/* Adds one panel of some source channels, with all taps, to what the thread will read next. */
void packed_expect(const layout *l, lookahead *ahead, const float *packed, const box_block *block);
/* Shares the work among the threads of the enclosing parallel region. */
void pack_all(const layout *l, const void *weights, float *packed);

/* For a solver whose state starts with such a layout: the end of its `build`, and its `pack`. */
void packed_declare(kiln_plan *plan);
kiln_status pack_snapshot(const kiln_plan *plan, const void *weights, void *packed, void *stream);
