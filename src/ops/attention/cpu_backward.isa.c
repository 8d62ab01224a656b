/* Attention's backward pass on a CPU.
 * Tile:  as in the forward pass, a task holds a block of rows (q, d_o and dq) and meets the keys a tile at a time.
 * Flow:  for each panel: p and ds from two products, then dq, dk and dv from three more. A tile's dk and dv are added
 *        to sums in f32, in the order of the blocks, and the last block that sees a key writes its result.
 * Why:   five products are the least there can be, and a fixed order gives the same bits with any number of threads.
 *        Where there is no room for the sums, and for dbias, a task owns the result and computes p and ds again. */
#include "ops/attention/cpu_tiles.h"

#include "blocks/cpu/box.h"
#include <omp.h>
#include <sched.h>

static float gain_of(const worker *w, int scale, int descale) {
    return attention_factor(w->c, scale) * attention_factor(w->c, descale);
}

/* ---- A block meets a tile ---- */

static float statistic(const worker *w, const block *b, const block_row *r, int index) {
    return ((const float *)w->c->data[index])[attention_offset(w->p, index, b->batch, r->head, r->query)];
}

static void load_rows(const worker *w, const block *b) {
    const call *c = w->c;
    float *o = w->buffer[ROWS_DQ], *d_o = w->buffer[ROWS_O];
    FN(block_load)(w, b, ATTN_O, o, w->value_pitch, attention_factor(c, ATTN_DESCALE_O));
    FN(block_load)(w, b, ATTN_DO, d_o, w->value_pitch, attention_factor(c, ATTN_DESCALE_DO));
    for (block_row *r = rows_of(w); r < rows_of(w) + b->valid; r++, o += w->value_pitch, d_o += w->value_pitch) {
        vec sum = vec_zero();
        for (i64 d = 0; d < w->p->value_size; d += LANES) sum = vec_fma(vec_load(o + d), vec_load(d_o + d), sum);
        r->delta = vec_sum(sum);
        r->max = statistic(w, b, r, c->data[ATTN_LSE] ? ATTN_LSE : ATTN_ROW_MAX);
        r->factor = c->data[ATTN_LSE] ? 1 : statistic(w, b, r, ATTN_ROW_FACTOR);
        if (r->max == -INFINITY) r->max = INFINITY, r->factor = 0;
    }
    float scale = (float)(w->p->scale * attention_factor(c, ATTN_DESCALE_Q));
    if (w->words) w->words->load_rows(w, b);
    else FN(block_load)(w, b, ATTN_Q, w->buffer[ROWS_Q], w->head_pitch, scale);
}

static void load_tile(const worker *w, const tile *t, int purposes) {
    if (w->words) {
        w->words->load_tile(w, t, purposes);
    } else {
        if (purposes & FOR_DQ) FN(tile_load)(w, t, ATTN_K, w->buffer[TILE_K], w->head_pitch, false);
        FN(tile_load)(w, t, ATTN_K, w->buffer[TILE_K_T], w->key_pitch, true);
        FN(tile_load)(w, t, ATTN_V, w->buffer[TILE_V_T], w->key_pitch, true);
    }
    if (!(purposes & FOR_DK_DV)) return;
    clear(w->buffer[TILE_DK], t->count * w->head_pitch);
    clear(w->buffer[TILE_DV], t->count * w->value_pitch);
}

/* Turns z into v's weights, and d_o.v into the gradient of z. `gains` are dropout's, or NULL. */
INLINE void differentiate_row(block_row r, i64 columns, float *z, float *dp, const float *gains) {
    for (i64 j = 0; j < columns; j += LANES) {
        vec p = vec_exp_weight(vec_min(vec_splat(88.8f), vec_load(z + j) - r.max)) * r.factor;
        vec weight = gains ? p * vec_load(gains + j) : p;
        vec_store(z + j, weight);
        vec_store(dp + j, p * ((gains ? vec_load(dp + j) * vec_load(gains + j) : vec_load(dp + j)) - r.delta));
    }
}

