/* sweep DEVICE FAMILY PROBLEMS [SEED [CANDIDATES]]: the self-test, printing each failure (each check with KILN_LOG).
 * FAMILY may be "all". The numbers are those of kiln_selftest_options, with the same meaning for 0. */
#include "support/devices.h"

#include <inttypes.h>
#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SKIPPED = 77 }; /* the exit status when the device is not there */

typedef struct {
    int passed, failed;
} score;

static void observe(const kiln_selftest_event *e, void *context) {
    score *s = context;
    const char *trouble = e->problem ? e->failure : "no problem reached this solver";
    ++*(trouble ? &s->failed : &s->passed);
    if (trouble)
        printf("FAILED seed %" PRIu64 ", %s: %s\n    %s\n", e->seed, e->choice, trouble, e->problem ? e->problem : "");
    else log_line("seed %" PRIu64 ", %s: error %.2g", e->seed, e->choice, e->error);
    fflush(stdout);
}

int main(int argc, char **argv) {
    if (argc < 4) return fprintf(stderr, "usage: sweep DEVICE FAMILY PROBLEMS [SEED [CANDIDATES]]\n"), 2;
    score s = {0};
    kiln_selftest_options options = {.size = sizeof options,
                                     .family = strcmp(argv[2], "all") ? argv[2] : NULL,
                                     .problems = (u32)strtoul(argv[3], NULL, 10),
                                     .seed = argc > 4 ? strtoull(argv[4], NULL, 10) : 0,
                                     .candidates = argc > 5 ? strtoull(argv[5], NULL, 10) : 0,
                                     .observe = observe,
                                     .context = &s};
    kiln_device *device = NULL;
    kiln_status status = test_device_open(argv[1], &device);
    if (!status) status = kiln_selftest(device, &options);
    if (status && !s.failed) printf("%s\n", kiln_last_error());
    printf("%d passed, %d failed\n", s.passed, s.failed);
    kiln_device_close(device);
    return status == KILN_NO_DEVICE ? SKIPPED : status || s.failed;
}
