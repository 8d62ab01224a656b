/* What kiln calls of NVRTC and hipRTC, which have the same functions under different names. */
#pragma once

#include <stddef.h>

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
