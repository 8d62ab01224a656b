/* What the convolution calls share: the descriptor, and one pass in native terms. */
#pragma once

#include "search.h"

enum { MOST_AXES = 3, CONV_ATTRIBUTES = 4 };

/* What stands behind a miopenConvolutionDescriptor_t. Saved solutions hold these fields in this order: only append. */
typedef struct {
    int32_t mode; /* miopenConvolution or miopenTranspose */
    int32_t axes, groups, find_mode;
    int32_t pad[MOST_AXES], stride[MOST_AXES], dilation[MOST_AXES], output_pad[MOST_AXES];
    int32_t attributes[CONV_ATTRIBUTES];
} convolution;

extern const object_kind convolution_kind;

/* For a descriptor that has not come through the setters. */
miopenStatus_t convolution_check(const convolution *c);
/* For the calls that fix the number of spatial axes. */
miopenStatus_t convolution_check_axes(const convolution *c, int axes);
/* The y that MIOpen gives: without gaps, and channels-last if x is. */
miopenStatus_t convolution_output(const convolution *c, const kiln_tensor *x, const kiln_tensor *w, kiln_tensor *y);

/* One of the three passes. It points into itself, so it is never copied. */
typedef struct {
    context *handle;
    kiln_conv problem;
    job job;
    search_effort effort; /* what the find mode asks for */
} pass;

/* The objects of a call. In a backward pass they describe the gradients too: y stands for dy, and x or w for the
 * result. */
typedef struct {
    uint32_t op;
    miopenHandle_t handle;
    miopenConvolutionDescriptor_t convDesc;
    miopenTensorDescriptor_t xDesc, wDesc, yDesc;
} pass_objects;

/* Each takes the tensors in the order in which most of its pass's calls do. */
#define FORWARD(x, w, y) ((pass_objects){KILN_CONV_FORWARD, handle, convDesc, x, w, y})
#define BACKWARD_DATA(dy, w, dx) ((pass_objects){KILN_CONV_BACKWARD_DATA, handle, convDesc, dx, w, dy})
#define BACKWARD_WEIGHTS(dy, x, dw) ((pass_objects){KILN_CONV_BACKWARD_WEIGHTS, handle, convDesc, x, dw, dy})

miopenStatus_t pass_open(pass_objects objects, pass *p);
/* Completes a pass whose handle is set, and whose problem has its op and its three tensors. */
miopenStatus_t pass_complete(const convolution *c, pass *p);

/* `args` needs only its pointers and the workspace's size. `preferred` may be NULL. */
miopenStatus_t pass_run(pass *p, const kiln_choice *preferred, kiln_conv_args args);
/* The fastest choice of each algorithm, as both kinds of Find report them. The handle remembers them. */
miopenStatus_t pass_find(const pass *p, bool exhaustive, uint64_t workspace_limit, choices *out);

/* A choice's miopenConvAlgorithm_t, and its solution id. */
uint64_t conv_algorithm(const kiln_choice *choice);
uint64_t conv_solution_id(const kiln_choice *choice);
bool conv_is_solution_id(uint64_t number);
/* Whether a program may have stored the id from an earlier kiln, whose solver may since have given up the problem. */
bool conv_id_was_released(uint64_t id);
