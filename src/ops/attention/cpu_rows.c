/* The solvers of gqa_softmax and the merge on a CPU: runs of rows, shared out among the threads. */
#include "ops/attention/cpu_rows.h"

#include "blocks/cpu/tasks.h"
#include "blocks/walk.h"
#include "ops/attention/merge.h"
#include "ops/attention/softmax.h"

enum { ELEMENTS_FOR_A_TASK = 1 << 15 };

static void propose(const problem *p, proposals *out) { offer(out, NULL, 0, walk_cpu_seconds(p), 0, "%s", ""); }

static void share_rows(rows_kernel *make, const problem *p, const call *c, i64 rows, i64 row_elements) {
    i64 run = ceil_div(ELEMENTS_FOR_A_TASK, max_of(row_elements, 1));
#pragma omp parallel for schedule(guided) num_threads(threads_up_to(p->threads)) if (rows > run)
    for (i64 first = 0; first < rows; first += run) make(p, c, first, min_of(first + run, rows));
}

static kiln_status run_softmax(const kiln_plan *plan, const call *c) {
    const gqa_softmax_problem *p = as_gqa_softmax(plan->problem);
    share_rows(ISA_PICK(p->base.device, gqa_softmax_rows), &p->base, c, p->batch * p->heads * p->rule.queries,
               p->rule.keys);
    return KILN_OK;
}

static kiln_status run_merge(const kiln_plan *plan, const call *c) {
    const merge_problem *p = as_merge(plan->problem);
    share_rows(ISA_PICK(p->base.device, merge_rows), &p->base, c, p->batch * p->heads * p->queries,
               p->parts * p->value_size);
    return KILN_OK;
}

const solver gqa_softmax_cpu = {.name = "gqa_softmax.cpu",
                                .family = &gqa_softmax_family,
                                .kind = DEVICE_CPU,
                                .propose = propose,
                                .run = run_softmax};
const solver merge_cpu = {
    .name = "merge.cpu", .family = &merge_family, .kind = DEVICE_CPU, .propose = propose, .run = run_merge};
