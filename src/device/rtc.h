/* Running a vendor's run-time compiler. NVRTC and hipRTC have the same calls under different names. */
#pragma once

#include "core/device.h"

/* To be filled by library_bind. */
typedef struct {
    int (*create)(void **program, const char *source, const char *name, int headers, const char *const *texts,
                  const char *const *names);
    int (*destroy)(void **program);
    int (*compile)(void *program, int count, const char *const *options);
    int (*get_log_size)(void *program, size_t *size);
    int (*get_log)(void *program, char *log);
    int (*get_code_size)(void *program, size_t *size);
    int (*get_code)(void *program, char *code);
} rtc_functions;

/* Their names in that order, for a vendor's prefix and its word for compiled code. */
#define RTC_FUNCTIONS(FUNCTION, prefix, code)                                                                          \
    FUNCTION(prefix##CreateProgram, create)                                                                            \
    FUNCTION(prefix##DestroyProgram, destroy)                                                                          \
    FUNCTION(prefix##CompileProgram, compile)                                                                          \
    FUNCTION(prefix##GetProgramLogSize, get_log_size)                                                                  \
    FUNCTION(prefix##GetProgramLog, get_log)                                                                           \
    FUNCTION(prefix##Get##code##Size, get_code_size)                                                                   \
    FUNCTION(prefix##Get##code, get_code)

/* Warnings go to the log. */
kiln_status rtc_compile(const rtc_functions *rtc, const kiln_device *device, const char *source,
                        const char *const *options, int count, text *binary);
