#include "status.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LOG_QUIET = 1, LOG_FATAL = 2 };

void print_error(const char *format, ...) {
    const char *wanted = getenv("MIOPEN_LOG_LEVEL");
    long level = wanted ? strtol(wanted, NULL, 10) : 0;
    if (level == LOG_QUIET || level == LOG_FATAL) return;
    char sentence[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(sentence, sizeof sentence, format, values);
    va_end(values);
    fprintf(stderr, "MIOpen Error: %s\n", sentence);
}

miopenStatus_t from_kiln(kiln_status status) {
    if (!status) return miopenStatusSuccess;
    print_error("%s", kiln_last_error());
    if (status == KILN_BAD_ARGUMENT) return miopenStatusBadParm;
    /* MIOpen gives UnknownError for all trouble with a device, a lack of memory included. */
    return status == KILN_UNSUPPORTED ? miopenStatusNotImplemented : miopenStatusUnknownError;
}

miopenStatus_t check_range(int64_t value, int64_t low, int64_t high, const char *name) {
    if (value >= low && value <= high) return miopenStatusSuccess;
    return bad_parameter("%s is %" PRId64 ", outside %" PRId64 " to %" PRId64, name, value, low, high);
}

blend blend_or_default(const void *alpha, const void *beta) {
    blend b = {1, 0};
    if (alpha) memcpy(&b.alpha, alpha, sizeof b.alpha);
    if (beta) memcpy(&b.beta, beta, sizeof b.beta);
    return b;
}

miopenStatus_t blend_read(const void *alpha, const void *beta, blend *out) {
    REQUIRE(alpha);
    REQUIRE(beta);
    *out = blend_or_default(alpha, beta);
    return miopenStatusSuccess;
}

const char *miopenGetErrorString(miopenStatus_t error) {
#define NAMED(status) [status] = #status
    static const char *const names[] = {NAMED(miopenStatusSuccess),        NAMED(miopenStatusNotInitialized),
                                        NAMED(miopenStatusInvalidValue),   NAMED(miopenStatusBadParm),
                                        NAMED(miopenStatusAllocFailed),    NAMED(miopenStatusInternalError),
                                        NAMED(miopenStatusNotImplemented), NAMED(miopenStatusUnknownError),
                                        NAMED(miopenStatusUnsupportedOp),  NAMED(miopenStatusGpuOperationsSkipped),
                                        NAMED(miopenStatusVersionMismatch)};
#undef NAMED
    return (unsigned)error < COUNT(names) ? names[error] : "Unknown error status";
}

miopenStatus_t miopenGetVersion(size_t *major, size_t *minor, size_t *patch) {
    if (major) *major = MIOPEN_VERSION_MAJOR;
    if (minor) *minor = MIOPEN_VERSION_MINOR;
    if (patch) *patch = MIOPEN_VERSION_PATCH;
    return miopenStatusSuccess;
}
