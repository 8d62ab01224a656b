/* The forward and backward-data passes on a CPU, by Winograd's minimal filtering.
 * Tile:  a task makes a block of the target, for some panels of filters.
 * Flow:  transform the block's source; for each panel, multiply by the transformed weights at every point, and transform
 *        the sums back. An operand that many tasks need is transformed ahead, or once by each thread.
 * Why:   transformed operands are two to four times as large, so a task's own stay in its core's cache. */
#include "ops/conv/cpu_packed.h"
#include "ops/conv/cpu_winograd.h"

enum { MOST_DEPTH = 192 /* of a sum in registers, whose rounding the transforms magnify */ };

static i64 channels_of(const winograd *w) { return w->g.source.size[CHANNEL]; }
static i64 panel_count(const winograd *w) { return ceil_div(w->g.target.size[CHANNEL], w->s.panel); }
static i64 range_count(const winograd *w) { return ceil_div(w->g.target.size[CHANNEL], w->block[CHANNEL]); }
static i64 task_count(const winograd *w) { return box_block_count(w->g.target.size, w->block); }

/* Tasks that follow each other have the same filters, or else the same source. */
static bool filters_are_outermost(const winograd *w) { return w->s.making != MADE_AHEAD || w->s.source_ahead; }

static void lay_out(winograd *w) {
    winograd_lay_out(w, channels_of(w), w->s.making == MADE_BY_CHUNK ? w->s.chunk : channels_of(w));
}

/* The workspace is [block] of the source if that is ahead, [group][panel] of the weights if they are, and [thread]. */
static i64 shared_source(const winograd *w) {
    return w->s.source_ahead ? task_count(w) / range_count(w) * winograd_floats(w, w->source_point) : 0;
}

static i64 shared_weights(const winograd *w) {
    i64 panels = w->s.making == MADE_AHEAD ? w->g.target.size[GROUP] * panel_count(w) : 0;
    return panels * winograd_floats(w, w->weight_point);
}

static i64 thread_floats(const winograd *w) {
    i64 panels = w->s.making == MADE_BY_THREAD ? w->block[CHANNEL] / w->s.panel : w->s.making == MADE_BY_CHUNK;
    i64 own = w->sum_point + !w->s.source_ahead * w->source_point + panels * w->weight_point;
    return w->line_floats + w->staging_floats + winograd_floats(w, own);
}

static i64 workspace_floats(const winograd *w) {
    return shared_source(w) + shared_weights(w) + w->g.problem->base.threads * thread_floats(w);
}

/* ---- Choosing ---- */

/* One panel of one block. */
typedef struct {
    double count, filters;        /* of panels, and in an average one */
    double source, weights, sums; /* the floats of its points */
    double spilled;               /* the share of the source and the sums that leaves the cache */
    double cycles;                /* of its products, and of transforming the sums back */
} panel_costs;

static panel_costs costs_of_panel(const winograd *w, const winograd_costs *c) {
    const conv_problem *p = w->g.problem;
    double terms = (double)(channels_of(w) * w->pieces), points = (double)w->points;
    panel_costs panel = {.count = (double)panel_count(w)};
    panel.filters = (double)w->g.target.size[CHANNEL] / panel.count;
    panel.source = points * c->tiles * terms, panel.weights = points * terms * panel.filters;
    panel.sums = points * c->tiles * panel.filters;
    double chunks = w->s.making == MADE_BY_CHUNK ? (double)ceil_div(channels_of(w), w->s.chunk) : 1;
    double runs = chunks * (double)ceil_div((i64)(terms / chunks), MOST_DEPTH);
    product one = {.rows = (i64)(c->tiles + 0.5), .columns = (i64)(panel.filters + 0.99)};
    double busy = w->g.product->cycles(&one, terms / runs) * c->tiles / (double)one.rows + 40;
    /* What does not stay in the cache from one panel, or one chunk, to the next. */
    panel.spilled = spilled_share(p, panel.source + panel.sums + panel.weights / chunks);
    double lost = panel.spilled * (panel.source + panel.sums);
    if (chunks > 1)
        lost += spilled_share(p, panel.sums + (panel.source + panel.weights) / chunks) * 0.8 *
                (panel.weights + chunks * panel.sums);
    panel.cycles = points * runs * busy + 0.05 * panel.weights + lost * far_cycles(p) + panel.filters * c->target;
    return panel;
}

