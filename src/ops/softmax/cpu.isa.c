/* Softmax on a CPU.
 * Group: the patches that hold some whole rows (blocks/cpu/reduce.h).
 * Flow:  reduce to each row's top, reduce again to its sum, and map. Tops and sums are spread to the shape of a patch,
 *        so every formula is a loop over flat arrays, however short the rows are and whichever way they run.
 * Why:   a group is still in the cache when its next pass comes. Exponentials wait for the last pass in the output if
 *        that is plain f32, or else on the stack as far as there is room. */
#include "blocks/cpu/map.h"
#include "blocks/cpu/reduce.h"
#include "blocks/cpu/vecmath.h"
#include "ops/softmax/softmax.h"

enum { HELD_PATCHES = 8 };

typedef struct {
    const softmax_problem *problem;
    const call *call;
    const float *tops, *sums; /* spread */
    patch_buffer *held;
} job;

INLINE vec exponential(const void *context, const vec *in) { return (void)context, vec_exp(in[0] - in[1]); }
INLINE vec product(const void *context, const vec *in) { return (void)context, in[0] * in[1]; }
INLINE vec reciprocal(const void *context, const vec *in) { return (void)context, 1 / in[0]; }
INLINE vec logarithm(const void *context, const vec *in) { return (void)context, vec_log(in[0]); }
INLINE vec log_value(const void *context, const vec *in) { return (void)context, in[0] - in[2] - in[1]; }
INLINE vec gradient(const void *context, const vec *in) { return (void)context, in[0] * (in[2] - in[1]); }
INLINE vec log_gradient(const void *context, const vec *in) { return (void)context, in[2] - vec_exp(in[0]) * in[1]; }

/* The inputs are e^(x - top), or x or y; what has become of the sums; and the tops or dy. */
static void results(const void *context, float *out, const float *const *in, i64 count) {
    const softmax_problem *p = context;
    if (p->backward && p->log) map_vectors(log_gradient, NULL, 3, out, in, count);
    else if (p->backward) map_vectors(gradient, NULL, 3, out, in, count);
    else if (p->log) map_vectors(log_value, NULL, 3, out, in, count);
    else map_vectors(product, NULL, 2, out, in, count);
}

static const float *load(const job *j, int which, const patch *p, patch_buffer *buffer) {
    return FN(patch_load)(&j->problem->walk, p, which, j->call->data[which], buffer);
}

/* The first pass leaves the input of a held patch on the stack, unless it is plain where it lies. */
static const float *first_input(const void *context, i64 i, const patch *p, patch_buffer *buffer) {
    const job *j = context;
    return load(j, SOFTMAX_IN, p, i < HELD_PATCHES ? &j->held[i] : buffer);
}

static const float *input_again(const job *j, i64 i, const patch *p, patch_buffer *buffer) {
    if (i < HELD_PATCHES && !patch_is_plain(&j->problem->walk, p, SOFTMAX_IN)) return j->held[i].at;
    return load(j, SOFTMAX_IN, p, buffer);
}

/* Where a patch's exponentials are kept, or NULL. */
static float *keeping_place(const job *j, i64 i, const patch *p) {
    if (j->problem->log) return NULL;
    if (j->call->beta == 0 && patch_is_plain(&j->problem->walk, p, SOFTMAX_OUT))
        return (float *)j->call->data[SOFTMAX_OUT] + p->offset[SOFTMAX_OUT];
    return i < HELD_PATCHES ? j->held[i].at : NULL;
}

static const float *exponentials(const void *context, i64 i, const patch *p, patch_buffer *buffer) {
    const job *j = context;
    float *kept = keeping_place(j, i, p), *out = kept ? kept : buffer->at;
    const float *in[] = {input_again(j, i, p, buffer), j->tops};
    map_vectors(exponential, NULL, 2, out, in, p->columns * p->rows);
    return out;
}

static const float *gradient_terms(const void *context, i64 i, const patch *p, patch_buffer *buffer) {
    const job *j = context;
    const float *dy = load(j, SOFTMAX_DY, p, buffer);
    if (j->problem->log) return dy;
    patch_buffer y;
    map_vectors(product, NULL, 2, buffer->at, (const float *[]){first_input(j, i, p, &y), dy}, p->columns * p->rows);
    return buffer->at;
}

static void write_patch(const job *j, const reduce_group *g, i64 i) {
    const softmax_problem *s = j->problem;
    patch p = reduce_patch(g, i);
    patch_buffer buffer, dy;
    const float *in[] = {NULL, j->sums, s->backward ? load(j, SOFTMAX_DY, &p, &dy) : j->tops};
    if (s->backward && s->log) in[0] = load(j, SOFTMAX_IN, &p, &buffer);
    else if (s->backward || s->log) in[0] = input_again(j, i, &p, &buffer);
    else if (!(in[0] = keeping_place(j, i, &p))) in[0] = exponentials(j, i, &p, &buffer);
    FN(map_patch)(&s->walk, &p, SOFTMAX_OUT, j->call, results, s, in);
}

static void run_group(const reduce_group *g, const void *context) {
    job j = *(const job *)context;
    bool backward = j.problem->backward;
    patch_buffer tops, sums, spread_tops, spread_sums, held[HELD_PATCHES];
    j.held = held;
    if (!backward) {
        FN(reduce_group_join)(g, (reducer){TERM_PLAIN, JOIN_LARGEST}, first_input, &j, tops.at, NULL);
        j.tops = FN(reduce_spread)(g, tops.at, &spread_tops);
    }
    FN(reduce_group_join)(g, (reducer){0}, backward ? gradient_terms : exponentials, &j, sums.at, NULL);
    i64 rows = g->results.columns * g->results.rows;
    if (!backward && j.problem->log) map_vectors(logarithm, NULL, 1, sums.at, (const float *[]){sums.at}, rows);
    else if (!backward) map_vectors(reciprocal, NULL, 1, sums.at, (const float *[]){sums.at}, rows);
    j.sums = FN(reduce_spread)(g, sums.at, &spread_sums);
    if (g->threads == 1) {
        for (i64 i = 0; i < g->patches; i++) write_patch(&j, g, i);
        return;
    }
#pragma omp parallel for num_threads(g->threads)
    for (i64 i = 0; i < g->patches; i++) write_patch(&j, g, i);
}

void FN(softmax_vectors)(const softmax_problem *p, const call *c) {
    FN(reduce_each_group)(&p->base, &p->walk, run_group, &(job){p, c});
}
