/* The forward and backward-data passes on a CPU, as a direct convolution.
 * Tile:  a task sums a box of pixels for a block of target channels, in one group or in a vector's width of groups.
 * Flow:  for each chunk of taps and source channels, fill the patch; for each panel, get its weights and multiply each
 *        phase; after the last chunk, the epilogue stores the panel.
 * Why:   a task owns its outputs and sums them in a fixed order, so threads share nothing and cannot change the bits.
 */
#include "ops/conv/cpu_epilogue.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* ---- Choosing ---- */

static bool has_one_chunk(const layout *l) {
    for (int i = 0; i < PLACE_AXES; i++)
        if (l->chunk[i] < l->g.weights.size[i]) return false;
    return true;
}

/* Sums in i32 are gathered from one more panel, of f32. */
static i64 spare_panels(const layout *l) { return l->g.problem->type == KILN_I8; }
static i64 own_weight_panels(const layout *l) { return l->t.supply == WEIGHTS_BY_TASK; }

/* Weights packed ahead are [slab of groups][panel][source channel][tap][width]. */
static i64 packed_panels(const layout *l) {
    return ceil_div(l->g.target.size[GROUP], l->tile[GROUP]) * ceil_div(l->g.target.size[CHANNEL], l->panel);
}

static size_t packed_bytes(const layout *l) {
    return l->t.supply == WEIGHTS_AHEAD ? (size_t)(packed_panels(l) * l->weight_floats) * sizeof(float) : 0;
}

static size_t workspace_bytes(const layout *l) {
    return l->g.problem->base.flags & KILN_PACKED_WEIGHTS ? 0 : packed_bytes(l);
}

static double estimate(const layout *l) {
    const geometry *g = &l->g;
    layout_costs c = layout_estimate(l);
    double blocks = (double)ceil_div(g->target.size[CHANNEL], l->tile[CHANNEL]), phases = (double)l->phases;
    double chunks = c.tap_chunks * c.channel_chunks;
    i64 channels = (i64)ceil((double)g->target.size[CHANNEL] / c.panels);
    product one = {.rows = ceil_div(l->tile_pixels, l->phases),
                   .columns = round_up(channels * l->tile[GROUP], g->product->lanes),
                   .lanewise = l->t.lanes == ACROSS_GROUPS};
    if (l->t.lanes == ACROSS_PIXELS) one.rows = channels, one.columns = l->phase_floats;
    double depth = c.taps * (double)g->source.size[CHANNEL] / c.channel_chunks / phases;
    /* Weights that a task does not copy still have to come into its cache. */
    double fetch = (double)(l->chunk[OUTER] * l->chunk_taps * l->width) / 8;
    double multiply = phases * g->product->cycles(&one, depth) + (own_weight_panels(l) ? c.weights : fetch);
    double cycles = c.tiles * c.slabs * (blocks * chunks * c.patch + c.panels * (chunks * multiply + c.pixels));
    cycles += c.tiles * c.tables * (c.tap_chunks > 1 ? c.slabs * blocks * c.tap_chunks : 1);
    double seconds = threaded_seconds(g->problem, cycles, (i64)(c.tiles * c.slabs * blocks));
    if (!workspace_bytes(l)) return seconds;
    double packing = c.slabs * c.panels * chunks * (c.weights + 2 * fetch);
    return seconds + threaded_seconds(g->problem, packing, (i64)(c.slabs * c.panels * c.channel_chunks));
}

typedef struct {
    tiling tiling;
    double seconds;
    size_t workspace;
} best_tiling;

static void consider(layout *l, void *context) {
    best_tiling *best = context;
    /* With one chunk a panel is done before the next begins, so all can use the same sums. */
    i64 weights = own_weight_panels(l), panels = l->tile[CHANNEL] / l->panel;
    if (!layout_fit(l, MOST_TERMS, 1 + spare_panels(l), weights)) return;
    if (panels > 1 && !has_one_chunk(l) && !layout_fit(l, MOST_TERMS, panels + spare_panels(l), weights)) return;
    double seconds = estimate(l);
    if (seconds < best->seconds) *best = (best_tiling){l->t, seconds, workspace_bytes(l)};
}

static bool can_supply(const geometry *g, tiling t) {
    const conv_problem *p = g->problem;
    if (p->base.flags & KILN_PACKED_WEIGHTS) return t.supply == WEIGHTS_AHEAD;
    if (t.supply != WEIGHTS_IN_PLACE) return true;
    /* Each row of a tile is a stream of weights, which must not jump from line to line. */
    i64 stride = g->weights.stride[OUTER], taps = conv_taps(p);
    bool dense = stride == taps || (taps > 1 && g->weights.stride[CHANNEL] == taps);
    return t.lanes == ACROSS_PIXELS && p->type == KILN_F32 && dense;
}

