/* Reductions on a CPU. The kernel is in cpu.isa.c. */
#include "blocks/cpu/isa.h"
#include "ops/reduce/reduce.h"

ISA_DECLARE(reduce_kernel, reduce_vectors);

static kiln_status run(const kiln_plan *plan, const call *c) {
    ISA_PICK(plan->problem->device, reduce_vectors)(as_reduce(plan->problem), c);
    return KILN_OK;
}

const solver reduce_cpu = {
    .name = "reduce.cpu", .family = &reduce_family, .kind = DEVICE_CPU, .propose = walk_cpu_propose, .run = run};
