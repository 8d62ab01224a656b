/* Attention's forward pass, and GQA, on a CPU.
 * Tile:  a task holds q and o for a block of rows, sized for the level-2 cache, and meets the keys a tile at a time.
 * Flow:  copy the tile, with k transposed. For each panel of rows: scores, the online softmax, then o += p v.
 * Why:   keys lie along the lanes, as they do in a bias, a mask and dropout's draws. A row's sum stays spread over the
 *        lanes, and its maximum is looked for only when it has risen, so the lanes seldom have to meet. */
#include "ops/attention/cpu_tiles.h"

/* ---- The online softmax ---- */

/* Unless the caller asks for the maximum, a score may pass it by this much. It then hardly ever has to be raised. */
static const float SLACK = 4;

static void raise_max(const worker *w, i64 row, float max) {
    block_row *r = &rows_of(w)[row];
    if (r->max != -INFINITY) {
        float fade = vec_exp_weight(vec_splat((r->max - max) * w->score_gain))[0];
        scale_row(w->buffer[ROWS_O] + row * w->value_pitch, w->p->value_size, fade);
        scale_row(w->buffer[ROWS_SUMS] + row * LANES, LANES, fade);
    }
    r->max = max;
}

void FN(panel_maxima)(const worker *w, const block *b, const panel *n) {
    block_row *rows = rows_of(w) + n->row;
    const i64 columns = n->columns, pitch = w->key_pitch;
    bool exact = w->c->data[ATTN_ROW_MAX] || w->c->data[ATTN_ROW_FACTOR] || w->p->scaled;
    float *z = w->buffer[PANEL_P], slack = exact ? 0 : SLACK / w->score_gain;
    for (i64 i = 0; i < n->rows; i++, z += pitch) {
        scores_finish(w, b, &rows[i], n, z, NULL);
        vec old = vec_splat(rows[i].max), max = old, other = old;
        i64 j = 0;
        for (; j + LANES < columns; j += 2 * LANES)
            max = vec_max(vec_load(z + j), max), other = vec_max(vec_load(z + j + LANES), other);
        max = vec_max(max, j < columns ? vec_max(vec_load(z + j), other) : other);
        if (vec_any(vec_less(old + slack, max))) raise_max(w, n->row + i, vec_largest(max));
    }
}

/* With a loop for each step, one row need not wait for the one before. */
void FN(panel_weigh)(const worker *w, const block *b, const panel *n) {
    const block_row *rows = rows_of(w) + n->row;
    const i64 columns = n->columns, pitch = w->key_pitch;
    FN(panel_maxima)(w, b, n);
    float *z = w->buffer[PANEL_P], *sums = w->buffer[ROWS_SUMS] + n->row * LANES;
    for (i64 i = 0; i < n->rows; i++, z += pitch, sums += LANES) {
        vec shift = vec_splat(shift_of(rows[i].max)), sum = vec_zero();
        for (i64 j = 0; j < columns; j += LANES) {
            vec weight = vec_exp_weight(vec_load(z + j) - shift);
            vec_store(z + j, weight);
            sum += weight;
        }
        vec_store(sums, vec_load(sums) + sum);
    }
    z = w->buffer[PANEL_P];
    for (i64 i = 0; w->dropout.gain != 1 && i < n->rows; i++, z += pitch) {
        float gains[MOST_TILE_KEYS];
        FN(dropout_gains)(w, b, &rows[i], n, gains);
        for (i64 j = 0; j < columns; j += LANES) vec_store(z + j, vec_load(z + j) * vec_load(gains + j));
    }
}

static void meet_tile(const worker *w, const block *b, const tile *t, i32 end) {
    FN(tile_load)(w, t, ATTN_K, w->buffer[TILE_K_T], w->key_pitch, true);
    FN(tile_load)(w, t, ATTN_V, w->buffer[TILE_V], w->value_pitch, false);
    FN(look_past)(w, b, t, end, ATTN_O);
    pace_tile(w, b, 2);
    for (i64 row = 0; row < b->valid; row += w->tiling.panel) {
        panel n = panel_at(w, b, t, row);
        if (!n.columns) continue;
        panel_dots(w, &n, PANEL_P, ROWS_Q, w->head_pitch, TILE_K_T, w->p->head_size);
        FN(panel_weigh)(w, b, &n);
        panel_sum_keys(w, &n, ROWS_O, PANEL_P, TILE_V, w->value_pitch, w->p->value_size);
    }
}

