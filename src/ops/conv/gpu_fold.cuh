/* Where the elements of a folded tensor come from. */
#pragma once

#include "blocks/gpu/common.cuh"
#include "ops/conv/gpu_fold_args.h"

/* The offset in an image of one element of the cell at `cell`. False if that is padding. */
DEVICE bool unfolded(const fold_job &job, const index_t cell[3], int element, index_t &offset) {
    offset = (index_t)job.origin + take_digit(element, job.channels) * (index_t)job.channel_stride;
    bool present = true;
    UNROLL
    for (int a = 0; a < 3; a++) {
        const fold_axis &axis = job.axis[a];
        index_t at = (index_t)axis.start + cell[a] * (index_t)axis.step + take_digit(element, axis.places);
        present &= at >= 0 && at < (index_t)axis.size;
        offset += at * (index_t)axis.stride;
    }
    return present && !element;
}
