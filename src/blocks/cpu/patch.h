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

/* A patch has up to `widest` columns, or fewer if an input is crossed, and as many rows as then fit. */
patch_grid FN(patch_grid_of)(const walk *w, i64 widest);

/* Patches are numbered along the axes that have a bit in `axes`, the innermost fastest. */
i64 FN(patch_count)(const patch_grid *g, u32 axes);
/* The `index`-th along those axes and the `other_index`-th along the rest. */
patch FN(patch_at)(const patch_grid *g, u32 axes, i64 index, i64 other_index);

static inline i64 patch_elements(const patch *p) { return p->columns * p->rows; }

static inline bool patch_is_dense(const walk *w, const patch *p, int which) {
    return w->axis[0].stride[which] == 1 && (p->rows == 1 || w->axis[1].stride[which] == p->columns);
}

/* True if the operand's own memory is the array, row after row. */
static inline bool patch_is_plain(const walk *w, const patch *p, int which) {
    return w->type[which] == KILN_F32 && patch_is_dense(w, p, which);
}

/* Gives the array: in `data` if it is plain there, or else in the buffer. */
const float *FN(patch_load)(const walk *w, const patch *p, int which, const void *data, patch_buffer *buffer);

/* Where to make an output's array: in its own memory if nothing more need be done, or else in the buffer. */
static inline float *patch_target(const walk *w, const patch *p, int which, const call *c, patch_buffer *buffer) {
    bool direct = patch_is_plain(w, p, which) && c->alpha == 1 && c->beta == 0;
    return direct ? (float *)c->data[which] + p->offset[which] : buffer->at;
}

/* output = alpha values + beta output. Spoils the values. */
void FN(patch_blend)(const walk *w, const patch *p, int which, const call *c, float *values);

/* ---- Asking for memory early. Left alone, the processor stops fetching at the end of each page, and whenever a loop
 * works on what is in the cache. Any address will do, as a prefetch cannot fault. ---- */

typedef struct {
    uintptr_t start;
    i64 column_bytes, row_bytes;
} patch_place;

static inline patch_place patch_place_of(const walk *w, const patch *p, int which, const void *data) {
    i64 bytes = type_bytes(w->type[which]);
    return (patch_place){(uintptr_t)data + (uintptr_t)(p->offset[which] * bytes), w->axis[0].stride[which] * bytes,
                         w->axis[1].stride[which] * bytes};
}

static inline void prefetch_address(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }
