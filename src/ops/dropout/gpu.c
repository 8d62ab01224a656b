/* Dropout on a GPU. The kernel is in gpu.cu. */
#include "blocks/gpu/map.h"
#include "ops/dropout/dropout.h"

static void propose(const problem *p, proposals *out) { map_propose(p, &as_dropout(p)->walk, out); }

static kiln_status build(kiln_plan *plan) {
    const dropout_problem *p = as_dropout(plan->problem);
    kernel_prefix prefix = {0};
    PREFIX_CONSTS(&prefix, {"MAKES_FIRST_INPUT", p->draws},
                  {"WRITES_MASK", p->base.operands[DROPOUT_MASK].role == OUTPUT});
    ((map_state *)plan->state)->needs_offsets = p->draws;
    return map_build(plan, &p->walk, "ops/dropout/gpu.cu", &prefix);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const map_state *s = plan->state;
    map_args args = map_args_for_call(s, c);
    dropout_rule rule = dropout_call_rule(c);
    args.parameters[0] = rule.gain;
    args.words[0] = rule.seed, args.words[1] = rule.offset, args.words[2] = rule.threshold;
    return map_launch_with(s, &args, c->stream);
}

const solver dropout_gpu = {.name = "dropout.gpu",
                            .family = &dropout_family,
                            .kind = DEVICE_GPU,
                            .propose = propose,
                            .state_size = sizeof(map_state),
                            .build = build,
                            .run = run};
