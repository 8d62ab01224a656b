/* Attention: checks and shapes. */
#include "ops/attention/attention.h"

#include "ops/attention/form.h"
#include <inttypes.h>
#include <math.h>

enum { KNOWN_FLAGS = KILN_ATTENTION_SCALED | KILN_ATTENTION_DEVICE_DROPOUT | KILN_ATTENTION_SCALE_AS_GIVEN };

typedef struct {
    kiln_attention *d;
    const operand_name *names;
    attention_problem *p;
    const char *family;
} checker;

static kiln_status add(const checker *c, int index, operand_role role, kiln_tensor *t, tensor_form form) {
    return form_add(&c->p->base, index, role, c->names[index].name, t, c->names[index].arg, form);
}

/* The form of another operand's shape. */
static tensor_form shaped_like(const kiln_tensor *t, u32 types, const char *axes) {
    return (tensor_form){types, t->rank, {t->shape[0], t->shape[1], t->shape[2], t->shape[3]}, axes};
}

static tensor_form extra(tensor_form form) {
    form.optional = form.small = true;
    return form;
}

static const char query_axes[] = "batch, heads, queries, head size",
                  output_axes[] = "batch, heads, queries, value size",
                  key_axes[] = "batch or pages, kv_heads, keys, head size",
                  value_axes[] = "batch or pages, kv_heads, keys, value size",
                  score_axes[] = "batch, heads, queries, keys";

static kiln_status add_tensors(const checker *c) {
    kiln_attention *d = c->d;
    const i64 *q = d->q.shape, *k = d->k.shape;
    tensor_form any = {REAL_TYPES | FP8_TYPES, 4, {ANY_SIZE, ANY_SIZE, ANY_SIZE, ANY_SIZE}, query_axes};
    TRY(add(c, ATTN_Q, INPUT, &d->q, any));
    u32 own = 1u << d->q.type, outputs = own | (type_is_fp8(d->q.type) ? REAL_TYPES : SINGLE_TYPES);
    i64 outer = d->block_table.type ? ANY_SIZE : q[0];
    TRY(add(c, ATTN_K, INPUT, &d->k, (tensor_form){own, 4, {outer, ANY_SIZE, ANY_SIZE, q[3]}, key_axes}));
    TRY(add(c, ATTN_V, INPUT, &d->v, (tensor_form){own, 4, {k[0], k[1], k[2], ANY_SIZE}, value_axes}));
    TRY(add(c, ATTN_O, c->p->backward ? INPUT : OUTPUT, &d->o,
            (tensor_form){outputs, 4, {q[0], q[1], q[2], d->v.shape[3]}, output_axes}));
    return add(c, ATTN_BLOCK_TABLE, INPUT, &d->block_table,
               extra((tensor_form){1 << KILN_I32, 2, {q[0], ANY_SIZE}, "batch, pages for each sequence"}));
}

static kiln_status set_geometry(const checker *c) {
    const kiln_attention *d = c->d;
    attention_problem *p = c->p;
    p->type = d->q.type;
    p->batch = d->q.shape[0], p->heads = d->q.shape[1], p->kv_heads = d->k.shape[1];
    p->head_size = d->q.shape[3], p->value_size = d->v.shape[3];
    p->group = p->kv_heads ? max_of(p->heads / p->kv_heads, 1) : 1;
    if (p->heads != p->group * p->kv_heads)
        return bad_argument("%s: the %" PRId64 " heads of q do not split among the %" PRId64 " of %s", c->family,
                            p->heads, p->kv_heads, c->names[ATTN_K].name);
    if (max_of(p->head_size, p->value_size) > MAX_HEAD_SIZE)
        return failure(KILN_UNSUPPORTED, "%s: the head sizes are %" PRId64 " and %" PRId64 "; the limit is %d",
                       c->family, p->head_size, p->value_size, MAX_HEAD_SIZE);
    i64 keys = d->k.shape[2];
    if (d->block_table.type) {
        if (p->backward) return failure(KILN_UNSUPPORTED, "attention: the backward pass takes no block_table");
        if (!d->k.shape[0] || d->k.shape[0] > INT32_MAX || !keys || keys > MAX_LENGTH)
            return bad_argument("%s: %s has shape %s, but needs 1 to 2^31 - 1 pages of 1 to 2^28 keys", c->family,
                                c->names[ATTN_K].name, tensor_shape(&d->k).chars);
        p->page_size = keys;
        keys *= min_of(d->block_table.shape[1], INT32_MAX);
    }
    if (d->causal > KILN_CAUSAL_LAST)
        return bad_argument("attention: causal is %u, which is no kiln_causal", d->causal);
    TRY(form_rule(&p->base, d->q.shape[2], keys, d->window, d->causal, &p->rule));
    p->rule.align_last = d->causal == KILN_CAUSAL_LAST;
    return KILN_OK;
}

