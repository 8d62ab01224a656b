/* Tensor arithmetic on a CPU. The kernel is in cpu.isa.c. */
#include "blocks/cpu/isa.h"
#include "ops/arithmetic/arithmetic.h"

ISA_DECLARE(arithmetic_kernel, arithmetic_vectors);

static kiln_status run(const kiln_plan *plan, const call *c) {
    ISA_PICK(plan->problem->device, arithmetic_vectors)(as_arithmetic(plan->problem), c);
    return KILN_OK;
}

const solver arithmetic_cpu = {.name = "arithmetic.cpu",
                               .family = &arithmetic_family,
                               .kind = DEVICE_CPU,
                               .propose = walk_cpu_propose,
                               .run = run};
