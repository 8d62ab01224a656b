/* The CPU's convolution solvers, where small random problems do not reach: problems of many tiles and chunks, long
 * sums, and far offsets. Every candidate is tried, for each instruction set. */
#include "core/verify.h"
#include "ops/conv/conv.h"
#include "support/testing.h"

#include <assert.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MOST_CHOICES = 16, MOST_PLANS = ISA_COUNT * MOST_CHOICES };

static kiln_device *devices[ISA_COUNT];
static int device_count;

static int setup(void **state) {
    (void)state;
    for (int isa = 0; isa < ISA_COUNT; isa++) {
        if (kiln_device_open("cpu", &devices[device_count])) return 1;
        cpu_isa *best = &devices[device_count++]->cpu.isa;
        if ((int)*best == isa) break;
        *best = (cpu_isa)isa;
    }
    return 0;
}

static int teardown(void **state) {
    (void)state;
    for (int i = 0; i < device_count; i++) kiln_device_close(devices[i]);
    return 0;
}

typedef struct {
    u32 type;
    bool channels_last;
    i64 batch, groups, channels, filters; /* the last two are of a group */
    i64 size[3], taps[3], stride, dilation, pad;
} layer;

static kiln_conv describe(layer l, u32 op) {
    u32 axes = l.size[2] ? 3 : l.size[1] ? 2 : 1;
    kiln_conv c = {.size = sizeof c, .op = op, .groups = l.groups};
    c.x = kiln_dense(l.type, axes + 2, (i64[]){l.batch, l.groups * l.channels, l.size[0], l.size[1], l.size[2]});
    c.w = kiln_dense(l.type, axes + 2, (i64[]){l.groups * l.filters, l.channels, l.taps[0], l.taps[1], l.taps[2]});
    if (l.channels_last) c.x = kiln_channels_last(c.x), c.w = kiln_channels_last(c.w);
    for (u32 i = 0; i < axes; i++) c.stride[i] = l.stride, c.dilation[i] = l.dilation, c.pad[i] = l.pad;
    assert_ok(kiln_conv_output(&c, &c.y));
    return c;
}

typedef struct {
    kiln_plan *plans[MOST_PLANS];
    int count;
    size_t workspace_bytes; /* enough for any of them */
} plan_list;

/* Adds a plan for each candidate on each device. */
static void add_plans(plan_list *list, const kiln_conv *conv, int threads) {
    omp_set_num_threads(threads);
    for (int d = 0; d < device_count; d++) {
        kiln_choice choices[MOST_CHOICES];
        size_t count;
        assert_ok(kiln_find(devices[d], conv, NULL, choices, MOST_CHOICES, &count));
        for (size_t i = 0; i < count; i++) {
            kiln_plan_options options = {.size = sizeof options, .choice = choices[i].text};
            assert_ok(kiln_plan_create(devices[d], conv, &options, &list->plans[list->count++]));
            list->workspace_bytes = (size_t)max_of((i64)list->workspace_bytes, (i64)choices[i].workspace_bytes);
        }
    }
    assert(list->plans[0]);
}

static void destroy_plans(const plan_list *list) {
    for (int i = 0; i < list->count; i++) kiln_plan_destroy(list->plans[i]);
}

static void execute(const kiln_plan *plan, float *const data[3]) {
    size_t bytes = kiln_plan_workspace(plan);
    kiln_conv_args args = {sizeof args,  malloc(bytes + 1), bytes,         .x = data[0], .w = data[1],
                           .y = data[2], .dy = data[2],     .dx = data[0], .dw = data[1]};
    assert_ok(kiln_execute(plan, &args, NULL));
    free(args.workspace);
}

/* ---- Blocking ---- */

