/* Convolution in f16 and bf16 on Hopper's copy engine and matrix unit: see hopper.h. */
#include "ops/conv/hopper.h"

#include "ops/conv/gpu.h"
#include "ops/conv/gpu_fold.h"
#include "ops/conv/gpu_product.h"
#include "ops/conv/gpu_staging.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_KEPT = 64, FEWEST_STEPS = 2, FEWEST_ROWS = 24 };

typedef struct {
    hopper_tiling tiling;
    int staging;
    bool partial;
    size_t partial_bytes;
} config;

typedef struct {
    staging_plan staging;
    fold_plan fold;
    size_t folds_at; /* in the workspace, after the partial sums and what is staged */
    int parts;       /* 0 if the sums go straight to the output */
    boxes_plan product;
    gemm_plan finish;
} state;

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

/* The quickest few tilings, for those that store straight to the output and for the others. */
typedef struct {
    scene scene;
    gemm finish;
    sum_strides out[2];
    bool always_partial;
    double bytes;
    int kept;
    struct entry {
        hopper_tiling tiling;
        double seconds;
    } best[2][MOST_KEPT];
} contest;

static bool enter(contest *c, const hopper_tiling *t, boxes_load *load) {
    const scene *s = &c->scene;
    const kiln_device *device = s->p->base.device;
    bool partial = tiling_parts(t) > 1 || c->always_partial;
    if ((partial && !c->out[1].part) || !tiling_load(s, t, &c->out[partial], load)) return false;
    load->bytes = c->bytes;
    double inside = 1, rounds = (double)ceil_div(load->jobs, device->units);
    for (int a = 0; a < BATCH; a++) inside *= share_inside(s, a, t->extent[a]);
    load->steps *= inside + (1 - inside) / rounds; /* the longest job sets the pace of a single round */
    double seconds = boxes_seconds(load, device);
    if (partial)
        seconds += 1.2 * LAUNCH_SECONDS + 4.0 * (double)c->out[1].part * tiling_parts(t) / device->gpu.memory_rate;
    struct entry *best = c->best[partial];
    int at = c->kept;
    for (; at && seconds < best[at - 1].seconds; at--)
        if (at < c->kept) best[at] = best[at - 1];
    if (at < c->kept) best[at] = (struct entry){*t, seconds};
    return true;
}

/* Unsplit, and split so that the jobs fill the units once or twice. */
static void enter_splits(contest *c, hopper_tiling t) {
    boxes_load load = {0};
    t.splits = 1;
    enter(c, &t, &load);
    if (!load.jobs) return;
    i64 units = c->scene.p->base.device->units, jobs = load.jobs, last = 1;
    double steps = load.steps * load.reuses;
    i64 fewest = (i64)ceil(steps * load.slices * 16 / LONGEST_SUM);
    for (i64 rounds = 1; rounds <= 2; rounds++) {
        i64 splits = max_of(fewest, min_of(rounds * units / jobs, (i64)fmin(load.steps, steps / FEWEST_STEPS)));
        if (splits > last && splits < 1 << 16) last = t.splits = (int)splits, enter(c, &t, &(boxes_load){0});
        if (units % jobs < units / 8) break;
    }
}

static void enter_data_passes(contest *c, int taps) {
    hopper_tiling tilings[MOST_BOXES];
    for (int i = search_boxes(&c->scene, taps, tilings); i--;) {
        for (tilings[i].share = SHARE_ROWS; tilings[i].share <= SHARE_COLUMNS; tilings[i].share++)
            if (tilings[i].share == SHARE_COLUMNS ||
                (c->scene.rows > BOX_LINE && tiling_pixels(&tilings[i]) <= BOX_WIDEST))
                enter_splits(c, tilings[i]);
    }
}

static void enter_weights(contest *c, int taps) {
    const scene *s = &c->scene;
    hopper_tiling tilings[MOST_BOXES];
    for (int i = search_boxes(s, taps, tilings); i--;) {
        hopper_tiling t = tilings[i];
        for (int most = BOX_LINE; most <= (taps > 1 ? BOX_LINE : 2 * BOX_WIDEST) && most - BOX_LINE < s->depth;
             most += BOX_LINE) {
            t.channels = taps > 1 ? BOX_LINE : (int)round_up(ceil_div(s->depth, ceil_div(s->depth, most)), 8);
            if (t.channels <= most - BOX_LINE) continue;
            for (t.share = SHARE_ROWS; t.share <= SHARE_STEPS; t.share++) {
                if (t.share == SHARE_COLUMNS ? t.channels > BOX_LINE
                                             : t.share == SHARE_ROWS || tiling_pixels(&t) % 32 == 0)
                    enter_splits(c, t);
            }
        }
    }
}

