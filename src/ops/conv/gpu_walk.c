/* Channels-last depthwise convolution on a GPU, all three passes: choosing and launching walks. See gpu_walk.cuh.
 */
#include "ops/conv/gpu_window.h"

#include "ops/conv/gpu_walk_args.h"

#include <math.h>

enum {
    UNIT_REGISTERS = 65536,
    MOST_REGISTERS = 216,
    FEW_REGISTERS = 168,
    MOST_STRIPS = 3,
    SMALL_FILTER = 9, /* taps */
    MOST_WINDOW = 63,
    BLOCK_THREADS = 128,
    MOST_THREADS = 512,
    SHARED_BYTES = 48 << 10,
};

typedef struct {
    int channels, columns, ahead; /* the kernels' constants */
    int length, lanes, splits;
} config;

typedef struct {
    walk_args args;
    const kernel *kernel;
    launch_shape shape;
    gemm_plan finish;
} state;

static i64 live_cells(const window_problem *w) {
    return ceil_div(span_met(&w->axis[1], w->axis[1].phases), w->axis[1].stride);
}
static i64 taps_of(const window_problem *w) { return w->axis[1].taps * w->axis[2].taps; }
static i64 window_of(const window_problem *w, const config *c) { return span_met(&w->axis[2], c->columns); }
static i64 loads_of(const window_problem *w, const config *c) {
    return w->axis[1].stride * min_of(window_of(w, c), c->columns * w->axis[2].taps);
}

static i64 registers_of(const window_problem *w, const config *c) {
    i64 words = ceil_div((i64)c->channels * type_bytes(w->conv->type), 4);
    i64 values = c->channels * (taps_of(w) + live_cells(w) * w->axis[1].phases * c->columns);
    return round_up(
        values + c->ahead * words * (loads_of(w, c) + (w->weights ? c->columns : 0)) + (w->weights ? 30 : 36), 8);
}

/* Threads on a unit at once. Registers were counted on Hopper; a large block cannot give way if it needs more. A small
 * strided filter also holds many columns' offsets, and a load that is spilled is waited for at once. */
static int resident_threads(const window_problem *w, const config *c) {
    i64 spare = w->weights && w->conv->base.device->gpu.capability != 90 ? 16 : 0;
    if (taps_of(w) <= SMALL_FILTER && w->axis[1].stride > 1) spare += 16;
    return (int)min_of(UNIT_REGISTERS / BLOCK_THREADS / (registers_of(w, c) + spare), 8) * BLOCK_THREADS;
}

/* Backward weights has few large blocks, since each leaves partial sums. */
static int threads_of(const window_problem *w, const config *c) {
    int resident = resident_threads(w, c);
    return !w->weights ? BLOCK_THREADS : resident > MOST_THREADS ? resident / 2 : resident;
}

static i64 cells_down(const window_problem *w) { return ceil_div(w->axis[1].out, w->axis[1].phases); }

static i64 walks_of(const window_problem *w, const config *c) {
    return w->outer * w->axis[0].out * ceil_div(cells_down(w), c->length) * ceil_div(w->axis[2].out, c->columns);
}

static i64 slabs_of(const window_problem *w, const config *c) {
    return ceil_div(w->conv->groups / c->channels, c->lanes);
}

static i64 blocks_of(const window_problem *w, const config *c) {
    return w->weights ? slabs_of(w, c) * c->splits : ceil_div(walks_of(w, c) * c->lanes, BLOCK_THREADS);
}

/* ---- Choosing ---- */

