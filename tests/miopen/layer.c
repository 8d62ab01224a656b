#include "layer.h"

const geometry USUAL = {.axes = 2,
                        .batch = 2,
                        .inputs = 8,
                        .outputs = 24,
                        .size = {9, 12},
                        .taps = {3, 2},
                        .pad = {1, 2},
                        .stride = {2, 1},
                        .dilation = {1, 2},
                        .type = miopenFloat};

layer make_layer(geometry g) {
    if (!g.groups) g.groups = 1;
    int rank = g.axes + 2, x[5] = {g.batch, g.inputs}, y[5];
    int w[5] = {g.transposed ? g.inputs : g.outputs, (g.transposed ? g.outputs : g.inputs) / g.groups};
    for (int i = 0; i < g.axes; i++) {
        if (!g.stride[i]) g.stride[i] = 1;
        if (!g.dilation[i]) g.dilation[i] = 1;
        x[i + 2] = g.size[i];
        w[i + 2] = g.taps[i];
    }
    layer l = {g, .x = make_array(g.type, g.place[0], 1, rank, x), .w = make_array(g.type, g.place[1], 2, rank, w)};
    assert_success(miopenCreateConvolutionDescriptor(&l.conv));
    assert_success(miopenInitConvolutionNdDescriptor(l.conv, g.axes, g.pad, g.stride, g.dilation,
                                                     g.transposed ? miopenTranspose : miopenConvolution));
    assert_success(miopenSetConvolutionGroupCount(l.conv, g.groups));
    assert_success(miopenSetTransposeConvNdOutputPadding(l.conv, g.axes, g.output_pad));
    assert_success(miopenGetConvolutionNdForwardOutputDim(l.conv, l.x.desc, l.w.desc, &rank, y));
    l.y = make_array(g.type == miopenInt8 ? miopenInt32 : g.type, g.place[2], 3, rank, y);
    return l;
}

void free_layer(layer l) { assert_success(miopenDestroyConvolutionDescriptor(l.conv)); }

array output_of(layer l, miopenProblemDirection_t pass) { return (array[]){l.y, l.x, l.w}[pass]; }

/* The element of the plain convolution's input that an element of its output meets through a weight, or -1. */
static int partner(const layer *l, const array *input, const array *output, int element, int weight) {
    int at = 0, step = 1;
    for (int i = l->g.axes - 1; i >= 0; i--) {
        int outputs = output->length[i + 2], taps = l->g.taps[i];
        int position = element % outputs * l->g.stride[i] - l->g.pad[i] + weight % taps * l->g.dilation[i];
        if (position < 0 || position >= input->length[i + 2]) return -1;
        at += position * step;
        step *= input->length[i + 2];
        element /= outputs;
        weight /= taps;
    }
    int filters = l->w.length[0], channels = l->w.length[1];
    int group = element % filters / (filters / l->g.groups);
    return at + (element / filters * input->length[1] + group * channels + weight % channels) * step;
}

float *result_of(layer l, miopenProblemDirection_t pass) {
    const float *x = read_values(l.x), *w = read_values(l.w), *y = read_values(l.y);
    float *result = host_floats(output_of(l, pass).count);
    const array *input = l.g.transposed ? &l.y : &l.x, *output = l.g.transposed ? &l.x : &l.y;
    int filters = l.w.length[0], filter_size = l.w.count / filters, image = output->count / l.g.batch / filters;
    for (int element = 0; element < output->count; element++)
        for (int weight = 0; weight < filter_size; weight++) {
            int other = partner(&l, input, output, element, weight);
            if (other < 0) continue;
            int i = l.g.transposed ? element : other, o = l.g.transposed ? other : element;
            int k = element / image % filters * filter_size + weight;
            if (pass == miopenProblemDirectionForward) result[o] += x[i] * w[k];
            else if (pass == miopenProblemDirectionBackward) result[i] += y[o] * w[k];
            else result[k] += y[o] * x[i];
        }
    return result;
}

miopenStatus_t layer_find(layer l, miopenProblemDirection_t pass, int most, int *count, miopenConvAlgoPerf_t *found,
                          size_t workspace_bytes, bool exhaustive) {
    void *workspace = device_memory(workspace_bytes);
    if (pass == miopenProblemDirectionForward)
        return miopenFindConvolutionForwardAlgorithm(handle, BOTH(l.x), BOTH(l.w), l.conv, BOTH(l.y), most, count,
                                                     found, workspace, workspace_bytes, exhaustive);
    if (pass == miopenProblemDirectionBackward)
        return miopenFindConvolutionBackwardDataAlgorithm(handle, BOTH(l.y), BOTH(l.w), l.conv, BOTH(l.x), most, count,
                                                          found, workspace, workspace_bytes, exhaustive);
    return miopenFindConvolutionBackwardWeightsAlgorithm(handle, BOTH(l.y), BOTH(l.x), l.conv, BOTH(l.w), most, count,
                                                         found, workspace, workspace_bytes, exhaustive);
}

miopenStatus_t layer_run(layer l, miopenProblemDirection_t pass, int algorithm, const void *alpha, const void *beta,
                         size_t workspace_bytes) {
    void *workspace = device_memory(workspace_bytes);
    if (pass == miopenProblemDirectionForward)
        return miopenConvolutionForward(handle, alpha, BOTH(l.x), BOTH(l.w), l.conv, algorithm, beta, BOTH(l.y),
                                        workspace, workspace_bytes);
    if (pass == miopenProblemDirectionBackward)
        return miopenConvolutionBackwardData(handle, alpha, BOTH(l.y), BOTH(l.w), l.conv, algorithm, beta, BOTH(l.x),
                                             workspace, workspace_bytes);
    return miopenConvolutionBackwardWeights(handle, alpha, BOTH(l.y), BOTH(l.x), l.conv, algorithm, beta, BOTH(l.w),
                                            workspace, workspace_bytes);
}

miopenStatus_t layer_immediate(layer l, miopenProblemDirection_t pass, uint64_t id, size_t workspace_bytes) {
    void *workspace = device_memory(workspace_bytes);
    if (pass == miopenProblemDirectionForward)
        return miopenConvolutionForwardImmediate(handle, BOTH(l.w), BOTH(l.x), l.conv, BOTH(l.y), workspace,
                                                 workspace_bytes, id);
    if (pass == miopenProblemDirectionBackward)
        return miopenConvolutionBackwardDataImmediate(handle, BOTH(l.y), BOTH(l.w), l.conv, BOTH(l.x), workspace,
                                                      workspace_bytes, id);
    return miopenConvolutionBackwardWeightsImmediate(handle, BOTH(l.y), BOTH(l.x), l.conv, BOTH(l.w), workspace,
                                                     workspace_bytes, id);
}
