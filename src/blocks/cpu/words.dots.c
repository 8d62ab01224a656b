/* Copying a box of bf16 or i8 into the words that dots.h multiplies.
 * Tile:  a vector of words along the axis on which the tensor is densest; a square of them if the buffer's is another.
 * Flow:  where the terms of a word are neighbours it is loaded whole, and otherwise it is joined from a row for each.
 * Why:   nothing is widened to f32 on the way, so a shuffle moves two or four elements at once.
 * Needs: only plain AVX-512, since machines without AVX-512-BF16 pack i8 here. */
#include "blocks/cpu/dots.h"

#include "blocks/cpu/vec.h"
#include "core/tensor.h"

/* How a vector of words is read: from a run of terms that are 1 or 2 elements apart; from a row for each term, whose
 * elements are 1 or 2 apart; or not at all. */
typedef enum { WHOLE, WHOLE_EVENS, JOINED, JOINED_EVENS, ONE_BY_ONE } reading;

typedef struct {
    reading reading;
    i64 bytes, terms, term_stride; /* of an element; and those that each word has */
    i64 missing;                   /* the terms that the last word of a run lacks */
    box_axis along, across, outer[BOX_AXES];
    int outer_rank;
} route;

/* Of 32 elements of bf16, the even ones among the first n. */
INLINE __m512i read_evens(const char *from, i64 n) {
    return _mm512_maskz_loadu_epi16(0x55555555u & (u32)((1ull << max_of(min_of(n, 32), 0)) - 1), from);
}

INLINE uvec read_row(reading how, i64 bytes, const char *from, i64 n) {
    if (bytes == 1) return (uvec)ivec_load_i8_n((const i8 *)from, n) & 0xff;
    if (how == JOINED) return hvec_widen(hvec_load_n((const u16 *)from, n));
    return (uvec)read_evens(from, 2 * n);
}

/* There are `n` words left in the row, which may be more than a vector has. */
INLINE vec read_words(const route *r, reading how, i64 bytes, const char *from, i64 n) {
    if (how == WHOLE && n > LANES) return vec_load((const float *)from);
    if (how == WHOLE) return (vec)_mm512_maskz_loadu_epi8(~0ull >> (64 - 4 * n + r->missing * bytes), from);
    if (how == WHOLE_EVENS) {
        i64 reach = 4 * n - 2 * r->missing;
        vec low = (vec)read_evens(from, reach), high = (vec)read_evens(from + 64, reach - 32);
        return (vec)((uvec)vec_evens(low, high) | (uvec)vec_odds(low, high) << 16);
    }
    uvec words = read_row(how, bytes, from, n);
    UNROLL
    for (int t = 1; t < 4 / bytes; t++)
        if (t < r->terms) words |= read_row(how, bytes, from + t * r->term_stride * bytes, n) << (8 * bytes * t);
    return (vec)words;
}

INLINE void pack_rows(route r, reading how, i64 bytes, float *to, const char *from) {
    for (i64 row = 0; row < r.across.size; row++, to += r.across.buffer, from += r.across.tensor * bytes) {
        i64 i = 0;
        for (; i + LANES < r.along.size; i += LANES)
            vec_store(to + i, read_words(&r, how, bytes, from + i * r.along.tensor * bytes, LANES + 1));
        i64 left = r.along.size - i;
        vec last = read_words(&r, how, bytes, from + i * r.along.tensor * bytes, left);
        if (left == LANES) vec_store(to + i, last);
        else vec_store_n(to + i, last, left);
    }
}

/* Rows of a few channels of bf16 that follow each other in the buffer. One shuffle spreads out several. */
static void pack_short_rows(const route *r, float *to, const char *from) {
    i64 length = 2 * r->along.size, given = length - r->missing, stride = r->across.tensor, rows = 2 * LANES / length;
    u16 places[2 * LANES] = {0};
    u32 real = 0;
    for (i64 row = 0; row < rows; row++)
        for (i64 i = 0; i < given; i++)
            places[row * length + i] = (u16)(row * stride + i), real |= 1u << (row * length + i);
    __m512i order = _mm512_loadu_si512(places);
    for (i64 left = r->across.size; left > 0; left -= rows, to += rows * length / 2, from += rows * stride * 2) {
        i64 count = min_of(left, rows);
        __m512i elements = _mm512_maskz_loadu_epi16(~0u >> (32 - (count - 1) * stride - given), from);
        vec_store_n(to, (vec)_mm512_maskz_permutexvar_epi16(real, order, elements), count * length / 2);
    }
}

