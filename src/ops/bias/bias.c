/* Bias: checking a description, and making up random ones. */
#include "ops/bias/bias.h"

#include <inttypes.h>
#include <math.h>

#define ARG(field) offsetof(kiln_bias_args, field)
_Static_assert(ARG(beta) == offsetof(blend_args, beta), "bind_blend reads the arguments");

static kiln_status check_pair(const kiln_bias *d, const char *y_name, const char *bias_name) {
    TRY(tensor_check_float(&d->y, "bias", y_name));
    if (d->y.rank < 2) return bad_argument("bias: %s has rank %u, but needs a batch and channels", y_name, d->y.rank);
    if (d->bias.rank != 1 || d->bias.shape[0] != d->y.shape[1])
        return bad_argument("bias: %s has shape %s, but %s has %" PRId64 " channels", bias_name,
                            tensor_shape(&d->bias).chars, y_name, d->y.shape[1]);
    if (d->bias.type != d->y.type && d->bias.type != KILN_F32)
        return bad_argument("bias: %s is %s, but must be f32 or have the type of %s, %s", bias_name,
                            kiln_type_name(d->bias.type), y_name, kiln_type_name(d->y.type));
    return KILN_OK;
}

/* The bias in y's rank. */
static kiln_tensor spread_bias(const kiln_bias *d) {
    kiln_tensor t = {.type = d->bias.type, .rank = d->y.rank, .stride = {0, d->bias.stride[0]}};
    for (u32 i = 0; i < t.rank; i++) t.shape[i] = i == 1 ? d->bias.shape[0] : 1;
    return t;
}

static kiln_status check_forward(kiln_bias *d, bias_problem *p) {
    TRY(problem_add(&p->base, BIAS_Y, OUTPUT, "y", &d->y, ARG(y)));
    TRY(problem_add(&p->base, BIAS_X, INPUT, "x", &d->x, ARG(x)));
    TRY(problem_add(&p->base, BIAS_BIAS, INPUT, "bias", &d->bias, ARG(bias)));
    TRY(check_pair(d, "y", "bias"));
    TRY(tensor_check_alike(&d->x, &d->y, "bias", "x", "y"));
    p->base.operands[BIAS_Y].in_place = 1 << BIAS_X;
    p->base.operands[BIAS_Y].normal = 1;
    kiln_tensor bias = spread_bias(d);
    p->walk = walk_for_map((const kiln_tensor *[]){&d->y, &d->x, &bias}, 3);
    return KILN_OK;
}

static kiln_status check_backward(kiln_bias *d, bias_problem *p) {
    TRY(problem_add(&p->base, BIAS_DY, INPUT, "dy", &d->y, ARG(dy)));
    TRY(problem_add(&p->base, BIAS_DBIAS, OUTPUT, "dbias", &d->bias, ARG(dbias)));
    TRY(check_pair(d, "dy", "dbias"));
    p->base.operands[BIAS_DBIAS].normal = sqrt((double)tensor_elements(&d->y) / (double)max_of(d->y.shape[1], 1) / 3);
    kiln_tensor dbias = spread_bias(d);
    p->walk = walk_of((const kiln_tensor *[]){&d->y, &dbias}, 2);
    return KILN_OK;
}

static kiln_status check(void *description, problem *p) {
    kiln_bias *d = description;
    if (d->op > KILN_BIAS_BACKWARD) return bad_argument("bias: op 0x%x is neither pass", d->op);
    TRY((d->op == KILN_BIAS_FORWARD ? check_forward : check_backward)(d, (bias_problem *)p));
    p->flops = (double)tensor_elements(&d->y);
    return KILN_OK;
}

static void sample(rng *r, void *description) {
    kiln_bias *d = description;
    bool forward = random_one_in(r, 3);
    *d = (kiln_bias){.size = sizeof *d, .op = forward ? KILN_BIAS_FORWARD : KILN_BIAS_BACKWARD};
    d->y = walk_sample_strides(walk_sample_shape(r, 2), !forward, r);
    d->bias = walk_sample_strides(KILN_DENSE(random_one_in(r, 2) ? KILN_F32 : d->y.type, d->y.shape[1]), forward, r);
    if (forward) d->x = random_one_in(r, 3) ? walk_sample_strides(d->y, true, r) : d->y;
}

const family bias_family = {.name = "bias",
                            .first_op = KILN_BIAS_FORWARD,
                            .description_size = sizeof(kiln_bias),
                            .problem_size = sizeof(bias_problem),
                            .args_size = sizeof(kiln_bias_args),
                            .blends = true,
                            .selftest_problems = 16,
                            .check = check,
                            .bind = bind_blend,
                            .reference = bias_reference,
                            .sample = sample};
