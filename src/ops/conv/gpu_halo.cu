/* Convolution with narrow groups or few outputs, forward or backward data. See gpu_halo.cuh.
 *
 * Tile:  16 M_TILES cells of UNITS units a block. A wave sums 16 of the cells for JOBS of the units.
 *
 * Flow:  the block lays out its weights once. For each tile it loads the input's box, a slice of the channels at a
 *        time, and multiplies. The sums then take the box's place, and leave in the output's own order.
 *
 * Why:   an implicit GEMM fetches the input again for each tap, and has too few columns here to pay for that. */
#include "ops/conv/gpu_halo_move.cuh"
#include "ops/conv/gpu_halo_table.cuh"

#define OUT_FORM (box_form{UNITS * UNIT_OUT, ROWS, OUT_WALK, OUT_CHANNEL_RUNS, OUT_WHOLE})
#define SPLIT (elem_bytes == 4 && !ALLOW_TF32)
/* Whether there are zeros among the weights that are not the filter's, or an infinity is split. */
#define CAN_SPOIL (SPLIT || BANDED || BUNDLE > 1 || COLUMN_PHASES > 1 || PACKS * PLANES % 2)

typedef float cell_sums[ROWS][N_TILES][4];

DEVICE int first_cell() { return (u32)wave_id() % M_TILES * 16; }
DEVICE int unit_of(int job) { return (u32)wave_id() / M_TILES * JOBS + job; }

/* The matrix unit ignores the last 13 bits of an f32. They go to words of their own, after the others, or are rounded
 * in. */
DEVICE void prepare_words(u32 *words, int count) {
    UNROLL
    for (int i = 0; i < (elem_bytes == 4 ? count : 0); i++) {
        float x = f32_from_bits(words[i]);
        if (SPLIT) words[count + i] = f32_bits(x - f32_from_bits(words[i] & 0xffffe000));
        else if (x == x) words[i] += 0x1000;
    }
}

DEVICE void add_product(float *sums, const u32 *packs, const u32 *weights) {
    if (SPLIT) mma_16x8(sums, packs + 4, weights[0], weights[1], elem());
    if (SPLIT) mma_16x8(sums, packs, weights[2], weights[3], elem());
    mma_16x8(sums, packs, weights[0], weights[1], elem());
}

/* The matrix unit rounds its sums towards zero, which f32 notices in a long one. So there each step starts anew.
 */
DEVICE void multiply_step(cell_sums &sums, const halo_args &args, pack_column column, const u32 *table) {
    u32 weights[ROW_TAPS][N_TILES][4];
    cell_sums fresh = {};
    UNROLL
    for (int row = 0; row < ROW_SPAN; row++) {
        u32 packs[8] = {};
        load_window_row(packs, args, column, row, false);
        prepare_words(packs, 4);
        UNROLL
        for (int r = 0; r < ROWS; r++) {
            int tap = row_tap(row, r);
            UNROLL
            for (int n = 0; n < (tap < 0 ? 0 : N_TILES); n++) {
                if (r < ROW_PHASES) load_weights(weights[tap][n], table, tap, n), prepare_words(weights[tap][n], 2);
                add_product(SPLIT ? fresh[r][n] : sums[r][n], packs, weights[tap][n]);
            }
        }
    }
    UNROLL
    for (int i = 0; i < (SPLIT ? ROWS * N_TILES * 4 : 0); i++)
        sums[i / 4 / N_TILES][i / 4 % N_TILES][i % 4] += fresh[i / 4 / N_TILES][i / 4 % N_TILES][i % 4];
}

DEVICE void multiply(cell_sums *sums, const halo_args &args, int buffer, place cell, int slice) {
    NO_UNROLL
    for (u32 i = 0; i < LAYER_TAPS * STEPS; i++) {
        int layer_tap = i / STEPS, step = i % STEPS;
        UNROLL
        for (int job = 0; job < JOBS; job++)
            multiply_step(sums[job], args,
                          window_column(args, buffer, cell, unit_of(job), layer_tap, 2 * step + lane_id() / 16),
                          table_at(args, unit_of(job), slice, layer_tap, step));
    }
}

/* ---- From sums to the output's box ---- */

/* Which output this lane's sum i of a product's nth 8 columns is. */
struct sum_place {
    int cell, column, channel;
};

DEVICE sum_place sum_place_of(int unit, int n, int i) {
    cell_output o = output_of(n, lane_id() % 4 * 2 + i % 2);
    return {first_cell() + lane_id() / 4 + i / 2 * 8, (int)o.column, (int)(unit * UNIT_OUT + o.channel)};
}

