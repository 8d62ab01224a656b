/* Failing with a sentence, logging on request, and reading the caller's growable structs. */
#pragma once

#include "core/base.h"
#include <kiln/core.h>

enum { ERROR_BYTES = 2048 };

void set_last_error(const char *format, ...) PRINTF_LIKE(1);

/* Keeps the sentence for kiln_last_error() and evaluates to the status. Arguments may include the last sentence. */
#define failure(status, ...) (set_last_error(__VA_ARGS__), (status))
#define bad_argument(...) failure(KILN_BAD_ARGUMENT, __VA_ARGS__)
#define out_of_memory(what) failure(KILN_OUT_OF_MEMORY, "out of host memory for %s", what)

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        kiln_status tried = (call);                                                                                    \
        if (tried) return tried;                                                                                       \
    } while (0)

/* One line on stderr if KILN_LOG is set. */
void log_line(const char *format, ...) PRINTF_LIKE(1);

/* Copies a struct that starts with its size. A shorter one is filled with zeros; a longer one is refused if it sets
 * anything that this version does not know. `size` is the value of its first field. */
kiln_status read_sized(void *mine, size_t my_size, const void *theirs, u64 size, const char *name);
/* The reverse, for results: fills as much as the caller has room for, except the first `head` bytes. */
kiln_status write_sized(void *theirs, u64 size, const void *mine, size_t my_size, size_t head, const char *name);
