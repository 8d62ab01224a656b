#include "run.h"

#include "command.h"
#include <assert.h>
#include <string.h>

enum { GPU_ALIGNMENT = 16, MOST_ARGS_BYTES = 256 };

/* What every family's native arguments start with. */
typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
} args_head;

uintptr_t join_addresses(const void *const *pointers, size_t count) {
    uintptr_t joined = 0;
    for (size_t i = 0; i < count; i++) joined |= (uintptr_t)pointers[i];
    return joined;
}

/* A limit is part of a tuning record's key. One that does not bind is left out, so that `kiln tune` and every ample
 * workspace share one record. */
static bool is_ample(const context *h, const void *problem, const cache_key *key) {
    kiln_plan_options options = {.size = sizeof options, .flags = key->flags};
    kiln_choice best;
    size_t count;
    return key->workspace_limit && !*key->choice && !kiln_find(h->device, problem, &options, &best, 1, &count) &&
           best.workspace_bytes <= key->workspace_limit;
}

static kiln_status make_plan(const context *h, const void *problem, const cache_key *key, kiln_plan **plan) {
    kiln_plan_options options = {.size = sizeof options,
                                 .flags = key->flags | KILN_LIMIT_WORKSPACE,
                                 .workspace_limit = key->workspace_limit,
                                 .choice = *key->choice ? key->choice : NULL};
    if (is_ample(h, problem, key)) {
        kiln_status status =
            kiln_plan_create(h->device, problem, &(kiln_plan_options){sizeof options, .flags = key->flags}, plan);
        if (status || kiln_plan_workspace(*plan) <= key->workspace_limit) return status;
        kiln_plan_destroy(*plan); /* the best did not build, and the next needs more */
    }
    kiln_status status = kiln_plan_create(h->device, problem, &options, plan);
    if (status != KILN_UNSUPPORTED || !options.choice) return status;
    /* The choice came from another device or another kiln, or needs aligned tensors. */
    options.choice = NULL;
    return kiln_plan_create(h->device, problem, &options, plan);
}

/* The caller releases what it gets. */
static miopenStatus_t get_plan(context *h, const job *j, uint64_t workspace_bytes, const cache_value **out) {
    cache_key key = {.flags = j->flags, .workspace_limit = workspace_bytes};
    if (h->is_gpu && j->addresses % GPU_ALIGNMENT) key.flags |= KILN_UNALIGNED;
    if (j->preferred && j->preferred->workspace_bytes <= workspace_bytes) {
        /* With the choice's own need as the limit, one plan serves every workspace that is large enough. */
        key.workspace_limit = j->preferred->workspace_bytes;
        memcpy(key.choice, j->preferred->text, strnlen(j->preferred->text, sizeof key.choice - 1));
    }
    *out = cache_get(h->cache, j->problem, &key);
    if (*out) return miopenStatusSuccess;
    cache_value made = {0};
    TRY(from_kiln(make_plan(h, j->problem, &key, &made.plan)));
    *out = cache_put(h->cache, j->problem, &key, &made);
    return *out ? miopenStatusSuccess : failure(miopenStatusUnknownError, "out of host memory for a plan");
}

void job_begin(context *h) {
    if (h->profiling && !h->open_calls++) h->kernel_milliseconds = 0;
}

miopenStatus_t job_end(context *h, miopenStatus_t status) {
    if (h->profiling) h->open_calls--;
    return status;
}

static kiln_status execute(context *h, const kiln_plan *plan, const void *args) {
    if (!h->profiling) return kiln_execute(plan, args, h->stream);
    double seconds = 0;
    kiln_status status = kiln_event_record(h->device, h->start, h->stream);
    if (!status) status = kiln_execute(plan, args, h->stream);
    if (!status) status = kiln_event_record(h->device, h->stop, h->stream);
    if (!status) status = kiln_event_seconds(h->device, h->start, h->stop, &seconds);
    if (!status) h->kernel_milliseconds = (h->open_calls ? h->kernel_milliseconds : 0) + (float)(seconds * 1e3);
    return status;
}

/* Gives false, with nothing queued, if the handle has no scratch to lend. */
static bool execute_on_scratch(context *h, const kiln_plan *plan, const void *args, kiln_status *status) {
    union {
        args_head head;
        char bytes[MOST_ARGS_BYTES];
    } copy;
    memcpy(&copy.head, args, sizeof copy.head);
    assert(copy.head.size <= sizeof copy);
    memcpy(&copy, args, copy.head.size);
    copy.head.workspace = scratch_take(h->scratch, h->device, h->stream);
    copy.head.workspace_bytes = SCRATCH_BYTES;
    if (!copy.head.workspace) return false;
    *status = execute(h, plan, &copy);
    scratch_give_back(h->scratch);
    return true;
}

miopenStatus_t job_run(context *h, const job *j, const void *args) {
    args_head head;
    memcpy(&head, args, sizeof head);
    uint64_t given = head.workspace ? head.workspace_bytes : 0;
    bool borrows = j->borrows && !given;
    const cache_value *held;
    TRY(get_plan(h, j, borrows ? SCRATCH_BYTES : given, &held));
    if (h->logs_commands) command_log(j, args); /* only now is the problem known to be sound */
    kiln_status status;
    if (!borrows || !kiln_plan_workspace(held->plan)) status = execute(h, held->plan, args);
    else if (!execute_on_scratch(h, held->plan, args, &status)) {
        cache_release(held);
        TRY(get_plan(h, j, 0, &held));
        status = execute(h, held->plan, args);
    }
    miopenStatus_t result = from_kiln(status);
    cache_release(held);
    return result;
}

miopenStatus_t job_prepare(context *h, const job *j, uint64_t workspace_bytes) {
    const cache_value *held;
    TRY(get_plan(h, j, j->borrows && !workspace_bytes ? SCRATCH_BYTES : workspace_bytes, &held));
    cache_release(held);
    return miopenStatusSuccess;
}
