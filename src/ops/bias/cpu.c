/* Bias on a CPU. The kernel is in cpu.isa.c. */
#include "blocks/cpu/isa.h"
#include "ops/bias/bias.h"

ISA_DECLARE(bias_kernel, bias_vectors);

static kiln_status run(const kiln_plan *plan, const call *c) {
    ISA_PICK(plan->problem->device, bias_vectors)(as_bias(plan->problem), c);
    return KILN_OK;
}

const solver bias_cpu = {
    .name = "bias.cpu", .family = &bias_family, .kind = DEVICE_CPU, .propose = walk_cpu_propose, .run = run};
