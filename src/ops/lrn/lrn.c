/* Local response normalisation: checking a description, and making up random ones. */
#include "ops/lrn/lrn.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#define ARG(field) offsetof(kiln_lrn_args, field)
_Static_assert(ARG(beta) == offsetof(blend_args, beta), "bind_blend reads the arguments");

enum { MOST_NEIGHBOURS = 31, MARKER = 3 };

static kiln_status check_settings(const kiln_lrn *d) {
    if (d->op > KILN_LRN_BACKWARD) return bad_argument("lrn: op 0x%x is neither pass", d->op);
    if (d->mode & ~1) return bad_argument("lrn: mode is %" PRId64 ", but must be 0 or 1", d->mode);
    bool negative = d->before < 0 || d->after < 0;
    if (negative || d->before > MOST_NEIGHBOURS - d->after)
        return failure(negative ? KILN_BAD_ARGUMENT : KILN_UNSUPPORTED,
                       "lrn: before is %" PRId64 " and after is %" PRId64
                       ", but they must be 0 or more and add up to at most %d",
                       d->before, d->after, MOST_NEIGHBOURS);
    if (!(d->offset >= FLT_MIN && d->offset <= FLT_MAX))
        return bad_argument("lrn: offset is %g, but must be above 0 and finite in f32", d->offset);
    if (!(d->weight >= 0 && d->weight <= FLT_MAX))
        return bad_argument("lrn: weight is %g, but must be 0 or more and finite in f32", d->weight);
    if (!(fabs(d->exponent) <= FLT_MAX))
        return bad_argument("lrn: exponent is %g, but must be finite in f32", d->exponent);
    return KILN_OK;
}

/* A made-up operand, with strides that follow no other, keeps the axes that have the window from being joined. */
static void list_axes(lrn_problem *p, bool within) {
    const operand *o = p->base.operands;
    kiln_tensor marker = {.stride = {0, !within, within, within}};
    const kiln_tensor *tensors[] = {&o[LRN_OUT].tensor, &o[LRN_X].tensor, &o[p->backward ? LRN_DY : LRN_X].tensor,
                                    &marker};
    p->walk = walk_of(tensors, COUNT(tensors));
    p->walk.operands = MARKER;
    for (int i = 0; i < p->walk.rank; i++) p->windowed |= (u32)p->walk.axis[i].stride[MARKER] << i;
}

static kiln_status check(void *description, problem *base) {
    kiln_lrn *d = description;
    lrn_problem *p = (lrn_problem *)base;
    TRY(check_settings(d));
    bool within = d->mode == KILN_LRN_WITHIN_CHANNEL;
    p->backward = d->op == KILN_LRN_BACKWARD;
    TRY(problem_add(base, LRN_X, INPUT, "x", &d->x, ARG(x)));
    TRY(tensor_check_float(&d->x, "lrn", "x"));
    if (within ? d->x.rank != 4 : d->x.rank < 2 || d->x.rank > 5)
        return bad_argument("lrn: x has rank %u, but this mode needs %s", d->x.rank, within ? "4" : "2 to 5");
    if (p->backward) {
        TRY(problem_add(base, LRN_DY, INPUT, "dy", &d->y, ARG(dy)));
        TRY(problem_add(base, LRN_OUT, OUTPUT, "dx", &d->dx, ARG(dx)));
        TRY(tensor_check_alike(&d->dx, &d->x, "lrn", "dx", "x"));
    } else {
        TRY(problem_add(base, LRN_OUT, OUTPUT, "y", &d->y, ARG(y)));
    }
    TRY(tensor_check_alike(&d->y, &d->x, "lrn", p->backward ? "dy" : "y", "x"));
    p->given = *d;
    list_axes(p, within);
    double places = pow((double)(d->before + d->after + 1), within ? 2 : 1);
    p->factor = d->weight / places;
    base->operands[LRN_OUT].normal = 0.25;
    base->flops = (double)tensor_elements(&d->x) * 2 * places * (p->backward ? places : 1);
    return KILN_OK;
}

static void describe(const problem *p, text *out) {
    const kiln_lrn *d = &as_lrn(p)->given;
    text_printf(out, " mode=%d window=%d,%d", (int)d->mode, (int)d->before, (int)d->after);
}

static void sample(rng *r, void *description) {
    kiln_lrn *d = description;
    bool backward = random_one_in(r, 2), within = random_one_in(r, 3);
    kiln_tensor shape;
    do shape = walk_sample_shape(r, within ? 4 : 2);
    while (shape.rank > (within ? 4 : 5) || tensor_elements(&shape) > 20000);
    *d = (kiln_lrn){.size = sizeof *d,
                    .op = backward ? KILN_LRN_BACKWARD : KILN_LRN_FORWARD,
                    .mode = within,
                    .before = RANDOM_PICK(r, 0, 1, 2, 2, within ? 3 : 9),
                    .after = RANDOM_PICK(r, 0, 1, 2, 2, within ? 1 : 22),
                    .offset = 1.5 + random_real(r),
                    .weight = 2 + random_real(r),
                    .exponent = 0.75 + random_real(r) / 2};
    d->y = d->dx = walk_sample_strides(shape, false, r);
    d->x = random_one_in(r, 5) ? walk_sample_strides(shape, true, r) : d->y;
    if (random_one_in(r, 6)) d->y = walk_sample_strides(shape, backward, r);
}

const family lrn_family = {.name = "lrn",
                           .first_op = KILN_LRN_FORWARD,
                           .description_size = sizeof(kiln_lrn),
                           .problem_size = sizeof(lrn_problem),
                           .args_size = sizeof(kiln_lrn_args),
                           .blends = true,
                           .selftest_problems = 12,
                           .check = check,
                           .describe = describe,
                           .bind = bind_blend,
                           .reference = lrn_reference,
                           .sample = sample};
