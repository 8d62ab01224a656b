/* The HIP back end's whole sequence, and libMIOpen on it, in a program that is linked with the double of ROCm. */
#include "rocm/double.h"
#include "support/testing.h"

#include <kiln/runtime.h>
#include <miopen/miopen.h>
#include <stdio.h>
#include <stdlib.h>

enum { LENGTH = 24, UNKNOWN_ERROR = 999 };

static double_state *rocm, usual;
static const kiln_activation relu = {.size = sizeof relu,
                                     .op = KILN_ACTIVATION_FORWARD,
                                     .function = {KILN_RELU},
                                     .x = {KILN_F32, 1, {LENGTH}, {1}},
                                     .y = {KILN_F32, 1, {LENGTH}, {1}}};

static int current_gpu(void) {
    int index = -1;
    hipGetDevice(&index);
    return index;
}

/* No test may leave an object or an error behind, or another GPU current. */
static int is_clean(void **state) {
    (void)state;
    int left = rocm->objects;
    *rocm = usual;
    return left || hipGetLastError() || current_gpu();
}

static kiln_device *open_gpu(const char *name, kiln_device_info *info) {
    kiln_device *device;
    *info = (kiln_device_info){.size = sizeof *info};
    assert_ok(kiln_device_open(name, &device));
    assert_ok(kiln_device_describe(device, info));
    return device;
}

static void assert_right(kiln_device *device, const char *family, u64 seed) {
    kiln_selftest_options options = {sizeof options, .problems = 1, .seed = seed, .candidates = 1, .family = family};
    assert_ok(kiln_selftest(device, &options));
}

static void assert_convolves(kiln_device *device) {
    kiln_conv c = {.size = sizeof c,
                   .op = KILN_CONV_FORWARD,
                   .x = kiln_channels_last(KILN_DENSE(KILN_F16, 1, 32, 5, 4)),
                   .w = kiln_channels_last(KILN_DENSE(KILN_F16, 24, 32, 1, 1))};
    kiln_plan *plan = NULL;
    kiln_report report = {.size = sizeof report};
    assert_ok(kiln_conv_output(&c, &c.y) || kiln_plan_create(device, &c, NULL, &plan) || kiln_verify(plan, 1, &report));
    assert_true(report.seconds >= 0.999e-3); /* the double's clock */
    kiln_plan_destroy(plan);
}

static void each_gpu_is_described_and_computes(void **state) {
    (void)state;
    kiln_device_info first, second;
    kiln_device *devices[] = {open_gpu("hip", &first), open_gpu("hip:1", &second)};
    assert_string_equal(first.name, "hip:0");
    assert_string_equal(first.model, "Double MI");
    assert_string_equal(first.isa, "gfx942");
    assert_string_equal(first.driver, "HIP runtime 6.4.12345");
    assert_string_equal(first.matrix_unit, "MFMA, checked against plain FMA");
    assert_string_equal(second.matrix_unit, "WMMA, checked against plain FMA");
    assert_int_equal(second.memory_bytes, 1 << 30);
    for (int i = 0; i < 2; i++) {
        assert_convolves(devices[i]);
        assert_int_equal(rocm->launch_gpu, i);
        assert_right(devices[i], "bias", 1);
        kiln_device_close(devices[i]);
    }

    int launches = rocm->launches; /* a model is checked only once */
    kiln_device_close(open_gpu("hip:1", &second));
    assert_int_equal(rocm->launches, launches);
}

static void assert_falls_back(double_gpu gpu, const char *words) {
    rocm->gpus[0] = gpu;
    kiln_device_info info;
    kiln_device *device = open_gpu("hip", &info);
    if (!strstr(info.matrix_unit, words)) fail_msg("\"%s\" lacks \"%s\"", info.matrix_unit, words);
    assert_convolves(device);
    kiln_device_close(device);
}

static void a_matrix_unit_that_cannot_be_trusted_is_set_aside(void **state) {
    (void)state;
    rocm->miswired = true;
    assert_falls_back((double_gpu){"Miswired", "gfx90a", 64}, "plain FMA in place of MFMA: a tile of f16 differed");
    assert_falls_back((double_gpu){"Miswired", "gfx1201", 32}, "plain FMA in place of WMMA: a tile of f16 differed");
    rocm->lacks_matrix_unit = true;
    assert_falls_back((double_gpu){"Lacking", "gfx1151", 32}, "not today");
    assert_falls_back((double_gpu){"", "gfx1300", 32}, "none");
    setenv("KILN_MATRIX_UNIT", "0", 1);
    assert_falls_back((double_gpu){"Distrusted", "gfx90a", 64}, "KILN_MATRIX_UNIT is 0");
    unsetenv("KILN_MATRIX_UNIT");
}

