/* MIOPEN_ENABLE_LOGGING_CMD: the lines are MIOpen's, and `kiln driver` makes the same problems of them. */
#include "layer.h"

#include <stdio.h>

static void restart_with(const char *logging) {
    setenv("MIOPEN_ENABLE_LOGGING_CMD", logging, 1);
    assert_success(miopenDestroy(handle));
    assert_success(miopenCreate(&handle));
    unsetenv("MIOPEN_ENABLE_LOGGING_CMD");
}

static const char *log_of_run(layer l, miopenProblemDirection_t pass) {
    capture_stderr();
    miopenStatus_t status = layer_run(l, pass, 0, &ONE, &ZERO, 0);
    const char *printed = captured_stderr();
    assert_success(status);
    return printed;
}

static void finding_and_running_print_miopens_lines(void **state) {
    (void)state;
#define ARGUMENTS                                                                                                      \
    "] ./bin/MIOpenDriver conv -n 2 -c 8 -H 9 -W 12 -k 24 -y 3 -x 2 -p 1 -q 2 -u 2 -v 1 -l 1 -j 2 -m conv -g 1"
    layer l = make_layer(USUAL);
    restart_with("off");
    assert_string_equal(log_of_run(l, miopenProblemDirectionForward), "");
    restart_with("Enabled");
    assert_string_equal(log_of_run(l, miopenProblemDirectionBackwardWeights),
                        "MIOpen(HIP): Command [LogCmdConvolution" ARGUMENTS " -F 4 -t 1\n");
    assert_success(miopenSetConvolutionFindMode(l.conv, miopenConvolutionFindModeFast));
    capture_stderr();
    layer_find(l, miopenProblemDirectionBackward, 1, &(int){0}, &(miopenConvAlgoPerf_t){0}, 0, false);
    assert_string_equal(captured_stderr(), "MIOpen(HIP): Command [LogCmdFindConvolution" ARGUMENTS " -F 2 -t 1\n");
    free_layer(l);
}

/* `printed` has KILN_LOG's line for the plan, and then the command. */
static void assert_replays(const char *printed) {
    char problem[512], command[1024], replayed[4096] = {0};
    const char *plan = strstr(printed, "planned ");
    const char *planned = plan ? strstr(plan, " for ") : NULL, *line = strstr(printed, "MIOpenDriver");
    if (!planned || !line) {
        fail_msg("no plan or no command in \"%s\"", printed);
        return;
    }
    const char *flags = strstr(planned, " flags="), *end = strchr(planned, '\n');
    snprintf(problem, sizeof problem, "%.*s\n", (int)((flags && flags < end ? flags : end) - planned), planned);
    snprintf(command, sizeof command,
             "exec 2>&1; \"$(dirname \"$(readlink /proc/$PPID/exe)\")/kiln\" driver -d cpu %.*s %s",
             (int)strcspn(line, "\n"), line, strstr(line, "Driver conv") ? "-S 0" : "");
    FILE *pipe = popen(command, "r");
    assert_true(fread(replayed, 1, sizeof replayed - 1, pipe) > 0);
    if (pclose(pipe) || !strstr(replayed, problem))
        fail_msg("`%s` should plan%sbut gave:\n%s", command, problem, replayed);
}

static void the_driver_plans_what_was_logged(void **state) {
    (void)state;
    static const geometry geometries[] = {
        {1, 2, 4, 6, 2, {9}, {3}, {1}, {2}, .type = miopenHalf, .place = {LAST, FIRST, LAST}},
        {2, 1, 1, 4, 1, {5, 1}, {1, 1}, .type = miopenBFloat16, .place = {LAST, LAST, LAST}},
        {2, 2, 4, 6, 2, {3, 4}, {3, 2}, {1, 0}, {2, 3}, {1, 2}, {1, 2}, true, miopenFloat},
        {2, 2, 3, 2, 1, {2, 6}, {5, 3}, .type = miopenFloat},
        {3, 2, 2, 3, 1, {3, 4, 5}, {2, 3, 1}, {0, 1, 2}, {1, 2, 3}, .type = miopenFloat, .place = {LAST, LAST, FIRST}},
    };
    restart_with("1");
    setenv("KILN_LOG", "1", 1);
    for (int i = 0; i < LENGTH(geometries); i++) {
        layer l = make_layer(geometries[i]);
        assert_replays(log_of_run(l, i % 3));
        free_layer(l);
    }
    unsetenv("KILN_LOG");
}

static void pooling_that_rounds_up_is_logged_with_its_output(void **state) {
    (void)state;
    array x = ARRAY(miopenFloat, LAST, 0, 2, 3, 6, 4), y = ARRAY(miopenFloat, FIRST, 0, 2, 3, 3, 1);
    miopenPoolingDescriptor_t p;
    assert_success(miopenCreatePoolingDescriptor(&p));
    assert_success(miopenSet2dPoolingDescriptor(p, miopenPoolingAverage, 3, 5, 0, 0, 2, 1));
    restart_with("1");
    setenv("KILN_LOG", "1", 1);
    capture_stderr();
    miopenPoolingForward(handle, p, &ONE, BOTH(x), &ZERO, BOTH(y), false, NULL, 0);
    assert_replays(captured_stderr());
    unsetenv("KILN_LOG");
    assert_success(miopenDestroyPoolingDescriptor(p));
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(pooling_that_rounds_up_is_logged_with_its_output),
                                       TEST(finding_and_running_print_miopens_lines),
                                       TEST(the_driver_plans_what_was_logged)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
