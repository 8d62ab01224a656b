/* Convolution: checks and shapes. */
#include "ops/conv/conv.h"

#include "blocks/function.h"
#include <inttypes.h>
#include <math.h>

/* The most for a stride, a dilation, a padding, and a filter's reach on one axis. */
#define MAX_STEP ((i64)1 << 30)

/* ---- The shape of y ---- */

static kiln_status check_range(i64 value, i64 low, i64 high, const char *name, int axis) {
    if (value >= low && value <= high) return KILN_OK;
    return bad_argument("conv: %s[%d] is %" PRId64 ", outside %" PRId64 " to %" PRId64, name, axis, value, low, high);
}

/* Checks the settings of one spatial axis, replaces their zeros with the defaults, and gives y's size. */
static kiln_status check_axis(kiln_conv *d, int i, i64 *size) {
    if (!d->stride[i]) d->stride[i] = 1;
    if (!d->dilation[i]) d->dilation[i] = 1;
    TRY(check_range(d->stride[i], 1, MAX_STEP, "stride", i));
    TRY(check_range(d->dilation[i], 1, MAX_STEP, "dilation", i));
    TRY(check_range(d->pad[i], 0, MAX_STEP, "pad", i));
    TRY(check_range(d->pad_extra[i], -d->pad[i], MAX_STEP, "pad_extra", i));
    TRY(check_range(d->output_pad[i], 0, d->transposed ? max_of(d->stride[i], d->dilation[i]) - 1 : 0, "output_pad",
                    i));
    i64 in = d->x.shape[i + 2], taps = d->w.shape[i + 2], padding = 2 * d->pad[i] + d->pad_extra[i];
    if (!taps) return bad_argument("conv: w %s has no taps on spatial axis %d", tensor_shape(&d->w).chars, i);
    if (taps - 1 > MAX_STEP / d->dilation[i] || (d->transposed && in > MAX_ELEMENTS / d->stride[i]))
        return failure(KILN_UNSUPPORTED,
                       "conv: on spatial axis %d, %" PRId64 " taps at dilation %" PRId64 " and %" PRId64
                       " inputs at stride %" PRId64 " reach too far; the limits are 2^30 and 2^46",
                       i, taps, d->dilation[i], in, d->stride[i]);
    i64 reach = (taps - 1) * d->dilation[i] + 1;
    if (d->transposed) {
        *size = (in - 1) * d->stride[i] + reach + d->output_pad[i] - padding;
        if (*size >= 0) return KILN_OK;
        return bad_argument("conv: on spatial axis %d, padding of %" PRId64 " in all is more than the %" PRId64
                            " outputs that there are",
                            i, padding, *size + padding);
    }
    if (in && in + padding < reach)
        return bad_argument("conv: on spatial axis %d the filter covers %" PRId64 " places, but x has only %" PRId64
                            " with its padding",
                            i, reach, in + padding);
    *size = in + padding < reach ? 0 : (in + padding - reach) / d->stride[i] + 1;
    return KILN_OK;
}

static kiln_status check_channels(kiln_conv *d, i64 *filters) {
    if (!d->groups) d->groups = 1;
    if (d->groups < 0 || d->groups > MAX_STEP)
        return bad_argument("conv: groups is %" PRId64 ", outside 1 to 2^30", d->groups);
    i64 channels = d->x.shape[1];
    if (channels % d->groups)
        return bad_argument("conv: %" PRId64 " input channels do not split into %" PRId64 " groups", channels,
                            d->groups);
    if (d->w.shape[0] % d->groups && !d->transposed)
        return bad_argument("conv: %" PRId64 " filters do not split into %" PRId64 " groups", d->w.shape[0], d->groups);
    int axis = d->transposed ? 0 : 1;
    i64 expected = d->transposed ? channels : channels / d->groups;
    if (d->w.shape[axis] != expected)
        return bad_argument("conv: x has %" PRId64 " channels in %" PRId64 " groups, so axis %d of w must be %" PRId64
                            ", but w is %s",
                            channels, d->groups, axis, expected, tensor_shape(&d->w).chars);
    if (d->transposed && d->w.shape[1] > MAX_ELEMENTS / d->groups)
        return failure(KILN_UNSUPPORTED, "conv: %" PRId64 " groups of %" PRId64 " filters are past the limit of 2^46",
                       d->groups, d->w.shape[1]);
    *filters = d->transposed ? d->w.shape[1] * d->groups : d->w.shape[0];
    return KILN_OK;
}

