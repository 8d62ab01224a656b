/* Running a depthwise plan: listing where the taps of a tile lie, and moving what cannot be met in place. */
#include "ops/conv/cpu_depthwise_scheme.h"
#include "ops/conv/cpu_epilogue.h"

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
        while (low < end && first + low * d->gap.source < 0) low++;
        while (low < end && first + (end - 1) * d->gap.source >= reach->size[WIDTH]) end--;
        piece.source = first * k->source_stride[WIDTH], piece.present = (1u << end) - (1u << low);
        if (piece.present) *list++ = piece;
    }
    return list;
}

static void list_runs(worker *k, const box_block *tile, const box_block *reach) {
    const scheme *d = k->scheme;
    depthwise_tile *t = &k->t;
    t->source_step[WIDTH] = d->gap.source * k->source_stride[WIDTH];
    t->weight_step[WIDTH] = (d->g.rule[WIDTH].dilation < 0 ? -d->gap.tap : d->gap.tap) * d->weight_stride[WIDTH];
    t->pixel_step = d->gap.pixel * t->target_stride[WIDTH];
    t->run_count = 0;
    tap_piece *pieces = t->pieces;
    i64 width = tile->size[WIDTH], stretch = d->kernels->run_pixels * d->gap.pixel;
    for (i64 start = 0; start < width; start += stretch) {
        for (i64 at = start; at < min_of(start + d->gap.pixel, width); at++) {
            pixel_run *run = &t->runs[t->run_count++];
            *run =
                (pixel_run){at * t->target_stride[WIDTH], ceil_div(min_of(width - at, stretch), d->gap.pixel), pieces};
            run->end = pieces = list_pieces(k, tile->start[WIDTH] + at, run->pixels, reach, pieces);
        }
    }
}

static void place_window(worker *k, const box_block *tile, const box_block *reach) {
    const scheme *d = k->scheme;
    tap_rule r = d->g.rule[WIDTH];
    i64 stride = k->source_stride[WIDTH], first = tile->start[WIDTH] * r.up + r.origin - reach->start[WIDTH];
    window_row *w = &k->t.window;
    *w = (window_row){first * stride,
                      r.up * stride,
                      r.dilation * stride,
                      d->weight_stride[WIDTH],
                      .taps = d->g.weights.size[WIDTH],
                      .inner_high = INT64_MAX};
    for (int tap = 0; tap < w->taps; tap++, first += r.dilation) {
        w->low[tap] = ceil_div(max_of(-first, 0), r.up);
        w->high[tap] = ceil_div(max_of(reach->size[WIDTH] - first, 0), r.up);
        w->inner_low = max_of(w->inner_low, w->low[tap]), w->inner_high = min_of(w->inner_high, w->high[tap]);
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
        if (i != WIDTH) list_spans(k, i, tile, &reach);
        else if (t->method != BY_RUNS) place_window(k, tile, &reach);
        else list_runs(k, tile, &reach);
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

static void make_tile(worker *k, const box_block *tile, const box_block *next) {
    const scheme *d = k->scheme;
    box_block weights = weights_of(d, tile);
    if (k->loaded_group != tile->start[GROUP]) fetch(k, &d->g.weights, &weights, k->weights, d->weight_stride, true);
    k->loaded_group = tile->start[GROUP];
    open_tile(k, tile, next);
    d->kernels->make_target(&k->t);
    if (!k->target_is_direct)
        finish_sums(d->g.problem, k->call,
                    &(sum_block){k->target, NULL, d->target_floats, d->target_stride, &d->g.target, *tile});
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
    finish_sums(d->g.problem, k->call,
                &(sum_block){totals, NULL, d->weight_floats, d->weight_stride, &d->g.weights, weights_of(d, &tile)});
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
    k.t.method = method_of(d);
    k.t.image_stride = k.source_stride[OUTER];
    k.t.target_stride = k.target_is_direct ? d->g.target.stride : d->target_stride;
    k.listed = (box_block){.start = {-1, -1, -1, -1}}, k.loaded_group = -1;
    /* The epilogue works on the gaps in the buffer too, where subnormal numbers would slow it. */
    if (!is_gradient(d) && !is_plain(d->g.problem, c)) memset(k.target, 0, (size_t)d->target_floats * sizeof(float));
    if (is_gradient(d)) make_gradient(&k, queue);
    else make_tiles(&k, queue);
}

kiln_status depthwise_run(const kiln_plan *plan, const call *c) {
    const scheme *d = plan->state;
    task_queue queue = {is_gradient(d) ? slab_count(d) * d->s.splits : tile_count(d)};
#pragma omp parallel num_threads(threads_up_to(plan->problem->threads)) if (queue.count > 1)
    run_thread(d, c, &queue);
    return KILN_OK;
}
