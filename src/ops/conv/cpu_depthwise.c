/* Depthwise convolution on a CPU, with one channel and one filter in each group: all three passes.
 * Tile:  a box of the target's pixels for a slab of groups.
 * Flow:  channels-last f32 is read and written where it lies; any other form, and any epilogue, goes through a buffer.
 *        The weights' gradient sums a share of a slab's tiles, and shares are added in order.
 * Why:   small filters are bound by memory, so every copy shows. */
#include "ops/conv/cpu_depthwise.h"

#include "ops/conv/cpu_epilogue.h"
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* A tile adds at most MOST_RUNS times to each sum of the weights' gradient. */
enum { MOST_TAPS = 1024, MOST_RUNS = 256 };

typedef struct {
    i64 tile[BOX_AXES];
    i64 splits; /* 0 unless it makes the weights' gradient */
} settings;

typedef struct {
    geometry g;
    settings s;
    const depthwise_kernels *kernels;
    i64 whole[BOX_AXES]; /* the target, less the groups past the last whole vector: they join the last slab */
    /* On the innermost axis, pixels and taps this far apart move by the same number of source positions. */
    i64 pixel_gap, tap_gap, source_gap;
    i64 source_size[BOX_AXES];                                                     /* the most that a tile reaches */
    i64 source_stride[BOX_AXES], target_stride[BOX_AXES], weight_stride[BOX_AXES]; /* of the buffers */
    i64 source_floats, target_floats, weight_floats;
    tap_piece *pieces; /* of a row of the filter */
    i64 piece_count;
} scheme;

static bool is_gradient(const scheme *d) { return d->g.problem->pass == PASS_BACKWARD_WEIGHTS; }
static bool is_direct(const tensor_view *v) { return v->type == KILN_F32 && v->stride[GROUP] == 1; }
static i64 source_buffer(const scheme *d) { return is_direct(&d->g.source) ? 0 : d->source_floats; }
static i64 slab_count(const scheme *d) { return ceil_div(d->whole[GROUP], d->s.tile[GROUP]); }
static i64 tile_count(const scheme *d) { return box_block_count(d->whole, d->s.tile); }

static i64 runs_in_row(const scheme *d) {
    i64 width = d->s.tile[WIDTH];
    return min_of(d->pixel_gap, width) * ceil_div(ceil_div(width, d->pixel_gap), d->kernels->run_pixels);
}

