/* How the portable kernels bring tiles into shared memory and multiply them.
 *
 * Rows come in two widths: those of q and k make the scores, and those of v and d_o the output or its gradient. Waves
 * share a block's work three ways: by own rows, by the columns of the scores, and by the columns of the results. */
#pragma once

#include "ops/attention/gpu_scores.cuh"

#define THREADS (ROW_WAVES * KEY_WAVES * COL_WAVES * WAVE)
#define PADDED(size) (CEIL_DIV(MAX(size, 1), 16 * COL_WAVES) * 16 * COL_WAVES)
#define HEAD_COLS PADDED(HEAD)
#define VALUE_COLS PADDED(VALUE)
#define HEAD_FRAGS (HEAD_COLS / COL_WAVES / 16)
#define VALUE_FRAGS (VALUE_COLS / COL_WAVES / 16)
#define STAGE_ELEMS (COLS * (HEAD_COLS + VALUE_COLS))

DEVICE int row_wave() { return wave_id() % ROW_WAVES; }
DEVICE int key_wave() { return KEY_WAVES > 1 ? wave_id() / ROW_WAVES % KEY_WAVES : 0; }
DEVICE int col_wave() { return COL_WAVES > 1 ? wave_id() / (ROW_WAVES * KEY_WAVES) : 0; }

/* An operand as tiles hold it. All are constants. */
struct tiled {
    int index, size, cols, type;
};

DEVICE tiled tiled_of(int index) {
    bool head = index == ATTN_Q || index == ATTN_K;
    return tiled{index, head ? HEAD : VALUE, head ? HEAD_COLS : VALUE_COLS, index == ATTN_DO ? DO_TYPE : TYPE};
}

/* Starts copying a run of a row, or zeros. One that is short or must be converted goes through registers. */
DEVICE void fetch_run(elem *to, const void *base, tiled t, i64 at, bool valid) {
    if (t.type == ELEM_TYPE && RUN * elem_bytes >= 4)
        return copy_async(to, (const elem *)base + at, RUN * elem_bytes, valid, false);
    float values[RUN] = {};
    if (t.size)
        load_numbers(values, base, valid ? at : 0, RUN, t.type); /* with no branch, several loads wait together */
    UNROLL
    for (int i = 0; i < RUN; i++) values[i] = valid ? values[i] : 0;
    store_f32(to, values, RUN);
}

/* In a paged cache, each lane looks up one of the rows that its wave fetches: `down` apart in groups of `together`. */
DEVICE i64 look_up_row(const attention_args &args, int index, const work &w, place first, int together, int down) {
    static_assert(!PAGED || COLS <= THREADS, "a wave has more rows than lanes");
    first.row += wave_id() * together + lane_id() % together + lane_id() / together * down;
    first.row = MIN(first.row, w.end - 1);
    return offset_of(args, index, stored_key(args, first));
}

DEVICE i64 read_offset(i64 offset, int lane) {
    return (i64)((u64)wave_read((u32)(offset >> 32), lane) << 32 | wave_read((u32)offset, lane));
}

/* Fills a tile with the block's own rows, or with the other rows from `first` on. Whatever is not valid is zeros. */
DEVICE void fetch_tile(const attention_args &args, elem *tile, int index, const work &w, bool own, place first) {
    const tiled t = tiled_of(index);
    const int runs = t.cols / RUN, across = runs > 8 ? 16 : runs > 4 ? 8 : runs > 2 ? 4 : 2, down = THREADS / across;
    const int count = own ? ROWS : COLS;
    int first_row = (u32)thread_id() / across, first_col = (u32)thread_id() % across * RUN;
    i64 stride = column_stride(args, index, RUN), row_stride = args.layout[index].stride[2];
    const bool paged = PAGED && !own;
    i64 looked_up = paged ? look_up_row(args, index, w, first, WAVE / across, down) : 0;
    first.row += first_row;
    i64 start = offset_of(args, index, first);
#if RUN * elem_bytes == 16 && TYPE == ELEM_TYPE
    UNROLL
#elif RUN == 8
    UNROLL_BY_4
#else
    NO_UNROLL
#endif
    for (int step = 0; step < count; step += down) {
        int row = first_row + step;
        i64 in_page = paged ? read_offset(looked_up, (step / down * WAVE + lane_id()) / across) : 0;
        if (count % down && row >= count) break;
        place at = own ? own_place(args, w, row) : place{first.batch, first.head, first.row + step};
        bool valid = at.row < (own ? own_count(w.s) : w.end);
        i64 offset = own ? offset_of(args, index, at) : paged ? in_page : start + step * row_stride;
        UNROLL_BY_4
        for (int done = 0; done < t.cols; done += across * RUN) {
            int col = first_col + done;
            if (runs % across && col >= t.cols) break;
            elem *to = down % 8 ? tile_at(tile, t.cols, row, col) : tile_at(tile, t.cols, first_row, col, step);
            fetch_run(to, args.data[index], t, offset + col * stride, valid && (t.size == t.cols || col < t.size));
        }
    }
}

