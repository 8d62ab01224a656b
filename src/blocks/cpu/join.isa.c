#include "blocks/cpu/join.h"

#include "blocks/cpu/patch.h"
#include <math.h>

/* Enough tallies to hide the latency of a join. */
enum { CHAINS = 4 };

/* A reducer whose `join` and `squares` are constants. */
typedef struct {
    u32 join, term;
    bool squares;
} kind;

INLINE vec term_of(kind k, vec x) { return k.squares ? x * x : vec_signed_term(k.term, x); }

INLINE vec joined(u32 join, vec a, vec b) {
    if (join == JOIN_SUM) return a + b;
    if (join == JOIN_PRODUCT) return a * b;
    return vec_select(vec_is_number(join == JOIN_LARGEST ? a : b), vec_max(a, b), a);
}

INLINE vec load_terms(kind k, const float *x, uintptr_t ahead, i64 at, i64 n) {
    prefetch_address(ahead + (uintptr_t)at * sizeof(float));
    return term_of(k, vec_load_n(x + at, n));
}

INLINE void elements_of_kind(kind k, float *tallies, const float *x, uintptr_t ahead, i64 count) {
    i64 i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store(tallies + i, joined(k.join, vec_load(tallies + i), load_terms(k, x, ahead, i, LANES)));
    i64 n = count - i;
    if (n) vec_store_n(tallies + i, joined(k.join, vec_load_n(tallies + i, n), load_terms(k, x, ahead, i, n)), n);
}

/* Each step joins the even lanes of two vectors with their odd ones, so LANES rows end up in the lanes of one. */
INLINE vec join_across(u32 join, vec rows[LANES]) {
    UNROLL
    for (int count = LANES / 2; count; count /= 2) {
        UNROLL
        for (int i = 0; i < count; i++)
            rows[i] = joined(join, vec_evens(rows[2 * i], rows[2 * i + 1]), vec_odds(rows[2 * i], rows[2 * i + 1]));
    }
    return rows[0];
}

INLINE vec join_along(kind k, const float *x, uintptr_t ahead, i64 count) {
    vec none = vec_splat(join_identity(k.join)), tally = none;
    i64 i = 0;
    if (count >= (i64)CHAINS * LANES) {
        vec chains[CHAINS] = {none, none, none, none};
        for (; i + (i64)CHAINS * LANES <= count; i += (i64)CHAINS * LANES) {
            UNROLL
            for (i64 j = 0; j < CHAINS; j++)
                chains[j] = joined(k.join, chains[j], load_terms(k, x, ahead, i + j * LANES, LANES));
        }
        tally = joined(k.join, joined(k.join, chains[0], chains[1]), joined(k.join, chains[2], chains[3]));
    }
    for (; i + LANES <= count; i += LANES) tally = joined(k.join, tally, load_terms(k, x, ahead, i, LANES));
    if (i == count) return tally;
    return joined(k.join, tally, vec_select(vec_first(count - i), load_terms(k, x, ahead, i, count - i), none));
}

INLINE void rows_of_kind(kind k, float *tallies, const float *x, uintptr_t ahead, i64 rows, i64 columns) {
    for (i64 first = 0; first < rows; first += LANES) {
        vec lanes[LANES];
        i64 count = rows - first;
        for (i64 i = 0, at = first * columns; i < LANES; i++, at += columns)
            lanes[i] = i < count ? join_along(k, x + at, ahead + (uintptr_t)at * sizeof(float), columns) : vec_zero();
        vec before = vec_load_n(tallies + first, count);
        vec_store_n(tallies + first, joined(k.join, before, join_across(k.join, lanes)), count);
    }
}

/* Runs the statement with `k` as the reducer's kind. */
#define WITH_KIND(r, statement)                                                                                        \
    UNROLL                                                                                                             \
    for (u32 i = 0; i <= JOIN_KINDS; i++) {                                                                            \
        kind k = {i % JOIN_KINDS, (r).term, i == JOIN_KINDS};                                                          \
        if (k.join == (r).join && k.squares == ((r).term == TERM_SQUARE)) (statement);                                 \
    }

void FN(join_elements)(reducer r, float *tallies, const float *x, uintptr_t ahead, i64 count) {
    WITH_KIND(r, elements_of_kind(k, tallies, x, ahead, count))
}

void FN(join_rows)(reducer r, float *tallies, const float *x, uintptr_t ahead, i64 rows, i64 columns) {
    WITH_KIND(r, rows_of_kind(k, tallies, x, ahead, rows, columns))
}

void FN(join_clear)(reducer r, float *tallies, i64 count) {
    vec none = vec_splat(join_identity(r.join));
    for (i64 i = 0; i < count; i += LANES) vec_store_n(tallies + i, none, count - i);
}
