/* The backward-weights pass on a CPU, by Winograd's minimal filtering.
 * Tile:  a task sums the transformed gradient of some source channels and filters, over its share of the blocks.
 * Flow:  for each block, transform x; for each panel, transform dy and multiply at every point, with a term for each
 *        tile. After the last block the sums are transformed back. Shares meet in the workspace and are added in order.
 * Why:   the sums are linear in the tiles, so they are transformed back only once. */
#include "ops/conv/cpu_epilogue.h"
#include "ops/conv/cpu_winograd.h"

/* The transforms magnify the rounding of sums, so neither a block nor a share may be long. */
enum { MOST_TILES = 200, MOST_BLOCKS = 128 };

static i64 block_count(const winograd *w) { return pixel_tile_count(&w->g, w->block); }

/* The weights, less the odd channels, and how they are cut into the tasks' ranges or into parts: a chunk of a panel. */
typedef struct {
    i64 whole[BOX_AXES], most[BOX_AXES];
} weight_grid;

static weight_grid grid_of(const winograd *w, i64 channels, i64 filters) {
    return (weight_grid){{winograd_whole_channels(w), 1, 1, 1, w->g.target.size[GROUP], w->g.target.size[CHANNEL]},
                         {channels, 1, 1, 1, 1, filters}};
}

static weight_grid ranges_of(const winograd *w) { return grid_of(w, w->s.channels, w->s.block[CHANNEL]); }
static weight_grid parts_of(const winograd *w) { return grid_of(w, w->s.chunk, w->s.panel); }
static i64 count_of(weight_grid g) { return box_block_count(g.whole, g.most); }

/* With one block in a share, a part is done before the next begins, so all can use the same sums. */
static bool keeps_sums(const winograd *w) { return block_count(w) > w->s.splits; }
static i64 range_parts(const winograd *w) { return w->s.channels / w->s.chunk * (w->s.block[CHANNEL] / w->s.panel); }
static i64 part_floats(const winograd *w) {
    return round_up(w->widest_chunk * conv_taps(w->g.problem) * w->width, LINE_FLOATS);
}

/* The workspace is [part][split], if there are several splits, and then [thread]. */
static i64 shared_floats(const winograd *w) {
    return w->s.splits > 1 ? count_of(parts_of(w)) * w->s.splits * part_floats(w) : 0;
}

static i64 thread_floats(const winograd *w) {
    i64 sums = (keeps_sums(w) ? range_parts(w) : 1) * w->weight_point;
    return w->line_floats + w->staging_floats + winograd_floats(w, w->source_point + w->sum_point + sums);
}

static i64 workspace_floats(const winograd *w) {
    return shared_floats(w) + w->g.problem->base.threads * thread_floats(w);
}

/* ---- Choosing ---- */

/* One range of the weights, on average. */
typedef struct {
    double downs, acrosses; /* how many there are over the channels of a group, and over its filters */
    double channels, filters, chunks, panels;
    double busy; /* the cycles of its products for one block */
} range_costs;

static double estimate(const winograd *w, const winograd_costs *c, const range_costs *r, i64 blocks) {
    const conv_problem *p = w->g.problem;
    double points = (double)w->points, terms = r->channels * (double)w->pieces, splits = w->s.splits;
    double turns = (double)ceil_div(blocks, w->s.splits), count = r->downs * r->acrosses * (double)p->groups;
    double source = points * c->tiles * terms, pixels = points * c->tiles * r->filters / r->panels;
    double sums = points * terms * r->filters, held = turns > 1 ? sums : sums / r->panels / r->chunks;
    /* What does not stay in the cache: the source from panel to panel, the sums from block to block, and the pixels
     * from chunk to chunk. */
    double lost =
        spilled_share(p, source + pixels + held) * (0.6 * source * (r->panels + 1) + 0.5 * pixels * r->panels);
    lost += spilled_share(p, source / r->chunks + pixels + held) * 0.8 * sums;
    lost += spilled_share(p, (source + sums / r->panels) / r->chunks + pixels) * pixels * r->panels * r->chunks;
    double far = far_cycles(p), weights = r->channels * r->filters;
    double block = r->busy + lost * far + r->channels * c->source + r->filters * c->target + BLOCK_CYCLES + 0.05 * sums;
    operand_parts x = {r->downs * (double)p->groups * splits, turns * r->channels * c->pixels};
    operand_parts dy = {r->acrosses, (double)p->batch * (double)conv_y_pixels(p) / splits * r->filters};
    double seconds =
        threaded_seconds(p, count * splits * (turns * block + weights * c->weights), (i64)(count * splits)) +
        seconds_of(0.5 * far * far_floats(p, x, dy));
    if (w->s.splits == 1) return seconds;
    return seconds + threaded_seconds(p, 3.5 * far * count * weights * (double)conv_taps(p) * splits, p->base.threads);
}

