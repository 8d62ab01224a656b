/* The geometry, buffer layouts and shared cost model of the CPU solvers. */
#include "ops/conv/cpu_tiling.h"

#include <stdlib.h>

/* ---- Geometry ---- */

tensor_view view_like(const tensor_view *like, int index, const conv_strides *s) {
    tensor_view v = {index, like->type, {0}, {s->outer, s->spatial[0], s->spatial[1], s->spatial[2]}};
    memcpy(v.size, like->size, sizeof v.size);
    v.stride[GROUP] = s->channel * v.size[CHANNEL];
    v.stride[CHANNEL] = s->channel;
    return v;
}

static axis_zones zones_of(tap_rule r, i64 source, i64 target, i64 taps) {
    axis_zones z = {0};
    if (r.down > 1 || taps > MOST_ZONED_TAPS || llabs(r.dilation) < 4 * r.up) return z;
    for (i64 start = 0; start < target; start = z.end[z.count++]) {
        i64 end = target;
        for (i64 tap = 0; tap < taps; tap++) {
            i64 place = tap * r.dilation + r.origin;
            i64 low = ceil_div(max_of(-place, 0), r.up), high = ceil_div(max_of(source - place, 0), r.up);
            if (start < high) end = min_of(end, start < low ? low : high);
            z.has_tap[z.count] |= (u32)(low <= start && start < high) << tap;
        }
        z.end[z.count] = end;
        z.taps += __builtin_popcount(z.has_tap[z.count]);
        z.share += __builtin_popcount(z.has_tap[z.count]) * (double)(end - start) / ((double)taps * (double)target);
    }
    return z.count > 1 && z.share < 0.95 ? z : (axis_zones){0};
}

geometry geometry_of(const conv_problem *p, bool backward) {
    const conv_axis *a = p->axis;
    const operand *operands = p->base.operands;
    tensor_view x = {.type = operands[CONV_X].tensor.type, {p->batch, a[0].x, a[1].x, a[2].x, p->groups, p->channels}};
    tensor_view y = {.type = operands[CONV_Y].tensor.type, {p->batch, a[0].y, a[1].y, a[2].y, p->groups, p->filters}};
    x = view_like(&x, CONV_X, &p->x);
    y = view_like(&y, CONV_Y, &p->y);
    geometry g = {.problem = p,
                  .product = ISA_PICK(p->base.device, product_kernel),
                  .box = ISA_PICK(p->base.device, box_kernels),
                  .source = backward ? y : x,
                  .target = backward ? x : y,
                  .rule[OUTER] = {1, 1, 1, 0},
                  .room = min_of(SCRATCH_FLOATS, p->base.device->cpu.l2_bytes * 3 / 4 / (i64)sizeof(float)),
                  .looks_ahead =
                      problem_bytes(&p->base) > (double)(p->base.threads * p->base.device->cpu.l2_bytes) / 2};
    const conv_strides *w = &p->w;
    g.weights =
        (tensor_view){CONV_W,
                      p->type,
                      {g.source.size[CHANNEL], a[0].taps, a[1].taps, a[2].taps, p->groups, g.target.size[CHANNEL]},
                      {backward ? w->outer : w->channel, w->spatial[0], w->spatial[1], w->spatial[2],
                       w->outer * p->filters, backward ? w->channel : w->outer}};
    for (int i = 0; i < 3; i++) {
        /* Any stride describes a y of one position. A long one gives each position of x just the tap that it meets. */
        i64 down = a[i].y == 1 ? max_of(min_of(a[i].x, a[i].taps), a[i].stride) : a[i].stride;
        g.rule[DEPTH + i] = backward ? (tap_rule){1, down, -a[i].dilation, a[i].pad}
                                     : (tap_rule){a[i].stride, 1, a[i].dilation, -a[i].pad};
        g.zones[DEPTH + i] = zones_of(g.rule[DEPTH + i], g.source.size[DEPTH + i], g.target.size[DEPTH + i], a[i].taps);
    }
    return g;
}

box box_of(const tensor_view *v, const box_block *block, const i64 stride[BOX_AXES]) {
    box b; /* every field is set below, and clearing it first shows in the time of planning */
    b.type = v->type, b.rank = BOX_AXES, b.offset = 0;
    for (int i = 0; i < BOX_AXES; i++) {
        b.offset += block->start[i] * v->stride[i];
        b.axis[i] = (box_axis){block->size[i], stride[i], v->stride[i]};
    }
    return b;
}

