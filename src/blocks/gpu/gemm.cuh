/* The portable matrix main loop, for any product that gemm_args.h can describe.
 * Tile:  TILE_M x TILE_N sums, shared by WAVES_M x WAVES_N waves; WAVES_K such sets each take a slice of every step.
 * Flow:  steps of TILE_K pass through a ring of STAGES shared tiles. A wave loads its next fragments while it
 * multiplies the last. At the end the sums cross shared memory, so that each thread stores runs of neighbouring
 * outputs. Why:   one barrier a step, placed after a stage's last read, both frees that stage and publishes the next.
 * Needs: n is the axis on which the output is contiguous; the host exchanges a and b to make it so. */
#pragma once

#define THREADS (WAVES_M * WAVES_N * WAVES_K * WAVE)

#include "blocks/gpu/gemm_fetch.cuh"

#define FRAGS_M (TILE_M / WAVES_M / 16)
#define FRAGS_N (TILE_N / WAVES_N / 16)
#define FRAGS_K (TILE_K / WAVES_K / FRAG_K)
#define STAGE_SIZE ((TILE_M + TILE_N) * TILE_K)
#define FORM_A (operand_form{GEMM_A, GEMM_M, M_DIGITS, TILE_M, A_RUN, A_BOUNDS, A_ALONG_K, A_REUSED})
#define FORM_B (operand_form{GEMM_B, GEMM_N, N_DIGITS, TILE_N, B_RUN, B_BOUNDS, B_ALONG_K, B_REUSED})

/* Rounding builds up in a long sum, the more so as matrix units round towards zero. With LONG_SUM, the running sums are
 * moved into a second set after this many steps. */
#define STEPS_PER_FLUSH 64

/* A block's share of the work. */
struct gemm_job {
    index_t group, split, m, n;
    digits group_digits;
    place a, b; /* the operands' origins */
    gemm_axis sum_axis;
};

struct wave_sums {
    frag_sum at[FRAGS_M][FRAGS_N];
};

struct wave_operands {
    frag_a a[FRAGS_M];
    frag_b b[FRAGS_N];
};

DEVICE int wave_n() { return wave_id() % WAVES_N; }
DEVICE int wave_m() { return wave_id() / WAVES_N % WAVES_M; }
DEVICE int wave_k() { return WAVES_K > 1 ? wave_id() / (WAVES_M * WAVES_N) : 0; }

DEVICE gemm_job gemm_job_of(const gemm_args &args) {
    gemm_job job;
    int rest = block_id();
    job.group = take_digit(rest, args.groups);
    index_t near = take_digit(rest, args.near_tiles), far = take_digit(rest, args.far_tiles);
    job.split = rest;
    job.m = (args.near_is_n ? far : near) * TILE_M;
    job.n = (args.near_is_n ? near : far) * TILE_N;
    job.group_digits = digits_of(args.axis[GEMM_G], G_DIGITS, job.group);
    job.a = group_origin(args.view[GEMM_A], job.group_digits);
    job.b = group_origin(args.view[GEMM_B], job.group_digits);
    job.sum_axis = args.axis[GEMM_K];
    return job;
}

DEVICE wave_operands load_operands(const elem *stage, int frag) {
    wave_operands o;
    int k = (wave_k() * FRAGS_K + frag) * FRAG_K;
    UNROLL
    for (int i = 0; i < FRAGS_M; i++)
        o.a[i] = load_a(stage, tile_cols(FORM_A), (wave_m() * FRAGS_M + i) * 16, k, !A_ALONG_K);
    UNROLL
    for (int j = 0; j < FRAGS_N; j++)
        o.b[j] = load_b(stage + TILE_M * TILE_K, tile_cols(FORM_B), (wave_n() * FRAGS_N + j) * 16, k, !B_ALONG_K);
    return o;
}

DEVICE void multiply_operands(wave_sums &sums, const wave_operands &o) {
    UNROLL
    for (int i = 0; i < FRAGS_M; i++) {
        UNROLL
        for (int j = 0; j < FRAGS_N; j++) multiply_add(sums.at[i][j], o.a[i], o.b[j]);
    }
}

DEVICE void move_sums(wave_sums &to, wave_sums &from) {
    UNROLL
    for (int f = 0; f < FRAGS_M * FRAGS_N; f++) {
        UNROLL
        for (int i = 0; i < SUM_SIZE; i++)
            to.at[f / FRAGS_N][f % FRAGS_N].v[i] += from.at[f / FRAGS_N][f % FRAGS_N].v[i];
    }
    from = wave_sums();
}

