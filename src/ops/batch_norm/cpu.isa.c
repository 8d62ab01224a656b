/* Batch normalisation on a CPU.
 * Patch: up to 2048 elements (patch.h). A group is all the patches that belong to the same features.
 * Flow:  for each group, sum in double, work out its features, then go over its patches again to write the output.
 * Why:   a channels-first group is often still in the cache the second time. Sums in double need no running mean to be
 *        stable, and cost less than the memory traffic. Threads take whole groups, or parts of each if they are few. */
#include "blocks/cpu/patch.h"
#include "blocks/cpu/vec.h"
#include "ops/batch_norm/batch_norm.h"
#include <math.h>

#include "ops/batch_norm/feature_inline.h"

enum { HALF = LANES / 2 };
typedef float half_vec __attribute__((vector_size(HALF * sizeof(float))));
typedef double dvec __attribute__((vector_size(HALF * sizeof(double)), aligned(sizeof(double))));

typedef struct {
    const batch_norm_problem *p;
    const norm_call *n;
    patch_grid grid;
    i64 group_patches;
} job;

/* A group's features, row after row. The arrays have room for a vector to hang over their ends. */
typedef struct {
    i64 index, offset, columns, rows;
    float mean[PATCH_ELEMENTS + LANES], gain[PATCH_ELEMENTS + LANES], shift[PATCH_ELEMENTS + LANES];
    float slope[PATCH_ELEMENTS + LANES], add[PATCH_ELEMENTS + LANES];
    float mean_rest[PATCH_ELEMENTS], inverse[PATCH_ELEMENTS];
} group;

typedef struct {
    double first[PATCH_ELEMENTS + LANES], second[PATCH_ELEMENTS + LANES];
} totals;

static void set_feature(group *g, i64 i, feature f) {
    g->mean[i] = f.mean, g->gain[i] = f.gain, g->shift[i] = f.shift, g->slope[i] = f.slope, g->add[i] = f.offset;
    g->mean_rest[i] = f.mean_rest, g->inverse[i] = f.inverse;
}

static i64 parameter_offset(const job *j, const group *g, i64 i) {
    const walk_axis *axis = j->p->walk.axis;
    return g->offset + i / g->columns * axis[1].stride[NORM_SCALE] + i % g->columns * axis[0].stride[NORM_SCALE];
}

static void open_group(const job *j, i64 index, group *g) {
    patch whole = FN(patch_at)(&j->grid, j->p->kept, index, 0);
    g->index = index, g->offset = whole.offset[NORM_SCALE];
    g->columns = j->p->kept & 1 ? whole.columns : 1;
    g->rows = j->p->kept & 2 ? whole.rows : 1;
    i64 count = g->rows * g->columns;
    for (i64 i = 0; !j->p->measures && i < count; i++)
        set_feature(g, i, feature_stored(j->n, parameter_offset(j, g, i)));
    for (float *const *array = (float *[]){g->mean, g->gain, g->shift, g->slope, g->add, NULL}; *array; array++)
        vec_store(*array + count, vec_zero());
}

static void settle(const job *j, bool gradients, const totals *t, group *g) {
    for (i64 i = 0; i < g->rows * g->columns; i++) {
        i64 at = parameter_offset(j, g, i);
        feature_sums sums = {t->first[i], t->second[i]};
        if (!gradients) {
            set_feature(g, i, feature_measured(j->n, at, sums));
            continue;
        }
        feature f = {g->mean[i], g->gain[i], g->shift[i], 0, 0, g->mean_rest[i], g->inverse[i]};
        set_feature(g, i, feature_with_gradients(j->n, at, f, sums));
    }
}

/* ---- The element-wise passes ---- */

typedef enum { NORMALISED, CLAMPED, GATED, SCALED_GRADIENT, INPUT_GRADIENT } formula;

typedef struct {
    const float *x, *dy;
    float *out;
    i64 feature;
    float low, high;
} row;

