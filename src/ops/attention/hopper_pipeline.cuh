/* What attention's Hopper kernels share: a block stays on its multiprocessor and takes one tile of own rows after
 * another. One wave works out what comes next, feeds the copy engine, and runs ahead. The other squads own 64 rows
 * each. A FUSED pass has one more squad: see hopper_dq.cuh.
 *
 * Shared memory is three rings: of own tiles, of the other rows that make the scores (k or q), and of the other rows
 * of the value size (v or d_o). Each stage has a gate that says it is full, and one that says it is free. */
#pragma once

#include "blocks/gpu/hopper_copy.cuh"
#include "blocks/gpu/hopper_squad.cuh"
#include "ops/attention/gpu_scores.cuh"
#include "ops/attention/hopper_tiles.cuh"

#define SQUADS (ROW_WAVES / SQUAD_WAVES)
#define THREADS ((SQUADS + 1 + FUSED) * SQUAD_WAVES * WAVE)
#define FEEDER_REGISTERS (FP8 == FP8_BOTH ? 24 : SQUADS + FUSED == 3 ? 32 : 40)
#define DQ_REGISTERS 96

#define OWN_BYTES (TILE_BYTES(ROWS, HEAD_ELEMS) + (HEAD_SUMS + STAGES_O) * TILE_BYTES(ROWS, VALUE))
#define STAGE_BYTES (TILE_BYTES(COLS, HEAD_ELEMS) + VALUE_TILE_BYTES + FUSED * TILE_BYTES(ROWS, COLS))
#define NUMBERS_BYTES (OWN_KEYS ? COLS * (int)sizeof(row_numbers) : 0)

enum { OWN_RING, HEAD_RING, VALUE_RING, CHANGES_RING /* of a FUSED pass, freed with the HEAD_RING */, RINGS };
enum { NO_MORE_WORK = -1 }; /* as a count of tiles */

/* A place in a ring, and the parity of the lap. */
struct turn {
    int stage;
    u32 lap;
};

DEVICE turn next_turn(turn t, int stages) {
    return t.stage + 1 == stages ? turn{0, t.lap ^ 1} : turn{t.stage + 1, t.lap};
}

DEVICE char *own_head_tile(turn t) { return shared_memory() + t.stage * OWN_BYTES; }
DEVICE char *own_value_tile(turn t) { return own_head_tile(t) + TILE_BYTES(ROWS, HEAD_ELEMS); }
DEVICE char *own_o_tile(turn t) { return own_value_tile(t) + TILE_BYTES(ROWS, VALUE); }
DEVICE char *head_tile(turn t) { return own_head_tile(turn{OWN_STAGES}) + t.stage * STAGE_BYTES; }
DEVICE char *value_tile(turn t) { return head_tile(t) + TILE_BYTES(COLS, HEAD_ELEMS); }
DEVICE char *changes_tile(turn t) { return value_tile(t) + VALUE_TILE_BYTES; }
DEVICE char *numbers_tile(turn t) { return head_tile(turn{STAGES}) + t.stage * NUMBERS_BYTES; }
DEVICE u64 *full_gate(int ring, turn t) { return (u64 *)numbers_tile(turn{STAGES}) + (t.stage * RINGS + ring) * 2; }
DEVICE u64 *free_gate(int ring, turn t) { return full_gate(ring, t) + 1; }
DEVICE work *work_of_own_tile(turn t) { return (work *)full_gate(0, turn{MAX(STAGES, OWN_STAGES)}) + t.stage; }
DEVICE char *spare_memory() { return (char *)work_of_own_tile(turn{OWN_STAGES}); }

DEVICE void wait_until_full(int ring, turn t) { gate_wait(full_gate(ring, t), t.lap); }

DEVICE void release(int ring, turn t, bool wanted = true) { gate_arrive_if(wanted && !lane_id(), free_gate(ring, t)); }

/* A FUSED block takes all tiles of a unit, one after another. */
DEVICE bool find_fused_work(const attention_args &args, int number, work &w) {
    const work_order &plan = args.schedule;
    int tile = take_digit(number, plan.tiles);
    i64 unit = (i64)number * block_count() + block_id();
    if (unit >= plan.units) return false;
    int batch = (int)unit, split = take_digit(batch, plan.splits), owner = take_digit(batch, plan.owners);
    w = split_work(args, work_at(args, batch, owner, tile), split);
    return true;
}

