/* Activations: checking a description. */
#include "ops/activation/activation.h"

#define ARG(field) offsetof(kiln_activation_args, field)
_Static_assert(ARG(beta) == offsetof(blend_args, beta), "bind_blend reads the arguments");

bool activation_slope_follows_y(kiln_function f) {
    switch (f.mode) {
    case KILN_IDENTITY:
    case KILN_SIGMOID:
    case KILN_SCALED_TANH:
    case KILN_RELU:
    case KILN_SOFTPLUS:
    case KILN_TANH: return true;
    case KILN_LEAKY_RELU:
    case KILN_ELU: return f.a >= 0;
    default: return false;
    }
}

/* Wide enough to reach the flat ends of every function, and both sides of every switch of formula. */
static double trial_x(const problem *p, i64 index, rng *r) {
    (void)p;
    return random_real(r) * (index % 4 ? 2 : 8);
}

static kiln_status add_output(problem *p, const char *name, kiln_tensor *t, size_t arg) {
    TRY(problem_add(p, ACTIVATION_OUT, OUTPUT, name, t, arg));
    p->operands[ACTIVATION_OUT].normal = 0.25;
    return tensor_check_float(t, "activation", name);
}

static kiln_status check_like_output(const problem *p, const char *name, const kiln_tensor *t) {
    const operand *out = &p->operands[ACTIVATION_OUT];
    return tensor_check_alike(t, &out->tensor, "activation", name, out->name);
}

static kiln_status add_input(problem *p, int index, const char *name, kiln_tensor *t, size_t arg) {
    TRY(problem_add(p, index, INPUT, name, t, arg));
    p->operands[ACTIVATION_OUT].in_place |= 1u << index;
    return check_like_output(p, name, t);
}

static kiln_status add_backward(kiln_activation *d, activation_problem *p) {
    TRY(add_output(&p->base, "dx", &d->dx, ARG(dx)));
    TRY(add_input(&p->base, ACTIVATION_DY, "dy", &d->dy, ARG(dy)));
    p->pass = d->y.type && !d->x.type ? ACTIVATION_SLOPE_AT_Y : ACTIVATION_SLOPE_AT_X;
    if (p->pass == ACTIVATION_SLOPE_AT_Y) {
        if (activation_slope_follows_y(d->function)) return add_input(&p->base, ACTIVATION_IN, "y", &d->y, ARG(y));
        return bad_argument("activation: the backward pass of mode %u with a = %g needs x, as y does not decide it",
                            d->function.mode, d->function.a);
    }
    TRY(add_input(&p->base, ACTIVATION_IN, "x", &d->x, ARG(x)));
    if (!d->y.type) return KILN_OK;
    TRY(tensor_check(&d->y, "activation", "y"));
    return check_like_output(&p->base, "y", &d->y);
}

static kiln_status check(void *description, problem *base) {
    kiln_activation *d = description;
    activation_problem *p = (activation_problem *)base;
    if (d->op > KILN_ACTIVATION_BACKWARD) return bad_argument("activation: op 0x%x is neither pass", d->op);
    TRY(function_check(&d->function, "activation"));
    p->function = d->function;
    if (d->op == KILN_ACTIVATION_FORWARD) {
        TRY(add_output(base, "y", &d->y, ARG(y)));
        TRY(add_input(base, ACTIVATION_IN, "x", &d->x, ARG(x)));
    } else {
        TRY(add_backward(d, p));
    }
    operand *o = base->operands;
    if (p->pass != ACTIVATION_SLOPE_AT_Y) o[ACTIVATION_IN].trial_value = trial_x;
    p->walk = walk_for_map((const kiln_tensor *[]){&o[0].tensor, &o[1].tensor, &o[2].tensor}, base->operand_count);
    base->flops = (double)walk_elements(&p->walk);
    return KILN_OK;
}

static void describe(const problem *p, text *out) { function_describe(as_activation(p)->function, out); }

const family activation_family = {.name = "activation",
                                  .first_op = KILN_ACTIVATION_FORWARD,
                                  .description_size = sizeof(kiln_activation),
                                  .problem_size = sizeof(activation_problem),
                                  .args_size = sizeof(kiln_activation_args),
                                  .blends = true,
                                  .selftest_problems = 24,
                                  .check = check,
                                  .describe = describe,
                                  .bind = bind_blend,
                                  .reference = activation_reference,
                                  .sample = activation_sample};
