/* What both kernels of a plain reduction need: one TERM and JOIN, and writing a result. */
#pragma once

#include "blocks/gpu/reduce_args.h"
#include "blocks/gpu/reduce_join.cuh"

enum { IN, OUT, POSITION, INDEX };

DEVICE tally no_terms() { return LOCATES ? 0 : (tally)join_identity(JOIN); }

DEVICE float term_of(float x) {
    return TERM == TERM_NEGATED ? -x : TERM == TERM_ABS ? fabsf(x) : TERM == TERM_SQUARE ? x * x : x;
}

/* The extreme of terms that are met in the order of their positions, which is much cheaper than a key for each. */
struct leader {
    float term;
    int at;
};

DEVICE void challenge(leader &l, float term, int at) {
    bool wins = !(term <= l.term) && (JOIN == JOIN_LARGEST ? l.term == l.term : term == term);
    l = leader{wins ? term : l.term, wins ? at : l.at};
}

DEVICE void write_result(const reduce_args &args, const reduce_place &p, int j, tally t) {
    if (args.partials) {
        ((tally *)args.partials)[(p.part * args.grid.kept.count + p.kept) * SUMS + j] = t;
        return;
    }
#if LOCATES
    ((index_elem *)args.indices)[kept_offset(args.grid, INDEX, p.kept) + j * args.pack_stride[INDEX]] = key_position(t);
    float value = key_term(t);
#else
    float value = TERM == TERM_SQUARE ? sqrtf(t) : t;
#endif
    out_elem *out = (out_elem *)args.out + kept_offset(args.grid, OUT, p.kept) + j * args.pack_stride[OUT];
    set_f32(*out, args.alpha * value + (args.beta != 0 ? args.beta * to_f32(*out) : 0));
}
