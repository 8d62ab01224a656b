/* The tiles, blocks and costs that the two Winograd solvers share. */
#include "ops/conv/cpu_winograd.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Beyond these, tiles are mostly empty or their lists grow long. */
enum { MOST_STRIDE = 8, MOST_DILATION = 64, MOST_TAPS = 256, MOST_STAGED_FLOATS = 1 << 19 };
enum { MOST_SHARED_FLOATS = 1 << 25, MOST_THREAD_FLOATS = 1 << 20 };

/* ---- Tiles ---- */

/* The runs of `length` that cover `size` positions, when `ways` of them are interleaved. */
static i64 runs_over(i64 size, i64 ways, i64 length) {
    return size / (ways * length) * ways + min_of(ways, size % (ways * length));
}

i64 winograd_tiles(const winograd_axis *a, i64 size) {
    return runs_over(ceil_div(size, a->phases), a->gap.pixel / a->phases, a->outputs);
}

i64 winograd_block_tiles(const winograd *w, const box_block *block) {
    i64 tiles = block->size[OUTER];
    for (int i = DEPTH; i < PLACE_AXES; i++) tiles *= winograd_tiles(&w->axis[i], block->size[i]);
    return tiles;
}

static void set_form(winograd *w, i32 points, i32 outputs) {
    w->s.points = points, w->s.outputs = outputs;
    w->points = w->pieces = 1;
    w->row_axis = WIDTH;
    while (points == ROW_POINTS && w->row_axis > DEPTH && w->g.weights.size[w->row_axis] == 1) w->row_axis--;
    for (int i = OUTER; i < PLACE_AXES; i++) {
        tap_rule r = w->g.rule[i];
        winograd_axis *a = &w->axis[i];
        i64 taps = i == OUTER ? 1 : w->g.weights.size[i];
        *a = (winograd_axis){1, 1, 1, gaps_of(r, llabs(r.dilation)), r.down};
        if (i == w->row_axis || (i == HEIGHT && points < ROW_POINTS))
            a->points = points, a->outputs = outputs, a->taps = points - outputs + 1;
        a->pieces = runs_over(ceil_div(taps, a->phases), a->gap.tap / a->phases, a->taps);
        w->points *= a->points * a->phases, w->pieces *= a->pieces;
    }
}

static void set_block(winograd *w) {
    box_block block = {0};
    i64 lines = 0;
    for (int i = 0; i < PLACE_AXES; i++) {
        tap_rule r = w->g.rule[i];
        i64 size = w->block[i] = block.size[i] = w->s.block[i];
        i64 reach = (size - 1) * r.up + (i == OUTER ? 0 : (w->g.weights.size[i] - 1) * llabs(r.dilation));
        w->reach[i] = min_of(reach / r.down + 1, w->g.source.size[i]);
        if (i != OUTER) lines += w->axis[i].phases * winograd_tiles(&w->axis[i], size) * w->axis[i].pieces;
    }
    w->tiles = winograd_block_tiles(w, &block);
    w->line_floats = round_up(lines * (i64)(sizeof(tile_line) / sizeof(float)), LINE_FLOATS);
}

static i64 places_in(const i64 *size) { return size[OUTER] * size[DEPTH] * size[HEIGHT] * size[WIDTH]; }

/* An odd number of cache lines, so that the points of a tile fall into different sets of the cache. */
static i64 odd_lines(i64 floats) { return (ceil_div(floats, LINE_FLOATS) | 1) * LINE_FLOATS; }

void winograd_lay_out(winograd *w, i64 channels, i64 weight_channels) {
    i64 lanes = w->g.product->lanes, odd = w->g.source.size[CHANNEL] - winograd_whole_channels(w);
    w->block[GROUP] = 1, w->block[CHANNEL] = w->s.block[CHANNEL];
    /* The micro-kernel walks down a wide panel in strips. */
    w->width = w->s.panel > w->g.product->panel ? spread(w->s.panel) : w->s.panel;
    w->widest_chunk = w->s.chunk + odd;
    w->row = spread(round_up(min_of(channels + odd, w->g.source.size[CHANNEL]) * w->pieces, lanes));
    w->source_point = odd_lines(w->tiles * w->row);
    w->weight_point = odd_lines(min_of(weight_channels + odd, w->g.source.size[CHANNEL]) * w->pieces * w->width);
    w->sum_point = odd_lines(w->tiles * w->width);
    i64 patch = is_direct_view(&w->g.source) ? 0 : places_in(w->reach) * spread(round_up(w->widest_chunk, lanes));
    i64 panel = max_of(places_in(w->block), w->widest_chunk * conv_taps(w->g.problem)) * w->width;
    w->staging_floats = round_up(max_of(patch, panel), LINE_FLOATS);
}