static void propose(const problem *base, proposals *out) {
    const conv_problem *p = as_conv(base);
    if (p->pass == PASS_BACKWARD_WEIGHTS) {
        decline(out, "it does not make the weights' gradient");
        return;
    }
    tiling t = {.backward = p->pass == PASS_BACKWARD_DATA};
    geometry g = geometry_of(p, t.backward);
    for (t.lanes = ACROSS_CHANNELS; t.lanes <= (p->groups > 1 ? ACROSS_GROUPS : ACROSS_PIXELS); t.lanes++) {
        for (t.supply = WEIGHTS_BY_TASK; t.supply <= WEIGHTS_AHEAD; t.supply++) {
            best_tiling best = {.seconds = INFINITY};
            if (can_supply(&g, t)) tilings_visit(&g, t, consider, &best);
            if (best.seconds < INFINITY) tiling_offer(out, &best.tiling, best.seconds, best.workspace);
        }
    }
}

static kiln_status build(kiln_plan *plan) {
    layout *l = plan->state;
    memcpy(&l->t, plan->candidate.config, sizeof l->t);
    l->g = geometry_of(as_conv(plan->problem), l->t.backward);
    layout_complete(l);
    if (plan->problem->flags & KILN_PACKED_WEIGHTS) plan->packed_bytes = packed_bytes(l);
    snprintf(plan->packed_form, sizeof plan->packed_form,
             "%s panels of %" PRId64 " in %" PRId64 " of %" PRId64 " groups", l->t.backward ? "backward" : "forward",
             l->width, l->tile[GROUP], l->g.target.size[GROUP]);
    return KILN_OK;
}

/* ---- Weights ---- */

static i64 offset_of(const box_block *block, const i64 *stride, int axes) {
    i64 offset = 0;
    for (int i = 0; i < axes; i++) offset += block->start[i] * stride[i];
    return offset;
}

static i64 packed_offset(const layout *l, const box_block *block) {
    i64 slab = block->start[GROUP] / l->tile[GROUP];
    i64 panel = slab * ceil_div(l->g.target.size[CHANNEL], l->panel) + block->start[CHANNEL] / l->panel;
    return panel * l->weight_floats + offset_of(block, l->weight_stride, PLACE_AXES);
}

static void copy_weights(const layout *l, float *to, const void *weights, const box_block *block) {
    box b = box_of(&l->g.weights, block, l->weight_stride);
    l->g.box->load(to, weights, &b);
}

/* Shares the work among the threads of the enclosing parallel region. */
static void pack_all(const layout *l, const void *weights, float *packed) {
    const i64 *size = l->g.weights.size;
    i64 most[BOX_AXES] = {4 * LINE_FLOATS, size[DEPTH], size[HEIGHT], size[WIDTH], l->tile[GROUP], l->panel};
    i64 blocks = box_block_count(size, most);
#pragma omp for schedule(static)
    for (i64 i = 0; i < blocks; i++) {
        box_block block = box_block_at(size, most, i);
        float *to = packed + packed_offset(l, &block);
        /* Idle lanes must not hold subnormal numbers, which some machines multiply slowly. */
        if (block.size[GROUP] * block.size[CHANNEL] < l->width)
            memset(to, 0, (size_t)(block.size[OUTER] * l->weight_stride[OUTER]) * sizeof *to);
        copy_weights(l, to, weights, &block);
    }
}

static kiln_status pack(const kiln_plan *plan, const void *weights, void *packed, void *stream) {
    (void)stream;
#pragma omp parallel num_threads(plan->problem->threads)
    pack_all(plan->state, weights, packed);
    return KILN_OK;
}

/* ---- Running ---- */

typedef struct {
    const layout *layout;
    const call *call;
    const epilogue_kernels *epilogue;
    const float *packed;
    window window;
    float *weights, *spare, *sums;
    i64 panel_step; /* from one panel's sums to the next's */
} worker;

static const float *weights_of(const worker *k, const box_block *block) {
    const layout *l = k->layout;
    const void *given = k->call->data[CONV_W];
    if (!block->size[OUTER]) return k->weights;
    if (l->t.supply == WEIGHTS_AHEAD) return k->packed + packed_offset(l, block);
    if (l->t.supply == WEIGHTS_IN_PLACE) return (const float *)given + offset_of(block, l->weight_stride, BOX_AXES);
    copy_weights(l, k->weights, given, block);
    return k->weights;
}

