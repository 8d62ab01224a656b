#include "support/huge.h"

#include "device/runtime.h"
#include <inttypes.h>
#include <kiln/kiln.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, PERIOD = 251 * 4 * PAGE, UNWRITTEN = 0x7b /* a large finite number in every float type */ };
enum { FEWEST_RESULTS = 8, ENOUGH_RESULTS = 1024 };
static const double REFERENCE_FLOPS = 2e7;

static bool on_host(const problem *p) { return p->device->backend->runtime == &cpu_runtime; }

static bool is_large(const kiln_tensor *t) { return tensor_elements(t) * type_bytes(t->type) > PERIOD; }

double huge_bytes(const problem *p) {
    double bytes = 0;
    for (const operand *o = p->operands; o < p->operands + p->operand_count; o++)
        if (o->role && (!on_host(p) || (o->role >= OUTPUT && is_large(&o->tensor))))
            bytes += (double)kiln_tensor_bytes(&o->tensor);
    return bytes;
}

/* ---- Memory ---- */

/* Pages that are never touched take no memory. */
static kiln_status reserve(size_t bytes, char **memory) {
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *memory = mapped == MAP_FAILED ? NULL : mapped;
    return *memory ? KILN_OK : out_of_memory("a huge tensor");
}

/* The first touch of a page costs more than a pass over it, so every trial's large outputs use the same pages. */
static kiln_status take_from_arena(huge_trial *t, size_t bytes, char **memory) {
    static const size_t most = (size_t)1 << 38;
    static char *arena;
    if (!arena) TRY(reserve(most, &arena));
    if (!t->arena_used) madvise(arena, most, MADV_HUGEPAGE);
    *memory = arena + t->arena_used;
    return (t->arena_used += bytes) <= most ? KILN_OK : out_of_memory("a huge output");
}

