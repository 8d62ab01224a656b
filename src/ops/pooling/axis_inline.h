/* Where a window lies along one axis, on any device. The includer defines index_t. */
#pragma once

#include "ops/pooling/axis_args.h"

typedef struct {
    index_t first, end;
} span;

ANYWHERE index_t window_start(const pool_axis *a, index_t out) { return out * (index_t)a->stride - (index_t)a->pad; }

/* How many multiples of `step`, from 0 on, lie below `limit`; but no more than `most`. */
ANYWHERE index_t steps_below(index_t limit, index_t step, index_t most) {
    index_t steps = limit <= 0 ? 0 : step == 1 || most <= 1 ? limit : (limit + step - 1) / step;
    return steps < most ? steps : most;
}

/* The taps of a window that fall on these coordinates. */
ANYWHERE span taps_within(const pool_axis *a, index_t out, index_t first, index_t end) {
    index_t start = window_start(a, out), dilation = (index_t)a->dilation, window = (index_t)a->window;
    span taps = {steps_below(first - start, dilation, window), steps_below(end - start, dilation, window)};
    return taps;
}

/* The windows whose reach meets these coordinates. */
ANYWHERE span windows_over(const pool_axis *a, index_t first, index_t end) {
    index_t pad = (index_t)a->pad, stride = (index_t)a->stride, reach = (index_t)((a->window - 1) * a->dilation);
    span windows = {steps_below(first + pad - reach, stride, (index_t)a->out),
                    steps_below(end + pad, stride, (index_t)a->out)};
    return windows;
}

/* This axis's factor in what a window's sum is divided by. */
ANYWHERE float divisor_along(const pool_axis *a, index_t out, int mode) {
    bool padded = mode == POOL_AVERAGE_PADDED;
    span taps = taps_within(a, out, padded ? (index_t)-a->pad : 0, (index_t)(padded ? a->padded_end : a->in));
    return (padded || mode == POOL_AVERAGE) && taps.end > taps.first ? (float)(taps.end - taps.first) : 1;
}

/* This axis's term in the index of a tap. It wraps only for a tap in the padding. */
ANYWHERE u32 index_along(const pool_axis *a, index_t out, index_t tap, bool in_image) {
    return (u32)(in_image ? window_start(a, out) + tap * (index_t)a->dilation : tap) * (u32)a->index_step;
}
