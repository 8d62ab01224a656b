/* The weights of a block's units in shared memory, as the right sides of gpu_halo.cu's products.
 *
 *     build_table(args, first_unit)    All threads call it, and a barrier follows.
 *     table_at(args, unit, slice, layer_tap, step)    This lane's start for a step.
 *     load_weights(words, table, row_tap, n)          Its two words for 8 of the product's columns. */
#pragma once

#include "ops/conv/gpu_halo.cuh"

DEVICE const elem *weight_at(const halo_args &args, int group, place tap, int input) {
    return (const elem *)args.w.data + (args.w.origin + group * args.w.group + offset_of(args.w.stride, tap, input));
}

/* The output of a cell that column j of a product's nth 8 columns is. A lane holds the sums of two neighbouring j, so
 * the order puts neighbours in memory there. Spare columns lie past the cell. */
struct cell_output {
    u32 column, channel;
};

DEVICE cell_output output_of(u32 n, u32 j) {
    u32 index = 8 * n + j;
    if (BANDED) return {(j / 2 * N_TILES + n) * 2 + j % 2, 0};
    if (CHANNELS_FIRST && index < CELL_COLUMNS * UNIT_OUT) return {index % CELL_COLUMNS, index / CELL_COLUMNS};
    return {index / UNIT_OUT, index % UNIT_OUT};
}

#if BANDED
/* A row of the filter is a banded matrix from the window's columns to the cell's. Its entries repeat along the
 * diagonals, so the table has a word for each diagonal: the weights of two neighbouring columns of the window. */
#define MAIN_DIAGONAL ((CELL_COLUMNS - 1) * COLUMN_STRIDE)
#define DIAGONALS (16 * STEPS * COLUMN_PHASES + MAIN_DIAGONAL)

DEVICE void build_table(const halo_args &args, int first_unit) {
    const u32 rows = LAYER_TAPS * ROW_TAPS, batch = MIN(CEIL_DIV(UNITS * rows * COLUMN_TAPS, THREADS), 16);
    u32 count = MIN(UNITS, args.groups - first_unit) * rows * COLUMN_TAPS;
    clear_shared(args.table_at, UNITS * rows * DIAGONALS * 4);
    block_barrier();
    NO_UNROLL
    for (u32 first = thread_id(); first < count; first += batch * THREADS) {
        u32 weights[batch] = {};
        UNROLL
        for (u32 b = 0, i = first; b < batch; b++, i += THREADS) {
            u32 row = i / COLUMN_TAPS;
            place tap = {0, {(int)(row % rows / ROW_TAPS), (int)(row % ROW_TAPS), (int)(i % COLUMN_TAPS)}};
            load_if(i < count, weights[b], weight_at(args, first_unit + row / rows, tap, 0), 2);
        }
        UNROLL
        for (u32 b = 0, i = first; b < batch; b++, i += THREADS) {
            u16 *halves = (u16 *)(shared_memory() + args.table_at) + i / COLUMN_TAPS * 2 * DIAGONALS;
            u32 low = MAIN_DIAGONAL + i % COLUMN_TAPS * COLUMN_DILATION - args.column_lead, high = low - COLUMN_PHASES;
            if (i < count && low < DIAGONALS) halves[2 * low] = (u16)weights[b];
            if (i < count && high < DIAGONALS) halves[2 * high + 1] = (u16)weights[b];
        }
    }
}

DEVICE const u32 *table_at(const halo_args &args, int unit, int, int layer_tap, int step) {
    return (const u32 *)(shared_memory() + args.table_at) + (unit * LAYER_TAPS + layer_tap) * ROW_TAPS * DIAGONALS +
           MAIN_DIAGONAL + (16 * step + lane_id() % 4 * 2) * COLUMN_PHASES -
           (int)output_of(0, lane_id() / 4).column * COLUMN_STRIDE;
}

