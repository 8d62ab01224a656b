/* Moving boxes between an image and shared memory, changing the layout on the way. All threads make these calls.
 * A thread takes a few columns of PACK channels down several rows, since finding a place costs more than a move. */
#pragma once

#include "ops/conv/gpu_halo.cuh"

/* One thread's share of a move. */
struct spot {
    place at;
    int channel, column; /* in the box */
    int offset, rows;    /* of its first row in shared memory, and how many it has */
};

DEVICE int spot_count(const halo_box &box, box_form form) {
    return (int)box.positions.value * CEIL_DIV(form.channels, PACK);
}

/* Neighbouring threads get neighbours in the image. */
DEVICE spot spot_of(const halo_box &box, box_form form, place tile, int index, int run) {
    const u32 shares = CEIL_DIV(form.channels, PACK), walks = CEIL_DIV(form.cell_rows, form.walk);
    int share = 0, rest = index;
    if (form.channel_runs) share = (u32)index % shares, rest = (u32)index / shares;
    else if (shares > 1) share = index, rest = take_digit(share, box.positions);
    int column = take_digit(rest, box.across) * run;
    u32 walk = take_digit(rest, box.down), in_cell = walk % walks * form.walk;
    int row = walk / walks * form.cell_rows + in_cell,
        offset = rest * box.layer + row * box.row + walk / walks * box.skew;
    int rows =
        MIN(box.held[1] - row, form.cell_rows % form.walk ? MIN(form.cell_rows - (int)in_cell, form.walk) : form.walk);
    spot s = {{tile.outer, {rest, row, column}}, PACK * share, column, offset, rows};
    UNROLL
    for (int a = 0; a < 3; a++) s.at.axis[a] += box.first[a] + tile.axis[a] * box.advance[a];
    return s;
}

/* The image's rows, or 0 if it lacks this column of a spot. */
DEVICE u32 rows_under(const halo_box &box, const spot &s, int column, int channel) {
    bool exists = (u32)s.at.axis[0] < (u32)box.size[0] && (u32)(s.at.axis[2] + column) < (u32)box.size[2];
    return exists && channel + s.channel < box.channels ? box.size[1] : 0;
}

/* Spots may be fewer than threads, so of two boxes each starts at its own end of the block. */
DEVICE int first_spot(box_form form) {
    return form.second ? THREADS - WAVE - wave_id() * WAVE + lane_id() : thread_id();
}

DEVICE int spot_channels(box_form form) { return MIN(form.channels, PACK); }

/* ---- Into shared memory ---- */

DEVICE char *spot_in_packs(char *packs, const halo_box &box, box_form form, const spot &s, int column) {
    u32 at = s.column + column;
    return packs + s.offset + pack_offset(box, form, s.channel / PACK_CHANNELS, BANDED ? 0 : at) +
           (BANDED ? 2 * at : 0);
}

/* Where the image has the packs' own order, in runs of at least 4 bytes. A plane past the last channel repeats it. */
DEVICE void copy_box(const halo_box &box, box_form form, place tile, int channel, char *packs, int run) {
    NO_UNROLL
    for (int i = first_spot(form); i < spot_count(box, form); i += THREADS) {
        spot s = spot_of(box, form, tile, i, run);
        u32 rows = rows_under(box, s, 0, channel);
        const elem *from = (const elem *)box.data + offset_of(box.stride, s.at, channel + s.channel);
        char *to = spot_in_packs(packs, box, form, s, 0);
        UNROLL
        for (int r = 0; r < form.walk; r++) {
            if (r && r >= s.rows) break;
            UNROLL
            for (int c = 0; c < spot_channels(form); c += PACK_CHANNELS) {
                int nearest = !c || form.whole ? c : MIN(c, box.channels - 1 - channel - s.channel);
                copy_async(to + r * box.row + c * box.plane,
                           from + (r * box.stride.axis[1] + nearest * box.stride.channel),
                           elem_bytes * run * PACK_CHANNELS, (u32)(s.at.axis[1] + r) < rows, false);
            }
        }
    }
}

/* Two columns of PACK channels, in the image's order: a word for each number unless `paired`. */
DEVICE void fetch_pairs(u32 *words, const halo_box &box, box_form form, const spot &s, int row, int channel,
                        bool paired) {
    const elem *first = (const elem *)box.data + offset_of(box.stride, s.at, channel + s.channel);
    UNROLL
    for (int j = 0; j < (paired && !form.channel_runs ? 1 : 2); j++) {
        const elem *from = first + (row * box.stride.axis[1] + j * box.stride.axis[2]);
        bool exists = row < s.rows && (u32)(s.at.axis[1] + row) < rows_under(box, s, j, channel);
        if (!exists) continue;
        if (form.channel_runs) load_words(words + 4 * j, from, 16);
        UNROLL
        for (int c = 0; c < (form.channel_runs ? 0 : spot_channels(form)); c++, from += box.stride.channel)
            if (form.whole || channel + s.channel + c < box.channels)
                load_words(words + PACK * j + c, from, paired ? 4 : elem_bytes);
    }
}

DEVICE void put_pairs(char *packs, const u32 *words, const halo_box &box, box_form form, const spot &s, bool paired) {
    u32 turned[8];
    UNROLL
    for (int i = 0; i < 8; i++) {
        if (elem_bytes == 4) turned[i] = words[i];
        else if (form.channel_runs) turned[i] = join_halves(words[i / 2], words[4 + i / 2], i % 2);
        else if (BANDED) turned[i] = join_halves(words[i], words[8 + i], false);
        else if (paired) turned[i] = join_halves(words[i % 4 * 2], words[i % 4 * 2 + 1], i / 4);
        else turned[i] = join_halves(words[2 * i], words[2 * i + 1], false);
    }
    UNROLL
    for (int i = 0; i < (BANDED ? spot_channels(form) : 2); i++) {
        if (BANDED) *(u32 *)(spot_in_packs(packs, box, form, s, 0) + i * box.plane) = turned[i];
        else store_words(spot_in_packs(packs, box, form, s, i), turned + 4 * i, 16);
    }
}