static double estimate(const window_problem *w, const config *c) {
    enum { LOAD_CYCLES = 1100 };
    const kiln_device *device = w->conv->base.device;
    double cells = (double)ceil_div(cells_down(w), ceil_div(cells_down(w), c->length));
    double steps = fmin(cells + (double)live_cells(w) - 1, (double)ceil_div(w->axis[1].in, w->axis[1].stride) + 0.5);
    double products = (double)(taps_of(w) * c->columns * c->channels) / (double)w->axis[2].phases;
    double step = products + (double)(loads_of(w, c) + w->axis[1].phases * c->columns) * (c->channels + 2) + 25;
    double threads = threads_of(w, c), repeats = 1;
    if (w->weights) repeats = (double)ceil_div(walks_of(w, c), (i64)c->splits * (threads_of(w, c) / c->lanes));
    double run_bytes = (double)c->lanes * c->channels * type_bytes(w->conv->type);
    double work = repeats * (steps * step + 150) + 4.0 * (double)taps_of(w) * c->channels;
    double each = (double)ceil_div(blocks_of(w, c), device->units) * threads,
           rounds = ceil(each / resident_threads(w, c));
    double ahead = w->weights && c->ahead > 2 ? 1.9 : c->ahead; /* a third step of x and dy is spilled in part */
    double alone = work + repeats * LOAD_CYCLES * (1 + steps / ahead);
    double working = hypot(each / 128 * work, 0.7 * rounds * alone) / unit_cycles_per_second(device);
    double moving = problem_bytes(&w->conv->base) / device->gpu.memory_rate;
    if (slabs_of(w, c) > 1) moving *= 1 + 16 / run_bytes;
    return LAUNCH_SECONDS + fmax(working, moving) + 0.2 * fmin(working, moving);
}

static void try_lengths(const window_problem *w, config c, config *best, double *least) {
    for (i64 parts = 1; parts <= cells_down(w); parts += ceil_div(parts, 3)) {
        c.length = (int)ceil_div(cells_down(w), parts);
        if (w->weights) {
            i64 rounds = ceil_div(walks_of(w, &c), threads_of(w, &c) / c.lanes);
            i64 room = (i64)w->conv->base.device->units * resident_threads(w, &c) / threads_of(w, &c) / slabs_of(w, &c);
            c.splits = (int)ceil_div(rounds, ceil_div(rounds, max_of(room, 1)));
        }
        double seconds = estimate(w, &c);
        if (seconds < *least) *least = seconds, *best = c;
    }
}

static void offer_walks(const window_problem *w, config c, proposals *out) {
    static const int lanes[] = {32, 48, 16, 64, 24, 40};
    i64 all = w->conv->groups / c.channels;
    config best = c;
    double least = INFINITY;
    for (int i = 0; i < (w->weights ? COUNT(lanes) : 1); i++) {
        c.lanes = (int)(w->weights ? min_of(lanes[i], all) : all);
        try_lengths(w, c, &best, &least);
    }
    size_t workspace = window_partial_bytes(w, best.splits, &least);
    offer(out, &best, sizeof best, least, workspace, "strip=%dx%d ahead=%d", c.columns, c.channels, c.ahead);
}

/* Small filters wait for memory, so they ask far ahead. Large ones wait for arithmetic, and want wide strips. The first
 * few that leave room for enough threads are offered. */
static void offer_strips(const window_problem *w, proposals *out) {
    static const config small[] = {{4, 2, 3}, {2, 4, 3}, {4, 2, 2}, {2, 2, 1}, {0}};
    static const config large[] = {{2, 16, 1}, {2, 7, 1}, {2, 4, 2}, {1, 7, 1}, {2, 4, 1}, {1, 4, 1}, {1, 2, 1}, {0}};
    i64 run = min_of(w->in.channel_run, w->out.channel_run),
        most = w->axis[1].taps == 1 ? MOST_REGISTERS : FEW_REGISTERS;
    config taken[MOST_STRIPS];
    int offered = 0;
    for (const config *wish = taps_of(w) <= SMALL_FILTER ? small : large; wish->channels && offered < MOST_STRIPS;
         wish++) {
        config c = {(int)min_of(wish->channels, run), (int)round_up(wish->columns, w->axis[2].phases), wish->ahead};
        bool repeated = false;
        for (const config *t = taken; t < taken + offered; t++)
            repeated |= c.channels == t->channels && c.columns == t->columns && c.ahead == t->ahead;
        if (repeated || window_of(w, &c) > MOST_WINDOW || registers_of(w, &c) > most) continue;
        offer_walks(w, c, out);
        taken[offered++] = c;
    }
}

static bool is_walkable(const window_problem *w) {
    const window_axis *layers = &w->axis[0], *rows = &w->axis[1];
    bool flat = layers->taps == 1 && layers->stride * layers->phases == 1 && !layers->pad && layers->in == layers->out;
    /* A walk's first cell must meet the input, or lie below it. */
    return flat && rows->stride <= 4 && rows->phases <= 4 && last_met(rows, rows->phases) >= 0;
}

