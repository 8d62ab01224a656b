/* The arguments of gpu_fold.cu and gpu_unfold.cu: see gpu_fold.h. Axes count from the innermost. */
#pragma once

#include "blocks/gpu/divisor_args.h"
#include "blocks/gpu/epilogue_args.h"

enum { FOLD_THREADS = 256, FOLD_IMAGES = 4 /* that a thread copies */, UNFOLD_LANES = 8 /* that share a sum */ };

/* A cell holds `places` neighbours on this axis, and starts `step` after the last. */
typedef struct {
    divisor cells, places;
    i64 step, start, size, stride;
} fold_axis;

/* x or w, whose filters count as images. */
typedef struct {
    const void *from;
    void *to;
    fold_axis axis[3];
    divisor channels, cell;      /* elements in a cell, with its padding */
    divisor near_runs, far_runs; /* of 8 in a cell: the first are taken by neighbouring threads */
    i64 origin, channel_stride, image_stride, images;
} fold_job;

typedef struct {
    fold_job job[2];
    i64 first_blocks; /* how many the first job has */
} fold_args;

typedef struct {
    fold_job w; /* from the partial sums */
    i64 parts, part_size;
    epilogue_args epilogue;
} unfold_args;
