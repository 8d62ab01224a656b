#include "support/mock.h"

#include "device/backends.h"
#include "support/testing.h"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

mock_state mock;

kiln_conv small_conv(uint32_t op) {
    return (kiln_conv){.size = sizeof(kiln_conv),
                       .op = op,
                       .x = KILN_DENSE(KILN_F32, 2, 3, 6, 6),
                       .w = KILN_DENSE(KILN_F32, 4, 3, 3, 3),
                       .y = KILN_DENSE(KILN_F32, 2, 4, 6, 6),
                       .pad = {1, 1}};
}

/* ---- The GPU ---- */

static kiln_status gpu_open(kiln_device *device, int index) {
    snprintf(device->name, sizeof device->name, "mock:%d", index);
    snprintf(device->model, sizeof device->model, "Mock GPU");
    snprintf(device->isa, sizeof device->isa, "mock_1");
    snprintf(device->compiler, sizeof device->compiler, "Mock C 1.0");
    device->kind = DEVICE_GPU;
    device->units = 4;
    device->gpu.can_compile = true;
    device->gpu.prelude = "prelude";
    return KILN_OK;
}

static kiln_status gpu_time(kiln_device *device, timed_work work, void *context, int repeats, double *seconds) {
    (void)device;
    mock.clock = 0;
    for (int i = 0; i < repeats; i++) TRY(work(context, NULL));
    *seconds = mock.clock;
    return KILN_OK;
}

static bool gpu_can_reach(kiln_device *device, const void *memory, void *stream) {
    (void)device, (void)stream;
    return memory != mock.unreachable;
}

static kiln_status gpu_compile(kiln_device *device, const char *source, text *binary) {
    (void)device;
    mock.compiles++;
    usleep(2000); /* long enough for other threads to ask for the same kernel */
    if (mock.compile_fails) return failure(KILN_COMPILE_FAILED, "mock syntax error");
    text_printf(binary, "%s", source);
    for (size_t i = 0; i < mock.binary_padding; i++) text_append(binary, "", 1);
    return KILN_OK;
}

static kiln_status gpu_load(kiln_device *device, const text *binary, kernel *k) {
    (void)device;
    mock.loads++;
    k->module = strdup(binary->chars);
    return KILN_OK;
}

static void gpu_unload(kiln_device *device, kernel *k) {
    (void)device;
    mock.unloads++;
    free(k->module);
}

kiln_device *mock_open(void) {
    static backend gpu;
    gpu = cpu_backend;
    gpu.open = gpu_open, gpu.time = gpu_time, gpu.can_reach = gpu_can_reach;
    gpu.compile = gpu_compile, gpu.load = gpu_load, gpu.unload = gpu_unload;
    mock = (mock_state){0};
    kiln_device *device = NULL;
    assert_ok(device_open(&gpu, 0, &device));
    return device;
}

/* ---- Solvers that are right ---- */

typedef struct {
    sink sink;
    u32 type;
    void *output;
    i64 skipped; /* the offset of an element that is not stored */
} output_sink;

static void put(sink *s, int index, i64 offset, double value) {
    (void)index;
    const output_sink *to = (const output_sink *)s;
    if (offset != to->skipped) number_store(to->type, to->output, offset, value);
}

static kiln_status compute(const kiln_plan *plan, const call *c, i64 skipped) {
    const conv_problem *p = as_conv(plan->problem);
    output_sink out = {{1, put}, p->output_type, c->data[p->output], skipped};
    return conv_reference(&p->base, c, &out.sink);
}

typedef struct {
    char name;
    double estimate, seconds;
    size_t workspace;
    const char *form;
} tile;

static void gemm_propose(const problem *p, proposals *out) {
    (void)p;
    static const tile tiles[] = {{'d', 1, 1, 0, "columns"},
                                 {'b', 2e-3, 1e-3, 1024, "rows"},
                                 {'a', 1e-3, 3e-3, 4096, NULL},
                                 {'c', 2.5e-3, 2e-3, 0, "rows"}};
    for (const tile *t = tiles; t < tiles + COUNT(tiles); t++)
        offer(out, t, sizeof *t, t->estimate, t->workspace, "tile=%c", t->name);
}

static const tile *tile_of(const kiln_plan *plan) { return (const tile *)plan->candidate.config; }

