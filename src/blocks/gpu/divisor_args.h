/* Division by a number that is known at launch, as a multiplication. The host makes one with divisor_of (gpu.h), and
 * kernels use quotient (common.cuh). */
#pragma once

typedef struct {
    i64 value;
    u32 multiplier, shift; /* exact for dividends below 2^31 */
} divisor;
