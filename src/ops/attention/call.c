/* Reading and checking the lengths, pages and positions of a call on the host. */
#include "ops/attention/attention.h"

#include "ops/attention/form.h"
#include <inttypes.h>

static const i32 *entry(const attention_problem *p, const call *c, int index, i64 batch, i64 column) {
    const i32 *entries = c->data[index];
    return entries ? entries + attention_offset(p, index, batch, column, 0) : NULL;
}

sequence attention_sequence(const attention_problem *p, const call *c, i64 batch) {
    return sequence_of(p->rule, entry(p, c, ATTN_QUERY_LENGTHS, batch, 0), entry(p, c, ATTN_KEY_LENGTHS, batch, 0));
}

static i32 last_row(const attention_problem *p, int index) { return (i32)attention_tensor(p, index)->shape[0] - 1; }

static i32 stored_page(const attention_problem *p, const call *c, i64 batch, i64 column) {
    return ((const i32 *)c->data[ATTN_BLOCK_TABLE])[attention_offset(p, ATTN_BLOCK_TABLE, batch, column, 0)];
}

i64 attention_key_offset(const attention_problem *p, const call *c, int index, i64 batch, i64 kv_head, i64 key) {
    if (!p->page_size) return attention_offset(p, index, batch, kv_head, key);
    i32 page = clamp_index(stored_page(p, c, batch, key / p->page_size), last_row(p, ATTN_K));
    return attention_offset(p, index, page, kv_head, key % p->page_size);
}

static i64 stored_position(const attention_problem *p, const call *c, i64 batch, i64 query) {
    u32 type = attention_tensor(p, ATTN_POSITIONS)->type;
    if (!type) return attention_sequence(p, c, batch).past + query;
    i64 at = attention_offset(p, ATTN_POSITIONS, batch, query, 0);
    return type == KILN_I64 ? ((const i64 *)c->data[ATTN_POSITIONS])[at] : ((const i32 *)c->data[ATTN_POSITIONS])[at];
}

i64 attention_rotary_row(const attention_problem *p, const call *c, i64 batch, i64 query) {
    return clamp_index(stored_position(p, c, batch, query), last_row(p, ATTN_COS));
}

dropout_rule attention_dropout(const attention_problem *p, const call *c) {
    const float *probability = c->data[ATTN_DROPOUT];
    const u64 *seed = c->data[ATTN_SEED], *offset = c->data[ATTN_OFFSET];
    return dropout_rule_of(probability ? *probability : p->dropout, seed ? *seed : 0, offset ? *offset : 0);
}

static kiln_status check_sequence(const attention_problem *p, const call *c, i64 b) {
    sequence s = attention_sequence(p, c, b);
    for (i64 i = 0; p->page_size && i * p->page_size < s.keys; i++) {
        i32 page = stored_page(p, c, b, i);
        if (page < 0 || page > last_row(p, ATTN_K))
            return bad_argument("%s: block_table[%" PRId64 ",%" PRId64 "] is %d, outside 0 to %d", p->base.family->name,
                                b, i, page, last_row(p, ATTN_K));
    }
    for (i64 i = 0; p->rotary_pairs && i < s.queries; i++) {
        i64 row = stored_position(p, c, b, i);
        if (row < 0 || row > last_row(p, ATTN_COS))
            return bad_argument("gqa: token %" PRId64 " of sequence %" PRId64 " is at position %" PRId64
                                ", but cos has rows 0 to %d",
                                i, b, row, last_row(p, ATTN_COS));
    }
    return KILN_OK;
}

kiln_status attention_bind(const problem *base, const void *args, call *c) {
    (void)args;
    const attention_problem *p = as_attention(base);
    if (base->device->kind != DEVICE_CPU) return KILN_OK;
    const float *dropout = c->data[ATTN_DROPOUT];
    if (dropout && !(*dropout >= 0 && *dropout <= 1))
        return bad_argument("attention: dropout is %g, outside 0 to 1", *dropout);
    TRY(form_check_lengths(base, c, ATTN_QUERY_LENGTHS, p->rule.queries));
    TRY(form_check_lengths(base, c, ATTN_KEY_LENGTHS, p->rule.keys - p->rule.generating));
    for (i64 b = 0; (p->page_size || p->rotary_pairs) && b < p->batch; b++) TRY(check_sequence(p, c, b));
    return KILN_OK;
}
