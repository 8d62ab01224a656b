/* A batch too large for the 32-bit offsets of conv.halo and conv.walk, given to them a piece at a time.
 *
 * In backward weights each piece leaves its dw in the workspace, in f32, and one more launch adds those up. */
#include "core/planner.h"
#include "ops/conv/gpu_window.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    conv_problem problem;
    kiln_plan plan;
} piece;

typedef struct {
    piece pieces[2]; /* all but the last, and the last */
    i64 count;
    size_t sums_bytes;
    gemm_plan finish;
} state;

static bool has_batch(const conv_problem *p, int index) {
    return index == CONV_X || index == CONV_Y || (index == CONV_RESIDUAL && p->has_residual);
}

static i64 image_bytes(const conv_problem *p, int index) {
    const kiln_tensor *t = &p->base.operands[index].tensor;
    return has_batch(p, index) ? t->stride[0] * type_bytes(t->type) : 0;
}

/* A piece of so many images, which starts at a multiple of `step`. */
static void cut(const conv_problem *p, i64 images, i64 step, conv_problem *part) {
    *part = *p;
    part->batch = images;
    part->base.flops *= (double)images / (double)p->batch;
    for (int i = 0; i < p->base.operand_count; i++) {
        if (has_batch(p, i)) part->base.operands[i].tensor.shape[0] = images;
        if (step * image_bytes(p, i) % 16) part->base.flags |= KILN_UNALIGNED;
    }
    if (p->output != CONV_W) return;
    gemm sums = conv_weights_as_product(p);
    part->output_type = KILN_F32;
    part->w = (conv_strides){.outer = gemm_partial_pitch(&sums), .channel = 1};
    for (i64 a = 2, stride = p->channels; a >= 0; stride *= p->axis[a--].taps) part->w.spatial[a] = stride;
}

static kiln_status choose(piece *to) {
    static const char *const names[] = {"conv.halo", "conv.walk"};
    to->plan = (kiln_plan){&to->problem.base};
    candidate *best = &to->plan.candidate;
    for (int i = 0; i < COUNT(names); i++) {
        candidate_list list;
        kiln_status status = candidates_propose(&to->problem.base, names[i], &list);
        if (status == KILN_UNSUPPORTED) continue;
        TRY(status);
        if (!best->solver || list.items[0].choice.seconds < best->choice.seconds) *best = list.items[0];
        free(list.items);
    }
    return best->solver ? KILN_OK : KILN_UNSUPPORTED;
}

static kiln_status divide(const conv_problem *p, state *s) {
    i64 images = power_of_two_above(ceil_div(p->batch, 2));
    for (;; images /= 2) {
        cut(p, images, images, &s->pieces[0].problem);
        if (images < 2 || !window_is_too_large(&s->pieces[0].problem)) break;
    }
    s->count = ceil_div(p->batch, images);
    cut(p, p->batch - (s->count - 1) * images, images, &s->pieces[1].problem);
    gemm sums = conv_weights_as_product(p);
    s->sums_bytes = p->output == CONV_W ? gemm_partial_bytes(&sums, s->count) : 0;
    TRY(choose(&s->pieces[0]));
    return choose(&s->pieces[1]);
}

static void propose(const problem *base, proposals *out) {
    const conv_problem *p = as_conv(base);
    if (!base->flops || p->batch < 2 || !window_is_too_large(p))
        return decline(out, "it has no batch past 32-bit offsets");
    state s;
    if (divide(p, &s)) return decline(out, "neither conv.halo nor conv.walk takes a piece of it");
    const kiln_choice *usual = &s.pieces[0].plan.candidate.choice, *last = &s.pieces[1].plan.candidate.choice;
    size_t workspace = s.sums_bytes + (size_t)max_of((i64)usual->workspace_bytes, (i64)last->workspace_bytes);
    offer(out, NULL, 0, (double)(s.count - 1) * usual->seconds + last->seconds, workspace, "images=%" PRId64 " %s",
          s.pieces[0].problem.batch, usual->text);
}

static kiln_status build(kiln_plan *plan) {
    const conv_problem *p = as_conv(plan->problem);
    state *s = plan->state;
    TRY(divide(p, s));
    for (int i = 0; i < COUNT(s->pieces); i++) {
        kiln_plan *inner = &s->pieces[i].plan;
        if (!(inner->state = plan_alloc(plan, inner->candidate.solver->state_size))) return out_of_memory("a plan");
        TRY(inner->candidate.solver->build(inner));
    }
    gemm sums = conv_weights_as_product(p);
    return s->sums_bytes ? gemm_build_finish(&s->finish, &sums, s->count, p->base.device) : KILN_OK;
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const conv_problem *p = as_conv(plan->problem);
    const state *s = plan->state;
    for (i64 i = 0; i < s->count; i++) {
        call inner = *c;
        for (int k = 0; k < p->base.operand_count; k++)
            if (has_batch(p, k))
                inner.data[k] = (char *)c->data[k] + i * s->pieces[0].problem.batch * image_bytes(p, k);
        if (s->sums_bytes) {
            inner.data[CONV_W] = (float *)c->workspace + i * s->finish.args.partial_size;
            inner.workspace += s->sums_bytes, inner.alpha = 1, inner.beta = 0;
        }
        TRY(plan_run(&s->pieces[i == s->count - 1].plan, &inner));
    }
    return conv_finish_weights(&s->finish, conv_epilogue_args(p, c), c);
}

const solver conv_gpu_pieces = {.name = "conv.pieces",
                                .family = &conv_family,
                                .kind = DEVICE_GPU,
                                .propose = propose,
                                .state_size = sizeof(state),
                                .build = build,
                                .run = run,
                                .only_huge = true};
