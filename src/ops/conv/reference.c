/* Convolution as its formula, in double, one output element at a time. */
#include "blocks/function.h"
#include "ops/conv/conv.h"

/* An element of x, w or y. */
typedef struct {
    i64 outer, channel, at[3];
} element;

static i64 offset_of(const conv_strides *s, element e) {
    return e.outer * s->outer + e.channel * s->channel + e.at[0] * s->spatial[0] + e.at[1] * s->spatial[1] +
           e.at[2] * s->spatial[2];
}

static element element_at(const kiln_tensor *t, i64 index) {
    element e = {0};
    for (u32 i = t->rank - 1; i >= 2; i--) {
        e.at[i + 3 - t->rank] = index % t->shape[i];
        index /= t->shape[i];
    }
    e.channel = index % t->shape[1];
    e.outer = index / t->shape[1];
    return e;
}

/* Given the output's place on an axis and a free index (a tap; in backward weights, a position of y), finds the places
 * in x, w and y that they join. False if there are none. */
static bool join(conv_pass pass, const conv_axis *a, i64 out, i64 free, i64 *x, i64 *w, i64 *y) {
    *w = pass == PASS_BACKWARD_WEIGHTS ? out : free;
    *y = pass == PASS_FORWARD            ? out
         : pass == PASS_BACKWARD_WEIGHTS ? free
                                         : (out + a->pad - *w * a->dilation) / a->stride;
    *x = *y * a->stride - a->pad + *w * a->dilation;
    return *x >= 0 && *x < a->x && *y >= 0 && *y < a->y && (pass != PASS_BACKWARD_DATA || *x == out);
}

static double dot(u32 type, const void *a, i64 a_at, i64 a_step, const void *b, i64 b_at, i64 b_step, i64 count) {
    double sum = 0;
    for (i64 i = 0; i < count; i++)
        sum += number_load(type, a, a_at + i * a_step) * number_load(type, b, b_at + i * b_step);
    return sum;
}

/* The part of an output's sum that has these spatial places: over channels, filters or the batch. */
static double inner_sum(const conv_problem *p, const call *c, element out, element x, element w, element y) {
    const void *xs = c->data[CONV_X], *ws = c->data[CONV_W], *ys = c->data[CONV_Y];
    switch (p->pass) {
    case PASS_FORWARD:
        x.outer = out.outer, x.channel = out.channel / p->filters * p->channels, w.outer = out.channel;
        return dot(p->type, xs, offset_of(&p->x, x), p->x.channel, ws, offset_of(&p->w, w), p->w.channel, p->channels);
    case PASS_BACKWARD_DATA:
        y.outer = out.outer, y.channel = w.outer = out.channel / p->channels * p->filters;
        w.channel = out.channel % p->channels;
        return dot(p->type, ys, offset_of(&p->y, y), p->y.channel, ws, offset_of(&p->w, w), p->w.outer, p->filters);
    case PASS_BACKWARD_WEIGHTS:
        y.channel = out.outer, x.channel = out.outer / p->filters * p->channels + out.channel;
        return dot(p->type, xs, offset_of(&p->x, x), p->x.outer, ys, offset_of(&p->y, y), p->y.outer, p->batch);
    }
    return 0;
}

static double whole_sum(const conv_problem *p, const call *c, element out) {
    const conv_axis *a = p->axis;
    i64 count[3];
    for (int i = 0; i < 3; i++) count[i] = p->pass == PASS_BACKWARD_WEIGHTS ? a[i].y : a[i].taps;
    element x = {0}, w = {0}, y = {0};
    double sum = 0;
    for (i64 i = 0; i < count[0]; i++) {
        if (!join(p->pass, &a[0], out.at[0], i, &x.at[0], &w.at[0], &y.at[0])) continue;
        for (i64 j = 0; j < count[1]; j++) {
            if (!join(p->pass, &a[1], out.at[1], j, &x.at[1], &w.at[1], &y.at[1])) continue;
            for (i64 k = 0; k < count[2]; k++)
                if (join(p->pass, &a[2], out.at[2], k, &x.at[2], &w.at[2], &y.at[2]))
                    sum += inner_sum(p, c, out, x, w, y);
        }
    }
    return sum;
}

kiln_status conv_reference(const problem *base, const call *c, sink *results) {
    const conv_problem *p = as_conv(base);
    const kiln_tensor *output = &base->operands[p->output].tensor;
    i64 count = tensor_elements(output);
#pragma omp parallel for if (base->flops > 1e6)
    for (i64 i = 0; i < count; i += results->step) {
        element out = element_at(output, i);
        i64 offset = tensor_offset(output, i);
        double value = c->alpha * whole_sum(p, c, out);
        if (c->beta != 0) value += c->beta * number_load(output->type, c->data[p->output], offset);
        if (p->bias_type) value += number_load(p->bias_type, c->data[CONV_BIAS], out.channel * p->bias_stride);
        if (p->has_residual)
            value += c->gamma * number_load(output->type, c->data[CONV_RESIDUAL], offset_of(&p->residual, out));
        results->put(results, p->output, offset, function_value(p->function, output->type, value));
    }
    return KILN_OK;
}