static kiln_status set_numbers(const checker *c) {
    const kiln_attention *d = c->d;
    attention_problem *p = c->p;
    if (d->flags & ~(u64)KNOWN_FLAGS)
        return failure(KILN_UNSUPPORTED, "attention: flags 0x%" PRIx64 " are unknown", d->flags & ~(u64)KNOWN_FLAGS);
    if (!isfinite((float)d->scale))
        return bad_argument("%s: scale is %g, which is not finite in f32", c->family, d->scale);
    if (d->softcap < 0 || (d->softcap != 0 && !isnormal((float)d->softcap)))
        return bad_argument("%s: softcap is %g, but must be 0 or a positive f32", c->family, d->softcap);
    if (!(d->dropout >= 0 && d->dropout <= 1))
        return bad_argument("attention: dropout is %g, outside 0 to 1", d->dropout);
    bool on_device = d->flags & KILN_ATTENTION_DEVICE_DROPOUT;
    if (on_device && d->dropout != 0)
        return bad_argument("attention: dropout is %g, but KILN_ATTENTION_DEVICE_DROPOUT is set too", d->dropout);
    bool as_given = d->scale != 0 || d->flags & KILN_ATTENTION_SCALE_AS_GIVEN;
    p->scale = as_given ? d->scale : 1 / sqrt((double)max_of(p->head_size, 1));
    p->softcap = d->softcap;
    p->dropout = d->dropout;
    p->drops = on_device || d->dropout > 0;
    p->scaled = d->flags & KILN_ATTENTION_SCALED;
    return KILN_OK;
}

static kiln_status add_options(const checker *c) {
    kiln_attention *d = c->d;
    const attention_problem *p = c->p;
    tensor_form scores = {1 << KILN_BOOL, 4, {p->batch, p->heads, p->rule.queries, p->rule.keys}, score_axes, true};
    TRY(add(c, ATTN_MASK, INPUT, &d->mask, extra(scores)));
    scores.types = REAL_TYPES;
    TRY(add(c, ATTN_BIAS, INPUT, &d->bias, extra(scores)));
    TRY(add(c, ATTN_SINKS, INPUT, &d->sinks, extra((tensor_form){REAL_TYPES, 1, {p->heads}, "heads"})));
    tensor_form lengths = extra((tensor_form){1 << KILN_I32, 1, {p->batch}, "batch"});
    TRY(add(c, ATTN_QUERY_LENGTHS, INPUT, &d->query_lengths, lengths));
    return add(c, ATTN_KEY_LENGTHS, INPUT, &d->key_lengths, lengths);
}

static kiln_status add_statistics(const checker *c) {
    kiln_attention *d = c->d;
    const attention_problem *p = c->p;
    operand_role role = p->backward ? INPUT : OUTPUT;
    tensor_form rows =
        extra((tensor_form){SINGLE_TYPES, 3, {p->batch, p->heads, p->rule.queries}, "batch, heads, queries"});
    if (p->backward && !d->lse.type && !(d->row_max.type && d->row_factor.type))
        return bad_argument("attention: the backward pass needs lse, or both row_max and row_factor");
    TRY(add(c, ATTN_LSE, role, &d->lse, rows));
    if (p->backward && d->lse.type) return KILN_OK;
    TRY(add(c, ATTN_ROW_MAX, role, &d->row_max, rows));
    return add(c, ATTN_ROW_FACTOR, role, &d->row_factor, rows);
}

static kiln_status add_gradients(const checker *c) {
    kiln_attention *d = c->d;
    u32 own = 1u << d->q.type;
    bool fp8 = type_is_fp8(d->q.type);
    TRY(add(c, ATTN_DO, INPUT, &d->d_o, shaped_like(&d->o, fp8 ? FP8_TYPES | HALF_TYPES : own, output_axes)));
    TRY(add(c, ATTN_DQ, OUTPUT, &d->dq, shaped_like(&d->q, fp8 ? own | REAL_TYPES : own, query_axes)));
    TRY(add(c, ATTN_DK, OUTPUT, &d->dk, shaped_like(&d->k, 1u << d->dq.type, key_axes)));
    TRY(add(c, ATTN_DV, OUTPUT, &d->dv, shaped_like(&d->v, 1u << d->dq.type, value_axes)));
    if (d->dbias.type && !d->bias.type) return bad_argument("attention: dbias is described, but bias is not");
    if (d->dsinks.type && !d->sinks.type) return bad_argument("attention: dsinks is described, but sinks is not");
    TRY(add(c, ATTN_DBIAS, OUTPUT, &d->dbias, extra(shaped_like(&d->bias, 1u << d->bias.type, score_axes))));
    return add(c, ATTN_DSINKS, OUTPUT, &d->dsinks, extra(shaped_like(&d->sinks, 1u << d->sinks.type, "heads")));
}

/* Enters operands `first` to `last` as single numbers that a call may leave out. */
static kiln_status add_numbers(const checker *c, int first, int last, operand_role role, u32 type) {
    for (int i = first; i <= last; i++) {
        TRY(add(c, i, role, &(kiln_tensor){.type = type}, (tensor_form){.types = 1u << type, .small = true}));
        c->p->base.operands[i].may_be_null = i != ATTN_SEED || c->p->dropout == 0;
    }
    return KILN_OK;
}

