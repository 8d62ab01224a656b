/* Tensors: layouts, sizes, checks. */
#include "core/tensor.h"
#include "support/testing.h"

static void assert_strides(kiln_tensor t, const i64 strides[KILN_MAX_RANK]) {
    assert_memory_equal(t.stride, strides, sizeof t.stride);
}

static void dense_and_channels_last_have_no_gaps(void **state) {
    (void)state;
    assert_strides(KILN_DENSE(KILN_F32, 2, 3, 4, 5), (i64[KILN_MAX_RANK]){60, 20, 5, 1});
    assert_strides(kiln_channels_last(KILN_DENSE(KILN_F32, 2, 3, 4, 5)), (i64[KILN_MAX_RANK]){60, 1, 15, 3});
    assert_strides(kiln_channels_last(KILN_DENSE(KILN_F32, 2, 3, 4)), (i64[KILN_MAX_RANK]){12, 1, 3});
    assert_strides(kiln_channels_last(KILN_DENSE(KILN_F32, 2, 3)), (i64[KILN_MAX_RANK]){3, 1});
    assert_strides(kiln_channels_last(KILN_DENSE(KILN_F32, 7)), (i64[KILN_MAX_RANK]){1});
    assert_strides(KILN_DENSE(KILN_F32, 2, 0, 4), (i64[KILN_MAX_RANK]){4, 4, 1});
}

static size_t bytes_of(kiln_tensor t) { return kiln_tensor_bytes(&t); }

static void bytes_run_from_the_lowest_element_to_the_highest(void **state) {
    (void)state;
    assert_int_equal(bytes_of(KILN_DENSE(KILN_F16, 2, 3)), 12);
    assert_int_equal(bytes_of(kiln_dense(KILN_F32, 0, NULL)), 4);
    assert_int_equal(bytes_of((kiln_tensor){KILN_F32, 2, {2, 3}, {-10, 2}}), 60);
    assert_int_equal(bytes_of((kiln_tensor){KILN_I8, 2, {1000, 3}, {0, 1}}), 3);
    assert_int_equal(bytes_of((kiln_tensor){KILN_I8, 2, {1, 3}, {INT64_MIN, 1}}), 3);
    assert_int_equal(bytes_of(KILN_DENSE(KILN_F32, 1 << 20, 1 << 20)), (size_t)4 << 40);
    assert_int_equal(bytes_of(KILN_DENSE(KILN_F32, 2, 0)), 0);
    assert_int_equal(bytes_of(KILN_DENSE(KILN_F32, 2, -1)), 0);
    assert_int_equal(kiln_tensor_bytes(NULL), 0);
}

static kiln_status check(kiln_tensor t) { return tensor_check(&t, "op", "t"); }

static void bad_tensors_are_refused_with_their_numbers(void **state) {
    (void)state;
    assert_refused(check((kiln_tensor){0}), KILN_BAD_ARGUMENT, "op: t is not described");
    assert_refused(check(KILN_DENSE(99, 2)), KILN_BAD_ARGUMENT, "type 99");
    assert_refused(check(KILN_DENSE(KILN_F32, 1, 1, 1, 1, 1, 1, 1, 1, 1)), KILN_BAD_ARGUMENT, "rank 9");
    assert_refused(check(kiln_channels_last((kiln_tensor){KILN_F32, 4000})), KILN_BAD_ARGUMENT, "rank 4000");
    assert_refused(check(KILN_DENSE(KILN_F32, 2, -3)), KILN_BAD_ARGUMENT, "size -3 on axis 1");
    assert_refused(check(kiln_dense(KILN_F32, 2, NULL)), KILN_BAD_ARGUMENT, "size -1");
    assert_refused(check(KILN_DENSE(KILN_F32, (i64)1 << 32, (i64)1 << 32)), KILN_UNSUPPORTED, "2^46");
    assert_refused(check(KILN_DENSE(KILN_F32, 0, INT64_MAX, INT64_MAX)), KILN_UNSUPPORTED, "2^46");
    assert_refused(check((kiln_tensor){KILN_F32, 1, {2}, {INT64_MIN}}), KILN_UNSUPPORTED, "2^46");
    assert_ok(check(KILN_DENSE(KILN_F32, MAX_ELEMENTS)));
}

static void equal_tensors_get_equal_bytes(void **state) {
    (void)state;
    kiln_tensor a = {KILN_F32, 2, {1, 3, 77}, {3, 1, 77}}, b = {KILN_F32, 2, {1, 3}, {-9, 1}};
    assert_ok(tensor_check(&a, "op", "a") || tensor_check(&b, "op", "b"));
    assert_memory_equal(&a, &b, sizeof a);
    text name = {0};
    tensor_describe(&a, &name);
    assert_string_equal(name.chars, "f32[1,3]/[0,1]");
    text_free(&name);
}

static void random_strides_agree_with_a_walk_over_every_element(void **state) {
    (void)state;
    rng r = {1};
    int disjoint = 0;
    for (int round = 0; round < 2000; round++) {
        kiln_tensor t = KILN_DENSE(KILN_F32, random_between(&r, 1, 3), random_between(&r, 1, 3), 2);
        bool scrambled = round % 2;
        if (scrambled) t = tensor_scrambled(t, &r);
        for (u32 i = 0; !scrambled && i < t.rank; i++) t.stride[i] = random_between(&r, -9, 9);
        assert_ok(tensor_check(&t, "op", "t"));
        i64 low = 0, high = 0, clashes = 0;
        for (i64 i = 0; i < tensor_elements(&t); i++) {
            low = min_of(low, tensor_offset(&t, i)), high = max_of(high, tensor_offset(&t, i));
            for (i64 j = 0; j < i; j++) clashes += tensor_offset(&t, i) == tensor_offset(&t, j);
        }
        assert_int_equal(tensor_lowest(&t), low);
        assert_int_equal(tensor_span(&t), high - low + 1);
        assert_true(tensor_is_disjoint(&t) ? !clashes : !scrambled);
        disjoint += tensor_is_disjoint(&t);
    }
    assert_in_range(disjoint, 1100, 1900);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dense_and_channels_last_have_no_gaps),
        cmocka_unit_test(bytes_run_from_the_lowest_element_to_the_highest),
        cmocka_unit_test(bad_tensors_are_refused_with_their_numbers),
        cmocka_unit_test(equal_tensors_get_equal_bytes),
        cmocka_unit_test(random_strides_agree_with_a_walk_over_every_element),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
