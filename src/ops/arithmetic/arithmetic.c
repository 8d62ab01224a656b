/* Tensor arithmetic: checking a description, and making up random ones. */
#include "ops/arithmetic/arithmetic.h"

#include <math.h>

#define ARG(field) offsetof(kiln_arithmetic_args, field)
_Static_assert(ARG(beta) == offsetof(blend_args, beta), "bind_blend reads the arguments");

/* More digits than an f32 holds. */
static double trial_i32(const problem *p, i64 index, rng *r) {
    (void)p, (void)index;
    return (double)random_between(r, INT32_MIN, INT32_MAX);
}

static kiln_status add_input(arithmetic_problem *p, int index, const char *name, kiln_tensor *t, size_t arg) {
    operand *y = &p->base.operands[ARITHMETIC_Y];
    TRY(problem_add(&p->base, index, INPUT, name, t, arg));
    TRY(check_spreads(t, &y->tensor, "arithmetic", name, "y"));
    if (t->type == y->tensor.type) y->in_place |= 1u << index;
    else if (p->integers)
        return bad_argument("arithmetic: %s is %s, but y is %s", name, kiln_type_name(t->type),
                            kiln_type_name(y->tensor.type));
    if (t->type == KILN_I32) p->base.operands[index].trial_value = trial_i32;
    return p->integers ? KILN_OK : tensor_check_float(t, "arithmetic", name);
}

static kiln_status check(void *description, problem *base) {
    kiln_arithmetic *d = description;
    arithmetic_problem *p = (arithmetic_problem *)base;
    if (d->op > KILN_ARITHMETIC_MAX) return bad_argument("arithmetic: op 0x%x is none of its formulas", d->op);
    p->formula = d->op - KILN_ARITHMETIC_SET;
    p->integers = p->formula <= FORMULA_TRANSFORM && (d->y.type == KILN_I8 || d->y.type == KILN_I32);
    TRY(problem_add(base, ARITHMETIC_Y, OUTPUT, "y", &d->y, ARG(y)));
    if (!p->integers) TRY(tensor_check_float(&d->y, "arithmetic", "y"));
    if (p->formula > FORMULA_SET) TRY(add_input(p, ARITHMETIC_A, "a", &d->a, ARG(a)));
    if (p->formula > FORMULA_TRANSFORM) TRY(add_input(p, ARITHMETIC_B, "b", &d->b, ARG(b)));
    base->operands[ARITHMETIC_Y].normal = 0.5;
    p->walk = walk_for_map((const kiln_tensor *[]){&d->y, &d->a, &d->b}, base->operand_count);
    base->flops = (double)tensor_elements(&d->y);
    return KILN_OK;
}

static kiln_status bind(const problem *p, const void *args, call *c) {
    const kiln_arithmetic_args *a = c->args = args;
    TRY(bind_blend(p, args, c));
    if (a->gamma) c->gamma = *a->gamma;
    bool set = p->op == KILN_ARITHMETIC_SET;
    if (!as_arithmetic(p)->integers || (set ? !isnan(a->value) : isfinite(c->alpha) && isfinite(c->beta)))
        return KILN_OK;
    if (set) return bad_argument("arithmetic: the value is NaN, but y holds integers");
    return bad_argument("arithmetic: alpha is %g and beta %g, but y holds integers", c->alpha, c->beta);
}

static kiln_tensor sample_input(kiln_tensor y, rng *r) {
    if (!type_is_integer(y.type) && random_one_in(r, 4)) y.type = (u32)RANDOM_PICK(r, KILN_F32, KILN_F16, KILN_BF16);
    if (y.rank && random_one_in(r, 3)) y = axes_of(&y, ~walk_sample_axes(y.rank, r));
    return random_one_in(r, 2) ? walk_sample_strides(y, true, r) : y;
}

static void sample(rng *r, void *description) {
    kiln_arithmetic *d = description;
    *d = (kiln_arithmetic){sizeof *d, (u32)random_between(r, KILN_ARITHMETIC_SET, KILN_ARITHMETIC_MAX)};
    d->y = walk_sample_strides(walk_sample_shape(r, 0), false, r);
    if (d->op <= KILN_ARITHMETIC_TRANSFORM && random_one_in(r, 2)) d->y.type = (u32)RANDOM_PICK(r, KILN_I8, KILN_I32);
    d->a = sample_input(d->y, r);
    d->b = sample_input(d->y, r);
}

const family arithmetic_family = {.name = "arithmetic",
                                  .first_op = KILN_ARITHMETIC_SET,
                                  .description_size = sizeof(kiln_arithmetic),
                                  .problem_size = sizeof(arithmetic_problem),
                                  .args_size = sizeof(kiln_arithmetic_args),
                                  .blends = true,
                                  .selftest_problems = 16,
                                  .check = check,
                                  .bind = bind,
                                  .reference = arithmetic_reference,
                                  .sample = sample};
