/* Small arrays from the host to the device's memory, as the arguments of a kernel.
 *
 * A copy would wait, or read the host's memory after the call has returned. This does neither, and a graph that
 * captures it keeps the values. Start with (upload){kernel, stream, {to}}, put the words in order, and flush. */
#pragma once

#include "blocks/gpu/gpu.h"
#include "blocks/gpu/upload_args.h"

typedef struct {
    const kernel *kernel;
    void *stream;
    upload_args args;
} upload;

static inline kiln_status upload_build(kiln_device *device, const kernel **k) {
    return kernel_get(device, "blocks/gpu/upload.cu", "upload", &(kernel_prefix){0}, k);
}

static inline kiln_status upload_flush(upload *u) {
    if (!u->args.count) return KILN_OK;
    TRY(kernel_launch(u->kernel, (launch_shape){.blocks = 1, .threads = UPLOAD_THREADS}, &u->args, u->stream));
    u->args.to += u->args.count;
    u->args.count = 0;
    return KILN_OK;
}

static inline kiln_status upload_put(upload *u, u32 word) {
    u->args.words[u->args.count++] = word;
    return u->args.count == UPLOAD_WORDS ? upload_flush(u) : KILN_OK;
}
