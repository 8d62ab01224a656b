/* Vectors whose elements lie any distance apart in memory. A stride of 1 is fast. */
#pragma once

#include "blocks/cpu/vec.h"

/* From f32, f16, bf16 or i8. */
INLINE vec vec_gather_as_n(u32 type, const void *base, i64 index, i64 stride, i64 n) {
    if (stride == 1) return vec_load_as_n(type, base, index, n);
    if (stride == 0 && n >= LANES && type != KILN_I8) return vec_splat(scalar_load_as(type, base, index));
    float lanes[LANES] = {0};
    for (i64 i = 0; i < min_of(n, LANES); i++, index += stride)
        lanes[i] = type == KILN_I8 ? ((const i8 *)base)[index] : scalar_load_as(type, base, index);
    return vec_load(lanes);
}

/* To f32, f16 or bf16. */
INLINE void vec_scatter_as_n(u32 type, void *base, i64 index, i64 stride, vec v, i64 n) {
    if (stride == 1) vec_store_as_n(type, base, index, v, n);
    else
        for (i64 i = 0; i < min_of(n, LANES); i++) scalar_store_as(type, base, index + i * stride, v[i]);
}
