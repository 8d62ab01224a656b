/* Convolution on halo tiles, all three passes: offering tiles, and launching. See gpu_halo.cuh. */
#include "ops/conv/gpu_halo.h"

enum { MOST_WALKED_TAPS = 36 };

typedef struct {
    halo_args args;
    const kernel *kernel;
    launch_shape shape;
    gemm_plan finish;
} state;

static i64 partial_count(const halo_problem *h, const halo_config *c) {
    return (i64)c->splits * (h->banded ? halo_steps(h, c->tile) : 1);
}

static void offer_tiles(const halo_problem *h, proposals *out) {
    halo_tile tiles[HALO_MOST_TILES];
    for (int i = 0, count = halo_tiles(h, tiles); i < count; i++) {
        halo_tile t = tiles[i];
        halo_config c = {t};
        double seconds = halo_fit(h, &c);
        if (!seconds) continue;
        size_t workspace = window_partial_bytes(&h->window, partial_count(h, &c), &seconds);
        offer(out, &c, sizeof c, seconds, workspace, "%srows=%d cells=%d channels=%d waves=%d stages=%d%s",
              h->banded ? "banded " : "", t.rows, 16 * t.m_tiles, (int)halo_channels(h, t, true), t.waves, t.stages,
              t.direct ? " direct" : "");
    }
}

/* Channels-last depthwise convolution is conv.walk's, unless its filter is deep or too large for registers. */
static bool is_for_walks(const conv_problem *p) {
    bool last = p->x.channel == 1 && p->y.channel == 1;
    return last && p->channels * p->filters == 1 && p->axis[0].taps == 1 && conv_taps(p) <= MOST_WALKED_TAPS;
}

static void propose(const problem *base, proposals *out) {
    const conv_problem *p = as_conv(base);
    halo_problem h;
    const char *trouble = is_for_walks(p) ? "a walk is faster" : halo_problem_of(p, &h);
    if (trouble) decline(out, trouble);
    else offer_tiles(&h, out);
}

/* ---- Building and running ---- */

static void finish_divisors(halo_args *a) {
    divisor *all[] = {a->cells,      a->cells + 1, a->cells + 2,     a->tiles,       a->tiles + 1, a->tiles + 2,
                      &a->in.across, &a->in.down,  &a->in.positions, &a->out.across, &a->out.down, &a->out.positions};
    for (int i = 0; i < COUNT(all); i++) *all[i] = divisor_of(all[i]->value);
}

static bool has_whole_moves(const halo_problem *h, halo_tile t, const window_image *m) {
    i64 channels = m->group * gcd_of(h->window.conv->groups, (i64)t.units * h->bundle);
    return channels % (h->banded ? min_of(t.units, m->pack) : m->pack) == 0;
}

static void prefix_halo(kernel_prefix *prefix, const halo_problem *h, halo_tile t) {
    const window_image *in = &h->window.in, *out = &h->window.out;
    window_prefix(prefix, &h->window, t.rows);
    PREFIX_CONSTS(prefix, {"BANDED", h->banded}, {"BUNDLE", h->bundle}, {"GROUP_IN", in->group},
                  {"GROUP_OUT", out->group}, {"LAYER_TAPS", h->window.axis[LAYER_AXIS].taps}, {"PACKS", h->packs},
                  {"PACK_STEP", h->pack_step}, {"N_TILES", h->n_tiles}, {"ALLOW_TF32", !halo_splits_f32(h)});
    PREFIX_CONSTS(prefix, {"THREADS", 32 * (i64)t.waves}, {"RESIDENT", halo_resident(h, t)}, {"STAGES", t.stages},
                  {"ROWS", t.rows}, {"UNITS", t.units}, {"M_TILES", t.m_tiles}, {"JOBS", t.jobs}, {"PLANES", t.planes},
                  {"SLICES", halo_slices(h, t)});
    PREFIX_CONSTS(prefix, {"IN_CHANNEL_RUNS", has_channel_runs(in)}, {"IN_WHOLE", has_whole_moves(h, t, in)},
                  {"IN_WALK", halo_walk(h, t, true)}, {"BATCH", halo_batch(h, t)});
    PREFIX_CONSTS(prefix, {"OUT_CHANNEL_RUNS", has_channel_runs(out)}, {"OUT_WHOLE", has_whole_moves(h, t, out)},
                  {"OUT_WALK", halo_walk(h, t, false)}, {"SUMS_PLANE", halo_sums_plane(h, t)},
                  {"DIRECT", t.direct ? halo_direct_run(h) : 0},
                  {"CHANNELS_FIRST", t.direct && out->stride.channel != 1});
}

static kiln_status build(kiln_plan *plan) {
    const conv_problem *p = as_conv(plan->problem);
    const halo_config *c = (const halo_config *)plan->candidate.config;
    state *s = plan->state;
    halo_problem h;
    halo_problem_of(p, &h);
    s->args = (halo_args){.residual = h.window.residual,
                          .bias_stride = (i32)p->bias_stride,
                          .w = h.window.w,
                          .groups = (i32)p->groups,
                          .layer_stride = (i32)h.window.axis[LAYER_AXIS].stride,
                          .layer_dilation = (i32)h.window.axis[LAYER_AXIS].dilation,
                          .pad = {(i32)h.window.axis[0].pad, (i32)h.window.axis[1].pad, (i32)h.window.axis[2].pad},
                          .column_lead = (i32)lead_of(&h.window.axis[COLUMN_AXIS], h.column_origin),
                          .slabs = divisor_of(halo_slabs(&h, c->tile)),
                          .splits = c->splits};
    s->shape = (launch_shape){.blocks = s->args.slabs.value * c->splits,
                              .threads = 32 * c->tile.waves,
                              .shared_bytes = (int)halo_lay_out(&h, c, &s->args),
                              .early = true};
    finish_divisors(&s->args);
    TRY(window_build_finish(&h.window, partial_count(&h, c), &s->finish, &s->args.partial));
    kernel_prefix prefix = {0};
    prefix_halo(&prefix, &h, c->tile);
    if (h.window.weights)
        return kernel_get(p->base.device, "ops/conv/gpu_halo_weights.cu", "halo_weights", &prefix, &s->kernel);
    return kernel_get(p->base.device, "ops/conv/gpu_halo.cu", "halo", &prefix, &s->kernel);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const conv_problem *p = as_conv(plan->problem);
    const state *s = plan->state;
    halo_args args = s->args;
    args.in.data = c->data[p->pass == PASS_BACKWARD_DATA ? CONV_Y : CONV_X];
    args.out.data = c->data[CONV_Y];
    args.w.data = c->data[CONV_W];
    args.epilogue = conv_epilogue_args(p, c);
    args.partial.data = (float *)c->workspace;
    TRY(kernel_launch(s->kernel, s->shape, &args, c->stream));
    return conv_finish_weights(&s->finish, args.epilogue, c);
}

const solver conv_gpu_halo = {.name = "conv.halo",
                              .family = &conv_family,
                              .kind = DEVICE_GPU,
                              .propose = propose,
                              .state_size = sizeof(state),
                              .build = build,
                              .run = run};
