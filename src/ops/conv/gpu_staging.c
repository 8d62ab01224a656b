#include "ops/conv/gpu_staging.h"

#include <stdio.h>

const int *conv_inputs(const conv_problem *p) {
    static const int inputs[3][2] = {{CONV_X, CONV_W}, {CONV_Y, CONV_W}, {CONV_Y, CONV_X}};
    return inputs[p->pass];
}

static const kiln_tensor *tensor_of(const conv_problem *p, int index) { return &p->base.operands[index].tensor; }
static i64 groups_in(const conv_problem *p, int index) { return index == CONV_W ? 1 : p->groups; }
static bool is_packed(const conv_problem *p, int index) { return index == CONV_W && conv_is_packed(p); }

kiln_tensor staged_tensor(const conv_problem *p, int staging, int index) {
    bool staged = index != p->output && staging >> (index == conv_inputs(p)[1]) & 1;
    return staged ? relayout_result(tensor_of(p, index), groups_in(p, index)) : *tensor_of(p, index);
}

static size_t staged_bytes(const conv_problem *p, int index) {
    kiln_tensor staged = relayout_result(tensor_of(p, index), groups_in(p, index));
    return (size_t)round_up(tensor_elements(&staged) * type_bytes(p->type), WORKSPACE_ALIGNMENT);
}

staging_cost staging_cost_of(const conv_problem *p, int staging) {
    static const char *const names[] = {[CONV_X] = "x", [CONV_W] = "w", [CONV_Y] = "y"};
    staging_cost cost = {0};
    for (int i = 0, at = 0; i < 2; i++) {
        int index = conv_inputs(p)[i];
        if (!(staging >> i & 1)) continue;
        at += snprintf(cost.words + at, sizeof cost.words - (size_t)at, "%s%s", at ? "," : " stage=", names[index]);
        if (is_packed(p, index)) continue;
        cost.seconds += (cost.workspace ? 0 : 1.5 * LAUNCH_SECONDS) +
                        relayout_seconds(&p->base, tensor_of(p, index), groups_in(p, index));
        cost.workspace += staged_bytes(p, index);
    }
    return cost;
}

kiln_status staging_build(kiln_plan *plan, int staging, size_t at) {
    const conv_problem *p = as_conv(plan->problem);
    staging_plan *s = plan->state;
    const kiln_tensor *copies[2] = {0}, *packed[2] = {0};
    i64 groups[2];
    for (int i = 0; i < 2; i++) {
        int index = conv_inputs(p)[i];
        groups[i] = groups_in(p, index);
        if (!(staging >> i & 1)) continue;
        if (is_packed(p, index)) {
            packed[i] = tensor_of(p, index);
            plan->packed_bytes = staged_bytes(p, index);
            snprintf(plan->packed_form, sizeof plan->packed_form, "channels-last");
        } else {
            copies[i] = tensor_of(p, index);
            s->copied[i] = true, s->copy_at[i] = at;
            at += staged_bytes(p, index);
        }
    }
    TRY(relayout_build(&s->relayout, &p->base, copies, groups));
    return relayout_build(&s->packing, &p->base, packed, groups);
}

kiln_status staging_pack(const kiln_plan *plan, const void *weights, void *packed, void *stream) {
    const staging_plan *s = plan->state;
    return relayout_run(&s->packing, (const void *[]){NULL, weights}, (void *[]){NULL, packed}, stream);
}

kiln_status staging_run(const kiln_plan *plan, const call *c, void *read[2]) {
    const staging_plan *s = plan->state;
    const void *given[2];
    for (int i = 0; i < 2; i++) {
        given[i] = read[i] = c->data[conv_inputs(as_conv(plan->problem))[i]];
        if (s->copied[i]) read[i] = c->workspace + s->copy_at[i];
    }
    return relayout_run(&s->relayout, given, read, c->stream);
}
