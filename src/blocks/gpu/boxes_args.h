/* A matrix product on Hopper whose operands are boxes cut from two tensors by the copy engine.
 *
 * A job sums one tile of rows by columns over a number of steps. Each step multiplies a box of a, which gives the rows,
 * by a box of b. The columns are themselves a box, of up to four axes, and each of those axes also has a loop of steps
 * that slides both boxes: in a forward convolution, the columns are pixels and the loops are taps. A fifth, outermost
 * loop goes over chunks. Whatever a box takes from outside its tensor is zero.
 *
 * Every size is an argument, the tile's too, so that one kernel serves all layers. */
#pragma once

#include "blocks/gpu/divisor_args.h"
#include "blocks/gpu/epilogue_args.h"
#include "blocks/gpu/tensor_map_args.h"

enum { BOX_A, BOX_B, BOX_OUT };
enum { BOX_AXES = 4, BOX_LOOPS = 5, BOX_CHUNKS = 4 /* the last loop */, BOX_RANK = 5, BOX_PHASES = 40 };

enum {
    BOX_THREADS = 384,
    BOX_LINE = 64,        /* elements on a box's innermost axis, and rows of a squad */
    BOX_WIDEST = 256,     /* columns of a squad */
    BOX_MOST_STAGES = 8,  /* of a ring */
    BOX_PITCH = 72,       /* of the pieces in which results cross shared memory */
    BOX_BOOK_BYTES = 7168 /* at the start of shared memory: see struct books */
};

typedef struct {
    i32 at[BOX_RANK];
} box_corner;

typedef struct {
    box_corner per_row, per_group, per_step[BOX_LOOPS];
    box_corner per_copy; /* a stage may take several boxes, one after another */
    i32 copies, copy_bytes;
    i32 ring_at, stages, stage_bytes;
    i32 squad_bytes; /* from one squad's part to the other's */
    i32 panel_bytes; /* if transposed: from one BOX_LINE of rows or columns to the next */
} box_operand;

/* Columns that are equal modulo `phases` are tiled together, and each such phase has a loop of its own. */
typedef struct {
    i32 start[2], steps;
} box_phase;

/* One digit of a mixed-radix number: number / below % count. */
typedef struct {
    divisor below, count;
} box_digit;

typedef struct {
    box_digit phase, tile, column;
    divisor step;      /* how far the loop moves b */
    i32 size;          /* columns, of all phases */
    i32 first_phase;   /* in the table */
    i32 coordinate[2]; /* of a and of b, that this axis and no other moves */
    i32 stride;        /* how far a column moves b */
    i32 reach, limit;  /* a step is left out if b's coordinate is at most -reach, or at least limit */
    i32 shift;         /* of this axis's field, in a word that holds a column's place in its tile */
    i64 out_stride;    /* of a column */
} box_axis;

typedef struct __attribute__((aligned(16))) {
    box_operand operand[2];

    /* Jobs count through phases, tiles of rows, tiles of columns, groups and splits. */
    box_digit row_tile, group, split;
    i32 stagger; /* how far a block moves among the jobs of a round, from one to the next */
    i32 jobs, rows, tile_rows, width;
    i32 chunks, slices, last_slices; /* a step has `slices` of 16, but fewer in the last chunk */
    i32 reuse_bytes; /* if not 0, one box of b serves the whole loop of the last axis, read further on each time */

    i32 squad_rows, squad_columns; /* where the second squad's part of the tile starts */
    i32 run_bytes;                 /* of the output, that are aligned neighbours */
    u32 guards;                    /* the top bit of each field */
    i64 row_stride, group_stride, split_stride, squad_stride, bias_stride;
    epilogue_args epilogue; /* the residual has the output's strides */
    i32 out_copies; /* boxes in which the copy engine stores a tile, if it does: the rows, then the columns' axes */
    box_corner per_out_copy;
    i32 admits; /* as in relayout_args */

    box_axis axis[BOX_AXES];
    box_phase phase[BOX_PHASES];
} box_product;

typedef struct {
    tensor_map map[3];
    box_product product;
} boxes_args;
