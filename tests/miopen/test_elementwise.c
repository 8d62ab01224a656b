/* Activations and bias. */
#include "support.h"

static miopenActivationDescriptor_t make_activation(miopenActivationMode_t mode, double a, double b, double c) {
    miopenActivationDescriptor_t f;
    assert_success(miopenCreateActivationDescriptor(&f));
    assert_success(miopenSetActivationDescriptor(f, mode, a, b, c));
    return f;
}

static void the_descriptor_keeps_doubles(void **state) {
    (void)state;
    miopenActivationDescriptor_t f = make_activation(miopenActivationPOWER, 0.1, 0.2, 0.3);
    miopenActivationMode_t mode;
    double v[3];
    assert_bad(miopenSetActivationDescriptor(f, 11, 0, 0, 0), "mode is 11");
    assert_success(miopenGetActivationDescriptor(f, &mode, v, v + 1, v + 2));
    assert_int_equal(mode, miopenActivationPOWER);
    assert_memory_equal(v, ((double[]){0.1, 0.2, 0.3}), sizeof v);
    assert_success(miopenDestroyActivationDescriptor(f));
}

/* At x = -2, 0, 0.25 and 3, with dy = 2 and the parameters 0.5, 2 and 3. */
static const struct {
    float y[4], dx[4];
} modes[] = {
    [miopenActivationPASTHRU] = {{-2, 0, 0.25f, 3}, {2, 2, 2, 2}},
    [miopenActivationLOGISTIC] = {{0.1192029f, 0.5f, 0.5621765f, 0.9525741f},
                                  {0.2099872f, 0.5f, 0.4922682f, 0.09035332f}},
    [miopenActivationTANH] = {{-1.523188f, 0, 0.248706f, 1.810297f}, {0.8399487f, 2, 1.969073f, 0.3614133f}},
    [miopenActivationRELU] = {{0, 0, 0.25f, 3}, {0, 0, 2, 2}},
    [miopenActivationSOFTRELU] = {{0.126928f, 0.6931472f, 0.8259394f, 3.048587f},
                                  {0.2384058f, 1, 1.124353f, 1.905148f}},
    [miopenActivationABS] = {{2, 0, 0.25f, 3}, {-2, -2, 2, 2}},
    [miopenActivationPOWER] = {{0, 0.125f, 1, 274.625f}, {0, 3, 12, 507}},
    [miopenActivationCLIPPEDRELU] = {{0, 0, 0.25f, 0.5f}, {0, 0, 2, 0}},
    [miopenActivationLEAKYRELU] = {{-1, 0, 0.25f, 3}, {1, 1, 2, 2}},
    [miopenActivationELU] = {{-0.4323324f, 0, 0.25f, 3}, {0.1353353f, 1, 2, 2}},
    [miopenActivationCLAMP] = {{0.5f, 0.5f, 0.5f, 2}, {0, 0, 0, 0}},
};

static void each_mode_and_its_gradient(void **state) {
    (void)state;
    array x = ARRAY(miopenFloat, FIRST, 0, 1, 2, 1, 2), y = ARRAY(miopenFloat, LAST, 0, 1, 2, 1, 2);
    array dy = ARRAY(miopenFloat, GAPS, 0, 1, 2, 1, 2), dx = ARRAY(miopenFloat, UNALIGNED, 0, 1, 2, 1, 2);
    write_values(x, (float[]){-2, 0, 0.25f, 3});
    fill(dy, 2);
    for (int mode = 0; mode < LENGTH(modes); mode++) {
        miopenActivationDescriptor_t f = make_activation(mode, 0.5, 2, 3);
        fill(y, NAN);
        fill(dx, NAN);
        assert_success(miopenActivationForward(handle, f, &ONE, BOTH(x), &ZERO, BOTH(y)));
        assert_close(y, modes[mode].y, 1e-5f);
        assert_success(miopenActivationBackward(handle, f, &ONE, BOTH(y), BOTH(dy), BOTH(x), &ZERO, BOTH(dx)));
        assert_close(dx, modes[mode].dx, 1e-5f);
        assert_success(miopenDestroyActivationDescriptor(f));
    }
}

