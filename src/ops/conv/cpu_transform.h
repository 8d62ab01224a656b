/* The transforms of Winograd's minimal filtering, on a vector of channels at a time.
 *
 * Along one axis, m outputs of a filter of r taps read n = m + r - 1 inputs, and cost n multiplications, not m r:
 *
 *     outputs = collect(interpolate(inputs) * evaluate(taps))
 *     taps' gradient = collect(interpolate(inputs) * evaluate(outputs' gradient))
 *
 * where * is taken at each of n points. A planar tile does this along its height and its width, and has n n points. */
#pragma once

#include "ops/conv/cpu_tiling.h"

typedef enum { INTERPOLATE, EVALUATE, COLLECT } transform_kind;

/* The points on an axis: 4 or 6 in a planar tile, and 8 in a row. More would break the error bound. */
enum { ROW_POINTS = 8 };

/* A tile's place along one axis. Elements that are not present count as zero, and are neither read nor written. */
typedef struct {
    i64 element, point; /* offsets of its first element and its first point */
    i32 piece;          /* adds so many `piece_stride` to the offset of the points */
    u32 present;        /* a bit for each element */
} tile_line;

/* Transforms one tile for each choice of a line on every axis. Offsets and steps count floats. */
typedef struct {
    transform_kind kind;
    int points, elements; /* on an axis of a tile */
    float *element_base, *point_base;
    const tile_line *lines[PLACE_AXES]; /* but OUTER, whose lines are `outer_point` and step[OUTER] apart */
    i64 count[PLACE_AXES], step[PLACE_AXES];
    i64 outer_point, piece_stride, point_stride;
    i64 channels; /* contiguous on both sides. If they are fewer than a vector, a whole one is touched. */
} transform;

typedef struct {
    void (*run)(const transform *t);
} transform_kernels;

ISA_DECLARE(const transform_kernels, conv_transform);
