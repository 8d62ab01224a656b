/* Softmax, pooling, LRN, dropout and the CTC loss. */
#include "support.h"

/* ---- Softmax ---- */

static void softmax_over_channels_follows_strides(void **state) {
    (void)state;
    for (placing place = FIRST; place <= UNALIGNED; place++) {
        array x = ARRAY(miopenFloat, place, 0, 1, 2, 1, 2), y = ARRAY(miopenFloat, LAST, 0, 1, 2, 1, 2),
              dy = ARRAY(miopenFloat, LAST, 0, 1, 2, 1, 2);
        write_values(x, (float[]){0, 500, logf(3), 500});
        write_values(dy, (float[]){4, 2, 0, -2});
        assert_success(miopenSoftmaxForward(handle, &ONE, BOTH(x), &ZERO, BOTH(y)));
        assert_values(y, 0.25f, 0.5f, 0.75f, 0.5f);
        fill(x, 1);
        assert_success(miopenSoftmaxBackward(handle, &(float){2}, BOTH(y), BOTH(dy), &ONE, BOTH(x)));
        assert_values(x, 2.5f, 3, -0.5f, -1);
    }
}

static void softmax_over_an_instance_and_its_logarithm(void **state) {
    (void)state;
    array x = ARRAY(miopenFloat, FIRST, 0, 2, 2, 1, 2), y = ARRAY(miopenFloat, FIRST, 0, 2, 2, 1, 2);
    write_values(x, (float[]){0, 0, logf(2), logf(4), 900, 900, 900, 900});
    assert_success(miopenSoftmaxForward_V2(handle, &(float){8}, BOTH(x), &ZERO, BOTH(y), MIOPEN_SOFTMAX_FAST,
                                           MIOPEN_SOFTMAX_MODE_INSTANCE));
    assert_values(y, 1, 1, 2, 4, 2, 2, 2, 2);
    assert_success(miopenSoftmaxForward_V2(handle, &ONE, BOTH(x), &ZERO, BOTH(x), MIOPEN_SOFTMAX_LOG,
                                           MIOPEN_SOFTMAX_MODE_INSTANCE));
    assert_values(x, -logf(8), -logf(8), -logf(4), -logf(2), -logf(4), -logf(4), -logf(4), -logf(4));
    write_values(y, (float[]){8, 0, 0, 0, 0, 0, 0, 4});
    assert_success(miopenSoftmaxBackward_V2(handle, &ONE, BOTH(x), BOTH(y), &ZERO, BOTH(y), MIOPEN_SOFTMAX_LOG,
                                            MIOPEN_SOFTMAX_MODE_INSTANCE));
    assert_values(y, 7, -1, -2, -4, -1, -1, -1, 3);
    assert_bad(miopenSoftmaxForward_V2(handle, &ONE, BOTH(x), &ZERO, BOTH(y), 3, 0), "algorithm is 3");
    array other = ARRAY(miopenFloat, FIRST, 0, 2, 4, 1, 1);
    assert_bad(miopenSoftmaxForward(handle, &ONE, BOTH(other), &ZERO, BOTH(y)), "[2,4,1,1]");
}

static void the_softmax_descriptor_keeps_its_settings(void **state) {
    (void)state;
    miopenSoftmaxDescriptor_t s;
    float alpha, beta;
    miopenSoftmaxAlgorithm_t algorithm;
    miopenSoftmaxMode_t mode;
    assert_success(miopenCreateSoftmaxDescriptor(&s));
    assert_success(miopenSetSoftmaxDescriptor(s, 2, 3, MIOPEN_SOFTMAX_LOG, MIOPEN_SOFTMAX_MODE_INSTANCE));
    assert_bad(miopenSetSoftmaxDescriptor(s, 0, 0, 0, 2), "mode is 2");
    assert_success(miopenGetSoftmaxDescriptor(s, &alpha, &beta, &algorithm, &mode));
    assert_true(alpha == 2 && beta == 3 && algorithm == MIOPEN_SOFTMAX_LOG && mode == MIOPEN_SOFTMAX_MODE_INSTANCE);
}

