/*                      m         n                k
 *   forward            pixels    filters          channels and taps
 *   backward data      pixels    channels         filters and taps       (one product for each phase of the stride)
 *   backward weights   filters   channels, taps   pixels
 *
 * Digits 1 to 3 of any axis are spatial, innermost first. Digit 0 is the channel that goes with taps, or the group.
 * Digit 4 is the batch, or the channel that has an axis to itself. */
#include "ops/conv/gpu_product.h"

#include "ops/conv/gpu.h"
#include "ops/conv/gpu_staging.h"
#include <stdlib.h>

enum { INNER = 0, OUTER = 4, LINE_BYTES = 128 };

/* x, w or y as the product reads or writes it. */
typedef struct {
    gemm_view *view;
    conv_strides stride;
    i64 channels; /* in a group, with any padding */
} tensor_view;

typedef struct {
    const conv_problem *p;
    gemm *g;
    tensor_view x, w, y, residual;
    i64 channels, filters; /* in a group, padded if any tensor pads them */
    int dims;              /* spatial digits in use */
} lowering;

static const conv_axis *axis_of(const lowering *l, int digit) { return &l->p->axis[3 - digit]; }
static i64 spatial_stride(const tensor_view *t, int digit) { return t->stride.spatial[3 - digit]; }

/* A digit moves `step` places along a spatial axis of the tensor. */
static void walk_space(tensor_view *t, int axis, int digit, i64 step) {
    t->view->along[axis].stride[digit] = step * spatial_stride(t, digit);
    t->view->along[axis].step[digit] = step;
}

static void start_space(tensor_view *t, int digit, i64 start, i64 limit) {
    t->view->origin += start * spatial_stride(t, digit);
    t->view->start[digit] = start;
    t->view->limit[digit] = limit;
}

/* A digit counts channels, of which the tensor has `present`. */
static void walk_channels(const lowering *l, tensor_view *t, int axis, int digit, i64 stride, i64 present) {
    t->view->along[axis].stride[digit] = stride;
    if (present == l->g->size[axis][digit]) return;
    t->view->along[axis].step[digit] = 1;
    t->view->limit[digit] = present;
    t->view->bounds |= 1u << digit;
}

/* Puts the channels of x, or with `filters` those of y, on a digit. */
static void lay_channels(lowering *l, int axis, int digit, bool filters) {
    tensor_view *image = filters ? &l->y : &l->x;
    gemm_digit(l->g, axis, digit, filters ? l->filters : l->channels);
    walk_channels(l, image, axis, digit, image->stride.channel, image->channels);
    walk_channels(l, &l->w, axis, digit, filters ? l->w.stride.outer : l->w.stride.channel,
                  filters ? l->p->filters : l->w.channels);
}

static void lay_groups_and_batch(lowering *l, int pixel_axis) {
    if (l->p->groups > 1) gemm_digit(l->g, GEMM_G, INNER, l->p->groups);
    gemm_digit(l->g, pixel_axis, OUTER, l->p->batch);
    tensor_view *images[] = {&l->x, &l->y, &l->residual};
    for (int i = 0; i < COUNT(images); i++) {
        images[i]->view->along[GEMM_G].stride[INNER] = images[i]->channels * images[i]->stride.channel;
        images[i]->view->along[pixel_axis].stride[OUTER] = images[i]->stride.outer;
    }
    l->w.view->along[GEMM_G].stride[INNER] = l->p->filters * l->w.stride.outer;
}

/* Checking every spatial position, if any, keeps the kernels few. */
static void check_space(const lowering *l, tensor_view *t) { t->view->bounds |= (2u << l->dims) - 2; }

/* Pixels are y's, and x is read around them. */
static void lay_space(lowering *l, int pixel_axis, int tap_axis) {
    for (int d = 1; d <= l->dims; d++) {
        const conv_axis *a = axis_of(l, d);
        gemm_digit(l->g, pixel_axis, d, a->y);
        if (conv_taps(l->p) > 1) gemm_digit(l->g, tap_axis, d, a->taps);
        walk_space(&l->y, pixel_axis, d, 1);
        walk_space(&l->residual, pixel_axis, d, 1);
        walk_space(&l->w, tap_axis, d, 1);
        walk_space(&l->x, pixel_axis, d, a->stride);
        walk_space(&l->x, tap_axis, d, a->dilation);
        start_space(&l->x, d, -a->pad, a->x);
        if (a->pad || (a->y - 1) * a->stride + (a->taps - 1) * a->dilation >= a->x) check_space(l, &l->x);
    }
}

/* With one position of y the stride means nothing, and the one that gives each position of x its own taps is best. */
static i64 backward_stride(const conv_axis *a) { return a->y == 1 ? a->x : a->stride; }

static phase_axis phases_of(const conv_axis *a, i64 stride, i64 tap_step) {
    i64 lifted = ceil_div((a->taps - 1) * a->dilation, stride), most = ceil_div(a->taps, tap_step);
    return (phase_axis){.stride = divisor_of(stride),
                        .dilation = a->dilation,
                        .lift = a->pad + lifted * stride,
                        .lifted = lifted,
                        .first_taps = min_of(a->taps, tap_step),
                        .long_taps = a->taps - (most - 1) * tap_step,
                        .most = divisor_of(most),
                        .fewer = divisor_of(most - 1)};
}

