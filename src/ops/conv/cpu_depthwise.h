/* One tile of a depthwise convolution, as its kernels see it. Source, target and weights are f32 with the groups side
 * by side, in the tensors themselves or in buffers. Offsets and steps count floats. */
#pragma once

#include "ops/conv/cpu_tiling.h"

enum { PIECE_TAPS = 7, MOST_SIDE = 128, MOST_PIECES = 512, WINDOW_TAPS = 3, MOST_STREAMED_TAPS = 9 };

/* The taps of an outer axis that join one target position to the source: where the first one reads, and how many. */
typedef struct {
    i64 source, weights, count;
} tap_span;

/* Up to PIECE_TAPS taps of the innermost axis. Pixel r of a run meets input r + t through tap t. */
typedef struct {
    i64 source, weights;
    u32 taps, present; /* a bit for each input that is not padding */
} tap_piece;

/* Pixels of one row that are summed together. */
typedef struct {
    i64 target, pixels;
    const tap_piece *pieces, *end;
} pixel_run;

/* A kernel takes runs of pixels and pieces of the filter, or else for a small filter of one slice a pixel's whole
 * window: along a row with the weights in registers, or streaming through the groups. */
typedef enum { BY_RUNS, BY_WINDOWS, BY_STREAMS } depthwise_method;

/* In place of runs and pieces. */
typedef struct {
    i64 source, pixel_step, tap_step, weight_step; /* `source` is where the first pixel's first tap would read */
    i64 taps;
    i64 low[MOST_STREAMED_TAPS], high[MOST_STREAMED_TAPS]; /* the pixels for which a tap meets the source */
    i64 inner_low, inner_high;                             /* and for which all do */
} window_row;

typedef struct {
    const float *source;
    float *target, *weights;
    i64 size[BOX_AXES]; /* of the tile, which has at least a vector of groups */
    i64 image_stride;   /* in the source */
    const i64 *target_stride;
    i64 source_step[PLACE_AXES], weight_step[PLACE_AXES]; /* from one tap of a span or piece to the next */
    i64 pixel_step;                                       /* from one pixel of a run to the next */
    tap_span spans[WIDTH][MOST_SIDE];                     /* for DEPTH and HEIGHT */
    depthwise_method method;
    window_row window;
    i64 run_count;
    pixel_run runs[MOST_PIECES];
    tap_piece pieces[MOST_PIECES];
    lookahead ahead; /* its quota is for the whole tile */
} depthwise_tile;

typedef struct {
    int run_pixels;                         /* the most */
    void (*make_target)(depthwise_tile *t); /* from the source and the weights */
    void (*add_to_weights)(depthwise_tile *t);
    /* totals += parts. What rounding drops stays in the parts, so any number of tiles loses no more than one. */
    void (*carry)(float *totals, float *parts, i64 count);
} depthwise_kernels;

ISA_DECLARE(const depthwise_kernels, conv_depthwise);

#ifdef ISA
void FN(window_make_target)(depthwise_tile *t);
void FN(window_add_to_weights)(depthwise_tile *t);
#endif
