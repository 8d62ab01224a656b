/* Depthwise convolution, forward or backward data, and any other with a handful of channels in a group.
 * Tile:  a strip of outputs a thread, summed in f32 registers.
 * Flow:  the block puts its channels' weights in shared memory. For each filter row a thread loads its window once and
 *        slides the taps over it.
 * Why:   there is nothing for a matrix unit to share, and the window makes each load serve up to TAPS products. */
#include "ops/conv/gpu_depthwise.cuh"

/* As [channel of the windows' group][depth][row][column][channel of the block]. */
DEVICE void stage_weights(const depthwise_args &args, index_t first_channel, float *weights) {
    int columns = (int)args.taps[2], rows = (int)args.taps[1], taps = (int)args.taps[0] * rows * columns;
    int count = (int)args.window_group * taps;
    for (int i = thread_id(); i < count * BLOCK_CHANNELS; i += THREADS) {
        int entry = i % count, tap = entry % taps, mine = i / count;
        index_t channel = first_channel + mine, group = channel, in_group = take_digit(group, args.group);
        if (channel >= (index_t)args.channels) break;
        index_t filter = BACKWARD ? group * (index_t)args.window_group + entry / taps : channel;
        index_t at = offset_in(args.w, filter, BACKWARD ? in_group : entry / taps, tap / columns / rows,
                               tap / columns % rows, tap % columns);
        weights[entry * BLOCK_CHANNELS + mine] = to_f32(((const elem *)args.factors)[at]);
    }
    block_barrier();
}

DEVICE void slide(float (*sums)[CHANNELS], const float (*window)[CHANNELS], const float *weights) {
    UNROLL
    for (int t = 0; t < TAPS; t++) {
        float weight[CHANNELS];
        load_f32(weight, weights + t * BLOCK_CHANNELS, CHANNELS);
        UNROLL
        for (int j = 0; j < STRIP; j++) {
            UNROLL
            for (int c = 0; c < CHANNELS; c++)
                if (window_place(j, t) >= 0) sums[j][c] += weight[c] * window[window_place(j, t)][c];
        }
    }
}

/* Adds what one plane of the other image gives through TAPS columns of the filter. */
DEVICE void add_plane(float (*sums)[CHANNELS], const depthwise_args &args, index_t plane, index_t row, index_t column,
                      const float *weights) {
    NO_UNROLL
    for (int first = 0; first < (int)args.taps[1]; first += ROWS) {
        UNROLL
        for (int tap = first; tap < first + ROWS; tap++) {
            index_t there;
            bool exists = meets(args, 1, row, tap, there);
            if (ROWS == 1 && !exists) continue; /* several rows go without a branch, so that their loads overlap */
            float window[WINDOW][CHANNELS];
            load_window(window, args, plane + there * (index_t)args.window.row, column, exists);
            slide(sums, window, weights + tap * (int)args.taps[2] * BLOCK_CHANNELS);
        }
    }
}

DEVICE void store_strip(const depthwise_args &args, strip_place s, index_t channel, const float (*sums)[CHANNELS]) {
    UNROLL
    for (int j = 0; j < STRIP; j += STRIP_RUN) {
        index_t column = s.strip * STRIP + j, bias = (index_t)args.bias_stride;
        epilogue_place at = {offset_in(args.strip, s.batch, channel, s.depth, s.row, column),
                             offset_in(args.residual, s.batch, channel, s.depth, s.row, column), channel * bias,
                             CHANNELS > 1 ? bias : 0};
        if (column < (index_t)args.strip_columns) epilogue_store(args.epilogue, at, sums[j], STRIP_RUN * CHANNELS);
    }
}

KERNEL(depthwise, depthwise_args, THREADS, RESIDENT) {
    follow_last_launch();
    int block = block_id(), mine = (u32)thread_id() % LANES * CHANNELS;
    index_t channel = (index_t)take_digit(block, args.channel_blocks) * BLOCK_CHANNELS;
    stage_weights(args, channel, (float *)shared_memory());
    channel += mine;
    if (channel >= (index_t)args.channels) return;
    index_t first_met = quotient(channel, args.group) * (index_t)args.window_group;
    index_t first = block * (index_t)args.repeats * SLOTS,
            end = MIN(first + (index_t)args.repeats * SLOTS, (index_t)args.items);

    NO_UNROLL
    for (index_t item = first + (u32)thread_id() / LANES; item < end; item += SLOTS) {
        strip_place s = strip_at(args, item);
        const float *weights = (const float *)shared_memory() + mine;
        float sums[STRIP][CHANNELS] = {};
        NO_UNROLL
        for (index_t met = first_met; met < first_met + (index_t)args.window_group; met++) {
            NO_UNROLL
            for (int tap = 0; tap < (int)args.taps[0];
                 tap++, weights += (int)(args.taps[1] * args.taps[2]) * BLOCK_CHANNELS) {
                index_t depth;
                if (!meets(args, 0, s.depth, tap, depth)) continue;
                NO_UNROLL
                for (int column = 0; column < (int)args.taps[2]; column += TAPS)
                    add_plane(sums, args, offset_in(args.window, s.batch, met, depth, 0, 0), s.row,
                              window_column(s.strip, column), weights + column * BLOCK_CHANNELS);
            }
        }
        store_strip(args, s, channel, sums);
    }
}
