/* A convolution's shapes, and the sentences that bad descriptions and calls get, on the best device. */
#include "support/mock.h"
#include "support/rig.h"
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>

static kiln_device *device;

static int setup(void **state) {
    (void)state;
    return kiln_device_open(NULL, &device);
}

static int teardown(void **state) {
    (void)state;
    kiln_device_close(device);
    return 0;
}

static void assert_output(kiln_conv conv, kiln_tensor want) {
    conv.size = sizeof conv;
    assert_ok(kiln_conv_output(&conv, &conv.y));
    assert_memory_equal(&conv.y, &want, sizeof want);
}

#define F32(...) KILN_DENSE(KILN_F32, __VA_ARGS__)

static void output_shapes_follow_the_formula_and_the_layout_of_x(void **state) {
    (void)state;
    assert_output((kiln_conv){.x = F32(1, 3, 224, 224), .w = F32(64, 3, 7, 7), .stride = {2, 2}, .pad = {3, 3}},
                  F32(1, 64, 112, 112));
    assert_output((kiln_conv){.x = F32(2, 4, 10), .w = F32(6, 2, 3), .dilation = {2}, .pad_extra = {4}, .groups = 2},
                  F32(2, 6, 10));
    assert_output((kiln_conv){.x = F32(1, 4, 8),
                              .w = F32(4, 3, 3),
                              .stride = {2},
                              .pad = {1},
                              .output_pad = {1},
                              .groups = 2,
                              .transposed = 1},
                  F32(1, 6, 16));
    assert_output((kiln_conv){.x = KILN_DENSE(KILN_I8, 0, 1, 5), .w = KILN_DENSE(KILN_I8, 2, 1, 3)},
                  KILN_DENSE(KILN_I32, 0, 2, 3));
    for (i64 channels = 1; channels <= 2; channels++) {
        kiln_conv conv = {.x = F32(2, channels, 5, 5), .w = F32(4, channels, 3, 3)};
        assert_output(conv, F32(2, 4, 3, 3));
        conv.x = kiln_channels_last(conv.x);
        assert_output(conv, kiln_channels_last(F32(2, 4, 3, 3)));
    }
}

/* Changes small_conv, which is `c`, and expects planning to refuse it. */
#define assert_plan_refused(change, status, words)                                                                     \
    do {                                                                                                               \
        kiln_conv c = small_conv(KILN_CONV_FORWARD);                                                                   \
        (change);                                                                                                      \
        assert_refused(kiln_plan_create(device, &c, NULL, &(kiln_plan *){0}), status, words);                          \
    } while (0)
#define assert_bad_plan(change, words) assert_plan_refused(change, KILN_BAD_ARGUMENT, words)

static void bad_shapes_are_refused(void **state) {
    (void)state;
    assert_bad_plan(c.x.rank = 2, "x has rank 2");
    assert_bad_plan(c.w.rank = 3, "w has rank 3, but x has 4");
    assert_bad_plan(c.x.shape[2] = -6, "x has size -6 on axis 2");
    assert_bad_plan(c.y = (kiln_tensor){0}, "y is not described");
    assert_bad_plan(c.y = F32(2, 4, 6, 5),
                    "y has shape [2,4,6,5], but the result of x, w and the settings is [2,4,6,6]");
    assert_bad_plan(c.w = F32(4, 5, 3, 3), "axis 1 of w must be 3, but w is [4,5,3,3]");
    assert_bad_plan(c.w = F32(4, 3, 0, 3), "no taps on spatial axis 0");
    assert_bad_plan(c.w = F32(4, 3, 3, 9), "the filter covers 9 places, but x has only 8");
    assert_bad_plan(c.y.stride[1] = 0, "y overlaps itself, with shape [2,4,6,6] and strides [144,0,6,1]");
    assert_bad_plan((c.op = KILN_CONV_BACKWARD_WEIGHTS, c.w.stride[0] = 26), "dw overlaps itself");
}

