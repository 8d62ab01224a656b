/* The backward pass on a GPU: dq with each query's numbers, dk and dv, then the gradients of bias and sinks. */
#include "ops/attention/gpu.h"

enum { THREADS = 256, MOST_TILINGS = 2, NUMBERS_LANES = 4 };

/* ---- The workspace: the numbers, the waiting sums of dq, and then the parts of one split pass at a time ---- */

/* Tiles of queries are copied whole, so each head has room for its last. */
static i64 padded_queries(const attention_problem *p, const backward_config *c) {
    i64 padded = 0;
    for (int i = 0; c->kept && i < c->passes; i++)
        if (pass_owns_keys(c->choices[i].tiling.pass))
            padded = max_of(padded, round_up(p->rule.queries, c->choices[i].tiling.cols));
    return padded;
}

static size_t numbers_bytes(const attention_problem *p, const backward_config *c) {
    return (size_t)(p->batch * p->heads * padded_queries(p, c)) * sizeof(row_numbers);
}

/* As hopper_dq.cuh has them. */
static size_t waiting_dq_bytes(const attention_problem *p, const backward_config *c) {
    if (c->choices[0].tiling.pass != PASS_FUSED) return 0;
    work_order numbering;
    i64 blocks = attention_tiling_launch(p, c->choices, &numbering).blocks;
    i64 rows = numbering.own_tiles > 1 ? blocks * p->group * padded_queries(p, c) : 0;
    return (size_t)(rows * round_up(p->head_size, 16)) * sizeof(float);
}

/* As gpu_gradient_parts.cuh has them. */
static work_order parts_of(const attention_problem *p, const tiling_choice *choice) {
    int pass = choice->tiling.pass;
    i64 heads = pass_owns_keys(pass) ? p->kv_heads : p->heads,
        rows = pass_owns_keys(pass) ? p->rule.keys : p->rule.queries;
    i64 runs = pass_has_head_sums(pass) * ceil_div(p->head_size, PART_RUN) +
               pass_has_value_sums(pass) * ceil_div(p->value_size, PART_RUN);
    return (work_order){.splits = divisor_of(choice->splits),
                        .tiles = divisor_of(rows),
                        .owners = divisor_of(heads),
                        .pack = divisor_of(runs),
                        .units = choice->splits > 1 ? p->batch * heads * rows * runs : 0};
}

static size_t workspace_bytes(const attention_problem *p, const backward_config *c) {
    i64 runs = 0;
    for (int i = 0; i < c->passes; i++) runs = max_of(runs, c->choices[i].splits * parts_of(p, &c->choices[i]).units);
    return numbers_bytes(p, c) + waiting_dq_bytes(p, c) + (size_t)runs * PART_RUN * sizeof(float);
}

/* ---- Proposing ---- */

static void offer_config(const attention_problem *p, const backward_config *c, double slowdown, proposals *out) {
    static const char *const names[] = {
        [PASS_DQ] = "dq", [PASS_DK_DV] = "dk,dv", [PASS_FUSED] = "dq,dk,dv", [PASS_DK] = "dk", [PASS_DV] = "dv"};
    text name = {0};
    double seconds = 0;
    for (int i = 0; i < c->passes; i++) {
        seconds += c->choices[i].seconds;
        text_printf(&name, "%s%s=", i ? " " : "", names[c->choices[i].tiling.pass]);
        attention_tiling_describe(&c->choices[i], &name);
    }
    if (!name.failed)
        offer(out, c, sizeof *c, slowdown * seconds, workspace_bytes(p, c), "%s%s%s",
              c->choices[0].tiling.hopper ? "hopper " : "", name.chars, c->kept ? "" : " lean");
    text_free(&name);
}

/* Offers each pass's best tiling together; the second best; and the best again, split wherever that helps. False if
 * the tier has none. */
static bool offer_tier(const attention_problem *p, bool hopper, const attention_pass *passes, int count,
                       proposals *out) {
    backward_config first = {.passes = count, .kept = true}, second = first, split = first;
    bool has_second = false, has_split = false;
    for (int i = 0; i < count; i++) {
        tiling_choice best[MOST_TILINGS], divided;
        int found = attention_tilings(p, passes[i], hopper, UNSPLIT, best, MOST_TILINGS);
        if (!found) return false;
        bool helps =
            attention_tilings(p, passes[i], hopper, SPLIT_IN_WORKSPACE, &divided, 1) && divided.seconds < best->seconds;
        first.choices[i] = best[0], second.choices[i] = best[found - 1], split.choices[i] = helps ? divided : best[0];
        has_second |= found > 1, has_split |= helps;
    }
    offer_config(p, &first, 1, out);
    if (has_second) offer_config(p, &second, 1, out);
    if (has_split) offer_config(p, &split, 1, out);
    return true;
}

