/* Softmax on a CPU. The kernel is in cpu.isa.c. */
#include "blocks/cpu/isa.h"
#include "ops/softmax/softmax.h"

ISA_DECLARE(softmax_kernel, softmax_vectors);

static kiln_status run(const kiln_plan *plan, const call *c) {
    ISA_PICK(plan->problem->device, softmax_vectors)(as_softmax(plan->problem), c);
    return KILN_OK;
}

const solver softmax_cpu = {
    .name = "softmax.cpu", .family = &softmax_family, .kind = DEVICE_CPU, .propose = walk_cpu_propose, .run = run};
