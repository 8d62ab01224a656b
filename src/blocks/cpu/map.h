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

/* Half a page ahead in a dense tensor. With a whole page or more, Zen 4 takes up to a third longer. */
INLINE void prefetch_ahead(const float *at) { prefetch_address((uintptr_t)at + 2048); }

typedef vec vector_formula(const void *context, const vec *in);

/* So many vectors of a long formula are worked on side by side, as one alone would mostly wait for its last step. */
enum { MAP_SIDE_BY_SIDE = VEC_REGISTERS / 8 };

/* Takes whole steps of `together` vectors, and gives where they end. */
INLINE i64 map_steps(vector_formula *formula, const void *context, int inputs, int together, float *out,
                     const float *const *in, i64 count) {
    i64 at = 0;
    const float *from[WALK_OPERANDS]; /* a copy, which no store can be thought to change */
    UNROLL
    for (int k = 0; k < inputs; k++) from[k] = in[k];
    for (; at + (i64)together * LANES <= count; at += (i64)together * LANES) {
        vec v[WALK_OPERANDS], results[MAP_SIDE_BY_SIDE];
        UNROLL
        for (i64 j = 0; j < together; j++) {
            UNROLL
            for (int k = 0; k < inputs; k++) v[k] = vec_load(from[k] + at + j * LANES);
            results[j] = formula(context, v);
        }
        UNROLL
        for (i64 j = 0; j < together; j++) {
            UNROLL
            for (int k = 0; k < inputs; k++) prefetch_ahead(from[k] + at + j * LANES);
            prefetch_ahead(out + at + j * LANES);
            vec_store(out + at + j * LANES, results[j]);
        }
    }
    return at;
}

/* The body of a map_formula, from an INLINE formula over one vector of each input. `together` is a constant. */
INLINE void map_together(vector_formula *formula, const void *context, int inputs, int together, float *out,
                         const float *const *in, i64 count) {
    for (i64 at = map_steps(formula, context, inputs, together, out, in, count); at < count; at += LANES) {
        vec v[WALK_OPERANDS];
        UNROLL
        for (int k = 0; k < inputs; k++) v[k] = vec_load_n(in[k] + at, count - at);
        vec_store_n(out + at, formula(context, v), count - at);
    }
}

INLINE void map_vectors(vector_formula *formula, const void *context, int inputs, float *out, const float *const *in,
                        i64 count) {
    map_together(formula, context, inputs, 1, out, in, count);
}

INLINE vec map_sum_of_two(const void *context, const vec *in) {
    (void)context;
    return in[0] + in[1];
}