static void gradients_survive_a_forward_pass_in_place(void **state) {
    (void)state;
    static const miopenActivationMode_t able[] = {miopenActivationLOGISTIC, miopenActivationTANH, miopenActivationRELU,
                                                  miopenActivationLEAKYRELU, miopenActivationELU};
    array x = ARRAY(miopenFloat, FIRST, 0, 4), dy = ARRAY(miopenFloat, FIRST, 0, 4);
    for (int i = 0; i < LENGTH(able); i++) {
        miopenActivationDescriptor_t f = make_activation(able[i], 0.5, 2, 3);
        write_values(x, (float[]){-2, 0, 0.25f, 3});
        fill(dy, 2);
        assert_success(miopenActivationForward(handle, f, &ONE, BOTH(x), &ZERO, BOTH(x)));
        assert_success(miopenActivationBackward(handle, f, &ONE, BOTH(x), BOTH(dy), BOTH(x), &ZERO, BOTH(dy)));
        assert_close(dy, modes[able[i]].dx, 1e-5f);
        assert_success(miopenDestroyActivationDescriptor(f));
    }
}

static void relu_passes_nan_and_stops_minus_infinity(void **state) {
    (void)state;
    miopenActivationDescriptor_t f = make_activation(miopenActivationRELU, 0, 0, 0);
    array x = ARRAY(miopenFloat, FIRST, 0, 3);
    write_values(x, (float[]){NAN, -INFINITY, 1});
    assert_success(miopenActivationForward(handle, f, &ONE, BOTH(x), &ZERO, BOTH(x)));
    assert_values(x, NAN, 0, 1);
    assert_success(miopenDestroyActivationDescriptor(f));
}

static void activations_blend_in_each_type_across_shapes(void **state) {
    (void)state;
    miopenActivationDescriptor_t f = make_activation(miopenActivationRELU, 0, 0, 0);
    _Alignas(float) char scalars[9];
    memcpy(scalars + 1, (float[]){2, -0.5f}, 8);
    for (int i = 0; i < 3; i++) {
        miopenDataType_t type = (miopenDataType_t[]){miopenFloat, miopenHalf, miopenBFloat16}[i];
        array x = ARRAY(type, FIRST, 0, 4), y = ARRAY(type, GAPS, 0, 2, 2);
        write_values(x, (float[]){-1, 2, 3, -4});
        write_values(y, (float[]){2, 4, 6, 8});
        assert_success(miopenActivationForward(handle, f, scalars + 1, BOTH(x), scalars + 5, BOTH(y)));
        assert_values(y, -1, 2, 3, -4);
    }
    assert_success(miopenDestroyActivationDescriptor(f));
}

static void a_bad_activation_writes_nothing(void **state) {
    (void)state;
    miopenActivationDescriptor_t f = make_activation(miopenActivationRELU, 0, 0, 0);
    array x = ARRAY(miopenFloat, FIRST, 0, 2), y = ARRAY(miopenFloat, FIRST, 0, 2), z = ARRAY(miopenFloat, FIRST, 0, 3);
    fill(y, 7);
    assert_bad(miopenActivationForward(handle, f, &ONE, BOTH(z), &ZERO, BOTH(y)), "[3]");
    assert_bad(miopenActivationForward(handle, f, NULL, BOTH(x), &ZERO, BOTH(y)), "alpha is NULL");
    assert_bad(miopenActivationForward(handle, f, &ONE, x.desc, NULL, &ZERO, BOTH(y)), "x is NULL");
    assert_bad(miopenActivationForward(handle, NULL, &ONE, BOTH(x), &ZERO, BOTH(y)), "activDesc is NULL");
    assert_bad(miopenActivationBackward(handle, f, &ONE, BOTH(z), BOTH(x), BOTH(x), &ZERO, BOTH(y)), "yDesc has 3");
    assert_success(miopenSet4dTensorDescriptor(x.desc, miopenFloat8_fnuz, 1, 1, 1, 2));
    assert_fails(miopenActivationForward(handle, f, &ONE, BOTH(x), &ZERO, BOTH(y)), miopenStatusNotImplemented,
                 "xDesc is miopenFloat8_fnuz");
    assert_values(y, 7, 7);
    assert_success(miopenDestroyActivationDescriptor(f));
}

