/* What the two passes share on a CPU: blocks and tiles, their way into and out of a thread's buffers, and the scores
 * of one row. Buffers hold real values in f32, with the descales applied, and q has the softmax's scale too.
 * With a dot unit, what is multiplied is held in bf16 instead, as it is given. */
#pragma once

#include "blocks/cpu/product.h"
#include "blocks/cpu/strided.h"
#include "blocks/cpu/vecmath.h"
#include "ops/attention/cpu.h"

typedef struct {
    i64 batch, first_head;
    i64 heads;        /* that take turns along the rows: a group, or one */
    i64 start, count; /* among those rows */
    i64 valid;        /* the first so many are within the sequence's length */
    sequence sequence;
} block;

typedef struct {
    i64 batch, kv_head;
    i32 start, count;
} tile;

typedef struct {
    i32 first, end;
} key_range;

/* Part of a block and part of a tile, by their places in the buffers. `column` is a multiple of LANES. */
typedef struct {
    i64 row, rows, column, columns;
    i32 key; /* in its first column */
} panel;

INLINE i64 whole_vectors(i64 count) { return round_up(count, LANES); }
INLINE block_row *rows_of(const worker *w) { return (block_row *)w->buffer[ROWS_INFO]; }
INLINE void clear(float *buffer, i64 count) { memset(buffer, 0, (size_t)count * sizeof(float)); }

INLINE void scale_row(float *row, i64 count, float factor) {
    for (i64 i = 0; i < count; i += LANES) vec_store(row + i, vec_load(row + i) * factor);
}

/* Cuts off what lies past the tensor, and fills in rows_of(w) with each row's place and keys. */
block FN(block_open)(const worker *w, i64 batch, i64 first_head, i64 heads, i64 start, i64 count);

/* The `index`-th block of the `group`-th group. */
INLINE block group_block_open(const worker *w, i64 group, i64 index) {
    const attention_problem *p = w->p;
    return FN(block_open)(w, group / p->kv_heads, group % p->kv_heads * p->group, p->group, index * w->tiling.rows,
                          w->tiling.rows);
}

INLINE key_range block_keys(const worker *w, const block *b) {
    return b->valid ? (key_range){rows_of(w)[0].first, rows_of(w)[b->valid - 1].end} : (key_range){0, 0};
}

/* The tile from key `start` on that a block meets, cut off at `end`. */
INLINE tile tile_at(const worker *w, const block *b, i32 start, i32 end) {
    return (tile){b->batch, b->first_head / w->p->group, start, (i32)min_of(w->tiling.keys, end - start)};
}

/* The panel from `row` on, without the columns that all its rows are blind to. It may have none left. */
INLINE panel panel_at(const worker *w, const block *b, const tile *t, i64 row) {
    i64 rows = min_of(w->tiling.panel, b->valid - row);
    i64 first = max_of(rows_of(w)[row].first - t->start, 0), column = first / LANES * LANES;
    i64 end = min_of(rows_of(w)[row + rows - 1].end - t->start, t->count);
    return (panel){row, rows, column, end > first ? end - column : 0, t->start + (i32)column};
}

/* ---- Moving. A load pads each row of the buffer with zeros to whole vectors. A store spoils the buffer. ---- */

/* The valid rows, times `factor`. */
void FN(block_load)(const worker *w, const block *b, int index, float *to, i64 pitch, float factor);
/* All rows, times `gain`, which makes them real values, and times the operand's scale. Notes their amax. */
void FN(block_store)(worker *w, const block *b, int index, float *from, i64 pitch, float gain);
/* Of k or v. */
void FN(tile_load)(const worker *w, const tile *t, int index, float *to, i64 pitch, bool transposed);
void FN(tile_store)(worker *w, const tile *t, int index, float *from, i64 pitch, float gain);
/* Turns the valid rows by GQA's rotary tables, and rounds them to q's type. */
void FN(block_rotate)(const worker *w, const block *b, float *rows, i64 pitch);
void FN(note_amax)(worker *w, int index, const float *values, i64 count, float factor);

/* Starts the lookahead of a tile's products afresh: with the next tile, or after the last with the block's results. */
void FN(look_past)(const worker *w, const block *b, const tile *t, i32 end, int result);
void FN(look_at_tile)(const worker *w, const tile *t, int index);

/* Spreads the lookahead over a tile that takes so many products for each panel. */
INLINE void pace_tile(const worker *w, const block *b, i64 products) {
    lookahead_pace(w->ahead, 0, products * ceil_div(b->valid, w->tiling.panel));
}

