/* Pooling: checking a description, and working out its axes. */
#include "ops/pooling/pooling.h"

#include "blocks/walk.h"
#include <inttypes.h>
#include <math.h>

#define ARG(field) offsetof(kiln_pooling_args, field)
_Static_assert(ARG(beta) == offsetof(blend_args, beta), "bind_blend reads the arguments");

_Static_assert((int)POOL_SUM == KILN_POOL_SUM, "kernels have their own names for the modes");

#define MOST_SETTING ((i64)1 << 30)

static kiln_status check_range(const char *name, int axis, i64 value, i64 least) {
    if (value >= least && value <= MOST_SETTING) return KILN_OK;
    return failure(value < least ? KILN_BAD_ARGUMENT : KILN_UNSUPPORTED,
                   "pooling: %s[%d] is %" PRId64 ", but must be from %" PRId64 " to 2^30", name, axis, value, least);
}

/* Checks the settings of the i-th spatial axis, and gives y's size on it. */
static kiln_status check_axis(kiln_pooling *d, int i, i64 *size) {
    if (!d->stride[i]) d->stride[i] = 1;
    if (!d->dilation[i]) d->dilation[i] = 1;
    TRY(check_range("window", i, d->window[i], 1));
    TRY(check_range("stride", i, d->stride[i], 1));
    TRY(check_range("dilation", i, d->dilation[i], 1));
    TRY(check_range("pad", i, d->pad[i], 0));
    TRY(check_range("pad_extra", i, d->pad_extra[i], -d->pad[i]));
    i64 in = d->x.shape[2 + i], padded = in + 2 * d->pad[i] + d->pad_extra[i];
    i64 reach = (d->window[i] - 1) * d->dilation[i] + 1, room = padded - reach + (d->round_up ? d->stride[i] - 1 : 0);
    *size = room < 0 ? 0 : room / d->stride[i] + 1;
    if (d->round_up && *size && (*size - 1) * d->stride[i] >= in + d->pad[i]) --*size;
    if (*size) return KILN_OK;
    return bad_argument("pooling: the window reaches over %" PRId64 " places on spatial axis %d, but x has %" PRId64
                        ", or %" PRId64 " with its padding",
                        reach, i, in, padded);
}

static bool is_channels_last(const kiln_tensor *x) {
    int order[KILN_MAX_RANK];
    tensor_order(x, order);
    return order[x->rank - 1] == 1;
}

static kiln_status work_out_y(kiln_pooling *d, kiln_tensor *y) {
    TRY(tensor_check(&d->x, "pooling", "x"));
    TRY(tensor_check_float(&d->x, "pooling", "x"));
    if (d->x.rank < 3 || d->x.rank > 5)
        return bad_argument("pooling: x has rank %u, but needs a batch, channels and 1 to 3 spatial axes", d->x.rank);
    if (d->round_up & ~1) return bad_argument("pooling: round_up is %" PRId64 ", but must be 0 or 1", d->round_up);
    i64 shape[KILN_MAX_RANK] = {d->x.shape[0], d->x.shape[1]};
    for (int i = 0; i < (int)d->x.rank - 2; i++) TRY(check_axis(d, i, &shape[2 + i]));
    *y = kiln_dense(d->x.type, d->x.rank, shape);
    if (is_channels_last(&d->x)) *y = kiln_channels_last(*y);
    return tensor_check(y, "pooling", "y");
}

kiln_status kiln_pooling_output(const kiln_pooling *pooling, kiln_tensor *y) {
    if (!pooling || !y) return bad_argument("kiln_pooling_output: %s is NULL", y ? "the problem" : "y");
    kiln_pooling d;
    kiln_tensor result;
    TRY(read_sized(&d, sizeof d, pooling, pooling->size, "pooling"));
    TRY(work_out_y(&d, &result));
    *y = result;
    return KILN_OK;
}

static kiln_status check_indices(kiln_pooling *d, pooling_problem *p) {
    if (d->mode != KILN_POOL_MAX) return bad_argument("pooling: mode %u has no indices, but they are given", d->mode);
    TRY(problem_add(&p->base, POOL_INDICES, p->backward ? INPUT : OUTPUT, "indices", &d->indices, ARG(indices)));
    TRY(tensor_check_same_shape(&d->indices, &d->y, "pooling", "indices", "y"));
    p->base.operands[POOL_INDICES].trial_value = pooling_trial_index;
    u32 type = d->indices.type;
    if (type != KILN_U8 && type != KILN_U16 && type != KILN_I32 && type != KILN_I64)
        return bad_argument("pooling: the indices are %s, but must be u8, u16, i32 or i64", kiln_type_name(type));
    double places = 1, most = type == KILN_U8 ? UINT8_MAX : type == KILN_U16 ? UINT16_MAX : INT32_MAX;
    for (u32 i = 2; i < d->x.rank; i++) places *= (double)(p->in_image ? d->x.shape[i] : d->window[i - 2]);
    if (places <= most) return KILN_OK;
    return failure(type == KILN_I64 ? KILN_UNSUPPORTED : KILN_BAD_ARGUMENT,
                   "pooling: %s has %.0f places, but indices in %s tell apart only %.0f",
                   p->in_image ? "a channel" : "the window", places, kiln_type_name(type), most);
}

static pool_axis plain_axis(i64 size) { return (pool_axis){size, size, 1, 1, 1, 0, size}; }

