/* What small random problems do not reach in the GPU's convolution, on a real GPU or else the simulated one. */
#include "core/verify.h"
#include "support/gpu.h"
#include "support/testing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static kiln_conv conv_of(u32 op, kiln_tensor x, kiln_tensor w, i64 groups, i64 pad) {
    kiln_conv conv = {.size = sizeof conv, .op = op, .x = x, .w = w, .groups = groups, .pad = {pad, pad}};
    assert_ok(kiln_conv_output(&conv, &conv.y));
    return conv;
}

static void verify(const kiln_conv *conv, kiln_plan_options options) {
    kiln_plan *plan;
    options.size = sizeof options;
    assert_ok(kiln_plan_create(device, conv, &options, &plan));
    if (kiln_verify(plan, 1, NULL)) fail_msg("%s: %s", kiln_plan_describe(plan), kiln_last_error());
    kiln_plan_destroy(plan);
}

/* The problem is larger than the largest tile on every axis, with a remainder. The tiles take turns at the passes. */
static void every_tile_is_right(void **state) {
    (void)state;
    kiln_tensor x = kiln_channels_last(KILN_DENSE(KILN_F16, 2, 264, 11, 13));
    kiln_tensor w = kiln_channels_last(KILN_DENSE(KILN_F16, 264, 264, 1, 1));
    kiln_conv conv = conv_of(KILN_CONV_FORWARD, x, w, 1, 0);
    kiln_choice choices[128];
    size_t count, checked = 0;
    assert_ok(kiln_find(device, &conv,
                        &(kiln_plan_options){.size = sizeof(kiln_plan_options), .flags = KILN_LIMIT_WORKSPACE}, choices,
                        COUNT(choices), &count));
    for (size_t i = 0; i < count; i++) {
        kiln_plan_options options = {.size = sizeof options, .choice = choices[i].text};
        size_t offered;
        conv.op = KILN_CONV_FORWARD + (u32)i % 3;
        if (kiln_find(device, &conv, &options, &(kiln_choice){0}, 1, &offered)) conv.op = KILN_CONV_FORWARD;
        verify(&conv, options);
        checked += strstr(choices[i].text, "tile=256x") != NULL;
    }
    assert_true(count >= 20 && checked);
}

/* Hopper's blocks stay for many jobs, so their rings wrap in the middle of one. */
static void hopper_tiles_are_right_over_many_jobs(void **state) {
    (void)state;
    if (device->gpu.capability != 90) skip();
    for (u32 pass = 0; pass < 3; pass++) {
        kiln_type type = pass % 2 ? KILN_BF16 : KILN_F16;
        kiln_conv conv = conv_of(KILN_CONV_FORWARD + pass, kiln_channels_last(KILN_DENSE(type, 9, 136, 65, 67)),
                                 kiln_channels_last(KILN_DENSE(type, 136, 136, 3, 3)), 1, 1);
        kiln_choice choices[128];
        size_t count, checked = 0;
        assert_ok(kiln_find(device, &conv, NULL, choices, COUNT(choices), &count));
        for (size_t i = 0; i < count; i++)
            if (strstr(choices[i].text, "wgmma") && checked++ < 7)
                verify(&conv, (kiln_plan_options){.choice = choices[i].text});
        assert_true(checked >= 7);
    }
}

/* With no workspace the sum is not split, and one block adds up all its terms. */
static void long_sums_keep_their_bounds(void **state) {
    (void)state;
    i64 length = device->gpu.capability ? 4000000 : 80000;
    for (u32 type = KILN_F32; type <= KILN_F16; type++) {
        kiln_conv conv = conv_of(KILN_CONV_BACKWARD_WEIGHTS, kiln_channels_last(KILN_DENSE(type, 1, 2, length)),
                                 KILN_DENSE(type, 2, 2, 1), 1, 0);
        verify(&conv, (kiln_plan_options){.flags = KILN_LIMIT_WORKSPACE, .choice = "conv.igemm"});
        verify(&conv, (kiln_plan_options){.choice = "conv.igemm"});
        verify(&conv, (kiln_plan_options){.flags = KILN_LIMIT_WORKSPACE, .choice = "conv.depthwise"});
    }
}

/* Depthwise filters too long or too spread out for one window in registers. */
static void long_depthwise_filters_go_in_parts(void **state) {
    (void)state;
    static const struct { i64 taps, dilation; } filters[] = {{64, 1}, {67, 1}, {3, 200}};
    for (int i = 0; i < COUNT(filters); i++) {
        kiln_conv conv = {.size = sizeof conv,
                          .op = KILN_CONV_FORWARD + (u32)i,
                          .x = KILN_DENSE(KILN_F16, 2, 4, 600),
                          .w = KILN_DENSE(KILN_F16, 4, 1, filters[i].taps),
                          .dilation = {filters[i].dilation},
                          .pad = {30},
                          .groups = 4};
        assert_ok(kiln_conv_output(&conv, &conv.y));
        verify(&conv, (kiln_plan_options){.choice = "conv.depthwise"});
    }
}

