#include "core/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Makes room for `more` characters and the terminator. */
static bool reserve(text *t, size_t more) {
    size_t needed = t->length + more + 1;
    if (t->failed || needed <= t->capacity) return !t->failed;
    size_t capacity = 2 * needed + 256;
    char *chars = realloc(t->chars, capacity);
    t->failed = !chars;
    if (chars) t->chars = chars, t->capacity = capacity;
    return !t->failed;
}

void text_append(text *t, const char *chars, size_t length) {
    if (!reserve(t, length)) return;
    memcpy(t->chars + t->length, chars, length);
    t->length += length;
    t->chars[t->length] = 0;
}

void text_printf(text *t, const char *format, ...) {
    /* Most pieces fit the room that is left, and are formatted only once. */
    for (size_t length = 0; reserve(t, length);) {
        va_list values;
        va_start(values, format);
        length = (size_t)vsnprintf(t->chars + t->length, t->capacity - t->length, format, values);
        va_end(values);
        if (t->length + length < t->capacity) {
            t->length += length;
            return;
        }
        t->chars[t->length] = 0;
    }
}

void text_list(text *t, const i64 *numbers, int count, const char *separator) {
    for (int i = 0; i < count; i++) text_printf(t, "%s%" PRId64, i ? separator : "", numbers[i]);
}

void text_free(text *t) {
    free(t->chars);
    *t = (text){0};
}