/* The block's tiles of own rows are numbered from 0. False if it has no such tile; the middle one has no partner. */
DEVICE bool find_work(const attention_args &args, int &number, work &w) {
    if (FUSED) return find_fused_work(args, number, w);
    const work_order &plan = args.schedule;
    for (;; number++) {
        i64 unit = (i64)(number >> plan.paired) * block_count() + block_id();
        if (unit >= plan.units) return false;
        bool second = number & plan.paired;
        w = work_of(args, (int)unit, second);
        if (!second || 2 * w.first != (plan.own_tiles - 1) * ROWS) return true;
    }
}

/* ---- The feeding wave ---- */

/* The copy engine knows where the tensor ends, but not where a shorter sequence does, and what lies between may be
 * NaN. So the lanes copy a sequence's last tile themselves. */
DEVICE void feed_last_tile(const attention_args &args, char *tile, int index, place first, int valid, int rows,
                           int size) {
    const int runs = CEIL_DIV(size, PANEL_COLS) * PANEL_COLS / 8;
    NO_UNROLL
    for (int i = lane_id(); i < rows * runs; i += WAVE) {
        int row = i / runs, col = i % runs * 8;
        place at = {first.batch, first.head, first.row + row};
        bool present = at.row < valid && col < size;
        if (index != ATTN_Q && present) at = stored_key(args, at);
        copy_async(panel_at((elem *)tile, rows, PANEL_COLS, row, col),
                   (const elem *)args.data[index] + offset_of(args, index, at) + col, 16, present, false);
    }
    copy_commit();
    copy_wait(0);
    squad_publish();
}

/* One lane copies a tile as one box for each panel, or several lanes share the boxes of a paged cache. */
DEVICE void feed_tile(const attention_args &args, char *tile, const tensor_map &map, int index, const work &w,
                      place first, int rows, u64 *gate) {
    bool keys = index == ATTN_K || index == ATTN_V, paged = PAGED && keys;
    int size = index == ATTN_Q || index == ATTN_K ? HEAD_ELEMS : VALUE, valid = keys ? w.s.keys : w.s.queries;
    if (RAGGED && first.row + rows > valid && (paged || valid < (keys ? args.rule.keys : args.rule.queries)))
        return feed_last_tile(args, tile, index, first, valid, rows, size);
    if (lane_id() >= (paged ? rows / PAGE_BOX : 1)) return;
    if (paged) {
        first = stored_key(args, place{first.batch, first.head, first.row + lane_id() * PAGE_BOX});
        tile += lane_id() * TILE_BYTES(PAGE_BOX, PANEL_COLS);
    }
    gate_promise(gate, TILE_BYTES(paged ? PAGE_BOX : rows, size));
    UNROLL
    for (int col = 0; col < size; col += PANEL_COLS)
        copy_box(tile + TILE_BYTES(rows, col), map, col, first.row, first.head, first.batch, gate);
}

DEVICE void feed_bytes(char *to, const void *from, int bytes, u64 *gate) {
    if (lane_id()) return;
    gate_promise(gate, bytes);
    copy_bulk(to, from, bytes, gate);
}

DEVICE u64 *claim(int ring, turn t) {
    gate_wait(free_gate(ring, t), t.lap ^ 1);
    return full_gate(ring, t);
}

DEVICE void hand_over(u64 *gate) {
    wave_barrier();
    if (!lane_id()) gate_arrive(gate);
}

/* What the squads will read straight from memory for their row_numbers. */
DEVICE void prefetch_numbers(const attention_args &args, const work &w) {
    const int index = HAS_LSE ? ATTN_LSE : ATTN_ROW_MAX, step = STAGES_O ? ROWS : WAVE;
    place query = own_place(args, w, lane_id() * (step / WAVE));
    for (int done = 0; done < ROWS && query.row < w.s.queries; done += step, query.row += step) {
        copy_prefetch((const float *)args.data[index] + offset_of(args, index, query));
        for (int at = 0; !STAGES_O && at < VALUE * bytes_of(O_TYPE); at += 128)
            copy_prefetch((const char *)args.data[ATTN_O] + offset_of(args, ATTN_O, query) * bytes_of(O_TYPE) + at);
    }
}

/* Work without tiles is announced too, since its outputs have to be written. */
DEVICE void feed_own(const attention_args &args, const hopper_args &maps, const work &w, turn own) {
    u64 *gate = claim(OWN_RING, own);
    if (!lane_id()) *work_of_own_tile(own) = w;
    if (w.tiles > 0) {
        place first = own_place(args, w, 0);
        feed_tile(args, own_head_tile(own), maps.own[0], OWN_HEAD, w, first, ROWS, gate);
        if (HEAD_SUMS) feed_tile(args, own_value_tile(own), maps.own[1], OWN_VALUE, w, first, ROWS, gate);
        if (STAGES_O) feed_tile(args, own_o_tile(own), maps.own[2], ATTN_O, w, first, ROWS, gate);
    }
    hand_over(gate);
}

