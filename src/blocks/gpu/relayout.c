#include "blocks/gpu/relayout.h"

#include <stdio.h>

enum { THREADS = 256 };

i64 relayout_channels(i64 channels, u32 type) {
    i64 bytes = channels * type_bytes(type);
    return (bytes <= 4 ? 4 : bytes <= 8 ? 8 : round_up(bytes, 16)) / type_bytes(type);
}

kiln_tensor relayout_result(const kiln_tensor *t, i64 groups) {
    kiln_tensor result = *t;
    result.shape[1] = groups * relayout_channels(t->shape[1] / groups, t->type);
    return kiln_channels_last(result);
}

static int channel_run(const kiln_tensor *t, i64 groups) {
    return (int)min_of(relayout_channels(t->shape[1] / groups, t->type), 16 / type_bytes(t->type));
}

/* The most pixels that can be loaded at once. With few channels, longer runs would scatter the stores. */
static int pixel_run(const problem *p, const kiln_tensor *t, i64 groups) {
    i64 pixel_bytes = relayout_result(t, groups).shape[1] * type_bytes(t->type), dense = 1;
    i64 run = min_of(widest_access(p, t->type), pixel_bytes < 32 ? 2 : 8);
    int axis = (int)t->rank - 1;
    for (; axis > 1 && (t->shape[axis] == 1 || t->stride[axis] == dense); axis--) dense *= t->shape[axis];
    for (; axis >= 0; axis--) run = gcd_of(run, t->stride[axis]);
    return (int)gcd_of(run, dense);
}

double relayout_seconds(const problem *p, const kiln_tensor *t, i64 groups) {
    kiln_tensor result = relayout_result(t, groups);
    double bytes = (double)((tensor_elements(t) + tensor_elements(&result)) * type_bytes(t->type));
    return bytes / p->device->gpu.memory_rate * (pixel_run(p, t, groups) > 1 ? 1 : 1.5);
}

/* Gives its number of blocks. */
static i64 describe_job(relayout_job *job, const kiln_tensor *t, i64 groups, int pixels, int channels) {
    job->pixels = t->shape[0], job->pixel_run = pixels;
    for (u32 i = 0; i < 3; i++) {
        bool present = i + 2 < t->rank;
        job->size[i] = divisor_of(present ? t->shape[t->rank - 1 - i] : 1);
        job->stride[i] = present ? t->stride[t->rank - 1 - i] : 0;
        job->pixels *= job->size[i].value;
    }
    job->stride[3] = t->stride[0];
    job->channels = t->shape[1] / groups;
    job->channel_stride = t->stride[1];
    job->group_runs = divisor_of(ceil_div(job->channels, channels));
    job->runs = groups * job->group_runs.value;
    i64 lanes = pixels >= 4 ? 8 : 2;
    while (lanes > 1 && round_up(job->runs, lanes) > job->runs + job->runs / 4) lanes /= 2;
    job->lanes = divisor_of(lanes);
    job->blocks_in_pixel = divisor_of(ceil_div(job->runs, lanes));
    return job->blocks_in_pixel.value * ceil_div(job->pixels, THREADS / lanes * max_of(pixels, RELAYOUT_PIXELS));
}

kiln_status relayout_build(relayout_plan *plan, const problem *p, const kiln_tensor *const tensors[2],
                           const i64 groups[2]) {
    static const char *const names[2] = {"CHANNELS_0", "CHANNELS_1"};
    if (!tensors[0] && !tensors[1]) return KILN_OK;
    kernel_prefix prefix = {0};
    i64 blocks[2] = {0}, reach = 0;
    for (int i = 0; i < 2; i++) {
        const kiln_tensor *t = tensors[i];
        int pixels = t ? pixel_run(p, t, groups[i]) : 1, channels = t ? channel_run(t, groups[i]) : 1;
        prefix_const(&prefix, names[i], t ? channels : 16 / type_bytes(tensors[!i]->type));
        if (!t) continue;
        blocks[i] = describe_job(&plan->args.job[i], t, groups[i], pixels, channels);
        reach = max_of(reach, max_of(tensor_span(t), plan->args.job[i].pixels * plan->args.job[i].runs * channels));
    }
    plan->args.first_blocks = blocks[0];
    plan->shape = (launch_shape){.blocks = blocks[0] + blocks[1], .threads = THREADS, .early = true};
    prefix_type(&prefix, "elem", tensors[tensors[0] ? 0 : 1]->type);
    prefix_index(&prefix, reach > NARROW_INDEX_LIMIT);
    prefix_const(&prefix, "THREADS", THREADS);
    return kernel_get(p->device, "blocks/gpu/relayout.cu", "relayout", &prefix, &plan->kernel);
}

kiln_status relayout_run(const relayout_plan *plan, const void *const from[2], void *const to[2], void *stream) {
    if (!plan->kernel) return KILN_OK;
    relayout_args args = plan->args;
    for (int i = 0; i < 2; i++) args.job[i].from = from[i], args.job[i].to = to[i];
    return kernel_launch(plan->kernel, plan->shape, &args, stream);
}
