/* Dropout on a CPU. The kernel is in cpu.isa.c. */
#include "blocks/cpu/isa.h"
#include "ops/dropout/dropout.h"

ISA_DECLARE(dropout_kernel, dropout_vectors);

static kiln_status run(const kiln_plan *plan, const call *c) {
    ISA_PICK(plan->problem->device, dropout_vectors)(as_dropout(plan->problem), c);
    return KILN_OK;
}

const solver dropout_cpu = {
    .name = "dropout.cpu", .family = &dropout_family, .kind = DEVICE_CPU, .propose = walk_cpu_propose, .run = run};