static const layer blocked[] = {
    {KILN_F32, true, 1, 1, 272, 80, {5, 6}, {3, 3}, 1, 1, 1},        /* chunks of channels, and two panels */
    {KILN_F16, false, 1, 1, 3, 5, {38, 70}, {34, 66}, 1, 1, 1},      /* chunks of taps */
    {KILN_F32, false, 2, 1, 4, 18, {6, 20, 24}, {3, 3, 3}, 2, 1, 1}, /* tiles on every axis, in phases */
    {KILN_F32, true, 1, 1, 20, 24, {24, 24}, {12, 12}, 12, 1, 0},    /* a phase for each tap */
    {KILN_BF16, true, 1, 1, 6, 16, {9000}, {3}, 1, 700, 700},        /* taps further apart than a tile */
    {KILN_F32, true, 9, 1, 32, 10, {5, 5}, {5, 5}, 1, 1, 0},         /* one position in y */
    {KILN_I8, true, 1, 1, 1100, 17, {4, 5}, {3, 3}, 1, 1, 1},        /* more terms than f32 sums exactly */
    {KILN_F32, true, 1, 40, 4, 8, {12, 20}, {3, 3}, 1, 1, 1},        /* slabs of small groups */
    {KILN_BF16, true, 1, 48, 2, 2, {10, 20}, {3, 3}, 2, 1, 1},       /* interleaved channels */
    {KILN_F32, true, 2, 83, 1, 1, {18, 45}, {3, 3}, 1, 1, 1},        /* depthwise, in place, with odd groups */
    {KILN_F16, false, 1, 19, 1, 1, {14, 16}, {31, 31}, 1, 1, 15},    /* a filter larger than the image */
    {KILN_F32, true, 1, 16, 1, 1, {6, 12, 64}, {2, 3, 11}, 2, 3, 4}, /* stride and dilation together */
    {KILN_F32, false, 1, 17, 1, 1, {5000}, {17}, 3, 1, 40},          /* a long row, with outputs of only padding */
    {KILN_F32, true, 2, 1, 40, 20, {17, 19}, {3, 3}, 1, 7, 7},       /* zones without some taps */
    {KILN_F32, false, 1, 1, 5, 18, {5, 9, 30}, {2, 3, 3}, 2, 8, 12}, /* zones without any */
    {KILN_F32, true, 2, 21, 1, 1, {7, 300}, {3, 3}, 2, 2, 5},        /* a window, with long rows and wide padding */
    {KILN_F32, true, 2, 256, 1, 1, {5, 9}, {2, 4}, 1, 2, 3},         /* a stream, for pixels that crowd the cache */
    /* For Winograd's method: */
    {KILN_F32, false, 2, 1, 35, 70, {22, 27}, {3, 3}, 1, 1, 1},      /* odd channels and filters, and cut tiles */
    {KILN_F32, true, 1, 2, 16, 19, {5, 14, 12}, {3, 3, 3}, 1, 1, 1}, /* groups, and a piece for each slice */
    {KILN_BF16, false, 1, 1, 17, 16, {30, 35}, {3, 3}, 1, 3, 2},     /* interleaved tiles */
    {KILN_F32, true, 2, 1, 24, 33, {29, 32}, {4, 4}, 2, 1, 1},       /* pieces one way and phases the other */
    {KILN_F32, false, 1, 1, 16, 16, {20, 23}, {5, 5}, 1, 1, 2},      /* tiles of two outputs */
    {KILN_F32, false, 2, 1, 16, 18, {23, 9}, {7, 1}, 1, 1, 2},       /* tiles along the height */
    {KILN_F32, true, 1, 1, 16, 16, {25, 4, 5}, {4, 1, 1}, 2, 1, 1},  /* and along the depth */
    {KILN_F32, false, 1, 1, 20, 16, {3000}, {11}, 1, 5, 25},         /* pieces of a long dilated filter */
    {KILN_F32, true, 1, 1, 16, 40, {2000}, {14}, 3, 2, 7},           /* stride and dilation together */
};

static void verify_all(const kiln_conv *conv, int threads, u64 seed) {
    plan_list list = {0};
    add_plans(&list, conv, threads);
    verifier v;
    assert_ok(verifier_open(&v, list.plans[0]->problem, list.workspace_bytes, seed));
    for (int i = 0; i < list.count; i++)
        if (verifier_check(&v, list.plans[i], &(kiln_report){0}))
            fail_msg("case %d, %s: %s", (int)seed, kiln_plan_describe(list.plans[i]), kiln_last_error());
    verifier_close(&v);
    destroy_plans(&list);
}

/* One thread gets the largest tiles, and many get narrow panels and split sums. */
static void every_blocking_meets_the_reference(void **state) {
    (void)state;
    static const int threads[] = {1, 3, 16};
    for (int i = 0; i < COUNT(blocked); i++) {
        for (int pass = 0; pass < (blocked[i].type == KILN_I8 ? 1 : 3); pass++) {
            kiln_conv conv = describe(blocked[i], KILN_CONV_FORWARD + pass);
            if (!pass && i % 2) conv.bias = KILN_DENSE(KILN_F32, conv.y.shape[1]), conv.residual = conv.y;
            verify_all(&conv, threads[(i + pass) % 3], 3 * (u64)i + pass);
        }
    }
}

/* ---- Long sums ---- */

/* Equal terms are the worst case, as their roundings all lean one way. Tensors that repeat a pixel need no memory.
 */