static void bad_settings_are_refused(void **state) {
    (void)state;
    assert_bad_plan(c.op = 0x103, "op 0x103");
    assert_bad_plan(c.groups = 2, "3 input channels do not split into 2 groups");
    assert_bad_plan(c.groups = 3, "4 filters do not split into 3 groups");
    assert_bad_plan(c.groups = -1, "groups is -1");
    assert_bad_plan(c.stride[1] = -2, "stride[1] is -2");
    assert_bad_plan(c.dilation[0] = INT64_MAX, "dilation[0] is 9223372036854775807");
    assert_bad_plan(c.pad[0] = INT64_MIN, "pad[0] is -9223372036854775808");
    assert_bad_plan(c.pad_extra[1] = -2, "pad_extra[1] is -2, outside -1 to");
    assert_bad_plan(c.output_pad[0] = 1, "output_pad[0] is 1, outside 0 to 0");
    assert_bad_plan(c.transposed = 2, "transposed is 2");
    assert_bad_plan(c.transposed = 1, "axis 0 of w must be 3");
    assert_bad_plan((c.transposed = 1, c.w = F32(3, 4, 3, 3), c.pad[0] = 5), "padding of 10 in all is more than the 8");
    assert_plan_refused(c.dilation[0] = 1 << 30, KILN_UNSUPPORTED, "3 taps at dilation 1073741824");
    assert_plan_refused((c.pad[0] = c.pad[1] = 1 << 30, c.y = F32(2, 4, 2147483652, 2147483652)), KILN_UNSUPPORTED,
                        "2^46");
}

static void bad_types_and_epilogues_are_refused(void **state) {
    (void)state;
    assert_bad_plan(c.x.type = 77, "x has type 77");
    assert_bad_plan(c.w.type = KILN_F16, "w is f16, but x is f32");
    assert_bad_plan(c.y.type = KILN_BF16, "y is bf16, but x is f32");
    assert_bad_plan(c.x.type = c.w.type = c.y.type = KILN_I8, "y is i8, but with x in i8 it must be i32 or f32");
    assert_plan_refused(c.x.type = c.w.type = c.y.type = KILN_I32, KILN_UNSUPPORTED, "x is i32");
    assert_plan_refused((c.x.type = c.w.type = KILN_I8, c.op++), KILN_UNSUPPORTED, "i8 has only a forward pass");
    assert_bad_plan(c.bias = F32(5), "bias has shape [5], but one value for each channel of y is [4]");
    assert_bad_plan(c.bias = KILN_DENSE(KILN_F16, 4), "bias is f16");
    assert_bad_plan(c.residual = c.x, "residual has shape [2,3,6,6], but y is [2,4,6,6]");
    assert_bad_plan((c.residual = c.y, c.residual.type = KILN_F16), "residual is f16");
    assert_bad_plan(c.function.mode = 99, "mode is 99");
    assert_bad_plan((c.op++, c.bias = F32(4)), "only a forward pass");
}

/* Executes with changed arguments, which are `a`, and expects a refusal that leaves y as it was. */
#define assert_bad_call(r, change, words)                                                                              \
    do {                                                                                                               \
        kiln_conv_args a = (r).args;                                                                                   \
        (change);                                                                                                      \
        assert_call_refused(&(r), &a, words);                                                                          \
    } while (0)

static void assert_call_refused(const rig *r, const kiln_conv_args *args, const char *words) {
    void *before = rig_fetch_y(r);
    assert_refused(kiln_execute(r->plan, args, NULL), KILN_BAD_ARGUMENT, words);
    void *after = rig_fetch_y(r);
    assert_memory_equal(before, after, kiln_tensor_bytes(&r->conv.y));
    free(before), free(after);
}