/* Checks x, w and the settings, and gives the dense y that goes with them. */
static kiln_status derive_y(kiln_conv *d, kiln_tensor *y) {
    TRY(tensor_check(&d->x, "conv", "x"));
    TRY(tensor_check(&d->w, "conv", "w"));
    if (d->x.rank < 3 || d->x.rank > 5)
        return bad_argument("conv: x has rank %u, but needs batch, channels and 1 to 3 spatial axes", d->x.rank);
    if (d->w.rank != d->x.rank) return bad_argument("conv: w has rank %u, but x has %u", d->w.rank, d->x.rank);
    if (d->w.type != d->x.type)
        return bad_argument("conv: w is %s, but x is %s", kiln_type_name(d->w.type), kiln_type_name(d->x.type));
    if (d->transposed != 0 && d->transposed != 1)
        return bad_argument("conv: transposed is %" PRId64 ", but must be 0 or 1", d->transposed);
    i64 shape[5] = {d->x.shape[0]};
    TRY(check_channels(d, &shape[1]));
    for (int i = 0; i < (int)d->x.rank - 2; i++) TRY(check_axis(d, i, &shape[i + 2]));
    *y = kiln_dense(d->x.type == KILN_I8 ? KILN_I32 : d->x.type, d->x.rank, shape);
    return KILN_OK;
}

static bool is_channels_last(const kiln_tensor *t) {
    int order[KILN_MAX_RANK];
    tensor_order(t, order);
    return t->shape[1] > 1 && order[t->rank - 1] == 1 && t->shape[order[t->rank - 2]] > 1 && order[t->rank - 2] > 1;
}

kiln_status kiln_conv_output(const kiln_conv *conv, kiln_tensor *y) {
    if (!conv || !y) return bad_argument("kiln_conv_output: %s is NULL", conv ? "y" : "conv");
    kiln_conv d;
    kiln_tensor dense;
    TRY(read_sized(&d, sizeof d, conv, conv->size, "conv"));
    TRY(derive_y(&d, &dense));
    kiln_tensor checked = dense;
    TRY(tensor_check(&checked, "conv", "y"));
    /* With one channel only the stride as given, before the check cleared it, tells the two layouts apart. */
    bool last =
        is_channels_last(&d.x) || (d.x.shape[1] == 1 && conv->x.stride[1] == 1 && tensor_elements(&d.x) > d.x.shape[0]);
    *y = last ? kiln_channels_last(dense) : dense;
    return KILN_OK;
}

/* ---- The checked problem ---- */

conv_strides conv_strides_of(const kiln_tensor *t) {
    conv_strides s = {.outer = t->stride[0], .channel = t->stride[1]};
    for (u32 i = 2; i < t->rank; i++) s.spatial[i + 3 - t->rank] = t->stride[i];
    return s;
}

static kiln_status check_types(const kiln_conv *d) {
    const char *x = kiln_type_name(d->x.type), *y = kiln_type_name(d->y.type);
    if (d->x.type == KILN_I8) {
        if (d->op != KILN_CONV_FORWARD) return failure(KILN_UNSUPPORTED, "conv: i8 has only a forward pass");
        if (d->y.type == KILN_I32 || d->y.type == KILN_F32) return KILN_OK;
        return bad_argument("conv: y is %s, but with x in i8 it must be i32 or f32", y);
    }
    bool real = d->x.type == KILN_F32 || d->x.type == KILN_F16 || d->x.type == KILN_BF16 || d->x.type == KILN_F64;
    if (!real) return failure(KILN_UNSUPPORTED, "conv: x is %s, but must be f32, f16, bf16 or i8", x);
    return d->y.type == d->x.type ? KILN_OK : bad_argument("conv: y is %s, but x is %s", y, x);
}

static kiln_status add_epilogue(kiln_conv *d, conv_problem *p) {
    TRY(function_check(&d->function, "conv"));
    p->function = d->function;
    const char *part = d->bias.type ? "bias" : d->residual.type ? "residual" : d->function.mode ? "function" : NULL;
    if (part && (d->op != KILN_CONV_FORWARD || d->y.type == KILN_I32))
        return bad_argument("conv: a %s is given, but only a forward pass with a floating-point y takes one", part);
    if (d->bias.type) {
        TRY(problem_add(&p->base, CONV_BIAS, INPUT, "bias", &d->bias, offsetof(kiln_conv_args, bias)));
        kiln_tensor expected = KILN_DENSE(d->y.type, d->y.shape[1]);
        TRY(tensor_check_same_shape(&d->bias, &expected, "conv", "bias", "one value for each channel of y"));
        if (d->bias.type != d->y.type && d->bias.type != KILN_F32)
            return bad_argument("conv: bias is %s, but must be f32 or %s like y", kiln_type_name(d->bias.type),
                                kiln_type_name(d->y.type));
        p->bias_type = d->bias.type;
        p->bias_stride = d->bias.stride[0];
    }
    if (d->residual.type) {
        TRY(problem_add(&p->base, CONV_RESIDUAL, INPUT, "residual", &d->residual, offsetof(kiln_conv_args, residual)));
        TRY(tensor_check_same_shape(&d->residual, &d->y, "conv", "residual", "y"));
        if (d->residual.type != d->y.type)
            return bad_argument("conv: residual is %s, but y is %s", kiln_type_name(d->residual.type),
                                kiln_type_name(d->y.type));
        p->has_residual = true;
        p->residual = conv_strides_of(&d->residual);
        p->base.operands[p->output].in_place = 1 << CONV_RESIDUAL;
    }
    return KILN_OK;
}