/* ---- Pooling ---- */

static miopenPoolingDescriptor_t make_pooling(miopenPoolingMode_t mode, int height, int width, int pad_h, int pad_w,
                                              int stride_h, int stride_w) {
    miopenPoolingDescriptor_t p;
    assert_success(miopenCreatePoolingDescriptor(&p));
    assert_success(miopenSet2dPoolingDescriptor(p, mode, height, width, pad_h, pad_w, stride_h, stride_w));
    return p;
}

static void setting_a_pooling_descriptor_resets_its_indices(void **state) {
    (void)state;
    miopenPoolingDescriptor_t p = make_pooling(miopenPoolingAverage, 3, 4, 1, 2, 5, 6);
    miopenPoolingMode_t mode;
    miopenIndexType_t type;
    miopenPoolingWorkspaceIndexMode_t index_mode;
    int v[7] = {0};
    assert_bad(miopenSet2dPoolingDescriptor(p, miopenPoolingMax, 2, 2, 0, 0, 1, 0), "stride 0");
    assert_success(miopenGet2dPoolingDescriptor(p, &mode, v, v + 1, v + 2, v + 3, v + 4, v + 5));
    assert_int_equal(mode, miopenPoolingAverage);
    assert_ints(v, 3, 4, 1, 2, 5, 6);
    array x = ARRAY(miopenFloat, FIRST, 0, 2, 3, 11, 1);
    assert_success(miopenGetPoolingForwardOutputDim(p, x.desc, v, v + 1, v + 2, v + 3));
    assert_ints(v, 2, 3, 3, 1);
    assert_success(miopenSetPoolingIndexType(p, miopenIndexUint32));
    assert_success(miopenGetPoolingIndexType(p, &type));
    assert_int_equal(type, miopenIndexUint32);

    assert_success(
        miopenSetNdPoolingDescriptor(p, miopenPoolingMax, 3, (int[]){2, 3, 4}, (int[]){0, 1, 0}, (int[]){1, 2, 3}));
    assert_success(miopenGetPoolingIndexType(p, &type));
    assert_success(miopenGetPoolingWorkSpaceIndexMode(p, &index_mode));
    assert_true(type == miopenIndexUint8 && index_mode == miopenPoolingWorkspaceIndexImage);
    assert_success(miopenGetNdPoolingDescriptor(p, 2, &mode, v + 6, v, v + 2, v + 4));
    assert_ints(v, 2, 3, 0, 1, 1, 2, 3);
    assert_success(miopenGetPoolingNdForwardOutputDim(p, ARRAY(miopenFloat, FIRST, 0, 1, 2, 4, 5, 2).desc, 7, v));
    assert_ints(v, 1, 2, 3, 3, 1, 2, 3);
    assert_unknown(miopenGetPoolingForwardOutputDim(p, x.desc, v, v + 1, v + 2, v + 3), "has 3 spatial axes");
    assert_unknown(miopenGetPoolingNdForwardOutputDim(p, x.desc, 5, v), "rank 4");
    assert_success(miopenDestroyPoolingDescriptor(p));
}

