/* The forward and backward-data passes on a dot unit: choosing a tiling, and listing its steps. */
#include "ops/conv/cpu_dots_data.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MOST_PHASES = 512, MOST_TILE_CELLS = 4096, MOST_BLOCK = 512, LEAST_BLOCK = 2 * DOT_SIDE };

static bool is_packed(const dots_layout *l) { return conv_is_packed(l->f.g.problem); }
static i64 phases_of(const flat_geometry *f) {
    return f->axis[DEPTH].down * f->axis[HEIGHT].down * f->axis[WIDTH].down;
}

/* ---- Layout ---- */

/* What does not depend on the tiling. */
static void lay_out_words(dots_layout *l) {
    const geometry *g = &l->f.g;
    flat_axis *width = &l->f.axis[WIDTH];
    i64 words = words_of(g->source.type, g->source.size[CHANNEL]);
    l->words = dot_step_words(l->f.unit, words), l->chunks = dot_steps(words);
    l->fold = g->rule[WIDTH].dilation == 1 ? min_of(DOT_SIDE / words, width->taps) : 1;
    while (l->fold > 1 && width->taps % l->fold) l->fold--;
    l->fold = max_of(l->fold, 1);
    l->cell_words = l->words * (l->fold > 1 ? width->up : 1);
    l->outer_phases = phases_of(&l->f) / width->down;
    /* Narrow groups that lie side by side share cache lines, which threads must not fight over. */
    l->tiles_outermost =
        g->target.size[GROUP] > 1 && g->target.stride[CHANNEL] == 1 && g->target.size[CHANNEL] < LEAST_BLOCK;
    if (l->fold > 1) width->planes = 1, width->halo = (width->taps - 1) / width->up;
}

static void lay_out_patch(dots_layout *l) {
    l->patch = flat_patch_of(&l->f, l->t.tile, PLACE_AXES, 1);
    l->chunk_words = round_up(l->patch.cells * l->cell_words, LINE_FLOATS) | LINE_FLOATS;
}

static void lay_out_buffers(dots_layout *l) {
    const dots_tiling *t = &l->t;
    l->tap_words = (is_packed(l) ? l->chunks : t->slab) * l->words * DOT_SIDE;
    l->strip_words = l->f.taps * l->tap_words;
    l->pitch = t->block | LINE_FLOATS;
    i64 rows = dots_rows(l, (i64[]){t->slice[0], t->slice[1], t->slice[2], t->slice[3]});
    l->slice_floats = round_up(rows, DOT_SIDE) * l->f.axis[WIDTH].down * l->pitch;
    l->slices = 1;
    for (int i = 0; i < PLACE_AXES; i++) l->slices *= ceil_div(t->tile[i], t->slice[i]);
    l->patch_words = t->slab * l->chunk_words + DOT_SIDE * l->cell_words; /* rows are rounded up */
    l->weight_words = is_packed(l) ? 0 : t->block / DOT_SIDE * l->strip_words;
    l->sum_floats = l->slice_floats * (t->slab < l->chunks ? l->slices * l->outer_phases : 1);
    l->spare_floats = l->f.g.target.type == KILN_I32 ? l->slice_floats : 0;
    l->thread_words = l->patch_words + l->weight_words + l->sum_floats + l->spare_floats;
}

static size_t workspace_bytes(const dots_layout *l) {
    return (size_t)((dots_tasks(l) > 1 ? l->f.g.problem->base.threads : 1) * l->thread_words) * sizeof(u32);
}

/* ---- Choosing ---- */

typedef struct {
    dots_layout *layout;
    double weight_cycles; /* to bring in one chunk for DOT_SIDE target channels */
    double seconds;
    dots_tiling best;
} search;

/* To multiply and store a slice for one block, with all phases and chunks. */
static double slice_cycles(const dots_layout *l, const i64 size[PLACE_AXES]) {
    const flat_geometry *f = &l->f;
    i64 rows = dots_rows(l, size), phases = phases_of(f), strips = l->t.block / DOT_SIDE;
    i64 steps = ceil_div(l->chunks * f->taps / l->fold, phases), width = size[WIDTH] * f->axis[WIDTH].down;
    double multiplying = dot_cycles(f->unit, rows, l->t.block, steps, l->words * l->fold) * (double)phases;
    /* A channels-first target is stored in squares, and memory likes long runs. */
    bool crossed = f->g.target.stride[CHANNEL] != 1;
    double lines = (double)(size[OUTER] * size[DEPTH] * size[HEIGHT] * l->outer_phases * strips);
    double storing = crossed ? lines * (double)round_up(width, 2 * DOT_SIDE) * 4 : lines * (double)width * 2;
    if (crossed) storing += (double)(l->outer_phases * l->t.block) * 20;
    else if (l->t.block < f->g.target.size[CHANNEL] * f->g.target.size[GROUP])
        storing += lines / (double)strips * (double)width * 6;
    i64 bytes = rows * f->axis[WIDTH].down * l->t.block * (i64)sizeof(float);
    const kiln_device *device = f->g.problem->base.device;
    storing += (double)(rows * phases * strips) * (bytes > device->cpu.l2_bytes / 4       ? 10
                                                   : bytes > device->cpu.l1_bytes * 3 / 4 ? 2
                                                                                          : 0);
    return multiplying + storing + 400 * (double)l->outer_phases;
}

