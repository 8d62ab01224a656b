/* Moving blocks and tiles between tensors and buffers, and the options that act on scores. */
#include "ops/attention/cpu_tiles.h"

#include "blocks/cpu/box.h"

block FN(block_open)(const worker *w, i64 batch, i64 first_head, i64 heads, i64 start, i64 count) {
    sequence s = attention_sequence(w->p, w->c, batch);
    count = min_of(count, heads * w->p->rule.queries - start);
    i32 query = (i32)(start / heads);
    i64 turn = start % heads;
    for (block_row *r = rows_of(w); r < rows_of(w) + count; r++) {
        *r = (block_row){first_head + turn, query, first_key(s, query), end_key(s, query), .max = -INFINITY};
        if (++turn == heads) turn = 0, query++;
    }
    return (block){batch, first_head, heads, start, count, max_of(min_of(count, heads * s.queries - start), 0), s};
}

/* ---- Loading ---- */

/* fp8_to_f32, for codes that were read as i8. */
INLINE vec vec_from_fp8(vec signed_codes, fp8_format f) {
    ivec codes = __builtin_convertvector(signed_codes, ivec), rest = codes & 0x7f;
    vec rank = vec_from_ivec(rest), largest = vec_splat((float)fp8_largest_code(f));
    vec normal = (vec)((rest << (23 - f.mantissa_bits)) + (i32)((127 - fp8_bias(f)) << 23));
    vec size = vec_select(vec_less(rank, vec_splat((float)(1 << f.mantissa_bits))),
                          rank * (fp8_subnormal_base(f) * 0x1p-23f), normal);
    size =
        vec_select(f.fnuz ? vec_equal(signed_codes, vec_splat(-128)) : vec_less(largest, rank), vec_splat(NAN), size);
    if (fp8_has_infinity(f)) size = vec_select(vec_equal(rank, largest + 1), vec_splat(INFINITY), size);
    return vec_times_sign(size, signed_codes);
}

/* Rows of a buffer. */
typedef struct {
    float *at;
    i64 rows, columns, pitch;
} sheet;

static void clear_padding(sheet s) {
    for (i64 i = 0; s.columns % LANES && i < s.rows; i++)
        vec_store(s.at + i * s.pitch + s.columns / LANES * LANES, vec_zero());
}

/* Finishes what box_load began. */
static void make_real(sheet s, u32 type, float factor) {
    fp8_format format = fp8_format_of(type);
    for (float *row = s.at; row < s.at + s.rows * s.pitch; row += s.pitch) {
        if (!type_is_fp8(type)) scale_row(row, s.columns, factor);
        else
            for (i64 j = 0; j < s.columns; j += LANES)
                vec_store(row + j, vec_from_fp8(vec_load(row + j), format) * factor);
    }
}

/* `count` rows of an operand. The steps are the buffer's. */
static box rows_box(const kiln_tensor *t, i64 offset, i64 count, i64 row_step, i64 column_step) {
    return (box){type_is_fp8(t->type) ? KILN_I8 : t->type,
                 2,
                 offset,
                 {{count, row_step, t->stride[2]}, {t->shape[3], column_step, t->stride[3]}}};
}

/* The rows of one head, among the first `count` of a block: every `heads`-th from `turn` on. */
static box head_box(const worker *w, const block *b, int index, i64 turn, i64 count, i64 pitch) {
    const block_row *r = &rows_of(w)[turn];
    return rows_box(attention_tensor(w->p, index), attention_offset(w->p, index, b->batch, r->head, r->query),
                    ceil_div(count - turn, b->heads), b->heads * pitch, 1);
}

void FN(block_load)(const worker *w, const block *b, int index, float *to, i64 pitch, float factor) {
    const kiln_tensor *t = attention_tensor(w->p, index);
    sheet s = {to, b->valid, t->shape[3], pitch};
    clear_padding(s);
    for (i64 turn = 0; turn < min_of(b->heads, b->valid); turn++) {
        box rows = head_box(w, b, index, turn, b->valid, pitch);
        FN(box_load)(to + turn * pitch, w->c->data[index], &rows);
    }
    if (factor != 1 || type_is_fp8(t->type)) make_real(s, t->type, factor);
}

void FN(tile_load)(const worker *w, const tile *t, int index, float *to, i64 pitch, bool transposed) {
    const kiln_tensor *keys = attention_tensor(w->p, index);
    sheet s = {to, transposed ? keys->shape[3] : t->count, transposed ? t->count : keys->shape[3], pitch};
    i64 key_step = transposed ? 1 : pitch;
    clear_padding(s);
    for (i64 j = 0, count; j < t->count; j += count) {
        count = keys_in_step(w, t, t->start + j);
        box rows = rows_box(keys, attention_key_offset(w->p, w->c, index, t->batch, t->kv_head, t->start + j), count,
                            key_step, transposed ? pitch : 1);
        FN(box_load)(to + j * key_step, w->c->data[index], &rows);
    }
    float factor = attention_factor(w->c, index == ATTN_K ? ATTN_DESCALE_K : ATTN_DESCALE_V);
    if (factor != 1 || type_is_fp8(keys->type)) make_real(s, keys->type, factor);
}