static void list_axes(pooling_problem *p) {
    const kiln_pooling *d = &p->given;
    for (int k = 0; k < POOL_AXES; k++) p->axis[k] = plain_axis(1);
    u64 index_step = 1; /* it matters only with indices, and then it is small */
    for (int i = (int)d->x.rank - 1; i >= 0; i--) {
        pool_axis *a = &p->axis[i < 2 ? i : i + POOL_AXES - (int)d->x.rank];
        i64 in = d->x.shape[i];
        *a = plain_axis(in);
        if (i >= 2) {
            int s = i - 2;
            *a = (pool_axis){in,
                             d->y.shape[i],
                             d->window[s],
                             d->stride[s],
                             d->dilation[s],
                             d->pad[s],
                             in + d->pad[s] + d->pad_extra[s],
                             (u32)index_step};
            index_step *= (u64)(p->in_image ? in : a->window);
        }
        for (int k = 0; k < POOL_OPERANDS; k++) a->step[k] = p->base.operands[k].tensor.stride[i];
    }
}

static void join_axes(pooling_problem *p) {
    pool_axis *n = &p->axis[AXIS_N], *c = &p->axis[AXIS_C], *h = &p->axis[AXIS_H], *w = &p->axis[AXIS_W];
    if (c->in == 1) *c = *n, *n = plain_axis(1);
    bool follow = true;
    for (int k = 0; k < POOL_OPERANDS; k++) follow &= n->step[k] == c->step[k] * c->in;
    if (follow) c->in = c->out = c->padded_end = c->in * n->in, *n = plain_axis(1);
    for (int i = 0; i < 2 && axis_is_covered(h) && axis_is_covered(w); i++) {
        if (h->step[POOL_X] != w->step[POOL_X] * w->in || h->in * w->in > MOST_SETTING) break;
        w->in = w->window = w->padded_end = w->in * h->in;
        *h = p->axis[AXIS_D], p->axis[AXIS_D] = plain_axis(1);
    }
}

/* Few distinct values, so that maxima tie. */
static double trial_x(const problem *p, i64 index, rng *r) {
    (void)index;
    return as_pooling(p)->given.mode == KILN_POOL_MAX ? (double)random_between(r, -24, 8) / 16 : random_real(r);
}

static kiln_status check(void *description, problem *base) {
    kiln_pooling *d = description;
    pooling_problem *p = (pooling_problem *)base;
    if (d->op > KILN_POOLING_BACKWARD) return bad_argument("pooling: op 0x%x is neither pass", d->op);
    if (d->mode > KILN_POOL_SUM) return bad_argument("pooling: mode is %u, and the last is %d", d->mode, KILN_POOL_SUM);
    if (d->index_mode > KILN_INDEX_IN_IMAGE)
        return bad_argument("pooling: index_mode is %u, but must be 0 or 1", d->index_mode);
    p->backward = d->op == KILN_POOLING_BACKWARD, p->in_image = d->index_mode == KILN_INDEX_IN_IMAGE;
    kiln_tensor y;
    TRY(work_out_y(d, &y));
    if (p->backward) {
        TRY(problem_add(base, POOL_X, OUTPUT, "dx", &d->x, ARG(dx)));
        TRY(problem_add(base, POOL_Y, INPUT, "dy", &d->y, ARG(dy)));
    } else {
        TRY(problem_add(base, POOL_X, INPUT, "x", &d->x, ARG(x)));
        TRY(problem_add(base, POOL_Y, OUTPUT, "y", &d->y, ARG(y)));
        base->operands[POOL_X].trial_value = trial_x;
    }
    TRY(tensor_check_alike(&d->y, &y, "pooling", base->operands[POOL_Y].name, "the result"));
    if (d->indices.type) TRY(check_indices(d, p));
    else if (p->backward && d->mode == KILN_POOL_MAX)
        return bad_argument("pooling: the gradient of a maximum needs indices, but they are left out");

    p->given = *d;
    p->channels_last = is_channels_last(&d->x);
    list_axes(p);
    join_axes(p);
    double taps = 1;
    for (int k = AXIS_D; k < POOL_AXES; k++) taps *= (double)min_of(p->axis[k].window, max_of(p->axis[k].in, 1));
    base->flops = taps * (double)tensor_elements(&d->y);
    base->operands[POOL_Y].normal = d->mode == KILN_POOL_SUM ? sqrt(taps) : 1 / sqrt(taps);
    base->operands[POOL_X].normal = d->mode == KILN_POOL_SUM ? 1 : 1 / taps;
    return KILN_OK;
}

static void describe(const problem *p, text *out) {
    const kiln_pooling *d = &as_pooling(p)->given;
    text_printf(out, " mode=%u,%u", d->mode, d->index_mode);
    for (u32 i = 0; i < d->x.rank - 2; i++)
        text_printf(out, " k%" PRId64 "s%" PRId64 "d%" PRId64 "p%" PRId64 "%+" PRId64, d->window[i], d->stride[i],
                    d->dilation[i], d->pad[i], d->pad_extra[i]);
}

const family pooling_family = {.name = "pooling",
                               .first_op = KILN_POOLING_FORWARD,
                               .description_size = sizeof(kiln_pooling),
                               .problem_size = sizeof(pooling_problem),
                               .args_size = sizeof(kiln_pooling_args),
                               .blends = true,
                               .selftest_problems = 32,
                               .check = check,
                               .describe = describe,
                               .bind = bind_blend,
                               .reference = pooling_reference,
                               .sample = pooling_sample};
