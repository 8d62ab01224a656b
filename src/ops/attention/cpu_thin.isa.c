/* The products of decoding, where a few rows meet many keys and the time goes to reading k and v.
 * Tile:  scores: up to 4 rows by as many keys as make LANES dot products. Values: up to 4 rows by 2 or 4 vectors.
 * Flow:  lanes run along the head, so k and v are read once, where they lie and in their own type. The scores fetch the
 *        tile's v, and the values fetch the next tile's k.
 * Why:   a transposed copy of k would cost more than the products; and with the fetches memory never stands idle. */
#include "ops/attention/cpu_tiles.h"

enum { STRIP_VECTORS = VEC_REGISTERS / 8 };

/* Where each key of a tile is. The last is repeated up to a multiple of LANES. */
typedef struct {
    u32 type;
    i64 bytes; /* of a row; 0 if the rows are not known, because their elements are not side by side */
    const char *row[MOST_TILE_KEYS];
} key_rows;

static void find_rows(const worker *w, const tile *t, int index, key_rows *k) {
    const kiln_tensor *keys = attention_tensor(w->p, index);
    i64 bytes = type_bytes(keys->type);
    k->type = keys->type;
    k->bytes = t->count > 0 && keys->stride[3] == 1 ? keys->shape[3] * bytes : 0;
    for (i64 j = 0; k->bytes && j < t->count;) {
        i64 offset = attention_key_offset(w->p, w->c, index, t->batch, t->kv_head, t->start + j);
        for (i64 end = j + keys_in_step(w, t, t->start + j); j < end; j++, offset += keys->stride[2])
            k->row[j] = (const char *)w->c->data[index] + offset * bytes;
    }
    for (i64 j = t->count; k->bytes && j < w->tiling.keys; j++) k->row[j] = k->row[j - 1];
}

/* FP8, descales and odd strides go through a buffer. */
static void open_rows(const worker *w, const tile *t, int index, int buffer, i64 pitch, key_rows *k) {
    find_rows(w, t, index, k);
    if (k->bytes && !w->p->scaled && !type_is_fp8(w->p->type)) return;
    FN(tile_load)(w, t, index, w->buffer[buffer], pitch, false);
    k->type = KILN_F32;
    for (i64 j = 0; j < whole_vectors(t->count); j++)
        k->row[j] = (const char *)(w->buffer[buffer] + min_of(j, t->count - 1) * pitch);
}

INLINE void fetch(const key_rows *k, i64 key) {
    for (i64 at = 0; at < k->bytes; at += LINE_BYTES) __builtin_prefetch(k->row[key] + at, 0, 2);
}

/* ---- Scores ---- */

INLINE void add_dots(u32 type, int rows, vec sums[LANES], const float *q, i64 pitch, const char *const *k, i64 d,
                     i64 n) {
    UNROLL
    for (int j = 0; j < LANES / rows; j++) {
        vec key = vec_load_as_n(type, k[j], d, n);
        UNROLL
        for (int i = 0; i < rows; i++)
            sums[i * (LANES / rows) + j] = vec_fma(vec_load(q + i * pitch + d), key, sums[i * (LANES / rows) + j]);
    }
}

INLINE void scores(const worker *w, u32 type, int rows, i64 all_rows, i64 count, const key_rows *k,
                   const key_rows *coming) {
    const int keys = LANES / rows;
    i64 size = w->p->head_size, pitch = w->head_pitch;
    for (i64 j = 0; j < whole_vectors(count); j += keys) {
        for (i64 row = 0, fetched = 0; row < all_rows; row += rows) {
            for (; fetched * all_rows < keys * min_of(row + rows, all_rows); fetched++) fetch(coming, j + fetched);
            const float *q = w->buffer[ROWS_Q] + row * pitch;
            vec sums[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++) sums[i] = vec_zero();
            i64 d = 0;
            for (; d + LANES <= size; d += LANES) add_dots(type, rows, sums, q, pitch, k->row + j, d, LANES);
            if (d < size) add_dots(type, rows, sums, q, pitch, k->row + j, d, size - d);
            float dots[LANES];
            vec_store(dots, vec_sum_each(sums));
            UNROLL
            for (int i = 0; i < rows; i++)
                memcpy(w->buffer[PANEL_P] + (row + i) * w->key_pitch + j, dots + i * keys, keys * sizeof(float));
        }
    }
}

