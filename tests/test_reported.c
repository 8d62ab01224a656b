/* Values on which other libraries went wrong, on the best device. data/reported.txt has those that are only shapes. */
#include "support/arrays.h"
#include "support/hollow.h"
#include "support/notation.h"
#include "support/sizes.h"
#include "support/testing.h"

#include <math.h>
#include <stdio.h>

static kiln_status run(const char *notation, void *args) {
    problem_line line = {0};
    snprintf(line.rest, sizeof line.rest, "%s", notation);
    description d = line_describe(&line, KILN_F32, 0);
    return run_once(&d, args);
}

static void *floats(const double *values, i64 count) { return array_of(KILN_F32, values, count); }
static void *unset(i64 count) { return array_filled(KILN_F32, NAN, count); }
static void assert_floats(const void *array, const double *want, i64 count) {
    assert_array(KILN_F32, array, want, count);
}

static void activations_keep_their_limits(void **state) {
    (void)state;
    kiln_activation_args a = {sizeof a, .x = floats(NUMBERS(NAN, INFINITY, -INFINITY, 0, 1, -1)), .y = unset(6)};
    assert_ok(run("activation.0 x=[2,3] y=x function.mode=3", &a));
    assert_floats(a.y, NUMBERS(NAN, INFINITY, 0, 0, 1, 0));
    assert_ok(run("activation.0 x=[2,3] y=x function.mode=11", &a));
    assert_floats(a.y, NUMBERS(NAN, INFINITY, 0, 0, 0.841344746, -0.158655254));

    a.x = floats(NUMBERS(20, 50, 100, 250, 500)), a.dy = array_filled(KILN_F32, 1, 5), a.dx = unset(5);
    assert_ok(run("activation.0 x=[5] y=x function.mode=4", &a));
    assert_floats(a.y, NUMBERS(20, 50, 100, 250, 500));
    assert_ok(run("activation.1 x=[5] dy=x dx=x function.mode=4", &a));
    assert_floats(a.dx, NUMBERS(1, 1, 1, 1, 1));
}

static void a_beta_of_zero_ignores_nan_in_the_output(void **state) {
    (void)state;
    kiln_arithmetic_args a = {sizeof a, .beta = &(float){0}, .a = floats(NUMBERS(1, 2)), .b = floats(NUMBERS(3, 4)),
                              .y = unset(2)};
    assert_ok(run("arithmetic.3 a=[2] b=a y=a", &a));
    assert_floats(a.y, NUMBERS(3, 8));
}

static void a_constant_feature_has_no_variance(void **state) {
    (void)state;
    enum { BATCH = 64, FEATURES = 512 };
    static double x[BATCH * FEATURES], zeros[BATCH * FEATURES];
    for (int i = 0; i < COUNT(x); i++) x[i] = 1000.1 + i % FEATURES;
    kiln_batch_norm_args a = {sizeof a,
                              .epsilon = 1e-5,
                              .momentum = 1,
                              .x = floats(x, COUNT(x)),
                              .y = unset(COUNT(x)),
                              .running_mean = floats(zeros, FEATURES),
                              .running_variance = floats(zeros, FEATURES)};
    assert_ok(run("batch_norm.0 x=[64,512,1,1] y=x parameters=[1,512,1,1] running_type=1", &a));
    assert_floats(a.y, zeros, COUNT(x));
    assert_floats(a.running_variance, zeros, FEATURES);
}

static void an_empty_sequence_gives_zeros(void **state) {
    (void)state;
    kiln_rnn_args a = {sizeof a, .lengths = (i32[]){5, 0, 5}, .w = floats(NUMBERS(2, 1)), .y = unset(15),
                       .hy = unset(3)};
    a.x = array_filled(KILN_F32, 1, 15);
    assert_ok(run("rnn.0 cell=1 layout=1 hidden=1 x=[5,3,1] y=x hy=[1,3,1]", &a));
    assert_floats(a.y, NUMBERS(2, 0, 2, 4, 0, 4, 6, 0, 6, 8, 0, 8, 10, 0, 10));
    assert_floats(a.hy, NUMBERS(10, 0, 10));
}

/* With equal scores a row is the mean of the values that it sees. */
static void masked_rows_give_zeros_in_both_passes(void **state) {
    (void)state;
    double mask[64], v[64], o[64], dv[64], zeros[64] = {0};
    for (int i = 0; i < 64; i++)
        mask[i] = i < 32 && i % 8 < 4, v[i] = i, o[i] = i < 32 ? 12 + i % 8 : 0, dv[i] = i < 32;
    kiln_attention_args a = {sizeof a,
                             .q = floats(zeros, 64),
                             .k = floats(zeros, 64),
                             .v = floats(v, 64),
                             .o = unset(64),
                             .mask = array_of(KILN_BOOL, mask, 64),
                             .lse = unset(8),
                             .d_o = array_filled(KILN_F32, 1, 64),
                             .dq = unset(64),
                             .dk = unset(64),
                             .dv = unset(64)};
    assert_ok(run("attention.0 q=[1,1,8,8] k=q v=q o=q mask=bool[1,1,8,8] lse=[1,1,8]", &a));
    assert_floats(a.o, o, 64);
    assert_ok(run("attention.1 q=[1,1,8,8] k=q v=q o=q mask=bool[1,1,8,8] lse=[1,1,8] d_o=q dq=q dk=q dv=q", &a));
    assert_floats(a.dq, zeros, 64), assert_floats(a.dk, zeros, 64), assert_floats(a.dv, dv, 64);
}