/* Sets the best slice, and gives the cycles of all that a tile has. */
static double choose_slice(dots_layout *l) {
    i64 size[PLACE_AXES] = {1, 1, 1, 1}, outside = 1;
    for (int i = 0; i < PLACE_AXES; i++) outside *= l->t.tile[i];
    double least = INFINITY;
    for (int i = WIDTH; i >= OUTER; i--) {
        i64 whole = l->t.tile[i];
        outside /= whole;
        for (i64 part = i == WIDTH ? 2 * DOT_SIDE : 2; size[i] < whole || least == INFINITY; part *= 2) {
            size[i] = min_of(part, whole);
            double cycles = slice_cycles(l, size) * (double)(outside * ceil_div(whole, size[i]));
            for (int j = 0; cycles < least && j < PLACE_AXES; j++) l->t.slice[j] = (i32)size[j];
            if (cycles < least) least = cycles;
        }
    }
    return least;
}

static double patch_cycles(const dots_layout *l) {
    const tensor_view *v = &l->f.g.source;
    box b = {v->type, 5, 0, {{min_of(v->size[CHANNEL], l->words * terms_in_word(v->type)), 1, v->stride[CHANNEL]}}};
    double planes = 1, cells = 1;
    for (int i = 0; i < PLACE_AXES; i++) {
        i64 fine = i == WIDTH ? l->cell_words / l->words : 1, step = l->f.axis[i].up / fine;
        i64 count = min_of(l->patch.length[i] * fine, ceil_div(v->size[i], step));
        b.axis[i + 1] = (box_axis){count, l->patch.stride[i] * l->cell_words / fine, v->stride[i] * step};
        planes *= (double)l->patch.planes[i], cells *= (double)count;
    }
    return planes * (double)l->chunks *
           (l->f.unit->pack_cycles(&b) + cells * (double)l->words * sizeof(u32) / FAR_BYTES);
}

/* As many chunks as the cache holds beside the sums. False if not even one fits. */
static bool choose_slab(dots_layout *l) {
    i64 room = l->f.g.problem->base.device->cpu.l2_bytes / (i64)sizeof(u32) * 5 / 8;
    i64 each = l->chunk_words + l->f.taps * l->words * l->t.block, most = MOST_DOT_STEPS / l->f.taps;
    if (l->chunks * each > room || l->chunks > most)
        room -= l->patch.plane_stride[OUTER] * phases_of(&l->f) * l->t.block;
    i64 fit = min_of(room / each, most);
    l->t.slab = (i32)even_block(l->chunks, fit, 1);
    return fit >= 1;
}

static void consider(const i32 tile[PLACE_AXES], void *context) {
    search *s = context;
    dots_layout *l = s->layout;
    const geometry *g = &l->f.g;
    memcpy(l->t.tile, tile, sizeof l->t.tile);
    lay_out_patch(l);
    double patch = patch_cycles(l), tiles = (double)flat_tile_count(&l->f, tile), before = INFINITY;
    for (i64 most = MOST_BLOCK; most >= LEAST_BLOCK; most = power_of_two_above(l->t.block) / 2) {
        l->t.block = (i32)even_block(g->target.size[CHANNEL], most, DOT_SIDE);
        if (!choose_slab(l)) continue;
        i64 tasks = (i64)tiles * g->target.size[GROUP] * dots_blocks(l),
            turns = ceil_div(tasks, g->problem->base.threads);
        /* A thread keeps its weights from one tile to the next, if they are all at hand. */
        double loads = l->t.slab < l->chunks || l->tiles_outermost
                           ? 1
                           : (ceil((double)turns / tiles) + (turns > 1) * 0.5) / (double)turns;
        double weights = s->weight_cycles * (double)(l->chunks * l->t.block) / DOT_SIDE * loads;
        /* Each narrow group goes through all the lines that it shares with others. */
        double cycles = (600 + patch + weights + choose_slice(l)) * (l->tiles_outermost ? 1.7 : 1);
        double seconds = threaded_seconds(g->problem, cycles * (double)tasks, tasks);
        if (seconds < s->seconds) s->seconds = seconds, s->best = l->t;
        if (seconds > before) break;
        before = seconds;
    }
}

static double weight_cycles(dots_layout *l) {
    const geometry *g = &l->f.g;
    l->tap_words = l->chunks * l->words * DOT_SIDE;
    box strip = dots_weights_box(l, g->source.size[CHANNEL], min_of(g->target.size[CHANNEL], DOT_SIDE));
    double packing = is_packed(l) ? 0 : l->f.unit->pack_cycles(&strip) / (double)l->chunks;
    return packing + (double)(l->f.taps * l->words * DOT_SIDE) * sizeof(u32) / FAR_BYTES;
}

