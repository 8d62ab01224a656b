/* The portable matrix main loop, a part of gemm.cuh.
 * Flow:  a wave loads its next fragments while it multiplies the last.
 * Why:   one barrier a step, placed after a stage's last read, both frees that stage and publishes the next. */
#pragma once

#define FRAGS_K (TILE_K / WAVES_K / FRAG_K)

/* Rounding builds up in a long sum, the more so as matrix units round towards zero. With LONG_SUM, the running sums are
 * moved into a second set after this many steps. */
#define STEPS_PER_FLUSH 64

struct wave_operands {
    frag_a a[FRAGS_M];
    frag_b b[FRAGS_N];
};

DEVICE wave_operands load_operands(const elem *stage, int frag) {
    wave_operands o;
    int k = (wave_k() * FRAGS_K + frag) * FRAG_K;
    UNROLL
    for (int i = 0; i < FRAGS_M; i++)
        o.a[i] = load_a(stage, tile_cols(FORM_A), (i * WAVES_M + wave_m()) * 16, k, !A_ALONG_K);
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
    gemm_feed feed = feed_start(args, job);
    elem *ring = (elem *)shared_memory(), *stage = ring;
    NO_UNROLL
    for (int s = 0; s < STAGES; s++) feed_step(feed, args, job, ring + s * STAGE_SIZE);
    copy_wait(STAGES - 1);
    block_barrier();

    wave_sums sums = {}, flushed = {};
    wave_operands now = load_operands(stage, 0);
    NO_UNROLL
    while (feed.k - STAGES * TILE_K < feed.end) {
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
        feed_step(feed, args, job, spent);
        if (LONG_SUM && feed.k / TILE_K % STEPS_PER_FLUSH == 0) move_sums(flushed, sums);
    }
    if (LONG_SUM) move_sums(sums, flushed);
    return sums;
}

DEVICE void gemm_run(const gemm_args &args) {
    gemm_job job = gemm_job_of(args);
    follow_last_launch();
    gemm_store(args, job, gemm_sum(args, job));
}
