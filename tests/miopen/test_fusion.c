/* Fusion plans give what the separate calls do. */
#include "layer.h"

static const double EPSILON = 0.5, A = 0.5, B = 2, C = 2;
static float one = 1, zero = 0;

typedef struct {
    miopenFusionPlanDescriptor_t plan;
    miopenOperatorArgs_t args;
    miopenFusionOpDescriptor_t op; /* the latest */
    miopenActivationDescriptor_t f;
    array scale, bias, mean, spread;
} chain;

static chain start(array input, int channels, miopenActivationMode_t mode) {
    chain c = {.scale = ARRAY(miopenFloat, FIRST, 1, 1, channels, 1, 1),
               .bias = ARRAY(miopenFloat, FIRST, 2, 1, channels, 1, 1),
               .mean = ARRAY(miopenFloat, FIRST, 3, 1, channels, 1, 1),
               .spread = ARRAY(miopenFloat, FIRST, 4, 1, channels, 1, 1)};
    fill(c.spread, 3.5f);
    assert_success(miopenCreateFusionPlan(&c.plan, miopenVerticalFusion, input.desc));
    assert_success(miopenCreateOperatorArgs(&c.args));
    assert_success(miopenCreateActivationDescriptor(&c.f));
    assert_success(miopenSetActivationDescriptor(c.f, mode, A, B, C));
    return c;
}

static void finish(chain c) {
    assert_success(miopenDestroyFusionPlan(c.plan));
    assert_success(miopenDestroyOperatorArgs(c.args));
    assert_success(miopenDestroyActivationDescriptor(c.f));
}

static array like(array a, placing place) { return make_array(a.type, place, 9, a.rank, a.length); }

/* Appends the operation that the letter names, and makes the separate call from `x` to `y`. */
static void append(chain *c, char letter, layer l, float alpha, array x, array y) {
    miopenActivationMode_t mode;
    double unused;
    assert_success(miopenGetActivationDescriptor(c->f, &mode, &unused, &unused, &unused));
    if (letter == 'c') {
        assert_success(miopenCreateOpConvForward(c->plan, &c->op, l.conv, l.w.desc));
        assert_success(miopenSetOpArgsConvForward(c->args, c->op, &alpha, &ZERO, l.w.data));
        assert_success(
            miopenConvolutionForward(handle, &alpha, BOTH(x), BOTH(l.w), l.conv, 0, &ZERO, BOTH(y), NULL, 0));
    } else if (letter == 'b') {
        assert_success(miopenCreateOpBiasForward(c->plan, &c->op, c->mean.desc));
        assert_success(miopenSetOpArgsBiasForward(c->args, c->op, &alpha, NULL, c->mean.data));
        assert_success(
            miopenOpTensor(handle, miopenTensorOpAdd, &alpha, BOTH(x), &alpha, BOTH(c->mean), &ZERO, BOTH(y)));
    } else if (letter == 'n') {
        assert_success(miopenCreateOpBatchNormInference(c->plan, &c->op, miopenBNSpatial, c->scale.desc));
        assert_success(miopenSetOpArgsBatchNormInference(c->args, c->op, &alpha, &ZERO, c->scale.data, c->bias.data,
                                                         c->mean.data, c->spread.data, EPSILON));
        assert_success(miopenBatchNormalizationForwardInference(handle, miopenBNSpatial, &alpha, &zero, BOTH(x),
                                                                BOTH(y), BOTH(c->scale), c->bias.data, c->mean.data,
                                                                c->spread.data, EPSILON));
    } else {
        assert_success(miopenCreateOpActivationForward(c->plan, &c->op, mode));
        assert_success(miopenSetOpArgsActivForward(c->args, c->op, &alpha, &ZERO, A, B, C));
        assert_success(miopenActivationForward(handle, c->f, &alpha, BOTH(x), &ZERO, BOTH(y)));
    }
}