static void consider_splits(winograd *w, const winograd_costs *c, const range_costs *r, winograd_best *best) {
    i64 groups = w->g.target.size[GROUP], blocks = (i64)c->blocks / groups;
    i64 threads = w->g.problem->base.threads, ranges = (i64)(r->downs * r->acrosses) * groups;
    i64 choices[] = {1, threads / ranges, ranges < 4 * threads ? threads / gcd_of(threads, ranges) : 1};
    for (i64 i = 0, last = 0; i < COUNT(choices) && last < blocks; i++) {
        if (choices[i] <= last || (!i && choices[1] > 1)) continue;
        last = choices[i];
        i64 splits = min_of(round_up(ceil_div(blocks, MOST_BLOCKS), choices[i]), blocks);
        if (splits > INT32_MAX) return;
        w->s.splits = (i32)splits;
        double seconds = estimate(w, c, r, blocks);
        if (seconds >= best->seconds) continue;
        winograd_lay_out(w, w->s.channels, w->s.chunk);
        winograd_keep(best, w, seconds, workspace_floats(w));
    }
}

static void consider(winograd *w, const winograd_costs *c, winograd_best *kept) {
    enum { MOST_RANGE = 256 };
    if (w->tiles > MOST_TILES) return;
    const geometry *g = &w->g;
    i64 lanes = g->product->lanes, whole = winograd_whole_channels(w), filters = g->target.size[CHANNEL];
    w->s.panel = (i32)even_block(filters, WIDEST_PANEL, lanes);
    w->s.chunk = (i32)even_block(whole, w->pieces > 1 ? 64 / w->pieces : 32, lanes);
    double chunks = (double)ceil_div(whole, w->s.chunk), panels = (double)ceil_div(filters, w->s.panel);
    product one = {.rows = (i64)((double)(g->source.size[CHANNEL] * w->pieces) / chunks), .columns = w->s.panel};
    double busy = (double)w->points * chunks * panels * (g->product->cycles(&one, c->tiles) + 40);
    for (i64 down = w->s.chunk; down <= MOST_RANGE && down < 2 * whole; down *= 2) {
        w->s.channels = (i32)even_block(whole, down, w->s.chunk);
        for (i64 across = w->s.panel; across <= MOST_RANGE && across < 2 * filters; across *= 2) {
            w->s.block[CHANNEL] = (i32)even_block(filters, across, w->s.panel);
            range_costs r = {(double)ceil_div(whole, w->s.channels), (double)ceil_div(filters, w->s.block[CHANNEL])};
            r.channels = (double)g->source.size[CHANNEL] / r.downs, r.filters = (double)filters / r.acrosses;
            r.chunks = chunks / r.downs, r.panels = panels / r.acrosses, r.busy = busy / r.downs / r.acrosses;
            consider_splits(w, c, &r, kept);
        }
    }
}

static void propose(const problem *base, proposals *out) {
    if (as_conv(base)->pass != PASS_BACKWARD_WEIGHTS) decline(out, "it makes only the weights' gradient");
    else winograd_propose(as_conv(base), consider, out);
}

static kiln_status build(kiln_plan *plan) {
    winograd *w = plan->state;
    winograd_from(w, plan);
    winograd_lay_out(w, w->s.channels, w->s.chunk);
    return KILN_OK;
}

/* ---- Running ---- */

