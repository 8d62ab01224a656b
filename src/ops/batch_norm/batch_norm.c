/* Batch normalisation: checking a description and a call, and making up random ones. */
#include "ops/batch_norm/batch_norm.h"

#include "blocks/function.h"
#include <math.h>

#define ARG(field) offsetof(kiln_batch_norm_args, field)
_Static_assert(ARG(beta) == offsetof(blend_args, beta), "bind_blend reads the arguments");

/* Few distinct values, so that none falls so near a corner of the function that rounding decides its slope. */
static double trial_x(const problem *p, i64 index, rng *r) {
    (void)index;
    const batch_norm_problem *n = as_batch_norm(p);
    return 0.5 + (n->backward && n->function.mode ? (double)random_between(r, -4, 4) / 4 : random_real(r));
}

static double trial_positive(const problem *p, i64 index, rng *r) {
    (void)p, (void)index;
    return 1.25 + random_real(r);
}

static kiln_status check_data(kiln_batch_norm *d, batch_norm_problem *p) {
    problem *base = &p->base;
    const char *y_name = p->backward ? "dy" : "y";
    TRY(problem_add(base, NORM_X, INPUT, "x", &d->x, ARG(x)));
    TRY(tensor_check_float(&d->x, "batch_norm", "x"));
    if (p->backward) {
        TRY(problem_add(base, NORM_DY, INPUT, "dy", &d->y, ARG(dy)));
        TRY(problem_add(base, NORM_OUT, OUTPUT, "dx", &d->dx, ARG(dx)));
        TRY(tensor_check_alike(&d->dx, &d->x, "batch_norm", "dx", "x"));
    } else {
        TRY(problem_add(base, NORM_OUT, OUTPUT, "y", &d->y, ARG(y)));
    }
    base->operands[NORM_X].trial_value = trial_x;
    base->operands[NORM_OUT].in_place = 1 << NORM_X | 1 << NORM_DY;
    return tensor_check_alike(&d->y, &d->x, "batch_norm", y_name, "x");
}

static kiln_status check_parameters(kiln_batch_norm *d, batch_norm_problem *p) {
    TRY(tensor_check(&d->parameters, "batch_norm", "parameters"));
    TRY(check_spreads(&d->parameters, &d->x, "batch_norm", "parameters", "x"));
    p->terms = 1;
    for (u32 i = 0; i < d->x.rank; i++) p->terms *= d->parameters.shape[i] == 1 ? d->x.shape[i] : 1;
    p->features = tensor_elements(&d->parameters);
    if (p->features > 1 && !tensor_is_disjoint(&d->parameters))
        return bad_argument("batch_norm: the parameters, of shape %s, have strides that make them overlap",
                            tensor_shape(&d->parameters).chars);
    if (p->inference && !d->running_type)
        return bad_argument("batch_norm: inference needs running statistics, but running_type is 0");
    return KILN_OK;
}

static kiln_status add_parameters(const kiln_batch_norm *d, batch_norm_problem *p) {
    bool training = d->op == KILN_BATCH_NORM_TRAINING;
    operand_role running = training ? UPDATED : p->inference ? INPUT : UNUSED;
    operand_role saved = training ? OUTPUT : p->inference ? UNUSED : INPUT, gradient = p->backward ? OUTPUT : UNUSED;
    const struct {
        const char *name;
        operand_role role;
        u32 type;
        size_t arg;
    } list[NORM_OPERANDS] = {
        [NORM_SCALE] = {"scale", INPUT, d->parameters.type, ARG(scale)},
        [NORM_BIAS] = {"bias", !p->backward || d->function.mode ? INPUT : UNUSED, d->parameters.type, ARG(bias)},
        [NORM_RUNNING_MEAN] = {"running_mean", running, d->running_type, ARG(running_mean)},
        [NORM_RUNNING_VARIANCE] = {"running_variance", running, d->running_type, ARG(running_variance)},
        [NORM_SAVED_MEAN] = {"saved_mean", saved, d->saved_type, ARG(saved_mean)},
        [NORM_SAVED_INVERSE] = {"saved_inverse_deviation", saved, d->saved_type, ARG(saved_inverse_deviation)},
        [NORM_DSCALE] = {"dscale", gradient, d->parameters.type, ARG(dscale)},
        [NORM_DBIAS] = {"dbias", gradient, d->parameters.type, ARG(dbias)}};
    for (int i = NORM_SCALE; i < NORM_OPERANDS; i++) {
        if (!list[i].role || !list[i].type) continue;
        kiln_tensor t = d->parameters;
        t.type = list[i].type;
        TRY(problem_add(&p->base, i, list[i].role, list[i].name, &t, list[i].arg));
        TRY(tensor_check_float(&t, "batch_norm", list[i].name));
        operand *o = &p->base.operands[i];
        o->any_alignment = true;
        o->may_be_null = i <= NORM_BIAS || i >= NORM_DSCALE;
        o->normal = i >= NORM_DSCALE ? sqrt((double)p->terms) : 0.5;
        if (i == NORM_RUNNING_VARIANCE || i == NORM_SAVED_INVERSE) o->trial_value = trial_positive;
    }
    return KILN_OK;
}

