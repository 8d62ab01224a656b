/* Problems, options, and the search for solutions. */
#include "find/find.h"

#include <assert.h>
#include <string.h>

typedef struct {
    bool exhaustive, has_workspace;
    miopenFindResultsOrder_t order;
    uint64_t workspace_limit, workspace_bytes;
} find_options;

static const find_options DEFAULT_OPTIONS = {.order = miopenFindResultsOrderByTime, .workspace_limit = UINT64_MAX};

const object_kind find_problem_kind = {"a problem", sizeof(find_problem)};
static const object_kind find_options_kind = {"a set of find options", sizeof(find_options)};

/* ---- Problems ---- */

miopenStatus_t problem_create(const problem_type *type, miopenProblemDirection_t direction, const void *settings,
                              size_t settings_bytes, miopenProblem_t *problem) {
    find_problem p = {.type = type, .direction = direction};
    assert(settings_bytes <= sizeof p.settings);
    memcpy(p.settings, settings, settings_bytes);
    TRY(type->check(&p));
    return object_create(&find_problem_kind, &p, problem);
}

miopenStatus_t miopenDestroyProblem(miopenProblem_t problem) { return object_destroy(&find_problem_kind, problem); }

static miopenStatus_t check_tensor_id(miopenTensorArgumentId_t id) {
    if (id != miopenTensorArgumentIdInvalid && (unsigned)id < TENSOR_IDS) return miopenStatusSuccess;
    return failure(miopenStatusInvalidValue, "%u is not the id of a tensor", (unsigned)id);
}

miopenStatus_t miopenSetProblemTensorDescriptor(miopenProblem_t problem, miopenTensorArgumentId_t id,
                                                miopenTensorDescriptor_t descriptor) {
    OPEN(find_problem, p, problem);
    OPEN(tensor, t, descriptor);
    TRY(check_tensor_id(id));
    if (!t->rank) return bad_parameter("the descriptor for id %u has not been set", (unsigned)id);
    p->tensors[id] = *t;
    return miopenStatusSuccess;
}

miopenStatus_t problem_tensor(const find_problem *p, miopenTensorArgumentId_t id, const char *name, kiln_tensor *out) {
    if (!p->tensors[id].rank) return failure(miopenStatusInvalidValue, "the problem has no descriptor for %s", name);
    return tensor_to_native(&p->tensors[id], name, out);
}

/* ---- Options ---- */

miopenStatus_t miopenCreateFindOptions(miopenFindOptions_t *options) {
    return object_create(&find_options_kind, &DEFAULT_OPTIONS, options);
}

miopenStatus_t miopenDestroyFindOptions(miopenFindOptions_t options) {
    return object_destroy(&find_options_kind, options);
}

miopenStatus_t miopenSetFindOptionTuning(miopenFindOptions_t options, int value) {
    OPEN(find_options, o, options);
    o->exhaustive = value != 0;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetFindOptionResultsOrder(miopenFindOptions_t options, miopenFindResultsOrder_t value) {
    OPEN(find_options, o, options);
    TRY(check_range(value, miopenFindResultsOrderByTime, miopenFindResultsOrderByWorkspaceSize, "the order"));
    o->order = value;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetFindOptionWorkspaceLimit(miopenFindOptions_t options, size_t value) {
    OPEN(find_options, o, options);
    o->workspace_limit = value;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetFindOptionPreallocatedWorkspace(miopenFindOptions_t options, void *buffer, size_t size) {
    OPEN(find_options, o, options);
    o->has_workspace = true;
    o->workspace_bytes = buffer ? size : 0;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetFindOptionPreallocatedTensor(miopenFindOptions_t options, miopenTensorArgumentId_t id,
                                                     void *buffer) {
    (void)buffer; /* kiln never measures on the caller's data */
    OPEN(find_options, o, options);
    return id & miopenTensorArgumentIsScalar ? miopenStatusSuccess : check_tensor_id(id);
}

miopenStatus_t miopenSetFindOptionAttachBinaries(miopenFindOptions_t options, unsigned attach) {
    (void)attach; /* a binary would tie the solution to one device and one kiln */
    OPEN(find_options, o, options);
    return miopenStatusSuccess;
}

/* ---- Searching ---- */

/* Equal workspaces stay in the order of their times. */
static void sort_by_workspace(choices *list) {
    for (size_t i = 1; i < list->count; i++) {
        kiln_choice moved = list->items[i];
        size_t at = i;
        for (; at > 0 && list->items[at - 1].workspace_bytes > moved.workspace_bytes; at--)
            list->items[at] = list->items[at - 1];
        list->items[at] = moved;
    }
}

static miopenStatus_t make_solutions(const find_problem *p, const choices *found, miopenSolution_t *solutions) {
    for (size_t i = 0; i < found->count; i++) {
        miopenStatus_t status =
            object_create(&find_solution_kind, &(find_solution){*p, found->items[i]}, &solutions[i]);
        if (!status) continue;
        while (i--) miopenDestroySolution(solutions[i]);
        return status;
    }
    return miopenStatusSuccess;
}

miopenStatus_t miopenFindSolutions(miopenHandle_t handle, miopenProblem_t problem, miopenFindOptions_t options,
                                   miopenSolution_t *solutions, size_t *numSolutions, size_t maxSolutions) {
    OPEN(context, h, handle);
    OPEN(find_problem, p, problem);
    const find_options *o = options ? object_find(&find_options_kind, options, "options") : &DEFAULT_OPTIONS;
    if (!o) return miopenStatusBadParm;
    if (maxSolutions) REQUIRE(solutions);

    choices found;
    miopenStatus_t status =
        p->type->search(h, p, o->exhaustive, o->has_workspace ? o->workspace_bytes : o->workspace_limit, &found);
    if (status == miopenStatusNotImplemented) found.count = 0;
    else if (status) return status;
    if (found.count > maxSolutions) found.count = maxSolutions;
    if (o->order == miopenFindResultsOrderByWorkspaceSize) sort_by_workspace(&found);
    TRY(make_solutions(p, &found, solutions));
    if (numSolutions) *numSolutions = found.count;
    return miopenStatusSuccess;
}
