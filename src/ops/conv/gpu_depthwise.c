/* Depthwise convolution on a GPU, all three passes: choosing the strips, and launching. See gpu_depthwise.cuh. */
#include "ops/conv/gpu_partial.h"

#include "ops/conv/gpu_depthwise_args.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    THREADS = 128,
    MOST_PAIRS = 16, /* of a channel and a filter in a group, unless there is only one of either */
    LONG_STRIP = 16,
    MOST_TAPS = 33,
    MOST_WINDOW = 128,
    MOST_SHARED_BYTES = 48 << 10,
    MOST_I8_TERMS = 1024, /* that f32 sums exactly */
};

/* The kernels' constants of the same names, and the split of the strips among blocks. */
typedef struct {
    int channels, lanes, strip, taps, rows;
    int window, window_start, window_run, strip_run;
    int resident;
    i64 repeats, splits;
} config;

typedef struct {
    depthwise_args args;
    const kernel *kernel;
    launch_shape shape;
    gemm_plan finish;
} state;

static bool is_backward(const conv_problem *p) { return p->pass == PASS_BACKWARD_DATA; }
static bool is_weights(const conv_problem *p) { return p->pass == PASS_BACKWARD_WEIGHTS; }

/* One of the two images, in the role that the pass gives it. */
typedef struct {
    conv_strides stride;
    i64 group, size[3];
    u32 type;
} image;

static image image_of(const conv_problem *p, bool strips) {
    const conv_axis *a = p->axis;
    u32 type = strips ? p->output_type : p->type;
    return strips == is_backward(p) ? (image){p->x, p->channels, {a[0].x, a[1].x, a[2].x}, type}
                                    : (image){p->y, p->filters, {a[0].y, a[1].y, a[2].y}, type};
}

static i64 strips_in(const conv_problem *p, const config *c) {
    image s = image_of(p, true);
    return p->batch * s.size[0] * s.size[1] * ceil_div(s.size[2], c->strip);
}

static i64 channel_blocks(const conv_problem *p, const config *c) {
    return ceil_div(p->groups * image_of(p, true).group, (i64)c->lanes * c->channels);
}

/* Blocks for one split of the strips. */
static i64 blocks_in_split(const conv_problem *p, const config *c) {
    return channel_blocks(p, c) * (is_weights(p) ? p->channels * conv_taps(p) / c->rows / c->taps : 1);
}

static i64 shared_bytes(const conv_problem *p, const config *c) {
    i64 entries = is_weights(p) ? THREADS / p->base.device->gpu.wave * c->rows * c->taps
                                : image_of(p, false).group * conv_taps(p);
    return entries * c->lanes * c->channels * 4;
}

/* ---- Shaping a candidate ---- */

/* The longest aligned run, dividing `most`, along the channels or along the columns. */
static i64 run_in(conv_strides s, bool channels, i64 size, i64 most) {
    if ((channels ? s.channel : s.spatial[2]) != 1) return 1;
    i64 others = gcd_of(gcd_of(s.outer, channels ? s.spatial[2] : s.channel), gcd_of(s.spatial[0], s.spatial[1]));
    return gcd_of(gcd_of(most, size), others);
}

static int image_run(const conv_problem *p, bool strips, bool channels, i64 most) {
    image m = image_of(p, strips);
    i64 size = channels ? p->groups : m.size[2];
    i64 run = run_in(m.stride, channels, size, gcd_of(most, min_of(widest_access(&p->base, m.type), 8)));
    return (int)(strips && p->has_residual ? run_in(p->residual, channels, size, run) : run);
}

static i64 floor_div(i64 a, i64 b) { return a >= 0 ? a / b : -ceil_div(-a, b); }

/* Sets the window for the strip and the taps. False if they cannot go together. */
static bool fit_window(const conv_problem *p, config *c) {
    const conv_axis *a = &p->axis[2];
    i64 reach = (c->taps - 1) * a->dilation, shift = c->taps < a->taps ? c->taps * a->dilation : 0;
    i64 low = -a->pad, high = (c->strip - 1) * a->stride + reach - a->pad, step = gcd_of(c->strip * a->stride, shift);
    if (is_backward(p)) {
        if (shift % a->stride) return false;
        low = floor_div(a->pad - reach, a->stride), high = (c->strip - 1 + a->pad) / a->stride;
        step = gcd_of(c->strip, shift) / a->stride;
    }
    bool by_columns = c->channels == 1 && c->lanes == 1;
    c->window_run = by_columns ? image_run(p, false, false, step) : 1;
    c->strip_run = by_columns ? image_run(p, true, false, c->strip) : 1;
    /* So that images of any width share few kernels, runs are the longest, pairs, or none. Only the first are for long
     * strips. */
    i64 longest = min_of(widest_access(&p->base, p->type), 8);
    if (c->window_run < gcd_of(step, longest) ||
        c->strip_run < gcd_of(c->strip, min_of(longest, widest_access(&p->base, p->output_type)))) {
        if (by_columns && c->strip >= LONG_STRIP && c->strip >= 2 * a->stride) return false;
        c->window_run = c->strip_run = (int)min_of(min_of(c->window_run, c->strip_run), 2);
    }
    low = floor_div(low, c->window_run) * c->window_run;
    if (high - low >= MOST_WINDOW) return false;
    c->window_start = (int)low;
    c->window = (int)round_up(high - low + 1, c->window_run);
    return true;
}

