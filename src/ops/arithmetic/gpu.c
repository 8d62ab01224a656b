/* Tensor arithmetic on a GPU: floats through the element-wise map, and integers by a kernel of their own. */
#include "blocks/gpu/map.h"
#include "ops/arithmetic/arithmetic.h"
#include "ops/arithmetic/gpu_integer_args.h"

static void propose(const problem *p, proposals *out) {
    if (!as_arithmetic(p)->integers) map_propose(p, &as_arithmetic(p)->walk, out);
    else offer(out, NULL, 0, LAUNCH_SECONDS + problem_bytes(p) / p->device->gpu.memory_rate, 0, "integers");
}

static kiln_status build(kiln_plan *plan) {
    const arithmetic_problem *p = as_arithmetic(plan->problem);
    kernel_prefix prefix = {0};
    if (!p->integers) {
        prefix_const(&prefix, "FORMULA", p->formula);
        return map_build(plan, &p->walk, "ops/arithmetic/gpu.cu", &prefix);
    }
    map_state *s = plan->state;
    s->args = map_args_of(&p->walk);
    s->shape = (launch_shape){ceil_div(s->args.elements, MAP_THREADS), MAP_THREADS};
    prefix_type(&prefix, "elem", p->walk.type[ARITHMETIC_Y]);
    return kernel_get(p->base.device, "ops/arithmetic/gpu_integer.cu", "integers", &prefix, &s->kernel);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const arithmetic_problem *p = as_arithmetic(plan->problem);
    const map_state *s = plan->state;
    map_args args = map_args_for_call(s, c);
    if (p->integers)
        return kernel_launch(s->kernel, s->shape, &(integer_args){args, integer_formula_of(p, c), p->walk.rank},
                             c->stream);
    bool set = p->formula == FORMULA_SET;
    args.parameters[0] = set ? (float)arithmetic_value(c) : c->alpha, args.parameters[1] = c->gamma;
    args.alpha = 1, args.beta = set ? 0 : c->beta;
    return map_launch_with(s, &args, c->stream);
}

const solver arithmetic_gpu = {.name = "arithmetic.gpu",
                               .family = &arithmetic_family,
                               .kind = DEVICE_GPU,
                               .propose = propose,
                               .state_size = sizeof(map_state),
                               .build = build,
                               .run = run};
