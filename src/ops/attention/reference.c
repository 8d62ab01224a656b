/* Attention, its gradients and GQA as their formulas, in double, one row of an output at a time. */
#include "ops/attention/attention.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    const attention_problem *p;
    const call *c;
    sink *out;
    dropout_rule dropout;
    double amax[ATTN_OPERANDS];
} context;

typedef struct {
    i64 batch, head, row;
} place;

typedef struct {
    double at[MAX_HEAD_SIZE];
} vector;

static const kiln_tensor *tensor(const context *x, int index) { return attention_tensor(x->p, index); }
static bool has(const context *x, int index) { return tensor(x, index)->type; }
static double factor(const context *x, int index) { return attention_factor(x->c, index); }

static i64 offset_of(const context *x, int index, place at, i64 column) {
    return attention_offset(x->p, index, at.batch, at.head, at.row) + column * tensor(x, index)->stride[3];
}

static double load(const context *x, int index, place at, i64 column) {
    return number_load(tensor(x, index)->type, x->c->data[index], offset_of(x, index, at, column));
}

static void put(const context *x, int index, place at, i64 column, double value) {
    if (has(x, index)) x->out->put(x->out, index, offset_of(x, index, at, column), value);
}

static void note_amax(context *x, int index, double value) {
    if (!x->c->data[index]) return;
#pragma omp critical(attention_amax)
    if (isnan(value) || fabs(value) > x->amax[index]) x->amax[index] = fabs(value);
}

static void put_row(context *x, int index, place at, const vector *row, double gain, int scale, int amax) {
    for (i64 d = 0; d < tensor(x, index)->shape[3]; d++) {
        note_amax(x, amax, row->at[d] * gain);
        put(x, index, at, d, row->at[d] * gain * factor(x, scale));
    }
}

/* ---- Rows of q, k and v ---- */

static void load_row(const context *x, int index, i64 offset, vector *row) {
    const kiln_tensor *t = tensor(x, index);
    for (i64 d = 0; d < t->shape[3]; d++)
        row->at[d] = number_load(t->type, x->c->data[index], offset + d * t->stride[3]);
}

static double rounded(u32 type, double value) {
    double stored;
    number_store(type, &stored, 0, value);
    return number_load(type, &stored, 0);
}

/* NOLINTBEGIN(clang-analyzer-core.*): it cannot know that the checks gave these rows the head size */
/* A row that belongs to a query: of q, of d_o or o, or in GQA of the new k or v. */
static void token_row(const context *x, int index, place at, vector *row) {
    const attention_problem *p = x->p;
    load_row(x, index, offset_of(x, index, at, 0), row);
    for (i64 n = 0; index != ATTN_NEW_V && n < p->rotary_pairs; n++) {
        place angle = {attention_rotary_row(p, x->c, at.batch, at.row), n, 0};
        double cos = load(x, ATTN_COS, angle, 0), sin = load(x, ATTN_SIN, angle, 0);
        double *a = &row->at[p->interleaved ? 2 * n : n], *b = a + (p->interleaved ? 1 : p->rotary_pairs), old = *a;
        *a = rounded(p->type, old * cos - *b * sin);
        *b = rounded(p->type, *b * cos + old * sin);
    }
}

/* A row of k or v. In GQA it is the cache's as it will be, since the sink may not store anything. */
static void key_row(const context *x, int index, place at, vector *row) {
    i64 token = at.row - attention_sequence(x->p, x->c, at.batch).past;
    if (x->p->rule.generating && token >= 0)
        token_row(x, index == ATTN_K ? ATTN_NEW_K : ATTN_NEW_V, (place){at.batch, at.head, token}, row);
    else load_row(x, index, attention_key_offset(x->p, x->c, index, at.batch, at.head, at.row), row);
}

static double dot(const vector *a, const vector *b, i64 count) {
    double sum = 0;
    for (i64 d = 0; d < count; d++) sum += a->at[d] * b->at[d];
    return sum;
}

