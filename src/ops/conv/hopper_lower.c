/* From a tiling of a convolution to what it asks of the GPU, and to the product's arguments. */
#include "ops/conv/gpu_staging.h"
#include "ops/conv/hopper.h"

#include <math.h>
#include <stdlib.h>

enum { SECTOR_BYTES = 32, CHANNEL = BATCH /* among the columns of backward weights */ };

/* What follows from a tiling. */
typedef struct {
    int order[PIXEL_AXES]; /* of the axes in a box, innermost first */
    int column[BOX_AXES];  /* which of sum_strides' columns each axis of a tile is */
    i64 size[BOX_AXES], extent[BOX_AXES], phases[BOX_AXES];
    int columns, width;
    bool halo;               /* a box of b is longer on the tap axis, and serves several taps */
    int copied_axis;         /* along which one box of b follows another, or -1 for the channels */
    int copies, copy_extent; /* the latter on that axis, or on the tap axis if there is a halo */
    int copy_lines, tap_lines;
} layout;

static bool is_weights(const scene *s) { return s->p->pass == PASS_BACKWARD_WEIGHTS; }
static i64 longest_extent(const sliding *a) { return a->stride > BOX_LONGEST_STRIDE ? 1 : BOX_LONGEST / a->stride; }

static void order_axes(const scene *s, const hopper_tiling *t, layout *l) {
    int last = t->taps > 1 ? s->tap_axis : BATCH;
    for (int i = 0; i < PIXEL_AXES; i++) l->order[i] = l->column[i] = i == BATCH ? last : i + (i >= last);
    if (is_weights(s) && t->taps > 1) l->column[2] = l->column[1], l->column[1] = l->column[0], l->column[0] = CHANNEL;
    l->columns = 1;
    for (int i = 0; i < BOX_AXES; i++) {
        int a = l->column[i];
        l->phases[i] = s->slide[a].phases;
        l->size[i] = !is_weights(s) ? s->slide[a].size : a == CHANNEL ? s->depth : s->axis[a].taps;
        l->extent[i] = !is_weights(s) ? t->extent[a] : a == CHANNEL ? t->channels : a == last ? t->taps : 1;
        l->columns *= (int)l->extent[i];
    }
    bool in_panels = is_weights(s) != s->pixels_inner;
    l->width = (int)(t->share == SHARE_COLUMNS ? round_up((l->columns + 1) / 2, in_panels ? BOX_LINE : 8)
                                               : round_up(l->columns, 8));
}

/* Cuts what a stage holds of b into boxes that the copy engine takes. */
static bool cut_boxes(const scene *s, const hopper_tiling *t, layout *l) {
    int outer = BATCH, pixels = tiling_pixels(t);
    while (outer && t->taps == 1 && t->extent[outer] == 1) outer--;
    int a = l->copied_axis = l->order[outer];
    if (s->pixels_inner) {
        l->copied_axis = is_weights(s) ? -1 : 0;
        l->copies = (int)ceil_div(l->columns, BOX_LINE), l->copy_extent = l->copy_lines = BOX_LINE;
        return true;
    }
    const sliding *slide = &s->slide[a];
    l->halo = t->taps > 1 && (!is_weights(s) || (slide->stride == 1 && slide->step < t->extent[a]));
    i64 length = t->extent[a] + (l->halo ? (t->taps - 1) * slide->step : 0), longest = longest_extent(slide);
    if (length > 4 * (i64)BOX_LONGEST || (length > longest && (is_weights(s) || longest < 8))) return false;
    l->copies = length > longest ? (int)ceil_div(length, longest / 8 * 8) : 1;
    l->copy_extent = (int)(l->copies > 1 ? round_up(ceil_div(length, l->copies), 8) : length);
    l->copy_lines = pixels / t->extent[a] * l->copy_extent;
    l->tap_lines = l->halo ? pixels / t->extent[a] * (int)slide->step : pixels;
    if (is_weights(s) && !l->halo) l->copies = (int)ceil_div(l->columns, BOX_LINE);
    if (is_weights(s) && t->taps == 1) l->copied_axis = -1;
    for (int i = 0; i < outer; i++)
        if (t->extent[l->order[i]] > longest_extent(&s->slide[l->order[i]])) return false;
    return true;
}