static void propose(const problem *base, proposals *out) {
    const conv_problem *p = as_conv(base);
    window_problem w;
    if (p->channels * p->filters != 1 || p->type == KILN_I8 || !window_problem_of(p, &w) || w.in.stride.channel != 1 ||
        w.out.stride.channel != 1 || !is_walkable(&w)) {
        decline(out, "it is not a channels-last depthwise convolution in one or two dimensions");
        return;
    }
    offer_strips(&w, out);
}

/* ---- Building and running ---- */

static walk_args args_of(const window_problem *w, const config *c) {
    const window_axis *a = w->axis;
    return (walk_args){.in = {NULL, w->in.stride, (i32)a[1].in, (i32)a[2].in},
                       .out = {NULL, w->out.stride, (i32)a[1].out, (i32)a[2].out},
                       .residual = w->residual,
                       .w = w->w,
                       .bias_stride = (i32)w->conv->bias_stride,
                       .channels = (i32)w->conv->groups,
                       .row_origin = (i32)first_met(&a[1]),
                       .column_origin = (i32)first_met(&a[2]),
                       .length = c->length,
                       .lanes = divisor_of(c->lanes),
                       .slabs = divisor_of(slabs_of(w, c)),
                       .slots = threads_of(w, c) / c->lanes,
                       .counts = {divisor_of(a[0].out), divisor_of(ceil_div(cells_down(w), c->length)),
                                  divisor_of(ceil_div(a[2].out, c->columns))},
                       .walks = (i32)walks_of(w, c),
                       .splits = c->splits};
}

/* Where arithmetic is the limit, it pays to compile in the distance between pixels. */
static i64 pitch_of(const window_problem *w) {
    i64 pitch = w->conv->groups;
    return taps_of(w) > SMALL_FILTER && w->in.stride.axis[2] == pitch && w->out.stride.axis[2] == pitch ? pitch : 0;
}

static kiln_status build(kiln_plan *plan) {
    const conv_problem *p = as_conv(plan->problem);
    const config *c = (const config *)plan->candidate.config;
    state *s = plan->state;
    window_problem w;
    window_problem_of(p, &w);
    int threads = threads_of(&w, c), tap_bytes = 4 * (threads + 1) * c->channels;
    i64 taps_at_once = ceil_div(taps_of(&w), ceil_div(taps_of(&w), SHARED_BYTES / tap_bytes));
    s->args = args_of(&w, c);
    s->shape = (launch_shape){.blocks = blocks_of(&w, c),
                              .threads = threads,
                              .shared_bytes = w.weights ? (int)taps_at_once * tap_bytes : 0,
                              .early = true};
    TRY(window_build_finish(&w, c->splits, &s->finish, &s->args.partial));
    kernel_prefix prefix = {0};
    window_prefix(&prefix, &w, w.axis[1].phases);
    PREFIX_CONSTS(&prefix, {"THREADS", threads}, {"RESIDENT", resident_threads(&w, c) / threads},
                  {"WEIGHTS", w.weights}, {"CHANNELS", c->channels}, {"COLUMNS", c->columns}, {"AHEAD", c->ahead},
                  {"WINDOW", window_of(&w, c)}, {"PITCH", pitch_of(&w)}, {"TAPS_AT_ONCE", taps_at_once},
                  {"COLUMN_LEAD", lead_of(&w.axis[2], first_met(&w.axis[2]))});
    if (w.weights)
        return kernel_get(p->base.device, "ops/conv/gpu_walk_weights.cu", "walk_weights", &prefix, &s->kernel);
    return kernel_get(p->base.device, "ops/conv/gpu_walk.cu", "walk_down", &prefix, &s->kernel);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const conv_problem *p = as_conv(plan->problem);
    const state *s = plan->state;
    walk_args args = s->args;
    args.in.data = c->data[p->pass == PASS_BACKWARD_DATA ? CONV_Y : CONV_X];
    args.out.data = c->data[CONV_Y];
    args.w.data = c->data[CONV_W];
    args.epilogue = conv_epilogue_args(p, c);
    args.partial.data = (float *)c->workspace;
    TRY(kernel_launch(s->kernel, s->shape, &args, c->stream));
    return conv_finish_weights(&s->finish, args.epilogue, c);
}

const solver conv_gpu_walk = {.name = "conv.walk",
                              .family = &conv_family,
                              .kind = DEVICE_GPU,
                              .propose = propose,
                              .state_size = sizeof(state),
                              .build = build,
                              .run = run};
