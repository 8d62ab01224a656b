/* Ways of calling a convolution on the best device: packed weights, in place, and from many threads. */
#include "core/tensor.h"
#include "support/mock.h"
#include "support/rig.h"
#include "support/testing.h"

#include <omp.h>
#include <pthread.h>
#include <stdlib.h>

static kiln_device *device, *cpu;

static int setup(void **state) {
    (void)state;
    return kiln_device_open(NULL, &device) || kiln_device_open("cpu", &cpu);
}

static int teardown(void **state) {
    (void)state;
    kiln_device_close(device), kiln_device_close(cpu);
    return 0;
}

static kiln_conv fused_layer(i64 groups) {
    kiln_conv conv = {.size = sizeof conv,
                      .op = KILN_CONV_FORWARD,
                      .x = kiln_channels_last(KILN_DENSE(KILN_F32, 2, 24, 13, 13)),
                      .w = kiln_channels_last(KILN_DENSE(KILN_F32, 24, 24 / groups, 3, 3)),
                      .pad = {1, 1},
                      .groups = groups,
                      .bias = KILN_DENSE(KILN_F32, 24),
                      .function = {KILN_RELU}};
    assert_ok(kiln_conv_output(&conv, &conv.y));
    conv.residual = conv.y;
    return conv;
}

static void assert_runs_like_the_reference(const rig *r) {
    rig reference = rig_open(cpu, r->conv, 0, "reference");
    float *got = rig_run(r), *want = rig_run(&reference);
    assert_close_f32(&r->conv.y, got, want);
    free(got), free(want);
    rig_close(&reference);
}

static void zero_weights(const rig *r) {
    size_t bytes = kiln_tensor_bytes(&r->conv.w);
    void *zeros = calloc(1, bytes);
    assert_ok(kiln_copy(r->device, r->buffers[1], zeros, bytes, NULL));
    free(zeros);
}

static void assert_packing_is_a_snapshot(kiln_device *on, kiln_conv conv, const char *choice) {
    rig r = rig_open(on, conv, KILN_PACKED_WEIGHTS | KILN_UNALIGNED, choice);
    kiln_packed *packed;
    assert_ok(kiln_pack_weights(r.plan, r.args.w, &packed, NULL));
    zero_weights(&r);
    r.args.w = NULL, r.args.packed_w = packed;
    assert_runs_like_the_reference(&r);
    rig_close(&r);
    kiln_packed_destroy(packed);
}

static void packed_weights_are_a_snapshot(void **state) {
    (void)state;
    kiln_conv flipped = fused_layer(1);
    flipped.w.stride[2] *= -1;
    assert_packing_is_a_snapshot(device, fused_layer(1), NULL);
    assert_packing_is_a_snapshot(device, fused_layer(24), NULL);
    assert_packing_is_a_snapshot(device, flipped, NULL);
    assert_packing_is_a_snapshot(cpu, flipped, "reference");
}

static void plain_weights_are_read_afresh(void **state) {
    (void)state;
    kiln_conv conv = small_conv(KILN_CONV_FORWARD);
    rig r = rig_open(device, conv, 0, NULL);
    assert_runs_like_the_reference(&r);
    zero_weights(&r);
    float *y = rig_run(&r);
    for (i64 i = 0; i < tensor_elements(&conv.y); i++) assert_true(y[i] == 0);
    free(y);
    rig_close(&r);
}

/* Each of these reads the same weights in another way, so it must refuse the pack or get it right. */
static void weights_packed_for_one_problem_never_mislead_another(void **state) {
    (void)state;
    kiln_conv plain = fused_layer(1), others[] = {plain, plain, plain, plain};
    others[0].transposed = 1;
    others[1].groups = 2, others[1].x = kiln_channels_last(KILN_DENSE(KILN_F32, 2, 48, 13, 13));
    others[2].stride[0] = others[2].stride[1] = 2;
    others[3].x = KILN_DENSE(KILN_F32, 1, 24, 5, 40);
    rig first = rig_open(device, plain, KILN_PACKED_WEIGHTS, NULL);
    kiln_packed *packed;
    assert_ok(kiln_pack_weights(first.plan, first.args.w, &packed, NULL));
    for (kiln_conv *conv = others; conv < others + COUNT(others); conv++) {
        assert_ok(kiln_conv_output(conv, &conv->y));
        conv->residual = conv->y;
        rig r = rig_open(device, *conv, KILN_PACKED_WEIGHTS, NULL);
        r.args.packed_w = packed;
        if (kiln_execute(r.plan, &r.args, NULL)) assert_non_null(strstr(kiln_last_error(), "pack again"));
        else assert_runs_like_the_reference(&r);
        rig_close(&r);
    }
    kiln_packed_destroy(packed);
    rig_close(&first);
}

static void y_may_be_the_residual(void **state) {
    (void)state;
    const kiln_conv layers[] = {fused_layer(1), fused_layer(24)};
    for (int i = 0; i < COUNT(layers); i++) {
        rig r = rig_open(device, layers[i], 0, NULL);
        r.args.y = (void *)r.args.residual;
        assert_runs_like_the_reference(&r);
        rig_close(&r);
    }
}

typedef struct {
    rig rig;
    int threads;
    kiln_status status;
} caller;

static void *call_repeatedly(void *context) {
    caller *c = context;
    omp_set_num_threads(c->threads);
    for (int i = 0; i < 5 && !c->status; i++) c->status = kiln_execute(c->rig.plan, &c->rig.args, NULL);
    return NULL;
}

static void threads_share_a_plan_and_get_the_same_bits(void **state) {
    (void)state;
    enum { CALLERS = 4 };
    rig owner = rig_open(device, fused_layer(1), 0, NULL), own[CALLERS];
    caller callers[CALLERS];
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        own[i] = rig_open(device, owner.conv, 0, NULL);
        callers[i] = (caller){own[i], .threads = i + 1};
        callers[i].rig.plan = owner.plan;
    }
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, call_repeatedly, &callers[i]), 0);
    void *want = rig_run(&owner);
    for (int i = 0; i < CALLERS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(callers[i].status, KILN_OK);
        void *got = rig_fetch_y(&own[i]);
        assert_memory_equal(got, want, kiln_tensor_bytes(&owner.conv.y));
        free(got);
        rig_close(&own[i]);
    }
    free(want);
    rig_close(&owner);
}

static void *fail_once(void *context) {
    kiln_synchronize(NULL, NULL);
    return context;
}

static void each_thread_has_its_own_last_error(void **state) {
    (void)state;
    pthread_t other;
    kiln_device_open("abacus", &(kiln_device *){0});
    assert_int_equal(pthread_create(&other, NULL, fail_once, NULL), 0);
    pthread_join(other, NULL);
    assert_non_null(strstr(kiln_last_error(), "abacus"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packed_weights_are_a_snapshot),
        cmocka_unit_test(plain_weights_are_read_afresh),
        cmocka_unit_test(weights_packed_for_one_problem_never_mislead_another),
        cmocka_unit_test(y_may_be_the_residual),
        cmocka_unit_test(threads_share_a_plan_and_get_the_same_bits),
        cmocka_unit_test(each_thread_has_its_own_last_error),
    };
    return cmocka_run_group_tests(tests, setup, teardown);
}
