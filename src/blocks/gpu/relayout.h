/* Copying tensors of shape (batch, channels, up to three spatial axes) into the form matrix kernels read fastest.
 */
#pragma once

#include "blocks/gpu/gpu.h"
#include "blocks/gpu/relayout_args.h"

/* The channels of a group after padding: whole runs of 16 bytes, or one shorter run of at least 4. */
i64 relayout_channels(i64 channels, u32 type);
/* The copy of a tensor that is not empty: channels-last without gaps, each of its groups padded. */
kiln_tensor relayout_result(const kiln_tensor *t, i64 groups);
double relayout_seconds(const problem *p, const kiln_tensor *t, i64 groups);

typedef struct {
    relayout_args args;
    const kernel *kernel; /* NULL if there is nothing to copy */
    launch_shape shape;
} relayout_plan;

/* Either tensor may be NULL. They have one type. */
kiln_status relayout_build(relayout_plan *plan, const problem *p, const kiln_tensor *const tensors[2],
                           const i64 groups[2]);
kiln_status relayout_run(const relayout_plan *plan, const void *const from[2], void *const to[2], void *stream);
