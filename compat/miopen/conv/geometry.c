/* From MIOpen's descriptors to a kiln_conv, and the queries for the output's size. */
#include "conv/conv.h"

#include "tensor.h"
#include <inttypes.h>
#include <limits.h>

/* Copies the settings into a problem that has its x and w. */
static miopenStatus_t describe(const convolution *c, kiln_conv *d) {
    if (d->x.rank != (uint32_t)c->axes + 2 || d->w.rank != d->x.rank)
        return bad_parameter("x has rank %u and w has %u, but %d spatial axes need %d", d->x.rank, d->w.rank, c->axes,
                             c->axes + 2);
    d->size = sizeof *d;
    d->groups = c->groups;
    d->transposed = c->mode == miopenTranspose;
    for (int i = 0; i < c->axes; i++) {
        d->pad[i] = c->pad[i];
        d->stride[i] = c->stride[i];
        d->dilation[i] = c->dilation[i];
    }
    return miopenStatusSuccess;
}

/* How far the filter can slide along axis i of the padded input; negative if it does not fit. */
static int64_t slack(const kiln_conv *d, int i, int64_t input) {
    int64_t gaps = d->w.shape[i + 2] - 1;
    /* kiln refuses so long a filter; the cap only keeps the product in range until then. */
    if (gaps > INT_MAX) gaps = INT_MAX;
    return input + 2 * d->pad[i] - (gaps * d->dilation[i] + 1);
}

/* In MIOpen a filter that does not fit still gives one output. More zeros at the high end have that effect. */
static void pad_to_fit(kiln_conv *d, int i, int64_t input) {
    int64_t room = slack(d, i, input);
    if (room < 0) d->pad_extra[i] = -room;
}

/* A transposed pass takes its output padding from y, which may be any size that the plain convolution maps to x's. */
static miopenStatus_t fit_transposed(kiln_conv *d, int i) {
    int64_t large = d->y.shape[i + 2], small = d->x.shape[i + 2];
    pad_to_fit(d, i, large);
    int64_t room = slack(d, i, large) + d->pad_extra[i];
    d->output_pad[i] = room % d->stride[i];
    if (room / d->stride[i] + 1 == small) return miopenStatusSuccess;
    return bad_parameter("on spatial axis %d, a y of %" PRId64 " comes from an x of %" PRId64 ", but x has %" PRId64, i,
                         large, room / d->stride[i] + 1, small);
}

static search_effort effort_of(const convolution *c) {
    if (c->find_mode == miopenConvolutionFindModeFast) return SEARCH_ESTIMATE;
    return c->find_mode == miopenConvolutionFindModeNormal ? SEARCH_AFRESH : SEARCH_ONCE;
}

miopenStatus_t pass_complete(const convolution *c, pass *p) {
    kiln_conv *d = &p->problem;
    TRY(describe(c, d));
    if (d->y.rank != d->x.rank) return bad_parameter("y has rank %u, but x has %u", d->y.rank, d->x.rank);
    if (d->x.type == KILN_I8 && d->op == KILN_CONV_BACKWARD_WEIGHTS)
        return bad_parameter("x is miopenInt8, which has no gradient of the weights");
    for (int i = 0; i < c->axes; i++) {
        if (d->transposed) TRY(fit_transposed(d, i));
        else pad_to_fit(d, i, d->x.shape[i + 2]);
    }
    bool tf32 = d->x.type == KILN_F32 && c->attributes[MIOPEN_CONVOLUTION_ATTRIB_MATH_TYPE] == 0;
    p->job = (job){.problem = d, .flags = tf32 ? KILN_ALLOW_TF32 : 0};
    p->effort = effort_of(c);
    return miopenStatusSuccess;
}

miopenStatus_t pass_open(pass_objects o, pass *p) {
    static const char *const names[3][3] = {
        {"xDesc", "wDesc", "yDesc"}, {"dxDesc", "wDesc", "dyDesc"}, {"xDesc", "dwDesc", "dyDesc"}};
    const char *const *name = names[o.op - KILN_CONV_FORWARD];
    OPEN_NAMED(context, h, o.handle, "handle");
    OPEN_NAMED(convolution, c, o.convDesc, "convDesc");
    *p = (pass){.handle = h, .problem = {.op = o.op}};
    TRY(descriptor_to_native(o.xDesc, name[0], &p->problem.x));
    TRY(descriptor_to_native(o.wDesc, name[1], &p->problem.w));
    TRY(descriptor_to_native(o.yDesc, name[2], &p->problem.y));
    return pass_complete(c, p);
}

/* ---- The output's size ---- */

miopenStatus_t convolution_output(const convolution *c, const kiln_tensor *x, const kiln_tensor *w, kiln_tensor *y) {
    kiln_conv *d = &(kiln_conv){.x = *x, .w = *w};
    TRY(describe(c, d));
    for (int i = 0; i < c->axes; i++) {
        if (d->transposed) {
            TRY(check_range(c->output_pad[i], 0, c->stride[i] - 1, "the output padding"));
            d->output_pad[i] = c->output_pad[i];
            d->pad[i] = 0; /* taken off below, because MIOpen never lets it leave less than one output */
        } else pad_to_fit(d, i, d->x.shape[i + 2]);
    }
    TRY(from_kiln(kiln_conv_output(d, y)));
    for (int i = 0; d->transposed && i < c->axes; i++) {
        int64_t left = y->shape[i + 2] - 2 * (int64_t)c->pad[i];
        y->shape[i + 2] = left > 1 ? left : 1;
    }
    bool channels_last = y->stride[1] < y->stride[y->rank - 1];
    *y = kiln_dense(y->type, y->rank, y->shape);
    if (channels_last) *y = kiln_channels_last(*y);
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetConvolutionNdForwardOutputDim(miopenConvolutionDescriptor_t convDesc,
                                                      miopenTensorDescriptor_t inputTensorDesc,
                                                      miopenTensorDescriptor_t filterDesc, int *nDim,
                                                      int *outputTensorDimA) {
    OPEN(convolution, c, convDesc);
    REQUIRE(nDim);
    REQUIRE(outputTensorDimA);
    kiln_tensor x, w, y;
    TRY(TO_NATIVE(inputTensorDesc, &x));
    TRY(TO_NATIVE(filterDesc, &w));
    TRY(convolution_output(c, &x, &w, &y));
    for (uint32_t i = 0; i < y.rank; i++) TRY(check_range(y.shape[i], 1, INT_MAX, "a length of the output"));
    *nDim = (int)y.rank;
    for (uint32_t i = 0; i < y.rank; i++) outputTensorDimA[i] = (int)y.shape[i];
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetConvolutionForwardOutputDim(miopenConvolutionDescriptor_t convDesc,
                                                    miopenTensorDescriptor_t inputTensorDesc,
                                                    miopenTensorDescriptor_t filterDesc, int *n, int *c, int *h,
                                                    int *w) {
    OPEN(convolution, conv, convDesc);
    if (!(n && c && h && w)) return bad_parameter("one of the places for the lengths is NULL");
    TRY(convolution_check_axes(conv, 2));
    int rank, lengths[4] = {0};
    TRY(miopenGetConvolutionNdForwardOutputDim(convDesc, inputTensorDesc, filterDesc, &rank, lengths));
    *n = lengths[0], *c = lengths[1], *h = lengths[2], *w = lengths[3];
    return miopenStatusSuccess;
}
