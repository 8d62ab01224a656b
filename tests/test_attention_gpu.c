/* What small random problems do not reach in the GPU's attention. It runs on a real GPU, or else a part of it runs on
 * the simulated one. */
#include "core/verify.h"
#include "ops/attention/gpu.h"
#include "support/attention_rig.h"
#include "support/testing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

extern const solver attention_gpu_forward, attention_gpu_backward;

/* ---- Tilings ---- */

/* Each tiling of a tier, with those of the backward passes side by side. */
static int add_tilings(const problem *base, bool hopper, candidate *to) {
    const attention_problem *p = as_attention(base);
    tiling_choice first[MOST_CANDIDATES / 2], second[MOST_CANDIDATES / 2];
    int firsts = attention_tilings(p, p->backward ? PASS_DQ : PASS_O, hopper, UNSPLIT, first, COUNT(first));
    int seconds = p->backward ? attention_tilings(p, PASS_DK_DV, hopper, UNSPLIT, second, COUNT(second)) : firsts;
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
        assert_true(count >= (simulated ? 1 : 3));
        verify_candidates(p, candidates, count + add_tilings(p, true, candidates + count));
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

/* ---- Lengths and pages ---- */

static void nothing_past_a_length_counts(void **state) {
    (void)state;
    kiln_gqa decode = gqa_of((sizes){KILN_F16, 6, 2, 1, 1, 200, 16, 16});
    verify_required(with_lengths(problem_of(&decode, 0)), "splits", 1);
    if (simulated) return;
    kiln_gqa prefill = gqa_of((sizes){KILN_BF16, 6, 4, 2, 150, 400, 128, 128});
    verify_offered(with_lengths(problem_of(&prefill, 0)), "hopper", 1);
    for (int i = 0; i < 4; i++) {
        kiln_attention d = attention_of((sizes){KILN_F16, 6, 2, 1, 200, 300, 72, 72}, i % 2);
        d.query_lengths = d.key_lengths = KILN_DENSE(KILN_I32, 6);
        verify_offered(with_lengths(problem_of(&d, i / 2 ? KILN_UNALIGNED : 0)), i / 2 ? "" : "hopper", 1);
    }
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

/* The runs of columns do not share out evenly among the blocks, and the short sequences leave some without keys. */
static void clusters_join_their_splits_without_a_workspace(void **state) {
    (void)state;
    if (!device->gpu.cluster) skip();
    kiln_attention d = attention_of((sizes){KILN_F16, simulated ? 1 : 6, 3, 1, 3, 600, 24, 24}, false);
    d.key_lengths = KILN_DENSE(KILN_I32, d.q.shape[0]), d.sinks = KILN_DENSE(KILN_F32, 3);
    problem *p = problem_of(&d, KILN_LIMIT_WORKSPACE);
    p->operands[ATTN_KEY_LENGTHS].trial_value = key_length;
    verify_required(p, "cluster", simulated ? 1 : MOST_CANDIDATES);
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
        cmocka_unit_test(decoding_reads_pages_of_any_size),
        cmocka_unit_test(clusters_join_their_splits_without_a_workspace),
        cmocka_unit_test(fp8_error_does_not_grow_with_the_keys),
        cmocka_unit_test(scores_may_keep_rising),
        cmocka_unit_test(long_sums_of_one_sign_stay_in_bounds),
        cmocka_unit_test(one_plan_serves_a_generation),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, open_gpu, close_gpu);
}
