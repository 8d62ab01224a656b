/* The calls that take a descriptor for each step. */
#include "rnn/rnn.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    const char *name;
    const miopenTensorDescriptor_t *descriptors;
} step_list;

#define STEPS(descriptors) ((step_list){#descriptors, descriptors})

static miopenStatus_t read_step(const network *n, step_list list, int t, int64_t lengths[2]) {
    if (!list.descriptors) return bad_parameter("%s is NULL", list.name);
    return read_lengths(n, list.descriptors[t], list.name, 2, lengths);
}

/* Without the lengths. */
static miopenStatus_t read_steps(const network *n, int steps, step_list x, sequences *s) {
    int64_t step[2] = {0};
    TRY(check_range(steps, 1, INT32_MAX, "the number of steps"));
    TRY(read_step(n, x, 0, step));
    TRY(check_range(step[0], 1, INT32_MAX, "the batch size"));
    bool padded = n->padding == miopenRNNIOWithPadding;
    *s = (sequences){padded ? miopenRNNDataSeqMajorPadded : miopenRNNDataSeqMajorNotPadded, steps, step[0], step[1],
                     .keeps_padding = true};
    for (int t = 0; t < steps; t++) {
        int64_t before = step[0];
        TRY(read_step(n, x, t, step));
        if (step[0] > before)
            return bad_parameter("%s[%d] has a batch of %" PRId64 " after one of %" PRId64 ", but it may not grow",
                                 x.name, t, step[0], before);
        if (step[1] != s->width)
            return bad_parameter("%s[%d] has width %" PRId64 ", but the first has %" PRId64, x.name, t, step[1],
                                 s->width);
        s->rows += step[0];
    }
    return miopenStatusSuccess;
}

/* Checks y, if it has a name, on the way. */
static miopenStatus_t fill_lengths(const network *n, step_list x, step_list y, sequences *s) {
    if (y.name && !y.descriptors) return bad_parameter("%s is NULL", y.name);
    int64_t known = 0, step[2] = {0};
    for (int t = (int)s->steps - 1; t >= 0; t--) {
        TRY(read_step(n, x, t, step));
        while (known < step[0]) s->lengths[known++] = t + 1;
        step[1] = directions_of(n) * n->hidden;
        if (y.name) TRY(check_lengths(n, y.descriptors[t], y.name, 2, step));
    }
    return miopenStatusSuccess;
}

/* ---- Sizes ---- */

typedef enum { WORKSPACE, RESERVE, INPUT, HIDDEN } sized;

static miopenStatus_t get_size(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int steps,
                               const miopenTensorDescriptor_t *xDesc, sized what, size_t *numBytes) {
    OPEN(context, h, handle);
    OPEN(network, n, rnnDesc);
    REQUIRE(numBytes);
    sequences s;
    size_t reserve_bytes;
    TRY(read_steps(n, steps, STEPS(xDesc), &s));
    if (what == WORKSPACE) return rnn_workspace_bytes(h, n, &s, KILN_RNN_BACKWARD_WEIGHTS, numBytes);
    TRY(rnn_reserve_bytes(n, &s, &reserve_bytes)); /* which also bounds the products below */
    int64_t rows = s.layout == miopenRNNDataSeqMajorPadded ? s.steps * s.batch : s.rows;
    int64_t elements = what == INPUT ? rows * s.width : n->layers * directions_of(n) * s.batch * n->hidden;
    *numBytes = what == RESERVE ? reserve_bytes : (size_t)(elements * element_bytes(n->type));
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetRNNWorkspaceSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int sequenceLen,
                                         const miopenTensorDescriptor_t *xDesc, size_t *numBytes) {
    return get_size(handle, rnnDesc, sequenceLen, xDesc, WORKSPACE, numBytes);
}

miopenStatus_t miopenGetRNNTrainingReserveSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int sequenceLen,
                                               const miopenTensorDescriptor_t *xDesc, size_t *numBytes) {
    return get_size(handle, rnnDesc, sequenceLen, xDesc, RESERVE, numBytes);
}

miopenStatus_t miopenGetRNNInputTensorSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int seqLen,
                                           miopenTensorDescriptor_t *xDesc, size_t *numBytes) {
    return get_size(handle, rnnDesc, seqLen, xDesc, INPUT, numBytes);
}

miopenStatus_t miopenGetRNNHiddenTensorSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int seqLen,
                                            miopenTensorDescriptor_t *xDesc, size_t *numBytes) {
    return get_size(handle, rnnDesc, seqLen, xDesc, HIDDEN, numBytes);
}

/* ---- Passes ---- */

static miopenStatus_t run_steps(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int steps, step_list x,
                                step_list y, miopenTensorDescriptor_t wDesc, rnn_call *call) {
    OPEN(context, h, handle);
    OPEN(network, n, rnnDesc);
    sequences s;
    kiln_tensor w;
    TRY(read_steps(n, steps, x, &s));
    TRY(TO_NATIVE(wDesc, &w));
    call->weight_bytes = kiln_tensor_bytes(&w);
    s.lengths = malloc((size_t)s.batch * sizeof *s.lengths);
    if (!s.lengths) return failure(miopenStatusUnknownError, "out of host memory for %" PRId64 " lengths", s.batch);
    miopenStatus_t status = fill_lengths(n, x, y, &s);
    if (!status) status = rnn_run(h, n, &s, call);
    free(s.lengths);
    return status;
}