static void add_scaled(vector *sum, double weight, const vector *row, i64 count) {
    for (i64 d = 0; d < count; d++) sum->at[d] += weight * row->at[d];
}

/* NOLINTEND(clang-analyzer-core.*) */

/* ---- Scores ---- */

static bool sees(const context *x, place query, i64 key) {
    sequence s = attention_sequence(x->p, x->c, query.batch);
    i64 position = s.past + query.row;
    return query.row < s.queries && key < s.keys && key >= position - s.before && key <= position + s.after &&
           (!has(x, ATTN_MASK) || load(x, ATTN_MASK, query, key) != 0) &&
           (!has(x, ATTN_BIAS) || load(x, ATTN_BIAS, query, key) != -INFINITY);
}

/* z, and its slope against the real q.k. */
static double score(const context *x, place query, i64 key, const vector *q, const vector *k, double *slope) {
    const attention_problem *p = x->p;
    double z = p->scale * factor(x, ATTN_DESCALE_Q) * factor(x, ATTN_DESCALE_K) * dot(q, k, p->head_size);
    double bend = p->softcap != 0 ? tanh(z / p->softcap) : 0;
    *slope = p->scale * (1 - bend * bend);
    return (p->softcap != 0 ? p->softcap * bend : z) + (has(x, ATTN_BIAS) ? load(x, ATTN_BIAS, query, key) : 0);
}

static double dropout_gain(const context *x, place query, i64 key) {
    if (!x->p->drops) return 1;
    u64 block = attention_dropout_block(x->p, query.batch, query.head, query.row) + (u64)key / DROPOUT_BLOCK;
    double chance = x->c->data[ATTN_DROPOUT] ? factor(x, ATTN_DROPOUT) : x->p->dropout;
    return dropout_kept(x->dropout, block) >> key % DROPOUT_BLOCK & 1 ? 1 / (1 - chance) : 0;
}

static bool is_valid(const context *x, place query) {
    return query.row < attention_sequence(x->p, x->c, query.batch).queries;
}

static double sink_of(const context *x, place query) {
    return has(x, ATTN_SINKS) && is_valid(x, query) ? load(x, ATTN_SINKS, (place){query.head, 0, 0}, 0) : -INFINITY;
}

/* ---- Forward ---- */

static void forward_row(context *x, place query) {
    const attention_problem *p = x->p;
    vector q, k, v, o = {0};
    if (is_valid(x, query)) token_row(x, ATTN_Q, query, &q);
    double sunk = sink_of(x, query), top = -INFINITY, max = sunk, sum = 0, slope;
    for (int pass = 0; pass < 2; pass++) { /* the second pass knows the maximum */
        for (i64 j = 0; j < p->rule.keys; j++) {
            if (!sees(x, query, j)) continue;
            place key = {query.batch, query.head / p->group, j};
            key_row(x, ATTN_K, key, &k);
            double z = score(x, query, j, &q, &k, &slope);
            top = fmax(top, z), max = fmax(max, z);
            if (!pass || z == -INFINITY) continue;
            key_row(x, ATTN_V, key, &v);
            sum += exp(z - max);
            add_scaled(&o, exp(z - max) * dropout_gain(x, query, j), &v, p->value_size);
        }
    }
    if (sunk != -INFINITY) sum += exp(sunk - max);
    double share = sum == 0 ? 0 : 1 / sum;
    double gain = factor(x, ATTN_SCALE_S) * factor(x, ATTN_DESCALE_S) * factor(x, ATTN_DESCALE_V);
    put_row(x, ATTN_O, query, &o, share * gain, ATTN_SCALE_O, ATTN_AMAX_O);
    note_amax(x, ATTN_AMAX_S, sum == 0 ? 0 : exp(top - max) * share);
    put(x, ATTN_LSE, query, 0, max + log(sum));
    put(x, ATTN_ROW_MAX, query, 0, max);
    put(x, ATTN_ROW_FACTOR, query, 0, share);
}

