/* The HIP stand-in, on the best device. */
#include "support.h"

#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <stdatomic.h>

#define assert_hip(call) assert_int_equal(call, hipSuccess)

static void copies_and_fills_stay_inside_their_memory(void **state) {
    (void)state;
    char *a, *b, text[9] = {0};
    assert_hip(hipFree(NULL));
    assert_hip(hipMalloc((void **)&a, 8));
    assert_hip(hipMalloc((void **)&b, 8));
    assert_hip(hipMemcpyHtoD(a, "abcdefgh", 8));
    assert_hip(hipMemset(a + 2, '-' + 256, 3));
    assert_hip(hipMemcpyDtoD(b, a, 8));
    assert_int_equal(hipMemset(b + 2, 0, 7), hipErrorInvalidValue);
    assert_int_equal(hipMemcpy(b, text, 9, hipMemcpyHostToDevice), hipErrorInvalidValue);
    assert_int_equal(hipMemcpyDtoH(text, b + 1, 8), hipErrorInvalidValue);
    assert_int_equal(hipMemcpy(NULL, text, 1, hipMemcpyDefault), hipErrorInvalidValue);
    assert_int_equal(hipMemcpy(b, text, 1, (hipMemcpyKind)5), hipErrorInvalidMemcpyDirection);
    assert_hip(hipMemcpyDtoH(text, b, 8));
    assert_string_equal(text, "ab---fgh");

    assert_int_equal(hipFree(a + 1), hipErrorInvalidValue);
    assert_int_equal(hipHostFree(a), hipErrorInvalidValue);
    assert_hip(hipFree(a));
    assert_int_equal(hipFree(a), hipErrorInvalidValue);
    assert_hip(hipDeviceReset());
    assert_int_equal(hipFree(b), hipErrorInvalidValue);
    assert_hip(hipMalloc((void **)&a, 0));
    assert_null(a);
    assert_int_equal(hipMalloc((void **)&a, (size_t)1 << 60), hipErrorOutOfMemory);
    assert_int_equal(hipPeekAtLastError(), hipErrorOutOfMemory);
    assert_string_equal(hipGetErrorName(hipGetLastError()), "hipErrorOutOfMemory");
    assert_hip(hipGetLastError());
}

typedef struct {
    const float *watched;
    _Atomic float seen;
} watcher;

static void watch(hipStream_t stream, hipError_t status, void *data) {
    watcher *w = data;
    w->seen = stream && !status ? w->watched[1] : -1;
}

static void miopen_works_in_order_on_streams(void **state) {
    (void)state;
    hipStream_t first, second;
    hipEvent_t start, done;
    float *pinned, *mapped, milliseconds = -1, values[] = {-1, 2, -3, 4};
    assert_hip(hipStreamCreateWithFlags(&first, hipStreamNonBlocking));
    assert_hip(hipStreamCreate(&second));
    assert_hip(hipEventCreate(&start));
    assert_hip(hipEventCreate(&done));
    assert_int_equal(hipEventElapsedTime(&milliseconds, start, done), hipErrorInvalidHandle);
    assert_hip(hipHostMalloc((void **)&pinned, sizeof values, hipHostMallocMapped));
    assert_hip(hipHostGetDevicePointer((void **)&mapped, pinned, 0));
    assert_int_equal(hipHostGetDevicePointer((void **)&mapped, values, 0), hipErrorInvalidValue);
    array x = ARRAY(miopenFloat, FIRST, 1, 1, 1, 1, 4);
    miopenActivationDescriptor_t relu;
    assert_success(miopenCreateActivationDescriptor(&relu));
    assert_success(miopenSetActivationDescriptor(relu, miopenActivationRELU, 0, 0, 0));
    assert_success(miopenSetStream(handle, first));

    watcher w = {.watched = pinned};
    assert_hip(hipEventRecord(start, first));
    assert_hip(hipMemcpyAsync(x.data, values, sizeof values, hipMemcpyHostToDevice, first));
    memset(values, 0, sizeof values); /* the Rust binding frees its source this early */
    assert_success(miopenActivationForward(handle, relu, &ONE, BOTH(x), &ZERO, BOTH(x)));
    assert_hip(hipEventRecord(done, first));
    assert_hip(hipStreamWaitEvent(second, done, 0));
    assert_hip(hipMemcpyAsync(mapped, x.data, sizeof values, hipMemcpyDefault, second));
    assert_hip(hipStreamAddCallback(second, watch, &w, 0));
    assert_hip(hipStreamSynchronize(second));
    assert_memory_equal(pinned, ((float[]){0, 2, 0, 4}), sizeof values);
    assert_true(w.seen == 2);
    assert_hip(hipStreamQuery(second));
    assert_hip(hipEventSynchronize(done));
    assert_hip(hipEventElapsedTime(&milliseconds, start, done));
    assert_true(milliseconds > 0);

    assert_success(miopenDestroyActivationDescriptor(relu));
    assert_hip(hipDeviceReset());
}