DEVICE void feed(const attention_args &args, const hopper_args &maps) {
    turn own = {}, other = {};
    for (int number = 0;; number++, own = next_turn(own, OWN_STAGES)) {
        work w = {};
        if (!find_work(args, number, w)) w.tiles = NO_MORE_WORK;
        else if (HEAD_SUMS && !OWN_KEYS) prefetch_numbers(args, w);
        feed_own(args, maps, w, own);
        if (w.tiles == NO_MORE_WORK) return;
        place tile = first_tile(args, w);
        NO_UNROLL
        for (int left = steps_of(args, w); left; left--, tile = next_tile(w, tile), other = next_turn(other, STAGES)) {
            u64 *gate = claim(HEAD_RING, other);
            feed_tile(args, head_tile(other), maps.other[0], OTHER_HEAD, w, tile, COLS, gate);
            if (OWN_KEYS) feed_bytes(numbers_tile(other), kept_numbers(args, tile), NUMBERS_BYTES, gate);
            hand_over(gate);
            gate = claim(VALUE_RING, other);
            if (FP8) feed_bytes(value_tile(other), laid_out_values(args, tile), VALUE_TILE_BYTES, gate);
            else feed_tile(args, value_tile(other), maps.other[1], OTHER_VALUE, w, tile, COLS, gate);
            hand_over(gate);
        }
    }
}

/* ---- The working squads ---- */

/* With TAKE_TURNS the squads start their products in a fixed order, so that one has the matrix unit while the
 * others are at their exponentials. */
DEVICE void await_turn(int squad) {
    if (TAKE_TURNS) squad_await(1 + squad);
}

DEVICE void pass_turn(int squad) {
    if (TAKE_TURNS) squad_pass(squad + 1 == SQUADS ? 1 : squad + 2);
}

/* The kernel defines it. If the work has tiles, it releases the own stage and moves `other` past those it used. */
DEVICE void do_work(const attention_args &args, const work &w, int squad, turn own, turn &other);

/* hopper_dq.cuh defines it for a FUSED pass, as the role of one more squad. */
DEVICE void sum_dq(const attention_args &args);

DEVICE work await_work(turn own) {
    wait_until_full(OWN_RING, own);
    work w = *work_of_own_tile(own);
    w.tiles = wave_read(w.tiles, 0); /* so that the rings are followed in uniform registers */
    return w;
}

DEVICE void work_through(const attention_args &args, int squad) {
    if (squad == SQUADS - 1) pass_turn(squad);
    for (turn own = {}, other = {};; own = next_turn(own, OWN_STAGES)) {
        work w = await_work(own);
        if (w.tiles == NO_MORE_WORK) break;
        release(OWN_RING, own, !w.tiles);
        do_work(args, w, squad, own, other);
    }
    if (!squad) await_turn(squad);
}

DEVICE void prefetch_maps(const hopper_args &args) {
    for (int i = 0; i < 1 + HEAD_SUMS + STAGES_O; i++) map_prefetch(args.own[i]);
    for (int i = 0; i < (FP8 ? 1 : 2); i++) map_prefetch(args.other[i]);
}

DEVICE void run_roles(const hopper_args &args) {
    if (thread_id() < RINGS * MAX(STAGES, OWN_STAGES)) {
        int ring = thread_id() % RINGS;
        gate_open(full_gate(thread_id(), turn{}), ring == CHANGES_RING ? ROW_WAVES : 1);
        gate_open(free_gate(thread_id(), turn{}), ROW_WAVES + (FUSED && ring != VALUE_RING ? SQUAD_WAVES : 0));
        squad_publish();
    }
    if (thread_id() == THREADS - 1) prefetch_maps(args);
    block_barrier();
    follow_last_launch();
    if (args.attention.schedule.admits_next) admit_next_launch();
    int squad = squad_id();
    if (squad == SQUADS) {
        squad_shrink(FEEDER_REGISTERS);
        if (wave_id() == ROW_WAVES) feed(args.attention, args);
#if FUSED
    } else if (squad > SQUADS) {
        squad_shrink(DQ_REGISTERS);
        sum_dq(args.attention);
#endif
    } else {
        squad_grow(WORKER_REGISTERS);
        work_through(args.attention, squad);
    }
}
