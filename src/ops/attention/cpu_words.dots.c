/* Attention's products in bf16, on a dot unit.
 * Tile:  panels of 32 rows. The backward pass keeps p and ds of the whole block, and sums dk and dv over it at once.
 * Flow:  as in f32, but q, k, v and d_o are packed into words as they are, and the softmax leaves words too.
 * Why:   the unit wants the terms of a sum side by side. For dk and dv those are rows, so the softmax takes two rows at
 *        a time, and the sums are made transposed. The exponential takes as long as the products, so it is short. */
#include "ops/attention/cpu_tiles.h"

#include "blocks/cpu/vec_dots.h"

INLINE u32 *words_in(const worker *w, int buffer) { return (u32 *)w->buffer[buffer]; }
INLINE i64 size_of(const worker *w, int index) { return attention_tensor(w->p, index)->shape[3]; }
INLINE i64 row_pitch(const worker *w, int index) { return pitch_of(padded_words(size_of(w, index))); }
INLINE i64 panel_pitch(const worker *w) { return pitch_of(w->tiling.keys / 2); }

/* Whether the scores go from the product to the exponential as they are, but for those that are hidden. */
static bool is_plain(const worker *w) {
    return w->p->softcap == 0 && !w->c->data[ATTN_BIAS] && w->dropout.gain == 1 && w->p->scale > 1e-9 &&
           w->p->scale < 1e9;
}

static void begin(worker *w) {
    if (is_plain(w)) w->score_gain = (float)w->p->scale;
}

/* ---- Loading ---- */

/* Zeroes the vector that rows of so many words end in, if they do not fill it. */
static void clear_ends(u32 *rows, i64 count, i64 pitch, i64 words) {
    for (i64 i = 0; words % LANES && i < count; i++)
        vec_store((float *)rows + i * pitch + words / LANES * LANES, vec_zero());
}

static void pack_rows(const worker *w, const block *b, int index, u32 *to) {
    const kiln_tensor *t = attention_tensor(w->p, index);
    i64 pitch = row_pitch(w, index);
    clear_ends(to, b->valid, pitch, ceil_div(t->shape[3], 2));
    for (i64 turn = 0; turn < min_of(b->heads, b->valid); turn++) {
        const block_row *r = &rows_of(w)[turn];
        box rows = {
            KILN_BF16,
            2,
            attention_offset(w->p, index, b->batch, r->head, r->query),
            {{t->shape[3], 1, t->stride[3]}, {ceil_div(b->valid - turn, b->heads), b->heads * pitch, t->stride[2]}}};
        words_pack(to + turn * pitch, w->c->data[index], &rows);
    }
}

static void round_rotated_queries(const worker *w, const block *b) {
    for (i64 i = 0; i < b->valid; i++)
        words_round(words_in(w, WORDS_Q) + i * row_pitch(w, ATTN_Q), w->buffer[ROWS_Q] + i * w->head_pitch,
                    w->p->head_size);
}

static void transpose_rows(const worker *w, const block *b, int index, int from, int to) {
    i64 size = size_of(w, index), run = round_up(size, DOT_SIDE) * DOT_SIDE;
    if (b->valid % WORD_ROWS) clear(w->buffer[to] + b->valid / WORD_ROWS * run, run);
    box rows = {KILN_BF16, 2, 0, {{b->valid, 1, 2 * row_pitch(w, index)}, {size, DOT_SIDE, 1}}};
    dot_pack_runs(w->tiling.dots, words_in(w, to), w->buffer[from], rows, 0, WORD_ROWS, run);
}

static void load_rows(const worker *w, const block *b) {
    if (w->p->rotary_pairs) round_rotated_queries(w, b);
    else pack_rows(w, b, ATTN_Q, words_in(w, WORDS_Q));
    if (!w->p->backward) return;
    pack_rows(w, b, ATTN_DO, words_in(w, WORDS_DO));
    transpose_rows(w, b, ATTN_Q, WORDS_Q, WORDS_Q_T);
    transpose_rows(w, b, ATTN_DO, WORDS_DO, WORDS_DO_T);
}

/* A tile's keys, evenly spaced. */
typedef struct {
    const void *data;
    i64 offset, key_stride, column_stride;
} key_sheet;

