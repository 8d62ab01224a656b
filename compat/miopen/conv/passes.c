/* The workspace queries, Find 1.0, and the calls that run a pass by algorithm. One body serves all three passes. */
#include "conv/conv.h"

#include "activation.h"
#include "bias.h"
#include "command.h"
#include "tensor.h"
#include <limits.h>
#include <string.h>

/* The number under which the handle remembers the best choice of any algorithm. */
enum { ANY_ALGORITHM = miopenConvolutionAlgoImplicitGEMM + 1 };

miopenStatus_t pass_run(pass *p, const kiln_choice *preferred, kiln_conv_args args) {
    args.size = sizeof args;
    p->job.preferred = preferred;
    p->job.addresses = ADDRESSES(args.x, args.w, args.y, args.dx, args.dw, args.dy, args.bias, args.residual);
    return job_run(p->handle, &p->job, &args);
}

miopenStatus_t pass_find(const pass *p, bool exhaustive, uint64_t workspace_limit, choices *out) {
    /* Callers allocate what the query says and run with that, so nothing may ask for more. */
    size_t promised;
    TRY(search_workspace(p->handle, &p->job, &promised));
    if (p->handle->logs_commands) command_log(&p->job, NULL);
    if (workspace_limit > promised) workspace_limit = promised;
    TRY(search(p->handle, &p->job, exhaustive ? SEARCH_AFRESH : p->effort, workspace_limit, out));
    choices_keep_first(out, conv_algorithm);
    choice_remember(p->handle, &p->job, ANY_ALGORITHM, &out->items[0]);
    for (const kiln_choice *choice = out->items; choice < out->items + out->count; choice++) {
        choice_remember(p->handle, &p->job, conv_algorithm(choice), choice);
        choice_remember(p->handle, &p->job, conv_solution_id(choice), choice);
    }
    return miopenStatusSuccess;
}

/* ---- Workspace ---- */

static miopenStatus_t workspace_size(pass_objects objects, size_t *workSpaceSize) {
    pass p;
    TRY(pass_open(objects, &p));
    REQUIRE(workSpaceSize);
    return search_workspace(p.handle, &p.job, workSpaceSize);
}

miopenStatus_t miopenConvolutionForwardGetWorkSpaceSize(miopenHandle_t handle, miopenTensorDescriptor_t wDesc,
                                                        miopenTensorDescriptor_t xDesc,
                                                        miopenConvolutionDescriptor_t convDesc,
                                                        miopenTensorDescriptor_t yDesc, size_t *workSpaceSize) {
    return workspace_size(FORWARD(xDesc, wDesc, yDesc), workSpaceSize);
}

miopenStatus_t miopenConvolutionBackwardDataGetWorkSpaceSize(miopenHandle_t handle, miopenTensorDescriptor_t dyDesc,
                                                             miopenTensorDescriptor_t wDesc,
                                                             miopenConvolutionDescriptor_t convDesc,
                                                             miopenTensorDescriptor_t dxDesc, size_t *workSpaceSize) {
    return workspace_size(BACKWARD_DATA(dyDesc, wDesc, dxDesc), workSpaceSize);
}

miopenStatus_t miopenConvolutionBackwardWeightsGetWorkSpaceSize(miopenHandle_t handle, miopenTensorDescriptor_t dyDesc,
                                                                miopenTensorDescriptor_t xDesc,
                                                                miopenConvolutionDescriptor_t convDesc,
                                                                miopenTensorDescriptor_t dwDesc,
                                                                size_t *workSpaceSize) {
    return workspace_size(BACKWARD_WEIGHTS(dyDesc, xDesc, dwDesc), workSpaceSize);
}

/* ---- Find ---- */

