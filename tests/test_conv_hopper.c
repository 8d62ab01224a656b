/* Each way in which conv.hopper can cut a layer, against the reference. Without a Hopper GPU, only the ways are
 * checked. */
#include "core/verify.h"
#include "ops/conv/hopper.h"
#include "support/sizes.h"
#include "support/testing.h"

#include <stdlib.h>

typedef struct {
    const char *way; /* words that some choice must have */
    u32 pass;
    bool channels_last;
    i64 x[5], filters, taps, stride, pad, dilation, groups;
} layer;

static const layer layers[] = {
    {"taps=3", 0, true, {9, 136, 65, 67}, 136, 3, 1, 1},
    {"rows split=1 boxed", 0, true, {9, 72, 65, 67}, 248, 1, 1, 0},
    {"columns split=1 boxed", 1, true, {30, 56, 65, 67}, 72, 1, 1, 0},
    {"taps=3 share=columns", 1, true, {9, 56, 65, 67}, 48, 3, 1, 1},
    {"taps=3 channels=64 share=rows", 2, true, {9, 136, 33, 35}, 136, 3, 1, 1},
    {"share=steps", 2, true, {9, 64, 65, 67}, 40, 3, 1, 1},
    {"taps=1 share", 0, true, {3, 72, 1301}, 200, 3, 3, 1},
    {"taps=7", 0, true, {3, 64, 30001}, 64, 7, 1, 9, 3},
    {"taps=4 channels=64", 2, true, {4, 128, 16001}, 128, 7, 1, 9, 3},
    {"taps=2", 1, true, {8, 128, 57, 55}, 72, 3, 2, 1},
    {"taps=1", 1, true, {8, 128, 31, 30}, 72, 1, 2, 0},
    {"box=", 0, true, {5, 64, 33, 33}, 128, 3, 1, 12, 12},
    {"box=", 1, true, {2, 96, 6, 30, 52}, 96, 3, 1, 0},
    {"box=", 2, true, {4, 96, 28, 28}, 192, 3, 1, 1, 1, 2},
    {"box=", 1, true, {4, 96, 28, 28}, 160, 3, 1, 1, 1, 2},
    {"split=1", 0, false, {7, 264, 28, 28}, 64, 1, 1, 0},
    {"split=1", 1, false, {7, 264, 28, 28}, 72, 1, 1, 0},
    {"box=1x1x1x64", 2, false, {7, 264, 28, 28}, 136, 1, 1, 0},
    {"stage=x,w", 0, false, {9, 136, 14, 14}, 264, 3, 1, 1},
    {"stage=y,x", 2, false, {9, 136, 7, 7}, 264, 3, 1, 1},
    {"restage", 1, false, {4, 72, 28, 28}, 64, 3, 2, 1},
    {"fold", 0, false, {5, 3, 97, 101}, 64, 7, 2, 3},
    {"fold", 2, true, {5, 3, 9, 47, 51}, 64, 5, 2, 2},
    {"fold", 1, true, {2, 128, 63, 65}, 3, 3, 1, 1},
    {"fold", 0, false, {5, 72, 29, 30}, 136, 1, 2, 0},
};

static kiln_conv conv_of(const layer *l, kiln_type type) {
    u32 rank = l->x[4] ? 5 : l->x[3] ? 4 : 3;
    i64 groups = max_of(l->groups, 1);
    kiln_conv conv = {.size = sizeof conv,
                      .op = KILN_CONV_FORWARD + l->pass,
                      .x = kiln_dense(type, rank, l->x),
                      .w = kiln_dense(type, rank, (i64[]){l->filters, l->x[1] / groups, l->taps, l->taps, l->taps}),
                      .groups = groups};
    for (u32 i = 0; i + 2 < rank; i++) conv.stride[i] = l->stride, conv.pad[i] = l->pad, conv.dilation[i] = l->dilation;
    if (l->channels_last) conv.x = kiln_channels_last(conv.x), conv.w = kiln_channels_last(conv.w);
    assert_ok(kiln_conv_output(&conv, &conv.y));
    return conv;
}

/* The seeds give a plain call, and one that blends with the old output. */
static void verify_all(const problem *p, kiln_plan *const *plans, int count) {
    static const u64 seeds[] = {0, 2};
    i64 workspace = 0;
    for (int i = 0; i < count; i++) workspace = max_of(workspace, (i64)kiln_plan_workspace(plans[i]));
    for (int blends = 0; blends < 2; blends++) {
        verifier v;
        assert_ok(verifier_open(&v, p, (size_t)workspace, seeds[blends]));
        assert_int_equal(v.trial.call.beta != 0, blends);
        for (int i = 0; i < count; i++)
            if (verifier_check(&v, plans[i], &(kiln_report){0}))
                fail_msg("%s: %s", kiln_plan_describe(plans[i]), kiln_last_error());
        verifier_close(&v);
    }
}

static void check_choices(kiln_device *device, bool runs, const kiln_conv *conv, const char *way) {
    problem *p;
    candidate_list list;
    kiln_plan *plans[2 * MOST_KEPT];
    assert_ok(problem_create(device, conv, &(kiln_plan_options){0}, &p));
    assert_ok(candidates_propose(p, "conv.hopper", &list));
    int found = 0;
    for (int i = 0; i < list.count; i++) found += strstr(list.items[i].choice.text, way) != NULL;
    if (!found) fail_msg("no choice has \"%s\"; the first is %s", way, list.items[0].choice.text);
    assert_ok(plans_build(p, list.items, list.count, plans));
    if (runs) verify_all(p, plans, list.count);
    plans_destroy(plans, list.count);
    free(list.items);
    free(p);
}

/* True if the device can run what it plans. */
static bool open_hopper(kiln_device **device) {
    if (!kiln_device_open("cuda", device) && (*device)->gpu.capability == 90) return true;
    kiln_device_close(*device);
    if (counting_device_open("sm:90", device)) skip();
    return false;
}

static void every_way_is_right(void **state) {
    (void)state;
    kiln_device *device = NULL;
    bool runs = open_hopper(&device);
    for (const layer *l = layers; l < layers + COUNT(layers); l++) {
        kiln_conv conv = conv_of(l, KILN_F16);
        check_choices(device, runs, &conv, l->way);
    }
    kiln_device_close(device);
}

static void the_whole_epilogue_is_right(void **state) {
    (void)state;
    kiln_device *device = NULL;
    bool runs = open_hopper(&device);
    for (int last = 0; last < 2; last++) {
        kiln_conv conv = conv_of(&(layer){"", 0, last, {9, 72, 45, 46}, 136, 3, 1, 1}, KILN_BF16);
        conv.bias = KILN_DENSE(KILN_BF16, 136), conv.residual = conv.y, conv.function.mode = KILN_RELU;
        check_choices(device, runs, &conv, "split=1");
    }
    kiln_device_close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_way_is_right),
                                       cmocka_unit_test(the_whole_epilogue_is_right)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
