/* What the depthwise kernels share: a thread's strip, and the window of the other image that the strip meets.
 *
 * A strip is STRIP neighbours in a row, for CHANNELS neighbouring channels. Against TAPS taps of one filter row it
 * meets WINDOW columns, from column WINDOW_START on, counted from the strip's own start in the other image. Memory is
 * reached in runs along the channels, or else in runs of WINDOW_RUN and STRIP_RUN columns. LANES neighbouring threads
 * take neighbouring channels. */
#pragma once

#include "blocks/gpu/epilogue.cuh"
#include "ops/conv/gpu_depthwise_args.h"

#define SLOTS (THREADS / LANES) /* strips that a block works on at once */
#define BLOCK_CHANNELS (LANES * CHANNELS)

struct strip_place {
    index_t batch, depth, row, strip;
};

DEVICE strip_place strip_at(const depthwise_args &args, index_t item) {
    strip_place s;
    s.strip = take_digit(item, args.strips);
    s.row = take_digit(item, args.rows);
    s.depth = take_digit(item, args.depths);
    s.batch = item;
    return s;
}

DEVICE index_t offset_in(const depthwise_strides &s, index_t outer, index_t channel, index_t depth, index_t row,
                         index_t column) {
    return outer * (index_t)s.outer + channel * (index_t)s.channel + depth * (index_t)s.depth + row * (index_t)s.row +
           column * (index_t)s.column;
}

/* Where a tap takes a depth (axis 0) or a row (axis 1) in the other image. False if that is nowhere. */
DEVICE bool meets(const depthwise_args &args, int axis, index_t at, index_t tap, index_t &there) {
    index_t shift = tap * (index_t)args.dilation[axis] - (index_t)args.pad[axis];
    there = BACKWARD ? at - shift : at * (index_t)args.stride[axis].value + shift;
    if (there < 0 || (BACKWARD && take_digit(there, args.stride[axis]))) return false;
    return there < (index_t)args.window_size[axis];
}

/* The place in the window that column j of the strip meets through tap t, or -1. A constant once unrolled. */
DEVICE int window_place(int j, int t) {
    if (!BACKWARD) return j * STRIDE + t * DILATION - PAD - WINDOW_START;
    return (j + PAD - t * DILATION) % STRIDE ? -1 : (j + PAD - t * DILATION) / STRIDE - WINDOW_START;
}

/* The window's first column, for a strip and the taps from `tap` on. */
DEVICE index_t window_column(index_t strip, index_t tap) {
    return WINDOW_START + (BACKWARD ? strip * (STRIP / STRIDE) - tap / TAPS * (TAPS * DILATION / STRIDE)
                                    : strip * (STRIP * STRIDE) + tap * DILATION);
}

/* Loads `count` columns from `first` on, in runs, with zeros outside the image. What is never used is never loaded. */
DEVICE void load_columns(float (*values)[CHANNELS], int count, int run, const elem *image, index_t row_offset,
                         index_t column_stride, index_t first, index_t columns, bool row_exists) {
    UNROLL
    for (int i = 0; i < count; i += run) {
        u32 words[4] = {};
        if (row_exists && first + i >= 0 && first + i < columns)
            load_words(words, image + (row_offset + (first + i) * (run > 1 ? 1 : column_stride)),
                       run * CHANNELS * elem_bytes);
        UNROLL
        for (int e = 0; e < run * CHANNELS; e++) values[i + e / CHANNELS][e % CHANNELS] = unpack(words, e, elem());
    }
}

DEVICE void load_window(float (*window)[CHANNELS], const depthwise_args &args, index_t row_offset, index_t first,
                        bool row_exists) {
    load_columns(window, WINDOW, WINDOW_RUN, (const elem *)args.windows, row_offset, (index_t)args.window.column, first,
                 (index_t)args.window_size[2], row_exists);
}