static void inference_chains_match_the_separate_calls(void **state) {
    (void)state;
    /* Convolution, bias, norm and activation. A capital has alpha -2, which keeps it from being fused. */
    static const struct {
        const char *letters;
        miopenActivationMode_t mode;
    } cases[] = {{"c", 0},
                 {"Cba", miopenActivationRELU},
                 {"cBa", miopenActivationRELU},
                 {"cbA", miopenActivationRELU},
                 {"cbna", miopenActivationCLAMP},
                 {"cna", miopenActivationELU},
                 {"Na", miopenActivationCLAMP},
                 {"banb", miopenActivationRELU}};
    layer l = make_layer(USUAL);
    for (int i = 0; i < LENGTH(cases); i++) {
        bool convolves = (*cases[i].letters | ' ') == 'c';
        array input = convolves ? l.x : l.y, expected = like(l.y, FIRST), output = like(l.y, i % 2 ? FIRST : LAST);
        chain c = start(input, l.y.length[1], cases[i].mode);
        for (const char *at = cases[i].letters; *at; at++)
            append(&c, (char)(*at | ' '), l, *at & ' ' ? 1 : -2, at == cases[i].letters ? input : expected, expected);
        size_t bytes;
        assert_success(miopenCompileFusionPlan(handle, c.plan));
        assert_success(miopenFusionPlanGetWorkSpaceSize(handle, c.plan, &bytes, miopenConvolutionFwdAlgoDirect));
        fill(output, NAN);
        if (i == 1)
            assert_success(miopenExecuteFusionPlan_v2(handle, c.plan, BOTH(input), BOTH(output), c.args,
                                                      device_memory(bytes), bytes));
        else assert_success(miopenExecuteFusionPlan(handle, c.plan, BOTH(input), BOTH(output), c.args));
        assert_close(output, read_values(expected), 1e-4f);
        finish(c);
    }
    free_layer(l);
}

static int count_plans(const char *printed) {
    int count = 0;
    for (; (printed = strstr(printed, "planned ")); printed++) count++;
    return count;
}

static void a_convolution_takes_in_its_bias_and_activation(void **state) {
    (void)state;
    layer l = make_layer(USUAL);
    chain c = start(l.x, l.y.length[1], miopenActivationRELU);
    for (const char *at = "cba"; *at; at++) append(&c, *at, l, 1, *at == 'c' ? l.x : l.y, l.y);
    setenv("KILN_LOG", "1", 1);
    capture_stderr();
    miopenStatus_t status = miopenCompileFusionPlan(handle, c.plan);
    int plans = count_plans(captured_stderr());
    unsetenv("KILN_LOG");
    assert_success(status);
    assert_int_equal(plans, 1);

    int count;
    miopenConvFwdAlgorithm_t algorithms[3];
    assert_success(miopenFusionPlanConvolutionGetAlgo(c.plan, 3, &count, algorithms));
    assert_true(count == 2 && algorithms[0] == miopenConvolutionFwdAlgoDirect &&
                algorithms[1] == miopenConvolutionFwdAlgoWinograd);
    assert_success(miopenFusionPlanConvolutionSetAlgo(c.plan, algorithms[1]));

    /* Arguments change without compiling again. */
    miopenFusionOpDescriptor_t bias;
    assert_success(miopenFusionPlanGetOp(c.plan, 1, &bias));
    assert_success(miopenSetOpArgsBiasForward(c.args, bias, &ONE, &ZERO, c.spread.data));
    assert_success(miopenExecuteFusionPlan(handle, c.plan, BOTH(l.x), BOTH(l.y), c.args));
    float *expected = result_of(l, miopenProblemDirectionForward);
    for (int i = 0; i < l.y.count; i++) expected[i] = fmaxf(expected[i] + 3.5f, 0);
    assert_close(l.y, expected, 1e-4f);
    finish(c);
    free_layer(l);
}

