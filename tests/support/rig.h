/* A convolution with its plan and buffers, ready to execute through the public API on any device. */
#pragma once

#include "core/base.h"
#include <kiln/kiln.h>

typedef struct {
    kiln_device *device;
    kiln_conv conv;
    kiln_plan *plan;
    kiln_conv_args args; /* a gradient points where its tensor does */
    void *buffers[6];
} rig;

/* Every tensor, the output too, gets random data that depends only on its description. */
rig rig_open(kiln_device *device, kiln_conv conv, u64 flags, const char *choice);
void rig_close(rig *r);

/* The bytes of y, on the host. The caller frees them. */
void *rig_fetch_y(const rig *r);
/* Executes, and gives rig_fetch_y. */
void *rig_run(const rig *r);

/* Two f32 tensors on the host agree to within rounding. */
void assert_close_f32(const kiln_tensor *t, const float *got, const float *want);
