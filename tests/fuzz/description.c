/* Native descriptions: a family's random problem with some fields changed. It is refused with a sentence, or planned
 * on the CPU and for a GPU. A small one also runs, on buffers of the exact size. */
#include "core/trial.h"
#include "fuzz.h"
#include "support/hollow.h"
#include "support/notation.h"

#include <kiln/kiln.h>
#include <math.h>

static const double MOST_BYTES = 2e5, MOST_FLOPS = 2e6;

/* Changes a size in every tensor that has it, so that the tensors still go together. */
static void replace_size(description *d, const field *fields, i64 size, i64 by, bool keep_strides) {
    for (const field *f = fields; f->name; f++) {
        kiln_tensor *t = (kiln_tensor *)(d->bytes + f->offset);
        if (f->kind == I64_FIELD && size > 3 && *(i64 *)t == size) *(i64 *)t = by;
        if (f->kind != TENSOR_FIELD || t->rank > KILN_MAX_RANK) continue;
        bool last = t->rank > 2 && t->stride[1] == 1;
        for (u32 i = 0; i < t->rank; i++)
            if (t->shape[i] == size) t->shape[i] = by;
        if (!keep_strides) *t = kiln_dense(t->type, t->rank, t->shape);
        if (!keep_strides && last) *t = kiln_channels_last(*t);
    }
}

static void edit_tensor(description *d, const field *fields, kiln_tensor *t, u8 how, i64 number) {
    int axis = (int)(how / 8 % (t->rank && t->rank <= KILN_MAX_RANK ? t->rank : KILN_MAX_RANK));
    switch (how % 8) {
    case 0: t->type = (u32)number; break;
    case 1: t->rank = (u32)number; break;
    case 2: t->shape[axis] = number; break;
    case 3: t->stride[axis] = number; break;
    default: replace_size(d, fields, t->shape[axis], number, how % 8 == 4);
    }
}

static void edit(description *d, const family *of, fuzz_input *in) {
    static const double reals[] = {0, -0.0, 1, -1, 0.5, 1e-45, 1e-320, 3e38, 1e300, INFINITY, -INFINITY, NAN};
    const field *fields = fields_of(of);
    int count = 0;
    while (fields[count].name) count++;
    int which = take_byte(in) % (count + 1);
    u8 how = take_byte(in), value = take_byte(in);
    const field *f = &fields[which];
    void *place = d->bytes + f->offset;
    if (which == count) { /* the op, or a shorter size */
        if (how % 4) ((u32 *)place)[1] = of->first_op + value % 8;
        else ((u32 *)place)[0] = (u32)min_of(8 * value, (i64)of->description_size);
    } else if (f->kind == TENSOR_FIELD) edit_tensor(d, fields, place, how, edge_number(value));
    else if (f->kind == I64_FIELD) ((i64 *)place)[how % (f->bytes / sizeof(i64))] = edge_number(value);
    else if (f->kind == U32_FIELD) *(u32 *)place = (u32)edge_number(value);
    else if (f->kind == F64_FIELD) *(double *)place = reals[value % COUNT(reals)];
    else *(float *)place = (float)reals[value % COUNT(reals)];
}

static void ask_sizes(description *d, const family *f, bool adopt) {
    kiln_tensor y;
    kiln_conv *conv = (kiln_conv *)d->bytes;
    kiln_pooling *pooling = (kiln_pooling *)d->bytes;
    if (f->first_op == KILN_CONV_FORWARD && !kiln_conv_output(conv, &y) && adopt) conv->y = y;
    if (f->first_op == KILN_POOLING_FORWARD && !kiln_pooling_output(pooling, &y) && adopt) pooling->y = y;
    if (f->first_op != KILN_RNN_FORWARD) return;
    kiln_rnn_size((kiln_rnn *)d->bytes, &(kiln_rnn_sizes){.size = sizeof(kiln_rnn_sizes)});
    kiln_rnn_locate((kiln_rnn *)d->bytes, 1, &(kiln_rnn_offsets){0});
}

static bool is_small(const kiln_plan *plan) {
    const problem *p = plan->problem;
    double bytes = problem_bytes(p) + (double)kiln_plan_workspace(plan);
    for (int i = 0; i < p->operand_count; i++)
        if (p->operands[i].role) bytes += (double)kiln_tensor_bytes(&p->operands[i].tensor);
    return bytes < MOST_BYTES && p->flops < MOST_FLOPS && plan->candidate.choice.seconds < 1e-3;
}

static void run_exactly(const kiln_plan *plan) {
    const problem *p = plan->problem;
    trial t;
    expect(!trial_open(&t, p, NULL, 0, 1, true));
    char *copies[MAX_OPERANDS] = {0}, *workspace = t.call.workspace = malloc(kiln_plan_workspace(plan) + 1);
    for (int i = 0; i < p->operand_count; i++) {
        const kiln_tensor *tensor = &p->operands[i].tensor;
        if (!p->operands[i].role || !tensor_elements(tensor) || p->device->kind == DEVICE_GPU) continue;
        i64 before = -tensor_lowest(tensor) * type_bytes(tensor->type);
        size_t bytes = kiln_tensor_bytes(tensor);
        copies[i] = memcpy(malloc(bytes), (char *)t.call.data[i] - before, bytes);
        t.call.data[i] = copies[i] + before;
    }
    expect(!trial_run(&t, plan));
    for (int i = 0; i < p->operand_count; i++) free(copies[i]);
    free(workspace);
    trial_close(&t);
}

static void try_on(kiln_device *device, const description *d, kiln_plan_options options, u8 pick) {
    kiln_choice choices[64];
    size_t count;
    set_last_error("%s", "");
    kiln_status status = kiln_find(device, d, &options, choices, COUNT(choices), &count);
    expect(!status || ((status == KILN_BAD_ARGUMENT || status == KILN_UNSUPPORTED) && *kiln_last_error()));
    if (status) return;
    expect(count > 0);
    for (size_t i = 0; i < count; i++) expect(choices[i].seconds >= 0 && choices[i].workspace_bytes < (u64)1 << 62);
    options.choice = choices[pick % count].text;
    kiln_plan *plan;
    status = kiln_plan_create(device, d, &options, &plan);
    expect(!status || status == KILN_UNSUPPORTED || status == KILN_OUT_OF_MEMORY);
    if (!status && is_small(plan)) run_exactly(plan);
    kiln_plan_destroy(plan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static kiln_device *cpu, *gpu;
    static int runs;
    if (!cpu) expect(!kiln_device_open("cpu", &cpu));
    if (runs++ % 500 == 0) { /* a device keeps its kernels */
        kiln_device_close(gpu);
        gpu = hollow_gpu_open();
    }
    fuzz_input in = {data, data + size};
    int count = 1;
    while (families[count]) count++;
    const family *f = families[take_byte(&in) % count];
    rng r = {take_byte(&in)};
    r.state = mix_bits(r.state << 8 | take_byte(&in));
    u8 flags = take_byte(&in), pick = take_byte(&in);

    description d = {0};
    f->sample(&r, &d);
    while (in.at < in.end) edit(&d, f, &in);
    ask_sizes(&d, f, flags < 192);
    kiln_plan_options options = {.size = sizeof options, .flags = flags % 32};
    try_on(cpu, &d, options, pick);
    if (gpu) try_on(gpu, &d, options, pick);
    return 0;
}
