/* Storing a box of f32 sums in a tensor of bf16.
 * Tile:  32 elements of a row of the tensor; if the buffer is dense along another axis, 16 such rows.
 * Flow:  round two vectors into one, and transpose only then.
 * Why:   one instruction rounds, where box_store takes eight, and half as many words are shuffled. */
#include "blocks/cpu/dots.h"

#include "blocks/cpu/vec_dots.h"

INLINE void store_n(u16 *to, __m512i v, i64 n) {
    if (n >= 2 * LANES) _mm512_storeu_si512(to, v);
    else _mm512_mask_storeu_epi16(to, (1u << n) - 1, v);
}

INLINE __m512i round_n(const float *from, i64 n) {
    return round_both(vec_load_n(from, n), vec_load_n(from + LANES, n - LANES));
}

void words_round(u32 *words, const float *from, i64 count) {
    i64 i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) _mm512_storeu_si512(words + i / 2, round_n(from + i, 2 * LANES));
    if (i < count) _mm512_storeu_si512(words + i / 2, round_n(from + i, count - i));
}

static void store_rows(const float *from, u16 *to, i64 size, box_axis rows) {
    for (i64 row = 0; row < rows.size; row++, from += rows.buffer, to += rows.tensor) {
        i64 i = 0;
        for (; i + 2 * LANES <= size; i += 2 * LANES) store_n(to + i, round_n(from + i, 2 * LANES), 2 * LANES);
        if (i < size) store_n(to + i, round_n(from + i, size - i), size - i);
    }
}

INLINE void store_square(const float *from, i64 from_step, u16 *to, i64 to_step, i64 columns, i64 rows) {
    vec v[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++, from += 2 * from_step) {
        vec second = 2 * i + 1 < columns ? vec_load_n(from + from_step, rows) : vec_zero();
        v[i] = 2 * i < columns ? (vec)paired(round_both(vec_load_n(from, rows), second)) : vec_zero();
    }
    vec_transpose(v);
    UNROLL
    for (int i = 0; i < LANES; i++, to += to_step)
        if (i < rows) store_n(to, (__m512i)v[i], columns);
}

static void store_squares(const float *from, u16 *to, box_axis columns, box_axis rows) {
    for (i64 i = 0; i < rows.size; i += LANES) {
        for (i64 j = 0; j < columns.size; j += 2 * LANES) {
            const float *corner = from + i + j * columns.buffer;
            u16 *place = to + i * rows.tensor + j;
            if (i + LANES <= rows.size && j + 2 * LANES <= columns.size)
                store_square(corner, columns.buffer, place, rows.tensor, 2 * LANES, LANES);
            else store_square(corner, columns.buffer, place, rows.tensor, columns.size - j, rows.size - i);
        }
    }
}

void words_store(const float *buffer, void *tensor, const box *b) {
    box_axis axes[BOX_AXES];
    int rank = FN(box_simplify)(b, axes), dense = 0;
    while (dense < rank && axes[dense].buffer != 1) dense++;
    if (rank < 2 || dense == rank || axes[0].tensor != 1) {
        FN(box_store)(buffer, tensor, b);
        return;
    }
    box_axis columns = axes[0], rows = axes[max_of(dense, 1)];
    axes[max_of(dense, 1)] = axes[1];
    i64 index[BOX_AXES] = {0}, at = 0, offset = b->offset;
    do {
        if (dense) store_squares(buffer + at, (u16 *)tensor + offset, columns, rows);
        else store_rows(buffer + at, (u16 *)tensor + offset, columns.size, rows);
    } while (box_advance(axes + 2, rank - 2, index, &at, &offset));
}