static void nan_in_a_masked_key_has_no_effect(void **state) {
    (void)state;
    void *counting = floats(NUMBERS(0, 1, 2, 3, 4, 5, 6, 7));
    kiln_attention_args a = {sizeof a,      .q = counting, .k = floats(NUMBERS(0, 1, 2, 3, NAN, 5, 6, 7)),
                             .v = counting, .o = unset(8), .mask = array_of(KILN_BOOL, NUMBERS(1, 0, 1, 0))};
    assert_ok(run("attention.0 q=[1,1,2,4] k=q v=q o=q mask=bool[1,1,2,2]", &a));
    assert_floats(a.o, NUMBERS(0, 1, 2, 3, 0, 1, 2, 3));
}

static void one_causal_query_stands_where_it_is_told(void **state) {
    (void)state;
    kiln_attention_args a = {sizeof a, .q = floats(NUMBERS(0)), .k = floats(NUMBERS(1, 2, 3)),
                             .v = floats(NUMBERS(2, 4, 9)), .o = unset(1)};
    assert_ok(run("attention.0 q=[1,1,1,1] k=[1,1,3,1] v=k o=q causal=1", &a));
    assert_floats(a.o, NUMBERS(2));
    assert_ok(run("attention.0 q=[1,1,1,1] k=[1,1,3,1] v=k o=q causal=2", &a));
    assert_floats(a.o, NUMBERS(5));
}

/* The cache is the middle four of twelve numbers. The others are NaN, and would spoil o if they were read. */
static void bad_lengths_stay_inside_the_cache(void **state) {
    (void)state;
    static const struct {
        double seqlens_k, o[2], cache[4];
    } cases[] = {{-5, {0, 0}, {1, 1, 1, 1}}, {1000, {3, 3.5}, {1, 1, 7, 5}}, {0, {7, 0}, {7, 1, 1, 1}}};
    for (int i = 0; i < COUNT(cases); i++) {
        double cache[] = {NAN, NAN, NAN, NAN, 1, 1, 1, 1, NAN, NAN, NAN, NAN};
        float *k = floats(cache, 12), *v = floats(cache, 12);
        kiln_gqa_args a = {sizeof a,
                           .q = floats(NUMBERS(0, 0)),
                           .k = floats(NUMBERS(7, 5)),
                           .v = floats(NUMBERS(7, 5)),
                           .k_cache = k + 4,
                           .v_cache = v + 4,
                           .o = unset(2),
                           .seqlens_k = array_of(KILN_I32, &cases[i].seqlens_k, 1)};
        kiln_status status =
            run("gqa.0 q=[1,1,2,1] o=q k=q v=q k_cache=[1,1,4,1] v_cache=k_cache seqlens_k=i32[1]", &a);
        if (arrays_device->kind == DEVICE_CPU && cases[i].seqlens_k != 0) {
            assert_refused(status, KILN_BAD_ARGUMENT, "seqlens_k");
        } else {
            assert_ok(status);
            assert_floats(a.o, cases[i].o, 2);
            memcpy(cache + 4, cases[i].cache, sizeof cases[i].cache);
        }
        assert_floats(k, cache, 12), assert_floats(v, cache, 12);
    }
}

static void measuring_tiny_images_of_every_size_shares_their_kernels(void **state) {
    (void)state;
    static const problem_line lines[] = {{"", "conv.0 x=[1,3,N,N] w=[8,3,3,3] pad=1,1"},
                                         {"", "conv.0 x=[1,3,N,N]last w=[8,3,3,3]last pad=1,1"}};
    for (int i = 0; i < 2 * COUNT(lines); i++) {
        kiln_device *gpu = hollow_gpu_open();
        if (!gpu) skip();
        for (i64 size = 128; size >= 2; size--) {
            description d = line_describe(&lines[i / 2], i % 2 ? KILN_F16 : KILN_F32, size);
            assert_ok(kiln_find(gpu, &d, &(kiln_plan_options){8, KILN_MEASURE}, &(kiln_choice){0}, 1, &(size_t){0}));
        }
        assert_in_range(kernel_count(gpu), 1, 2);
        kiln_device_close(gpu);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(activations_keep_their_limits),
        cmocka_unit_test(a_beta_of_zero_ignores_nan_in_the_output),
        cmocka_unit_test(a_constant_feature_has_no_variance),
        cmocka_unit_test(an_empty_sequence_gives_zeros),
        cmocka_unit_test(masked_rows_give_zeros_in_both_passes),
        cmocka_unit_test(nan_in_a_masked_key_has_no_effect),
        cmocka_unit_test(one_causal_query_stands_where_it_is_told),
        cmocka_unit_test(bad_lengths_stay_inside_the_cache),
        cmocka_unit_test(measuring_tiny_images_of_every_size_shares_their_kernels),
    };
    return cmocka_run_group_tests(tests, arrays_setup, arrays_teardown);
}
