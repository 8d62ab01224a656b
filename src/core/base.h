/* Short integer names and arithmetic used everywhere. GPU preludes define the same names. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int8_t i8;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

/* Marks the functions of a *_inline.h file, which both the host and kernels include. */
#define ANYWHERE static inline
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

static inline i64 min_of(i64 a, i64 b) { return a < b ? a : b; }
static inline i64 max_of(i64 a, i64 b) { return a > b ? a : b; }
static inline i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; } /* a >= 0, b > 0 */
static inline i64 round_up(i64 a, i64 b) { return ceil_div(a, b) * b; }

/* The least one that is n or more. */
static inline i64 power_of_two_above(i64 n) { return n > 1 ? (i64)2 << (63 - __builtin_clzll((u64)n - 1)) : 1; }

static inline i64 gcd_of(i64 a, i64 b) {
    while (b) {
        i64 rest = a % b;
        a = b;
        b = rest;
    }
    return a < 0 ? -a : a;
}
