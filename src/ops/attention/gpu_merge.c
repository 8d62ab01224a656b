/* The merge of partial results on a GPU. */
#include "ops/attention/gpu.h"
#include "ops/attention/merge.h"

enum { THREADS = 128 /* as in gpu_merge.cuh */, PART_BATCH = 4 /* parts that a lane reads at once */ };

typedef struct {
    const kernel *kernel;
    launch_shape shape;
    merge_args args;
} state;

int last_axis_run(const problem *p, const kiln_tensor *t, int most) {
    u32 last = t->rank - 1;
    i64 run = t->stride[last] == 1 ? gcd_of(min_of(most, widest_access(p, t->type)), t->shape[last]) : 1;
    for (u32 axis = 0; axis < last; axis++) run = gcd_of(run, t->stride[axis]);
    return (int)run;
}

launch_shape merge_prepare(const kiln_device *device, const i64 shape[5], u32 type, int run, parts_args *parts,
                           kernel_prefix *prefix) {
    parts->count = shape[0];
    parts->heads = divisor_of(shape[2]), parts->queries = divisor_of(shape[3]),
    parts->runs = divisor_of(shape[4] / run);
    parts->items = shape[1] * shape[2] * shape[3] * parts->runs.value;
    int lanes = 1;
    for (; lanes < 16 && lanes * PART_BATCH < parts->count && parts->items * lanes < 1024 * device->units; lanes *= 2)
        parts->lane_bits++;
    PREFIX_CONSTS(prefix, {"PART_TYPE", type}, {"MERGE_RUN", run}, {"PART_BATCH", PART_BATCH});
    return (launch_shape){ceil_div(parts->items * lanes, THREADS), THREADS, .early = true};
}

static void propose(const problem *p, proposals *out) {
    offer(out, NULL, 0, LAUNCH_SECONDS + problem_bytes(p) / p->device->gpu.memory_rate, 0, "%s", "");
}

static kiln_status build(kiln_plan *plan) {
    const problem *p = plan->problem;
    state *s = plan->state;
    const kiln_tensor *part_o = &p->operands[MERGE_PART_O].tensor, *o = &p->operands[MERGE_O].tensor;
    s->args.columns = o->shape[3];
    memcpy(s->args.parts.o_stride, part_o->stride, sizeof s->args.parts.o_stride);
    memcpy(s->args.parts.top_stride, p->operands[MERGE_PART_LSE].tensor.stride, sizeof s->args.parts.top_stride);
    memcpy(s->args.o_stride, o->stride, sizeof s->args.o_stride);
    memcpy(s->args.lse_stride, p->operands[MERGE_LSE].tensor.stride, sizeof s->args.lse_stride);
    kernel_prefix prefix = {0};
    int run = last_axis_run(p, o, last_axis_run(p, part_o, 8));
    s->shape = merge_prepare(p->device, part_o->shape, part_o->type, run, &s->args.parts, &prefix);
    prefix_const(&prefix, "OUT_TYPE", o->type);
    return kernel_get(p->device, "ops/attention/gpu_merge.cu", "attention_merge", &prefix, &s->kernel);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const state *s = plan->state;
    merge_args args = s->args;
    args.parts.o = c->data[MERGE_PART_O], args.parts.top = c->data[MERGE_PART_LSE];
    args.o = c->data[MERGE_O], args.lse = c->data[MERGE_LSE];
    return kernel_launch(s->kernel, s->shape, &args, c->stream);
}

const solver merge_gpu = {.name = "merge.gpu",
                          .family = &merge_family,
                          .kind = DEVICE_GPU,
                          .propose = propose,
                          .state_size = sizeof(state),
                          .build = build,
                          .run = run};
