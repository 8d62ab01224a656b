/* Attention's Hopper kernels. Without such a GPU, some are only compiled. */
#include "support/attention_rig.h"
#include "support/devices.h"
#include "support/testing.h"

#include <math.h>

/* ---- Each option ---- */

static void need_hopper(void) {
    if (device->gpu.capability != 90) skip();
}

/* Both passes, each with its two best tilings. */
static void verify_hopper(kiln_attention d) {
    need_hopper();
    verify_offered(problem_of(&d, 0), "hopper", 2);
    d.op = KILN_ATTENTION_BACKWARD, d.d_o = d.o, d.dq = d.q, d.dk = d.k, d.dv = d.v;
    verify_offered(problem_of(&d, 0), "hopper", 2);
}

/* Blocks take several pairs of tiles, and one tile has no partner. */
static void blocks_take_many_tiles(void **state) {
    (void)state;
    kiln_attention d = attention_of((sizes){KILN_BF16, 9, 8, 4, 600, 600, 64, 64}, false);
    d.causal = KILN_CAUSAL_LAST;
    verify_hopper(d);
}

static void takes_wide_heads_and_queries_without_keys(void **state) {
    (void)state;
    kiln_attention d = attention_of((sizes){KILN_F16, 1, 2, 1, 300, 150, 256, 256}, false);
    d.causal = KILN_CAUSAL_LAST;
    verify_hopper(d);
}

static void takes_dropout_and_sinks(void **state) {
    (void)state;
    kiln_attention d = attention_of((sizes){KILN_F16, 2, 2, 2, 200, 333, 192, 128}, false);
    d.dropout = 0.3f, d.sinks = KILN_DENSE(KILN_F32, 2);
    verify_hopper(d);
}

/* The widest values that leave the backward pass registers for all of these. */
static void takes_bias_mask_softcap_and_scales(void **state) {
    (void)state;
    kiln_attention d = attention_of((sizes){KILN_BF16, 2, 2, 1, 200, 150, 96, 144}, false);
    d.bias = KILN_DENSE(KILN_F16, 1, 2, 200, 150), d.mask = KILN_DENSE(KILN_BOOL, 2, 1, 1, 150);
    d.softcap = 2, d.flags = KILN_ATTENTION_SCALED;
    verify_hopper(d);
}

/* Pages that are smaller and larger than a tile, and lengths that end inside one. */
static void reads_pages(void **state) {
    (void)state;
    need_hopper();
    for (i64 page = 16; page <= 256; page *= 16) {
        kiln_gqa d = gqa_of((sizes){KILN_F16, 3, 4, 2, 150, 768, 128, 128});
        d.k_cache = d.v_cache = KILN_DENSE(KILN_F16, 3 * 768 / page, 2, page, 128), d.window = 300;
        d.block_table = KILN_DENSE(KILN_I32, 3, 768 / page);
        verify_offered(problem_of(&d, 0), "hopper", 2);
    }
}

/* ---- All three gradients in one launch ---- */

static void verify_fused(problem *p) { verify_required(p, "dq,dk,dv", 3); }

/* Blocks take several heads, whose sums of dq wait between the tiles of keys. */
static void fused_blocks_take_many_groups(void **state) {
    (void)state;
    need_hopper();
    kiln_attention d = attention_of((sizes){KILN_F16, 70, 8, 4, 150, 300, 64, 64}, true);
    verify_fused(problem_of(&d, 0));
}

/* Tiles of queries that the first, the last or all tiles of keys pass over. */
static void fused_follows_windows_and_lengths(void **state) {
    (void)state;
    need_hopper();
    for (u32 causal = KILN_NOT_CAUSAL; causal <= KILN_CAUSAL_LAST; causal++) {
        kiln_attention d = attention_of((sizes){KILN_BF16, 6, 2, 1, 520, 330, 40, 40}, true);
        d.causal = causal, d.window = 70;
        d.query_lengths = d.key_lengths = KILN_DENSE(KILN_I32, 6);
        verify_fused(with_lengths(problem_of(&d, 0)));
    }
}

static void fused_splits_the_queries(void **state) {
    (void)state;
    need_hopper();
    kiln_attention d = attention_of((sizes){KILN_F16, 1, 2, 1, 1500, 200, 64, 64}, true);
    verify_required(problem_of(&d, 0), "dq,dk,dv=128x64x3 splits", 1);
}

static double far_below(const problem *p, i64 index, rng *r) { return -5 * positive(p, index, r); }

static double low_lse(const problem *p, i64 index, rng *r) {
    (void)p, (void)index, (void)r;
    return -18;
}

/* Then the score of 0 that a key past the end has would be a probability too large for f16. */
static void fused_takes_scores_far_below_zero(void **state) {
    (void)state;
    need_hopper();
    kiln_attention d = attention_of((sizes){KILN_F16, 1, 2, 2, 70, 70, 64, 64}, true);
    d.scale = 0.4;
    problem *p = problem_of(&d, 0);
    p->operands[ATTN_Q].trial_value = positive, p->operands[ATTN_K].trial_value = far_below;
    p->operands[ATTN_LSE].trial_value = low_lse;
    verify_fused(p);
}

/* ---- FP8 ---- */

/* Large enough that a mean of many is no subnormal, whose error would be forgiven. */
static double large_value(const problem *p, i64 index, rng *r) {
    (void)p, (void)index;
    return 150 * random_real(r);
}

static problem *fp8_problem(kiln_attention d, u32 out_type) {
    d.o.type = out_type;
    problem *p = problem_of(&d, 0);
    p->operands[ATTN_V].trial_value = large_value;
    return p;
}