static int columns_used(const config *c) { return (int)min_of(c->window, (i64)c->strip * c->taps); }

static i64 registers_of(const conv_problem *p, const config *c) {
    i64 sums = c->strip + (is_weights(p) ? c->rows * c->taps : 0), window = columns_used(c);
    return (sums + window + (c->rows > 1 ? window : 0)) * c->channels + 48;
}

/* Takes as many taps and rows at once as divide the filter and fit in registers. */
static bool fit_filter(const conv_problem *p, config *c) {
    enum { MOST_REGISTERS = 232 };
    const conv_axis *rows = &p->axis[1];
    for (c->taps = (int)min_of(p->axis[2].taps, MOST_TAPS); c->taps; c->taps--)
        if (p->axis[2].taps % c->taps == 0 && fit_window(p, c)) break;
    if (!c->taps) return false;
    /* With a stride, backward data skips the rows that a tap does not meet. */
    c->rows = (int)min_of(rows->taps, is_weights(p)                                            ? 8
                                      : (is_backward(p) && rows->stride > 1) || rows->taps > 3 ? 1
                                                                                               : 3);
    while (c->rows > 1 && (rows->taps % c->rows || registers_of(p, c) > MOST_REGISTERS)) c->rows--;
    while (c->lanes > 1 && shared_bytes(p, c) > MOST_SHARED_BYTES) c->lanes /= 2;
    i64 by_shared = p->base.device->gpu.shared_bytes / (shared_bytes(p, c) + 1024);
    c->resident = (int)min_of(min_of(65536 / THREADS / round_up(registers_of(p, c), 8), 8), by_shared);
    return registers_of(p, c) <= MOST_REGISTERS && shared_bytes(p, c) <= MOST_SHARED_BYTES;
}

/* In cycles of one unit, for one wave: instructions over four schedulers, or lines looked up in the cache. */
static double row_cycles(const conv_problem *p, const config *c) {
    image m = image_of(p, false);
    double stride = is_backward(p) ? 1 / (double)p->axis[2].stride : (double)p->axis[2].stride,
           bytes = type_bytes(p->type);
    double loads = fmin((double)c->window / c->window_run, columns_used(c));
    double products = c->taps * c->strip * c->channels * fmin(stride, 1);
    double instructions =
        products + columns_used(c) * c->channels + loads * (3 + c->channels * bytes / 4) + c->taps + 12;
    double apart = c->lanes > 1 ? (double)llabs(m.stride.channel) * c->channels
                                : (double)llabs(m.stride.spatial[2]) * c->strip * stride;
    double lines = fmax(fmin(32, apart * bytes / 4), c->lanes > 1 ? 32.0 / c->lanes : 1);
    return fmax(instructions / 4, loads * lines + c->taps * (is_weights(p) ? 0 : 1));
}

static double estimate(const conv_problem *p, const config *c) {
    enum { LOAD_CYCLES = 700 };
    const kiln_device *device = p->base.device;
    double rows = is_weights(p) ? c->rows : (double)(image_of(p, false).group * conv_taps(p)) / c->taps;
    if (is_backward(p)) rows = fmax(rows / (double)(p->axis[0].stride * p->axis[1].stride), 1);
    double item = rows * row_cycles(p, c) + 20 + c->strip * (c->channels + 8.0 / c->strip_run) / 2;
    double ending =
        is_weights(p) ? c->rows * c->taps * c->channels * log2(64.0 / c->lanes) : (double)shared_bytes(p, c) / 32;
    double each = (double)ceil_div(blocks_in_split(p, c) * c->splits, device->units), repeats = (double)c->repeats;
    double work = (repeats * item + ending) * THREADS / 32;
    double alone = work + LOAD_CYCLES * (2 + repeats * rows / c->rows);
    double busy = fmax(each * work, fmax(each / c->resident, 1) * alone) / unit_cycles_per_second(device);
    double moving = problem_bytes(&p->base) / device->gpu.memory_rate;
    /* Measured: with lanes on the channels, the rows that strips share come from the far cache. */
    double missed = c->lanes > 1 ? 1.6 : 1;
    return LAUNCH_SECONDS + missed * (fmax(1.2 * busy, moving) + 0.3 * fmin(busy, moving));
}

