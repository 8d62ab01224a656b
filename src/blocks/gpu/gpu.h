/* What the host side of every GPU solver needs. */
#pragma once

#include "core/problem.h"
#include "device/kernel.h"

#include "blocks/gpu/divisor_args.h"

/* What a launch costs in a stream or a graph even if the kernel does next to nothing. */
#define LAUNCH_SECONDS 2e-6

/* Cost models count in cycles of a unit that does 128 multiply-adds in each. */
static inline double unit_cycles_per_second(const kiln_device *device) {
    return device->gpu.vector_flops / device->units / 256;
}

/* A size of 0 divides like 1: nothing is indexed by it. */
static inline divisor divisor_of(i64 value) {
    divisor d = {.value = max_of(value, 1), .shift = 31};
    if (d.value > INT32_MAX) return d;
    for (d.shift = 0; (i64)1 << d.shift < d.value;) d.shift++;
    d.multiplier = (u32)(((((u64)1 << d.shift) - (u64)d.value) << 32) / (u64)d.value + 1);
    return d;
}

/* The most elements of this type that one access may move, given how the caller's pointers are aligned. */
static inline int widest_access(const problem *p, u32 type) {
    return p->flags & KILN_UNALIGNED ? 1 : 16 / type_bytes(type);
}

/* Kernels count in `index_t`: 32 bits, which is faster, unless some number may pass this limit. */
#define NARROW_INDEX_LIMIT 2000000000

static inline void prefix_index(kernel_prefix *prefix, bool wide) {
    text_printf(&prefix->lines, "typedef %s index_t;\n", wide ? "i64" : "i32");
}

/* The registers that a thread's tile may count on. Estimates follow NVIDIA's compiler. AMD's needs more, to stage
 * copies and for wider fragments, and only GPUs with MFMA have more to give. */
static inline int thread_registers(const kiln_device *device) {
    matrix_kind unit = device->gpu.matrix_unit;
    return device->gpu.capability || unit == MATRIX_MMA || unit == MATRIX_MFMA ? 255 : 208;
}
