/* Every solver and tiling against the reference, on seeded random problems. */
#include "core/verify.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { TALLY_SLOTS = 1024, MAX_SOLVERS = 256, BATCH = 48 /* problems whose kernels are compiled together */ };

typedef struct {
    kiln_device *device;
    kiln_selftest_options options;
    int tally[TALLY_SLOTS];   /* how often each candidate was checked, by a hash of its solver and first setting */
    int reached[MAX_SOLVERS]; /* and each solver, by its place in the list */
    const family *family;     /* the one being checked */
    u64 started, problems;    /* in all families */
    int checks, failures;
    char first_failure[ERROR_BYTES];
} selftest;

static int *tally_of(selftest *s, const candidate *c) {
    u64 hash = 0;
    int spaces = 0;
    for (const char *at = c->choice.text; *at && (spaces += *at == ' ') < 2; at++) hash = mix_bits(hash + (u8)*at);
    return &s->tally[hash % TALLY_SLOTS];
}

static int *reached_of(selftest *s, const solver *wanted) {
    int at = 0;
    while (solvers[at] && solvers[at] != wanted) at++;
    return &s->reached[at];
}

/* Moves the candidates to check to the front: those of the least checked solver, and then the least checked ones. */
static int pick(selftest *s, candidate_list *list) {
    int count =
        s->options.candidates && s->options.candidates < (u64)list->count ? (int)s->options.candidates : list->count;
    for (int i = 0; i < count; i++) {
        candidate *best = &list->items[i];
        for (candidate *c = best + 1; c < list->items + list->count; c++) {
            int by_solver = *reached_of(s, c->solver) - *reached_of(s, best->solver);
            if (by_solver < 0 || (!by_solver && *tally_of(s, c) < *tally_of(s, best))) best = c;
        }
        candidate chosen = *best;
        *best = list->items[i];
        list->items[i] = chosen;
        ++*tally_of(s, &chosen);
        ++*reached_of(s, chosen.solver);
    }
    return count;
}

static void observe(selftest *s, kiln_selftest_event event, kiln_status status) {
    event.size = sizeof event;
    event.family = s->family->name;
    event.progress = (double)s->started / (double)s->problems;
    event.failure = status ? kiln_last_error() : NULL;
    s->checks += event.problem != NULL;
    if (status && !s->failures++)
        snprintf(s->first_failure, sizeof s->first_failure, "%.800s (%s, seed %" PRIu64 ": %.800s)", event.failure,
                 event.choice, event.seed, event.problem);
    if (s->options.observe) s->options.observe(&event, s->options.context);
}

static kiln_status check_candidates(selftest *s, const problem *p, const candidate *candidates, int count,
                                    kiln_selftest_event event) {
    kiln_plan **plans = calloc((size_t)count, sizeof(kiln_plan *));
    if (!plans) return out_of_memory("the plans");
    kiln_status status = plans_build(p, candidates, count, plans);
    if (status) {
        free(plans);
        return status;
    }
    i64 workspace = 0;
    for (int i = 0; i < count; i++) workspace = max_of(workspace, (i64)kiln_plan_workspace(plans[i]));
    verifier v;
    status = verifier_open(&v, p, (size_t)workspace, event.seed);
    for (int i = 0; !status && i < count; i++) {
        kiln_report report;
        kiln_status verdict = verifier_check(&v, plans[i], &report);
        event.choice = candidates[i].choice.text, event.error = report.error, event.bound = report.bound;
        observe(s, event, verdict);
    }
    verifier_close(&v);
    plans_destroy(plans, count);
    free(plans);
    return status;
}

kiln_status problem_sample(kiln_device *device, const family *f, u64 seed, problem **out) {
    _Alignas(8) char description[MAX_DESCRIPTION_BYTES] = {0};
    rng r = {mix_bits(~seed)};
    f->sample(&r, description);
    kiln_plan_options options = {0};
    if (random_one_in(&r, 8)) options.flags |= KILN_UNALIGNED;
    if (random_one_in(&r, 8) && !f->needs_workspace) options.flags |= KILN_LIMIT_WORKSPACE;
    if (random_one_in(&r, 8)) options.flags |= KILN_ALLOW_TF32;
    if (random_one_in(&r, 4)) options.flags |= KILN_ALLOW_ANY_ORDER;
    TRY(problem_create(device, description, &options, out));
    if ((*out)->weights >= 0 && random_one_in(&r, 4)) (*out)->flags |= KILN_PACKED_WEIGHTS;
    return KILN_OK;
}

