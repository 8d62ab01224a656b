/* Reductions: checking a description, and making up random ones. */
#include "ops/reduce/reduce.h"

#include <inttypes.h>
#include <math.h>

#define ARG(field) offsetof(kiln_reduce_args, field)
_Static_assert(ARG(beta) == offsetof(blend_args, beta), "bind_blend reads the arguments");

static const reducer reducers[] = {
    [KILN_REDUCE_SUM] = {TERM_PLAIN, JOIN_SUM},       [KILN_REDUCE_PRODUCT] = {TERM_PLAIN, JOIN_PRODUCT},
    [KILN_REDUCE_MIN] = {TERM_NEGATED, JOIN_LARGEST}, [KILN_REDUCE_MAX] = {TERM_PLAIN, JOIN_LARGEST},
    [KILN_REDUCE_ABS_MAX] = {TERM_ABS, JOIN_LARGEST}, [KILN_REDUCE_MEAN] = {TERM_PLAIN, JOIN_SUM, .mean = true},
    [KILN_REDUCE_NORM1] = {TERM_ABS, JOIN_SUM},       [KILN_REDUCE_NORM2] = {TERM_SQUARE, JOIN_SUM}};

static bool is_extreme(u32 mode) { return reducers[mode].join == JOIN_LARGEST; }

/* So near to 1 or -1 that no product of them leaves the range. */
static double trial_factor(const problem *p, i64 index, rng *r) {
    (void)index;
    return (random_one_in(r, 2) ? 1 : -1) * (1 + 3 * random_real(r) / ((double)as_reduce(p)->terms + 4));
}

static double trial_with_nan(const problem *p, i64 index, rng *r) {
    (void)index;
    return random_one_in(r, 4 * as_reduce(p)->terms) ? NAN : random_real(r);
}

static kiln_status check_mode(const kiln_reduce *d, reduce_problem *p) {
    if (d->op != KILN_REDUCE) return bad_argument("reduce: op 0x%x is not KILN_REDUCE", d->op);
    if (d->mode >= (u32)COUNT(reducers))
        return bad_argument("reduce: the mode is %u, and the last is %d", d->mode, COUNT(reducers) - 1);
    if (d->skip_nan > 1) return bad_argument("reduce: skip_nan is %u, but must be 0 or 1", d->skip_nan);
    if (!is_extreme(d->mode) && (d->skip_nan || d->indices.type))
        return bad_argument("reduce: mode %u is no extreme, so it takes no %s", d->mode,
                            d->skip_nan ? "skip_nan" : "indices");
    p->mode = d->mode, p->reducer = reducers[d->mode];
    if (d->skip_nan) p->reducer.join = JOIN_LARGEST_NUMBER;
    return KILN_OK;
}

static kiln_status add_indices(kiln_reduce *d, reduce_problem *p) {
    TRY(problem_add(&p->base, REDUCE_INDEX, OUTPUT, "indices", &d->indices, ARG(indices)));
    TRY(tensor_check_same_shape(&d->indices, &d->y, "reduce", "indices", "y"));
    if (d->indices.type != KILN_I32 && d->indices.type != KILN_I64)
        return bad_argument("reduce: indices is %s, but must be i32 or i64", kiln_type_name(d->indices.type));
    if (p->terms > INT32_MAX)
        return failure(KILN_UNSUPPORTED, "reduce: each result has %" PRId64 " terms; with indices the limit is %d",
                       p->terms, INT32_MAX);
    p->base.operands[REDUCE_INDEX].any_alignment = true;
    return KILN_OK;
}

static void set_trial(reduce_problem *p) {
    operand *x = &p->base.operands[REDUCE_IN], *y = &p->base.operands[REDUCE_OUT];
    double terms = (double)max_of(p->terms, 1);
    y->normal = (p->mode == KILN_REDUCE_SUM    ? sqrt(terms)
                 : p->mode == KILN_REDUCE_MEAN ? 1 / sqrt(terms)
                                               : 1) /
                sqrt(3);
    if (is_extreme(p->mode)) x->trial_value = trial_with_nan;
    if (p->mode != KILN_REDUCE_PRODUCT) return;
    x->trial_value = trial_factor;
    y->bound += terms * 0x1p-24; /* in any order, every multiplication's rounding reaches the result in full */
}

static kiln_status check(void *description, problem *base) {
    kiln_reduce *d = description;
    reduce_problem *p = (reduce_problem *)base;
    TRY(check_mode(d, p));
    TRY(problem_add(base, REDUCE_IN, INPUT, "x", &d->x, ARG(x)));
    TRY(problem_add(base, REDUCE_OUT, OUTPUT, "y", &d->y, ARG(y)));
    TRY(tensor_check_float(&d->x, "reduce", "x"));
    TRY(tensor_check_float(&d->y, "reduce", "y"));
    TRY(check_spreads(&d->y, &d->x, "reduce", "y", "x"));
    base->operands[REDUCE_OUT].any_alignment = true;
    for (u32 i = 0; i < d->y.rank; i++) p->axes |= (u32)(d->y.shape[i] == 1) << i;
    kiln_tensor terms = axes_of(&d->x, p->axes);
    p->terms = tensor_elements(&terms);
    if (!p->terms && is_extreme(d->mode) && tensor_elements(&d->y))
        return bad_argument("reduce: x of shape %s has no elements to choose from", tensor_shape(&d->x).chars);
    if (d->indices.type) TRY(add_indices(d, p));
    set_trial(p);

    kiln_tensor positions = kiln_dense(KILN_I32, terms.rank, terms.shape);
    TRY(tensor_check(&positions, "reduce", "x"));
    p->walk = walk_of((const kiln_tensor *[]){&d->x, &d->y, &positions, &d->indices}, base->operand_count);
    base->flops = (double)tensor_elements(&d->x);
    return KILN_OK;
}

static void describe(const problem *p, text *out) {
    text_printf(out, " mode=%u skip_nan=%d", as_reduce(p)->mode, as_reduce(p)->reducer.join == JOIN_LARGEST_NUMBER);
}

static void sample(rng *r, void *description) {
    kiln_reduce *d = description;
    *d = (kiln_reduce){sizeof *d, KILN_REDUCE, (u32)random_between(r, 0, COUNT(reducers) - 1)};
    d->x = walk_sample_strides(walk_sample_shape(r, 1), true, r);
    kiln_tensor y = axes_of(&d->x, ~walk_sample_axes(d->x.rank, r));
    if (random_one_in(r, 3)) y.type = KILN_F32;
    d->y = walk_sample_strides(y, false, r);
    if (!tensor_elements(&d->x) && is_extreme(d->mode)) d->mode = KILN_REDUCE_MEAN;
    if (!is_extreme(d->mode)) return;
    d->skip_nan = random_one_in(r, 2);
    y.type = (u32)RANDOM_PICK(r, KILN_I32, KILN_I64);
    if (!random_one_in(r, 3)) d->indices = walk_sample_strides(y, false, r);
}

const family reduce_family = {.name = "reduce",
                              .first_op = KILN_REDUCE,
                              .description_size = sizeof(kiln_reduce),
                              .problem_size = sizeof(reduce_problem),
                              .args_size = sizeof(kiln_reduce_args),
                              .blends = true,
                              .selftest_problems = 20,
                              .check = check,
                              .describe = describe,
                              .bind = bind_blend,
                              .reference = reduce_reference,
                              .sample = sample};
