/* What Hopper's copy engine knows of a tensor. The driver fills it in: see map_tensor in core/device.h. */
#pragma once

typedef struct __attribute__((aligned(64))) {
    u64 opaque[16];
} tensor_map;
