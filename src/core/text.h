/* A string that grows. Start it as {0}. If memory runs out it stops growing and sets `failed`. */
#pragma once

#include "core/base.h"

typedef struct {
    char *chars;
    size_t length, capacity;
    bool failed;
} text;

void text_append(text *t, const char *chars, size_t length);
void text_printf(text *t, const char *format, ...) PRINTF_LIKE(2);
/* The numbers with `separator` between them: "3x224x224". */
void text_list(text *t, const i64 *numbers, int count, const char *separator);
void text_free(text *t);