static void add_to_dbias(const worker *w, const panel *n, i64 row, const float *dz) {
    bool own_row = attention_tensor(w->p, ATTN_DBIAS)->shape[2] > 1;
    double *sums = (double *)w->buffer[DBIAS_SUMS] + (own_row ? row : 0) * w->tiling.keys + n->column;
#pragma omp simd
    for (i64 j = 0; j < n->columns; j++) sums[j] += dz[j];
}

void FN(panel_differentiate)(worker *w, const block *b, const panel *n, int purposes) {
    float *z = w->buffer[PANEL_P], *ds = w->buffer[PANEL_DS], gains[MOST_TILE_KEYS], slopes[MOST_TILE_KEYS];
    for (i64 row = n->row; row < n->row + n->rows; row++, z += w->key_pitch, ds += w->key_pitch) {
        const block_row *r = &rows_of(w)[row];
        scores_finish(w, b, r, n, z, slopes);
        if (w->dropout.gain == 1) {
            differentiate_row(*r, n->columns, z, ds, NULL);
        } else {
            FN(dropout_gains)(w, b, r, n, gains);
            differentiate_row(*r, n->columns, z, ds, gains);
        }
        if (purposes & FOR_DBIAS) add_to_dbias(w, n, row, ds);
        for (i64 j = 0; w->p->softcap != 0 && j < n->columns; j += LANES)
            vec_store(ds + j, vec_load(ds + j) * vec_load(slopes + j));
        if (w->c->data[ATTN_AMAX_DS]) FN(note_amax)(w, ATTN_AMAX_DS, ds, n->columns, (float)w->p->scale);
    }
}

/* keys += the panel's weights, transposed, times its rows. */
static void panel_sum_rows(const worker *w, const panel *n, int keys, int weights, int rows, i64 pitch, i64 width) {
    product m = {.rows = n->columns,
                 .columns = whole_vectors(width),
                 .depth = n->rows,
                 .a = w->buffer[weights],
                 .b = w->buffer[rows] + n->row * pitch,
                 .c = w->buffer[keys] + n->column * pitch,
                 .a_row = 1,
                 .c_row = pitch,
                 .a_term = w->key_pitch,
                 .b_term = pitch,
                 .accumulate = true,
                 .ahead = w->ahead};
    FN(product_run)(&m);
}

static void meet(worker *w, const block *b, const tile *t, int purposes) {
    const attention_problem *p = w->p;
    if (w->words) w->words->meet_backward(w, b, t, purposes);
    for (i64 row = 0; !w->words && row < b->valid; row += w->tiling.panel) {
        panel n = panel_at(w, b, t, row);
        if (!n.columns) continue;
        panel_dots(w, &n, PANEL_P, ROWS_Q, w->head_pitch, TILE_K_T, p->head_size);
        panel_dots(w, &n, PANEL_DS, ROWS_O, w->value_pitch, TILE_V_T, p->value_size);
        FN(panel_differentiate)(w, b, &n, purposes);
        if (purposes & FOR_DQ) panel_sum_keys(w, &n, ROWS_DQ, PANEL_DS, TILE_K, w->head_pitch, p->head_size);
        if (!(purposes & FOR_DK_DV)) continue;
        panel_sum_rows(w, &n, TILE_DK, PANEL_DS, ROWS_Q, w->head_pitch, p->head_size);
        panel_sum_rows(w, &n, TILE_DV, PANEL_P, ROWS_O, w->value_pitch, p->value_size);
    }
}

/* ---- The sums of dk and dv ---- */

static void store_tile(worker *w, const tile *t) {
    FN(tile_store)(w, t, ATTN_DK, w->buffer[TILE_DK], w->head_pitch, gain_of(w, ATTN_SCALE_DS, ATTN_DESCALE_DS));
    FN(tile_store)(w, t, ATTN_DV, w->buffer[TILE_DV], w->value_pitch, gain_of(w, ATTN_SCALE_S, ATTN_DESCALE_S));
}

