/* The merge of partial attention results: checks, the formula in double, and random problems. */
#include "ops/attention/merge.h"

#include "ops/attention/form.h"
#include <math.h>

static double trial_lse(const problem *p, i64 index, rng *r) {
    (void)p, (void)index;
    return random_one_in(r, 5) ? -INFINITY : 100 + 3 * random_real(r);
}

static kiln_status check(void *description, problem *base) {
#define TENSOR(field) #field, &d->field, offsetof(kiln_attention_merge_args, field)
    kiln_attention_merge *d = description;
    if (d->op != KILN_ATTENTION_MERGE) return bad_argument("merge: op 0x%x is not KILN_ATTENTION_MERGE", d->op);
    const i64 *n = d->part_o.shape;
    TRY(form_add(base, MERGE_PART_O, INPUT, TENSOR(part_o),
                 (tensor_form){REAL_TYPES,
                               5,
                               {ANY_SIZE, ANY_SIZE, ANY_SIZE, ANY_SIZE, ANY_SIZE},
                               "parts, batch, heads, queries, value size"}));
    TRY(form_add(
        base, MERGE_PART_LSE, INPUT, TENSOR(part_lse),
        (tensor_form){SINGLE_TYPES, 4, {n[0], n[1], n[2], n[3]}, "parts, batch, heads, queries", .small = true}));
    TRY(form_add(base, MERGE_O, OUTPUT, TENSOR(o),
                 (tensor_form){REAL_TYPES, 4, {n[1], n[2], n[3], n[4]}, "batch, heads, queries, value size"}));
    TRY(form_add(
        base, MERGE_LSE, OUTPUT, TENSOR(lse),
        (tensor_form){SINGLE_TYPES, 3, {n[1], n[2], n[3]}, "batch, heads, queries", .optional = true, .small = true}));
#undef TENSOR
    merge_problem *p = (merge_problem *)base;
    p->parts = n[0], p->batch = n[1], p->heads = n[2], p->queries = n[3], p->value_size = n[4];
    base->flops = 2 * (double)tensor_elements(&d->part_o);
    base->operands[MERGE_PART_LSE].trial_value = trial_lse;
    base->operands[MERGE_O].normal = 0.5;
    return KILN_OK;
}

/* Element `index`, in row-major order, of one part of an input. */
static double load(const problem *p, const call *c, int input, i64 part, i64 index) {
    const kiln_tensor *t = &p->operands[input].tensor;
    return number_load(t->type, c->data[input], part * t->stride[0] + tensor_offset(t, index));
}

static kiln_status reference(const problem *base, const call *c, sink *out) {
    const merge_problem *p = as_merge(base);
    const kiln_tensor *o = &base->operands[MERGE_O].tensor, *lse = &base->operands[MERGE_LSE].tensor;
    for (i64 row = 0; row < p->batch * p->heads * p->queries; row += out->step) {
        double max = -INFINITY, sum = 0;
        for (i64 i = 0; i < p->parts; i++) max = fmax(max, load(base, c, MERGE_PART_LSE, i, row));
        if (max == -INFINITY) max = 0;
        for (i64 i = 0; i < p->parts; i++) sum += exp(load(base, c, MERGE_PART_LSE, i, row) - max);
        if (lse->type) out->put(out, MERGE_LSE, tensor_offset(lse, row), max + log(sum));
        for (i64 at = row * p->value_size; at < (row + 1) * p->value_size; at++) {
            double value = 0;
            for (i64 i = 0; i < p->parts; i++) {
                double part = load(base, c, MERGE_PART_LSE, i, row);
                if (part != -INFINITY) value += exp(part - max) / sum * load(base, c, MERGE_PART_O, i, at);
            }
            out->put(out, MERGE_O, tensor_offset(o, at), value);
        }
    }
    return KILN_OK;
}

static void sample(rng *r, void *description) {
    kiln_attention_merge *d = description;
    i64 n[5] = {RANDOM_PICK(r, 0, 1, 2, 2, 3, 8, 70), random_between(r, 1, 2), random_between(r, 1, 3),
                random_between(r, 1, 20), RANDOM_PICK(r, 0, 1, 7, 40, 64, 64, 128, 600)};
    u32 type = (u32)RANDOM_PICK(r, KILN_F32, KILN_F16, KILN_BF16);
    bool awkward = random_one_in(r, 3);
    *d = (kiln_attention_merge){.size = sizeof *d, .op = KILN_ATTENTION_MERGE};
    d->part_o = form_sample_layout(kiln_dense(random_one_in(r, 2) ? KILN_F32 : type, 5, n), awkward, r);
    d->part_lse = form_sample_layout(kiln_dense(KILN_F32, 4, n), awkward, r);
    d->o = form_sample_layout(kiln_dense(type, 4, n + 1), awkward, r);
    if (random_one_in(r, 2)) d->lse = form_sample_layout(kiln_dense(KILN_F32, 3, n + 1), awkward, r);
}

const family merge_family = {.name = "merge",
                             .first_op = KILN_ATTENTION_MERGE,
                             .description_size = sizeof(kiln_attention_merge),
                             .problem_size = sizeof(merge_problem),
                             .args_size = sizeof(kiln_attention_merge_args),
                             .selftest_problems = 6,
                             .check = check,
                             .reference = reference,
                             .sample = sample};