static kiln_status check(void *description, problem *base) {
    kiln_batch_norm *d = description;
    batch_norm_problem *p = (batch_norm_problem *)base;
    if (d->op > KILN_BATCH_NORM_INFERENCE_BACKWARD) return bad_argument("batch_norm: op 0x%x is no pass", d->op);
    p->backward = d->op >= KILN_BATCH_NORM_TRAINING_BACKWARD;
    p->inference = d->op == KILN_BATCH_NORM_INFERENCE || d->op == KILN_BATCH_NORM_INFERENCE_BACKWARD;
    p->measures = !p->inference && !(p->backward && d->saved_type);
    TRY(function_check(&d->function, "batch_norm"));
    u32 mode = d->function.mode;
    if (mode != KILN_IDENTITY && mode != KILN_RELU && mode != KILN_CLIPPED_RELU && mode != KILN_CLAMP)
        return failure(KILN_UNSUPPORTED,
                       "batch_norm: the function's mode is %u, but only ReLU, clipped ReLU and clamp can be fused",
                       mode);
    p->function = d->function;
    TRY(check_data(d, p));
    TRY(check_parameters(d, p));
    TRY(add_parameters(d, p));

    const kiln_tensor *out = p->backward ? &d->dx : &d->y, *dy = p->backward ? &d->y : &d->x;
    p->walk = walk_of((const kiln_tensor *[]){&d->x, out, dy, &d->parameters}, 4);
    for (int i = 0; i < p->walk.rank; i++) p->kept |= (u32)(p->walk.axis[i].stride[NORM_SCALE] != 0) << i;
    /* In a feature of a few terms dx all but cancels, and its rounding errors are those of r dy. */
    double elements = (double)tensor_elements(&d->x);
    base->operands[NORM_OUT].normal = p->backward && p->terms <= 4 ? 10 * sqrt(elements) : 1;
    base->flops = 8 * elements;
    return KILN_OK;
}

static void describe(const problem *p, text *out) { function_describe(as_batch_norm(p)->function, out); }

static kiln_status bind(const problem *p, const void *args, call *c) {
    const kiln_batch_norm_args *a = args;
    if (!(a->epsilon >= 0)) return bad_argument("batch_norm: epsilon is %g, but must be 0 or more", a->epsilon);
    if (p->operands[NORM_RUNNING_MEAN].role == UPDATED && !isfinite(a->momentum))
        return bad_argument("batch_norm: momentum is %g, but must be finite", a->momentum);
    c->args = args;
    return bind_blend(p, args, c);
}

norm_call norm_call_of(const batch_norm_problem *p, const call *c) {
    const kiln_batch_norm_args trial = {
        .parameter_alpha = &c->alpha, .parameter_beta = &c->beta, .epsilon = 1e-5, .momentum = 0.25};
    const kiln_batch_norm_args *a = c->args ? c->args : &trial;
    const operand *operands = p->base.operands;
    kiln_function f = p->function;
    norm_call n = {.terms = (double)p->terms,
                   .epsilon = a->epsilon,
                   .momentum = a->momentum,
                   .alpha = c->alpha,
                   .beta = c->beta,
                   .parameter_alpha = a->parameter_alpha ? *a->parameter_alpha : 1,
                   .parameter_beta = a->parameter_beta ? *a->parameter_beta : 0,
                   .low = f.mode == KILN_CLAMP          ? f.a
                          : f.mode == KILN_CLIPPED_RELU ? fminf(f.a, 0)
                                                        : 0,
                   .high = f.mode == KILN_CLAMP          ? f.b
                           : f.mode == KILN_CLIPPED_RELU ? f.a
                                                         : INFINITY,
                   .parameter_type = operands[NORM_SCALE].tensor.type,
                   .running_type = operands[NORM_RUNNING_MEAN].tensor.type,
                   .saved_type = operands[NORM_SAVED_MEAN].tensor.type,
                   .inference = p->inference};
    memcpy(n.data, c->data, sizeof n.data);
    return n;
}

static void sample(rng *r, void *description) {
    kiln_batch_norm *d = description;
    *d = (kiln_batch_norm){.size = sizeof *d, .op = KILN_BATCH_NORM_TRAINING + (u32)RANDOM_PICK(r, 0, 0, 1, 2, 2, 3)};
    kiln_tensor shape = walk_sample_shape(r, 2);
    d->y = d->dx = walk_sample_strides(shape, false, r);
    d->x = random_one_in(r, 5) ? walk_sample_strides(shape, true, r) : d->y;
    if (random_one_in(r, 6)) d->y = walk_sample_strides(shape, d->op >= KILN_BATCH_NORM_TRAINING_BACKWARD, r);

    i64 kept_axes = RANDOM_PICK(r, 2, 2, 2, 2, ~1, random_between(r, 0, 255));
    for (u32 i = 0; i < shape.rank; i++)
        if (!(kept_axes >> i & 1)) shape.shape[i] = 1;
    d->parameters = walk_sample_strides(shape, false, r);
    d->parameters.type = (u32)RANDOM_PICK(r, KILN_F32, shape.type);
    d->running_type = (u32)RANDOM_PICK(r, KILN_F32, shape.type, d->op & 1 ? KILN_F32 : 0);
    d->saved_type = (u32)RANDOM_PICK(r, KILN_F32, KILN_F32, shape.type, 0);
    if (random_one_in(r, 3))
        d->function = (kiln_function){(u32)RANDOM_PICK(r, KILN_RELU, KILN_CLIPPED_RELU, KILN_CLAMP), 0.3137f, 0.9137f};
}

const family batch_norm_family = {.name = "batch_norm",
                                  .first_op = KILN_BATCH_NORM_TRAINING,
                                  .description_size = sizeof(kiln_batch_norm),
                                  .problem_size = sizeof(batch_norm_problem),
                                  .args_size = sizeof(kiln_batch_norm_args),
                                  .blends = true,
                                  .selftest_problems = 24,
                                  .check = check,
                                  .describe = describe,
                                  .bind = bind,
                                  .reference = batch_norm_reference,
                                  .sample = sample};
