/* Depthwise convolution on a CPU, with one channel and one filter in each group: all three passes.
 * Tile:  a box of the target's pixels for a slab of groups.
 * Flow:  channels-last f32 is read and written where it lies; any other form, and any epilogue, goes through a buffer.
 *        The weights' gradient sums a share of a slab's tiles, and shares are added in order.
 * Why:   small filters are bound by memory, so every copy shows. */
#include "ops/conv/cpu_depthwise_scheme.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A tile adds at most MOST_RUNS times to each sum of the weights' gradient. */
enum { MOST_TAPS = 1024, MOST_RUNS = 256 };

static i64 runs_in_row(const scheme *d) {
    i64 width = d->s.tile[WIDTH];
    return min_of(d->gap.pixel, width) * ceil_div(ceil_div(width, d->gap.pixel), d->kernels->run_pixels);
}

static i64 pieces_in_run(const scheme *d) {
    i64 taps = d->g.weights.size[WIDTH];
    return min_of(d->gap.tap, taps) * ceil_div(ceil_div(taps, d->gap.tap), PIECE_TAPS);
}

static size_t workspace_bytes(const scheme *d) {
    return d->s.splits > 1 ? (size_t)(d->s.splits * slab_count(d) * d->weight_floats) * sizeof(float) : 0;
}

/* Gives the buffer's floats, or more than the scratch has. */
static i64 lay_out(const i64 size[BOX_AXES], i64 floats, i64 stride[BOX_AXES]) {
    stride[GROUP] = stride[CHANNEL] = 1;
    for (int i = WIDTH; i >= OUTER; i--) stride[i] = floats, floats = min_of(floats * size[i], 2 * (i64)SCRATCH_FLOATS);
    return round_up(floats, LINE_FLOATS);
}

static void set_tile(scheme *d, settings s) {
    d->s = s;
    memcpy(d->source_size, s.tile, sizeof s.tile);
    for (int i = DEPTH; i < PLACE_AXES; i++) {
        tap_rule r = d->g.rule[i];
        i64 reach = (s.tile[i] - 1) * r.up + (d->g.weights.size[i] - 1) * llabs(r.dilation);
        d->source_size[i] = min_of(min_of(reach / r.down + 1, d->g.source.size[i]), SCRATCH_FLOATS);
    }
    i64 odd = d->g.target.size[GROUP] - d->whole[GROUP];
    i64 pixel = spread(round_up(s.tile[GROUP] + odd, d->g.product->lanes));
    d->source_floats = lay_out(d->source_size, pixel, d->source_stride);
    d->target_floats = lay_out(s.tile, pixel, d->target_stride);
    d->weight_floats = lay_out(d->g.weights.size, pixel, d->weight_stride);
}

/* With the whole target as its tile. */
static scheme scheme_of(const conv_problem *p) {
    scheme d = {geometry_of(p, p->pass == PASS_BACKWARD_DATA), .kernels = ISA_PICK(p->base.device, conv_depthwise)};
    settings s = {.splits = is_gradient(&d)};
    memcpy(d.whole, d.g.target.size, sizeof d.whole);
    d.whole[GROUP] -= d.whole[GROUP] % d.g.product->lanes;
    for (int i = 0; i < BOX_AXES; i++) s.tile[i] = max_of(d.whole[i], 1);
    tap_rule r = d.g.rule[WIDTH];
    d.gap = gaps_of(r, d.g.weights.size[WIDTH] > 1 ? llabs(r.dilation) : 1);
    set_tile(&d, s);
    return d;
}

/* ---- Choosing ---- */

