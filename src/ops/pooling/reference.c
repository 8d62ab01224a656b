/* Pooling and its gradient as formulas, in double. Elements are numbered in row-major order. */
#include "ops/pooling/pooling.h"

#include "blocks/blend.h"
#include <math.h>
#include <stdlib.h>

/* One tap of the window of one output. */
typedef struct {
    bool padded, real; /* it lies within the padded input, or within the input itself */
    i64 element, index;
} tap;

static i64 product(const i64 *sizes, u32 count) {
    i64 all = 1;
    for (u32 i = 0; i < count; i++) all *= sizes[i];
    return all;
}

static i64 tap_count(const kiln_pooling *d) { return product(d->window, d->x.rank - 2); }

static tap tap_of(const kiln_pooling *d, i64 output, i64 number) {
    tap t = {true, true, 0, number};
    i64 step = 1;
    for (int i = (int)d->x.rank - 3; i >= 0; i--) {
        i64 size = d->x.shape[2 + i];
        i64 at = output % d->y.shape[2 + i] * d->stride[i] - d->pad[i] + number % d->window[i] * d->dilation[i];
        t.padded &= at < size + d->pad[i] + d->pad_extra[i];
        t.real &= at >= 0 && at < size;
        t.element += at * step;
        step *= size, output /= d->y.shape[2 + i], number /= d->window[i];
    }
    if (d->index_mode == KILN_INDEX_IN_IMAGE) t.index = t.element;
    t.element += output * step;
    return t;
}

static double divisor(const kiln_pooling *d, i64 output) {
    if (d->mode == KILN_POOL_MAX || d->mode == KILN_POOL_SUM) return 1;
    i64 count = 0;
    for (i64 k = 0; k < tap_count(d); k++) {
        tap t = tap_of(d, output, k);
        count += d->mode == KILN_POOL_AVERAGE ? t.real : t.padded;
    }
    return (double)max_of(count, 1);
}

static void pool(const problem *p, const call *c, sink *out, i64 output) {
    const kiln_pooling *d = &as_pooling(p)->given;
    double sum = 0, best = -INFINITY;
    i64 index = -1;
    for (i64 k = 0; k < tap_count(d); k++) {
        tap t = tap_of(d, output, k);
        if (!t.real) continue;
        double x = problem_element(p, c, POOL_X, t.element);
        sum += x;
        if (index < 0 || x > best || isnan(x)) best = x, index = t.index;
    }
    put_blended(p, c, out, POOL_Y, output, d->mode == KILN_POOL_MAX ? best : sum / divisor(d, output));
    if (index < 0) index = d->indices.type == KILN_U8 ? UINT8_MAX : d->indices.type == KILN_U16 ? UINT16_MAX : -1;
    if (d->indices.type) out->put(out, POOL_INDICES, tensor_offset(&d->indices, output), (double)index);
}

/* Hands each output of one channel of one sample back to its taps. */
static void spread_back(const problem *p, const call *c, i64 plane, double *dx) {
    const kiln_pooling *d = &as_pooling(p)->given;
    i64 inputs = product(d->x.shape + 2, d->x.rank - 2), outputs = product(d->y.shape + 2, d->y.rank - 2);
    for (i64 output = plane * outputs; output < (plane + 1) * outputs; output++) {
        double share = problem_element(p, c, POOL_Y, output) / divisor(d, output);
        for (i64 k = 0; k < tap_count(d); k++) {
            tap t = tap_of(d, output, k);
            if (t.real && (!d->indices.type || problem_element(p, c, POOL_INDICES, output) == (double)t.index))
                dx[t.element - plane * inputs] += share;
        }
    }
}

kiln_status pooling_reference(const problem *p, const call *c, sink *out) {
    const kiln_pooling *d = &as_pooling(p)->given;
    if (!as_pooling(p)->backward) {
#pragma omp parallel for if (p->flops > 1e6)
        for (i64 i = 0; i < tensor_elements(&d->y); i += out->step) pool(p, c, out, i);
        return KILN_OK;
    }
    i64 inputs = product(d->x.shape + 2, d->x.rank - 2);
    for (i64 plane = 0; plane < product(d->x.shape, 2); plane += out->step) {
        double *dx = calloc((size_t)inputs, sizeof *dx);
        if (!dx) return out_of_memory("a channel's gradient");
        spread_back(p, c, plane, dx);
        for (i64 i = 0; i < inputs; i++) put_blended(p, c, out, POOL_X, plane * inputs + i, dx[i]);
        free(dx);
    }
    return KILN_OK;
}
