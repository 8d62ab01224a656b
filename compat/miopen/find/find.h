/* Find 2.0: what stands behind its problems and solutions.
 *
 * An operator joins with one file, which holds its miopenCreate...Problem and a problem_type, and one entry in the
 * list of types in format.c. Searching, running, saving and loading then work for it. */
#pragma once

#include "search.h"
#include "tensor.h"

enum { TENSOR_IDS = 64, SETTINGS_WORDS = 32 };

typedef struct problem_type problem_type;

typedef struct {
    const problem_type *type;
    miopenProblemDirection_t direction;
    uint32_t settings[SETTINGS_WORDS]; /* the operator's descriptor: a struct of 32-bit fields, then zeros */
    tensor tensors[TENSOR_IDS];        /* by id; the rank is 0 where none is set */
} find_problem;

typedef struct {
    find_problem problem;
    kiln_choice choice;
} find_solution;

extern const object_kind find_problem_kind, find_solution_kind;

/* What a run brings. No id comes twice, and every descriptor that comes with one equals the problem's. */
typedef struct {
    const miopenTensorArgument_t *items;
    size_t count;
    void *workspace;
    size_t workspace_bytes;
} run_arguments;

struct problem_type {
    uint32_t code; /* saved solutions hold it, so it never changes */
    /* Checks the direction and the settings, which may have come from a file. */
    miopenStatus_t (*check)(const find_problem *p);
    /* NotImplemented means that the problem is sound, but has no solutions. */
    miopenStatus_t (*search)(context *h, const find_problem *p, bool exhaustive, uint64_t workspace_limit,
                             choices *out);
    miopenStatus_t (*run)(context *h, const find_solution *s, const run_arguments *arguments);
    uint64_t (*solver_id)(const kiln_choice *choice);
};

extern const problem_type conv_problem_type, mha_problem_type;

miopenStatus_t problem_create(const problem_type *type, miopenProblemDirection_t direction, const void *settings,
                              size_t settings_bytes, miopenProblem_t *problem);
/* These two give InvalidValue if the id is missing. */
miopenStatus_t problem_tensor(const find_problem *p, miopenTensorArgumentId_t id, const char *name, kiln_tensor *out);
miopenStatus_t argument_buffer(const run_arguments *arguments, miopenTensorArgumentId_t id, const char *name,
                               void **buffer);
/* NULL if the id is missing. */
void *optional_buffer(const run_arguments *arguments, miopenTensorArgumentId_t id);