/* The widest rows leave no room in shared memory for the own ones, which are then read each time that they are used. */
DEVICE void fetch_own(const attention_args &args, elem *tile, int index, const work &w) {
    if (OWN_STAGES) fetch_tile(args, tile, index, w, true, place{});
}

DEVICE frag_sum gather_own(const attention_args &args, int index, const work &w, const own_rows &rows, int first) {
    const tiled t = tiled_of(index);
    frag_sum own;
    UNROLL
    for (int i = 0; i < SUM_SIZE; i++) {
        place at = rows.at[sum_own_row(i)];
        int col = first + sum_col(i);
        i64 offset = offset_of(args, index, at) + col * column_stride(args, index, RUN);
        own.v[i] = at.row < own_count(w.s) && col < t.size ? load_number(args.data[index], offset, t.type) : 0;
    }
    return own;
}

/* s = the wave's own rows of an operand times its share of the other rows. */
DEVICE void multiply_rows(const attention_args &args, frag_sum *s, const elem *own, int index, const work &w,
                          const own_rows &rows, const elem *other) {
    const int cols = tiled_of(index).cols;
    clear_sums(s, SCORE_FRAGS);
#if FRAG_K == 16
    UNROLL
#else
    NO_UNROLL
#endif
    for (int first = 0; first < tiled_of(index).size; first += 16) {
        frag_sum gathered = OWN_STAGES ? frag_sum{} : gather_own(args, index, w, rows, first);
        UNROLL
        for (int k = 0; k < 16; k += FRAG_K) {
            frag_a a = OWN_STAGES ? load_a(own, cols, rows.first, first + k, false) : sum_as_a(gathered, k);
            UNROLL
            for (int n = 0; n < SCORE_FRAGS; n++)
                multiply_add(s[n], a, load_b(other, cols, key_wave() * WAVE_COLS + 16 * n, first + k, false));
        }
    }
}

/* sums += weights times the wave's share of the other rows, which are `cols` wide. */
DEVICE void accumulate(frag_sum *sums, const frag_sum *weights, const elem *other, int cols) {
    const int count = cols / COL_WAVES / 16;
    UNROLL
    for (int k = 0; k < WAVE_COLS; k += FRAG_K) {
        frag_a a = sum_as_a(weights[k / 16], k % 16);
        UNROLL
        for (int n = 0; n < count; n++)
            multiply_add(sums[n], a,
                         load_b(other, cols, 16 * (col_wave() * count + n), key_wave() * WAVE_COLS + k, true));
    }
}

/* ---- The stream of other rows ---- */

/* The kernel says what a stage holds. */
DEVICE void fetch_stage(const attention_args &args, const work &w, int stage, place tile);

/* STAGES - 1 tiles are on their way while one is used. */
struct stream {
    place ahead;
    int left, stage; /* the tiles that are still to be fetched, and where the next goes */
};

DEVICE void stream_fetch(const attention_args &args, const work &w, stream &s) {
    if (s.left-- > 0) fetch_stage(args, w, s.stage, s.ahead);
    copy_commit();
    s.ahead = next_tile(w, s.ahead);
    s.stage = s.stage + 1 == STAGES ? 0 : s.stage + 1;
}

DEVICE stream stream_open(const attention_args &args, const work &w) {
    stream s = {first_tile(args, w), steps_of(args, w), 0};
    NO_UNROLL
    for (int i = 1; i < STAGES; i++) stream_fetch(args, w, s);
    return s;
}

/* Waits for the next tile, and gives its stage. */
DEVICE int stream_next(const attention_args &args, const work &w, stream &s) {
    if (STAGES == 1) {
        block_barrier();
        stream_fetch(args, w, s);
    }
    copy_wait(MAX(STAGES - 2, 0));
    block_barrier();
    if (STAGES > 1) stream_fetch(args, w, s);
    return s.stage;
}
