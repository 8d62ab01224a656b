/* The CTC loss on a CPU: threads take whole samples, whose kernel is in cpu.isa.c. */
#include "blocks/cpu/isa.h"
#include "blocks/cpu/tasks.h"
#include "ops/ctc/ctc.h"
#include <omp.h>

ISA_DECLARE(const ctc_kernels, ctc_kernels);

static int threads_of(const problem *p) { return p->flops < 1e5 ? 1 : p->threads; }

static void propose(const problem *p, proposals *out) {
    i64 slots = min_of(threads_of(p), as_ctc(p)->shape.batch);
    i64 floats = slots * ISA_PICK(p->device, ctc_kernels)->scratch_floats(as_ctc(p));
    offer(out, NULL, 0, p->flops / 4e9 / (double)slots, (size_t)floats * sizeof(float), "%s", "");
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const ctc_problem *p = as_ctc(plan->problem);
    const ctc_kernels *kernels = ISA_PICK(p->base.device, ctc_kernels);
    int threads = threads_of(&p->base);
#pragma omp parallel for num_threads(threads_up_to(threads)) if (threads > 1) schedule(dynamic)
    for (int n = 0; n < p->shape.batch; n++) {
        int slot = p->shape.batch < threads ? n : omp_get_thread_num();
        kernels->run_sample(p, c, n, (float *)c->workspace + slot * kernels->scratch_floats(p));
    }
    return KILN_OK;
}

const solver ctc_cpu = {.name = "ctc.cpu", .family = &ctc_family, .kind = DEVICE_CPU, .propose = propose, .run = run};