static bool has_short_rows(const route *r) {
    return r->reading == WHOLE && r->bytes == 2 && r->along.buffer == 1 && r->along.size <= LANES / 4 &&
           r->across.buffer == r->along.size && r->across.size >= 2 * LANES &&
           r->across.tensor == 2 * r->along.size - r->missing;
}

INLINE void pack_square(const route *r, reading how, i64 bytes, float *to, const char *from, i64 along, i64 across) {
    vec v[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++, from += r->across.tensor * bytes)
        v[i] = i < across ? read_words(r, how, bytes, from, along) : vec_zero();
    vec_transpose(v);
    UNROLL
    for (int i = 0; i < LANES; i++, to += r->along.buffer)
        if (i < along) vec_store_n(to, v[i], across);
}

INLINE void pack_squares(route r, reading how, i64 bytes, float *to, const char *from) {
    for (i64 j = 0; j < r.across.size; j += LANES) {
        for (i64 i = 0; i < r.along.size; i += LANES) {
            const char *corner = from + (i * r.along.tensor + j * r.across.tensor) * bytes;
            float *place = to + i * r.along.buffer + j;
            if (j + LANES <= r.across.size && (i + LANES < r.along.size || (i + LANES == r.along.size && !r.missing)))
                pack_square(&r, how, bytes, place, corner, LANES + 1, LANES);
            else if (j + LANES <= r.across.size) pack_square(&r, how, bytes, place, corner, r.along.size - i, LANES);
            else pack_square(&r, how, bytes, place, corner, r.along.size - i, r.across.size - j);
        }
    }
}

INLINE void pack_singly(route r, i64 bytes, float *to, const char *from) {
    for (i64 j = 0; j < r.across.size; j++, to += r.across.buffer, from += r.across.tensor * bytes) {
        for (i64 i = 0; i < r.along.size; i++) {
            u32 word = 0;
            UNROLL
            for (int t = 0; t < 4 / bytes; t++) {
                const char *term = from + (i * r.along.tensor + t * r.term_stride) * bytes;
                if (t < r.terms) word |= (u32)(bytes == 1 ? *(const u8 *)term : *(const u16 *)term) << (8 * bytes * t);
            }
            memcpy((char *)(to + i * r.along.buffer), &word, sizeof word);
        }
    }
}

INLINE void pack_vectors(const route *r, reading how, i64 bytes, float *to, const char *from) {
    if (r->along.buffer == 1) pack_rows(*r, how, bytes, to, from);
    else pack_squares(*r, how, bytes, to, from);
}

static void pack_plane(const route *r, float *to, const char *from) {
    if (r->bytes == 1) {
        if (r->reading == WHOLE) pack_vectors(r, WHOLE, 1, to, from);
        else if (r->reading == JOINED) pack_vectors(r, JOINED, 1, to, from);
        else pack_singly(*r, 1, to, from);
    } else if (has_short_rows(r)) pack_short_rows(r, to, from);
    else if (r->reading == WHOLE) pack_vectors(r, WHOLE, 2, to, from);
    else if (r->reading == WHOLE_EVENS) pack_vectors(r, WHOLE_EVENS, 2, to, from);
    else if (r->reading == JOINED) pack_vectors(r, JOINED, 2, to, from);
    else if (r->reading == JOINED_EVENS) pack_vectors(r, JOINED_EVENS, 2, to, from);
    else pack_singly(*r, 2, to, from);
}

static void follow(const route *r, float *to, const char *from) {
    i64 index[BOX_AXES] = {0}, at = 0, offset = 0;
    do pack_plane(r, to + at, from + offset * r->bytes);
    while (box_advance(r->outer, r->outer_rank, index, &at, &offset));
}

/* ---- Finding the route ---- */

static reading reading_along(const route *r, box_axis a) {
    bool run = r->terms * r->bytes == 4 && a.tensor == r->terms * r->term_stride;
    if (run && r->term_stride == 1) return WHOLE;
    if (run && r->term_stride == 2 && r->bytes == 2) return WHOLE_EVENS;
    return a.tensor == 1 ? JOINED : a.tensor == 2 && r->bytes == 2 ? JOINED_EVENS : ONE_BY_ONE;
}