static void check_training(miopenActivationMode_t mode, array x, array y) {
    chain c = start(x, 3, mode);
    array running[4] = {like(c.mean, FIRST), like(c.mean, FIRST), like(c.mean, FIRST), like(c.mean, FIRST)},
          output = like(x, FIRST);
    assert_success(miopenBatchNormalizationForwardTraining(handle, miopenBNSpatial, &one, &zero, BOTH(x), BOTH(y),
                                                           BOTH(c.scale), c.bias.data, 0.25, running[0].data,
                                                           running[1].data, EPSILON, c.mean.data, c.spread.data));
    const float *spread = read_values(c.spread);
    fill(c.spread, NAN);
    assert_success(miopenCreateOpBatchNormForward(c.plan, &c.op, miopenBNSpatial, true));
    assert_success(miopenSetOpArgsBatchNormForward(c.args, c.op, &ONE, &ZERO, c.scale.data, c.bias.data, c.mean.data,
                                                   c.spread.data, running[2].data, running[3].data, 0.25, EPSILON));
    append(&c, 'a', (layer){0}, 1, y, y);
    assert_success(miopenCompileFusionPlan(handle, c.plan));
    assert_success(miopenExecuteFusionPlan(handle, c.plan, BOTH(x), BOTH(output), c.args));
    assert_close(output, read_values(y), 1e-5f);
    assert_close(c.spread, spread, 1e-5f);
    assert_close(running[2], read_values(running[0]), 1e-5f);
    assert_close(running[3], read_values(running[1]), 1e-5f);
    finish(c);
}

static void check_gradient(miopenActivationMode_t mode, array x, array y) {
    array dy = like(x, FIRST), normal = like(x, FIRST), expected = like(x, FIRST), dx = like(x, FIRST);
    chain c = start(dy, 3, mode);
    array sums[4] = {like(c.mean, FIRST), like(c.mean, FIRST), like(c.mean, FIRST), like(c.mean, FIRST)};
    assert_success(miopenBatchNormalizationForwardTraining(handle, miopenBNSpatial, &one, &zero, BOTH(x), BOTH(normal),
                                                           BOTH(c.scale), c.bias.data, 0, NULL, NULL, EPSILON,
                                                           c.mean.data, c.spread.data));
    assert_success(miopenActivationBackward(handle, c.f, &ONE, BOTH(y), BOTH(dy), BOTH(normal), &ZERO, BOTH(expected)));
    assert_success(miopenBatchNormalizationBackward(handle, miopenBNSpatial, &ONE, &ZERO, &ONE, &ZERO, BOTH(x),
                                                    BOTH(expected), BOTH(expected), BOTH(c.scale), sums[0].data,
                                                    sums[1].data, EPSILON, c.mean.data, c.spread.data));
    assert_success(miopenCreateOpBatchNormBackward(c.plan, &c.op, miopenBNSpatial));
    assert_success(miopenSetOpArgsBatchNormBackward(c.args, c.op, &ONE, &ZERO, x.data, c.scale.data, c.bias.data,
                                                    sums[2].data, sums[3].data, c.mean.data, c.spread.data));
    assert_success(miopenCreateOpActivationBackward(c.plan, &c.op, mode));
    assert_success(miopenSetOpArgsActivBackward(c.args, c.op, &ONE, &ZERO, y.data, NULL, A, B, C));
    assert_success(miopenCompileFusionPlan(handle, c.plan));
    assert_success(miopenExecuteFusionPlan(handle, c.plan, BOTH(dy), BOTH(dx), c.args));
    assert_close(dx, read_values(expected), 1e-4f);
    assert_close(sums[2], read_values(sums[0]), 1e-4f);
    assert_close(sums[3], read_values(sums[1]), 1e-4f);
    if (mode == miopenActivationABS)
        assert_bad(miopenExecuteFusionPlan(handle, c.plan, BOTH(dy), BOTH(dy), c.args), "in place");
    finish(c);
}

