/* Gathering the solvers' proposals. */
#include "core/planner.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct proposals {
    const problem *problem;
    const char *choice;
    const solver *solver; /* the one being asked */
    int tier;
    candidate_list list;
    int capacity;
    bool failed;
    u64 least_over_limit; /* the smallest workspace among the candidates dropped for it */
    text reasons;
};

/* A choice matches a candidate's whole text, or its solver's name. */
static bool matches(const char *choice, const candidate *c) {
    return !choice || !strcmp(choice, c->choice.text) || !strcmp(choice, c->solver->name);
}

void offer(proposals *out, const void *config, size_t config_size, double seconds, size_t workspace, const char *format,
           ...) {
    /* Callers may bring a workspace at any address, so there is room to align it. */
    candidate c = {.solver = out->solver,
                   .tier = out->tier,
                   .choice = {.seconds = seconds, .workspace_bytes = workspace ? workspace + WORKSPACE_ALIGNMENT : 0}};
    assert(config_size <= sizeof c.config);
    if (config_size) memcpy(c.config, config, config_size);
    size_t at = (size_t)snprintf(c.choice.text, sizeof c.choice.text, "%s ", c.solver->name);
    va_list values;
    va_start(values, format);
    if (!vsnprintf(c.choice.text + at, sizeof c.choice.text - at, format, values)) c.choice.text[at - 1] = 0;
    va_end(values);

    if (!matches(out->choice, &c)) return;
    if (c.choice.workspace_bytes > out->problem->workspace_limit) {
        if (c.choice.workspace_bytes < out->least_over_limit) out->least_over_limit = c.choice.workspace_bytes;
        return;
    }
    if (out->list.count == out->capacity) {
        candidate *items = realloc(out->list.items, (size_t)(2 * out->capacity + 16) * sizeof *items);
        out->failed |= !items;
        if (!items) return;
        out->list.items = items;
        out->capacity = 2 * out->capacity + 16;
    }
    out->list.items[out->list.count++] = c;
}

void offer_in_tier(proposals *out, int tier) { out->tier = tier; }

void decline(proposals *out, const char *reason) { text_printf(&out->reasons, "; %s: %s", out->solver->name, reason); }

/* ---- The two solvers that every family has ---- */

static void propose_as_is(const problem *p, proposals *out) {
    (void)p;
    offer(out, NULL, 0, 0, 0, "%s", "");
}

static kiln_status run_nothing(const kiln_plan *plan, const call *c) {
    (void)plan, (void)c;
    return KILN_OK;
}

typedef struct {
    sink sink;
    const problem *problem;
    const call *call;
} storing_sink;

static void store_result(sink *s, int index, i64 offset, double value) {
    const storing_sink *to = (const storing_sink *)s;
    number_store(to->problem->operands[index].tensor.type, to->call->data[index], offset, value);
}

static kiln_status run_reference(const kiln_plan *plan, const call *c) {
    storing_sink out = {{.step = 1, .put = store_result}, plan->problem, c};
    return plan->problem->family->reference(plan->problem, c, &out.sink);
}

static const solver nothing = {.name = "nothing", .propose = propose_as_is, .run = run_nothing};
static const solver reference = {.name = "reference", .propose = propose_as_is, .run = run_reference};

/* ---- Asking around ---- */

static void ask(const solver *s, proposals *out) {
    out->solver = s, out->tier = 0;
    s->propose(out->problem, out);
}

static kiln_status ask_all(const problem *p, proposals *out) {
    if (problem_is_empty(p)) {
        out->choice = NULL;
        ask(&nothing, out);
        return KILN_OK;
    }
    if (out->choice && !strcmp(out->choice, reference.name)) {
        if (p->device->kind != DEVICE_CPU)
            return failure(KILN_UNSUPPORTED, "the reference solver runs on the CPU, not on %s", p->device->name);
        ask(&reference, out);
        return KILN_OK;
    }
    for (int i = 0; i < p->operand_count; i++)
        if (p->operands[i].tensor.type == KILN_F64)
            return failure(KILN_UNSUPPORTED, "%s: %s is f64, which only the choice \"reference\" takes",
                           p->family->name, p->operands[i].name);
    for (const solver *const *s = solvers; *s; s++)
        if ((*s)->family == p->family && (*s)->kind == p->device->kind) ask(*s, out);
    return KILN_OK;
}

