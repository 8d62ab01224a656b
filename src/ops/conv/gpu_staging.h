/* Inputs that a GPU solver reads from a copy: channels-last, in the workspace or in the packed weights. */
#pragma once

#include "blocks/gpu/relayout.h"
#include "ops/conv/conv.h"

/* The two operands that a pass reads. Below, `staging` has a bit for each. */
const int *conv_inputs(const conv_problem *p);
/* An operand as it is read or written. */
kiln_tensor staged_tensor(const conv_problem *p, int staging, int index);

typedef struct {
    size_t workspace;
    double seconds;
    char words[24]; /* " stage=x,w" */
} staging_cost;

staging_cost staging_cost_of(const conv_problem *p, int staging);

typedef struct {
    bool copied[2]; /* on each call, to these places in the workspace */
    size_t copy_at[2];
    relayout_plan relayout, packing;
} staging_plan;

/* The plan's state must start with a staging_plan. The copies go into the workspace from `at` on. */
kiln_status staging_build(kiln_plan *plan, int staging, size_t at);
kiln_status staging_pack(const kiln_plan *plan, const void *weights, void *packed, void *stream);
/* Makes the copies, and gives the memory from which to read each input. */
kiln_status staging_run(const kiln_plan *plan, const call *c, void *read[2]);
