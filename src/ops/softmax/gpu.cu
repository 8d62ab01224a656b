/* Softmax or LOG-softmax, forward or BACKWARD.
 *
 * Tile:  a grid of rows and terms (reduce_grid.h). A thread's batch is DEPTH packs of WIDTH elements, in registers.
 * Flow:  a thread sums up its batches from the last to the first, the threads of a row join their summaries, and each
 *        writes its batches from the first to the last.
 * Why:   the first batch is then still in registers, so a row that the block can hold is read only once. The rest of a
 *        longer one is read again in the order in which it is likeliest to be in the cache. */
#include "blocks/gpu/reduce_join.cuh"
#include "ops/softmax/gpu.cuh"

enum { OUT, IN, DY };

/* A finite top keeps a stretch of minus infinity from making NaN of the row that it is part of. */
#define LOWEST -3.40282347e38f

struct batch {
    float in[DEPTH][WIDTH], dy[DEPTH][WIDTH];
};

struct thread_rows {
    reduce_place place;
    elem *out;
    const elem *in, *dy;
    float top[SUMS], sum[SUMS];
};

DEVICE void load_batch(batch &b, const thread_rows &r, const reduce_grid &grid, index_t term) {
    UNROLL
    for (int i = 0; i < DEPTH; i++) {
        index_t at = MIN(term + i * r.place.term_lanes, r.place.end - 1);
        load_f32(b.in[i], r.in + term_offset(grid, IN, at), WIDTH);
        if (BACKWARD) load_f32(b.dy[i], r.dy + term_offset(grid, DY, at), WIDTH);
    }
}

DEVICE void raise_top(thread_rows &r, int j, float top) {
    r.sum[j] *= exp_of(r.top[j] - top);
    r.top[j] = top;
}

/* The plain forward pass needs no more of x than its exponential. */
DEVICE void exponentiate(batch &b, const thread_rows &r) {
    UNROLL
    for (int i = 0; i < DEPTH * WIDTH && !LOG && !BACKWARD; i++)
        b.in[i / WIDTH][i % WIDTH] = exp_of(b.in[i / WIDTH][i % WIDTH] - r.top[i % SUMS]);
}

DEVICE float term_of(const batch &b, const thread_rows &r, int i, int j) {
    if (BACKWARD) return LOG ? b.dy[i][j] : b.in[i][j] * b.dy[i][j];
    return LOG ? exp_of(b.in[i][j] - r.top[j % SUMS]) : b.in[i][j];
}

DEVICE void sum_up(batch &b, thread_rows &r, index_t term) {
    UNROLL
    for (int j = 0; j < SUMS && !BACKWARD; j++) {
        float top = r.top[j];
        UNROLL
        for (int i = j; i < DEPTH * WIDTH; i += SUMS) top = fmaxf(top, b.in[i / WIDTH][i % WIDTH]);
        raise_top(r, j, top);
    }
    exponentiate(b, r);
    UNROLL
    for (int j = 0; j < SUMS; j++) {
        float sum = 0;
        UNROLL
        for (int i = 0; i < DEPTH; i++) {
            float part = term_of(b, r, i, j);
            UNROLL
            for (int k = SUMS; k < WIDTH; k++) part += term_of(b, r, i, k);
            if (term + i * r.place.term_lanes < r.place.end) sum += part;
        }
        r.sum[j] += sum;
    }
}

DEVICE row_summary &partial(const softmax_args &args, index_t part, index_t kept, int j) {
    return args.partials[(part * args.grid.kept.count + kept) * SUMS + j];
}

DEVICE void sum_up_parts(thread_rows &r, const softmax_args &args) {
    for (int part = r.place.term_lane; part < args.parts; part += r.place.term_lanes) {
        UNROLL
        for (int j = 0; j < SUMS; j++) {
            row_summary s = partial(args, part, r.place.kept, j);
            raise_top(r, j, fmaxf(r.top[j], s.top));
            r.sum[j] += s.sum * exp_of(s.top - r.top[j]);
        }
    }
}