/* ---- Calls with the test's own data ---- */

/* Runs the pass on buffers that hold x, w and y, in that order. */
static void execute(const kiln_conv *conv, const char *choice, char *const *data) {
    kiln_plan *plan;
    assert_ok(kiln_plan_create(device, conv, &(kiln_plan_options){.size = sizeof(kiln_plan_options), .choice = choice},
                               &plan));
    kiln_conv_args args = {.size = sizeof args,
                           .workspace_bytes = kiln_plan_workspace(plan),
                           .x = data[0],
                           .dx = data[0],
                           .w = data[1],
                           .dw = data[1],
                           .y = data[2],
                           .dy = data[2]};
    assert_ok(kiln_alloc(device, args.workspace_bytes, &args.workspace));
    assert_ok(kiln_execute(plan, &args, NULL));
    assert_ok(kiln_synchronize(device, NULL));
    kiln_free(device, args.workspace);
    kiln_plan_destroy(plan);
}

/* Fills the first `count` f16 elements of a buffer with one value. */
static void fill(char *buffer, i64 count, float value) {
    u16 values[512];
    for (i64 i = 0; i < count; i++) values[i] = f16_from_f32(value);
    assert_ok(kiln_copy(device, buffer, values, (size_t)count * sizeof *values, NULL));
}

static float element(const char *buffer, i64 index) {
    u16 value;
    assert_ok(kiln_copy(device, &value, buffer + 2 * index, sizeof value, NULL));
    return f16_to_f32(value);
}

/* The second image of x and of y lies 2^31 elements after the first. What is between them is never touched. */
static void offsets_past_32_bits(void **state) {
    (void)state;
    enum { CHANNELS = 8, IMAGE = CHANNELS * 6 * 6, CENTRE = 2 * 6 + 2 };
    const i64 apart = (i64)1 << 31;
    char *images, *w;
    if (kiln_alloc(device, (size_t)(2 * (apart + 2 * (i64)IMAGE)), (void **)&images)) skip();
    assert_ok(kiln_alloc(device, 2 * (size_t)CHANNELS * 9, (void **)&w));
    char *data[] = {images, w, images + 2 * (i64)IMAGE};
    kiln_conv conv =
        conv_of(0, KILN_DENSE(KILN_F16, 2, CHANNELS, 6, 6), KILN_DENSE(KILN_F16, CHANNELS, 1, 3, 3), CHANNELS, 1);
    conv.x.stride[0] = conv.y.stride[0] = apart;
    for (int i = 0; i < 6; i++) {
        conv.op = KILN_CONV_FORWARD + (u32)i % 3;
        fill(data[0], IMAGE, 1), fill(data[0] + 2 * apart, IMAGE, 2);
        fill(data[2], IMAGE, 3), fill(data[2] + 2 * apart, IMAGE, 4);
        fill(w, (i64)CHANNELS * 9, 5);
        execute(&conv, i < 3 ? "conv.igemm" : "conv.depthwise", data);
        if (conv.op == KILN_CONV_FORWARD) assert_float_equal(element(data[2], apart + CENTRE), 9 * 2 * 5, 0);
        else if (conv.op == KILN_CONV_BACKWARD_DATA) assert_float_equal(element(data[0], apart + CENTRE), 9 * 4 * 5, 0);
        else assert_float_equal(element(w, 4), 36 * (1 * 3 + 2 * 4), 0);
    }
    kiln_free(device, images);
    kiln_free(device, w);
}

/* f32 products are made of several TF32 ones, which must not turn an infinity into NaN, nor lose a NaN. */
static void f32_keeps_infinity_and_nan(void **state) {
    (void)state;
    const float x[4] = {INFINITY, -INFINITY, NAN, 3}, w[1] = {2};
    float y[4];
    char *data[3];
    for (int i = 0; i < 3; i++) assert_ok(kiln_alloc(device, sizeof x, (void **)&data[i]));
    assert_ok(kiln_copy(device, data[0], x, sizeof x, NULL));
    assert_ok(kiln_copy(device, data[1], w, sizeof w, NULL));
    kiln_conv conv = conv_of(KILN_CONV_FORWARD, KILN_DENSE(KILN_F32, 1, 1, 4), KILN_DENSE(KILN_F32, 1, 1, 1), 1, 0);
    execute(&conv, "conv.igemm", data);
    assert_ok(kiln_copy(device, y, data[2], sizeof y, NULL));
    assert_true(y[0] == INFINITY && y[1] == -INFINITY && isnan(y[2]) && y[3] == 6);
    for (int i = 0; i < 3; i++) kiln_free(device, data[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tile_is_right),         cmocka_unit_test(hopper_tiles_are_right_over_many_jobs),
        cmocka_unit_test(long_sums_keep_their_bounds), cmocka_unit_test(long_depthwise_filters_go_in_parts),
        cmocka_unit_test(offsets_past_32_bits),        cmocka_unit_test(f32_keeps_infinity_and_nan),
    };
    return cmocka_run_group_tests(tests, open_gpu, close_gpu);
}