static void training_chains_match_for_every_activation(void **state) {
    (void)state;
    array x = ARRAY(miopenFloat, FIRST, 5, 4, 3, 2, 5), y = like(x, FIRST);
    for (int mode = 0; mode <= miopenActivationCLAMP; mode++) {
        check_training(mode, x, y);
        check_gradient(mode, x, y);
    }
}

static void an_activations_gradient_alone_reads_y(void **state) {
    (void)state;
    array dy = ARRAY(miopenFloat, FIRST, 0, 1, 2, 1, 1), y = like(dy, FIRST), dx = like(dy, FIRST);
    write_values(y, (float[]){0.5f, 0.25f});
    fill(dy, 16), fill(dx, 1);
    chain c = start(dy, 2, 0);
    assert_success(miopenCreateOpActivationBackward(c.plan, &c.op, miopenActivationLOGISTIC));
    assert_success(miopenSetOpArgsActivBackward(c.args, c.op, &ONE, &ONE, y.data, NULL, 0, 0, 0));
    assert_success(miopenCompileFusionPlan(handle, c.plan));
    assert_success(miopenExecuteFusionPlan(handle, c.plan, BOTH(dy), BOTH(dx), c.args));
    assert_values(dx, 5, 4);
    finish(c);
}

static void mistakes_are_named_and_write_nothing(void **state) {
    (void)state;
    layer l = make_layer(USUAL);
    array output = like(l.x, FIRST);
    const float *before = read_values(output);
    chain c = start(l.x, l.x.length[1], 0);
    assert_bad(miopenCompileFusionPlan(handle, c.plan), "no operations");
    assert_success(miopenCreateOpActivationForward(c.plan, &c.op, miopenActivationRELU));
    assert_bad(miopenFusionPlanGetOp(c.plan, 1, &c.op), "op_idx is 1");
    assert_bad(miopenExecuteFusionPlan(handle, c.plan, BOTH(l.x), BOTH(output), c.args), "not been compiled");
    assert_success(miopenCompileFusionPlan(handle, c.plan));
    assert_bad(miopenExecuteFusionPlan(handle, c.plan, BOTH(l.x), BOTH(output), c.args),
               "an activation, has no arguments");
    assert_bad(miopenSetOpArgsBiasForward(c.args, c.op, &ONE, &ZERO, c.bias.data), "this call is for a bias");
    assert_success(miopenSetOpArgsActivForward(c.args, c.op, &ONE, &ZERO, 0, 0, 0));
    assert_bad(miopenExecuteFusionPlan(handle, c.plan, BOTH(like(l.x, LAST)), BOTH(output), c.args),
               "inputDesc differs");

    assert_success(miopenCreateOpBatchNormInference(c.plan, &c.op, miopenBNSpatial, c.scale.desc));
    assert_bad(miopenSetOpArgsBatchNormInference(c.args, c.op, &ONE, &ZERO, c.scale.data, c.bias.data, c.mean.data,
                                                 c.spread.data, -1),
               "epsilon is -1");
    assert_bad(miopenExecuteFusionPlan(handle, c.plan, BOTH(l.x), BOTH(output), c.args), "not been compiled");
    assert_success(miopenCreateOpConvForward(c.plan, &c.op, l.conv, l.w.desc));
    assert_fails(miopenCompileFusionPlan(handle, c.plan), miopenStatusUnsupportedOp, "operation 2 is a convolution");
    assert_close(output, before, 0);
    assert_success(miopenDestroyFusionPlan(c.plan));
    assert_bad(miopenSetOpArgsConvForward(c.args, c.op, &ONE, &ZERO, l.w.data), "has been destroyed");
    c.plan = NULL;
    finish(c);
    free_layer(l);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(inference_chains_match_the_separate_calls),  TEST(a_convolution_takes_in_its_bias_and_activation),
        TEST(training_chains_match_for_every_activation), TEST(an_activations_gradient_alone_reads_y),
        TEST(mistakes_are_named_and_write_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
