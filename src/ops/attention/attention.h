/* Attention as its solvers see it. The families "attention" and "gqa" both arrive as an attention_problem, so that one
 * forward body on each device serves plain attention, prefill, decode and paged caches.
 *
 * GQA is the forward pass with ATTN_K and ATTN_V as the caches, after one step of its own: for each valid query s,
 * write ATTN_NEW_K (rotated) and ATTN_NEW_V to key `past + s` of the caches. With rotary tables q is rotated too, and
 * rounded to its type. There o has q's shape and type, so that step may leave the rotated q in o, provided that the
 * forward body reads a row of q before it writes that row of o.
 *
 * What every solver keeps to, beyond the public headers:
 * - Lengths come from attention_sequence, visible keys from first_key and end_key, and pages from attention_key_offset.
 * - Rows of q, k, v, o and d_o past a length may hold NaN, and must have no effect. Such rows of an output are zeros,
 * with the statistics of an empty row (even with a sink). Where a key is hidden its score is replaced, not added to.
 * - The backward pass trusts the o and the statistics that it is given: p = e^(z - lse), or e^(z - row_max) row_factor,
 *   and 0 if that lse or row_max is minus infinity; delta = o.d_o. Trial data for them is random.
 * - Any size may be 0 while some output (an amax, dbias, dk) is not empty, and the scale may be 0 or negative.
 * - Probabilities and their gradients may be rounded to q's type, or to bf16 for FP8, before a product. */
#pragma once

#include "core/problem.h"
#include <kiln/attention.h>
#include <kiln/gqa.h>

#include "blocks/philox_inline.h"
#include "ops/attention/operands_inline.h"
#include "ops/attention/sequence_inline.h"

enum { MAX_HEAD_SIZE = 512 };

typedef struct {
    problem base;
    bool backward;
    u32 type; /* of q, k and v */
    i64 batch, heads, kv_heads;
    i64 group; /* query heads on each head of k and v; at least 1 */
    i64 head_size, value_size;
    sequence_rule rule; /* holds the counts of queries and keys; for a paged cache, keys is the capacity */
    i64 page_size;      /* 0 unless there is a block table */
    double scale, softcap;
    float dropout;
    bool drops;  /* some call may have dropout: see attention_dropout */
    bool scaled; /* some call may have scales and amax */

    i64 rotary_pairs; /* GQA only; 0 without rotary embedding */
    bool interleaved;
} attention_problem;

extern const family attention_family, gqa_family;

static inline const attention_problem *as_attention(const problem *p) { return (const attention_problem *)p; }

/* Its type is 0 if it is absent. An axis of size 1 has stride 0, so mask and bias broadcast by their strides alone. */
static inline const kiln_tensor *attention_tensor(const attention_problem *p, int index) {
    return &p->base.operands[index].tensor;
}

static inline bool attention_has(const attention_problem *p, int index) { return attention_tensor(p, index)->type; }

/* The offset of an element by its first three axes. Those that the operand lacks are ignored. */
static inline i64 attention_offset(const attention_problem *p, int index, i64 batch, i64 head, i64 row) {
    const i64 *stride = attention_tensor(p, index)->stride;
    return batch * stride[0] + head * stride[1] + row * stride[2];
}

/* ---- Reading a call whose memory is the host's (call.c) ---- */

sequence attention_sequence(const attention_problem *p, const call *c, i64 batch);
/* The offset of a valid key's row in ATTN_K or ATTN_V, paged or not. */
i64 attention_key_offset(const attention_problem *p, const call *c, int index, i64 batch, i64 kv_head, i64 key);
/* The row of the rotary tables for a valid query. */
i64 attention_rotary_row(const attention_problem *p, const call *c, i64 batch, i64 query);
/* A scale or a descale: 1 if the call lacks it. */
static inline float attention_factor(const call *c, int index) {
    return c->data[index] ? *(const float *)c->data[index] : 1;
}
dropout_rule attention_dropout(const attention_problem *p, const call *c);
/* The block for dropout_kept that holds key 0 of a row. Key j is bit j % 8 of the block j / 8 after it. */
static inline u64 attention_dropout_block(const attention_problem *p, i64 batch, i64 head, i64 query) {
    return (u64)((batch * p->heads + head) * p->rule.queries + query) * (u64)ceil_div(p->rule.keys, DROPOUT_BLOCK);
}

/* ---- What the two families share ---- */

/* What the caller names an operand, and where its pointer is in the arguments. */
typedef struct {
    const char *name;
    size_t arg;
} operand_name;

kiln_status attention_check(kiln_attention *d, const operand_name *names, attention_problem *p);
void attention_describe(const problem *p, text *out);
/* On a CPU, refuses the lengths, pages, rotary rows and probability that a GPU would clamp. */
kiln_status attention_bind(const problem *p, const void *args, call *c);
/* Gives the operands their trial data and error bounds. */
void attention_prepare_trials(attention_problem *p);
kiln_status attention_reference(const problem *p, const call *c, sink *out);
void attention_sample(rng *r, void *description);
void gqa_sample(rng *r, void *description);
