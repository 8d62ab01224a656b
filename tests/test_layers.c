/* The layers on the best device: special values, empty tensors, and working in place. */
#include "support/arrays.h"
#include "support/testing.h"

#include <math.h>

#define F32(...) KILN_DENSE(KILN_F32, __VA_ARGS__)
#define INF INFINITY
#define RUN(problem, type, ...) assert_ok(run_once(&(problem), &(type){sizeof(type), __VA_ARGS__}))

static void *unwritten(i64 count) { return array_filled(KILN_F32, NAN, count); }

static void softmax_spoils_only_the_rows_that_have_no_answer(void **state) {
    (void)state;
    for (u32 log = 0; log <= 1; log++) {
        void *x = array_of(KILN_F32, NUMBERS(3e38, 3e38, -INF, -1e30, NAN, 0, INF, 0, -INF, -INF));
        kiln_softmax d = {sizeof d, KILN_SOFTMAX_FORWARD, 1 << 1, log, .x = F32(5, 2), .y = F32(5, 2)};
        RUN(d, kiln_softmax_args, .x = x, .y = x);
        if (log) assert_array(KILN_F32, x, NUMBERS(-M_LN2, -M_LN2, -INF, 0, NAN, NAN, NAN, NAN, NAN, NAN));
        else assert_array(KILN_F32, x, NUMBERS(0.5, 0.5, 0, 1, NAN, NAN, NAN, NAN, NAN, NAN));
    }
}

static void softmax_s_gradient_may_replace_either_input(void **state) {
    (void)state;
    for (int over_y = 0; over_y <= 1; over_y++) {
        void *y = array_of(KILN_F32, NUMBERS(0.25, 0.75)), *dy = array_of(KILN_F32, NUMBERS(32, 16));
        kiln_softmax d = {sizeof d, KILN_SOFTMAX_BACKWARD, 1, .y = F32(2), .dy = F32(2), .dx = F32(2)};
        RUN(d, kiln_softmax_args, .y = y, .dy = dy, .dx = over_y ? y : dy);
        assert_array(KILN_F32, over_y ? y : dy, NUMBERS(3, -3));
    }
}

static void an_extreme_is_the_first_and_nan_wins_unless_skipped(void **state) {
    (void)state;
    void *x = array_of(KILN_F32, NUMBERS(1, 7, 7, 2, NAN, NAN, NAN, NAN, NAN, -INF, -INF, -INF));
    void *y = unwritten(4), *indices = array_filled(KILN_I32, -1, 4);
    kiln_reduce d = {sizeof d, KILN_REDUCE, KILN_REDUCE_MAX, 0, F32(4, 3), F32(4, 1), KILN_DENSE(KILN_I32, 4, 1)};
    RUN(d, kiln_reduce_args, .x = x, .y = y, .indices = indices);
    assert_array(KILN_F32, y, NUMBERS(7, NAN, NAN, -INF));
    assert_array(KILN_I32, indices, NUMBERS(1, 1, 0, 0));
    d.skip_nan = 1;
    RUN(d, kiln_reduce_args, .x = x, .y = y, .indices = indices);
    assert_array(KILN_F32, y, NUMBERS(7, 2, NAN, -INF));
    assert_array(KILN_I32, indices, NUMBERS(1, 0, 0, 0));
}

static void a_reduction_of_nothing_is_its_identity(void **state) {
    (void)state;
    const double cases[][2] = {
        {KILN_REDUCE_SUM, 0}, {KILN_REDUCE_PRODUCT, 1}, {KILN_REDUCE_MEAN, NAN}, {KILN_REDUCE_NORM2, 0}};
    for (int i = 0; i < COUNT(cases); i++) {
        void *y = array_filled(KILN_F32, 5, 2);
        kiln_reduce d = {sizeof d, KILN_REDUCE, (u32)cases[i][0], .x = F32(2, 0), .y = F32(2, 1)};
        RUN(d, kiln_reduce_args, .y = y);
        assert_array(KILN_F32, y, NUMBERS(cases[i][1], cases[i][1]));
    }
}

static void a_sum_of_halves_is_kept_in_more_bits(void **state) {
    (void)state;
    void *y = unwritten(1);
    kiln_reduce d = {sizeof d, KILN_REDUCE, KILN_REDUCE_SUM, .x = {KILN_F16, 1, {30000000}}, .y = F32(1)};
    RUN(d, kiln_reduce_args, .x = array_filled(KILN_F16, 1, 1), .y = y);
    assert_array(KILN_F32, y, NUMBERS(30000000));
}

