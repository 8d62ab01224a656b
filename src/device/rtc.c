#include "device/rtc.h"

#include <stdlib.h>

/* Appends a part of a program that is read by a size call and a copy call. */
static kiln_status fetch(const kiln_device *device, void *program, int (*get_size)(void *, size_t *),
                         int (*get)(void *, char *), text *out) {
    size_t size = 0;
    int code = get_size(program, &size);
    char *bytes = calloc(1, size + 1);
    if (!bytes) return out_of_memory("a compiler's output");
    if (!code && size) code = get(program, bytes);
    if (!code) text_append(out, bytes, size);
    free(bytes);
    return code ? failure(KILN_COMPILE_FAILED, "%s did not hand over its output (error %d)", device->compiler, code)
                : KILN_OK;
}

kiln_status rtc_compile(const rtc_functions *rtc, const kiln_device *device, const char *source,
                        const char *const *options, int count, text *binary, bool *warned) {
    void *program;
    int code = rtc->create(&program, source, "prelude", 0, NULL, NULL);
    if (code) return failure(KILN_COMPILE_FAILED, "%s did not take a program (error %d)", device->compiler, code);
    code = rtc->compile(program, count, options);
    text log = {0};
    kiln_status status = fetch(device, program, rtc->get_log_size, rtc->get_log, &log);
    const char *said = log.chars ? log.chars : "";
    if (code)
        status = failure(KILN_COMPILE_FAILED,
                         "%s failed for %s (error %d); a compiler that is older than the GPU must be updated, and any "
                         "other cause is a fault of kiln to report. It said: %s",
                         device->compiler, device->isa, code, said);
    else if (*said) log_line("%s", said);
    if (warned) *warned = *said;
    if (!status) status = fetch(device, program, rtc->get_code_size, rtc->get_code, binary);
    text_free(&log);
    rtc->destroy(&program);
    return status;
}
