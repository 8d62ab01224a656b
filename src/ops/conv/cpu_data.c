/* The forward and backward-data passes on a CPU, as a direct convolution.
 * Tile:  a task sums a box of pixels for a block of target channels, in one group or in a vector's width of groups.
 * Flow:  for each chunk of taps and source channels, fill the patch; for each panel, get its weights and multiply each
 *        phase; after the last chunk, the epilogue stores the panel.
 * Why:   a task owns its outputs and sums them in a fixed order, so threads share nothing and change no bits. */
#include "ops/conv/cpu_epilogue.h"

#include "ops/conv/cpu_packed.h"
#include "ops/conv/cpu_search.h"
#include <math.h>

/* ---- Choosing ---- */

static bool has_one_chunk(const layout *l) {
    for (int i = 0; i < PLACE_AXES; i++)
        if (l->chunk[i] < l->g.weights.size[i]) return false;
    return true;
}

/* Sums in i32 are gathered from one more panel, of f32. */
static i64 spare_panels(const layout *l) { return l->g.problem->type == KILN_I8; }
static i64 own_weight_panels(const layout *l) { return l->t.supply == WEIGHTS_BY_TASK; }

static size_t workspace_bytes(const layout *l) {
    return l->t.supply != WEIGHTS_AHEAD || conv_is_packed(l->g.problem) ? 0 : packed_bytes(l);
}

/* Too many to stay in the cache from one tile to the next. */
static bool weights_are_far(const layout *l) {
    const problem *p = &l->g.problem->base;
    return tensor_elements(&p->operands[CONV_W].tensor) * (i64)sizeof(float) > p->device->cpu.l2_bytes / 2;
}

/* Sets the order of the tasks, and gives the floats that a thread then fetches from afar. */
static double order_tasks(layout *l, const layout_costs *c, double blocks) {
    const conv_problem *p = l->g.problem;
    double channels = (double)(l->g.source.size[CHANNEL] * l->tile[GROUP]);
    operand_parts source = {c->tiles, c->source_pixels * channels};
    operand_parts weights = {blocks * c->slabs,
                             c->taps * c->tap_chunks * channels * (double)l->g.target.size[CHANNEL] / blocks};
    double by_pixels = far_floats(p, source, weights), by_channels = far_floats(p, weights, source);
    /* Groups have sources of their own, and neighbours share their tables and their cache lines. */
    l->t.channels_outermost = p->groups == 1 && by_channels < by_pixels;
    return l->t.channels_outermost ? by_channels : by_pixels;
}

static double estimate(layout *l) {
    const geometry *g = &l->g;
    layout_costs c = layout_estimate(l);
    double blocks = (double)ceil_div(g->target.size[CHANNEL], l->tile[CHANNEL]), phases = (double)l->phases;
    double chunks = c.tap_chunks * c.channel_chunks;
    i64 channels = (i64)ceil((double)g->target.size[CHANNEL] / c.panels);
    product one = {.rows = (i64)ceil((double)l->tile_pixels / c.products),
                   .columns = round_up(channels * l->bundle, g->product->lanes),
                   .lanewise = l->t.lanes == ACROSS_GROUPS};
    if (l->t.lanes == ACROSS_PIXELS) one.rows = channels, one.columns = l->phase_floats;
    double depth = c.taps * (double)g->source.size[CHANNEL] / c.channel_chunks / phases;
    /* Weights that a task does not copy still have to come into its level-1 cache. */
    double floats = (double)(l->chunk[OUTER] * l->chunk_taps * l->width);
    double copying = weights_are_far(l) && g->problem->base.device->cpu.slow_last_cache ? 0.52 : 0.4;
    double supply = own_weight_panels(l) ? copying * c.weights : 0.1 * floats;
    if (l->t.supply == WEIGHTS_IN_PLACE && l->weight_stride[OUTER] > l->chunk_taps)
        supply = floats; /* a line for each term */
    /* Across pixels the vectors of successive terms are far apart, which the level-1 cache cannot foresee. */
    double scatter = l->t.lanes == ACROSS_PIXELS ? 1.06 : 1;
    double multiply = c.products * scatter * g->product->cycles(&one, depth) + supply;
    double cycles = c.tiles * (c.slabs * 0.8 * (blocks * chunks * c.patch + c.panels * c.pixels) +
                               c.bundles * c.panels * chunks * multiply);
    double wait = far_cycles(g->problem), far = order_tasks(l, &c, blocks) * wait, tasks = c.tiles * c.slabs * blocks;
    double short_runs =
        (c.target_pixels - (double)l->tile_pixels) * (double)(g->problem->groups * g->target.size[CHANNEL]);
    double tables = c.tap_chunks > 1 || l->t.channels_outermost ? c.slabs * blocks * c.tap_chunks : 1;
    cycles += c.tiles * (0.5 * short_runs * wait + tables * c.tables);
    cycles *= 1 + (c.unevenness - 1) / turns_of(g->problem, tasks);
    double seconds = threaded_seconds(g->problem, cycles, (i64)tasks) + seconds_of(0.4 * far);
    if (!workspace_bytes(l)) return seconds;
    /* What one core packs, the others must fetch in every call. */
    double packing = c.bundles * c.panels * chunks * (0.4 * c.weights + 1.5 * floats * wait);
    return seconds + seconds_of(0.3 * far) +
           threaded_seconds(g->problem, packing, (i64)(c.bundles * c.panels * c.channel_chunks));
}

