/* The product of a persistent kernel: a block's rows of R, which it keeps, times its team's vectors.
 * Tile:  the block's UNITS rows of each gate, or backward its UNITS columns of R, by COLUMNS sequences. A wave has
 *        TILES tiles of 16 rows by CHUNKS chunks of 64 bytes of k: the first HELD chunks in registers, the rest in
 *        shared memory. WAVES_K waves share a row, and leave their sums in shared memory for the reader to add.
 *        A DIRECT wave has whole rows, and all the gates of its units, so its sums stay in its registers: each half of
 *        a tile is one gate of a group of 8 units.
 * Why:   the weights are the matrix unit's large operand, so that 8 sequences fill it. A lane takes 16 neighbouring
 *        bytes of k from both operands, which only renames k within a chunk, and needs no swizzle.
 *        f32 is SPLIT into three products in TF32, unless one is allowed, or so few sequences go faster BY_FMA.
 * Needs: vectors laid out by vector_offset, where k counts a team's blocks, then what a unit sends, then units. */
#pragma once

#include "ops/rnn/gpu_args.h"
#include "ops/rnn/gpu_cell.cuh"

#define IN_CLUSTER (SCOPE == 1)
#define IN_GRID (SCOPE == 2)
#define THREADS (WAVES_M * WAVES_K * WAVE)
#define GROUPS (UNITS / WAVES_M / 8) /* that a DIRECT wave has */
#define BLOCK_DEPTH (CELL_SENDS * UNITS)
#define DEPTH (BLOCKS * BLOCK_DEPTH)
#define CHUNK (64 / elem_bytes)
#define PIECE (16 / elem_bytes)
#define BANDS (BY_FMA ? COLUMNS : CEIL_DIV(COLUMNS, 8)) /* of the columns, that a lane reads a piece from each of */
#define IN_TF32 (elem_bytes == 4 && !SPLIT && !BY_FMA)
#define VECTOR_BYTES (CEIL_DIV(DEPTH, CHUNK) * COLUMNS * 64)
#define SUMS_PITCH (WAVES_M * TILES * 16 + 4) /* spreads a fragment over the banks */
#define SUMS_BYTES (!DIRECT * WAVES_K * COLUMNS * SUMS_PITCH * 4)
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

/* The matrix unit cuts f32 off to TF32, and this makes that a rounding. */
DEVICE u32 as_operand(u32 bits) { return IN_TF32 && f32_from_bits(bits) == f32_from_bits(bits) ? bits + 0x1000 : bits; }

/* ---- Taking up the weights ---- */

