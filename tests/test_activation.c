/* Activations and bias on the best device: special values, in place, strides, and refusals. */
#include "support/arrays.h"
#include "support/testing.h"

#include <math.h>

#define F32(...) KILN_DENSE(KILN_F32, __VA_ARGS__)
#define INF INFINITY

static kiln_activation forward_of(kiln_function f, kiln_tensor t) {
    return (kiln_activation){sizeof(kiln_activation), KILN_ACTIVATION_FORWARD, f, .x = t, .y = t};
}

static kiln_activation backward_of(kiln_function f, kiln_tensor t) {
    return (kiln_activation){sizeof(kiln_activation), KILN_ACTIVATION_BACKWARD, f, .x = t, .dy = t, .dx = t};
}

/* Each mode at minus infinity, 0, infinity and a number that is near 0, where a careless formula would cancel. */
#define TINY 0x1p-20
static const struct {
    kiln_function f;
    double value[4], slope[4];
} limits[] = {
    {{KILN_IDENTITY}, {-INF, 0, INF, -TINY}, {1, 1, 1, 1}},
    {{KILN_SIGMOID}, {0, 0.5, 1, 0.5}, {0, 0.25, 0, 0.25}},
    {{KILN_SCALED_TANH, 2, 3}, {-3, 0, 3, -6 * TINY}, {0, 6, 0, 6}},
    {{KILN_RELU}, {0, 0, INF, 0}, {0, 0, 1, 0}},
    {{KILN_SOFTPLUS}, {0, M_LN2, INF, M_LN2}, {0, 0.5, 1, 0.5}},
    {{KILN_ABS}, {INF, 0, INF, TINY}, {-1, -1, 1, -1}},
    {{KILN_POWER, 4, 1, 0.5f}, {0, 2, INF, 2}, {0, 0.25, 0, 0.25}},
    {{KILN_CLIPPED_RELU, 6}, {0, 0, 6, 0}, {0, 0, 0, 0}},
    {{KILN_LEAKY_RELU, 0.25f}, {-INF, 0, INF, -TINY / 4}, {0.25, 0.25, 1, 0.25}},
    {{KILN_ELU, 2}, {-2, 0, INF, -2 * TINY}, {0, 2, 1, 2}},
    {{KILN_CLAMP, -1, 2}, {-1, 0, 2, -TINY}, {0, 1, 0, 1}},
    {{KILN_GELU}, {0, 0, INF, -TINY / 2}, {0, 0.5, 1, 0.5}},
    {{KILN_GELU_TANH}, {0, 0, INF, -TINY / 2}, {0, 0.5, 1, 0.5}},
    {{KILN_SILU}, {0, 0, INF, -TINY / 2}, {0, 0.5, 1, 0.5}},
    {{KILN_TANH}, {-1, 0, 1, -TINY}, {0, 1, 0, 1}},
};

static void every_mode_keeps_nan_and_has_its_limits(void **state) {
    (void)state;
    void *x = array_of(KILN_F32, NUMBERS(-INF, 0, INF, -TINY, NAN)), *dy = array_filled(KILN_F32, 2, 5);
    for (int i = 0; i < COUNT(limits); i++) {
        const double *v = limits[i].value, *s = limits[i].slope;
        void *out = array_filled(KILN_F32, NAN, 5);
        kiln_activation_args args = {sizeof args, .x = x, .y = out, .dy = dy, .dx = out};
        kiln_activation forward = forward_of(limits[i].f, F32(5)), backward = backward_of(limits[i].f, F32(5));
        assert_ok(run_once(&forward, &args));
        assert_array(KILN_F32, out, NUMBERS(v[0], v[1], v[2], v[3], NAN));
        assert_ok(run_once(&backward, &args));
        assert_array(KILN_F32, out, NUMBERS(2 * s[0], 2 * s[1], 2 * s[2], 2 * s[3], NAN));
    }
}

static void both_passes_work_in_place_and_skip_gaps(void **state) {
    (void)state;
    for (u32 type = KILN_F32; type <= KILN_BF16; type++) {
        kiln_tensor t = {type, 2, {2, 2}, {1, 3}};
        void *x = array_of(type, NUMBERS(-4, 2, -7, 6, -8)), *dy = array_of(type, NUMBERS(1, 2, 3, 4, 5));
        kiln_activation d = forward_of((kiln_function){KILN_LEAKY_RELU, 0.5f}, t);
        assert_ok(run_once(&d, &(kiln_activation_args){sizeof(kiln_activation_args), .x = x, .y = x}));
        assert_array(type, x, NUMBERS(-2, 2, -7, 6, -4));

        d = backward_of(d.function, t);
        d.y = t, d.x = (kiln_tensor){0};
        assert_ok(run_once(&d, &(kiln_activation_args){sizeof(kiln_activation_args), .y = x, .dy = dy, .dx = dy}));
        assert_array(type, dy, NUMBERS(0.5, 2, 3, 4, 2.5));
    }
}