static judgement judge(layout *l, int narrowing) {
    (void)narrowing;
    /* With one chunk a panel is done before the next begins, so all can use the same sums. */
    i64 weights = own_weight_panels(l), panels = l->t.tile[CHANNEL] / l->panel;
    bool fits = layout_fit(l, MOST_TERMS, 1 + spare_panels(l), weights);
    if (fits && panels > 1 && !has_one_chunk(l))
        fits = layout_fit(l, l->chunk[OUTER], panels + spare_panels(l), weights);
    return fits ? (judgement){estimate(l), workspace_bytes(l)} : (judgement){INFINITY};
}

static bool can_supply(const geometry *g, tiling t) {
    const conv_problem *p = g->problem;
    if (conv_is_packed(p)) return t.supply == WEIGHTS_AHEAD;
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
    tiling ways[MOST_WAYS];
    int count = 0;
    for (t.lanes = ACROSS_CHANNELS; t.lanes <= (p->groups > 1 ? ACROSS_GROUPS : ACROSS_PIXELS); t.lanes++)
        for (t.supply = WEIGHTS_BY_TASK; t.supply <= WEIGHTS_AHEAD; t.supply++)
            if (can_supply(&g, t)) ways[count++] = t;
    tilings_offer(p, ways, count, judge, out);
}

static kiln_status build(kiln_plan *plan) {
    layout_from(plan->state, plan);
    packed_declare(plan);
    return KILN_OK;
}

/* ---- Running ---- */

typedef struct {
    const layout *layout;
    const call *call;
    const float *packed;
    float *weights, *spare, *sums;
    i64 panel_step; /* from one panel's sums to the next's */
    window window;
} worker;

static const float *weights_of(const worker *k, const box_block *block) {
    const layout *l = k->layout;
    const void *given = k->call->data[CONV_W];
    if (!block->size[OUTER]) return k->weights;
    if (l->t.supply == WEIGHTS_AHEAD) return k->packed + packed_offset(l, block);
    if (l->t.supply == WEIGHTS_IN_PLACE) return (const float *)given + offset_of(block, l->weight_stride, BOX_AXES);
    box b = box_of(&l->g.weights, block, l->weight_stride);
    l->g.box->load(k->weights, given, &b);
    return k->weights;
}

/* For terms that are evenly spaced, which the micro-kernel takes faster without a list. */
static void use_strides(product *p) {
    const offset_pair *list = p->term_list;
    p->a += list[0].a, p->a_term = list[1].a - list[0].a;
    p->b += list[0].other, p->b_term = list[1].other - list[0].other;
    p->term_list = NULL;
}