/* Through registers. Several rows are fetched before the first is used, to keep enough bytes under way. */
DEVICE void turn_box(const halo_box &box, box_form form, place tile, int channel, char *packs, bool paired) {
    const int batch = CEIL_DIV(form.walk, CEIL_DIV(form.walk, paired || elem_bytes == 4 ? BATCH : CEIL_DIV(BATCH, 2)));
    NO_UNROLL
    for (int i = first_spot(form); i < spot_count(box, form); i += THREADS) {
        spot s = spot_of(box, form, tile, i, 2);
        NO_UNROLL
        for (int first = 0; first < (batch < form.walk ? s.rows : 1); first += batch) {
            u32 words[BATCH][16] = {};
            UNROLL
            for (int r = 0; r < batch; r++) fetch_pairs(words[r], box, form, s, first + r, channel, paired);
            UNROLL
            for (int r = 0; r < batch; r++)
                if (first + r < s.rows) put_pairs(packs + (first + r) * box.row, words[r], box, form, s, paired);
        }
    }
}

/* Starts loading a tile's box from this channel on, with zeros for what the image lacks. The run is an argument, so
 * that images of any width share the kernel. */
DEVICE void load_box(const halo_box &box, box_form form, place tile, int channel, int buffer) {
    char *packs = shared_memory() + buffer + box.at;
    if (form.channel_runs && !BANDED) copy_box(box, form, tile, channel, packs, 1);
    else if (form.channel_runs) turn_box(box, form, tile, channel, packs, true);
    else if (box.run == 1 || elem_bytes == 4) turn_box(box, form, tile, channel, packs, false);
    else if (!BANDED) turn_box(box, form, tile, channel, packs, true);
    else if (box.run == 2) copy_box(box, form, tile, channel, packs, 2);
    else if (box.run == 4) copy_box(box, form, tile, channel, packs, 4);
    else copy_box(box, form, tile, channel, packs, 8);
}

/* ---- Out of shared memory, where the sums lie in f32 with a plane for each channel ---- */

DEVICE epilogue_place epilogue_place_of(const halo_args &args, place at, int channel, bool along_channels) {
    return {offset_of(args.out.stride, at, channel), offset_of(args.residual, at, channel), channel * args.bias_stride,
            along_channels ? args.bias_stride : 0};
}

/* Stores `run` columns of PACK channels in one row. */
DEVICE void store_spot(const halo_args &args, const epilogue_args &e, box_form form, place at, int channel, int count,
                       const char *from, int run) {
    float sums[PACK][4];
    UNROLL
    for (int c = 0; c < spot_channels(form); c++)
        if (form.channels % PACK == 0 || c < count) load_f32(sums[c], (const float *)(from + c * SUMS_PLANE), run);
    UNROLL
    for (int c = 0; c < (form.channel_runs ? 0 : spot_channels(form)); c++)
        if (form.whole || c < count) epilogue_store(e, epilogue_place_of(args, at, channel + c, false), sums[c], run);
    UNROLL
    for (int j = 0; j < (form.channel_runs ? run : 0); j++, at.axis[2]++) {
        float pixel[PACK];
        UNROLL
        for (int c = 0; c < PACK; c++) pixel[c] = sums[c][j];
        if (at.axis[2] < args.out.size[2]) epilogue_store(e, epilogue_place_of(args, at, channel, true), pixel, PACK);
    }
}

/* The same for runs of columns, in little code. */
DEVICE void blend_spot(const halo_args &args, place at, int channel, int count, const char *from, int run) {
    NO_UNROLL
    for (int c = 0; c < count; c++) {
        float sums[4];
        load_f32(sums, (const float *)(from + c * SUMS_PLANE), run);
        epilogue_store(args.epilogue, epilogue_place_of(args, at, channel + c, false), sums, run);
    }
}

DEVICE void store_runs(const halo_args &args, box_form form, place tile, int channel, int buffer, int run) {
    const halo_box &box = args.out;
    NO_UNROLL
    for (int i = thread_id(); i < spot_count(box, form); i += THREADS) {
        spot s = spot_of(box, form, tile, i, run);
        const char *from = shared_memory() + buffer + plane_offset(box, s.channel) + s.offset + 4 * s.column;
        int rows = MIN((int)rows_under(box, s, 0, channel) - s.at.axis[1], s.rows), first = channel + s.channel;
        int count = MIN(box.channels - first, form.channels - s.channel);
        NO_UNROLL
        for (int r = 0; r < rows; r++, s.at.axis[1]++, from += box.row) {
            if (is_unblended(args.epilogue))
                store_spot(args, unblended(args.epilogue), form, s.at, first, count, from, run);
            else if (form.channel_runs) store_spot(args, args.epilogue, form, s.at, first, count, from, run);
            else blend_spot(args, s.at, first, MIN(count, PACK), from, run);
        }
    }
}

DEVICE void store_box(const halo_args &args, box_form form, place tile, int channel, int buffer) {
    if (form.channel_runs || args.out.run == 2) store_runs(args, form, tile, channel, buffer, 2);
    else if (args.out.run == 4) store_runs(args, form, tile, channel, buffer, 4);
    else store_runs(args, form, tile, channel, buffer, 1);
}
