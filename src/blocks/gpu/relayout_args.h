/* Copies of up to two tensors into dense channels-last form: see relayout.cu. */
#pragma once

#include "blocks/gpu/divisor_args.h"

enum { RELAYOUT_PIXELS = 2 }; /* the fewest that a thread takes, in several runs if they are shorter */

typedef struct {
    const void *from;
    void *to;
    i64 pixels;                     /* over the whole batch */
    i64 pixel_run;                  /* neighbours that are loaded at once */
    divisor size[3];                /* of the spatial axes, innermost first */
    i64 stride[4];                  /* of those, and of the batch */
    i64 channels, channel_stride;   /* in one group */
    divisor group_runs;             /* runs of channels in a padded group, */
    i64 runs;                       /* and in a whole pixel */
    divisor lanes, blocks_in_pixel; /* runs of channels in a block, and blocks side by side */
} relayout_job;

typedef struct {
    relayout_job job[2];
    i64 first_blocks; /* how many the first job has */
    i64 admits;       /* the next launch early, which pays only if that has one block for each unit */
} relayout_args;
