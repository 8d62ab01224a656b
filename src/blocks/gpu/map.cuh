/* The kernel `map`: output = alpha formula(inputs) + beta output. A file includes this and defines map_formula.
 *
 * Tile:  a pack is WIDTH neighbours along the output's innermost axis, 16 bytes where strides allow. A thread has DEPTH
 *        packs, a block apart.
 * Flow:  load every pack of every input, then compute and store. If some input is CROSSED, a block takes a tile of the
 *        two innermost axes, and that input is read along its own and turned in shared memory.
 * Why:   only the bytes in flight hide memory's latency. Packs past the end load the last real one instead of
 *        branching, since a branch would make each load wait for the one before.
 * Needs: the operands' types, `elem` to `elem3`, and sets of them as bit masks. DENSE ones lie in the walk's order,
 *        REPEATED ones have one value for a pack, and SCATTERED ones need an address for each element. */
#pragma once

#include "blocks/gpu/common.cuh"
#include "blocks/gpu/map_args.h"

DEVICE float map_formula(const float *parameters, const float *inputs);
#if MAKES_FIRST_INPUT
/* Stands in for loading a run of it. The other inputs' loads are under way by then. */
DEVICE void map_make(float *values, const map_args &args, index_t offset, int count);
#endif

#define HAS(set, k) ((set) >> (k)&1)

/* Indexed by operand; the output's entry takes the results. */
typedef float operand_packs[OPERANDS][WIDTH];

DEVICE void load_run(float *values, const map_args &args, int k, index_t offset, int count) {
#if MAKES_FIRST_INPUT
    if (k == 1) return map_make(values, args, offset, count);
#endif
    if (k == 0) load_f32(values, (const elem *)args.data[0] + offset, count);
    if (k == 1) load_f32(values, (const elem1 *)args.data[1] + offset, count);
    if (k == 2) load_f32(values, (const elem2 *)args.data[2] + offset, count);
    if (k == 3) load_f32(values, (const elem3 *)args.data[3] + offset, count);
}

DEVICE void load_pack(float *values, const map_args &args, int k, index_t offset, int count) {
    load_run(values, args, k, offset, HAS(REPEATED, k) ? 1 : count);
    UNROLL
    for (int j = 1; j < count; j++) values[j] = values[HAS(REPEATED, k) ? 0 : j];
}

DEVICE void finish_pack(operand_packs pack, const map_args &args, index_t offset, int count) {
    UNROLL
    for (int j = 0; j < count; j++) {
        float inputs[MAP_OPERANDS];
        UNROLL
        for (int k = 1; k < OPERANDS; k++) inputs[k - 1] = pack[k][j];
        pack[0][j] = args.alpha * map_formula(args.parameters, inputs);
    }
    if (args.beta != 0) {
        float old[WIDTH];
        load_run(old, args, 0, offset, count);
        UNROLL
        for (int j = 0; j < count; j++) pack[0][j] = fmaf(args.beta, old[j], pack[0][j]);
    }
    store_f32((elem *)args.data[0] + offset, pack[0], count);
}

/* Of the `index`-th place along the axes from `first_axis` outwards. */
DEVICE index_t offset_of(const map_args &args, int k, index_t index, int first_axis) {
    if (HAS(DENSE, k)) return index;
    index_t offset = 0;
    UNROLL
    for (int i = first_axis; i < RANK; i++)
        offset += (i < RANK - 1 ? take_digit(index, args.size[i]) : index) * (index_t)args.stride[i][k];
    return offset;
}

#if !CROSSED

DEVICE void load_input(float *values, const map_args &args, int k, index_t first, int count) {
    if (HAS(SCATTERED, k)) {
        UNROLL
        for (int j = 0; j < count; j++) load_run(&values[j], args, k, offset_of(args, k, first + j, 0), 1);
    } else {
        load_pack(values, args, k, offset_of(args, k, first, 0), count);
    }
}

