#include "support/sizes.h"

#include "support/hollow.h"
#include <string.h>

/* Squares from 8 to 507 take turns with scattered oblongs. */
static kiln_tensor image_of(const sized_layer *l, u32 type, int size) {
    i64 scattered = size * 7919 % (300 * 300), height = 8 + scattered / 300, width = 8 + scattered % 300;
    if (size % 2) height = width = 8 + size / 2;
    else width += width >= height;
    kiln_tensor x = l->one_axis ? KILN_DENSE(type, l->batch, l->channels, 16 + 7 * (i64)size)
                                : KILN_DENSE(type, l->batch, l->channels, height, width);
    return l->channels_last ? kiln_channels_last(x) : x;
}

static sized_problem conv(const sized_layer *l, u32 type, int pass, int size) {
    kiln_conv c = {.size = sizeof c, .op = KILN_CONV_FORWARD + pass, .x = image_of(l, type, size), .groups = l->groups};
    c.w = l->one_axis ? KILN_DENSE(type, l->filters, l->channels / l->groups, l->taps)
                      : KILN_DENSE(type, l->filters, l->channels / l->groups, l->taps, l->taps);
    if (l->channels_last) c.w = kiln_channels_last(c.w);
    for (u32 axis = 0; axis + 2 < c.x.rank; axis++) c.pad[axis] = l->taps / 2, c.stride[axis] = l->stride;
    kiln_conv_output(&c, &c.y); /* planning reports what fails here */
    return (sized_problem){.conv = c};
}

static sized_problem lstm(const sized_layer *l, u32 type, int pass, int size) {
    return (sized_problem){.rnn = {.size = sizeof(kiln_rnn),
                                   .op = KILN_RNN_FORWARD + pass,
                                   .cell = KILN_RNN_LSTM,
                                   .layers = 2,
                                   .directions = 2,
                                   .bias = 1,
                                   .hidden = l->filters,
                                   .x = KILN_DENSE(type, size + 1, l->batch, l->channels),
                                   .y = KILN_DENSE(type, size + 1, l->batch, 2 * l->filters)}};
}

static sized_problem batch_norm(const sized_layer *l, u32 type, int pass, int size) {
    kiln_tensor x = image_of(l, type, size);
    kiln_batch_norm b = {.size = sizeof b,
                         .op = KILN_BATCH_NORM_TRAINING + pass,
                         .x = x,
                         .y = x,
                         .parameters = KILN_DENSE(KILN_F32, 1, l->channels, 1, 1),
                         .running_type = KILN_F32};
    if (b.op == KILN_BATCH_NORM_TRAINING_BACKWARD) b.dx = x;
    return (sized_problem){.batch_norm = b};
}

static sized_problem attention(const sized_layer *l, u32 type, int pass, int size) {
    i64 keys = 1 + 3 * (i64)size, queries = l->decodes ? 1 : keys;
    kiln_tensor q = KILN_DENSE(type, l->batch, l->filters, queries, l->channels);
    kiln_tensor k = KILN_DENSE(type, l->batch, l->groups, keys, l->channels);
    kiln_attention a = {.size = sizeof a,
                        .op = KILN_ATTENTION_FORWARD + pass,
                        .q = q,
                        .k = k,
                        .v = k,
                        .o = q,
                        .causal = l->groups < l->filters ? KILN_CAUSAL_LAST : KILN_NOT_CAUSAL};
    if (pass) a.lse = KILN_DENSE(KILN_F32, l->batch, l->filters, queries), a.d_o = a.dq = q, a.dk = a.dv = k;
    return (sized_problem){.attention = a};
}

#define IN_BOTH_LAYOUTS(name, ...)                                                                                     \
    {name " first", __VA_ARGS__}, { name " last", __VA_ARGS__, .channels_last = true }

const sized_layer sized_layers[] = {
    IN_BOTH_LAYOUTS("conv dense 3x3", 3, conv, 1, 64, 64, 3, 1, 1),
    IN_BOTH_LAYOUTS("conv dense strided", 3, conv, 8, 256, 512, 3, 2, 1),
    IN_BOTH_LAYOUTS("conv dense 1x1", 3, conv, 4, 256, 64, 1, 1, 1),
    IN_BOTH_LAYOUTS("conv dense audio", 3, conv, 4, 128, 128, 7, 1, 1, .one_axis = true),
    IN_BOTH_LAYOUTS("conv narrow stem", 3, conv, 2, 3, 64, 7, 2, 1),
    IN_BOTH_LAYOUTS("conv narrow groups", 3, conv, 8, 128, 128, 3, 1, 32),
    IN_BOTH_LAYOUTS("conv narrow depthwise 3x3", 3, conv, 8, 144, 144, 3, 2, 144),
    IN_BOTH_LAYOUTS("conv narrow depthwise 7x7", 3, conv, 8, 96, 96, 7, 1, 96),
    {"lstm small", 4, lstm, 1, 80, 128},
    {"lstm middling", 4, lstm, 16, 300, 256},
    {"lstm large", 4, lstm, 64, 1024, 1024},
    IN_BOTH_LAYOUTS("batch_norm 64", 3, batch_norm, 8, 64),
    IN_BOTH_LAYOUTS("batch_norm 24", 3, batch_norm, 1, 24),
    {"attention full", 2, attention, 4, 64, 12, .groups = 12},
    {"attention causal", 2, attention, 2, 128, 16, .groups = 4},
    {"attention decode", 1, attention, 2, 64, 16, .groups = 4, .decodes = true},
    {NULL},
};

kiln_status counting_device_open(const char *name, kiln_device **device) {
    static backend counting;
    TRY(kiln_device_open(name, device));
    if (!strncmp((*device)->name, "sm:", 3)) hollow_out(*device, &counting);
    return KILN_OK;
}

int kernel_count(const kiln_device *device) {
    int count = 0;
    for (const kernel *k = device->gpu.kernels; k; k = k->next) count++;
    return count;
}

kiln_status plan_every_size(kiln_device *device, const sized_layer *layer, u32 type, int pass) {
    for (int size = 0; size < SIZE_COUNT; size++) {
        sized_problem problem = layer->describe(layer, type, pass, size);
        kiln_plan *plan;
        TRY(kiln_plan_create(device, &problem, NULL, &plan));
        kiln_plan_destroy(plan);
    }
    return KILN_OK;
}
