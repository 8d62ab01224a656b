/* The forward and backward-data passes on a dot unit.
 * Tile:  a task sums a tile of pixels for a block of target channels, a slice of the tile at a time.
 * Flow:  for each slab of source channels, pack the weights and the patch, and multiply each slice and phase; after the
 *        last slab the slice is stored while it is in the level-1 cache.
 * Why:   packing weights costs little more than fetching them packed from another core. So each thread packs those of
 *        its own run of tasks, and none waits for another. */
#include "ops/conv/cpu_dots_data.h"

#include "ops/conv/cpu_epilogue.h"
#include <omp.h>

/* ---- Weights ---- */

static i64 chunk_channels(const dots_layout *l) { return l->words * terms_in_word(l->f.g.source.type); }

/* `part` has one group, and its source channels start a chunk. */
static void pack_weights(const dots_layout *l, u32 *to, const void *weights, const box_block *part) {
    const tensor_view *w = &l->f.g.weights;
    i64 words = words_of(w->type, part->size[OUTER]), missing = round_up(words, l->words) - words;
    for (i64 i = 0; missing && i < ceil_div(part->size[CHANNEL], DOT_SIDE) * l->f.taps; i++)
        memset(to + i * l->tap_words + words * DOT_SIDE, 0, (size_t)missing * DOT_SIDE * sizeof *to);
    box b = dots_weights_box(l, part->size[OUTER], part->size[CHANNEL]);
    b.offset = box_of(w, part, w->stride).offset;
    dot_pack_runs(l->f.unit, to, weights, b, 4, DOT_SIDE, l->strip_words);
}

kiln_status dots_data_pack(const kiln_plan *plan, const void *weights, void *packed, void *stream) {
    (void)stream;
    const dots_layout *l = plan->state;
    const i64 *size = l->f.g.weights.size, most[BOX_AXES] = {size[0], size[1], size[2], size[3], 1, DOT_SIDE};
#pragma omp parallel for schedule(static) num_threads(threads_up_to(plan->problem->threads))
    for (i64 i = 0; i < box_block_count(size, most); i++) {
        box_block strip = box_block_at(size, most, i);
        pack_weights(l, (u32 *)packed + i * l->strip_words, weights, &strip);
    }
    return KILN_OK;
}

/* ---- The patch ---- */

typedef struct {
    const dots_layout *layout;
    const call *call;
    u32 *patch, *own_weights;
    float *sums, *spare;
    const u32 *weights;
    box_block held; /* the part that `weights` are */
    bool has_zeros;
    i64 channels; /* that the patch was last filled with, and likewise: */
    plane_run runs[PLACE_AXES][MOST_DOT_TAPS];
} worker;

/* How many source positions a cell has. */
static i64 fineness(const dots_layout *l, int axis) { return axis == WIDTH ? l->cell_words / l->words : 1; }

static void place_patch(worker *k, const box_block *tile, i64 channels) {
    const dots_layout *l = k->layout;
    bool lacks_words = words_of(l->f.g.source.type, channels) % l->words, padded = lacks_words;
    bool stale = lacks_words && channels < k->channels;
    for (int i = 0; i < PLACE_AXES; i++) {
        const flat_axis *a = &l->f.axis[i];
        i64 fine = fineness(l, i), cells = (tile->size[i] + a->halo) * fine;
        padded |= a->padded;
        for (i64 plane = 0; plane < a->planes; plane++) {
            plane_run run = plane_run_of(tile->start[i] * a->up + a->first[plane], cells, a->up / fine, a->source);
            stale |= k->has_zeros && a->padded && flat_uncovers(k->runs[i][plane], run);
            k->runs[i][plane] = run;
        }
    }
    if (stale || (padded && !k->has_zeros)) memset(k->patch, 0, (size_t)l->patch_words * sizeof(u32));
    k->has_zeros |= padded, k->channels = channels;
}