/* The cycles for each word, if vectors are read along one axis and the buffer is dense along another, or the same. */
static double word_cycles(const route *r, int along, int dense) {
    box_axis a = r->outer[along], d = r->outer[dense];
    reading how = reading_along(r, a);
    if (how == ONE_BY_ONE || d.buffer != 1) return 1.5 + 0.7 * (double)r->terms + 8 / (double)a.size;
    double vectors = (double)ceil_div(a.size, LANES) / (double)a.size,
           loading = how == WHOLE ? 1.5 : (double)r->terms + 1;
    if (along == dense) return vectors * loading + 2 / (double)a.size;
    return vectors * (loading + 80 * (double)ceil_div(d.size, LANES) / (double)d.size);
}

/* Takes the two axes of a plane, with vectors along one of the first `choices`. Gives an estimate of all cycles. */
static double choose_plane(route *r, int choices) {
    int dense = 0, along = 0;
    double count = 1;
    for (int i = 0; i < r->outer_rank; i++) {
        count *= (double)r->outer[i].size;
        if (r->outer[i].buffer == 1) dense = i;
    }
    double least = r->outer_rank ? word_cycles(r, 0, dense) : 1;
    for (int i = 1; i < choices; i++)
        if (word_cycles(r, i, dense) < least) least = word_cycles(r, along = i, dense);
    bool vectors = r->outer_rank && r->outer[dense].buffer == 1;
    r->along = box_take_axis(r->outer, &r->outer_rank, along);
    r->reading = vectors ? reading_along(r, r->along) : ONE_BY_ONE;
    r->across = box_take_axis(r->outer, &r->outer_rank,
                              r->reading == ONE_BY_ONE || along == dense ? 0 : dense - (dense > along));
    if (has_short_rows(r)) least /= 4;
    return 150 + count * (least + 15 / (double)(r->along.size * r->across.size));
}

/* For so many words of the box, which have so many terms. Gives the cycles, or 0 if there are no words. */
static double find_route(box b, i64 words, i64 terms, route *r) {
    r->bytes = type_bytes(b.type), r->terms = terms, r->term_stride = b.axis[0].tensor, r->missing = 0;
    b.axis[0].size = words, b.axis[0].tensor *= terms_in_word(b.type);
    r->outer_rank = FN(box_simplify)(&b, r->outer);
    return r->outer_rank < 0 ? 0 : choose_plane(r, r->outer_rank);
}

/* For a box whose last word is not full: a route that takes it with the others, in runs. Gives 0 if there is none. */
static double find_ragged_route(box b, route *r) {
    i64 each = terms_in_word(b.type);
    box_axis terms = b.axis[0];
    r->bytes = type_bytes(b.type), r->terms = each, r->term_stride = terms.tensor,
    r->missing = each - terms.size % each;
    r->outer[0] = (box_axis){ceil_div(terms.size, each), terms.buffer, terms.tensor * each};
    if (r->missing == each || reading_along(r, r->outer[0]) > WHOLE_EVENS) return 0;
    b.axis[0].size = 1;
    box_axis others[BOX_AXES];
    r->outer_rank = FN(box_simplify)(&b, others) + 1;
    if (!r->outer_rank) return 0;
    memcpy(r->outer + 1, others, (size_t)(r->outer_rank - 1) * sizeof *others);
    double cycles = choose_plane(r, 1);
    return r->reading == ONE_BY_ONE ? 0 : cycles;
}

void words_pack(void *words, const void *tensor, const box *b) {
    box_axis terms = b->axis[0];
    i64 each = terms_in_word(b->type), whole = terms.size / each, bytes = type_bytes(b->type);
    const char *from = (const char *)tensor + b->offset * bytes;
    route r = {0};
    if (find_ragged_route(*b, &r) > 0) {
        follow(&r, words, from);
        return;
    }
    if (whole && find_route(*b, whole, each, &r) > 0) follow(&r, words, from);
    if (terms.size % each && find_route(*b, 1, terms.size % each, &r) > 0)
        follow(&r, (float *)words + whole * terms.buffer, from + whole * each * terms.tensor * bytes);
}

double words_pack_cycles(const box *b) {
    i64 each = terms_in_word(b->type), size = b->axis[0].size;
    route r;
    double ragged = find_ragged_route(*b, &r);
    if (ragged > 0) return ragged;
    return find_route(*b, size / each, each, &r) + (size % each ? find_route(*b, 1, size % each, &r) : 0);
}