static void bad_pointers_leave_the_output_untouched(void **state) {
    (void)state;
    kiln_conv conv = small_conv(KILN_CONV_FORWARD);
    conv.bias = F32(4), conv.residual = kiln_channels_last(conv.y);
    rig r = rig_open(device, conv, 0, NULL);
    assert_bad_call(r, a.size = 0, "args: size is 0");
    assert_bad_call(r, a.x = NULL, "x is NULL, but has 216 elements");
    assert_bad_call(r, a.y = NULL, "y is NULL, but has 288 elements");
    assert_bad_call(r, a.bias = NULL, "bias is NULL, but has 4 elements");
    assert_bad_call(r, a.w = (const char *)a.w + 2, "not aligned to its 4-byte elements");
    assert_bad_call(r, a.x = a.y, "overlaps x");
    assert_bad_call(r, a.residual = a.y, "in place needs equal addresses and strides");
    assert_bad_call(r, a.packed_w = (const kiln_packed *)&r, "made without KILN_PACKED_WEIGHTS");
    assert_refused(kiln_execute(r.plan, NULL, NULL), KILN_BAD_ARGUMENT, "args is NULL");
    assert_refused(kiln_execute(NULL, &r.args, NULL), KILN_BAD_ARGUMENT, "the plan is NULL");
    rig_close(&r);
}

static void a_short_workspace_leaves_the_output_untouched(void **state) {
    (void)state;
    kiln_conv conv = {sizeof conv, KILN_CONV_FORWARD, F32(1, 256, 7, 7), F32(64, 256, 3, 3), F32(1, 64, 5, 5)};
    kiln_choice choices[256], *hungry = choices;
    size_t count;
    assert_ok(kiln_find(device, &conv, NULL, choices, COUNT(choices), &count));
    while (hungry < choices + count && !hungry->workspace_bytes) hungry++;
    if (hungry == choices + count) skip(); /* test_execute has the same check with a mock solver */
    rig r = rig_open(device, conv, 0, hungry->text);
    char words[100];
    snprintf(words, sizeof words, "has 16 bytes, but the plan needs %zu", kiln_plan_workspace(r.plan));
    assert_bad_call(r, a.workspace_bytes = 16, words);
    assert_bad_call(r, a.workspace = NULL, "the workspace is NULL");
    rig_close(&r);
}

static void packing_must_be_planned_and_then_used(void **state) {
    (void)state;
    kiln_conv conv = small_conv(KILN_CONV_FORWARD);
    rig plain = rig_open(device, conv, 0, NULL), packing = rig_open(device, conv, KILN_PACKED_WEIGHTS, NULL);
    kiln_packed *packed;
    assert_refused(kiln_pack_weights(plain.plan, plain.args.w, &packed, NULL), KILN_BAD_ARGUMENT, "made without");
    assert_refused(kiln_pack_weights(packing.plan, NULL, &packed, NULL), KILN_BAD_ARGUMENT, "w is NULL, but has 108");
    assert_call_refused(&packing, &packing.args, "packed_w is NULL");
    conv.op = KILN_CONV_BACKWARD_WEIGHTS;
    kiln_plan_options options = {sizeof options, .flags = KILN_PACKED_WEIGHTS};
    assert_refused(kiln_plan_create(device, &conv, &options, &(kiln_plan *){0}), KILN_BAD_ARGUMENT, "reads no weights");
    rig_close(&plain), rig_close(&packing);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(output_shapes_follow_the_formula_and_the_layout_of_x),
        cmocka_unit_test(bad_shapes_are_refused),
        cmocka_unit_test(bad_settings_are_refused),
        cmocka_unit_test(bad_types_and_epilogues_are_refused),
        cmocka_unit_test(bad_pointers_leave_the_output_untouched),
        cmocka_unit_test(a_short_workspace_leaves_the_output_untouched),
        cmocka_unit_test(packing_must_be_planned_and_then_used),
    };
    return cmocka_run_group_tests(tests, setup, teardown);
}
