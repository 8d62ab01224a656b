/* From a job's sums to the output, a part of gemm.cuh. Sums cross shared memory in bands, laid out so that the rows of
 * a fragment meet different banks. */
#pragma once

#include "blocks/gpu/gemm_job.cuh"

#if HOPPER /* Each wave has a band of its own after the ring, which is being filled for the next job. */
#define BAND_THREADS WAVE
#define BAND_ROWS 16
#define BAND_COLS 64
DEVICE void band_barrier() { wave_barrier(); }
DEVICE int band_first_row() { return wave_m() * 16; }
DEVICE sum_type *band_at(int row, int col) {
    sum_type *bands = (sum_type *)((elem *)shared_memory() + STAGES * STAGE_SIZE);
    return bands + ((wave_m() * BAND_ROWS + row) * BAND_COLS + (col ^ (u32)row % 4 * 8));
}
#else /* The block's band takes the ring's place, and has a row of fragments from each wave. */
#define BAND_THREADS THREADS
#define BAND_ROWS (WAVES_M * 16)
#define BAND_COLS TILE_N
DEVICE void band_barrier() { block_barrier(); }
DEVICE int band_first_row() { return 0; }
DEVICE sum_type *band_at(int row, int col) { return (sum_type *)shared_memory() + row * (BAND_COLS + 8) + col; }
#endif

#define BANDS_IN_ROW (TILE_N / BAND_COLS)
#define BAND_FRAGS (FRAGS_N / BANDS_IN_ROW)
#define BAND_ACROSS MIN(BAND_COLS / OUT_RUN, BAND_THREADS)
#define BAND_DOWN (BAND_THREADS / BAND_ACROSS)
#define BAND_COLUMNS (BAND_COLS / OUT_RUN / BAND_ACROSS)

DEVICE void write_band(const frag_sum *frags) {
    int row = wave_k() * BAND_ROWS + wave_m() * 16 % BAND_ROWS, col = wave_n() * BAND_FRAGS * 16;
    UNROLL
    for (int j = 0; j < BAND_FRAGS; j++) {
        UNROLL
        for (int i = 0; i < SUM_SIZE; i += SUM_RUN)
            store_words(band_at(row + sum_row(i), col + j * 16 + sum_col(i)), (const u32 *)&frags[j].v[i], 4 * SUM_RUN);
    }
}

DEVICE void read_run(sum_type *run, int row, int col) {
    load_words((u32 *)run, band_at(row, col), 4 * OUT_RUN);
    UNROLL
    for (int w = 1; w < WAVES_K; w++) {
        sum_type more[OUT_RUN];
        load_words((u32 *)more, band_at(w * BAND_ROWS + row, col), 4 * OUT_RUN);
        UNROLL
        for (int i = 0; i < OUT_RUN; i++) run[i] += more[i];
    }
}

/* A kernel that defines GEMM_OWN_STORE supplies this, and is handed the OUT_RUN sums from column n of row m on. */
DEVICE void gemm_own_store(const gemm_args &args, const gemm_job &job, index_t m, index_t n, const sum_type *run);

DEVICE void store_band_run(const gemm_args &args, const gemm_job &job, const out_column &column, index_t m, index_t n,
                           int row, int col, bool no_beta) {
    sum_type run[OUT_RUN];
    read_run(run, row, col);
#ifdef GEMM_OWN_STORE
    gemm_own_store(args, job, m, n, run);
#else
    sum_type *partial = (sum_type *)args.partial + job.split * args.partial_size +
                        job.group * args.axis[GEMM_M].size * args.partial_pitch;
    if (PARTIAL) store_words(partial + (m * args.partial_pitch + n), (const u32 *)run, 4 * OUT_RUN);
    else store_run(args, column, m, run, OUT_RUN, no_beta);
#endif
}

DEVICE void store_band(const gemm_args &args, const gemm_job &job, index_t first_m, index_t first_n) {
    u32 thread = (u32)thread_id() % BAND_THREADS;
    int rows = MIN((index_t)args.axis[GEMM_M].size - first_m, BAND_ROWS), top = thread / BAND_ACROSS;
    /* Few waves store at once, so the usual band gets a loop without branches, in which the runs overlap. */
    bool usual = BAND_ROWS % BAND_DOWN == 0 && rows == BAND_ROWS && (PARTIAL || args.epilogue.beta == 0);
    UNROLL
    for (int c = 0; c < BAND_COLUMNS; c++) {
        int col = (thread % BAND_ACROSS + c * BAND_ACROSS) * OUT_RUN;
        index_t n = first_n + col;
        if (n >= (index_t)args.axis[GEMM_N].size) return;
        out_column column = out_column_at(args, job.group_digits, n);
        if (usual) {
            UNROLL_BY_4
            for (int down = 0; down < BAND_ROWS; down += BAND_DOWN)
                store_band_run(args, job, column, first_m + top + down, n, top + down, col, true);
        } else {
            NO_UNROLL
            for (int row = top; row < rows; row += BAND_DOWN)
                store_band_run(args, job, column, first_m + row, n, row, col, false);
        }
    }
}

DEVICE void gemm_store(const gemm_args &args, const gemm_job &job, const wave_sums &sums) {
    NO_UNROLL
    for (u32 band = 0; band < FRAGS_M * BANDS_IN_ROW; band++) {
        band_barrier();
        UNROLL
        for (int i = 0; i < FRAGS_M * BANDS_IN_ROW; i++) /* registers cannot be indexed by `band` */
            if (i == band) write_band(&sums.at[i / BANDS_IN_ROW][i % BANDS_IN_ROW * BAND_FRAGS]);
        band_barrier();
        store_band(args, job, job.m + (int)(band / BANDS_IN_ROW) * WAVES_M * 16 + band_first_row(),
                   job.n + (int)(band % BANDS_IN_ROW) * BAND_COLS);
    }
}