static void the_layout_may_change_and_the_output_blend(void **state) {
    (void)state;
    kiln_activation d = forward_of((kiln_function){KILN_RELU}, F32(1, 2, 3));
    d.y = kiln_channels_last(d.x);
    kiln_activation_args args = {sizeof args, .alpha = &(float){2}, .beta = &(float){-1},
                                 .x = array_of(KILN_F32, NUMBERS(1, -2, 3, 4, 5, 6)),
                                 .y = array_filled(KILN_F32, 1, 6)};
    assert_ok(run_once(&d, &args));
    assert_array(KILN_F32, args.y, NUMBERS(1, 7, -1, 9, 5, 11));
}

static void bad_activations_are_refused(void **state) {
    (void)state;
    kiln_activation_args args = {sizeof args, .x = array_filled(KILN_F32, -1, 8), .y = array_filled(KILN_F32, 7, 6)};
    kiln_activation good = forward_of((kiln_function){KILN_RELU}, F32(2, 3)), d;
    d = good, d.function.mode = 15;
    assert_refused(run_once(&d, &args), KILN_BAD_ARGUMENT, "15");
    d = good, d.x = F32(3, 2);
    assert_refused(run_once(&d, &args), KILN_BAD_ARGUMENT, "x has shape [3,2], but y is [2,3]");
    d = good, d.x.type = KILN_F16;
    assert_refused(run_once(&d, &args), KILN_BAD_ARGUMENT, "x is f16, but y is f32");
    d = good, d.x.type = d.y.type = KILN_I32;
    assert_refused(run_once(&d, &args), KILN_BAD_ARGUMENT, "y is i32");
    d = good, d.y.stride[0] = 0;
    assert_refused(run_once(&d, &args), KILN_BAD_ARGUMENT, "overlaps itself");
    d = backward_of((kiln_function){KILN_GELU}, good.x), d.y = d.x, d.x = (kiln_tensor){0};
    assert_refused(run_once(&d, &args), KILN_BAD_ARGUMENT, "needs x");
    args.x = NULL;
    assert_refused(run_once(&good, &args), KILN_BAD_ARGUMENT, "x is NULL");
    args.x = args.y, good.x.stride[0] = 1, good.x.stride[1] = 2;
    assert_refused(run_once(&good, &args), KILN_BAD_ARGUMENT, "in place needs equal addresses and strides");
    assert_array(KILN_F32, args.y, NUMBERS(7, 7, 7, 7, 7, 7));
}

static void a_bias_is_added_in_place(void **state) {
    (void)state;
    kiln_bias d = {sizeof d, KILN_BIAS_FORWARD, KILN_DENSE(KILN_F16, 2, 2, 2), KILN_DENSE(KILN_F16, 2, 2, 2), F32(2)};
    void *y = array_of(KILN_F16, NUMBERS(1, 2, 3, 4, 5, 6, 7, NAN));
    kiln_bias_args args = {sizeof args, .x = y, .y = y, .bias = array_of(KILN_F32, NUMBERS(10, 20))};
    assert_ok(run_once(&d, &args));
    assert_array(KILN_F16, y, NUMBERS(11, 12, 23, 24, 15, 16, 27, NAN));
    d.bias = F32(3);
    assert_refused(run_once(&d, &args), KILN_BAD_ARGUMENT, "bias has shape [3], but y has 2 channels");
    d.bias = KILN_DENSE(KILN_BF16, 2);
    assert_refused(run_once(&d, &args), KILN_BAD_ARGUMENT, "bias is bf16");
}

/* One running sum in f32 would stop growing long before the end. */
static void a_bias_gradient_is_right_for_any_number_of_terms(void **state) {
    (void)state;
    kiln_bias_args args = {sizeof args, .dy = array_of(KILN_F32, NUMBERS(0.1, 3)),
                           .dbias = array_filled(KILN_F32, NAN, 2)};
    kiln_bias d = {sizeof d, KILN_BIAS_BACKWARD, .y = {KILN_F32, 3, {1, 2, 30000000}, {0, 1, 0}}, .bias = F32(2)};
    assert_ok(run_once(&d, &args));
    assert_array(KILN_F32, args.dbias, NUMBERS(3e6, 9e7));
    d.y = F32(0, 2, 5);
    assert_ok(run_once(&d, &args));
    assert_array(KILN_F32, args.dbias, NUMBERS(0, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_mode_keeps_nan_and_has_its_limits),
        cmocka_unit_test(both_passes_work_in_place_and_skip_gaps),
        cmocka_unit_test(the_layout_may_change_and_the_output_blend),
        cmocka_unit_test(bad_activations_are_refused),
        cmocka_unit_test(a_bias_is_added_in_place),
        cmocka_unit_test(a_bias_gradient_is_right_for_any_number_of_terms),
    };
    return cmocka_run_group_tests(tests, arrays_setup, arrays_teardown);
}
