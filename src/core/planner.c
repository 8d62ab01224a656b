/* Picking a candidate, and the life of a plan. */
#include "core/planner.h"

#include <stdio.h>
#include <stdlib.h>

struct plan_block {
    struct plan_block *next;
    max_align_t memory[];
};

void *plan_alloc(kiln_plan *plan, size_t bytes) {
    struct plan_block *block = calloc(1, sizeof *block + bytes);
    if (!block) return NULL;
    block->next = plan->blocks;
    plan->blocks = block;
    return block->memory;
}

kiln_status plan_build(const problem *p, const candidate *c, kiln_plan **out) {
    kiln_plan *plan = calloc(1, sizeof *plan);
    if (!plan) return out_of_memory("a plan");
    plan->candidate = *c;
    plan->problem = plan_alloc(plan, p->family->problem_size);
    if (plan->problem) {
        memcpy(plan->problem, p, p->family->problem_size);
        device_retain(p->device);
        plan->state = plan_alloc(plan, c->solver->state_size);
    }
    kiln_status status = plan->state ? KILN_OK : out_of_memory("a plan");
    if (!status && c->solver->build) status = c->solver->build(plan);
    if (status) kiln_plan_destroy(plan);
    else *out = plan;
    return status;
}

kiln_status plans_build(const problem *p, const candidate *candidates, int count, kiln_plan **plans) {
    kiln_status status = KILN_OK;
    char sentence[ERROR_BYTES]; /* a worker's error would otherwise stay in its own thread */
#pragma omp parallel for schedule(dynamic) if (p->device->kind == DEVICE_GPU)
    for (int i = 0; i < count; i++) {
        plans[i] = NULL;
        kiln_status mine = plan_build(p, &candidates[i], &plans[i]);
        if (!mine) continue;
#pragma omp critical(kiln_plans_build)
        {
            status = mine;
            snprintf(sentence, sizeof sentence, "%s: %s", candidates[i].choice.text, kiln_last_error());
        }
    }
    if (!status) return KILN_OK;
    plans_destroy(plans, count);
    return failure(status, "%s", sentence);
}

void plans_destroy(kiln_plan **plans, int count) {
    for (int i = 0; i < count; i++) kiln_plan_destroy(plans[i]);
}

void kiln_plan_destroy(kiln_plan *plan) {
    if (!plan) return;
    if (plan->problem) kiln_device_close(plan->problem->device);
    for (struct plan_block *block = plan->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    free(plan);
}

size_t kiln_plan_workspace(const kiln_plan *plan) { return plan ? plan->candidate.choice.workspace_bytes : 0; }
const char *kiln_plan_describe(const kiln_plan *plan) { return plan ? plan->candidate.choice.text : ""; }

/* Without a compiler, only candidates whose kernels are in the cache count. The cache was filled on another machine,
 * whose cost model may have favoured others than this one's does. */
static kiln_status keep_compiled(const problem *p, candidate_list *list) {
    int kept = 0;
    for (int i = 0; i < list->count; i++) {
        kiln_plan *plan = NULL;
        kiln_status status = plan_build(p, &list->items[i], &plan);
        kiln_plan_destroy(plan);
        if (!status) list->items[kept++] = list->items[i];
        else if (status != KILN_COMPILE_FAILED && status != KILN_UNSUPPORTED) return status;
    }
    list->count = kept;
    return kept ? KILN_OK : KILN_COMPILE_FAILED; /* with the last candidate's sentence */
}

/* The problem and its candidates, best first. The caller frees both, whatever the status. */
static kiln_status rank(kiln_device *device, const void *description, const kiln_plan_options *theirs,
                        bool measure_afresh, problem **p, candidate_list *list) {
    kiln_plan_options options = {0};
    if (theirs) TRY(read_sized(&options, sizeof options, theirs, theirs->size, "options"));
    TRY(problem_create(device, description, &options, p));
    TRY(candidates_propose(*p, options.choice, list));
    if (problem_is_empty(*p)) return KILN_OK;
    if (device->kind == DEVICE_GPU && !device->gpu.can_compile) TRY(keep_compiled(*p, list));
    if (options.effort == KILN_SHORTLIST) candidates_shortlist(*p, list);

    bool afresh = options.effort == KILN_MEASURE && measure_afresh;
    if (!afresh && (tuning_apply(*p, list) || options.effort != KILN_MEASURE || list->count == 1)) return KILN_OK;
    TRY(candidates_measure(*p, &options, list));
    if (!options.choice) tuning_record(*p, &list->items[0].choice);
    return KILN_OK;
}

/* Whether a device has room for a kernel may only show once that is compiled. */
static kiln_status build_best(const problem *p, const candidate_list *list, kiln_plan **plan) {
    kiln_status status = KILN_UNSUPPORTED;
    for (int i = 0; i < list->count && status == KILN_UNSUPPORTED; i++) status = plan_build(p, &list->items[i], plan);
    return status;
}

static void log_plan(const kiln_plan *plan) {
    text described = {0};
    problem_describe(plan->problem, &described);
    log_line("planned %s for %s", plan->candidate.choice.text, described.failed ? "a problem" : described.chars);
    text_free(&described);
}

kiln_status kiln_plan_create(kiln_device *device, const void *description, const kiln_plan_options *options,
                             kiln_plan **plan) {
    if (!plan) return bad_argument("kiln_plan_create: the place for the plan is NULL");
    *plan = NULL;
    problem *p = NULL;
    candidate_list list = {0};
    kiln_status status = rank(device, description, options, false, &p, &list);
    if (!status) status = build_best(p, &list, plan);
    if (!status) log_plan(*plan);
    free(list.items);
    free(p);
    return status;
}

kiln_status kiln_find(kiln_device *device, const void *description, const kiln_plan_options *options,
                      kiln_choice *choices, size_t capacity, size_t *count) {
    if (!choices || !count) return bad_argument("kiln_find: %s is NULL", choices ? "count" : "choices");
    if (!capacity) return bad_argument("kiln_find: capacity is 0, and must be at least 1");
    problem *p = NULL;
    candidate_list list = {0};
    kiln_status status = rank(device, description, options, true, &p, &list);
    *count = status ? 0 : capacity < (size_t)list.count ? capacity : (size_t)list.count;
    for (size_t i = 0; i < *count; i++) choices[i] = list.items[i].choice;
    free(list.items);
    free(p);
    return status;
}
