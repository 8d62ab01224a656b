/* The GPU's solvers for narrow groups and few outputs, on a real GPU or else the simulated one. */
#include "core/number.h"
#include "support/gpu.h"
#include "support/testing.h"

#include <kiln/verify.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
    const char *choice; /* the words that its text starts with */
    u32 op;
    bool last;
    i64 batch, channels, filters, groups, depth, height, width, taps, stride;
} layer;

static kiln_conv conv_of(const layer *l, kiln_type type) {
    i64 x[5] = {l->batch, l->channels}, w[5] = {l->filters, l->channels / l->groups};
    i64 sizes[3] = {l->depth, l->height, l->width};
    kiln_conv conv = {.size = sizeof conv, .op = l->op, .groups = l->groups};
    u32 rank = 2;
    for (int a = 0; a < 3; a++) {
        if (!sizes[a]) continue;
        conv.pad[rank - 2] = l->taps / 2, conv.stride[rank - 2] = l->stride;
        x[rank] = sizes[a], w[rank++] = l->taps;
    }
    conv.x = kiln_dense(type, rank, x), conv.w = kiln_dense(type, rank, w);
    if (l->last) conv.x = kiln_channels_last(conv.x), conv.w = kiln_channels_last(conv.w);
    assert_ok(kiln_conv_output(&conv, &conv.y));
    return conv;
}

static kiln_plan *plan_of(const kiln_conv *conv, const char *words) {
    kiln_choice choices[256];
    size_t count, i = 0;
    kiln_plan *plan;
    assert_ok(kiln_find(device, conv, NULL, choices, COUNT(choices), &count));
    while (i < count && strncmp(choices[i].text, words, strlen(words)) != 0) i++;
    if (i == count) fail_msg("\"%s\" is not on offer", words);
    kiln_plan_options options = {.size = sizeof options, .choice = choices[i].text};
    assert_ok(kiln_plan_create(device, conv, &options, &plan));
    return plan;
}

enum { FORWARD = KILN_CONV_FORWARD, DATA = KILN_CONV_BACKWARD_DATA, WEIGHTS = KILN_CONV_BACKWARD_WEIGHTS };

/* Random problems have few groups and fit one tile. These take several tiles and slabs, with remainders. */
static void layers_of_several_tiles_are_right(void **state) {
    (void)state;
    if (device->gpu.matrix_unit != MATRIX_MMA) skip();
    static const layer layers[] = {
        {"conv.halo banded", DATA, false, 2, 6, 6, 6, 0, 44, 72, 3, 2},
        {"conv.halo banded", FORWARD, true, 2, 24, 24, 24, 0, 17, 19, 13, 1},
        {"conv.halo banded", WEIGHTS, false, 3, 5, 5, 5, 0, 0, 700, 31, 1},
        {"conv.halo rows", FORWARD, true, 2, 72, 72, 18, 0, 17, 35, 3, 1},
        {"conv.halo rows", WEIGHTS, false, 2, 40, 40, 5, 0, 23, 38, 3, 2},
        {"conv.halo rows", DATA, true, 1, 3, 64, 1, 0, 38, 140, 7, 2},
        {"conv.halo rows", WEIGHTS, true, 1, 32, 16, 1, 5, 9, 21, 3, 1},
        {"conv.walk", DATA, true, 2, 40, 40, 40, 0, 45, 23, 3, 2},
        {"conv.walk", WEIGHTS, true, 3, 136, 136, 136, 0, 25, 15, 5, 1},
    };
    for (int i = 0; i < COUNT(layers); i++) {
        kiln_conv conv = conv_of(&layers[i], i % 2 ? KILN_BF16 : KILN_F16);
        kiln_plan *plan = plan_of(&conv, layers[i].choice);
        if (kiln_verify(plan, (u64)i, NULL)) fail_msg("%s: %s", kiln_plan_describe(plan), kiln_last_error());
        kiln_plan_destroy(plan);
    }
}

static void *device_ones(i64 count, i64 infinite) {
    u16 *values = malloc((size_t)count * sizeof *values);
    void *memory;
    assert_non_null(values);
    for (i64 i = 0; i < count; i++) values[i] = f16_from_f32(i == infinite ? INFINITY : 1);
    assert_ok(kiln_alloc(device, (size_t)count * sizeof *values, &memory));
    assert_ok(kiln_copy(device, memory, values, (size_t)count * sizeof *values, NULL));
    assert_ok(kiln_synchronize(device, NULL));
    free(values);
    return memory;
}

