/* kiln on a pretended NVIDIA driver, whose calls fail on request. It takes the real one's place through --wrap. */
#include "core/status.h"
#include "device/cuda_api.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    int countdown; /* the call that takes it from 1 to 0 gives `error` */
    int error, init_error, load_error, launch_error;
    int objects, contexts; /* alive, and pushed */
    const char *lacks;
} driver;

/* ---- The driver. Callers pass more arguments than these functions name. ---- */

static int plain(void) { return driver.countdown > 0 && !--driver.countdown ? driver.error : 0; }
static int init(void) { return driver.init_error; }
static int push(void) { return driver.contexts++, 0; }
static int pop(void) { return driver.contexts--, 0; }
static int destroy(void) { return driver.objects--, 0; }
static int launch(void) { return !driver.contexts ? 201 : driver.launch_error ? driver.launch_error : plain(); }
static int count_one(int *count) { return *count = 1, plain(); }
static int name(char *model) { return snprintf(model, 16, "Pretended GPU"), plain(); }
static int size(size_t *bytes) { return *bytes = (size_t)1 << 30, plain(); }

/* Addresses are far apart, and are never followed. */
static int create(void **object) {
    static uintptr_t made;
    int error = plain();
    if (!error) *object = (void *)(++made << 32), driver.objects++;
    return error;
}

static int load(void **module) { return driver.load_error ? driver.load_error : create(module); }
static int end_capture(void *stream, void **graph) { return (void)stream, create(graph); }

static int attribute(int *value, int which) {
    *value = which == DEVICE_MAJOR ? 8 : which == DEVICE_MINOR ? 0 : which == DEVICE_SHARED_BYTES ? 99 << 10 : 100;
    return 0;
}

void *__real_dlopen(const char *path, int flags);
void *__real_dlsym(void *library, const char *symbol);

void *__wrap_dlopen(const char *file, int flags) {
    return file && !strcmp(file, "libcuda.so.1") ? &driver : __real_dlopen(file, flags);
}

void *__wrap_dlsym(void *library, const char *symbol) {
    /* clang-format off */
    static const struct { const char *part; void *function; } functions[] = {
        {"cuInit", init}, {"PushCurrent", push}, {"PopCurrent", pop}, {"GetCount", count_one}, {"GetName", name},
        {"TotalMem", size}, {"cuDeviceGetAttribute", attribute}, {"LaunchKernel", launch}, {"LoadData", load},
        {"EndCapture", end_capture}, {"Create", create}, {"Alloc", create}, {"Retain", create}, {"Instantiate", create},
        {"Destroy", destroy}, {"Free", destroy}, {"Release", destroy}, {"Unload", destroy}, {"", plain}};
    /* clang-format on */
    if (library != &driver) return __real_dlsym(library, symbol);
    if (driver.lacks && !strcmp(symbol, driver.lacks)) return NULL;
    int i = 0;
    while (!strstr(symbol, functions[i].part)) i++;
    return functions[i].function;
}

/* ---- The tests ---- */

static kiln_status run_and_time(kiln_device *device, const kiln_plan *plan) {
    void *x = NULL, *stream = NULL, *event = NULL;
    kiln_status status = kiln_alloc(device, 64, &x);
    if (!status) status = kiln_stream_create(device, 0, 0, &stream);
    if (!status) status = kiln_event_create(device, &event);
    if (!status)
        status = kiln_execute(plan, &(kiln_activation_args){sizeof(kiln_activation_args), .x = x, .y = x}, stream);
    if (!status) status = kiln_event_record(device, event, stream);
    kiln_event_destroy(device, event), kiln_stream_destroy(device, stream), kiln_free(device, x);
    return status ? status : kiln_time(plan, &(kiln_report){.size = sizeof(kiln_report)});
}

static kiln_status use_gpu(void) {
    kiln_device *device;
    TRY(kiln_device_open("cuda", &device));
    kiln_activation relu = {
        sizeof relu, KILN_ACTIVATION_FORWARD, {KILN_RELU}, KILN_DENSE(KILN_F32, 4), KILN_DENSE(KILN_F32, 4)};
    kiln_plan *plan;
    kiln_status status = kiln_plan_create(device, &relu, NULL, &plan);
    if (!status) status = run_and_time(device, plan);
    kiln_plan_destroy(plan);
    kiln_device_close(device);
    return status;
}

/* The driver and NVRTC are loaded once in a process, so these tests come first and use a child. */
static void assert_child_refused(kiln_status status, const char *cause, const char *remedy) {
    pid_t child = fork();
    if (!child) {
        bool right = use_gpu() == status && strstr(kiln_last_error(), cause) && strstr(kiln_last_error(), remedy);
        if (!right) fprintf(stderr, "%s\n", kiln_last_error());
        _exit(!right);
    }
    int ended;
    waitpid(child, &ended, 0);
    assert_int_equal(ended, 0);
}

static void an_old_driver_is_named_with_its_remedy(void **state) {
    (void)state;
    driver.lacks = "cuLaunchKernelEx";
    assert_child_refused(KILN_NO_DEVICE, "lacks cuLaunchKernelEx", "update it");
    driver.lacks = NULL, driver.init_error = 803;
    assert_child_refused(KILN_NO_DEVICE, "CUDA error 803", "update the NVIDIA driver");
    driver.init_error = 0;
}

static void a_missing_compiler_is_named_with_its_remedy(void **state) {
    (void)state;
    char *real = getenv("KILN_NVRTC");
    setenv("KILN_NVRTC", "/nowhere/libnvrtc.so", 1);
    assert_child_refused(KILN_COMPILE_FAILED, "/nowhere/libnvrtc.so", "set KILN_NVRTC");
    setenv("KILN_NVRTC", real ? real : "", 1);
}

static void a_failed_load_or_launch_is_named_with_its_remedy(void **state) {
    (void)state;
    if (use_gpu() == KILN_COMPILE_FAILED) skip();
    driver.load_error = 200;
    assert_refused(use_gpu(), KILN_DEVICE_FAILED, "the driver must be as new as NVRTC");
    driver.load_error = 0, driver.launch_error = 700;
    assert_refused(use_gpu(), KILN_DEVICE_FAILED, "cuLaunchKernelEx");
    assert_refused(use_gpu(), KILN_DEVICE_FAILED, "the process must restart");
    driver.launch_error = 0;
    assert_ok(use_gpu());
}

static void each_failed_call_leaves_no_object_and_no_context(void **state) {
    (void)state;
    if (use_gpu() == KILN_COMPILE_FAILED) skip();
    int refusals = 0;
    driver.error = ERROR_OUT_OF_MEMORY;
    for (int place = 1; !driver.countdown; place++) {
        driver.countdown = place;
        kiln_status status = use_gpu();
        if (status) assert_refused(status, KILN_OUT_OF_MEMORY, "CUDA error 2");
        refusals += status != KILN_OK;
        assert_int_equal(driver.contexts, 0);
        assert_int_equal(driver.objects, 0);
    }
    assert_true(refusals > 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(an_old_driver_is_named_with_its_remedy),
        scratch_test(a_missing_compiler_is_named_with_its_remedy),
        scratch_test(a_failed_load_or_launch_is_named_with_its_remedy),
        scratch_test(each_failed_call_leaves_no_object_and_no_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
