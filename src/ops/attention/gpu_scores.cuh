/* Which scores a block computes, and what masks, bias, softcap and dropout do to them, for every pass and both tiers.
 *
 * A block keeps ROWS rows of its own, 16 for each wave, while tiles of COLS other rows stream past. Its own rows are
 * queries and the others keys, or the reverse with OWN_KEYS. A wave holds the scores of its rows in `frag_sum s[]`.
 *
 * PLAIN kernels have no softcap and no bias, and a gain that is known to be positive. They leave it out of the scores
 * and count in powers of two, so that a score costs one multiply-add on its way into the exponential. */
#pragma once

#include "blocks/gpu/tile_rows.cuh"
#include "blocks/philox_inline.h"
#include "ops/attention/gpu_operands.cuh"

#define ROWS (16 * ROW_WAVES)
#define WAVE_COLS (COLS / KEY_WAVES)
#define SCORE_FRAGS (WAVE_COLS / 16)

#define OWN_HEAD (OWN_KEYS ? ATTN_K : ATTN_Q)
#define OWN_VALUE (OWN_KEYS ? ATTN_V : ATTN_DO)
#define OTHER_HEAD (OWN_KEYS ? ATTN_Q : ATTN_K)
#define OTHER_VALUE (OWN_KEYS ? ATTN_DO : ATTN_V)

struct alignas(16) work {
    sequence s;
    int batch, owner; /* the head of the own rows, or their pack of heads */
    int first, split; /* the first own row, and which share of the others this is */
    int begin, end;   /* the other rows that it meets, */
    int tiles;        /* and how many tiles those make */
};

DEVICE int own_count(sequence s) { return OWN_KEYS ? s.keys : s.queries; }
DEVICE int first_seen(sequence s, int own) { return OWN_KEYS ? first_query(s, own) : first_key(s, own); }
DEVICE int end_seen(sequence s, int own) { return OWN_KEYS ? end_query(s, own) : end_key(s, own); }

/* With PACKED, the rows of the heads that share a head of k and v take turns, so that they share its tiles too. */
DEVICE place own_place(const attention_args &args, const work &w, int row) {
    row += w.first;
    if (!PACKED) return place{w.batch, w.owner, row};
    int head = w.owner * (int)args.schedule.pack.value + take_digit(row, args.schedule.pack);
    return place{w.batch, head, row};
}

DEVICE work work_at(const attention_args &args, int batch, int owner, int tile) {
    work w = {sequence_at(args, batch), batch, owner, tile * ROWS};
    int lowest = own_place(args, w, 0).row, highest = MIN(own_place(args, w, ROWS - 1).row, own_count(w.s) - 1);
    int begin = first_seen(w.s, lowest), alignment = OWN_KEYS || FP8 ? COLS : 16; /* for laid-out tiles, or dropout */
    w.begin = begin / alignment * alignment;
    w.end = end_seen(w.s, highest);
    w.tiles = lowest <= highest && begin < w.end ? CEIL_DIV(w.end - w.begin, COLS) : 0;
    return w;
}

/* One split's share of it. */
DEVICE work split_work(const attention_args &args, work w, int split) {
    w.split = split;
    int each = w.tiles, longer = take_digit(each, args.schedule.splits);
    w.begin += (split * each + MIN(split, longer)) * COLS;
    w.tiles = each + (split < longer);
    w.end = MIN(w.end, w.begin + w.tiles * COLS);
    return w;
}

/* Neighbouring units share a head, and so find the other rows in the cache. Under a causal mask the longest tiles come
 * first; a paired unit has a second tile from the short end, which makes all units as long. */
DEVICE int tile_of(const attention_args &args, int index, bool second) {
    return OWN_KEYS != second ? index : args.schedule.own_tiles - 1 - index;
}

DEVICE work work_of(const attention_args &args, int unit, bool second) {
    int split = take_digit(unit, args.schedule.splits);
    int index = take_digit(unit, args.schedule.tiles), owner = take_digit(unit, args.schedule.owners);
    return split_work(args, work_at(args, unit, owner, tile_of(args, index, second)), split);
}

/* A block that owns keys goes through its tiles once for each head of the group. */
DEVICE int steps_of(const attention_args &args, const work &w) {
    return OWN_KEYS ? w.tiles * (int)args.group.value : w.tiles;
}

/* The first row of the first tile of other rows, and of the one after `tile`. */
DEVICE place first_tile(const attention_args &args, const work &w) {
    int head = OWN_KEYS ? w.owner * (int)args.group.value : quotient(own_place(args, w, 0).head, args.group);
    return place{w.batch, head, w.begin};
}

DEVICE place next_tile(const work &w, place tile) {
    if (OWN_KEYS && tile.row + COLS >= w.end) return place{w.batch, tile.head + 1, w.begin};
    return place{w.batch, tile.head, tile.row + COLS};
}

/* ---- A lane's rows ---- */