static kiln_status gemm_build(kiln_plan *plan) {
    mock.builds++;
    if (mock.compile_fails || (mock.uncompiled && strchr(mock.uncompiled, tile_of(plan)->name)))
        return failure(KILN_COMPILE_FAILED, "mock syntax error");
    if (!tile_of(plan)->form) return KILN_OK;
    plan->packed_bytes = kiln_tensor_bytes(&plan->problem->operands[CONV_W].tensor);
    snprintf(plan->packed_form, sizeof plan->packed_form, "%s", tile_of(plan)->form);
    return KILN_OK;
}

static kiln_status gemm_pack(const kiln_plan *plan, const void *weights, void *packed, void *stream) {
    mock.packs++;
    return kiln_copy(plan->problem->device, packed, weights, plan->packed_bytes, stream);
}

static kiln_status gemm_run(const kiln_plan *plan, const call *c) {
    mock.runs++;
    mock.clock += tile_of(plan)->seconds;
    if (tile_of(plan)->workspace) {
        assert_int_equal((uintptr_t)c->workspace % WORKSPACE_ALIGNMENT, 0);
        memset(c->workspace, 0, tile_of(plan)->workspace);
    }
    return compute(plan, c, INT64_MAX);
}

const solver mock_gemm = {"mock.gemm",         &conv_family,    DEVICE_GPU,       gemm_propose,
                          .build = gemm_build, .run = gemm_run, .pack = gemm_pack};

static void picky_propose(const problem *p, proposals *out) {
    (void)p;
    decline(out, "wants a full moon");
}

const solver mock_picky = {"mock.picky", &conv_family, DEVICE_GPU, picky_propose};
const solver mock_picky_cpu = {"mock.picky_cpu", &conv_family, DEVICE_CPU, picky_propose};

/* ---- A solver that is wrong ---- */

typedef enum { NONE, ELEMENT, DRIFT, UNWRITTEN, BEFORE, AFTER, GAP, INPUT_BYTE, WORKSPACE, BITS, STALE, FAULTS } fault;
enum { FAULTY_WORKSPACE = 64 };

static void faulty_propose(const problem *p, proposals *out) {
    static const char *const names[FAULTS] = {"none", "element", "drift",     "unwritten", "before", "after",
                                              "gap",  "input",   "workspace", "bits",      "stale"};
    for (fault f = NONE; f < FAULTS && problem_bytes(p) < 1e6; f++)
        offer(out, &f, sizeof f, f, FAULTY_WORKSPACE, "fault=%s", names[f]);
}

static void spoil(const kiln_tensor *t, void *data, i64 index, double factor, double term) {
    i64 offset = tensor_offset(t, index);
    number_store(t->type, data, offset, factor * number_load(t->type, data, offset) + term);
}

static kiln_status faulty_run(const kiln_plan *plan, const call *c) {
    fault f = *(const fault *)plan->candidate.config;
    int index = as_conv(plan->problem)->output;
    const kiln_tensor *t = &plan->problem->operands[index].tensor;
    i64 elements = tensor_elements(t), bytes = type_bytes(t->type);
    char *output = c->data[index], *lowest = output + tensor_lowest(t) * bytes;
    TRY(compute(plan, c, f == UNWRITTEN ? tensor_offset(t, elements - 1) : INT64_MAX));
    if (f == ELEMENT) spoil(t, output, elements / 2, 1, 0.002);
    for (i64 i = 0; f == DRIFT && i < elements; i++) spoil(t, output, i, 1 + 3e-5, 0);
    if (f == BEFORE) lowest[-1] = 0;
    if (f == AFTER) lowest[tensor_span(t) * bytes] = 0;
    if (f == GAP) lowest[bytes] = 0;
    if (f == INPUT_BYTE) ((char *)c->data[index == CONV_X ? CONV_Y : CONV_X])[0] ^= 1;
    if (f == WORKSPACE) c->workspace[FAULTY_WORKSPACE + WORKSPACE_ALIGNMENT] = 0;
    if (f == BITS) *output = (char)(*output ^ (mock.runs++ & 1));
    if (f == STALE) spoil(t, output, 0, 1, 0 * *(float *)c->workspace);
    return KILN_OK;
}

const solver mock_faulty = {"faulty", &conv_family, DEVICE_CPU, faulty_propose, .run = faulty_run};
