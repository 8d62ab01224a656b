/* The parts of gemm.cuh that both main loops use: finding a job, and copying its steps. */
#pragma once

#define THREADS (WAVES_M * WAVES_N * WAVES_K * WAVE)
#define FETCHERS (HOPPER ? 128 : THREADS)
#define BLOCK_THREADS (THREADS + (HOPPER ? FETCHERS : 0))

#include "blocks/gpu/gemm_fetch.cuh"

#define FRAGS_M (TILE_M / WAVES_M / 16)
#define FRAGS_N (TILE_N / WAVES_N / 16)
#define STAGE_SIZE ((TILE_M + TILE_N) * TILE_K)
#define FORM_A (operand_form{GEMM_A, GEMM_M, M_DIGITS, TILE_M, A_RUN, A_BOUNDS, A_ALONG_K, A_REUSED})
#define FORM_B (operand_form{GEMM_B, GEMM_N, N_DIGITS, TILE_N, B_RUN, B_BOUNDS, B_ALONG_K, B_REUSED})

/* One tile of the output, over one split of k. */
struct gemm_job {
    index_t group, split, m, n;
    digits group_digits;
    place a, b; /* the operands' origins */
    gemm_axis sum_axis;
};

struct wave_sums {
    frag_sum at[FRAGS_M][FRAGS_N];
};

DEVICE int wave_n() { return wave_id() % WAVES_N; }
DEVICE int wave_m() { return wave_id() / WAVES_N % WAVES_M; }
DEVICE int wave_k() { return WAVES_K > 1 ? wave_id() / (WAVES_M * WAVES_N) : 0; }

/* A kernel that defines GEMM_OWN_JOB supplies this, to change a job's origins or its sum. */
DEVICE void gemm_own_job(const gemm_args &args, gemm_job &job);

DEVICE gemm_job gemm_job_of(const gemm_args &args, int number = block_id()) {
    gemm_job job;
    int rest = number;
    job.group = take_digit(rest, args.groups);
    index_t near = take_digit(rest, args.near_tiles), far = take_digit(rest, args.far_tiles);
    job.split = rest;
    job.m = (args.near_is_n ? far : near) * TILE_M;
    job.n = (args.near_is_n ? near : far) * TILE_N;
    job.group_digits = digits_of(args.axis[GEMM_G], G_DIGITS, job.group);
    job.a = group_origin(args.view[GEMM_A], job.group_digits);
    job.b = group_origin(args.view[GEMM_B], job.group_digits);
    job.sum_axis = args.axis[GEMM_K];
#ifdef GEMM_OWN_JOB
    gemm_own_job(args, job);
#endif
    return job;
}

/* Where the next step to be copied into the ring comes from. */
struct gemm_feed {
    operand_reader a, b;
    index_t k, end;
};

DEVICE gemm_feed feed_start(const gemm_args &args, const gemm_job &job) {
    gemm_feed feed;
    reader_start(feed.a, FORM_A, args, job.a, job.m);
    reader_start(feed.b, FORM_B, args, job.b, job.n);
    feed.k = job.split * (index_t)args.split_length;
    feed.end = MIN(feed.k + (index_t)args.split_length, (index_t)job.sum_axis.size);
    return feed;
}

/* Starts copying the next step, if there is one, as one group of copies. */
DEVICE void feed_step(gemm_feed &feed, const gemm_args &args, const gemm_job &job, elem *stage) {
    if (feed.k < feed.end) {
        reader_fetch(feed.a, FORM_A, args, job.sum_axis, feed.k, feed.end, stage);
        reader_fetch(feed.b, FORM_B, args, job.sum_axis, feed.k, feed.end, stage + TILE_M * TILE_K);
    }
    copy_commit();
    feed.k += TILE_K;
}
