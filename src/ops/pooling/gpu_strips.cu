/* Pooling with a small window, whose height, width, strides and padding are constants.
 *
 * Tile:  forward, a thread has a strip of ROWS packs of y, one below the other. Backward, it has ROWS cells of dx. A
 *        cell is as large as the strides, so that an element is the same tap of the same windows in every cell.
 * Flow:  load all that the strip depends on, from coordinates clamped to the tensor; pool along rows, then down.
 *        If STAGED, a block takes many whole rows of strips, and both sides pass through shared memory.
 * Why:   many loads are in flight with no branch between them, and the windows of a strip share their rows. Clamping
 *        repeats an element, which a maximum does not mind. Staging moves channels-first rows 16 bytes at a time.
 * Needs: no dilation, and an element in every window. */
#include "ops/pooling/gpu.cuh"

enum { THREADS = POOL_THREADS };
#include "blocks/gpu/stage.cuh"

DEVICE index_t clamped(index_t at, i64 size) { return MAX(0, MIN(at, (index_t)size - 1)); }

/* Not by comparing with the clamped value: CUDA 13.0 compiles that test wrongly for Hopper. */
DEVICE bool is_inside(index_t at, i64 size) { return sizeof at == 4 ? (u32)at < (u32)size : (u64)at < (u64)size; }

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

/* A strip makes RESULT_ROWS from SOURCE_ROWS. Those start at SOURCE_FIRST, and SOURCE_STEP further for each strip. */
enum { RESULT = POOL_Y, RESULT_ROWS = ROWS, SOURCE = POOL_X, SOURCE_FIRST = -PAD_H, SOURCE_STEP = ROWS * STRIDE_H };
enum { SOURCE_ROWS = (ROWS - 1) * STRIDE_H + WINDOW_H };

DEVICE void pool_row(pooled *row, const pool_args &args, const place &p, index_t d, index_t wanted_h) {
    index_t h = clamped(wanted_h, args.axis[AXIS_H].in);
    const elem *start = (const elem *)p.data[POOL_X] + offset_of(args, POOL_X, p, d, h, 0);
    UNROLL
    for (int tap = 0; tap < WINDOW_W; tap++) {
        index_t wanted_w = p.w * STRIDE_W - PAD_W + tap, w = clamped(wanted_w, args.axis[AXIS_W].in);
        bool inside = is_inside(wanted_w, args.axis[AXIS_W].in);
        u32 words[CEIL_DIV(WIDTH * elem_bytes, 4)];
        load_words(words, start + offset_along(args, AXIS_W, POOL_X, w), WIDTH * elem_bytes);
        UNROLL
        for (u32 &word : words) word = MODE == POOL_MAX || inside ? word : 0;
        UNROLL
        for (int j = 0; j < WIDTH; j++) {
            pooled x = {unpack(words, j, elem()), (u32)w};
            row[j] = tap ? join(row[j], x) : x;
        }
    }
    UNROLL
    for (int j = 0; j < WIDTH; j++) {
        row[j].index += position_of(args, d, h, 0);
        if (MODE != POOL_MAX && !is_inside(wanted_h, args.axis[AXIS_H].in)) row[j].value = 0;
    }
}