static double ahead_seconds(const winograd *w, const winograd_costs *c, const panel_costs *panel) {
    double channels = (double)channels_of(w), chunks = (double)ceil_div(channels_of(w), w->s.chunk);
    double far = far_cycles(w->g.problem), cycles = 0, tasks = 0;
    if (w->s.source_ahead) {
        cycles += c->blocks * (channels * c->source + far * panel->source);
        tasks += c->blocks * chunks;
    }
    if (w->s.making == MADE_AHEAD) {
        double panels = (double)w->g.target.size[GROUP] * panel->count;
        cycles += panels * (panel->filters * channels * c->weights + 1.7 * far * panel->weights);
        tasks += panels * chunks;
    }
    return tasks ? threaded_seconds(w->g.problem, cycles, (i64)tasks) : 0;
}

/* For tasks that share a block's filters among so many ranges. */
static double task_seconds(const winograd *w, const winograd_costs *c, const panel_costs *panel, double ranges) {
    const conv_problem *p = w->g.problem;
    double channels = (double)channels_of(w), panels = panel->count / ranges, filters = panels * panel->filters;
    double turns = turns_of(p, c->blocks * ranges), places = c->blocks / (double)p->groups;
    bool by_filters = filters_are_outermost(w);
    double sources = w->s.source_ahead ? 0 : !by_filters ? 1 + (turns - 1) / ranges : c->blocks > 1 ? turns : 1;
    double makings = w->s.making == MADE_BY_CHUNK    ? turns
                     : w->s.making == MADE_BY_THREAD ? 1 + (turns - 1) / places
                                                     : 0;
    double making = channels * filters * c->weights * (p->base.device->cpu.slow_last_cache ? 1.5 : 1);
    double cycles = sources * channels * c->source + makings * making;

    operand_parts source = {c->blocks, w->s.source_ahead ? panel->source : 0.5 * channels * c->pixels};
    operand_parts weights = {ranges, w->s.making == MADE_AHEAD ? panels * panel->weights
                                                               : 0.4 * channels * filters * (double)conv_taps(p)};
    double far = by_filters ? far_floats(p, weights, source) : far_floats(p, source, weights);
    far += 1.7 * sources * panel->source * panel->spilled; /* in writing it */
    if (w->s.making == MADE_BY_THREAD)
        far += (turns + makings) * panels * panel->weights *
               spilled_share(p, panels * panel->weights + panel->source + panel->sums);
    return seconds_of(cycles + far * far_cycles(p)) +
           threaded_seconds(p, c->blocks * (ranges * BLOCK_CYCLES + panel->count * panel->cycles),
                            (i64)(c->blocks * ranges));
}

/* The search keeps the best for each form of tile and way of making the weights. */
static void consider_ranges(winograd *w, const winograd_costs *c, const panel_costs *panel, winograd_best *kept) {
    winograd_best *best = &kept[w->s.making];
    double ahead = ahead_seconds(w, c, panel);
    i64 panels = panel_count(w);
    for (i64 each = panels; each; each = each > 1 ? ceil_div(each, 2) : 0) {
        i64 ranges = ceil_div(panels, each);
        double seconds = ahead + task_seconds(w, c, panel, (double)ranges);
        w->s.block[CHANNEL] = (i32)(each * w->s.panel);
        if (seconds < best->seconds) {
            lay_out(w);
            winograd_keep(best, w, seconds, workspace_floats(w));
        }
        if (w->s.making != MADE_BY_THREAD && c->blocks * (double)ranges >= 4 * w->g.problem->base.threads) break;
    }
}

