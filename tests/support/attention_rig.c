#include "support/attention_rig.h"

#include "core/verify.h"
#include "support/testing.h"

#include <math.h>
#include <stdlib.h>

kiln_attention attention_of(sizes s, bool backward) {
    kiln_attention d = {.size = sizeof d,
                        .op = KILN_ATTENTION_FORWARD + backward,
                        .q = KILN_DENSE(s.type, s.batch, s.heads, s.queries, s.head_size),
                        .k = KILN_DENSE(s.type, s.batch, s.kv_heads, s.keys, s.head_size),
                        .v = KILN_DENSE(s.type, s.batch, s.kv_heads, s.keys, s.value_size),
                        .o = KILN_DENSE(s.type, s.batch, s.heads, s.queries, s.value_size),
                        .lse = KILN_DENSE(KILN_F32, s.batch, s.heads, s.queries)};
    if (backward) d.d_o = d.o, d.dq = d.q, d.dk = d.k, d.dv = d.v;
    return d;
}

problem *problem_of(const void *description, u64 flags) {
    problem *p;
    assert_ok(problem_create(device, description, &(kiln_plan_options){.flags = flags}, &p));
    return p;
}

double verify_candidates(const problem *p, const candidate *candidates, int count) {
    kiln_plan *plans[MOST_CANDIDATES];
    assert_ok(plans_build(p, candidates, count, plans));
    i64 workspace = 0;
    for (int i = 0; i < count; i++) workspace = max_of(workspace, (i64)kiln_plan_workspace(plans[i]));
    verifier v;
    assert_ok(verifier_open(&v, p, (size_t)workspace, 1));
    double error = 0;
    for (int i = 0; i < count; i++) {
        kiln_report report;
        if (verifier_check(&v, plans[i], &report)) fail_msg("%s: %s", candidates[i].choice.text, kiln_last_error());
        error = fmax(error, report.error);
    }
    verifier_close(&v);
    plans_destroy(plans, count);
    return error;
}

static double verify_matching(problem *p, const char *word, int most, bool required) {
    candidate_list list;
    assert_ok(candidates_propose(p, NULL, &list));
    int count = 0;
    for (int i = 0; i < list.count && count < most; i++)
        if (strstr(list.items[i].choice.text, word)) list.items[count++] = list.items[i];
    if (required && !count) fail_msg("nothing on offer has \"%s\"; the first is %s", word, list.items->choice.text);
    double error = verify_candidates(p, list.items, count ? count : 1);
    free(list.items);
    free(p);
    return error;
}

double verify_offered(problem *p, const char *word, int most) {
    return verify_matching(p, word, most, !strcmp(word, "hopper") && device->gpu.capability == 90);
}

double verify_required(problem *p, const char *word, int most) { return verify_matching(p, word, most, true); }

/* ---- Trial data ---- */

static i32 length_of(i64 batch, i32 most) {
    return (i32[]){most / 2 + 3, INT32_MAX, 1, -5, most - 1, most + 1}[batch % 6];
}

static double query_length(const problem *p, i64 batch, rng *r) {
    (void)r;
    return length_of(batch + 4, as_attention(p)->rule.queries);
}

double key_length(const problem *p, i64 batch, rng *r) {
    (void)r;
    return length_of(batch, as_attention(p)->rule.keys);
}

static double row_value(const problem *base, i64 row, bool keys, rng *r) {
    const attention_problem *p = as_attention(base);
    i64 rows = keys ? p->rule.keys : p->rule.queries, batch = row / rows / (keys ? p->kv_heads : p->heads);
    i32 lengths[2] = {(i32)query_length(base, batch, r), (i32)key_length(base, batch, r)};
    sequence s = sequence_of(p->rule, p->rule.generating ? NULL : lengths, lengths + 1);
    return row % rows < (!keys ? s.queries : p->rule.generating ? s.past : s.keys) ? random_real(r) : NAN;
}

static double query_value(const problem *p, i64 i, rng *r) {
    return row_value(p, i / as_attention(p)->head_size, 0, r);
}
static double key_value(const problem *p, i64 i, rng *r) { return row_value(p, i / as_attention(p)->head_size, 1, r); }

problem *with_lengths(problem *p) {
    operand *o = p->operands;
    o[ATTN_QUERY_LENGTHS].trial_value = query_length, o[ATTN_KEY_LENGTHS].trial_value = key_length;
    o[ATTN_Q].trial_value = o[ATTN_O].trial_value = o[ATTN_DO].trial_value = query_value;
    o[ATTN_K].trial_value = o[ATTN_V].trial_value = key_value;
    return p;
}

kiln_gqa gqa_of(sizes s) {
    kiln_attention over = attention_of(s, false);
    kiln_tensor tokens = KILN_DENSE(s.type, s.batch, s.kv_heads, s.queries, s.head_size);
    kiln_tensor angles = KILN_DENSE(KILN_F32, s.keys, s.head_size / 2);
    return (kiln_gqa){sizeof(kiln_gqa),
                      KILN_GQA,
                      .q = over.q,
                      .o = over.o,
                      .k = tokens,
                      .v = tokens,
                      .k_cache = over.k,
                      .v_cache = over.v,
                      .cos = angles,
                      .sin = angles,
                      .seqlens_k = KILN_DENSE(KILN_I32, s.batch)};
}

double positive(const problem *p, i64 index, rng *r) {
    (void)p, (void)index;
    return 0.5 + random_real(r) / 2;
}

double sloping_key(const problem *base, i64 index, rng *r) {
    const attention_problem *p = as_attention(base);
    i64 row = index / p->head_size;
    return (double[]){-0.02, 0.003, 0.02, 0.15}[row / p->rule.keys] * (double)(row % p->rule.keys) + random_real(r) / 8;
}
