/* Filling the patch, and listing where the pixels and taps of a tile lie in it. */
#include "ops/conv/cpu_window.h"

/* Where each tap of one axis starts in the patch. A tap that joins the tile to nothing has the phase -1. */
typedef struct {
    i64 phase[MOST_AXIS_TAPS], offset[MOST_AXIS_TAPS];
} axis_taps;

/* The pixels of a tile, on one axis, that use the same taps: a phase or a zone. */
typedef struct {
    i64 start, size;
    u64 taps; /* a bit for each of the chunk's */
} axis_part;

void window_open(window *w, const layout *l, float *scratch) {
    w->layout = l;
    w->phases = (tile_phase *)scratch;
    w->patch = scratch + l->table_floats;
    w->tile = w->chunk = (box_block){0};
}

/* Places the taps that read one plane of an axis, and finds its run. True if they read padding too. */
static bool place_plane(window *w, int axis, i64 plane, axis_taps *taps) {
    const layout *l = w->layout;
    tap_rule r = l->g.rule[axis];
    patch_axis a = l->axis[axis];
    i64 count = axis == OUTER ? 1 : w->chunk.size[axis], first_tap = axis == OUTER ? 0 : w->chunk.start[axis];
    i64 source = l->g.source.size[axis], pixels = w->tile.size[axis], low = INT64_MAX, high = INT64_MIN;
    for (i64 t = plane; t < count; t += a.planes) {
        i64 place = w->tile.start[axis] * r.up + (first_tap + t) * r.dilation + r.origin;
        i64 phase = (r.down - place % r.down) % r.down;
        i64 first = (place + phase) / r.down, last = first + (pixels - 1 - phase) / r.down * r.up;
        bool used = phase < pixels && last >= 0 && first < source;
        taps->phase[t] = used ? phase : -1;
        taps->offset[t] = first;
        if (used) low = min_of(low, first), high = max_of(high, last);
    }
    w->runs[axis][plane] = (plane_run){0};
    if (low > high) return false;
    for (i64 t = plane; t < count; t += a.planes)
        taps->offset[t] = plane * a.plane_stride + (taps->offset[t] - low) / a.step * l->patch_stride[axis];
    w->runs[axis][plane] = plane_run_of(low, (high - low) / a.step + 1, a.step, source);
    return low < 0 || high >= source;
}

/* Makes `copies` of a list of `count` pairs, each `step` further on than the last. Gives the new count. */
static i64 repeat(offset_pair *list, i64 count, i64 copies, offset_pair step) {
    for (i64 i = count; i < count * copies; i++)
        list[i] = (offset_pair){list[i - count].a + step.a, list[i - count].other + step.other};
    return count * copies;
}

static i64 count_parts(const window *w, int axis) {
    const layout *l = w->layout;
    return has_zones(l, axis) ? l->g.zones[axis].count : min_of(l->g.rule[axis].down, w->tile.size[axis]);
}

/* A zone that the tile misses has no pixels. */
static axis_part part_at(const window *w, int axis, const axis_taps *taps, i64 index) {
    const layout *l = w->layout;
    bool zoned = has_zones(l, axis);
    axis_part part = {index, ceil_div(max_of(w->tile.size[axis] - index, 0), l->g.rule[axis].down)};
    for (i64 t = 0; t < (axis == OUTER ? 1 : w->chunk.size[axis]); t++)
        part.taps |= (u64)(taps->phase[t] == (zoned ? 0 : index)) << t;
    if (!zoned) return part;
    const axis_zones *z = &l->g.zones[axis];
    part.start = max_of((index ? z->end[index - 1] : 0) - w->tile.start[axis], 0);
    part.size = max_of(min_of(z->end[index] - w->tile.start[axis], w->tile.size[axis]) - part.start, 0);
    part.taps &= z->has_tap[index] >> w->chunk.start[axis];
    return part;
}

static i64 list_pixels(const layout *l, const tile_phase *phase, offset_pair *list) {
    i64 count = 1;
    list[0] = (offset_pair){0};
    for (int i = 0; i < PLACE_AXES; i++) list[0].other += phase->start[i] * l->pixel_stride[i];
    for (int i = WIDTH; i >= OUTER; i--) {
        tap_rule r = l->g.rule[i];
        offset_pair step = {r.up / l->axis[i].step * l->patch_stride[i], r.down * l->pixel_stride[i]};
        if (has_zones(l, i))
            for (i64 j = 0; j < count; j++) list[j].a += phase->start[i] * step.a;
        count = repeat(list, count, phase->size[i], step);
    }
    return count;
}

/* Across pixels it is the weights that are broadcast, so they come first in a pair. */
static offset_pair term(const layout *l, i64 in_patch, i64 in_weights) {
    return l->t.lanes == ACROSS_PIXELS ? (offset_pair){in_weights, in_patch} : (offset_pair){in_patch, in_weights};
}

static i64 list_taps(const window *w, const axis_part *parts, const axis_taps *taps, offset_pair *list) {
    const i64 *size = w->chunk.size, *stride = w->layout->weight_stride;
    i64 count = 0;
    for (i64 i = 0; i < size[DEPTH]; i++) {
        if (!(parts[DEPTH].taps >> i & 1)) continue;
        for (i64 j = 0; j < size[HEIGHT]; j++) {
            if (!(parts[HEIGHT].taps >> j & 1)) continue;
            for (i64 k = 0; k < size[WIDTH]; k++)
                if (parts[WIDTH].taps >> k & 1)
                    list[count++] =
                        term(w->layout, taps[DEPTH].offset[i] + taps[HEIGHT].offset[j] + taps[WIDTH].offset[k],
                             i * stride[DEPTH] + j * stride[HEIGHT] + k * stride[WIDTH]);
        }
    }
    return count;
}