static key_sheet sheet_at(const worker *w, const tile *t, int index, i64 key) {
    const i64 *stride = attention_tensor(w->p, index)->stride;
    return (key_sheet){w->c->data[index], attention_key_offset(w->p, w->c, index, t->batch, t->kv_head, key), stride[2],
                       stride[3]};
}

static key_sheet sheet_of(const worker *w, const tile *t, int index) {
    if (keys_in_step(w, t, t->start) == t->count) return sheet_at(w, t, index, t->start);
    i64 size = size_of(w, index), pitch = padded_words(size);
    for (i64 j = 0, count; j < t->count; j += count) {
        count = keys_in_step(w, t, t->start + j);
        key_sheet s = sheet_at(w, t, index, t->start + j);
        box page = {KILN_BF16, 2, s.offset, {{size, 1, s.column_stride}, {count, pitch, s.key_stride}}};
        words_pack(words_in(w, WORDS_PAGES) + j * pitch, s.data, &page);
    }
    return (key_sheet){w->buffer[WORDS_PAGES], 0, 2 * pitch, 1};
}

/* For sums along the head: strips of 16 keys. What is missing of the last one is zeros. */
static void pack_strips(const worker *w, const tile *t, int index, int buffer) {
    i64 size = size_of(w, index), words = ceil_div(size, 2), strip = padded_words(size) * DOT_SIDE;
    for (i64 i = 0; i * DOT_SIDE < t->count; i++) {
        i64 kept = (i + 1) * DOT_SIDE <= t->count ? words * DOT_SIDE : 0;
        if (kept < strip) clear(w->buffer[buffer] + i * strip + kept, strip - kept);
    }
    key_sheet s = sheet_of(w, t, index);
    box keys = {KILN_BF16, 2, s.offset, {{size, DOT_SIDE, s.column_stride}, {t->count, 1, s.key_stride}}};
    dot_pack_runs(w->tiling.dots, words_in(w, buffer), s.data, keys, 1, DOT_SIDE, strip);
}

/* For sums over the keys: strips of 16 columns. */
static void pack_pairs(const worker *w, const tile *t, int index, int buffer) {
    i64 size = size_of(w, index), pairs = ceil_div(t->count, 2), strip = w->tiling.keys / 2 * DOT_SIDE;
    for (i64 i = 0; pairs % DOT_SIDE && i * DOT_SIDE < size; i++)
        clear(w->buffer[buffer] + i * strip + pairs * DOT_SIDE, (DOT_SIDE - pairs % DOT_SIDE) * DOT_SIDE);
    key_sheet s = sheet_of(w, t, index);
    box keys = {KILN_BF16, 2, s.offset, {{t->count, DOT_SIDE, s.key_stride}, {size, 1, s.column_stride}}};
    dot_pack_runs(w->tiling.dots, words_in(w, buffer), s.data, keys, 1, DOT_SIDE, strip);
}

static void load_tile(const worker *w, const tile *t, int purposes) {
    pack_strips(w, t, ATTN_K, TILE_K_T);
    if (purposes & FOR_DQ) pack_pairs(w, t, ATTN_K, TILE_K);
    if (w->p->backward) pack_strips(w, t, ATTN_V, TILE_V_T);
    else pack_pairs(w, t, ATTN_V, TILE_V);
}

/* ---- Products ---- */

/* out = the panel's rows of an operand times a tile's strips. */
static void multiply_rows(const worker *w, const panel *n, int out, int index, int rows, int strips) {
    i64 size = size_of(w, index), pitch = row_pitch(w, index), strip = padded_words(size) * DOT_SIDE;
    dot_product p = {n->rows,
                     n->columns,
                     .a = words_in(w, rows) + n->row * pitch,
                     .a_row = pitch,
                     .b = words_in(w, strips) + n->column / DOT_SIDE * strip,
                     .b_word = DOT_SIDE,
                     .b_strip = strip,
                     .c = w->buffer[out],
                     .c_row = w->key_pitch,
                     .ahead = w->ahead};
    dot_run(w->tiling.dots, p, ceil_div(size, 2));
}

static void find_scores(const worker *w, const panel *n) {
    multiply_rows(w, n, PANEL_P, ATTN_Q, WORDS_Q, TILE_K_T);
    for (i64 i = 0; !is_plain(w) && i < n->rows; i++)
        scale_row(w->buffer[PANEL_P] + i * w->key_pitch, n->columns, (float)w->p->scale);
}