/* Zeros where the row or k is only padding. */
DEVICE void read_piece(u32 *words, const elem *recurrent, int rank, u32 row, u32 k) {
    u32 half = row / 8 % (2 * TILES), group = row / (16 * TILES) * GROUPS + half / CELL_SUMS;
    bool real = DIRECT ? half < GROUPS * CELL_SUMS : row < CELL_SUMS * UNITS;
    int own = rank * UNITS + (DIRECT ? group * 8 + row % 8 : row % UNITS), other = k / BLOCK_DEPTH * UNITS + k % UNITS;
    int gate = gate_place(!FORWARD ? k % BLOCK_DEPTH / UNITS : DIRECT ? half % CELL_SUMS : row / UNITS % 4);
    const elem *from = recurrent + ((gate * HIDDEN + (FORWARD ? own : other)) * HIDDEN + (FORWARD ? other : own));
    UNROLL
    for (int i = 0; i < 4; i++) words[i] = 0;
    UNROLL
    for (int i = 0; i < PIECE; i += WEIGHT_RUN) {
        u32 run[4] = {};
        if (real && own < HIDDEN && other + i < HIDDEN)
            load_words(run, from + i * (FORWARD ? 1 : HIDDEN), WEIGHT_RUN * elem_bytes);
        UNROLL
        for (int j = 0; j < CEIL_DIV(WEIGHT_RUN * elem_bytes, 4); j++)
            words[i * elem_bytes / 4 + j] |= as_operand(run[j]) << i * elem_bytes % 4 * 8;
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

/* Several sums for each result: for split f32 the large terms and the small, and otherwise chains that overlap. */
struct lane_sums {
    float at[TILES][BANDS][CHAINS][4];
};

/* What TF32 cuts off. The mask comes from the caller so that this is not hoisted, which would double the weights. */
DEVICE u32 low_part(u32 bits, u32 mask) { return f32_bits(f32_from_bits(bits) - f32_from_bits(bits & mask)); }

/* One of the two steps of a tile's chunk, for one band. Steps count on from chunk to chunk. */
DEVICE void multiply_step(float (*sums)[4], int step, const u32 *a, const u32 *b, u32 mask) {
    if (BY_FMA) {
        UNROLL
        for (int i = 0; i < 4; i++) sums[0][i] += f32_from_bits(a[i]) * f32_from_bits(b[i / 2]);
    } else if (SPLIT) {
        u32 low[4] = {low_part(a[0], mask), low_part(a[1], mask), low_part(a[2], mask), low_part(a[3], mask)};
        mma_16x8(sums[0], a, b[0], b[1], elem());
        mma_16x8(sums[CHAINS - 1], low, b[0], b[1], elem());
        mma_16x8(sums[CHAINS - 1], a, low_part(b[0], mask), low_part(b[1], mask), elem());
    } else {
        mma_16x8(sums[step % CHAINS], a, b[0], b[1], elem());
    }
}

DEVICE void multiply_tile(float (*sums)[CHAINS][4], int chunk, const tile_weights &w, const u32 (*b)[4], u32 mask) {
    UNROLL
    for (int f = 0; f < 2 * BANDS; f++)
        multiply_step(sums[f % BANDS], 2 * chunk + f / BANDS, w.step[f / BANDS], b[f % BANDS] + f / BANDS * 2, mask);
}

/* The first that a lane reads, if below COLUMNS. The four lanes of a row get the sums of the even columns in turn, so a
 * DIRECT wave spreads a few sequences over those, and repeats them for lanes that will take other groups. */
DEVICE int first_column() {
    int n = lane_id() / 4;
    if (DIRECT && COLUMNS < 8) return n % 2 || n / 2 >= COLUMNS * GROUPS ? COLUMNS : n / 2 % COLUMNS;
    return BY_FMA ? 0 : n;
}

/* Only the first `columns` of a vector, and only DEPTH of each, have been written. Other columns may be anything. */
DEVICE void read_chunk(u32 (*b)[4], const char *vector, int chunk, int columns) {
    int column = first_column(), apart = BY_FMA ? 1 : 8;
    const char *from = vector + vector_offset(column, first_k()) + chunk * COLUMNS * 64;
    bool present = (WAVES_K - 1) * CHUNKS * CHUNK + (chunk + 1) * CHUNK <= DEPTH || first_k() + chunk * CHUNK < DEPTH;
    UNROLL
    for (int e = 0; e < BANDS; e++) {
        UNROLL
        for (int i = 0; i < 4; i++) b[e][i] = present ? b[e][i] : 0;
        bool wanted = present & (column + e * apart < columns || (BY_FMA && !e));
        if (IN_GRID) load_watched_if(wanted, b[e], from + e * apart * 64);
        else if (wanted) load_words(b[e], from + e * apart * 64, 16);
    }
}

/* Whether some of what a lane has read has yet to arrive. */
DEVICE bool any_blank(const u32 (*b)[BANDS][4], int chunks) {
    u32 most = 0;
    UNROLL
    for (int f = 0; f < chunks * BANDS * 4; f++) most = MAX(most, b[f / 4 / BANDS][f / 4 % BANDS][f % 4]);
    return IN_GRID && most == RNN_BLANK;
}

DEVICE float sum_at(const lane_sums &sums, int tile, int band, int i) {
    const float(*at)[4] = sums.at[tile][band];
    if (SPLIT) return at[0][i] + fmaxf(at[CHAINS - 1][i], -3e38f); /* an infinity's low part is NaN */
    float sum = at[0][i];
    UNROLL
    for (int chain = 1; chain < CHAINS; chain++) sum += at[chain][i];
    return sum;
}

DEVICE void write_sums(float *to, const lane_sums &sums) {
    to += (wave_k() * COLUMNS + lane_id() % 4 * 2) * SUMS_PITCH + first_row();
    UNROLL
    for (int f = 0; f < TILES * BANDS * 4; f++) {
        int tile = f / 4 / BANDS, e = f / 4 % BANDS, i = f % 4, column = e * 8 + i % 2;
        if (column < COLUMNS && (COLUMNS >= 8 || lane_id() % 4 * 2 < COLUMNS))
            to[column * SUMS_PITCH + tile * 16 + i / 2 * 8] = sum_at(sums, tile, e, i);
    }
}

/* BY_FMA, four lanes each have a quarter of two rows. The even lanes add up the upper row, and the odd the lower. */
DEVICE void write_quarter_sums(float *to, const lane_sums &sums) {
    bool odd = lane_id() % 2;
    to += wave_k() * COLUMNS * SUMS_PITCH + first_row() + odd * 8;
    UNROLL
    for (int f = 0; f < TILES * BANDS; f++) {
        const float *parts = sums.at[f / BANDS][f % BANDS][0];
        float upper = parts[0] + parts[2], lower = parts[1] + parts[3];
        float sum = (odd ? lower : upper) + wave_read_xor(odd ? upper : lower, 1);
        sum += wave_read_xor(sum, 2);
        if (lane_id() % 4 < 2) to[f % BANDS * SUMS_PITCH + f / BANDS * 16] = sum;
    }
}

/* Reads AHEAD chunks ahead of the matrix unit. In a grid, this is also the wait for the team. */
DEVICE lane_sums multiply(const lane_weights &w, const char *vector, int columns, u32 mask) {
    lane_sums sums = {};
    u32 b[AHEAD][BANDS][4] = {};
    do {
        UNROLL
        for (int c = 0; c < AHEAD; c++) read_chunk(b[c], vector, c, columns);
    } while (any_blank(b, AHEAD));
    UNROLL
    for (int c = 0; c < CHUNKS; c++) {
        while (c >= AHEAD && any_blank(b + c % AHEAD, 1)) read_chunk(b[c % AHEAD], vector, c, columns);
        UNROLL
        for (int tile = 0; tile < TILES; tile++)
            multiply_tile(sums.at[tile], c, c < HELD ? w.held[c][tile] : from_room(w, c - HELD, tile), b[c % AHEAD],
                          mask);
        if (c + AHEAD < CHUNKS) read_chunk(b[c % AHEAD], vector, c + AHEAD, columns);
    }
    return sums;
}

DEVICE float read_sum(const float *sums, int column, int row) {
    float sum = sums[column * SUMS_PITCH + row];
    UNROLL
    for (int w = 1; w < WAVES_K; w++) sum += sums[(w * COLUMNS + column) * SUMS_PITCH + row];
    return sum;
}
