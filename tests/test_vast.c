/* Planning at sizes that no memory holds: each is refused with a sentence, or has candidates whose numbers are sound.
 */
#include "support/hollow.h"
#include "support/notation.h"
#include "support/testing.h"

#include <stdlib.h>

enum { LEAST_POWER = 20, MOST_POWER = 46, MOST_CHOICES = 64 };

/* Those whose passes all take the same description. */
static u32 passes_of(const problem_line *line) {
    return !strncmp(line->rest, "conv.", 5) ? 3 : !strncmp(line->rest, "rnn.", 4) ? 4 : 1;
}

/* False if it is refused. */
static bool check_size(kiln_device *device, const problem_line *line, u32 pass, int power) {
    description d = line_describe(line, device->kind == DEVICE_GPU ? KILN_F16 : KILN_F32, (i64)1 << power);
    ((u32 *)d.bytes)[1] += pass;
    kiln_choice choices[MOST_CHOICES];
    size_t count;
    kiln_status status = kiln_find(device, &d, NULL, choices, MOST_CHOICES, &count);
    if (status == KILN_BAD_ARGUMENT || status == KILN_UNSUPPORTED) return false;
    assert_ok(status);
    for (const kiln_choice *c = choices; c < choices + count; c++)
        if (!(c->seconds > 0) || c->workspace_bytes >> 62 || strstr(c->text, "=-") || strstr(c->text, "x-"))
            fail_msg("%s, pass %u, at 2^%d: %s, in %g s", line->name, pass, power, c->text, c->seconds);
    return true;
}

static void check_lines(kiln_device *device) {
    int count;
    problem_line *lines = lines_read("vast.txt", &count);
    for (const problem_line *line = lines; line < lines + count; line++) {
        for (u32 pass = 0; pass < passes_of(line); pass++) {
            if (!check_size(device, line, pass, LEAST_POWER)) fail_msg("%s: %s", line->name, kiln_last_error());
            for (int power = LEAST_POWER + 1; power <= MOST_POWER; power++) check_size(device, line, pass, power);
        }
    }
    free(lines);
    kiln_device_close(device);
}

/* Narrow vectors take fewer channels, which leaves more of the limit to the other sizes. */
static void cpus_plan_or_refuse(void **state) {
    (void)state;
    static const char *const isas[] = {"portable", "amx"};
    for (int i = 0; i < COUNT(isas); i++) {
        kiln_device *device;
        setenv("KILN_ISA", isas[i], 1);
        assert_ok(kiln_device_open("cpu", &device));
        check_lines(device);
    }
}

static void a_gpu_plans_or_refuses(void **state) {
    (void)state;
    kiln_device *device = hollow_gpu_open();
    if (!device) skip();
    else check_lines(device);
}

/* Read a feature at a time, each row would use a quarter of what memory delivers. */
static void a_large_batch_norm_spreads_its_short_rows(void **state) {
    (void)state;
    kiln_device *device = hollow_gpu_open();
    if (!device) skip();
    problem_line line = {"short", "batch_norm.0 x=[N,4096,4] y=x parameters=f32[1,4096,1]"};
    description d = line_describe(&line, KILN_F32, 1 << 17);
    kiln_choice best;
    size_t count;
    assert_ok(kiln_find(device, &d, NULL, &best, 1, &count));
    if (!strstr(best.text, "spread")) fail_msg("the estimate chose %s", best.text);
    kiln_device_close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(cpus_plan_or_refuse), cmocka_unit_test(a_gpu_plans_or_refuses),
                                       cmocka_unit_test(a_large_batch_norm_spreads_its_short_rows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
