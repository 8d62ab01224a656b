/* What kiln_execute checks before it runs anything, on the mock GPU, where every run is counted. */
#include "support/mock.h"
#include "support/rig.h"
#include "support/testing.h"

#include <stdlib.h>

const family *const families[] = {&conv_family, NULL};
const solver *const solvers[] = {&mock_gemm, NULL};

static rig r;

static int setup(void **state) {
    (void)state;
    r = rig_open(mock_open(), small_conv(KILN_CONV_FORWARD), 0, "mock.gemm tile=b");
    return 0;
}

static int teardown(void **state) {
    (void)state;
    rig_close(&r);
    kiln_device_close(r.device);
    return 0;
}

static void replan(kiln_conv conv, u64 flags) {
    rig_close(&r);
    r = rig_open(r.device, conv, flags, "mock.gemm tile=b");
}

static kiln_status execute(void) { return kiln_execute(r.plan, &r.args, NULL); }

static void the_workspace_must_be_whole_but_may_start_anywhere(void **state) {
    (void)state;
    kiln_conv_args good = r.args;
    r.args.workspace_bytes--;
    assert_refused(execute(), KILN_BAD_ARGUMENT, "the workspace has 1151 bytes, but the plan needs 1152");
    r.args = good, r.args.workspace = NULL;
    assert_refused(execute(), KILN_BAD_ARGUMENT, "the workspace is NULL, but the plan needs 1152");
    r.args = good, r.args.x = (char *)good.workspace + 16;
    assert_refused(execute(), KILN_BAD_ARGUMENT, "overlaps the workspace");
    assert_int_equal(mock.runs, 0);

    r.args = good, r.args.workspace = (char *)good.workspace + 1;
    char *beyond = (char *)r.args.workspace + good.workspace_bytes;
    *beyond = 1;
    assert_ok(execute());
    assert_int_equal(*beyond, 1);
}

static void a_gpu_wants_aligned_memory_that_it_can_reach(void **state) {
    (void)state;
    mock.unreachable = r.args.w;
    assert_refused(execute(), KILN_BAD_ARGUMENT, "is not memory that mock:0 can reach");
    mock.unreachable = NULL;
    r.args.y = (float *)r.args.y + 1;
    assert_refused(execute(), KILN_BAD_ARGUMENT, "not aligned to 16 bytes; plan with KILN_UNALIGNED");
    assert_int_equal(mock.runs, 0);
    replan(r.conv, KILN_UNALIGNED);
    r.args.y = (float *)r.args.y + 1;
    assert_ok(execute());
}

static kiln_status execute_in_one_buffer(i64 x_at, i64 y_at) {
    static float buffer[2048];
    r.args.x = buffer + x_at, r.args.y = buffer + y_at;
    return execute();
}

static void tensors_may_touch_but_not_overlap(void **state) {
    (void)state;
    replan(r.conv, KILN_UNALIGNED); /* x has 216 elements and y 288 */
    assert_ok(execute_in_one_buffer(0, 216));
    assert_ok(execute_in_one_buffer(288, 0));
    assert_refused(execute_in_one_buffer(0, 215), KILN_BAD_ARGUMENT, "overlaps x");
    assert_refused(execute_in_one_buffer(287, 0), KILN_BAD_ARGUMENT, "overlaps x");
    assert_refused(execute_in_one_buffer(10, 0), KILN_BAD_ARGUMENT, "overlaps x");
}

static void tensors_with_gaps_may_interleave(void **state) {
    (void)state;
    kiln_conv conv = r.conv;
    conv.x.stride[0] = conv.y.stride[0] = 7 * 36; /* channels 0 to 2 and 3 to 6 of one tensor */
    replan(conv, KILN_UNALIGNED);
    assert_ok(execute_in_one_buffer(0, 3 * 36));
    assert_refused(execute_in_one_buffer(0, 0), KILN_BAD_ARGUMENT, "overlaps x");
}

static void a_tensor_with_gaps_may_not_start_or_end_in_one_without(void **state) {
    (void)state;
    kiln_conv conv = r.conv;
    conv.x.stride[0] = 1000;
    replan(conv, KILN_UNALIGNED);
    assert_ok(execute_in_one_buffer(0, 108));
    assert_refused(execute_in_one_buffer(50, 0), KILN_BAD_ARGUMENT, "overlaps x");
    assert_refused(execute_in_one_buffer(0, 1050), KILN_BAD_ARGUMENT, "overlaps x");
}

/* Its span is as long as its count of elements, as if it had no gaps. */
static void an_output_may_lie_in_the_gap_of_a_repeated_input(void **state) {
    (void)state;
    kiln_conv conv = {.size = sizeof conv,
                      .op = KILN_CONV_FORWARD,
                      .x = {KILN_F32, 3, {2, 50, 1}, {99, 0, 1}},
                      .w = KILN_DENSE(KILN_F32, 1, 50, 1),
                      .y = KILN_DENSE(KILN_F32, 2, 1, 1)};
    replan(conv, KILN_UNALIGNED);
    assert_ok(execute_in_one_buffer(0, 10));
}

static void packed_weights_must_be_in_the_form_that_the_plan_reads(void **state) {
    (void)state;
    replan(r.conv, KILN_PACKED_WEIGHTS);
    kiln_packed *packed;
    assert_ok(kiln_pack_weights(r.plan, r.args.w, &packed, NULL));
    kiln_conv bigger_batch = r.conv, other_strides = r.conv;
    bigger_batch.x.shape[0] = bigger_batch.y.shape[0] = 3;
    other_strides.w = kiln_channels_last(r.conv.w);
    const struct {
        kiln_conv conv;
        const char *choice, *refusal;
    } cases[] = {{bigger_batch, "mock.gemm tile=c", NULL},
                 {r.conv, "mock.gemm tile=d", "in the form \"rows\", but this plan reads \"columns\""},
                 {r.conv, "mock.gemm tile=a", "this plan reads \"plain\""},
                 {other_strides, "mock.gemm tile=b", "or have other strides"}};
    for (int i = 0; i < COUNT(cases); i++) {
        rig other = rig_open(r.device, cases[i].conv, KILN_PACKED_WEIGHTS, cases[i].choice);
        other.args.packed_w = packed;
        if (cases[i].refusal)
            assert_refused(kiln_execute(other.plan, &other.args, NULL), KILN_BAD_ARGUMENT, cases[i].refusal);
        else assert_ok(kiln_execute(other.plan, &other.args, NULL));
        rig_close(&other);
    }
    assert_int_equal(mock.packs, 1);
    assert_int_equal(mock.runs, 1);
    kiln_packed_destroy(packed);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_workspace_must_be_whole_but_may_start_anywhere),
        TEST(a_gpu_wants_aligned_memory_that_it_can_reach),
        TEST(tensors_may_touch_but_not_overlap),
        TEST(tensors_with_gaps_may_interleave),
        TEST(a_tensor_with_gaps_may_not_start_or_end_in_one_without),
        TEST(an_output_may_lie_in_the_gap_of_a_repeated_input),
        TEST(packed_weights_must_be_in_the_form_that_the_plan_reads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
