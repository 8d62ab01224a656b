/* Eight threads share a device, plans, descriptors and a cache folder, and have a MIOpen handle each. It is built with
 * ThreadSanitizer, which cannot follow OpenMP's threads, so each call runs on its caller's alone. */
#include "support/testing.h"

#include <hip/hip_runtime_api.h>
#include <miopen/miopen.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 8, ROUNDS = 6, CHANNELS = 4, SIDE = 6, COUNT = CHANNELS * SIDE * SIDE };

static atomic_int failures;
#define CHECK(call) (void)((call) && (printf("%s: %s\n", #call, kiln_last_error()), ++failures))

static float x[COUNT], w[CHANNELS * CHANNELS], expected[COUNT];
static kiln_device *device, *gpu;
static kiln_plan *plan;
static kiln_packed *packed;
static miopenTensorDescriptor_t image, filter;
static miopenConvolutionDescriptor_t convolution;

static void in_threads(void *(*work)(void *)) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_create(&threads[i], NULL, work, NULL), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    assert_int_equal(failures, 0);
}

/* Whole numbers, so that every solver gives these very sums. */
static int set_up(void **state) {
    (void)state;
    for (int i = 0; i < COUNT; i++) x[i] = (float)(i % 7 - 3);
    for (int i = 0; i < CHANNELS * CHANNELS; i++) w[i] = (float)(i % 5 - 2);
    for (int i = 0, area = SIDE * SIDE; i < COUNT; i++)
        for (int c = 0; c < CHANNELS; c++) expected[i] += w[i / area * CHANNELS + c] * x[c * area + i % area];
    return 0;
}

static int differs(const float *y) {
    for (int i = 0; i < COUNT; i++)
        if (y[i] != expected[i]) return 1;
    return 0;
}

static kiln_conv conv_of(int64_t batch) {
    kiln_tensor t = KILN_DENSE(KILN_F32, batch, CHANNELS, SIDE, SIDE);
    return (kiln_conv){sizeof(kiln_conv), KILN_CONV_FORWARD, t, KILN_DENSE(KILN_F32, CHANNELS, CHANNELS, 1, 1), t};
}

static void *use_native(void *unused) {
    size_t bytes = kiln_plan_workspace(plan);
    float y[COUNT];
    kiln_conv_args args = {sizeof args, malloc(bytes + 1), bytes, .x = x, .y = y, .packed_w = packed};
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(kiln_execute(plan, &args, NULL) || differs(y));
        kiln_conv conv = conv_of(1 + round % 2);
        kiln_plan *mine;
        CHECK(kiln_plan_create(device, &conv, &(kiln_plan_options){8, KILN_MEASURE}, &mine));
        CHECK(kiln_verify(mine, 0, NULL));
        kiln_plan_destroy(mine);
        CHECK(kiln_cache_clear(device, KILN_CACHE_TUNING));
    }
    free(args.workspace);
#ifdef SOLVERS_ARE_WATCHED
    CHECK(kiln_selftest(device, &(kiln_selftest_options){sizeof(kiln_selftest_options), 2, .candidates = 1}));
#endif
    return unused;
}

static void threads_share_a_device_a_plan_and_its_weights(void **state) {
    (void)state;
    kiln_conv conv = conv_of(1);
    assert_ok(kiln_device_open("cpu", &device));
    assert_ok(kiln_plan_create(device, &conv, &(kiln_plan_options){16, .flags = KILN_PACKED_WEIGHTS}, &plan));
    assert_ok(kiln_pack_weights(plan, w, &packed, NULL));
    in_threads(use_native);
    kiln_packed_destroy(packed), kiln_plan_destroy(plan), kiln_device_close(device);
}

static void *compile(void *unused) {
    kiln_arithmetic set = {sizeof set, KILN_ARITHMETIC_SET, .y = KILN_DENSE(KILN_F32, 64)};
    kiln_plan *mine;
    CHECK(kiln_plan_create(gpu, &set, NULL, &mine));
    kiln_plan_destroy(mine);
    return unused;
}

static void threads_share_a_gpus_kernels(void **state) {
    (void)state;
    if (kiln_device_open("sm:80", &gpu)) skip();
    in_threads(compile);
    kiln_device_close(gpu);
}

static void *use_miopen(void *unused) {
    static const float one = 1, zero = 0;
    for (int round = 0; round < ROUNDS; round++) {
        miopenHandle_t handle = NULL;
        hipStream_t stream = NULL;
        miopenConvAlgoPerf_t found = {0};
        float *y = NULL, got[COUNT];
        CHECK(hipStreamCreate(&stream) || hipMalloc((void **)&y, sizeof got) ||
              miopenCreateWithStream(&handle, stream));
        CHECK(miopenFindConvolutionForwardAlgorithm(handle, image, x, filter, w, convolution, image, y, 1, &(int){0},
                                                    &found, NULL, 0, false));
        CHECK(miopenConvolutionForward(handle, &one, image, x, filter, w, convolution, found.fwd_algo, &zero, image, y,
                                       NULL, 0));
        CHECK(hipMemcpy(got, y, sizeof got, hipMemcpyDeviceToHost) || differs(got));
        CHECK(miopenSoftmaxForward(handle, &one, image, x, &zero, image, y));
        CHECK(miopenDestroy(handle) || hipFree(y) || hipStreamDestroy(stream));
    }
    return unused;
}

static void threads_have_a_miopen_handle_each(void **state) {
    (void)state;
    CHECK(miopenCreateTensorDescriptor(&image) ||
          miopenSet4dTensorDescriptor(image, miopenFloat, 1, CHANNELS, SIDE, SIDE));
    CHECK(miopenCreateTensorDescriptor(&filter) ||
          miopenSet4dTensorDescriptor(filter, miopenFloat, CHANNELS, CHANNELS, 1, 1));
    CHECK(miopenCreateConvolutionDescriptor(&convolution));
    in_threads(use_miopen);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_share_a_device_a_plan_and_its_weights),
                                       cmocka_unit_test(threads_share_a_gpus_kernels),
                                       cmocka_unit_test(threads_have_a_miopen_handle_each)};
    return cmocka_run_group_tests(tests, set_up, NULL);
}
