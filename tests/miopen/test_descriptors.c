/* The handle and the descriptors: what they keep, and what they refuse. Nothing here computes. */
#include "support.h"

#include <pthread.h>

static void names_and_version(void **state) {
    (void)state;
    assert_string_equal(miopenGetErrorString(miopenStatusSuccess), "miopenStatusSuccess");
    assert_string_equal(miopenGetErrorString(miopenStatusVersionMismatch), "miopenStatusVersionMismatch");
    assert_string_equal(miopenGetErrorString(11), "Unknown error status");
    assert_string_equal(miopenGetErrorString(-1), "Unknown error status");
    size_t major, patch;
    assert_success(miopenGetVersion(&major, NULL, &patch));
    assert_int_equal(major, MIOPEN_VERSION_MAJOR);
    assert_int_equal(patch, MIOPEN_VERSION_PATCH);
}

static void a_handle_keeps_its_settings(void **state) {
    miopenAcceleratorQueue_t borrowed = (miopenAcceleratorQueue_t)state, stream;
    miopenHandle_t other;
    assert_success(miopenCreateWithStream(&other, borrowed));
    assert_success(miopenGetStream(other, &stream));
    assert_ptr_equal(stream, borrowed);
    assert_success(miopenSetStream(other, NULL));
    assert_success(miopenGetStream(other, &stream));
    assert_null(stream);

    miopenTuningPolicy_t policy;
    assert_success(miopenSetTuningPolicy(other, miopenTuningPolicySearch));
    assert_bad(miopenSetTuningPolicy(other, 6), "6, outside 1 to 5");
    assert_success(miopenGetTuningPolicy(other, &policy));
    assert_int_equal(policy, miopenTuningPolicySearch);
    assert_success(miopenGetTuningPolicy(handle, &policy));
    assert_int_equal(policy, miopenTuningPolicyNone);
    assert_success(miopenDestroy(other));
}

static void a_handle_opens_the_named_device(void **state) {
    (void)state;
    const char *set = getenv("KILN_DEVICE");
    char *before = strdup(set ? set : "");
    miopenHandle_t other;
    setenv("KILN_DEVICE", "abacus", 1);
    assert_bad(miopenCreate(&other), "KILN_DEVICE: \"abacus\"");
    setenv("KILN_DEVICE", before, 1);
    free(before);
}

static void dead_and_foreign_objects_are_refused(void **state) {
    int rank;
    miopenTensorDescriptor_t dead, heir;
    assert_success(miopenCreateTensorDescriptor(&dead));
    assert_success(miopenDestroyTensorDescriptor(dead));
    assert_success(miopenCreateTensorDescriptor(&heir));
    assert_bad(miopenGetTensorDescriptorSize(dead, &rank), "has been destroyed");
    assert_bad(miopenDestroyTensorDescriptor(dead), "has been destroyed");
    assert_bad(miopenGetTensorDescriptorSize(NULL, &rank), "tensorDesc is NULL");
    assert_bad(miopenGetTensorDescriptorSize((void *)state, &rank), "never was a tensor descriptor");
    assert_bad(miopenGetTensorDescriptorSize((void *)handle, &rank), "is a handle, but must be a tensor descriptor");
    assert_bad(miopenDestroy((void *)heir), "is a tensor descriptor, but must be a handle");
    assert_bad(miopenCreateTensorDescriptor(NULL), "NULL");
    assert_success(miopenDestroyTensorDescriptor(heir));
    assert_success(miopenDestroyTensorDescriptor(NULL));
    assert_success(miopenDestroy(NULL));
}

static void the_log_level_silences_errors(void **state) {
    (void)state;
    setenv("MIOPEN_LOG_LEVEL", "1", 1);
    capture_stderr();
    miopenStatus_t status = miopenCreate(NULL);
    assert_string_equal(captured_stderr(), "");
    assert_int_equal(status, miopenStatusBadParm);
}

/* Holds more descriptors than a page of the table has slots, and counts those that lose their value. */
static void *churn(void *wrong) {
    miopenTensorDescriptor_t held[5000];
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < LENGTH(held); i++)
            *(int *)wrong += miopenCreateTensorDescriptor(&held[i]) ||
                             miopenSet4dTensorDescriptor(held[i], miopenInt8, 1, 1, 1, i + 1);
        for (size_t i = 0, bytes; i < LENGTH(held); i++)
            *(int *)wrong +=
                miopenGetTensorNumBytes(held[i], &bytes) || bytes != i + 1 || miopenDestroyTensorDescriptor(held[i]);
    }
    return NULL;
}

