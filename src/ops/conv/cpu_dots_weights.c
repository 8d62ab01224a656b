/* The weights' gradient in bf16, on a dot unit.
 * Tile:  a task sums a block of channels by a block of filters, for all taps, over its share of the tiles of y.
 * Flow:  for each tile, lay x out flat with a row for each channel, and dy with two cells in a word; then one product
 *        for each tap. Shares are added up in their order.
 * Why:   the terms of these sums are cells, and the unit lets a row of x start at any element, so a tap needs no copy.
 *        With few channels the taps of the width get rows of their own instead, which fills the unit. */
#include "ops/conv/cpu_dots.h"

#include <math.h>
#include <omp.h>

enum { MOST_TILE_CELLS = 2048, STEP_CELLS = 2 * DOT_SIDE, MOST_BLOCK = 256, LEAST_BLOCK = 2 * DOT_SIDE };

typedef struct {
    i32 tile[PLACE_AXES];
    i32 channels, filters; /* of a task */
    i32 splits;
    bool unfolded; /* a row for each channel and tap of the width */
} weights_tiling;

/* x is [row][plane][cell], dy is [strip of filters][pair of cells][16], and sums are [tap][row][filter]. */
typedef struct {
    flat_geometry f;
    weights_tiling t;
    flat_patch patch;
    i64 rows_each, products; /* the rows of a channel, and the taps that then remain */
    i64 rows, row_words;
    /* dy has runs of whole steps. A run is a tile's cells but for the axes before `first_flat`, whose halo it skips. */
    int first_flat;
    i64 runs, run_steps, dy_stride[PLACE_AXES], strip_words;
    i64 pitch, tap_floats;
    i64 x_words, dy_words, sum_floats;
    offset_pair steps[MOST_TILE_CELLS / 2];
} weights_layout;

static i64 block_count(const weights_layout *l) {
    const conv_problem *p = l->f.g.problem;
    return p->groups * ceil_div(p->channels, l->t.channels) * ceil_div(p->filters, l->t.filters);
}

static i64 task_count(const weights_layout *l) { return block_count(l) * l->t.splits; }
static i64 busy_threads(const weights_layout *l) { return min_of(task_count(l), l->f.g.problem->base.threads); }

/* ---- Layout ---- */

static void lay_out_cells(weights_layout *l) {
    const i32 *tile = l->t.tile;
    l->patch = flat_patch_of(&l->f, tile, l->t.unfolded ? WIDTH : PLACE_AXES, 2);
    l->rows_each = l->t.unfolded ? l->f.axis[WIDTH].taps : 1, l->products = l->f.taps / l->rows_each;
    l->row_words = round_up((l->patch.cells / l->rows_each + STEP_CELLS) / 2, LINE_FLOATS) | LINE_FLOATS;
    i64 runs = (i64)tile[0] * tile[1] * tile[2] * tile[3], cells = 1;
    for (int i = WIDTH; i >= OUTER; i--) {
        runs /= tile[i], cells += (tile[i] - 1) * l->patch.stride[i];
        i64 steps = ceil_div(cells, STEP_CELLS);
        if (i == WIDTH || runs * steps <= l->runs * l->run_steps)
            l->first_flat = i, l->runs = runs, l->run_steps = steps;
    }
    for (i64 i = WIDTH, stride = l->run_steps * STEP_CELLS; i >= OUTER; i--)
        if (i >= l->first_flat) l->dy_stride[i] = l->patch.stride[i];
        else l->dy_stride[i] = stride, stride *= tile[i];
    l->strip_words = l->runs * l->run_steps * DOT_SIDE * DOT_SIDE;
}

static void lay_out_buffers(weights_layout *l) {
    l->rows = round_up(l->t.channels * l->rows_each, DOT_SIDE);
    l->pitch = l->t.filters | LINE_FLOATS;
    l->tap_floats = l->rows * l->pitch + LINE_FLOATS;
    l->x_words = l->rows * l->row_words, l->dy_words = l->t.filters / DOT_SIDE * l->strip_words;
    l->sum_floats = l->products * l->tap_floats;
}

