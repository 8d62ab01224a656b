/* GroupQueryAttention: checked as causal attention over the caches, with the new tokens and the rotary tables added. */
#include "ops/attention/attention.h"

#include "ops/attention/form.h"
#include <inttypes.h>

#define ARG(field)                                                                                                     \
    { #field, offsetof(kiln_gqa_args, field) }
static const operand_name names[ATTN_OPERANDS] = {
    [ATTN_Q] = ARG(q),
    [ATTN_K] = ARG(k_cache),
    [ATTN_V] = ARG(v_cache),
    [ATTN_O] = ARG(o),
    [ATTN_BIAS] = ARG(bias),
    [ATTN_SINKS] = ARG(sinks),
    [ATTN_KEY_LENGTHS] = ARG(seqlens_k),
    [ATTN_BLOCK_TABLE] = ARG(block_table),
    [ATTN_NEW_K] = ARG(k),
    [ATTN_NEW_V] = ARG(v),
    [ATTN_COS] = ARG(cos),
    [ATTN_SIN] = ARG(sin),
    [ATTN_POSITIONS] = ARG(positions),
};
#undef ARG

static kiln_status add(attention_problem *p, int index, operand_role role, kiln_tensor *t, tensor_form form) {
    return form_add(&p->base, index, role, names[index].name, t, names[index].arg, form);
}

/* GQA asks more of some operands than attention does, so those are entered again. */
static kiln_status add_tensors(kiln_gqa *d, attention_problem *p) {
    u32 own = 1u << p->type;
    tensor_form queries = {
        REAL_TYPES, 4, {p->batch, p->heads, p->rule.queries, p->head_size}, "batch, heads, tokens, head size"};
    tensor_form tokens = {
        own, 4, {p->batch, p->kv_heads, p->rule.queries, p->head_size}, "batch, kv_heads, tokens, head size"};
    tensor_form cache = {
        own, 4, {ANY_SIZE, ANY_SIZE, ANY_SIZE, p->head_size}, "batch or pages, kv_heads, capacity, head size"};
    TRY(add(p, ATTN_Q, INPUT, &d->q, queries));
    TRY(add(p, ATTN_K, UPDATED, &d->k_cache, cache));
    TRY(add(p, ATTN_V, UPDATED, &d->v_cache, cache));
    TRY(add(p, ATTN_NEW_K, INPUT, &d->k, tokens));
    TRY(add(p, ATTN_NEW_V, INPUT, &d->v, tokens));
    queries.types = own;
    TRY(add(p, ATTN_O, OUTPUT, &d->o, queries));
    return tensor_check(&d->seqlens_k, "gqa", "seqlens_k");
}

static kiln_status add_rotary(kiln_gqa *d, attention_problem *p) {
    if (d->interleaved != 0 && d->interleaved != 1)
        return bad_argument("gqa: interleaved is %" PRId64 ", but must be 0 or 1", d->interleaved);
    if (!d->cos.type && !d->sin.type && !d->positions.type) return KILN_OK;
    tensor_form table = {REAL_TYPES, 2, {ANY_SIZE, ANY_SIZE}, "rows, pairs", .small = true};
    TRY(add(p, ATTN_COS, INPUT, &d->cos, table));
    table = (tensor_form){1u << d->cos.type, 2, {d->cos.shape[0], d->cos.shape[1]}, table.axes, .small = true};
    TRY(add(p, ATTN_SIN, INPUT, &d->sin, table));
    if (!d->cos.shape[0] || d->cos.shape[0] > INT32_MAX || 2 * d->cos.shape[1] > p->head_size)
        return bad_argument("gqa: cos has shape %s, but needs 1 to 2^31 - 1 rows of at most %" PRId64
                            " pairs, half the head size",
                            tensor_shape(&d->cos).chars, p->head_size / 2);
    p->rotary_pairs = d->cos.shape[1];
    p->interleaved = d->interleaved;
    return add(p, ATTN_POSITIONS, INPUT, &d->positions,
               (tensor_form){1 << KILN_I32 | 1 << KILN_I64,
                             2,
                             {p->batch, p->rule.queries},
                             "batch, tokens",
                             .optional = true,
                             .small = true});
}

static kiln_status check(void *description, problem *base) {
    kiln_gqa *d = description;
    attention_problem *p = (attention_problem *)base;
    if (d->op != KILN_GQA) return bad_argument("gqa: op 0x%x is not KILN_GQA", d->op);
    kiln_attention over_cache = {.op = KILN_ATTENTION_FORWARD,
                                 .q = d->q,
                                 .k = d->k_cache,
                                 .v = d->v_cache,
                                 .o = d->o,
                                 .scale = d->scale,
                                 .softcap = d->softcap,
                                 .window = d->window,
                                 .causal = KILN_CAUSAL_LAST,
                                 .bias = d->bias,
                                 .sinks = d->sinks,
                                 .key_lengths = d->seqlens_k,
                                 .block_table = d->block_table};
    TRY(attention_check(&over_cache, names, p));
    p->rule.generating = true;
    TRY(add_tensors(d, p));
    TRY(add_rotary(d, p));
    attention_prepare_trials(p);
    return KILN_OK;
}

const family gqa_family = {.name = "gqa",
                           .first_op = KILN_GQA,
                           .description_size = sizeof(kiln_gqa),
                           .problem_size = sizeof(attention_problem),
                           .args_size = sizeof(kiln_gqa_args),
                           .selftest_problems = 12,
                           .check = check,
                           .describe = attention_describe,
                           .bind = attention_bind,
                           .reference = attention_reference,
                           .sample = gqa_sample};