static void offer_entry(const contest *c, const struct entry *e, bool is_partial, const staging_cost *copying,
                        proposals *out) {
    const hopper_tiling *t = &e->tiling;
    static const char *const shares[] = {"rows", "columns", "steps"};
    if (getenv("FEATURES")) {
        boxes_load l;
        tiling_load(&c->scene, t, &c->out[is_partial], &l);
        double inside = 1;
        for (int a = 0; a < BATCH; a++) inside *= share_inside(&c->scene, a, t->extent[a]);
        boxes_plan b = {0};
        tiling_lower(&c->scene, t, &c->out[is_partial], &b);
        printf("F\t%dx%dx%dx%d,%d,%d,%d,%d\t%ld %f %f %d %d %d %d %d %d %f %f %f %d %d %f %f %d %d\n", t->extent[3],
               t->extent[2], t->extent[1], t->extent[0], t->taps, t->channels, t->share, t->splits, l.jobs, l.steps,
               l.slices, l.width, l.reuses, l.stage_bytes[0], l.stage_bytes[1], l.sum_bytes, l.run_bytes, l.waste,
               c->bytes, inside, b.args.operand[0].copies, b.args.operand[1].copies, copying->seconds * 1e6,
               is_partial * 4.0 * c->out[1].part * tiling_parts(t), b.rows_inner, boxes_are_narrow(&l));
    }
    char channels[32] = "";
    if (t->channels) snprintf(channels, sizeof channels, " channels=%d", t->channels);
    size_t partial = is_partial ? gemm_partial_bytes(&c->finish, tiling_parts(t)) : 0;
    offer(out, &(config){*t, c->scene.staging, is_partial, partial}, sizeof(config), e->seconds + copying->seconds,
          partial + copying->workspace, "box=%dx%dx%dx%d taps=%d%s share=%s split=%d%s", t->extent[3], t->extent[2],
          t->extent[1], t->extent[0], t->taps, channels, shares[t->share], t->splits, copying->words);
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
    bool backward = p->pass == PASS_BACKWARD_DATA;
    return !why_not(p) && (backward ? p->channels : p->filters) >= FEWEST_ROWS;
}

static void propose(const problem *base, proposals *out) {
    const conv_problem *p = as_conv(base);
    if (why_not(p)) return decline(out, why_not(p));
    if (!conv_hopper_takes(p)) offer_in_tier(out, 1);
    fold_plan fold;
    conv_problem folded;
    bool folds = fold_of(p, &fold, &folded);
    contest c = {.always_partial = folds && p->output == CONV_W,
                 .kept = getenv("KEPT") ? atoi(getenv("KEPT")) : 3,
                 .bytes = problem_bytes(base)};
    int staging = 0;
    while (staging < 4 && !scene_of(folds ? &folded : p, staging, &c.scene)) staging++;
    if (staging == 4 || (folds && staging > c.always_partial))
        return decline(out, "the copy engine cannot read its inputs");
    c.out[0] = output_strides(&c.scene), c.out[1] = partial_strides(&c.scene, &c.finish);
    for (int i = 0; i < c.kept; i++) c.best[0][i].seconds = c.best[1][i].seconds = INFINITY;

    i64 taps = c.scene.tap_axis < 0 ? 1 : c.scene.slide[c.scene.tap_axis].taps;
    if (p->output == CONV_W) taps = ceil_div(taps, ceil_div(taps, BOX_WIDEST / BOX_LINE));
    void (*enter_all)(contest *, int) = p->output == CONV_W ? enter_weights : enter_data_passes;
    enter_all(&c, 1);
    if (taps > 1 && taps <= BOX_LONGEST) enter_all(&c, (int)taps);

    staging_cost copying = staging_cost_of(p, staging);
    if (folds)
        copying.seconds += fold.seconds, copying.workspace += fold.bytes[0] + fold.bytes[1],
            strcat(copying.words, " fold");
    for (int i = 0; i < 2 * c.kept; i++)
        if (c.best[i % 2][i / 2].seconds < INFINITY) offer_entry(&c, &c.best[i % 2][i / 2], i % 2, &copying, out);
}

static kiln_status build(kiln_plan *plan) {
    const conv_problem *p = as_conv(plan->problem);
    const config *chosen = (const config *)plan->candidate.config;
    state *s = plan->state;
    conv_problem folded;
    bool folds = fold_of(p, &s->fold, &folded);
    if (folds) TRY(fold_build(&s->fold, p));
    s->folds_at = chosen->partial_bytes + staging_cost_of(p, chosen->staging).workspace;
    TRY(staging_build(plan, chosen->staging, chosen->partial_bytes));

    scene seen;
    scene_of(folds ? &folded : p, chosen->staging, &seen);
    gemm finish;
    s->parts = chosen->partial ? tiling_parts(&chosen->tiling) : 0;
    sum_strides out = s->parts ? partial_strides(&seen, &finish) : output_strides(&seen);
    if (s->parts && !s->fold.unfold) TRY(gemm_build_finish(&s->finish, &finish, s->parts, p->base.device));

    boxes_load load;
    tiling_load(&seen, &chosen->tiling, &out, &load);
    tiling_lower(&seen, &chosen->tiling, &out, &s->product);
    s->product.args.admits = !chosen->staging && !folds;
    epilogue_form epilogue = s->parts ? (epilogue_form){.out_type = KILN_F32} : conv_epilogue_form(p);
    return boxes_build(&s->product, &load, p->type, &epilogue, p->base.device);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const conv_problem *p = as_conv(plan->problem);
    const state *s = plan->state;
    void *read[2];
    TRY(staging_run(plan, c, read));
    if (s->fold.fold) TRY(fold_run(&s->fold, c->workspace + s->folds_at, read, c->stream));
    int a = p->output != CONV_W;
    epilogue_args epilogue = conv_epilogue_args(p, c), to_workspace = {.out = c->workspace, .alpha = 1};
    TRY(boxes_launch(&s->product, read[a], read[!a], s->parts ? to_workspace : epilogue, c->stream));
    if (s->fold.unfold) return unfold_run(&s->fold, c->workspace, s->parts, epilogue, c->stream);
    gemm_args args;
    gemm_bind(&s->finish, &args, NULL, NULL, epilogue, c->workspace);
    return gemm_launch(&s->finish, &args, c->stream);
}

const solver conv_hopper = {.name = "conv.hopper",
                            .family = &conv_family,
                            .kind = DEVICE_GPU,
                            .propose = propose,
                            .state_size = sizeof(state),
                            .build = build,
                            .run = run,
                            .pack = staging_pack};
