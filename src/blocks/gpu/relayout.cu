/* A tensor with any strides to dense channels-last, each group's channels padded with zeros.
 * Tile:  a thread loads a run of neighbouring pixels from each of CHANNELS channels, and stores a run of channels for
 *        each pixel. Neighbouring threads cover both directions, so that loads and stores alike use whole sectors.
 * Why:   the transposition stays in registers. One launch takes two tensors, as a launch costs more than small
 *        weights. */
#include "blocks/gpu/common.cuh"
#include "blocks/gpu/relayout_args.h"

#define PER_WORD (4 / elem_bytes)

DEVICE void relayout_tile(const relayout_job &job, int block, int pixels, int channels) {
    int down = thread_id();
    index_t run =
        take_digit(down, job.lanes) + (index_t)take_digit(block, job.blocks_in_pixel) * (index_t)job.lanes.value;
    index_t pixel = ((index_t)block * quotient(THREADS, job.lanes) + down) * pixels;
    if (pixel >= (index_t)job.pixels || run >= (index_t)job.runs) return;

    index_t group = run, channel = take_digit(group, job.group_runs) * channels, rest = pixel;
    index_t offset = (group * (index_t)job.channels + channel) * (index_t)job.channel_stride;
    UNROLL
    for (int i = 0; i < 3; i++) offset += take_digit(rest, job.size[i]) * (index_t)job.stride[i];
    offset += rest * (index_t)job.stride[3];

    u32 in[16][4] = {};
    UNROLL
    for (int c = 0; c < channels; c++)
        if (channel + c < (index_t)job.channels)
            load_words(in[c], (const elem *)job.from + (offset + c * (index_t)job.channel_stride), pixels * elem_bytes);
    UNROLL
    for (int p = 0; p < pixels; p++) {
        u32 out[4] = {};
        UNROLL
        for (int c = 0; c < channels; c++) {
            u32 bits = in[c][p / PER_WORD] >> p % PER_WORD * 8 * elem_bytes & 0xffffffffu >> (32 - 8 * elem_bytes);
            out[c / PER_WORD] |= bits << c % PER_WORD * 8 * elem_bytes;
        }
        store_words((elem *)job.to + ((pixel + p) * (index_t)job.runs + run) * channels, out, channels * elem_bytes);
    }
}

/* The length of a run follows from the image's size, which must not make for more kernels. */
DEVICE void relayout_block(const relayout_job &job, int block, int channels) {
    UNROLL
    for (int pixels = 1; pixels <= MIN(8, 16 / elem_bytes); pixels *= 2)
        if (pixels == (int)job.pixel_run) relayout_tile(job, block, pixels, channels);
}

KERNEL(relayout, relayout_args, THREADS, 1) {
    if (ADMITS) admit_next_launch();
    follow_last_launch();
    bool second = block_id() >= (int)args.first_blocks;
    int block = block_id() - (second ? (int)args.first_blocks : 0);
    if (CHANNELS_0 == CHANNELS_1) relayout_block(args.job[second], block, CHANNELS_0);
    else if (second) relayout_block(args.job[1], block, CHANNELS_1);
    else relayout_block(args.job[0], block, CHANNELS_0);
}
