/* The backward-weights pass on a CPU: cpu_data.c's direct convolution, with pixels and weights in each other's roles.
 * Tile:  a task sums a chunk of the weights for a block of target channels, over its share of the target's tiles.
 * Flow:  for each tile, fill the patch; for each panel, copy the tile and multiply each phase, with a row for each
 *        source channel and tap, and a term for each pixel. Shares meet in the workspace and are added in order.
 * Why:   with x or y as the source, whichever has more channels can fill the lanes. Sums have three levels (a tile, a
 *        round of tiles, all rounds), so that ten million terms lose no more than a few hundred would. */
#include "ops/conv/cpu_epilogue.h"

#include "ops/conv/cpu_search.h"
#include <math.h>

enum { MOST_PIXELS = 512, ROUND_TILES = 128, MOST_WORKSPACE = 64 << 20, PIECE_FLOATS = 2048 };

static i64 tile_count(const layout *l) { return pixel_tile_count(&l->g, l->tile); }
static i64 block_count(const layout *l) { return box_block_count(l->g.weights.size, l->chunk); }
static i64 tile_bundles(const layout *l) { return l->tile[GROUP] / l->bundle; }
/* A block's sums are [panel][bundle]. */
static i64 block_parts(const layout *l) { return l->tile[CHANNEL] / l->panel * tile_bundles(l); }
static i64 block_floats(const layout *l) { return block_parts(l) * l->weight_floats; }
static bool has_rounds(const layout *l) { return ceil_div(tile_count(l), l->t.splits) > ROUND_TILES; }

static size_t workspace_bytes(const layout *l) {
    return l->t.splits > 1 ? (size_t)(l->t.splits * block_count(l) * block_floats(l)) * sizeof(float) : 0;
}

/* ---- Choosing ---- */

static double estimate(const layout *l, layout_costs c) {
    const geometry *g = &l->g;
    double blocks = (double)block_count(l), phases = (double)l->phases;
    double chunks = c.tap_chunks * c.channel_chunks;
    i64 channels = (i64)ceil((double)g->target.size[CHANNEL] / c.panels);
    product one = {.rows = (i64)ceil(c.taps * (double)g->source.size[CHANNEL] / c.channel_chunks / phases),
                   .columns = round_up(channels * l->bundle, g->product->lanes),
                   .lanewise = l->t.lanes == ACROSS_GROUPS};
    double multiply = 1.2 * c.products * g->product->cycles(&one, (double)l->tile_pixels / c.products);
    double cycles = c.tiles * (blocks * (c.tables + 0.4 * c.patch) +
                               chunks * c.panels * (c.slabs * 0.4 * c.pixels + c.bundles * multiply));
    double finishing = c.bundles * chunks * c.panels * c.weights, partial = blocks * (double)block_floats(l);
    double tiles = (double)ceil_div((i64)c.tiles, l->t.splits), far = far_cycles(g->problem);
    double groups = tiles * (double)l->tile[GROUP];
    operand_parts source = {chunks * c.slabs * l->t.splits, groups * c.source_pixels * (double)l->chunk[OUTER]};
    operand_parts target = {blocks / chunks / c.slabs, groups * c.target_pixels * (double)l->tile[CHANNEL]};
    double seconds = seconds_of(0.5 * far * far_floats(g->problem, source, target));
    if (l->t.splits == 1) return seconds + threaded_seconds(g->problem, cycles + finishing + partial / 8, (i64)blocks);
    cycles *= tiles * l->t.splits / c.tiles;
    return seconds +
           threaded_seconds(g->problem, cycles + 2.6 * far * partial * l->t.splits, (i64)blocks * l->t.splits) +
           threaded_seconds(g->problem, finishing, (i64)blocks);
}