static void threads_make_objects_at_once(void **state) {
    (void)state;
    pthread_t threads[4];
    int wrong[4] = {0};
    for (int i = 0; i < 4; i++) assert_int_equal(pthread_create(&threads[i], NULL, churn, &wrong[i]), 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    assert_int_equal(wrong[0] + wrong[1] + wrong[2] + wrong[3], 0);
}

/* ---- Tensors ---- */

static void layouts_give_their_strides(void **state) {
    (void)state;
    static const struct {
        miopenTensorLayout_t layout;
        int rank, length[5], stride[5];
    } cases[] = {{miopenTensorNCHW, 4, {2, 16, 3, 5}, {240, 15, 5, 1}},
                 {miopenTensorNHWC, 4, {2, 16, 3, 5}, {240, 1, 80, 16}},
                 {miopenTensorCHWN, 4, {2, 16, 3, 5}, {1, 30, 10, 2}},
                 {miopenTensorNCHWc4, 4, {2, 4, 3, 5}, {240, 60, 20, 4}},
                 {miopenTensorNCHWc8, 4, {2, 2, 3, 5}, {240, 120, 40, 8}},
                 {miopenTensorCHWNc4, 4, {4, 3, 5, 2}, {120, 40, 8, 4}},
                 {miopenTensorCHWNc8, 4, {2, 3, 5, 2}, {240, 80, 16, 8}},
                 {miopenTensorNCDHW, 5, {2, 16, 3, 5, 7}, {1680, 105, 35, 7, 1}},
                 {miopenTensorNDHWC, 5, {2, 16, 3, 5, 7}, {1680, 1, 560, 112, 16}}};
    miopenTensorDescriptor_t t = ARRAY(miopenFloat, FIRST, 0, 1).desc;
    for (int i = 0; i < LENGTH(cases); i++) {
        int rank, length[5] = {0}, stride[5] = {0};
        size_t bytes;
        miopenDataType_t type;
        assert_success(miopenSetNdTensorDescriptorWithLayout(t, miopenHalf, cases[i].layout, (int[]){2, 16, 3, 5, 7},
                                                             cases[i].rank));
        assert_success(miopenGetTensorDescriptorSize(t, &rank));
        assert_success(miopenGetTensorDescriptor(t, &type, length, stride));
        assert_success(miopenGetTensorNumBytes(t, &bytes));
        assert_int_equal(rank, cases[i].rank);
        assert_int_equal(type, miopenHalf);
        assert_memory_equal(length, cases[i].length, sizeof length);
        assert_memory_equal(stride, cases[i].stride, sizeof stride);
        assert_int_equal(bytes, rank == 4 ? 960 : 6720);
    }
}

static void assert_4d(miopenTensorDescriptor_t t, const int *expected) {
    int v[8];
    miopenDataType_t type;
    assert_success(miopenGet4dTensorDescriptor(t, &type, v, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6, v + 7));
    assert_memory_equal(v, expected, sizeof v);
}

static void tensors_keep_strides_and_large_sizes(void **state) {
    (void)state;
    miopenTensorDescriptor_t t = ARRAY(miopenFloat, FIRST, 0, 1).desc;
    size_t bytes;
    assert_success(miopenSet4dTensorDescriptor(t, miopenFloat, 2, 3, 4, 5));
    assert_4d(t, (int[]){2, 3, 4, 5, 60, 20, 5, 1});
    assert_success(miopenSet4dTensorDescriptorEx(t, miopenDouble, 2, 3, 4, 5, 200, 50, 11, 2));
    assert_4d(t, (int[]){2, 3, 4, 5, 200, 50, 11, 2});
    assert_success(miopenGetTensorNumBytes(t, &bytes));
    assert_int_equal(bytes, (1 + 200 + 100 + 33 + 8) * 8);

    assert_success(miopenSetTensorDescriptorV2(t, miopenBFloat16, 2, (size_t[]){3, 1ull << 33}, NULL));
    assert_success(miopenGetTensorNumBytes(t, &bytes));
    assert_int_equal(bytes, 6ull << 33);
    assert_bad(miopenGetTensorDescriptor(t, NULL, (int[2]){0}, NULL), "8589934592");
    assert_success(miopenGetTensorDescriptor(t, NULL, NULL, NULL));
}

static void a_bad_tensor_leaves_the_descriptor_alone(void **state) {
    (void)state;
    miopenTensorDescriptor_t t = ARRAY(miopenFloat, FIRST, 0, 2, 3, 4, 5).desc;
    int ones[9] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    assert_bad(miopenSet4dTensorDescriptor(t, miopenFloat, 2, 0, 4, 5), "length 1 is 0");
    assert_bad(miopenSet4dTensorDescriptor(t, miopenFloat, 2, 3, -4, 5), "length 2 is -4");
    assert_bad(miopenSet4dTensorDescriptorEx(t, miopenFloat, 2, 3, 4, 5, 0, 20, 5, 1), "stride 0 is 0");
    assert_bad(miopenSet4dTensorDescriptor(t, miopenFloat, 1 << 30, 1 << 30, 1 << 30, 1 << 30), "2^60");
    assert_bad(miopenSet4dTensorDescriptor(t, 4, 2, 3, 4, 5), "data type is 4");
    assert_bad(miopenSet4dTensorDescriptor(t, 10, 2, 3, 4, 5), "data type is 10");
    assert_fails(miopenSetTensorDescriptor(t, miopenFloat, 2, NULL, NULL), miopenStatusInvalidValue, "NULL");
    assert_fails(miopenSetTensorDescriptor(t, miopenFloat, 0, ones, NULL), miopenStatusInvalidValue, "rank is 0");
    assert_fails(miopenSetTensorDescriptor(t, miopenFloat, 9, ones, NULL), miopenStatusNotImplemented, "rank is 9");
    assert_bad(miopenSetNdTensorDescriptorWithLayout(t, miopenFloat, miopenTensorNDHWC, ones, 4), "4 lengths");
    assert_bad(miopenSetNdTensorDescriptorWithLayout(t, miopenFloat, miopenTensorNCHWc4, ones, 4), "vectors of 4");
    assert_bad(miopenSetNdTensorDescriptorWithLayout(t, miopenFloat, 9, ones, 4), "tensorLayout is 9");
    assert_4d(t, (int[]){2, 3, 4, 5, 60, 20, 5, 1});
}

/* ---- Convolutions ---- */

static void assert_convolution(miopenConvolutionDescriptor_t c, const int *expected) {
    int v[13];
    miopenConvolutionMode_t mode;
    miopenConvolutionFindMode_t find_mode;
    assert_success(miopenGetConvolutionDescriptor(c, &mode, v + 1, v + 2, v + 3, v + 4, v + 5, v + 6));
    assert_success(miopenGetConvolutionGroupCount(c, v + 7));
    assert_success(miopenGetConvolutionFindMode(c, &find_mode));
    for (int i = 0; i < 4; i++) assert_success(miopenGetConvolutionAttribute(c, i, v + 9 + i));
    v[0] = (int)mode;
    v[8] = (int)find_mode;
    assert_memory_equal(v, expected, sizeof v);
}

static void a_convolution_keeps_its_settings_until_init(void **state) {
    (void)state;
    miopenConvolutionDescriptor_t c;
    assert_success(miopenCreateConvolutionDescriptor(&c));
    assert_convolution(c, (int[]){0, 0, 0, 1, 1, 1, 1, 1, 5, -1, 0, 1, 1});
    assert_success(miopenInitConvolutionDescriptor(c, miopenTranspose, 1, 2, 3, 4, 5, 6));
    assert_success(miopenSetConvolutionGroupCount(c, 7));
    assert_success(miopenSetConvolutionFindMode(c, miopenConvolutionFindModeFast));
    for (int i = 0; i < 4; i++) assert_success(miopenSetConvolutionAttribute(c, i, i < 2));

    assert_bad(miopenSetConvolutionGroupCount(c, 0), "group count is 0");
    assert_bad(miopenSetConvolutionFindMode(c, 4), "find mode is 4");
    assert_bad(miopenSetConvolutionAttribute(c, 4, 0), "attr is 4");
    assert_bad(miopenSetConvolutionAttribute(c, MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC, -1), "attribute 1 is -1");
    assert_bad(miopenInitConvolutionDescriptor(c, miopenConvolution, 0, -1, 1, 1, 1, 1), "padding -1");
    assert_bad(miopenInitConvolutionDescriptor(c, miopenConvolution, 0, 0, 0, 1, 1, 1), "stride 0");
    assert_bad(miopenInitConvolutionDescriptor(c, 4, 0, 0, 1, 1, 1, 1), "c_mode is 4");
    assert_convolution(c, (int[]){1, 1, 2, 3, 4, 5, 6, 7, 2, 1, 1, 0, 0});

    assert_success(miopenInitConvolutionDescriptor(c, miopenDepthwise, 0, 0, 1, 1, 1, 1));
    assert_convolution(c, (int[]){0, 0, 0, 1, 1, 1, 1, 1, 5, -1, 0, 1, 1});
    assert_success(miopenDestroyConvolutionDescriptor(c));
}

static void calls_for_two_axes_refuse_three(void **state) {
    (void)state;
    miopenConvolutionDescriptor_t c;
    miopenConvolutionMode_t mode;
    int given[] = {1, 2, 3, 4, 5, 6}, v[6], axes;
    assert_success(miopenCreateConvolutionDescriptor(&c));
    assert_success(miopenInitConvolutionNdDescriptor(c, 3, given, given + 1, given + 2, miopenConvolution));
    assert_success(miopenGetConvolutionSpatialDim(c, &axes));
    assert_int_equal(axes, 3);
    assert_success(miopenGetConvolutionNdDescriptor(c, 2, NULL, v, v + 2, v + 4, NULL));
    assert_memory_equal(v, ((int[]){1, 2, 2, 3, 3, 4}), sizeof v);
    assert_fails(miopenGetConvolutionNdDescriptor(c, 4, NULL, v, v, v, NULL), miopenStatusUnknownError, "for 4");
    assert_fails(miopenGetConvolutionDescriptor(c, &mode, v, v, v, v, v, v), miopenStatusUnknownError, "for 2");
    assert_fails(miopenSetTransposeConvOutputPadding(c, 0, 0), miopenStatusUnknownError, "3 spatial axes");
    assert_fails(miopenInitConvolutionNdDescriptor(c, 4, given, given, given, 0), miopenStatusNotImplemented, "is 4");
    assert_success(miopenDestroyConvolutionDescriptor(c));
}

static void the_environment_sets_the_find_mode(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int mode;
    } cases[] = {{"NORMAL", 1}, {"fast", 2}, {"3", 3}, {"TRUST_VERIFY_FULL", 7}, {"4", 5}, {"slow", 5}, {"", 5}};
    for (int i = 0; i < LENGTH(cases); i++) {
        miopenConvolutionDescriptor_t c;
        setenv("MIOPEN_FIND_MODE", cases[i].text, 1);
        assert_success(miopenCreateConvolutionDescriptor(&c));
        assert_convolution(c, (int[]){0, 0, 0, 1, 1, 1, 1, 1, cases[i].mode, -1, 0, 1, 1});
        assert_success(miopenDestroyConvolutionDescriptor(c));
    }
}

