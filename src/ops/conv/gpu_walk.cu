/* Channels-last depthwise convolution, forward or backward data. See gpu_walk.cuh.
 *
 * Tile:  LIVE cells of f32 sums a thread, beside its channels' whole filters.
 *
 * Flow:  each step adds to all the cells, and finishes the oldest.
 *
 * Why:   with channels as lanes nothing is exchanged or transposed, and nearly every instruction is a multiply-add. */
#include "ops/conv/gpu_walk.cuh"

DEVICE void load_filter(filter_values &filter, const walk_args &args, int channel) {
    const elem *first = (const elem *)args.w.data + (args.w.origin + channel * args.w.group);
    UNROLL
    for (int i = 0; i < ROW_TAPS * COLUMN_TAPS * CHANNELS; i++) {
        int c = i % CHANNELS, t = i / CHANNELS % COLUMN_TAPS, r = i / CHANNELS / COLUMN_TAPS;
        filter[r][t][c] = to_f32(first[c * args.w.group + r * args.w.stride.axis[1] + t * args.w.stride.axis[2]]);
    }
}

DEVICE void store_row(const walk_args &args, epilogue_args e, place at, int channel, const float (*sums)[CHANNELS]) {
    e.out = (out_type *)e.out + offset_of(args.out.stride, at, channel);
    UNROLL
    for (int j = 0; j < COLUMNS; j++, at.axis[2]++) {
        epilogue_place to = {j * column_pitch(args.out.stride), offset_of(args.residual, at, channel),
                             channel * args.bias_stride, args.bias_stride};
        if (j && at.axis[2] >= args.out.columns) break;
        epilogue_store(e, to, sums[j], CHANNELS);
    }
}

DEVICE void store_cell(const walk_args &args, const walk &w, int index, int channel, const cell_values &sums) {
    place at = w.out;
    at.axis[1] += index * ROW_PHASES;
    UNROLL
    for (int r = 0; r < ROW_PHASES; r++, at.axis[1]++) {
        if (index < 0 || (r && at.axis[1] >= args.out.rows)) break;
        if (is_unblended(args.epilogue)) store_row(args, unblended(args.epilogue), at, channel, sums[r]);
        else store_row(args, args.epilogue, at, channel, sums[r]);
    }
}

KERNEL(walk_down, walk_args, THREADS, RESIDENT) {
    int index = block_id() * THREADS + thread_id(), channel = take_digit(index, args.lanes) * CHANNELS;
    follow_last_launch();
    if (index >= args.walks) return;
    walk w = walk_of(args, index);
    input_rows rows[AHEAD] = {};
    fetch_first_rows(rows, args, w, channel);
    filter_values filter;
    load_filter(filter, args, channel);

    cell_values cells[LIVE] = {};
    int step = w.first;
    NO_UNROLL
    while (step <= w.last) {
        UNROLL
        for (int i = 0; i < AHEAD; i++) {
            age_cells(cells);
            take_step(cells, filter, rows[i], args, w, step, channel);
            store_cell(args, w, step - (LIVE - 1), channel, cells[LIVE - 1]);
            if (++step > w.last) break;
        }
    }
    admit_next_launch();
    NO_UNROLL
    for (; step < w.cells + LIVE - 1; step++) { /* below the input */
        age_cells(cells);
        store_cell(args, w, step - (LIVE - 1), channel, cells[LIVE - 1]);
    }
}
