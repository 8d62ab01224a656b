/* Folds x and w: see gpu_fold.h.
 * Tile:  a thread gathers one run of 16 bytes, in each of a few images.
 * Why:   the places of a run's elements take longer to work out than to copy, and are the same in every image. */
#include "ops/conv/gpu_fold.cuh"

DEVICE void fold_run(const fold_job &job, index_t rest) {
    int run = take_digit(rest, job.near_runs);
    index_t cell[3] = {take_digit(rest, job.axis[0].cells)};
    run += take_digit(rest, job.far_runs) * (int)job.near_runs.value;
    cell[1] = take_digit(rest, job.axis[1].cells), cell[2] = take_digit(rest, job.axis[2].cells);
    index_t first = rest * FOLD_IMAGES, at = 0, image_size = (index_t)job.cell.value;
    UNROLL
    for (int a = 0; a < 3; a++) at += cell[a] * image_size, image_size *= (index_t)job.axis[a].cells.value;

    u32 halves[FOLD_IMAGES][8] = {};
    UNROLL
    for (int e = 0; e < 8; e++) {
        index_t offset;
        bool present = unfolded(job, cell, 8 * run + e, offset);
        UNROLL
        for (int i = 0; i < FOLD_IMAGES; i++)
            load_if(present && first + i < (index_t)job.images, halves[i][e],
                    (const u16 *)job.from + (offset + (first + i) * (index_t)job.image_stride), 2);
    }
    UNROLL
    for (int i = 0; i < FOLD_IMAGES; i++) {
        u32 words[4];
        UNROLL
        for (int w = 0; w < 4; w++) words[w] = halves[i][2 * w] | halves[i][2 * w + 1] << 16;
        if (first + i < (index_t)job.images)
            store_words((u16 *)job.to + ((first + i) * image_size + at + 8 * run), words, 16);
    }
}

KERNEL(conv_fold, fold_args, FOLD_THREADS, 1) {
    follow_last_launch();
    bool second = block_id() >= (int)args.first_blocks;
    index_t block = block_id() - (second ? (int)args.first_blocks : 0);
    if (second) fold_run(args.job[1], block * FOLD_THREADS + thread_id());
    else fold_run(args.job[0], block * FOLD_THREADS + thread_id());
}