void winograd_from(winograd *w, const kiln_plan *plan) {
    const conv_problem *p = as_conv(plan->problem);
    w->g = geometry_of(p, p->pass == PASS_BACKWARD_DATA);
    memcpy(&w->s, plan->candidate.config, sizeof w->s);
    set_form(w, w->s.points, w->s.outputs);
    set_block(w);
}

void winograd_keep(winograd_best *best, const winograd *w, double seconds, i64 workspace_floats) {
    i64 most = MOST_SHARED_FLOATS + w->g.problem->base.threads * (i64)MOST_THREAD_FLOATS;
    if (workspace_floats <= most) *best = (winograd_best){w->s, seconds, (size_t)workspace_floats * sizeof(float)};
}

static void offer_best(proposals *out, const winograd_best *best) {
    const winograd_settings *s = &best->settings;
    static const char *const makings[] = {"chunk", "thread", "ahead"};
    char end[48];
    if (s->splits) snprintf(end, sizeof end, " channels=%d splits=%d", s->channels, s->splits);
    else snprintf(end, sizeof end, " weights=%s%s", makings[s->making], s->source_ahead ? " source=ahead" : "");
    offer(out, s, sizeof *s, best->seconds, best->workspace, "tile=%d/%d block=%dx%dx%dx%dx%d panel=%d chunk=%d%s",
          s->outputs, s->points, s->block[OUTER], s->block[DEPTH], s->block[HEIGHT], s->block[WIDTH], s->block[CHANNEL],
          s->panel, s->chunk, end);
}

/* ---- Costs ---- */

/* For one channel of a block that is moved `channels` at a time. */
static double staging_cycles(const winograd *w, const tensor_view *v, const i64 *size, i64 channels) {
    box_block block = {.size = {size[OUTER], size[DEPTH], size[HEIGHT], size[WIDTH], 1, channels}};
    i64 stride[BOX_AXES] = {[GROUP] = 1, 1};
    for (i64 i = WIDTH, floats = channels; i >= OUTER; floats *= size[i--]) stride[i] = floats;
    box b = box_of(v, &block, stride);
    double cycles = w->g.box->cycles(&b, v->operand == w->g.problem->output);
    return cycles * (is_direct_view(v) ? 0.4 : 0.9) / (double)channels;
}

/* For one tile of one channel, with the points going to or coming from the level-2 cache. */
static double transform_cycles(const winograd *w, double per_point) {
    double tiles = (double)w->points / (double)winograd_phase_points(w);
    return ((double)w->points * per_point + 11 * tiles) / w->g.product->lanes;
}

static winograd_costs costs_of(const winograd *w, double weights) {
    const geometry *g = &w->g;
    winograd_costs c = {.blocks = (double)g->target.size[GROUP], .tiles = 1, .weights = weights};
    double fill = 1;
    for (int i = 0; i < PLACE_AXES; i++) {
        double blocks = (double)ceil_div(g->target.size[i], w->block[i]);
        c.blocks *= blocks;
        c.tiles *= (double)winograd_tiles(&w->axis[i], g->target.size[i]) / blocks;
        fill *= (double)g->target.size[i] / blocks / (double)w->block[i];
    }
    c.pixels = fill * (double)places_in(w->reach);
    c.source = fill * staging_cycles(w, &g->source, w->reach, min_of(g->source.size[CHANNEL], 64)) +
               c.tiles * (double)w->pieces * transform_cycles(w, 7.4);
    c.target = fill * staging_cycles(w, &g->target, w->block, min_of(g->target.size[CHANNEL], WIDEST_PANEL)) +
               c.tiles * transform_cycles(w, 4.5);
    return c;
}

static double weight_cycles(const winograd *w) {
    const i64 *all = w->g.weights.size, size[] = {min_of(all[OUTER], LINE_FLOATS), all[DEPTH], all[HEIGHT], all[WIDTH]};
    double moving = staging_cycles(w, &w->g.weights, size, min_of(all[CHANNEL], WIDEST_PANEL));
    if (conv_is_packed(w->g.problem)) moving = (double)places_in(size) / 8;
    return 0.6 * moving / (double)size[OUTER] + (double)w->pieces * transform_cycles(w, 4.1);
}