/* `block` is one panel of the window's chunk. */
static void multiply(const worker *k, const box_block *block, float *sums, bool accumulate) {
    const layout *l = k->layout;
    const window *w = &k->window;
    const float *weights = weights_of(k, block);
    for (i64 index = 0; index < w->phase_count; index++) {
        const tile_phase *phase = &w->phases[index];
        product p = {
            .depth = phase->taps * block->size[OUTER], .c = sums, .term_list = phase->terms, .accumulate = accumulate};
        if (accumulate && !p.depth) continue;
        if (l->t.lanes == ACROSS_PIXELS) {
            p.a = weights, p.rows = block->size[CHANNEL], p.a_row = l->weight_stride[CHANNEL];
            p.b = w->patch, p.columns = 1;
            for (int i = 0; i < PLACE_AXES; i++) p.columns += (phase->size[i] - 1) * l->pixel_stride[i];
            p.c += index * l->phase_floats, p.c_row = l->pixel_stride[CHANNEL];
        } else {
            p.a = w->patch, p.rows = phase->pixel_count, p.row_list = phase->pixels;
            p.b = weights, p.columns = block->size[CHANNEL] * l->tile[GROUP];
            p.lanewise = l->t.lanes == ACROSS_GROUPS;
        }
        p.columns = round_up(p.columns, l->g.product->lanes);
        l->g.product->run(&p);
    }
}

static void run_chunk(worker *k, const box_block *tile, box_block chunk, bool first, bool last) {
    const layout *l = k->layout;
    window_move(&k->window, k->call->data[l->g.source.operand], tile, &chunk);
    sum_block s = {k->sums, k->spare, l->pixel_floats, l->pixel_stride, &l->g.target, *tile};
    if (l->t.lanes == ACROSS_PIXELS) s.apart = &k->window;
    chunk.start[GROUP] = tile->start[GROUP], chunk.size[GROUP] = tile->size[GROUP];
    for (i64 at = 0; at < tile->size[CHANNEL]; at += l->panel, s.values += k->panel_step) {
        chunk.start[CHANNEL] = s.block.start[CHANNEL] = tile->start[CHANNEL] + at;
        chunk.size[CHANNEL] = s.block.size[CHANNEL] = min_of(l->panel, tile->size[CHANNEL] - at);
        if (spare_panels(l)) {
            multiply(k, &chunk, k->spare, false);
            k->epilogue->add_integers(s.values, k->spare, s.count, first);
        } else {
            multiply(k, &chunk, s.values, !first);
        }
        if (last) k->epilogue->finish(l->g.problem, k->call, &s);
    }
}

/* Source channels change fastest, since they leave the window's tables as they are. */
static void run_task(worker *k, const box_block *tile) {
    const layout *l = k->layout;
    const i64 *size = l->g.weights.size;
    i64 taps[BOX_AXES] = {1, size[DEPTH], size[HEIGHT], size[WIDTH], 1, 1},
        tap_chunks = box_block_count(taps, l->chunk);
    for (i64 i = 0; i < tap_chunks; i++) {
        box_block chunk = box_block_at(taps, l->chunk, i);
        do {
            chunk.size[OUTER] = min_of(l->chunk[OUTER], size[OUTER] - chunk.start[OUTER]);
            bool last = i == tap_chunks - 1 && chunk.start[OUTER] + chunk.size[OUTER] == size[OUTER];
            run_chunk(k, tile, chunk, !i && !chunk.start[OUTER], last);
        } while ((chunk.start[OUTER] += l->chunk[OUTER]) < size[OUTER]);
    }
}

static void run_thread(const layout *l, const call *c, i64 tasks) {
    _Alignas(64) float scratch[SCRATCH_FLOATS];
    worker k = {l, c, ISA_PICK(l->g.problem->base.device, conv_epilogue), c->data[CONV_W]};
    window_open(&k.window, l, scratch);
    k.weights = k.window.patch + l->patch_floats;
    k.spare = k.weights + own_weight_panels(l) * l->weight_floats;
    k.sums = k.spare + spare_panels(l) * l->pixel_floats;
    k.panel_step = has_one_chunk(l) ? 0 : l->pixel_floats;
    const float *end = k.sums + (l->tile[CHANNEL] / l->panel - 1) * k.panel_step + l->pixel_floats;
    memset(scratch, 0, (size_t)(end - scratch) * sizeof(float)); /* for the idle lanes, as in pack_all */
    if (workspace_bytes(l)) {
        k.packed = (float *)c->workspace;
        pack_all(l, c->data[CONV_W], (float *)c->workspace);
    }
#pragma omp for schedule(static) nowait
    for (i64 task = 0; task < tasks; task++) {
        box_block tile = box_block_at(l->g.target.size, l->tile, task);
        run_task(&k, &tile);
    }
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const layout *l = plan->state;
    i64 tasks = box_block_count(l->g.target.size, l->tile);
#pragma omp parallel num_threads(plan->problem->threads) if (tasks > 1)
    run_thread(l, c, tasks);
    return KILN_OK;
}

const solver conv_cpu_data = {.name = "conv.cpu_data",
                              .family = &conv_family,
                              .kind = DEVICE_CPU,
                              .propose = propose,
                              .state_size = sizeof(layout),
                              .build = build,
                              .run = run,
                              .pack = pack};