static void fill_patch(worker *k, const box_block *tile, const box_block *part) {
    const dots_layout *l = k->layout;
    const tensor_view *v = &l->f.g.source;
    place_patch(k, tile, part->size[OUTER]);
    for (i64 index = 0; index < l->patch.cells / l->patch.plane_stride[OUTER]; index++) {
        box b = {v->type,
                 5,
                 part->start[GROUP] * v->stride[GROUP] + part->start[OUTER] * v->stride[CHANNEL],
                 {{part->size[OUTER], 1, v->stride[CHANNEL]}}};
        i64 at = index * l->patch.plane_stride[OUTER] * l->cell_words, count = 1;
        for (i64 i = 0, rest = index; i < PLACE_AXES; rest /= l->patch.planes[i++]) {
            plane_run run = k->runs[i][rest % l->patch.planes[i]];
            i64 fine = fineness(l, (int)i), stride = l->patch.stride[i] * l->cell_words / fine;
            b.axis[i + 1] = (box_axis){run.count, stride, v->stride[i] * (l->f.axis[i].up / fine)};
            if (run.count) b.offset += run.first * v->stride[i], at += run.skip * stride;
            count *= run.count;
        }
        if (count)
            dot_pack_runs(l->f.unit, k->patch + at, k->call->data[v->operand], b, 0, chunk_channels(l), l->chunk_words);
    }
}

/* ---- Slices ---- */

/* The cells of a block as positions of the target, in all phases. */
static box_block in_positions(const dots_layout *l, box_block cells) {
    for (int i = 0; i < PLACE_AXES; i++) {
        cells.start[i] *= l->f.axis[i].down;
        cells.size[i] = min_of(cells.size[i] * l->f.axis[i].down, l->f.g.target.size[i] - cells.start[i]);
    }
    return cells;
}

/* One phase of the outer axes is stored as if it were a target of its own, with longer strides. */
static void store_slice(const worker *k, const box_block *slice, i64 phase, float *sums) {
    const dots_layout *l = k->layout;
    const conv_problem *p = l->f.g.problem;
    tensor_view target = l->f.g.target;
    i64 stride[BOX_AXES] = {[WIDTH] = l->pitch, [CHANNEL] = 1}, offset = 0;
    sum_block s = {sums, k->spare, l->slice_floats, stride, &target, in_positions(l, *slice)};
    for (int i = HEIGHT; i >= OUTER; phase /= l->f.axis[i--].down) {
        i64 down = l->f.axis[i].down;
        if (phase % down >= s.block.size[i]) return;
        s.block.start[i] = slice->start[i], s.block.size[i] = ceil_div(s.block.size[i] - phase % down, down);
        offset += phase % down * target.stride[i], target.stride[i] *= down;
        stride[i] = l->patch.stride[i] * l->f.axis[WIDTH].down * l->pitch;
    }
    char *data = (char *)k->call->data[target.operand] + offset * type_bytes(target.type);
    if (target.type == KILN_BF16 && is_plain(p, k->call)) {
        box b = box_of(&target, &s.block, stride);
        l->f.unit->store(sums, data, &b);
        return;
    }
    call moved = *k->call;
    moved.data[target.operand] = data;
    finish_sums(p, &moved, &s);
}

/* `slice` starts `cell` cells into the patch. */
static void run_slice(worker *k, const box_block *slice, i64 cell, const box_block *part, float *sums) {
    const dots_layout *l = k->layout;
    i64 down = l->f.axis[WIDTH].down, chunks = ceil_div(part->size[OUTER], chunk_channels(l));
    dot_product p = {dots_rows(l, slice->size),   slice->size[CHANNEL],
                     .words = l->words * l->fold, .a = k->patch + cell * l->cell_words,
                     .a_row = l->cell_words,      .b = k->weights,
                     .b_word = DOT_SIDE,          .b_strip = l->strip_words,
                     .c_row = down * l->pitch,    .accumulate = part->start[OUTER] > 0};
    for (i64 phase = 0; phase < l->outer_phases; phase++) {
        for (i64 i = 0; i < down; i++) {
            const i32 *first = l->first_step + phase * down + i;
            p.step_list = l->steps + first[0], p.steps = (first[1] - first[0]) / l->t.slab * chunks;
            p.c = sums + i * l->pitch;
            l->f.unit->run(&p);
        }
        if (part->start[OUTER] + part->size[OUTER] == l->f.g.source.size[CHANNEL]) store_slice(k, slice, phase, sums);
        if (l->t.slab < l->chunks) sums += l->slice_floats;
    }
}