static miopenStatus_t find(pass_objects objects, bool has_data, int requestAlgoCount, int *returnedAlgoCount,
                           miopenConvAlgoPerf_t *perfResults, size_t workspace_bytes, bool exhaustive) {
    pass p;
    TRY(pass_open(objects, &p));
    if (!has_data) return bad_parameter("the data of one of the three tensors is NULL");
    REQUIRE(returnedAlgoCount);
    REQUIRE(perfResults);
    TRY(check_range(requestAlgoCount, 1, INT_MAX, "requestAlgoCount"));
    choices found;
    miopenStatus_t status = pass_find(&p, exhaustive, workspace_bytes, &found);
    if (status) return status == miopenStatusNotImplemented ? miopenStatusUnknownError : status;
    *returnedAlgoCount = requestAlgoCount < (int)found.count ? requestAlgoCount : (int)found.count;
    for (int i = 0; i < *returnedAlgoCount; i++)
        perfResults[i] = (miopenConvAlgoPerf_t){.fwd_algo = (miopenConvFwdAlgorithm_t)conv_algorithm(&found.items[i]),
                                                .time = choice_milliseconds(&found.items[i]),
                                                .memory = found.items[i].workspace_bytes};
    return miopenStatusSuccess;
}

miopenStatus_t miopenFindConvolutionForwardAlgorithm(miopenHandle_t handle, miopenTensorDescriptor_t xDesc,
                                                     const void *x, miopenTensorDescriptor_t wDesc, const void *w,
                                                     miopenConvolutionDescriptor_t convDesc,
                                                     miopenTensorDescriptor_t yDesc, void *y, int requestAlgoCount,
                                                     int *returnedAlgoCount, miopenConvAlgoPerf_t *perfResults,
                                                     void *workSpace, size_t workSpaceSize, bool exhaustiveSearch) {
    return find(FORWARD(xDesc, wDesc, yDesc), x && w && y, requestAlgoCount, returnedAlgoCount, perfResults,
                workSpace ? workSpaceSize : 0, exhaustiveSearch);
}

miopenStatus_t miopenFindConvolutionBackwardDataAlgorithm(miopenHandle_t handle, miopenTensorDescriptor_t dyDesc,
                                                          const void *dy, miopenTensorDescriptor_t wDesc, const void *w,
                                                          miopenConvolutionDescriptor_t convDesc,
                                                          miopenTensorDescriptor_t dxDesc, void *dx,
                                                          int requestAlgoCount, int *returnedAlgoCount,
                                                          miopenConvAlgoPerf_t *perfResults, void *workSpace,
                                                          size_t workSpaceSize, bool exhaustiveSearch) {
    return find(BACKWARD_DATA(dyDesc, wDesc, dxDesc), dy && w && dx, requestAlgoCount, returnedAlgoCount, perfResults,
                workSpace ? workSpaceSize : 0, exhaustiveSearch);
}

miopenStatus_t miopenFindConvolutionBackwardWeightsAlgorithm(miopenHandle_t handle, miopenTensorDescriptor_t dyDesc,
                                                             const void *dy, miopenTensorDescriptor_t xDesc,
                                                             const void *x, miopenConvolutionDescriptor_t convDesc,
                                                             miopenTensorDescriptor_t dwDesc, void *dw,
                                                             int requestAlgoCount, int *returnedAlgoCount,
                                                             miopenConvAlgoPerf_t *perfResults, void *workSpace,
                                                             size_t workSpaceSize, bool exhaustiveSearch) {
    return find(BACKWARD_WEIGHTS(dyDesc, xDesc, dwDesc), dy && x && dw, requestAlgoCount, returnedAlgoCount,
                perfResults, workSpace ? workSpaceSize : 0, exhaustiveSearch);
}

/* ---- Running ---- */

/* What Find gave for this algorithm, or else the best choice that is known or can be estimated. */
static miopenStatus_t choose(const pass *p, unsigned algorithm, kiln_choice *choice) {
    if (choice_recall(p->handle, &p->job, algorithm, choice) ||
        choice_recall(p->handle, &p->job, ANY_ALGORITHM, choice))
        return miopenStatusSuccess;
    choices estimated;
    TRY(search(p->handle, &p->job, SEARCH_ESTIMATE, UINT64_MAX, &estimated));
    *choice = estimated.items[0];
    choice_remember(p->handle, &p->job, ANY_ALGORITHM, choice);
    return miopenStatusSuccess;
}

static miopenStatus_t run_algorithm(pass *p, unsigned algorithm, void *workspace, size_t workspace_bytes,
                                    kiln_conv_args args) {
    TRY(check_range(algorithm, 0, miopenConvolutionAlgoImplicitGEMM, "algo"));
    kiln_choice choice;
    TRY(choose(p, algorithm, &choice));
    args.workspace = workspace;
    args.workspace_bytes = workspace_bytes;
    return pass_run(p, &choice, args);
}