/* How many times too large the tile is. A source that is read in place should stay in the cache all the same. */
static double excess(const scheme *d) {
    const i64 *tile = d->s.tile;
    double runs = (double)runs_in_row(d), floats = (double)(source_buffer(d) + d->target_floats);
    double most = (floats + (double)((1 + is_gradient(d)) * d->weight_floats)) / SCRATCH_FLOATS;
    most = larger(most, (double)d->source_floats / SCRATCH_FLOATS);
    most = larger(most, larger((double)max_of(tile[DEPTH], tile[HEIGHT]) / MOST_SIDE,
                               runs * (double)pieces_in_run(d) / MOST_PIECES));
    if (!is_gradient(d)) return most;
    return larger(most, runs * (double)tile[OUTER] * (double)tile[DEPTH] * (double)tile[HEIGHT] / MOST_RUNS);
}

static double move_cycles(const scheme *d, const tensor_view *v, const i64 *size, const i64 *stride) {
    box_block block = {0};
    memcpy(block.size, size, sizeof block.size);
    block.size[GROUP] = d->s.tile[GROUP];
    box b = box_of(v, &block, stride);
    const double copying = 0.5, waiting = 0.3; /* the shares of a move that the lookahead leaves */
    return d->g.box->cycles(&b, v->operand == d->g.problem->output) * (is_direct(v) ? waiting : copying);
}

/* Read in place, what a tile shares with the one before it is still in the cache. */
static double source_cycles(const scheme *d) {
    if (!is_direct(&d->g.source)) return move_cycles(d, &d->g.source, d->source_size, d->source_stride);
    i64 size[BOX_AXES];
    memcpy(size, d->source_size, sizeof size);
    size[WIDTH] = min_of(size[WIDTH], ceil_div(d->s.tile[WIDTH] * d->g.rule[WIDTH].up, d->g.rule[WIDTH].down));
    return move_cycles(d, &d->g.source, size, d->source_stride);
}

static double estimate(const scheme *d) {
    const geometry *g = &d->g;
    const i64 *tile = d->s.tile;
    double places = (double)runs_in_row(d) * (double)tile[GROUP] / g->product->lanes, rows = 1;
    for (int i = OUTER; i < WIDTH; i++) {
        places *= (double)tile[i];
        rows *= smaller((double)g->weights.size[i] / (double)g->rule[i].down, (double)g->source.size[i]);
    }
    double run = d->kernels->run_pixels, taps = (double)g->weights.size[WIDTH], pieces = (double)pieces_in_run(d);
    double row = (run * taps / 2 + pieces * run / 2 + taps) / (double)g->rule[WIDTH].down;
    double weights = move_cycles(d, &g->weights, g->weights.size, d->weight_stride);
    double multiplying = places * (2 * run + rows * row);
    if (method_of(d) == BY_STREAMS)
        multiplying = places / (double)runs_in_row(d) * (double)tile[WIDTH] *
                      (1 + rows * taps + 30.0 * g->product->lanes / (double)tile[GROUP]);
    if (method_of(d) == BY_WINDOWS)
        multiplying = places / (double)runs_in_row(d) * (40 + (double)tile[WIDTH] * (1 + 1.5 * rows));
    double cycles = 500 + multiplying + source_cycles(d) + move_cycles(d, &g->target, tile, d->target_stride);
    i64 slabs = slab_count(d), tiles = max_of(tile_count(d) / slabs, 1), threads = g->problem->base.threads;
    if (!is_gradient(d))
        return threaded_seconds(g->problem,
                                (double)slabs * (double)tiles * cycles + (double)max_of(slabs, threads) * weights,
                                slabs * tiles);
    cycles = (cycles + (double)d->weight_floats / 8) * (double)ceil_div(tiles, d->s.splits);
    return threaded_seconds(g->problem, (double)(slabs * d->s.splits) * (cycles + weights), slabs * d->s.splits);
}