/* ---- The blocks worth trying ---- */

/* A block of about so many tiles, whose width has at most `widest` of them. */
static void shape_block(winograd *w, i64 tiles, i64 widest) {
    for (int i = WIDTH; i >= OUTER; i--) {
        const winograd_axis *a = &w->axis[i];
        i64 size = w->g.target.size[i], unit = a->outputs * a->gap.pixel;
        i64 most = (i == WIDTH ? widest : tiles) * a->outputs * a->phases;
        w->s.block[i] = (i32)min_of(size, even_block(size, most, unit));
        tiles = max_of(tiles / winograd_tiles(a, w->s.block[i]), 1);
    }
}

static void offer_form(winograd *w, winograd_judge *judge, proposals *out) {
    winograd_best kept[] = {{.seconds = INFINITY}, {.seconds = INFINITY}, {.seconds = INFINITY}};
    static const i64 tile_counts[] = {7, 16, 32, 56, 96, 200, 400};
    double weights = weight_cycles(w);
    bool has_rows = w->g.weights.size[HEIGHT] > 1;
    for (i64 rows = 1; rows <= (has_rows ? 4 : 1); rows *= 4) {
        i32 last[PLACE_AXES] = {0};
        for (int i = 0; i < COUNT(tile_counts); i++) {
            shape_block(w, tile_counts[i], tile_counts[i] / rows);
            if (!memcmp(last, w->s.block, sizeof last) || (rows > 1 && w->s.block[WIDTH] == w->g.target.size[WIDTH]))
                continue;
            memcpy(last, w->s.block, sizeof last);
            set_block(w);
            if (places_in(w->reach) * LINE_FLOATS > MOST_STAGED_FLOATS) break;
            winograd_costs costs = costs_of(w, weights);
            judge(w, &costs, kept);
        }
    }
    for (int i = 0; i < COUNT(kept); i++)
        if (kept[i].seconds < INFINITY) offer_best(out, &kept[i]);
}

/* For one source channel and filter, with the weights' transform counted as so many tiles. */
static double multiplications(const winograd *w) {
    const double weights_as_tiles = 8;
    box_block all = {0};
    memcpy(all.size, w->g.target.size, sizeof all.size);
    return ((double)winograd_block_tiles(w, &all) + weights_as_tiles) * (double)(w->points * w->pieces);
}

static bool is_suitable(const geometry *g) {
    const conv_problem *p = g->problem;
    if (p->type == KILN_I8 || !p->batch || !conv_x_pixels(p) || !conv_y_pixels(p)) return false;
    if (max_of(p->channels, p->filters) > INT32_MAX / 2) return false; /* a scheme counts them in 32 bits */
    for (int i = DEPTH; i < PLACE_AXES; i++) {
        tap_rule r = g->rule[i];
        if (r.up * r.down > MOST_STRIDE || llabs(r.dilation) > MOST_DILATION || gcd_of(r.down, r.dilation) > 1)
            return false;
    }
    return conv_taps(p) > 1 && conv_taps(p) <= MOST_TAPS && min_of(p->channels, p->filters) >= g->product->lanes;
}

void winograd_propose(const conv_problem *p, winograd_judge *judge, proposals *out) {
    winograd w = {.g = geometry_of(p, p->pass == PASS_BACKWARD_DATA)};
    if (!is_suitable(&w.g)) {
        decline(out, "it needs floating point, several taps, and a whole vector of channels and of filters");
        return;
    }
    i32 best[ROW_POINTS + 1];
    double least[ROW_POINTS + 1], bar = INFINITY;
    for (i32 points = 4; points <= ROW_POINTS; points += 2) {
        least[points] = INFINITY;
        for (i32 outputs = 2; outputs < points; outputs++) {
            set_form(&w, points, outputs);
            if (multiplications(&w) < least[points]) least[points] = multiplications(&w), best[points] = outputs;
        }
        bar = smaller(bar, 1.3 * least[points]);
    }
    bar = smaller(bar, ((double)p->batch * (double)conv_y_pixels(p) + 16) * (double)conv_taps(p));
    bool visited = false;
    for (i32 points = 4; points <= ROW_POINTS; points += 2) {
        if (least[points] >= bar) continue;
        set_form(&w, points, best[points]);
        offer_form(&w, judge, out);
        visited = true;
    }
    if (!visited) decline(out, "it would save no multiplications");
}
