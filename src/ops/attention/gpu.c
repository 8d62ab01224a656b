/* Building and running the launches of attention on a GPU. */
#include "ops/attention/gpu.h"

#include <assert.h>

int attention_run(const attention_problem *p, const int *operands) {
    int run = 16 / type_bytes(attention_tile_type(p));
    for (; *operands >= 0; operands++) {
        const kiln_tensor *t = attention_tensor(p, *operands);
        if (!t->type) continue;
        int own = last_axis_run(&p->base, t, run);
        bool takes_two = own * type_bytes(t->type) == 16 && t->shape[3] % run == 0; /* f32 beside 16-bit tiles */
        run = takes_two ? run : own;
    }
    return run;
}

int attention_input_run(const attention_problem *p) {
    if (p->base.flags & INPUTS_ALIGNED) return 8;
    bool reads_o = p->backward || p->rotary_pairs;
    return attention_run(p, (int[]){ATTN_Q, ATTN_K, ATTN_V, ATTN_DO, reads_o ? ATTN_O : -1, -1});
}

bool attention_is_plain(const attention_problem *p) {
    return p->softcap == 0 && !attention_has(p, ATTN_BIAS) && !p->scaled && p->type != KILN_F32 && p->scale > 1e-20 &&
           p->scale < 1e3;
}

static void prefix_problem(kernel_prefix *prefix, const attention_problem *p, bool kept, int fp8) {
    int out_run = attention_run(p, p->backward ? (int[]){ATTN_DQ, ATTN_DK, ATTN_DV, -1} : (int[]){ATTN_O, -1});
    prefix_type(prefix, "elem", attention_tile_type(p));
    PREFIX_CONSTS(prefix, {"TYPE", p->type}, {"ELEM_TYPE", attention_tile_type(p)}, {"HEAD", p->head_size},
                  {"VALUE", p->value_size}, {"O_TYPE", attention_tensor(p, ATTN_O)->type},
                  {"DO_TYPE", attention_tensor(p, ATTN_DO)->type},
                  {"OUT_TYPE", attention_tensor(p, p->backward ? ATTN_DQ : ATTN_O)->type},
                  {"RUN", attention_input_run(p)}, {"OUT_RUN", out_run}, {"PLAIN", fp8 || attention_is_plain(p)},
                  {"FP8", fp8}, {"SCALED", p->scaled}, {"PAGED", p->page_size > 0}, {"KEPT", kept},
                  {"SINKS", attention_has(p, ATTN_SINKS)}, {"HAS_LSE", attention_has(p, ATTN_LSE)},
                  {"EXACT_TOP", p->scaled || attention_has(p, ATTN_ROW_MAX) || attention_has(p, ATTN_ROW_FACTOR)});
}

kiln_status attention_add_step(kiln_plan *plan, const char *path, const char *entry, kernel_prefix *prefix,
                               attention_step step) {
    attention_state *s = plan->state;
    assert(s->step_count < MOST_STEPS);
    if (!step.shape.blocks) {
        text_free(&prefix->lines);
        return KILN_OK;
    }
    bool kept = s->args.padded_queries && step.tiling.pass != PASS_DQ; /* that pass writes them */
    if (!step.only_for_amax) prefix_problem(prefix, as_attention(plan->problem), kept, step.tiling.fp8);
    step.shape.early = true;
    attention_step *added = &s->steps[s->step_count++];
    *added = step;
    TRY(kernel_get(plan->problem->device, path, entry, prefix, &added->kernel));
    return kernel_check_room(added->kernel, added->shape);
}