static void long_sums_keep_their_bound(void **state) {
    (void)state;
    static const layer layers[] = {{KILN_F32, true, 3, 1, 1, 2, {1000, 1000}, {1, 1}, 1, 1, 0},
                                   {KILN_F32, true, 1, 16, 1, 1, {700, 1000}, {1, 1}, 1, 1, 0},
                                   {KILN_F32, true, 1, 16, 1, 1, {3, 200002}, {3, 3}, 1, 1, 0},
                                   {KILN_F32, true, 1, 1, 16, 16, {402, 502}, {3, 3}, 1, 1, 0}};
    float x[16], dw[16 * 16 * 9], dy[16];
    for (int i = 0; i < 16; i++) x[i] = 0.1f, dy[i] = 0.7f;
    for (int i = 0; i < COUNT(layers); i++) {
        kiln_conv conv = describe(layers[i], KILN_CONV_BACKWARD_WEIGHTS);
        for (u32 axis = 0; axis < conv.x.rank; axis++) conv.x.stride[axis] = conv.y.stride[axis] = axis == 1;
        double want = (double)x[0] * dy[0] * (double)(conv.y.shape[0] * conv.y.shape[2] * conv.y.shape[3]);
        plan_list list = {0};
        add_plans(&list, &conv, 1);
        for (int j = 0; j < list.count; j++) {
            execute(list.plans[j], (float *[]){x, dw, dy});
            if (!(fabs(dw[1] / want - 1) < 1e-5))
                fail_msg("%s gave %.9g for %.9g", kiln_plan_describe(list.plans[j]), dw[1], want);
        }
        destroy_plans(&list);
    }
}

/* Winograd's tiles of many points are offered only for long rows and large images. */
static void each_form_of_tile_meets_the_reference(void **state) {
    (void)state;
    for (i64 taps = 2; taps <= 7; taps++) {
        for (u32 op = KILN_CONV_FORWARD; op <= KILN_CONV_BACKWARD_WEIGHTS; op++) {
            kiln_conv row = describe((layer){KILN_F32, taps % 2, 1, 1, 16, 16, {300}, {taps}, 1, 1, 1}, op);
            kiln_conv plane = describe((layer){KILN_F32, taps % 2, 1, 1, 16, 16, {18, 18}, {taps, taps}, 1, 1, 1}, op);
            kiln_plan_options options = {sizeof options, .choice = op == KILN_CONV_BACKWARD_WEIGHTS
                                                                       ? "conv.cpu_winograd_weights"
                                                                       : "conv.cpu_winograd"};
            for (int i = 0; i < device_count * (taps <= 5 ? 2 : 1); i++) {
                kiln_plan *plan;
                assert_ok(
                    kiln_plan_create(devices[i % device_count], i < device_count ? &row : &plane, &options, &plan));
                assert_ok(kiln_verify(plan, 0, NULL));
                kiln_plan_destroy(plan);
            }
        }
    }
}

/* ---- Packed weights ---- */

/* A program may pack once and then plan for any size of input, so the direct and the Winograd solver share a form. */
static void one_snapshot_serves_every_solver(void **state) {
    (void)state;
    static const layer layers[] = {{KILN_F32, false, 1, 1, 20, 70, {12, 13}, {3, 3}, 1, 1, 1},
                                   {KILN_F32, true, 1, 1, 18, 17, {200}, {6}, 2, 1, 1}};
    static const char *const solver_names[] = {"conv.cpu_data", "conv.cpu_winograd"};
    for (int i = 0; i < 4 * device_count; i++) {
        kiln_conv conv = describe(layers[i % 2], i / 2 % 2 ? KILN_CONV_BACKWARD_DATA : KILN_CONV_FORWARD);
        kiln_plan *plans[2];
        for (int j = 0; j < 2; j++) {
            kiln_plan_options options = {sizeof options, .flags = KILN_PACKED_WEIGHTS, .choice = solver_names[j]};
            assert_ok(kiln_plan_create(devices[i / 4], &conv, &options, &plans[j]));
            assert_ok(kiln_verify(plans[j], 0, NULL));
        }
        size_t bytes = kiln_plan_workspace(plans[1]);
        float *x = calloc(1, kiln_tensor_bytes(&conv.x)), *y = calloc(1, kiln_tensor_bytes(&conv.y));
        float *w = calloc(1, kiln_tensor_bytes(&conv.w));
        kiln_packed *packed;
        assert_ok(kiln_pack_weights(plans[0], w, &packed, NULL));
        kiln_conv_args args = {sizeof args, malloc(bytes), bytes, .x = x, .y = y, .packed_w = packed, .dy = y, .dx = x};
        assert_ok(kiln_execute(plans[1], &args, NULL));
        kiln_packed_destroy(packed);
        free(args.workspace), free(x), free(y), free(w);
        plans_destroy(plans, 2);
    }
}

