/* Batch normalisation.
 *
 * With an epsilon of 3, channel 0 (1, 3, 1, 3) has mean 2 and r = 1/2, and channel 1 (-5, -1, 3, 3) has mean 0,
 * variance 11 and r = 1/sqrt(14). */
#include "support.h"

#define R 0.26726124f
static const double EPSILON = 3;
static float one = 1, zero = 0; /* these calls take them without const */

typedef struct {
    array x, y, dy, scale, bias, mean, spread, dscale, dbias;
} norm;

static array pair(miopenDataType_t type, float first, float second) {
    array a = ARRAY(type, FIRST, 0, 1, 2, 1, 1);
    write_values(a, (float[]){first, second});
    return a;
}

static norm make_norm(miopenDataType_t type, placing place, miopenDataType_t parameters) {
    norm n = {ARRAY(type, place, 0, 2, 2, 1, 2),
              ARRAY(type, place, 0, 2, 2, 1, 2),
              ARRAY(type, FIRST, 0, 2, 2, 1, 2),
              pair(parameters, 4, 1),
              pair(parameters, 1, 0),
              pair(miopenFloat, 0, 0),
              pair(miopenFloat, 0, 0),
              pair(parameters, 10, 10),
              pair(parameters, 10, 10)};
    write_values(n.x, (float[]){1, 3, -5, -1, 1, 3, 3, 3});
    write_values(n.dy, (float[]){4, 0, 0, 0, 0, 0, 1, 1});
    return n;
}

#define FOUR(n) (n).scale.desc, (n).bias.desc, (n).mean.desc, (n).spread.desc
static const float Y[] = {-1, 3, -5 * R, -R, -1, 3, 3 * R, 3 * R};
/* dbias is 4, 2 and dscale is -2, 6 R. */
static const float DX[] = {5.5f, -1.5f, R / 28, -11 * R / 28, -2.5f, -1.5f, 5 * R / 28, 5 * R / 28};

static void the_derived_descriptor_is_float(void **state) {
    (void)state;
    array x = ARRAY(miopenHalf, LAST, 0, 2, 3, 4, 5, 6), derived = pair(miopenHalf, 0, 0);
    miopenDataType_t type;
    int lengths[5];
    assert_success(miopenDeriveBNTensorDescriptor(derived.desc, x.desc, miopenBNSpatial));
    assert_success(miopenGetTensorDescriptor(derived.desc, &type, lengths, NULL));
    assert_int_equal(type, miopenFloat);
    assert_ints(lengths, 1, 3, 1, 1, 1);
    assert_success(miopenDeriveBNTensorDescriptor(derived.desc, x.desc, miopenBNPerActivation));
    assert_success(miopenGetTensorDescriptor(derived.desc, &type, lengths, NULL));
    assert_ints(lengths, 1, 3, 4, 5, 6);
    assert_bad(miopenDeriveBNTensorDescriptor(derived.desc, x.desc, 2), "bn_mode is 2");
}

static void training_saves_and_moves_the_statistics(void **state) {
    (void)state;
    for (placing place = FIRST; place <= UNALIGNED; place++) {
        norm n = make_norm(place == LAST ? miopenHalf : miopenFloat, place, miopenFloat);
        float tolerance = place == LAST ? 1e-3f : 1e-5f;
        array mean = pair(miopenFloat, 6, 4), variance = pair(miopenFloat, 4, 8);
        assert_success(miopenBatchNormalizationForwardTraining(handle, miopenBNSpatial, &one, &zero, BOTH(n.x),
                                                               BOTH(n.y), BOTH(n.scale), n.bias.data, 0.75, mean.data,
                                                               variance.data, EPSILON, n.mean.data, n.spread.data));
        assert_close(n.y, Y, tolerance);
        assert_values(n.mean, 2, 0);
        assert_values(n.spread, 0.5f, R);
        assert_values(mean, 3, 1);
        assert_values(variance, 2, 13);

        /* The wrong epsilon shows that the saved statistics are read, and half a pair that they are then not. */
        for (int saved = 0; saved < 2; saved++) {
            assert_success(miopenBatchNormalizationBackward(
                handle, miopenBNSpatial, &one, &zero, &one, saved ? &one : &zero, BOTH(n.x), BOTH(n.dy), BOTH(n.y),
                BOTH(n.scale), n.dscale.data, n.dbias.data, saved ? 100 : EPSILON, n.mean.data,
                saved ? n.spread.data : NULL));
            assert_close(n.y, DX, tolerance);
            assert_values(n.dscale, saved ? -4 : -2, saved ? 12 * R : 6 * R);
            assert_values(n.dbias, saved ? 8 : 4, saved ? 4 : 2);
        }
    }
}

