/* The product of a persistent kernel: a block's rows of R, which it keeps, times its team's vectors.
 * Tile:  ROWS rows (the block's UNITS of each gate, or backward its UNITS columns of R) by COLUMNS sequences. A wave
 * has TILES tiles of 16 rows by CHUNKS chunks of 64 bytes of k: the first HELD chunks in registers, the rest in shared
 *        memory. WAVES_K waves share a row, and leave their sums in shared memory to be added by whoever reads them.
 * Why:   the weights are the matrix unit's large operand, so that 8 sequences fill it. A lane takes 16 neighbouring
 * bytes of k from both operands, which only renames k within a chunk, and needs neither ldmatrix nor a swizzle. Needs:
 * a vector laid out by vector_offset, where k counts a team's blocks, then what a unit sends, then units. */
#pragma once

#include "ops/rnn/gpu_cell.cuh"

#define THREADS (WAVES_M * WAVES_K * WAVE)
#define ROWS (CELL_SUMS * UNITS)
#define BLOCK_DEPTH (CELL_SENDS * UNITS)
#define DEPTH (BLOCKS * BLOCK_DEPTH)
#define CHUNK (64 / elem_bytes)
#define PIECE (16 / elem_bytes)
#define EIGHTS CEIL_DIV(COLUMNS, 8)
#define VECTOR_BYTES (CEIL_DIV(DEPTH, CHUNK) * COLUMNS * 64)
#define SUMS_PITCH (WAVES_M * TILES * 16 + 4) /* spreads a fragment over the banks */
#define SUMS_BYTES (WAVES_K * COLUMNS * SUMS_PITCH * 4)
#define ROOM_BYTES (ROOM * TILES * 32 * THREADS) /* shared memory for ROOM chunks of every wave's weights */

/* A lane's part of a tile's chunk, as the matrix unit takes it in two steps. */
struct tile_weights {
    u32 step[2][4];
};

struct lane_weights {
    tile_weights held[MAX(HELD, 1)][TILES];
    bytes16 *room;
};

DEVICE int first_row() { return wave_id() % WAVES_M * TILES * 16 + lane_id() / 4; }
DEVICE int wave_k() { return WAVES_K > 1 ? wave_id() / WAVES_M : 0; }
DEVICE int first_k() { return wave_k() * CHUNKS * CHUNK + lane_id() % 4 * PIECE; }
DEVICE int vector_offset(u32 column, u32 k) { return (k / CHUNK * COLUMNS + column) * 64 + k % CHUNK * elem_bytes; }

/* Each thread has the room's slots to itself. */
DEVICE bytes16 *room_at(const lane_weights &w, int slot, int step) { return w.room + (2 * slot + step) * THREADS; }

DEVICE tile_weights from_room(const lane_weights &w, int chunk, int tile) {
    tile_weights t;
    UNROLL
    for (int step = 0; step < 2; step++) load_words(t.step[step], room_at(w, chunk * TILES + tile, step), 16);
    return t;
}

/* ---- Taking up the weights ---- */

/* Zeros where the row or k is only padding. */
DEVICE void read_piece(u32 *words, const elem *recurrent, int rank, u32 row, u32 k) {
    int own = rank * UNITS + row % UNITS, other = k / BLOCK_DEPTH * UNITS + k % UNITS;
    int gate = gate_place(FORWARD ? row / UNITS % 4 : k % BLOCK_DEPTH / UNITS);
    const elem *from = recurrent + ((gate * HIDDEN + (FORWARD ? own : other)) * HIDDEN + (FORWARD ? other : own));
    UNROLL
    for (int i = 0; i < 4; i++) words[i] = 0;
    UNROLL
    for (int i = 0; i < PIECE; i += WEIGHT_RUN) {
        u32 run[4] = {};
        if (row < ROWS && own < HIDDEN && other + i < HIDDEN)
            load_words(run, from + i * (FORWARD ? 1 : HIDDEN), WEIGHT_RUN * elem_bytes);
        UNROLL
        for (int j = 0; j < CEIL_DIV(WEIGHT_RUN * elem_bytes, 4); j++)
            words[i * elem_bytes / 4 + j] |= run[j] << i * elem_bytes % 4 * 8;
    }
}

DEVICE void fill_room(const lane_weights &w, const elem *recurrent, int rank, int first_chunk, int chunks) {
    UNROLL_BY_4
    for (int slot = 0; slot < chunks * TILES; slot++) {
        u32 row = first_row() + slot % TILES * 16, k = first_k() + (first_chunk + slot / TILES) * CHUNK, upper[4],
            lower[4];
        read_piece(upper, recurrent, rank, row, k);
        read_piece(lower, recurrent, rank, row + 8, k);
        UNROLL
        for (int i = 0; i < 4; i += 2)
            *room_at(w, slot, i / 2) = bytes16{{upper[i], lower[i], upper[i + 1], lower[i + 1]}};
    }
}