/* rows += WORDS_PANEL times a tile's pairs. */
static void sum_keys(const worker *w, const panel *n, int rows, i64 pitch, int pairs, i64 size) {
    dot_product p = {n->rows,
                     size,
                     .a = words_in(w, WORDS_PANEL),
                     .a_row = panel_pitch(w),
                     .b = words_in(w, pairs) + n->column / 2 * DOT_SIDE,
                     .b_word = DOT_SIDE,
                     .b_strip = w->tiling.keys / 2 * DOT_SIDE,
                     .c = w->buffer[rows] + n->row * pitch,
                     .c_row = pitch,
                     .accumulate = true,
                     .ahead = w->ahead};
    dot_run(w->tiling.dots, p, padded_words(n->columns));
}

/* keys += gain times the pairs, transposed, times the rows of an operand that the panel `n` has. */
static void sum_rows(const worker *w, const panel *n, int keys, int pairs, int index, int transposed, float gain) {
    i64 size = size_of(w, index), run = round_up(size, DOT_SIDE) * DOT_SIDE, pitch = w->key_pitch;
    dot_product p = {size,
                     n->columns,
                     ceil_div(n->rows, WORD_ROWS),
                     DOT_SIDE,
                     .a = words_in(w, transposed) + n->row / WORD_ROWS * run,
                     .a_row = DOT_SIDE,
                     .a_step = run,
                     .b = words_in(w, pairs) + n->row / 2 * pitch,
                     .b_word = pitch,
                     .b_strip = DOT_SIDE,
                     .b_step = DOT_SIDE * pitch,
                     .c = w->buffer[SUMS_T],
                     .c_row = pitch,
                     .ahead = w->ahead};
    w->tiling.dots->run(&p);
    box sums = {KILN_F32, 2, 0, {{size, 1, pitch}, {n->columns, pitch_of(size), 1}}};
    FN(box_add)(w->buffer[keys], w->buffer[SUMS_T], &sums, gain);
}

/* ---- The softmax ---- */

/* 2^x within 1e-4, and 0 below 2^-92, as in vec_exp_weight. */
INLINE vec short_exp2(vec x) {
    vec fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    vec power = vec_polynomial(fraction, 1, 0.695116758f, 0.227644995f, 0.0770670399f);
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, vec_splat(-92), _CMP_NLT_UQ), power, x);
}

/* With `weighed` the panel already has weights, and they are only rounded. */
INLINE void weigh_into_words(const worker *w, const panel *n, bool weighed) {
    const i64 columns = n->columns, pitch = w->key_pitch, word_pitch = panel_pitch(w);
    const float *z = w->buffer[PANEL_P], gain = w->score_gain * (float)M_LOG2E;
    float *sums = w->buffer[ROWS_SUMS] + n->row * LANES;
    u32 *words = words_in(w, WORDS_PANEL);
    const block_row *r = rows_of(w) + n->row, *end = r + n->rows;
    for (; r < end; r++, z += pitch, words += word_pitch, sums += LANES) {
        vec shift = vec_splat(shift_of(r->max)), sum = vec_load(sums);
        for (i64 j = 0; j < columns; j += 2 * LANES) {
            vec first = vec_load(z + j), second = vec_zero();
            if (!weighed) first = short_exp2((first - shift) * gain);
            if (j + LANES < columns)
                second = weighed ? vec_load(z + j + LANES) : short_exp2((vec_load(z + j + LANES) - shift) * gain);
            sum += first + second;
            _mm512_store_si512(words + j / 2, round_both(first, second));
        }
        if (!weighed) vec_store(sums, sum);
    }
}

static void meet_forward(const worker *w, const block *b, const tile *t) {
    for (i64 row = 0; row < b->valid; row += WORD_ROWS) {
        panel n = panel_at(w, b, t, row);
        if (!n.columns) continue;
        i64 odd = n.column % WORD_ROWS; /* a step of keys starts where it does in the tile */
        n.column -= odd, n.key -= (i32)odd, n.columns += odd;
        find_scores(w, &n);
        if (w->dropout.gain == 1) FN(panel_maxima)(w, b, &n), weigh_into_words(w, &n, false);
        else FN(panel_weigh)(w, b, &n), weigh_into_words(w, &n, true);
        sum_keys(w, &n, ROWS_O, w->value_pitch, TILE_V, w->p->value_size);
    }
}

