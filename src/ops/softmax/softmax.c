/* Softmax: checking a description, and making up random ones. */
#include "ops/softmax/softmax.h"

#include <math.h>

#define ARG(field) offsetof(kiln_softmax_args, field)
_Static_assert(ARG(beta) == offsetof(blend_args, beta), "bind_blend reads the arguments");

static double terms_of(const problem *p) {
    kiln_tensor terms = axes_of(&p->operands[SOFTMAX_OUT].tensor, as_softmax(p)->axes);
    return (double)max_of(tensor_elements(&terms), 1);
}

/* Far enough from 0 that e^x overflows unless the largest is subtracted. */
static double trial_x(const problem *p, i64 index, rng *r) {
    (void)p, (void)index;
    return 90 + 4 * random_real(r);
}

static double trial_y(const problem *p, i64 index, rng *r) {
    (void)index;
    double y = (1.1 + random_real(r)) / terms_of(p);
    return as_softmax(p)->log ? log(y) : y;
}

static kiln_status add_input(problem *p, int index, const char *name, kiln_tensor *t, size_t arg) {
    operand *out = &p->operands[SOFTMAX_OUT];
    TRY(problem_add(p, index, INPUT, name, t, arg));
    out->in_place |= 1u << index;
    return tensor_check_alike(t, &out->tensor, "softmax", name, out->name);
}

static kiln_status add_operands(kiln_softmax *d, softmax_problem *p) {
    if (!p->backward) {
        TRY(problem_add(&p->base, SOFTMAX_OUT, OUTPUT, "y", &d->y, ARG(y)));
        return add_input(&p->base, SOFTMAX_IN, "x", &d->x, ARG(x));
    }
    TRY(problem_add(&p->base, SOFTMAX_OUT, OUTPUT, "dx", &d->dx, ARG(dx)));
    TRY(add_input(&p->base, SOFTMAX_IN, "y", &d->y, ARG(y)));
    return add_input(&p->base, SOFTMAX_DY, "dy", &d->dy, ARG(dy));
}

static kiln_status check(void *description, problem *base) {
    kiln_softmax *d = description;
    softmax_problem *p = (softmax_problem *)base;
    if (d->op > KILN_SOFTMAX_BACKWARD) return bad_argument("softmax: op 0x%x is neither pass", d->op);
    if (d->log > 1) return bad_argument("softmax: log is %u, but must be 0 or 1", d->log);
    p->axes = d->axes, p->log = d->log, p->backward = d->op == KILN_SOFTMAX_BACKWARD;
    TRY(add_operands(d, p));
    operand *o = base->operands;
    const kiln_tensor *out = &o[SOFTMAX_OUT].tensor;
    TRY(tensor_check_float(out, "softmax", o[SOFTMAX_OUT].name));
    if (!d->axes || d->axes >> out->rank)
        return bad_argument("softmax: axes is 0x%x, but must have a bit for one or more of the %u axes", d->axes,
                            out->rank);
    o[SOFTMAX_IN].trial_value = p->backward ? trial_y : trial_x;
    o[SOFTMAX_OUT].normal = p->log ? 1 : 1 / terms_of(base);

    kiln_tensor sums = packed_like(axes_of(out, ~d->axes));
    const kiln_tensor *walked[] = {out, &o[SOFTMAX_IN].tensor, p->backward ? &o[SOFTMAX_DY].tensor : &sums, &sums};
    p->walk = walk_of(walked, base->operand_count + 1);
    base->flops = 4 * (double)tensor_elements(out);
    return KILN_OK;
}

static void describe(const problem *p, text *out) {
    text_printf(out, " axes=%u log=%d", as_softmax(p)->axes, as_softmax(p)->log);
}

static void sample(rng *r, void *description) {
    kiln_softmax *d = description;
    kiln_tensor out = walk_sample_strides(walk_sample_shape(r, 1), false, r);
    kiln_tensor in = random_one_in(r, 4) ? walk_sample_strides(out, true, r) : out;
    *d = (kiln_softmax){sizeof *d, KILN_SOFTMAX_FORWARD, walk_sample_axes(out.rank, r), random_one_in(r, 2)};
    if (random_one_in(r, 2)) {
        d->x = in, d->y = out;
        return;
    }
    d->op = KILN_SOFTMAX_BACKWARD;
    d->y = in, d->dx = out;
    d->dy = random_one_in(r, 4) ? walk_sample_strides(out, true, r) : out;
}

const family softmax_family = {.name = "softmax",
                               .first_op = KILN_SOFTMAX_FORWARD,
                               .description_size = sizeof(kiln_softmax),
                               .problem_size = sizeof(softmax_problem),
                               .args_size = sizeof(kiln_softmax_args),
                               .blends = true,
                               .selftest_problems = 20,
                               .check = check,
                               .describe = describe,
                               .bind = bind_blend,
                               .reference = softmax_reference,
                               .sample = sample};