/* Weights that are made a chunk at a time fill a third of the cache. */
static i64 chunk_for(const winograd *w) {
    i64 most = is_direct_view(&w->g.source) ? 64 : 32;
    if (w->s.making == MADE_BY_CHUNK) {
        i64 floats = w->g.problem->base.device->cpu.l2_bytes / 3 / (i64)sizeof(float);
        most = min_of(floats / (w->points * w->s.panel), 128) / w->pieces;
    }
    return even_block(winograd_whole_channels(w), most, w->g.product->lanes);
}

static void consider(winograd *w, const winograd_costs *c, winograd_best *kept) {
    i64 lanes = w->g.product->lanes, widest = min_of(WIDEST_PANEL, round_up(w->g.target.size[CHANNEL], lanes));
    i64 threads = w->g.problem->base.threads;
    for (i64 width = WIDEST_PANEL; width >= LINE_FLOATS; width /= 2) {
        if (width / 2 >= widest && width > LINE_FLOATS) continue;
        w->s.panel = (i32)min_of(width, widest);
        for (w->s.making = MADE_BY_CHUNK; w->s.making <= (c->blocks > 1 ? MADE_AHEAD : MADE_BY_CHUNK); w->s.making++) {
            w->s.chunk = (i32)chunk_for(w);
            panel_costs panel = costs_of_panel(w, c);
            for (int ahead = 0; ahead <= (panel.count > 1 && c->blocks < (double)(4 * threads)); ahead++) {
                w->s.source_ahead = ahead;
                consider_ranges(w, c, &panel, kept);
            }
        }
        /* Panels of one vector load more than they multiply, and are only for giving many threads work. */
        if (width == 2 * lanes && c->blocks * (double)panel_count(w) >= (double)(4 * threads)) break;
    }
}

static void propose(const problem *base, proposals *out) {
    if (as_conv(base)->pass == PASS_BACKWARD_WEIGHTS) decline(out, "it does not make the weights' gradient");
    else winograd_propose(as_conv(base), consider, out);
}

static kiln_status build(kiln_plan *plan) {
    winograd *w = plan->state;
    winograd_from(w, plan);
    lay_out(w);
    w->packed = (layout){w->g,
                         {.backward = w->g.problem->pass == PASS_BACKWARD_DATA,
                          .supply = WEIGHTS_AHEAD,
                          .tile = {1, 1, 1, 1, 1, 1},
                          .chunk = {1, 1, 1, 1},
                          .panel = w->g.product->panel}};
    layout_complete(&w->packed);
    packed_declare(plan);
    return KILN_OK;
}

/* ---- Running ---- */

typedef struct {
    const winograd *w;
    float *source, *weights, *sums; /* the first two are all threads' if they are ahead */
    bool source_is_far, weights_are_far;
    box_block last; /* the task before */
    winograd_mover m;
} worker;

static float *source_of_block(const worker *k, const box_block *block) {
    const winograd *w = k->w;
    i64 index = 0;
    for (int i = 0; w->s.source_ahead && i < CHANNEL; i++)
        index = index * ceil_div(w->g.target.size[i], w->block[i]) + block->start[i] / w->block[i];
    return k->source + index * winograd_floats(w, w->source_point);
}

static float *weights_of_panel(const worker *k, const box_block *panel) {
    const winograd *w = k->w;
    i64 index = w->s.making == MADE_BY_THREAD ? panel->start[CHANNEL] % w->block[CHANNEL] / w->s.panel : 0;
    if (w->s.making == MADE_AHEAD) index = panel->start[GROUP] * panel_count(w) + panel->start[CHANNEL] / w->s.panel;
    return k->weights + index * winograd_floats(w, w->weight_point);
}

static i64 chunk_count(const winograd *w) { return ceil_div(winograd_whole_channels(w), w->s.chunk); }

/* The `index`-th chunk of a panel, into its place among all the panel's weights. */
static void make_weights(worker *k, const box_block *panel, i64 index) {
    const winograd *w = k->w;
    box_block chunk = winograd_chunk(w, panel, index * w->s.chunk);
    weights_to_points(&k->m, &chunk, weights_of_panel(k, panel) + chunk.start[OUTER] * w->pieces * w->width);
}

