#include "core/status.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST_STRUCT = 8, LARGEST_STRUCT = 1 << 16 };

static _Thread_local char last_error[ERROR_BYTES];

const char *kiln_version(void) { return KILN_VERSION; }
const char *kiln_last_error(void) { return last_error; }

void set_last_error(const char *format, ...) {
    char sentence[ERROR_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(sentence, sizeof sentence, format, values);
    va_end(values);
    memcpy(last_error, sentence, strlen(sentence) + 1);
}

void log_line(const char *format, ...) {
    const char *wanted = getenv("KILN_LOG");
    if (!wanted || !*wanted || !strcmp(wanted, "0")) return;
    char line[ERROR_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    fprintf(stderr, "kiln: %s\n", line);
}

static kiln_status check_size(u64 size, const char *name) {
    if (size < SMALLEST_STRUCT || size > LARGEST_STRUCT || size % 4)
        return bad_argument("%s: size is %" PRIu64 "; set it to the struct's sizeof", name, size);
    return KILN_OK;
}

kiln_status read_sized(void *mine, size_t my_size, const void *theirs, u64 size, const char *name) {
    TRY(check_size(size, name));
    for (size_t at = my_size; at < size; at++)
        if (((const u8 *)theirs)[at])
            return failure(KILN_UNSUPPORTED, "%s: byte %zu is set, but kiln %s knows only the first %zu", name, at,
                           KILN_VERSION, my_size);
    size_t shared = size < my_size ? size : my_size;
    memcpy(mine, theirs, shared);
    memset((char *)mine + shared, 0, my_size - shared);
    return KILN_OK;
}

kiln_status write_sized(void *theirs, u64 size, const void *mine, size_t my_size, size_t head, const char *name) {
    TRY(check_size(size, name));
    size_t shared = size < my_size ? size : my_size;
    memcpy((char *)theirs + head, (const char *)mine + head, shared - head);
    memset((char *)theirs + shared, 0, size - shared);
    return KILN_OK;
}