struct own_rows {
    int first; /* the wave's, in the block's tile */
    place at[SUM_ROWS];
    int low[SUM_ROWS], high[SUM_ROWS]; /* the other rows that each sees: none if it is past the length */
    int clear_low, clear_high;         /* those that all the valid ones see */
};

DEVICE own_rows own_rows_of(const attention_args &args, const work &w, int row_wave) {
    own_rows rows = {16 * row_wave};
    rows.clear_high = NO_LIMIT;
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        place at = rows.at[r] = own_place(args, w, rows.first + sum_row(sum_index(r, 0)));
        bool valid = at.row < own_count(w.s);
        rows.low[r] = valid ? first_seen(w.s, at.row) : 0;
        rows.high[r] = valid ? end_seen(w.s, at.row) : 0;
        rows.clear_low = MAX(rows.clear_low, rows.low[r]);
        rows.clear_high = valid || MASKED || BIAS_TYPE || FUSED ? MIN(rows.clear_high, rows.high[r]) : rows.clear_high;
    }
    return rows;
}

/* ---- From products to scores ---- */

/* What turns a product of the stored q and k into a score, in PLAIN kernels into its exponent of two. */
DEVICE float signed_gain(const attention_args &args) {
    return args.scale * (PLAIN ? LOG2_E : 1) * factor(args, ATTN_DESCALE_Q) * factor(args, ATTN_DESCALE_K);
}

/* FP8 kernels are PLAIN whatever the descales are, so they make the gain positive: see take_sign_of_gain. */
DEVICE float score_gain(const attention_args &args) {
    const float least = 1e-30f; /* as good as 0, but leaves a hidden score minus infinity */
    float gain = signed_gain(args);
    return !FP8 ? gain : fabsf(gain) < least ? least : fabsf(gain);
}

DEVICE float bend(float x) {
    if (elem_bytes == 4) return tanhf(x);
    /* The quotient loses small arguments, which a large cap makes of all scores. */
    float square = x * x, series = x * fmaf(square, fmaf(square, 2 / 15.0f, -1 / 3.0f), 1);
    return square < 0.01f ? series : 1 - 2 * fast_reciprocal(1 + fast_exp2(2 * LOG2_E * x));
}

DEVICE void apply_gain(const attention_args &args, frag_sum *s, frag_sum *slopes, float gain) {
    float inner = CAPPED ? gain / args.softcap : gain;
    UNROLL
    for (int i = 0; i < SCORE_FRAGS * SUM_SIZE; i++) {
        float &z = s[i / SUM_SIZE].v[i % SUM_SIZE];
        z = CAPPED ? bend(z * inner) : z * inner;
        if (CAPPED && slopes) slopes[i / SUM_SIZE].v[i % SUM_SIZE] = 1 - z * z;
        if (CAPPED) z *= args.softcap;
    }
}

DEVICE bool is_clear(const own_rows &rows, place tile) {
    return tile.row >= rows.clear_low && tile.row + WAVE_COLS <= rows.clear_high;
}

/* Bit c is set if the lane's row r sees its column c of a tile, as far as positions go. */
DEVICE u32 columns_in_sight(const own_rows &rows, int r, place tile) {
    static_assert(SUM_COLS * SCORE_FRAGS <= 32, "a lane has more columns than a word has bits");
    return sum_cols_before(rows.high[r] - tile.row) & ~sum_cols_before(rows.low[r] - tile.row);
}

/* A lane's part of a tile of the mask or the bias, as it was read: a word for each column, or for each pair. */
struct score_words {
    u32 at[SUM_ROWS][SUM_COLS * SCORE_FRAGS];
};

struct mask_and_bias {
    score_words mask, bias;
};

DEVICE bool read_in_pairs(int run) { return run == 2; }

DEVICE score_words read_score_words(const attention_args &args, int index, int run, int bytes, const own_rows &rows,
                                    place tile, bool clear) {
    score_words words = {};
    place other = {tile.batch, tile.head, tile.row + sum_col(0)};
    i64 key_stride = run ? 1 : args.layout[index].stride[3];
    i64 step = (OWN_KEYS ? args.layout[index].stride[2] : key_stride) * bytes;
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        place query = OWN_KEYS ? other : rows.at[r], key = OWN_KEYS ? rows.at[r] : other;
        const char *from =
            (const char *)args.data[index] + (offset_of(args, index, query) + key.row * key_stride) * bytes;
        u32 in_sight = clear ? ~0u : columns_in_sight(rows, r, tile);
        UNROLL
        for (int c = 0; c < SUM_COLS * SCORE_FRAGS;
             from += (sum_col_offset(c + 2) - sum_col_offset(c)) * step, c += 2) {
            if (read_in_pairs(run) && in_sight & 3u << c) load_words(words.at[r] + c, from, 2 * bytes);
            if (!read_in_pairs(run) && in_sight & 1u << c) load_words(words.at[r] + c, from, bytes);
            if (!read_in_pairs(run) && in_sight & 2u << c) load_words(words.at[r] + c + 1, from + step, bytes);
        }
    }
    return words;
}

