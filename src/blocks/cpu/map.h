/* Element-wise operations on a CPU: output = alpha formula(inputs) + beta output, for any strides and float types. */
#pragma once

#include "blocks/cpu/patch.h"
#include "blocks/cpu/vec.h"
#include "blocks/walk.h"
#include "core/problem.h"

/* A formula over arrays of f32. `out` may be one of the inputs. */
typedef void map_formula(const void *context, float *out, const float *const *in, i64 count);

/* The walk is from walk_for_map, and its operands are the call's first ones. */
void FN(map_run)(const problem *p, const walk *w, const call *c, map_formula *formula, const void *context);
/* The same, but unless `make` is NULL it gives the first input, whose memory is not read. */
void FN(map_run_made)(const problem *p, const walk *w, const call *c, patch_source *make, map_formula *formula,
                      const void *context);
/* Writes one patch of any operand of any walk. */
void FN(map_patch)(const walk *w, const patch *p, int out, const call *c, map_formula *formula, const void *context,
                   const float *const *in);

/* The next patch of a dense tensor is on its way while this one is worked on. */
INLINE void prefetch_ahead(const float *at) { prefetch_address((uintptr_t)at + sizeof(patch_buffer)); }

/* The body of a map_formula, from an INLINE formula over one vector of each input. */
INLINE void map_vectors(vec (*formula)(const void *context, const vec *in), const void *context, int inputs, float *out,
                        const float *const *in, i64 count) {
    const float *from[WALK_OPERANDS]; /* a copy, which no store can be thought to change */
    vec v[WALK_OPERANDS];
    UNROLL
    for (int k = 0; k < inputs; k++) from[k] = in[k];
    i64 i = 0;
    for (; i + LANES <= count; i += LANES) {
        UNROLL
        for (int k = 0; k < inputs; k++) v[k] = vec_load(from[k] + i), prefetch_ahead(from[k] + i);
        prefetch_ahead(out + i);
        vec_store(out + i, formula(context, v));
    }
    if (i == count) return;
    UNROLL
    for (int k = 0; k < inputs; k++) v[k] = vec_load_n(from[k] + i, count - i);
    vec_store_n(out + i, formula(context, v), count - i);
}

INLINE vec map_sum_of_two(const void *context, const vec *in) {
    (void)context;
    return in[0] + in[1];
}