static void transform_ahead(worker *k) {
    const winograd *w = k->w;
    i64 chunks = chunk_count(w), blocks = w->s.source_ahead ? task_count(w) / range_count(w) : 0;
    i64 panels = panel_count(w), groups = w->s.making == MADE_AHEAD ? w->g.target.size[GROUP] : 0;
#pragma omp for schedule(static) nowait
    for (i64 i = 0; i < blocks * chunks; i++) {
        box_block block = box_block_at(w->g.target.size, w->block, i / chunks * range_count(w));
        i64 channel = i % chunks * w->s.chunk;
        source_to_points(&k->m, &block, channel, channel + winograd_chunk(w, &block, channel).size[OUTER],
                         source_of_block(k, &block) + channel * w->pieces);
    }
#pragma omp for schedule(static)
    for (i64 i = 0; i < groups * panels * chunks; i++) {
        box_block group = {.start[GROUP] = i / chunks / panels, .size[CHANNEL] = w->g.target.size[CHANNEL]};
        box_block panel = winograd_panel(w, group, i / chunks % panels);
        make_weights(k, &panel, i % chunks);
    }
}

/* Adds `terms` to the sums at every point. Meanwhile it asks for all but the `kept` lowest lines of the lookahead, and
 * for each point's operands if they are far. */
static void multiply(worker *k, product p, i64 terms, i64 kept) {
    const winograd *w = k->w;
    const i64 bytes = sizeof(float);
    lookahead *ahead = &k->m.ahead;
    i64 runs = ceil_div(terms, MOST_DEPTH), depth = ceil_div(terms, runs), lines = max_of(ahead->lines - kept, 0);
    for (i64 point = 0; point < w->points; point++) {
        const float *a = p.a + point * w->source_point, *b = p.b + point * w->weight_point;
        if (k->source_is_far && point + 1 < w->points)
            lookahead_add(ahead, a + w->source_point, terms * bytes, p.rows, w->row * bytes);
        if (k->weights_are_far) expect_panel(&k->m, b + w->weight_point, terms);
        lookahead_pace(ahead, kept + lines * (w->points - 1 - point) / w->points, runs);
        product one = p;
        one.c += point * w->sum_point;
        for (i64 done = 0; done < terms; done += depth, one.accumulate = true) {
            one.a = a + done, one.b = b + done * w->width, one.depth = min_of(depth, terms - done);
            w->g.product->run(&one);
        }
    }
}

/* `next` is the panel that follows, or NULL. */
static void make_panel(worker *k, const float *source, const box_block *panel, const box_block *next, i64 kept) {
    const winograd *w = k->w;
    lookahead *ahead = &k->m.ahead;
    product p = {.rows = winograd_block_tiles(w, panel),
                 .columns = panel->size[CHANNEL],
                 .a = source,
                 .b = weights_of_panel(k, panel),
                 .c = k->sums,
                 .a_row = w->row,
                 .c_row = w->width,
                 .a_term = 1,
                 .b_term = w->width,
                 .ahead = ahead};
    expect_block(&w->g, ahead, k->m.call, &w->g.target, panel);
    if (w->s.making != MADE_BY_CHUNK) multiply(k, p, channels_of(w) * w->pieces, kept);
    for (i64 channel = 0; w->s.making == MADE_BY_CHUNK && channel < channels_of(w); p.accumulate = true) {
        box_block chunk = winograd_chunk(w, panel, channel);
        weights_to_points(&k->m, &chunk, k->weights);
        p.a = source + channel * w->pieces;
        channel += chunk.size[OUTER];
        i64 left = channels_of(w) - channel;
        i64 later = kept + max_of(ahead->lines - kept, 0) * left / (left + chunk.size[OUTER]);
        if (left || next) {
            box_block coming = winograd_chunk(w, left ? panel : next, left ? channel : 0);
            expect_weights_of(&k->m, &coming);
        }
        multiply(k, p, chunk.size[OUTER] * w->pieces, later);
    }
    target_from_points(&k->m, panel, k->sums);
}

