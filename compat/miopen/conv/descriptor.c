/* The convolution descriptor's setters and getters. */
#include "conv/conv.h"

#include <limits.h>
#include <stdlib.h>
#include <strings.h>

const object_kind convolution_kind = {"a convolution descriptor", sizeof(convolution)};

static const char *const find_mode_names[] = {[miopenConvolutionFindModeNormal] = "NORMAL",
                                              [miopenConvolutionFindModeFast] = "FAST",
                                              [miopenConvolutionFindModeHybrid] = "HYBRID",
                                              [miopenConvolutionFindModeDynamicHybrid] = "DYNAMIC_HYBRID",
                                              [miopenConvolutionFindModeTrustVerify] = "TRUST_VERIFY",
                                              [miopenConvolutionFindModeTrustVerifyFull] = "TRUST_VERIFY_FULL"};

static int32_t initial_find_mode(void) {
    const char *wanted = getenv("MIOPEN_FIND_MODE");
    for (int mode = 0; wanted && mode < COUNT(find_mode_names); mode++)
        if (find_mode_names[mode] && (!strcasecmp(wanted, find_mode_names[mode]) || strtol(wanted, NULL, 10) == mode))
            return mode;
    return miopenConvolutionFindModeDefault;
}

static convolution initial_convolution(void) {
    return (convolution){.mode = miopenConvolution,
                         .axes = 2,
                         .groups = 1,
                         .find_mode = initial_find_mode(),
                         .stride = {1, 1, 1},
                         .dilation = {1, 1, 1},
                         .attributes = {[MIOPEN_CONVOLUTION_ATTRIB_FP16_ALT_IMPL] = -1,
                                        [MIOPEN_CONVOLUTION_ATTRIB_FP8_ROUNDING_MODE] = 1,
                                        [MIOPEN_CONVOLUTION_ATTRIB_MATH_TYPE] = 1}};
}

miopenStatus_t convolution_check(const convolution *c) {
    TRY(check_range(c->mode, miopenConvolution, miopenTranspose, "the convolution mode"));
    TRY(check_range(c->axes, 1, MOST_AXES, "the number of spatial axes"));
    TRY(check_range(c->groups, 1, INT_MAX, "the group count"));
    if ((unsigned)c->find_mode >= COUNT(find_mode_names) || !find_mode_names[c->find_mode])
        return bad_parameter("the find mode is %d, which is no miopenConvolutionFindMode_t", c->find_mode);
    for (int i = 0; i < c->axes; i++)
        if (c->pad[i] < 0 || c->stride[i] < 1 || c->dilation[i] < 1)
            return bad_parameter("spatial axis %d has padding %d, stride %d and dilation %d; the least are 0, 1 and 1",
                                 i, c->pad[i], c->stride[i], c->dilation[i]);
    for (int i = 0; i < CONV_ATTRIBUTES; i++) {
        int least = i == MIOPEN_CONVOLUTION_ATTRIB_FP16_ALT_IMPL ? -1 : 0;
        if (c->attributes[i] < least || c->attributes[i] > 1)
            return bad_parameter("attribute %d is %d, outside %d to 1", i, c->attributes[i], least);
    }
    return miopenStatusSuccess;
}

/* A descriptor keeps its earlier value when a setter fails. */
static miopenStatus_t update(convolution *c, const convolution *value) {
    TRY(convolution_check(value));
    *c = *value;
    return miopenStatusSuccess;
}

miopenStatus_t convolution_check_axes(const convolution *c, int axes) {
    if (c->axes == axes) return miopenStatusSuccess;
    return failure(miopenStatusUnknownError, "convDesc has %d spatial axes, but this call is for %d", c->axes, axes);
}

miopenStatus_t miopenCreateConvolutionDescriptor(miopenConvolutionDescriptor_t *convDesc) {
    convolution initial = initial_convolution();
    return object_create(&convolution_kind, &initial, convDesc);
}

miopenStatus_t miopenDestroyConvolutionDescriptor(miopenConvolutionDescriptor_t convDesc) {
    return object_destroy(&convolution_kind, convDesc);
}

/* ---- Geometry ---- */

miopenStatus_t miopenInitConvolutionNdDescriptor(miopenConvolutionDescriptor_t convDesc, int spatialDim,
                                                 const int *padA, const int *strideA, const int *dilationA,
                                                 miopenConvolutionMode_t c_mode) {
    OPEN(convolution, c, convDesc);
    REQUIRE(padA);
    REQUIRE(strideA);
    REQUIRE(dilationA);
    TRY(check_range(c_mode, miopenConvolution, miopenDepthwise, "c_mode"));
    if (spatialDim > MOST_AXES)
        return failure(miopenStatusNotImplemented, "spatialDim is %d, and the most is %d", spatialDim, MOST_AXES);
    convolution value = initial_convolution();
    value.mode = c_mode == miopenTranspose ? miopenTranspose : miopenConvolution;
    value.axes = spatialDim;
    for (int i = 0; i < spatialDim; i++) {
        value.pad[i] = padA[i];
        value.stride[i] = strideA[i];
        value.dilation[i] = dilationA[i];
    }
    return update(c, &value);
}

