/* Immediate mode. A solution id names a solver, and stands for that solver's best choice for the problem at hand. */
#include "conv/conv.h"

#include <inttypes.h>

enum { MOST_SOLUTIONS = 10 }; /* PyTorch aborts on more */

static miopenStatus_t list_solvers(const pass *p, choices *out) {
    TRY(search(p->handle, &p->job, SEARCH_ESTIMATE, UINT64_MAX, out));
    choices_keep_first(out, conv_solution_id);
    return miopenStatusSuccess;
}

static miopenStatus_t choose(const pass *p, uint64_t id, kiln_choice *choice) {
    /* The handle remembers algorithms too, and their small numbers are no ids. */
    if (conv_is_solution_id(id) && choice_recall(p->handle, &p->job, id, choice)) return miopenStatusSuccess;
    choices solvers;
    TRY(list_solvers(p, &solvers));
    size_t at = 0;
    while (at < solvers.count && conv_solution_id(&solvers.items[at]) != id) at++;
    if (at == solvers.count && !conv_id_was_released(id))
        return bad_parameter("solution_id is %" PRIu64 ", which names no solver of this problem; the best is %" PRIu64,
                             id, conv_solution_id(&solvers.items[0]));
    *choice = solvers.items[at < solvers.count ? at : 0];
    choice_remember(p->handle, &p->job, id, choice);
    return miopenStatusSuccess;
}

/* ---- One body for each call ---- */

/* With no `solutions` it only counts. */
static miopenStatus_t list(pass_objects objects, size_t most, size_t *solutionCount, miopenConvSolution_t *solutions) {
    pass p;
    TRY(pass_open(objects, &p));
    REQUIRE(solutionCount);
    choices solvers;
    TRY(list_solvers(&p, &solvers));
    if (most > MOST_SOLUTIONS) most = MOST_SOLUTIONS;
    *solutionCount = solvers.count < most ? solvers.count : most;
    for (size_t i = 0; solutions && i < *solutionCount; i++) {
        const kiln_choice *choice = &solvers.items[i];
        solutions[i] = (miopenConvSolution_t){choice_milliseconds(choice), choice->workspace_bytes,
                                              conv_solution_id(choice), (miopenConvAlgorithm_t)conv_algorithm(choice)};
        choice_remember(p.handle, &p.job, solutions[i].solution_id, choice);
    }
    return miopenStatusSuccess;
}

static miopenStatus_t get(pass_objects objects, size_t maxSolutionCount, size_t *solutionCount,
                          miopenConvSolution_t *solutions) {
    REQUIRE(solutions);
    if (!maxSolutionCount) return bad_parameter("maxSolutionCount is 0, but must be at least 1");
    return list(objects, maxSolutionCount, solutionCount, solutions);
}

static miopenStatus_t workspace_size(pass_objects objects, uint64_t id, size_t *workSpaceSize) {
    pass p;
    kiln_choice choice;
    TRY(pass_open(objects, &p));
    REQUIRE(workSpaceSize);
    TRY(choose(&p, id, &choice));
    *workSpaceSize = choice.workspace_bytes;
    return miopenStatusSuccess;
}

static miopenStatus_t compile(pass_objects objects, uint64_t id) {
    pass p;
    kiln_choice choice;
    TRY(pass_open(objects, &p));
    TRY(choose(&p, id, &choice));
    p.job.preferred = &choice;
    return job_prepare(p.handle, &p.job, choice.workspace_bytes);
}

static miopenStatus_t run(pass_objects objects, uint64_t id, void *workspace, size_t workspace_bytes,
                          kiln_conv_args args) {
    pass p;
    kiln_choice choice;
    TRY(pass_open(objects, &p));
    TRY(choose(&p, id, &choice));
    args.workspace = workspace;
    args.workspace_bytes = workspace_bytes;
    return pass_run(&p, &choice, args);
}

/* ---- Forward ---- */

