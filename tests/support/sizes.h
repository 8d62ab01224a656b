/* Layers that are fed many lengths or image sizes, for counting their kernels and timing their planning. */
#pragma once

#include "core/device.h"
#include <kiln/kiln.h>

enum { SIZE_COUNT = 1000, MOST_KERNELS_A_PASS = 8 };

typedef union {
    kiln_conv conv;
    kiln_rnn rnn;
    kiln_batch_norm batch_norm;
    kiln_attention attention;
} sized_problem;

typedef struct sized_layer sized_layer;
struct sized_layer {
    const char *name;
    int passes; /* ops, from the family's first */
    /* `size` counts up to SIZE_COUNT, and each gives another problem. */
    sized_problem (*describe)(const sized_layer *layer, u32 type, int pass, int size);
    i64 batch, channels, filters, taps, stride, groups; /* attention: head size, heads and key heads */
    bool channels_last, one_axis, decodes;
};

extern const sized_layer sized_layers[]; /* ends with a NULL name */

/* Opens a device. If it is a compile-only GPU, its kernels are only counted, and not compiled. */
kiln_status counting_device_open(const char *name, kiln_device **device);
int kernel_count(const kiln_device *device);
/* Plans the layer's pass at every size. */
kiln_status plan_every_size(kiln_device *device, const sized_layer *layer, u32 type, int pass);