static void meet_tile_in_words(const worker *w, const block *b, const tile *t, i32 end) {
    w->words->load_tile(w, t, 0);
    FN(look_past)(w, b, t, end, ATTN_O);
    pace_tile(w, b, 2);
    w->words->meet_forward(w, b, t);
}

static void meet_thin_tile(const worker *w, const block *b, const tile *t, i32 end) {
    tile next = tile_at(w, b, t->start + t->count, end);
    FN(thin_scores)(w, b, t);
    FN(panel_weigh)(w, b, &(panel){.rows = b->valid, .columns = t->count, .key = t->start});
    FN(thin_values)(w, b, t, &next);
}

static void load_queries(const worker *w, const block *b) {
    float *q = w->buffer[ROWS_Q], scale = (float)(w->p->scale * attention_factor(w->c, ATTN_DESCALE_Q));
    FN(block_load)(w, b, ATTN_Q, q, w->head_pitch, w->p->rotary_pairs ? 1 : scale);
    clear(q + b->valid * w->head_pitch, (round_up(b->valid, THIN_ROWS) - b->valid) * w->head_pitch);
    FN(block_rotate)(w, b, q, w->head_pitch);
    for (i64 i = 0; w->p->rotary_pairs && i < b->valid; i++) scale_row(q + i * w->head_pitch, w->p->head_size, scale);
}

static void load_queries_in_words(const worker *w, const block *b) {
    if (w->p->rotary_pairs) FN(block_load)(w, b, ATTN_Q, w->buffer[ROWS_Q], w->head_pitch, 1);
    FN(block_rotate)(w, b, w->buffer[ROWS_Q], w->head_pitch);
    w->words->load_rows(w, b);
}

/* Leaves each row's o, max and sum over one split of the block's keys. */
static void attend(const worker *w, const block *b, i64 split) {
    key_range all = block_keys(w, b);
    i64 share = round_up(ceil_div(all.end - all.first, w->tiling.splits), 16);
    i32 first = (i32)(all.first + split * share), end = (i32)min_of(first + share, all.end);
    if (w->words) load_queries_in_words(w, b);
    else load_queries(w, b);
    clear(w->buffer[ROWS_O], round_up(b->valid, THIN_ROWS) * w->value_pitch);
    clear(w->buffer[ROWS_SUMS], b->valid * LANES);
    for (i32 key = first; key < end; key += w->tiling.keys) {
        tile t = tile_at(w, b, key, end);
        if (w->tiling.thin) meet_thin_tile(w, b, &t, end);
        else if (w->words) meet_tile_in_words(w, b, &t, end);
        else meet_tile(w, b, &t, end);
    }
    for (i64 i = 0; i < b->valid; i++) {
        rows_of(w)[i].max *= w->score_gain;
        rows_of(w)[i].factor = vec_sum(vec_load(w->buffer[ROWS_SUMS] + i * LANES));
    }
}

/* ---- Results ---- */

static void put_statistic(const worker *w, const block *b, const block_row *r, int index, float value) {
    float *statistic = w->c->data[index];
    if (statistic) statistic[attention_offset(w->p, index, b->batch, r->head, r->query)] = value;
}

static void finish_row(worker *w, const block *b, i64 row) {
    const block_row *r = &rows_of(w)[row];
    const call *c = w->c;
    float max = r->max, sum = r->factor, fade = 1;
    if (c->data[ATTN_SINKS] && row < b->valid) {
        const kiln_tensor *sinks = attention_tensor(w->p, ATTN_SINKS);
        float sunk = scalar_load_as(sinks->type, c->data[ATTN_SINKS], r->head * sinks->stride[0]);
        max = fmaxf(max, sunk);
        fade = expf(r->max - shift_of(max));
        sum = sum * fade + expf(sunk - shift_of(max));
    }
    float factor = sum == 0 ? 0 : 1 / sum, *o = w->buffer[ROWS_O] + row * w->value_pitch;
    if (r->factor == 0) clear(o, w->value_pitch); /* a hidden key's v may have been NaN */
    else scale_row(o, w->p->value_size, fade * factor);
    if (c->data[ATTN_AMAX_S] && r->factor != 0) FN(note_amax)(w, ATTN_AMAX_S, &factor, 1, fade);
    if (c->data[ATTN_LSE]) put_statistic(w, b, r, ATTN_LSE, max + logf(sum));
    put_statistic(w, b, r, ATTN_ROW_MAX, max);
    put_statistic(w, b, r, ATTN_ROW_FACTOR, factor);
}

