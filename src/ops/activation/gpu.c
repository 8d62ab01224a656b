/* Activations on a GPU. The formulas are in gpu.cu. */
#include "blocks/gpu/map.h"
#include "ops/activation/activation.h"

static void propose(const problem *p, proposals *out) { map_propose(p, &as_activation(p)->walk, out); }

static kiln_status build(kiln_plan *plan) {
    const activation_problem *p = as_activation(plan->problem);
    kernel_prefix prefix = {0};
    prefix_const(&prefix, "MODE", p->function.mode);
    prefix_const(&prefix, "BACKWARD", p->pass != ACTIVATION_VALUE);
    prefix_const(&prefix, "FROM_Y", p->pass == ACTIVATION_SLOPE_AT_Y);
    TRY(map_build(plan, &p->walk, "ops/activation/gpu.cu", &prefix));
    float parameters[] = {p->function.a, p->function.b, p->function.c, power_cutoff(p->walk.type[ACTIVATION_OUT])};
    memcpy(((map_state *)plan->state)->args.parameters, parameters, sizeof parameters);
    return KILN_OK;
}

const solver activation_gpu = {.name = "activation.gpu",
                               .family = &activation_family,
                               .kind = DEVICE_GPU,
                               .propose = propose,
                               .state_size = sizeof(map_state),
                               .build = build,
                               .run = map_launch};
