/* The kernels of depthwise convolution.
 * Tile:  a run of 14 pixels (7 with 16 registers) by one vector of groups, and a piece of up to 7 taps, in registers.
 * Flow:  each input of a row is loaded once and meets every tap of the piece. Padding is never loaded.
 * Why:   groups share no input, so sliding along the row is the only way to multiply more than is loaded.
 */
#include "ops/conv/cpu_depthwise.h"

#include "blocks/cpu/vec.h"
#include <math.h>

enum { RUN = VEC_REGISTERS / 16 * 7 };

/* One run and vector of groups. */
typedef struct {
    const float *source;
    float *target, *weights;
    const pixel_run *run;
    tap_span depth, height;
    i64 repeated; /* the last vector overlaps the one before it by so many lanes */
} place;

INLINE void add_row_to_pixels(const depthwise_tile *t, const place *p, int taps, tap_piece piece, vec sums[RUN]) {
    vec filter[PIECE_TAPS];
    i64 at = piece.weights, step = t->source_step[WIDTH];
    UNROLL
    for (int k = 0; k < taps; k++, at = advanced(at, t->weight_step[WIDTH])) filter[k] = vec_load(p->weights + at);
    at = piece.source;
    UNROLL
    for (int i = 0; i < RUN + taps - 1; i++, at = advanced(at, step)) {
        if (__builtin_expect(!(piece.present & 1u << i), 0)) continue;
        vec input = vec_load(p->source + at);
        UNROLL
        for (int k = 0; k < taps; k++)
            if (i >= k && i - k < RUN) sums[i - k] = vec_fma(input, filter[k], sums[i - k]);
    }
}

INLINE void add_row_to_taps(const depthwise_tile *t, const place *p, int taps, tap_piece piece, const vec pixels[RUN]) {
    vec sums[PIECE_TAPS], inputs[RUN + PIECE_TAPS];
    i64 at = piece.source, step = t->source_step[WIDTH], count = p->run->pixels;
    UNROLL
    for (int k = 0; k < taps; k++) sums[k] = vec_zero();
    UNROLL
    for (int i = 0; i < RUN + taps - 1; i++, at = advanced(at, step)) {
        int r = i - taps + 1;
        if (r == count) break;
        inputs[i] = __builtin_expect(piece.present >> i & 1, 1) ? vec_load(p->source + at) : vec_zero();
        UNROLL
        for (int k = 0; k < taps; k++)
            if (r >= 0) sums[k] = vec_fma(inputs[r + k], pixels[r], sums[k]);
    }
    at = piece.weights, step = t->weight_step[WIDTH];
    UNROLL
    for (int k = 0; k < taps; k++, at = advanced(at, step)) {
        if (p->repeated) sums[k] = vec_select(vec_first(p->repeated), vec_zero(), sums[k]);
        vec_store(p->weights + at, vec_load(p->weights + at) + sums[k]);
    }
}

INLINE void add_rows(const depthwise_tile *t, const place *p, bool gradient, int taps, tap_piece piece,
                     vec pixels[RUN]) {
    for (i64 i = 0; i < p->depth.count; i++) {
        tap_piece row = piece;
        for (i64 j = 0; j < p->height.count; j++) {
            if (gradient) add_row_to_taps(t, p, taps, row, pixels);
            else add_row_to_pixels(t, p, taps, row, pixels);
            row.source += t->source_step[HEIGHT], row.weights += t->weight_step[HEIGHT];
        }
        piece.source += t->source_step[DEPTH], piece.weights += t->weight_step[DEPTH];
    }
}

INLINE void visit_place(const depthwise_tile *t, const place *p, bool gradient) {
    vec pixels[RUN];
    i64 count = p->run->pixels, step = t->pixel_step, at = 0;
    UNROLL
    for (int r = 0; r < RUN; r++, at = advanced(at, step))
        pixels[r] = gradient && r < count ? vec_load(p->target + at) : vec_zero();
    for (const tap_piece *next = p->run->pieces; next < p->run->end; next++) {
        tap_piece piece = *next;
        piece.source += p->depth.source + p->height.source, piece.weights += p->depth.weights + p->height.weights;
        switch (piece.taps) {
        case 1: add_rows(t, p, gradient, 1, piece, pixels); break;
        case 2: add_rows(t, p, gradient, 2, piece, pixels); break;
        case 3: add_rows(t, p, gradient, 3, piece, pixels); break;
        case 4: add_rows(t, p, gradient, 4, piece, pixels); break;
        case 5: add_rows(t, p, gradient, 5, piece, pixels); break;
        case 6: add_rows(t, p, gradient, 6, piece, pixels); break;
        default: add_rows(t, p, gradient, PIECE_TAPS, piece, pixels);
        }
    }
    at = 0;
    UNROLL
    for (int r = 0; r < RUN; r++, at = advanced(at, step))
        if (!gradient && r < count) vec_store(p->target + at, pixels[r]);
}

/* Down a column of runs, so that the rows which the taps share stay in the level-1 cache. */
INLINE void visit_column(depthwise_tile *t, place p, bool gradient) {
    const float *source = p.source;
    float *target = p.target;
    i64 groups = t->size[GROUP];
    for (i64 row = 0; row < t->size[HEIGHT]; row++) {
        p.height = t->spans[HEIGHT][row];
        for (i64 group = 0; group < groups; group += LANES) {
            i64 at = min_of(group, groups - LANES);
            p.source = source + at, p.weights = t->weights + at, p.repeated = group - at;
            p.target = target + row * t->target_stride[HEIGHT] + at;
            lookahead_step(&t->ahead);
            visit_place(t, &p, gradient);
        }
    }
}

INLINE void visit_tile(depthwise_tile *t, bool gradient) {
    const i64 *size = t->size, *stride = t->target_stride;
    i64 places = size[OUTER] * size[DEPTH] * size[HEIGHT] * t->run_count * ceil_div(size[GROUP], LANES);
    t->ahead.step = ceil_div(t->ahead.quota, places);
    for (i64 image = 0; image < size[OUTER]; image++) {
        for (i64 slice = 0; slice < size[DEPTH]; slice++) {
            for (const pixel_run *run = t->runs; run < t->runs + t->run_count; run++) {
                float *target = t->target + image * stride[OUTER] + slice * stride[DEPTH] + run->target;
                place p = {t->source + image * t->image_stride, target, .run = run, .depth = t->spans[DEPTH][slice]};
                visit_column(t, p, gradient);
            }
        }
    }
}

static void make_target(depthwise_tile *t) {
    if (t->method != BY_RUNS) FN(window_make_target)(t);
    else visit_tile(t, false);
}

static void add_to_weights(depthwise_tile *t) {
    if (t->method != BY_RUNS) FN(window_add_to_weights)(t);
    else visit_tile(t, true);
}

static void carry(float *totals, float *parts, i64 count) {
    for (i64 i = 0; i < count; i += LANES) {
        vec total = vec_load(totals + i), part = vec_load(parts + i), sum = total + part;
        vec_store(totals + i, sum);
        vec_store(parts + i, vec_select(vec_less(vec_abs(sum), vec_splat(INFINITY)), total - sum + part, vec_zero()));
    }
}

const depthwise_kernels FN(conv_depthwise) = {RUN, make_target, add_to_weights, carry};
