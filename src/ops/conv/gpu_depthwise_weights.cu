/* Depthwise convolution, backward weights.
 * Tile:  ROWS x TAPS weights of CHANNELS channels a thread, summed in f32 registers over its share of the strips.
 * Flow:  load a strip of dy, then for each filter row the window of x, and correlate the two. At the end the block adds
 *        up its threads' sums, first within waves and then through shared memory.
 * Why:   no atomics: where several blocks share the strips, gemm_finish.cu adds their sums in a fixed order. */
#include "ops/conv/gpu_depthwise.cuh"

#define WEIGHTS (ROWS * TAPS)

struct filter_part {
    index_t channel, depth, row, column; /* the first weight's */
};

DEVICE void correlate(float (*sums)[CHANNELS], const float (*window)[CHANNELS], const float (*strip)[CHANNELS]) {
    UNROLL
    for (int j = 0; j < STRIP; j++) {
        UNROLL
        for (int t = 0; t < TAPS; t++) {
            UNROLL
            for (int c = 0; c < CHANNELS; c++) sums[t][c] += strip[j][c] * window[window_place(j, t)][c];
        }
    }
}

DEVICE void add_strip(float (*sums)[CHANNELS], const depthwise_args &args, strip_place s, index_t filter,
                      filter_part part) {
    index_t depth, row, channel = quotient(filter, args.group) * (index_t)args.window_group + part.channel;
    if (!meets(args, 0, s.depth, part.depth, depth) || (ROWS == 1 && !meets(args, 1, s.row, part.row, row))) return;
    float strip[STRIP][CHANNELS];
    load_columns(strip, STRIP, STRIP_RUN, (const elem *)args.factors,
                 offset_in(args.strip, s.batch, filter, s.depth, s.row, 0), (index_t)args.strip.column, s.strip * STRIP,
                 (index_t)args.strip_columns, true);
    UNROLL
    for (int r = 0; r < ROWS; r++) {
        bool exists = meets(args, 1, s.row, part.row + r, row);
        float window[WINDOW][CHANNELS];
        load_window(window, args, offset_in(args.window, s.batch, channel, depth, row, 0),
                    window_column(s.strip, part.column), exists);
        correlate(sums + r * TAPS, window, strip);
    }
}

/* Leaves each wave's totals in shared memory, as [wave][weight][channel of the block]. */
DEVICE void total_by_wave(float (*sums)[CHANNELS], float *totals) {
    UNROLL
    for (int i = 0; i < WEIGHTS * CHANNELS; i++) {
        float sum = sums[i / CHANNELS][i % CHANNELS];
        UNROLL
        for (int mask = WAVE / 2; mask >= LANES; mask /= 2) sum += wave_read_xor(sum, mask);
        if (lane_id() < LANES)
            totals[(wave_id() * WEIGHTS + i / CHANNELS) * BLOCK_CHANNELS + lane_id() * CHANNELS + i % CHANNELS] = sum;
    }
    block_barrier();
}

DEVICE void store_totals(const depthwise_args &args, const float *totals, index_t first_filter, filter_part part,
                         int split) {
    for (int i = thread_id(); i < WEIGHTS * BLOCK_CHANNELS; i += THREADS) {
        index_t filter = first_filter + i / WEIGHTS, row = part.row + i % WEIGHTS / TAPS,
                column = part.column + i % TAPS;
        if (filter >= (index_t)args.channels) break;
        float sum = 0;
        for (int wave = 0; wave < THREADS / WAVE; wave++)
            sum += totals[(wave * WEIGHTS + i % WEIGHTS) * BLOCK_CHANNELS + i / WEIGHTS];
        i64 n = ((part.depth * args.taps[1] + row) * args.taps[2] + column) * args.window_group + part.channel;
        if (args.partial) ((float *)args.partial)[split * args.partial_size + filter * args.partial_pitch + n] = sum;
        else
            epilogue_store(args.epilogue,
                           epilogue_place{offset_in(args.w, filter, part.channel, part.depth, row, column)}, &sum, 1);
    }
}

KERNEL(depthwise_weights, depthwise_args, THREADS, RESIDENT) {
    follow_last_launch();
    int block = block_id();
    filter_part part;
    part.row = take_digit(block, args.row_parts) * ROWS;
    part.column = take_digit(block, args.column_parts) * TAPS;
    part.depth = take_digit(block, args.depth_parts);
    part.channel = take_digit(block, args.channel_parts);
    index_t first_filter = (index_t)take_digit(block, args.channel_blocks) * BLOCK_CHANNELS;
    index_t filter = first_filter + (u32)thread_id() % LANES * CHANNELS, first = block * (index_t)args.repeats * SLOTS;
    index_t end = filter < (index_t)args.channels ? MIN(first + (index_t)args.repeats * SLOTS, (index_t)args.items) : 0;

    float sums[WEIGHTS][CHANNELS] = {};
    NO_UNROLL
    for (index_t item = first + (u32)thread_id() / LANES; item < end; item += SLOTS)
        add_strip(sums, args, strip_at(args, item), filter, part);
    total_by_wave(sums, (float *)shared_memory());
    store_totals(args, (const float *)shared_memory(), first_filter, part, block);
}
