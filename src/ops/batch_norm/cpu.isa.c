/* Batch normalisation on a CPU.
 * Group: the patches that belong to the same features (blocks/cpu/reduce.h).
 * Flow:  for each group, sum in double, work out its features, then go over its patches again to write the output.
 * Why:   a channels-first group is often still in the cache the second time. Sums in double need no running mean to be
 *        stable, and cost less than the memory traffic. */
#include "blocks/cpu/spread.h"
#include "blocks/cpu/tasks.h"
#include "ops/batch_norm/batch_norm.h"
#include <math.h>

#include "ops/batch_norm/feature_inline.h"

enum { HALF = LANES / 2 };
typedef float half_vec __attribute__((vector_size(HALF * sizeof(float))));
typedef double dvec __attribute__((vector_size(HALF * sizeof(double)), aligned(sizeof(double))));

/* The fields of a `feature`. */
enum { MEAN, GAIN, SHIFT, SLOPE, OFFSET, MEAN_REST, INVERSE, FIELDS };

typedef struct {
    const batch_norm_problem *p;
    const call *call;
    norm_call n;
    const reduce_group *group;
    float (*features)[PATCH_ELEMENTS + LANES]; /* the excess keeps the fields out of each other's place in the cache */
} job;

/* A vector may hang over the end. */
typedef struct {
    double first[PATCH_ELEMENTS + LANES], second[PATCH_ELEMENTS + LANES];
} totals;

static void set_feature(const job *j, i64 i, feature f) {
    const float fields[FIELDS] = {f.mean, f.gain, f.shift, f.slope, f.offset, f.mean_rest, f.inverse};
    for (int k = 0; k < FIELDS; k++) j->features[k][i] = fields[k];
}

static feature feature_at(const job *j, i64 i) {
    return (feature){j->features[MEAN][i], j->features[GAIN][i], j->features[SHIFT][i],
                     .mean_rest = j->features[MEAN_REST][i], .inverse = j->features[INVERSE][i]};
}

static i64 parameter_offset(const job *j, i64 i) {
    const walk_axis *axis = j->group->grid->walk->axis;
    u32 columns = (u32)j->group->results.columns;
    return j->group->first.offset[NORM_SCALE] + (u32)i / columns * axis[1].stride[NORM_SCALE] +
           (u32)i % columns * axis[0].stride[NORM_SCALE];
}

static const float *load(const job *j, const patch *p, int which, patch_buffer *buffer) {
    return FN(patch_load)(j->group->grid->walk, p, which, j->n.data[which], buffer);
}

static patch_place place_of(const job *j, const patch *p, int which) {
    return patch_place_of(j->group->grid->walk, p, which, j->n.data[which]);
}

/* ---- The element-wise passes. Their inputs are x and dy, and their context is the function's two corners. ---- */

#define FORMULA(name, value)                                                                                           \
    INLINE vec name(const void *context, const vec *in, const vec *f) {                                                \
        const float *corners = context;                                                                                \
        return (void)corners, (value);                                                                                 \
    }

FORMULA(normalised, vec_fma(in[0] - f[MEAN], f[GAIN], f[SHIFT]))
FORMULA(clamped, vec_clamp(normalised(corners, in, f), corners[0], corners[1]))
FORMULA(scaled_gradient, f[GAIN] * in[1])
FORMULA(input_gradient, vec_fma(f[GAIN], in[1], vec_fma(f[SLOPE], in[0] - f[MEAN], f[OFFSET])))

INLINE vec gated(const void *context, const vec *in, const vec *f) {
    const float *corners = context;
    vec z = normalised(corners, in, f);
    return vec_select(vec_less(vec_splat(corners[0]), z) & vec_less_equal(z, vec_splat(corners[1])), in[1], vec_zero());
}

INLINE void apply(spread_form form, const job *j, const patch *p, spread_arrays a) {
    UNROLL
    for (int k = 0; k < form.results; k++) a.results[k] = j->features[k];
    spread_patch(form, (const float[]){j->n.low, j->n.high}, j->group, p, a);
}

/* dy times the slope of the function. */
static const float *load_gradient(const job *j, const patch *p, const float *x, patch_buffer *buffer) {
    const float *dy = load(j, p, NORM_DY, buffer);
    if (!j->p->function.mode) return dy;
    apply((spread_form){gated, 2, 3}, j, p, (spread_arrays){buffer->at, {x, dy}});
    return buffer->at;
}

static void write_patch(const job *j, i64 i) {
    const batch_norm_problem *b = j->p;
    patch p = reduce_patch(j->group, i), next = reduce_patch_after(j->group, i);
    patch_buffer x, dy, result;
    spread_arrays a = {patch_target(j->group->grid->walk, &p, NORM_OUT, j->call, &result),
                       {load(j, &p, NORM_X, &x)},
                       .hint = {place_of(j, &next, NORM_OUT), place_of(j, &next, NORM_X)}};
    if (b->backward) a.in[1] = load_gradient(j, &p, a.in[0], &dy), a.hint[2] = place_of(j, &next, NORM_DY);
    if (b->backward && b->inference) apply((spread_form){scaled_gradient, 2, 2, 3}, j, &p, a);
    else if (b->backward) apply((spread_form){input_gradient, 2, 5, 3}, j, &p, a);
    else if (b->function.mode) apply((spread_form){clamped, 1, 3, 2}, j, &p, a);
    else apply((spread_form){normalised, 1, 3, 2}, j, &p, a);
    if (a.out == result.at) FN(patch_blend)(j->group->grid->walk, &p, NORM_OUT, j->call, result.at);
}

/* ---- The sums of a and of a x ---- */

typedef struct {
    const float *a, *x;
    uintptr_t next_a, next_x; /* to ask for meanwhile */
} terms;

