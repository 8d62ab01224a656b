/* Local response normalisation, forward and backward.
 *
 * Tile:  a thread has RUN places along RUN_AXIS, which has the window. One access takes PACK neighbours on axis 0: along
 *        the run if that is its axis, and otherwise across it. A square window also lies along SIDE_AXIS.
 * Flow:  load the run with its margins into registers, sum the squares, and raise to the power. Backward, do so for
 *        every place whose window meets the run.
 * Why:   the places of a run share most of their loads and powers, and nothing need be kept from the forward pass. */
#include "blocks/gpu/common.cuh"
#include "ops/lrn/gpu_args.h"

enum { OUT, X, DY };
enum {
    ALONG = RUN_AXIS == 0 ? PACK : 1,
    ACROSS = PACK / ALONG,
    MARGIN = CEIL_DIV(BEFORE + AFTER, ALONG) * ALONG,
    SIDE_BEFORE = SIDE_AXIS < 0 ? 0 : BEFORE,
    SIDE_AFTER = SIDE_AXIS < 0 ? 0 : AFTER
};

/* The compiler merges repeated loads, but a large square would take it too long, and too many registers. */
#if SIDE_AXIS < 0 || BEFORE + AFTER < (BACKWARD ? 3 : 5)
#define UNROLL_SIDE UNROLL
#else
#define UNROLL_SIDE NO_UNROLL
#endif

/* A run with its margins. Place i is at[MARGIN + i]. */
struct line {
    float at[RUN + 2 * MARGIN][ACROSS];
};

#define EACH_PLACE(before, after)                                                                                      \
    UNROLL                                                                                                             \
    for (int i = MARGIN - (before); i < MARGIN + RUN + (after); i++) UNROLL                                            \
    for (int j = 0; j < ACROSS; j++)

struct place {
    index_t run, side;
    elem *at[LRN_OPERANDS];
    bool plain; /* a constant: nothing that the run reaches is outside, and it is not blended */
};

DEVICE place place_of(const lrn_args &args, index_t item) {
    place p = {};
    index_t offset[LRN_OPERANDS] = {};
    UNROLL
    for (int i = 0; i < RANK; i++) {
        index_t at = (i < RANK - 1 ? take_digit(item, args.count[i]) : item) * (i == RUN_AXIS ? RUN : i ? 1 : PACK);
        if (i == RUN_AXIS) p.run = at;
        if (i == SIDE_AXIS) p.side = at;
        UNROLL
        for (int k = 0; k < LRN_OPERANDS; k++) offset[k] += at * (index_t)args.stride[i][k];
    }
    UNROLL
    for (int k = 0; k < LRN_OPERANDS; k++) p.at[k] = (elem *)args.data[k] + offset[k];
    return p;
}

DEVICE elem *address_of(const lrn_args &args, const place &p, int k, int along, int aside) {
    return p.at[k] + (i64)along * (index_t)args.stride[RUN_AXIS][k] +
           (i64)aside * (index_t)args.stride[MAX(SIDE_AXIS, 0)][k];
}

DEVICE bool is_inside(const lrn_args &args, const place &p, int along, int aside) {
    if (p.plain) return true;
    return p.run + along >= 0 && p.run + along < (index_t)args.size[RUN_AXIS] &&
           (SIDE_AXIS < 0 || (p.side + aside >= 0 && p.side + aside < (index_t)args.size[MAX(SIDE_AXIS, 0)]));
}

/* Zeros outside the tensor. The compiler drops the loads of places that are not used. */
DEVICE line load_line(const lrn_args &args, const place &p, int k, int aside) {
    line l;
    UNROLL
    for (int i = -MARGIN; i < RUN + MARGIN; i += ALONG) {
        u32 words[CEIL_DIV(PACK * elem_bytes, 4)] = {};
        if (is_inside(args, p, i, aside)) load_words(words, address_of(args, p, k, i, aside), PACK * elem_bytes);
        UNROLL
        for (int j = 0; j < PACK; j++) l.at[MARGIN + i + j / ACROSS][j % ACROSS] = unpack(words, j, elem());
    }
    return l;
}

/* s for the run and, backward, for the places whose windows meet it. */
DEVICE line scales(const lrn_args &args, const place &p, int aside) {
    line squares = {}, s = {};
    UNROLL_SIDE
    for (int b = -SIDE_BEFORE; b <= SIDE_AFTER; b++) {
        line x = load_line(args, p, X, aside + b);
        EACH_PLACE(MARGIN, MARGIN) squares.at[i][j] = fmaf(x.at[i][j], x.at[i][j], squares.at[i][j]);
    }
    EACH_PLACE(BACKWARD * AFTER, BACKWARD * BEFORE) {
        float sum = squares.at[i - BEFORE][j];
        UNROLL
        for (int k = 1 - BEFORE; k <= AFTER; k++) sum += squares.at[i + k][j];
        s.at[i][j] = fmaf(args.factor, sum, args.offset);
    }
    return s;
}

DEVICE float power(float base, float exponent) { return fast_exp2(exponent * fast_log2(base)); }

DEVICE line forward(const lrn_args &args, const place &p) {
    line y = load_line(args, p, X, 0), s = scales(args, p, 0);
    EACH_PLACE(0, 0) y.at[i][j] *= power(s.at[i][j], -args.exponent);
    return y;
}

DEVICE line backward(const lrn_args &args, const place &p) {
    line dx = {}, feedback = {};
    UNROLL_SIDE
    for (int b = -SIDE_AFTER; b <= SIDE_BEFORE; b++) {
        line x = load_line(args, p, X, b), dy = load_line(args, p, DY, b), s = scales(args, p, b);
        EACH_PLACE(AFTER, BEFORE) {
            float weighted = dy.at[i][j] * power(s.at[i][j], -args.exponent - 1);
            feedback.at[i][j] = fmaf(weighted, x.at[i][j], feedback.at[i][j]);
            if (!b) dx.at[i][j] = weighted * s.at[i][j];
        }
    }
    line x = load_line(args, p, X, 0);
    EACH_PLACE(0, 0) {
        float sum = feedback.at[i - AFTER][j];
        UNROLL
        for (int k = 1 - AFTER; k <= BEFORE; k++) sum += feedback.at[i + k][j];
        dx.at[i][j] = fmaf(-2 * args.factor * args.exponent * x.at[i][j], sum, dx.at[i][j]);
    }
    return dx;
}

DEVICE void run_place(const lrn_args &args, place p, bool plain) {
    p.plain = plain;
    line result = BACKWARD ? backward(args, p) : forward(args, p);
    UNROLL
    for (int i = 0; i < RUN; i += ALONG) {
        float values[PACK];
        UNROLL
        for (int j = 0; j < PACK; j++) values[j] = result.at[MARGIN + i + j / ACROSS][j % ACROSS];
        if (is_inside(args, p, i, 0))
            store_blended(address_of(args, p, OUT, i, 0), values, PACK, plain ? 1 : args.alpha, plain ? 0 : args.beta);
    }
}

KERNEL(lrn, lrn_args, LRN_THREADS, 3) {
    index_t item = (index_t)block_id() * LRN_THREADS + thread_id();
    if (item >= args.items) return;
    place p = place_of(args, item);
    /* The second copy pays only where a wave's threads have the same run, and so take the same one. */
    bool plain = RUN_AXIS > 0 && SIDE_AXIS < 0 && args.alpha == 1 && args.beta == 0 && is_inside(args, p, -MARGIN, 0) &&
                 is_inside(args, p, RUN + MARGIN - 1, 0);
    if (plain) run_place(args, p, true);
    else run_place(args, p, false);
}