static void inference_reads_the_estimates_or_else_the_batch(void **state) {
    (void)state;
    norm n = make_norm(miopenFloat, LAST, miopenFloat);
    array mean = pair(miopenFloat, 1, -1), variance = pair(miopenFloat, 13, 1);
    fill(n.y, 1);
    assert_success(miopenBatchNormalizationForwardInference(handle, miopenBNSpatial, &(float){2}, &one, BOTH(n.x),
                                                            BOTH(n.y), BOTH(n.scale), n.bias.data, mean.data,
                                                            variance.data, EPSILON));
    assert_values(n.y, 3, 7, -3, 1, 3, 7, 5, 5);
    assert_success(miopenBatchNormalizationForwardInference(handle, miopenBNSpatial, &one, &zero, BOTH(n.x), BOTH(n.x),
                                                            BOTH(n.scale), n.bias.data, mean.data, NULL, EPSILON));
    assert_close(n.x, Y, 1e-5f);
    assert_values(mean, 1, -1);
}

static void each_activation_has_its_own_statistics(void **state) {
    (void)state;
    array x = ARRAY(miopenFloat, FIRST, 0, 2, 1, 1, 2), scale = ARRAY(miopenFloat, FIRST, 0, 1, 1, 1, 2),
          bias = ARRAY(miopenFloat, FIRST, 0, 1, 1, 1, 2);
    write_values(x, (float[]){1, 9, 3, 7});
    write_values(scale, (float[]){2, 4});
    write_values(bias, (float[]){0, 10});
    assert_bad(miopenBatchNormalizationForwardTraining(handle, miopenBNSpatial, &one, &zero, BOTH(x), BOTH(x),
                                                       BOTH(scale), bias.data, 0, NULL, NULL, EPSILON, NULL, NULL),
               "length 3 of the parameters' descriptor is 2");
    assert_bad(miopenBatchNormalizationForwardTraining(handle, miopenBNPerActivation, &one, &zero, BOTH(x), BOTH(x),
                                                       BOTH(scale), NULL, 0, NULL, NULL, EPSILON, NULL, NULL),
               "bnBias is NULL");
    assert_success(miopenBatchNormalizationForwardTraining(handle, miopenBNPerActivation, &one, &zero, BOTH(x), BOTH(x),
                                                           BOTH(scale), bias.data, 0, NULL, NULL, EPSILON, NULL, NULL));
    assert_values(x, -1, 12, 1, 8);
}

static void v2_keeps_float_statistics_beside_narrow_parameters(void **state) {
    (void)state;
    norm n = make_norm(miopenBFloat16, LAST, miopenBFloat16);
    assert_success(miopenBatchNormalizationForwardTraining_V2(handle, miopenBNSpatial, &one, &zero, BOTH(n.x),
                                                              BOTH(n.y), FOUR(n), n.scale.data, n.bias.data, 0, NULL,
                                                              NULL, EPSILON, n.mean.data, n.spread.data));
    assert_close(n.y, Y, 4e-3f);
    assert_values(n.spread, 0.5f, R);
    assert_success(miopenBatchNormalizationBackward_V2(handle, miopenBNSpatial, &one, &zero, &one, &zero, BOTH(n.x),
                                                       BOTH(n.dy), BOTH(n.y), FOUR(n), n.scale.data, n.dscale.data,
                                                       n.dbias.data, 0, n.mean.data, n.spread.data));
    assert_close(n.y, DX, 4e-3f);
    assert_values(n.dbias, 4, 2);
    write_values(n.spread, (float[]){1, 11});
    assert_success(miopenBatchNormalizationForwardInference_V2(handle, miopenBNSpatial, &one, &zero, BOTH(n.x),
                                                               BOTH(n.y), FOUR(n), n.scale.data, n.bias.data,
                                                               n.mean.data, n.spread.data, EPSILON));
    assert_close(n.y, Y, 4e-3f);
    n.bias = n.mean;
    assert_fails(miopenBatchNormalizationForwardInference_V2(handle, miopenBNSpatial, &one, &zero, BOTH(n.x), BOTH(n.y),
                                                             FOUR(n), n.scale.data, n.bias.data, n.mean.data,
                                                             n.spread.data, EPSILON),
                 miopenStatusNotImplemented, "the same type");
}

