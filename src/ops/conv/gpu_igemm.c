/* Implicit GEMM on a GPU: every pass of every convolution on the matrix main loop, with no im2col buffer.
 *
 * The loop reads any strides, but is fastest on runs of 16 bytes. An input that has none (channels-first under a filter
 * with taps, or an odd number of channels) may first be staged: copied once into the workspace, channels-last. */
#include "blocks/gpu/relayout.h"
#include "ops/conv/gpu.h"
#include "ops/conv/gpu_product.h"

#include <stdio.h>

typedef struct {
    gemm_tiling tiling;
    int staging;
} config;

typedef struct {
    int input[2];
    bool copied[2]; /* staged on each call, at these places in the workspace */
    size_t copy_at[2];
    relayout_plan relayout, packing;
    gemm_plan gemm;
    phases_args phases; /* all but its product */
} state;

static const kiln_tensor *tensor_of(const conv_problem *p, int index) { return &p->base.operands[index].tensor; }
static bool is_packed(const conv_problem *p, int index) {
    return index == CONV_W && p->base.flags & KILN_PACKED_WEIGHTS;
}

static size_t staged_bytes(const conv_problem *p, int index) {
    kiln_tensor staged = relayout_result(tensor_of(p, index), conv_groups_in(p, index));
    return (size_t)round_up(tensor_elements(&staged) * type_bytes(p->type), WORKSPACE_ALIGNMENT);
}

static void propose_staging(const conv_problem *p, int staging, const conv_product *product, proposals *out) {
    static const char *const names[] = {[CONV_X] = "x", [CONV_W] = "w", [CONV_Y] = "y"};
    size_t workspace = 0;
    double copying = 0;
    char staged[16] = "";
    for (int i = GEMM_A; i <= GEMM_B; i++) {
        int index = product->input[i];
        if (!product->staged[i]) continue;
        snprintf(staged + strlen(staged), sizeof staged - strlen(staged), "%s%s",
                 *staged ? "," : " stage=", names[index]);
        if (is_packed(p, index)) continue;
        copying += (workspace ? 0 : LAUNCH_SECONDS) +
                   relayout_seconds(&p->base, tensor_of(p, index), conv_groups_in(p, index));
        workspace += staged_bytes(p, index);
    }
    gemm_tiling tilings[GEMM_MOST_TILINGS];
    int count = gemm_tilings(&product->gemm, p->base.device, problem_bytes(&p->base), tilings);
    for (const gemm_tiling *t = tilings; t < tilings + count; t++) {
        char words[64];
        gemm_describe(&product->gemm, t, words, sizeof words);
        offer(out, &(config){*t, staging}, sizeof(config), t->seconds + copying, workspace + t->workspace, "%s%s",
              words, staged);
    }
}

static int run_of(const conv_product *product, int input) {
    return product->gemm.access[input ^ product->gemm.swapped].run;
}

static void propose(const problem *base, proposals *out) {
    const conv_problem *p = as_conv(base);
    conv_product direct, product;
    conv_product_of(p, 0, &direct);
    propose_staging(p, 0, &direct, out);
    if (!base->flops || !conv_x_pixels(p)) return;
    for (int staging = 1; staging < 4; staging++) {
        conv_product_of(p, staging, &product);
        /* Each copy must lengthen its operand's runs, and its padding must not shorten the other's. */
        bool gains = true;
        for (int i = GEMM_A; i <= GEMM_B; i++) gains &= run_of(&product, i) >= run_of(&direct, i) + product.staged[i];
        if (gains) propose_staging(p, staging, &product, out);
    }
}

static kiln_status build(kiln_plan *plan) {
    static const gemm_kernel phases = {"ops/conv/gpu_phases.cu", "conv_phases"};
    const conv_problem *p = as_conv(plan->problem);
    const config *chosen = (const config *)plan->candidate.config;
    state *s = plan->state;
    conv_product product;
    conv_product_of(p, chosen->staging, &product);

    const kiln_tensor *copies[2] = {0}, *packed[2] = {0};
    i64 groups[2];
    size_t at = chosen->tiling.workspace;
    for (int i = GEMM_A; i <= GEMM_B; i++) {
        int index = s->input[i] = product.input[i];
        groups[i] = conv_groups_in(p, index);
        if (!product.staged[i]) continue;
        if (is_packed(p, index)) {
            packed[i] = tensor_of(p, index);
            plan->packed_bytes = staged_bytes(p, index);
            snprintf(plan->packed_form, sizeof plan->packed_form, "channels-last");
        } else {
            copies[i] = tensor_of(p, index);
            s->copied[i] = true, s->copy_at[i] = at;
            at += staged_bytes(p, index);
        }
    }
    TRY(relayout_build(&s->relayout, &p->base, copies, groups));
    TRY(relayout_build(&s->packing, &p->base, packed, groups));
    memcpy(s->phases.axis, product.phases, sizeof product.phases);
    s->phases.filters = product.phase_filters;
    return gemm_build(&s->gemm, &product.gemm, &chosen->tiling, p->base.device, product.phased ? &phases : NULL);
}

static kiln_status pack(const kiln_plan *plan, const void *weights, void *packed, void *stream) {
    const state *s = plan->state;
    return relayout_run(&s->packing, (const void *[]){NULL, weights}, (void *[]){NULL, packed}, stream);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const state *s = plan->state;
    const void *given[2];
    void *read[2];
    for (int i = GEMM_A; i <= GEMM_B; i++) {
        given[i] = c->data[s->input[i]];
        read[i] = s->copied[i] ? c->workspace + s->copy_at[i] : c->data[s->input[i]];
    }
    TRY(relayout_run(&s->relayout, given, read, c->stream));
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
                               .pack = pack};