static void store_zeros(worker *w, const block *b, i32 first, i32 end) {
    for (i32 key = first; key < end; key += w->tiling.keys) {
        tile t = tile_at(w, b, key, end);
        clear(w->buffer[TILE_DK], t.count * w->head_pitch);
        clear(w->buffer[TILE_DV], t.count * w->value_pitch);
        store_tile(w, &t);
    }
}

/* Adds the sums of a tile's keys from `first` to `end` to its buffers, or else stores them from there. Results in f32
 * hold their own sums. */
static void move_sums(const worker *w, const tile *t, i64 first, i64 end, bool add) {
    const attention_problem *p = w->p;
    for (int index = ATTN_DK; first < end && index <= ATTN_DV; index++) {
        const kiln_tensor *result = attention_tensor(p, index);
        i64 pitch = index == ATTN_DK ? w->head_pitch : w->value_pitch, key = t->start + first;
        float *buffer = w->buffer[index == ATTN_DK ? TILE_DK : TILE_DV] + first * pitch, *sums = w->c->data[index];
        box rows = {KILN_F32,
                    2,
                    attention_offset(p, index, t->batch, t->kv_head, key),
                    {{end - first, pitch, result->stride[2]}, {result->shape[3], 1, result->stride[3]}}};
        if (result->type != KILN_F32) {
            i64 both = p->head_size + p->value_size;
            sums = w->shared + (index == ATTN_DK ? 0 : p->head_size);
            rows.offset = ((t->batch * p->kv_heads + t->kv_head) * p->rule.keys + key) * both;
            rows.axis[0].tensor = both, rows.axis[1].tensor = 1;
        }
        if (add) FN(box_add)(buffer, sums, &rows, 1);
        else FN(box_store)(buffer, sums, &rows);
    }
}

/* When the blocks of a group are separate tasks, each thread marks the task and the key that it has reached. Tasks are
 * taken in order, so once every mark is past a key of some task, that task and all before it are done with the key. */
typedef struct {
    i64 task, before; /* its own and that of the group's previous block; both are 0 if one task has all the blocks */
} turn;

static i64 mark_of(i64 task, i32 key) { return task * NO_LIMIT + key; }

static void mark(const worker *w, i64 reached) {
    atomic_store_explicit(&w->markers[omp_get_thread_num()].reached, reached, memory_order_release);
}

static void wait_for(const worker *w, i64 reached) {
    for (int thread = 0; thread < omp_get_num_threads(); thread++)
        while (atomic_load_explicit(&w->markers[thread].reached, memory_order_acquire) < reached) sched_yield();
}

/* ---- The sweep by rows ---- */