KERNEL(map, map_args, MAP_THREADS, 4) {
    const int step = MAP_THREADS * WIDTH;
    index_t elements = (index_t)args.elements, packed = elements - elements % WIDTH;
    index_t first = (index_t)block_id() * DEPTH * step + thread_id() * WIDTH;
    operand_packs packs[DEPTH];
    if (first < packed) {
        UNROLL
        for (int k = OPERANDS - 1; k > 0; k--) {
            UNROLL
            for (int i = 0; i < DEPTH; i++)
                load_input(packs[i][k], args, k, MIN(first + i * step, packed - WIDTH), WIDTH);
        }
        UNROLL
        for (int i = 0; i < DEPTH; i++)
            if (first + i * step < packed) finish_pack(packs[i], args, offset_of(args, 0, first + i * step, 0), WIDTH);
    }
    /* Dense tensors may end with less than a pack. */
    if (block_id() == 0 && thread_id() < elements % WIDTH) {
        UNROLL
        for (int k = 1; k < OPERANDS; k++) load_input(packs[0][k], args, k, packed + thread_id(), 1);
        finish_pack(packs[0], args, packed + thread_id(), 1);
    }
}

#else

enum { TILE_ROWS = MAP_TILE_ELEMENTS / TILE_COLUMNS, PITCH = MAP_TILE_PITCH(TILE_COLUMNS) };

struct tile_place {
    index_t column, row, outer;
};

/* A place in a tile. A thread's packs are numbered along the rows; a crossed input's, along the columns. */
struct spot {
    int column, row;
};

DEVICE spot straight_spot(int i) {
    u32 at = (i * MAP_THREADS + thread_id()) * WIDTH;
    return spot{(int)(at % TILE_COLUMNS), (int)(at / TILE_COLUMNS)};
}

DEVICE spot crossed_spot(int i) {
    u32 at = (i * MAP_THREADS + thread_id()) * CROSSED_WIDTH;
    return spot{(int)(at / TILE_ROWS), (int)(at % TILE_ROWS)};
}

DEVICE index_t offset_in_tile(const map_args &args, int k, tile_place tile, spot s) {
    index_t column = MIN(tile.column + s.column, (index_t)args.columns - (HAS(CROSSED, k) ? 1 : WIDTH));
    index_t row = MIN(tile.row + s.row, (index_t)args.rows - (HAS(CROSSED, k) ? CROSSED_WIDTH : 1));
    return offset_of(args, k, tile.outer, 2) + column * (index_t)args.stride[0][k] + row * (index_t)args.stride[1][k];
}

DEVICE float &turned(int k, spot s) {
    return ((float *)shared_memory())[((k - 1) * TILE_COLUMNS + s.column) * PITCH + s.row];
}

DEVICE void stage_crossed(const map_args &args, int k, tile_place tile) {
    const int runs = MAP_TILE_ELEMENTS / MAP_THREADS / CROSSED_WIDTH;
    float values[runs][CROSSED_WIDTH];
    UNROLL
    for (int i = 0; i < runs; i++)
        load_run(values[i], args, k, offset_in_tile(args, k, tile, crossed_spot(i)), CROSSED_WIDTH);
    UNROLL
    for (int i = 0; i < runs * CROSSED_WIDTH; i++)
        (&turned(k, crossed_spot(i / CROSSED_WIDTH)))[i % CROSSED_WIDTH] = values[i / CROSSED_WIDTH][i % CROSSED_WIDTH];
}

KERNEL(map, map_args, MAP_THREADS, 3) {
    tile_place tile = {0, 0, block_id()};
    tile.column = take_digit(tile.outer, args.size[0]) * TILE_COLUMNS;
    tile.row = take_digit(tile.outer, args.size[1]) * TILE_ROWS;
    operand_packs packs[DEPTH];
    UNROLL
    for (int k = OPERANDS - 1; k > 0; k--) {
        UNROLL
        for (int i = 0; i < DEPTH; i++)
            if (!HAS(CROSSED, k))
                load_pack(packs[i][k], args, k, offset_in_tile(args, k, tile, straight_spot(i)), WIDTH);
    }
    UNROLL
    for (int k = 1; k < OPERANDS; k++)
        if (HAS(CROSSED, k)) stage_crossed(args, k, tile);
    block_barrier();
    UNROLL
    for (int i = 0; i < DEPTH; i++) {
        spot s = straight_spot(i);
        if (tile.column + s.column >= (index_t)args.columns || tile.row + s.row >= (index_t)args.rows) continue;
        UNROLL
        for (int k = 1; k < OPERANDS; k++) {
            UNROLL
            for (int j = 0; j < WIDTH; j++)
                if (HAS(CROSSED, k)) packs[i][k][j] = turned(k, spot{s.column + j, s.row});
        }
        finish_pack(packs[i], args, offset_in_tile(args, 0, tile, s), WIDTH);
    }
}

#endif
