/* The forward and backward-data passes on a CPU, by Winograd's minimal filtering.
 * Tile:  a task makes a block of the target, for some panels of filters.
 * Flow:  transform the block's source; for each panel, multiply by the transformed weights at every point, and transform
 *        the sums back. An operand that many tasks need is transformed ahead, into the workspace.
 * Why:   transformed operands are two to four times as large, so a task's own stay in its core's cache. */
#include "ops/conv/cpu_packed.h"
#include "ops/conv/cpu_winograd.h"

#include <math.h>

enum { MOST_DEPTH = 192 /* of a sum in registers, whose rounding the transforms magnify */, MOST_AHEAD = 1 << 26 };

static i64 channels_of(const winograd *w) { return w->g.source.size[CHANNEL]; }
static i64 panel_count(const winograd *w) { return ceil_div(w->g.target.size[CHANNEL], w->s.panel); }
static i64 range_count(const winograd *w) { return ceil_div(w->g.target.size[CHANNEL], w->block[CHANNEL]); }
static i64 task_count(const winograd *w) { return box_block_count(w->g.target.size, w->block); }

static void lay_out(winograd *w) {
    winograd_lay_out(w, channels_of(w), w->s.weights_ahead ? channels_of(w) : w->s.chunk);
}

/* The workspace is [block] of the source if that is ahead, [group][panel] of the weights if they are, and [thread]. */
static i64 shared_source(const winograd *w) {
    return w->s.source_ahead ? task_count(w) / range_count(w) * winograd_floats(w, w->source_point) : 0;
}

static i64 shared_weights(const winograd *w) {
    return w->s.weights_ahead ? w->g.target.size[GROUP] * panel_count(w) * winograd_floats(w, w->weight_point) : 0;
}

static i64 thread_floats(const winograd *w) {
    i64 own = w->sum_point + !w->s.source_ahead * w->source_point + !w->s.weights_ahead * w->weight_point;
    return w->line_floats + w->staging_floats + winograd_floats(w, own);
}

static size_t workspace_bytes(const winograd *w) {
    i64 floats = shared_source(w) + shared_weights(w) + w->g.problem->base.threads * thread_floats(w);
    return (size_t)floats * sizeof(float);
}

/* ---- Choosing ---- */

/* The cycles of one panel of one block, without the source's transform. */
static double panel_cycles(const winograd *w, const winograd_costs *c, double panels) {
    double channels = (double)channels_of(w), terms = channels * (double)w->pieces, points = (double)w->points;
    double filters = (double)w->g.target.size[CHANNEL] / panels;
    double runs = w->s.weights_ahead ? ceil(terms / MOST_DEPTH) : ceil(channels / w->s.chunk);
    product one = {.rows = (i64)(c->tiles + 0.5), .columns = (i64)ceil(filters)};
    double busy = points * runs * w->g.product->cycles(&one, terms / runs) * c->tiles / (double)one.rows;

    double source = points * c->tiles * terms, sums = points * c->tiles * filters, weights = points * terms * filters;
    double spill = winograd_spill(w, source + sums + weights / (w->s.weights_ahead ? 1 : runs));
    double far = spill * (source + 2 * sums * (w->s.weights_ahead ? 1 : runs));
    if (w->s.weights_ahead) far += weights * winograd_spill(w, source + sums + weights * panels);
    else far += winograd_spill(w, sums + weights / runs) * weights;
    return busy + winograd_wait(far, busy) + filters * (c->target + (w->s.weights_ahead ? 0 : channels * c->weights));
}

static double ahead_seconds(const winograd *w, const winograd_costs *c) {
    double channels = (double)channels_of(w), chunks = ceil(channels / w->s.chunk), cycles = 0, tasks = 0;
    double groups = (double)w->g.target.size[GROUP], filters = groups * (double)w->g.target.size[CHANNEL];
    if (w->s.source_ahead) {
        cycles += c->blocks * channels * (c->source + winograd_wait((double)(w->points * w->pieces) * c->tiles, 0));
        tasks += c->blocks * chunks;
    }
    if (w->s.weights_ahead) {
        cycles += filters * channels * (c->weights + winograd_wait((double)(w->points * w->pieces), 0));
        tasks += groups * (double)panel_count(w) * chunks;
    }
    return tasks ? threaded_seconds(w->g.problem, cycles, (i64)tasks) : 0;
}

typedef struct {
    winograd_settings settings;
    double seconds;
    size_t workspace;
} best_settings;