static kiln_status explain_none(const problem *p, const proposals *out) {
    const char *name = p->family->name, *reasons = out->reasons.chars ? out->reasons.chars : "";
    if (out->least_over_limit != UINT64_MAX)
        return failure(KILN_UNSUPPORTED, "%s: %s needs %" PRIu64 " bytes of workspace, and the limit is %" PRIu64, name,
                       out->choice ? out->choice : "the leanest solver", out->least_over_limit, p->workspace_limit);
    if (out->choice)
        return failure(KILN_UNSUPPORTED, "%s: the choice \"%s\" is not on offer for this problem on %s%s", name,
                       out->choice, p->device->name, reasons);
    return failure(KILN_UNSUPPORTED, "%s: no solver on %s takes this problem%s", name, p->device->name, reasons);
}

/* The solver of a text that has settings, such as "conv.igemm tile=64x64x32", or NULL. */
static const solver *solver_of(const problem *p, const char *choice) {
    size_t length = choice && strchr(choice, '=') ? strcspn(choice, " ") : 0;
    for (const solver *const *s = solvers; length && *s; s++)
        if ((*s)->family == p->family && !strncmp((*s)->name, choice, length) && !(*s)->name[length]) return *s;
    return NULL;
}

static bool matched_none(const proposals *out) { return !out->list.count && out->least_over_limit == UINT64_MAX; }

/* A saved choice outlives the tilings of the version that made it. Its solver stands in, or else any. */
static kiln_status ask_for_stand_ins(const problem *p, proposals *out) {
    const solver *named = solver_of(p, out->choice);
    if (!named || !matched_none(out)) return KILN_OK;
    log_line("%s is not on offer, so the nearest stands in", out->choice);
    out->choice = named->name;
    TRY(ask_all(p, out));
    out->choice = NULL;
    return out->list.count ? KILN_OK : ask_all(p, out);
}

/* If none fits beside the tensors, all stay: the plan may be meant for another machine. */
static void keep_those_that_fit(const problem *p, candidate_list *list) {
    double room = (double)p->device->memory_bytes - problem_bytes(p);
    int kept = 0;
    for (int i = 0; i < list->count; i++)
        if ((double)list->items[i].choice.workspace_bytes <= room) list->items[kept++] = list->items[i];
    if (kept) list->count = kept;
}

/* Estimates below that of the lowest tier's best are raised to just above it, in their order. */
static void put_lowest_tier_first(candidate_list *list) {
    const candidate *best = list->items;
    for (const candidate *c = best; c < list->items + list->count; c++)
        if (c->tier < best->tier || (c->tier == best->tier && c->choice.seconds < best->choice.seconds)) best = c;
    for (candidate *c = list->items; c < list->items + list->count; c++)
        if (c->tier > best->tier && c->choice.seconds <= best->choice.seconds)
            c->choice.seconds = best->choice.seconds + c->choice.seconds / 1000;
}

kiln_status candidates_propose(const problem *p, const char *choice, candidate_list *list) {
    proposals out = {.problem = p, .choice = choice, .least_over_limit = UINT64_MAX};
    kiln_status status = ask_all(p, &out);
    if (!status) status = ask_for_stand_ins(p, &out);
    if (!status && out.failed) status = out_of_memory("the candidates");
    if (!status && !out.list.count) status = explain_none(p, &out);
    text_free(&out.reasons);
    if (status) {
        free(out.list.items);
        return status;
    }
    *list = out.list;
    keep_those_that_fit(p, list);
    put_lowest_tier_first(list);
    candidates_sort(list);
    return KILN_OK;
}

static int by_time(const void *a, const void *b) {
    const kiln_choice *x = &((const candidate *)a)->choice, *y = &((const candidate *)b)->choice;
    return x->seconds < y->seconds ? -1 : x->seconds > y->seconds ? 1 : strcmp(x->text, y->text);
}

void candidates_sort(candidate_list *list) { qsort(list->items, (size_t)list->count, sizeof(candidate), by_time); }
