#pragma GCC visibility push(default)
#include "rocm/double.h"
#pragma GCC visibility pop

#include "device/kernel.h"
#include "support/devices.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define EXPORTED __attribute__((visibility("default")))
/* Starts a function that may fail. */
#define NEED(condition, error)                                                                                         \
    do {                                                                                                               \
        int code = due_error();                                                                                        \
        if (code || !(condition)) return last_error = code ? code : (error);                                           \
    } while (0)

enum { INVALID_VALUE = 1, INVALID_DEVICE = 101, NOT_FOUND = 500, LAUNCH_FAILED = 719, COMPILE_FAILED = 6 };

typedef enum { MEMORY, PINNED, STREAM, EVENT, MODULE, PROGRAM } kind;

typedef struct object {
    struct object *next;
    kind kind;
    int gpu;
    char *start; /* what the caller holds */
    size_t bytes;
    int time;         /* of an event: the count of launches when it was recorded, plus 1 */
    const char *code; /* of a module, and still the caller's */
    kernel kernel;
    text source, binary; /* of a program */
} object;

static double_state state = {2, {{"Double MI", "gfx942:sramecc+:xnack-", 64}, {"Double RX", "gfx1100", 32}}};
static object *objects;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of the list. Tests compile on threads, but run on one. */
static _Thread_local int current, last_error;

double_state *hipDoubleState(void) { return &state; }
static int due_error(void) { return state.countdown > 0 && !--state.countdown ? state.error : 0; }

/* ---- Objects ---- */

static int create(kind k, size_t bytes, void **handle) {
    NEED(handle && bytes, INVALID_VALUE);
    void *start =
        mmap(NULL, bytes, k == PINNED ? PROT_READ | PROT_WRITE : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    object *o = start == MAP_FAILED ? NULL : malloc(sizeof *o);
    if (!o) return last_error = ERROR_OUT_OF_MEMORY;
    pthread_mutex_lock(&lock);
    *o = (object){objects, k, current, *handle = start, bytes};
    objects = o, state.objects++;
    pthread_mutex_unlock(&lock);
    return 0;
}

static object *find(kind k, const void *address) {
    pthread_mutex_lock(&lock);
    object *o = objects;
    while (o && (o->kind != k || (uintptr_t)address - (uintptr_t)o->start >= o->bytes)) o = o->next;
    pthread_mutex_unlock(&lock);
    return o;
}

static bool is_here(kind k, const void *handle) { return find(k, handle) && find(k, handle)->gpu == current; }
static bool is_stream(const void *stream) { return !stream || is_here(STREAM, stream); }

static int destroy(kind k, void *handle) {
    object *o = find(k, handle), **link = &objects;
    if (!o || o->start != handle) abort(); /* kiln would not notice an error */
    pthread_mutex_lock(&lock);
    while (*link != o) link = &(*link)->next;
    *link = o->next, state.objects--;
    pthread_mutex_unlock(&lock);
    if (o->kernel.module) o->kernel.device->backend->unload(o->kernel.device, &o->kernel);
    munmap(o->start, o->bytes);
    text_free(&o->source), text_free(&o->binary), free(o);
    return 0;
}

/* The current GPU's memory can be reached only while that GPU works. */
static void set_working(bool working) {
    pthread_mutex_lock(&lock);
    for (object *o = objects; o; o = o->next)
        if (o->kind == MEMORY && o->gpu == current) mprotect(o->start, o->bytes, working ? PROT_READ | PROT_WRITE : 0);
    pthread_mutex_unlock(&lock);
}

static kiln_device *simulators[2];
static void open_simulators(void) {
    if (test_device_open("sim:fma32", &simulators[0]) || test_device_open("sim:fma64", &simulators[1])) abort();
}

/* Only its width counts, as a kernel brings its own matrix unit. */
static kiln_device *simulator(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_simulators);
    return simulators[state.gpus[current].wave == 64];
}

/* ---- Devices ---- */

EXPORTED const char *hipGetErrorString(int code) {
    return code == ERROR_OUT_OF_MEMORY ? "out of memory" : "it went wrong";
}
int hipRuntimeGetVersion(int *version) { return *version = 60412345, 0; }

int hipGetLastError(void) {
    int error = last_error;
    return last_error = 0, error;
}

int hipGetDeviceCount(int *count) {
    *count = 0;
    NEED(state.gpu_count, HIP_NO_DEVICE);
    return *count = state.gpu_count, 0;
}