/* The threads' x and dy, and then the sums: of each thread, or with splits of each task. */
static size_t workspace_bytes(const weights_layout *l) {
    i64 sums = l->t.splits > 1 ? task_count(l) : busy_threads(l);
    return (size_t)(busy_threads(l) * (l->x_words + l->dy_words) + sums * l->sum_floats) * sizeof(u32);
}

/* A box for `pack`, whose terms lie along the width, from sizes and from strides in cells. */
static box cells_box(const tensor_view *v, const i64 *size, const i64 *step, const i64 *stride, i64 pair,
                     box_axis other) {
    box b = {KILN_BF16, 2, 0, {{size[WIDTH], pair, v->stride[WIDTH] * step[WIDTH]}, other}};
    for (int i = HEIGHT; i >= OUTER; i--) {
        box_axis *terms = &b.axis[0];
        if (stride[i] == terms->size && v->stride[i] * step[i] == terms->size * terms->tensor) terms->size *= size[i];
        else b.axis[b.rank++] = (box_axis){size[i], stride[i] / 2 * pair, v->stride[i] * step[i]};
    }
    return b;
}

static box x_box(const weights_layout *l, const i64 *size, i64 channels) {
    const flat_axis *a = l->f.axis;
    const tensor_view *v = &l->f.g.source;
    return cells_box(v, size, (i64[]){a[0].up, a[1].up, a[2].up, a[3].up}, l->patch.stride, 1,
                     (box_axis){channels, l->rows_each * l->row_words, v->stride[CHANNEL]});
}

static box dy_box(const weights_layout *l, const i64 *size, i64 filters) {
    const tensor_view *v = &l->f.g.target;
    return cells_box(v, size, (i64[]){1, 1, 1, 1}, l->dy_stride, DOT_SIDE, (box_axis){filters, 1, v->stride[CHANNEL]});
}

/* ---- Choosing ---- */

typedef struct {
    weights_layout *layout;
    double seconds;
    weights_tiling best;
} search;

/* To bring in one channel of a tile, given the box of DOT_SIDE or fewer. */
static double channel_cycles(const weights_layout *l, box b) {
    double elements = 1;
    for (int i = 0; i < b.rank; i++) elements *= (double)b.axis[i].size;
    return (l->f.unit->pack_cycles(&b) + 2 * elements / FAR_BYTES) / (double)b.axis[1].size;
}

static double estimate(weights_layout *l, i64 tiles, double x_cycles, double dy_cycles) {
    const conv_problem *p = l->f.g.problem;
    lay_out_buffers(l);
    if ((l->x_words + l->dy_words + l->sum_floats) * (i64)sizeof(u32) > p->base.device->cpu.l2_bytes * 3 / 4)
        return INFINITY;
    i64 blocks = block_count(l), threads = p->base.threads;
    l->t.splits = (i32)min_of(max_of(threads / blocks, 1), tiles);
    double each =
        dot_cycles(l->f.unit, l->t.channels * l->rows_each, l->t.filters, l->runs * l->run_steps + 2, DOT_SIDE);
    double tile = 1000 + l->t.channels * x_cycles + l->t.filters * dy_cycles + (double)l->products * each;
    double storing = (double)l->sum_floats * (0.5 + (l->t.splits > 1) * 2 * sizeof(float) / FAR_BYTES);
    double task = (double)ceil_div(tiles, l->t.splits) * tile + (double)l->x_words / 8 + storing;
    return threaded_seconds(p, task * (double)task_count(l), task_count(l));
}

