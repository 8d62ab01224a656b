/* Random convolutions for the self-test: small, legal, and drawn to the edges where kernels go wrong. */
#include "blocks/function.h"
#include "ops/conv/conv.h"

enum { MOST_FLOPS = 40000000 };

typedef enum { FIRST, LAST, MIXED } layout;

static kiln_tensor laid_out(kiln_tensor t, layout l, rng *r) {
    t = kiln_dense(t.type, t.rank, t.shape);
    if (l == MIXED && !random_one_in(r, 3)) return tensor_scrambled(t, r);
    return l == LAST || (l == MIXED && random_one_in(r, 2)) ? kiln_channels_last(t) : t;
}

static i64 sample_channels(rng *r) {
    if (random_one_in(r, 2)) return RANDOM_PICK(r, 8, 16, 24, 32, 64, 72, 136);
    return random_one_in(r, 2) ? random_between(r, 1, 4) : random_between(r, 5, 70);
}

static void sample_axis(rng *r, kiln_conv *d, int i, int dims, bool pointwise) {
    i64 taps = pointwise ? 1 : RANDOM_PICK(r, 1, 2, 3, 3, 3, 4, 5, 7);
    if (!pointwise && i == dims - 1 && random_one_in(r, 12)) taps = random_between(r, 8, 33);
    d->stride[i] = RANDOM_PICK(r, 1, 1, 1, 1, 2, 2, 3);
    if (random_one_in(r, 20)) d->stride[i] = random_between(r, 4, 9);
    d->dilation[i] = random_one_in(r, 4) ? RANDOM_PICK(r, 2, 2, 3, 6) : 1;
    i64 reach = (taps - 1) * d->dilation[i] + 1;
    d->pad[i] = RANDOM_PICK(r, 0, reach / 2, reach / 2, pointwise ? 0 : 1);
    if (random_one_in(r, 10)) d->pad[i] = random_between(r, 0, reach + 1);
    if (random_one_in(r, 6)) d->pad_extra[i] = random_between(r, -d->pad[i], 3);
    if (d->transposed) d->output_pad[i] = random_between(r, 0, max_of(d->stride[i], d->dilation[i]) - 1);
    i64 size = random_between(r, 1, dims == 1 ? 200 : dims == 2 ? 20 : 8);
    d->x.shape[i + 2] = i == dims - 1 && random_one_in(r, 3) ? round_up(size, 8) : size;
    d->w.shape[i + 2] = taps;
}

/* False if the draw is illegal or too large. */
static bool draw(rng *r, kiln_conv *d, u32 op, u32 type, bool depthwise) {
    *d = (kiln_conv){.size = sizeof *d, .op = op, .transposed = random_one_in(r, 4), .groups = 1};
    int dims = (int)RANDOM_PICK(r, 1, 2, 2, 2, 3);
    i64 channels = sample_channels(r), filters = sample_channels(r), batch = RANDOM_PICK(r, 1, 1, 2, 3, 5);
    if (depthwise) {
        d->groups = channels, channels = filters = 1;
        if (random_one_in(r, 4)) *(d->transposed ? &channels : &filters) = random_between(r, 2, 3);
    } else if (random_one_in(r, 4)) {
        d->groups = random_between(r, 2, 5), channels = min_of(channels, 16), filters = min_of(filters, 24);
    }
    if (random_one_in(r, 25)) *(random_one_in(r, 2) ? &batch : random_one_in(r, 2) ? &channels : &filters) = 0;
    d->x = (kiln_tensor){type, (u32)dims + 2, {batch, d->groups * channels}, {0}};
    d->w = (kiln_tensor){type, (u32)dims + 2, {d->groups * filters, channels}, {0}};
    if (d->transposed) d->w.shape[0] = d->groups * channels, d->w.shape[1] = filters;
    bool pointwise = random_one_in(r, 6);
    for (int i = 0; i < dims; i++) sample_axis(r, d, i, dims, pointwise);
    if (random_one_in(r, 60)) d->x.shape[2] = 0;
    if (kiln_conv_output(d, &d->y)) return false;
    const kiln_tensor *small = d->transposed ? &d->x : &d->y;
    i64 flops = 2 * tensor_elements(small) / max_of(small->shape[1], 1) * tensor_elements(&d->w);
    return flops * (depthwise ? 16 : d->groups) <= MOST_FLOPS && tensor_elements(&d->y) < 200000;
}

void conv_sample(rng *r, void *description) {
    kiln_conv *d = description;
    u32 op = KILN_CONV_FORWARD + (u32)random_between(r, 0, 2);
    u32 type = (u32)RANDOM_PICK(r, KILN_F32, KILN_F32, KILN_F16, KILN_F16, KILN_BF16);
    if (op == KILN_CONV_FORWARD && random_one_in(r, 5)) type = KILN_I8;
    bool depthwise = random_one_in(r, 4);
    while (!draw(r, d, op, type, depthwise)) continue;

    if (type == KILN_I8 && random_one_in(r, 2)) d->y.type = KILN_F32;
    layout l = (layout)RANDOM_PICK(r, FIRST, FIRST, LAST, LAST, MIXED);
    d->x = laid_out(d->x, l, r), d->w = laid_out(d->w, l, r), d->y = laid_out(d->y, l, r);
    if (op == KILN_CONV_BACKWARD_DATA && random_one_in(r, 12)) d->y.stride[random_between(r, 0, d->y.rank - 1)] = 0;
    if (op != KILN_CONV_FORWARD || d->y.type == KILN_I32 || random_one_in(r, 3)) return;
    if (!random_one_in(r, 3))
        d->bias = laid_out(KILN_DENSE(random_one_in(r, 2) ? KILN_F32 : d->y.type, d->y.shape[1]), l, r);
    if (random_one_in(r, 2)) d->residual = laid_out(d->y, random_one_in(r, 4) ? MIXED : l, r);
    /* A function that flattens large sums would magnify their rounding, and those of i8 are very large. */
    if (random_one_in(r, 2)) d->function = type == KILN_I8 ? (kiln_function){.mode = KILN_RELU} : function_sample(r);
}