/* How many keys from `key` on lie evenly in memory: those up to the end of its page, or of the tile. */
INLINE i64 keys_in_step(const worker *w, const tile *t, i64 key) {
    i64 page = w->p->page_size, left = t->start + t->count - key;
    return page ? min_of(left, page - key % page) : left;
}

/* ---- Products ---- */

/* out = rows times the transposed tile, over a panel. */
INLINE void panel_dots(const worker *w, const panel *n, int out, int rows, i64 pitch, int transposed, i64 depth) {
    product m = {.rows = n->rows,
                 .columns = whole_vectors(n->columns),
                 .depth = depth,
                 .a = w->buffer[rows] + n->row * pitch,
                 .b = w->buffer[transposed] + n->column,
                 .c = w->buffer[out],
                 .a_row = pitch,
                 .c_row = w->key_pitch,
                 .a_term = 1,
                 .b_term = w->key_pitch,
                 .ahead = w->ahead};
    FN(product_run)(&m);
}

/* rows += the panel's weights times the tile. */
INLINE void panel_sum_keys(const worker *w, const panel *n, int rows, int weights, int keys, i64 pitch, i64 width) {
    product m = {.rows = n->rows,
                 .columns = whole_vectors(width),
                 .depth = n->columns,
                 .a = w->buffer[weights],
                 .b = w->buffer[keys] + n->column * pitch,
                 .c = w->buffer[rows] + n->row * pitch,
                 .a_row = w->key_pitch,
                 .c_row = pitch,
                 .a_term = 1,
                 .b_term = pitch,
                 .accumulate = true,
                 .ahead = w->ahead};
    FN(product_run)(&m);
}

/* The forward pass's two products for a whole thin block and a whole tile. Each fetches what the other reads next. */
void FN(thin_scores)(const worker *w, const block *b, const tile *t);
void FN(thin_values)(const worker *w, const block *b, const tile *t, const tile *next);

/* ---- One row of a panel, in whole vectors ---- */

/* Applies the softcap, the bias and the mask. With a softcap, `slopes` may take its derivatives. */
void FN(scores_modify)(const worker *w, const block *b, const block_row *r, const panel *n, float *z, float *slopes);
/* Dropout's gain on each probability, which is 0 where it is dropped. */
void FN(dropout_gains)(const worker *w, const block *b, const block_row *r, const panel *n, float *gains);

/* Turns q.k into z, which is minus infinity for a hidden key and for the padding. */
INLINE void scores_finish(const worker *w, const block *b, const block_row *r, const panel *n, float *z,
                          float *slopes) {
    if (w->p->softcap != 0 || w->c->data[ATTN_BIAS] || w->c->data[ATTN_MASK]) FN(scores_modify)(w, b, r, n, z, slopes);
    i64 first = min_of(r->first - n->key, n->columns), end = max_of(min_of(r->end - n->key, n->columns), 0);
    vec hidden = vec_splat(-INFINITY);
    for (i64 j = 0; j < first; j += LANES) vec_store(z + j, vec_select(vec_first(first - j), hidden, vec_load(z + j)));
    for (i64 j = end / LANES * LANES; j < n->columns; j += LANES)
        vec_store(z + j, vec_select(vec_first(end - j), vec_load(z + j), hidden));
}

/* ---- The steps that differ with a dot unit ---- */

enum { FOR_DQ = 1, FOR_DK_DV = 2, FOR_DBIAS = 4 }; /* backward: what a meeting of a block and a tile adds to */

struct word_steps {
    void (*begin)(worker *w);
    /* Forward, a rotated q is taken from ROWS_Q. */
    void (*load_rows)(const worker *w, const block *b);
    void (*load_tile)(const worker *w, const tile *t, int purposes);
    void (*meet_forward)(const worker *w, const block *b, const tile *t);
    void (*meet_backward)(worker *w, const block *b, const tile *t, int purposes);
};

/* Forward: takes a panel from q.k to z, and raises the rows' maxima; and from q.k all the way to weights. */
void FN(panel_maxima)(const worker *w, const block *b, const panel *n);
void FN(panel_weigh)(const worker *w, const block *b, const panel *n);
/* Backward: turns a panel's q.k into weights, and its d_o.v into ds. */
void FN(panel_differentiate)(worker *w, const block *b, const panel *n, int purposes);

/* What to take from the scores before the exponential. */
INLINE float shift_of(float max) { return max == -INFINITY ? 0 : max; }