static void look_at_rows(const worker *w, int index, i64 offset, i64 count) {
    const kiln_tensor *t = attention_tensor(w->p, index);
    i64 bytes = type_bytes(t->type);
    if (t->stride[3] != 1) return;
    lookahead_add(w->ahead, (const char *)w->c->data[index] + offset * bytes, t->shape[3] * bytes, count,
                  t->stride[2] * bytes);
}

void FN(look_at_tile)(const worker *w, const tile *t, int index) {
    for (i64 j = 0, count; j < t->count; j += count) {
        count = keys_in_step(w, t, t->start + j);
        look_at_rows(w, index, attention_key_offset(w->p, w->c, index, t->batch, t->kv_head, t->start + j), count);
    }
}

void FN(look_past)(const worker *w, const block *b, const tile *t, i32 end, int result) {
    tile next = tile_at(w, b, t->start + t->count, end);
    lookahead_clear(w->ahead);
    FN(look_at_tile)(w, &next, ATTN_V);
    FN(look_at_tile)(w, &next, ATTN_K);
    for (i64 turn = 0; !next.count && turn < min_of(b->heads, b->valid); turn++) {
        box rows = head_box(w, b, result, turn, b->valid, 0);
        look_at_rows(w, result, rows.offset, rows.axis[0].size);
    }
}

/* ---- Storing ---- */

void FN(note_amax)(worker *w, int index, const float *values, i64 count, float factor) {
    u32 largest = 0;
#pragma omp simd reduction(max : largest)
    for (i64 i = 0; i < count; i++) {
        u32 size = f32_bits(values[i] * factor) & 0x7fffffff;
        largest = size > largest ? size : largest;
    }
    w->amax[index] = (u32)max_of(w->amax[index], largest);
}

static void prepare_store(worker *w, int index, sheet s, float gain) {
    static const struct {
        int scale, amax;
    } numbers[ATTN_OPERANDS] = {[ATTN_O] = {ATTN_SCALE_O, ATTN_AMAX_O},
                                [ATTN_DQ] = {ATTN_SCALE_DQ, ATTN_AMAX_DQ},
                                [ATTN_DK] = {ATTN_SCALE_DK, ATTN_AMAX_DK},
                                [ATTN_DV] = {ATTN_SCALE_DV, ATTN_AMAX_DV}};
    for (i64 i = 0; w->p->scaled && w->c->data[numbers[index].amax] && i < s.rows; i++)
        FN(note_amax)(w, numbers[index].amax, s.at + i * s.pitch, s.columns, gain);
    if (w->p->scaled) gain *= attention_factor(w->c, numbers[index].scale);
    if (gain != 1) make_real(s, KILN_F32, gain);
}

static void store_rows(const worker *w, int index, const float *from, const box *b) {
    u32 type = attention_tensor(w->p, index)->type;
    if (!type_is_fp8(type)) {
        FN(box_store)(from, w->c->data[index], b);
        return;
    }
    box_axis rows = b->axis[0], columns = b->axis[1];
    u8 *codes = w->c->data[index];
    for (i64 i = 0; i < rows.size; i++)
        for (i64 j = 0; j < columns.size; j++)
            codes[b->offset + i * rows.tensor + j * columns.tensor] =
                (u8)fp8_from_f32(from[i * rows.buffer + j], fp8_format_of(type));
}

void FN(block_store)(worker *w, const block *b, int index, float *from, i64 pitch, float gain) {
    prepare_store(w, index, (sheet){from, b->valid, attention_tensor(w->p, index)->shape[3], pitch}, gain);
    clear(from + b->valid * pitch, (b->count - b->valid) * pitch);
    for (i64 turn = 0; turn < min_of(b->heads, b->count); turn++) {
        box rows = head_box(w, b, index, turn, b->count, pitch);
        store_rows(w, index, from + turn * pitch, &rows);
    }
}

void FN(tile_store)(worker *w, const tile *t, int index, float *from, i64 pitch, float gain) {
    const kiln_tensor *keys = attention_tensor(w->p, index);
    prepare_store(w, index, (sheet){from, t->count, keys->shape[3], pitch}, gain);
    for (i64 j = 0, count; j < t->count; j += count) {
        count = keys_in_step(w, t, t->start + j);
        i64 offset = attention_key_offset(w->p, w->c, index, t->batch, t->kv_head, t->start + j);
        box rows = rows_box(keys, offset, count, pitch, 1);
        store_rows(w, index, from + j * pitch, &rows);
    }
}

