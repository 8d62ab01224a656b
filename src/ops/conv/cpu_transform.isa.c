/* Winograd's transforms; cpu_transform.h has their contract.
 * Tile:  up to 6 x 6 vectors of channels, in registers as far as they go.
 * Flow:  transform each column and then each row. The points are 0, pairs +a and -a, and infinity, so a pair shares the
 *        even and the odd half of its polynomial.
 * Why:   pairs near 1 whose squares are exact in f32 have about half the error of the usual 1 and 2. */
#include "ops/conv/cpu_transform.h"

#include "blocks/cpu/vec.h"

typedef struct {
    transform_kind kind;
    int points, elements;
} tile_form;

INLINE int pairs_of(tile_form f) { return f.points / 2 - 1; }

/* The positive point of a pair. */
INLINE double pair_point(tile_form f, int pair) {
    if (f.points == 4) return 1;
    if (f.points == 6) return pair ? 1.5 : 0.625;
    return pair == 0 ? 1 : pair == 1 ? 0.5 : 2;
}

INLINE double power(double x, int n) {
    double result = 1;
    UNROLL
    for (int i = 0; i < n; i++) result *= x;
    return result;
}

/* The product of x x - a a over the pairs, but for the one that is `skipped`. */
INLINE double vanishing(tile_form f, double x, int skipped) {
    double result = 1;
    UNROLL
    for (int j = 0; j < pairs_of(f); j++)
        if (j != skipped) result *= x * x - power(pair_point(f, j), 2);
    return result;
}

INLINE vec scaled(double factor, vec v) { return factor == 1 ? v : (float)factor * v; }

INLINE vec add_scaled(vec sum, double factor, vec v) {
    return factor == 1 ? sum + v : factor == -1 ? sum - v : vec_fma(vec_splat((float)factor), v, sum);
}

/* The dot product of in[0], in[2], ... with the coefficients of that polynomial, taken a factor at a time. */
INLINE vec apply_vanishing(tile_form f, const vec *in, int skipped) {
    vec v[ROW_POINTS / 2];
    int left = pairs_of(f) + (skipped < 0);
    UNROLL
    for (i64 i = 0; i < left; i++) v[i] = in[2 * i];
    UNROLL
    for (int j = 0; j < pairs_of(f); j++) {
        if (j == skipped) continue;
        left--;
        UNROLL
        for (int i = 0; i < ROW_POINTS / 2 - 1; i++)
            if (i < left) v[i] = add_scaled(v[i + 1], -power(pair_point(f, j), 2), v[i]);
    }
    return v[0];
}

INLINE void interpolate(tile_form f, const vec *in, vec *out) {
    out[0] = apply_vanishing(f, in, -1);
    out[f.points - 1] = apply_vanishing(f, in + 1, -1);
    UNROLL
    for (int j = 0; j < pairs_of(f); j++) {
        vec odd = apply_vanishing(f, in + 1, j), even = apply_vanishing(f, in + 2, j);
        out[2 * j + 1] = add_scaled(even, pair_point(f, j), odd);
        out[2 * j + 2] = add_scaled(even, -pair_point(f, j), odd);
    }
}

/* Also divides by the denominators of Lagrange's formula, since every pass evaluates exactly one operand. */
INLINE void evaluate(tile_form f, const vec *in, vec *out) {
    out[0] = scaled(1 / vanishing(f, 0, -1), in[0]);
    out[f.points - 1] = in[f.elements - 1];
    UNROLL
    for (int j = 0; j < pairs_of(f); j++) {
        double a = pair_point(f, j), scale = 1 / (2 * a * a * vanishing(f, a, j));
        vec even = scaled(scale, in[0]), odd = in[1];
        UNROLL
        for (int i = 2; i < f.elements; i++) {
            if (i % 2) odd = add_scaled(odd, power(a, i - 1), in[i]);
            else even = add_scaled(even, scale * power(a, i), in[i]);
        }
        out[2 * j + 1] = add_scaled(even, scale * a, odd);
        out[2 * j + 2] = add_scaled(even, -scale * a, odd);
    }
}

INLINE void collect(tile_form f, const vec *in, vec *out) {
    UNROLL
    for (int i = 0; i < f.elements; i++) {
        bool at_end = i == 0 || i == f.elements - 1;
        UNROLL
        for (int j = 0; j < pairs_of(f); j++) {
            vec half = i % 2 ? in[2 * j + 1] - in[2 * j + 2] : in[2 * j + 1] + in[2 * j + 2];
            double factor = power(pair_point(f, j), i);
            if (j) out[i] = add_scaled(out[i], factor, half);
            else out[i] = at_end ? add_scaled(in[i ? f.points - 1 : 0], factor, half) : scaled(factor, half);
        }
    }
}

INLINE void transform_line(tile_form f, const vec *in, vec *out) {
    if (f.kind == INTERPOLATE) interpolate(f, in, out);
    else if (f.kind == EVALUATE) evaluate(f, in, out);
    else collect(f, in, out);
}

/* One tile and vector of channels. */
typedef struct {
    float *elements, *points;
    i64 element, row_step, column_step, point_stride;
    u32 rows, columns; /* those that are present */
} tile;

/* Gives the element at `*at` if its bit is set, and moves on. */
INLINE vec next_element(const tile *t, i64 *at, i64 step, u32 bit) {
    vec v = __builtin_expect(bit != 0, 1) ? vec_load(t->elements + *at) : vec_zero();
    *at = advanced(*at, step);
    return v;
}

