/* A walk cut into patches that fit the first-level cache, and each operand's patch as a plain array of f32.
 *
 * Types, strides, repetition and transposition end here, so the arithmetic on top is written once, for flat arrays. */
#pragma once

#include "blocks/cpu/isa.h"
#include "blocks/walk.h"

enum { PATCH_ELEMENTS = 2048 };
/* Less work than this is done before a second thread has woken. */
enum { ELEMENTS_PER_THREAD = 32768 };

typedef struct {
    const walk *walk;
    i64 extent[KILN_MAX_RANK]; /* of a whole patch: columns on axis 0, rows on axis 1, and 1 on the others */
    i64 count[KILN_MAX_RANK];  /* patches along each axis */
} patch_grid;

typedef struct {
    i64 columns, rows;
    i64 offset[WALK_OPERANDS];
} patch;

typedef struct {
    _Alignas(64) float at[PATCH_ELEMENTS];
} patch_buffer;

/* Gives a patch's array, in the buffer or anywhere else. */
typedef const float *patch_source(const void *context, const patch *p, patch_buffer *buffer);

/* Unless an input is crossed, a patch is whole rows or a piece of one row. */
patch_grid FN(patch_grid_of)(const walk *w);

/* Patches are numbered along the axes that have a bit in `axes`, the innermost fastest. */
i64 FN(patch_count)(const patch_grid *g, u32 axes);
/* The `index`-th along those axes and the `other_index`-th along the rest. */
patch FN(patch_at)(const patch_grid *g, u32 axes, i64 index, i64 other_index);

/* True if the operand's own memory is the array, row after row. */
static inline bool patch_is_plain(const walk *w, const patch *p, int which) {
    return w->type[which] == KILN_F32 && w->axis[0].stride[which] == 1 &&
           (p->rows == 1 || w->axis[1].stride[which] == p->columns);
}

/* Gives the array: in `data` if it is plain there, or else in the buffer. */
const float *FN(patch_load)(const walk *w, const patch *p, int which, const void *data, patch_buffer *buffer);
void FN(patch_store)(const walk *w, const patch *p, int which, void *data, const float *values);
/* data = alpha values + beta data. Spoils the values. */
void FN(patch_blend)(const walk *w, const patch *p, int which, void *data, float *values, float alpha, float beta);
