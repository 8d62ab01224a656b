/* Trial data that makes sense for attention's operands, and the errors that its outputs may have. */
#include "ops/attention/attention.h"

#include "ops/attention/form.h"
#include <math.h>

#define TRIAL(name, value)                                                                                             \
    static double name(const problem *base, i64 index, rng *r) {                                                       \
        const attention_problem *p = as_attention(base);                                                               \
        (void)p, (void)index, (void)r;                                                                                 \
        return (double)(value);                                                                                        \
    }

/* Roughly the lse of a row of trial scores, which keeps the backward pass's probabilities in their usual range. */
static double usual_lse(const attention_problem *p) {
    double spread = fabs(p->scale) * sqrt((double)p->head_size) / 3;
    if (p->softcap != 0) spread = fmin(spread, p->softcap);
    return log((double)max_of(min_of(p->rule.keys, p->rule.before + 1), 1)) + spread * fmin(spread / 2, 4);
}

/* Sequences take pages in turns, from the last one down, so that they share none while there are enough. */
static i64 trial_page(const attention_problem *p, i64 index) {
    i64 pages = attention_tensor(p, ATTN_K)->shape[0], columns = attention_tensor(p, ATTN_BLOCK_TABLE)->shape[1];
    return pages - 1 - (index % columns * p->batch + index / columns) % pages;
}

static double trial_key_length(const attention_problem *p, rng *r) {
    double length = form_trial_length(p->rule.keys - p->rule.generating, r);
    i64 own_pages = attention_tensor(p, ATTN_K)->shape[0] / p->batch;
    return p->rule.generating && p->page_size ? fmin(length, (double)(own_pages * p->page_size - 1)) : length;
}

TRIAL(mask_value, !random_one_in(r, 4))
TRIAL(bias_value, random_one_in(r, 16) ? -INFINITY : 2 * random_real(r))
TRIAL(sink_value, usual_lse(p) + 2 * random_real(r))
TRIAL(query_length, form_trial_length(p->rule.queries, r))
TRIAL(key_length, trial_key_length(p, r))
TRIAL(page, trial_page(p, index))
TRIAL(lse_value, random_one_in(r, 50) ? -INFINITY : usual_lse(p) + random_real(r) / 2)
TRIAL(position, random_between(r, -1, attention_tensor(p, ATTN_COS)->shape[0]))
TRIAL(seed_value, (i64)random_bits(r) >> 1)
TRIAL(chance, RANDOM_PICK(r, 0, 1, 2, 5) / 10.0)
TRIAL(near_one, 1 + random_real(r) / 3)

static void set_bounds(attention_problem *p) {
    u32 products = type_is_fp8(p->type) ? KILN_BF16 : p->type;
    if (products == KILN_F32 && p->base.flags & KILN_ALLOW_TF32) products = KILN_F16;
    operand *o = p->base.operands;
    for (int i = 0; i < p->base.operand_count; i++)
        if (o[i].role == OUTPUT) o[i].bound = fmax(o[i].bound, type_error_bound(products));

    double keys = (double)max_of(min_of(p->rule.keys, p->rule.before + 1), 1);
    double rows = (double)(p->group * p->rule.queries), dz = sqrt((double)p->value_size) / 2 / keys;
    double scores = (double)(p->batch * p->heads) * p->rule.queries * keys;
    o[ATTN_O].normal = 0.5 / sqrt(keys);
    o[ATTN_LSE].normal = o[ATTN_ROW_MAX].normal = 1;
    o[ATTN_DQ].normal = fabs(p->scale) * dz * sqrt(keys) / 2;
    o[ATTN_DK].normal = fabs(p->scale) * dz * sqrt(rows) / 2;
    o[ATTN_DV].normal = sqrt(rows) / keys / 2;
    o[ATTN_DBIAS].normal = dz * sqrt(scores / fmax((double)tensor_elements(&o[ATTN_DBIAS].tensor), 1));
    o[ATTN_DSINKS].normal = sqrt((double)(p->value_size * p->batch) * p->rule.queries);
}

void attention_prepare_trials(attention_problem *p) {
    operand *o = p->base.operands;
    o[ATTN_MASK].trial_value = mask_value;
    o[ATTN_BIAS].trial_value = bias_value;
    o[ATTN_SINKS].trial_value = sink_value;
    o[ATTN_QUERY_LENGTHS].trial_value = query_length;
    o[ATTN_KEY_LENGTHS].trial_value = key_length;
    o[ATTN_BLOCK_TABLE].trial_value = page;
    o[ATTN_LSE].trial_value = o[ATTN_ROW_MAX].trial_value = lse_value;
    o[ATTN_ROW_FACTOR].trial_value = near_one;
    o[ATTN_POSITIONS].trial_value = position;
    o[ATTN_SEED].trial_value = o[ATTN_OFFSET].trial_value = seed_value;
    o[ATTN_DROPOUT].trial_value = chance;
    for (int i = ATTN_DESCALE_Q; i < ATTN_OPERANDS; i++) o[i].trial_value = near_one;
    set_bounds(p);
}
