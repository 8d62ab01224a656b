/* Convolution's Immediate mode: list the solvers of a problem without measuring anything, and run one by its id.
 *
 * GetSolution lists at most 10, fastest first. CompileSolution is optional: it moves the compiling out of the first
 * run. An Immediate call overwrites its output, and works with a smaller workspace than its solution asks for. */
#ifndef MIOPEN_API_IMMEDIATE_H
#define MIOPEN_API_IMMEDIATE_H

#include <miopen/api/convolution.h>

typedef struct {
    float time; /* milliseconds: recorded by an earlier Find, or else estimated */
    size_t workspace_size;
    uint64_t solution_id; /* names a solver, and never changes */
    miopenConvAlgorithm_t algorithm;
} miopenConvSolution_t;

MIOPEN_EXPORT miopenStatus_t miopenConvolutionForwardGetSolutionCount(
    miopenHandle_t handle, miopenTensorDescriptor_t wDesc, miopenTensorDescriptor_t xDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t yDesc, size_t *solutionCount);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionForwardGetSolution(miopenHandle_t handle, miopenTensorDescriptor_t wDesc,
                                                                 miopenTensorDescriptor_t xDesc,
                                                                 miopenConvolutionDescriptor_t convDesc,
                                                                 miopenTensorDescriptor_t yDesc,
                                                                 size_t maxSolutionCount, size_t *solutionCount,
                                                                 miopenConvSolution_t *solutions);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionForwardGetSolutionWorkspaceSize(
    miopenHandle_t handle, miopenTensorDescriptor_t wDesc, miopenTensorDescriptor_t xDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t yDesc, uint64_t solution_id,
    size_t *workSpaceSize);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionForwardCompileSolution(
    miopenHandle_t handle, miopenTensorDescriptor_t wDesc, miopenTensorDescriptor_t xDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t yDesc, uint64_t solution_id);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionForwardImmediate(miopenHandle_t handle, miopenTensorDescriptor_t wDesc,
                                                               const void *w, miopenTensorDescriptor_t xDesc,
                                                               const void *x, miopenConvolutionDescriptor_t convDesc,
                                                               miopenTensorDescriptor_t yDesc, void *y, void *workSpace,
                                                               size_t workSpaceSize, uint64_t solution_id);

MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardDataGetSolutionCount(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, miopenTensorDescriptor_t wDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dxDesc, size_t *solutionCount);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardDataGetSolution(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, miopenTensorDescriptor_t wDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dxDesc, size_t maxSolutionCount,
    size_t *solutionCount, miopenConvSolution_t *solutions);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardDataGetSolutionWorkspaceSize(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, miopenTensorDescriptor_t wDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dxDesc, uint64_t solution_id,
    size_t *workSpaceSize);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardDataCompileSolution(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, miopenTensorDescriptor_t wDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dxDesc, uint64_t solution_id);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardDataImmediate(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, const void *dy, miopenTensorDescriptor_t wDesc,
    const void *w, miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dxDesc, void *dx, void *workSpace,
    size_t workSpaceSize, uint64_t solution_id);

MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardWeightsGetSolutionCount(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, miopenTensorDescriptor_t xDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dwDesc, size_t *solutionCount);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardWeightsGetSolution(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, miopenTensorDescriptor_t xDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dwDesc, size_t maxSolutionCount,
    size_t *solutionCount, miopenConvSolution_t *solutions);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardWeightsGetSolutionWorkspaceSize(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, miopenTensorDescriptor_t xDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dwDesc, uint64_t solution_id,
    size_t *workSpaceSize);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardWeightsCompileSolution(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, miopenTensorDescriptor_t xDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dwDesc, uint64_t solution_id);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardWeightsImmediate(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, const void *dy, miopenTensorDescriptor_t xDesc,
    const void *x, miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dwDesc, void *dw, void *workSpace,
    size_t workSpaceSize, uint64_t solution_id);

#endif
