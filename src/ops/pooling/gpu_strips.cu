/* Pooling with a small window, whose height, width, strides and padding are constants.
 *
 * Tile:  forward, a thread has a strip of ROWS packs of y, one below the other. Backward, it has ROWS cells of dx, and
 *        a cell is as large as the strides, so that which tap of which window an element is does not depend on the
 * cell. Flow:  load all that the strip depends on, from coordinates clamped to the tensor; pool along rows, then down.
 * Why:   many loads are in flight with no branch between them, and the windows of a strip share their rows. Clamping
 *        repeats an element, which a maximum does not mind.
 * Needs: no dilation, and an element in every window. */
#include "ops/pooling/gpu.cuh"

DEVICE index_t clamped(index_t at, i64 size) { return MAX(0, MIN(at, (index_t)size - 1)); }

/* An index, except that it is counted from the corner of the image in either mode. */
DEVICE u32 position_of(const pool_args &args, index_t d, index_t h, index_t w) {
    return (u32)d * (u32)args.axis[AXIS_D].index_step + (u32)h * (u32)args.axis[AXIS_H].index_step + (u32)w;
}

/* The position that the indices of a window are counted from. */
DEVICE u32 origin_of(const pool_args &args, index_t d, index_t h, index_t w) {
    index_t front = HAS_DEPTH ? window_start(&args.axis[AXIS_D], d) : 0;
    return IN_IMAGE ? 0 : position_of(args, front, h * STRIDE_H - PAD_H, w * STRIDE_W - PAD_W);
}

#if !BACKWARD

enum { IN_ROWS = (ROWS - 1) * STRIDE_H + WINDOW_H };

DEVICE void pool_row(pooled *row, const pool_args &args, const place &p, index_t d, index_t wanted_h) {
    index_t h = clamped(wanted_h, args.axis[AXIS_H].in);
    UNROLL
    for (int tap = 0; tap < WINDOW_W; tap++) {
        index_t wanted_w = p.w * STRIDE_W - PAD_W + tap, w = clamped(wanted_w, args.axis[AXIS_W].in);
        u32 words[CEIL_DIV(WIDTH * elem_bytes, 4)];
        load_words(words, (const elem *)args.data[POOL_X] + offset_of(args, POOL_X, p, d, h, w), WIDTH * elem_bytes);
        UNROLL
        for (u32 &word : words) word = MODE == POOL_MAX || (h == wanted_h && w == wanted_w) ? word : 0;
        UNROLL
        for (int j = 0; j < WIDTH; j++) {
            pooled x = {unpack(words, j, elem()), position_of(args, d, h, w)};
            row[j] = tap ? join(row[j], x) : x;
        }
    }
}

DEVICE void pool_plane(pooled (*results)[WIDTH], const pool_args &args, const place &p, index_t d, bool first) {
    UNROLL
    for (int r = 0; r < IN_ROWS; r++) {
        pooled row[WIDTH];
        pool_row(row, args, p, d, p.h * STRIDE_H - PAD_H + r);
        UNROLL
        for (int i = 0; i < ROWS; i++) {
            int tap = r - i * STRIDE_H;
            UNROLL
            for (int j = 0; j < WIDTH; j++)
                if (tap >= 0 && tap < WINDOW_H) results[i][j] = first && !tap ? row[j] : join(results[i][j], row[j]);
        }
    }
}

DEVICE void run_strip(const pool_args &args, const place &p) {
    const pool_axis *d = &args.axis[AXIS_D];
    index_t front = HAS_DEPTH ? window_start(d, p.d) : 0;
    index_t end = HAS_DEPTH ? MIN(front + (index_t)d->window, (index_t)d->in) : 1;
    pooled results[ROWS][WIDTH];
    pool_plane(results, args, p, MAX(front, 0), true);
    NO_UNROLL
    for (index_t at = MAX(front, 0) + 1; at < end; at++) pool_plane(results, args, p, at, false);
    UNROLL
    for (int i = 0; i < ROWS; i++)
        if (p.h + i < (index_t)args.axis[AXIS_H].out)
            store_pooled(args, p, p.h + i, results[i], origin_of(args, p.d, p.h + i, p.w));
}