static void finish(worker *w, const block *b) {
    for (i64 row = 0; row < b->count; row++) finish_row(w, b, row);
    float gain = attention_factor(w->c, ATTN_SCALE_S) * attention_factor(w->c, ATTN_DESCALE_S);
    FN(block_store)(w, b, ATTN_O, w->buffer[ROWS_O], w->value_pitch, gain);
}

static float *partial_row(const worker *w, i64 group, const block *b, i64 row, i64 split) {
    return w->shared + ((group * w->tiling.splits + split) * group_rows(w->p) + b->start + row) * partial_floats(w->p);
}

static void keep_split(const worker *w, i64 group, const block *b, i64 split) {
    i64 size = w->p->value_size;
    for (i64 row = 0; row < b->valid; row++) {
        float *partial = partial_row(w, group, b, row, split);
        memcpy(partial, w->buffer[ROWS_O] + row * w->value_pitch, (size_t)size * sizeof(float));
        partial[size] = rows_of(w)[row].max;
        partial[size + 1] = rows_of(w)[row].factor;
    }
}

static void join_splits(const worker *w, i64 group, const block *b) {
    i64 size = w->p->value_size;
    clear(w->buffer[ROWS_O], b->valid * w->value_pitch);
    for (i64 row = 0; row < b->valid; row++) {
        block_row *r = &rows_of(w)[row];
        float *o = w->buffer[ROWS_O] + row * w->value_pitch;
        for (i64 i = 0; i < w->tiling.splits; i++) r->max = fmaxf(r->max, partial_row(w, group, b, row, i)[size]);
        for (i64 i = 0; i < w->tiling.splits; i++) {
            const float *partial = partial_row(w, group, b, row, i);
            vec fade = vec_exp_weight(vec_splat(partial[size] - shift_of(r->max)));
            r->factor += fade[0] * partial[size + 1];
            for (i64 d = 0; d < size; d += LANES)
                vec_store(o + d, vec_fma(fade, vec_load_n(partial + d, size - d), vec_load(o + d)));
        }
    }
}

/* ---- GQA's new tokens ---- */

static void append_to_caches(worker *w) {
    const attention_problem *p = w->p;
    i64 chunks = ceil_div(p->rule.queries, w->tiling.rows);
#pragma omp for schedule(static)
    for (i64 task = 0; task < p->batch * p->kv_heads * chunks; task++) {
        i64 group = task / chunks, start = task % chunks * w->tiling.rows;
        block b = FN(block_open)(w, group / p->kv_heads, group % p->kv_heads, 1, start, w->tiling.rows);
        tile t = {b.batch, b.first_head, b.sequence.past + (i32)start, (i32)b.valid};
        float *rows = w->buffer[ROWS_Q];
        FN(block_load)(w, &b, ATTN_NEW_K, rows, w->head_pitch, 1);
        FN(block_rotate)(w, &b, rows, w->head_pitch);
        FN(tile_store)(w, &t, ATTN_K, rows, w->head_pitch, 1);
        FN(block_load)(w, &b, ATTN_NEW_V, rows, w->head_pitch, 1);
        FN(tile_store)(w, &t, ATTN_V, rows, w->head_pitch, 1);
    }
}

void FN(attention_forward)(worker *w) {
    const attention_problem *p = w->p;
    i64 groups = p->batch * p->kv_heads, blocks = group_blocks(p, w->tiling.rows), splits = w->tiling.splits;
    if (w->words) w->words->begin(w);
    if (p->rule.generating) append_to_caches(w);
    task_cursor cursor = tasks_join(w->queue);
    for (i64 task; (task = tasks_next(&cursor)) >= 0;) {
        /* Under a causal mask the last block is the longest, so it goes first. */
        i64 group = task / splits / blocks;
        block b = group_block_open(w, group, blocks - 1 - task / splits % blocks);
        attend(w, &b, task % splits);
        if (splits > 1) keep_split(w, group, &b, task % splits);
        else finish(w, &b);
    }
    if (splits == 1) return;
#pragma omp barrier
#pragma omp for schedule(static) nowait
    for (i64 task = 0; task < groups * blocks; task++) {
        block b = group_block_open(w, task / blocks, task % blocks);
        join_splits(w, task / blocks, &b);
        finish(w, &b);
    }
}
