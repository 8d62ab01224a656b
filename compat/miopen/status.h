/* Failing as MIOpen does, with a status and a line on stderr, and the checks that every call starts with. */
#pragma once

#include <kiln/kiln.h>
#include <miopen/miopen.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

void print_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints the sentence and evaluates to the status. */
#define failure(status, ...) (print_error(__VA_ARGS__), (status))
#define bad_parameter(...) failure(miopenStatusBadParm, __VA_ARGS__)

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        miopenStatus_t tried = (call);                                                                                 \
        if (tried) return tried;                                                                                       \
    } while (0)

#define REQUIRE(pointer)                                                                                               \
    do {                                                                                                               \
        if (!(pointer)) return bad_parameter("%s is NULL", #pointer);                                                  \
    } while (0)

/* MIOpen's status for the result of a call into kiln, whose sentence is printed if it failed. */
miopenStatus_t from_kiln(kiln_status status);

/* For the checks that name no status in MIOpen, and so give UnknownError where BadParm would fit. */
static inline miopenStatus_t as_unknown(miopenStatus_t status) {
    return status == miopenStatusBadParm ? miopenStatusUnknownError : status;
}

miopenStatus_t check_range(int64_t value, int64_t low, int64_t high, const char *name);

/* A call's alpha and beta, copied because the caller's may lie at any address. */
typedef struct {
    float alpha, beta;
} blend;

miopenStatus_t blend_read(const void *alpha, const void *beta, blend *out);
/* For the calls in which MIOpen never reads them, so that they may be NULL. */
blend blend_or_default(const void *alpha, const void *beta);