static void sweep_block(worker *w, i64 group, i64 index, turn order) {
    block b = group_block_open(w, group, index);
    key_range seen = block_keys(w, &b);
    int purposes = w->tiling.two_sweeps ? FOR_DQ : FOR_DQ | FOR_DK_DV;
    i64 after = b.start + b.valid;
    bool last = after == b.heads * b.sequence.queries && (b.valid || !index);
    /* Earlier blocks have seen the keys below `begun`, and later ones will see those from `unfinished` on. */
    i32 begun = index ? end_key(b.sequence, (i32)((b.start - 1) / b.heads)) : 0;
    i32 unfinished = last ? seen.end : first_key(b.sequence, (i32)(after / b.heads));
    load_rows(w, &b);
    clear(w->buffer[ROWS_DQ], b.valid * w->head_pitch);
    for (i32 key = seen.first; key < seen.end; key += w->tiling.keys) {
        tile t = tile_at(w, &b, key, seen.end), finished = t;
        load_tile(w, &t, purposes);
        FN(look_past)(w, &b, &t, seen.end, ATTN_DQ);
        for (int result = ATTN_DK; purposes & FOR_DK_DV && result <= ATTN_DV; result++) FN(look_at_tile)(w, &t, result);
        pace_tile(w, &b, purposes & FOR_DK_DV ? 5 : 3);
        meet(w, &b, &t, purposes);
        if (!(purposes & FOR_DK_DV)) continue;
        if (order.task && key < begun) wait_for(w, mark_of(order.before, key + t.count));
        finished.count = clamp_index(unfinished - key, t.count);
        move_sums(w, &t, 0, clamp_index(begun - key, t.count), true);
        move_sums(w, &t, finished.count, t.count, false);
        store_tile(w, &finished);
        if (order.task) mark(w, mark_of(order.task, key + t.count));
    }
    float gain = (float)w->p->scale * gain_of(w, ATTN_SCALE_DS, ATTN_DESCALE_DS);
    FN(block_store)(w, &b, ATTN_DQ, w->buffer[ROWS_DQ], w->head_pitch, gain);
    if (purposes & FOR_DK_DV && !index) store_zeros(w, &b, 0, seen.first);
    if (purposes & FOR_DK_DV && last) store_zeros(w, &b, seen.end, w->p->rule.keys);
}

static void sweep_by_rows(worker *w) {
    i64 groups = w->p->batch * w->p->kv_heads, blocks = group_blocks(w->p, w->tiling.rows);
    i64 threads = omp_get_num_threads();
    if (groups % threads == 0 || groups >= 8 * threads || blocks == 1) { /* then no thread ever waits for another */
        task_cursor cursor = tasks_join(w->queue);
        for (i64 group; (group = tasks_next(&cursor)) >= 0;)
            for (i64 index = 0; index < blocks; index++) sweep_block(w, group, index, (turn){0});
        return;
    }
#pragma omp for schedule(monotonic : dynamic) nowait
    for (i64 task = 1; task <= groups * blocks; task++) {
        mark(w, mark_of(task, 0));
        sweep_block(w, (task - 1) % groups, (task - 1) / groups, (turn){task, task - groups});
    }
    mark(w, INT64_MAX);
}

/* ---- Sweeps that own their results ---- */

/* Adds what a tile's keys get from the queries between `first` and `end` of some heads. */
static void meet_queries(worker *w, const tile *t, i64 first_head, i64 heads, i64 first, i64 end, int purposes) {
    for (i64 row = first * heads; row < end * heads; row += w->tiling.rows) {
        block b = FN(block_open)(w, t->batch, first_head, heads, row, min_of(w->tiling.rows, end * heads - row));
        key_range seen = block_keys(w, &b);
        if (seen.first >= t->start + t->count || seen.end <= t->start) continue;
        load_rows(w, &b);
        meet(w, &b, t, purposes);
    }
}

static tile valid_part(const worker *w, tile t) {
    t.count = clamp_index(attention_sequence(w->p, w->c, t.batch).keys - t.start, t.count);
    return t;
}

static void sweep_by_keys(worker *w) {
    const attention_problem *p = w->p;
    i64 tiles = ceil_div(p->rule.keys, w->tiling.keys);
#pragma omp for schedule(dynamic) nowait
    for (i64 task = 0; task < p->batch * p->kv_heads * tiles; task++) {
        i32 key = (i32)(task % tiles) * w->tiling.keys, count = (i32)min_of(w->tiling.keys, p->rule.keys - key);
        tile whole = {task / tiles / p->kv_heads, task / tiles % p->kv_heads, key, count}, t = valid_part(w, whole);
        sequence s = attention_sequence(p, w->c, t.batch);
        clear(w->buffer[TILE_DK], count * w->head_pitch);
        clear(w->buffer[TILE_DV], count * w->value_pitch);
        if (t.count) {
            load_tile(w, &t, 0);
            meet_queries(w, &t, t.kv_head * p->group, p->group, first_query(s, key), end_query(s, key + t.count - 1),
                         FOR_DK_DV);
        }
        store_tile(w, &whole);
    }
}