static miopenStatus_t run(pass_objects objects, unsigned algorithm, const void *alpha, const void *beta,
                          void *workspace, size_t workspace_bytes, kiln_conv_args args) {
    pass p;
    blend b;
    TRY(pass_open(objects, &p));
    TRY(blend_read(alpha, beta, &b));
    args.alpha = &b.alpha;
    args.beta = &b.beta;
    return run_algorithm(&p, algorithm, workspace, workspace_bytes, args);
}

miopenStatus_t miopenConvolutionForward(miopenHandle_t handle, const void *alpha, miopenTensorDescriptor_t xDesc,
                                        const void *x, miopenTensorDescriptor_t wDesc, const void *w,
                                        miopenConvolutionDescriptor_t convDesc, miopenConvFwdAlgorithm_t algo,
                                        const void *beta, miopenTensorDescriptor_t yDesc, void *y, void *workSpace,
                                        size_t workSpaceSize) {
    return run(FORWARD(xDesc, wDesc, yDesc), algo, alpha, beta, workSpace, workSpaceSize,
               (kiln_conv_args){.x = x, .w = w, .y = y});
}

miopenStatus_t miopenConvolutionBackwardData(miopenHandle_t handle, const void *alpha, miopenTensorDescriptor_t dyDesc,
                                             const void *dy, miopenTensorDescriptor_t wDesc, const void *w,
                                             miopenConvolutionDescriptor_t convDesc, miopenConvBwdDataAlgorithm_t algo,
                                             const void *beta, miopenTensorDescriptor_t dxDesc, void *dx,
                                             void *workSpace, size_t workSpaceSize) {
    return run(BACKWARD_DATA(dyDesc, wDesc, dxDesc), algo, alpha, beta, workSpace, workSpaceSize,
               (kiln_conv_args){.dy = dy, .w = w, .dx = dx});
}

miopenStatus_t miopenConvolutionBackwardWeights(miopenHandle_t handle, const void *alpha,
                                                miopenTensorDescriptor_t dyDesc, const void *dy,
                                                miopenTensorDescriptor_t xDesc, const void *x,
                                                miopenConvolutionDescriptor_t convDesc,
                                                miopenConvBwdWeightsAlgorithm_t algo, const void *beta,
                                                miopenTensorDescriptor_t dwDesc, void *dw, void *workSpace,
                                                size_t workSpaceSize) {
    return run(BACKWARD_WEIGHTS(dyDesc, xDesc, dwDesc), algo, alpha, beta, workSpace, workSpaceSize,
               (kiln_conv_args){.dy = dy, .x = x, .dw = dw});
}

miopenStatus_t miopenConvolutionBiasActivationForward(
    miopenHandle_t handle, const void *alpha1, miopenTensorDescriptor_t xDesc, const void *x,
    miopenTensorDescriptor_t wDesc, const void *w, miopenConvolutionDescriptor_t convDesc,
    miopenConvFwdAlgorithm_t algo, void *workspace, size_t workspaceSizeInBytes, const void *alpha2,
    miopenTensorDescriptor_t zDesc, const void *z, miopenTensorDescriptor_t biasDesc, const void *bias,
    miopenActivationDescriptor_t activationDesc, miopenTensorDescriptor_t yDesc, void *y) {
    pass p;
    TRY(pass_open(FORWARD(xDesc, wDesc, yDesc), &p));
    float alpha = 1, gamma = 1;
    if (alpha1) memcpy(&alpha, alpha1, sizeof alpha);
    if (alpha2) memcpy(&gamma, alpha2, sizeof gamma);
    if ((zDesc || z) && gamma != 0) TRY(TO_NATIVE(zDesc, &p.problem.residual));
    if (biasDesc || bias) TRY(bias_to_native(biasDesc, "biasDesc", &p.problem.y, &p.problem.bias));
    TRY(activation_to_native(activationDesc, &p.problem.function));
    return run_algorithm(
        &p, algo, workspace, workspaceSizeInBytes,
        (kiln_conv_args){.alpha = &alpha, .gamma = &gamma, .x = x, .w = w, .y = y, .bias = bias, .residual = z});
}