/* `block` is one panel and bundle of the window's chunk. */
static void multiply_bundle(worker *k, const box_block *block, const float *patch, float *sums, bool accumulate) {
    const layout *l = k->layout;
    window *w = &k->window;
    const float *weights = weights_of(k, block);
    for (i64 index = 0; index < w->phase_count; index++) {
        const tile_phase *phase = &w->phases[index];
        product p = {.depth = phase->taps * block->size[OUTER],
                     .c = sums,
                     .term_list = phase->terms,
                     .accumulate = accumulate,
                     .ahead = &w->ahead};
        if (accumulate && !p.depth) continue;
        if (l->t.lanes == ACROSS_PIXELS) {
            p.a = weights, p.rows = block->size[CHANNEL], p.a_row = l->weight_stride[CHANNEL];
            p.b = patch, p.columns = 1;
            for (int i = 0; i < PLACE_AXES; i++) p.columns += (phase->size[i] - 1) * l->pixel_stride[i];
            p.c += index * l->phase_floats, p.c_row = l->pixel_stride[CHANNEL];
        } else {
            p.a = patch, p.rows = phase->pixel_count, p.row_list = phase->pixels;
            p.b = weights, p.columns = block->size[CHANNEL] * l->bundle;
            p.lanewise = l->t.lanes == ACROSS_GROUPS;
        }
        p.columns = round_up(p.columns, l->g.product->lanes);
        if (phase->taps == 1 && p.depth > 1 && !p.lanewise) use_strides(&p);
        l->g.product->run(&p);
    }
}

static void multiply(worker *k, const box_block *panel, float *sums, bool accumulate) {
    const layout *l = k->layout;
    for (i64 at = 0; at < panel->size[GROUP]; at += l->bundle) {
        box_block block = bundle_of(l, panel, at / l->bundle);
        multiply_bundle(k, &block, k->window.patch + at * l->patch_stride[GROUP], sums + at * l->pixel_stride[GROUP],
                        accumulate);
    }
}

/* One chunk of one task. Source channels change fastest, since they leave the window's tables as they are. */
typedef struct {
    box_block tile, chunk; /* the chunk has the tile's groups and target channels */
    bool first, last;
} stage;

static stage stage_at(const layout *l, i64 task, i64 index) {
    const i64 *size = l->g.weights.size, taps[BOX_AXES] = {1, size[DEPTH], size[HEIGHT], size[WIDTH], 1, 1};
    i64 channel_chunks = ceil_div(max_of(size[OUTER], 1), l->chunk[OUTER]);
    stage s = {task_block(l->g.target.size, l->tile, task, l->t.channels_outermost),
               box_block_at(taps, l->chunk, index / channel_chunks), .first = !index,
               .last = index + 1 == channel_chunks * box_block_count(taps, l->chunk)};
    s.chunk.start[OUTER] = index % channel_chunks * l->chunk[OUTER];
    s.chunk.size[OUTER] = min_of(l->chunk[OUTER], size[OUTER] - s.chunk.start[OUTER]);
    for (int i = GROUP; i < BOX_AXES; i++) s.chunk.start[i] = s.tile.start[i], s.chunk.size[i] = s.tile.size[i];
    return s;
}

static void expect_weights(worker *k, box_block panel) {
    const layout *l = k->layout;
    if (!weights_are_far(l) || !panel.size[OUTER]) return;
    if (l->t.supply != WEIGHTS_AHEAD) expect_block(&l->g, &k->window.ahead, k->call, &l->g.weights, &panel);
    else if (l->chunk_taps == conv_taps(l->g.problem)) packed_expect(l, &k->window.ahead, k->packed, &panel);
}

/* The target is met after a panel's last chunk, or if it holds the sums, during the next panel's first. */
static void expect_target(worker *k, const stage *now, const stage *next, i64 panel) {
    const layout *l = k->layout;
    if (l->sums_in_place && l->panel <= LINE_FLOATS) return; /* lone lines cost more to ask for than to wait for */
    if (l->sums_in_place && ++panel * l->panel >= now->tile.size[CHANNEL]) now = next, panel = 0;
    if (!now || !(l->sums_in_place ? now->first : now->last)) return;
    box_block block = panel_of(l, &now->tile, panel);
    expect_block(&l->g, &k->window.ahead, k->call, &l->g.target, &block);
}

