/* Softmax on a CPU.
 * Group: the patches that hold some whole rows (blocks/cpu/reduce.h).
 * Flow:  reduce to each row's top, reduce again to its sum, and spread those back over the rows. The passes that
 *        compute ask for the memory of those that would only wait: the output, and the next group's inputs.
 * Why:   a group is still in the cache when its next pass comes. Exponentials wait for the last pass on the stack as far
 *        as there is room, and after that in the output if it is plain f32. */
#include "blocks/cpu/map.h"
#include "blocks/cpu/spread.h"
#include "blocks/cpu/tasks.h"
#include "blocks/cpu/vecmath.h"
#include "ops/softmax/softmax.h"

enum { HELD_PATCHES = 24 };

typedef struct {
    const softmax_problem *problem;
    const call *call;
    const reduce_group *group;
    float *tops, *sums; /* later, the sums' reciprocals or logarithms */
    patch_buffer *held;
} job;

#define FORMULA(name, value)                                                                                           \
    INLINE vec name(const void *context, const vec *in, const vec *row) { return (void)context, (void)row, (value); }

FORMULA(exponential, vec_exp(in[0] - row[0]))
FORMULA(product, in[0] * in[1])
FORMULA(weight, in[0] * row[0])
FORMULA(log_weight, in[0] - row[1] - row[0])
FORMULA(gradient, in[0] * (in[1] - row[0]))
FORMULA(log_gradient, in[1] - vec_exp(in[0]) * row[0])

static const float *load(const job *j, int which, const patch *p, patch_buffer *buffer) {
    return FN(patch_load)(j->group->grid->walk, p, which, j->call->data[which], buffer);
}

static bool is_plain(const job *j, int which, const patch *p) { return patch_is_plain(j->group->grid->walk, p, which); }

static patch_place place_of(const job *j, int which, const patch *p) {
    return patch_place_of(j->group->grid->walk, p, which, j->call->data[which]);
}

/* The one to ask for while the i-th is worked on: its like in the next group, if the cache has room for both groups. */
static patch patch_ahead(const reduce_group *g, i64 i, patch p) {
    if (g->patches > HELD_PATCHES) return reduce_patch_after(g, i);
    for (int k = 0; k < WALK_OPERANDS; k++) p.offset[k] += g->next.offset[k] - g->first.offset[k];
    return p;
}

/* The first pass leaves the input of a held patch on the stack, unless it is plain where it lies. */
static const float *first_input(const void *context, i64 i, const patch *p, patch_buffer *buffer) {
    const job *j = context;
    return load(j, SOFTMAX_IN, p, i < HELD_PATCHES ? &j->held[i] : buffer);
}

static const float *input_again(const job *j, i64 i, const patch *p, patch_buffer *buffer) {
    return i < HELD_PATCHES && !is_plain(j, SOFTMAX_IN, p) ? j->held[i].at : load(j, SOFTMAX_IN, p, buffer);
}

/* Where a patch's exponentials are kept, or NULL. */
static float *keeping_place(const job *j, i64 i, const patch *p) {
    if (j->problem->log) return NULL;
    if (i < HELD_PATCHES) return j->held[i].at;
    bool in_output = j->call->beta == 0 && is_plain(j, SOFTMAX_OUT, p);
    return in_output ? (float *)j->call->data[SOFTMAX_OUT] + p->offset[SOFTMAX_OUT] : NULL;
}

static const float *exponentials(const void *context, i64 i, const patch *p, patch_buffer *buffer) {
    const job *j = context;
    float *kept = keeping_place(j, i, p);
    patch ahead = patch_ahead(j->group, i, *p);
    spread_arrays a = {kept ? kept : buffer->at,
                       {input_again(j, i, p, buffer)},
                       {j->tops},
                       {place_of(j, SOFTMAX_IN, &ahead), place_of(j, SOFTMAX_OUT, p)}};
    spread_patch((spread_form){exponential, 1, 1, 2}, NULL, j->group, p, a);
    return a.out;
}

static const float *gradient_terms(const void *context, i64 i, const patch *p, patch_buffer *buffer) {
    const job *j = context;
    const float *dy = load(j, SOFTMAX_DY, p, buffer);
    if (j->problem->log) return dy;
    patch_buffer y;
    patch ahead = patch_ahead(j->group, i, *p);
    spread_arrays a = {buffer->at, {first_input(j, i, p, &y), dy}, .hint = {place_of(j, SOFTMAX_IN, &ahead)}};
    spread_patch((spread_form){product, 2, 0, 1}, NULL, j->group, p, a);
    return a.out;
}

static void write_patch(const job *j, i64 i) {
    const softmax_problem *s = j->problem;
    const reduce_group *g = j->group;
    patch p = reduce_patch(g, i), ahead = patch_ahead(g, i, p);
    patch_buffer buffer, dy, result;
    spread_arrays a = {
        patch_target(g->grid->walk, &p, SOFTMAX_OUT, j->call, &result), .results = {j->sums, j->tops},
        .hint = {place_of(j, SOFTMAX_DY, &ahead), place_of(j, SOFTMAX_OUT, &ahead), place_of(j, SOFTMAX_IN, &ahead)}};
    if (s->backward) a.in[1] = load(j, SOFTMAX_DY, &p, &dy);
    if (s->backward && s->log) a.in[0] = load(j, SOFTMAX_IN, &p, &buffer);
    else if (s->backward || s->log) a.in[0] = input_again(j, i, &p, &buffer);
    else if (!(a.in[0] = keeping_place(j, i, &p))) a.in[0] = exponentials(j, i, &p, &buffer);

    if (s->backward && s->log) spread_patch((spread_form){log_gradient, 2, 1, 3}, NULL, g, &p, a);
    else if (s->backward) spread_patch((spread_form){gradient, 2, 1, 2}, NULL, g, &p, a);
    else if (s->log) spread_patch((spread_form){log_weight, 1, 2, 0}, NULL, g, &p, a);
    else spread_patch((spread_form){weight, 1, 1, 0}, NULL, g, &p, a);
    if (a.out == result.at) FN(patch_blend)(g->grid->walk, &p, SOFTMAX_OUT, j->call, result.at);
}

static void run_group(const reduce_group *g, const void *context) {
    job j = *(const job *)context;
    bool backward = j.problem->backward;
    patch_buffer tops, sums, held[HELD_PATCHES];
    j.group = g, j.tops = tops.at, j.sums = sums.at, j.held = held;
    if (!backward) FN(reduce_group_join)(g, (reducer){TERM_PLAIN, JOIN_LARGEST}, first_input, &j, NULL, tops.at);
    reduce_source *terms = backward ? gradient_terms : exponentials;
    FN(reduce_group_join)(g, (reducer){0}, terms, &j, j.call->data[SOFTMAX_OUT], sums.at);
    for (i64 i = 0, rows = patch_elements(&g->results); !backward && i < rows; i += LANES) {
        vec sum = vec_load_n(sums.at + i, rows - i);
        vec_store(sums.at + i, j.problem->log ? vec_log(sum) : 1 / sum);
    }
    if (g->threads == 1) {
        for (i64 i = 0; i < g->patches; i++) write_patch(&j, i);
        return;
    }
#pragma omp parallel for num_threads(threads_up_to(g->threads))
    for (i64 i = 0; i < g->patches; i++) write_patch(&j, i);
}

void FN(softmax_vectors)(const softmax_problem *p, const call *c) {
    FN(reduce_each_group)(&p->base, &p->walk, HELD_PATCHES, run_group, &(job){p, c});
}
