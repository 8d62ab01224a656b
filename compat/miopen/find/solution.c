/* Running a solution, and asking about it. */
#include "find/find.h"

#include <inttypes.h>

const object_kind find_solution_kind = {"a solution", sizeof(find_solution)};

static const miopenTensorArgument_t *argument_with(const run_arguments *arguments, miopenTensorArgumentId_t id) {
    for (size_t i = 0; i < arguments->count; i++)
        if (arguments->items[i].id == id) return &arguments->items[i];
    return NULL;
}

miopenStatus_t argument_buffer(const run_arguments *arguments, miopenTensorArgumentId_t id, const char *name,
                               void **buffer) {
    const miopenTensorArgument_t *found = argument_with(arguments, id);
    if (!found) return failure(miopenStatusInvalidValue, "none of the %zu arguments is %s", arguments->count, name);
    *buffer = found->buffer;
    return miopenStatusSuccess;
}

void *optional_buffer(const run_arguments *arguments, miopenTensorArgumentId_t id) {
    const miopenTensorArgument_t *found = argument_with(arguments, id);
    return found ? found->buffer : NULL;
}

static miopenStatus_t check_argument(const find_problem *p, const miopenTensorArgument_t *tensors, size_t index) {
    unsigned id = tensors[index].id;
    for (size_t i = 0; i < index; i++)
        if (tensors[i].id == id) return bad_parameter("arguments %zu and %zu both have id %u", i, index, id);
    if (!tensors[index].descriptor || id >= TENSOR_IDS || !p->tensors[id].rank) return miopenStatusSuccess;
    OPEN_NAMED(tensor, t, *tensors[index].descriptor, "an argument's descriptor");
    if (tensor_equal(t, &p->tensors[id])) return miopenStatusSuccess;
    return bad_parameter("the descriptor of argument %zu differs from the problem's for id %u", index, id);
}

miopenStatus_t miopenRunSolution(miopenHandle_t handle, miopenSolution_t solution, size_t nInputs,
                                 const miopenTensorArgument_t *tensors, void *workspace, size_t workspaceSize) {
    OPEN(context, h, handle);
    OPEN(find_solution, s, solution);
    if (nInputs) REQUIRE(tensors);
    for (size_t i = 0; i < nInputs; i++) TRY(check_argument(&s->problem, tensors, i));
    run_arguments arguments = {tensors, nInputs, workspace, workspace ? workspaceSize : 0};
    if (arguments.workspace_bytes < s->choice.workspace_bytes)
        return bad_parameter("the workspace has %zu bytes, but the solution needs %" PRIu64, arguments.workspace_bytes,
                             s->choice.workspace_bytes);
    return s->problem.type->run(h, s, &arguments);
}

miopenStatus_t miopenDestroySolution(miopenSolution_t solution) {
    return object_destroy(&find_solution_kind, solution);
}

miopenStatus_t miopenGetSolutionWorkspaceSize(miopenSolution_t solution, size_t *workspaceSize) {
    OPEN(find_solution, s, solution);
    REQUIRE(workspaceSize);
    *workspaceSize = s->choice.workspace_bytes;
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetSolutionTime(miopenSolution_t solution, float *time) {
    OPEN(find_solution, s, solution);
    REQUIRE(time);
    *time = choice_milliseconds(&s->choice);
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetSolutionSolverId(miopenSolution_t solution, uint64_t *solverId) {
    OPEN(find_solution, s, solution);
    REQUIRE(solverId);
    *solverId = s->problem.type->solver_id(&s->choice);
    return miopenStatusSuccess;
}
