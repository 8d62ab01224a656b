/* The backward pass on a GPU: each query's numbers, dq, dk and dv, and then the gradients of the bias and the sinks. */
#include "ops/attention/gpu.h"

enum { THREADS = 256, MOST_PASSES = 3, MOST_TILINGS = 2 };

/* Tiles of queries are copied whole, so each head has room for its last. */
static i64 padded_queries(const attention_problem *p, const backward_config *c) {
    i64 padded = 0;
    for (int i = 1; c->kept && i < c->passes; i++)
        padded = max_of(padded, round_up(p->rule.queries, c->tilings[i].cols));
    return padded;
}

/* Offers each pass's best tiling together, then each one's second best, and so on. */
static void offer_passes(const attention_problem *p, bool hopper, bool kept, const attention_pass *passes, int count,
                         proposals *out) {
    static const char *const names[] = {[PASS_DQ] = "dq", [PASS_DK_DV] = "dk,dv", [PASS_DK] = "dk", [PASS_DV] = "dv"};
    tiling_choice best[MOST_PASSES][MOST_TILINGS];
    int found[MOST_PASSES], most = 0;
    for (int i = 0; i < count; i++) {
        found[i] = attention_tilings(p, passes[i], hopper, false, best[i], kept ? MOST_TILINGS : 1);
        if (!found[i]) return;
        most = (int)max_of(most, found[i]);
    }
    for (int rank = 0; rank < most; rank++) {
        backward_config c = {.passes = count, .kept = kept};
        text name = {0};
        double seconds = 0;
        for (int i = 0; i < count; i++) {
            const tiling_choice *choice = &best[i][min_of(rank, found[i] - 1)];
            c.tilings[i] = choice->tiling;
            seconds += choice->seconds;
            text_printf(&name, "%s%s=", i ? " " : "", names[passes[i]]);
            attention_tiling_describe(choice->tiling, &name);
        }
        size_t workspace = (size_t)(p->batch * p->heads * padded_queries(p, &c)) * sizeof(row_numbers);
        if (!name.failed)
            offer(out, &c, sizeof c, kept ? seconds + LAUNCH_SECONDS : 1.5 * seconds, workspace, "%s%s%s",
                  hopper ? "hopper " : "", name.chars, kept ? "" : " lean");
        text_free(&name);
    }
}

static void propose(const problem *base, proposals *out) {
    const attention_problem *p = as_attention(base);
    if (!p->backward) return;
    static const attention_pass together[] = {PASS_DQ, PASS_DK_DV}, apart[] = {PASS_DQ, PASS_DK, PASS_DV};
    bool wide = p->head_size + p->value_size > 256; /* a Hopper squad cannot hold both dk and dv */
    offer_passes(p, true, true, wide ? apart : together, wide ? 3 : 2, out);
    offer_passes(p, false, true, together, 2, out);
    offer_passes(p, false, false, together, 2, out);
}

static kiln_status add_small(kiln_plan *plan, const char *path, const char *entry, attention_step step) {
    kernel_prefix prefix = {0};
    prefix_const(&prefix, "THREADS", step.shape.threads = THREADS);
    return attention_add_step(plan, path, entry, &prefix, step);
}

static kiln_status build(kiln_plan *plan) {
    const attention_problem *p = as_attention(plan->problem);
    const backward_config *c = (const backward_config *)plan->candidate.config;
    attention_args *args = &((attention_state *)plan->state)->args;
    TRY(attention_begin(plan));
    args->padded_queries = padded_queries(p, c);
    work_order rows = {.tiles = divisor_of(args->padded_queries),
                       .owners = divisor_of(p->heads),
                       .units = p->batch * p->heads * args->padded_queries};
    TRY(add_small(plan, "ops/attention/gpu_numbers.cu", "attention_numbers",
                  (attention_step){.shape = {ceil_div(rows.units, THREADS / 4)}, .schedule = rows}));
    for (int i = 0; i < c->passes; i++) TRY(attention_add_tiled(plan, c->tilings[i], 1));

    const kiln_tensor *dbias = attention_tensor(p, ATTN_DBIAS);
    tiling_choice best;
    for (int axis = 0; axis < 4; axis++) args->dbias_shape[axis] = (i32)dbias->shape[axis];
    if (dbias->type && attention_tilings(p, PASS_DBIAS, false, false, &best, 1))
        TRY(attention_add_tiled(plan, best.tiling, 1));
    launch_shape heads = {attention_tensor(p, ATTN_DSINKS)->shape[0], .shared_bytes = THREADS};
    return add_small(plan, "ops/attention/gpu_dsinks.cu", "attention_dsinks", (attention_step){.shape = heads});
}

const solver attention_gpu_backward = {.name = "attention.gpu_backward",
                                       .family = &attention_family,
                                       .kind = DEVICE_GPU,
                                       .propose = propose,
                                       .state_size = sizeof(attention_state),
                                       .build = build,
                                       .run = attention_launch};