static void streams_and_events_know_themselves(void **state) {
    (void)state;
    hipStream_t stream;
    hipEvent_t event;
    int least, greatest, number = -1;
    unsigned flags;
    assert_hip(hipDeviceGetStreamPriorityRange(&least, &greatest));
    assert_hip(hipStreamCreateWithPriority(&stream, hipStreamNonBlocking, -1000));
    assert_hip(hipStreamGetPriority(stream, &number));
    assert_int_equal(number, greatest);
    assert_hip(hipStreamGetFlags(stream, &flags));
    assert_int_equal(flags, hipStreamNonBlocking);
    assert_hip(hipStreamGetDevice(NULL, &number));
    assert_int_equal(number, 0);
    assert_hip(hipEventCreateWithFlags(&event, hipEventDisableTiming));
    assert_hip(hipEventRecord(event, hipStreamPerThread));
    assert_int_equal(hipEventElapsedTime(&(float){0}, event, event), hipErrorInvalidHandle);
    assert_int_equal(hipStreamSynchronize((hipStream_t)event), hipErrorInvalidHandle);
    assert_hip(hipStreamDestroy(stream));
    assert_int_equal(hipEventRecord(event, stream), hipErrorInvalidHandle);
    assert_hip(hipEventDestroy(event));
    assert_int_equal(hipEventQuery(event), hipErrorInvalidHandle);
    assert_int_equal(hipStreamDestroy(NULL), hipErrorInvalidHandle);
    assert_int_equal(hipStreamCreateWithFlags(&stream, 2), hipErrorInvalidValue);
}

static void both_layouts_describe_the_device(void **state) {
    (void)state;
    static const struct {
        const char *symbol, *version;
        int size, memory, units, architecture;
    } layouts[] = {{"hipGetDeviceProperties", "hip_4.2", 792, 256, 336, 396},
                   {"hipGetDevicePropertiesR0600", "hip_6.0", 1472, 288, 388, 1160}};
    kiln_device_info info = {.size = sizeof info};
    assert_ok(kiln_device_describe(test_device(), &info));
    for (int i = 0; i < LENGTH(layouts); i++) {
        hipError_t (*get)(void *, int) = dlvsym(RTLD_DEFAULT, layouts[i].symbol, layouts[i].version);
        _Alignas(8) char bytes[1473];
        memset(bytes, '?', sizeof bytes);
        assert_hip(get(bytes, 0));
        assert_string_equal(bytes, info.model);
        assert_memory_equal(bytes + layouts[i].memory, &info.memory_bytes, sizeof(size_t));
        assert_memory_equal(bytes + layouts[i].units, &info.units, sizeof(int));
        assert_string_equal(bytes + layouts[i].architecture, info.isa);
        assert_true(bytes[layouts[i].size - 1] == 0 && bytes[layouts[i].size] == '?');
    }
    assert_true(offsetof(hipDeviceProp_t, warpSize) == 308 && offsetof(hipDeviceProp_t, pciBusID) == 584);

    int count;
    size_t free_bytes, total;
    assert_hip(hipGetDeviceCount(&count));
    assert_int_equal(hipSetDevice(count), hipErrorInvalidDevice);
    assert_hip(hipSetDevice(0));
    assert_hip(hipMemGetInfo(&free_bytes, &total));
    assert_true(free_bytes > 0 && free_bytes <= total);
}

/* That is how hipSetDevice reaches miopenCreate. */
static void a_selected_device_is_the_default(void **state) {
    (void)state;
    miopenHandle_t other;
    assert_refused(kiln_device_select("abacus"), KILN_BAD_ARGUMENT, "abacus");
    assert_ok(kiln_device_select("cpu:7"));
    assert_fails(miopenCreate(&other), miopenStatusUnknownError, "cpu:7");
    assert_ok(kiln_device_select(NULL));
}

static void code_objects_are_refused_clearly(void **state) {
    (void)state;
    hipModule_t module;
    capture_stderr();
    hipError_t error = hipModuleLoad(&module, "kernels.hsaco");
    assert_non_null(strstr(captured_stderr(), "cannot load AMD code objects"));
    assert_int_equal(error, hipErrorNoBinaryForGpu);
    assert_int_equal(hipModuleGetFunction(&(hipFunction_t){0}, module, "add"), hipErrorInvalidHandle);
    assert_int_equal(hipModuleGetGlobal(&(hipDeviceptr_t){0}, &(size_t){0}, module, "x"), hipErrorInvalidHandle);
    assert_int_equal(hipModuleLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL), hipErrorInvalidHandle);
    assert_int_equal(hipModuleUnload(module), hipErrorInvalidHandle);
    capture_stderr();
    error = hipModuleLoadDataEx(&module, "\177ELF", 0, NULL, NULL);
    assert_non_null(strstr(captured_stderr(), hipGetErrorString(hipErrorNoBinaryForGpu)));
    assert_int_equal(error, hipErrorNoBinaryForGpu);
    assert_string_equal(hipGetErrorName((hipError_t)12345), "hipErrorUnknown");
}

static void versions_the_current_device_and_a_queued_fill(void **state) {
    (void)state;
    int runtime, driver, id = -1;
    assert_hip(hipInit(0));
    assert_hip(hipRuntimeGetVersion(&runtime));
    assert_hip(hipDriverGetVersion(&driver));
    assert_hip(hipGetDevice(&id));
    assert_true(runtime / 10000000 == 6 && driver == runtime && id == 0);
    array a = ARRAY(miopenInt8, FIRST, 0, 3);
    fill(a, 1);
    assert_hip(hipMemsetAsync(a.data, 7, 2, NULL));
    assert_values(a, 7, 7, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(copies_and_fills_stay_inside_their_memory),
        TEST(miopen_works_in_order_on_streams),
        TEST(streams_and_events_know_themselves),
        TEST(both_layouts_describe_the_device),
        TEST(a_selected_device_is_the_default),
        TEST(code_objects_are_refused_clearly),
        TEST(versions_the_current_device_and_a_queued_fill),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
