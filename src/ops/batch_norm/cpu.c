/* Batch normalisation on a CPU. The kernel is in cpu.isa.c. */
#include "blocks/cpu/isa.h"
#include "ops/batch_norm/batch_norm.h"

ISA_DECLARE(batch_norm_kernel, batch_norm_vectors);

static void propose(const problem *p, proposals *out) { offer(out, NULL, 0, 1.5 * walk_cpu_seconds(p), 0, "%s", ""); }

static kiln_status run(const kiln_plan *plan, const call *c) {
    ISA_PICK(plan->problem->device, batch_norm_vectors)(as_batch_norm(plan->problem), c);
    return KILN_OK;
}

const solver batch_norm_cpu = {
    .name = "batch_norm.cpu", .family = &batch_norm_family, .kind = DEVICE_CPU, .propose = propose, .run = run};