static void prefix_tiling(kernel_prefix *prefix, const attention_problem *p, attention_tiling t) {
    PREFIX_CONSTS(prefix, {"ROW_WAVES", t.row_waves}, {"KEY_WAVES", t.key_waves}, {"COL_WAVES", t.col_waves},
                  {"COLS", t.cols}, {"STAGES", t.stages}, {"OWN_STAGES", t.own_stages},
                  {"BLOCKS", attention_tiling_blocks(p, t)}, {"TAKE_TURNS", t.take_turns}, {"STAGES_O", t.stages_o},
                  {"INBOX_AT", attention_inbox_at(p, t)}, {"PAGE_BOX", PAGE_BOX},
                  {"WORKER_REGISTERS", attention_worker_registers(t)});
    PREFIX_CONSTS(prefix, {"OWN_KEYS", pass_owns_keys(t.pass)}, {"HEAD_SUMS", pass_has_head_sums(t.pass)},
                  {"VALUE_SUMS", pass_has_value_sums(t.pass)}, {"FUSED", t.pass == PASS_FUSED},
                  {"PACKED", t.pass == PASS_O && !t.hopper});
}

static void prefix_options(kernel_prefix *prefix, const attention_problem *p, attention_tiling t) {
    bool ragged = attention_has(p, ATTN_QUERY_LENGTHS) || attention_has(p, ATTN_KEY_LENGTHS) || p->page_size;
    /* GQA's first launch holds this one back until the lengths are final. */
    bool knows_keys = !ragged || p->rule.generating;
    PREFIX_CONSTS(prefix, {"RAGGED", t.hopper && !t.fp8 && ragged},
                  {"LOOKS_AHEAD", t.key_waves > 1 && knows_keys && attention_input_run(p) > 1},
                  {"CAPPED", p->softcap != 0}, {"DROPS", p->drops}, {"MASKED", attention_has(p, ATTN_MASK)},
                  {"BIAS_TYPE", attention_tensor(p, ATTN_BIAS)->type}, {"MASK_RUN", attention_key_run(p, t, ATTN_MASK)},
                  {"BIAS_RUN", attention_key_run(p, t, ATTN_BIAS)});
}

static const char *path_of(attention_tiling t) {
    if (t.pass == PASS_DBIAS) return "ops/attention/gpu_dbias.cu";
    if (t.pass != PASS_O) return t.hopper ? "ops/attention/hopper_backward.cu" : "ops/attention/gpu_backward.cu";
    if (t.fp8 == FP8_BOTH) return "ops/attention/hopper_forward_fp8.cu";
    return t.hopper ? "ops/attention/hopper_forward.cu" : "ops/attention/gpu_forward.cu";
}

/* KILN_ALLOW_TF32 is not taken up: the exponential would magnify the rounding of q and k past the bound. */
kiln_status attention_add_tiled(kiln_plan *plan, const tiling_choice *choice) {
    const attention_problem *p = as_attention(plan->problem);
    attention_tiling t = choice->tiling;
    attention_step step = {.tiling = t, .reads_rotated_q = p->rotary_pairs};
    step.shape = attention_tiling_launch(p, choice, &step.schedule);
    kernel_prefix prefix = {0};
    prefix_tiling(&prefix, p, t);
    prefix_options(&prefix, p, t);
    const char *entry = t.pass == PASS_DBIAS ? "attention_dbias"
                        : p->backward        ? "attention_backward"
                                             : "attention_forward";
    return attention_add_step(plan, path_of(t), entry, &prefix, step);
}

kiln_status attention_begin(kiln_plan *plan) {
    const attention_problem *p = as_attention(plan->problem);
    if (max_of(p->batch, p->heads) > INT32_MAX)
        return failure(KILN_UNSUPPORTED, "%s: a GPU takes fewer than 2^31 sequences and heads", p->base.family->name);
    attention_args *args = &((attention_state *)plan->state)->args;
    *args = (attention_args){.rule = p->rule,
                             .batch = (i32)p->batch,
                             .heads = (i32)p->heads,
                             .group = divisor_of(p->group),
                             .page_size = divisor_of(p->page_size),
                             .last_page = (i32)(attention_tensor(p, ATTN_K)->shape[0] - 1),
                             .last_angle = (i32)(attention_tensor(p, ATTN_COS)->shape[0] - 1),
                             .scale = (float)p->scale,
                             .softcap = (float)p->softcap,
                             .dropout = p->dropout};
    for (int i = 0; i < COUNT(args->layout); i++) {
        args->layout[i].type = attention_tensor(p, i)->type;
        memcpy(args->layout[i].stride, attention_tensor(p, i)->stride, sizeof args->layout[i].stride);
    }
    if (!p->scaled) return KILN_OK;
    return attention_add_step(plan, "ops/attention/gpu_clear.cu", "attention_clear", &(kernel_prefix){0},
                              (attention_step){.shape = {1, p->base.device->gpu.wave}, .only_for_amax = true});
}