/* ---- Far offsets ---- */

/* Small whole numbers, whose sums are exact in any order. Only the pages that hold elements are ever touched. */
static float *map_filled(const kiln_tensor *t) {
    float *data =
        mmap(NULL, kiln_tensor_bytes(t), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(data != MAP_FAILED);
    madvise(data, kiln_tensor_bytes(t), MADV_NOHUGEPAGE);
    for (i64 i = 0; i < tensor_elements(t); i++) data[tensor_offset(t, i)] = (float)(mix_bits(i) % 7) - 3;
    return data;
}

static void assert_same_when_stretched(kiln_conv dense, int axis) {
    kiln_conv far = dense;
    kiln_tensor *near_forms[] = {&dense.x, &dense.w, &dense.y}, *far_forms[] = {&far.x, &far.w, &far.y};
    float *want[3], *got[3];
    for (int i = 0; i < 3; i++) {
        far_forms[i]->stride[axis] = (1LL << 32) / max_of(far_forms[i]->shape[axis] - 1, 1) + 1;
        want[i] = map_filled(near_forms[i]), got[i] = map_filled(far_forms[i]);
    }
    kiln_plan *reference;
    assert_ok(kiln_plan_create(devices[0], &dense,
                               &(kiln_plan_options){sizeof(kiln_plan_options), .choice = "reference"}, &reference));
    execute(reference, want);
    kiln_plan_destroy(reference);

    plan_list list = {0};
    add_plans(&list, &far, 2);
    int out = as_conv(list.plans[0]->problem)->output;
    for (int j = 0; j < list.count; j++) {
        execute(list.plans[j], got);
        for (i64 i = 0; i < tensor_elements(far_forms[out]); i++) {
            float *element = got[out] + tensor_offset(far_forms[out], i);
            if (*element != want[out][tensor_offset(near_forms[out], i)])
                fail_msg("axis %d, %s: element %d is wrong", axis, kiln_plan_describe(list.plans[j]), (int)i);
            *element = NAN;
        }
    }
    destroy_plans(&list);
    for (int i = 0; i < 3; i++)
        munmap(want[i], kiln_tensor_bytes(near_forms[i])), munmap(got[i], kiln_tensor_bytes(far_forms[i]));
}

static void offsets_may_pass_32_bits(void **state) {
    (void)state;
    static const layer layers[] = {{KILN_F32, true, 2, 1, 3, 16, {4, 5}, {3, 3}, 2, 1, 1},
                                   {KILN_F32, true, 2, 17, 1, 1, {4, 5}, {3, 3}, 1, 1, 1}};
    for (int i = 0; i < COUNT(layers); i++)
        for (u32 op = KILN_CONV_FORWARD; op <= KILN_CONV_BACKWARD_WEIGHTS; op++)
            for (int axis = 0; axis < 4; axis++) assert_same_when_stretched(describe(layers[i], op), axis);
}

static void channels_past_31_bits_are_planned_without_winograd(void **state) {
    (void)state;
    for (int i = 0; i < 6; i++) {
        i64 many = ((i64)1 << 31) + 64, channels = i % 2 ? many : 16, filters = i % 2 ? 16 : many;
        kiln_conv conv = {.size = sizeof conv,
                          .op = KILN_CONV_FORWARD + (u32)i / 2,
                          .x = KILN_DENSE(KILN_F32, 1, channels, 64),
                          .w = KILN_DENSE(KILN_F32, filters, channels, 3)};
        assert_ok(kiln_conv_output(&conv, &conv.y));
        kiln_choice choices[MOST_CHOICES];
        size_t count;
        assert_ok(kiln_find(devices[0], &conv, NULL, choices, MOST_CHOICES, &count));
        for (size_t c = 0; c < count; c++) assert_null(strstr(choices[c].text, "winograd"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_blocking_meets_the_reference),
                                       cmocka_unit_test(long_sums_keep_their_bound),
                                       cmocka_unit_test(each_form_of_tile_meets_the_reference),
                                       cmocka_unit_test(one_snapshot_serves_every_solver),
                                       cmocka_unit_test(offsets_may_pass_32_bits),
                                       cmocka_unit_test(channels_past_31_bits_are_planned_without_winograd)};
    return cmocka_run_group_tests(tests, setup, teardown);
}
