/* dq in the same launch as dk and dv (FUSED), for narrow heads.
 * Tile:  COLS = 64 queries by the head size, summed over the block's ROWS keys.
 * Flow:  the working squads leave their gradients of the scores in shared memory, and one more multiplies them by k.
 * Why:   it takes five products and one exponential for each score, where two launches take seven and two. A block goes
 *        through all keys of a head in order, so each sum stays with one thread and the bits repeat. Between tiles of
 *        keys the sums wait in what is left of shared memory, or else in the block's own part of the workspace. */
#pragma once

#include "ops/attention/gpu_backward.cuh"
#include "ops/attention/hopper_products.cuh"

#if FUSED
#define SQUAD_THREADS (SQUAD_WAVES * WAVE)
#define DQ_TILE_FLOATS (COLS * 16 * HEAD_FRAGS)

DEVICE void leave_changes(const frag_a *changes, turn now) {
    UNROLL
    for (int n = 0; n < SCORE_FRAGS; n++) store_a((elem *)changes_tile(now), COLS, 16 * wave_id(), 16 * n, changes[n]);
    squad_publish();
    hand_over(full_gate(CHANGES_RING, now));
}

DEVICE void multiply_changes(frag_sum *dq, turn own, turn now) {
    wait_until_full(CHANGES_RING, now);
    squad_start();
    UNROLL
    for (int k = 0; k < ROWS; k += 16)
        squad_multiply<16 * HEAD_FRAGS, true, true>(dq, operand_at(changes_tile(now), ROWS, k, 0),
                                                    operand_at(own_head_tile(own), ROWS, k, 0), k > 0, elem());
    squad_commit();
    squad_wait(0);
    squad_settle(dq, HEAD_FRAGS);
    release(HEAD_RING, now);
}

/* Whether the tiles of keys before and after this one meet a tile of queries too. */
DEVICE bool met_before(const work &w, place tile) { return w.first && tile.row < end_query(w.s, w.first - 1); }

DEVICE bool meets_later(const work &w, place tile) {
    int next = w.first + ROWS;
    return next < w.s.keys && first_query(w.s, next) < MIN(tile.row + COLS, w.s.queries);
}

/* This thread's first four sums of a tile. The next four are SQUAD_THREADS runs later. */
DEVICE float *waiting_dq(const attention_args &args, const work &w, place tile) {
    int group = (int)args.group.value, tiles = (int)(args.padded_queries / COLS);
    i64 number = (i64)(tile.head - w.owner * group) * tiles + tile.row / COLS;
    float *room = number < args.schedule.dq_tiles_here
                      ? (float *)spare_memory()
                      : args.waiting_dq + (i64)block_id() * group * tiles * DQ_TILE_FLOATS;
    return room + number * DQ_TILE_FLOATS + thread_id() % SQUAD_THREADS * 4;
}

/* gpu_numbers.cu has cleared the rows that see no key. */
DEVICE void store_dq(const attention_args &args, frag_sum *dq, const work &w, place tile) {
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        place query = {tile.batch, tile.head, tile.row + wave_id() % SQUAD_WAVES * 16 + sum_row(sum_index(r, 0))};
        scale_row(dq, HEAD_FRAGS, r, args.scale);
        row_target to = {(char *)args.data[ATTN_DQ] + offset_of(args, ATTN_DQ, query) * bytes_of(OUT_TYPE),
                         column_stride(args, ATTN_DQ, OUT_RUN), sees_a_key(w.s, query.row) ? HEAD : 0, OUT_TYPE,
                         OUT_RUN};
        store_row(to, dq, HEAD_FRAGS, r);
    }
}

DEVICE void add_to_dq(const attention_args &args, const work &w, place tile, turn own, turn now) {
    frag_sum total[HEAD_FRAGS] = {}, part[HEAD_FRAGS];
    float *waiting = waiting_dq(args, w, tile);
    if (met_before(w, tile)) {
        UNROLL
        for (int i = 0; i < 2 * HEAD_FRAGS; i++)
            load_f32(total[i / 2].v + i % 2 * 4, waiting + i * 4 * SQUAD_THREADS, 4);
    }
    multiply_changes(part, own, now);
    UNROLL
    for (int i = 0; i < HEAD_FRAGS * SUM_SIZE; i++)
        total[i / SUM_SIZE].v[i % SUM_SIZE] += part[i / SUM_SIZE].v[i % SUM_SIZE];
    if (!meets_later(w, tile)) return store_dq(args, total, w, tile);
    UNROLL
    for (int i = 0; i < 2 * HEAD_FRAGS; i++) store_f32(waiting + i * 4 * SQUAD_THREADS, total[i / 2].v + i % 2 * 4, 4);
}

DEVICE void sum_dq(const attention_args &args) {
    for (turn own = {}, now = {};; own = next_turn(own, OWN_STAGES)) {
        work w = await_work(own);
        if (w.tiles == NO_MORE_WORK) return;
        place tile = first_tile(args, w);
        NO_UNROLL
        for (int left = steps_of(args, w); left; left--, tile = next_tile(w, tile), now = next_turn(now, STAGES))
            add_to_dq(args, w, tile, own, now);
        release(OWN_RING, own);
    }
}
#else
DEVICE void leave_changes(const frag_a *, turn) {}
#endif
