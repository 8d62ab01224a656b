/* Batch normalisation, forward and backward.
 *
 * Tile:  a reduction's grid of features and terms (reduce_grid.h), for the element-wise pass too, so that a thread
 *        keeps its features in registers.
 * Flow:  a block that has all of its features' terms sums them, works out the features and writes the output. One that
 *        has only a part does one of those steps in a launch, with gpu_settle.cu in between.
 * Why:   a thread sums a few dozen terms in f32, around the first of them, and only then moves to double: that is as
 *        stable as a running mean and much cheaper. The output is written in the reverse order, which starts with what
 *        is still in the cache. */
#include "blocks/gpu/reduce_grid.cuh"
#include "ops/batch_norm/gpu.cuh"

enum { BATCHES_IN_F32 = 8, PACK_BYTES = WIDTH * elem_bytes, PACK_WORDS = CEIL_DIV(PACK_BYTES, 4) };

/* DEPTH packs as they lie in memory, which takes half the registers for a 16-bit type. */
struct batch {
    u32 words[DEPTH][PACK_WORDS];
};

/* Loads past the end repeat the last term instead of branching. */
DEVICE batch load_batch(const norm_args &args, const reduce_place &p, int which, index_t term) {
    const elem *from = (const elem *)args.call.data[which] + kept_offset(args.grid, which, p.kept);
    batch b;
    UNROLL
    for (int i = 0; i < DEPTH; i++)
        load_words(b.words[i], from + term_offset(args.grid, which, MIN(term + i * p.term_lanes, p.end - 1)),
                   PACK_BYTES);
    return b;
}

DEVICE float element(const batch &b, int i, int j) { return unpack(b.words[i], j, elem()); }

/* dy times the slope of the function. */
DEVICE float gradient(const norm_call &n, const feature &f, float centred, float dy) {
    float z = fmaf(centred, f.gain, f.shift);
    return !CLAMPS || (n.low < z && z <= n.high) ? dy : 0;
}

/* Adds some of the thread's terms to its totals, and gives the next. */
DEVICE index_t add_terms(const norm_args &args, const reduce_place &p, bool gradients, const feature *f, index_t term,
                         feature_sums *totals) {
    float pivot[SUMS], first[SUMS] = {}, second[SUMS] = {};
    int count = 0;
    NO_UNROLL
    for (int round = 0; round < BATCHES_IN_F32 && term < p.end; round++, term += DEPTH * p.term_lanes) {
        batch x = load_batch(args, p, NORM_X, term), dy = gradients ? load_batch(args, p, NORM_DY, term) : x;
        UNROLL
        for (int j = 0; j < SUMS; j++) pivot[j] = gradients ? f[j].mean : round ? pivot[j] : element(x, 0, j);
        UNROLL
        for (int i = 0; i < DEPTH; i++) {
            bool real = term + i * p.term_lanes < p.end;
            count += real ? WIDTH / SUMS : 0;
            UNROLL
            for (int j = 0; j < WIDTH; j++) {
                int k = j % SUMS;
                float centred = element(x, i, j) - pivot[k];
                float a = gradients ? gradient(args.call, f[k], centred, element(dy, i, j)) : centred;
                first[k] = real ? first[k] + a : first[k];
                second[k] = real ? fmaf(a, centred, second[k]) : second[k];
            }
        }
    }
    UNROLL
    for (int j = 0; j < SUMS; j++) {
        double sum = gradients ? first[j] : first[j] + (double)pivot[j] * count;
        double products = second[j] + pivot[j] * (gradients ? sum : sum + first[j]);
        add_sums(totals[j * p.term_lanes * p.kept_lanes], feature_sums{sum, products});
    }
    return term;
}

/* A column's number if those of each feature were neighbours. */
DEVICE i64 sorted_column(const norm_args &args, i64 column) {
    if (!args.folded) return column;
    i64 index = take_digit(column, args.period);
    return index * args.spread.value + column;
}

/* Shared memory holds each thread's sums, then the features of the block's columns. */
struct block_state {
    feature_sums *sums;
    feature *features;
    int threads;
    int columns; /* that are real */
    i64 first_column;
};

