/* Buffers and random data for running a problem with no caller: measuring and verifying. */
#pragma once

#include "core/planner.h"

/* Guard zones, gaps between elements, fresh outputs and the workspace hold this byte: NaN in every float type. */
enum { POISON = 0xff, GUARD_BYTES = 1024 };

typedef struct {
    char *memory; /* on the device, guard zones included */
    char *image;  /* what it held at first, on the host; only if the trial is guarded */
    size_t bytes, origin /* where element 0 is */;
} trial_buffer;

typedef struct {
    const problem *problem;
    const kiln_plan_options *allocator; /* NULL unless they name one */
    trial_buffer buffers[MAX_OPERANDS], workspace;
    call call;
} trial;

/* A guarded trial is slower to set up, but has poison and host images, and sometimes blends or is misaligned.
 * `options` may name an allocator, and may be NULL. Call trial_close whatever the status. */
kiln_status trial_open(trial *t, const problem *p, const kiln_plan_options *options, size_t workspace_bytes, u64 seed,
                       bool guarded);
void trial_close(trial *t);

/* A value for the `index`-th element of an operand. */
double trial_element(const problem *p, const operand *o, i64 index, rng *r);

/* Runs the plan once and waits for it. */
kiln_status trial_run(const trial *t, const kiln_plan *plan);
kiln_status trial_time(const trial *t, const kiln_plan *plan, double *seconds);
