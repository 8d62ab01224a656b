/* Convolution in f16 and bf16 on Hopper's copy engine and matrix unit. The product of hopper.h may come after copies of
 * its inputs, and before a kernel that adds up its partial sums or changes the layout of its output. */
#include "ops/conv/hopper.h"

#include "ops/conv/gpu.h"
#include "ops/conv/gpu_fold.h"
#include "ops/conv/gpu_product.h"
#include "ops/conv/gpu_staging.h"
#include <math.h>
#include <stdio.h>

enum { FEWEST_ROWS = 24 /* that are worth a squad's 64 */ };

/* What the product is handed. The workspace has what is staged, folded and restaged, and then any partial sums. */
typedef struct {
    conv_problem problem;
    scene scene;
    bool folds, restages;
    fold_plan fold;
    kiln_tensor restaged; /* the output as relayout.h is to read it, with pixels for channels */
    size_t folded_at, restaged_at, sums_at;
    staging_cost copying;
    gemm finish; /* how the partial sums lie, and the output */
    sum_strides out[2];
} route;

typedef struct {
    hopper_tiling tiling;
    bool partial;
} config;

typedef struct {
    staging_plan staging;
    fold_plan fold;
    size_t folded_at, restaged_at, sums_at;
    int parts; /* 0 if the sums go straight to the output */
    boxes_plan product;
    gemm_plan finish;
    relayout_plan restaging;
    boxes_plan blending; /* in place of product and restaging, if the old output counts */
} state;

/* A phase of the stride has every other pixel of a channels-first line, and memory is slow to take parts of sectors.
 * So such an output is made channels-last first. */
static void restage(route *r) {
    conv_problem *p = &r->problem;
    kiln_tensor *x = &p->base.operands[CONV_X].tensor, dense = kiln_dense(x->type, x->rank, x->shape);
    r->restages = p->pass == PASS_BACKWARD_DATA && p->axis[2].stride > 1 && !p->has_residual &&
                  !(p->base.flags & KILN_UNALIGNED) && conv_x_pixels(p) % 8 == 0 && x->shape[1] % 8 == 0 &&
                  tensor_elements(x) < NARROW_INDEX_LIMIT / 2;
    for (u32 i = 0; i < x->rank; i++) r->restages &= x->shape[i] == 1 || x->stride[i] == dense.stride[i];
    for (const conv_axis *a = p->axis; a < p->axis + 2; a++) /* or the scene would join it to the batch */
        r->restages &= a->x == 1 || a->stride > 1 || a->taps > 1;
    if (!r->restages) return;
    r->restaged = KILN_DENSE(x->type, p->batch, conv_x_pixels(p), x->shape[1]);
    r->copying.seconds += LAUNCH_SECONDS + relayout_seconds(&p->base, &r->restaged, 1);
    *x = kiln_channels_last(dense), p->x = conv_strides_of(x);
}

/* The partial sums as gemm_finish.cu reads them, or none if `part` is 0. */
static sum_strides partial_strides(const scene *s, gemm *finish) {
    conv_product product;
    conv_product_of(s->p, 0, &product);
    *finish = product.gemm;
    if (product.phased) return (sum_strides){0};
    bool weights = s->p->output == CONV_W, rows_inner = weights == finish->swapped;
    i64 pitch = gemm_partial_pitch(finish), group = gemm_size(finish, GEMM_M) * pitch, stride = rows_inner ? pitch : 1;
    sum_strides out = {.row = rows_inner ? 1 : pitch, .group = group, .part = s->p->groups * group, .bytes = 4};
    for (int i = 0; i < PIXEL_AXES; i++) {
        int a = weights ? (i + BATCH) % PIXEL_AXES : i;
        out.column[a] = stride;
        stride *= !weights ? s->slide[a].size : a == BATCH ? s->depth : s->axis[a].taps;
    }
    return out;
}