/* ---- Values ---- */

/* Adds to `vectors` vectors of o from column d on, which have `lanes` lanes each. */
INLINE void add_strip(const worker *w, u32 type, int rows, int vectors, i64 lanes, i64 row, i64 d, i64 count,
                      const key_rows *v, const key_rows *coming, i64 *fetched, i64 passes) {
    vec sums[THIN_ROWS][STRIP_VECTORS];
    UNROLL
    for (int i = 0; i < rows * vectors; i++) sums[i / vectors][i % vectors] = vec_zero();
    const float *p = w->buffer[PANEL_P] + row * w->key_pitch;
    for (i64 j = 0, due = 0; j < count; j++) {
        if (j == due && *fetched < count) fetch(coming, (*fetched)++), due += passes;
        UNROLL
        for (int x = 0; x < vectors; x++) {
            vec value = vec_load_as_n(type, v->row[j], d + x * LANES, lanes);
            UNROLL
            for (int i = 0; i < rows; i++) sums[i][x] = vec_fma(vec_splat(p[i * w->key_pitch + j]), value, sums[i][x]);
        }
    }
    UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        float *o = w->buffer[ROWS_O] + (row + i / vectors) * w->value_pitch + d + i % vectors * LANES;
        vec_store(o, vec_load(o) + sums[i / vectors][i % vectors]);
    }
}

INLINE void values(const worker *w, u32 type, int rows, i64 all_rows, i64 count, const key_rows *v,
                   const key_rows *coming) {
    const i64 strip = (i64)STRIP_VECTORS * LANES, size = w->p->value_size;
    i64 passes = ceil_div(all_rows, rows) * (size / strip + ceil_div(size % strip, LANES)), fetched = 0;
    for (i64 d = 0; d < size; d += d + strip <= size ? strip : LANES) {
        for (i64 row = 0; row < all_rows; row += rows) {
            if (d + strip > size) add_strip(w, type, rows, 1, size - d, row, d, count, v, coming, &fetched, passes);
            else add_strip(w, type, rows, STRIP_VECTORS, LANES, row, d, count, v, coming, &fetched, passes);
        }
    }
}

/* Calls a product with its type and its height as constants. */
#define WITH_HEIGHT(product, type, w, rows, ...)                                                                       \
    ((rows) == 1   ? product(w, type, 1, rows, __VA_ARGS__)                                                            \
     : (rows) == 2 ? product(w, type, 2, rows, __VA_ARGS__)                                                            \
                   : product(w, type, THIN_ROWS, rows, __VA_ARGS__))
#define SPECIALISED(product, type, ...)                                                                                \
    ((type) == KILN_F16    ? WITH_HEIGHT(product, KILN_F16, __VA_ARGS__)                                               \
     : (type) == KILN_BF16 ? WITH_HEIGHT(product, KILN_BF16, __VA_ARGS__)                                              \
                           : WITH_HEIGHT(product, KILN_F32, __VA_ARGS__))

void FN(thin_scores)(const worker *w, const block *b, const tile *t) {
    key_rows k, v;
    open_rows(w, t, ATTN_K, TILE_K, w->head_pitch, &k);
    find_rows(w, t, ATTN_V, &v);
    SPECIALISED(scores, k.type, w, b->valid, t->count, &k, &v);
}

void FN(thin_values)(const worker *w, const block *b, const tile *t, const tile *next) {
    key_rows v, k;
    open_rows(w, t, ATTN_V, TILE_V, w->value_pitch, &v);
    find_rows(w, next, ATTN_K, &k);
    SPECIALISED(values, v.type, w, b->valid, t->count, &v, &k);
}