/* Read-only, so that a write to an input ends the program. */
static kiln_status repeat_first_period(char *memory, size_t bytes) {
    int file = memfd_create("period", 0);
    bool mapped = write(file, memory, PERIOD) == PERIOD;
    for (size_t at = 0; mapped && at < bytes; at += PERIOD)
        mapped = mmap(memory + at, PERIOD, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED;
    close(file);
    return mapped ? KILN_OK : out_of_memory("a repeating tensor");
}

static kiln_status fill_host(const problem *p, const operand *o, huge_buffer *b, rng *r) {
    const kiln_tensor *t = &o->tensor;
    int element = type_bytes(t->type);
    b->repeats = is_large(t);
    b->bytes = (size_t)round_up((i64)kiln_tensor_bytes(t) + 1, b->repeats ? PERIOD : PAGE);
    TRY(reserve(b->bytes, &b->host));
    for (i64 i = 0, count = b->repeats ? PERIOD / element : tensor_elements(t); i < count; i++) {
        i64 at = b->repeats ? i : tensor_offset(t, i);
        if (o->role == OUTPUT) memset(b->host + at * element, UNWRITTEN, (size_t)element);
        else number_store(t->type, b->host, at, trial_element(p, o, i, r));
    }
    return b->repeats && o->role != OUTPUT ? repeat_first_period(b->host, b->bytes) : KILN_OK;
}

static kiln_status place(huge_trial *owner, const operand *o, huge_buffer *b) {
    const problem *p = owner->verifier.trial.problem;
    if (o->on_host || (on_host(p) && o->role == INPUT)) return b->device = b->host, KILN_OK;
    if (!on_host(p)) return kiln_alloc(p->device, b->bytes, (void **)&b->device);
    return b->repeats ? take_from_arena(owner, b->bytes, &b->device) : reserve(b->bytes, &b->device);
}

/* Copies the page that holds a byte, unless that was the last one copied. */
static kiln_status copy_page(kiln_device *device, char *to, const char *from, i64 byte, i64 *last) {
    if (byte / PAGE == *last) return KILN_OK;
    *last = byte / PAGE;
    return kiln_copy(device, to + *last * PAGE, from + *last * PAGE, PAGE, NULL);
}

static kiln_status restore(const problem *p, const kiln_tensor *t, const huge_buffer *b) {
    if (!b->repeats) {
        for (i64 i = 0, count = tensor_elements(t), last = -1; i < count; i++)
            TRY(copy_page(p->device, b->device, b->host, tensor_offset(t, i) * type_bytes(t->type), &last));
    } else if (on_host(p)) {
#pragma omp parallel for
        for (size_t at = 0; at < b->bytes; at += PERIOD) memcpy(b->device + at, b->host, PERIOD);
    } else {
        TRY(kiln_copy(p->device, b->device, b->host, PERIOD, NULL));
        for (size_t done = PERIOD; done < b->bytes; done *= 2)
            TRY(kiln_copy(p->device, b->device + done, b->device, (size_t)min_of((i64)done, (i64)(b->bytes - done)),
                          NULL));
    }
    return KILN_OK;
}

/* ---- The sample ---- */

/* References count their steps in elements, rows or whole sequences, so the step is found by trying. */
static bool is_enough(const verifier *v, double wanted) {
    const problem *p = v->trial.problem;
    i64 highest[MAX_OPERANDS] = {0};
    for (const struct expected *e = v->results; e < v->results + v->count; e++)
        highest[e->operand] = max_of(highest[e->operand], e->offset);
    for (int i = 0; i < p->operand_count; i++) {
        const operand *o = &p->operands[i];
        if (o->role == OUTPUT && is_large(&o->tensor) && highest[i] < tensor_span(&o->tensor) / 64 * 63) return false;
    }
    return (double)v->count >= wanted;
}

static kiln_status take_sample(verifier *v, const call *c) {
    const problem *p = v->trial.problem;
    double outputs = 0;
    for (int i = 0; i < p->operand_count; i++)
        if (p->operands[i].role >= OUTPUT) outputs += (double)tensor_elements(&p->operands[i].tensor);
    if (p->flops < REFERENCE_FLOPS && outputs < PERIOD) return verifier_expect(v, c, 1);
    double wanted = fmax(fmin(outputs * REFERENCE_FLOPS / p->flops, ENOUGH_RESULTS), FEWEST_RESULTS);
    for (i64 step = prime_from((i64)ceil(outputs / wanted * 0.9));;) {
        TRY(verifier_expect(v, c, step));
        if (step == 1 || is_enough(v, wanted)) return KILN_OK;
        i64 units = (i64)outputs / max_of((i64)v->count, 1); /* if only the first was taken; then add the last */
        step = units < step / 3 ? max_of(units - 1, 1) : prime_from(ceil_div(step, 3));
    }
}

static int by_offset(const void *a, const void *b) {
    i64 x = ((const struct expected *)a)->offset, y = ((const struct expected *)b)->offset;
    return (x > y) - (x < y);
}

static kiln_status plan_largest(kiln_device *device, const operand *o, huge_buffer *b) {
    u32 type = o->tensor.type;
    if (o->role != OUTPUT || !b->repeats || (type != KILN_F32 && type != KILN_F16 && type != KILN_BF16)) return KILN_OK;
    kiln_reduce d = {sizeof d, KILN_REDUCE, KILN_REDUCE_MAX, .skip_nan = 1, .x = o->tensor};
    d.y = kiln_dense(KILN_F32, d.x.rank, (const i64[KILN_MAX_RANK]){1, 1, 1, 1, 1, 1, 1, 1});
    return kiln_plan_create(device, &d, NULL, &b->largest);
}

kiln_status huge_open(huge_trial *t, const problem *p) {
    *t = (huge_trial){.verifier.trial = {.problem = p, .call = {.alpha = 1, .gamma = 1}}};
    call for_reference = t->verifier.trial.call;
    rng r = {0};
    for (int i = 0; i < p->operand_count; i++) {
        if (!p->operands[i].role) continue;
        TRY(fill_host(p, &p->operands[i], &t->buffers[i], &r));
        TRY(plan_largest(p->device, &p->operands[i], &t->buffers[i]));
        for_reference.data[i] = t->buffers[i].host;
    }
    TRY(take_sample(&t->verifier, &for_reference));
    qsort(t->verifier.results, t->verifier.count, sizeof(struct expected), by_offset); /* so pages are fetched once */
    return KILN_OK;
}

void huge_close(huge_trial *t) {
    const problem *p = t->verifier.trial.problem;
    for (const huge_buffer *b = t->buffers; b < t->buffers + p->operand_count; b++) {
        if (b->device != b->host && !on_host(p)) kiln_free(p->device, b->device);
        else if (b->device && b->device != b->host && !b->repeats) munmap(b->device, b->bytes);
        if (b->host) munmap(b->host, b->bytes);
        kiln_plan_destroy(b->largest);
    }
    free(t->verifier.results);
}

/* ---- Checking ---- */

static kiln_status compare(const huge_trial *t, int index, kiln_report *report) {
    const verifier *v = &t->verifier;
    const problem *p = v->trial.problem;
    const huge_buffer *b = &t->buffers[index];
    if (on_host(p)) return verifier_compare(v, index, b->device, report);
    char *got;
    TRY(reserve(b->bytes, &got));
    kiln_status status = KILN_OK;
    i64 element = type_bytes(p->operands[index].tensor.type), last = -1;
    for (const struct expected *e = v->results; !status && e < v->results + v->count; e++)
        if (e->operand == index) status = copy_page(p->device, got, b->device, e->offset * element, &last);
    if (!status) status = verifier_compare(v, index, got, report);
    munmap(got, b->bytes);
    return status;
}

static kiln_status check_all_written(const problem *p, const operand *o, const huge_buffer *b) {
    if (!b->largest) return KILN_OK;
    float largest = 0;
    kiln_reduce_args args = {sizeof args, .workspace_bytes = kiln_plan_workspace(b->largest), .x = b->device};
    TRY(kiln_alloc(p->device, PAGE + args.workspace_bytes, &args.y));
    args.workspace = (char *)args.y + PAGE;
    kiln_status status = kiln_execute(b->largest, &args, NULL);
    if (!status) status = kiln_copy(p->device, &largest, args.y, sizeof largest, NULL);
    kiln_free(p->device, args.y);
    if (status || largest != number_load(o->tensor.type, b->host, 0)) return status;
    return failure(KILN_WRONG_RESULT, "a part of %s was not written", o->name);
}

static kiln_status run(void *context, void *stream) {
    void **both = context;
    call c = *(const call *)both[1];
    c.stream = stream;
    return plan_run(both[0], &c);
}

kiln_status huge_check(huge_trial *t, const kiln_plan *plan, kiln_report *report) {
    const problem *p = plan->problem;
    call c = t->verifier.trial.call;
    for (int i = 0; i < p->operand_count; i++) {
        huge_buffer *b = &t->buffers[i];
        if (!b->host) continue;
        if (!b->device) TRY(place(t, &p->operands[i], b));
        if (b->device != b->host) TRY(restore(p, &p->operands[i].tensor, b));
        c.data[i] = b->device;
    }
    TRY(kiln_alloc(p->device, kiln_plan_workspace(plan), (void **)&c.workspace));
    kiln_status status = kiln_fill_async(p->device, c.workspace, POISON, kiln_plan_workspace(plan), NULL);
    if (!status) status = kiln_synchronize(p->device, NULL);
    if (!status) status = p->device->backend->time(p->device, run, (void *[]){(void *)plan, &c}, 1, &report->seconds);
    kiln_free(p->device, c.workspace);
    report->error = report->bound = 0;
    for (int i = 0; !status && i < p->operand_count; i++) {
        if (p->operands[i].role < OUTPUT) continue;
        status = compare(t, i, report);
        if (!status) status = check_all_written(p, &p->operands[i], &t->buffers[i]);
    }
    return status;
}
