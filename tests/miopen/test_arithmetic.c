/* Tensor arithmetic and reductions. */
#include "support.h"

static const miopenDataType_t FLOATS[] = {miopenFloat, miopenHalf, miopenBFloat16};

static void each_op_scales_broadcasts_and_blends(void **state) {
    (void)state;
    /* 2 A is 2, -4, 6, 8; -B is -3, -3, 5, 5; C / 2 is 1, 2, 3, 4. */
    static const float expected[][4] = {[miopenTensorOpAdd] = {0, -5, 14, 17},
                                        [miopenTensorOpMul] = {-5, 14, 33, 44},
                                        [miopenTensorOpMin] = {-2, -2, 8, 9},
                                        [miopenTensorOpMax] = {3, -1, 9, 12}};
    for (int op = 0; op < LENGTH(expected); op++) {
        miopenDataType_t type = FLOATS[op % 3];
        array a = ARRAY(type, op % 2 ? UNALIGNED : FIRST, 0, 4), b = ARRAY(type, FIRST, 0, 1, 2, 1),
              c = ARRAY(type, op, 0, 1, 2, 2);
        write_values(a, (float[]){1, -2, 3, 4});
        write_values(b, (float[]){3, -5});
        write_values(c, (float[]){2, 4, 6, 8});
        assert_success(
            miopenOpTensor(handle, op, &(float){2}, BOTH(a), &(float){-1}, BOTH(b), &(float){0.5f}, BOTH(c)));
        assert_close(c, expected[op], 0);
    }
}

static void an_op_works_in_place_and_refuses_misfits(void **state) {
    (void)state;
    array c = ARRAY(miopenFloat, FIRST, 0, 2, 2), b = ARRAY(miopenFloat, FIRST, 0, 1, 2);
    array wide = ARRAY(miopenFloat, FIRST, 0, 1, 3), half = ARRAY(miopenHalf, FIRST, 0, 1, 2);
    write_values(c, (float[]){1, 2, 3, 4});
    write_values(b, (float[]){10, 20});
    assert_success(miopenOpTensor(handle, miopenTensorOpAdd, &ONE, BOTH(c), &ONE, BOTH(b), &ZERO, BOTH(c)));
    assert_unknown(miopenOpTensor(handle, 0, &ONE, BOTH(b), &ONE, BOTH(b), &ZERO, BOTH(c)), "length 0 of aDesc is 1");
    assert_unknown(miopenOpTensor(handle, 0, &ONE, BOTH(c), &ONE, BOTH(wide), &ZERO, BOTH(c)), "[1,3]");
    assert_unknown(miopenOpTensor(handle, 0, &ONE, BOTH(c), &ONE, BOTH(half), &ZERO, BOTH(c)), "bDesc is f16");
    assert_bad(miopenOpTensor(handle, 4, &ONE, BOTH(c), &ONE, BOTH(b), &ZERO, BOTH(c)), "tensorOp is 4");
    assert_bad(miopenOpTensor(handle, 0, &ONE, BOTH(c), &ONE, b.desc, NULL, &ZERO, BOTH(c)), "B is NULL");
    assert_values(c, 11, 22, 13, 24);
}

static void set_and_scale_take_scalars_of_the_tensors_type(void **state) {
    (void)state;
    const struct {
        miopenDataType_t type;
        const void *minus_three;
    } cases[] = {{miopenFloat, &(float){-3}},
                 {miopenHalf, &(uint16_t){0xc200}},
                 {miopenBFloat16, &(uint16_t){0xc040}},
                 {miopenInt32, &(int32_t){-3}},
                 {miopenInt8, &(int8_t){-3}}};
    for (int i = 0; i < LENGTH(cases); i++) {
        array y = ARRAY(cases[i].type, GAPS, 0, 2, 2);
        write_values(y, (float[]){1, 2, 0, -4});
        assert_success(miopenScaleTensor(handle, BOTH(y), cases[i].minus_three));
        assert_values(y, -3, -6, 0, 12);
        assert_success(miopenSetTensor(handle, BOTH(y), cases[i].minus_three));
        assert_values(y, -3, -3, -3, -3);
    }
}

