/* Pooling on a CPU. The kernel is in cpu.isa.c. */
#include "blocks/cpu/isa.h"
#include "blocks/walk.h"
#include "ops/pooling/pooling.h"

ISA_DECLARE(pooling_kernel, pooling_vectors);

static void propose(const problem *p, proposals *out) {
    offer(out, NULL, 0, walk_cpu_seconds(p) + p->flops / 1e10 / p->threads, 0, "%s", "");
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    ISA_PICK(plan->problem->device, pooling_vectors)(as_pooling(plan->problem), c);
    return KILN_OK;
}

const solver pooling_cpu = {
    .name = "pooling.cpu", .family = &pooling_family, .kind = DEVICE_CPU, .propose = propose, .run = run};