static bool layout_of(const scene *s, const hopper_tiling *t, layout *l) {
    *l = (layout){0};
    order_axes(s, t, l);
    return l->width <= BOX_WIDEST && cut_boxes(s, t, l);
}

static bool rows_are_inner(const sum_strides *out) { return out->row == 1; }

/* Finds the longest runs of the output that are aligned, and wholly in a tile or out of it. */
static void weigh_stores(const scene *s, const layout *l, const sum_strides *out, boxes_load *load) {
    bool growing = !rows_are_inner(out);
    i64 together = growing ? 1 : min_of(s->rows, BOX_LINE), whole = growing ? 1 : s->rows;
    i64 strides = out->group | out->part | (growing ? out->row : 0) | 128;
    for (int i = 0; i < BOX_AXES; i++) {
        i64 stride = out->column[l->column[i]];
        if (l->size[i] == 1 && l->extent[i] == 1) continue;
        growing &= stride == whole && l->phases[i] == 1;
        if (growing) together *= l->extent[i], whole *= l->size[i];
        else strides |= stride;
        growing &= l->extent[i] == l->size[i];
    }
    strides |= together | whole | (!out->part && s->p->base.flags & KILN_UNALIGNED);
    load->sum_bytes = out->bytes;
    i64 line_bytes = (strides & -strides) * out->bytes;
    load->run_bytes = (int)min_of(line_bytes, 16);
    load->waste =
        1 + (double)(line_bytes < 128 ? line_bytes < SECTOR_BYTES ? 96 : 32 : 0) / (double)(together * out->bytes);
}

/* The axis on which each squad has its own box of the output: -1 for the rows, or BOX_AXES if they share one. */
static int squad_axis(const hopper_tiling *t, const layout *l) {
    int outer = BOX_AXES - 1;
    while (outer && l->extent[outer] == 1) outer--;
    return t->share == SHARE_ROWS ? -1 : l->extent[outer] % 2 == 0 && l->columns == 2 * l->width ? outer : BOX_AXES;
}

static bool can_box(const scene *s, const hopper_tiling *t, const layout *l, const sum_strides *out,
                    const boxes_load *load) {
    bool can = rows_are_inner(out) && !out->part && load->run_bytes == 16 && !is_weights(s) && !s->p->has_residual &&
               (s->p->groups == 1 || s->rows % tiling_rows(t) == 0);
    for (int i = 0, halved = squad_axis(t, l); i < BOX_AXES; i++)
        can &= (l->size[i] == 1 || out->column[l->column[i]] > 0) && l->phases[i] <= BOX_LONGEST_STRIDE &&
               l->extent[i] * l->phases[i] <= (i == halved ? 2 : 1) * BOX_LONGEST;
    return can;
}