/* Enters the caller's x, w and y as the operands of the plain convolution. */
static kiln_status add_tensors(kiln_conv *d, conv_problem *p) {
#define ARG(field) #field, offsetof(kiln_conv_args, field)
    static const struct {
        const char *name;
        size_t arg;
    } pointers[3][3] = {
        {{ARG(x)}, {ARG(w)}, {ARG(y)}}, {{ARG(dx)}, {ARG(w)}, {ARG(dy)}}, {{ARG(x)}, {ARG(dw)}, {ARG(dy)}}};
#undef ARG
    static const int written[3] = {CONV_Y, CONV_X, CONV_W};
    int asked = (int)(d->op - KILN_CONV_FORWARD);
    p->pass = (conv_pass)(d->transposed && asked != PASS_BACKWARD_WEIGHTS ? 1 - asked : asked);
    p->output = written[p->pass];
    kiln_tensor *tensors[3] = {&d->x, &d->w, &d->y};
    for (int i = CONV_X; i <= CONV_Y; i++) {
        int index = d->transposed ? CONV_Y - i : i;
        TRY(problem_add(&p->base, index, index == p->output ? OUTPUT : INPUT, pointers[asked][i].name, tensors[i],
                        pointers[asked][i].arg));
    }
    if (p->output != CONV_W) p->base.weights = CONV_W;
    return KILN_OK;
}

static void set_geometry(const kiln_conv *d, conv_problem *p) {
    const kiln_tensor *x = &p->base.operands[CONV_X].tensor, *y = &p->base.operands[CONV_Y].tensor;
    p->batch = x->shape[0];
    p->groups = d->groups;
    p->channels = x->shape[1] / d->groups;
    p->filters = y->shape[1] / d->groups;
    for (int i = 0; i < 3; i++) {
        int at = i + (int)x->rank - 5;
        p->axis[i] = (conv_axis){1, 1, 1, 1, 1, 0};
        if (at < 0) continue;
        i64 taps = d->w.shape[at + 2];
        p->axis[i] = (conv_axis){
            x->shape[at + 2], y->shape[at + 2], taps, d->stride[at], taps > 1 ? d->dilation[at] : 1, d->pad[at]};
    }
    p->x = conv_strides_of(x);
    p->w = conv_strides_of(&d->w);
    p->y = conv_strides_of(y);
    p->type = d->x.type;
    p->output_type = p->base.operands[p->output].tensor.type;
    p->base.flops = 2 * (double)tensor_elements(y) * (double)(p->channels * conv_taps(p));
}

static void set_error_bound(conv_problem *p) {
    operand *out = &p->base.operands[p->output];
    if (p->type == KILN_F32 && p->base.flags & KILN_ALLOW_TF32) out->bound = type_error_bound(KILN_F16);
    double terms = p->base.flops / 2 / fmax((double)tensor_elements(&out->tensor), 1);
    out->normal = sqrt(terms) / 3 * (p->type == KILN_I8 ? 128 * 128 : 1);
}

static kiln_status check(void *description, problem *base) {
    kiln_conv *d = description;
    conv_problem *p = (conv_problem *)base;
    if (d->op > KILN_CONV_BACKWARD_WEIGHTS) return bad_argument("conv: op 0x%x is none of the three passes", d->op);
    kiln_tensor expected;
    TRY(derive_y(d, &expected));
    TRY(add_tensors(d, p));
    TRY(tensor_check_same_shape(&d->y, &expected, "conv", "y", "the result of x, w and the settings"));
    TRY(check_types(d));
    TRY(add_epilogue(d, p));
    set_geometry(d, p);
    set_error_bound(p);
    return KILN_OK;
}

static void describe(const problem *base, text *out) {
    const conv_problem *p = as_conv(base);
    const conv_axis *a = p->axis;
    text_printf(out, " groups=%" PRId64 " stride=", p->groups);
    text_list(out, (i64[]){a[0].stride, a[1].stride, a[2].stride}, 3, "x");
    text_printf(out, " dilation=");
    text_list(out, (i64[]){a[0].dilation, a[1].dilation, a[2].dilation}, 3, "x");
    text_printf(out, " pad=");
    text_list(out, (i64[]){a[0].pad, a[1].pad, a[2].pad}, 3, "x");
    function_describe(p->function, out);
}

static kiln_status bind(const problem *p, const void *args, call *c) {
    const kiln_conv_args *a = args;
    if (a->packed_w && p->weights >= 0 && !(p->flags & KILN_PACKED_WEIGHTS))
        return bad_argument("conv: packed_w is given, but the plan was made without KILN_PACKED_WEIGHTS");
    if (a->alpha) c->alpha = *a->alpha;
    if (a->beta) c->beta = *a->beta;
    if (a->gamma) c->gamma = *a->gamma;
    c->packed = a->packed_w;
    return KILN_OK;
}

const family conv_family = {.name = "conv",
                            .first_op = KILN_CONV_FORWARD,
                            .description_size = sizeof(kiln_conv),
                            .problem_size = sizeof(conv_problem),
                            .args_size = sizeof(kiln_conv_args),
                            .blends = true,
                            .selftest_problems = 60,
                            .check = check,
                            .describe = describe,
                            .bind = bind,
                            .reference = conv_reference,
                            .sample = conv_sample};