static void max_pooling_saves_indices_of_each_kind(void **state) {
    (void)state;
    miopenPoolingDescriptor_t p = make_pooling(miopenPoolingMax, 2, 2, 0, 1, 1, 2);
    for (int type = miopenIndexUint8; type <= miopenIndexUint64; type++) {
        array x = ARRAY(type ? miopenFloat : miopenBFloat16, type, 0, 1, 2, 2, 3),
              y = ARRAY(x.type, type, 0, 1, 2, 1, 2);
        write_values(x, (float[]){-1, 5, 2, -3, 4, 5, 0, 1, 2, 7, 3, 9});
        size_t bytes;
        assert_success(miopenSetPoolingIndexType(p, type));
        assert_success(miopenSetPoolingWorkSpaceIndexMode(p, type % 2));
        assert_success(miopenPoolingGetWorkSpaceSize(y.desc, &bytes));
        assert_int_equal(bytes, 4);
        assert_success(miopenPoolingGetWorkSpaceSizeV2(p, y.desc, &bytes));
        assert_int_equal(bytes, 4 << type);
        void *indices = device_memory(bytes);
        assert_unknown(miopenPoolingForward(handle, p, &ONE, BOTH(x), &ZERO, BOTH(y), true, indices, bytes - 1),
                       "the indices need");
        assert_unknown(miopenPoolingForward(handle, p, &ONE, BOTH(x), &ZERO, BOTH(y), true, NULL, 0),
                       "workSpace is NULL");
        assert_success(miopenPoolingForward(handle, p, &ONE, BOTH(x), &ZERO, BOTH(y), true, indices, bytes));
        assert_values(y, -1, 5, 7, 9);

        uint8_t found[32], expected[32] = {0};
        for (int i = 0; i < 4; i++) expected[i << type] = (uint8_t[2][4]){{1, 0, 3, 3}, {0, 1, 3, 5}}[type % 2][i];
        assert_ok(kiln_copy(test_device(), found, indices, bytes, NULL));
        assert_memory_equal(found, expected, bytes);
        assert_success(miopenPoolingBackward(handle, p, &(float){2}, y.desc, NULL, BOTH(y), x.desc, NULL, &ZERO,
                                             BOTH(x), indices));
        assert_values(x, -2, 10, 0, 0, 0, 0, 0, 0, 0, 14, 0, 18);
    }
    assert_success(miopenDestroyPoolingDescriptor(p));
}

static void averages_differ_in_counting_the_padding(void **state) {
    (void)state;
    array x = ARRAY(miopenFloat, FIRST, 0, 1, 1, 1, 3), y = ARRAY(miopenFloat, FIRST, 0, 1, 1, 1, 2);
    for (int inclusive = 0; inclusive < 2; inclusive++) {
        miopenPoolingDescriptor_t p = make_pooling(miopenPoolingAverage + inclusive, 1, 2, 0, 1, 1, 2);
        size_t bytes;
        assert_success(miopenPoolingGetWorkSpaceSizeV2(p, y.desc, &bytes));
        assert_int_equal(bytes, 0);
        write_values(x, (float[]){4, 6, 10});
        assert_success(miopenPoolingForward(handle, p, &ONE, BOTH(x), &ZERO, BOTH(y), true, NULL, 0));
        assert_values(y, inclusive ? 2 : 4, 8);
        assert_success(miopenPoolingBackward(handle, p, &ONE, BOTH(y), BOTH(y), BOTH(x), &ONE, BOTH(x), NULL));
        assert_values(x, inclusive ? 5 : 8, 10, 14);
        assert_success(miopenDestroyPoolingDescriptor(p));
    }
}

static void pooling_takes_a_size_rounded_up_and_a_window_too_large(void **state) {
    (void)state;
    miopenPoolingDescriptor_t p = make_pooling(miopenPoolingMax, 3, 2, 0, 0, 1, 2);
    array x = ARRAY(miopenFloat, FIRST, 0, 1, 1, 2, 3), y = ARRAY(miopenFloat, FIRST, 0, 1, 1, 1, 2),
          wide = ARRAY(miopenFloat, FIRST, 0, 1, 1, 1, 3);
    write_values(x, (float[]){1, 2, -3, 4, 0, -6});
    assert_success(miopenPoolingForward(handle, p, &ONE, BOTH(x), &ZERO, BOTH(y), false, NULL, 0));
    assert_values(y, 4, -3);
    assert_unknown(miopenPoolingForward(handle, p, &ONE, BOTH(x), &ZERO, BOTH(wide), false, NULL, 0), "[1,1,1,3]");
    assert_success(
        miopenSetNdPoolingDescriptor(p, miopenPoolingMax, 3, (int[]){2, 1, 2}, (int[]){0, 0, 0}, (int[]){1, 1, 1}));
    array volume = ARRAY(miopenFloat, FIRST, 0, 1, 1, 2, 1, 3), pooled = ARRAY(miopenFloat, FIRST, 0, 1, 1, 1, 1, 2);
    assert_success(miopenPoolingForward(handle, p, &ONE, volume.desc, x.data, &ZERO, BOTH(pooled), false, NULL, 0));
    assert_values(pooled, 4, 2);
    assert_success(miopenDestroyPoolingDescriptor(p));
}

