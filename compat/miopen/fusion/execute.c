/* Compiling and executing. A plan holds no native plans: they come from the handle's cache, like those of any call. */
#include "fusion/fusion.h"

/* The chain's input, and the output that MIOpen derives for it. */
static miopenStatus_t describe(const fusion_plan *plan, fusion_call *call) {
    *call = (fusion_call){plan};
    TRY(fusion_check_chain(plan));
    TRY(tensor_to_native(&plan->input, "the plan's input", &call->input));
    call->output = call->input;
    if (plan->ops->kind != FUSED_CONV) return miopenStatusSuccess;
    return convolution_output(&plan->ops->conv, &call->input, &plan->ops->operand, &call->output);
}

/* The steps for the usual arguments. The real ones may need other plans, but seldom other kernels. */
static miopenStatus_t expected_steps(const fusion_plan *plan, fused_steps *steps) {
    fusion_args usual = {0};
    for (int i = 0; i < plan->count; i++)
        usual.of[i] = (fused_args){.factors = {1, 0},
                                   .a = 1,
                                   .b = 1,
                                   .c = 1,
                                   .has_running = true,
                                   .has_saved = plan->ops[i].kind != FUSED_NORM_INFERENCE};
    fusion_call call;
    TRY(describe(plan, &call));
    call.args = &usual;
    return fusion_steps(&call, steps);
}

static miopenStatus_t as_unsupported(miopenStatus_t status) {
    return status == miopenStatusNotImplemented ? miopenStatusUnsupportedOp : status;
}

miopenStatus_t miopenCompileFusionPlan(miopenHandle_t handle, miopenFusionPlanDescriptor_t fusePlanDesc) {
    OPEN(context, h, handle);
    OPEN(fusion_plan, plan, fusePlanDesc);
    fused_steps steps;
    TRY(as_unsupported(expected_steps(plan, &steps)));
    for (int i = 0; i < steps.count; i++) TRY(as_unsupported(job_prepare(h, &steps.items[i].job, 0)));
    plan->compiled = true;
    return miopenStatusSuccess;
}

miopenStatus_t miopenFusionPlanGetWorkSpaceSize(miopenHandle_t handle, miopenFusionPlanDescriptor_t fusePlanDesc,
                                                size_t *workSpaceSize, miopenConvFwdAlgorithm_t algo) {
    (void)algo;
    OPEN(context, h, handle);
    OPEN(fusion_plan, plan, fusePlanDesc);
    REQUIRE(workSpaceSize);
    fused_steps steps;
    TRY(as_unsupported(expected_steps(plan, &steps)));
    if (plan->ops->kind == FUSED_CONV) return as_unsupported(search_workspace(h, &steps.items[0].job, workSpaceSize));
    *workSpaceSize = 0;
    return miopenStatusSuccess;
}

static miopenStatus_t run_steps(context *h, const fused_steps *steps) {
    /* The later steps are planned first, so that one which is refused leaves the output as it was. */
    for (int i = 1; i < steps->count; i++) TRY(job_prepare(h, &steps->items[i].job, 0));
    for (int i = 0; i < steps->count; i++) TRY(job_run(h, &steps->items[i].job, &steps->items[i].args));
    return miopenStatusSuccess;
}

miopenStatus_t miopenExecuteFusionPlan_v2(miopenHandle_t handle, miopenFusionPlanDescriptor_t fusePlanDesc,
                                          miopenTensorDescriptor_t inputDesc, const void *input,
                                          miopenTensorDescriptor_t outputDesc, void *output, miopenOperatorArgs_t args,
                                          void *workspace, size_t workspaceSize) {
    OPEN(context, h, handle);
    OPEN(fusion_plan, plan, fusePlanDesc);
    OPEN(tensor, given, inputDesc);
    OPEN(fusion_args, all, args);
    REQUIRE(input);
    REQUIRE(output);
    if (!plan->compiled)
        return bad_parameter("the fusion plan has not been compiled since its last operation was added");
    if (!tensor_equal(given, &plan->input))
        return bad_parameter("inputDesc differs from the one that the plan was made with");
    for (int i = 0; i < plan->count; i++)
        if (all->of[i].kind != plan->ops[i].kind)
            return bad_parameter("operation %d, %s, has no arguments", i, fused_kind_name(plan->ops[i].kind));

    fusion_call call = {plan, all, .input_data = input, output, workspace, workspaceSize};
    TRY(tensor_to_native(given, "inputDesc", &call.input));
    TRY(TO_NATIVE(outputDesc, &call.output));
    fused_steps steps;
    TRY(fusion_steps(&call, &steps));
    job_begin(h);
    return job_end(h, run_steps(h, &steps));
}

miopenStatus_t miopenExecuteFusionPlan(miopenHandle_t handle, miopenFusionPlanDescriptor_t fusePlanDesc,
                                       miopenTensorDescriptor_t inputDesc, const void *input,
                                       miopenTensorDescriptor_t outputDesc, void *output, miopenOperatorArgs_t args) {
    return miopenExecuteFusionPlan_v2(handle, fusePlanDesc, inputDesc, input, outputDesc, output, args, NULL, 0);
}
