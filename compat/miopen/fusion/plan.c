/* Building a chain. Nothing is checked against its neighbours until the plan is compiled. */
#include "fusion/fusion.h"

#include "activation.h"
#include <limits.h>

static void release_plan(void *object) {
    const fusion_plan *plan = object;
    for (int i = 0; i < plan->count; i++) object_destroy(&fused_op_kind, plan->tokens[i]);
}

const object_kind fusion_plan_kind = {"a fusion plan", sizeof(fusion_plan), release_plan};
const object_kind fused_op_kind = {"an operation of a fusion plan", sizeof(fused_op)};

const char *fused_kind_name(fused_kind kind) {
    static const char *const names[] = {[FUSED_CONV] = "a convolution",
                                        [FUSED_BIAS] = "a bias",
                                        [FUSED_ACTIVATION] = "an activation",
                                        [FUSED_NORM_INFERENCE] = "batch-norm inference",
                                        [FUSED_NORM_TRAINING] = "batch-norm training",
                                        [FUSED_ACTIVATION_BACKWARD] = "an activation's gradient",
                                        [FUSED_NORM_BACKWARD] = "a batch norm's gradient"};
    return names[kind];
}

miopenStatus_t miopenCreateFusionPlan(miopenFusionPlanDescriptor_t *fusePlanDesc, miopenFusionDirection_t fuseDirection,
                                      miopenTensorDescriptor_t inputDesc) {
    OPEN(tensor, input, inputDesc);
    TRY(check_range(fuseDirection, miopenVerticalFusion, miopenHorizontalFusion, "fuseDirection"));
    return object_create(&fusion_plan_kind, &(fusion_plan){fuseDirection, *input}, fusePlanDesc);
}

miopenStatus_t miopenDestroyFusionPlan(miopenFusionPlanDescriptor_t fusePlanDesc) {
    return object_destroy(&fusion_plan_kind, fusePlanDesc);
}

miopenStatus_t miopenFusionPlanGetOp(miopenFusionPlanDescriptor_t fusePlanDesc, int op_idx,
                                     miopenFusionOpDescriptor_t *op) {
    OPEN(fusion_plan, plan, fusePlanDesc);
    REQUIRE(op);
    if (op_idx < 0 || op_idx >= plan->count)
        return bad_parameter("op_idx is %d, but the plan has %d operations", op_idx, plan->count);
    *op = plan->tokens[op_idx];
    return miopenStatusSuccess;
}

miopenStatus_t miopenFusionPlanConvolutionGetAlgo(miopenFusionPlanDescriptor_t fusePlanDesc, int requestAlgoCount,
                                                  int *returnedAlgoCount, miopenConvFwdAlgorithm_t *returnedAlgos) {
    OPEN(fusion_plan, plan, fusePlanDesc);
    REQUIRE(returnedAlgoCount);
    REQUIRE(returnedAlgos);
    TRY(check_range(requestAlgoCount, 1, INT_MAX, "requestAlgoCount"));
    *returnedAlgoCount = requestAlgoCount > 1 ? 2 : 1;
    returnedAlgos[0] = miopenConvolutionFwdAlgoDirect;
    if (requestAlgoCount > 1) returnedAlgos[1] = miopenConvolutionFwdAlgoWinograd;
    return miopenStatusSuccess;
}

miopenStatus_t miopenFusionPlanConvolutionSetAlgo(miopenFusionPlanDescriptor_t fusePlanDesc,
                                                  miopenConvFwdAlgorithm_t algo) {
    OPEN(fusion_plan, plan, fusePlanDesc);
    return check_range(algo, 0, miopenConvolutionFwdAlgoImplicitGEMM, "algo");
}

/* ---- Operations ---- */

static miopenStatus_t append(miopenFusionPlanDescriptor_t fusePlanDesc, fused_op op,
                             miopenFusionOpDescriptor_t *token) {
    OPEN(fusion_plan, plan, fusePlanDesc);
    TRY(activation_check_mode(op.activation));
    TRY(check_range(op.norm_mode, miopenBNPerActivation, miopenBNSpatial, "bn_mode"));
    if (plan->count == MOST_OPERATIONS)
        return failure(miopenStatusUnsupportedOp, "a fusion plan has room for %d operations", MOST_OPERATIONS);
    op.place = plan->count;
    TRY(object_create(&fused_op_kind, &op, token));
    plan->ops[op.place] = op, plan->tokens[op.place] = *token;
    plan->count++, plan->compiled = false;
    return miopenStatusSuccess;
}

miopenStatus_t miopenCreateOpConvForward(miopenFusionPlanDescriptor_t fusePlanDesc, miopenFusionOpDescriptor_t *convOp,
                                         miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t wDesc) {
    OPEN(convolution, c, convDesc);
    fused_op op = {FUSED_CONV, .conv = *c};
    TRY(TO_NATIVE(wDesc, &op.operand));
    return append(fusePlanDesc, op, convOp);
}

miopenStatus_t miopenCreateOpBiasForward(miopenFusionPlanDescriptor_t fusePlanDesc, miopenFusionOpDescriptor_t *biasOp,
                                         miopenTensorDescriptor_t bDesc) {
    fused_op op = {FUSED_BIAS};
    TRY(TO_NATIVE(bDesc, &op.operand));
    return append(fusePlanDesc, op, biasOp);
}

miopenStatus_t miopenCreateOpActivationForward(miopenFusionPlanDescriptor_t fusePlanDesc,
                                               miopenFusionOpDescriptor_t *activFwdOp, miopenActivationMode_t mode) {
    return append(fusePlanDesc, (fused_op){FUSED_ACTIVATION, .activation = mode}, activFwdOp);
}

miopenStatus_t miopenCreateOpActivationBackward(miopenFusionPlanDescriptor_t fusePlanDesc,
                                                miopenFusionOpDescriptor_t *activBwdOp, miopenActivationMode_t mode) {
    return append(fusePlanDesc, (fused_op){FUSED_ACTIVATION_BACKWARD, .activation = mode}, activBwdOp);
}

miopenStatus_t miopenCreateOpBatchNormInference(miopenFusionPlanDescriptor_t fusePlanDesc,
                                                miopenFusionOpDescriptor_t *bnOp, miopenBatchNormMode_t bn_mode,
                                                miopenTensorDescriptor_t bnScaleBiasMeanVarDesc) {
    fused_op op = {FUSED_NORM_INFERENCE, .norm_mode = bn_mode, .running = true};
    TRY(TO_NATIVE(bnScaleBiasMeanVarDesc, &op.operand));
    return append(fusePlanDesc, op, bnOp);
}

miopenStatus_t miopenCreateOpBatchNormForward(miopenFusionPlanDescriptor_t fusePlanDesc,
                                              miopenFusionOpDescriptor_t *bnFwdOp, miopenBatchNormMode_t bn_mode,
                                              bool runningMeanVariance) {
    return append(fusePlanDesc, (fused_op){FUSED_NORM_TRAINING, .norm_mode = bn_mode, .running = runningMeanVariance},
                  bnFwdOp);
}

miopenStatus_t miopenCreateOpBatchNormBackward(miopenFusionPlanDescriptor_t fusePlanDesc,
                                               miopenFusionOpDescriptor_t *bnBwdOp, miopenBatchNormMode_t bn_mode) {
    return append(fusePlanDesc, (fused_op){FUSED_NORM_BACKWARD, .norm_mode = bn_mode}, bnBwdOp);
}