static void set_writes_exact_bits_and_leaves_gaps(void **state) {
    (void)state;
    const struct {
        miopenDataType_t type;
        size_t bytes;
        uint64_t bits;
    } cases[] = {{miopenDouble, 8, 0x400921fb54442d19},
                 {miopenInt64, 8, 0xfedcba9887654321},
                 {miopenInt32, 4, 0x7ffffffd},
                 {miopenHalf, 2, 0x8003},
                 {miopenHalf, 2, 0x7c00},
                 {miopenFloat8_fnuz, 1, 0x80}};
    array y = ARRAY(miopenFloat, FIRST, 0, 6);
    for (int i = 0; i < LENGTH(cases); i++) {
        char expected[24] = {0}, found[24];
        assert_ok(kiln_copy(test_device(), y.data, expected, sizeof expected, NULL));
        assert_success(miopenSetTensorDescriptor(y.desc, cases[i].type, 1, (int[]){2}, (int[]){2}));
        assert_success(miopenSetTensor(handle, BOTH(y), &cases[i].bits));
        memcpy(expected, &cases[i].bits, cases[i].bytes);
        memcpy(expected + 2 * cases[i].bytes, &cases[i].bits, cases[i].bytes);
        assert_ok(kiln_copy(test_device(), found, y.data, sizeof found, NULL));
        assert_memory_equal(found, expected, sizeof found);
    }
    assert_success(miopenSetTensorDescriptor(y.desc, miopenDouble, 1, (int[]){2}, NULL));
    assert_fails(miopenScaleTensor(handle, BOTH(y), &(double){2}), miopenStatusNotImplemented, "miopenDouble");
    assert_bad(miopenSetTensor(handle, BOTH(y), NULL), "alpha is NULL");
}

static void transform_changes_the_layout_and_blends(void **state) {
    (void)state;
    for (int i = 0; i < LENGTH(FLOATS); i++) {
        array x = ARRAY(FLOATS[i], FIRST, 0, 1, 2, 1, 3), y = ARRAY(FLOATS[i], LAST, 0, 1, 2, 1, 3);
        write_values(x, (float[]){1, 2, 3, 4, 5, 6});
        fill(y, 4);
        assert_success(miopenTransformTensor(handle, &(float){2}, BOTH(x), &(float){-0.25f}, BOTH(y)));
        assert_values(y, 1, 3, 5, 7, 9, 11);
    }
    array x = ARRAY(miopenFloat, FIRST, 0, 1, 2), y = ARRAY(miopenFloat, FIRST, 0, 2, 2);
    assert_unknown(miopenTransformTensor(handle, &ONE, BOTH(x), &ZERO, BOTH(y)), "length 0 of xDesc is 1");
}

static void transform_pads_and_trims_int8_channels(void **state) {
    (void)state;
    array three = ARRAY(miopenInt8, FIRST, 0, 2, 3, 1), four = ARRAY(miopenInt8, FIRST, 0, 2, 4, 1),
          eight = ARRAY(miopenInt8, FIRST, 0, 2, 8, 1);
    write_values(three, (float[]){1, 2, 3, -128, 5, 127});
    fill(four, 9);
    assert_success(miopenTransformTensor(handle, &ONE, BOTH(three), &ZERO, BOTH(four)));
    assert_values(four, 1, 2, 3, 0, -128, 5, 127, 0);
    fill(three, 9);
    assert_success(miopenTransformTensor(handle, &ONE, BOTH(four), &ZERO, BOTH(three)));
    assert_values(three, 1, 2, 3, -128, 5, 127);
    assert_unknown(miopenTransformTensor(handle, &ONE, BOTH(three), &ZERO, BOTH(eight)), "length 1 of xDesc is 3");
}

/* ---- Reductions ---- */

static miopenReduceTensorDescriptor_t make_reduction(miopenReduceTensorOp_t op, miopenNanPropagation_t nan,
                                                     miopenIndicesType_t index_type) {
    miopenReduceTensorDescriptor_t r;
    assert_success(miopenCreateReduceTensorDescriptor(&r));
    assert_success(
        miopenSetReduceTensorDescriptor(r, op, miopenFloat, nan, MIOPEN_REDUCE_TENSOR_FLATTENED_INDICES, index_type));
    return r;
}

static void the_reduction_descriptor_keeps_its_settings(void **state) {
    (void)state;
    miopenReduceTensorDescriptor_t r =
        make_reduction(MIOPEN_REDUCE_TENSOR_NORM1, MIOPEN_PROPAGATE_NAN, MIOPEN_8BIT_INDICES);
    miopenReduceTensorOp_t op;
    miopenDataType_t type;
    miopenNanPropagation_t nan;
    miopenReduceTensorIndices_t indices;
    miopenIndicesType_t index_type;
    assert_bad(miopenSetReduceTensorDescriptor(r, 8, miopenFloat, 0, 0, 0), "reduceTensorOp is 8");
    assert_success(miopenGetReduceTensorDescriptor(r, &op, &type, &nan, &indices, &index_type));
    assert_ints(((int[]){op, type, nan, indices, index_type}), 6, miopenFloat, 1, 1, 3);
    assert_success(miopenDestroyReduceTensorDescriptor(r));
}