static void fp8_takes_either_sign_of_scale(void **state) {
    (void)state;
    need_hopper();
    for (int i = 0; i < 6; i++) {
        kiln_attention d = attention_of((sizes){KILN_F8_E4M3, 2, 4, 2, 300, 700, 128, 128}, false);
        d.flags = KILN_ATTENTION_SCALED | KILN_ATTENTION_SCALE_AS_GIVEN, d.scale = 0.4 * (i % 3 - 1);
        d.causal = KILN_CAUSAL_LAST, d.lse.type = 0;
        verify_required(fp8_problem(d, i < 3 ? KILN_F8_E4M3 : KILN_BF16), "fp8", 2);
    }
}

static void fp8_follows_windows_and_lengths(void **state) {
    (void)state;
    need_hopper();
    for (int wide = 0; wide < 2; wide++) {
        kiln_attention d = attention_of((sizes){KILN_F8_E5M2, 6, 2, 1, 200, 500, 48, 48}, false);
        d.query_lengths = d.key_lengths = KILN_DENSE(KILN_I32, 6), d.sinks = KILN_DENSE(KILN_F32, 2);
        d.causal = KILN_CAUSAL_LAST, d.window = 150, d.row_max = d.row_factor = d.lse;
        d.o.type = wide ? KILN_F32 : KILN_F8_E5M2;
        verify_required(with_lengths(problem_of(&d, 0)), "fp8", 2);
    }
}

static double one(const problem *p, i64 index, rng *r) {
    (void)p, (void)index, (void)r;
    return 1;
}

/* The first key weighs a million times as much as any other, but has no value. */
static double towering_key(const problem *p, i64 index, rng *r) {
    return index < as_attention(p)->head_size ? 3.5 : random_real(r) / 4;
}

static double value_after_the_first(const problem *p, i64 index, rng *r) {
    return index < as_attention(p)->value_size ? 0 : 200 * positive(p, index, r);
}

/* Against one maximum for the whole row, all that counts would be below E4M3's range; and the matrix unit's own sums
 * would stop growing. */
static void fp8_keeps_many_small_weights(void **state) {
    (void)state;
    need_hopper();
    kiln_attention d = attention_of((sizes){KILN_F8_E4M3, 1, 1, 1, 64, 128 << 10, 16, 16}, false);
    d.lse.type = 0;
    problem *p = problem_of(&d, 0);
    p->operands[ATTN_Q].trial_value = one, p->operands[ATTN_K].trial_value = towering_key;
    p->operands[ATTN_V].trial_value = value_after_the_first;
    verify_required(p, "fp8", MOST_CANDIDATES);
}

static double one_nan_key(const problem *p, i64 index, rng *r) {
    return index == 200 * as_attention(p)->head_size ? NAN : random_real(r);
}

static void fp8_passes_on_the_nan_of_a_key_in_sight(void **state) {
    (void)state;
    need_hopper();
    kiln_attention d = attention_of((sizes){KILN_F8_E4M3, 1, 1, 1, 300, 300, 16, 16}, false);
    d.lse.type = 0, d.causal = KILN_CAUSAL_LAST;
    problem *p = fp8_problem(d, KILN_F8_E4M3);
    p->operands[ATTN_K].trial_value = one_nan_key;
    verify_required(p, "fp8", MOST_CANDIDATES);
}

/* ---- Without a GPU ---- */

static void assert_compiles(kiln_attention d, const char *choice) {
    kiln_device *target;
    if (test_device_open("sm:90", &target)) skip();
    kiln_plan *plan;
    assert_ok(kiln_plan_create(target, &d, &(kiln_plan_options){sizeof(kiln_plan_options), .choice = choice}, &plan));
    assert_string_equal(kiln_plan_describe(plan), choice);
    kiln_plan_destroy(plan);
    kiln_device_close(target);
}

/* Some tilings have too few registers for the widest product, which the assembler refuses. */
static void wide_values_compile_with_one_squad(void **state) {
    (void)state;
    assert_compiles(attention_of((sizes){KILN_F16, 1, 1, 1, 64, 64, 16, 256}, false),
                    "attention.gpu_forward hopper tile=64x64x2");
}

static void fused_and_fp8_compile(void **state) {
    (void)state;
    assert_compiles(attention_of((sizes){KILN_F16, 1, 1, 1, 64, 64, 16, 16}, true),
                    "attention.gpu_backward hopper dq,dk,dv=128x64x3");
    assert_compiles(attention_of((sizes){KILN_F8_E4M3, 1, 1, 1, 64, 64, 16, 16}, false),
                    "attention.gpu_forward hopper fp8 tile=128x128x4");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_take_many_tiles),
        cmocka_unit_test(takes_wide_heads_and_queries_without_keys),
        cmocka_unit_test(takes_dropout_and_sinks),
        cmocka_unit_test(takes_bias_mask_softcap_and_scales),
        cmocka_unit_test(reads_pages),
        cmocka_unit_test(fused_blocks_take_many_groups),
        cmocka_unit_test(fused_follows_windows_and_lengths),
        cmocka_unit_test(fused_splits_the_queries),
        cmocka_unit_test(fused_takes_scores_far_below_zero),
        cmocka_unit_test(fp8_takes_either_sign_of_scale),
        cmocka_unit_test(fp8_follows_windows_and_lengths),
        cmocka_unit_test(fp8_keeps_many_small_weights),
        cmocka_unit_test(fp8_passes_on_the_nan_of_a_key_in_sight),
        cmocka_unit_test(wide_values_compile_with_one_squad),
        cmocka_unit_test(fused_and_fp8_compile),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, open_gpu, close_gpu);
}