/* The best for each form of tile, with the weights ahead and without. */
typedef struct {
    best_settings best[ROW_POINTS / 2 + 1][2];
} search;

static void consider_ranges(winograd *w, const winograd_costs *c, double panel, search *s) {
    best_settings *best = &s->best[w->s.points / 2][w->s.weights_ahead];
    double ahead = ahead_seconds(w, c), channels = (double)channels_of(w);
    double source =
        channels * (w->s.source_ahead ? winograd_wait((double)(w->points * w->pieces) * c->tiles, 0) : c->source);
    i64 panels = panel_count(w);
    for (i64 each = panels; each; each = each > 1 ? ceil_div(each, 2) : 0) {
        i64 ranges = ceil_div(panels, each), tasks = (i64)c->blocks * ranges;
        double cycles = c->blocks * ((double)ranges * (source + 2000) + (double)panels * panel);
        double seconds = ahead + threaded_seconds(w->g.problem, cycles, tasks);
        if (seconds < best->seconds) {
            w->s.block[CHANNEL] = (i32)(each * w->s.panel);
            lay_out(w);
            if (shared_source(w) + shared_weights(w) <= MOST_AHEAD)
                *best = (best_settings){w->s, seconds, workspace_bytes(w)};
        }
        if (tasks >= 4 * (i64)w->g.problem->base.threads) break;
    }
}

/* Weights that a task transforms fill a quarter of its cache. */
static i64 chunk_for(const winograd *w) {
    i64 most = is_direct_view(&w->g.source) ? 64 : 32;
    if (!w->s.weights_ahead) {
        i64 floats = w->g.problem->base.device->cpu.l2_bytes / 3 / (i64)sizeof(float);
        most = min_of(floats / (w->points * w->s.panel), 128) / w->pieces;
    }
    return even_block(winograd_whole_channels(w), most, w->g.product->lanes);
}

static void consider(winograd *w, const winograd_costs *c, void *context) {
    i64 lanes = w->g.product->lanes, widest = min_of(w->g.product->panel, round_up(w->g.target.size[CHANNEL], lanes));
    for (i64 panel = w->g.product->panel; panel >= lanes; panel /= 2) {
        if (panel / 2 >= widest) continue;
        w->s.panel = (i32)min_of(panel, widest);
        for (int ahead = 0; ahead < 2; ahead++) {
            w->s.weights_ahead = ahead;
            w->s.chunk = (i32)chunk_for(w);
            double cycles = panel_cycles(w, c, (double)panel_count(w));
            for (int source = 0; source < 2; source++) {
                w->s.source_ahead = source;
                consider_ranges(w, c, cycles, context);
            }
        }
        /* Panels of one vector load more than they multiply, and are only for giving many threads work. */
        if (panel == 2 * lanes && c->blocks * (double)panel_count(w) >= 2 * w->g.problem->base.threads) break;
    }
}

static void propose(const problem *base, proposals *out) {
    const conv_problem *p = as_conv(base);
    if (p->pass == PASS_BACKWARD_WEIGHTS) {
        decline(out, "it does not make the weights' gradient");
        return;
    }
    search s;
    best_settings *all = s.best[0], *end = all + 2 * (i64)COUNT(s.best);
    for (best_settings *b = all; b < end; b++) b->seconds = INFINITY;
    if (!winograd_visit(p, out, consider, &s)) return;
    for (best_settings *b = all; b < end; b++)
        if (b->seconds < INFINITY) winograd_offer(out, &(winograd){.s = b->settings}, b->seconds, b->workspace);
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
    winograd_mover m;
} worker;

static box_block panel_in(const winograd *w, box_block block, i64 index) {
    block.start[CHANNEL] += index * w->s.panel;
    block.size[CHANNEL] = min_of(w->s.panel, block.size[CHANNEL] - index * w->s.panel);
    return block;
}

static float *source_of_task(const worker *k, i64 task) {
    const winograd *w = k->w;
    return k->source + (w->s.source_ahead ? task / range_count(w) * winograd_floats(w, w->source_point) : 0);
}

static float *weights_of_panel(const worker *k, const box_block *panel) {
    const winograd *w = k->w;
    i64 index = panel->start[GROUP] * panel_count(w) + panel->start[CHANNEL] / w->s.panel;
    return k->weights + index * winograd_floats(w, w->weight_point);
}

