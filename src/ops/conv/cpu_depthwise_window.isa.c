/* Depthwise convolution with a filter of up to nine taps.
 * Tile:  one row of pixels by one vector of groups, with the whole filter (or its gradient) in registers.
 * Flow:  each pixel multiplies its window straight from memory. Only those at the ends of a row look for padding.
 *        A stream takes the groups of one pixel in order instead, and loads the weights too.
 * Why:   with so few taps, cpu_depthwise.isa.c spends more instructions on its runs than on multiplying. */
#include "ops/conv/cpu_depthwise.h"

#include "blocks/cpu/vec.h"

enum { STRETCH = 64 /* pixels in one sum of the gradient */, STREAM_VECTORS = 8 };

typedef vec window_taps[WINDOW_TAPS][WINDOW_TAPS];

/* A stretch of one row, for one vector of groups. */
typedef struct {
    const float *source; /* at the first tap of the tile's first pixel, which may be padding */
    float *target, *weights;
    i64 begin, end;
    i64 repeated; /* the last vector overlaps the one before it by so many lanes */
} stretch;

typedef struct {
    bool gradient, at_edge;
    int rows;
} window_form;

INLINE void add_pixels(const depthwise_tile *t, window_form f, const stretch *s, i64 begin, i64 end, window_taps taps) {
    const window_row *w = &t->window;
    i64 pixel_step = w->pixel_step, tap_step = w->tap_step, row_step = t->source_step[HEIGHT];
    i64 target_step = t->target_stride[WIDTH];
    const float *source = s->source + begin * pixel_step;
    float *target = s->target + begin * target_step;
    for (i64 pixel = begin; pixel < end; pixel++, source += pixel_step, target += target_step) {
        vec sum = f.gradient ? vec_load(target) : vec_zero();
        UNROLL
        for (int j = 0; j < WINDOW_TAPS; j++) {
            if (f.at_edge && (pixel < w->low[j] || pixel >= w->high[j])) continue;
            UNROLL
            for (int i = 0; i < f.rows; i++) {
                vec input = vec_load(source + i * row_step + j * tap_step);
                if (f.gradient) taps[i][j] = vec_fma(input, sum, taps[i][j]);
                else sum = vec_fma(input, taps[i][j], sum);
            }
        }
        if (!f.gradient) vec_store(target, sum);
    }
}

INLINE void add_stretch(const depthwise_tile *t, bool gradient, int rows, const stretch *s) {
    window_taps taps;
    i64 row_step = t->weight_step[HEIGHT], step = t->window.weight_step;
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < WINDOW_TAPS; j++)
            taps[i][j] = gradient ? vec_zero() : vec_load(s->weights + i * row_step + j * step);
    }
    i64 low = min_of(max_of(t->window.inner_low, s->begin), s->end),
        high = max_of(min_of(t->window.inner_high, s->end), low);
    add_pixels(t, (window_form){gradient, true, rows}, s, s->begin, low, taps);
    add_pixels(t, (window_form){gradient, false, rows}, s, low, high, taps);
    add_pixels(t, (window_form){gradient, true, rows}, s, high, s->end, taps);
    UNROLL
    for (int i = 0; i < gradient * rows; i++) {
        UNROLL
        for (int j = 0; j < WINDOW_TAPS; j++) {
            float *total = s->weights + i * row_step + j * step;
            vec part = s->repeated ? vec_select(vec_first(s->repeated), vec_zero(), taps[i][j]) : taps[i][j];
            vec_store(total, vec_load(total) + part);
        }
    }
}

/* `span` has the offsets of the source and the weights, and the rows of the filter that meet the source. */
INLINE void visit_row(depthwise_tile *t, bool gradient, tap_span span, float *target) {
    i64 groups = t->size[GROUP], width = t->size[WIDTH];
    for (i64 begin = 0; begin < width; begin += STRETCH) {
        for (i64 group = 0; group < groups; group += LANES) {
            i64 at = min_of(group, groups - LANES);
            stretch s = {t->source + span.source + at,   target + at, t->weights + span.weights + at, begin,
                         min_of(begin + STRETCH, width), group - at};
            lookahead_step(&t->ahead);
            if (span.count == 3) add_stretch(t, gradient, 3, &s);
            else if (span.count == 2) add_stretch(t, gradient, 2, &s);
            else if (span.count == 1) add_stretch(t, gradient, 1, &s);
            else if (!gradient) add_stretch(t, false, 0, &s);
        }
    }
}

INLINE void stream_vectors(const float *source, const float *weights, float *target, const offset_pair *taps, i64 count,
                           int vectors) {
    vec sums[STREAM_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++) sums[v] = vec_zero();
    for (const offset_pair *tap = taps; tap < taps + count; tap++) {
        UNROLL
        for (i64 v = 0; v < vectors; v++)
            sums[v] =
                vec_fma(vec_load(source + tap->a + v * LANES), vec_load(weights + tap->other + v * LANES), sums[v]);
    }
    UNROLL
    for (i64 v = 0; v < vectors; v++) vec_store(target + v * LANES, sums[v]);
}

static void stream_row(depthwise_tile *t, tap_span span, float *target) {
    const window_row *w = &t->window;
    const i64 groups = t->size[GROUP], wide = (i64)STREAM_VECTORS * LANES;
    for (i64 pixel = 0; pixel < t->size[WIDTH]; pixel++, target += t->target_stride[WIDTH]) {
        offset_pair taps[MOST_STREAMED_TAPS];
        i64 count = 0, at = 0;
        for (i64 i = 0; i < span.count; i++)
            for (i64 j = 0; j < w->taps; j++)
                if (pixel >= w->low[j] && pixel < w->high[j])
                    taps[count++] = (offset_pair){span.source + i * t->source_step[HEIGHT] + pixel * w->pixel_step +
                                                      j * w->tap_step,
                                                  span.weights + i * t->weight_step[HEIGHT] + j * w->weight_step};
        for (; at + wide <= groups; at += wide)
            stream_vectors(t->source + at, t->weights + at, target + at, taps, count, STREAM_VECTORS);
        for (; at < groups; at += LANES) {
            at = min_of(at, groups - LANES);
            stream_vectors(t->source + at, t->weights + at, target + at, taps, count, 1);
        }
    }
}

INLINE void visit_tile(depthwise_tile *t, bool gradient) {
    const i64 *size = t->size, *stride = t->target_stride;
    i64 rows = size[OUTER] * size[DEPTH] * size[HEIGHT];
    t->ahead.step = ceil_div(t->ahead.quota, rows * ceil_div(size[WIDTH], STRETCH) * ceil_div(size[GROUP], LANES));
    for (i64 image = 0; image < size[OUTER]; image++) {
        for (i64 slice = 0; slice < size[DEPTH]; slice++) {
            for (i64 row = 0; row < size[HEIGHT]; row++) {
                tap_span span = t->spans[HEIGHT][row], depth = t->spans[DEPTH][slice];
                span.source += image * t->image_stride + depth.source + t->window.source, span.count *= depth.count;
                float *target = t->target + image * stride[OUTER] + slice * stride[DEPTH] + row * stride[HEIGHT];
                if (t->method == BY_STREAMS) stream_row(t, span, target);
                else visit_row(t, gradient, span, target);
            }
        }
    }
}

void FN(window_make_target)(depthwise_tile *t) { visit_tile(t, false); }
void FN(window_add_to_weights)(depthwise_tile *t) { visit_tile(t, true); }