void expect_block(const geometry *g, lookahead *ahead, const call *c, const tensor_view *v, const box_block *block) {
    if (!g->looks_ahead) return;
    box b = box_of(v, block, v->stride);
    g->box->expect(ahead, c->data[v->operand], &b);
}

box_block reach_of(const geometry *g, const box_block *tile, const box_block *weights) {
    box_block b = *tile;
    b.start[CHANNEL] = weights->start[OUTER], b.size[CHANNEL] = weights->size[OUTER];
    for (int i = DEPTH; i < PLACE_AXES; i++) {
        tap_rule r = g->rule[i];
        i64 first = tile->start[i] * r.up + weights->start[i] * r.dilation + r.origin;
        i64 taps = (weights->size[i] - 1) * r.dilation, low = max_of(first + min_of(taps, 0), 0);
        i64 end = max_of(first + max_of(taps, 0) + (tile->size[i] - 1) * r.up + 1, 0);
        if (r.down > 1) low = ceil_div(low, r.down), end = ceil_div(end, r.down);
        b.size[i] = max_of(min_of(end, g->source.size[i]) - low, 0);
        b.start[i] = b.size[i] ? low : 0;
    }
    return b;
}

/* ---- Layout ---- */

static patch_axis plan_axis(tap_rule r, i64 tile, i64 taps, bool contiguous, bool unfolded) {
    patch_axis each = {taps, (tile - 1) / r.down + 1, r.up};
    if (unfolded || taps == 1) return each;
    i64 common = gcd_of(r.up, r.dilation);
    patch_axis shared = {.planes = contiguous ? min_of(taps, r.up / common) : 1, .step = contiguous ? r.up : common};
    i64 reach = (ceil_div(taps, shared.planes) - 1) * shared.planes * llabs(r.dilation);
    shared.length = ((tile - 1) * r.up + reach) / (shared.step * r.down) + 1;
    return shared.planes * shared.length <= each.planes * each.length ? shared : each;
}

/* A pointwise pass over channels-last f32 that meets no padding. */
static bool can_read_in_place(const layout *l) {
    const geometry *g = &l->g;
    if (l->t.lanes != ACROSS_CHANNELS || l->t.splits || g->source.type != KILN_F32 || g->source.stride[CHANNEL] != 1)
        return false;
    for (int i = DEPTH; i < PLACE_AXES; i++) {
        tap_rule r = g->rule[i];
        if (g->weights.size[i] != 1 || r.origin || (g->target.size[i] - 1) * r.up >= g->source.size[i] * r.down)
            return false;
    }
    return true;
}

static void lay_out_patch(layout *l) {
    const geometry *g = &l->g;
    bool across_pixels = l->t.lanes == ACROSS_PIXELS;
    l->patch_pixels = 1;
    for (int i = 0; i < PLACE_AXES; i++) {
        bool unfolded = i > WIDTH - l->t.unfolded;
        l->axis[i] = plan_axis(g->rule[i], l->tile[i], i == OUTER ? 1 : l->chunk[i], across_pixels, unfolded);
        l->patch_pixels *= l->axis[i].planes * l->axis[i].length;
    }
    l->reads_in_place = can_read_in_place(l);
    if (l->reads_in_place) {
        for (int i = 0; i < BOX_AXES; i++)
            l->patch_stride[i] = g->source.stride[i] * (i < PLACE_AXES && l->axis[i].length > 1 ? l->axis[i].step : 1);
        l->patch_floats = 0;
        return;
    }
    /* Elements that are broadcast may lie any way, so they keep the source's order. */
    const i64 *given = g->source.stride;
    bool channels_last =
        l->t.lanes == ACROSS_GROUPS ||
        (!across_pixels && given[CHANNEL] && llabs(given[CHANNEL]) < llabs(given[WIDTH] ? given[WIDTH] : given[OUTER]));
    i64 floats = channels_last ? spread(l->chunk[OUTER] * l->tile[GROUP]) : 1;
    for (int i = WIDTH; i >= OUTER; i--) l->patch_stride[i] = floats, floats *= l->axis[i].length;
    for (int i = WIDTH; i >= OUTER; i--) l->axis[i].plane_stride = floats, floats *= l->axis[i].planes;
    i64 channel = channels_last ? 1 : spread(round_up(floats, LINE_FLOATS));
    l->patch_stride[GROUP] = l->bundle > 1 ? 1 : l->chunk[OUTER] * channel;
    l->patch_stride[CHANNEL] = l->bundle > 1 ? l->tile[GROUP] : channel;
    if (!channels_last) floats = l->tile[GROUP] * l->patch_stride[GROUP];
    l->patch_floats = round_up(floats, LINE_FLOATS) + LINE_FLOATS; /* a row's last vector may pass its end */
}