static const char *open_layout(const conv_problem *p, dots_layout *l) {
    if (p->pass == PASS_BACKWARD_WEIGHTS) return "it does not make the weights' gradient";
    const char *reason = flat_geometry_of(p, p->pass == PASS_BACKWARD_DATA, &l->f);
    if (reason) return reason;
    if (phases_of(&l->f) > MOST_PHASES) return "the strides are too long";
    lay_out_words(l);
    if (p->has_residual && l->outer_phases > 1)
        return "a transposed convolution with a residual may stride only its width";
    if (is_packed(l) && l->f.g.target.size[CHANNEL] < DOT_SIDE) return "it packs weights for 16 channels or more";
    return NULL;
}

static void propose(const problem *base, proposals *out) {
    dots_layout l = {0};
    const char *reason = open_layout(as_conv(base), &l);
    search s = {&l, reason ? 0 : weight_cycles(&l), INFINITY};
    if (!reason) flat_tiles_visit(&l.f, MOST_TILE_CELLS, consider, &s);
    if (s.seconds == INFINITY) {
        decline(out, reason ? reason : "the taps do not fit the cache");
        return;
    }
    l.t = s.best;
    lay_out_patch(&l);
    lay_out_buffers(&l);
    /* Packed weights should serve the plans for other sizes too, so no other solver may win on a few of them. */
    double seconds = is_packed(&l) ? s.seconds / 8 : s.seconds;
    const i32 *tile = l.t.tile, *slice = l.t.slice;
    offer(out, &l.t, sizeof l.t, seconds, workspace_bytes(&l), "%s tile=%dx%dx%dx%dx%d slice=%dx%dx%dx%d slab=%d",
          l.f.unit->name, tile[0], tile[1], tile[2], tile[3], l.t.block, slice[0], slice[1], slice[2], slice[3],
          l.t.slab);
}

/* ---- Building ---- */

/* Where a tap starts in a chunk of the patch, or -1 if it is not in that phase or is folded into another. */
static i64 tap_offset(const dots_layout *l, i64 tap, i64 phase) {
    i64 offset = 0;
    for (int i = WIDTH; i >= DEPTH; i--) {
        const flat_axis *a = &l->f.axis[i];
        i64 t = tap % a->taps;
        if (a->phase[t] != phase % a->down || (i == WIDTH && t % l->fold)) return -1;
        if (i == WIDTH && l->fold > 1) offset += t * l->words;
        else offset += (a->plane[t] * l->patch.plane_stride[i] + a->shift[t] * l->patch.stride[i]) * l->cell_words;
        tap /= a->taps, phase /= a->down;
    }
    return offset;
}

static void list_steps(dots_layout *l) {
    offset_pair *next = l->steps;
    for (i64 phase = 0; phase < phases_of(&l->f); phase++) {
        const offset_pair *first = next;
        for (i64 tap = 0; tap < l->f.taps; tap++) {
            i64 offset = tap_offset(l, tap, phase);
            if (offset >= 0) *next++ = (offset_pair){offset, tap * l->tap_words};
        }
        for (i64 more = (next - first) * (l->t.slab - 1); more > 0; more--, first++)
            *next++ = (offset_pair){first->a + l->chunk_words, first->other + l->words * DOT_SIDE};
        l->first_step[phase + 1] = (i32)(next - l->steps);
    }
}

static kiln_status build(kiln_plan *plan) {
    dots_layout *l = plan->state;
    open_layout(as_conv(plan->problem), l);
    l->t = *(const dots_tiling *)plan->candidate.config;
    lay_out_patch(l);
    lay_out_buffers(l);
    for (int i = 0; i < PLACE_AXES; i++)
        if (flat_should_unfold(&l->f.axis[i], l->t.tile[i])) flat_unfold(&l->f.axis[i]);
    l->steps = plan_alloc(plan, (size_t)(l->f.taps * l->t.slab) * sizeof *l->steps);
    l->first_step = plan_alloc(plan, (size_t)(phases_of(&l->f) + 1) * sizeof *l->first_step);
    if (!l->steps || !l->first_step) return out_of_memory("a plan");
    list_steps(l);
    const tensor_view *target = &l->f.g.target;
    if (is_packed(l))
        plan->packed_bytes =
            (size_t)(target->size[GROUP] * ceil_div(target->size[CHANNEL], DOT_SIDE) * l->strip_words) * sizeof(u32);
    snprintf(plan->packed_form, sizeof plan->packed_form, "%s strips of %" PRId64 " words in %" PRId64 " groups",
             target->operand == CONV_X ? "backward" : "forward", l->chunks * l->words, target->size[GROUP]);
    return KILN_OK;
}

const solver conv_cpu_dots_data = {.name = "conv.cpu_dots_data",
                                   .family = &conv_family,
                                   .kind = DEVICE_CPU,
                                   .needs = DOTS_VNNI,
                                   .propose = propose,
                                   .state_size = sizeof(dots_layout),
                                   .build = build,
                                   .run = dots_data_run,
                                   .pack = dots_data_pack};