static void each_reduction_and_its_indices(void **state) {
    (void)state;
    /* The two groups are 1, -4, 2, 2 and 3, 3, -1, 5. */
    static const struct {
        float values[2], indices[2];
    } expected[] = {{{1, 10}},        {{-16, -45}},    {{-4, -1}, {1, 2}}, {{2, 5}, {2, 3}},
                    {{4, 5}, {1, 3}}, {{0.25f, 2.5f}}, {{9, 12}},          {{5, 6.63325f}}};
    array a = ARRAY(miopenHalf, LAST, 0, 2, 2, 2), c = ARRAY(miopenFloat, FIRST, 0, 1, 2, 1),
          indices = ARRAY(miopenInt32, FIRST, 0, 2);
    write_values(a, (float[]){1, -4, 3, 3, 2, 2, -1, 5});
    for (int op = 0; op < LENGTH(expected); op++) {
        miopenReduceTensorDescriptor_t r = make_reduction(op, MIOPEN_NOT_PROPAGATE_NAN, MIOPEN_32BIT_INDICES);
        size_t index_bytes, bytes;
        assert_success(miopenGetReductionIndicesSize(handle, r, a.desc, c.desc, &index_bytes));
        assert_success(miopenGetReductionWorkspaceSize(handle, r, a.desc, c.desc, &bytes));
        assert_int_equal(index_bytes, expected[op].indices[0] ? 8 : 0);
        fill(c, NAN), fill(indices, 0);
        assert_success(miopenReduceTensor(handle, r, indices.data, index_bytes, device_memory(bytes), bytes, &ONE,
                                          BOTH(a), &ZERO, BOTH(c)));
        assert_close(c, expected[op].values, 1e-5f);
        assert_close(indices, expected[op].indices, 0);
        assert_success(miopenDestroyReduceTensorDescriptor(r));
    }
}

static void a_long_sum_blends_with_and_without_a_workspace(void **state) {
    (void)state;
    array a = ARRAY(miopenFloat, FIRST, 1, 1 << 18), c = ARRAY(miopenFloat, FIRST, 0, 1);
    const float *values = read_values(a);
    float sum = 0;
    for (int i = 0; i < a.count; i++) sum += values[i];
    miopenReduceTensorDescriptor_t r = make_reduction(MIOPEN_REDUCE_TENSOR_ADD, 0, MIOPEN_32BIT_INDICES);
    size_t bytes;
    assert_success(miopenGetReductionWorkspaceSize(handle, r, a.desc, c.desc, &bytes));
    fill(c, 3);
    assert_success(
        miopenReduceTensor(handle, r, NULL, 0, device_memory(bytes), bytes, &(float){2}, BOTH(a), &ONE, BOTH(c)));
    assert_success(miopenReduceTensor(handle, r, NULL, 0, NULL, 0, &ONE, BOTH(a), &ONE, BOTH(c)));
    assert_close(c, &(float){3 * sum + 3}, 0);
    assert_success(miopenDestroyReduceTensorDescriptor(r));
}

static void nan_wins_only_on_request(void **state) {
    (void)state;
    array a = ARRAY(miopenFloat, FIRST, 0, 3), c = ARRAY(miopenFloat, FIRST, 0, 1),
          wide = ARRAY(miopenInt32, FIRST, 0, 2);
    write_values(a, (float[]){1, NAN, 2});
    for (int propagate = 0; propagate < 2; propagate++) {
        miopenReduceTensorDescriptor_t r = make_reduction(MIOPEN_REDUCE_TENSOR_MAX, propagate, MIOPEN_64BIT_INDICES);
        fill(wide, 7);
        assert_success(miopenReduceTensor(handle, r, wide.data, 8, NULL, 0, &ONE, BOTH(a), &ZERO, BOTH(c)));
        assert_values(c, propagate ? NAN : 2);
        assert_values(wide, propagate ? 1 : 2, 0);
        assert_unknown(miopenReduceTensor(handle, r, wide.data, 4, NULL, 0, &ONE, BOTH(a), &ZERO, BOTH(c)),
                       "but need 8");
        assert_unknown(
            miopenGetReductionIndicesSize(handle, r, a.desc, ARRAY(miopenFloat, FIRST, 0, 2).desc, &(size_t){0}),
            "[2]");
        assert_success(
            miopenSetReduceTensorDescriptor(r, MIOPEN_REDUCE_TENSOR_MAX, miopenFloat, 0, 1, MIOPEN_16BIT_INDICES));
        assert_unknown(miopenGetReductionIndicesSize(handle, r, a.desc, c.desc, &(size_t){0}), "asks for 16");
        assert_success(miopenDestroyReduceTensorDescriptor(r));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_op_scales_broadcasts_and_blends),           TEST(an_op_works_in_place_and_refuses_misfits),
        TEST(set_and_scale_take_scalars_of_the_tensors_type), TEST(set_writes_exact_bits_and_leaves_gaps),
        TEST(transform_changes_the_layout_and_blends),        TEST(transform_pads_and_trims_int8_channels),
        TEST(the_reduction_descriptor_keeps_its_settings),    TEST(each_reduction_and_its_indices),
        TEST(a_long_sum_blends_with_and_without_a_workspace), TEST(nan_wins_only_on_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