static void bias_follows_miopens_formula_in_each_layout(void **state) {
    (void)state;
    for (placing place = FIRST; place <= UNALIGNED; place++) {
        miopenDataType_t type = place == LAST ? miopenBFloat16 : miopenFloat;
        array y = ARRAY(type, place, 0, 2, 2, 1, 2), b = ARRAY(type, place, 0, 1, 2, 1, 1);
        write_values(y, (float[]){1, 2, 3, 4, 5, 6, 7, 8});
        write_values(b, (float[]){10, 20});
        assert_success(miopenConvolutionForwardBias(handle, &ONE, BOTH(b), &ZERO, BOTH(y)));
        assert_values(y, 11, 12, 23, 24, 15, 16, 27, 28);
        assert_success(miopenConvolutionForwardBias(handle, &ONE, BOTH(b), &ONE, BOTH(y)));
        assert_values(y, 32, 34, 66, 68, 40, 42, 74, 76);

        assert_success(miopenConvolutionBackwardBias(handle, &(float){0.5f}, BOTH(y), &(float){-1}, BOTH(b)));
        assert_values(b, 64, 122);
        assert_success(miopenConvolutionBackwardBias(handle, &ONE, BOTH(y), &ZERO, BOTH(b)));
        assert_values(b, 148, 284);
    }
}

static void a_bias_must_match_the_channels(void **state) {
    (void)state;
    array y = ARRAY(miopenFloat, FIRST, 0, 2, 2, 1, 2), wide = ARRAY(miopenFloat, FIRST, 0, 1, 3, 1, 1);
    array flat = ARRAY(miopenFloat, FIRST, 0, 2);
    assert_bad(miopenConvolutionForwardBias(handle, &ONE, BOTH(wide), &ZERO, BOTH(y)), "length 1 of bDesc is 3");
    assert_bad(miopenConvolutionBackwardBias(handle, &ONE, BOTH(y), &ZERO, BOTH(flat)), "dbDesc has rank 1");
    assert_bad(miopenConvolutionBackwardBias(handle, &ONE, NULL, y.data, &ZERO, BOTH(flat)), "dyDesc is NULL");
}

static void profiling_times_only_while_it_is_on(void **state) {
    (void)state;
    array y = ARRAY(miopenFloat, FIRST, 0, 2, 4, 64), b = ARRAY(miopenFloat, FIRST, 0, 1, 4, 1);
    float times[3];
    for (int i = 0; i < 3; i++) {
        assert_success(miopenEnableProfiling(handle, i == 1));
        assert_success(miopenConvolutionForwardBias(handle, &ONE, BOTH(b), &ZERO, BOTH(y)));
        assert_success(miopenGetKernelTime(handle, &times[i]));
    }
    assert_true(times[0] == 0 && times[1] > 0 && times[2] == times[1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_descriptor_keeps_doubles),
        TEST(each_mode_and_its_gradient),
        TEST(gradients_survive_a_forward_pass_in_place),
        TEST(relu_passes_nan_and_stops_minus_infinity),
        TEST(activations_blend_in_each_type_across_shapes),
        TEST(a_bad_activation_writes_nothing),
        TEST(bias_follows_miopens_formula_in_each_layout),
        TEST(a_bias_must_match_the_channels),
        TEST(profiling_times_only_while_it_is_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