static i64 pieces_in_run(const scheme *d) {
    i64 taps = d->g.weights.size[WIDTH];
    return min_of(d->tap_gap, taps) * ceil_div(ceil_div(taps, d->tap_gap), PIECE_TAPS);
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
    i64 dilation = d.g.weights.size[WIDTH] > 1 ? llabs(r.dilation) : 1;
    i64 common = r.up * r.down / gcd_of(r.up * r.down, dilation) * dilation;
    d.pixel_gap = common / r.up, d.tap_gap = common / dilation, d.source_gap = common / r.down;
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
    const double waiting = 0.6; /* the share of a move that is left without the copy */
    return d->g.box->cycles(&b, v->operand == d->g.problem->output) * (is_direct(v) ? waiting : 1);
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
    double cycles =
        500 + places * (2 * run + rows * row) + source_cycles(d) + move_cycles(d, &g->target, tile, d->target_stride);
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
    i64 unit = axis == GROUP ? d->g.product->lanes : axis == WIDTH ? d->kernels->run_pixels * d->pixel_gap : 1;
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
    for (i64 first = 0; first < min_of(d->tap_gap, taps); first++) {
        i64 count = ceil_div(taps - first, d->tap_gap), most = even_block(count, PIECE_TAPS, 1);
        for (i64 done = 0; done < count; done += most) {
            i64 tap = first + (d->g.rule[WIDTH].dilation < 0 ? count - 1 - done : done) * d->tap_gap;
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

/* ---- Running ---- */

typedef struct {
    const scheme *scheme;
    const call *call;
    float *source, *target, *weights, *totals; /* the buffers */
    bool target_is_direct;
    const i64 *source_stride;
    box_block listed; /* the tile that the tables are for */
    i64 loaded_group; /* the first of the slab whose weights are in the buffer */
    depthwise_tile t;
} worker;

static box_block tile_at(const scheme *d, i64 index) {
    i64 slabs = slab_count(d), tiles = tile_count(d) / slabs;
    box_block tile = box_block_at(d->whole, d->s.tile, index % tiles * slabs + index / tiles);
    if (tile.start[GROUP] + tile.size[GROUP] == d->whole[GROUP])
        tile.size[GROUP] = d->g.target.size[GROUP] - tile.start[GROUP];
    return tile;
}

static box_block weights_of(const scheme *d, const box_block *tile) {
    box_block block = {.start[GROUP] = tile->start[GROUP]};
    memcpy(block.size, d->g.weights.size, sizeof block.size);
    block.size[GROUP] = tile->size[GROUP];
    return block;
}

static void list_spans(worker *k, int axis, const box_block *tile, const box_block *reach) {
    const scheme *d = k->scheme;
    tap_rule r = d->g.rule[axis];
    i64 gap = r.down / gcd_of(r.down, r.dilation), end = d->g.source.size[axis] * r.down;
    k->t.source_step[axis] = gap * r.dilation / r.down * k->source_stride[axis];
    k->t.weight_step[axis] = gap * d->weight_stride[axis];
    for (i64 i = 0; i < tile->size[axis]; i++) {
        tap_span span = {0};
        for (i64 tap = 0; tap < d->g.weights.size[axis]; tap += span.count ? gap : 1) {
            i64 place = (tile->start[axis] + i) * r.up + tap * r.dilation + r.origin;
            if (place < 0 || place >= end || (!span.count && r.down > 1 && place % r.down) || span.count++) continue;
            span.source = ((r.down > 1 ? place / r.down : place) - reach->start[axis]) * k->source_stride[axis];
            span.weights = tap * d->weight_stride[axis];
        }
        k->t.spans[axis][i] = span;
    }
}

/* Lists the pieces that join a run to the source, and gives the end of the list. */
static tap_piece *list_pieces(const worker *k, i64 pixel, i64 pixels, const box_block *reach, tap_piece *list) {
    const scheme *d = k->scheme;
    tap_rule r = d->g.rule[WIDTH];
    for (i64 i = 0; i < d->piece_count; i++) {
        tap_piece piece = d->pieces[i];
        i64 place = pixel * r.up + piece.source * r.dilation + r.origin;
        if (r.down > 1 && place % r.down) continue;
        i64 first = (r.down > 1 ? place / r.down : place) - reach->start[WIDTH], low = 0, end = pixels + piece.taps - 1;
        while (low < end && first + low * d->source_gap < 0) low++;
        while (low < end && first + (end - 1) * d->source_gap >= reach->size[WIDTH]) end--;
        piece.source = first * k->source_stride[WIDTH], piece.present = (1u << end) - (1u << low);
        if (piece.present) *list++ = piece;
    }
    return list;
}

static void list_runs(worker *k, const box_block *tile, const box_block *reach) {
    const scheme *d = k->scheme;
    depthwise_tile *t = &k->t;
    t->source_step[WIDTH] = d->source_gap * k->source_stride[WIDTH];
    t->weight_step[WIDTH] = (d->g.rule[WIDTH].dilation < 0 ? -d->tap_gap : d->tap_gap) * d->weight_stride[WIDTH];
    t->pixel_step = d->pixel_gap * t->target_stride[WIDTH];
    t->run_count = 0;
    tap_piece *pieces = t->pieces;
    i64 width = tile->size[WIDTH], stretch = d->kernels->run_pixels * d->pixel_gap;
    for (i64 start = 0; start < width; start += stretch) {
        for (i64 at = start; at < min_of(start + d->pixel_gap, width); at++) {
            pixel_run *run = &t->runs[t->run_count++];
            *run =
                (pixel_run){at * t->target_stride[WIDTH], ceil_div(min_of(width - at, stretch), d->pixel_gap), pieces};
            run->end = pieces = list_pieces(k, tile->start[WIDTH] + at, run->pixels, reach, pieces);
        }
    }
}

/* Gives the block where it lies, or else the buffer, into which it is copied if `load`. */
static float *fetch(const worker *k, const tensor_view *v, const box_block *block, float *buffer, const i64 *stride,
                    bool load) {
    box b = box_of(v, block, stride);
    if (stride == v->stride) return (float *)k->call->data[v->operand] + b.offset;
    if (load) k->scheme->g.box->load(buffer, k->call->data[v->operand], &b);
    return buffer;
}

/* `next` is the tile that follows, or NULL. */
static void open_tile(worker *k, const box_block *tile, const box_block *next) {
    const scheme *d = k->scheme;
    const geometry *g = &d->g;
    depthwise_tile *t = &k->t;
    box_block weights = weights_of(d, tile), reach = reach_of(g, tile, &weights);
    for (int i = DEPTH; i < PLACE_AXES; i++) {
        if (tile->start[i] == k->listed.start[i]) continue;
        if (i == WIDTH) list_runs(k, tile, &reach);
        else list_spans(k, i, tile, &reach);
    }
    k->listed = *tile;
    memcpy(t->size, tile->size, sizeof t->size);
    t->source = fetch(k, &g->source, &reach, k->source, k->source_stride, true);
    t->target = fetch(k, &g->target, tile, k->target, t->target_stride, is_gradient(d));

    lookahead_clear(&t->ahead);
    if (next) {
        weights = weights_of(d, next), reach = reach_of(g, next, &weights);
        expect_block(g, &t->ahead, k->call, &g->source, &reach);
    }
    bool is_stored_after = !is_gradient(d) && !k->target_is_direct;
    if (next || is_stored_after) expect_block(g, &t->ahead, k->call, &g->target, is_stored_after ? tile : next);
    lookahead_pace(&t->ahead, 0, 1);
}

static void finish(const worker *k, const sum_block *sums) {
    const conv_problem *p = k->scheme->g.problem;
    ISA_PICK(p->base.device, conv_epilogue)->finish(p, k->call, sums);
}

static void make_tile(worker *k, const box_block *tile, const box_block *next) {
    const scheme *d = k->scheme;
    box_block weights = weights_of(d, tile);
    if (k->loaded_group != tile->start[GROUP]) fetch(k, &d->g.weights, &weights, k->weights, d->weight_stride, true);
    k->loaded_group = tile->start[GROUP];
    open_tile(k, tile, next);
    d->kernels->make_target(&k->t);
    if (!k->target_is_direct)
        finish(k, &(sum_block){k->target, NULL, d->target_floats, d->target_stride, &d->g.target, *tile});
}

static void make_tiles(worker *k, task_queue *queue) {
    task_cursor cursor = tasks_join(queue);
    for (i64 task; (task = tasks_next(&cursor)) >= 0;) {
        i64 next = tasks_peek(&cursor);
        box_block tile = tile_at(k->scheme, task), coming = tile_at(k->scheme, max_of(next, 0));
        make_tile(k, &tile, next >= 0 ? &coming : NULL);
    }
}

static void sum_share(worker *k, i64 slab, i64 split, float *totals) {
    const scheme *d = k->scheme;
    i64 tiles = tile_count(d) / slab_count(d), end = slab * tiles + tiles * (split + 1) / d->s.splits;
    memset(k->weights, 0, (size_t)d->weight_floats * sizeof(float));
    memset(totals, 0, (size_t)d->weight_floats * sizeof(float));
    for (i64 i = slab * tiles + tiles * split / d->s.splits; i < end; i++) {
        box_block tile = tile_at(d, i), next = tile_at(d, min_of(i + 1, end - 1));
        open_tile(k, &tile, i + 1 < end ? &next : NULL);
        d->kernels->add_to_weights(&k->t);
        d->kernels->carry(totals, k->weights, d->weight_floats);
    }
}

static void finish_slab(const worker *k, i64 slab, float *totals) {
    const scheme *d = k->scheme;
    box_block tile = tile_at(d, slab * (tile_count(d) / slab_count(d)));
    finish(k, &(sum_block){totals, NULL, d->weight_floats, d->weight_stride, &d->g.weights, weights_of(d, &tile)});
}

/* The workspace is [slab][split]. */
static void make_gradient(worker *k, task_queue *queue) {
    const scheme *d = k->scheme;
    i64 splits = d->s.splits, floats = d->weight_floats;
    float *shares = (float *)k->call->workspace;
    task_cursor cursor = tasks_join(queue);
    for (i64 task; (task = tasks_next(&cursor)) >= 0;) {
        sum_share(k, task / splits, task % splits, splits > 1 ? shares + task * floats : k->totals);
        if (splits == 1) finish_slab(k, task, k->totals);
    }
    if (splits == 1) return;
#pragma omp barrier
#pragma omp for schedule(static) nowait
    for (i64 slab = 0; slab < slab_count(d); slab++) {
        float *totals = shares + slab * splits * floats;
        for (i64 split = 1; split < splits; split++) d->kernels->carry(totals, totals + split * floats, floats);
        finish_slab(k, slab, totals);
    }
}

static void run_thread(const scheme *d, const call *c, task_queue *queue) {
    _Alignas(64) float scratch[SCRATCH_FLOATS];
    worker k; /* too large to clear for each call */
    k.scheme = d, k.call = c;
    k.source = scratch, k.target = k.source + source_buffer(d);
    k.t.weights = k.weights = k.target + d->target_floats, k.totals = k.weights + d->weight_floats;
    k.target_is_direct = is_direct(&d->g.target) && (is_gradient(d) || is_plain(d->g.problem, c));
    k.source_stride = is_direct(&d->g.source) ? d->g.source.stride : d->source_stride;
    k.t.image_stride = k.source_stride[OUTER];
    k.t.target_stride = k.target_is_direct ? d->g.target.stride : d->target_stride;
    k.listed = (box_block){.start = {-1, -1, -1, -1}}, k.loaded_group = -1;
    /* The epilogue works on the gaps in the buffer too, where subnormal numbers would slow it. */
    if (!is_gradient(d) && !is_plain(d->g.problem, c)) memset(k.target, 0, (size_t)d->target_floats * sizeof(float));
    if (is_gradient(d)) make_gradient(&k, queue);
    else make_tiles(&k, queue);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const scheme *d = plan->state;
    task_queue queue = {is_gradient(d) ? slab_count(d) * d->s.splits : tile_count(d)};
#pragma omp parallel num_threads(threads_up_to(plan->problem->threads)) if (queue.count > 1)
    run_thread(d, c, &queue);
    return KILN_OK;
}

const solver conv_cpu_depthwise = {.name = "conv.cpu_depthwise",
                                   .family = &conv_family,
                                   .kind = DEVICE_CPU,
                                   .propose = propose,
                                   .state_size = sizeof(scheme),
                                   .build = build,
                                   .run = run};