/* ---- LRN ---- */

/* With a window of 2, each place sees itself and the next. Both modes then have s = 1 + those two squares. */
static void lrn_across_and_within_channels(void **state) {
    (void)state;
    miopenLRNDescriptor_t l;
    assert_success(miopenCreateLRNDescriptor(&l));
    for (int across = 0; across < 2; across++) {
        int c = across ? 2 : 1, w = across ? 1 : 2;
        array x = ARRAY(miopenFloat, FIRST, 0, 1, c, 1, w), y = ARRAY(miopenFloat, GAPS, 0, 1, c, 1, w);
        array dy = ARRAY(miopenFloat, FIRST, 0, 1, c, 1, w), dx = ARRAY(miopenFloat, FIRST, 0, 1, c, 1, w);
        miopenLRNMode_t mode;
        unsigned window;
        double v[3];
        size_t bytes;
        assert_success(miopenSetLRNDescriptor(l, across, 2, across ? 2 : 4, 1, 1));
        assert_success(miopenGetLRNDescriptor(l, &mode, &window, v, v + 1, v + 2));
        assert_true((int)mode == across && window == 2 && v[0] == (across ? 2 : 4) && v[1] == 1 && v[2] == 1);
        assert_success(miopenLRNGetWorkSpaceSize(y.desc, &bytes));
        assert_int_equal(bytes, 0);
        write_values(x, (float[]){1, 2});
        assert_success(miopenLRNForward(handle, l, NULL, BOTH(x), NULL, BOTH(y), true, NULL));
        assert_values(y, 1.0f / 6, 2.0f / 5);
        write_values(dy, (float[]){36, 25});
        fill(dx, 1);
        assert_success(miopenLRNBackward(handle, l, &(float){2}, BOTH(y), BOTH(dy), BOTH(x), &ONE, BOTH(dx), NULL));
        assert_values(dx, 2 * 4 + 1, 2 * (-4 - 3) + 1);
        assert_success(miopenSetLRNDescriptor(l, across, 3, 1, 1, 0));
        assert_unknown(miopenLRNForward(handle, l, &ONE, BOTH(x), &ZERO, BOTH(y), false, NULL), "offset is 0");
    }
    assert_success(miopenDestroyLRNDescriptor(l));
}

/* ---- Dropout ---- */

static miopenDropoutDescriptor_t make_dropout(float probability, bool use_mask, bool evolves) {
    miopenDropoutDescriptor_t d;
    size_t bytes;
    assert_success(miopenCreateDropoutDescriptor(&d));
    assert_success(miopenDropoutGetStatesSize(handle, &bytes));
    assert_success(
        miopenSetDropoutDescriptor(d, handle, probability, device_memory(bytes), bytes, 7, use_mask, evolves, 0));
    return d;
}

