/* Attention on inputs that the fast kernels cannot read as they are: FP8, unaligned, or with awkward strides or head
 * sizes. Each is copied to the workspace once, rather than converted once for every tile that meets it. */
#include "core/planner.h"
#include "ops/attention/gpu.h"
#include "ops/attention/gpu_copy_args.h"

#include <stdlib.h>

enum { THREADS = 256, RUN = 8, INPUTS = 5, MOST_OFFERS = 2 };
static const int inputs[INPUTS] = {ATTN_Q, ATTN_K, ATTN_V, ATTN_DO, ATTN_O};

/* The problem on the copies, and where they are. */
typedef struct {
    attention_problem problem;
    bool copied[INPUTS];
    size_t at[INPUTS], bytes;
} copies;

typedef struct {
    copies copies;
    const kernel *kernels[INPUTS];
    kiln_plan inner;
    attention_state inner_state;
} state;

/* False if nothing needs a copy, or there is no room for them. */
static bool describe_copies(const attention_problem *p, copies *c) {
    *c = (copies){.problem = *p};
    c->problem.type = attention_tile_type(p);
    c->problem.base.flags |= INPUTS_ALIGNED;
    for (int i = 0; i < (p->backward ? INPUTS : 3); i++) {
        kiln_tensor *t = &c->problem.base.operands[inputs[i]].tensor;
        u32 type = inputs[i] == ATTN_O && !type_is_fp8(t->type) ? t->type : c->problem.type;
        c->copied[i] = type != t->type || attention_run(p, (int[]){inputs[i], -1}) < RUN || !attention_maps(t);
        if (!c->copied[i]) continue;
        *t = KILN_DENSE(type, t->shape[0], t->shape[1], t->shape[2], round_up(t->shape[3], RUN));
        c->at[i] = c->bytes;
        c->bytes += (size_t)round_up((i64)kiln_tensor_bytes(t), WORKSPACE_ALIGNMENT);
    }
    c->problem.base.workspace_limit -= c->bytes + WORKSPACE_ALIGNMENT;
    return c->bytes && c->bytes + WORKSPACE_ALIGNMENT <= p->base.workspace_limit;
}

static void propose(const problem *base, proposals *out) {
    const attention_problem *p = as_attention(base);
    if (base->flags & INPUTS_ALIGNED || p->type == KILN_F32 || p->page_size) return;
    copies c;
    candidate_list list;
    if (!describe_copies(p, &c) || candidates_propose(&c.problem.base, NULL, &list)) return;
    double seconds = 2 * (double)c.bytes / base->device->gpu.memory_rate;
    for (int i = 0; i < INPUTS; i++) seconds += c.copied[i] * LAUNCH_SECONDS;
    for (int rank = 0; rank < min_of(list.count, MOST_OFFERS); rank++) {
        const kiln_choice *inner = &list.items[rank].choice;
        offer(out, &rank, sizeof rank, seconds + inner->seconds, c.bytes + inner->workspace_bytes, "%s",
              strchr(inner->text, ' ') + 1);
    }
    free(list.items);
}

static kiln_status build(kiln_plan *plan) {
    const attention_problem *p = as_attention(plan->problem);
    state *s = plan->state;
    candidate_list list;
    describe_copies(p, &s->copies);
    TRY(candidates_propose(&s->copies.problem.base, NULL, &list));
    s->inner = (kiln_plan){&s->copies.problem.base, list.items[*(const int *)plan->candidate.config], &s->inner_state};
    free(list.items);
    for (int i = 0; i < INPUTS; i++) {
        if (!s->copies.copied[i]) continue;
        kernel_prefix prefix = {0};
        PREFIX_CONSTS(&prefix, {"THREADS", THREADS}, {"RUN", attention_run(p, (int[]){inputs[i], -1})},
                      {"FROM_TYPE", attention_tensor(p, inputs[i])->type},
                      {"TO_TYPE", attention_tensor(&s->copies.problem, inputs[i])->type});
        TRY(kernel_get(p->base.device, "ops/attention/gpu_copy.cu", "attention_copy", &prefix, &s->kernels[i]));
    }
    return s->inner.candidate.solver->build(&s->inner);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const state *s = plan->state;
    call inner = *c;
    inner.workspace += s->copies.bytes;
    for (int i = 0; i < INPUTS; i++) {
        if (!s->copies.copied[i]) continue;
        const kiln_tensor *t = attention_tensor(as_attention(plan->problem), inputs[i]);
        i64 runs = ceil_div(t->shape[3], RUN);
        copy_args args = {.from = c->data[inputs[i]],
                          .to = inner.data[inputs[i]] = c->workspace + s->copies.at[i],
                          .size = t->shape[3],
                          .units = t->shape[0] * t->shape[1] * t->shape[2] * runs,
                          .runs = divisor_of(runs),
                          .rows = divisor_of(t->shape[2]),
                          .heads = divisor_of(t->shape[1])};
        memcpy(args.stride, t->stride, sizeof args.stride);
        launch_shape shape = {ceil_div(args.units, THREADS), THREADS, .early = true};
        TRY(kernel_launch(s->kernels[i], shape, &args, c->stream));
    }
    return attention_launch(&s->inner, &inner);
}

const solver attention_gpu_copy = {.name = "attention.gpu_copy",
                                   .family = &attention_family,
                                   .kind = DEVICE_GPU,
                                   .propose = propose,
                                   .state_size = sizeof(state),
                                   .build = build,
                                   .run = run};