int hipGetDevice(int *index) {
    NEED(state.gpu_count, HIP_NO_DEVICE);
    return *index = current, 0;
}

int hipSetDevice(int index) {
    if (index < 0 || index >= state.gpu_count) return last_error = INVALID_DEVICE;
    return current = index, 0;
}

int hipGetDevicePropertiesR0600(hip_properties *p, int index) {
    NEED(index < state.gpu_count, INVALID_DEVICE);
    const double_gpu *gpu = &state.gpus[index];
    *p = (hip_properties){
        .memory_bytes = 1 << 30, .shared_bytes = 64 << 10, .wave = gpu->wave, .clock_khz = 25000, .units = 8};
    snprintf(p->name, sizeof p->name, "%s", gpu->name);
    snprintf(p->architecture, sizeof p->architecture, "%s", gpu->architecture);
    return 0;
}

int hipDeviceSynchronize(void) { return last_error = due_error(); }
int hipDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return *least = 1, *greatest = -1, hipDeviceSynchronize();
}
int hipMemGetInfo(size_t *left, size_t *total) { return *left = 1 << 29, *total = 1 << 30, hipDeviceSynchronize(); }

/* ---- Memory ---- */

int hipMalloc(void **memory, size_t bytes) {
    return bytes >> 30 ? last_error = ERROR_OUT_OF_MEMORY : create(MEMORY, bytes, memory);
}

int hipHostMalloc(void **memory, size_t bytes, unsigned flags) {
    return flags & HOST_MAPPED ? create(PINNED, bytes, memory) : INVALID_VALUE;
}

int hipFree(void *memory) { return destroy(MEMORY, memory); }
int hipHostFree(void *memory) { return destroy(PINNED, memory); }

int hipMemcpyAsync(void *to, const void *from, size_t bytes, int direction, void *stream) {
    int index = -1;
    int error = hipGetDevice(&index); /* AMD's runtime also calls itself by name, which another library can catch */
    NEED(!error && index == current && direction == HIP_COPY_ANY_WAY && is_stream(stream),
         error ? error : INVALID_VALUE);
    set_working(true), memmove(to, from, bytes), set_working(false);
    return 0;
}

int hipMemsetD8Async(void *to, unsigned char value, size_t bytes, void *stream) {
    NEED(is_here(MEMORY, to) && is_stream(stream), INVALID_VALUE);
    set_working(true), memset(to, value, bytes), set_working(false);
    return 0;
}

/* Releases differ in how they answer for a stray pointer, so each GPU has one of the ways. */
int hipPointerGetAttributes(hip_pointer *pointer, const void *memory) {
    *pointer = (hip_pointer){.memory_type = find(MEMORY, memory) ? 2 : find(PINNED, memory) ? 1 : HIP_MEMORY_UNKNOWN};
    return pointer->memory_type || current ? 0 : (last_error = INVALID_VALUE);
}

/* ---- Streams and events. All work is done at once. ---- */

int hipStreamCreateWithPriority(void **stream, unsigned flags, int priority) {
    return (void)flags, (void)priority, create(STREAM, 1, stream);
}

int hipStreamSynchronize(void *stream) {
    NEED(is_stream(stream), ERROR_INVALID_HANDLE);
    return 0;
}

int hipEventSynchronize(void *event) {
    NEED(is_here(EVENT, event), ERROR_INVALID_HANDLE);
    return 0;
}

int hipStreamDestroy(void *stream) { return destroy(STREAM, stream); }
int hipStreamQuery(void *stream) { return state.busy ? last_error = ERROR_NOT_READY : hipStreamSynchronize(stream); }
int hipStreamIsCapturing(void *stream, int *capturing) { return *capturing = 0, hipStreamSynchronize(stream); }
int hipEventCreateWithFlags(void **event, unsigned flags) { return flags ? INVALID_VALUE : create(EVENT, 1, event); }
int hipEventDestroy(void *event) { return destroy(EVENT, event); }
int hipEventQuery(void *event) { return state.busy ? last_error = ERROR_NOT_READY : hipEventSynchronize(event); }

int hipStreamWaitEvent(void *stream, void *event, unsigned flags) {
    NEED(is_stream(stream) && find(EVENT, event) && !flags, ERROR_INVALID_HANDLE);
    return 0;
}

int hipLaunchHostFunc(void *stream, void (*function)(void *), void *context) {
    NEED(is_stream(stream), ERROR_INVALID_HANDLE);
    return function(context), 0;
}

