/* What the network's GPU solvers share: every piece of the walk but the recurrence. */
#pragma once

#include "blocks/gpu/gemm.h"
#include "ops/rnn/walk.h"

#include "ops/rnn/gpu_args.h"

/* A solver's state starts with this. */
typedef struct {
    gemm_plan products[RNN_PRODUCT_KINDS];
    const kernel *upload, *mover, *sums[2];
} rnn_gpu;

/* The workspace holds the walk's areas, the timeline, and then scratch memory, which the pieces use in turn. */
typedef struct {
    double seconds;
    size_t before_scratch, scratch;
} rnn_gpu_needs;

/* Of all but the recurrence. */
rnn_gpu_needs rnn_gpu_needs_of(const rnn_problem *p);
static inline size_t rnn_gpu_workspace(rnn_gpu_needs needs, i64 recurrence_scratch) {
    return needs.before_scratch + (size_t)max_of((i64)needs.scratch, recurrence_scratch);
}
char *rnn_gpu_scratch(const rnn_job *job);

kiln_status rnn_gpu_build(kiln_plan *plan);
kiln_status rnn_gpu_run(const kiln_plan *plan, const call *c, kiln_status (*recur)(const rnn_job *, const rnn_layer *));

/* The constants of gpu_cell.cuh, and whether its offsets need 64 bits. */
void rnn_gpu_prefix(kernel_prefix *prefix, const rnn_problem *p, bool does_cell, bool does_h);
bool rnn_gpu_is_wide(const rnn_problem *p);
static inline i64 rnn_turns(const rnn_problem *p) { return p->steps + (rnn_is_forward(p) ? 1 : 2); }

/* The matrix product of a form whose pointers are placed as walk.h says, before gemm_settle. */
gemm rnn_gemm_of(const rnn_problem *p, const rnn_product *m);
void rnn_gemm_settle(gemm *g, const rnn_problem *p);
/* The fastest tiling among those of the highest grade. */
typedef int (*rnn_tiling_grade)(const rnn_problem *p, const gemm_tiling *t);
gemm_tiling rnn_gemm_tiling(const gemm *g, const rnn_problem *p, rnn_tiling_grade grade);
