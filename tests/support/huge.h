/* Holding plans to the reference on tensors that are too large, or too far spread, for kiln_verify.
 *
 * A large input repeats a prime number of pages, so an offset that has lost its high bits finds other data. The host
 * maps those pages over and over, which takes no memory. The reference gives a sample of the results that reaches the
 * end of each output, and a reduction over the whole output shows that no element was left out. */
#pragma once

#include "core/verify.h"

typedef struct {
    char *host;   /* what the operand holds before a run */
    char *device; /* the same address for an input, where the device's memory is the host's */
    size_t bytes;
    bool repeats;
    kiln_plan *largest; /* finds the largest element of an output, which shows one that was not written */
} huge_buffer;

typedef struct {
    verifier verifier;
    huge_buffer buffers[MAX_OPERANDS];
    size_t arena_used;
} huge_trial;

/* Strides must not be negative. On a CPU only one trial may be open. Call huge_close whatever the status. */
kiln_status huge_open(huge_trial *t, const problem *p);
/* Sets the report's error, bound and seconds. The first check takes the device's memory, until huge_close. */
kiln_status huge_check(huge_trial *t, const kiln_plan *plan, kiln_report *report);
void huge_close(huge_trial *t);

/* The memory that a trial takes on the problem's device, without the workspace. */
double huge_bytes(const problem *p);