miopenStatus_t miopenRNNForwardInference(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int sequenceLen,
                                         const miopenTensorDescriptor_t *xDesc, const void *x,
                                         miopenTensorDescriptor_t hxDesc, const void *hx,
                                         miopenTensorDescriptor_t cxDesc, const void *cx,
                                         miopenTensorDescriptor_t wDesc, const void *w,
                                         const miopenTensorDescriptor_t *yDesc, void *y,
                                         miopenTensorDescriptor_t hyDesc, void *hy, miopenTensorDescriptor_t cyDesc,
                                         void *cy, void *workSpace, size_t workSpaceNumBytes) {
    kiln_rnn_args args = {0,        workSpace, workSpaceNumBytes, .w = w,  .x = x, .hx = hx,
                          .cx = cx, .y = y,    .hy = hy,          .cy = cy};
    return run_steps(handle, rnnDesc, sequenceLen, STEPS(xDesc), STEPS(yDesc), wDesc,
                     &(rnn_call){KILN_RNN_FORWARD, args, hxDesc, cxDesc, hyDesc, cyDesc});
}

miopenStatus_t miopenRNNForwardTraining(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int sequenceLen,
                                        const miopenTensorDescriptor_t *xDesc, const void *x,
                                        miopenTensorDescriptor_t hxDesc, const void *hx,
                                        miopenTensorDescriptor_t cxDesc, const void *cx, miopenTensorDescriptor_t wDesc,
                                        const void *w, const miopenTensorDescriptor_t *yDesc, void *y,
                                        miopenTensorDescriptor_t hyDesc, void *hy, miopenTensorDescriptor_t cyDesc,
                                        void *cy, void *workSpace, size_t workSpaceNumBytes, void *reserveSpace,
                                        size_t reserveSpaceNumBytes) {
    kiln_rnn_args args = {0,        workSpace, workSpaceNumBytes, reserveSpace, reserveSpaceNumBytes,
                          .w = w,   .x = x,    .hx = hx,          .cx = cx,     .y = y,
                          .hy = hy, .cy = cy};
    return run_steps(handle, rnnDesc, sequenceLen, STEPS(xDesc), STEPS(yDesc), wDesc,
                     &(rnn_call){KILN_RNN_FORWARD_TRAINING, args, hxDesc, cxDesc, hyDesc, cyDesc});
}

miopenStatus_t miopenRNNBackwardData(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int sequenceLen,
                                     const miopenTensorDescriptor_t *yDesc, const void *y,
                                     const miopenTensorDescriptor_t *dyDesc, const void *dy,
                                     miopenTensorDescriptor_t dhyDesc, const void *dhy,
                                     miopenTensorDescriptor_t dcyDesc, const void *dcy, miopenTensorDescriptor_t wDesc,
                                     const void *w, miopenTensorDescriptor_t hxDesc, const void *hx,
                                     miopenTensorDescriptor_t cxDesc, const void *cx,
                                     const miopenTensorDescriptor_t *dxDesc, void *dx, miopenTensorDescriptor_t dhxDesc,
                                     void *dhx, miopenTensorDescriptor_t dcxDesc, void *dcx, void *workSpace,
                                     size_t workSpaceNumBytes, void *reserveSpace, size_t reserveSpaceNumBytes) {
    (void)yDesc, (void)y, (void)hx, (void)cx;
    UNREAD(tensor, hxDesc);
    UNREAD(tensor, cxDesc);
    kiln_rnn_args args = {0,        workSpace,  workSpaceNumBytes, reserveSpace, reserveSpaceNumBytes, .w = w,
                          .dy = dy, .dhy = dhy, .dcy = dcy,        .dx = dx,     .dhx = dhx,           .dcx = dcx};
    return run_steps(handle, rnnDesc, sequenceLen, STEPS(dxDesc), STEPS(dyDesc), wDesc,
                     &(rnn_call){KILN_RNN_BACKWARD_DATA, args, dhxDesc, dcxDesc, dhyDesc, dcyDesc});
}

miopenStatus_t miopenRNNBackwardWeights(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int sequenceLen,
                                        const miopenTensorDescriptor_t *xDesc, const void *x,
                                        miopenTensorDescriptor_t hxDesc, const void *hx,
                                        const miopenTensorDescriptor_t *yDesc, const void *y,
                                        miopenTensorDescriptor_t dwDesc, void *dw, void *workSpace,
                                        size_t workSpaceNumBytes, const void *reserveSpace,
                                        size_t reserveSpaceNumBytes) {
    (void)hx, (void)yDesc, (void)y;
    UNREAD(tensor, hxDesc);
    kiln_rnn_args args = {0,      workSpace, workSpaceNumBytes, (void *)reserveSpace, reserveSpaceNumBytes,
                          .x = x, .dw = dw};
    return run_steps(handle, rnnDesc, sequenceLen, STEPS(xDesc), (step_list){0}, dwDesc,
                     &(rnn_call){KILN_RNN_BACKWARD_WEIGHTS, args});
}