DEVICE float *staged_at(const halo_args &args, int buffer, sum_place s, int row) {
    return (float *)(shared_memory() + buffer + plane_offset(args.out, s.channel) + row * args.out.row) +
           s.cell * CELL_COLUMNS + s.column;
}

DEVICE void stage_sums(const halo_args &args, int buffer, int unit, const cell_sums &sums) {
    const int run = BANDED ? 2 : 1;
    UNROLL
    for (int i = 0; i < 4 * N_TILES; i += run) {
        sum_place s = sum_place_of(unit, i / 4, i % 4);
        if (8 * N_TILES > UNIT_OUT * CELL_COLUMNS && s.column >= CELL_COLUMNS) continue;
        UNROLL
        for (int r = 0; r < ROWS; r++) store_f32(staged_at(args, buffer, s, r), &sums[r][i / 4][i % 4], run);
    }
}

/* One output by the plain formula. */
DEVICE float sum_directly(const halo_args &args, place at, int channel) {
    int group = channel / GROUP_OUT;
    float sum = 0;
    NO_UNROLL
    for (int t = 0; t < LAYER_TAPS * ROW_TAPS * COLUMN_TAPS; t++) {
        place tap = {channel % GROUP_OUT, {t / COLUMN_TAPS / ROW_TAPS, t / COLUMN_TAPS % ROW_TAPS, t % COLUMN_TAPS}};
        int layer = at.axis[0] * args.layer_stride + tap.axis[0] * args.layer_dilation - args.pad[0];
        int row = at.axis[1] * ROW_STRIDE + tap.axis[1] * ROW_DILATION - args.pad[1];
        int column = at.axis[2] * COLUMN_STRIDE + tap.axis[2] * COLUMN_DILATION - args.pad[2];
        place met = {at.outer,
                     {tap_at(layer, 1, args.in.size[0]), tap_at(row, ROW_PHASES, args.in.size[1]),
                      tap_at(column, COLUMN_PHASES, args.in.size[2])}};
        if ((met.axis[0] | met.axis[1] | met.axis[2]) < 0) continue;
        NO_UNROLL
        for (int c = 0; c < GROUP_IN; c++)
            sum += to_f32(((const elem *)args.in.data)[offset_of(args.in.stride, met, group * GROUP_IN + c)]) *
                   to_f32(*weight_at(args, group, tap, c));
    }
    return sum;
}

/* An input that is not finite spoils a whole row of its product, so one column tells. A split weight spoils only its
 * own. */
DEVICE bool are_finite(const cell_sums *sums) {
    float total = 0;
    UNROLL
    for (int i = 0; i < JOBS * ROWS * N_TILES * 4; i++)
        if (SPLIT || (i / 4 % N_TILES == 0 && i % 2 == 0))
            total += sums[i / 4 / N_TILES / ROWS][i / 4 / N_TILES % ROWS][i / 4 % N_TILES][i % 4];
    return total - total == 0;
}

/* False if the output has no such place. */
DEVICE bool find_output(const halo_args &args, place tile, sum_place s, int row, place &at) {
    place cell = place_of(s.cell, args.cells);
    at = {tile.outer, {cell.axis[0], cell.axis[1] * ROWS + row, cell.axis[2] * CELL_COLUMNS + s.column}};
    bool exists = !cell.outer && s.column < CELL_COLUMNS;
    UNROLL
    for (int a = 0; a < 3; a++) exists &= (at.axis[a] += tile.axis[a] * args.out.advance[a]) < args.out.size[a];
    return exists;
}

/* Those zeros turn an infinity or a NaN into NaN in outputs that it does not belong to, so a lane that meets one
 * makes its sums again. */
DEVICE void redo_sums(const halo_args &args, int buffer, place tile, int first_channel) {
    NO_UNROLL
    for (int i = 0; i < JOBS * ROWS * N_TILES * 4; i++) {
        int row = i / 4 / N_TILES % ROWS;
        sum_place s = sum_place_of(unit_of(i / 4 / N_TILES / ROWS), i / 4 % N_TILES, i % 4);
        int channel = first_channel + s.channel;
        place at;
        if (!find_output(args, tile, s, row, at) || channel >= args.out.channels) continue;
        float sum = sum_directly(args, at, channel);
        if (DIRECT) epilogue_store(args.epilogue, epilogue_place_of(args, at, channel, false), &sum, 1);
        else *staged_at(args, buffer, s, row) = sum;
    }
}

