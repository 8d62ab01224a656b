/* Local response normalisation on a CPU. The kernel is in cpu.isa.c. */
#include "blocks/cpu/isa.h"
#include "ops/lrn/lrn.h"

ISA_DECLARE(lrn_kernel, lrn_vectors);

static void propose(const problem *p, proposals *out) { offer(out, NULL, 0, 2 * walk_cpu_seconds(p), 0, "%s", ""); }

static kiln_status run(const kiln_plan *plan, const call *c) {
    ISA_PICK(plan->problem->device, lrn_vectors)(as_lrn(plan->problem), c);
    return KILN_OK;
}

const solver lrn_cpu = {.name = "lrn.cpu", .family = &lrn_family, .kind = DEVICE_CPU, .propose = propose, .run = run};
