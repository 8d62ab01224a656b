/* A tensor with any strides to dense channels-last, each group's channels padded with zeros.
 * Tile:  a thread loads a run of neighbouring pixels from each of CHANNELS channels, and stores a run of channels for
 *        each pixel. Neighbouring threads cover both directions, so that loads and stores alike use whole sectors.
 * Why:   the transposition stays in registers. One launch takes two tensors, as a launch costs more than small
 *        weights. */
#include "blocks/gpu/common.cuh"
#include "blocks/gpu/relayout_args.h"

#define PER_WORD (4 / elem_bytes)

/* Where a run of pixels starts in the tensor. */
DEVICE index_t pixel_offset(const relayout_job &job, index_t pixel) {
    index_t offset = 0;
    UNROLL
    for (int i = 0; i < 3; i++) offset += take_digit(pixel, job.size[i]) * (index_t)job.stride[i];
    return offset + pixel * (index_t)job.stride[3];
}

DEVICE void store_pixel(elem *to, const u32 (*in)[4], int p, int channels) {
    u32 out[4] = {};
    UNROLL
    for (int c = 0; c < channels; c++) {
        u32 bits = in[c][p / PER_WORD] >> p % PER_WORD * 8 * elem_bytes & 0xffffffffu >> (32 - 8 * elem_bytes);
        out[c / PER_WORD] |= bits << c % PER_WORD * 8 * elem_bytes;
    }
    store_words(to, out, channels * elem_bytes);
}

template <int PIXELS> DEVICE void relayout_tile(const relayout_job &job, int block, int channels) {
    const int runs = CEIL_DIV(RELAYOUT_PIXELS, PIXELS);
    int down = thread_id(), apart = quotient(THREADS, job.lanes) * PIXELS;
    index_t run =
        take_digit(down, job.lanes) + (index_t)take_digit(block, job.blocks_in_pixel) * (index_t)job.lanes.value;
    if (run >= (index_t)job.runs) return;
    index_t first = (index_t)block * runs * apart + down * PIXELS, group = run;
    index_t channel = take_digit(group, job.group_runs) * channels;
    const elem *from = (const elem *)job.from + (group * (index_t)job.channels + channel) * (index_t)job.channel_stride;

    u32 in[runs][16][4] = {};
    UNROLL
    for (int r = 0; r < runs; r++) {
        index_t pixel = first + r * apart, offset = pixel_offset(job, pixel);
        UNROLL
        for (int c = 0; c < channels; c++)
            if (pixel < (index_t)job.pixels && channel + c < (index_t)job.channels)
                load_words(in[r][c], from + (offset + c * (index_t)job.channel_stride), PIXELS * elem_bytes);
    }
    UNROLL
    for (int i = 0; i < runs * PIXELS; i++) {
        index_t pixel = first + i / PIXELS * apart + i % PIXELS;
        if (pixel < (index_t)job.pixels)
            store_pixel((elem *)job.to + (pixel * (index_t)job.runs + run) * channels, in[i / PIXELS], i % PIXELS,
                        channels);
    }
}

/* The length of a run follows from the image's size, which must not make for more kernels. */
DEVICE void relayout_block(const relayout_job &job, int block, int channels) {
    if (job.pixel_run == 8) relayout_tile<MIN(8, 16 / elem_bytes)>(job, block, channels);
    else if (job.pixel_run == 4) relayout_tile<4>(job, block, channels);
    else if (job.pixel_run == 2) relayout_tile<2>(job, block, channels);
    else relayout_tile<1>(job, block, channels);
}

KERNEL(relayout, relayout_args, THREADS, elem_bytes == 1 ? 3 : 4) {
    if (args.admits) admit_next_launch();
    follow_last_launch();
    bool second = block_id() >= (int)args.first_blocks;
    int block = block_id() - (second ? (int)args.first_blocks : 0);
    if (CHANNELS_0 == CHANNELS_1) relayout_block(args.job[second], block, CHANNELS_0);
    else if (second) relayout_block(args.job[1], block, CHANNELS_1);
    else relayout_block(args.job[0], block, CHANNELS_0);
}
