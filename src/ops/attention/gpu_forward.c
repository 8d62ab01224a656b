/* The forward pass and GQA on a GPU: append to the caches, attend, and join the keys' splits if there are any. */
#include "ops/attention/gpu.h"

enum { APPEND_THREADS = 256, VALUES_THREADS = 256, MOST_TILINGS = 3 };

static i64 part_rows(const attention_problem *p, const tiling_choice *c) {
    return c->splits > 1 && !c->clustered ? c->splits * p->batch * p->heads * p->rule.queries : 0;
}

static i64 part_pitch(const attention_problem *p) { return round_up(p->value_size, PART_RUN); }

/* The workspace holds the parts, and then the laid-out values. */
static i64 parts_bytes(const attention_problem *p, const tiling_choice *c) {
    i64 bytes = part_rows(p, c) * (part_pitch(p) + 2) * (i64)sizeof(float);
    return c->tiling.fp8 ? round_up(bytes, WORKSPACE_ALIGNMENT) : bytes;
}

static i64 value_tiles(const attention_problem *p, attention_tiling t) {
    return t.fp8 ? p->batch * p->kv_heads * ceil_div(p->rule.keys, t.cols) : 0;
}

static void offer_tier(const attention_problem *p, bool hopper, split_kind split, proposals *out) {
    tiling_choice best[MOST_TILINGS];
    int count = attention_tilings(p, PASS_O, hopper, split, best, COUNT(best));
    for (const tiling_choice *c = best; c < best + count; c++) {
        text name = {0};
        attention_tiling_describe(c, &name);
        size_t workspace =
            (size_t)(parts_bytes(p, c) + value_tiles(p, c->tiling) * attention_value_tile_bytes(p, c->tiling));
        if (!name.failed)
            offer(out, c, sizeof *c, c->seconds, workspace, "%stile=%s",
                  c->tiling.fp8 ? "hopper fp8 "
                  : hopper      ? "hopper "
                                : "",
                  name.chars);
        text_free(&name);
    }
}

static void propose(const problem *base, proposals *out) {
    const attention_problem *p = as_attention(base);
    if (p->backward) return;
    for (int hopper = 0; hopper < 2; hopper++)
        for (split_kind split = UNSPLIT; split <= SPLIT_IN_CLUSTER; split++) offer_tier(p, hopper, split, out);
}

static kiln_status add_append(kiln_plan *plan) {
    const attention_problem *p = as_attention(plan->problem);
    i64 run = attention_run(p, (int[]){ATTN_NEW_K, ATTN_NEW_V, ATTN_K, ATTN_V, ATTN_Q, ATTN_O, -1});
    run = gcd_of(run, p->interleaved ? 2 * p->rotary_pairs : p->rotary_pairs);
    i64 heads = 2 * p->kv_heads + (p->rotary_pairs ? p->heads : 0), runs = p->head_size / run;
    attention_step step = {.schedule = {.splits = divisor_of(runs),
                                        .owners = divisor_of(heads),
                                        .tiles = divisor_of(p->rule.queries),
                                        .units = runs * heads * p->rule.queries * p->batch}};
    step.shape = (launch_shape){ceil_div(step.schedule.units, APPEND_THREADS), APPEND_THREADS};
    kernel_prefix prefix = {0};
    PREFIX_CONSTS(&prefix, {"THREADS", APPEND_THREADS}, {"APPEND_RUN", run}, {"PAIRS", p->rotary_pairs},
                  {"INTERLEAVED", p->interleaved}, {"ANGLE_TYPE", attention_tensor(p, ATTN_COS)->type});
    return attention_add_step(plan, "ops/attention/gpu_append.cu", "gqa_append", &prefix, step);
}

static kiln_status add_values(kiln_plan *plan, const tiling_choice *c) {
    const attention_problem *p = as_attention(plan->problem);
    attention_tiling t = c->tiling;
    ((attention_state *)plan->state)->values_at = (size_t)parts_bytes(p, c);
    int shared_bytes = t.fp8 == FP8_BOTH ? (int)attention_value_tile_bytes(p, t) : 0;
    attention_step step = {
        .shape = {value_tiles(p, t), VALUES_THREADS, shared_bytes},
        .schedule = {.tiles = divisor_of(ceil_div(p->rule.keys, t.cols)), .owners = divisor_of(p->kv_heads)},
        .tiling = {.fp8 = t.fp8}};
    kernel_prefix prefix = {0};
    PREFIX_CONSTS(&prefix, {"THREADS", VALUES_THREADS}, {"COLS", t.cols});
    return attention_add_step(plan, "ops/attention/hopper_values.cu", "attention_values", &prefix, step);
}

static kiln_status add_combine(kiln_plan *plan, int splits) {
    const attention_problem *p = as_attention(plan->problem);
    attention_state *s = plan->state;
    parts_args *parts = &s->args.parts;
    i64 shape[5] = {splits, p->batch, p->heads, p->rule.queries, part_pitch(p)}, rows = 1;
    parts->o_stride[4] = 1;
    for (int axis = 3; axis >= 0; rows *= shape[axis--])
        parts->top_stride[axis] = rows, parts->o_stride[axis] = rows * part_pitch(p);
    s->tops_at = (size_t)(rows * part_pitch(p)) * sizeof(float);
    s->sums_at = s->tops_at + (size_t)rows * sizeof(float);
    kernel_prefix prefix = {0};
    attention_step step = {.shape = merge_prepare(p->base.device, shape, KILN_F32, PART_RUN, parts, &prefix)};
    return attention_add_step(plan, "ops/attention/gpu_combine.cu", "attention_combine", &prefix, step);
}

static kiln_status build(kiln_plan *plan) {
    const tiling_choice *c = (const tiling_choice *)plan->candidate.config;
    TRY(attention_begin(plan));
    if (as_attention(plan->problem)->rule.generating) TRY(add_append(plan));
    if (c->tiling.fp8) TRY(add_values(plan, c));
    TRY(attention_add_tiled(plan, c));
    return c->splits > 1 && !c->clustered ? add_combine(plan, c->splits) : KILN_OK;
}

#define FORWARD_SOLVER(solver_name, solver_family)                                                                     \
    {                                                                                                                  \
        .name = solver_name, .family = &solver_family, .kind = DEVICE_GPU, .propose = propose,                         \
        .state_size = sizeof(attention_state), .build = build, .run = attention_launch                                 \
    }

const solver attention_gpu_forward = FORWARD_SOLVER("attention.gpu_forward", attention_family);
const solver gqa_gpu = FORWARD_SOLVER("gqa.gpu", gqa_family);
