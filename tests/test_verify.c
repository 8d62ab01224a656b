/* kiln_verify and kiln_selftest catch each kind of wrong solver. */
#include "support/mock.h"
#include "support/testing.h"

const family *const families[] = {&conv_family, NULL};
const solver *const solvers[] = {&mock_faulty, &mock_picky_cpu, &mock_gemm, NULL};

static kiln_status verify_on(kiln_conv conv, const char *choice, u64 seed, kiln_report *report) {
    kiln_device *cpu;
    kiln_plan *plan;
    assert_ok(kiln_device_open("cpu", &cpu));
    assert_ok(kiln_plan_create(cpu, &conv, &(kiln_plan_options){sizeof(kiln_plan_options), .choice = choice}, &plan));
    kiln_status status = kiln_verify(plan, seed, report);
    kiln_plan_destroy(plan);
    kiln_device_close(cpu);
    return status;
}

static void a_right_solver_passes_and_gets_a_report(void **state) {
    (void)state;
    for (u64 seed = 0; seed < 8; seed++) {
        kiln_report report = {.size = sizeof report};
        assert_ok(verify_on(small_conv(KILN_CONV_FORWARD), "faulty fault=none", seed, &report));
        assert_true(report.error > 0 && report.error < 1e-7 && report.bound == 1e-5 && report.seconds > 0);
        assert_true(report.flops == 2 * 288 * 27 && report.bytes == 4 * (216 + 108 + 288));
    }
}

static void each_fault_is_caught_and_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"faulty fault=element", "y at offset 144 is"},
        {"faulty fault=drift", "y has a relative error of 3e-05, and its bound is 1e-05"},
        {"faulty fault=unwritten", "y at offset 287 is"},
        {"faulty fault=before", "byte -1 from the start of y was written"},
        {"faulty fault=after", "byte 1152 from the start of y was written"},
        {"faulty fault=input", "byte 0 from the start of x was written"},
        {"faulty fault=workspace", "from the start of the workspace was written"},
        {"faulty fault=bits", "y has other bits on a second run"},
        {"faulty fault=stale", "nan, but should be"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        for (u64 seed = 0; seed < 4; seed++)
            assert_refused(verify_on(small_conv(KILN_CONV_FORWARD), cases[i][0], seed, NULL), KILN_WRONG_RESULT,
                           cases[i][1]);
}

static void a_write_between_elements_is_caught(void **state) {
    (void)state;
    kiln_conv conv = small_conv(KILN_CONV_FORWARD);
    for (u32 i = 0; i < conv.y.rank; i++) conv.y.stride[i] *= 2;
    assert_ok(verify_on(conv, "faulty fault=none", 0, NULL));
    assert_refused(verify_on(conv, "faulty fault=gap", 0, NULL), KILN_WRONG_RESULT, "byte 4 from the start of y");
}

static void one_wrong_element_is_caught_where_the_whole_error_is_small(void **state) {
    (void)state;
    kiln_conv conv = small_conv(KILN_CONV_FORWARD);
    conv.x.shape[0] = conv.y.shape[0] = 400;
    assert_refused(verify_on(conv, "faulty fault=element", 1, NULL), KILN_WRONG_RESULT, "y at offset 28800 is");
}

typedef struct {
    int checks, failures;
    const char *unreached;
    double progress;
} tally;

static void count(const kiln_selftest_event *e, void *context) {
    tally *t = context;
    assert_string_equal(e->family, "conv");
    assert_true(e->progress >= t->progress);
    t->progress = e->progress;
    if (!e->problem) t->unreached = e->choice;
    t->checks += e->problem != NULL;
    t->failures += e->failure != NULL;
}

static void the_self_test_goes_on_after_a_failure_and_names_what_it_missed(void **state) {
    (void)state;
    kiln_device *cpu;
    assert_ok(kiln_device_open("cpu", &cpu));
    tally t = {0};
    kiln_selftest_options options = {sizeof options, .problems = 1, .seed = 1, .observe = count, .context = &t};
    assert_refused(kiln_selftest(cpu, &options), KILN_WRONG_RESULT, "seed 1");
    assert_int_equal(t.checks, 11);
    assert_in_range(t.failures, 5, 10);
    assert_string_equal(t.unreached, "mock.picky_cpu");
    assert_true(t.progress == 1);

    t = (tally){0}, options.candidates = 1;
    assert_ok(kiln_selftest(cpu, &options));
    assert_int_equal(t.checks, 1);
    options.family = "fft";
    assert_refused(kiln_selftest(cpu, &options), KILN_BAD_ARGUMENT, "no family \"fft\"; the families are: conv");
    kiln_device_close(cpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_right_solver_passes_and_gets_a_report),
        cmocka_unit_test(each_fault_is_caught_and_named),
        cmocka_unit_test(a_write_between_elements_is_caught),
        cmocka_unit_test(one_wrong_element_is_caught_where_the_whole_error_is_small),
        cmocka_unit_test(the_self_test_goes_on_after_a_failure_and_names_what_it_missed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