/* Pixels are those of one phase of x, and y is read around them. */
static void lay_space_backward(lowering *l, conv_product *product) {
    for (int d = 1; d <= l->dims; d++) product->phased |= backward_stride(axis_of(l, d)) > 1;
    product->phase_filters = l->filters;
    for (int d = 1; d <= l->dims; d++) {
        const conv_axis *a = axis_of(l, d);
        i64 stride = backward_stride(a), common = gcd_of(stride, a->dilation), reach = (a->taps - 1) * a->dilation;
        gemm_digit(l->g, GEMM_M, d, ceil_div(a->x, stride));
        if (conv_taps(l->p) > 1) gemm_digit(l->g, GEMM_K, d, ceil_div(a->taps, stride / common));
        walk_space(&l->x, GEMM_M, d, stride);
        walk_space(&l->residual, GEMM_M, d, stride);
        walk_space(&l->y, GEMM_M, d, 1);
        walk_space(&l->y, GEMM_K, d, -a->dilation / common);
        walk_space(&l->w, GEMM_K, d, stride / common);
        start_space(&l->x, d, 0, a->x);
        start_space(&l->y, d, product->phased ? 0 : a->pad, a->y);
        if (product->phased || a->pad < reach || a->x + a->pad > a->y) check_space(l, &l->y);
        if (!product->phased) continue;

        gemm_digit(l->g, GEMM_G, d, min_of(stride, a->x));
        tensor_view *all[] = {&l->x, &l->residual, &l->y, &l->w}; /* the kernel chooses the digits of the last two */
        for (int i = 0; i < COUNT(all); i++) walk_space(all[i], GEMM_G, d, 1);
        if (a->x > stride && a->x % stride) check_space(l, &l->x);
        product->phases[d - 1] = phases_of(a, stride, stride / common);
        double moved = (double)(a->pad + reach + 2 * stride + a->taps);
        l->g->wide |= moved * (double)(1 + llabs(spatial_stride(&l->y, d))) > NARROW_INDEX_LIMIT / 64.0;
    }
}

static tensor_view view_of(const conv_problem *p, int staging, gemm *g, int index) {
    int view = index == p->output ? GEMM_OUT : index == conv_inputs(p)[GEMM_A] ? GEMM_A : GEMM_B;
    kiln_tensor t = staged_tensor(p, staging, index);
    return (tensor_view){&g->view[view], conv_strides_of(&t), t.shape[1] / (index == CONV_W ? 1 : p->groups)};
}

/* Runs of pixels follow from the image's size, and each length would make for another kernel. So there are two: a long
 * one, and single pixels. Where conv.hopper takes what is aligned to 16 bytes, the long one is half that. */
static void coarsen_pixel_runs(const conv_problem *p, int staging, gemm *g) {
    int longest = widest_access(&p->base, p->output_type);
    if (conv_hopper_takes(p)) {
        longest = staging & 1 ? 1 : CONV_PIXEL_RUN;
        if (!g->access[GEMM_B].along_k) g->access[GEMM_B].run = (int)min_of(g->access[GEMM_B].run, CONV_PIXEL_RUN);
    }
    g->access[GEMM_OUT].run = g->access[GEMM_OUT].run < longest ? 1 : longest;
}

void conv_product_of(const conv_problem *p, int staging, conv_product *product) {
    *product = (conv_product){.gemm = {.type = p->type, .epilogue = conv_epilogue_form(p)}};
    gemm *g = &product->gemm;
    for (int i = GEMM_A; i <= GEMM_B; i++) g->own_memory[i] = staging >> i & 1;
    lowering l = {p, g, view_of(p, staging, g, CONV_X), view_of(p, staging, g, CONV_W), view_of(p, staging, g, CONV_Y)};
    l.residual = (tensor_view){&g->view[GEMM_RESIDUAL], p->residual, p->output == CONV_Y ? p->filters : p->channels};
    l.channels = max_of(l.x.channels, l.w.channels);
    l.filters = l.y.channels;
    l.dims = p->base.operands[CONV_X].tensor.rank == 5 ? 3 : 2;

    lay_groups_and_batch(&l, p->pass == PASS_BACKWARD_WEIGHTS ? GEMM_K : GEMM_M);
    if (p->pass == PASS_BACKWARD_WEIGHTS) {
        lay_channels(&l, GEMM_M, OUTER, true);
        lay_channels(&l, GEMM_N, INNER, false);
        lay_space(&l, GEMM_K, GEMM_N);
    } else {
        lay_channels(&l, GEMM_N, OUTER, p->pass == PASS_FORWARD);
        lay_channels(&l, GEMM_K, INNER, p->pass != PASS_FORWARD);
        if (p->pass == PASS_FORWARD) lay_space(&l, GEMM_M, GEMM_K);
        else lay_space_backward(&l, product);
        l.residual.view->along[GEMM_N].stride[OUTER] = p->residual.channel;
        g->view[GEMM_BIAS].along[GEMM_N].stride[OUTER] = p->bias_stride;
        g->view[GEMM_BIAS].along[GEMM_G].stride[INNER] = l.residual.channels * p->bias_stride;
    }
    /* With less than a cache line in a pixel, one step reads several taps, and so the same pixels several times. */
    bool weights = p->pass == PASS_BACKWARD_WEIGHTS;
    i64 pixel_bytes = g->size[weights ? GEMM_N : GEMM_K][INNER] * type_bytes(p->type);
    g->reused[weights ? GEMM_B : GEMM_A] = conv_taps(p) > 1 && pixel_bytes < LINE_BYTES;
    g->grows_in_k = weights;
    gemm_settle(g, &p->base);
    if (!weights && g->swapped) coarsen_pixel_runs(p, staging, g);
    gemm_access *y = &g->access[g->swapped ? GEMM_B : GEMM_A];
    if (conv_reads_y_in_place(p) && y->along_k && y->run < 16 / type_bytes(p->type)) y->run = 1;
}
