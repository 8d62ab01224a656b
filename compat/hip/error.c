#include "stand_in.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    hipError_t error;
    const char *name, *meaning;
} description;

#define DESCRIBE(error, meaning)                                                                                       \
    { error, #error, meaning }
static const description descriptions[] = {
    DESCRIBE(hipSuccess, "no error"),
    DESCRIBE(hipErrorInvalidValue, "invalid argument"),
    DESCRIBE(hipErrorOutOfMemory, "out of memory"),
    DESCRIBE(hipErrorNotInitialized, "not initialised"),
    DESCRIBE(hipErrorInvalidDevicePointer, "invalid device pointer"),
    DESCRIBE(hipErrorInvalidMemcpyDirection, "invalid kind of copy"),
    DESCRIBE(hipErrorNoDevice, "kiln could not open a device; `kiln info` says why"),
    DESCRIBE(hipErrorInvalidDevice, "no device has this number"),
    DESCRIBE(hipErrorNoBinaryForGpu, "kiln's stand-in for HIP cannot load AMD code objects"),
    DESCRIBE(hipErrorInvalidHandle, "invalid stream, event, module or function"),
    DESCRIBE(hipErrorNotReady, "the work has not finished"),
    DESCRIBE(hipErrorNotSupported, "not supported"),
    DESCRIBE(hipErrorUnknown, "unknown error; AMD_LOG_LEVEL=1 prints the reason"),
};

static _Thread_local hipError_t last_error;

static const description *describe(hipError_t error) {
    const description *d = descriptions;
    while (d->error != error && d->error != hipErrorUnknown) d++;
    return d;
}

const char *hipGetErrorName(hipError_t error) { return describe(error)->name; }
const char *hipGetErrorString(hipError_t error) { return describe(error)->meaning; }
hipError_t hipPeekAtLastError(void) { return last_error; }

hipError_t hipGetLastError(void) {
    hipError_t error = last_error;
    last_error = hipSuccess;
    return error;
}

hipError_t failure(hipError_t error, const char *format, ...) {
    const char *level = getenv("AMD_LOG_LEVEL");
    if (level && strtol(level, NULL, 10) > 0) {
        char sentence[2048];
        va_list values;
        va_start(values, format);
        vsnprintf(sentence, sizeof sentence, format, values);
        va_end(values);
        fprintf(stderr, "HIP Error: %s: %s\n", hipGetErrorName(error), sentence);
    }
    return last_error = error;
}

hipError_t from_kiln(kiln_status status) {
    hipError_t error = hipErrorUnknown;
    switch (status) {
    case KILN_OK: return hipSuccess;
    case KILN_BAD_ARGUMENT: error = hipErrorInvalidValue; break;
    case KILN_UNSUPPORTED: error = hipErrorNotSupported; break;
    case KILN_OUT_OF_MEMORY: error = hipErrorOutOfMemory; break;
    case KILN_NO_DEVICE: error = hipErrorNoDevice; break;
    default: break;
    }
    return failure(error, "%s", kiln_last_error());
}