/* A part of dbias stands for the same part of the scores, and for the whole of each axis along which it is repeated. */
static void sum_dbias(worker *w, const box_block *part) {
    const attention_problem *p = w->p;
    const i64 *shape = attention_tensor(p, ATTN_DBIAS)->shape, *first = part->start;
    i64 end[4] = {p->batch, p->heads, p->rule.queries, p->rule.keys};
    for (int axis = 0; axis < 4; axis++)
        if (shape[axis] > 1) end[axis] = first[axis] + part->size[axis];
    for (i64 batch = first[0]; batch < end[0]; batch++)
        for (i64 head = first[1]; head < end[1]; head++)
            for (i64 key = first[3]; key < end[3]; key += w->tiling.keys) {
                tile t = valid_part(w, (tile){batch, head / p->group, (i32)key, w->tiling.keys});
                if (!t.count) break;
                load_tile(w, &t, FOR_DBIAS);
                meet_queries(w, &t, head, 1, first[2], end[2], FOR_DBIAS);
            }
}

static void sweep_for_dbias(worker *w) {
    const kiln_tensor *t = attention_tensor(w->p, ATTN_DBIAS);
    const i64 whole[BOX_AXES] = {t->shape[0], t->shape[1], t->shape[2], t->shape[3], 1, 1}, keys = w->tiling.keys;
    const i64 most[BOX_AXES] = {1, 1, w->tiling.rows, keys, 1, 1};
#pragma omp for schedule(dynamic) nowait
    for (i64 task = 0; task < box_block_count(whole, most); task++) {
        box_block part = box_block_at(whole, most, task);
        double *sums = (double *)w->buffer[DBIAS_SUMS];
        memset(sums, 0, (size_t)(part.size[2] * keys) * sizeof *sums);
        sum_dbias(w, &part);
        for (i64 i = 0; i < part.size[2]; i++, sums += keys) {
            for (i64 j = 1; t->shape[3] == 1 && j < keys; j++) sums[0] += sums[j];
            i64 offset = attention_offset(w->p, ATTN_DBIAS, part.start[0], part.start[1], part.start[2] + i);
            for (i64 j = 0; j < part.size[3]; j++)
                scalar_store_as(t->type, w->c->data[ATTN_DBIAS], offset + (part.start[3] + j) * t->stride[3],
                                (float)sums[j]);
        }
    }
}

static void sweep_for_dsinks(worker *w) {
    const attention_problem *p = w->p;
    const kiln_tensor *sinks = attention_tensor(p, ATTN_SINKS), *dsinks = attention_tensor(p, ATTN_DSINKS);
#pragma omp for schedule(dynamic) nowait
    for (i64 head = 0; head < p->heads; head++) {
        double sunk = number_load(sinks->type, w->c->data[ATTN_SINKS], head * sinks->stride[0]), sum = 0;
        for (i64 batch = 0; batch < p->batch; batch++)
            for (i64 query = 0; query < p->rule.queries; query += w->tiling.rows) {
                block b = FN(block_open)(w, batch, head, 1, query, w->tiling.rows);
                load_rows(w, &b);
                for (const block_row *r = rows_of(w); r < rows_of(w) + b.valid; r++)
                    sum -= exp(sunk - r->max) * r->factor * r->delta;
            }
        number_store(dsinks->type, w->c->data[ATTN_DSINKS], head * dsinks->stride[0], sum);
    }
}

void FN(attention_backward)(worker *w) {
    if (w->words) w->words->begin(w);
    sweep_by_rows(w);
    if (w->tiling.two_sweeps) sweep_by_keys(w);
    if (w->c->data[ATTN_DBIAS]) sweep_for_dbias(w);
    if (w->c->data[ATTN_DSINKS]) sweep_for_dsinks(w);
}
