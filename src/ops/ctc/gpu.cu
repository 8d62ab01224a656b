/* The CTC loss, in three launches. STAGE picks the kernel.
 *
 * Flow:  1. A wave for each step of each sample normalises it and gathers the probabilities of the labels.
 *        2. A block for each sample and direction goes over the steps, with a thread for each state.
 *        3. A wave for each step of each sample writes its gradient.
 * Why:   only the second is sequential, and it reads little. Labels of one class are chained, so that one lane adds them
 *        in order and no atomics are needed. */
#include "blocks/gpu/common.cuh"
#include "ops/ctc/gpu_args.h"

#define LOG2_E 1.44269504f
#define INFINITE f32_from_bits(0x7f800000)
#define NOT_A_NUMBER f32_from_bits(0x7fc00000)

/* Bad lengths and labels are brought into range wherever they are read, and spoil their sample's total. */
DEVICE int within(int value, int most) { return MAX(0, MIN(value, most)); }
DEVICE int given_length(const ctc_args &args, int which, int n) { return ((const i32 *)args.data[which])[n]; }
DEVICE int steps_of(const ctc_args &args, int n) {
    return within(given_length(args, CTC_INPUT_LENGTHS, n), args.shape.steps);
}
DEVICE int labels_of(const ctc_args &args, int n) {
    return within(given_length(args, CTC_LABEL_LENGTHS, n), args.shape.most_labels);
}
DEVICE int given_label(const ctc_args &args, int n, int i) {
    return ((const i32 *)args.data[CTC_LABELS])[n * args.shape.label_stride[0] + i * args.shape.label_stride[1]];
}
DEVICE int label_of(const ctc_args &args, int n, int i) {
    return within(given_label(args, n, i), args.shape.classes - 1);
}

DEVICE float *log_p_of(const ctc_args &args, i64 row) { return args.log_p + row * (args.shape.most_labels + 1); }
DEVICE int slot_of(int state) { return state % 2 * (state / 2 + 1); }

/* For a whole number up to 127. Below the normal range it gives 0. */
DEVICE float two_to(float exponent) { return f32_from_bits(f32_bits(fmaxf(exponent, -127) + (0x1.8p23f + 127)) << 23); }

/* Times 2^log_p, with the mantissa brought back between 1 and 2. */
DEVICE chance emit(chance c, float log_p) {
    float bounded = log_p < NO_CHANCE ? NO_CHANCE : log_p, whole = rintf(bounded);
    float mantissa = c.mantissa * fast_exp2(bounded - whole), excess = (float)((i32)(f32_bits(mantissa) >> 23) - 127);
    return chance{mantissa * two_to(-excess), fmaxf(c.exponent + (whole + excess), NO_CHANCE)};
}

DEVICE bool is_impossible(chance total) { return total.exponent < NO_CHANCE / 2 && total.mantissa == total.mantissa; }

#if STAGE != 2

struct step {
    i64 row;
    int n, t;
    const elem *x;
};

DEVICE step step_of(const ctc_args &args) {
    step s = {(i64)block_id() * (CTC_ROW_THREADS / WAVE) + wave_id()};
    s.n = (int)(s.row / args.shape.steps), s.t = (int)(s.row % args.shape.steps);
    s.x = (const elem *)args.data[CTC_X] + s.t * args.shape.x_stride[0] + s.n * args.shape.x_stride[1];
    return s;
}

DEVICE float log2_of(const ctc_args &args, const step &s, normaliser by, int k) {
    return (to_f32(s.x[k * args.shape.x_stride[2]]) - by.top - by.rest) * LOG2_E;
}

#endif
#if STAGE == 1

DEVICE normaliser normalise(const ctc_args &args, const step &s) {
    normaliser by = {-INFINITE, 0};
    UNROLL_BY_4
    for (int k = lane_id(); k < args.shape.classes; k += WAVE)
        by.top = fmaxf(by.top, to_f32(s.x[k * args.shape.x_stride[2]]));
    UNROLL
    for (int mask = WAVE / 2; mask; mask /= 2) by.top = fmaxf(by.top, wave_read_xor(by.top, mask));
    float sum = 0;
    UNROLL_BY_4
    for (int k = lane_id(); k < args.shape.classes; k += WAVE) sum += fast_exp2(log2_of(args, s, by, k));
    return normaliser{by.top, logf(wave_sum(sum))};
}