miopenStatus_t miopenInitConvolutionDescriptor(miopenConvolutionDescriptor_t convDesc, miopenConvolutionMode_t c_mode,
                                               int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h,
                                               int dilation_w) {
    return miopenInitConvolutionNdDescriptor(convDesc, 2, (int[]){pad_h, pad_w}, (int[]){stride_h, stride_w},
                                             (int[]){dilation_h, dilation_w}, c_mode);
}

miopenStatus_t miopenGetConvolutionNdDescriptor(miopenConvolutionDescriptor_t convDesc, int requestedSpatialDim,
                                                int *spatialDim, int *padA, int *strideA, int *dilationA,
                                                miopenConvolutionMode_t *c_mode) {
    OPEN(convolution, c, convDesc);
    if (requestedSpatialDim > c->axes) return convolution_check_axes(c, requestedSpatialDim);
    TRY(check_range(requestedSpatialDim, 0, c->axes, "requestedSpatialDim"));
    if (requestedSpatialDim && !(padA && strideA && dilationA))
        return bad_parameter("padA, strideA or dilationA is NULL");
    if (spatialDim) *spatialDim = c->axes;
    if (c_mode) *c_mode = (miopenConvolutionMode_t)c->mode;
    for (int i = 0; i < requestedSpatialDim; i++) {
        padA[i] = c->pad[i];
        strideA[i] = c->stride[i];
        dilationA[i] = c->dilation[i];
    }
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetConvolutionDescriptor(miopenConvolutionDescriptor_t convDesc, miopenConvolutionMode_t *c_mode,
                                              int *pad_h, int *pad_w, int *stride_h, int *stride_w, int *dilation_h,
                                              int *dilation_w) {
    OPEN(convolution, c, convDesc);
    if (!(c_mode && pad_h && pad_w && stride_h && stride_w && dilation_h && dilation_w))
        return bad_parameter("one of the places for the mode, paddings, strides and dilations is NULL");
    TRY(convolution_check_axes(c, 2));
    *c_mode = (miopenConvolutionMode_t)c->mode;
    *pad_h = c->pad[0], *pad_w = c->pad[1];
    *stride_h = c->stride[0], *stride_w = c->stride[1];
    *dilation_h = c->dilation[0], *dilation_w = c->dilation[1];
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetConvolutionSpatialDim(miopenConvolutionDescriptor_t convDesc, int *spatialDim) {
    REQUIRE(spatialDim);
    return miopenGetConvolutionNdDescriptor(convDesc, 0, spatialDim, NULL, NULL, NULL, NULL);
}

miopenStatus_t miopenSetTransposeConvNdOutputPadding(miopenConvolutionDescriptor_t convDesc, int spatialDim,
                                                     const int *adjA) {
    OPEN(convolution, c, convDesc);
    REQUIRE(adjA);
    TRY(convolution_check_axes(c, spatialDim));
    for (int i = 0; i < spatialDim; i++) c->output_pad[i] = adjA[i];
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetTransposeConvOutputPadding(miopenConvolutionDescriptor_t convDesc, int adj_h, int adj_w) {
    return miopenSetTransposeConvNdOutputPadding(convDesc, 2, (int[]){adj_h, adj_w});
}

/* ---- Groups, attributes and the find mode ---- */

miopenStatus_t miopenSetConvolutionGroupCount(miopenConvolutionDescriptor_t convDesc, int groupCount) {
    OPEN(convolution, c, convDesc);
    convolution value = *c;
    value.groups = groupCount;
    return update(c, &value);
}

miopenStatus_t miopenGetConvolutionGroupCount(miopenConvolutionDescriptor_t convDesc, int *groupCount) {
    OPEN(convolution, c, convDesc);
    REQUIRE(groupCount);
    *groupCount = c->groups;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetConvolutionAttribute(miopenConvolutionDescriptor_t convDesc, miopenConvolutionAttrib_t attr,
                                             int value) {
    OPEN(convolution, c, convDesc);
    TRY(check_range(attr, 0, CONV_ATTRIBUTES - 1, "attr"));
    convolution changed = *c;
    changed.attributes[attr] = value;
    return update(c, &changed);
}

miopenStatus_t miopenGetConvolutionAttribute(miopenConvolutionDescriptor_t convDesc, miopenConvolutionAttrib_t attr,
                                             int *value) {
    OPEN(convolution, c, convDesc);
    TRY(check_range(attr, 0, CONV_ATTRIBUTES - 1, "attr"));
    REQUIRE(value);
    *value = c->attributes[attr];
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetConvolutionFindMode(miopenConvolutionDescriptor_t convDesc,
                                            miopenConvolutionFindMode_t findMode) {
    OPEN(convolution, c, convDesc);
    convolution value = *c;
    value.find_mode = (int32_t)findMode;
    return update(c, &value);
}

miopenStatus_t miopenGetConvolutionFindMode(miopenConvolutionDescriptor_t convDesc,
                                            miopenConvolutionFindMode_t *findMode) {
    OPEN(convolution, c, convDesc);
    REQUIRE(findMode);
    *findMode = (miopenConvolutionFindMode_t)c->find_mode;
    return miopenStatusSuccess;
}