/* In backward weights the terms are rows, and those of one tile should lie in one cache line of the patch. */
static bool channels_are_innermost(const layout *l) { return l->t.splits && l->patch_stride[CHANNEL] == 1; }

/* Repeats a list of taps for each source channel, and gives the new count. */
static i64 list_channels(const window *w, offset_pair *list, i64 taps) {
    const layout *l = w->layout;
    offset_pair step = term(l, l->patch_stride[CHANNEL], l->weight_stride[OUTER]);
    if (!channels_are_innermost(l)) return repeat(list, taps, l->chunk[OUTER], step);
    i64 channels = w->chunk.size[OUTER];
    for (i64 tap = taps - 1; tap >= 0; tap--) {
        list[tap * channels] = list[tap];
        repeat(list + tap * channels, 1, channels, step);
    }
    return taps * channels;
}

static void make_tables(window *w) {
    const layout *l = w->layout;
    axis_taps taps[PLACE_AXES];
    bool padded = false;
    i64 counts[PLACE_AXES], all = 1;
    for (int i = 0; i < PLACE_AXES; i++) {
        for (i64 plane = 0; plane < l->axis[i].planes; plane++)
            padded |= place_plane(w, i, plane, &taps[i]) && !has_zones(l, i);
        all *= counts[i] = count_parts(w, i);
    }
    if (padded) memset(w->patch, 0, (size_t)l->patch_floats * sizeof(float));

    offset_pair *next = (offset_pair *)(w->phases + l->phases * l->zones);
    w->phase_count = 0;
    for (i64 index = 0; index < all; index++) {
        tile_phase *phase = &w->phases[w->phase_count];
        axis_part parts[PLACE_AXES];
        bool is_empty = false;
        for (i64 i = WIDTH, rest = index; i >= OUTER; rest /= counts[i--]) {
            parts[i] = part_at(w, (int)i, &taps[i], rest % counts[i]);
            phase->start[i] = parts[i].start, phase->size[i] = parts[i].size;
            is_empty |= !parts[i].size;
        }
        if (is_empty) continue;
        w->phase_count++;
        phase->pixels = next;
        next += phase->pixel_count = l->t.lanes == ACROSS_PIXELS ? 0 : list_pixels(l, phase, next);
        phase->terms = next;
        phase->taps = list_taps(w, parts, taps, next);
        next += list_channels(w, next, phase->taps);
    }
}

static void fill_patch(const window *w, const void *source) {
    const layout *l = w->layout;
    box_block block = {.start = {[GROUP] = w->tile.start[GROUP], w->chunk.start[OUTER]},
                       .size = {[GROUP] = w->tile.size[GROUP], w->chunk.size[OUTER]}};
    i64 planes = l->axis[DEPTH].planes * l->axis[HEIGHT].planes * l->axis[WIDTH].planes;
    for (i64 index = 0; index < planes; index++) {
        float *to = w->patch;
        for (i64 i = WIDTH, rest = index; i >= OUTER; rest /= l->axis[i--].planes) {
            i64 plane = rest % l->axis[i].planes;
            plane_run run = w->runs[i][plane];
            block.start[i] = run.first, block.size[i] = run.count;
            if (run.count > 0) to += plane * l->axis[i].plane_stride + run.skip * l->patch_stride[i];
        }
        box b = box_of(&l->g.source, &block, l->patch_stride);
        for (int i = 0; i < PLACE_AXES; i++) b.axis[i].tensor *= block.size[i] > 1 ? l->axis[i].step : 0;
        l->g.box->load(to, source, &b);
    }
}

static bool same_places(const box_block *a, const box_block *b, int from) {
    for (int i = from; i < PLACE_AXES; i++)
        if (a->start[i] != b->start[i] || a->size[i] != b->size[i]) return false;
    return true;
}

void window_move(window *w, const void *source, const box_block *tile, const box_block *chunk) {
    /* Other groups and channels have the same tables, and the same zeros around them. */
    bool moved = !same_places(&w->tile, tile, OUTER) || !same_places(&w->chunk, chunk, DEPTH);
    moved |= channels_are_innermost(w->layout) && w->chunk.size[OUTER] != chunk->size[OUTER];
    w->tile = *tile;
    w->chunk = *chunk;
    if (moved) make_tables(w);
    if (!w->layout->reads_in_place) {
        fill_patch(w, source);
        return;
    }
    box_block first = {.start = {[GROUP] = tile->start[GROUP], chunk->start[OUTER]}};
    for (int i = 0; i < PLACE_AXES; i++) first.start[i] = w->runs[i][0].first;
    w->patch = (float *)source + offset_of(&first, w->layout->g.source.stride, BOX_AXES);
}

void window_expect(window *w, const void *source, const box_block *tile, const box_block *chunk) {
    const layout *l = w->layout;
    lookahead_clear(&w->ahead);
    if (!tile || !l->g.looks_ahead) return;
    box_block reach = reach_of(&l->g, tile, chunk);
    box b = box_of(&l->g.source, &reach, l->patch_stride);
    for (int i = DEPTH; i < PLACE_AXES; i++) {
        box_axis *a = &b.axis[i];
        i64 step = l->axis[i].planes == 1 && a->size > l->axis[i].step ? l->axis[i].step : 1;
        if (step > 1) a->size = ceil_div(a->size, step), a->tensor *= step;
        /* Most of what lies between widely dilated taps is not read. */
        if (a->size > 2 * l->axis[i].planes * l->axis[i].length) return;
    }
    l->g.box->expect(&w->ahead, source, &b);
}
