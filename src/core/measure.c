/* The measuring planner: time the plausible candidates on kiln's own buffers. */
#include "core/trial.h"

/* Cost models are trusted to within this factor, so a candidate estimated far slower is never built or run. */
enum { PLAUSIBLE_FACTOR = 3, MOST_MEASURED = 12 };

/* On a GPU such a problem takes the time of a launch whatever its tiling, which no second compile would repay. */
static bool is_slight(const problem *p, double estimate) {
    static const double SLIGHT_WORK = 0.5e-6, ONE_LAUNCH = 10e-6;
    const kiln_device *d = p->device;
    return d->kind == DEVICE_GPU && estimate < ONE_LAUNCH &&
           p->flops / d->gpu.vector_flops + problem_bytes(p) / d->gpu.memory_rate < SLIGHT_WORK;
}

void candidates_shortlist(const problem *p, candidate_list *list) {
    int count = 0, most = is_slight(p, list->items[0].choice.seconds) ? 1 : MOST_MEASURED;
    double slowest = PLAUSIBLE_FACTOR * list->items[0].choice.seconds;
    while (count < list->count && count < most && list->items[count].choice.seconds <= slowest) count++;
    list->count = count;
}

kiln_status candidates_measure(const problem *p, const kiln_plan_options *options, candidate_list *list) {
    candidates_shortlist(p, list);
    int count = list->count;
    i64 workspace = 0;
    for (int i = 0; i < count; i++) workspace = max_of(workspace, (i64)list->items[i].choice.workspace_bytes);

    kiln_plan *plans[MOST_MEASURED];
    TRY(plans_build(p, list->items, count, plans));
    trial t;
    kiln_status status = trial_open(&t, p, options, (size_t)workspace, 0, false);
    for (int i = 0; !status && i < count; i++) {
        kiln_choice *choice = &list->items[i].choice;
        double estimate = choice->seconds;
        status = trial_time(&t, plans[i], &choice->seconds);
        log_line("measured %.1f us (estimated %.1f): %s", choice->seconds * 1e6, estimate * 1e6, choice->text);
    }
    trial_close(&t);
    plans_destroy(plans, count);
    candidates_sort(list);
    return status;
}