/* ---- Tasks ---- */

/* One slab of one task. */
typedef struct {
    box_block tile; /* in cells, with its group and channels */
    box_block part; /* of the weights */
} stage;

static stage stage_at(const dots_layout *l, i64 task, i64 slab) {
    const i64 *size = l->f.g.weights.size;
    i64 tiles = flat_tile_count(&l->f, l->t.tile);
    const i64 most[BOX_AXES] = {l->t.slab * chunk_channels(l), size[1], size[2], size[3], 1, l->t.block};
    i64 blocks = size[GROUP] * dots_blocks(l);
    i64 tile = l->tiles_outermost ? task / blocks : task % tiles,
        block = l->tiles_outermost ? task % blocks : task / tiles;
    stage s = {flat_tile_at(&l->f, l->t.tile, tile), box_block_at(size, most, slab * blocks + block)};
    for (int i = GROUP; i < BOX_AXES; i++) s.tile.start[i] = s.part.start[i], s.tile.size[i] = s.part.size[i];
    return s;
}

static void take_weights(worker *k, const box_block *part) {
    const dots_layout *l = k->layout;
    if (!l->weight_words) {
        i64 strip =
            part->start[GROUP] * ceil_div(l->f.g.target.size[CHANNEL], DOT_SIDE) + part->start[CHANNEL] / DOT_SIDE;
        k->weights = (const u32 *)k->call->data[CONV_W] + strip * l->strip_words +
                     words_of(l->f.g.source.type, part->start[OUTER]) * DOT_SIDE;
    } else if (memcmp(part, &k->held, sizeof *part) != 0) {
        pack_weights(l, k->own_weights, k->call->data[CONV_W], part);
        k->weights = k->own_weights, k->held = *part;
    }
}

static void run_stage(worker *k, const stage *now) {
    const dots_layout *l = k->layout;
    take_weights(k, &now->part);
    fill_patch(k, &now->tile, &now->part);
    const i32 *size = l->t.slice;
    const i64 most[BOX_AXES] = {size[0], size[1], size[2], size[3], 1, l->t.block};
    for (i64 index = 0, count = box_block_count(now->tile.size, most); index < count; index++) {
        box_block slice = box_block_at(now->tile.size, most, index);
        i64 cell = 0, kept = l->t.slab < l->chunks ? index * l->outer_phases : 0;
        for (int i = 0; i < PLACE_AXES; i++) cell += slice.start[i] * l->patch.stride[i];
        for (int i = 0; i < BOX_AXES; i++) slice.start[i] += now->tile.start[i];
        run_slice(k, &slice, cell, &now->part, k->sums + kept * l->slice_floats);
    }
}

static void run_thread(const dots_layout *l, const call *c, task_queue *queue) {
    worker k; /* too large to clear for each call */
    k.layout = l, k.call = c, k.held = (box_block){0}, k.has_zeros = false, k.channels = 0;
    k.patch = (u32 *)c->workspace + omp_get_thread_num() * l->thread_words;
    k.own_weights = k.patch + l->patch_words;
    k.sums = (float *)k.own_weights + l->weight_words;
    k.spare = k.sums + l->sum_floats;
    task_cursor cursor = tasks_join(queue);
    for (i64 task; (task = tasks_next(&cursor)) >= 0;) {
        for (i64 slab = 0; slab * l->t.slab < l->chunks; slab++) {
            stage now = stage_at(l, task, slab);
            run_stage(&k, &now);
        }
    }
    l->f.unit->rest();
}

kiln_status dots_data_run(const kiln_plan *plan, const call *c) {
    const dots_layout *l = plan->state;
    task_queue queue = {dots_tasks(l)};
#pragma omp parallel num_threads(threads_up_to(plan->problem->threads)) if (queue.count > 1)
    run_thread(l, c, &queue);
    return KILN_OK;
}
