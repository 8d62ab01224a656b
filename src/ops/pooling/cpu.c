/* Pooling on a CPU. The kernels are in cpu.isa.c and cpu_blocks.isa.c. */
#include "blocks/cpu/isa.h"
#include "ops/pooling/blocks.h"

ISA_DECLARE(pooling_kernel, pooling_vectors);
ISA_DECLARE(pooling_kernel, pooling_blocks);

static void propose(const problem *p, proposals *out) {
    offer(out, NULL, 0, walk_cpu_seconds(p) + p->flops / 1e10 / p->threads, 0, "%s", "");
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    ISA_PICK(plan->problem->device, pooling_vectors)(as_pooling(plan->problem), c);
    return KILN_OK;
}

const solver pooling_cpu = {
    .name = "pooling.cpu", .family = &pooling_family, .kind = DEVICE_CPU, .propose = propose, .run = run};

static void propose_blocks(const problem *p, proposals *out) {
    if (!pooling_is_in_blocks(as_pooling(p), out)) return;
    /* Each patch of the walk costs a few hundred cycles, and holds no more than its two innermost axes. */
    walk w = pooling_walk_of_blocks(as_pooling(p));
    double plane = (double)max_of(w.axis[0].size * w.axis[1].size, 1);
    offer(out, NULL, 0, walk_cpu_seconds(p) * (1 + 200 / plane), 0, "%s", "");
}

static kiln_status run_blocks(const kiln_plan *plan, const call *c) {
    ISA_PICK(plan->problem->device, pooling_blocks)(as_pooling(plan->problem), c);
    return KILN_OK;
}

const solver pooling_cpu_blocks = {.name = "pooling.cpu_blocks",
                                   .family = &pooling_family,
                                   .kind = DEVICE_CPU,
                                   .propose = propose_blocks,
                                   .run = run_blocks};
