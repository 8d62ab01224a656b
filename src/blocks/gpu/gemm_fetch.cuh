/* Bringing one step of an operand from its view into a shared tile.
 *
 * The tile's rows run the way the operand is contiguous in memory: along k, or along its own axis (m or n), and then
 * the fragments are loaded transposed. A thread copies a small grid of runs, a few rows by a few columns, so it works
 * out the place of each row and each column once and only adds them up for each run. The places on the operand's own
 * axis never change and stay in registers. Runs of 4 bytes or more are copied asynchronously. */
#pragma once

#include "blocks/gpu/gemm_view.cuh"
#include "blocks/gpu/tile.cuh"
#if HOPPER
#include "blocks/gpu/hopper.cuh"
#endif

#define MOST_PLACES 16 /* on either side of a thread's grid */

/* All constants. */
struct operand_form {
    int view, axis, digits, extent; /* which operand; its own axis, that axis's digits, and the tile's size on it */
    int run, bounds;
    bool along_k, reused;
};

DEVICE int tile_cols(operand_form f) { return f.along_k ? TILE_K : f.extent; }
DEVICE int tile_rows(operand_form f) { return f.along_k ? f.extent : TILE_K; }
DEVICE int threads_across(operand_form f) {
    return MIN(tile_cols(f) / f.run, f.along_k ? 8 : MIN(128 / (f.run * elem_bytes), 32));
}
DEVICE int threads_down(operand_form f) { return FETCHERS / threads_across(f); }
DEVICE int cols_each(operand_form f) { return tile_cols(f) / f.run / threads_across(f); }
DEVICE int rows_each(operand_form f) { return CEIL_DIV(tile_rows(f), threads_down(f)); }
DEVICE int my_col(operand_form f, int j) {
    return ((u32)thread_id() % threads_across(f) + j * threads_across(f)) * f.run;
}
DEVICE int my_row(operand_form f, int i) {
    return (u32)thread_id() % FETCHERS / threads_across(f) + i * threads_down(f);
}

DEVICE elem *place_in(elem *tile, operand_form f, int row, int col, int rows_on) {
#if HOPPER
    return panel_at(tile, tile_rows(f), tile_cols(f), row, col, rows_on);
#else
    return tile_at(tile, tile_cols(f), row, col, rows_on);
#endif
}

struct operand_reader {
    const elem *data;
    place own[MOST_PLACES];
    int present; /* how many of those are before the axis's end */
};

/* `first` is the tile's start on the operand's own axis. */
DEVICE void reader_start(operand_reader &r, operand_form f, const gemm_args &args, place origin, index_t first) {
    r.data = (const elem *)(f.view == GEMM_A ? args.a : args.b);
    const gemm_axis &axis = args.axis[f.axis];
    r.present = 0;
    UNROLL
    for (int i = 0; i < (f.along_k ? rows_each(f) : cols_each(f)); i++) {
        index_t at = first + (f.along_k ? my_row(f, i) : my_col(f, i));
        r.present += at < (index_t)axis.size;
        r.own[i] =
            moved(origin, args.view[f.view].along[f.axis], digits_of(axis, f.digits, at < (index_t)axis.size ? at : 0));
    }
}

/* Fetches k to k + TILE_K, with zeros from `end` on. */
DEVICE void reader_fetch(const operand_reader &r, operand_form f, const gemm_args &args, const gemm_axis &sum_axis,
                         index_t k, index_t end, elem *tile) {
    const gemm_view &view = args.view[f.view];
    const int bytes = f.run * elem_bytes, owns = f.along_k ? rows_each(f) : cols_each(f);
    const int sums = f.along_k ? cols_each(f) : rows_each(f);
    if (tile_rows(f) < threads_down(f) && my_row(f, 0) >= tile_rows(f)) return;
    u32 held[MOST_PLACES][MOST_PLACES]; /* short runs: all loads go out before the first store waits for one */
    UNROLL
    for (int pass = 0; pass < (bytes < 4 ? 2 : 1); pass++) {
        UNROLL
        for (int s = 0; s < sums; s++) {
            index_t at = k + (f.along_k ? my_col(f, s) : my_row(f, s));
            place moving = moved(place(), view.along[GEMM_K], digits_of(sum_axis, K_DIGITS, at));
            int present = at < end ? r.present : 0;
            UNROLL
            for (int o = 0; o < owns; o++) {
                int down = (f.along_k ? o : s) * threads_down(f);
                elem *to = place_in(tile, f, my_row(f, 0) + down % 8, my_col(f, f.along_k ? s : o), down / 8 * 8);
                const elem *from = r.data + (r.own[o].offset + moving.offset);
                bool valid = (o < present) & inside(view, f.bounds, r.own[o], moving);
                if (bytes >= 4) {
                    copy_async(to, from, bytes, valid, f.reused);
                } else if (pass == 0) {
                    held[s][o] = 0;
                    if (valid) load_words(&held[s][o], from, bytes);
                } else {
                    store_words(to, &held[s][o], bytes);
                }
            }
        }
    }
}
