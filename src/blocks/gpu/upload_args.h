#pragma once

enum { UPLOAD_WORDS = 1000, UPLOAD_THREADS = 256 }; /* a kernel's arguments may have 4096 bytes */

typedef struct {
    u32 *to;
    i64 count;
    u32 words[UPLOAD_WORDS];
} upload_args;