static void dropout_saves_its_mask_or_draws_it_again(void **state) {
    (void)state;
    array x = ARRAY(miopenFloat, LAST, 1, 4, 10, 25), y = ARRAY(miopenFloat, FIRST, 0, 4, 10, 25),
          mask = ARRAY(miopenInt8, FIRST, 0, 1000);
    size_t bytes;
    assert_success(miopenDropoutGetReserveSpaceSize(x.desc, &bytes));
    assert_int_equal(bytes, 1000);
    for (int evolves = 0; evolves < 2; evolves++) {
        miopenDropoutDescriptor_t d = make_dropout(0.75f, false, evolves);
        assert_success(miopenDropoutForward(handle, d, x.desc, BOTH(x), BOTH(y), mask.data, bytes));
        float *expected = read_values(x), *kept = read_values(mask), count = 0;
        for (int i = 0; i < x.count; i++) expected[i] *= 4 * kept[i], count += kept[i];
        assert_close(y, expected, 0);
        assert_in_range((int)count, 200, 300);
        for (int saved = 0; saved < 2; saved++) {
            fill(y, NAN);
            assert_success(miopenDropoutBackward(handle, d, x.desc, BOTH(x), BOTH(y), saved ? mask.data : NULL, bytes));
            assert_close(y, expected, 0);
        }
        assert_success(miopenDropoutForward(handle, d, x.desc, BOTH(x), BOTH(y), mask.data, bytes));
        assert_int_equal(memcmp((void *)kept, (void *)read_values(mask), sizeof(float[1000])) != 0, evolves);
        assert_success(miopenDestroyDropoutDescriptor(d));
        assert_bad(miopenDestroyDropoutDescriptor(d), "has been destroyed");
    }
}

static void dropout_reads_a_given_mask_and_checks_it(void **state) {
    (void)state;
    array x = ARRAY(miopenHalf, FIRST, 0, 2, 2), mask = ARRAY(miopenInt8, UNALIGNED, 0, 4);
    write_values(x, (float[]){1, 2, 3, 4});
    write_values(mask, (float[]){0, 1, 1, 0});
    miopenDropoutDescriptor_t d = make_dropout(0.5f, true, false), wild = make_dropout(1.5f, false, false);
    assert_success(miopenDropoutForward(handle, d, x.desc, BOTH(x), BOTH(x), mask.data, 4));
    assert_unknown(miopenDropoutForward(handle, d, x.desc, BOTH(x), BOTH(x), NULL, 4), "the mask needs 4");
    assert_unknown(miopenDropoutBackward(handle, d, x.desc, BOTH(x), BOTH(x), mask.data, 3), "has 3 bytes");
    assert_unknown(miopenDropoutForward(handle, d, mask.desc, BOTH(x), BOTH(x), mask.data, 4),
                   "noise_shape has rank 1");
    assert_unknown(miopenDropoutForward(handle, wild, x.desc, BOTH(x), BOTH(x), NULL, 0), "probability is 1.5");
    assert_values(x, 0, 4, 6, 0);
    assert_success(miopenDestroyDropoutDescriptor(d));
    assert_success(miopenDestroyDropoutDescriptor(wild));
}

/* ---- CTC ---- */

static const int *on_device(const int *values, int count) {
    void *copy = device_memory((size_t)count * sizeof *values);
    assert_ok(kiln_copy(test_device(), copy, values, (size_t)count * sizeof *values, NULL));
    return copy;
}

/* Three equally likely classes, the last of them the blank. Sample 0 spells "1" in two steps, by 11, 1- or -1. Sample 1
 * spells nothing in one step. Sample 2 spells "00" in three steps, by 0-0 alone. */
