/* The measuring planner: time the plausible candidates on kiln's own buffers. */
#include "core/trial.h"

/* Cost models are trusted to within this factor, so a candidate estimated far slower is never built or run. */
enum { PLAUSIBLE_FACTOR = 3, MOST_MEASURED = 12 };

void candidates_shortlist(candidate_list *list) {
    int count = 0;
    double slowest = PLAUSIBLE_FACTOR * list->items[0].choice.seconds;
    while (count < list->count && count < MOST_MEASURED && list->items[count].choice.seconds <= slowest) count++;
    list->count = count;
}

kiln_status candidates_measure(const problem *p, const kiln_plan_options *options, candidate_list *list) {
    candidates_shortlist(list);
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