/* Called before the scores are waited for, so that all these loads are on their way at once. Most tiles need no test
 * for each. */
DEVICE mask_and_bias read_mask_and_bias(const attention_args &args, const own_rows &rows, place tile) {
    mask_and_bias read = {};
    UNROLL
    for (int clear = 0; clear < 2; clear++) {
        if (is_clear(rows, tile) != clear) continue;
        if (MASKED) read.mask = read_score_words(args, ATTN_MASK, MASK_RUN, 1, rows, tile, clear);
        if (BIAS_TYPE) read.bias = read_score_words(args, ATTN_BIAS, BIAS_RUN, bytes_of(BIAS_TYPE), rows, tile, clear);
    }
    return read;
}

DEVICE void apply_mask_and_bias(frag_sum *s, const mask_and_bias &read) {
    UNROLL
    for (int i = 0; i < SUM_ROWS * SUM_COLS * SCORE_FRAGS; i++) {
        int r = i % SUM_ROWS, c = i / SUM_ROWS;
        int in_mask = read_in_pairs(MASK_RUN) ? c % 2 : 0, in_bias = read_in_pairs(BIAS_RUN) ? c % 2 : 0;
        float &z = s[c / SUM_COLS].v[sum_index(r, c % SUM_COLS)];
        float bias = BIAS_TYPE ? unpack_number(read.bias.at[r] + c - in_bias, in_bias, BIAS_TYPE) : 0;
        bool shown = (!MASKED || read.mask.at[r][c - in_mask] & 0xff << 8 * in_mask) && bias != -INFINITE;
        z = !shown ? -INFINITE : BIAS_TYPE ? z + bias : z;
    }
}

DEVICE void hide_scores(frag_sum *s, const own_rows &rows, place tile) {
    UNROLL
    for (int r = 0; r < SUM_ROWS; r++) {
        u32 in_sight = columns_in_sight(rows, r, tile);
        UNROLL
        for (int c = 0; c < SUM_COLS * SCORE_FRAGS; c++) {
            float &z = s[c / SUM_COLS].v[sum_index(r, c % SUM_COLS)];
            z = in_sight & 1u << c ? z : -INFINITE;
        }
    }
}

/* `tile` is the place of the wave's first column. With a softcap, `slopes` gets its derivatives unless it is null.
 * Unless there is a mask or a bias, or the pass is FUSED, an own row past the length may keep its scores: its results
 * are replaced. */
DEVICE void make_scores(const attention_args &args, frag_sum *s, frag_sum *slopes, float gain, const own_rows &rows,
                        place tile, const mask_and_bias &read) {
    if (!PLAIN) apply_gain(args, s, slopes, gain);
    if (MASKED || BIAS_TYPE) apply_mask_and_bias(s, read);
    if (!is_clear(rows, tile)) hide_scores(s, rows, tile);
}

/* e^(z - base) of a score. */
DEVICE float weight_of(float score, float gain, float base) {
    return PLAIN ? fast_exp2(fmaf(score, gain, -base)) : fast_exp(score - base);
}

/* ---- Dropout ---- */

DEVICE dropout_rule dropout_of(const attention_args &args) {
    if (!DROPS) return dropout_rule{0, 0, 0, 1};
    const u64 *seed = (const u64 *)args.data[ATTN_SEED], *offset = (const u64 *)args.data[ATTN_OFFSET];
    const float *chance = (const float *)args.data[ATTN_DROPOUT];
    return dropout_rule_of(chance ? *chance : args.dropout, seed ? *seed : 0, offset ? *offset : 0);
}

/* Bit i is set if element i of fragment n is kept. A fragment spans 32 blocks of draws, one for each lane to make. */
DEVICE u32 kept_in(const attention_args &args, dropout_rule rule, const work &w, const own_rows &rows, place tile,
                   int n) {
    int down = lane_id() % 16, first_key = OWN_KEYS ? w.first + rows.first : tile.row + 16 * n;
    place query =
        OWN_KEYS ? place{w.batch, tile.head, tile.row + 16 * n + down} : own_place(args, w, rows.first + down);
    u64 row = ((u64)query.batch * args.heads + query.head) * args.rule.queries + query.row;
    u64 block = row * CEIL_DIV(args.rule.keys, DROPOUT_BLOCK) + first_key / DROPOUT_BLOCK + lane_id() / 16 % 2;
    u32 drawn = dropout_kept(rule, block), kept = 0;
    UNROLL
    for (int i = 0; i < SUM_SIZE; i++) {
        int q = OWN_KEYS ? sum_col(i) : sum_row(i), k = OWN_KEYS ? sum_row(i) : sum_col(i);
        kept |= (wave_read(drawn, q + k / DROPOUT_BLOCK * 16) >> k % DROPOUT_BLOCK & 1) << i;
    }
    return kept;
}
