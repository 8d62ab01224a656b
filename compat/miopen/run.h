/* From a native description to queued work, through the handle's cache of plans. */
#pragma once

#include "handle.h"

typedef struct {
    const void *problem;          /* a native description, such as a kiln_conv */
    uint64_t flags;               /* kiln_plan_flags that the caller's settings ask for */
    const kiln_choice *preferred; /* taken if it is on offer and fits the workspace; may be NULL */
    uintptr_t addresses; /* of all tensors, joined by ADDRESSES: they decide whether the plan may assume alignment */
    bool borrows;        /* whether the handle's scratch stands in for a missing workspace */
} job;

uintptr_t join_addresses(const void *const *pointers, size_t count);
#define ADDRESSES(...)                                                                                                 \
    join_addresses((const void *[]){__VA_ARGS__}, sizeof((const void *[]){__VA_ARGS__}) / sizeof(void *))

/* `args` are the native arguments. The plan makes do with whatever workspace they bring. */
miopenStatus_t job_run(context *h, const job *j, const void *args);
/* Only plans and compiles, so that a later run with this much workspace, or none for 0, need not. */
miopenStatus_t job_prepare(context *h, const job *j, uint64_t workspace_bytes);

/* Around the jobs of one call, so that the kernel time is their sum. job_end passes the status on. */
void job_begin(context *h);
miopenStatus_t job_end(context *h, miopenStatus_t status);
