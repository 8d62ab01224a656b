/* Finding, choosing, limiting and measuring, with solvers whose times are scripted: see mock_gemm. */
#include "support/mock.h"
#include "support/rig.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <stdlib.h>

const family *const families[] = {&conv_family, NULL};
const solver *const solvers[] = {&mock_picky, &mock_gemm, &mock_picky_cpu, NULL};

static kiln_device *device;
static kiln_conv conv;
static kiln_choice choices[8];

static int setup(void **state) {
    int failed = scratch_setup(state);
    device = mock_open();
    conv = small_conv(KILN_CONV_FORWARD);
    return failed;
}

static int teardown(void **state) {
    kiln_device_close(device);
    return scratch_teardown(state);
}

#define OPTIONS(...) (&(kiln_plan_options){sizeof(kiln_plan_options), __VA_ARGS__})

/* The tiles that kiln_find lists, as "abc". */
static const char *found(const kiln_plan_options *options, size_t capacity) {
    static char tiles[COUNT(choices) + 1];
    size_t count;
    assert_ok(kiln_find(device, &conv, options, choices, capacity, &count));
    for (size_t i = 0; i < count; i++) tiles[i] = choices[i].text[strlen(choices[i].text) - 1];
    tiles[count] = 0;
    return tiles;
}

static char planned(const kiln_plan_options *options) {
    kiln_plan *plan;
    assert_ok(kiln_plan_create(device, &conv, options, &plan));
    char tile = kiln_plan_describe(plan)[strlen("mock.gemm tile=")];
    kiln_plan_destroy(plan);
    return tile;
}

static kiln_status refusal(const kiln_plan_options *options) {
    kiln_plan *plan = (kiln_plan *)&plan;
    kiln_status status = kiln_plan_create(device, &conv, options, &plan);
    assert_null(plan);
    return status;
}

static void without_a_compiler_only_compiled_candidates_count(void **state) {
    (void)state;
    assert_string_equal(found(OPTIONS(.effort = KILN_SHORTLIST), 8), "abc");
    device->gpu.can_compile = false;
    mock.uncompiled = "ab";
    assert_string_equal(found(NULL, 8), "cd");
    assert_int_equal(planned(OPTIONS(.effort = KILN_MEASURE)), 'c');
    mock.uncompiled = "abcd";
    assert_refused(refusal(NULL), KILN_COMPILE_FAILED, "mock syntax error");
}

static void estimating_ranks_without_building_or_running(void **state) {
    (void)state;
    assert_string_equal(found(NULL, 2), "ab");
    assert_string_equal(found(NULL, 8), "abcd");
    assert_string_equal(choices[0].text, "mock.gemm tile=a");
    assert_int_equal(mock.builds, 0);
    assert_int_equal(planned(NULL), 'a');
    assert_int_equal(mock.builds, 1);
    assert_int_equal(mock.runs, 0);
    assert_int_equal(scratch_glob("*", NULL), 0);
}

static void a_choice_names_a_candidate_or_a_solver(void **state) {
    (void)state;
    assert_int_equal(planned(OPTIONS(.choice = "mock.gemm tile=d")), 'd');
    assert_string_equal(found(OPTIONS(.choice = "mock.gemm"), 8), "abcd");
    assert_refused(refusal(OPTIONS(.choice = "mock.gemm tile")), KILN_UNSUPPORTED,
                   "\"mock.gemm tile\" is not on offer");
    assert_refused(refusal(OPTIONS(.choice = "mock.picky")), KILN_UNSUPPORTED, "mock.picky: wants a full moon");
    assert_refused(refusal(OPTIONS(.choice = "reference")), KILN_UNSUPPORTED, "not on mock:0");
}

static void a_choice_from_another_version_gets_a_stand_in(void **state) {
    (void)state;
    assert_string_equal(found(OPTIONS(.choice = "mock.gemm tile=z"), 8), "abcd");
    assert_int_equal(planned(OPTIONS(.choice = "mock.picky moon=new")), 'a');
    assert_int_equal(planned(OPTIONS(.flags = KILN_LIMIT_WORKSPACE, .choice = "mock.gemm tile=z")), 'c');
    assert_refused(refusal(OPTIONS(.choice = "mock.gem tile=a")), KILN_UNSUPPORTED, "is not on offer");
}

static void the_reference_is_never_a_fallback(void **state) {
    (void)state;
    kiln_device_close(device);
    assert_ok(kiln_device_open("cpu", &device));
    assert_refused(refusal(NULL), KILN_UNSUPPORTED, "no solver on cpu takes this problem; mock.picky_cpu: wants");
    conv.x.type = conv.w.type = conv.y.type = KILN_F64;
    assert_refused(refusal(NULL), KILN_UNSUPPORTED, "x is f64");
    found(OPTIONS(.choice = "reference"), 8);
    assert_string_equal(choices[0].text, "reference");
}

static void a_workspace_limit_is_honoured_to_the_byte(void **state) {
    (void)state;
    found(NULL, 1);
    u64 needed = choices[0].workspace_bytes;
    assert_int_equal(planned(OPTIONS(.flags = KILN_LIMIT_WORKSPACE, .workspace_limit = needed)), 'a');
    assert_int_equal(planned(OPTIONS(.flags = KILN_LIMIT_WORKSPACE, .workspace_limit = needed - 1)), 'b');
    assert_string_equal(found(OPTIONS(.flags = KILN_LIMIT_WORKSPACE), 8), "cd");
    assert_refused(refusal(OPTIONS(.flags = KILN_LIMIT_WORKSPACE, .workspace_limit = 9, .choice = "mock.gemm tile=a")),
                   KILN_UNSUPPORTED, "needs 4224 bytes of workspace, and the limit is 9");
}

