/* Places in an image, and the taps that join them. See gpu_window.h. */
#pragma once

#include "blocks/gpu/epilogue.cuh"
#include "ops/conv/gpu_window_args.h"

/* The tap at this distance from the filter's start, or -1. */
DEVICE int tap_at(int distance, int dilation, int taps) {
    return distance < 0 || distance % dilation || distance / dilation >= taps ? -1 : distance / dilation;
}

/* The filter's row that joins these rows of a window and of its cell, or -1. A constant once unrolled. */
DEVICE int row_tap(int window_row, int cell_row) {
    return tap_at(window_row * ROW_PHASES - cell_row * ROW_STRIDE + ROW_LEAD, ROW_DILATION, ROW_TAPS);
}

struct place {
    int outer, axis[3];
};

DEVICE place place_of(int index, const divisor *counts) {
    place p;
    UNROLL
    for (int a = COLUMN_AXIS; a >= LAYER_AXIS; a--) p.axis[a] = take_digit(index, counts[a]);
    p.outer = index;
    return p;
}

DEVICE int offset_of(const window_strides &s, place p, int channel) {
    return p.outer * s.outer + channel * s.channel + p.axis[0] * s.axis[0] + p.axis[1] * s.axis[1] +
           p.axis[2] * s.axis[2];
}

/* With constants for alpha and beta, their instructions vanish. */
DEVICE bool is_unblended(const epilogue_args &e) { return e.alpha == 1 && e.beta == 0; }
DEVICE epilogue_args unblended(epilogue_args e) {
    e.alpha = 1, e.beta = 0;
    return e;
}