static void output_sizes_follow_the_formulas(void **state) {
    (void)state;
    miopenConvolutionDescriptor_t c;
    array x = ARRAY(miopenFloat, FIRST, 0, 2, 6, 11, 2), w = ARRAY(miopenFloat, FIRST, 0, 6, 3, 3, 5);
    int v[4];
    assert_success(miopenCreateConvolutionDescriptor(&c));
    assert_success(miopenInitConvolutionDescriptor(c, miopenConvolution, 1, 1, 2, 1, 2, 1));
    assert_bad(miopenGetConvolutionForwardOutputDim(c, x.desc, w.desc, v, v + 1, v + 2, v + 3), "6 channels in 1");
    assert_success(miopenSetConvolutionGroupCount(c, 2));
    assert_success(miopenGetConvolutionForwardOutputDim(c, x.desc, w.desc, v, v + 1, v + 2, v + 3));
    assert_memory_equal(v, ((int[]){2, 6, 5, 1}), sizeof v); /* the filter is wider than the padded x */

    assert_success(miopenInitConvolutionDescriptor(c, miopenTranspose, 1, 9, 3, 1, 2, 1));
    assert_success(miopenSetConvolutionGroupCount(c, 3));
    assert_success(miopenSetTransposeConvOutputPadding(c, 2, 0));
    assert_success(miopenGetConvolutionForwardOutputDim(c, x.desc, w.desc, v, v + 1, v + 2, v + 3));
    assert_memory_equal(v, ((int[]){2, 9, 35, 1}), sizeof v); /* the padding is wider than y */
    assert_success(miopenSetTransposeConvOutputPadding(c, 3, 0));
    assert_bad(miopenGetConvolutionForwardOutputDim(c, x.desc, w.desc, v, v + 1, v + 2, v + 3), "output padding is 3");
    assert_success(miopenDestroyConvolutionDescriptor(c));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(names_and_version),
        TEST(a_handle_keeps_its_settings),
        TEST(a_handle_opens_the_named_device),
        TEST(dead_and_foreign_objects_are_refused),
        TEST(the_log_level_silences_errors),
        TEST(threads_make_objects_at_once),
        TEST(layouts_give_their_strides),
        TEST(tensors_keep_strides_and_large_sizes),
        TEST(a_bad_tensor_leaves_the_descriptor_alone),
        TEST(a_convolution_keeps_its_settings_until_init),
        TEST(calls_for_two_axes_refuse_three),
        TEST(the_environment_sets_the_find_mode),
        TEST(output_sizes_follow_the_formulas),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