/* Puts every row of a cache, the unchanged ones too, so that a stray write is found. */
static kiln_status update_cache(const context *x, int index) {
    const attention_problem *p = x->p;
    const kiln_tensor *t = tensor(x, index);
    kiln_tensor slots = KILN_DENSE(t->type, t->shape[0], t->shape[2]);
    place *source = calloc((size_t)tensor_elements(&slots) + 1, sizeof *source); /* `head` is 1 where there is one */
    if (!source) return out_of_memory("the reference's map of the cache");
    for (i64 b = 0; b < p->batch; b++) {
        sequence s = attention_sequence(p, x->c, b);
        for (i64 j = s.past; j < s.keys; j++) {
            i64 slot = b * t->shape[2] + j;
            if (p->page_size) {
                i64 page = (i64)load(x, ATTN_BLOCK_TABLE, (place){b, j / p->page_size, 0}, 0);
                slot = clamp_index(page, (i32)t->shape[0] - 1) * p->page_size + j % p->page_size;
            }
            source[slot] = (place){b, 1, j};
        }
    }
    for (i64 i = 0; i < tensor_elements(&slots) * p->kv_heads; i += x->out->step) {
        place from = source[i / p->kv_heads];
        place at = {i / p->kv_heads / t->shape[2], i % p->kv_heads, i / p->kv_heads % t->shape[2]};
        vector row;
        if (from.head) key_row(x, index, (place){from.batch, at.head, from.row}, &row);
        else load_row(x, index, offset_of(x, index, at, 0), &row);
        for (i64 d = 0; d < t->shape[3]; d++) put(x, index, at, d, row.at[d]);
    }
    free(source);
    return KILN_OK;
}

/* ---- Backward ---- */

static double probability(const context *x, place query, double z) {
    double max = load(x, has(x, ATTN_LSE) ? ATTN_LSE : ATTN_ROW_MAX, query, 0);
    return max == -INFINITY ? 0 : exp(z - max) * (has(x, ATTN_LSE) ? 1 : load(x, ATTN_ROW_FACTOR, query, 0));
}

static double delta_of(const context *x, place query) {
    vector o, d_o;
    token_row(x, ATTN_O, query, &o);
    token_row(x, ATTN_DO, query, &d_o);
    return factor(x, ATTN_DESCALE_O) * factor(x, ATTN_DESCALE_DO) * dot(&o, &d_o, x->p->value_size);
}

/* All that one query and one key that it sees give to the gradients. */
typedef struct {
    vector q, k, d_o;
    double weight; /* of v in o */
    double dz, ds; /* the gradients of z and of the real q.k */
} meeting;

static void meet(const context *x, place query, i64 j, meeting *m) {
    place key = {query.batch, query.head / x->p->group, j};
    vector v;
    token_row(x, ATTN_Q, query, &m->q);
    token_row(x, ATTN_DO, query, &m->d_o);
    key_row(x, ATTN_K, key, &m->k);
    key_row(x, ATTN_V, key, &v);
    double slope, p = probability(x, query, score(x, query, j, &m->q, &m->k, &slope));
    double dp = factor(x, ATTN_DESCALE_DO) * factor(x, ATTN_DESCALE_V) * dot(&m->d_o, &v, x->p->value_size);
    m->weight = p * dropout_gain(x, query, j);
    m->dz = m->weight * dp - p * delta_of(x, query);
    m->ds = m->dz * slope;
}

static double ds_gain(const context *x) { return factor(x, ATTN_SCALE_DS) * factor(x, ATTN_DESCALE_DS); }

static void dq_row(context *x, place query) {
    vector dq = {0};
    meeting m;
    for (i64 j = 0; j < x->p->rule.keys; j++) {
        if (!sees(x, query, j)) continue;
        meet(x, query, j, &m);
        note_amax(x, ATTN_AMAX_DS, m.ds);
        add_scaled(&dq, m.ds, &m.k, x->p->head_size);
    }
    put_row(x, ATTN_DQ, query, &dq, ds_gain(x) * factor(x, ATTN_DESCALE_K), ATTN_SCALE_DQ, ATTN_AMAX_DQ);
}