static void ctc_counts_paths(void **state) {
    (void)state;
    static const float shares[27] = {0, 2 / 3.f, 1 / 3.f, 0, 0, 1, 1, 0, 0, 0, 2 / 3.f, 1 / 3.f, 0, 0,
                                     0, 0,       0,       1, 0, 0, 0, 0, 0, 0, 1,       0,       0};
    static const int host_labels[] = {1, 0, 0}, host_lengths[] = {1, 0, 2}, host_steps[] = {2, 1, 3};
    array x = ARRAY(miopenFloat, FIRST, 0, 3, 3, 3), dx = ARRAY(miopenFloat, GAPS, 0, 3, 3, 3),
          losses = ARRAY(miopenFloat, FIRST, 0, 3);
    miopenCTCLossDescriptor_t c;
    assert_success(miopenCreateCTCLossDescriptor(&c));
    for (int softmax = 0; softmax < 2; softmax++) {
        const int *labels = softmax ? host_labels : on_device(host_labels, 3),
                  *lengths = softmax ? host_lengths : on_device(host_lengths, 3),
                  *steps = softmax ? host_steps : on_device(host_steps, 3);
        size_t bytes;
        fill(x, softmax ? 5 : -logf(3)), fill(dx, NAN);
        assert_success(miopenSetCTCLossDescriptor(c, miopenFloat, 2, softmax));
        assert_success(miopenGetCTCLossWorkspaceSize(handle, x.desc, dx.desc, labels, lengths, steps, 0, c, &bytes));
        char *workspace = (char *)device_memory(bytes + 1) + 1;
        assert_unknown(
            miopenCTCLoss(handle, BOTH(x), labels, lengths, steps, losses.data, BOTH(dx), 0, c, workspace, bytes - 1),
            "these labels need");
        assert_success(
            miopenCTCLoss(handle, BOTH(x), labels, lengths, steps, losses.data, BOTH(dx), 0, c, workspace, bytes));
        assert_values(losses, logf(3), logf(3), logf(27));
        float expected[27];
        for (int i = 0; i < 27; i++)
            expected[i] = i / 9 >= host_steps[i / 3 % 3] ? 0 : softmax ? 1 / 3.f - shares[i] : -3 * shares[i];
        assert_close(dx, expected, 1e-5f);
    }
    assert_success(miopenDestroyCTCLossDescriptor(c));
}

static void ctc_refuses_labels_that_cannot_be_spelt(void **state) {
    (void)state;
    static const struct {
        int labels[2], length, steps;
        const char *words;
    } cases[] = {{{1, 1}, 2, 2, "need 3 steps"},
                 {{1, 3}, 2, 2, "label 1 of sample 0 is 3"},
                 {{0}, 1, 2, "not the blank"},
                 {{1}, 1, 3, "input length 3"},
                 {{1}, -1, 2, "label length -1"}};
    array x = ARRAY(miopenFloat, FIRST, 0, 2, 1, 3), dx = ARRAY(miopenFloat, FIRST, 0, 2, 1, 3),
          loss = ARRAY(miopenFloat, FIRST, 0, 1);
    miopenCTCLossDescriptor_t c;
    miopenDataType_t type;
    int blank;
    bool softmax;
    assert_success(miopenCreateCTCLossDescriptor(&c));
    assert_success(miopenGetCTCLossDescriptor(c, &type, &blank, &softmax));
    assert_true(type == miopenFloat && blank == 0 && softmax);
    fill(loss, 7);
    for (int i = 0; i < LENGTH(cases); i++) {
        const int *labels = cases[i].labels, *length = &cases[i].length, *steps = &cases[i].steps;
        assert_bad(miopenGetCTCLossWorkspaceSize(handle, x.desc, dx.desc, labels, length, steps, 0, c, &(size_t){0}),
                   cases[i].words);
        assert_unknown(
            miopenCTCLoss(handle, BOTH(x), labels, length, steps, loss.data, BOTH(dx), 0, c, device_memory(4096), 4096),
            cases[i].words);
    }
    assert_values(loss, 7);
    assert_success(miopenSetCTCLossDescriptor(c, miopenFloat, 3, true));
    assert_bad(
        miopenGetCTCLossWorkspaceSize(handle, x.desc, dx.desc, &(int){1}, &(int){1}, &(int){2}, 0, c, &(size_t){0}),
        "the blank is 3");
    assert_success(miopenDestroyCTCLossDescriptor(c));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(softmax_over_channels_follows_strides),
        TEST(softmax_over_an_instance_and_its_logarithm),
        TEST(the_softmax_descriptor_keeps_its_settings),
        TEST(setting_a_pooling_descriptor_resets_its_indices),
        TEST(max_pooling_saves_indices_of_each_kind),
        TEST(averages_differ_in_counting_the_padding),
        TEST(pooling_takes_a_size_rounded_up_and_a_window_too_large),
        TEST(lrn_across_and_within_channels),
        TEST(dropout_saves_its_mask_or_draws_it_again),
        TEST(dropout_reads_a_given_mask_and_checks_it),
        TEST(ctc_counts_paths),
        TEST(ctc_refuses_labels_that_cannot_be_spelt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
