/* Tuning records. The estimate picks tile a, and data/tuning-v1.txt records that measuring picked b. */
#include "support/mock.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

const family *const families[] = {&conv_family, NULL};
const solver *const solvers[] = {&mock_gemm, NULL};

/* The sample and its name are as version 1 wrote them, and users have such files: never change either. */
static const char SAMPLE[] = TESTS_DIR "/data/tuning-v1.txt", NAME[] = "tuning/c55ed76ebe3071e1f69650636f9f7df9";

/* On a device that is opened afresh, as another process would. */
static kiln_choice best_for(kiln_conv conv, kiln_effort effort, u64 flags) {
    kiln_device *device = mock_open();
    kiln_plan_options options = {sizeof options, effort, flags};
    kiln_choice best;
    assert_ok(kiln_find(device, &conv, &options, &best, 1, &(size_t){0}));
    kiln_device_close(device);
    return best;
}

static char tile_of(kiln_choice c) { return c.text[strlen(c.text) - 1]; }
static char best_tile(kiln_effort effort) { return tile_of(best_for(small_conv(KILN_CONV_FORWARD), effort, 0)); }

static void install(const char *contents, size_t length) {
    mkdir(scratch_path("tuning").chars, 0700);
    file_write(scratch_path("%s", NAME).chars, contents, length);
}

/* Installs the sample with each `from` replaced, and gives the tile that is then chosen. */
static char tile_with(const char *from, const char *to) {
    text sample = file_read(SAMPLE), edited = {0};
    const char *rest = sample.chars;
    assert_non_null(strstr(rest, from));
    for (const char *at; (at = strstr(rest, from)); rest = at + strlen(from))
        text_printf(&edited, "%.*s%s", (int)(at - rest), rest, to);
    text_printf(&edited, "%s", rest);
    install(edited.chars, edited.length);
    text_free(&sample), text_free(&edited);
    return best_tile(KILN_ESTIMATE);
}

static void a_measurement_is_written_and_read_back(void **state) {
    (void)state;
    assert_int_equal(best_tile(KILN_ESTIMATE), 'a');
    assert_int_equal(best_tile(KILN_MEASURE), 'b');
    assert_int_equal(best_tile(KILN_ESTIMATE), 'b');
    assert_int_equal(scratch_glob("*/*", NULL), 1);
    text written = file_read(scratch_path("%s", NAME).chars), sample = file_read(SAMPLE);
    assert_string_equal(written.chars, sample.chars);
    text_free(&written), text_free(&sample);
}

static void the_version_1_sample_opens(void **state) {
    (void)state;
    assert_int_equal(tile_with("nanoseconds 1000000", "nanoseconds 1000000"), 'b');
    assert_float_equal(best_for(small_conv(KILN_CONV_FORWARD), KILN_ESTIMATE, 0).seconds, 1e-3, 1e-9);
}

static void what_editors_add_means_nothing(void **state) {
    (void)state;
    assert_int_equal(tile_with("\n", "\r\n"), 'b');
    assert_int_equal(tile_with("\n", " \t\n\n  "), 'b');
    assert_int_equal(tile_with("choice ", "# a remark\nnewer field\nchoice \t "), 'b');
    assert_int_equal(tile_with("kiln-tuning", "\xef\xbb\xbfkiln-tuning"), 'b');
    assert_int_equal(tile_with("\nnanoseconds 1000000\n", ""), 'b');
    assert_int_equal(tile_with("1000000", "-99999999999999999999999"), 'b');
    assert_int_equal(tile_with("tile=b", "tile=d"), 'd');
}

static void stale_records_are_passed_over_and_replaced(void **state) {
    (void)state;
    assert_int_equal(tile_with("kiln-tuning 1", "kiln-tuning 2"), 'a');
    assert_int_equal(tile_with("Mock GPU", "Other GPU"), 'a');
    assert_int_equal(tile_with("groups=1", "groups=2"), 'a');
    assert_int_equal(tile_with("tile=b", "tile=z"), 'a');
    assert_int_equal(best_tile(KILN_MEASURE), 'b');
    assert_int_equal(best_tile(KILN_ESTIMATE), 'b');
}

static void damaged_records_are_passed_over(void **state) {
    (void)state;
    text sample = file_read(SAMPLE);
    size_t needed = (size_t)(strstr(sample.chars, "\nnanoseconds") - sample.chars);
    for (size_t length = 0; length < sample.length; length++) {
        install(sample.chars, length);
        assert_int_equal(best_tile(KILN_ESTIMATE), length < needed ? 'a' : 'b');
    }
    for (size_t at = 0; at < needed; at++) {
        sample.chars[at] = (char)~sample.chars[at];
        install(sample.chars, sample.length);
        assert_int_equal(best_tile(KILN_ESTIMATE), 'a');
        sample.chars[at] = (char)~sample.chars[at];
    }
    text_printf(&sample, "%*s", 1 << 20, "");
    install(sample.chars, sample.length);
    assert_int_equal(best_tile(KILN_ESTIMATE), 'a');
    text_free(&sample);
}

static void a_record_serves_only_its_own_problem(void **state) {
    (void)state;
    best_tile(KILN_MEASURE);
    kiln_conv same = small_conv(KILN_CONV_FORWARD), strided = same, fused = same;
    same.groups = same.stride[0] = 1;
    strided.x = kiln_channels_last(strided.x);
    fused.function.mode = KILN_RELU;
    assert_int_equal(tile_of(best_for(same, KILN_ESTIMATE, 0)), 'b');
    assert_int_equal(tile_of(best_for(same, KILN_ESTIMATE, KILN_ALLOW_TF32)), 'a');
    assert_int_equal(tile_of(best_for(strided, KILN_ESTIMATE, 0)), 'a');
    assert_int_equal(tile_of(best_for(fused, KILN_ESTIMATE, 0)), 'a');
    assert_int_equal(tile_of(best_for(small_conv(KILN_CONV_BACKWARD_DATA), KILN_ESTIMATE, 0)), 'a');
}

/* Files stand in the way, since permissions do not stop a privileged user. */
static void an_unwritable_folder_fails_no_call(void **state) {
    (void)state;
    mkdir(scratch_path("tuning").chars, 0700);
    mkdir(scratch_path("%s", NAME).chars, 0700);
    assert_int_equal(best_tile(KILN_MEASURE), 'b');
    assert_int_equal(best_tile(KILN_ESTIMATE), 'a');
    assert_int_equal(scratch_glob("tuning/draft*", NULL), 0);

    file_write(scratch_path("file").chars, "", 0);
    setenv("KILN_CACHE_DIR", scratch_path("file/cache").chars, 1);
    assert_int_equal(best_tile(KILN_MEASURE), 'b');
    assert_int_equal(best_tile(KILN_ESTIMATE), 'a');
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_measurement_is_written_and_read_back), scratch_test(the_version_1_sample_opens),
        scratch_test(what_editors_add_means_nothing),         scratch_test(stale_records_are_passed_over_and_replaced),
        scratch_test(damaged_records_are_passed_over),        scratch_test(a_record_serves_only_its_own_problem),
        scratch_test(an_unwritable_folder_fails_no_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