/* Stores a lane's sums in runs of 1, 2 or 4. */
DEVICE void store_sums(const halo_args &args, epilogue_args e, place tile, int first_channel, const cell_sums *sums,
                       int run) {
    UNROLL
    for (int i = 0; i < JOBS * 2 * N_TILES * 2; i += run) {
        int job = i / (4 * N_TILES), half = i / (2 * N_TILES) % 2, first = i % (2 * N_TILES);
        sum_place s = sum_place_of(unit_of(job), first / 2, 2 * half + first % 2);
        place at;
        if (!find_output(args, tile, s, 0, at) || first_channel + s.channel >= args.out.channels) continue;
        epilogue_place to = epilogue_place_of(args, at, first_channel + s.channel, !BANDED && !CHANNELS_FIRST);
        e.out = (out_type *)args.epilogue.out + to.out, to.out = 0;
        UNROLL
        for (int r = 0; r < ROWS; r++) {
            float values[4];
            UNROLL
            for (int j = first; j < first + run; j++) values[j - first] = sums[job][r][j / 2][2 * half + j % 2];
            if (r && r >= args.out.size[1] - at.axis[1]) break;
            epilogue_store(e, to, values, run);
            e.out = (out_type *)e.out + args.out.stride.axis[1], to.residual += args.residual.axis[1];
        }
    }
}

DEVICE void store_directly(const halo_args &args, place tile, int first_channel, const cell_sums *sums) {
    if (CAN_SPOIL && !are_finite(sums)) redo_sums(args, 0, tile, first_channel);
    else if (args.out.run == DIRECT && is_unblended(args.epilogue))
        store_sums(args, unblended(args.epilogue), tile, first_channel, sums, DIRECT);
    else store_sums(args, args.epilogue, tile, first_channel, sums, 1);
}

DEVICE void store_through(int buffer, const halo_args &args, place tile, int first_channel, const cell_sums *sums) {
    block_barrier();
    UNROLL
    for (int job = 0; job < JOBS; job++) stage_sums(args, buffer, unit_of(job), sums[job]);
    if (CAN_SPOIL && !are_finite(sums)) redo_sums(args, buffer, tile, first_channel);
    block_barrier();
    store_box(args, OUT_FORM, tile, first_channel, buffer);
}

/* ---- The block's way through its tiles ---- */

DEVICE void start_loading(const halo_args &args, int first_unit, int tile, int slice, int buffer) {
    if (tile < args.tile_count)
        load_box(args.in, IN_FORM, place_of(tile, args.tiles), first_unit * UNIT_IN + slice * PLANES * PACK, buffer);
    else admit_next_launch();
    copy_commit();
}

KERNEL(halo, halo_args, THREADS, RESIDENT) {
    int first_tile = block_id(), first_unit = take_digit(first_tile, args.slabs) * UNITS, buffer = HALO_ZERO_BYTES;
    place cell = place_of(first_cell() + lane_id() % 16, args.cells);
    if (!BANDED && cell.outer) cell = place{}; /* a spare cell repeats the first */
    clear_shared(0, HALO_ZERO_BYTES);
    follow_last_launch();
    start_loading(args, first_unit, first_tile, 0, buffer);
    build_table(args, first_unit);

    NO_UNROLL
    for (int tile = first_tile; tile < args.tile_count; tile += args.splits) {
        cell_sums sums[JOBS] = {};
        NO_UNROLL
        for (int slice = 0; slice < SLICES; slice++) {
            bool last = slice == SLICES - 1;
            int next_tile = last ? tile + args.splits : tile, next_slice = last ? 0 : slice + 1;
            int other = STAGES == 1 ? buffer : 2 * HALO_ZERO_BYTES + args.stage_bytes - buffer;
            copy_wait(0);
            block_barrier();
            if (STAGES > 1) start_loading(args, first_unit, next_tile, next_slice, other);
            multiply(sums, args, buffer, cell, slice);
            if (last && !DIRECT) store_through(buffer, args, place_of(tile, args.tiles), first_unit * UNIT_OUT, sums);
            if (STAGES == 1) {
                block_barrier();
                start_loading(args, first_unit, next_tile, next_slice, other);
            }
            buffer = other;
        }
        if (DIRECT) store_directly(args, place_of(tile, args.tiles), first_unit * UNIT_OUT, sums);
    }
}