/* False if the copy engine cannot read the inputs. */
static bool route_of(const conv_problem *p, route *r) {
    r->folds = fold_of(p, &r->fold, &r->problem);
    if (!r->folds) r->problem = *p, r->fold = (fold_plan){0};
    r->copying = (staging_cost){0};
    restage(r);
    int staging = 0, stagings = !r->folds ? 4 : p->output == CONV_W ? 2 : 1; /* only y is left to stage beside folds */
    while (staging < stagings && !scene_of(&r->problem, staging, &r->scene)) staging++;
    if (staging == stagings) return false;

    double restaging = r->copying.seconds;
    r->copying = staging_cost_of(p, staging);
    r->copying.seconds += r->fold.seconds + restaging;
    r->folded_at = r->copying.workspace;
    r->sums_at = r->restaged_at = r->folded_at + r->fold.bytes[0] + r->fold.bytes[1];
    if (r->restages) r->sums_at += (size_t)round_up(2 * tensor_elements(&r->restaged), WORKSPACE_ALIGNMENT);
    r->out[0] = output_strides(&r->scene), r->out[1] = partial_strides(&r->scene, &r->finish);
    return true;
}

static void offer_entry(const conv_problem *p, const route *r, const contest_entry *e, bool is_partial,
                        proposals *out) {
    static const char *const shares[] = {"rows", "columns", "steps"};
    const hopper_tiling *t = &e->tiling;
    /* Split data passes seldom pay, and a channels-first pointwise layer has kernels enough without them. */
    offer_in_tier(out, !conv_hopper_takes(p) || (is_partial && p->output != CONV_W && conv_taps(p) == 1));
    char channels[32] = "";
    if (t->channels) snprintf(channels, sizeof channels, " channels=%d", t->channels);
    size_t workspace = r->sums_at + (is_partial ? gemm_partial_bytes(&r->finish, tiling_parts(t)) : 0);
    offer(out, &(config){*t, is_partial}, sizeof(config), e->seconds + r->copying.seconds, workspace,
          "box=%dx%dx%dx%d taps=%d%s share=%s split=%d%s%s%s", t->extent[3], t->extent[2], t->extent[1], t->extent[0],
          t->taps, channels, shares[t->share], t->splits, t->boxed ? " boxed" : "", r->copying.words,
          r->folds      ? " fold"
          : r->restages ? " restage"
                        : "");
}

static const char *why_not(const conv_problem *p) {
    const conv_strides *out = p->output == CONV_Y ? &p->y : &p->x;
    if (p->base.device->gpu.capability != 90 || type_bytes(p->type) != 2) return "it needs Hopper, and f16 or bf16";
    if (!p->base.flops || !conv_x_pixels(p)) return "an input is empty";
    if (p->groups > 1 && (p->channels % 16 || p->filters % 16)) return "the groups are not multiples of 16 channels";
    if (p->has_residual && memcmp(&p->residual, out, sizeof *out) != 0) return "the residual's strides are not y's";
    return NULL;
}

bool conv_hopper_takes(const conv_problem *p) {
    return !why_not(p) && !conv_reads_y_in_place(p) &&
           (p->pass == PASS_BACKWARD_DATA ? p->channels : p->filters) >= FEWEST_ROWS;
}

static void propose(const problem *base, proposals *out) {
    const conv_problem *p = as_conv(base);
    if (why_not(p)) return decline(out, why_not(p));
    route r;
    if (!route_of(p, &r)) return decline(out, "the copy engine cannot read its inputs");
    contest c = {&r.scene, {r.out[0], r.out[1]}, r.folds && p->output == CONV_W, problem_bytes(base)};
    hold_contest(&c);
    for (int i = 0; i < 2 * MOST_KEPT; i++)
        if (c.best[i % 2][i / 2].seconds < INFINITY) offer_entry(p, &r, &c.best[i % 2][i / 2], i % 2, out);
}