static void arithmetic_keeps_nan_and_saturates_integers(void **state) {
    (void)state;
    for (u32 op = KILN_ARITHMETIC_MIN; op <= KILN_ARITHMETIC_MAX; op++) {
        void *a = array_of(KILN_F32, NUMBERS(NAN, 1, 2)), *b = array_of(KILN_F32, NUMBERS(1, NAN, 3));
        kiln_arithmetic d = {sizeof d, op, F32(3), F32(3), F32(3)};
        RUN(d, kiln_arithmetic_args, .a = a, .b = b, .y = a);
        assert_array(KILN_F32, a, NUMBERS(NAN, NAN, op == KILN_ARITHMETIC_MIN ? 2 : 3));
    }
    void *y = array_of(KILN_I8, NUMBERS(1, 3, 100, -100));
    kiln_arithmetic d = {sizeof d, KILN_ARITHMETIC_TRANSFORM, KILN_DENSE(KILN_I8, 4), .y = KILN_DENSE(KILN_I8, 4)};
    RUN(d, kiln_arithmetic_args, .alpha = &(float){1.5f}, .a = y, .y = y);
    assert_array(KILN_I8, y, NUMBERS(2, 4, 127, -128));
}

static void dropout_gives_zero_for_whatever_it_drops(void **state) {
    (void)state;
    void *x = array_of(KILN_F32, NUMBERS(NAN, -INF, 3));
    kiln_dropout d = {sizeof d, KILN_DROPOUT_DRAW, F32(3), F32(3)};
    RUN(d, kiln_dropout_args, .x = x, .y = x, .probability = 0);
    assert_array(KILN_F32, x, NUMBERS(NAN, -INF, 3));
    RUN(d, kiln_dropout_args, .x = x, .y = x, .probability = 1);
    assert_array(KILN_F32, x, NUMBERS(0, 0, 0));
}

static kiln_batch_norm training_of(kiln_tensor x) {
    return (kiln_batch_norm){sizeof(kiln_batch_norm),          KILN_BATCH_NORM_TRAINING, .x = x, .y = x, .dx = x,
                             .parameters = F32(1, x.shape[1]), .running_type = KILN_F32};
}

/* The features have a mean that swamps their squares in f32, no variance, and a NaN. */
static void batch_norm_keeps_its_features_apart_in_place(void **state) {
    (void)state;
    void *x = array_of(KILN_F32, NUMBERS(999999, 5, 1, 1000001, 5, NAN));
    void *mean = unwritten(3), *variance = unwritten(3);
    kiln_batch_norm d = training_of(F32(2, 3));
    RUN(d, kiln_batch_norm_args, .epsilon = 3, .momentum = 1, .x = x, .y = x, .running_mean = mean,
        .running_variance = variance);
    assert_array(KILN_F32, x, NUMBERS(-0.5, 0, NAN, 0.5, 0, NAN));
    assert_array(KILN_F32, mean, NUMBERS(1000000, 5, NAN));
    assert_array(KILN_F32, variance, NUMBERS(2, 0, NAN));
}

static void an_empty_batch_moves_no_statistics(void **state) {
    (void)state;
    void *mean = array_filled(KILN_F32, 4, 2), *variance = array_filled(KILN_F32, 9, 2), *dscale = unwritten(2);
    kiln_batch_norm d = training_of(F32(0, 2));
    RUN(d, kiln_batch_norm_args, .epsilon = 1, .momentum = 0.5, .running_mean = mean, .running_variance = variance);
    assert_array(KILN_F32, mean, NUMBERS(4, 4));
    assert_array(KILN_F32, variance, NUMBERS(9, 9));
    d.op = KILN_BATCH_NORM_TRAINING_BACKWARD;
    RUN(d, kiln_batch_norm_args, .epsilon = 1, .dscale = dscale);
    assert_array(KILN_F32, dscale, NUMBERS(0, 0));
}

/* The windows hold only padding, a tie, NaN and minus infinity. */
static void max_pooling_says_where_each_maximum_was(void **state) {
    (void)state;
    void *x = array_of(KILN_F32, NUMBERS(3, 3, 9, NAN, -INF, -INF)), *y = unwritten(4);
    void *indices = array_filled(KILN_I32, 7, 4), *dy = array_of(KILN_F32, NUMBERS(1, 2, 3, 4));
    kiln_pooling d = {sizeof d,
                      KILN_POOLING_FORWARD,
                      .x = F32(1, 1, 6),
                      .y = F32(1, 1, 4),
                      .indices = KILN_DENSE(KILN_I32, 1, 1, 4),
                      .window = {2},
                      .stride = {2},
                      .pad = {2},
                      .pad_extra = {-2}};
    RUN(d, kiln_pooling_args, .x = x, .y = y, .indices = indices);
    assert_array(KILN_F32, y, NUMBERS(-INF, 3, NAN, -INF));
    assert_array(KILN_I32, indices, NUMBERS(-1, 0, 1, 0));
    d.op = KILN_POOLING_BACKWARD;
    RUN(d, kiln_pooling_args, .indices = indices, .dy = dy, .dx = x);
    assert_array(KILN_F32, x, NUMBERS(2, 0, 0, 3, 4, 0));
}