static void consider(const i32 tile[PLACE_AXES], void *context) {
    search *s = context;
    weights_layout *l = s->layout;
    const conv_problem *p = l->f.g.problem;
    i64 tiles = flat_tile_count(&l->f, tile), size[PLACE_AXES];
    if ((i64)tile[0] * tile[1] * tile[2] * tile[3] * 4 < min_of(p->batch * conv_y_pixels(p) / 4, 256)) return;
    memcpy(l->t.tile, tile, sizeof l->t.tile);
    lay_out_cells(l);
    if (l->runs * l->run_steps > COUNT(l->steps)) return;
    for (int i = 0; i < PLACE_AXES; i++)
        size[i] = min_of(l->patch.length[i], ceil_div(l->f.axis[i].source, l->f.axis[i].up));
    double planes = (double)l->patch.cells / (double)l->patch.plane_stride[OUTER];
    double x = planes * channel_cycles(l, x_box(l, size, min_of(p->channels, DOT_SIDE)));
    double dy = channel_cycles(l, dy_box(l, (i64[]){tile[0], tile[1], tile[2], tile[3]}, min_of(p->filters, DOT_SIDE)));
    for (i64 filters = MOST_BLOCK; filters >= LEAST_BLOCK; filters = power_of_two_above(l->t.filters) / 2) {
        l->t.filters = (i32)even_block(p->filters, filters, DOT_SIDE);
        for (i64 channels = MOST_BLOCK; channels >= LEAST_BLOCK; channels = power_of_two_above(l->t.channels) / 2) {
            l->t.channels = (i32)min_of(even_block(p->channels, channels, DOT_SIDE), p->channels);
            double seconds = estimate(l, tiles, x, dy);
            if (seconds < s->seconds) s->seconds = seconds, s->best = l->t;
        }
    }
}

static void propose(const problem *base, proposals *out) {
    const conv_problem *p = as_conv(base);
    weights_layout l;
    const char *reason =
        p->pass == PASS_BACKWARD_WEIGHTS ? flat_geometry_of(p, false, &l.f) : "it makes only the weights' gradient";
    if (reason) {
        decline(out, reason);
        return;
    }
    for (int unfolded = 0; unfolded <= (p->axis[2].taps > 1 && p->channels < 2 * DOT_SIDE); unfolded++) {
        search s = {&l, INFINITY};
        l.t = (weights_tiling){.unfolded = unfolded};
        flat_tiles_visit(&l.f, MOST_TILE_CELLS, consider, &s);
        if (s.seconds == INFINITY) continue;
        l.t = s.best;
        lay_out_cells(&l);
        lay_out_buffers(&l);
        const i32 *tile = l.t.tile;
        offer(out, &l.t, sizeof l.t, s.seconds, workspace_bytes(&l), "%s tile=%dx%dx%dx%d block=%dx%d splits=%d%s",
              l.f.unit->name, tile[0], tile[1], tile[2], tile[3], l.t.channels, l.t.filters, l.t.splits,
              unfolded ? " unfolded" : "");
    }
}

static kiln_status build(kiln_plan *plan) {
    weights_layout *l = plan->state;
    flat_geometry_of(as_conv(plan->problem), false, &l->f);
    l->t = *(const weights_tiling *)plan->candidate.config;
    lay_out_cells(l);
    lay_out_buffers(l);
    for (int i = 0; i < PLACE_AXES; i++)
        if ((i == WIDTH && l->t.unfolded) || flat_should_unfold(&l->f.axis[i], l->t.tile[i]))
            flat_unfold(&l->f.axis[i]);
    if (l->t.unfolded) l->patch.plane_stride[WIDTH] = 2 * l->row_words;
    for (i64 step = 0; step < l->runs * l->run_steps; step++) {
        i64 cell = step % l->run_steps * STEP_CELLS;
        for (i64 i = l->first_flat - 1, rest = step / l->run_steps; i >= OUTER; rest /= l->t.tile[i--])
            cell += rest % l->t.tile[i] * l->patch.stride[i];
        l->steps[step] = (offset_pair){cell / 2, step * DOT_SIDE * DOT_SIDE};
    }
    return KILN_OK;
}

/* ---- Running ---- */

typedef struct {
    const weights_layout *layout;
    const call *call;
    u32 *x, *dy;
    box_block block; /* of the weights */
    box_block tile;  /* the last; it has no cells at the start of a task */
    plane_run runs[PLACE_AXES][MOST_DOT_TAPS];
} worker;

