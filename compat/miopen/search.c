#include "search.h"

#include <string.h>

/* Choices further down the estimate's list have no chance, and would only inflate the caller's workspace. */
enum { CONTENDERS = 16 };

static kiln_status list(const context *h, const job *j, const kiln_plan_options *options, choices *out) {
    return kiln_find(h->device, j->problem, options, out->items, MOST_CHOICES, &out->count);
}

static kiln_status list_winner(const context *h, const job *j, kiln_plan_options options, choices *out) {
    kiln_plan *winner;
    kiln_status status = kiln_plan_create(h->device, j->problem, &options, &winner);
    if (status) return status;
    options.effort = KILN_ESTIMATE;
    options.choice = kiln_plan_describe(winner);
    status = list(h, j, &options, out);
    kiln_plan_destroy(winner);
    return status;
}

miopenStatus_t search_workspace(context *h, const job *j, size_t *bytes) {
    choices all;
    kiln_status status = list(h, j, &(kiln_plan_options){.size = sizeof(kiln_plan_options), .flags = j->flags}, &all);
    /* With no compiler, a copied cache lacks the passes that the program sizes but never runs. Running one says so. */
    if (status == KILN_COMPILE_FAILED) all.count = 0;
    else TRY(from_kiln(status));
    *bytes = 0;
    for (size_t i = 0; i < all.count && i < CONTENDERS; i++)
        if (all.items[i].workspace_bytes > *bytes) *bytes = all.items[i].workspace_bytes;
    return miopenStatusSuccess;
}

static kiln_status list_with(const context *h, const job *j, search_effort effort, kiln_plan_options options,
                             choices *out) {
    if (effort != SEARCH_ESTIMATE) {
        options.effort = KILN_MEASURE;
        /* Queued work would disturb the times, and may still use memory that the caller's allocator hands out. */
        kiln_status status = kiln_synchronize(h->device, h->stream);
        if (!status) status = effort == SEARCH_ONCE ? list_winner(h, j, options, out) : list(h, j, &options, out);
        /* Measuring needs a second copy of the tensors. A device too full for that still gets an answer. */
        if (status != KILN_OUT_OF_MEMORY) return status;
        options.effort = KILN_ESTIMATE;
    }
    return list(h, j, &options, out);
}

miopenStatus_t search(context *h, const job *j, search_effort effort, uint64_t workspace_limit, choices *out) {
    size_t enough;
    TRY(search_workspace(h, j, &enough));
    /* A limit is part of a tuning record's key. One that binds no contender is left out, so that every ample workspace
     * and the native API share one record. */
    kiln_plan_options options = {.size = sizeof options,
                                 .flags = j->flags,
                                 .allocate = h->allocator,
                                 .release = h->deallocator,
                                 .allocator_context = h->allocator_context};
    if (workspace_limit < enough) {
        options.flags |= KILN_LIMIT_WORKSPACE;
        options.workspace_limit = workspace_limit;
    }
    TRY(from_kiln(list_with(h, j, effort, options, out)));
    size_t kept = 1;
    for (size_t i = 1; i < out->count; i++)
        if (out->items[i].workspace_bytes <= workspace_limit) out->items[kept++] = out->items[i];
    out->count = kept;
    return miopenStatusSuccess;
}

void choices_keep_first(choices *list, uint64_t (*group_of)(const kiln_choice *)) {
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        size_t earlier = 0;
        while (earlier < kept && group_of(&list->items[earlier]) != group_of(&list->items[i])) earlier++;
        if (earlier == kept) list->items[kept++] = list->items[i];
    }
    list->count = kept;
}

size_t choice_solver_length(const kiln_choice *choice) { return strcspn(choice->text, " "); }

uint32_t choice_solver_hash(const kiln_choice *choice) {
    uint32_t hash = 2166136261; /* FNV-1a */
    for (size_t i = 0, length = choice_solver_length(choice); i < length; i++)
        hash = (hash ^ (uint8_t)choice->text[i]) * 16777619;
    return hash;
}

static cache_key key_of(const job *j, uint64_t number) { return (cache_key){.label = number + 1, .flags = j->flags}; }

void choice_remember(context *h, const job *j, uint64_t number, const kiln_choice *choice) {
    cache_key key = key_of(j, number);
    cache_release(cache_put(h->cache, j->problem, &key, &(cache_value){.choice = *choice}));
}

bool choice_recall(context *h, const job *j, uint64_t number, kiln_choice *choice) {
    cache_key key = key_of(j, number);
    const cache_value *held = cache_get(h->cache, j->problem, &key);
    if (!held) return false;
    *choice = held->choice;
    cache_release(held);
    return true;
}