/* The same kernel stores straight to a channels-first output, one element at a time. */
static kiln_status build_restaging(const conv_problem *p, const route *r, const hopper_tiling *t, boxes_load load,
                                   state *s) {
    scene direct = r->scene;
    direct.stride[CONV_X] = pixel_strides_of(p->x);
    sum_strides out = output_strides(&direct);
    tiling_lower(&r->scene, t, &out, &s->blending);
    s->blending.rows_inner = true, s->blending.args.out_copies = 0, load.run_bytes = 2;
    epilogue_form epilogue = conv_epilogue_form(p);
    TRY(boxes_build(&s->blending, &load, p->type, &epilogue, p->base.device));
    return relayout_build(&s->restaging, &p->base, (const kiln_tensor *[]){&r->restaged, NULL}, (i64[]){1, 1});
}

static kiln_status build(kiln_plan *plan) {
    const conv_problem *p = as_conv(plan->problem);
    const config *chosen = (const config *)plan->candidate.config;
    state *s = plan->state;
    route r;
    route_of(p, &r);
    s->fold = r.fold, s->folded_at = r.folded_at, s->restaged_at = r.restaged_at, s->sums_at = r.sums_at;
    s->parts = chosen->partial ? tiling_parts(&chosen->tiling) : 0;
    boxes_load load;
    tiling_load(&r.scene, &chosen->tiling, &r.out[chosen->partial], &load);
    tiling_lower(&r.scene, &chosen->tiling, &r.out[chosen->partial], &s->product);
    /* A layer is likely to be followed by one that starts as it does. */
    s->finish.args.finish_admits = s->product.args.admits = !r.sums_at;
    s->staging.relayout.args.admits = !r.folds;

    TRY(staging_build(plan, r.scene.staging, 0));
    if (r.folds) TRY(fold_build(&s->fold, p));
    if (r.restages) TRY(build_restaging(p, &r, &chosen->tiling, load, s));
    if (s->parts && !s->fold.unfold) TRY(gemm_build_finish(&s->finish, &r.finish, s->parts, p->base.device));
    epilogue_form epilogue = s->parts ? (epilogue_form){.out_type = KILN_F32} : conv_epilogue_form(p);
    return boxes_build(&s->product, &load, p->type, &epilogue, p->base.device);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const conv_problem *p = as_conv(plan->problem);
    const state *s = plan->state;
    void *read[2];
    TRY(staging_run(plan, c, read));
    if (s->fold.fold) TRY(fold_run(&s->fold, c->workspace + s->folded_at, read, c->stream));
    const void *a = read[p->output != CONV_W], *b = read[p->output == CONV_W];
    epilogue_args epilogue = conv_epilogue_args(p, c);
    if (s->parts) {
        void *sums = c->workspace + s->sums_at;
        TRY(boxes_launch(&s->product, a, b, (epilogue_args){.out = sums, .alpha = 1}, c->stream));
        if (s->fold.unfold) return unfold_run(&s->fold, sums, s->parts, epilogue, c->stream);
        gemm_args args;
        gemm_bind(&s->finish, &args, NULL, NULL, epilogue, sums);
        return gemm_launch(&s->finish, &args, c->stream);
    }
    if (!s->restaging.kernel) return boxes_launch(&s->product, a, b, epilogue, c->stream);
    if (c->beta != 0) return boxes_launch(&s->blending, a, b, epilogue, c->stream);
    epilogue.out = c->workspace + s->restaged_at;
    TRY(boxes_launch(&s->product, a, b, epilogue, c->stream));
    return relayout_run(&s->restaging, (const void *[]){epilogue.out, NULL}, (void *[]){c->data[p->output], NULL},
                        c->stream);
}

const solver conv_hopper = {.name = "conv.hopper",
                            .family = &conv_family,
                            .kind = DEVICE_GPU,
                            .capability = 90,
                            .propose = propose,
                            .state_size = sizeof(state),
                            .build = build,
                            .run = run,
                            .pack = staging_pack};