static void fill_x(worker *k, const box_block *tile) {
    const weights_layout *l = k->layout;
    const tensor_view *v = &l->f.g.source;
    bool fresh = !k->tile.size[WIDTH], stale = fresh;
    i64 planes = 1;
    for (int i = 0; i < PLACE_AXES; i++) {
        const flat_axis *a = &l->f.axis[i];
        planes *= a->planes;
        for (i64 plane = 0; plane < a->planes; plane++) {
            plane_run run =
                plane_run_of(tile->start[i] * a->up + a->first[plane], tile->size[i] + a->halo, a->up, a->source);
            stale |= !fresh && a->padded && flat_uncovers(k->runs[i][plane], run);
            k->runs[i][plane] = run;
        }
    }
    if (stale) memset(k->x, 0, (size_t)l->x_words * sizeof(u32));
    for (i64 index = 0; index < planes; index++) {
        i64 size[PLACE_AXES], cell = 0, count = 1;
        i64 offset = k->block.start[GROUP] * v->stride[GROUP] + k->block.start[OUTER] * v->stride[CHANNEL];
        for (i64 i = 0, rest = index; i < PLACE_AXES; rest /= l->f.axis[i++].planes) {
            i64 plane = rest % l->f.axis[i].planes;
            plane_run run = k->runs[i][plane];
            count *= size[i] = run.count;
            if (count)
                offset += run.first * v->stride[i],
                    cell += plane * l->patch.plane_stride[i] + run.skip * l->patch.stride[i];
        }
        box b = x_box(l, size, k->block.size[OUTER]);
        b.offset = offset;
        if (count) l->f.unit->pack((u16 *)k->x + cell, k->call->data[CONV_X], &b);
    }
}

static void fill_dy(const worker *k, const box_block *tile) {
    const weights_layout *l = k->layout;
    const tensor_view *v = &l->f.g.target;
    if (memcmp(tile->size, k->tile.size, sizeof tile->size) != 0) memset(k->dy, 0, (size_t)l->dy_words * sizeof(u32));
    box b = dy_box(l, tile->size, tile->size[CHANNEL]);
    b.offset = box_of(v, tile, v->stride).offset;
    dot_pack_runs(l->f.unit, k->dy, k->call->data[CONV_Y], b, 1, DOT_SIDE, l->strip_words);
}

static box_block tile_at(const worker *k, i64 index) {
    box_block tile = flat_tile_at(&k->layout->f, k->layout->t.tile, index);
    for (int i = GROUP; i < BOX_AXES; i++) tile.start[i] = k->block.start[i], tile.size[i] = k->block.size[i];
    return tile;
}

static void multiply(const worker *k, float *sums, bool accumulate) {
    const weights_layout *l = k->layout;
    dot_product p = {k->block.size[OUTER] * l->rows_each,
                     k->block.size[CHANNEL],
                     l->runs * l->run_steps,
                     DOT_SIDE,
                     .a_row = l->row_words,
                     .b = k->dy,
                     .b_word = DOT_SIDE,
                     .b_strip = l->strip_words,
                     .c_row = l->pitch,
                     .step_list = l->steps,
                     .accumulate = accumulate};
    for (i64 index = 0; index < l->products; index++) {
        i64 cell = 0;
        for (i64 i = WIDTH, rest = index * l->rows_each; i >= DEPTH; rest /= l->f.axis[i--].taps) {
            const flat_axis *a = &l->f.axis[i];
            cell += a->plane[rest % a->taps] * l->patch.plane_stride[i] + a->shift[rest % a->taps] * l->patch.stride[i];
        }
        p.a = (const u32 *)((const u16 *)k->x + cell), p.c = sums + index * l->tap_floats;
        l->f.unit->run(&p);
    }
}

static box_block block_at(const weights_layout *l, i64 index) {
    const i64 *size = l->f.g.weights.size;
    return box_block_at(size, (i64[]){l->t.channels, size[1], size[2], size[3], 1, l->t.filters}, index);
}