DEVICE wave_sums gemm_sum(const gemm_args &args, const gemm_job &job) {
    elem *ring = (elem *)shared_memory();
    operand_reader a, b;
    reader_start(a, FORM_A, args, job.a, job.m);
    reader_start(b, FORM_B, args, job.b, job.n);
    index_t k = job.split * (index_t)args.split_length;
    index_t end = MIN(k + (index_t)args.split_length, (index_t)job.sum_axis.size);

    NO_UNROLL
    for (int s = 0; s < STAGES; s++) {
        if (k + s * TILE_K < end) {
            reader_fetch(a, FORM_A, args, job.sum_axis, k + s * TILE_K, end, ring + s * STAGE_SIZE);
            reader_fetch(b, FORM_B, args, job.sum_axis, k + s * TILE_K, end, ring + s * STAGE_SIZE + TILE_M * TILE_K);
        }
        copy_commit();
    }
    copy_wait(STAGES - 1);
    block_barrier();

    wave_sums sums = {}, flushed = {};
    elem *stage = ring;
    wave_operands now = load_operands(stage, 0);
    NO_UNROLL
    for (; k < end; k += TILE_K) {
        UNROLL
        for (int frag = 1; frag < FRAGS_K; frag++) {
            wave_operands next = load_operands(stage, frag);
            multiply_operands(sums, now);
            now = next;
        }
        copy_wait(STAGES - 2);
        block_barrier();
        elem *spent = stage;
        stage = stage == ring + (STAGES - 1) * STAGE_SIZE ? ring : stage + STAGE_SIZE;
        wave_operands next = load_operands(stage, 0);
        multiply_operands(sums, now);
        now = next;
        if (k + STAGES * TILE_K < end) {
            reader_fetch(a, FORM_A, args, job.sum_axis, k + STAGES * TILE_K, end, spent);
            reader_fetch(b, FORM_B, args, job.sum_axis, k + STAGES * TILE_K, end, spent + TILE_M * TILE_K);
        }
        copy_commit();
        if (LONG_SUM && k / TILE_K % STEPS_PER_FLUSH == 0) move_sums(flushed, sums);
    }
    if (LONG_SUM) move_sums(sums, flushed);
    return sums;
}

/* Sums leave in bands: one row of fragments from each wave. The padding spreads a fragment's rows over the banks. */
#define BAND_ROWS (WAVES_M * 16)
#define BAND_PITCH (TILE_N + 8)
#define BAND_ACROSS MIN(TILE_N / OUT_RUN, THREADS)
#define BAND_DOWN (THREADS / BAND_ACROSS)
#define BAND_COLUMNS (TILE_N / OUT_RUN / BAND_ACROSS)

DEVICE void write_band(sum_type *band, const frag_sum *frags) {
    band += (wave_k() * BAND_ROWS + wave_m() * 16) * BAND_PITCH + wave_n() * FRAGS_N * 16;
    UNROLL
    for (int j = 0; j < FRAGS_N; j++) {
        UNROLL
        for (int i = 0; i < SUM_SIZE; i += SUM_RUN)
            store_words(band + sum_row(i) * BAND_PITCH + j * 16 + sum_col(i), (const u32 *)&frags[j].v[i], 4 * SUM_RUN);
    }
}

DEVICE void read_run(sum_type *run, const sum_type *from) {
    load_words((u32 *)run, from, 4 * OUT_RUN);
    UNROLL
    for (int w = 1; w < WAVES_K; w++) {
        sum_type more[OUT_RUN];
        load_words((u32 *)more, from + w * BAND_ROWS * BAND_PITCH, 4 * OUT_RUN);
        UNROLL
        for (int i = 0; i < OUT_RUN; i++) run[i] += more[i];
    }
}

/* A kernel that defines GEMM_OWN_STORE supplies this, and is handed the OUT_RUN sums from column n of row m on. */
DEVICE void gemm_own_store(const gemm_args &args, const gemm_job &job, index_t m, index_t n, const sum_type *run);

DEVICE void gemm_store(const gemm_args &args, const gemm_job &job, const wave_sums &sums) {
    sum_type *band = (sum_type *)shared_memory();
    sum_type *partial = (sum_type *)args.partial + job.split * args.partial_size +
                        job.group * args.axis[GEMM_M].size * args.partial_pitch;
    int first_col = (u32)thread_id() % BAND_ACROSS * OUT_RUN;
    out_column columns[BAND_COLUMNS];
    UNROLL
    for (int c = 0; c < BAND_COLUMNS; c++)
        columns[c] = out_column_at(args, job.group_digits, job.n + first_col + c * BAND_ACROSS * OUT_RUN);

    NO_UNROLL
    for (int pass = 0; pass < FRAGS_M; pass++) {
        block_barrier();
        UNROLL
        for (int i = 0; i < FRAGS_M; i++) /* registers cannot be indexed by `pass` */
            if (i == pass) write_band(band, sums.at[i]);
        block_barrier();
        UNROLL_BY_4
        for (int r = 0; r < CEIL_DIV(BAND_ROWS, BAND_DOWN); r++) {
            int row = (u32)thread_id() / BAND_ACROSS + r * BAND_DOWN;
            index_t m = job.m + (row / 16 * FRAGS_M + pass) * 16 + row % 16;
            UNROLL
            for (int c = 0; c < BAND_COLUMNS; c++) {
                int col = first_col + c * BAND_ACROSS * OUT_RUN;
                if (row >= BAND_ROWS || m >= (index_t)args.axis[GEMM_M].size ||
                    job.n + col >= (index_t)args.axis[GEMM_N].size)
                    continue;
                sum_type run[OUT_RUN];
                read_run(run, band + row * BAND_PITCH + col);
#ifdef GEMM_OWN_STORE
                gemm_own_store(args, job, m, job.n + col, run);
#else
                if (PARTIAL) store_words(partial + m * args.partial_pitch + job.n + col, (const u32 *)run, 4 * OUT_RUN);
                else store_run(args, columns[c], m, run);
#endif
            }
        }
    }
}
