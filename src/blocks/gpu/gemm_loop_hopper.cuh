/* Hopper's matrix main loop, a part of gemm.cuh.
 * Tile:  a squad has 64 rows of each of FRAGS_M stripes, and all the columns.
 * Flow:  the block stays for many jobs. Its last squad only fills the ring; the others multiply from it and store.
 *        Each stage has one gate that says it is filled and one that says it is emptied.
 * Why:   working out addresses never holds up the matrix unit, and the next job's first steps arrive while this one is
 *        stored. Two squads on a unit, of one block or of two, keep it busy while each waits for its own products. */
#pragma once

#define STARTING_REGISTERS (65536 / RESIDENT / BLOCK_THREADS / 8 * 8)
#define FETCH_REGISTERS (THREADS > FETCHERS ? 120 : 88)
#define SUM_REGISTERS ((STARTING_REGISTERS * BLOCK_THREADS - FETCH_REGISTERS * FETCHERS) / THREADS / 8 * 8)
#define MOVES_REGISTERS (FRAGS_M * FRAGS_N * SUM_SIZE >= 128)

/* A place in the ring, and how often it has been passed. */
struct ring_turn {
    int stage, round;
};

DEVICE void next_turn(ring_turn &t) {
    if (++t.stage == STAGES) t.stage = 0, t.round ^= 1;
}

DEVICE elem *stage_of(int stage) { return (elem *)shared_memory() + stage * STAGE_SIZE; }
DEVICE u64 *filled_gate(int stage) {
    return (u64 *)((sum_type *)stage_of(STAGES) + WAVES_M * BAND_ROWS * BAND_COLS) + stage;
}
DEVICE u64 *emptied_gate(int stage) { return filled_gate(STAGES + stage); }

DEVICE void fetch_jobs(const gemm_args &args) {
    if (MOVES_REGISTERS) squad_shrink(FETCH_REGISTERS);
    ring_turn turn = {};
    NO_UNROLL
    for (u32 number = block_id(); number < (u32)args.jobs; number += block_count()) {
        gemm_job job = gemm_job_of(args, number);
        NO_UNROLL
        for (gemm_feed feed = feed_start(args, job); feed.k < feed.end; next_turn(turn)) {
            gate_wait(emptied_gate(turn.stage), turn.round - 1);
            feed_step(feed, args, job, stage_of(turn.stage));
            gate_arrive_after_copies(filled_gate(turn.stage));
        }
    }
    copy_wait(0);
}

DEVICE u64 step_operand(const elem *tile, bool along_k, int extent, int first, int k) {
    return along_k ? squad_operand(tile, extent, TILE_K, first, k) : squad_operand(tile, TILE_K, extent, k, first);
}

DEVICE void multiply_step(wave_sums &sums, const elem *stage, int first_row) {
    squad_publish();
    squad_start();
    UNROLL
    for (int k = 0; k < TILE_K; k += FRAG_K) {
        u64 b = step_operand(stage + TILE_M * TILE_K, B_ALONG_K, TILE_N, 0, k);
        UNROLL
        for (int i = 0; i < FRAGS_M; i++) {
            u64 a = step_operand(stage, A_ALONG_K, TILE_M, i * WAVES_M * 16 + first_row, k);
            squad_multiply<TILE_N, !A_ALONG_K, !B_ALONG_K>(sums.at[i], a, b, true, elem());
        }
    }
    squad_commit();
    squad_wait(0);
    squad_settle(sums.at[0], FRAGS_M * FRAGS_N);
}

DEVICE void multiply_jobs(const gemm_args &args, int squad) {
    if (MOVES_REGISTERS) squad_grow(SUM_REGISTERS);
    ring_turn turn = {};
    NO_UNROLL
    for (u32 number = block_id(); number < (u32)args.jobs; number += block_count()) {
        gemm_job job = gemm_job_of(args, number);
        wave_sums sums = {};
        NO_UNROLL
        for (gemm_feed feed = feed_start(args, job); feed.k < feed.end; feed.k += TILE_K, next_turn(turn)) {
            gate_wait(filled_gate(turn.stage), turn.round);
            multiply_step(sums, stage_of(turn.stage), squad * 64);
            if (!lane_id()) gate_arrive(emptied_gate(turn.stage));
        }
        gemm_store(args, job, sums);
    }
}

DEVICE void gemm_run(const gemm_args &args) {
    if (!thread_id()) {
        UNROLL
        for (int s = 0; s < STAGES; s++) gate_open(filled_gate(s), FETCHERS), gate_open(emptied_gate(s), WAVES_M);
    }
    block_barrier();
    follow_last_launch();
    int squad = wave_read(wave_id() / SQUAD_WAVES, 0); /* so that the compiler knows that all lanes agree */
    if (squad == WAVES_M / SQUAD_WAVES) fetch_jobs(args);
    else multiply_jobs(args, squad);
}
