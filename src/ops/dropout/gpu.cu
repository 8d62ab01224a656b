/* Dropout. blocks/gpu/map.cuh walks the mask, turning it if y is not row-major; this file draws it. */
#include "blocks/gpu/map.cuh"
#include "blocks/philox_inline.h"

enum { MASK = 1, DEVICE_SEED = 3 };

/* The parameter is the gain. */
DEVICE float map_formula(const float *parameters, const float *inputs) {
    return inputs[0] != 0 ? parameters[0] * inputs[1] : 0;
}

/* The words are the seed, the offset and the threshold. A run never leaves its Philox block. */
DEVICE void map_make(float *values, const map_args &args, index_t offset, int count) {
    const u64 *device_seed = (const u64 *)args.data[DEVICE_SEED];
    dropout_rule rule = {args.words[0] + (device_seed ? *device_seed : 0), args.words[1], (u32)args.words[2]};
    u32 kept = dropout_kept(rule, (u64)offset / DROPOUT_BLOCK);
    if (count < DROPOUT_BLOCK) kept >>= (u32)offset % DROPOUT_BLOCK;
    u32 bytes[DROPOUT_BLOCK / 4] = {};
    UNROLL
    for (int i = 0; i < count; i++) {
        values[i] = kept >> i & 1 ? 1.0f : 0.0f;
        bytes[i / 4] |= (kept >> i & 1) << i % 4 * 8;
    }
    if (WRITES_MASK) store_words((u8 *)args.data[MASK] + offset, bytes, count);
}