miopenStatus_t miopenConvolutionForwardGetSolutionCount(miopenHandle_t handle, miopenTensorDescriptor_t wDesc,
                                                        miopenTensorDescriptor_t xDesc,
                                                        miopenConvolutionDescriptor_t convDesc,
                                                        miopenTensorDescriptor_t yDesc, size_t *solutionCount) {
    return list(FORWARD(xDesc, wDesc, yDesc), SIZE_MAX, solutionCount, NULL);
}

miopenStatus_t miopenConvolutionForwardGetSolution(miopenHandle_t handle, miopenTensorDescriptor_t wDesc,
                                                   miopenTensorDescriptor_t xDesc,
                                                   miopenConvolutionDescriptor_t convDesc,
                                                   miopenTensorDescriptor_t yDesc, size_t maxSolutionCount,
                                                   size_t *solutionCount, miopenConvSolution_t *solutions) {
    return get(FORWARD(xDesc, wDesc, yDesc), maxSolutionCount, solutionCount, solutions);
}

miopenStatus_t miopenConvolutionForwardGetSolutionWorkspaceSize(miopenHandle_t handle, miopenTensorDescriptor_t wDesc,
                                                                miopenTensorDescriptor_t xDesc,
                                                                miopenConvolutionDescriptor_t convDesc,
                                                                miopenTensorDescriptor_t yDesc, uint64_t solution_id,
                                                                size_t *workSpaceSize) {
    return workspace_size(FORWARD(xDesc, wDesc, yDesc), solution_id, workSpaceSize);
}

miopenStatus_t miopenConvolutionForwardCompileSolution(miopenHandle_t handle, miopenTensorDescriptor_t wDesc,
                                                       miopenTensorDescriptor_t xDesc,
                                                       miopenConvolutionDescriptor_t convDesc,
                                                       miopenTensorDescriptor_t yDesc, uint64_t solution_id) {
    return compile(FORWARD(xDesc, wDesc, yDesc), solution_id);
}

miopenStatus_t miopenConvolutionForwardImmediate(miopenHandle_t handle, miopenTensorDescriptor_t wDesc, const void *w,
                                                 miopenTensorDescriptor_t xDesc, const void *x,
                                                 miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t yDesc,
                                                 void *y, void *workSpace, size_t workSpaceSize, uint64_t solution_id) {
    return run(FORWARD(xDesc, wDesc, yDesc), solution_id, workSpace, workSpaceSize,
               (kiln_conv_args){.w = w, .x = x, .y = y});
}

/* ---- Backward data ---- */

miopenStatus_t miopenConvolutionBackwardDataGetSolutionCount(miopenHandle_t handle, miopenTensorDescriptor_t dyDesc,
                                                             miopenTensorDescriptor_t wDesc,
                                                             miopenConvolutionDescriptor_t convDesc,
                                                             miopenTensorDescriptor_t dxDesc, size_t *solutionCount) {
    return list(BACKWARD_DATA(dyDesc, wDesc, dxDesc), SIZE_MAX, solutionCount, NULL);
}

miopenStatus_t miopenConvolutionBackwardDataGetSolution(miopenHandle_t handle, miopenTensorDescriptor_t dyDesc,
                                                        miopenTensorDescriptor_t wDesc,
                                                        miopenConvolutionDescriptor_t convDesc,
                                                        miopenTensorDescriptor_t dxDesc, size_t maxSolutionCount,
                                                        size_t *solutionCount, miopenConvSolution_t *solutions) {
    return get(BACKWARD_DATA(dyDesc, wDesc, dxDesc), maxSolutionCount, solutionCount, solutions);
}

miopenStatus_t miopenConvolutionBackwardDataGetSolutionWorkspaceSize(miopenHandle_t handle,
                                                                     miopenTensorDescriptor_t dyDesc,
                                                                     miopenTensorDescriptor_t wDesc,
                                                                     miopenConvolutionDescriptor_t convDesc,
                                                                     miopenTensorDescriptor_t dxDesc,
                                                                     uint64_t solution_id, size_t *workSpaceSize) {
    return workspace_size(BACKWARD_DATA(dyDesc, wDesc, dxDesc), solution_id, workSpaceSize);
}