KERNEL(ctc, ctc_args, CTC_ROW_THREADS, 4) {
    step s = step_of(args);
    if (s.n >= args.shape.batch || s.t >= steps_of(args, s.n)) return;
    normaliser by = args.shape.input == CTC_LOGITS ? normalise(args, s) : normaliser{0, 0};
    if (!lane_id()) args.normalisers[s.row] = by;
    for (int i = lane_id(); i <= labels_of(args, s.n); i += WAVE)
        log_p_of(args, s.row)[i] = log2_of(args, s, by, i ? label_of(args, s.n, i - 1) : args.shape.blank);
}

#elif STAGE == 2

/* A thread's `place` counts states from where its direction starts. */
struct sweep {
    int n, steps, states;
    bool back;
};

DEVICE int state_at(const sweep &w, int place) { return w.back ? w.states - 1 - place : place; }
DEVICE i64 row_at(const ctc_args &args, const sweep &w, int i) {
    return (i64)w.n * args.shape.steps + (w.back ? w.steps - 1 - i : i);
}

DEVICE bool may_skip(const ctc_args &args, const sweep &w, int place) {
    return place % 2 && place > 1 &&
           label_of(args, w.n, state_at(w, place) / 2) != label_of(args, w.n, state_at(w, place - 2) / 2);
}

DEVICE chance arrive(const chance *front, int place, bool skips) {
    const chance none = {1, NO_CHANCE}, stay = front[place], move = place ? front[place - 1] : none,
                 skip = skips ? front[place - 2] : none;
    float top = fmaxf(stay.exponent, fmaxf(move.exponent, skip.exponent));
    return chance{stay.mantissa * two_to(stay.exponent - top) + move.mantissa * two_to(move.exponent - top) +
                      skip.mantissa * two_to(skip.exponent - top),
                  top};
}

DEVICE float log_p_at(const ctc_args &args, const sweep &w, int i, int place) {
    return i < w.steps && place < w.states ? log_p_of(args, row_at(args, w, i))[slot_of(state_at(w, place))] : 0;
}

DEVICE void advance(const ctc_args &args, const sweep &w, chance *fronts, int i, int place, bool skips, float log_p) {
    chance arrival = arrive(fronts + i % 2 * w.states, place, skips);
    fronts[(1 - i % 2) * w.states + place] = emit(arrival, log_p);
    i64 row = (w.back ? (i64)args.shape.batch * args.shape.steps : 0) + row_at(args, w, i);
    if (HAS_GRADIENT) args.arrivals[row * args.states + state_at(w, place)] = arrival;
}

DEVICE void chain_repeats(const ctc_args &args, const sweep &w) {
    for (int i = thread_id(); i < w.states / 2; i += THREADS) {
        int mine = label_of(args, w.n, i), next = 0, first = 1;
        UNROLL_BY_4
        for (int k = w.states / 2 - 1; k >= 0; k--) {
            bool same = label_of(args, w.n, k) == mine;
            next = same && k > i ? k : next, first &= !same || k >= i;
        }
        args.repeats[(i64)w.n * args.shape.most_labels + i] = 2 * next + first;
    }
}

/* The first wave calls it. */
DEVICE void write_loss(const ctc_args &args, const sweep &w, chance total) {
    bool bad = (u32)given_length(args, CTC_INPUT_LENGTHS, w.n) > (u32)args.shape.steps ||
               (u32)given_length(args, CTC_LABEL_LENGTHS, w.n) > (u32)args.shape.most_labels;
    for (int i = lane_id(); i < w.states / 2; i += WAVE)
        bad |=
            (u32)given_label(args, w.n, i) >= (u32)args.shape.classes || given_label(args, w.n, i) == args.shape.blank;
    if (wave_sum(bad) > 0) total.mantissa = NOT_A_NUMBER;
    if (lane_id()) return;
    args.totals[w.n] = total;
    float loss = is_impossible(total) ? INFINITE : fmaf(total.exponent, -0.693147181f, 0 - logf(total.mantissa));
    set_f32(((loss_elem *)args.data[CTC_LOSS])[w.n * args.shape.loss_stride], loss);
}