DEVICE void take_features(feature *mine, const reduce_place &p, const block_state &b) {
    UNROLL
    for (int j = 0; j < SUMS; j++) mine[j] = b.features[p.kept_lane * SUMS + j];
}

DEVICE void reduce(const norm_args &args, const reduce_place &p, const block_state &b, int step) {
    feature f[SUMS];
    if (step == STEP_GRADIENTS) take_features(f, p, b);
    feature_sums *totals = b.sums + thread_id();
    UNROLL
    for (int j = 0; j < SUMS; j++) totals[j * b.threads] = feature_sums{0, 0};
    for (index_t term = p.term; p.real && term < p.end;)
        term = add_terms(args, p, step == STEP_GRADIENTS, f, term, totals);
    add_lanes(totals, p.term_lane, p.term_lanes, p.lane_step, SUMS, b.threads);
    NO_UNROLL
    for (int c = thread_id(); c < b.columns; c += b.threads) {
        feature_sums sums = b.sums[INNER_SUMMED ? c * p.term_lanes : c % SUMS * b.threads + c / SUMS];
        if (args.partials) args.partials[sorted_column(args, b.first_column + c) * args.parts + p.part] = sums;
        else b.features[c] = feature_after(args, step, b.first_column + c, b.features[c], sums);
    }
    block_barrier();
}

DEVICE float result(const norm_call &n, const feature &f, float x, float dy) {
    float centred = x - f.mean, z = fmaf(centred, f.gain, f.shift);
    if (BACKWARD) return fmaf(f.gain, gradient(n, f, centred, dy), INFERENCE ? 0 : fmaf(f.slope, centred, f.offset));
    float capped = z > n.high ? n.high : z;
    return !CLAMPS ? z : capped < n.low ? n.low : capped;
}

DEVICE void write_output(const norm_args &args, const reduce_place &p, const block_state &b) {
    const norm_call &n = args.call;
    feature f[SUMS];
    take_features(f, p, b);
    elem *out = (elem *)n.data[NORM_OUT] + kept_offset(args.grid, NORM_OUT, p.kept);
    int step = DEPTH * p.term_lanes;
    NO_UNROLL
    for (index_t term = last_batch_of(args.grid, p); term >= p.term; term -= step) {
        batch x = load_batch(args, p, NORM_X, term), dy = BACKWARD ? load_batch(args, p, NORM_DY, term) : x;
        UNROLL
        for (int i = 0; i < DEPTH; i++) {
            float values[WIDTH];
            UNROLL
            for (int j = 0; j < WIDTH; j++) values[j] = result(n, f[j % SUMS], element(x, i, j), element(dy, i, j));
            index_t at = term + i * p.term_lanes;
            if (at < p.end) store_blended(out + term_offset(args.grid, NORM_OUT, at), values, WIDTH, n.alpha, n.beta);
        }
    }
}

KERNEL(normalise, norm_args, MOST_THREADS, 1) {
    reduce_place p = reduce_place_of(args.grid, args.steps == STEP_WRITE ? block_count() - 1 - block_id() : block_id());
    block_state b = {(feature_sums *)shared_memory(), 0, p.term_lanes * p.kept_lanes};
    b.features = (feature *)(b.sums + SUMS * b.threads);
    b.first_column = (i64)(p.kept - p.kept_lane) * SUMS;
    b.columns = (int)MIN(p.kept_lanes * SUMS, args.grid.kept.count * SUMS - b.first_column);
    if (MEASURES && args.steps & STEP_MEASURE) {
        reduce(args, p, b, STEP_MEASURE);
    } else {
        NO_UNROLL
        for (int c = thread_id(); c < b.columns; c += b.threads)
            b.features[c] = feature_known(args, quotient(sorted_column(args, b.first_column + c), args.spread));
        block_barrier();
    }
    if (BACKWARD && args.steps & STEP_GRADIENTS) reduce(args, p, b, STEP_GRADIENTS);
    if (args.steps & STEP_WRITE && p.real && p.term < p.end) write_output(args, p, b);
}