/* Across pixels a phase has the patch's strides, so that it is one run of vectors; the gaps in it get junk. */
static void lay_out_pixels(layout *l) {
    bool across_pixels = l->t.lanes == ACROSS_PIXELS;
    i64 last = 0, pixel = l->tile[GROUP] > l->bundle ? spread(l->tile[GROUP] / l->bundle * l->width) : l->width;
    l->phases = l->tile_pixels = 1;
    for (int i = WIDTH; i >= OUTER; i--) {
        l->pixel_stride[i] = across_pixels ? l->patch_stride[i] : l->tile_pixels * pixel;
        last += (l->tile[i] - 1) / l->g.rule[i].down * l->pixel_stride[i];
        l->phases *= min_of(l->g.rule[i].down, l->tile[i]);
        l->tile_pixels *= l->tile[i];
    }
    l->phase_floats = round_up(last + 1, l->g.product->lanes);
    l->pixel_stride[CHANNEL] = across_pixels ? spread(l->phases * l->phase_floats) : l->bundle;
    l->pixel_stride[GROUP] = across_pixels ? l->panel * l->pixel_stride[CHANNEL] : l->bundle > 1 ? 1 : l->width;
    l->pixel_floats =
        round_up(across_pixels ? l->tile[GROUP] * l->pixel_stride[GROUP] : l->tile_pixels * pixel, LINE_FLOATS);
}

/* Weights packed ahead are one chunk that holds everything. */
static void lay_out_weights(layout *l) {
    const i64 *size = l->t.supply == WEIGHTS_AHEAD ? l->g.weights.size : l->chunk;
    /* A phase reads every channel of only some taps, so those are kept together. */
    l->taps_apart = false;
    for (int i = DEPTH; i < PLACE_AXES; i++) l->taps_apart |= l->g.rule[i].down > 1 && l->g.weights.size[i] > 1;
    i64 floats = l->taps_apart ? spread(size[OUTER] * l->width) : l->width;
    for (int i = WIDTH; i > OUTER; i--) l->weight_stride[i] = floats, floats *= size[i];
    l->weight_stride[OUTER] = l->taps_apart ? l->width : floats;
    if (!l->taps_apart) floats *= size[OUTER];
    l->weight_stride[GROUP] = 1;
    l->weight_stride[CHANNEL] = l->bundle;
    l->weight_floats = round_up(floats, LINE_FLOATS);
    if (l->t.supply == WEIGHTS_IN_PLACE) memcpy(l->weight_stride, l->g.weights.stride, sizeof l->weight_stride);
}

void layout_set_panel(layout *l) {
    l->bundle = l->t.lanes == ACROSS_GROUPS ? l->g.product->lanes : 1;
    l->panel = min_of(l->t.panel / l->bundle, l->g.target.size[CHANNEL]);
    l->width = round_up(l->panel * l->bundle, l->g.product->lanes);
}

void layout_complete(layout *l) {
    for (int i = 0; i < BOX_AXES; i++) {
        l->tile[i] = l->t.tile[i];
        l->chunk[i] = i < PLACE_AXES ? l->t.chunk[i] : l->t.tile[i];
    }
    l->chunk_taps = l->chunk[DEPTH] * l->chunk[HEIGHT] * l->chunk[WIDTH];
    layout_set_panel(l);
    lay_out_patch(l);
    lay_out_pixels(l);
    lay_out_weights(l);
    i64 terms = l->chunk[OUTER];
    l->zones = 1;
    for (int i = DEPTH; i < PLACE_AXES; i++) {
        terms *= has_zones(l, i) ? l->g.zones[i].taps : l->chunk[i];
        if (has_zones(l, i)) l->zones *= l->g.zones[i].count;
    }
    i64 pairs = terms + (l->t.lanes == ACROSS_PIXELS ? 0 : l->tile_pixels);
    i64 bytes = l->phases * l->zones * (i64)sizeof(tile_phase) + pairs * (i64)sizeof(offset_pair);
    l->table_floats = round_up(bytes / (i64)sizeof(float), LINE_FLOATS);
}

