/* What small random problems do not reach in the GPU's attention. It runs on a real GPU, or else a part of it runs on
 * the simulated one. */
#include "core/verify.h"
#include "ops/attention/gpu.h"
#include "support/devices.h"
#include "support/testing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

extern const solver attention_gpu_forward, attention_gpu_backward;

enum { MOST_CANDIDATES = 64 };

static kiln_device *device;
static bool simulated;

static int open_gpu(void **state) {
    (void)state;
    simulated = kiln_device_open("cuda", &device);
    return simulated && test_device_open("sim:32", &device);
}

static int close_gpu(void **state) {
    (void)state;
    kiln_device_close(device);
    return 0;
}

typedef struct {
    u32 type;
    i64 batch, heads, kv_heads, queries, keys, head_size, value_size;
} sizes;

static kiln_attention attention_of(sizes s, bool backward) {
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

static problem *problem_of(const void *description, u64 flags) {
    problem *p;
    assert_ok(problem_create(device, description, &(kiln_plan_options){.flags = flags}, &p));
    return p;
}

/* Holds candidates against the reference, and gives the largest error. */
static double verify(const problem *p, const candidate *candidates, int count) {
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

/* Verifies the first `most` candidates whose text holds `word`, or else the first of all, and frees the problem. */
static double verify_offered(problem *p, const char *word, int most) {
    candidate_list list;
    assert_ok(candidates_propose(p, NULL, &list));
    int count = 0;
    for (int i = 0; i < list.count && count < most; i++)
        if (strstr(list.items[i].choice.text, word)) list.items[count++] = list.items[i];
    if (!strcmp(word, "hopper")) assert_int_equal(count > 0, device->gpu.capability == 90);
    double error = verify(p, list.items, count ? count : 1);
    free(list.items);
    free(p);
    return error;
}

/* ---- Tilings ---- */

/* Each tiling of a tier, with those of the backward passes side by side. */
static int add_tilings(const problem *base, bool hopper, candidate *to) {
    const attention_problem *p = as_attention(base);
    tiling_choice first[MOST_CANDIDATES / 2], second[MOST_CANDIDATES / 2];
    int firsts = attention_tilings(p, p->backward ? PASS_DQ : PASS_O, hopper, false, first, COUNT(first));
    int seconds = p->backward ? attention_tilings(p, PASS_DK_DV, hopper, false, second, COUNT(second)) : firsts;
    int count = 0;
    for (int i = 0; i < max_of(firsts, seconds); i += simulated ? 8 : 1) {
        candidate *c = &to[count++];
        *c = (candidate){p->backward ? &attention_gpu_backward : &attention_gpu_forward, {.workspace_bytes = 1 << 20}};
        snprintf(c->choice.text, sizeof c->choice.text, "tiling %d of tier %d", i, hopper);
        if (p->backward)
            *(backward_config *)c->config = (backward_config){{first[i % firsts], second[i % seconds]}, 2, true};
        else *(tiling_choice *)c->config = first[i];
    }
    return count;
}

/* Both lengths pass the largest tile with a remainder, and the window cuts tiles on both sides. */
static void every_tiling_is_right(void **state) {
    (void)state;
    for (int backward = 0; backward < 2; backward++) {
        i64 length = simulated ? 70 : 420;
        kiln_attention d = attention_of((sizes){KILN_F16, 1, 2, 1, length, length + 21, 32, 48}, backward);
        d.causal = KILN_CAUSAL_LAST, d.window = length * 3 / 4, d.scale = 1;
        problem *p = problem_of(&d, 0);
        candidate candidates[MOST_CANDIDATES];
        int count = add_tilings(p, false, candidates);
        assert_true(count >= (simulated ? 1 : 6));
        verify(p, candidates, count + add_tilings(p, true, candidates + count));
        free(p);
    }
}

/* Rows too wide for shared memory to hold a block's own, with no workspace either. */
static void widest_rows_fit_the_least_memory(void **state) {
    (void)state;
    int shared_bytes = device->gpu.shared_bytes;
    device->gpu.shared_bytes = 64 << 10;
    kiln_attention d = attention_of((sizes){KILN_F32, 1, 1, 1, 17, 5, 512, 512}, true);
    verify_offered(problem_of(&d, KILN_LIMIT_WORKSPACE), "unstaged", 1);
    device->gpu.shared_bytes = shared_bytes;
}

/* ---- Lengths: whatever lies past them is NaN, and half of them have to be clamped ---- */

static i32 length_of(i64 batch, i32 most) {
    return (i32[]){most / 2 + 3, INT32_MAX, 1, -5, most - 1, most + 1}[batch % 6];
}

static double query_length(const problem *p, i64 batch, rng *r) {
    (void)r;
    return length_of(batch + 4, as_attention(p)->rule.queries);
}

static double key_length(const problem *p, i64 batch, rng *r) {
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

static problem *with_lengths(problem *p) {
    operand *o = p->operands;
    o[ATTN_QUERY_LENGTHS].trial_value = query_length, o[ATTN_KEY_LENGTHS].trial_value = key_length;
    o[ATTN_Q].trial_value = o[ATTN_O].trial_value = o[ATTN_DO].trial_value = query_value;
    o[ATTN_K].trial_value = o[ATTN_V].trial_value = key_value;
    return p;
}

static kiln_gqa gqa_of(sizes s) {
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

static void nothing_past_a_length_counts(void **state) {
    (void)state;
    kiln_gqa decode = gqa_of((sizes){KILN_F16, 6, 2, 1, 1, 200, 16, 16});
    verify_offered(with_lengths(problem_of(&decode, 0)), "splits", 1);
    if (simulated) return;
    kiln_gqa prefill = gqa_of((sizes){KILN_BF16, 6, 4, 2, 150, 400, 128, 128});
    verify_offered(with_lengths(problem_of(&prefill, 0)), "hopper", 1);
    for (int i = 0; i < 4; i++) {
        kiln_attention d = attention_of((sizes){KILN_F16, 6, 2, 1, 200, 300, 72, 72}, i % 2);
        d.query_lengths = d.key_lengths = KILN_DENSE(KILN_I32, 6);
        verify_offered(with_lengths(problem_of(&d, i / 2 ? KILN_UNALIGNED : 0)), i / 2 ? "" : "hopper", 1);
    }
}

/* ---- Hopper's kernels with each option ---- */

/* Both passes, each with its two best tilings. */
static void verify_hopper(kiln_attention d) {
    if (device->gpu.capability != 90) skip();
    verify_offered(problem_of(&d, 0), "hopper", 2);
    d.op = KILN_ATTENTION_BACKWARD, d.d_o = d.o, d.dq = d.q, d.dk = d.k, d.dv = d.v;
    verify_offered(problem_of(&d, 0), "hopper", 2);
}

/* Blocks take several pairs of tiles, and one tile has no partner. */
static void hopper_blocks_take_many_tiles(void **state) {
    (void)state;
    kiln_attention d = attention_of((sizes){KILN_BF16, 9, 8, 4, 600, 600, 64, 64}, false);
    d.causal = KILN_CAUSAL_LAST;
    verify_hopper(d);
}

static void hopper_takes_wide_heads_and_queries_without_keys(void **state) {
    (void)state;
    kiln_attention d = attention_of((sizes){KILN_F16, 1, 2, 1, 300, 150, 256, 256}, false);
    d.causal = KILN_CAUSAL_LAST;
    verify_hopper(d);
}

static void hopper_takes_dropout_and_sinks(void **state) {
    (void)state;
    kiln_attention d = attention_of((sizes){KILN_F16, 2, 2, 2, 200, 333, 192, 128}, false);
    d.dropout = 0.3f, d.sinks = KILN_DENSE(KILN_F32, 2);
    verify_hopper(d);
}

/* The widest values that leave the backward pass registers for all of these. */
static void hopper_takes_bias_mask_softcap_and_scales(void **state) {
    (void)state;
    kiln_attention d = attention_of((sizes){KILN_BF16, 2, 2, 1, 200, 150, 96, 144}, false);
    d.bias = KILN_DENSE(KILN_F16, 1, 2, 200, 150), d.mask = KILN_DENSE(KILN_BOOL, 2, 1, 1, 150);
    d.softcap = 2, d.flags = KILN_ATTENTION_SCALED;
    verify_hopper(d);
}

/* Some tilings have too few registers for the widest product, which the assembler refuses. This needs no GPU. */
static void hopper_compiles_wide_values_with_one_squad(void **state) {
    (void)state;
    kiln_device *target;
    if (test_device_open("sm:90", &target)) skip();
    kiln_attention d = attention_of((sizes){KILN_F16, 1, 1, 1, 64, 64, 16, 256}, false);
    kiln_plan *plan;
    kiln_plan_options options = {sizeof options, .choice = "attention.gpu_forward hopper tile=64x64x2"};
    assert_ok(kiln_plan_create(target, &d, &options, &plan));
    kiln_plan_destroy(plan);
    kiln_device_close(target);
}

static void decoding_reads_pages_of_any_size(void **state) {
    (void)state;
    for (i64 page = 5; page <= 100; page *= 20) {
        kiln_gqa d = gqa_of((sizes){KILN_F16, 3, 2, 1, 1, 200, 48, 48});
        d.k_cache = d.v_cache = KILN_DENSE(KILN_F16, 3 * 200 / page, 1, page, 48);
        d.block_table = KILN_DENSE(KILN_I32, 3, 200 / page);
        verify_offered(problem_of(&d, 0), "", simulated ? 1 : MOST_CANDIDATES);
    }
}

/* Pages that are smaller and larger than a tile, and lengths that end inside one. */
static void hopper_reads_pages(void **state) {
    (void)state;
    if (device->gpu.capability != 90) skip();
    for (i64 page = 16; page <= 256; page *= 16) {
        kiln_gqa d = gqa_of((sizes){KILN_F16, 3, 4, 2, 150, 768, 128, 128});
        d.k_cache = d.v_cache = KILN_DENSE(KILN_F16, 3 * 768 / page, 2, page, 128), d.window = 300;
        d.block_table = KILN_DENSE(KILN_I32, 3, 768 / page);
        verify_offered(problem_of(&d, 0), "hopper", 2);
    }
}

/* ---- Long sums. With no workspace the keys are not split. ---- */

static void fp8_error_does_not_grow_with_the_keys(void **state) {
    (void)state;
    double errors[2];
    for (int i = 0; i < 2; i++) {
        kiln_attention d = attention_of((sizes){KILN_F8_E4M3, 1, 4, 1, 1, i ? 128 << 10 : 1 << 10, 16, 16}, false);
        d.o.type = KILN_F32, d.lse.type = 0;
        problem *p = problem_of(&d, KILN_LIMIT_WORKSPACE);
        p->operands[ATTN_O].normal = 0;
        errors[i] = verify_offered(p, "", 1);
    }
    assert_true(errors[0] > 0 && errors[1] < 1.5 * errors[0]);
}

static double positive(const problem *p, i64 index, rng *r) {
    (void)p, (void)index;
    return 0.5 + random_real(r) / 2;
}

/* Four heads, whose scores fall, rise gently, rise by more than f16 holds within a tile, and by more than f32 does. */
static double sloping_key(const problem *base, i64 index, rng *r) {
    const attention_problem *p = as_attention(base);
    i64 row = index / p->head_size;
    return (double[]){-0.02, 0.003, 0.02, 0.15}[row / p->rule.keys] * (double)(row % p->rule.keys) + random_real(r) / 8;
}

static void scores_may_keep_rising(void **state) {
    (void)state;
    kiln_attention d = attention_of((sizes){KILN_F16, 1, 4, 4, simulated ? 1 : 70, 600, 16, 16}, false);
    d.scale = 1;
    problem *p = problem_of(&d, 0);
    p->operands[ATTN_Q].trial_value = positive, p->operands[ATTN_K].trial_value = sloping_key;
    verify_offered(p, "", simulated ? 1 : MOST_CANDIDATES);
}

/* Terms of one sign show it if a sum is rounded towards zero, as a matrix unit's are. */
static void long_sums_of_one_sign_stay_in_bounds(void **state) {
    (void)state;
    if (simulated) skip();
    for (u32 type = KILN_F32; type <= KILN_BF16; type++) {
        kiln_attention d = attention_of((sizes){type, 1, 1, 1, 70, 128 << 10, 16, 16}, false);
        problem *p = problem_of(&d, KILN_LIMIT_WORKSPACE);
        p->operands[ATTN_V].trial_value = positive;
        verify_offered(p, "", 4);
    }
}

/* ---- A generation ---- */

enum { STEPS = 50, FIRST_LENGTH = 30, CAPACITY = 256 };

typedef struct {
    const kiln_plan *plan;
    trial trial;
    i32 *lengths;  /* on the device, for each step */
    char *outputs; /* likewise */
    size_t o_bytes;
    int step;
} generation;

static kiln_status queue_step(void *context, void *stream) {
    generation *g = context;
    call c = g->trial.call;
    c.stream = stream;
    TRY(device->backend->copy(device, c.data[ATTN_KEY_LENGTHS], g->lengths + g->step, sizeof(i32), stream));
    TRY(plan_run(g->plan, &c));
    return device->backend->copy(device, g->outputs + g->step++ * g->o_bytes, c.data[ATTN_O], g->o_bytes, stream);
}

/* A real GPU captures all steps in one graph before it runs any, so the host cannot have known a length. */
static void one_plan_serves_a_generation(void **state) {
    (void)state;
    kiln_gqa d = gqa_of((sizes){KILN_F16, 1, 2, 1, 1, CAPACITY, 16, 16});
    kiln_device *cpu;
    kiln_plan *plan, *reference;
    assert_ok(kiln_device_open("cpu", &cpu));
    assert_ok(
        kiln_plan_create(cpu, &d, &(kiln_plan_options){sizeof(kiln_plan_options), .choice = "reference"}, &reference));
    kiln_choice choices[MOST_CANDIDATES];
    size_t count, at = 0;
    assert_ok(kiln_find(device, &d, NULL, choices, COUNT(choices), &count));
    while (at < count && !strstr(choices[at].text, "splits")) at++;
    assert_true(at < count);
    assert_ok(kiln_plan_create(device, &d, &(kiln_plan_options){sizeof(kiln_plan_options), .choice = choices[at].text},
                               &plan));

    generation g = {plan, .o_bytes = kiln_tensor_bytes(&d.o)};
    trial host;
    i32 lengths[STEPS];
    u16 got[STEPS][32];
    for (int i = 0; i < STEPS; i++) lengths[i] = FIRST_LENGTH + i + i / 10 * 40;
    assert_ok(trial_open(&g.trial, plan->problem, NULL, kiln_plan_workspace(plan), 1, true));
    assert_ok(trial_open(&host, reference->problem, NULL, 0, 1, true));
    assert_ok(kiln_alloc(device, sizeof lengths, (void **)&g.lengths));
    assert_ok(kiln_alloc(device, sizeof got, (void **)&g.outputs));
    assert_ok(kiln_copy(device, g.lengths, lengths, sizeof lengths, NULL));
    assert_ok(device->backend->time(device, queue_step, &g, STEPS, &(double){0}));
    assert_ok(kiln_copy(device, got, g.outputs, sizeof got, NULL));
    for (int i = 0; i < STEPS; i++) {
        *(i32 *)host.call.data[ATTN_KEY_LENGTHS] = lengths[i];
        assert_ok(trial_run(&host, reference));
        for (int j = 0; j < COUNT(got[i]); j++)
            assert_true(fabs(f16_to_f32(got[i][j]) - number_load(KILN_F16, host.call.data[ATTN_O], j)) < 1e-3);
    }
    kiln_free(device, g.lengths), kiln_free(device, g.outputs);
    trial_close(&g.trial), trial_close(&host);
    kiln_plan_destroy(plan), kiln_plan_destroy(reference);
    kiln_device_close(cpu);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tiling_is_right),
        cmocka_unit_test(widest_rows_fit_the_least_memory),
        cmocka_unit_test(nothing_past_a_length_counts),
        cmocka_unit_test(hopper_blocks_take_many_tiles),
        cmocka_unit_test(hopper_takes_wide_heads_and_queries_without_keys),
        cmocka_unit_test(hopper_takes_dropout_and_sinks),
        cmocka_unit_test(hopper_takes_bias_mask_softcap_and_scales),
        cmocka_unit_test(hopper_compiles_wide_values_with_one_squad),
        cmocka_unit_test(decoding_reads_pages_of_any_size),
        cmocka_unit_test(hopper_reads_pages),
        cmocka_unit_test(fp8_error_does_not_grow_with_the_keys),
        cmocka_unit_test(scores_may_keep_rising),
        cmocka_unit_test(long_sums_of_one_sign_stay_in_bounds),
        cmocka_unit_test(one_plan_serves_a_generation),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, open_gpu, close_gpu);
}