/* Compiling takes most of the time on a GPU, and one problem has too few kernels to keep every core busy. This draws
 * the next problems on a copy of the tallies, and leaves their kernels in the device. Failures show again later. */
static void compile_ahead(selftest ahead, u64 first_seed, int count) {
    problem *problems[BATCH] = {0};
    candidate_list lists[BATCH] = {0};
    int picked[BATCH] = {0}, most = 0;
    for (int i = 0; i < count; i++) {
        if (problem_sample(ahead.device, ahead.family, first_seed + (u64)i, &problems[i])) continue;
        if (!candidates_propose(problems[i], NULL, &lists[i])) picked[i] = pick(&ahead, &lists[i]);
        most = (int)max_of(most, picked[i]);
    }
#pragma omp parallel for schedule(dynamic)
    for (int job = 0; job < most * count; job++) {
        kiln_plan *plan = NULL;
        if (job / count < picked[job % count])
            plan_build(problems[job % count], &lists[job % count].items[job / count], &plan);
        kiln_plan_destroy(plan);
    }
    for (int i = 0; i < count; i++) free(lists[i].items), free(problems[i]);
}

static void check_problem(selftest *s, const family *f, u64 seed) {
    problem *p = NULL;
    candidate_list list = {0};
    text name = {0};
    kiln_status status = problem_sample(s->device, f, seed, &p);
    if (!status) problem_describe(p, &name);
    kiln_selftest_event event = {.problem = name.chars ? name.chars : f->name, .choice = "planning", .seed = seed};
    if (!status) status = candidates_propose(p, NULL, &list);
    if (!status) status = check_candidates(s, p, list.items, pick(s, &list), event);
    if (status) observe(s, event, status);
    text_free(&name);
    free(list.items);
    free(p);
}

/* How many problems the options ask of a family: 0 if they name another. */
static u64 problems_of(const selftest *s, const family *f) {
    if (s->options.family && strcmp(s->options.family, f->name) != 0) return 0;
    return s->options.problems ? s->options.problems : (u64)f->selftest_problems;
}

static kiln_status refuse_family(const char *name) {
    text known = {0};
    for (const family *const *f = families; *f; f++) text_printf(&known, " %s", (*f)->name);
    set_last_error("there is no family \"%.100s\"; the families are:%s", name, known.chars ? known.chars : "");
    text_free(&known);
    return KILN_BAD_ARGUMENT;
}

static bool can_be_reached(const solver *s, const kiln_device *device) {
    return s->kind == device->kind && s->needs <= device->cpu.dots && !s->only_huge &&
           (!s->capability || s->capability == device->gpu.capability);
}

static void check_family(selftest *s, const family *f) {
    s->family = f;
    for (u64 i = 0; i < problems_of(s, f); i++) {
        if (s->device->kind == DEVICE_GPU && i % BATCH == 0)
            compile_ahead(*s, s->options.seed + i, (int)min_of(BATCH, (i64)(problems_of(s, f) - i)));
        s->started++;
        check_problem(s, f, s->options.seed + i);
    }
    /* Some solvers are only for GPUs with NVIDIA's matrix unit. */
    bool takes_all = s->device->kind != DEVICE_GPU || s->device->gpu.matrix_unit == MATRIX_MMA;
    for (int i = 0; takes_all && solvers[i]; i++)
        if (solvers[i]->family == f && can_be_reached(solvers[i], s->device) && !s->reached[i])
            observe(s, (kiln_selftest_event){.choice = solvers[i]->name}, KILN_OK);
}

kiln_status kiln_selftest(kiln_device *device, const kiln_selftest_options *options) {
    if (!device) return bad_argument("kiln_selftest: the device is NULL");
    selftest s = {.device = device};
    if (options) TRY(read_sized(&s.options, sizeof s.options, options, options->size, "kiln_selftest"));
    for (const family *const *f = families; *f; f++) s.problems += problems_of(&s, *f);
    if (!s.problems) return refuse_family(s.options.family);
    for (const family *const *f = families; *f; f++)
        if (problems_of(&s, *f)) check_family(&s, *f);
    if (!s.failures) return KILN_OK;
    return failure(KILN_WRONG_RESULT, "%d of %d checks failed; the first: %s", s.failures, s.checks, s.first_failure);
}