typedef struct {
    dvec first[2], second[2];
} vector_sums;

INLINE void add_vector(vector_sums *s, terms t, i64 at, i64 n) {
    union {
        vec whole;
        half_vec half[2];
    } a = {vec_load_n(t.a + at, n)}, x = {vec_load_n(t.x + at, n)};
    UNROLL
    for (int h = 0; h < 2; h++) {
        dvec wide = __builtin_convertvector(a.half[h], dvec);
        s->first[h] += wide;
        s->second[h] += wide * __builtin_convertvector(x.half[h], dvec);
    }
}

/* The next patch is asked for in the order of memory, whatever the order of this one. */
INLINE void ask_ahead(terms *t, i64 count) {
    prefetch_address(t->next_a), prefetch_address(t->next_x);
    t->next_a += (uintptr_t)count * sizeof(float), t->next_x += (uintptr_t)count * sizeof(float);
}

INLINE void add_rows(terms t, i64 rows, i64 columns, totals *sums) {
    for (i64 row = 0; row < rows; row++, t.a += columns, t.x += columns) {
        vector_sums s = {0};
        i64 i = 0;
        for (; i + LANES <= columns; i += LANES) add_vector(&s, t, i, LANES), ask_ahead(&t, LANES);
        if (i < columns) add_vector(&s, t, i, columns - i), ask_ahead(&t, columns - i);
        dvec firsts = s.first[0] + s.first[1], seconds = s.second[0] + s.second[1];
        double first = sums->first[row], second = sums->second[row];
        UNROLL
        for (int k = 0; k < HALF; k++) first += firsts[k], second += seconds[k];
        sums->first[row] = first, sums->second[row] = second;
    }
}

INLINE void add_columns(terms t, i64 rows, i64 columns, totals *sums) {
    for (i64 i = 0; i < columns; i += LANES) {
        dvec *first = (dvec *)(sums->first + i), *second = (dvec *)(sums->second + i);
        vector_sums s = {{first[0], first[1]}, {second[0], second[1]}};
        for (i64 at = i; at < rows * columns; at += columns) {
            if (i + LANES <= columns) add_vector(&s, t, at, LANES), ask_ahead(&t, LANES);
            else add_vector(&s, t, at, columns - i), ask_ahead(&t, columns - i);
        }
        first[0] = s.first[0], first[1] = s.first[1], second[0] = s.second[0], second[1] = s.second[1];
    }
}

INLINE void add_patch(const patch *results, const patch *p, terms t, totals *sums) {
    if (results->columns > 1) add_columns(t, p->rows / results->rows, patch_elements(results), sums);
    else add_rows(t, results->rows, patch_elements(p) / results->rows, sums);
}

static void clear(const job *j, totals *t) {
    size_t bytes = (size_t)(patch_elements(&j->group->results) + LANES) * sizeof(double);
    memset(t->first, 0, bytes), memset(t->second, 0, bytes);
}

static void sum_part(const job *j, bool gradients, i64 part, totals *sums) {
    const reduce_group *g = j->group;
    patch_buffer buffer, dy;
    clear(j, sums);
    for (i64 i = g->patches * part / g->threads; i < g->patches * (part + 1) / g->threads; i++) {
        patch p = reduce_patch(g, i), next = reduce_patch_after(g, i);
        const float *x = load(j, &p, NORM_X, &buffer);
        uintptr_t next_x = place_of(j, &next, NORM_X).start;
        if (!gradients) add_patch(&g->results, &p, (terms){x, x, next_x, next_x}, sums);
        else
            add_patch(&g->results, &p,
                      (terms){load_gradient(j, &p, x, &dy), x, place_of(j, &next, NORM_DY).start, next_x}, sums);
    }
}

static void sum_shared(const job *j, bool gradients, totals *all) {
    clear(j, all);
#pragma omp parallel for num_threads(threads_up_to(j->group->threads)) ordered schedule(static, 1)
    for (int part = 0; part < j->group->threads; part++) {
        totals t;
        sum_part(j, gradients, part, &t);
#pragma omp ordered
        for (i64 i = 0; i < patch_elements(&j->group->results); i++)
            all->first[i] += t.first[i], all->second[i] += t.second[i];
    }
}

static void settle(const job *j, bool gradients) {
    totals t;
    if (j->group->threads > 1) sum_shared(j, gradients, &t);
    else sum_part(j, gradients, 0, &t);
    for (i64 i = 0; i < patch_elements(&j->group->results); i++) {
        i64 at = parameter_offset(j, i);
        feature_sums sums = {t.first[i], t.second[i]};
        set_feature(j, i,
                    gradients ? feature_with_gradients(&j->n, at, feature_at(j, i), sums)
                              : feature_measured(&j->n, at, sums));
    }
}

static void run_group(const reduce_group *g, const void *context) {
    _Alignas(64) float features[FIELDS][PATCH_ELEMENTS + LANES];
    job j = *(const job *)context;
    j.group = g, j.features = features;
    if (j.p->measures) settle(&j, false);
    for (i64 i = 0; !j.p->measures && i < patch_elements(&g->results); i++)
        set_feature(&j, i, feature_stored(&j.n, parameter_offset(&j, i)));
    if (j.p->backward) settle(&j, true);
    if (g->threads == 1) {
        for (i64 i = 0; i < g->patches; i++) write_patch(&j, i);
        return;
    }
#pragma omp parallel for num_threads(threads_up_to(g->threads))
    for (i64 i = 0; i < g->patches; i++) write_patch(&j, i);
}

void FN(batch_norm_vectors)(const batch_norm_problem *p, const call *c) {
    FN(reduce_each_group)(&p->base, &p->walk, 0, run_group, &(job){p, c, norm_call_of(p, c)});
}
