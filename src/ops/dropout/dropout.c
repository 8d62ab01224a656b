/* Dropout: checking a description, and making up random ones. */
#include "ops/dropout/dropout.h"

#define ARG(field) offsetof(kiln_dropout_args, field)

static double trial_mask(const problem *p, i64 index, rng *r) {
    (void)p, (void)index;
    return random_one_in(r, 2);
}

static kiln_status add_mask(kiln_dropout *d, dropout_problem *p, const kiln_tensor *row_major) {
    TRY(problem_add(&p->base, DROPOUT_MASK, p->draws ? OUTPUT : INPUT, "mask", &d->mask, ARG(mask)));
    TRY(tensor_check_same_shape(&d->mask, &d->y, "dropout", "mask", "y"));
    if (d->mask.type != KILN_BOOL)
        return bad_argument("dropout: mask is %s, but must be bool", kiln_type_name(d->mask.type));
    if (p->draws && !tensor_same_strides(&d->mask, row_major))
        return failure(KILN_UNSUPPORTED, "dropout: a mask of shape %s that is written must be row-major, without gaps",
                       tensor_shape(&d->mask).chars);
    p->base.operands[DROPOUT_MASK].trial_value = trial_mask;
    return KILN_OK;
}

static kiln_status add_seed(problem *p) {
    TRY(problem_add(p, DROPOUT_SEED, INPUT, "device_seed", &(kiln_tensor){KILN_I64}, ARG(device_seed)));
    p->operands[DROPOUT_SEED].may_be_null = p->operands[DROPOUT_SEED].any_alignment = true;
    return KILN_OK;
}

static kiln_status check(void *description, problem *base) {
    kiln_dropout *d = description;
    dropout_problem *p = (dropout_problem *)base;
    if (d->op > KILN_DROPOUT_APPLY) return bad_argument("dropout: op 0x%x neither draws nor applies a mask", d->op);
    p->draws = d->op == KILN_DROPOUT_DRAW;
    TRY(problem_add(base, DROPOUT_Y, OUTPUT, "y", &d->y, ARG(y)));
    TRY(problem_add(base, DROPOUT_X, INPUT, "x", &d->x, ARG(x)));
    TRY(tensor_check_float(&d->y, "dropout", "y"));
    TRY(tensor_check_alike(&d->x, &d->y, "dropout", "x", "y"));
    base->operands[DROPOUT_Y].in_place = 1 << DROPOUT_X;

    kiln_tensor mask = kiln_dense(KILN_BOOL, d->y.rank, d->y.shape);
    TRY(tensor_check(&mask, "dropout", "mask"));
    if (d->mask.type || !p->draws) TRY(add_mask(d, p, &mask));
    if (p->draws) TRY(add_seed(base));
    else mask = d->mask;
    mask.type = KILN_I8;
    p->walk = walk_for_map((const kiln_tensor *[]){&d->y, &mask, &d->x}, 3);
    base->flops = (double)tensor_elements(&d->y);
    return KILN_OK;
}

static kiln_status bind(const problem *p, const void *args, call *c) {
    (void)p;
    const kiln_dropout_args *a = c->args = args;
    if (a->probability >= 0 && a->probability <= 1) return KILN_OK;
    return bad_argument("dropout: the probability is %g, but must be from 0 to 1", a->probability);
}

static void sample(rng *r, void *description) {
    kiln_dropout *d = description;
    *d = (kiln_dropout){sizeof *d, random_one_in(r, 4) ? KILN_DROPOUT_APPLY : KILN_DROPOUT_DRAW};
    d->y = walk_sample_strides(walk_sample_shape(r, 0), false, r);
    d->x = random_one_in(r, 3) ? walk_sample_strides(d->y, true, r) : d->y;
    kiln_tensor mask = kiln_dense(KILN_BOOL, d->y.rank, d->y.shape);
    if (d->op == KILN_DROPOUT_APPLY) d->mask = walk_sample_strides(mask, true, r);
    else if (random_one_in(r, 2)) d->mask = mask;
}

const family dropout_family = {.name = "dropout",
                               .first_op = KILN_DROPOUT_DRAW,
                               .description_size = sizeof(kiln_dropout),
                               .problem_size = sizeof(dropout_problem),
                               .args_size = sizeof(kiln_dropout_args),
                               .selftest_problems = 12,
                               .check = check,
                               .bind = bind,
                               .reference = dropout_reference,
                               .sample = sample};