DEVICE void pool_plane(pooled (*results)[WIDTH], const pool_args &args, const place &p, index_t d, bool first) {
    UNROLL
    for (int r = 0; r < SOURCE_ROWS; r++) {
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

DEVICE void store_strip(const pool_args &args, const place &p, const pooled (*results)[WIDTH], bool blend) {
    float shares[ROWS];
    UNROLL
    for (int i = 0; i < ROWS; i++) shares[i] = share_of(args, p.d, p.h + i, p.w);
    UNROLL
    for (int i = 0; i < ROWS; i++)
        if (!i || p.h + i < (index_t)args.axis[AXIS_H].out)
            store_pooled(args, p, p.h + i, results[i], shares[i], origin_of(args, p.d, p.h + i, p.w), blend);
}

DEVICE void run_strip(const pool_args &args, const place &p) {
    const pool_axis *d = &args.axis[AXIS_D];
    index_t front = HAS_DEPTH ? window_start(d, p.d) : 0;
    index_t end = HAS_DEPTH ? MIN(front + (index_t)d->window, (index_t)d->in) : 1;
    pooled results[ROWS][WIDTH];
    pool_plane(results, args, p, MAX(front, 0), true);
    NO_UNROLL
    for (index_t at = MAX(front, 0) + 1; at < end; at++) pool_plane(results, args, p, at, false);
    if (blends(args)) store_strip(args, p, results, true);
    else store_strip(args, p, results, false);
}

#else

/* The windows that meet a cell, counted from the one with the cell's own number. */
enum {
    FIRST_H = -((WINDOW_H - 1 - PAD_H) / STRIDE_H),
    LAST_H = (STRIDE_H - 1 + PAD_H) / STRIDE_H,
    FIRST_W = -((WINDOW_W - 1 - PAD_W) / STRIDE_W),
    LAST_W = (STRIDE_W - 1 + PAD_W) / STRIDE_W
};
enum { RESULT = POOL_X, RESULT_ROWS = ROWS * STRIDE_H, SOURCE = POOL_Y, SOURCE_FIRST = FIRST_H, SOURCE_STEP = ROWS };
enum { SOURCE_ROWS = ROWS + LAST_H - FIRST_H };

typedef float strip[ROWS * STRIDE_H][STRIDE_W * WIDTH];

DEVICE void add_window(strip dx, const pool_args &args, const place &p, index_t d, int down, int along) {
    index_t h = clamped(p.h + down, args.axis[AXIS_H].out), w = clamped(p.w + along, args.axis[AXIS_W].out);
    bool inside = is_inside(p.h + down, args.axis[AXIS_H].out) && is_inside(p.w + along, args.axis[AXIS_W].out);
    u32 words[CEIL_DIV(WIDTH * elem_bytes, 4)], indices[WIDTH];
    load_words(words, (const elem *)p.data[POOL_Y] + offset_of(args, POOL_Y, p, d, h, w), WIDTH * elem_bytes);
    load_indices(indices, args, p, offset_of(args, STAGED ? POOL_Y : POOL_INDICES, p, d, h, w));
    UNROLL
    for (u32 &word : words) word = inside ? word : 0;
    float share = share_of(args, d, h, w);
    UNROLL
    for (int tap = 0; tap < WINDOW_H * WINDOW_W; tap++) {
        int row = down * STRIDE_H - PAD_H + tap / WINDOW_W, column = along * STRIDE_W - PAD_W + tap % WINDOW_W;
        if (row < 0 || row >= ROWS * STRIDE_H || column < 0 || column >= STRIDE_W) continue;
        u32 index = IN_IMAGE
                        ? position_of(args, p.d, p.h * STRIDE_H + row, p.w * STRIDE_W + column)
                        : (HAS_DEPTH ? position_of(args, p.d - window_start(&args.axis[AXIS_D], d), 0, 0) : 0) + tap;
        UNROLL
        for (int j = 0; j < WIDTH; j++)
            if (MODE != POOL_MAX || indices[j] == index)
                dx[row][column * WIDTH + j] += unpack(words, j, elem()) * share;
    }
}

/* One store takes RUN elements of a cell's row. */
DEVICE void store_strip(const pool_args &args, const place &p, strip dx, bool blend) {
    UNROLL
    for (int row = 0; row < ROWS * STRIDE_H; row++) {
        UNROLL
        for (int i = 0; i < STRIDE_W * WIDTH; i += RUN) {
            index_t h = p.h * STRIDE_H + row, w = p.w * STRIDE_W + i / WIDTH;
            if ((!row || h < (index_t)args.axis[AXIS_H].in) && (i < WIDTH || w < (index_t)args.axis[AXIS_W].in))
                store_result(args, p, offset_of(args, POOL_X, p, p.d, h, w), &dx[row][i], RUN, blend);
        }
    }
}

DEVICE void run_strip(const pool_args &args, const place &p) {
    pool_axis depth = axis_of(args, AXIS_D);
    depth.stride = STRIDE_D; /* a constant is quicker to divide by */
    span deep = HAS_DEPTH ? windows_over(&depth, p.d, p.d + 1) : span{0, 1};
    strip dx = {};
    NO_UNROLL
    for (index_t d = deep.first; d < deep.end; d++) {
        UNROLL
        for (int down = FIRST_H; down < ROWS + LAST_H; down++) {
            UNROLL
            for (int along = FIRST_W; along <= LAST_W; along++) add_window(dx, args, p, d, down, along);
        }
    }
    if (blends(args)) store_strip(args, p, dx, true);
    else store_strip(args, p, dx, false);
}

#endif

#if !STAGED

KERNEL(pool, pool_args, POOL_THREADS, 4) {
    index_t item = (index_t)block_id() * POOL_THREADS + thread_id();
    if (item >= args.items) return;
    place p = place_of(args, item);
    p.h *= ROWS;
    run_strip(args, p);
}

#else

/* Gives the plane and the first row, or cell, of a row of strips. */
DEVICE place strips_at(const pool_args &args, index_t number) {
    place p = {};
    p.h = take_digit(number, args.count[AXIS_H]) * ROWS, p.c = number;
    return p;
}

/* The elements of an operand that the rows of strips from `first` to `last` reach, with their rows clamped. */
DEVICE span stretch_of(const pool_args &args, int which, bool result, const place &first, const place &last) {
    int step = result ? RESULT_ROWS : SOURCE_STEP, start = result ? 0 : SOURCE_FIRST;
    i64 rows = which == POOL_X ? args.axis[AXIS_H].in : args.axis[AXIS_H].out;
    index_t top = first.h / ROWS * step + start;
    index_t bottom = last.h / ROWS * step + start + (result ? RESULT_ROWS : SOURCE_ROWS) - 1;
    return span{offset_of(args, which, first, 0, clamped(top, rows), 0),
                offset_of(args, which, last, 0, clamped(bottom, rows) + 1, 0)};
}

DEVICE char *room_of(const pool_args &args, int which) { return shared_memory() + args.room[which]; }

/* Gives where the tensor would start in shared memory. */
template <typename type> DEVICE char *open_stretch(const pool_args &args, int which, span s, bool load) {
    const type *memory = (const type *)args.data[which] + s.first;
    if (load) stage_in(room_of(args, which), memory, (int)(s.end - s.first));
    return (char *)(staged_at(room_of(args, which), memory) - s.first);
}

template <typename type> DEVICE void close_stretch(const pool_args &args, int which, span s) {
    stage_out((type *)args.data[which] + s.first, room_of(args, which), (int)(s.end - s.first));
}

KERNEL(pool, pool_args, POOL_THREADS, 6) {
    index_t first = (index_t)block_id() * args.block_strips,
            count = MIN(args.block_strips, (index_t)args.strips - first);
    place top = strips_at(args, first), bottom = strips_at(args, first + count - 1);
    span source = stretch_of(args, SOURCE, false, top, bottom), result = stretch_of(args, RESULT, true, top, bottom);
    span indexed = BACKWARD ? source : result;
    char *data[POOL_OPERANDS] = {};
    data[SOURCE] = open_stretch<elem>(args, SOURCE, source, true);
    data[RESULT] = open_stretch<elem>(args, RESULT, result, args.beta != 0);
    if (INDEX_BYTES) data[POOL_INDICES] = open_stretch<index_elem>(args, POOL_INDICES, indexed, BACKWARD);
    stage_wait();
    NO_UNROLL
    for (int item = thread_id(); item < count * (int)args.count[AXIS_W].value; item += THREADS) {
        int number = item, w = take_digit(number, args.count[AXIS_W]);
        place p = strips_at(args, first + number);
        p.w = w, p.data[POOL_X] = data[POOL_X], p.data[POOL_Y] = data[POOL_Y],
        p.data[POOL_INDICES] = data[POOL_INDICES];
        run_strip(args, p);
    }
    block_barrier();
    close_stretch<elem>(args, RESULT, result);
    if (INDEX_BYTES && !BACKWARD) close_stretch<index_elem>(args, POOL_INDICES, indexed);
}

#endif
