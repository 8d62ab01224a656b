/* Channels-last depthwise convolution, backward weights. See gpu_walk.cuh.
 *
 * Tile:  the f32 sums of its channels' whole filters a thread, beside LIVE cells of dy.
 *
 * Flow:  each step brings a cell of dy and rows of x. At the end the block adds up its threads' sums.
 *
 * Why:   no atomics: gemm_finish.cu adds the blocks' sums in a fixed order. */
#include "ops/conv/gpu_walk.cuh"

#define TAPS (ROW_TAPS * COLUMN_TAPS)

typedef u32 cell_words[ROW_PHASES][COLUMNS][WORDS];

DEVICE void fetch_cell(cell_words &words, const walk_args &args, const walk &w, int index, int channel) {
    UNROLL
    for (int r = 0; r < ROW_PHASES; r++) {
        const elem *row = row_of(args.out, w.out, MIN(index, w.cells - 1) * ROW_PHASES + r, channel);
        UNROLL
        for (int j = 0; j < COLUMNS; j++)
            if (!j || w.out.axis[2] + j < args.out.columns)
                load_words(words[r][j], row + j * column_pitch(args.out.stride), CHANNELS * elem_bytes);
    }
}

DEVICE void unpack_cell(cell_values &cell, const cell_words &words, bool exists) {
    UNROLL
    for (int i = 0; i < COLUMNS * CHANNELS; i++)
        if (exists) cell[0][i / CHANNELS][i % CHANNELS] = unpack(words[0][i / CHANNELS], i % CHANNELS, elem());
}

DEVICE void add_walk(filter_values &sums, const walk_args &args, const walk &w, int channel) {
    input_rows rows[AHEAD] = {};
    cell_words later[AHEAD] = {};
    cell_values cells[LIVE] = {};
    fetch_first_rows(rows, args, w, channel);
    UNROLL
    for (int i = 0; i < AHEAD; i++) fetch_cell(later[i], args, w, w.first + i, channel);
    UNROLL
    for (int age = 0; age < LIVE - 1; age++) { /* the cells of the steps that are left out */
        cell_words words = {};
        if ((u32)(w.first - 1 - age) < (u32)w.cells) fetch_cell(words, args, w, w.first - 1 - age, channel);
        unpack_cell(cells[age], words, true);
    }
    NO_UNROLL
    for (int step = w.first; step <= w.last;) {
        UNROLL
        for (int i = 0; i < AHEAD; i++) {
            age_cells(cells);
            unpack_cell(cells[0], later[i], step < w.cells);
            fetch_cell(later[i], args, w, step + AHEAD, channel);
            take_step(cells, sums, rows[i], args, w, step, channel);
            if (++step > w.last) break;
        }
    }
}

/* Through shared memory, as [tap][slot][channel of the block], TAPS_AT_ONCE taps at a time. */
DEVICE void store_totals(const walk_args &args, const filter_values &sums, int first_channel, int split) {
    const int pitch = (THREADS + 1) * CHANNELS;
    float *shared = (float *)shared_memory();
    int channels = (int)args.lanes.value * CHANNELS;
    UNROLL
    for (int first = 0; first < TAPS; first += TAPS_AT_ONCE) {
        const int taps = MIN(TAPS_AT_ONCE, TAPS - first);
        if (first) block_barrier();
        UNROLL
        for (int t = 0; t < taps; t++)
            store_f32(shared + t * pitch + thread_id() * CHANNELS,
                      sums[(first + t) / COLUMN_TAPS][(first + t) % COLUMN_TAPS], CHANNELS);
        block_barrier();
        NO_UNROLL
        for (u32 i = thread_id(); i < taps * MIN(channels, args.channels - first_channel); i += THREADS) {
            float total = 0;
            UNROLL_BY_4
            for (int slot = 0; slot < args.slots; slot++)
                total += shared[i % taps * pitch + slot * channels + i / taps];
            args.partial.data[(i64)split * args.partial.size + (first_channel + i / taps) * args.partial.pitch + first +
                              i % taps] = total;
        }
    }
}

KERNEL(walk_weights, walk_args, THREADS, RESIDENT) {
    int split = block_id(), first_channel = take_digit(split, args.slabs) * (int)args.lanes.value * CHANNELS;
    int slot = thread_id(), channel = first_channel + take_digit(slot, args.lanes) * CHANNELS;
    int walks = slot < args.slots && channel < args.channels ? args.walks : 0;
    follow_last_launch();
    filter_values sums = {};
    NO_UNROLL
    for (int index = split * args.slots + slot; index < walks; index += args.splits * args.slots)
        add_walk(sums, args, walk_of(args, index), channel);
    admit_next_launch();
    store_totals(args, sums, first_channel, split);
}