void layout_from(layout *l, const kiln_plan *plan) {
    memcpy(&l->t, plan->candidate.config, sizeof l->t);
    l->g = geometry_of(as_conv(plan->problem), l->t.backward);
    layout_complete(l);
}

bool layout_fit(layout *l, i64 limit, i64 pixel_panels, i64 weight_panels) {
    i64 taps = 1, phase_taps = 1;
    for (int i = DEPTH; i < PLACE_AXES; i++) {
        tap_rule r = l->g.rule[i];
        taps *= l->t.chunk[i];
        phase_taps *= r.down > 1 ? ceil_div(l->t.chunk[i], r.down / gcd_of(r.down, r.dilation)) : l->t.chunk[i];
    }
    /* Weights that are read where they lie should still fit the cache. */
    limit = min_of(limit, l->g.room / (l->width * taps));
    for (i64 most = min_of(limit, MOST_TERMS / phase_taps); most > 0;) {
        i64 all = l->g.source.size[CHANNEL], unit = most < all && most >= LINE_FLOATS ? LINE_FLOATS : 1;
        l->t.chunk[OUTER] = (i32)even_block(all, most, unit);
        layout_complete(l);
        i64 room = l->g.room - pixel_panels * l->pixel_floats;
        i64 needed = l->table_floats + l->patch_floats + weight_panels * l->weight_floats;
        if (needed <= room) return true;
        most = l->chunk[OUTER] * room / needed;
    }
    return false;
}

/* ---- Costs ---- */

static double move_cycles(const layout *l, const tensor_view *v, const box_block *block, const i64 *stride,
                          const i64 *step) {
    box b = box_of(v, block, stride);
    for (int i = 0; step && i < PLACE_AXES; i++) b.axis[i].tensor *= b.axis[i].size > 1 ? step[i] : 0;
    return l->g.box->cycles(&b, v->operand == l->g.problem->output);
}

/* The share of an axis's taps that are left to an average tile, which drops those that meet only padding. */
static double share_of_taps(const layout *l, int axis) {
    tap_rule r = l->g.rule[axis];
    i64 taps = l->g.weights.size[axis], target = l->g.target.size[axis], tile = l->tile[axis], met = 0;
    i64 end = l->g.source.size[axis] * r.down, reach = (taps - 1) * r.dilation;
    i64 padding = max_of(-r.origin - min_of(reach, 0), (target - 1) * r.up + r.origin + max_of(reach, 0) - end + 1);
    if (padding < tile * r.up || !taps) return 1;
    i64 step = ceil_div(taps, 4), samples = ceil_div(taps, step);
    for (i64 tap = 0; tap < taps; tap += step) {
        i64 place = tap * r.dilation + r.origin;
        i64 low = ceil_div(max_of(-place, 0), r.up), high = min_of(ceil_div(max_of(end - place, 0), r.up), target);
        if (low < high) met += min_of(round_up(high, tile), target) - low / tile * tile;
    }
    return larger((double)met / ((double)samples * (double)target), 0.1);
}

/* Each run of memory is found through a page table and starts with a wait, which costs as much as two more lines. */
static double pixels_fetched(const tensor_view *v, const i64 *size, i64 channels) {
    bool last = llabs(v->stride[v->size[CHANNEL] > 1 ? CHANNEL : GROUP]) == 1;
    i64 run = last ? channels : 1;
    bool whole = !last || channels >= v->size[GROUP] * v->size[CHANNEL];
    for (int i = WIDTH; i > OUTER && whole; i--) run *= size[i], whole = size[i] >= v->size[i];
    return (double)(size[OUTER] * size[DEPTH] * size[HEIGHT] * size[WIDTH]) *
           (1 + 32 / (double)max_of(run, LINE_FLOATS));
}

