/* Convolution with narrow groups or few filters, backward weights. See gpu_halo.cuh.
 *
 * Tile:  a task is one step of one unit, for all rows of the filter. A wave keeps the sums of JOBS tasks.
 *
 * Flow:  for each tile the block loads the boxes of x and dy. The products are the forward pass's, transposed: they sum
 *        over the cells. If BANDED, a weight is the sum of a diagonal of the result.
 *
 * Why:   no atomics: gemm_finish.cu adds the blocks' sums in a fixed order. */
#include "ops/conv/gpu_halo_move.cuh"

#define UNIT_TASKS (LAYER_TAPS * STEPS)
#define PARTS (UNITS * UNIT_TASKS / (WAVES * JOBS)) /* blocks that share a box's tasks */
#define Y_FORM (box_form{UNITS * N_TILES * PACK_CHANNELS, ROWS, OUT_WALK, OUT_CHANNEL_RUNS, OUT_WHOLE, true})

typedef float task_sums[ROW_TAPS][N_TILES][4];
typedef u32 cell_gradients[N_TILES][CEIL_DIV(ROWS, 2) * 4]; /* two words for each row */

struct task {
    int unit, layer_tap, step;
};

DEVICE task task_of(int part, int job) {
    u32 index = (part * WAVES + wave_id()) * JOBS + job;
    return {(int)(index / UNIT_TASKS), (int)(index / STEPS % LAYER_TAPS), (int)(index % STEPS)};
}

DEVICE void load_gradients(cell_gradients &words, const halo_args &args, int buffer, place cell, int unit) {
    int strip = cell.axis[1];
    cell.axis[1] = strip * ROWS + lane_id() / 16;
    UNROLL
    for (int n = 0; n < N_TILES; n++) {
        pack_column column = column_in(args.out, Y_FORM, buffer, unit * N_TILES + n, cell, strip);
        UNROLL
        for (int r = 0; r < ROWS; r += 2) load_packs(words[n] + 2 * r, args.out, Y_FORM, column, r, true, true);
    }
}

DEVICE void multiply_step(task_sums &sums, const halo_args &args, pack_column column, const cell_gradients &dy) {
    UNROLL
    for (int row = 0; row < ROW_SPAN; row++) {
        u32 packs[4];
        load_window_row(packs, args, column, row, true);
        UNROLL
        for (int r = 0; r < ROWS; r++) {
            int tap = row_tap(row, r);
            UNROLL
            for (int n = 0; n < N_TILES; n++)
                if (tap >= 0) mma_16x8(sums[tap][n], packs, dy[n][2 * r], dy[n][2 * r + 1], elem());
        }
    }
}

DEVICE void multiply(task_sums *sums, const halo_args &args, int buffer, int part) {
    NO_UNROLL
    for (int first = 0; first < (M_TILES > 1 ? args.cell_count : 1); first += 16) {
        place x_cell = place_of(first + lane_id() % 8 + lane_id() / 16 * 8, args.cells);
        place y_cell = place_of(first + lane_id() % 16, args.cells);
        if (!BANDED && x_cell.outer) x_cell = place{}; /* a spare cell repeats the first, against zeros */
        cell_gradients dy;
        UNROLL
        for (int job = 0; job < JOBS; job++) {
            task t = task_of(part, job);
            if (!job || UNIT_TASKS % JOBS) load_gradients(dy, args, buffer, y_cell, t.unit);
            multiply_step(sums[job], args,
                          window_column(args, buffer, x_cell, t.unit, t.layer_tap, 2 * t.step + lane_id() / 8 % 2), dy);
        }
    }
}

DEVICE float *partial_at(const halo_args &args, int split, int filter, int layer_tap) {
    return args.partial.data + (i64)split * args.partial.size + filter * args.partial.pitch +
           layer_tap * ROW_TAPS * COLUMN_TAPS * GROUP_IN;
}

#if BANDED
/* A diagonal crosses the steps, so each step counts as a split of its own. */
DEVICE void store_sums(const halo_args &args, int split, int, task t, const task_sums &sums) {
    float *mine = (float *)shared_memory() + wave_id() * ROW_TAPS * 128;
    wave_barrier();
    UNROLL
    for (int i = 0; i < 2 * ROW_TAPS; i++) store_f32(mine + 64 * i + 2 * lane_id(), sums[i / 2][0] + i % 2 * 2, 2);
    wave_barrier();
    if (t.unit >= args.groups) return;
    for (u32 tap = lane_id(); tap < ROW_TAPS * COLUMN_TAPS; tap += WAVE) {
        float sum = 0;
        UNROLL
        for (int j = 0; j < 8; j++) {
            u32 column = tap % COLUMN_TAPS * COLUMN_DILATION + j * COLUMN_STRIDE - args.column_lead - 16 * t.step;
            if (column < 16) sum += mine[tap / COLUMN_TAPS * 128 + 8 * column + j];
        }
        partial_at(args, split * STEPS + t.step, t.unit, t.layer_tap)[tap] = sum;
    }
}
#else
DEVICE void store_sums(const halo_args &args, int split, int slice, task t, const task_sums &sums) {
    UNROLL
    for (int i = 0; i < 4 * N_TILES; i++) {
        u32 index = 2 * t.step + i / 2 % 2, input = (slice * PLANES + index % PLANES) * 8 + lane_id() / 4;
        u32 output = i / 4 * 8 + lane_id() % 4 * 2 + i % 2, filter = t.unit * UNIT_OUT + output;
        if (index >= PACKS * PLANES || output >= UNIT_OUT || input / GROUP_IN != output / GROUP_OUT ||
            filter >= (u32)args.out.channels)
            continue;
        float *to = partial_at(args, split, filter, t.layer_tap) + index / PLANES * GROUP_IN + input % GROUP_IN;
        UNROLL
        for (int tap = 0; tap < ROW_TAPS; tap++) to[tap * COLUMN_TAPS * GROUP_IN] = sums[tap][i / 4][i % 4];
    }
}
#endif

DEVICE void start_loading(const halo_args &args, int first_unit, int slice, int tile, int buffer) {
    if (tile < args.tile_count) {
        place at = place_of(tile, args.tiles);
        load_box(args.in, IN_FORM, at, first_unit * UNIT_IN + slice * PLANES * 8, buffer);
        load_box(args.out, Y_FORM, at, first_unit * UNIT_OUT, buffer);
    }
    copy_commit();
}

KERNEL(halo_weights, halo_args, THREADS, RESIDENT) {
    int split = block_id(), buffer = HALO_ZERO_BYTES;
    u32 slab = take_digit(split, args.slabs);
    int part = slab % PARTS, slice = slab / PARTS % SLICES, first_unit = slab / PARTS / SLICES * UNITS;
    clear_shared(0, HALO_ZERO_BYTES);
    follow_last_launch();

    task_sums sums[JOBS] = {};
    if (STAGES > 1) start_loading(args, first_unit, slice, split, buffer);
    NO_UNROLL
    for (int tile = split; tile < args.tile_count; tile += args.splits) {
        int other = STAGES == 1 ? buffer : 2 * HALO_ZERO_BYTES + args.stage_bytes - buffer;
        start_loading(args, first_unit, slice, tile + (STAGES - 1) * args.splits, other);
        copy_wait(STAGES - 1);
        block_barrier();
        multiply(sums, args, buffer, part);
        block_barrier();
        buffer = other;
    }
    admit_next_launch();
    UNROLL
    for (int job = 0; job < JOBS; job++) {
        task t = task_of(part, job);
        t.unit += first_unit;
        store_sums(args, split, slice, t, sums[job]);
    }
}
