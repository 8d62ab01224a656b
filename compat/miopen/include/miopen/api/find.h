/* Find 2.0: describe a problem, find its solutions, and run, save or load them.
 *
 * A problem copies its descriptors and a solution copies its problem, so they may be destroyed in any order. */
#ifndef MIOPEN_API_FIND_H
#define MIOPEN_API_FIND_H

#include <miopen/api/convolution.h>

typedef enum {
    miopenProblemDirectionForward = 0,
    miopenProblemDirectionBackward = 1,       /* of a convolution: X holds dx, and Y holds dy */
    miopenProblemDirectionBackwardWeights = 2 /* W holds dw, and Y holds dy */
} miopenProblemDirection_t;

/* An id with the top bit set names a value on the host. Those do not fit an int, hence the extension. */
__extension__ typedef enum {
    miopenTensorArgumentIdInvalid = 0,
    miopenTensorConvolutionX = 1,
    miopenTensorConvolutionW = 2,
    miopenTensorConvolutionY = 3,
    miopenTensorMhaK = 4,
    miopenTensorMhaQ = 5,
    miopenTensorMhaV = 6,
    miopenTensorMhaDescaleK = 7,
    miopenTensorMhaDescaleQ = 8,
    miopenTensorMhaDescaleV = 9,
    miopenTensorMhaDescaleS = 10,
    miopenTensorMhaScaleS = 11,
    miopenTensorMhaScaleO = 12,
    miopenTensorMhaDropoutProbability = 13,
    miopenTensorMhaDropoutSeed = 14,
    miopenTensorMhaDropoutOffset = 15,
    miopenTensorMhaO = 16,
    miopenTensorMhaAmaxO = 17,
    miopenTensorMhaAmaxS = 18,
    miopenTensorMhaM = 19,
    miopenTensorMhaZInv = 20,
    miopenTensorMhaDO = 21,
    miopenTensorMhaDescaleO = 22,
    miopenTensorMhaDescaleDO = 23,
    miopenTensorMhaDescaleDS = 24,
    miopenTensorMhaScaleDS = 25,
    miopenTensorMhaScaleDQ = 26,
    miopenTensorMhaScaleDK = 27,
    miopenTensorMhaScaleDV = 28,
    miopenTensorMhaDQ = 29,
    miopenTensorMhaDK = 30,
    miopenTensorMhaDV = 31,
    miopenTensorMhaAmaxDQ = 32,
    miopenTensorMhaAmaxDK = 33,
    miopenTensorMhaAmaxDV = 34,
    miopenTensorMhaAmaxDS = 35,
    miopenTensorMhaBias = 36,
    miopenTensorArgumentIsScalar = 0x80000000u,
    miopenTensorMhaMask = 0x80000001u
} miopenTensorArgumentId_t;

typedef enum { miopenFindResultsOrderByTime = 0, miopenFindResultsOrderByWorkspaceSize = 1 } miopenFindResultsOrder_t;

typedef struct {
    miopenTensorArgumentId_t id;
    miopenTensorDescriptor_t *descriptor; /* NULL, or one that equals the problem's */
    void *buffer;
} miopenTensorArgument_t;

typedef struct miopenProblem *miopenProblem_t;
typedef struct miopenFindOptions *miopenFindOptions_t;
typedef struct miopenSolution *miopenSolution_t;

/* ---- Problems ---- */

MIOPEN_EXPORT miopenStatus_t miopenCreateConvProblem(miopenProblem_t *problem,
                                                     miopenConvolutionDescriptor_t operatorDesc,
                                                     miopenProblemDirection_t direction);
MIOPEN_EXPORT miopenStatus_t miopenDestroyProblem(miopenProblem_t problem);
/* Setting an id again replaces its descriptor. */
MIOPEN_EXPORT miopenStatus_t miopenSetProblemTensorDescriptor(miopenProblem_t problem, miopenTensorArgumentId_t id,
                                                              miopenTensorDescriptor_t descriptor);

/* ---- Options ---- */

MIOPEN_EXPORT miopenStatus_t miopenCreateFindOptions(miopenFindOptions_t *options);
MIOPEN_EXPORT miopenStatus_t miopenDestroyFindOptions(miopenFindOptions_t options);
/* Other than 0, it measures afresh whatever the find mode. */
MIOPEN_EXPORT miopenStatus_t miopenSetFindOptionTuning(miopenFindOptions_t options, int value);
MIOPEN_EXPORT miopenStatus_t miopenSetFindOptionResultsOrder(miopenFindOptions_t options,
                                                             miopenFindResultsOrder_t value);
MIOPEN_EXPORT miopenStatus_t miopenSetFindOptionWorkspaceLimit(miopenFindOptions_t options, size_t value);
/* Its size takes the place of the limit. kiln measures on buffers of its own, and never touches preallocated ones. */
MIOPEN_EXPORT miopenStatus_t miopenSetFindOptionPreallocatedWorkspace(miopenFindOptions_t options, void *buffer,
                                                                      size_t size);
MIOPEN_EXPORT miopenStatus_t miopenSetFindOptionPreallocatedTensor(miopenFindOptions_t options,
                                                                   miopenTensorArgumentId_t id, void *buffer);
/* Has no effect: compiled kernels live in kiln's cache, never in a solution. */
MIOPEN_EXPORT miopenStatus_t miopenSetFindOptionAttachBinaries(miopenFindOptions_t options, unsigned attach);

/* ---- Solutions ---- */

/* `options` and `numSolutions` may be NULL. A problem that no solver takes succeeds with no solutions. */
MIOPEN_EXPORT miopenStatus_t miopenFindSolutions(miopenHandle_t handle, miopenProblem_t problem,
                                                 miopenFindOptions_t options, miopenSolution_t *solutions,
                                                 size_t *numSolutions, size_t maxSolutions);
/* On any handle. The arguments come in any order, and those that the problem has no use for are ignored. */
MIOPEN_EXPORT miopenStatus_t miopenRunSolution(miopenHandle_t handle, miopenSolution_t solution, size_t nInputs,
                                               const miopenTensorArgument_t *tensors, void *workspace,
                                               size_t workspaceSize);
MIOPEN_EXPORT miopenStatus_t miopenDestroySolution(miopenSolution_t solution);

MIOPEN_EXPORT miopenStatus_t miopenGetSolutionWorkspaceSize(miopenSolution_t solution, size_t *workspaceSize);
/* In milliseconds. */
MIOPEN_EXPORT miopenStatus_t miopenGetSolutionTime(miopenSolution_t solution, float *time);
/* For a convolution, the same id as in Immediate mode. */
MIOPEN_EXPORT miopenStatus_t miopenGetSolutionSolverId(miopenSolution_t solution, uint64_t *solverId);
MIOPEN_EXPORT miopenStatus_t miopenGetSolverIdConvAlgorithm(uint64_t solverId, miopenConvAlgorithm_t *result);

/* `data` has room for the size that the first call gives. What is saved loads and runs on any device and later kiln. */
MIOPEN_EXPORT miopenStatus_t miopenGetSolutionSize(miopenSolution_t solution, size_t *size);
MIOPEN_EXPORT miopenStatus_t miopenSaveSolution(miopenSolution_t solution, char *data);
MIOPEN_EXPORT miopenStatus_t miopenLoadSolution(miopenSolution_t *solution, const char *data, size_t size);

#endif