INLINE void to_points(tile_form f, tile t) {
    bool planar = f.points < ROW_POINTS;
    int height = planar ? f.elements : 1, point_rows = planar ? f.points : 1;
    vec half[ROW_POINTS][ROW_POINTS], in[ROW_POINTS], out[ROW_POINTS];
    UNROLL
    for (int j = 0; j < f.elements; j++, t.element = advanced(t.element, t.column_step)) {
        u32 rows = t.columns >> j & 1 ? t.rows : 0;
        i64 at = t.element;
        UNROLL
        for (int i = 0; i < height; i++) in[i] = next_element(&t, &at, t.row_step, rows & 1u << i);
        if (planar) transform_line(f, in, out);
        UNROLL
        for (int i = 0; i < point_rows; i++) half[i][j] = planar ? out[i] : in[0];
    }
    i64 at = 0;
    UNROLL
    for (int i = 0; i < point_rows; i++) {
        transform_line(f, half[i], out);
        UNROLL
        for (int j = 0; j < f.points; j++, at = advanced(at, t.point_stride)) vec_store(t.points + at, out[j]);
    }
}

INLINE void to_elements(tile_form f, tile t) {
    bool planar = f.points < ROW_POINTS;
    int height = planar ? f.elements : 1, point_rows = planar ? f.points : 1;
    vec half[ROW_POINTS][ROW_POINTS], in[ROW_POINTS], out[ROW_POINTS];
    i64 at = 0;
    UNROLL
    for (int i = 0; i < point_rows; i++) {
        UNROLL
        for (int j = 0; j < f.points; j++, at = advanced(at, t.point_stride)) in[j] = vec_load(t.points + at);
        transform_line(f, in, out);
        UNROLL
        for (int j = 0; j < f.elements; j++) half[j][i] = out[j];
    }
    UNROLL
    for (int j = 0; j < f.elements; j++, t.element = advanced(t.element, t.column_step)) {
        u32 rows = t.columns >> j & 1 ? t.rows : 0;
        if (planar) transform_line(f, half[j], out);
        at = t.element;
        UNROLL
        for (int i = 0; i < height; i++, at = advanced(at, t.row_step))
            if (__builtin_expect((rows & 1u << i) != 0, 1)) vec_store(t.elements + at, planar ? out[i] : half[j][0]);
    }
}

/* The tiles of one row, whose lines on the other axes add up to `row`. */
INLINE void transform_row(tile_form f, const transform *p, tile_line row) {
    tile t = {.row_step = p->step[HEIGHT],
              .column_step = p->step[WIDTH],
              .point_stride = p->point_stride,
              .rows = row.present};
    i64 channels = p->channels, last = max_of(channels - LANES, 0);
    for (const tile_line *line = p->lines[WIDTH]; line < p->lines[WIDTH] + p->count[WIDTH]; line++) {
        float *points = p->point_base + row.point + line->point + (row.piece + line->piece) * p->piece_stride;
        t.element = row.element + line->element, t.columns = line->present;
        for (i64 channel = 0; channel < channels; channel += LANES) {
            i64 at = min_of(channel, last); /* the last vector overlaps the one before it */
            t.elements = p->element_base + at, t.points = points + at;
            if (f.kind == COLLECT) to_elements(f, t);
            else to_points(f, t);
        }
    }
}

typedef void row_kernel(const transform *t, tile_line row);

#define DEFINE_ROW(kind, points, elements)                                                                             \
    static void kind##_##points##_##elements(const transform *t, tile_line row) {                                      \
        transform_row((tile_form){kind, points, elements}, t, row);                                                    \
    }
#define NAME_ROW(kind, points, elements) [kind][(points) / 2][elements] = kind##_##points##_##elements,
#define EACH_PLANE(X, kind) X(kind, 4, 2) X(kind, 4, 3) X(kind, 6, 2) X(kind, 6, 3) X(kind, 6, 4) X(kind, 6, 5)
#define EACH_ROW(X, kind) X(kind, 8, 2) X(kind, 8, 3) X(kind, 8, 4) X(kind, 8, 5) X(kind, 8, 6) X(kind, 8, 7)
#define EACH_WHOLE(X, kind) X(kind, 4, 4) X(kind, 6, 6) X(kind, 8, 8)
#define EACH_FORM(X)                                                                                                   \
    EACH_WHOLE(X, INTERPOLATE) EACH_PLANE(X, EVALUATE) EACH_ROW(X, EVALUATE) EACH_PLANE(X, COLLECT) EACH_ROW(X, COLLECT)

EACH_FORM(DEFINE_ROW)
static row_kernel *const row_kernels[COLLECT + 1][ROW_POINTS / 2 + 1][ROW_POINTS + 1] = {EACH_FORM(NAME_ROW)};

static void run(const transform *t) {
    row_kernel *along_row = row_kernels[t->kind][t->points / 2][t->elements];
    const tile_line *slices = t->lines[DEPTH], *rows = t->lines[HEIGHT];
    for (i64 outer = 0; outer < t->count[OUTER]; outer++)
        for (const tile_line *d = slices; d < slices + t->count[DEPTH]; d++)
            for (const tile_line *h = rows; h < rows + t->count[HEIGHT]; h++)
                along_row(t, (tile_line){outer * t->step[OUTER] + d->element + h->element,
                                         outer * t->outer_point + d->point + h->point, d->piece + h->piece,
                                         d->present ? h->present : 0});
}

const transform_kernels FN(conv_transform) = {run};