static void offer_split(const conv_problem *p, config c, i64 splits, proposals *out) {
    i64 rounds = max_of(ceil_div(strips_in(p, &c), THREADS / c.lanes), 1);
    c.repeats = ceil_div(rounds, splits);
    c.splits = ceil_div(rounds, c.repeats);
    double seconds = estimate(p, &c);
    size_t workspace = 0;
    if (is_weights(p) && c.splits > 1) {
        gemm g = conv_weights_as_product(p);
        seconds += gemm_finish_seconds(&g, c.splits, p->base.device);
        workspace = gemm_partial_bytes(&g, c.splits);
    }
    offer(out, &c, sizeof c, seconds, workspace, "strip=%dx%d lanes=%d%s", c.strip, c.channels, c.lanes,
          workspace ? " split" : "");
}

static void offer_strips(const conv_problem *p, int channels, int lanes, proposals *out) {
    static const int strips[] = {1, 4, 8, LONG_STRIP};
    i64 unit = is_backward(p) ? p->axis[2].stride : 1, last = 0;
    int offered = 0;
    for (int i = COUNT(strips) - 1; i >= 0; i--) {
        i64 strip = round_up(strips[i], unit);
        config c = {.channels = channels, .lanes = lanes, .strip = (int)strip};
        bool needless = (i && strips[i - 1] > image_of(p, true).size[2]) || (i < 2 && offered) || strip * channels > 32;
        if (strip == last || needless || !fit_filter(p, &c)) continue;
        last = strip, offered++;
        /* Enough blocks to fill the chip: once over if each ends in a costly reduction, otherwise several times. */
        i64 splits = (i64)p->base.device->units * c.resident * (is_weights(p) ? 1 : 4) / blocks_in_split(p, &c);
        if (is_weights(p)) offer_split(p, c, 1, out);
        if (!is_weights(p) || (splits > 1 && strips_in(p, &c) > THREADS / c.lanes))
            offer_split(p, c, max_of(splits, 1), out);
    }
}

static void offer_channel_runs(const conv_problem *p, i64 channels, proposals *out) {
    int longest = p->channels * p->filters > 1 ? 1 : image_run(p, false, true, image_run(p, true, true, 4));
    for (int run = longest; run >= min_of(longest, 2); run /= 2) {
        /* Whole cache lines, unless that would idle many lanes. */
        i64 lanes = min_of(128 / run / type_bytes(p->type), 32), runs = channels / run;
        while (round_up(runs, lanes) > runs + runs / 7) lanes /= 2;
        offer_strips(p, run, (int)lanes, out);
    }
}

static void propose(const problem *base, proposals *out) {
    const conv_problem *p = as_conv(base);
    image windows = image_of(p, false), strips = image_of(p, true);
    i64 channels = p->groups * strips.group;
    if (p->channels * p->filters > MOST_PAIRS && p->channels > 1 && p->filters > 1)
        decline(out, "its groups are large enough for a matrix product");
    else if (!base->flops || (p->type == KILN_I8 && windows.group * conv_taps(p) > MOST_I8_TERMS))
        decline(out, "its sums are empty, or too long to be exact in f32");
    else if (channels == 1 || (strips.size[2] > 1 && llabs(strips.stride.channel) > llabs(strips.stride.spatial[2])))
        offer_strips(p, 1, 1, out);
    else offer_channel_runs(p, channels, out);
}

/* ---- Building and running ---- */

static depthwise_strides strides_of(conv_strides s) {
    return (depthwise_strides){s.outer, s.channel, s.spatial[0], s.spatial[1], s.spatial[2]};
}