/* Leaves the row's sum, and gives the row's top beside the thread's own. */
DEVICE void join_rows(thread_rows &r, float *top) {
    UNROLL
    for (int j = 0; j < SUMS; j++) top[j] = r.top[j];
    if (!BACKWARD) join_lanes(r.place, JOIN_LARGEST_NUMBER, top);
    UNROLL
    for (int j = 0; j < SUMS && !BACKWARD; j++) r.sum[j] *= exp_of(r.top[j] - top[j]);
    join_lanes(r.place, JOIN_SUM, r.sum);
}

/* Turns the sum into what result_of wants. A thread's exponentials stay relative to its own top if it holds some. */
DEVICE void prepare_results(thread_rows &r, const float *top) {
    UNROLL
    for (int j = 0; j < SUMS && !BACKWARD; j++) {
        if (LOG || STAGE == STAGE_SPREAD) r.top[j] = top[j];
        r.sum[j] = LOG ? LN_2 * fast_log2(r.sum[j]) : exp_of(r.top[j] - top[j]) * fast_reciprocal(r.sum[j]);
    }
}

DEVICE float result_of(const batch &b, const thread_rows &r, int i, int j) {
    float in = b.in[i][j], sum = r.sum[j % SUMS];
    if (BACKWARD) return gradient_of(in, b.dy[i][j], sum);
    return LOG ? in - r.top[j % SUMS] - sum : in * sum;
}

DEVICE void write_batch(const batch &b, const thread_rows &r, const softmax_args &args, index_t term, bool blends) {
    UNROLL
    for (int i = 0; i < DEPTH; i++, term += r.place.term_lanes) {
        if (term >= r.place.end) continue;
        elem *out = r.out + term_offset(args.grid, OUT, term);
        float values[WIDTH] = {};
        if (blends && args.beta != 0) load_f32(values, out, WIDTH);
        UNROLL
        for (int j = 0; j < WIDTH; j++)
            values[j] = blends ? fmaf(args.alpha, result_of(b, r, i, j), args.beta * values[j]) : result_of(b, r, i, j);
        store_f32(out, values, WIDTH);
    }
}

KERNEL(softmax, softmax_args, REDUCE_MOST_THREADS, 1) {
    thread_rows r = {reduce_place_of(args.grid, block_id())};
    reduce_place &p = r.place;
    if (!p.real) p.end = p.kept = 0;
    r.out = (elem *)args.out + kept_offset(args.grid, OUT, p.kept);
    r.in = (const elem *)args.in + kept_offset(args.grid, IN, p.kept);
    r.dy = (const elem *)args.dy + kept_offset(args.grid, DY, p.kept);
    UNROLL
    for (int j = 0; j < SUMS; j++) r.top[j] = LOWEST;

    batch b;
    int step = DEPTH * p.term_lanes;
    if (STAGE == STAGE_SPREAD) {
        sum_up_parts(r, args);
    } else if (p.term < p.end) {
        NO_UNROLL
        for (index_t term = last_batch_of(args.grid, p); term >= p.term; term -= step) {
            load_batch(b, r, args.grid, term);
            sum_up(b, r, term);
        }
    }
    float top[SUMS];
    join_rows(r, top);
    if (STAGE == STAGE_GATHER) {
        UNROLL
        for (int j = 0; j < SUMS && p.real && !p.term_lane; j++)
            partial(args, p.part, p.kept, j) = row_summary{top[j], r.sum[j]};
        return;
    }
    prepare_results(r, top);
    NO_UNROLL
    for (index_t term = p.term; term < p.end; term += step) {
        if (STAGE == STAGE_SPREAD || term != p.term) load_batch(b, r, args.grid, term), exponentiate(b, r);
        if (args.alpha == 1 && args.beta == 0) write_batch(b, r, args, term, false);
        else write_batch(b, r, args, term, true);
    }
}