typedef struct {
    const winograd *w;
    float *source, *pixels, *sums;
    box_block range; /* of the weights, with the odd channels if it is the last */
    i64 split;
    winograd_mover m;
} worker;

static float *share_of(const worker *k, const box_block *part, i64 split) {
    weight_grid g = parts_of(k->w);
    i64 index = 0;
    for (int i = 0; i < BOX_AXES; i++) index = index * ceil_div(g.whole[i], g.most[i]) + part->start[i] / g.most[i];
    return (float *)k->m.call->workspace + (index * k->w->s.splits + split) * part_floats(k->w);
}

static void finish_part(const worker *k, const box_block *part, float *values) {
    const conv_problem *p = k->w->g.problem;
    i64 stride[BOX_AXES], floats = round_up(part->size[OUTER] * winograd_weight_strides(k->w, stride), LINE_FLOATS);
    sum_block sums = {values, NULL, floats, stride, &k->w->g.weights, *part};
    finish_sums(p, k->m.call, &sums);
}

/* Adds a block to the sums of one part, and asks meanwhile for all but the `kept` lowest lines of the lookahead. */
static void multiply(worker *k, const box_block *part, i64 tiles, float *sums, bool accumulate, i64 kept) {
    const winograd *w = k->w;
    product p = {.rows = part->size[OUTER] * w->pieces,
                 .columns = part->size[CHANNEL],
                 .depth = tiles,
                 .a = k->source + (part->start[OUTER] - k->range.start[OUTER]) * w->pieces,
                 .b = k->pixels,
                 .c = sums,
                 .a_row = 1,
                 .c_row = w->width,
                 .a_term = w->row,
                 .b_term = w->width,
                 .accumulate = accumulate,
                 .ahead = &k->m.ahead};
    const i64 bytes = sizeof(float);
    i64 lines = max_of(p.ahead->lines - kept, 0);
    bool far = spilled_share(w->g.problem, (double)thread_floats(w)) > 0.3;
    for (i64 point = 0; point < w->points; point++) {
        if (far) {
            if (keeps_sums(w)) expect_panel(&k->m, p.c + w->weight_point, p.rows);
            lookahead_add(p.ahead, p.a + w->source_point, p.rows * bytes, tiles, w->row * bytes);
            expect_panel(&k->m, p.b + w->sum_point, tiles);
        }
        lookahead_pace(p.ahead, kept + lines * (w->points - 1 - point) / w->points, 1);
        w->g.product->run(&p);
        p.a += w->source_point, p.b += w->sum_point, p.c += w->weight_point;
    }
}

static void add_panel(worker *k, const box_block *panel, float *sums, bool first, bool last, i64 kept) {
    const winograd *w = k->w;
    lookahead *ahead = &k->m.ahead;
    i64 tiles = winograd_block_tiles(w, panel), end = k->range.start[OUTER] + k->range.size[OUTER];
    i64 step = keeps_sums(w) ? winograd_floats(w, w->weight_point) : 0;
    target_to_points(&k->m, panel, k->pixels);
    for (i64 channel = k->range.start[OUTER]; channel < end; sums += step) {
        box_block part = winograd_chunk(w, panel, channel);
        i64 later = kept + max_of(ahead->lines - kept, 0) * (end - channel - part.size[OUTER]) / (end - channel);
        channel += part.size[OUTER];
        if (last && w->s.splits == 1) expect_weights_of(&k->m, &part);
        multiply(k, &part, tiles, sums, !first, later);
        if (!last) continue;
        weights_from_points(&k->m, &part, sums, w->s.splits > 1 ? share_of(k, &part, k->split) : k->m.staging);
        if (w->s.splits == 1) finish_part(k, &part, k->m.staging);
    }
}

