#include "core/trial.h"

#include <math.h>
#include <stdlib.h>

enum { PATTERN_BYTES = 1 << 18, MOST_REPEATS = 32, TIMING_ROUNDS = 3 };
static const double ROUND_SECONDS = 1e-3, LONG_RUN_SECONDS = 20e-3;

double trial_element(const problem *p, const operand *o, i64 index, rng *r) {
    if (o->trial_value) return o->trial_value(p, index, r);
    return type_is_integer(o->tensor.type) ? (double)random_between(r, INT8_MIN, INT8_MAX) : random_real(r);
}

/* Gives each element its value. Rows have their own generators, so the data is the same with any number of threads. */
static void fill_elements(const problem *p, const operand *o, void *origin, u64 seed) {
    const kiln_tensor *t = &o->tensor;
    i64 elements = tensor_elements(t), length = t->rank ? t->shape[t->rank - 1] : 1;
    i64 stride = t->rank ? t->stride[t->rank - 1] : 0;
    if (!elements) return;
#pragma omp parallel for if (elements > 1 << 16 && tensor_is_disjoint(t))
    for (i64 first = 0; first < elements; first += length) {
        rng r = {mix_bits(seed + (u64)first)};
        i64 offset = tensor_offset(t, first);
        for (i64 i = 0; i < length; i++)
            number_store(t->type, origin, offset + i * stride, trial_element(p, o, first + i, &r));
    }
}

static kiln_status buffer_open(const trial *t, trial_buffer *b, size_t before, size_t bytes, size_t shift) {
    b->origin = GUARD_BYTES + (size_t)round_up((i64)before, WORKSPACE_ALIGNMENT) + shift;
    b->bytes = b->origin - before + bytes + GUARD_BYTES;
    if (!t->allocator) return kiln_alloc(t->problem->device, b->bytes, (void **)&b->memory);
    b->memory = t->allocator->allocate(t->allocator->allocator_context, b->bytes);
    return b->memory ? KILN_OK : failure(KILN_OUT_OF_MEMORY, "options: allocate gave no %zu bytes", b->bytes);
}

static kiln_status buffer_poison(trial_buffer *b) {
    b->image = malloc(b->bytes);
    if (!b->image) return out_of_memory("trial data");
    memset(b->image, POISON, b->bytes);
    return KILN_OK;
}

/* Timing needs data that is not zeros, but not that each element differs: a short pattern is doubled on the device. */
static kiln_status buffer_fill_pattern(const problem *p, const operand *o, trial_buffer *b) {
    size_t filled = b->bytes < PATTERN_BYTES ? b->bytes : PATTERN_BYTES;
    char *pattern = malloc(filled);
    if (!pattern) return out_of_memory("trial data");
    operand flat = {.tensor = KILN_DENSE(o->tensor.type, (i64)filled / type_bytes(o->tensor.type))};
    fill_elements(p, &flat, pattern, 0);
    kiln_status status = kiln_copy(p->device, b->memory, pattern, filled, NULL);
    free(pattern);
    for (; !status && filled < b->bytes; filled *= 2)
        status = kiln_copy(p->device, b->memory + filled, b->memory,
                           (size_t)min_of((i64)filled, (i64)(b->bytes - filled)), NULL);
    return status;
}

static kiln_status open_operand(trial *t, int index, u64 seed, bool guarded) {
    const problem *p = t->problem;
    const operand *o = &p->operands[index];
    trial_buffer *b = &t->buffers[index];
    size_t element = (size_t)type_bytes(o->tensor.type), before = (size_t)-tensor_lowest(&o->tensor) * element;
    TRY(buffer_open(t, b, before, kiln_tensor_bytes(&o->tensor), p->flags & KILN_UNALIGNED ? element : 0));
    t->call.data[index] = b->memory + b->origin;
    if (!guarded && !o->trial_value) return buffer_fill_pattern(p, o, b);
    TRY(buffer_poison(b));
    if (o->on_host) t->call.data[index] = b->image + b->origin;
    if (o->role != OUTPUT || t->call.beta != 0) fill_elements(p, o, b->image + b->origin, seed);
    return kiln_copy(p->device, b->memory, b->image, b->bytes, NULL);
}