INLINE void map_vector(formula which, bool along, const group *g, row r, i64 i, i64 n) {
#define COEFFICIENT(name) (along ? vec_load(g->name + r.feature + i) : vec_splat(g->name[r.feature]))
    vec centred = vec_load_n(r.x + i, n) - COEFFICIENT(mean), gain = COEFFICIENT(gain);
    vec z = vec_fma(centred, gain, COEFFICIENT(shift)), dy = which >= GATED ? vec_load_n(r.dy + i, n) : z;
    vmask open = vec_less(vec_splat(r.low), z) & vec_less_equal(z, vec_splat(r.high));
    vec out = which == NORMALISED        ? z
              : which == CLAMPED         ? vec_clamp(z, r.low, r.high)
              : which == GATED           ? vec_select(open, dy, vec_zero())
              : which == SCALED_GRADIENT ? gain * dy
                                         : vec_fma(gain, dy, vec_fma(COEFFICIENT(slope), centred, COEFFICIENT(add)));
    vec_store_n(r.out + i, out, n);
}

INLINE void map_rows(formula which, bool along, const group *g, const patch *p, row r) {
    i64 columns = p->columns, feature_step = g->rows > 1 ? g->columns : 0;
    for (i64 k = p->rows; k; k--, r.x += columns, r.dy += columns, r.out += columns, r.feature += feature_step) {
        i64 i = 0;
        for (; i + LANES <= columns; i += LANES) map_vector(which, along, g, r, i, LANES);
        if (i < columns) map_vector(which, along, g, r, i, columns - i);
    }
}

INLINE void map_patch(formula which, const job *j, const group *g, const patch *p, const float *x, const float *dy,
                      float *out) {
    row r = {x, dy, out, 0, j->n->low, j->n->high};
    if (g->columns > 1) map_rows(which, true, g, p, r);
    else map_rows(which, false, g, p, r);
}

static const float *load(const job *j, const patch *p, int which, patch_buffer *buffer) {
    return FN(patch_load)(&j->p->walk, p, which, j->n->data[which], buffer);
}

/* dy times the slope of the function. */
static const float *load_gradient(const job *j, const group *g, const patch *p, const float *x, patch_buffer *buffer) {
    const float *dy = load(j, p, NORM_DY, buffer);
    if (!j->p->function.mode) return dy;
    map_patch(GATED, j, g, p, x, dy, buffer->at);
    return buffer->at;
}

static void write_part(const job *j, const group *g, i64 part, i64 parts) {
    const norm_call *n = j->n;
    patch_buffer buffer, dy_buffer;
    for (i64 i = j->group_patches * part / parts; i < j->group_patches * (part + 1) / parts; i++) {
        patch p = FN(patch_at)(&j->grid, j->p->kept, g->index, i);
        bool direct = patch_is_plain(&j->p->walk, &p, NORM_OUT) && n->alpha == 1 && n->beta == 0;
        float *out = direct ? (float *)n->data[NORM_OUT] + p.offset[NORM_OUT] : buffer.at;
        const float *x = load(j, &p, NORM_X, &buffer);
        const float *dy = j->p->backward ? load_gradient(j, g, &p, x, &dy_buffer) : x;
        if (j->p->backward && j->p->inference) map_patch(SCALED_GRADIENT, j, g, &p, x, dy, out);
        else if (j->p->backward) map_patch(INPUT_GRADIENT, j, g, &p, x, dy, out);
        else if (j->p->function.mode) map_patch(CLAMPED, j, g, &p, x, dy, out);
        else map_patch(NORMALISED, j, g, &p, x, dy, out);
        if (!direct) FN(patch_blend)(&j->p->walk, &p, NORM_OUT, n->data[NORM_OUT], out, n->alpha, n->beta);
    }
}

/* ---- The sums of a and of a x ---- */

typedef struct {
    dvec first[2], second[2];
} vector_sums;

INLINE void add_vector(vector_sums *s, const float *a, const float *x, i64 n) {
    union {
        vec whole;
        half_vec half[2];
    } narrow_a = {vec_load_n(a, n)}, narrow_x = {vec_load_n(x, n)};
    UNROLL
    for (int h = 0; h < 2; h++) {
        dvec wide = __builtin_convertvector(narrow_a.half[h], dvec);
        s->first[h] += wide;
        s->second[h] += wide * __builtin_convertvector(narrow_x.half[h], dvec);
    }
}

INLINE void add_row(const float *a, const float *x, i64 count, double *first, double *second) {
    vector_sums s = {0};
    i64 i = 0;
    for (; i + LANES <= count; i += LANES) add_vector(&s, a + i, x + i, LANES);
    if (i < count) add_vector(&s, a + i, x + i, count - i);
    dvec firsts = s.first[0] + s.first[1], seconds = s.second[0] + s.second[1];
    UNROLL
    for (int k = 0; k < HALF; k++) *first += firsts[k], *second += seconds[k];
}