static kiln_status add_all_numbers(const checker *c) {
    const attention_problem *p = c->p;
    if (p->drops) TRY(add_numbers(c, ATTN_SEED, ATTN_OFFSET, INPUT, KILN_I64));
    if (p->drops && p->dropout == 0) TRY(add_numbers(c, ATTN_DROPOUT, ATTN_DROPOUT, INPUT, KILN_F32));
    if (!p->scaled) return KILN_OK;
    TRY(add_numbers(c, ATTN_DESCALE_Q, p->backward ? ATTN_DESCALE_S : ATTN_SCALE_O, INPUT, KILN_F32));
    if (!p->backward) return add_numbers(c, ATTN_AMAX_S, ATTN_AMAX_O, OUTPUT, KILN_F32);
    TRY(add_numbers(c, ATTN_DESCALE_O, ATTN_SCALE_DV, INPUT, KILN_F32));
    return add_numbers(c, ATTN_AMAX_DS, ATTN_AMAX_DV, OUTPUT, KILN_F32);
}

/* The scores of one head that the causal mask and the window leave, from a sample of the queries. */
static double visible_scores(sequence_rule rule) {
    sequence s = sequence_of(rule, NULL, NULL);
    i32 samples = (i32)min_of(s.queries, 64);
    double keys = 0;
    for (i32 i = 0; i < samples; i++) {
        i32 query = (i32)((i + 0.5) * s.queries / samples);
        keys += end_key(s, query) - first_key(s, query);
    }
    return samples ? keys / samples * s.queries : 0;
}

kiln_status attention_check(kiln_attention *d, const operand_name *names, attention_problem *p) {
    checker c = {d, names, p, p->base.family->name};
    p->backward = d->op == KILN_ATTENTION_BACKWARD;
    TRY(add_tensors(&c));
    TRY(set_geometry(&c));
    TRY(set_numbers(&c));
    TRY(add_options(&c));
    TRY(add_statistics(&c));
    if (p->backward) TRY(add_gradients(&c));
    TRY(add_all_numbers(&c));
    i64 depth = p->backward ? 3 * p->head_size + 2 * p->value_size : p->head_size + p->value_size;
    p->base.flops = 2 * (double)(p->batch * p->heads) * visible_scores(p->rule) * (double)depth;
    return KILN_OK;
}

static kiln_status check(void *description, problem *base) {
#define ARG(field)                                                                                                     \
    { #field, offsetof(kiln_attention_args, field) }
    static const operand_name names[ATTN_OPERANDS] = {
        /* clang-format off */
        ARG(q), ARG(k), ARG(v), ARG(o), ARG(mask), ARG(bias), ARG(sinks), ARG(query_lengths), ARG(key_lengths),
        ARG(block_table), ARG(lse), ARG(row_max), ARG(row_factor), ARG(d_o), ARG(dq), ARG(dk), ARG(dv), ARG(dbias),
        ARG(dsinks), [ATTN_SEED] = ARG(seed), ARG(offset), ARG(dropout), ARG(descale_q), ARG(descale_k), ARG(descale_v),
        ARG(scale_s), ARG(descale_s), ARG(scale_o), ARG(amax_s), ARG(amax_o), ARG(descale_o), ARG(descale_do),
        ARG(scale_ds), ARG(descale_ds), ARG(scale_dq), ARG(scale_dk), ARG(scale_dv), ARG(amax_ds), ARG(amax_dq),
        ARG(amax_dk), ARG(amax_dv)
        /* clang-format on */
    };
#undef ARG
    kiln_attention *d = description;
    if (d->op > KILN_ATTENTION_BACKWARD) return bad_argument("attention: op 0x%x is neither of the two passes", d->op);
    TRY(attention_check(d, names, (attention_problem *)base));
    attention_prepare_trials((attention_problem *)base);
    return KILN_OK;
}

void attention_describe(const problem *base, text *out) {
    const attention_problem *p = as_attention(base);
    text_printf(out, " scale=%.9g", p->scale);
    if (!p->rule.after) text_printf(out, " causal=%s", p->rule.align_last ? "last" : "first");
    if (p->rule.before != NO_LIMIT) text_printf(out, " window=%d", p->rule.before + 1);
    if (p->softcap != 0) text_printf(out, " softcap=%.9g", p->softcap);
    if (p->dropout != 0) text_printf(out, " dropout=%.9g", p->dropout);
    if (p->interleaved) text_printf(out, " interleaved");
}

const family attention_family = {.name = "attention",
                                 .first_op = KILN_ATTENTION_FORWARD,
                                 .description_size = sizeof(kiln_attention),
                                 .problem_size = sizeof(attention_problem),
                                 .args_size = sizeof(kiln_attention_args),
                                 .selftest_problems = 30,
                                 .check = check,
                                 .describe = attention_describe,
                                 .bind = attention_bind,
                                 .reference = attention_reference,
                                 .sample = attention_sample};