/* This is for callers without a workspace, so its estimate keeps it behind all others. */
static void offer_lean(const attention_problem *p, proposals *out) {
    backward_config lean = {.passes = 2};
    attention_tilings(p, PASS_DQ, false, UNSPLIT, &lean.choices[0], 1);
    attention_tilings(p, PASS_DK_DV, false, UNSPLIT, &lean.choices[1], 1);
    offer_config(p, &lean, 2.5, out);
}

static void propose(const problem *base, proposals *out) {
    const attention_problem *p = as_attention(base);
    if (!p->backward) return;
    static const attention_pass together[] = {PASS_DQ, PASS_DK_DV}, apart[] = {PASS_DQ, PASS_DK, PASS_DV};
    bool wide = p->head_size + p->value_size > 256; /* a Hopper squad cannot hold both dk and dv */
    if (!offer_tier(p, true, wide ? apart : together, wide ? 3 : 2, out)) offer_tier(p, false, together, 2, out);
    offer_tier(p, true, (attention_pass[]){PASS_FUSED}, 1, out);
    offer_lean(p, out);
}

/* ---- Building ---- */

static kiln_status add_numbers(kiln_plan *plan) {
    const attention_problem *p = as_attention(plan->problem);
    i64 padded = ((attention_state *)plan->state)->args.padded_queries; /* a multiple of a block's share */
    attention_step step = {.shape = {p->batch * p->heads * padded * NUMBERS_LANES / THREADS, THREADS},
                           .schedule = {.tiles = divisor_of(padded), .owners = divisor_of(p->heads)}};
    kernel_prefix prefix = {0};
    PREFIX_CONSTS(&prefix, {"THREADS", THREADS}, {"LANES", NUMBERS_LANES});
    return attention_add_step(plan, "ops/attention/gpu_numbers.cu", "attention_numbers", &prefix, step);
}

static kiln_status add_pass(kiln_plan *plan, const tiling_choice *choice) {
    TRY(attention_add_tiled(plan, choice));
    int pass = choice->tiling.pass;
    attention_step step = {.schedule = parts_of(as_attention(plan->problem), choice)};
    step.shape = (launch_shape){ceil_div(step.schedule.units, THREADS), THREADS};
    kernel_prefix prefix = {0};
    PREFIX_CONSTS(&prefix, {"THREADS", THREADS}, {"OWN_KEYS", pass_owns_keys(pass)},
                  {"HEAD_SUMS", pass_has_head_sums(pass)}, {"VALUE_SUMS", pass_has_value_sums(pass)});
    return attention_add_step(plan, "ops/attention/gpu_gradient_parts.cu", "attention_add_parts", &prefix, step);
}

static kiln_status add_dsinks(kiln_plan *plan) {
    i64 heads = attention_tensor(as_attention(plan->problem), ATTN_DSINKS)->shape[0];
    kernel_prefix prefix = {0};
    prefix_const(&prefix, "THREADS", THREADS);
    return attention_add_step(plan, "ops/attention/gpu_dsinks.cu", "attention_dsinks", &prefix,
                              (attention_step){.shape = {heads, THREADS, .shared_bytes = THREADS}});
}

static kiln_status build(kiln_plan *plan) {
    const attention_problem *p = as_attention(plan->problem);
    const backward_config *c = (const backward_config *)plan->candidate.config;
    attention_state *s = plan->state;
    TRY(attention_begin(plan));
    s->args.padded_queries = padded_queries(p, c);
    s->waiting_dq_at = numbers_bytes(p, c);
    s->gradient_parts_at = s->waiting_dq_at + waiting_dq_bytes(p, c);
    if (c->choices[0].tiling.pass == PASS_FUSED) TRY(add_numbers(plan));
    for (int i = 0; i < c->passes; i++) TRY(add_pass(plan, &c->choices[i]));

    const kiln_tensor *dbias = attention_tensor(p, ATTN_DBIAS);
    tiling_choice best;
    for (int axis = 0; axis < 4; axis++) s->args.dbias_shape[axis] = (i32)dbias->shape[axis];
    if (dbias->type && attention_tilings(p, PASS_DBIAS, false, UNSPLIT, &best, 1))
        TRY(attention_add_tiled(plan, &best));
    return add_dsinks(plan);
}

const solver attention_gpu_backward = {.name = "attention.gpu_backward",
                                       .family = &attention_family,
                                       .kind = DEVICE_GPU,
                                       .propose = propose,
                                       .state_size = sizeof(attention_state),
                                       .build = build,
                                       .run = attention_launch};