/* ---- Running ---- */

static bool wants_amax(const attention_problem *p, const call *c) {
    for (int i = ATTN_AMAX_S; i < ATTN_OPERANDS; i++)
        if (p->base.operands[i].role == OUTPUT && c->data[i]) return true;
    return false;
}

static kiln_status map_operand(const attention_problem *p, const call *c, int index, int rows, tensor_map *map) {
    kiln_device *device = p->base.device;
    if (!c->data[index] || !device->backend->map_tensor) return KILN_OK;
    kiln_tensor t = *attention_tensor(p, index);
    if (type_is_fp8(t.type)) { /* pairs of them move as 16-bit numbers */
        t.type = KILN_BF16, t.shape[3] /= 2;
        for (int axis = 0; axis < 3; axis++) t.stride[axis] /= 2;
    }
    return device->backend->map_tensor(device, &t, c->data[index], rows, map);
}

static kiln_status launch_hopper(const attention_problem *p, const attention_step *step, const call *c,
                                 const attention_args *attention) {
    hopper_args args = {.attention = *attention};
    attention_tiling t = step->tiling;
    const int queries[] = {step->reads_rotated_q ? ATTN_O : ATTN_Q, ATTN_DO}, keys[] = {ATTN_K, ATTN_V};
    const int *own = pass_owns_keys(t.pass) ? keys : queries, *other = pass_owns_keys(t.pass) ? queries : keys;
    for (int i = 0; i < (t.fp8 ? 1 : 2); i++) {
        TRY(map_operand(p, c, own[i], 16 * t.row_waves, &args.own[i]));
        TRY(map_operand(p, c, other[i], p->page_size ? PAGE_BOX : t.cols, &args.other[i]));
    }
    if (t.stages_o) TRY(map_operand(p, c, ATTN_O, 16 * t.row_waves, &args.own[2]));
    return kernel_launch(step->kernel, step->shape, &args, c->stream);
}

/* Only those parts that the plan uses mean anything. */
static void share_out_workspace(const attention_state *s, char *workspace, attention_args *args) {
    args->numbers = args->parts.o = (void *)workspace;
    args->parts.top = (float *)(workspace + s->tops_at);
    args->parts.sum = (float *)(workspace + s->sums_at);
    args->values = workspace + s->values_at;
    args->waiting_dq = (float *)(workspace + s->waiting_dq_at);
    args->gradient_parts = (float *)(workspace + s->gradient_parts_at);
}

kiln_status attention_launch(const kiln_plan *plan, const call *c) {
    const attention_problem *p = as_attention(plan->problem);
    const attention_state *s = plan->state;
    attention_args args = s->args;
    memcpy(args.data, c->data, sizeof args.data);
    if (c->workspace) share_out_workspace(s, c->workspace, &args);
    for (const attention_step *step = s->steps; step < s->steps + s->step_count; step++) {
        if (step->only_for_amax && !wants_amax(p, c)) continue;
        if (step->reads_rotated_q) args.data[ATTN_Q] = args.data[ATTN_O], args.layout[ATTN_Q] = args.layout[ATTN_O];
        args.schedule = step->schedule;
        TRY(step->tiling.hopper ? launch_hopper(p, step, c, &args)
                                : kernel_launch(step->kernel, step->shape, &args, c->stream));
    }
    return KILN_OK;
}