DEVICE void load_weights(u32 *words, const u32 *table, int row_tap, int n) {
    UNROLL
    for (int half = 0; half < 2; half++)
        words[half] = table[row_tap * DIAGONALS + 8 * half * COLUMN_PHASES - 2 * n * COLUMN_STRIDE];
}

#else
/* The table holds each lane's own words. */
#define STEP_WORDS (ROW_TAPS * N_TILES * WAVE * 2)

#define WORD_WEIGHTS (4 / elem_bytes)

/* The weights of a lane's two words for each row of the filter, in entry `index` of the table. */
DEVICE void fetch_entry(u32 (*weights)[4], const halo_args &args, int first_unit, u32 index) {
    u32 step = index / N_TILES % STEPS, rest = index / N_TILES / STEPS;
    u32 slice = rest / LAYER_TAPS % SLICES, unit = rest / LAYER_TAPS / SLICES;
    cell_output mine = output_of(index % N_TILES, lane_id() / 4);
    u32 output = mine.channel, phase = mine.column;
    int group = (first_unit + unit) * BUNDLE + output / GROUP_OUT;
    UNROLL
    for (int i = 0; i < 2 * WORD_WEIGHTS; i++) {
        u32 in_window = 2 * step + i / WORD_WEIGHTS, pack = in_window / PLANES;
        u32 input = PACK * (slice * PLANES + in_window % PLANES) + lane_id() % 4 * WORD_WEIGHTS + i % WORD_WEIGHTS;
        int tap = tap_at(pack * PACK_STEP * COLUMN_PHASES - phase + args.column_lead, COLUMN_DILATION, COLUMN_TAPS);
        bool exists = unit < UNITS && group < args.groups && pack < PACKS && phase < COLUMN_PHASES && tap >= 0 &&
                      input / GROUP_IN == output / GROUP_OUT;
        const elem *first =
            weight_at(args, group, {(int)(output % GROUP_OUT), {(int)(rest % LAYER_TAPS), 0, tap}}, input % GROUP_IN);
        UNROLL
        for (int row = 0; row < ROW_TAPS; row++)
            load_if(exists, weights[row][i], first + row * args.w.stride.axis[1], elem_bytes);
    }
}

DEVICE void build_table(const halo_args &args, int first_unit) {
    const int entries = UNITS * SLICES * LAYER_TAPS * STEPS * N_TILES;
    const int batch = MIN(CEIL_DIV(entries, WAVES), CEIL_DIV(12, ROW_TAPS));
    NO_UNROLL
    for (u32 first = wave_id(); first < entries; first += batch * WAVES) {
        u32 weights[batch][ROW_TAPS][4] = {};
        UNROLL
        for (int b = 0; b < batch; b++) fetch_entry(weights[b], args, first_unit, first + b * WAVES);
        UNROLL
        for (int i = 0; i < batch * ROW_TAPS; i++) {
            u32 index = first + i / ROW_TAPS * WAVES, *words = weights[i / ROW_TAPS][i % ROW_TAPS];
            UNROLL
            for (int j = 0; j < (WORD_WEIGHTS > 1 ? 2 : 0); j++)
                words[j] = join_halves(words[2 * j], words[2 * j + 1], false);
            u32 *to = (u32 *)(shared_memory() + args.table_at) + index / N_TILES * STEP_WORDS;
            if (index < entries)
                store_words(to + ((i % ROW_TAPS * N_TILES + index % N_TILES) * WAVE + lane_id()) * 2, words, 8);
        }
    }
}

DEVICE const u32 *table_at(const halo_args &args, int unit, int slice, int layer_tap, int step) {
    return (const u32 *)(shared_memory() + args.table_at) +
           (((unit * SLICES + slice) * LAYER_TAPS + layer_tap) * STEPS + step) * STEP_WORDS + 2 * lane_id();
}

DEVICE void load_weights(u32 *words, const u32 *table, int row_tap, int n) {
    load_words(words, table + (row_tap * N_TILES + n) * WAVE * 2, 8);
}
#endif