static void the_activation_forms_clamp_y_and_its_gradient(void **state) {
    (void)state;
    norm n = make_norm(miopenFloat, FIRST, miopenFloat);
    miopenActivationDescriptor_t f;
    assert_success(miopenCreateActivationDescriptor(&f));
    assert_success(miopenSetActivationDescriptor(f, miopenActivationRELU, 7, 8, 9));
    assert_success(miopenBatchNormForwardTrainingActivation(handle, miopenBNSpatial, &one, &zero, BOTH(n.x), BOTH(n.y),
                                                            FOUR(n), n.scale.data, n.bias.data, 0, NULL, NULL, EPSILON,
                                                            n.mean.data, n.spread.data, f));
    assert_values(n.y, 0, 3, 0, 0, 0, 3, 3 * R, 3 * R);
    assert_success(miopenBatchNormBackwardActivation(
        handle, miopenBNSpatial, &one, &zero, &one, &zero, BOTH(n.x), BOTH(n.dy), BOTH(n.y), FOUR(n), n.scale.data,
        n.bias.data, n.dscale.data, n.dbias.data, EPSILON, n.mean.data, n.spread.data, f));
    assert_values(n.y, 0, 0, DX[2], DX[3], 0, 0, DX[6], DX[7]);
    assert_values(n.dbias, 0, 2);

    write_values(n.spread, (float[]){1, 11});
    assert_success(miopenSetActivationDescriptor(f, miopenActivationCLAMP, -0.5, 2, 0));
    assert_success(miopenBatchNormForwardInferenceActivation(handle, miopenBNSpatial, &one, &zero, BOTH(n.x), BOTH(n.y),
                                                             FOUR(n), n.scale.data, n.bias.data, n.mean.data,
                                                             n.spread.data, EPSILON, f));
    assert_values(n.y, -0.5f, 2, -0.5f, -R, -0.5f, 2, 3 * R, 3 * R);
    assert_success(miopenSetActivationDescriptor(f, miopenActivationELU, 1, 0, 0));
    assert_fails(miopenBatchNormForwardInferenceActivation(handle, miopenBNSpatial, &one, &zero, BOTH(n.x), BOTH(n.y),
                                                           FOUR(n), n.scale.data, n.bias.data, n.mean.data,
                                                           n.spread.data, EPSILON, f),
                 miopenStatusNotImplemented, "can be fused");
    assert_success(miopenDestroyActivationDescriptor(f));
}

/* A GPU splits these sums, for which the handle lends a workspace. There are more streams than it keeps one for. */
static void long_sums_on_many_streams_stay_apart(void **state) {
    (void)state;
    enum { STREAMS = 6 };
    hipStream_t streams[STREAMS];
    array x[STREAMS], mean[STREAMS], spread[STREAMS], scale = pair(miopenFloat, 1, 1), bias = pair(miopenFloat, 0, 0);
    double sums[STREAMS][2] = {0};
    for (int i = 0; i < STREAMS; i++) {
        assert_int_equal(hipStreamCreateWithFlags(&streams[i], hipStreamNonBlocking), hipSuccess);
        x[i] = ARRAY(miopenFloat, LAST, i, 1, 2, 128, 256), mean[i] = pair(miopenFloat, 0, 0),
        spread[i] = pair(miopenFloat, 0, 0);
        float *values = read_values(x[i]);
        for (int k = 0; k < x[i].count; k++) sums[i][k / (128 * 256)] += values[k] += (float)i;
        write_values(x[i], values);
    }
    for (int i = 0; i < STREAMS; i++) {
        assert_success(miopenSetStream(handle, streams[i]));
        assert_success(miopenBatchNormalizationForwardTraining(handle, miopenBNSpatial, &one, &zero, BOTH(x[i]),
                                                               BOTH(x[i]), BOTH(scale), bias.data, 0, NULL, NULL,
                                                               EPSILON, mean[i].data, spread[i].data));
    }
    assert_int_equal(hipDeviceSynchronize(), hipSuccess);
    for (int i = 0; i < STREAMS; i++) {
        assert_values(mean[i], (float)(sums[i][0] / (128 * 256)), (float)(sums[i][1] / (128 * 256)));
        assert_int_equal(hipStreamDestroy(streams[i]), hipSuccess);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(long_sums_on_many_streams_stay_apart),          TEST(the_derived_descriptor_is_float),
        TEST(training_saves_and_moves_the_statistics),       TEST(inference_reads_the_estimates_or_else_the_batch),
        TEST(each_activation_has_its_own_statistics),        TEST(v2_keeps_float_statistics_beside_narrow_parameters),
        TEST(the_activation_forms_clamp_y_and_its_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