static bool same_source(const box_block *a, const box_block *b) {
    return !memcmp(a->start, b->start, CHANNEL * sizeof *a->start);
}

static bool same_filters(const box_block *a, const box_block *b) {
    return a->start[GROUP] == b->start[GROUP] && a->start[CHANNEL] == b->start[CHANNEL];
}

/* `next` is the task that will probably follow, or NULL. */
static void run_task(worker *k, const box_block *block, const box_block *next) {
    const winograd *w = k->w;
    i64 panels = ceil_div(block->size[CHANNEL], w->s.panel), chunks = chunk_count(w);
    for (i64 i = 0; w->s.making == MADE_BY_THREAD && !same_filters(block, &k->last) && i < panels * chunks; i++) {
        box_block panel = winograd_panel(w, *block, i / chunks);
        make_weights(k, &panel, i % chunks);
    }
    if (!w->s.source_ahead && !same_source(block, &k->last))
        source_to_points(&k->m, block, 0, channels_of(w), k->source);
    k->last = *block;
    lookahead_clear(&k->m.ahead);
    if (!w->s.source_ahead && next && !same_source(block, next)) expect_source(&k->m, next, 0, channels_of(w));
    i64 source_lines = k->m.ahead.lines;
    for (i64 i = 0; i < panels; i++) {
        bool goes_on = i + 1 < panels;
        box_block panel = winograd_panel(w, *block, i);
        box_block after = winograd_panel(w, goes_on || !next ? *block : *next, goes_on ? i + 1 : 0);
        make_panel(k, source_of_block(k, block), &panel, goes_on || next ? &after : NULL,
                   source_lines * (panels - 1 - i) / panels);
    }
}

static void open_worker(worker *k, const winograd *w, const call *c) {
    k->w = w, k->last = (box_block){.start[GROUP] = -1};
    k->source = (float *)c->workspace, k->weights = k->source + shared_source(w);
    k->sums = mover_open(&k->m, w, c, k->weights + shared_weights(w) + omp_get_thread_num() * thread_floats(w));
    float *own = k->sums + winograd_floats(w, w->sum_point);
    if (!w->s.source_ahead) k->source = own, own += winograd_floats(w, w->source_point);
    if (w->s.making != MADE_AHEAD) k->weights = own;
    if (w->g.target.size[CHANNEL] % w->g.product->lanes) /* for the idle lanes */
        memset(k->sums, 0, (size_t)winograd_floats(w, w->sum_point) * sizeof(float));
    bool crowded = spilled_share(w->g.problem, (double)thread_floats(w)) > 0.3;
    k->source_is_far = w->s.source_ahead || crowded;
    k->weights_are_far = w->s.making == MADE_AHEAD || (w->s.making == MADE_BY_THREAD && crowded);
}

static void run_thread(const winograd *w, const call *c, task_queue *queue) {
    worker k; /* too large to clear for each call */
    open_worker(&k, w, c);
    if (w->s.source_ahead || w->s.making == MADE_AHEAD) transform_ahead(&k);
    task_cursor cursor = tasks_join(queue);
    for (i64 task; (task = tasks_next(&cursor)) >= 0;) {
        i64 next = tasks_peek(&cursor);
        box_block block = task_block(w->g.target.size, w->block, task, filters_are_outermost(w));
        box_block coming = task_block(w->g.target.size, w->block, max_of(next, 0), filters_are_outermost(w));
        run_task(&k, &block, next >= 0 ? &coming : NULL);
    }
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    task_queue queue = {task_count(plan->state)};
#pragma omp parallel num_threads(threads_up_to(plan->problem->threads))
    run_thread(plan->state, c, &queue);
    return KILN_OK;
}

const solver conv_cpu_winograd = {.name = "conv.cpu_winograd",
                                  .family = &conv_family,
                                  .kind = DEVICE_CPU,
                                  .propose = propose,
                                  .state_size = sizeof(winograd),
                                  .build = build,
                                  .run = run,
                                  .pack = pack_snapshot};