static void nan_reaches_only_the_windows_that_hold_it(void **state) {
    (void)state;
    void *x = array_of(KILN_F32, NUMBERS(NAN, 2, 4, 0, 0, 6)), *y = unwritten(6);
    kiln_pooling pool = {sizeof pool,       KILN_POOLING_FORWARD, KILN_POOL_AVERAGE, .x = F32(1, 1, 6),
                         .y = F32(1, 1, 6), .window = {3},        .pad = {1}};
    RUN(pool, kiln_pooling_args, .x = x, .y = y);
    assert_array(KILN_F32, y, NUMBERS(NAN, NAN, 2, 4.0 / 3, 2, 3));
    pool.mode = KILN_POOL_MAX;
    RUN(pool, kiln_pooling_args, .x = x, .y = y);
    assert_array(KILN_F32, y, NUMBERS(NAN, NAN, 4, 4, 6, 6));
    kiln_lrn lrn = {sizeof lrn,  KILN_LRN_FORWARD, F32(1, 6),   F32(1, 6),
                    .before = 1, .offset = 1,      .weight = 2, .exponent = 1};
    RUN(lrn, kiln_lrn_args, .x = x, .y = y);
    assert_array(KILN_F32, y, NUMBERS(NAN, NAN, 4.0 / 21, 0, 0, 6.0 / 37));
}

/* Two steps of two equally likely classes. The samples spell one label, a repeat that has no room, and nothing. */
static void ctc_counts_paths(void **state) {
    (void)state;
    void *loss = unwritten(3), *dx = unwritten(12);
    kiln_ctc d = {sizeof d,       KILN_CTC_LOSS,     .x = F32(2, 3, 2), .labels = KILN_DENSE(KILN_I32, 3, 2),
                  .loss = F32(3), .dx = F32(2, 3, 2)};
    RUN(d, kiln_ctc_args, .x = array_filled(KILN_F32, 100, 12),
        .labels = array_of(KILN_I32, NUMBERS(1, 99, 1, 1, -5, 99)),
        .input_lengths = array_of(KILN_I32, NUMBERS(2, 2, 1)), .label_lengths = array_of(KILN_I32, NUMBERS(1, 2, 0)),
        .loss = loss, .dx = dx);
    assert_array(KILN_F32, loss, NUMBERS(-log(0.75), INF, M_LN2));
    assert_array(KILN_F32, dx, NUMBERS(1.0 / 6, -1.0 / 6, 0, 0, -0.5, 0.5, 1.0 / 6, -1.0 / 6, 0, 0, 0, 0));
}

static void empty_tensors_need_no_memory(void **state) {
    (void)state;
    kiln_tensor t = F32(0, 3, 4);
    RUN(((kiln_softmax){sizeof(kiln_softmax), KILN_SOFTMAX_FORWARD, 2, .x = t, .y = t}), kiln_softmax_args, NULL);
    RUN(((kiln_arithmetic){sizeof(kiln_arithmetic), KILN_ARITHMETIC_ADD, t, t, t}), kiln_arithmetic_args, NULL);
    RUN(((kiln_dropout){sizeof(kiln_dropout), KILN_DROPOUT_DRAW, t, t}), kiln_dropout_args, NULL);
    RUN(((kiln_pooling){sizeof(kiln_pooling), KILN_POOLING_FORWARD, .x = t, .y = t, .window = {1}}), kiln_pooling_args,
        NULL);
    RUN(((kiln_lrn){sizeof(kiln_lrn), KILN_LRN_FORWARD, t, t, .offset = 1}), kiln_lrn_args, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(softmax_spoils_only_the_rows_that_have_no_answer),
        cmocka_unit_test(softmax_s_gradient_may_replace_either_input),
        cmocka_unit_test(an_extreme_is_the_first_and_nan_wins_unless_skipped),
        cmocka_unit_test(a_reduction_of_nothing_is_its_identity),
        cmocka_unit_test(a_sum_of_halves_is_kept_in_more_bits),
        cmocka_unit_test(arithmetic_keeps_nan_and_saturates_integers),
        cmocka_unit_test(dropout_gives_zero_for_whatever_it_drops),
        cmocka_unit_test(batch_norm_keeps_its_features_apart_in_place),
        cmocka_unit_test(an_empty_batch_moves_no_statistics),
        cmocka_unit_test(max_pooling_says_where_each_maximum_was),
        cmocka_unit_test(nan_reaches_only_the_windows_that_hold_it),
        cmocka_unit_test(ctc_counts_paths),
        cmocka_unit_test(empty_tensors_need_no_memory),
    };
    return cmocka_run_group_tests(tests, arrays_setup, arrays_teardown);
}