KERNEL(ctc, ctc_args, THREADS, 1) {
    int n = block_id() % args.shape.batch, mine = thread_id();
    sweep w = {n, steps_of(args, n), 2 * labels_of(args, n) + 1, block_id() >= args.shape.batch};
    chance *fronts = FRONTS_ARE_SHARED ? (chance *)shared_memory() : args.fronts + (i64)block_id() * 2 * args.states;
    for (int place = mine; place < w.states; place += THREADS) fronts[place] = chance{1, place ? NO_CHANCE : 0};
    bool skips = mine < w.states && may_skip(args, w, mine);
    /* A step takes less time than a load, so a thread's first state is loaded a batch of steps ahead. */
    const int ahead = 4;
    float now[ahead], next[ahead];
    UNROLL
    for (int k = 0; k < ahead; k++) next[k] = log_p_at(args, w, k, mine);
    for (int first = 0; first < w.steps; first += ahead) {
        UNROLL
        for (int k = 0; k < ahead; k++) now[k] = next[k], next[k] = log_p_at(args, w, first + ahead + k, mine);
        UNROLL
        for (int k = 0; k < ahead; k++) {
            int i = first + k;
            block_barrier();
            if (i < w.steps && mine < w.states) advance(args, w, fronts, i, mine, skips, now[k]);
            for (int place = mine + THREADS; THREADS == CTC_MOST_THREADS && i < w.steps && place < w.states;
                 place += THREADS)
                advance(args, w, fronts, i, place, may_skip(args, w, place), log_p_at(args, w, i, place));
        }
    }
    block_barrier();
    if (w.back) chain_repeats(args, w);
    else if (!wave_id()) write_loss(args, w, arrive(fronts + w.steps % 2 * w.states, w.states - 1, false));
}

#else

/* The part of the total that passes a state at this step; for a gradient by probabilities, divided by its own.
 */
DEVICE float share_of(const ctc_args &args, const step &s, chance total, int state) {
    chance before = args.arrivals[s.row * args.states + state];
    chance after = args.arrivals[((i64)args.shape.batch * args.shape.steps + s.row) * args.states + state];
    if (args.shape.gradient != CTC_PROBABILITIES) after = emit(after, log_p_of(args, s.row)[slot_of(state)]);
    float scale = two_to(fminf(before.exponent + after.exponent - total.exponent, 127));
    return before.mantissa * after.mantissa * fast_reciprocal(total.mantissa) * scale;
}

DEVICE void write_class(const ctc_args &args, const step &s, bool with_p, normaliser by, int k, float share) {
    const i64 *stride = args.shape.dx_stride;
    float p = with_p ? fast_exp2(log2_of(args, s, by, k)) : 0;
    set_f32(((elem *)args.data[CTC_DX])[s.t * stride[0] + s.n * stride[1] + k * stride[2]], p - share);
}

KERNEL(ctc, ctc_args, CTC_ROW_THREADS, 4) {
    step s = step_of(args);
    if (s.n >= args.shape.batch) return;
    chance total = args.totals[s.n];
    bool counts = s.t < steps_of(args, s.n) && !is_impossible(total),
         with_p = counts && args.shape.gradient == CTC_LOGITS;
    normaliser by = counts ? args.normalisers[s.row] : normaliser{0, 0};
    UNROLL_BY_4
    for (int k = lane_id(); k < args.shape.classes; k += WAVE) write_class(args, s, with_p, by, k, 0);
    if (!counts) return;
    wave_barrier();
    int labels = labels_of(args, s.n);
    const i32 *repeats = args.repeats + (i64)s.n * args.shape.most_labels;
    float blanks = 0;
    for (int i = lane_id(); i <= labels; i += WAVE) blanks += share_of(args, s, total, 2 * i);
    for (int i = lane_id(); i < labels; i += WAVE) {
        if (repeats[i] % 2 == 0) continue;
        float sum = share_of(args, s, total, 2 * i + 1);
        for (int k = repeats[i] / 2; k; k = repeats[k] / 2) sum += share_of(args, s, total, 2 * k + 1);
        write_class(args, s, with_p, by, label_of(args, s.n, i), sum);
    }
    blanks = wave_sum(blanks);
    if (!lane_id()) write_class(args, s, with_p, by, args.shape.blank, blanks);
}

#endif