bool tiling_load(const scene *s, const hopper_tiling *t, const sum_strides *out, boxes_load *load) {
    layout l;
    if (!layout_of(s, t, &l)) return false;
    double jobs = (double)ceil_div(s->rows, tiling_rows(t)) * (double)s->p->groups * t->splits, span = 0;
    i64 chunks = is_weights(s) ? 1 : ceil_div(s->depth, BOX_LINE);
    double most_steps = (double)chunks, steps = most_steps;
    for (int i = 0; i < BOX_AXES; i++) {
        const sliding *a = &s->slide[i];
        jobs *= (double)(l.phases[i] * ceil_div(l.size[i], l.phases[i] * l.extent[i]));
        span += (double)(l.extent[i] * l.phases[i]) * (double)llabs(out->column[l.column[i]]);
        most_steps *= (double)(is_weights(s) ? ceil_div(a->size, t->extent[i]) : a->taps);
        steps *= (double)s->axis[i].taps / (double)a->phases;
    }
    int pixels = tiling_pixels(t), lines = is_weights(s) && !s->pixels_inner ? pixels : BOX_LINE;
    *load = (boxes_load){.jobs = (i64)fmin(jobs, INT32_MAX), .width = l.width, .reuses = is_weights(s) ? 1 : t->taps};
    load->steps = (is_weights(s) ? most_steps : steps / t->taps) / t->splits;
    load->slices = is_weights(s) ? pixels / (t->share == SHARE_STEPS ? 32.0 : 16.0)
                                 : (double)ceil_div(s->depth, 16) / (double)chunks;
    load->a_boxes = tiling_rows(t) / BOX_LINE;
    load->stage_bytes[BOX_A] = load->a_boxes * lines * BOX_LINE_BYTES;
    load->stage_bytes[BOX_B] = (int)round_up((i64)l.copies * l.copy_lines, 8) * BOX_LINE_BYTES;
    /* Columns past the tile's end are read too, from whatever follows the stage. */
    int spare = (t->share == SHARE_COLUMNS ? 2 : 1) * l.width - l.columns;
    load->overrun = (is_weights(s) != s->pixels_inner ? spare / BOX_LINE * l.copy_lines : spare) * BOX_LINE_BYTES;
    weigh_stores(s, &l, out, load);
    load->cut_lines = !s->pixels_inner && s->depth % BOX_LINE && s->depth < 4 * (i64)BOX_LINE;
    load->boxed = t->boxed && can_box(s, t, &l, out, load);
    return jobs < 1e9 && span < 2e9 && most_steps * (t->splits + 1) < 1e9 && load->stage_bytes[BOX_B] < 1 << 17 &&
           most_steps / t->splits * load->slices * 16 <= LONGEST_SUM;
}

/* ---- The arguments ---- */

/* The coordinate of an image's map for an axis, or with -1 for its channels. */
static int coordinate_of(const scene *s, const layout *l, int axis) {
    int at = axis < 0 ? 0 : 1;
    while (at && l->order[at - 1] != axis) at++;
    return s->pixels_inner && at < 2 ? 1 - at : at;
}

static void lay_axis(boxed_tensor *map, int at, i64 size, i64 stride, i64 extent, i64 step) {
    if (extent == 1) step = 1;
    map->size[at] = (u64)size, map->stride[at] = size > 1 ? 2 * (u64)stride : 16;
    map->box[at] = (u32)(extent * step), map->step[at] = (u32)step;
}

/* x or y, as b or else as a. */
static void lay_image(const scene *s, const hopper_tiling *t, const layout *l, int index, int side, boxes_plan *plan) {
    const pixel_strides *stride = &s->stride[index];
    i64 channels = index == CONV_X ? s->p->channels : s->p->filters;
    int channel = coordinate_of(s, l, -1);
    lay_axis(&plan->tensors[side], channel, s->p->groups * channels, stride->channel, BOX_LINE, 1);
    plan->args.operand[side].per_group.at[channel] = (i32)channels;
    plan->transposed[side] = is_weights(s) != s->pixels_inner;
    for (int a = 0; a < PIXEL_AXES; a++) {
        i64 extent = side == BOX_B && a == l->copied_axis ? l->copy_extent : t->extent[a];
        lay_axis(&plan->tensors[side], coordinate_of(s, l, a), index == CONV_X ? s->axis[a].x : s->axis[a].y,
                 stride->axis[a], extent, side == BOX_B ? s->slide[a].stride : 1);
    }
}

static void lay_b(const scene *s, const hopper_tiling *t, const layout *l, boxes_plan *plan) {
    lay_image(s, t, l, s->p->pass == PASS_BACKWARD_DATA ? CONV_Y : CONV_X, BOX_B, plan);
    box_operand *b = &plan->args.operand[BOX_B];
    int a = l->copied_axis;
    b->copies = l->copies, b->copy_bytes = l->copy_lines * BOX_LINE_BYTES;
    b->per_copy.at[coordinate_of(s, l, a)] = (i32)(a < 0           ? BOX_LINE
                                                   : is_weights(s) ? s->slide[a].step
                                                                   : l->copy_extent * s->slide[a].stride);
    b->panel_bytes = l->halo ? l->tap_lines * BOX_LINE_BYTES : b->copy_bytes;
    if (t->share == SHARE_COLUMNS)
        b->squad_bytes = plan->transposed[BOX_B] ? l->width / BOX_LINE * b->panel_bytes : l->width * BOX_LINE_BYTES;
}