/* Rows i and i + 1 of a panel, or with `count` below 2 zeros in their place. */
INLINE void differentiate_pair(const worker *w, const panel *n, i64 i, i64 count, bool differentiated) {
    const i64 pitch = w->key_pitch, word_pitch = panel_pitch(w), columns = n->columns;
    const float *z = w->buffer[PANEL_P] + i * pitch, *dp = w->buffer[PANEL_DS] + i * pitch, gain = w->score_gain;
    u32 *rows = words_in(w, WORDS_PANEL) + i * word_pitch;
    u32 *pairs_p = words_in(w, PAIRS_P) + (n->row + i) / 2 * pitch,
        *pairs_ds = words_in(w, PAIRS_DS) + (n->row + i) / 2 * pitch;
    const block_row r[2] = {rows_of(w)[n->row + i], rows_of(w)[n->row + i + 1]};
    i64 j = 0;
    for (; j < columns; j += LANES) {
        vec p[2] = {0}, ds[2] = {0};
        UNROLL
        for (int k = 0; k < 2; k++) {
            if (k >= count) continue;
            p[k] = vec_load(z + k * pitch + j), ds[k] = vec_load(dp + k * pitch + j);
            if (differentiated) continue;
            p[k] = short_exp2(vec_fma(p[k], vec_splat(gain), vec_splat(-r[k].max)) * (float)M_LOG2E) * r[k].factor;
            ds[k] = p[k] * (ds[k] - r[k].delta);
        }
        __m512i both = round_both(ds[0], ds[1]);
        _mm256_store_si256((__m256i *)(rows + j / 2), _mm512_castsi512_si256(both));
        _mm256_store_si256((__m256i *)(rows + word_pitch + j / 2), _mm512_extracti64x4_epi64(both, 1));
        _mm512_store_si512(pairs_ds + j, paired(both));
        _mm512_store_si512(pairs_p + j, paired(round_both(p[0], p[1])));
    }
    for (int k = 0; j % (2 * LANES) && k < 2; k++)
        _mm256_store_si256((__m256i *)(rows + k * word_pitch + j / 2), _mm256_setzero_si256());
}

static void differentiate(worker *w, const block *b, const panel *n, int purposes) {
    bool plain = is_plain(w);
    if (!plain) FN(panel_differentiate)(w, b, n, purposes);
    for (i64 i = 0; plain && i < n->rows; i++)
        scores_finish(w, b, &rows_of(w)[n->row + i], n, w->buffer[PANEL_P] + i * w->key_pitch, NULL);
    for (i64 i = 0; i < WORD_ROWS; i += 2) {
        if (plain && i + 2 <= n->rows) differentiate_pair(w, n, i, 2, false);
        else differentiate_pair(w, n, i, n->rows - i, !plain);
    }
}

static void meet_backward(worker *w, const block *b, const tile *t, int purposes) {
    panel all = {.columns = t->count, .key = t->start};
    for (i64 row = 0; row < b->valid; row += WORD_ROWS) {
        panel n = {row, min_of(WORD_ROWS, b->valid - row), 0, t->count, t->start};
        /* Those that are blind to the tile come before and after all others. */
        if (rows_of(w)[row].first >= t->start + t->count || rows_of(w)[row + n.rows - 1].end <= t->start) continue;
        if (!all.rows) all.row = row;
        all.rows += n.rows;
        find_scores(w, &n);
        multiply_rows(w, &n, PANEL_DS, ATTN_DO, WORDS_DO, TILE_V_T);
        differentiate(w, b, &n, purposes);
        if (purposes & FOR_DQ) sum_keys(w, &n, ROWS_DQ, w->head_pitch, TILE_K, w->p->head_size);
    }
    if (!(purposes & FOR_DK_DV) || !all.rows) return;
    sum_rows(w, &all, TILE_DK, PAIRS_DS, ATTN_Q, WORDS_Q_T, (float)w->p->scale);
    sum_rows(w, &all, TILE_DV, PAIRS_P, ATTN_DO, WORDS_DO_T, 1);
}

const struct word_steps attention_word_steps = {begin, load_rows, load_tile, meet_forward, meet_backward};
