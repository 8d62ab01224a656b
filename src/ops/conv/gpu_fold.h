/* Folding: a 16-bit convolution with few channels becomes one with many, no stride and no padding.
 *
 * x and w are copied as cells, each with all channels of the pixels that one stride passes over. A pixel's channels are
 * then the cells of all its taps along the width, which lie side by side, so neighbouring pixels overlap in memory.
 * Backward data without a stride is first turned into a forward pass. The filter grows to whole cells, with zeros. */
#pragma once

#include "blocks/gpu/gpu.h"
#include "ops/conv/conv.h"
#include "ops/conv/gpu_fold_args.h"

typedef struct {
    fold_args args;  /* of the image, and of w */
    size_t bytes[2]; /* of their copies in the workspace */
    bool wide;
    double seconds;
    const kernel *fold, *unfold;
    launch_shape shape;
} fold_plan;

/* False if folding does not suit the layer, whatever its sizes. Otherwise `folded` is the problem to solve instead. */
bool fold_of(const conv_problem *p, fold_plan *plan, conv_problem *folded);
kiln_status fold_build(fold_plan *plan, const conv_problem *p);
/* Makes the copies from `workspace` on, and points `read`, the pass's two inputs, at them. */
kiln_status fold_run(const fold_plan *plan, char *workspace, void *read[2], void *stream);
/* Backward weights leaves dense partial sums of the folded dw at `sums`. */
kiln_status unfold_run(const fold_plan *plan, const void *sums, i64 parts, epilogue_args epilogue, void *stream);