static void what_is_not_there_is_refused(void **state) {
    (void)state;
    kiln_device *device;
    kiln_device_info info;
    assert_refused(kiln_device_open("hip:2", &device), KILN_NO_DEVICE, "the runtime sees 2 GPUs");
    rocm->gpus[0].wave = 32;
    assert_refused(kiln_device_open("hip", &device), KILN_UNSUPPORTED, "waves of 32 lanes");
    rocm->countdown = 1, rocm->error = UNKNOWN_ERROR;
    assert_refused(kiln_device_open("hip", &device), KILN_NO_DEVICE, "the HIP runtime did not start");
    rocm->gpu_count = 0;
    assert_refused(kiln_device_open("hip", &device), KILN_NO_DEVICE, "is installed, but finds no AMD GPU");
    device = open_gpu(NULL, &info);
    assert_null(strstr(info.name, "hip"));
    kiln_device_close(device);
}

static void stray_pointers_and_large_requests_are_refused(void **state) {
    (void)state;
    for (int gpu = 0; gpu < 2; gpu++) {
        kiln_device *device;
        kiln_plan *plan = NULL;
        void *memory;
        _Alignas(16) float on_host[LENGTH];
        assert_int_equal(hipSetDevice(gpu), 0);
        assert_ok(kiln_device_open(NULL, &device) || kiln_plan_create(device, &relu, NULL, &plan));
        kiln_activation_args args = {.size = sizeof args, .x = on_host, .y = on_host};
        assert_refused(kiln_execute(plan, &args, NULL), KILN_BAD_ARGUMENT, gpu ? "hip:1 can reach" : "hip:0 can reach");
        assert_refused(kiln_alloc(device, (size_t)1 << 40, &memory), KILN_OUT_OF_MEMORY, "hipMalloc: out of memory");
        assert_int_equal(hipGetLastError(), 0);
        kiln_plan_destroy(plan), kiln_device_close(device);
    }
    hipSetDevice(0);
}

/* ---- The whole sequence, with each call of the runtime failing in turn ---- */

typedef struct {
    kiln_device *device;
    kiln_plan *plan;
    void *memory, *pinned, *stream, *start, *stop;
} holdings;

static void count_call(void *count) { ++*(int *)count; }

static kiln_status acquire(holdings *h) {
    kiln_device_state state = {.size = sizeof state};
    kiln_status s = kiln_device_open("hip:1", &h->device);
    if (!s) s = kiln_device_query(h->device, &state);
    if (!s)
        assert_true(state.count == 2 && state.wave == 32 && state.greatest_priority == -1 &&
                    state.free_bytes == 1 << 29);
    if (!s) s = kiln_plan_create(h->device, &relu, NULL, &h->plan);
    if (!s) s = kiln_alloc(h->device, LENGTH * sizeof(float), &h->memory);
    if (!s) s = kiln_host_alloc(h->device, LENGTH * sizeof(float), &h->pinned);
    if (!s) s = kiln_stream_create(h->device, KILN_STREAM_INDEPENDENT, 0, &h->stream);
    if (!s) s = kiln_event_create(h->device, &h->start);
    return s ? s : kiln_event_create(h->device, &h->stop);
}

static kiln_status work(const holdings *h) {
    kiln_device *d = h->device;
    float *numbers = h->pinned;
    int calls = 0, stream_done = 0, event_done = 0;
    double seconds = 0;
    numbers[0] = -1, numbers[1] = 2, numbers[2] = 3;
    kiln_activation_args args = {.size = sizeof args, .x = h->memory, .y = h->memory};
    kiln_status s = kiln_fill_async(d, h->memory, 0, LENGTH * sizeof(float), h->stream);
    if (!s) s = kiln_copy_async(d, h->memory, numbers, 2 * sizeof(float), h->stream);
    if (!s) s = kiln_event_record(d, h->start, h->stream);
    if (!s) s = kiln_execute(h->plan, &args, h->stream);
    if (!s) s = kiln_event_record(d, h->stop, h->stream);
    if (!s) s = kiln_stream_wait(d, NULL, h->stop);
    if (!s) s = kiln_stream_call(d, h->stream, count_call, &calls);
    if (!s) s = kiln_copy(d, numbers, h->memory, LENGTH * sizeof(float), h->stream);
    if (!s) s = kiln_event_seconds(d, h->start, h->stop, &seconds);
    if (!s) s = kiln_device_synchronize(d);
    if (!s) s = kiln_stream_query(d, h->stream, &stream_done);
    if (!s) s = kiln_event_query(d, h->stop, &event_done);
    if (!s) assert_ptr_equal(rocm->launch_stream, h->stream);
    if (!s) assert_true(calls == 1 && stream_done && event_done && seconds == 1e-3);
    if (!s) assert_true(numbers[0] == 0 && numbers[1] == 2 && numbers[2] == 0);
    return s ? s : kiln_time(h->plan, &(kiln_report){.size = sizeof(kiln_report)});
}