static void transform_ahead(worker *k) {
    const winograd *w = k->w;
    i64 chunks = ceil_div(winograd_whole_channels(w), w->s.chunk), panels = panel_count(w);
    i64 blocks = w->s.source_ahead ? task_count(w) / range_count(w) : 0;
#pragma omp for schedule(static) nowait
    for (i64 i = 0; i < blocks * chunks; i++) {
        i64 task = i / chunks * range_count(w), channel = i % chunks * w->s.chunk;
        box_block block = box_block_at(w->g.target.size, w->block, task);
        source_to_points(&k->m, &block, channel, channel + winograd_chunk(w, &block, channel).size[OUTER],
                         source_of_task(k, task) + channel * w->pieces);
    }
#pragma omp for schedule(static)
    for (i64 i = 0; i < w->s.weights_ahead * w->g.target.size[GROUP] * panels * chunks; i++) {
        box_block group = {.start[GROUP] = i / chunks / panels, .size[CHANNEL] = w->g.target.size[CHANNEL]};
        box_block panel = panel_in(w, group, i / chunks % panels),
                  chunk = winograd_chunk(w, &panel, i % chunks * w->s.chunk);
        weights_to_points(&k->m, &chunk, weights_of_panel(k, &panel) + chunk.start[OUTER] * w->pieces * w->width);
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
        if (k->weights_are_far) lookahead_add(ahead, b + w->weight_point, terms * w->width * bytes, 1, 0);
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
                 .b = w->s.weights_ahead ? weights_of_panel(k, panel) : k->weights,
                 .c = k->sums,
                 .a_row = w->row,
                 .c_row = w->width,
                 .a_term = 1,
                 .b_term = w->width,
                 .ahead = ahead};
    expect_block(&w->g, ahead, k->m.call, &w->g.target, panel);
    if (w->s.weights_ahead) multiply(k, p, channels_of(w) * w->pieces, kept);
    for (i64 channel = 0; !w->s.weights_ahead && channel < channels_of(w); p.accumulate = true) {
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

static void run_task(worker *k, i64 task, i64 last, i64 next) {
    const winograd *w = k->w;
    box_block block = box_block_at(w->g.target.size, w->block, task);
    box_block coming = box_block_at(w->g.target.size, w->block, max_of(next, 0));
    i64 ranges = range_count(w), panels = ceil_div(block.size[CHANNEL], w->s.panel);
    if (!w->s.source_ahead && (last < 0 || last / ranges != task / ranges))
        source_to_points(&k->m, &block, 0, channels_of(w), k->source);
    lookahead_clear(&k->m.ahead);
    if (!w->s.source_ahead && next >= 0 && next / ranges != task / ranges)
        expect_source(&k->m, &coming, 0, channels_of(w));
    i64 source_lines = k->m.ahead.lines;
    for (i64 i = 0; i < panels; i++) {
        box_block panel = panel_in(w, block, i),
                  after = i + 1 < panels ? panel_in(w, block, i + 1) : panel_in(w, coming, 0);
        make_panel(k, source_of_task(k, task), &panel, i + 1 < panels || next >= 0 ? &after : NULL,
                   source_lines * (panels - 1 - i) / panels);
    }
}

static void run_thread(const winograd *w, const call *c, task_queue *queue) {
    worker k; /* too large to clear for each call */
    k.w = w;
    k.source = (float *)c->workspace, k.weights = k.source + shared_source(w);
    k.sums = mover_open(&k.m, w, c, k.weights + shared_weights(w) + omp_get_thread_num() * thread_floats(w));
    float *own = k.sums + winograd_floats(w, w->sum_point);
    if (!w->s.source_ahead) k.source = own, own += winograd_floats(w, w->source_point);
    if (!w->s.weights_ahead) k.weights = own;
    if (w->g.target.size[CHANNEL] % w->g.product->lanes) /* for the idle lanes */
        memset(k.sums, 0, (size_t)winograd_floats(w, w->sum_point) * sizeof(float));
    double held = (double)winograd_floats(w, w->source_point + w->sum_point + w->weight_point);
    k.source_is_far = w->s.source_ahead || winograd_spill(w, held) > 0.3;
    k.weights_are_far = w->s.weights_ahead;

    if (w->s.source_ahead || w->s.weights_ahead) transform_ahead(&k);
    task_cursor cursor = tasks_join(queue);
    for (i64 last = -1, task = tasks_next(&cursor), next; task >= 0; last = task, task = next)
        run_task(&k, task, last, next = tasks_next(&cursor));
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