layout_costs layout_estimate(const layout *l) {
    const geometry *g = &l->g;
    layout_costs c = {.tiles = 1, .tap_chunks = 1, .taps = 1, .products = (double)l->phases, .unevenness = 1};
    box_block patch = {0}, pixels = {0}, weights = {0};
    i64 step[PLACE_AXES], down[PLACE_AXES];
    double planes = 1;
    bool apart = l->t.lanes == ACROSS_PIXELS;
    for (int i = 0; i < PLACE_AXES; i++) {
        c.tiles *= (double)ceil_div(g->target.size[i], l->tile[i]);
        planes *= (double)l->axis[i].planes;
        step[i] = l->axis[i].step;
        down[i] = apart ? g->rule[i].down : 1;
        patch.size[i] = min_of(l->axis[i].length, ceil_div(g->source.size[i], step[i]));
        pixels.size[i] = ceil_div(l->tile[i], down[i]);
        weights.size[i] = l->chunk[i];
        if (i == OUTER) continue;
        c.tap_chunks *= (double)ceil_div(g->weights.size[i], l->chunk[i]);
        double share = has_zones(l, i) ? larger(g->zones[i].share, 0.1) : share_of_taps(l, i);
        double part = (double)l->tile[i] / (double)max_of(g->target.size[i], 1);
        c.taps *= (double)l->chunk[i] * share;
        if (part < 0.5) c.unevenness /= larger(share, 0.75);
        if (has_zones(l, i)) c.products *= 1 + (double)(g->zones[i].count - 1) * part;
    }
    c.channel_chunks = (double)ceil_div(max_of(g->source.size[CHANNEL], 1), l->chunk[OUTER]);
    c.slabs = (double)ceil_div(g->target.size[GROUP], l->tile[GROUP]);
    c.bundles = (double)ceil_div(g->target.size[GROUP], l->bundle);
    c.panels = (double)ceil_div(g->target.size[CHANNEL], l->panel);
    patch.size[GROUP] = pixels.size[GROUP] = min_of(l->tile[GROUP], g->target.size[GROUP]);
    weights.size[GROUP] = min_of(l->bundle, g->target.size[GROUP]);
    patch.size[CHANNEL] = l->chunk[OUTER];
    pixels.size[CHANNEL] = weights.size[CHANNEL] = l->panel;
    c.source_pixels = planes * pixels_fetched(&g->source, patch.size, l->chunk[OUTER] * l->tile[GROUP]);
    c.target_pixels = pixels_fetched(&g->target, l->tile, l->tile[CHANNEL] * l->tile[GROUP]);
    if (!l->reads_in_place) c.patch = planes * move_cycles(l, &g->source, &patch, l->patch_stride, step);
    c.pixels = (apart ? (double)l->phases : 1) * move_cycles(l, &g->target, &pixels, l->pixel_stride, down);
    if (l->t.supply != WEIGHTS_IN_PLACE) c.weights = move_cycles(l, &g->weights, &weights, l->weight_stride, NULL);
    c.tables = 400 + (double)l->table_floats / 3 + (double)l->patch_floats / 8;
    return c;
}

double spilled_share(const conv_problem *p, double floats) {
    double fills = floats * sizeof(float) / (double)p->base.device->cpu.l2_bytes;
    return smaller(larger((fills - 0.4) / 1.3, 0), 1);
}

double far_floats(const conv_problem *p, operand_parts outer, operand_parts inner) {
    double tasks = turns_of(p, outer.count * inner.count);
    double outers = 1 + (tasks - 1) / inner.count, inners = smaller(tasks, inner.count);
    outers += (tasks - outers) * spilled_share(p, outer.floats + inner.floats);
    inners += (tasks - inners) * spilled_share(p, outer.floats + inners * inner.floats);
    return outers * outer.floats + inners * inner.floats;
}

double threaded_seconds(const conv_problem *p, double cycles, i64 tasks) {
    double start_threads = 1e-6 * (1 + (double)p->base.threads / 4);
    bool shared = min_of(tasks, p->base.threads) > 1;
    /* Cores seldom keep pace, and the slowest is still at its last task when the others are done. */
    double turns = turns_of(p, (double)tasks) + shared * 0.055 * (double)(min_of(p->base.threads, 16) - 1);
    return seconds_of(cycles * turns / (double)tasks) + shared * start_threads;
}
