/* Checking kiln on the machine at hand, against each operation's formula in double. */
#ifndef KILN_VERIFY_H
#define KILN_VERIFY_H

#include <kiln/core.h>

typedef struct {
    uint64_t size;
    double error, bound; /* relative L2 error of the output nearest to its bound, and that bound */
    double seconds;      /* one execution, with the data warm in the caches */
    double flops, bytes; /* the direct algorithm's work, and the size of all inputs and outputs */
} kiln_report;

/* Runs a plan on random data in kiln's own buffers, checks it and times it. KILN_WRONG_RESULT means that it missed its
 * bound, wrote outside its outputs, or gave other bits on a second run. A large output is compared at a sample of its
 * elements. `report` may be NULL, and then nothing is timed. */
KILN_API kiln_status kiln_verify(const kiln_plan *plan, uint64_t seed, kiln_report *report);
/* Only times it: the report's error and bound are 0. */
KILN_API kiln_status kiln_time(const kiln_plan *plan, kiln_report *report);

/* One check, or with a NULL `problem` a solver of this device that no problem reached. */
typedef struct {
    uint64_t size;
    const char *problem, *choice;
    const char *failure; /* NULL if it passed */
    uint64_t seed;       /* with `problems` = 1 and the same family, it repeats this problem */
    double error, bound;
    const char *family;
    double progress; /* the share of all problems that have been started */
} kiln_selftest_event;

typedef struct {
    uint32_t size;
    uint32_t problems;   /* random problems for each family; 0 means the family's own default */
    uint64_t seed;       /* of the first problem; the next has seed + 1 */
    uint64_t candidates; /* most candidates checked on one problem, the least checked so far first; 0 means all */
    const char *family;  /* "conv", "activation" and so on; NULL means all */
    void (*observe)(const kiln_selftest_event *event, void *context); /* may be NULL */
    void *context;
} kiln_selftest_options;

/* Verifies every solver and tiling on seeded random problems. It goes on after a failure, and reports the first. */
KILN_API kiln_status kiln_selftest(kiln_device *device, const kiln_selftest_options *options);

#endif
