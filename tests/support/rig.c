#include "support/rig.h"

#include "core/tensor.h"
#include "support/testing.h"
#include <math.h>
#include <stdlib.h>

enum { SLACK = 64 }; /* room for tests to shift a pointer */

/* Gives the address of element 0. */
static void *random_buffer(rig *r, int slot, kiln_tensor t) {
    size_t bytes = kiln_tensor_bytes(&t);
    if (!bytes) return NULL;
    void *image = malloc(bytes);
    rng generator = {(u64)slot};
    for (i64 i = 0; i < tensor_span(&t); i++) number_store(t.type, image, i, random_real(&generator));
    assert_ok(kiln_alloc(r->device, bytes + SLACK, &r->buffers[slot]));
    assert_ok(kiln_copy(r->device, r->buffers[slot], image, bytes, NULL));
    free(image);
    return (char *)r->buffers[slot] - tensor_lowest(&t) * type_bytes(t.type);
}

rig rig_open(kiln_device *device, kiln_conv conv, u64 flags, const char *choice) {
    rig r = {.device = device, .conv = conv, .args = {.size = sizeof r.args}};
    kiln_plan_options options = {.size = sizeof options, .flags = flags, .choice = choice};
    assert_ok(kiln_plan_create(device, &conv, &options, &r.plan));
    r.args.x = r.args.dx = random_buffer(&r, 0, conv.x);
    r.args.w = r.args.dw = random_buffer(&r, 1, conv.w);
    r.args.dy = r.args.y = random_buffer(&r, 2, conv.y);
    r.args.bias = random_buffer(&r, 3, conv.bias);
    r.args.residual = random_buffer(&r, 4, conv.residual);
    r.args.workspace_bytes = kiln_plan_workspace(r.plan);
    r.args.workspace = random_buffer(&r, 5, KILN_DENSE(KILN_I8, (i64)r.args.workspace_bytes));
    return r;
}

void rig_close(rig *r) {
    for (int i = 0; i < COUNT(r->buffers); i++) kiln_free(r->device, r->buffers[i]);
    kiln_plan_destroy(r->plan);
}

void *rig_fetch_y(const rig *r) {
    size_t bytes = kiln_tensor_bytes(&r->conv.y);
    void *y = malloc(bytes);
    assert_ok(kiln_copy(r->device, y, r->args.y, bytes, NULL));
    return y;
}

void *rig_run(const rig *r) {
    assert_ok(kiln_execute(r->plan, &r->args, NULL));
    return rig_fetch_y(r);
}

void assert_close_f32(const kiln_tensor *t, const float *got, const float *want) {
    for (i64 i = 0; i < tensor_span(t); i++)
        if (!(fabsf(got[i] - want[i]) <= 1e-4f)) fail_msg("element %ld is %g, but should be %g", i, got[i], want[i]);
}