static void sum_share(worker *k) {
    const winograd *w = k->w;
    lookahead *ahead = &k->m.ahead;
    i64 blocks = block_count(w), begin = blocks * k->split / w->s.splits, end = blocks * (k->split + 1) / w->s.splits;
    i64 low = k->range.start[OUTER], high = low + k->range.size[OUTER];
    i64 panels = ceil_div(k->range.size[CHANNEL], w->s.panel);
    i64 step = keeps_sums(w) ? w->s.channels / w->s.chunk * winograd_floats(w, w->weight_point) : 0;
    for (i64 i = begin; i < end; i++) {
        box_block block = pixel_tile_at(&w->g, w->block, &k->range, i);
        box_block next = pixel_tile_at(&w->g, w->block, &k->range, min_of(i + 1, end - 1));
        source_to_points(&k->m, &block, low, high, k->source);
        lookahead_clear(ahead);
        if (i + 1 < end) expect_source(&k->m, &next, low, high);
        i64 source_lines = ahead->lines;
        for (i64 j = 0; j < panels; j++) {
            box_block panel = winograd_panel(w, block, j),
                      coming = j + 1 < panels ? winograd_panel(w, block, j + 1) : winograd_panel(w, next, 0);
            if (j + 1 < panels || i + 1 < end) expect_block(&w->g, ahead, k->m.call, &w->g.target, &coming);
            add_panel(k, &panel, k->sums + j * step, i == begin, i + 1 == end,
                      source_lines * (panels - 1 - j) / panels);
        }
    }
}

/* A few source channels at a time, so that a filter of one part still gives every thread work. */
static void join_shares(const worker *k) {
    enum { SLICE = 4 };
    const winograd *w = k->w;
    weight_grid g = parts_of(w);
    i64 stride[BOX_AXES], channel_floats = winograd_weight_strides(w, stride);
    i64 slices = ceil_div(w->widest_chunk, SLICE);
#pragma omp barrier
#pragma omp for schedule(static) nowait
    for (i64 i = 0; i < count_of(g) * slices; i++) {
        box_block at = box_block_at(g.whole, g.most, i / slices), part = winograd_chunk(w, &at, at.start[OUTER]);
        i64 skipped = i % slices * SLICE;
        float *totals = share_of(k, &part, 0) + skipped * channel_floats;
        part.start[OUTER] += skipped, part.size[OUTER] = min_of(SLICE, part.size[OUTER] - skipped);
        if (part.size[OUTER] <= 0) continue;
        box all = {KILN_F32, 1, 0, {{part.size[OUTER] * channel_floats, 1, 1}}};
        for (i64 split = 1; split < w->s.splits; split++)
            w->g.box->add(totals, totals + split * part_floats(w), &all, 1);
        finish_part(k, &part, totals);
    }
}

static void run_thread(const winograd *w, const call *c, task_queue *queue) {
    worker k; /* too large to clear for each call */
    k.w = w;
    float *scratch = (float *)c->workspace + shared_floats(w) + omp_get_thread_num() * thread_floats(w);
    k.source = mover_open(&k.m, w, c, scratch);
    k.pixels = k.source + winograd_floats(w, w->source_point);
    k.sums = k.pixels + winograd_floats(w, w->sum_point);
    if (w->g.target.size[CHANNEL] % w->g.product->lanes) /* for the idle lanes */
        memset(k.sums, 0, (size_t)(scratch + thread_floats(w) - k.sums) * sizeof(float));
    weight_grid g = ranges_of(w);
    i64 ranges = count_of(g);
    task_cursor cursor = tasks_join(queue);
    for (i64 task; (task = tasks_next(&cursor)) >= 0;) {
        k.range = box_block_at(g.whole, g.most, task % ranges), k.split = task / ranges;
        if (k.range.start[OUTER] + k.range.size[OUTER] == g.whole[OUTER])
            k.range.size[OUTER] = w->g.source.size[CHANNEL] - k.range.start[OUTER];
        sum_share(&k);
    }
    if (w->s.splits > 1) join_shares(&k);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const winograd *w = plan->state;
    task_queue queue = {w->s.splits * count_of(ranges_of(w))};
#pragma omp parallel num_threads(threads_up_to(plan->problem->threads))
    run_thread(w, c, &queue);
    return KILN_OK;
}

const solver conv_cpu_winograd_weights = {.name = "conv.cpu_winograd_weights",
                                          .family = &conv_family,
                                          .kind = DEVICE_CPU,
                                          .propose = propose,
                                          .state_size = sizeof(winograd),
                                          .build = build,
                                          .run = run};