static void let_go(holdings *h) {
    kiln_event_destroy(h->device, h->start), kiln_event_destroy(h->device, h->stop);
    kiln_stream_destroy(h->device, h->stream);
    kiln_host_free(h->device, h->pinned), kiln_free(h->device, h->memory);
    kiln_plan_destroy(h->plan), kiln_device_close(h->device);
}

static void any_call_may_fail(void **state) {
    (void)state;
    int failures = 0;
    char model[32];
    rocm->gpus[1].name = model;
    for (int call = 1, spared = 0; !spared; call++) {
        snprintf(model, sizeof model, "Failing %d", call < 60 ? call : 0); /* a new model is checked anew */
        holdings h = {0};
        rocm->countdown = call, rocm->error = UNKNOWN_ERROR;
        kiln_status status = acquire(&h);
        if (!status) status = work(&h);
        spared = rocm->countdown, rocm->countdown = 0;
        if (spared) assert_ok(status);
        if (status && !strstr(kiln_last_error(), "HIP error 999") && !strstr(kiln_last_error(), "hipRTC"))
            fail_msg("call %d failed as \"%s\"", call, kiln_last_error());
        failures += status != KILN_OK;
        let_go(&h);
        if (rocm->objects || hipGetLastError() || current_gpu()) fail_msg("call %d failed and left a trace", call);
    }
    assert_true(failures > 100);
}

static void unfinished_work_is_no_error(void **state) {
    (void)state;
    holdings h = {0};
    int stream_done = 1, event_done = 1;
    double seconds;
    assert_ok(acquire(&h));
    assert_refused(kiln_event_seconds(h.device, h.start, h.stop, &seconds), KILN_BAD_ARGUMENT, "not been recorded");
    rocm->busy = true;
    assert_ok(kiln_stream_query(h.device, h.stream, &stream_done) || kiln_event_query(h.device, h.stop, &event_done));
    assert_false(stream_done || event_done);
    let_go(&h);
}

/* ---- libMIOpen ---- */

static void miopen_takes_the_programs_gpu_pointers_and_stream(void **state) {
    (void)state;
    float numbers[LENGTH] = {-1, 2}, one = 1, zero = 0;
    void *memory = NULL, *stream = NULL;
    miopenHandle_t handle = NULL;
    miopenTensorDescriptor_t tensor = NULL;
    miopenActivationDescriptor_t function = NULL;
    assert_false(hipSetDevice(1) || hipMalloc(&memory, sizeof numbers) || hipStreamCreateWithPriority(&stream, 0, 0) ||
                 hipMemcpyAsync(memory, numbers, sizeof numbers, HIP_COPY_ANY_WAY, stream));
    assert_false(miopenCreateWithStream(&handle, stream) || miopenCreateTensorDescriptor(&tensor) ||
                 miopenSet4dTensorDescriptor(tensor, miopenFloat, 1, 1, 1, LENGTH) ||
                 miopenCreateActivationDescriptor(&function) ||
                 miopenSetActivationDescriptor(function, miopenActivationRELU, 0, 0, 0));
    assert_false(miopenActivationForward(handle, function, &one, tensor, memory, &zero, tensor, memory));
    assert_true(rocm->launch_gpu == 1 && rocm->launch_stream == stream);
    assert_false(hipMemcpyAsync(numbers, memory, sizeof numbers, HIP_COPY_ANY_WAY, stream));
    assert_true(numbers[0] == 0 && numbers[1] == 2);
    assert_false(miopenDestroyActivationDescriptor(function) || miopenDestroyTensorDescriptor(tensor) ||
                 miopenDestroy(handle) || hipStreamDestroy(stream) || hipFree(memory) || hipSetDevice(0));
}

int main(void) {
    unsetenv("KILN_DEVICE"), unsetenv("KILN_HIPRTC"), unsetenv("KILN_MATRIX_UNIT");
    rocm = hipDoubleState(), usual = *rocm;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(each_gpu_is_described_and_computes, is_clean),
        cmocka_unit_test_teardown(a_matrix_unit_that_cannot_be_trusted_is_set_aside, is_clean),
        cmocka_unit_test_teardown(what_is_not_there_is_refused, is_clean),
        cmocka_unit_test_teardown(stray_pointers_and_large_requests_are_refused, is_clean),
        cmocka_unit_test_teardown(any_call_may_fail, is_clean),
        cmocka_unit_test_teardown(unfinished_work_is_no_error, is_clean),
        cmocka_unit_test_teardown(miopen_takes_the_programs_gpu_pointers_and_stream, is_clean),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
