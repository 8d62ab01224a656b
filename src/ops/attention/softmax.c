/* gqa_softmax: checks, the formula in double, and random problems. */
#include "ops/attention/softmax.h"

#include "ops/attention/form.h"
#include <inttypes.h>
#include <math.h>

static double trial_score(const problem *p, i64 index, rng *r) {
    (void)p, (void)index;
    return random_one_in(r, 16) ? -INFINITY : 100 + 4 * random_real(r);
}

/* What y starts with is as small as its results, or the columns that stay would hide an error in the others. */
static double trial_share(const problem *p, i64 index, rng *r) {
    (void)index;
    return 4 * random_real(r) / as_gqa_softmax(p)->rule.keys;
}

/* A large problem is there to be timed, and a rate over all its bytes is true only of full rows. */
static double trial_length(const problem *p, i64 index, rng *r) {
    (void)index;
    i32 highest = as_gqa_softmax(p)->rule.keys - 1;
    return problem_bytes(p) > 1 << 23 ? highest : form_trial_length(highest, r);
}

static kiln_status check(void *description, problem *base) {
#define TENSOR(field) #field, &d->field, offsetof(kiln_gqa_softmax_args, field)
    kiln_gqa_softmax *d = description;
    gqa_softmax_problem *p = (gqa_softmax_problem *)base;
    if (d->op != KILN_GQA_SOFTMAX) return bad_argument("gqa_softmax: op 0x%x is not KILN_GQA_SOFTMAX", d->op);
    if (d->chunked != 0 && d->chunked != 1)
        return bad_argument("gqa_softmax: chunked is %" PRId64 ", but must be 0 or 1", d->chunked);
    const i64 *n = d->x.shape;
    const char *axes = "batch, heads, tokens, capacity";
    TRY(form_add(base, GQA_SOFTMAX_X, INPUT, TENSOR(x),
                 (tensor_form){REAL_TYPES, 4, {ANY_SIZE, ANY_SIZE, ANY_SIZE, ANY_SIZE}, axes}));
    TRY(form_add(base, GQA_SOFTMAX_Y, UPDATED, TENSOR(y),
                 (tensor_form){1u << d->x.type, 4, {n[0], n[1], n[2], n[3]}, axes}));
    TRY(form_add(base, GQA_SOFTMAX_SEQLENS, INPUT, TENSOR(seqlens_k),
                 (tensor_form){1 << KILN_I32, 1, {n[0]}, "batch", .small = true}));
#undef TENSOR
    TRY(form_rule(base, n[2], n[3], d->window, true, &p->rule));
    p->rule.generating = true;
    p->rule.align_last = d->chunked || n[2] == 1;
    p->type = d->x.type, p->batch = n[0], p->heads = n[1];
    base->flops = 4 * (double)tensor_elements(&d->x);
    base->operands[GQA_SOFTMAX_Y].in_place = 1 << GQA_SOFTMAX_X;
    base->operands[GQA_SOFTMAX_X].trial_value = trial_score;
    base->operands[GQA_SOFTMAX_Y].trial_value = trial_share;
    base->operands[GQA_SOFTMAX_SEQLENS].trial_value = trial_length;
    return KILN_OK;
}

static void describe(const problem *base, text *out) {
    const sequence_rule *rule = &as_gqa_softmax(base)->rule;
    if (rule->before != NO_LIMIT) text_printf(out, " window=%d", rule->before + 1);
    if (rule->align_last) text_printf(out, " chunked");
}

static kiln_status bind(const problem *p, const void *args, call *c) {
    (void)args;
    if (p->device->kind != DEVICE_CPU) return KILN_OK;
    return form_check_lengths(p, c, GQA_SOFTMAX_SEQLENS, as_gqa_softmax(p)->rule.keys - 1);
}

static double load(const problem *p, const call *c, int index, i64 element) {
    const kiln_tensor *t = &p->operands[index].tensor;
    return number_load(t->type, c->data[index], tensor_offset(t, element));
}

/* Columns that must not be touched are put with their old values, so that a stray write is found. */
static kiln_status reference(const problem *base, const call *c, sink *out) {
    const gqa_softmax_problem *p = as_gqa_softmax(base);
    for (i64 row = 0; row < p->batch * p->heads * p->rule.queries; row += out->step) {
        i32 seqlens_k = (i32)load(base, c, GQA_SOFTMAX_SEQLENS, row / p->rule.queries / p->heads);
        softmax_span span = softmax_span_of(p->rule, &seqlens_k, (i32)(row % p->rule.queries));
        i64 first = row * p->rule.keys;
        double max = -INFINITY, sum = 0;
        for (i64 j = span.low; j < span.end; j++) max = fmax(max, load(base, c, GQA_SOFTMAX_X, first + j));
        if (max == -INFINITY) max = 0;
        for (i64 j = span.low; j < span.end; j++) sum += exp(load(base, c, GQA_SOFTMAX_X, first + j) - max);
        for (i64 j = 0; j < p->rule.keys; j++) {
            double value = j < span.written ? 0 : load(base, c, GQA_SOFTMAX_Y, first + j);
            if (j >= span.low && j < span.end && sum != 0)
                value = exp(load(base, c, GQA_SOFTMAX_X, first + j) - max) / sum;
            out->put(out, GQA_SOFTMAX_Y, tensor_offset(&base->operands[GQA_SOFTMAX_Y].tensor, first + j), value);
        }
    }
    return KILN_OK;
}

static void sample(rng *r, void *description) {
    kiln_gqa_softmax *d = description;
    i64 capacity = random_one_in(r, 2) ? random_between(r, 1, 700) : RANDOM_PICK(r, 0, 8, 128, 1024, 4096, 40000);
    i64 tokens = random_one_in(r, 2) || capacity > 4096 ? 1 : random_between(r, 2, 20);
    kiln_tensor t = KILN_DENSE((u32)RANDOM_PICK(r, KILN_F32, KILN_F16, KILN_BF16), random_between(r, 1, 3),
                               random_between(r, 1, 3), tokens, capacity);
    bool awkward = random_one_in(r, 4);
    *d = (kiln_gqa_softmax){.size = sizeof *d, .op = KILN_GQA_SOFTMAX, .chunked = random_one_in(r, 2)};
    d->x = form_sample_layout(t, awkward, r), d->y = form_sample_layout(t, awkward, r);
    d->seqlens_k = form_sample_layout(KILN_DENSE(KILN_I32, t.shape[0]), awkward, r);
    if (random_one_in(r, 3)) d->window = random_between(r, 1, random_one_in(r, 2) ? 20 : capacity + 1);
}

const family gqa_softmax_family = {.name = "gqa_softmax",
                                   .first_op = KILN_GQA_SOFTMAX,
                                   .description_size = sizeof(kiln_gqa_softmax),
                                   .problem_size = sizeof(gqa_softmax_problem),
                                   .args_size = sizeof(kiln_gqa_softmax_args),
                                   .selftest_problems = 10,
                                   .check = check,
                                   .describe = describe,
                                   .bind = bind,
                                   .reference = reference,
                                   .sample = sample};
