/* The `kiln` command, as a user runs it. */
#include "support/scratch.h"
#include "support/testing.h"

#include <stdio.h>

static void help_and_version_succeed(void **state) {
    (void)state;
    assert_shell("kiln --version", 0, "kiln " KILN_VERSION "\n");
    assert_shell("kiln --help", 0, "selftest");
    assert_shell("kiln info --help", 0, "Usage: kiln info");
    assert_shell("kiln demo --help", 0, "--device=NAME");
    assert_shell("kiln selftest --help", 0, "--seed=NUMBER");
}

static void bad_usage_is_explained(void **state) {
    (void)state;
    assert_shell("kiln", 2, "Usage: kiln");
    assert_shell("kiln bake", 2, "there is no command \"bake\"");
    assert_shell("kiln --bake", 2, "--bake");
    assert_shell("kiln info now", 2, "kiln info --help");
    assert_shell("kiln demo --device", 2, "--device");
    assert_shell("kiln demo --device abacus", 2, "\"abacus\" names no device");
    assert_shell("kiln demo --device cuda:999", 1, "driver");
    assert_shell("kiln selftest --family fft", 2, "there is no family \"fft\"");
    assert_shell("kiln selftest --problems 0", 2, "--problems is \"0\"");
    assert_shell("kiln selftest --problems 3x", 2, "--problems is \"3x\"");
    assert_shell("kiln selftest --seed -1", 2, "--seed is \"-1\"");
    assert_shell("kiln selftest --seed 18446744073709551616", 2, "--seed");
}

static void info_shows_devices_or_why_they_are_not_usable(void **state) {
    (void)state;
    assert_shell("KILN_CACHE_DIR=/somewhere kiln info", 0, "cache       /somewhere\n");
    assert_shell("KILN_ISA=portable kiln info", 0, "ISA       portable\n");
    assert_shell("CUDA_VISIBLE_DEVICES= KILN_DEVICE= kiln info", 0, "cuda:0      not usable: the NVIDIA driver");
    assert_shell("KILN_DEVICE=abacus kiln info", 1, "default     not usable: KILN_DEVICE");
    assert_shell("kiln info >/dev/full", 1, "could not write");
}

static void the_self_test_passes_and_sums_up(void **state) {
    (void)state;
    const shell_result *r = shell("kiln selftest --family activation --problems 2 --seed 5 --verbose");
    assert_int_equal(r->status, 0);
    assert_true(strstr(r->output, "seed 6") && strstr(r->output, "of the bound") && strstr(r->output, ", 0 failed"));
    assert_null(strpbrk(r->output, "\r\033"));
}

static void a_failure_comes_with_the_command_that_repeats_it(void **state) {
    (void)state;
    assert_shell("faulty_kiln selftest --device cpu --problems 2 >all", 1, "");
    assert_shell("grep mock.picky_cpu all", 0, "no problem reached it");
    assert_shell("grep 'to repeat' all | tail -n 1", 0,
                 "kiln selftest --device cpu --family conv --problems 1 --seed 1");
    assert_shell("$(sed -n 's/.*to repeat: /faulty_/p' all | tail -n 1) >again", 1, "");
    assert_shell("for f in all again; do grep -A 1 FAILED $f | tail -n 2 >$f.last; done; cmp *.last && cat all.last", 0,
                 "FAILED  faulty");
}

static void the_demo_runs_every_row(void **state) {
    (void)state;
    const shell_result *r = shell("kiln demo");
    if (r->status) fail_msg("%s", r->output);
    static const char *const words[] = {"conv backward weights", "int8", "TFLOP/s", "GB/s", ", 0 failed"};
    for (int i = 0; i < COUNT(words); i++) assert_non_null(strstr(r->output, words[i]));
    assert_null(strpbrk(r->output, "\r\033"));
    assert_shell("faulty_kiln demo --device cpu", 1, "FAILED: conv: no solver on cpu");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(help_and_version_succeed),
        scratch_test(bad_usage_is_explained),
        scratch_test(info_shows_devices_or_why_they_are_not_usable),
        scratch_test(the_self_test_passes_and_sums_up),
        scratch_test(a_failure_comes_with_the_command_that_repeats_it),
        scratch_test(the_demo_runs_every_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
