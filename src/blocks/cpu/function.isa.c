/* Activation functions over arrays of f32. Each mode has a loop of its own, with its constants in registers. */
#include "blocks/cpu/function.h"

INLINE void apply_mode(kiln_function f, u32 mode, u32 type, float *values, i64 count) {
    f.mode = mode;
    i64 i = 0;
    for (; i + LANES <= count; i += LANES) vec_store(values + i, vec_function(f, type, vec_load(values + i)));
    if (i < count) vec_store_n(values + i, vec_function(f, type, vec_load_n(values + i, count - i)), count - i);
}

void FN(function_apply)(const kiln_function *f, u32 type, float *values, i64 count) {
    if (f->mode == KILN_IDENTITY) return;
    UNROLL
    for (u32 mode = 0; mode < FUNCTION_MODES; mode++)
        if (f->mode == mode) apply_mode(*f, mode, type, values, count);
}