/* Held weights pass through the room too. Loading them directly would take so many registers that the compiler would
 * economise on them in the loop over turns. */
DEVICE void take_weights(lane_weights &w, const elem *recurrent, int rank, char *room) {
    w.room = (bytes16 *)room + thread_id();
    UNROLL
    for (int c = 0; c < HELD; c++) {
        if (c % ROOM == 0) fill_room(w, recurrent, rank, c, MIN(ROOM, HELD - c));
        if (c % ROOM == 0) wave_barrier(); /* only so that the compiler cannot forward the stores */
        UNROLL
        for (int tile = 0; tile < TILES; tile++) w.held[c][tile] = from_room(w, c % ROOM, tile);
    }
    fill_room(w, recurrent, rank, HELD, CHUNKS - HELD);
}

/* ---- Multiplying ---- */

/* Two sums for each result: for split f32 the large terms and the small, and otherwise two chains that overlap. */
struct lane_sums {
    float at[TILES][EIGHTS][CHAINS][4];
};

/* What TF32 cuts off. The mask comes from the caller so that this is not hoisted, which would double the weights. */
DEVICE u32 low_part(u32 bits, u32 mask) { return f32_bits(f32_from_bits(bits) - f32_from_bits(bits & mask)); }

DEVICE void multiply_tile(float (*sums)[CHAINS][4], const tile_weights &w, const u32 (*b)[4], u32 mask) {
    UNROLL
    for (int i = 0; i < 4; i += 2) {
        const u32 *a = w.step[i / 2];
        u32 low[4];
        UNROLL
        for (int j = 0; j < 4 && SPLIT; j++) low[j] = low_part(a[j], mask);
        UNROLL
        for (int e = 0; e < EIGHTS; e++) {
            mma_16x8(sums[e][SPLIT ? 0 : i / 2 % CHAINS], a, b[e][i], b[e][i + 1], elem());
            if (!SPLIT) continue;
            mma_16x8(sums[e][CHAINS - 1], low, b[e][i], b[e][i + 1], elem());
            mma_16x8(sums[e][CHAINS - 1], a, low_part(b[e][i], mask), low_part(b[e][i + 1], mask), elem());
        }
    }
}

/* Only the first `columns` of a vector, and only DEPTH of each, have been written. Other columns may be anything. */
DEVICE void read_chunk(u32 (*b)[4], const char *vector, int chunk, int columns) {
    const char *from = vector + vector_offset(lane_id() / 4, first_k()) + chunk * COLUMNS * 64;
    bool present = (WAVES_K - 1) * CHUNKS * CHUNK + (chunk + 1) * CHUNK <= DEPTH || first_k() + chunk * CHUNK < DEPTH;
    UNROLL
    for (int e = 0; e < EIGHTS; e++) {
        UNROLL
        for (int i = 0; i < 4; i++) b[e][i] = present ? b[e][i] : 0;
        if (present && e * 8 + lane_id() / 4 < columns) load_words(b[e], from + e * 8 * 64, 16);
    }
}

DEVICE void write_sums(float *to, const lane_sums &sums) {
    to += (wave_k() * COLUMNS + lane_id() % 4 * 2) * SUMS_PITCH + first_row();
    UNROLL
    for (int f = 0; f < TILES * EIGHTS * 4; f++) {
        int tile = f / 4 / EIGHTS, e = f / 4 % EIGHTS, i = f % 4, column = e * 8 + i % 2;
        float sum = sums.at[tile][e][0][i], more = sums.at[tile][e][CHAINS - 1][i];
        if (CHAINS > 1) sum += SPLIT ? fmaxf(more, -3e38f) : more; /* an infinity's low part is NaN */
        if (COLUMNS >= 8 || lane_id() % 4 * 2 + column < COLUMNS) to[column * SUMS_PITCH + tile * 16 + i / 2 * 8] = sum;
    }
}

/* Reads AHEAD chunks ahead of the matrix unit. */
DEVICE void multiply(float *to, const lane_weights &w, const char *vector, int columns, u32 mask) {
    lane_sums sums = {};
    u32 b[AHEAD][EIGHTS][4] = {};
    UNROLL
    for (int c = 0; c < AHEAD; c++) read_chunk(b[c], vector, c, columns);
    UNROLL
    for (int c = 0; c < CHUNKS; c++) {
        UNROLL
        for (int tile = 0; tile < TILES; tile++)
            multiply_tile(sums.at[tile], c < HELD ? w.held[c][tile] : from_room(w, c - HELD, tile), b[c % AHEAD], mask);
        if (c + AHEAD < CHUNKS) read_chunk(b[c % AHEAD], vector, c + AHEAD, columns);
    }
    write_sums(to, sums);
}

DEVICE float read_sum(const float *sums, int column, int row) {
    float sum = sums[column * SUMS_PITCH + row];
    UNROLL
    for (int w = 1; w < WAVES_K; w++) sum += sums[(w * COLUMNS + column) * SUMS_PITCH + row];
    return sum;
}
