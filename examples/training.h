/* What the training examples share: one device, one workspace, one array of parameters, the loss and Adam. */
#pragma once

#include <err.h>
#include <kiln/kiln.h>
#include <math.h>
#include <stdlib.h>

static void check(kiln_status status) {
    if (status) errx(1, "%s", kiln_last_error());
}

static void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) errx(1, "out of memory");
    return memory;
}

static kiln_device *device;
static void *workspace;
static size_t workspace_bytes, parameter_count;
static float *parameters, *gradients;                     /* all layers', on the device */
static float *host_parameters, *host_gradients, *moments; /* and on the host, with Adam's two moments for each */

static void *on_device(size_t bytes) {
    void *memory;
    check(kiln_alloc(device, bytes, &memory));
    return memory;
}

static kiln_plan *plan(const void *problem) {
    kiln_plan *made;
    check(kiln_plan_create(device, problem, NULL, &made));
    if (kiln_plan_workspace(made) > workspace_bytes) workspace_bytes = kiln_plan_workspace(made);
    return made;
}

/* On a GPU each tensor starts at a multiple of 16 bytes. */
static size_t reserve_parameters(const kiln_tensor *t) {
    size_t start = parameter_count;
    parameter_count += (kiln_tensor_bytes(t) + 15) / 16 * 4;
    return start;
}

/* Once all is planned and reserved. The parameters start as zeros. */
static void allocate_parameters(void) {
    size_t bytes = parameter_count * sizeof(float);
    workspace = on_device(workspace_bytes), parameters = on_device(bytes), gradients = on_device(bytes);
    host_parameters = zeroed(1, bytes), host_gradients = zeroed(1, bytes), moments = zeroed(2, bytes);
    check(kiln_copy(device, parameters, host_parameters, bytes, NULL));
    check(kiln_copy(device, gradients, host_gradients, bytes, NULL));
}

/* Uniform within plus or minus `bound`. */
static void randomise(size_t start, size_t count, double bound) {
    for (size_t i = start; i < start + count; i++) host_parameters[i] = (float)((2 * drand48() - 1) * bound);
    check(kiln_copy(device, parameters + start, host_parameters + start, count * sizeof(float), NULL));
}

/* Every family's arguments start with their size and the workspace. */
#define RUN(plan, type, ...)                                                                                           \
    check(kiln_execute(plan, &(type){sizeof(type), workspace, workspace_bytes, __VA_ARGS__}, NULL))

/* Gives one of `samples` samples' share of the mean cross-entropy, and replaces its logits with their gradient. */
static double cross_entropy(float *logits, int classes, int label, int samples) {
    float top = logits[0], sum = 0;
    for (int c = 0; c < classes; c++) top = fmaxf(top, logits[c]);
    for (int c = 0; c < classes; c++) sum += expf(logits[c] - top);
    double loss = logf(sum) + top - logits[label];
    for (int c = 0; c < classes; c++) logits[c] = (expf(logits[c] - top) / sum - (float)(c == label)) / (float)samples;
    return loss / samples;
}

/* The first step is 1. */
static void adam(long step, double rate) {
    check(kiln_copy(device, host_gradients, gradients, parameter_count * sizeof(float), NULL));
    float scale = (float)(rate / (1 - pow(0.9, (double)step))), unbias = (float)(1 / (1 - pow(0.999, (double)step)));
    for (size_t i = 0; i < parameter_count; i++) {
        float g = host_gradients[i] + 1e-12f; /* a dead unit's moments would decay into slow subnormal numbers */
        float *mean = &moments[2 * i], *square = mean + 1;
        *mean += 0.1f * (g - *mean), *square += 0.001f * (g * g - *square);
        host_parameters[i] -= scale * *mean / (sqrtf(unbias * *square) + 1e-8f);
    }
    check(kiln_copy(device, parameters, host_parameters, parameter_count * sizeof(float), NULL));
}