/* The taps of one phase of x, from the last to the first, so that y is read forwards. */
static box_phase backward_phase(const conv_axis *a, i64 phase, i64 tap_step) {
    for (i64 tap = a->taps - 1; tap >= max_of(a->taps - tap_step, 0); tap--) {
        i64 at = phase + a->pad - tap * a->dilation;
        if (at % a->stride == 0) return (box_phase){{(i32)tap, (i32)(at / a->stride)}, (i32)(tap / tap_step + 1)};
    }
    return (box_phase){0};
}

/* The loops of the two passes whose a is w: its channels, then its taps, then its filters. */
static void lay_taps(const scene *s, const hopper_tiling *t, const layout *l, boxes_plan *plan) {
    const conv_problem *p = s->p;
    box_product *args = &plan->args;
    box_operand *w = &args->operand[BOX_A], *image = &args->operand[BOX_B];
    bool backward = plan->transposed[BOX_A] = p->pass == PASS_BACKWARD_DATA;
    lay_axis(&plan->tensors[BOX_A], 0, p->channels, 1, BOX_LINE, 1);
    for (int i = 0, listed = 0; i < BOX_AXES; i++) {
        int a = l->column[i];
        const conv_axis *c = &s->axis[a];
        const sliding *slide = &s->slide[a];
        lay_axis(&plan->tensors[BOX_A], 1 + a, a == BATCH ? p->groups * p->filters : c->taps, s->stride[CONV_W].axis[a],
                 a == BATCH ? BOX_LINE : 1, 1);
        box_axis *axis = &args->axis[i];
        axis->first_phase = listed;
        axis->coordinate[BOX_A] = 1 + a, axis->coordinate[BOX_B] = coordinate_of(s, l, a);
        axis->step.value = slide->step, axis->stride = (i32)slide->stride, axis->limit = (i32)slide->limit;
        axis->reach = (i32)((t->extent[a] - 1) * slide->stride + 1);
        i64 tap_step = c->stride / gcd_of(c->stride, c->dilation);
        w->per_step[i].at[1 + a] = backward ? (i32)-tap_step : 1;
        image->per_step[i].at[axis->coordinate[BOX_B]] = (i32)slide->step;
        for (i64 phase = 0; phase < slide->phases; phase++)
            args->phase[listed++] =
                backward ? backward_phase(c, phase, tap_step) : (box_phase){{0, (i32)-c->pad}, (i32)c->taps};
    }
    w->per_row.at[backward ? 0 : 1 + BATCH] = 1, w->per_group.at[1 + BATCH] = (i32)p->filters;
    w->per_step[BOX_CHUNKS].at[backward ? 1 + BATCH : 0] = image->per_step[BOX_CHUNKS].at[coordinate_of(s, l, -1)] =
        BOX_LINE;
    w->copy_bytes = BOX_PANEL_BYTES;
    args->chunks = (i32)ceil_div(s->depth, BOX_LINE);
    args->slices = BOX_LINE / 16, args->last_slices = (i32)((s->depth - 1) % BOX_LINE / 16 + 1);
    if (l->halo) args->reuse_bytes = l->tap_lines * BOX_LINE_BYTES;
}