static depthwise_args args_of(const conv_problem *p, const config *c) {
    image windows = image_of(p, false), strips = image_of(p, true);
    const conv_axis *a = p->axis;
    return (depthwise_args){.window = strides_of(windows.stride),
                            .strip = strides_of(strips.stride),
                            .residual = strides_of(p->residual),
                            .w = strides_of(p->w),
                            .bias_stride = p->bias_stride,
                            .window_size = {windows.size[0], windows.size[1], windows.size[2]},
                            .strip_columns = strips.size[2],
                            .channels = p->groups * strips.group,
                            .group = divisor_of(strips.group),
                            .window_group = windows.group,
                            .taps = {a[0].taps, a[1].taps, a[2].taps},
                            .stride = {divisor_of(a[0].stride), divisor_of(a[1].stride)},
                            .dilation = {a[0].dilation, a[1].dilation},
                            .pad = {a[0].pad, a[1].pad},
                            .strips = divisor_of(ceil_div(strips.size[2], c->strip)),
                            .rows = divisor_of(strips.size[1]),
                            .depths = divisor_of(strips.size[0]),
                            .items = strips_in(p, c),
                            .repeats = c->repeats,
                            .channel_blocks = divisor_of(channel_blocks(p, c)),
                            .row_parts = divisor_of(a[1].taps / c->rows),
                            .column_parts = divisor_of(a[2].taps / c->taps),
                            .depth_parts = divisor_of(a[0].taps),
                            .channel_parts = divisor_of(p->channels)};
}

/* Offsets are also formed for places in the padding, which are never read. */
static bool needs_wide_index(const conv_problem *p) {
    image windows = image_of(p, false);
    double reach = 0;
    for (int i = 0; i < p->base.operand_count; i++) {
        const kiln_tensor *t = &p->base.operands[i].tensor;
        reach = fmax(reach, (double)max_of(tensor_span(t), tensor_elements(t)));
    }
    for (int i = 0; i < 3; i++) {
        const conv_axis *a = &p->axis[i];
        double beyond = (double)(max_of(a->y * a->stride - a->x, 0) + a->pad + a->taps * a->dilation + a->stride);
        reach += (beyond + (i == 2 ? MOST_WINDOW : 0)) * (double)max_of(llabs(windows.stride.spatial[i]), 1);
    }
    return reach > NARROW_INDEX_LIMIT;
}

static kiln_status build(kiln_plan *plan) {
    const conv_problem *p = as_conv(plan->problem);
    const config *c = (const config *)plan->candidate.config;
    state *s = plan->state;
    s->args = args_of(p, c);
    s->shape = (launch_shape){.blocks = blocks_in_split(p, c) * c->splits,
                              .threads = THREADS,
                              .shared_bytes = (int)shared_bytes(p, c),
                              .early = true};
    if (is_weights(p) && c->splits > 1) {
        gemm g = conv_weights_as_product(p);
        TRY(gemm_build_finish(&s->finish, &g, c->splits, p->base.device));
        s->args.partial_pitch = s->finish.args.partial_pitch;
        s->args.partial_size = s->finish.args.partial_size;
    }

    kernel_prefix prefix = {0};
    epilogue_form epilogue = conv_epilogue_form(p);
    prefix_index(&prefix, needs_wide_index(p));
    prefix_type(&prefix, "elem", p->type);
    epilogue_prefix(&prefix, &epilogue);
    PREFIX_CONSTS(&prefix, {"THREADS", THREADS}, {"RESIDENT", c->resident}, {"BACKWARD", is_backward(p)},
                  {"STRIDE", p->axis[2].stride}, {"DILATION", p->axis[2].dilation}, {"PAD", p->axis[2].pad},
                  {"CHANNELS", c->channels}, {"LANES", c->lanes}, {"STRIP", c->strip}, {"TAPS", c->taps},
                  {"ROWS", c->rows}, {"WINDOW", c->window}, {"WINDOW_START", c->window_start},
                  {"WINDOW_RUN", c->window_run}, {"STRIP_RUN", c->strip_run});
    if (is_weights(p))
        return kernel_get(p->base.device, "ops/conv/gpu_depthwise_weights.cu", "depthwise_weights", &prefix,
                          &s->kernel);
    return kernel_get(p->base.device, "ops/conv/gpu_depthwise.cu", "depthwise", &prefix, &s->kernel);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const conv_problem *p = as_conv(plan->problem);
    const state *s = plan->state;
    depthwise_args args = s->args;
    args.windows = c->data[is_backward(p) ? CONV_Y : CONV_X];
    args.factors = c->data[is_weights(p) ? CONV_Y : CONV_W];
    args.epilogue = conv_epilogue_args(p, c);
    args.partial = s->finish.finish ? c->workspace : NULL;
    TRY(kernel_launch(s->kernel, s->shape, &args, c->stream));
    return conv_finish_weights(&s->finish, args.epilogue, c);
}

const solver conv_gpu_depthwise = {.name = "conv.depthwise",
                                   .family = &conv_family,
                                   .kind = DEVICE_GPU,
                                   .propose = propose,
                                   .state_size = sizeof(state),
                                   .build = build,
                                   .run = run};