int hipEventRecord(void *event, void *stream) {
    NEED(is_here(EVENT, event) && is_stream(stream), ERROR_INVALID_HANDLE);
    return find(EVENT, event)->time = state.launches + 1, 0;
}

/* A launch takes a millisecond. */
int hipEventElapsedTime(float *milliseconds, void *start, void *stop) {
    const object *first = find(EVENT, start), *last = find(EVENT, stop);
    NEED(first && last && first->time && last->time, ERROR_INVALID_HANDLE);
    return *milliseconds = (float)(last->time - first->time), 0;
}

/* ---- Modules. Their code is a length and then a library of the simulator's. ---- */

int hipModuleLoadData(void **module, const void *code) {
    int error = create(MODULE, 1, module);
    if (!error) find(MODULE, *module)->code = code;
    return error;
}

int hipModuleUnload(void *module) { return destroy(MODULE, module); }

int hipModuleGetFunction(void **function, void *module, const char *name) {
    NEED(is_here(MODULE, module), ERROR_INVALID_HANDLE);
    object *o = find(MODULE, module);
    text binary = {.chars = (char *)o->code + sizeof binary.length};
    memcpy(&binary.length, o->code, sizeof binary.length);
    o->kernel = (kernel){.device = simulator(), .entry = name};
    *function = module;
    return simulator()->backend->load(simulator(), &binary, &o->kernel) ? last_error = NOT_FOUND : 0;
}

int hipModuleLaunchKernel(void *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                          unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void *stream,
                          void **parameters, void **extra) {
    bool flat = blocks_y * blocks_z * threads_y * threads_z == 1;
    NEED(is_here(MODULE, function) && is_stream(stream) && flat && parameters && !extra, ERROR_INVALID_HANDLE);
    state.launches++, state.launch_gpu = current, state.launch_stream = stream;
    set_working(true);
    kiln_status status = kernel_launch(&find(MODULE, function)->kernel,
                                       (launch_shape){blocks, (int)threads, (int)shared_bytes}, parameters[0], NULL);
    set_working(false);
    return status ? last_error = LAUNCH_FAILED : 0;
}

/* ---- hipRTC, whose errors are not the runtime's. It puts the simulator's prelude in the place of AMD's. ---- */

EXPORTED int hiprtcCreateProgram(void **program, const char *source) {
    int earlier = last_error, error = create(PROGRAM, 1, program);
    last_error = earlier;
    const char *prelude = embedded_text("blocks/gpu/amd.cuh"), *at = strstr(source, prelude);
    if (error || !at) return error;
    text_printf(
        &find(PROGRAM, *program)->source, "%.*s%s\n%s\n%s", (int)(at - source), source, simulator()->gpu.prelude,
        state.miswired ? "#define mma_16x16(c, a, b, type) mma_16x16(c, b, a, type)" : "", at + strlen(prelude));
    return 0;
}

EXPORTED int hiprtcCompileProgram(void *program, int count, const char **options) {
    object *o = find(PROGRAM, program);
    bool refused = state.lacks_matrix_unit && !strstr(o->source.chars, "#define UNIT_NONE");
    if (due_error() || refused || !count || strncmp(options[0], "--offload-arch=gfx", 18) != 0) return COMPILE_FAILED;
    return simulator()->backend->compile(simulator(), o->source.chars, &o->binary) ? COMPILE_FAILED : 0;
}

static const char *log_of(void *program) { return find(PROGRAM, program)->binary.length ? "" : "error: not today"; }

EXPORTED int hiprtcDestroyProgram(void **program) { return destroy(PROGRAM, *program); }
EXPORTED int hiprtcGetProgramLogSize(void *program, size_t *size) {
    return *size = strlen(log_of(program)), due_error();
}
EXPORTED int hiprtcGetProgramLog(void *program, char *log) {
    return memcpy(log, log_of(program), strlen(log_of(program))), 0; /* NOLINT(bugprone-not-null-terminated-result) */
}

EXPORTED int hiprtcGetCodeSize(void *program, size_t *size) {
    return *size = sizeof *size + find(PROGRAM, program)->binary.length, due_error();
}

EXPORTED int hiprtcGetCode(void *program, char *code) {
    const text *binary = &find(PROGRAM, program)->binary;
    memcpy(code, &binary->length, sizeof binary->length);
    memcpy(code + sizeof binary->length, binary->chars, binary->length);
    return due_error();
}