/* The loops of backward weights. Each spatial axis is looped over beside its taps, and the batch as chunks. */
static void lay_pixels(const scene *s, const hopper_tiling *t, const layout *l, boxes_plan *plan) {
    box_product *args = &plan->args;
    box_operand *y = &args->operand[BOX_A], *x = &args->operand[BOX_B];
    lay_image(s, t, l, CONV_Y, BOX_A, plan);
    for (int i = 0; i < BOX_AXES; i++) {
        int a = l->column[i], at = coordinate_of(s, l, a), loop = a == BATCH ? BOX_CHUNKS : i;
        const conv_axis *c = &s->axis[a];
        box_axis *axis = &args->axis[i];
        y->per_step[loop].at[at] = t->extent[a], x->per_step[loop].at[at] = (i32)(t->extent[a] * c->stride);
        axis->first_phase = i;
        axis->coordinate[BOX_A] = at;
        axis->coordinate[BOX_B] = a == CHANNEL ? coordinate_of(s, l, -1) : at;
        axis->step.value = x->per_step[loop].at[at], axis->stride = (i32)c->dilation;
        axis->limit = (i32)(a == CHANNEL ? s->depth : c->x);
        axis->reach = (i32)((l->extent[i] - 1) * c->dilation + (t->extent[a] - 1) * c->stride + 1);
        args->phase[i] = (box_phase){{0, (i32)-c->pad}, a == CHANNEL ? 1 : (i32)ceil_div(c->y, t->extent[a])};
    }
    y->per_row.at[coordinate_of(s, l, -1)] = 1;
    y->copy_bytes = s->pixels_inner ? BOX_PANEL_BYTES : tiling_pixels(t) * BOX_LINE_BYTES;
    args->chunks = (i32)ceil_div(s->axis[BATCH].y, t->extent[BATCH]);
    args->slices = args->last_slices = tiling_pixels(t) / (t->share == SHARE_STEPS ? 32 : 16);
    if (t->share == SHARE_STEPS)
        y->squad_bytes = x->squad_bytes = args->slices * (s->pixels_inner ? 32 : 16 * BOX_LINE_BYTES);
}

static void lay_output(const scene *s, const hopper_tiling *t, const layout *l, const sum_strides *out,
                       boxes_plan *plan) {
    int halved = squad_axis(t, l);
    lay_axis(&plan->tensors[BOX_OUT], 0, s->p->groups * s->rows, 1, BOX_LINE, 1);
    for (int i = 0; i < BOX_AXES; i++)
        lay_axis(&plan->tensors[BOX_OUT], 1 + i, l->size[i], out->column[l->column[i]],
                 l->extent[i] / (i == halved ? 2 : 1), l->phases[i]);
    plan->args.out_copies = halved < BOX_AXES ? 2 : 1;
    if (halved < BOX_AXES)
        plan->args.per_out_copy.at[1 + halved] =
            halved < 0 ? BOX_LINE : (i32)(l->extent[halved] / 2 * l->phases[halved]);
}

void tiling_lower(const scene *s, const hopper_tiling *t, const sum_strides *out, boxes_plan *plan) {
    layout l;
    layout_of(s, t, &l);
    box_product *args = &plan->args;
    for (int i = 0; i < BOX_AXES; i++)
        args->axis[i] = (box_axis){.phase.count = {l.phases[i]},
                                   .column.count = {l.extent[i]},
                                   .size = (i32)l.size[i],
                                   .out_stride = out->column[l.column[i]]};
    lay_b(s, t, &l, plan);
    if (t->boxed) lay_output(s, t, &l, out, plan);
    (is_weights(s) ? lay_pixels : lay_taps)(s, t, &l, plan);

    box_operand *a = &args->operand[BOX_A];
    a->copies = tiling_rows(t) / BOX_LINE, a->panel_bytes = a->copy_bytes;
    for (int c = 0; c < BOX_RANK; c++) a->per_copy.at[c] = a->per_row.at[c] * BOX_LINE;
    if (t->share == SHARE_ROWS) a->squad_bytes = a->copy_bytes, args->squad_rows = BOX_LINE;
    if (t->share == SHARE_COLUMNS) args->squad_columns = l.width;
    if (t->share == SHARE_STEPS) args->squad_stride = t->splits * out->part;
    args->rows = (i32)s->rows, args->tile_rows = tiling_rows(t);
    args->group.count.value = s->p->groups, args->split.count.value = t->splits;
    args->row_stride = out->row, args->group_stride = out->group, args->split_stride = out->part;
    args->bias_stride = s->p->bias_stride;
    plan->rows_inner = rows_are_inner(out);
}
