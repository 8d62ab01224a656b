/* A convolution layer for tests: its descriptors and data, the right results, and each call for any of the passes. */
#pragma once

#include "support.h"

typedef struct {
    int axes, batch, inputs, outputs, groups;
    int size[3], taps[3], pad[3], stride[3], dilation[3], output_pad[3]; /* zeros mean the defaults */
    bool transposed;
    miopenDataType_t type;
    placing place[3]; /* of x, w and y */
} geometry;

/* Awkward in each setting, with no two axes alike, and large enough to have several solvers. */
extern const geometry USUAL;

typedef struct {
    geometry g;
    miopenConvolutionDescriptor_t conv;
    array x, w, y;
} layer;

/* The size of y comes from the library. */
layer make_layer(geometry g);
void free_layer(layer l);

/* A pass is named by its direction. It writes y, x or w, and the other two stand for its inputs. */
#define EACH_PASS(pass) for (miopenProblemDirection_t pass = 0; pass <= miopenProblemDirectionBackwardWeights; pass++)
array output_of(layer l, miopenProblemDirection_t pass);
/* By the defining sum, from what the inputs hold now. */
float *result_of(layer l, miopenProblemDirection_t pass);

/* The call overwrites the pass's output with the right result. The output then gets its earlier values back. */
#define assert_computes(l, pass, call)                                                                                 \
    do {                                                                                                               \
        const float *earlier = read_values(output_of(l, pass));                                                        \
        if (output_of(l, pass).type == miopenFloat) fill(output_of(l, pass), NAN);                                     \
        assert_success(call);                                                                                          \
        assert_close(output_of(l, pass), result_of(l, pass), (l).g.type == miopenFloat ? 1e-4f : 1e-2f);               \
        write_values(output_of(l, pass), earlier);                                                                     \
    } while (0)

miopenStatus_t layer_find(layer l, miopenProblemDirection_t pass, int most, int *count, miopenConvAlgoPerf_t *found,
                          size_t workspace_bytes, bool exhaustive);
miopenStatus_t layer_run(layer l, miopenProblemDirection_t pass, int algorithm, const void *alpha, const void *beta,
                         size_t workspace_bytes);

/* Calls miopenConvolution<pass><name> with the handle, the layer's descriptors and the further arguments. */
#define LAYER_QUERY(l, pass, name, ...)                                                                                \
    ((pass) == miopenProblemDirectionForward                                                                           \
         ? miopenConvolutionForward##name(handle, (l).w.desc, (l).x.desc, (l).conv, (l).y.desc, __VA_ARGS__)           \
     : (pass) == miopenProblemDirectionBackward                                                                        \
         ? miopenConvolutionBackwardData##name(handle, (l).y.desc, (l).w.desc, (l).conv, (l).x.desc, __VA_ARGS__)      \
         : miopenConvolutionBackwardWeights##name(handle, (l).y.desc, (l).x.desc, (l).conv, (l).w.desc, __VA_ARGS__))
miopenStatus_t layer_immediate(layer l, miopenProblemDirection_t pass, uint64_t id, size_t workspace_bytes);
