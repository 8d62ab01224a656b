/* Activations on a CPU. The kernel is in cpu.isa.c. */
#include "blocks/cpu/isa.h"
#include "ops/activation/activation.h"

ISA_DECLARE(activation_kernel, activation_map);

static kiln_status run(const kiln_plan *plan, const call *c) {
    ISA_PICK(plan->problem->device, activation_map)(as_activation(plan->problem), c);
    return KILN_OK;
}

const solver activation_cpu = {.name = "activation.cpu",
                               .family = &activation_family,
                               .kind = DEVICE_CPU,
                               .propose = walk_cpu_propose,
                               .run = run};