miopenStatus_t miopenConvolutionBackwardDataCompileSolution(miopenHandle_t handle, miopenTensorDescriptor_t dyDesc,
                                                            miopenTensorDescriptor_t wDesc,
                                                            miopenConvolutionDescriptor_t convDesc,
                                                            miopenTensorDescriptor_t dxDesc, uint64_t solution_id) {
    return compile(BACKWARD_DATA(dyDesc, wDesc, dxDesc), solution_id);
}

miopenStatus_t miopenConvolutionBackwardDataImmediate(miopenHandle_t handle, miopenTensorDescriptor_t dyDesc,
                                                      const void *dy, miopenTensorDescriptor_t wDesc, const void *w,
                                                      miopenConvolutionDescriptor_t convDesc,
                                                      miopenTensorDescriptor_t dxDesc, void *dx, void *workSpace,
                                                      size_t workSpaceSize, uint64_t solution_id) {
    return run(BACKWARD_DATA(dyDesc, wDesc, dxDesc), solution_id, workSpace, workSpaceSize,
               (kiln_conv_args){.dy = dy, .w = w, .dx = dx});
}

/* ---- Backward weights ---- */

miopenStatus_t miopenConvolutionBackwardWeightsGetSolutionCount(miopenHandle_t handle, miopenTensorDescriptor_t dyDesc,
                                                                miopenTensorDescriptor_t xDesc,
                                                                miopenConvolutionDescriptor_t convDesc,
                                                                miopenTensorDescriptor_t dwDesc,
                                                                size_t *solutionCount) {
    return list(BACKWARD_WEIGHTS(dyDesc, xDesc, dwDesc), SIZE_MAX, solutionCount, NULL);
}

miopenStatus_t miopenConvolutionBackwardWeightsGetSolution(miopenHandle_t handle, miopenTensorDescriptor_t dyDesc,
                                                           miopenTensorDescriptor_t xDesc,
                                                           miopenConvolutionDescriptor_t convDesc,
                                                           miopenTensorDescriptor_t dwDesc, size_t maxSolutionCount,
                                                           size_t *solutionCount, miopenConvSolution_t *solutions) {
    return get(BACKWARD_WEIGHTS(dyDesc, xDesc, dwDesc), maxSolutionCount, solutionCount, solutions);
}

miopenStatus_t miopenConvolutionBackwardWeightsGetSolutionWorkspaceSize(miopenHandle_t handle,
                                                                        miopenTensorDescriptor_t dyDesc,
                                                                        miopenTensorDescriptor_t xDesc,
                                                                        miopenConvolutionDescriptor_t convDesc,
                                                                        miopenTensorDescriptor_t dwDesc,
                                                                        uint64_t solution_id, size_t *workSpaceSize) {
    return workspace_size(BACKWARD_WEIGHTS(dyDesc, xDesc, dwDesc), solution_id, workSpaceSize);
}

miopenStatus_t miopenConvolutionBackwardWeightsCompileSolution(miopenHandle_t handle, miopenTensorDescriptor_t dyDesc,
                                                               miopenTensorDescriptor_t xDesc,
                                                               miopenConvolutionDescriptor_t convDesc,
                                                               miopenTensorDescriptor_t dwDesc, uint64_t solution_id) {
    return compile(BACKWARD_WEIGHTS(dyDesc, xDesc, dwDesc), solution_id);
}

miopenStatus_t miopenConvolutionBackwardWeightsImmediate(miopenHandle_t handle, miopenTensorDescriptor_t dyDesc,
                                                         const void *dy, miopenTensorDescriptor_t xDesc, const void *x,
                                                         miopenConvolutionDescriptor_t convDesc,
                                                         miopenTensorDescriptor_t dwDesc, void *dw, void *workSpace,
                                                         size_t workSpaceSize, uint64_t solution_id) {
    return run(BACKWARD_WEIGHTS(dyDesc, xDesc, dwDesc), solution_id, workSpace, workSpaceSize,
               (kiln_conv_args){.dy = dy, .x = x, .dw = dw});
}
