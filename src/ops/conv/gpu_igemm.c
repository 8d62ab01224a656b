/* Implicit GEMM on a GPU: every pass of every convolution on the matrix main loop, with no im2col buffer.
 *
 * The loop reads any strides, but is fastest on runs of 16 bytes. An input that has none (channels-first under a filter
 * with taps, or an odd number of channels) may first be staged: copied once into the workspace, channels-last. */
#include "ops/conv/gpu.h"
#include "ops/conv/gpu_product.h"
#include "ops/conv/gpu_staging.h"

typedef struct {
    gemm_tiling tiling;
    int staging;
} config;

typedef struct {
    staging_plan staging;
    gemm_plan gemm;
    phases_args phases; /* all but its product */
} state;

static bool has_tile(const gemm_tiling *t, int m, int n, bool hopper) {
    return t->tile.m == m && t->tile.n == n && t->tile.hopper == hopper;
}

/* Beside conv.hopper this solver takes small problems, on which it starts sooner, and pointwise channels-first ones
 * that only it can read in place. Between them the two keep to eight kernels. */
static int tier_of(const conv_problem *p, const gemm *g, bool usual, const gemm_tiling *t) {
    if (t->partial && p->pass == PASS_BACKWARD_DATA && p->channels < 8) return 1; /* conv.halo has kernels enough */
    if (!conv_hopper_takes(p)) return !(usual && t->is_usual);
    bool small = has_tile(t, 64, 64, true), pointwise_first = conv_taps(p) == 1 && p->x.channel != 1;
    bool in_place = g->swapped && !g->access[GEMM_B].along_k && g->access[GEMM_B].run == CONV_PIXEL_RUN;
    if (in_place && p->output != CONV_W) return t->partial || !(small || has_tile(t, 256, 128, true)) ? 2 : 0;
    return usual && (small || (has_tile(t, 16, 16, false) && !t->partial && !pointwise_first)) ? 0 : 2;
}

/* `usual` says that the staging is the one that estimating keeps to. */
static void propose_staging(const conv_problem *p, int staging, bool usual, const conv_product *product,
                            proposals *out) {
    staging_cost copying = staging_cost_of(p, staging);
    gemm_tiling tilings[GEMM_MOST_TILINGS];
    int count = gemm_tilings(&product->gemm, p->base.device, problem_bytes(&p->base), tilings);
    for (const gemm_tiling *t = tilings; t < tilings + count; t++) {
        char words[64];
        offer_in_tier(out, tier_of(p, &product->gemm, usual, t));
        gemm_describe(&product->gemm, t, words, sizeof words);
        offer(out, &(config){*t, staging}, sizeof(config), t->seconds + copying.seconds,
              copying.workspace + t->workspace, "%s%s", words, copying.words);
    }
}

static int run_of(const conv_product *product, int input) {
    return product->gemm.access[input ^ product->gemm.swapped].run;
}

/* An input is usually staged unless it has runs that do not depend on the image's size, or the widest. */
static int usual_staging(const conv_problem *p, const conv_product *direct) {
    if (p->output == CONV_W && p->x.channel != 1 && p->y.channel != 1 && conv_hopper_takes(p)) return 3;
    int staging = 0, widest = 16 / type_bytes(p->type);
    for (int i = GEMM_A; i <= GEMM_B; i++) staging |= (run_of(direct, i) < widest) << i;
    return conv_reads_y_in_place(p) ? staging & ~1 : staging;
}

static void propose(const problem *base, proposals *out) {
    const conv_problem *p = as_conv(base);
    conv_product direct, product;
    conv_product_of(p, 0, &direct);
    int usual = base->flops && conv_x_pixels(p) ? usual_staging(p, &direct) : -1;
    propose_staging(p, 0, usual <= 0, &direct, out);
    for (int staging = 1; staging < 4 && usual >= 0; staging++) {
        conv_product_of(p, staging, &product);
        /* Each copy must lengthen its operand's runs, and its padding must not shorten the other's. */
        bool gains = true;
        for (int i = GEMM_A; i <= GEMM_B; i++) gains &= run_of(&product, i) >= run_of(&direct, i) + (staging >> i & 1);
        if (gains || staging == usual) propose_staging(p, staging, staging == usual, &product, out);
    }
}

static kiln_status build(kiln_plan *plan) {
    static const gemm_kernel phases = {"ops/conv/gpu_phases.cu", "conv_phases"};
    const conv_problem *p = as_conv(plan->problem);
    const config *chosen = (const config *)plan->candidate.config;
    state *s = plan->state;
    conv_product product;
    conv_product_of(p, chosen->staging, &product);
    TRY(staging_build(plan, chosen->staging, chosen->tiling.workspace));
    memcpy(s->phases.axis, product.phases, sizeof product.phases);
    s->phases.filters = product.phase_filters;
    return gemm_build(&s->gemm, &product.gemm, &chosen->tiling, p->base.device, product.phased ? &phases : NULL);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const state *s = plan->state;
    void *read[2];
    TRY(staging_run(plan, c, read));
    phases_args args = s->phases;
    gemm_bind(&s->gemm, &args.gemm, read[GEMM_A], read[GEMM_B], conv_epilogue_args(as_conv(plan->problem), c),
              c->workspace);
    return gemm_launch(&s->gemm, &args.gemm, c->stream);
}

const solver conv_gpu_igemm = {.name = "conv.igemm",
                               .family = &conv_family,
                               .kind = DEVICE_GPU,
                               .propose = propose,
                               .state_size = sizeof(state),
                               .build = build,
                               .run = run,
                               .pack = staging_pack};