/* ---- Rotary embedding ---- */

INLINE vec load_angles(const worker *w, int index, i64 row, i64 pair) {
    const kiln_tensor *t = attention_tensor(w->p, index);
    return vec_gather_as_n(t->type, w->c->data[index], row * t->stride[0] + pair * t->stride[1], t->stride[1],
                           w->p->rotary_pairs - pair);
}

INLINE vec rounded_to(u32 type, vec v) {
    return type == KILN_F16 ? vec_from_f16(vec_to_f16(v)) : type == KILN_BF16 ? vec_from_bf16(vec_to_bf16(v)) : v;
}

static void rotate(const worker *w, float *row, i64 angles) {
    const attention_problem *p = w->p;
    for (i64 pair = 0; pair < p->rotary_pairs; pair += LANES) {
        i64 left = p->rotary_pairs - pair;
        float *first = row + (p->interleaved ? 2 * pair : pair);
        float *second = first + (p->interleaved ? LANES : p->rotary_pairs);
        i64 in_first = p->interleaved ? 2 * left : left, in_second = p->interleaved ? 2 * left - LANES : left;
        vec a = vec_load_n(first, in_first), b = vec_load_n(second, in_second);
        vec x = p->interleaved ? vec_evens(a, b) : a, y = p->interleaved ? vec_odds(a, b) : b;
        vec cos = load_angles(w, ATTN_COS, angles, pair), sin = load_angles(w, ATTN_SIN, angles, pair);
        a = rounded_to(p->type, vec_fma(x, cos, -(y * sin)));
        b = rounded_to(p->type, vec_fma(y, cos, x * sin));
        vec_store_n(first, p->interleaved ? vec_zip_low(a, b) : a, in_first);
        vec_store_n(second, p->interleaved ? vec_zip_high(a, b) : b, in_second);
    }
}

void FN(block_rotate)(const worker *w, const block *b, float *rows, i64 pitch) {
    for (i64 i = 0; w->p->rotary_pairs && i < b->valid; i++)
        rotate(w, rows + i * pitch, attention_rotary_row(w->p, w->c, b->batch, rows_of(w)[i].query));
}

/* ---- Scores ---- */

/* Adds a bias, or with the type i8 applies a mask. */
INLINE void apply_scores(const worker *w, int index, u32 type, i64 offset, i64 columns, float *z) {
    i64 stride = attention_tensor(w->p, index)->stride[3];
    vec hidden = vec_splat(-INFINITY);
    for (i64 j = 0; j < columns; j += LANES) {
        vec given = vec_gather_as_n(type, w->c->data[index], offset + j * stride, stride, columns - j);
        if (type == KILN_I8) vec_store(z + j, vec_select(vec_equal(given, vec_zero()), hidden, vec_load(z + j)));
        else vec_store(z + j, vec_select(vec_equal(given, hidden), hidden, vec_load(z + j) + given));
    }
}

void FN(scores_modify)(const worker *w, const block *b, const block_row *r, const panel *n, float *z, float *slopes) {
    float softcap = (float)w->p->softcap;
    for (i64 j = 0; softcap != 0 && j < n->columns; j += LANES) {
        vec bend = vec_tanh(vec_load(z + j) * (1 / softcap));
        vec_store(z + j, bend * softcap);
        if (slopes) vec_store(slopes + j, vec_fma(-bend, bend, vec_splat(1)));
    }
    for (int index = ATTN_BIAS; index >= ATTN_MASK; index--) {
        const kiln_tensor *t = attention_tensor(w->p, index);
        i64 offset = attention_offset(w->p, index, b->batch, r->head, r->query) + n->key * t->stride[3];
        if (t->type == KILN_BOOL) apply_scores(w, index, KILN_I8, offset, n->columns, z);
        else if (t->type) apply_scores(w, index, t->type, offset, n->columns, z);
    }
}

void FN(dropout_gains)(const worker *w, const block *b, const block_row *r, const panel *n, float *gains) {
    static const i32 lane_bits[] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    u64 next = attention_dropout_block(w->p, b->batch, r->head, r->query) + (u64)n->key / DROPOUT_BLOCK;
    u32 kept = dropout_kept(w->dropout, next++) >> n->key % DROPOUT_BLOCK;
    int known = DROPOUT_BLOCK - n->key % DROPOUT_BLOCK;
    for (i64 j = 0; j < n->columns; j += LANES, kept >>= LANES, known -= LANES) {
        for (; known < LANES; known += DROPOUT_BLOCK) kept |= dropout_kept(w->dropout, next++) << known;
        vec bits = vec_from_ivec((ivec)vec_load((const float *)lane_bits) & (i32)kept);
        vec_store(gains + j, vec_select(vec_equal(bits, vec_zero()), bits, vec_splat(w->dropout.gain)));
    }
}