/* `sums` are those of the part's first channel. */
static void store(const weights_layout *l, const call *c, const box_block *part, float *sums) {
    const tensor_view *w = &l->f.g.weights;
    i64 stride[BOX_AXES] = {l->rows_each * l->pitch, [CHANNEL] = 1};
    stride[WIDTH] = l->t.unfolded ? l->pitch : l->tap_floats;
    stride[HEIGHT] = w->size[WIDTH] / l->rows_each * l->tap_floats, stride[DEPTH] = w->size[HEIGHT] * stride[HEIGHT];
    box b = box_of(w, part, stride);
    i64 floats = part->size[OUTER] * stride[OUTER];
    for (i64 tap = 0; c->alpha != 1 && tap < l->products; tap++)
        for (i64 i = 0; i < floats; i++) sums[tap * l->tap_floats + i] *= c->alpha;
    if (c->beta != 0) l->f.g.box->add(sums, c->data[CONV_W], &b, c->beta);
    l->f.unit->store(sums, c->data[CONV_W], &b);
}

static void run_task(worker *k, i64 task, float *sums) {
    const weights_layout *l = k->layout;
    i64 tiles = flat_tile_count(&l->f, l->t.tile), split = task % l->t.splits;
    i64 first = tiles * split / l->t.splits, end = tiles * (split + 1) / l->t.splits;
    k->block = block_at(l, task / l->t.splits), k->tile = (box_block){0};
    for (i64 index = first; index < end; index++) {
        box_block tile = tile_at(k, index);
        fill_x(k, &tile);
        fill_dy(k, &tile);
        k->tile = tile;
        multiply(k, sums, index > first);
    }
    if (l->t.splits == 1) store(l, k->call, &k->block, sums);
}

/* Each task adds up some of its block's channels, in the sums of the first split. */
static void join_splits(const weights_layout *l, const call *c, i64 task, float *all_sums) {
    i64 splits = l->t.splits, split = task % splits;
    box_block part = block_at(l, task / splits);
    i64 first = part.size[OUTER] * split / splits, end = part.size[OUTER] * (split + 1) / splits;
    i64 each = l->rows_each * l->pitch;
    float *sums = all_sums + (task - split) * l->sum_floats + first * each;
    box other = {KILN_F32, 2, 0, {{(end - first) * each, 1, 1}, {l->products, l->tap_floats, l->tap_floats}}};
    for (i64 i = 1; i < splits; i++) l->f.g.box->add(sums, sums + i * l->sum_floats, &other, 1);
    part.start[OUTER] += first, part.size[OUTER] = end - first;
    store(l, c, &part, sums);
}

static void run_thread(const weights_layout *l, const call *c) {
    i64 thread = omp_get_thread_num(), threads = min_of(omp_get_num_threads(), busy_threads(l)), tasks = task_count(l);
    i64 first = min_of(thread, threads) * tasks / threads, end = min_of(thread + 1, threads) * tasks / threads;
    float *sums = (float *)c->workspace + busy_threads(l) * (l->x_words + l->dy_words);
    worker k; /* too large to clear for each call */
    k.layout = l, k.call = c;
    k.x = (u32 *)c->workspace + min_of(thread, threads - 1) * (l->x_words + l->dy_words), k.dy = k.x + l->x_words;
    for (i64 task = first; task < end; task++)
        run_task(&k, task, sums + (l->t.splits > 1 ? task : thread) * l->sum_floats);
    l->f.unit->rest();
    if (l->t.splits == 1) return;
#pragma omp barrier
    for (i64 task = first; task < end; task++) join_splits(l, c, task, sums);
}

static kiln_status run(const kiln_plan *plan, const call *c) {
#pragma omp parallel num_threads(threads_up_to(plan->problem->threads)) if (task_count(plan->state) > 1)
    run_thread(plan->state, c);
    return KILN_OK;
}

const solver conv_cpu_dots_weights = {.name = "conv.cpu_dots_weights",
                                      .family = &conv_family,
                                      .kind = DEVICE_CPU,
                                      .needs = DOTS_BF16,
                                      .propose = propose,
                                      .state_size = sizeof(weights_layout),
                                      .build = build,
                                      .run = run};