INLINE void add_columns(const float *a, const float *x, i64 rows, i64 columns, totals *t) {
    for (i64 i = 0; i < columns; i += LANES) {
        dvec *first = (dvec *)(t->first + i), *second = (dvec *)(t->second + i);
        vector_sums s = {{first[0], first[1]}, {second[0], second[1]}};
        for (i64 at = i; at < rows * columns; at += columns) {
            if (i + LANES <= columns) add_vector(&s, a + at, x + at, LANES);
            else add_vector(&s, a + at, x + at, columns - i);
        }
        first[0] = s.first[0], first[1] = s.first[1], second[0] = s.second[0], second[1] = s.second[1];
    }
}

INLINE void add_patch(const group *g, const patch *p, const float *a, const float *x, totals *t) {
    i64 length = p->rows / g->rows * p->columns;
    if (g->columns > 1) add_columns(a, x, p->rows / g->rows, g->rows * g->columns, t);
    for (i64 k = 0; g->columns == 1 && k < g->rows; k++)
        add_row(a + k * length, x + k * length, length, t->first + k, t->second + k);
}

static void clear(const group *g, totals *t) {
    size_t bytes = (size_t)(g->rows * g->columns + LANES) * sizeof(double);
    memset(t->first, 0, bytes), memset(t->second, 0, bytes);
}

static void sum_part(const job *j, bool gradients, const group *g, i64 part, i64 parts, totals *t) {
    patch_buffer buffer, dy_buffer;
    clear(g, t);
    for (i64 i = j->group_patches * part / parts; i < j->group_patches * (part + 1) / parts; i++) {
        patch p = FN(patch_at)(&j->grid, j->p->kept, g->index, i);
        const float *x = load(j, &p, NORM_X, &buffer);
        if (gradients) add_patch(g, &p, load_gradient(j, g, &p, x, &dy_buffer), x, t);
        else add_patch(g, &p, x, x, t);
    }
}

/* ---- Threads ---- */

static void run_whole_group(const job *j, i64 index) {
    group g;
    totals t;
    open_group(j, index, &g);
    for (int gradients = !j->p->measures; gradients <= j->p->backward; gradients++) {
        sum_part(j, gradients, &g, 0, 1, &t);
        settle(j, gradients, &t, &g);
    }
    write_part(j, &g, 0, 1);
}

static void run_group_in_parts(const job *j, i64 index, int parts) {
    group g;
    open_group(j, index, &g);
    for (int gradients = !j->p->measures; gradients <= j->p->backward; gradients++) {
        totals all;
        clear(&g, &all);
#pragma omp parallel for num_threads(parts) ordered schedule(static, 1)
        for (int part = 0; part < parts; part++) {
            totals t;
            sum_part(j, gradients, &g, part, parts, &t);
#pragma omp ordered
            for (i64 i = 0; i < g.rows * g.columns; i++) all.first[i] += t.first[i], all.second[i] += t.second[i];
        }
        settle(j, gradients, &all, &g);
    }
#pragma omp parallel for num_threads(parts) schedule(static, 1)
    for (int part = 0; part < parts; part++) write_part(j, &g, part, parts);
}

void FN(batch_norm_vectors)(const batch_norm_problem *p, const norm_call *n) {
    job j = {p, n, FN(patch_grid_of)(&p->walk)};
    j.group_patches = FN(patch_count)(&j.grid, ~p->kept);
    i64 groups = FN(patch_count)(&j.grid, p->kept), elements = p->features * p->terms;
    int threads = elements / ELEMENTS_PER_THREAD > 1 ? p->base.threads : 1;
    /* The groups that do not make a full round of the threads are shared, if that is worth waking them for. */
    i64 whole = elements / groups / ELEMENTS_PER_THREAD > 1 ? groups - groups % threads : groups;
#pragma omp parallel for num_threads(threads) if (threads > 1 && whole)
    for (i64 i = 0; i < whole; i++) run_whole_group(&j, i);
    for (i64 i = whole; i < groups; i++) run_group_in_parts(&j, i, threads);
}