static void dk_dv_row(context *x, place key) {
    const attention_problem *p = x->p;
    vector dk = {0}, dv = {0};
    meeting m;
    for (i64 i = 0; i < p->group * p->rule.queries; i++) {
        place query = {key.batch, key.head * p->group + i % p->group, i / p->group};
        if (!sees(x, query, key.row)) continue;
        meet(x, query, key.row, &m);
        add_scaled(&dk, m.ds, &m.q, p->head_size);
        add_scaled(&dv, m.weight, &m.d_o, p->value_size);
    }
    double dv_gain = factor(x, ATTN_SCALE_S) * factor(x, ATTN_DESCALE_S) * factor(x, ATTN_DESCALE_DO);
    put_row(x, ATTN_DK, key, &dk, ds_gain(x) * factor(x, ATTN_DESCALE_Q), ATTN_SCALE_DK, ATTN_AMAX_DK);
    put_row(x, ATTN_DV, key, &dv, dv_gain, ATTN_SCALE_DV, ATTN_AMAX_DV);
}

static void dbias_row(context *x, place at) {
    const i64 *shape = tensor(x, ATTN_DBIAS)->shape,
              whole[4] = {x->p->batch, x->p->heads, x->p->rule.queries, x->p->rule.keys};
    i64 n[4]; /* how many places each element stands for */
    for (int axis = 0; axis < 4; axis++) n[axis] = shape[axis] == 1 ? whole[axis] : 1;
    for (i64 column = 0; column < shape[3]; column++) {
        double sum = 0;
        meeting m;
        for (i64 i = 0; i < n[0] * n[1] * n[2]; i++) {
            place query = {at.batch + i / n[2] / n[1], at.head + i / n[2] % n[1], at.row + i % n[2]};
            for (i64 j = column; j < column + n[3]; j++) {
                if (!sees(x, query, j)) continue;
                meet(x, query, j, &m);
                sum += m.dz;
            }
        }
        put(x, ATTN_DBIAS, at, column, sum);
    }
}

static void dsinks_row(context *x, place at) {
    double sum = 0;
    for (i64 i = 0; i < x->p->batch * x->p->rule.queries; i++) {
        place query = {i % x->p->batch, at.batch, i / x->p->batch};
        if (is_valid(x, query)) sum -= probability(x, query, sink_of(x, query)) * delta_of(x, query);
    }
    put(x, ATTN_DSINKS, at, 0, sum);
}

/* ---- All rows, or a sample ---- */

static void each_row(context *x, int index, void (*compute)(context *, place)) {
    const kiln_tensor *t = tensor(x, index);
    i64 heads = t->rank > 1 ? t->shape[1] : 1, rows = t->rank > 1 ? t->shape[2] : 1, count = t->shape[0] * heads * rows;
#pragma omp parallel for schedule(dynamic, 4) if (x->p->base.flops > 1e6)
    for (i64 i = count - 1; i >= 0; i -= x->out->step)
        compute(x, (place){i / rows / heads, i / rows % heads, i % rows});
}

kiln_status attention_reference(const problem *base, const call *c, sink *out) {
    const attention_problem *p = as_attention(base);
    context x = {p, c, out, attention_dropout(p, c)};
    if (p->backward) {
        each_row(&x, ATTN_DQ, dq_row);
        each_row(&x, ATTN_DK, dk_dv_row);
        each_row(&x, ATTN_DBIAS, dbias_row);
        each_row(&x, ATTN_DSINKS, dsinks_row);
    } else {
        each_row(&x, ATTN_O, forward_row);
    }
    for (int i = ATTN_AMAX_S; out->step == 1 && i < base->operand_count; i++)
        if (base->operands[i].role == OUTPUT && c->data[i]) out->put(out, i, 0, x.amax[i]);
    if (!p->rule.generating) return KILN_OK;
    TRY(update_cache(&x, ATTN_K));
    return update_cache(&x, ATTN_V);
}
