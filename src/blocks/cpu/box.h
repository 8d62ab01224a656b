/* Boxes of up to six axes: cutting one into blocks for threads, and moving one between a tensor of any type and strides
 * and an f32 buffer. All packing, staging and unpacking around the micro-kernel is such a move. */
#pragma once

#include "blocks/cpu/isa.h"
#include "blocks/cpu/lookahead.h"

enum { BOX_AXES = 6 };

/* ---- Cutting ---- */

typedef struct {
    i64 start[BOX_AXES], size[BOX_AXES];
} box_block;

/* The blocks, of `most` elements on each axis, that cover `whole`. */
static inline i64 box_block_count(const i64 whole[BOX_AXES], const i64 most[BOX_AXES]) {
    i64 count = 1;
    for (int i = 0; i < BOX_AXES; i++) count *= ceil_div(whole[i], most[i]);
    return count;
}

/* The one that comes `index`-th in row-major order. */
static inline box_block box_block_at(const i64 whole[BOX_AXES], const i64 most[BOX_AXES], i64 index) {
    box_block b = {0};
    for (int i = BOX_AXES - 1; i >= 0; i--) {
        if (whole[i] > most[i]) {
            i64 count = ceil_div(whole[i], most[i]);
            b.start[i] = index % count * most[i];
            index /= count;
        }
        b.size[i] = min_of(most[i], whole[i] - b.start[i]);
    }
    return b;
}

/* The `index`-th part of a block that is cut into parts of `most` elements along one axis. */
static inline box_block box_block_part(box_block b, int axis, i64 most, i64 index) {
    b.start[axis] += index * most;
    b.size[axis] = min_of(most, b.size[axis] - index * most);
    return b;
}

/* The least multiple of `unit` that cuts `whole` into as few blocks as `most` does, so that none is a sliver. */
static inline i64 even_block(i64 whole, i64 most, i64 unit) {
    whole = max_of(whole, 1);
    return round_up(ceil_div(whole, ceil_div(whole, max_of(most / unit, 1) * unit)), unit);
}

/* ---- Moving ---- */

typedef struct {
    i64 size, buffer, tensor; /* the last two are strides, in elements */
} box_axis;

/* Axes may come in any order. A move is vectorised if the buffer has an axis of stride 1, and the tensor has stride 0,
 * 1 or 2 on that axis or stride 1 on another. It writes nothing but the box's elements, and f32 keeps its bits. */
typedef struct {
    u32 type;   /* the tensor's: f32, f16 or bf16, and for a load also i8 */
    int rank;   /* up to BOX_AXES */
    i64 offset; /* of the box's first element in the tensor */
    box_axis axis[BOX_AXES];
} box;

/* Steps to the next place along some axes, the first fastest, and keeps both offsets. False after the last. */
static inline bool box_advance(const box_axis *axes, int rank, i64 *index, i64 *in_buffer, i64 *in_tensor) {
    for (int i = 0; i < rank; i++) {
        i64 steps = ++index[i] < axes[i].size ? 1 : 1 - axes[i].size;
        *in_buffer += steps * axes[i].buffer, *in_tensor += steps * axes[i].tensor;
        if (steps == 1) return true;
        index[i] = 0;
    }
    return false;
}

/* Removes one from a list of axes. An empty list gives an axis of one element. */
static inline box_axis box_take_axis(box_axis *axes, int *rank, int at) {
    if (!*rank) return (box_axis){1, 1, 1};
    box_axis taken = axes[at];
    --*rank;
    for (int i = at; i < *rank; i++) axes[i] = axes[i + 1];
    return taken;
}

typedef struct {
    void (*load)(float *buffer, const void *tensor, const box *b);
    void (*add)(float *buffer, const void *tensor, const box *b, float scale); /* buffer += scale tensor */
    void (*store)(const float *buffer, void *tensor, const box *b);
    void (*expect)(lookahead *l, const void *tensor, const box *b); /* adds the lines that a move will touch */
    double (*cycles)(const box *b, bool store); /* an estimate, for a tensor in the last-level cache */
} box_kernels;

ISA_DECLARE(const box_kernels, box_kernels);

#ifdef ISA
/* Lists the axes that have more than one element from the tensor's densest up, merged. Gives -1 for an empty box. */
int FN(box_simplify)(const box *b, box_axis *axes);
void FN(box_load)(float *buffer, const void *tensor, const box *b);
void FN(box_add)(float *buffer, const void *tensor, const box *b, float scale);
void FN(box_store)(const float *buffer, void *tensor, const box *b);
/* tensor = alpha buffer + beta tensor, where the box lies within the buffer's first `count` floats. Spoils those. */
void FN(box_blend)(float *buffer, i64 count, void *tensor, const box *b, float alpha, float beta);
#endif
