/* The steps from a description to an execution, for the core's own use and for tests. */
#pragma once

#include "core/problem.h"

typedef struct {
    candidate *items;
    int count;
} candidate_list;

/* Reads and checks a public description and options. The caller frees the problem. */
kiln_status problem_create(kiln_device *device, const void *description, const kiln_plan_options *options,
                           problem **out);
/* The random problem, with random flags, that the self-test makes from this seed. */
kiln_status problem_sample(kiln_device *device, const family *f, u64 seed, problem **out);
bool problem_is_empty(const problem *p);

/* The candidates that fit the limit and match `choice` (if not NULL), lowest estimate first. The caller frees items. */
kiln_status candidates_propose(const problem *p, const char *choice, candidate_list *out);
void candidates_sort(candidate_list *list);
/* Cuts a list of estimates down to those worth measuring. */
void candidates_shortlist(const problem *p, candidate_list *list);
/* Times the plausible ones on memory from the options' allocator, drops the rest, and sorts by the times. */
kiln_status candidates_measure(const problem *p, const kiln_plan_options *options, candidate_list *list);

kiln_status plan_build(const problem *p, const candidate *c, kiln_plan **out);
/* Builds the first `count` candidates in parallel. On failure no plan is left. */
kiln_status plans_build(const problem *p, const candidate *candidates, int count, kiln_plan **plans);
void plans_destroy(kiln_plan **plans, int count);
/* Executes a call whose pointers are known to be good; its workspace need not be aligned yet. */
kiln_status plan_run(const kiln_plan *plan, call *c);

kiln_status operand_check_pointer(const problem *p, int index, const void *data, void *stream);
/* Points the call at packed weights, if they are in the form that the plan wants. */
kiln_status packed_bind(const kiln_plan *plan, call *c);

/* Moves the recorded winner, if there is one and it is still on offer, to the front with its measured time. */
bool tuning_apply(const problem *p, candidate_list *list);
void tuning_record(const problem *p, const kiln_choice *winner);