/* The products are filled up with zeros, between a band's ends and between groups. */
static void an_infinity_reaches_only_its_own_outputs(void **state) {
    (void)state;
    if (device->gpu.matrix_unit != MATRIX_MMA) skip();
    enum { CHANNELS = 8, SIDE = 12, SIZE = CHANNELS * SIDE * SIDE, CHANNEL = 5, ROW = 4, COLUMN = 7 };
    for (i64 group = 1; group <= 2; group++) {
        layer l = {NULL, FORWARD, false, 1, CHANNELS, CHANNELS, CHANNELS / group, 0, SIDE, SIDE, 3, 1};
        kiln_conv conv = conv_of(&l, KILN_F16);
        kiln_plan *plan = plan_of(&conv, group == 1 ? "conv.halo banded" : "conv.halo rows");
        void *x = device_ones(SIZE, (CHANNEL * SIDE + ROW) * SIDE + COLUMN), *y = device_ones(SIZE, -1);
        void *w = device_ones(CHANNELS * group * 9, -1);
        u16 got[SIZE];
        assert_ok(kiln_execute(plan, &(kiln_conv_args){.size = sizeof(kiln_conv_args), .x = x, .w = w, .y = y}, NULL));
        assert_ok(kiln_copy(device, got, y, sizeof got, NULL));
        assert_ok(kiln_synchronize(device, NULL));
        for (int i = 0; i < SIZE; i++) {
            int column = i % SIDE, row = i / SIDE % SIDE, channel = i / SIDE / SIDE;
            bool meets = channel / group == CHANNEL / group && abs(row - ROW) <= 1 && abs(column - COLUMN) <= 1;
            i64 terms = group * (row % (SIDE - 1) ? 3 : 2) * (column % (SIDE - 1) ? 3 : 2);
            assert_int_equal(got[i], f16_from_f32(meets ? INFINITY : (float)terms));
        }
        kiln_free(device, x), kiln_free(device, w), kiln_free(device, y);
        kiln_plan_destroy(plan);
    }
}

/* Each piece adds 2^-11 or less to the 1 in dw, which f16 would lose if the pieces were rounded one by one. */
static void pieces_of_a_batch_are_blended_and_rounded_once(void **state) {
    (void)state;
    enum { BATCH = 5, CHANNELS = 16, IMAGE = 16 * CHANNELS, STRIDE = 700000000 };
    layer l = {NULL, WEIGHTS, true, BATCH, CHANNELS, CHANNELS, CHANNELS, 0, 4, 4, 1, 1};
    kiln_conv conv = conv_of(&l, KILN_F16);
    conv.x.stride[0] = STRIDE;
    kiln_plan *plan = plan_of(&conv, "conv.pieces images=2 conv.walk");
    float alpha = 0x1p-16f, beta = 1;
    void *x, *dy = device_ones(BATCH * IMAGE, -1), *dw = device_ones(CHANNELS, -1);
    kiln_conv_args args = {sizeof args, .workspace_bytes = kiln_plan_workspace(plan), .alpha = &alpha, .beta = &beta};
    assert_ok(kiln_alloc(device, args.workspace_bytes, &args.workspace));
    assert_ok(kiln_alloc(device, kiln_tensor_bytes(&conv.x), &x));
    for (i64 i = 0; i < BATCH; i++) assert_ok(kiln_copy(device, (u16 *)x + i * STRIDE, dy, IMAGE * sizeof(u16), NULL));
    args.x = x, args.dy = dy, args.dw = dw;
    u16 got[CHANNELS];
    assert_ok(kiln_execute(plan, &args, NULL));
    assert_ok(kiln_copy(device, got, dw, sizeof got, NULL));
    assert_ok(kiln_synchronize(device, NULL));
    for (int i = 0; i < CHANNELS; i++) assert_int_equal(got[i], f16_from_f32(1 + BATCH * 16 * alpha));
    kiln_free(device, x), kiln_free(device, dy), kiln_free(device, dw), kiln_free(device, args.workspace);
    kiln_plan_destroy(plan);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(layers_of_several_tiles_are_right),
                                       cmocka_unit_test(an_infinity_reaches_only_its_own_outputs),
                                       cmocka_unit_test(pieces_of_a_batch_are_blended_and_rounded_once)};
    return cmocka_run_group_tests(tests, open_gpu, close_gpu);
}