/* Threads get work from narrower chunks, or from splits. */
static judgement judge(layout *l, int narrowing) {
    judgement best = {INFINITY};
    i64 threads = l->g.problem->base.threads, parts = l->t.tile[CHANNEL] / l->panel * (l->t.tile[GROUP] / l->bundle);
    if (!layout_fit(l, MOST_TERMS, 1, parts) || l->tile_pixels > MOST_PIXELS * l->phases) return best;
    if (narrowing && !layout_fit(l, l->chunk[OUTER] >> narrowing, 1, parts)) return best;
    bool may_split = l->t.splits > 1;
    i64 tiles = max_of(tile_count(l), 1), choices[2] = {1, 1}, chosen = 1;
    for (bool rounds = false;; rounds = true) {
        i64 blocks = block_count(l);
        if (may_split) {
            choices[0] = min_of(max_of(threads / blocks, 2), tiles);
            choices[1] = min_of(max_of(threads / gcd_of(threads, blocks), choices[0]), tiles);
        }
        l->t.splits = (i32)choices[0];
        if (rounds || !has_rounds(l)) break;
        if (!layout_fit(l, l->chunk[OUTER], 1, 2 * parts)) return best;
    }
    layout_costs costs = layout_estimate(l);
    for (int i = 0; i <= (choices[1] > choices[0]); i++) {
        l->t.splits = (i32)choices[i];
        judgement j = {estimate(l, costs), workspace_bytes(l)};
        if (j.workspace <= MOST_WORKSPACE && j.seconds < best.seconds && (choices[i] > 1) == may_split)
            best = j, chosen = choices[i];
    }
    l->t.splits = (i32)chosen;
    return best;
}

static void propose(const problem *base, proposals *out) {
    const conv_problem *p = as_conv(base);
    if (p->pass != PASS_BACKWARD_WEIGHTS) {
        decline(out, "it makes only the weights' gradient");
        return;
    }
    tiling ways[MOST_WAYS];
    int count = 0;
    for (int way = 0; way < (p->groups > 1 ? 4 : 2); way++)
        for (i32 splits = 1; splits <= min_of(base->threads, 2); splits++)
            ways[count++] = (tiling){way % 2, way < 2 ? ACROSS_CHANNELS : ACROSS_GROUPS, .splits = splits};
    tilings_offer(p, ways, count, judge, out);
}

static kiln_status build(kiln_plan *plan) {
    layout_from(plan->state, plan);
    return KILN_OK;
}

/* ---- Running ---- */

typedef struct {
    const layout *layout;
    const call *call;
    float *pixels, *sums, *round;
    window window;
} worker;

static void add_floats(const layout *l, float *to, const float *from, i64 count) {
    l->g.box->add(to, from, &(box){KILN_F32, 1, 0, {{count, 1, 1}}}, 1);
}

/* `panel` is one panel of the window's tile. */
static void multiply(worker *k, const box_block *panel, float *sums) {
    const layout *l = k->layout;
    window *w = &k->window;
    for (i64 at = 0; at < panel->size[GROUP]; at += l->bundle, sums += l->weight_floats)
        for (const tile_phase *phase = w->phases; phase < w->phases + w->phase_count; phase++)
            l->g.product->run(&(product){.rows = phase->taps * w->chunk.size[OUTER],
                                         .columns = round_up(panel->size[CHANNEL] * l->bundle, l->g.product->lanes),
                                         .depth = phase->pixel_count,
                                         .a = w->patch + at * l->patch_stride[GROUP],
                                         .b = k->pixels + at * l->pixel_stride[GROUP],
                                         .c = sums,
                                         .row_list = phase->terms,
                                         .term_list = phase->pixels,
                                         .accumulate = true,
                                         .lanewise = l->t.lanes == ACROSS_GROUPS,
                                         .ahead = &w->ahead});
}

/* `next` is the tile that follows, or NULL if the block is finished after this one. */
static void add_tile(worker *k, const box_block *block, const box_block *tile, const box_block *next, float *sums) {
    const layout *l = k->layout;
    const void *source = k->call->data[l->g.source.operand];
    window *w = &k->window;
    window_move(w, source, tile, block);
    window_expect(w, source, next, block);
    if (!next && l->t.splits == 1) expect_block(&l->g, &w->ahead, k->call, &l->g.weights, block);
    i64 later_lines = w->ahead.lines, panels = ceil_div(block->size[CHANNEL], l->panel);
    for (i64 i = 0; i < panels; i++) {
        box_block panel = panel_of(l, tile, i);
        box b = box_of(&l->g.target, &panel, l->pixel_stride);
        l->g.box->load(k->pixels, k->call->data[l->g.target.operand], &b);
        if (i + 1 < panels || next) {
            box_block coming = i + 1 < panels ? panel_of(l, tile, i + 1) : panel_of(l, next, 0);
            expect_block(&l->g, &w->ahead, k->call, &l->g.target, &coming);
        }
        lookahead_pace(&w->ahead, later_lines * (panels - 1 - i) / panels,
                       ceil_div(panel.size[GROUP], l->bundle) * w->phase_count);
        multiply(k, &panel, sums + i * tile_bundles(l) * l->weight_floats);
    }
}

