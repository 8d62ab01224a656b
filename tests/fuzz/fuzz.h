/* What the fuzz targets share. Each is built with libFuzzer by `make fuzz`, and otherwise with mutate.c. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
#ifdef __cplusplus
}
#endif

/* A broken promise is a finding, like a crash. */
#define expect(condition)                                                                                              \
    do {                                                                                                               \
        if (condition) break;                                                                                          \
        printf("%s:%d: expected %s; the last error is \"%s\"\n", __FILE__, __LINE__, #condition, kiln_last_error());   \
        fflush(stdout);                                                                                                \
        abort();                                                                                                       \
    } while (0)

typedef struct {
    const uint8_t *at, *end;
} fuzz_input;

/* Past the end it gives 0. */
static inline uint8_t take_byte(fuzz_input *in) { return in->at < in->end ? *in->at++ : 0; }

/* The lower half of the bytes stand for -16 to 111, and the upper for the numbers around each power of two. */
static inline int64_t edge_number(uint8_t byte) {
    static const int powers[] = {7,  8,  9,  10, 11, 12, 14, 15, 16, 17, 20, 22, 23, 24, 26, 27,
                                 28, 29, 30, 31, 32, 33, 36, 40, 44, 45, 46, 47, 48, 61, 62, 63};
    if (byte < 128) return byte < 112 ? byte : byte - 128;
    uint64_t power = (uint64_t)1 << powers[byte / 4 % 32];
    return (int64_t)(byte % 4 == 3 ? -power : power + byte % 4 - 1);
}