static bool halve(scheme *d, int axis, bool may_split) {
    settings s = d->s;
    i64 unit = axis == GROUP ? d->g.product->lanes : axis == WIDTH ? d->kernels->run_pixels * d->gap.pixel : 1;
    if (axis == WIDTH && s.tile[axis] <= unit) unit = 1;
    if (s.tile[axis] <= unit) return false;
    s.tile[axis] = even_block(d->whole[axis], round_up(ceil_div(s.tile[axis], 2), unit), unit);
    i64 slabs = ceil_div(d->whole[GROUP], s.tile[GROUP]), threads = d->g.problem->base.threads;
    if (may_split)
        s.splits = max_of(min_of(threads / gcd_of(threads, slabs), box_block_count(d->whole, s.tile) / slabs), 1);
    set_tile(d, s);
    return true;
}

/* Halves the tile, each time on the axis where that costs least, and offers the best that fits on the way. */
static void offer_best(scheme d, bool may_split, proposals *out) {
    scheme best = d;
    double least = excess(&d) <= 1 ? estimate(&d) : INFINITY;
    for (;;) {
        scheme next = d;
        double seconds = INFINITY;
        for (int axis = OUTER; axis <= GROUP; axis++) {
            scheme half = d;
            double estimated = halve(&half, axis, may_split) ? estimate(&half) : INFINITY;
            if (estimated < seconds) next = half, seconds = estimated;
        }
        if (seconds == INFINITY || seconds > 2 * least) break;
        d = next;
        if (excess(&d) <= 1 && seconds < least) best = d, least = seconds;
    }
    if (least == INFINITY || may_split != (best.s.splits > 1)) return;
    const i64 *t = best.s.tile;
    offer(out, &best.s, sizeof best.s, least, workspace_bytes(&best),
          "tile=%" PRId64 "x%" PRId64 "x%" PRId64 "x%" PRId64 "x%" PRId64 " splits=%" PRId64, t[OUTER], t[DEPTH],
          t[HEIGHT], t[WIDTH], t[GROUP], best.s.splits);
}

static void propose(const problem *base, proposals *out) {
    const conv_problem *p = as_conv(base);
    if (p->channels != 1 || p->filters != 1 || p->type == KILN_I8 || conv_taps(p) > MOST_TAPS) {
        decline(out, "it takes floating-point groups of one channel and one filter, with up to 1024 taps");
        return;
    }
    if (p->groups < ISA_PICK(base->device, product_kernel)->lanes || !p->batch || !conv_x_pixels(p) ||
        !conv_y_pixels(p)) {
        decline(out, "it needs pixels, and a whole vector of groups");
        return;
    }
    scheme d = scheme_of(p);
    offer_best(d, false, out);
    if (is_gradient(&d)) offer_best(d, true, out);
}

/* Cuts a row of the filter into pieces whose `source` is their first tap, in the order that goes up the source. */
static void cut_row(scheme *d) {
    i64 taps = d->g.weights.size[WIDTH];
    for (i64 first = 0; first < min_of(d->gap.tap, taps); first++) {
        i64 count = ceil_div(taps - first, d->gap.tap), most = even_block(count, PIECE_TAPS, 1);
        for (i64 done = 0; done < count; done += most) {
            i64 tap = first + (d->g.rule[WIDTH].dilation < 0 ? count - 1 - done : done) * d->gap.tap;
            d->pieces[d->piece_count++] =
                (tap_piece){tap, tap * d->weight_stride[WIDTH], (u32)min_of(most, count - done)};
        }
    }
}

static kiln_status build(kiln_plan *plan) {
    scheme *d = plan->state;
    *d = scheme_of(as_conv(plan->problem));
    set_tile(d, *(const settings *)plan->candidate.config);
    d->pieces = plan_alloc(plan, (size_t)pieces_in_run(d) * sizeof *d->pieces);
    if (!d->pieces) return out_of_memory("the plan");
    cut_row(d);
    return KILN_OK;
}

const solver conv_cpu_depthwise = {.name = "conv.cpu_depthwise",
                                   .family = &conv_family,
                                   .kind = DEVICE_CPU,
                                   .propose = propose,
                                   .state_size = sizeof(scheme),
                                   .build = build,
                                   .run = depthwise_run};