static void sum_share(worker *k, const box_block *block, i64 split, float *sums) {
    const layout *l = k->layout;
    i64 tiles = tile_count(l), floats = block_floats(l);
    i64 begin = tiles * split / l->t.splits, end = tiles * (split + 1) / l->t.splits;
    memset(sums, 0, (size_t)floats * sizeof *sums);
    for (i64 first = begin; first < end; first += ROUND_TILES) {
        float *round = first == begin ? sums : memset(k->round, 0, (size_t)floats * sizeof *sums);
        for (i64 i = first; i < min_of(first + ROUND_TILES, end); i++) {
            box_block tile = pixel_tile_at(&l->g, l->tile, block, i),
                      next = pixel_tile_at(&l->g, l->tile, block, i + 1);
            add_tile(k, block, &tile, i + 1 < end ? &next : NULL, round);
        }
        if (round != sums) add_floats(l, sums, round, floats);
    }
}

static void finish_block(const worker *k, const box_block *block, float *sums) {
    const layout *l = k->layout;
    const conv_problem *p = l->g.problem;
    for (i64 i = 0; i * l->panel < block->size[CHANNEL]; i++) {
        box_block panel = panel_of(l, block, i);
        for (i64 j = 0; j * l->bundle < block->size[GROUP]; j++) {
            float *part = sums + (i * tile_bundles(l) + j) * l->weight_floats;
            sum_block s = {part, NULL, l->weight_floats, l->weight_stride, &l->g.weights, bundle_of(l, &panel, j)};
            finish_sums(p, k->call, &s);
        }
    }
}

/* The workspace is [split][block]; the first split gathers the others. */
static void join_shares(const worker *k, float *shares) {
    const layout *l = k->layout;
    i64 blocks = block_count(l), floats = blocks * block_floats(l);
#pragma omp barrier
#pragma omp for schedule(static)
    for (i64 at = 0; at < floats; at += PIECE_FLOATS)
        for (i64 split = 1; split < l->t.splits; split++)
            add_floats(l, shares + at, shares + split * floats + at, min_of(PIECE_FLOATS, floats - at));
#pragma omp for schedule(static) nowait
    for (i64 i = 0; i < blocks; i++) {
        box_block block = box_block_at(l->g.weights.size, l->chunk, i);
        finish_block(k, &block, shares + i * block_floats(l));
    }
}

static void run_thread(const layout *l, const call *c, task_queue *queue) {
    _Alignas(64) float scratch[SCRATCH_FLOATS];
    worker k; /* too large to clear for each call */
    k.layout = l, k.call = c;
    window_open(&k.window, l, scratch);
    k.pixels = k.window.patch + l->patch_floats;
    k.sums = k.pixels + l->pixel_floats;
    k.round = k.sums + block_floats(l);
    /* Idle lanes must not hold subnormal numbers, which some machines multiply slowly. */
    memset(scratch, 0, (size_t)(k.sums - scratch) * sizeof(float));
    i64 blocks = block_count(l);
    float *shares = l->t.splits > 1 ? (float *)c->workspace : NULL;
    task_cursor cursor = tasks_join(queue);
    for (i64 task; (task = tasks_next(&cursor)) >= 0;) {
        box_block block = box_block_at(l->g.weights.size, l->chunk, task % blocks);
        sum_share(&k, &block, task / blocks, shares ? shares + task * block_floats(l) : k.sums);
        if (!shares) finish_block(&k, &block, k.sums);
    }
    if (shares) join_shares(&k, shares);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const layout *l = plan->state;
    task_queue queue = {l->t.splits * block_count(l)};
#pragma omp parallel num_threads(threads_up_to(plan->problem->threads)) if (queue.count > 1)
    run_thread(l, c, &queue);
    return KILN_OK;
}

const solver conv_cpu_weights = {.name = "conv.cpu_weights",
                                 .family = &conv_family,
                                 .kind = DEVICE_CPU,
                                 .propose = propose,
                                 .state_size = sizeof(layout),
                                 .build = build,
                                 .run = run};