kiln_status trial_open(trial *t, const problem *p, const kiln_plan_options *options, size_t workspace_bytes, u64 seed,
                       bool guarded) {
    *t = (trial){
        .problem = p, .allocator = options && options->allocate ? options : NULL, .call = {.alpha = 1, .gamma = 1}};
    rng r = {mix_bits(seed)};
    if (guarded && p->family->blends && random_one_in(&r, 3)) {
        t->call.alpha = -0.75f;
        t->call.beta = random_one_in(&r, 3) ? 0 : 0.5f;
        t->call.gamma = 1.5f;
    }
    for (int i = 0; i < p->operand_count; i++)
        if (p->operands[i].role) TRY(open_operand(t, i, random_bits(&r), guarded));
    TRY(buffer_open(t, &t->workspace, 0, workspace_bytes, guarded ? 1 : 0));
    t->call.workspace = t->workspace.memory + t->workspace.origin;
    if (!guarded) return KILN_OK;
    TRY(buffer_poison(&t->workspace));
    return kiln_copy(p->device, t->workspace.memory, t->workspace.image, t->workspace.bytes, NULL);
}

static void buffer_close(const trial *t, trial_buffer *b) {
    if (!t->allocator || !t->allocator->release) kiln_free(t->problem->device, b->memory);
    else if (b->memory) t->allocator->release(t->allocator->allocator_context, b->memory);
    free(b->image);
}

void trial_close(trial *t) {
    for (int i = 0; i < t->problem->operand_count; i++) buffer_close(t, &t->buffers[i]);
    buffer_close(t, &t->workspace);
}

typedef struct {
    const kiln_plan *plan;
    call call;
    kiln_packed *packed;
} job;

static kiln_status job_open(job *j, const trial *t, const kiln_plan *plan) {
    *j = (job){.plan = plan, .call = t->call};
    if (!(t->problem->flags & KILN_PACKED_WEIGHTS)) return KILN_OK;
    TRY(kiln_pack_weights(plan, t->call.data[t->problem->weights], &j->packed, NULL));
    j->call.packed = j->packed;
    TRY(packed_bind(plan, &j->call));
    return kiln_synchronize(t->problem->device, NULL);
}

static kiln_status job_run(void *context, void *stream) {
    job *j = context;
    j->call.stream = stream;
    return plan_run(j->plan, &j->call);
}

kiln_status trial_run(const trial *t, const kiln_plan *plan) {
    job j;
    kiln_status status = job_open(&j, t, plan);
    if (!status) status = job_run(&j, NULL);
    if (!status) status = kiln_synchronize(t->problem->device, NULL);
    kiln_packed_destroy(j.packed);
    return status;
}

/* The first run warms the caches and sizes the rounds; the best round counts. A long run is its own measurement. */
static kiln_status job_time(job *j, kiln_device *device, double *seconds) {
    TRY(device->backend->time(device, job_run, j, 1, seconds));
    if (*seconds > LONG_RUN_SECONDS) return KILN_OK;
    int repeats = (int)fmin(ceil(ROUND_SECONDS / fmax(*seconds, 1e-9)), MOST_REPEATS);
    for (int round = 0; round < TIMING_ROUNDS; round++) {
        double total;
        TRY(device->backend->time(device, job_run, j, repeats, &total));
        *seconds = fmin(*seconds, total / repeats);
    }
    return KILN_OK;
}

kiln_status trial_time(const trial *t, const kiln_plan *plan, double *seconds) {
    job j;
    kiln_status status = job_open(&j, t, plan);
    if (!status) status = job_time(&j, t->problem->device, seconds);
    kiln_packed_destroy(j.packed);
    return status;
}