#else

/* The windows that meet a cell, counted from the one with the cell's own number. */
enum {
    FIRST_H = -((WINDOW_H - 1 - PAD_H) / STRIDE_H),
    LAST_H = (STRIDE_H - 1 + PAD_H) / STRIDE_H,
    FIRST_W = -((WINDOW_W - 1 - PAD_W) / STRIDE_W),
    LAST_W = (STRIDE_W - 1 + PAD_W) / STRIDE_W
};

typedef float strip[ROWS * STRIDE_H][STRIDE_W * WIDTH];

DEVICE void add_window(strip dx, const pool_args &args, const place &p, index_t d, int down, int along) {
    index_t h = clamped(p.h + down, args.axis[AXIS_H].out), w = clamped(p.w + along, args.axis[AXIS_W].out);
    u32 words[CEIL_DIV(WIDTH * elem_bytes, 4)], indices[WIDTH];
    load_words(words, (const elem *)args.data[POOL_Y] + offset_of(args, POOL_Y, p, d, h, w), WIDTH * elem_bytes);
    load_indices(indices, args, offset_of(args, POOL_INDICES, p, d, h, w));
    UNROLL
    for (u32 &word : words) word = h == p.h + down && w == p.w + along ? word : 0;
    float share = share_of(args, d, h, w);
    UNROLL
    for (int tap = 0; tap < WINDOW_H * WINDOW_W; tap++) {
        int row = down * STRIDE_H - PAD_H + tap / WINDOW_W, column = along * STRIDE_W - PAD_W + tap % WINDOW_W;
        if (row < 0 || row >= ROWS * STRIDE_H || column < 0 || column >= STRIDE_W) continue;
        u32 index = position_of(args, p.d, p.h * STRIDE_H + row, p.w * STRIDE_W + column) -
                    origin_of(args, d, p.h + down, p.w + along);
        UNROLL
        for (int j = 0; j < WIDTH; j++)
            if (MODE != POOL_MAX || indices[j] == index)
                dx[row][column * WIDTH + j] += unpack(words, j, elem()) * share;
    }
}

/* One store takes RUN elements of a cell's row. */
DEVICE void run_strip(const pool_args &args, const place &p) {
    span deep = HAS_DEPTH ? windows_over(&args.axis[AXIS_D], p.d, p.d + 1) : span{0, 1};
    strip dx = {};
    NO_UNROLL
    for (index_t d = deep.first; d < deep.end; d++) {
        UNROLL
        for (int down = FIRST_H; down < ROWS + LAST_H; down++) {
            UNROLL
            for (int along = FIRST_W; along <= LAST_W; along++) add_window(dx, args, p, d, down, along);
        }
    }
    UNROLL
    for (int row = 0; row < ROWS * STRIDE_H; row++) {
        UNROLL
        for (int i = 0; i < STRIDE_W * WIDTH; i += RUN) {
            index_t h = p.h * STRIDE_H + row, w = p.w * STRIDE_W + i / WIDTH;
            if (h < (index_t)args.axis[AXIS_H].in && w < (index_t)args.axis[AXIS_W].in)
                store_blended((elem *)args.data[POOL_X] + offset_of(args, POOL_X, p, p.d, h, w), &dx[row][i], RUN,
                              args.alpha, args.beta);
        }
    }
}

#endif

KERNEL(pool, pool_args, POOL_THREADS, 4) {
    index_t item = (index_t)block_id() * POOL_THREADS + thread_id();
    if (item >= args.items) return;
    place p = place_of(args, item);
    p.h *= ROWS;
    run_strip(args, p);
}