static void run_stage(worker *k, const stage *now, const stage *next) {
    const layout *l = k->layout;
    const void *source = k->call->data[l->g.source.operand];
    window *w = &k->window;
    window_move(w, source, &now->tile, &now->chunk);
    window_expect(w, source, next ? &next->tile : NULL, next ? &next->chunk : NULL);
    i64 patch_lines = w->ahead.lines, panels = ceil_div(now->tile.size[CHANNEL], l->panel);
    sum_block s = {k->sums, k->spare, l->pixel_floats, l->pixel_stride, &l->g.target};
    if (l->t.lanes == ACROSS_PIXELS) s.apart = w;
    for (i64 i = 0; i < panels; i++, s.values += k->panel_step) {
        box_block weights = panel_of(l, &now->chunk, i);
        s.block = panel_of(l, &now->tile, i);
        if (i + 1 < panels) expect_weights(k, panel_of(l, &now->chunk, i + 1));
        else if (next) expect_weights(k, panel_of(l, &next->chunk, 0));
        expect_target(k, now, next, i);
        if (l->sums_in_place)
            s.values = (float *)k->call->data[l->g.target.operand] + offset_of(&s.block, l->pixel_stride, BOX_AXES);
        lookahead_pace(&w->ahead, patch_lines * (panels - 1 - i) / panels,
                       ceil_div(weights.size[GROUP], l->bundle) * w->phase_count);
        if (spare_panels(l)) {
            multiply(k, &weights, k->spare, false);
            ISA_PICK(l->g.problem->base.device, conv_epilogue)->add_integers(s.values, k->spare, s.count, now->first);
        } else {
            multiply(k, &weights, s.values, !now->first);
        }
        if (now->last && !l->sums_in_place) finish_sums(l->g.problem, k->call, &s);
    }
}

static void run_tasks(worker *k, task_queue *queue) {
    task_cursor cursor = tasks_join(queue);
    for (i64 task; (task = tasks_next(&cursor)) >= 0;) {
        stage now = stage_at(k->layout, task, 0);
        for (i64 index = 1; !now.last; index++) {
            stage next = stage_at(k->layout, task, index);
            run_stage(k, &now, &next);
            now = next;
        }
        i64 coming = tasks_peek(&cursor);
        stage next = coming < 0 ? now : stage_at(k->layout, coming, 0);
        run_stage(k, &now, coming < 0 ? NULL : &next);
    }
}

static void run_thread(const layout *l, const call *c, task_queue *queue) {
    _Alignas(64) float scratch[SCRATCH_FLOATS];
    worker k; /* too large to clear for each call */
    k.layout = l, k.call = c, k.packed = c->data[CONV_W];
    window_open(&k.window, l, scratch);
    k.weights = k.window.patch + l->patch_floats;
    k.spare = k.weights + own_weight_panels(l) * l->weight_floats;
    k.sums = k.spare + spare_panels(l) * l->pixel_floats;
    k.panel_step = has_one_chunk(l) ? 0 : l->pixel_floats;
    const float *end = k.sums;
    if (!l->sums_in_place) end += (l->tile[CHANNEL] / l->panel - 1) * k.panel_step + l->pixel_floats;
    memset(scratch, 0, (size_t)(end - scratch) * sizeof(float)); /* for the idle lanes, as in pack_all */
    if (workspace_bytes(l)) {
        k.packed = (float *)c->workspace;
        pack_all(l, c->data[CONV_W], (float *)c->workspace);
    }
    run_tasks(&k, queue);
}

static bool can_sum_in_place(const layout *l, const call *c) {
    const tensor_view *v = &l->g.target;
    return l->t.lanes == ACROSS_CHANNELS && l->g.problem->type == KILN_F32 && is_plain(l->g.problem, c) &&
           v->stride[CHANNEL] == 1 && v->size[CHANNEL] % l->g.product->lanes == 0;
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    layout l = *(const layout *)plan->state;
    l.sums_in_place = can_sum_in_place(&l, c);
    if (l.sums_in_place) memcpy(l.pixel_stride, l.g.target.stride, sizeof l.pixel_stride);
    task_queue queue = {box_block_count(l.g.target.size, l.tile)};
#pragma omp parallel num_threads(threads_up_to(plan->problem->threads)) if (queue.count > 1)
    run_thread(&l, c, &queue);
    return KILN_OK;
}

const solver conv_cpu_data = {.name = "conv.cpu_data",
                              .family = &conv_family,
                              .kind = DEVICE_CPU,
                              .propose = propose,
                              .state_size = sizeof(layout),
                              .build = build,
                              .run = run,
                              .pack = pack_snapshot};