static void a_workspace_must_fit_beside_the_tensors(void **state) {
    (void)state;
    found(NULL, 1);
    u64 tensors = kiln_tensor_bytes(&conv.x) + kiln_tensor_bytes(&conv.w) + kiln_tensor_bytes(&conv.y);
    device->memory_bytes = tensors + choices[0].workspace_bytes;
    assert_string_equal(found(NULL, 8), "abcd");
    device->memory_bytes--;
    assert_string_equal(found(NULL, 8), "bcd");
    assert_int_equal(planned(OPTIONS(.choice = "mock.gemm tile=a")), 'a');
    device->memory_bytes = tensors;
    assert_int_equal(planned(NULL), 'c');
    device->memory_bytes--;
    assert_string_equal(found(NULL, 8), "abcd");
}

static void measuring_reorders_and_skips_the_implausible(void **state) {
    (void)state;
    assert_string_equal(found(OPTIONS(.effort = KILN_MEASURE), 8), "bca");
    assert_int_equal(mock.builds, 3);
    for (int i = 0; i < 3; i++) assert_float_equal(choices[i].seconds, 1e-3 * (i + 1), 1e-9);
}

static void a_plan_measures_once_and_find_every_time(void **state) {
    (void)state;
    assert_int_equal(planned(OPTIONS(.effort = KILN_MEASURE)), 'b');
    int runs = mock.runs;
    assert_int_equal(planned(OPTIONS(.effort = KILN_MEASURE)), 'b');
    assert_string_equal(found(NULL, 8), "bacd");
    assert_true(choices[0].seconds <= choices[1].seconds);
    assert_int_equal(mock.runs, runs);
    found(OPTIONS(.effort = KILN_MEASURE), 8);
    assert_int_equal(mock.runs, 2 * runs);
}

static void measuring_among_a_choice_records_nothing(void **state) {
    (void)state;
    assert_int_equal(planned(OPTIONS(.effort = KILN_MEASURE, .choice = "mock.gemm")), 'b');
    assert_int_equal(planned(NULL), 'a');
}

static void a_failed_build_gives_its_sentence(void **state) {
    (void)state;
    mock.compile_fails = true;
    assert_refused(refusal(NULL), KILN_COMPILE_FAILED, "mock syntax error");
    assert_refused(refusal(OPTIONS(.effort = KILN_MEASURE)), KILN_COMPILE_FAILED, "mock syntax error");
    assert_int_equal(device->references, 1);
}

static void an_empty_problem_runs_no_solver(void **state) {
    (void)state;
    conv.x.shape[0] = conv.y.shape[0] = 0;
    rig r = rig_open(device, conv, 0, NULL);
    assert_null(r.args.y);
    assert_ok(kiln_execute(r.plan, &r.args, NULL));
    found(OPTIONS(.effort = KILN_MEASURE), 8);
    assert_int_equal(mock.builds + mock.runs, 0);
    rig_close(&r);
}

static void a_plan_outlives_its_device_handle(void **state) {
    (void)state;
    kiln_plan *plan;
    assert_ok(kiln_plan_create(device, &conv, NULL, &plan));
    kiln_device_close(device);
    device = NULL;
    assert_ok(kiln_verify(plan, 0, NULL));
    kiln_plan_destroy(plan);
}

static void bad_options_and_null_are_refused(void **state) {
    (void)state;
    size_t count;
    kiln_plan *plan;
    assert_refused(refusal(OPTIONS(.effort = 3)), KILN_BAD_ARGUMENT, "effort 3");
    assert_refused(refusal(OPTIONS(.flags = (u64)1 << 40)), KILN_UNSUPPORTED, "0x10000000000");
    assert_refused(refusal(OPTIONS(.workspace_limit = 5)), KILN_BAD_ARGUMENT, "lack KILN_LIMIT_WORKSPACE");
    assert_refused(kiln_plan_create(NULL, &conv, NULL, &plan), KILN_BAD_ARGUMENT, "the device is NULL");
    assert_refused(kiln_plan_create(device, NULL, NULL, &plan), KILN_BAD_ARGUMENT, "the problem is NULL");
    assert_refused(kiln_plan_create(device, &conv, NULL, NULL), KILN_BAD_ARGUMENT, "NULL");
    assert_refused(kiln_find(device, &conv, NULL, choices, 0, &count), KILN_BAD_ARGUMENT, "capacity is 0");
    assert_refused(kiln_find(device, &conv, NULL, NULL, 1, &count), KILN_BAD_ARGUMENT, "choices is NULL");
    conv.op = 0;
    assert_refused(refusal(NULL), KILN_BAD_ARGUMENT, "op is 0x0");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(estimating_ranks_without_building_or_running),
        TEST(without_a_compiler_only_compiled_candidates_count),
        TEST(a_choice_names_a_candidate_or_a_solver),
        TEST(a_choice_from_another_version_gets_a_stand_in),
        TEST(the_reference_is_never_a_fallback),
        TEST(a_workspace_limit_is_honoured_to_the_byte),
        TEST(a_workspace_must_fit_beside_the_tensors),
        TEST(measuring_reorders_and_skips_the_implausible),
        TEST(a_plan_measures_once_and_find_every_time),
        TEST(measuring_among_a_choice_records_nothing),
        TEST(a_failed_build_gives_its_sentence),
        TEST(an_empty_problem_runs_no_solver),
        TEST(a_plan_outlives_its_device_handle),
        TEST(bad_options_and_null_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
