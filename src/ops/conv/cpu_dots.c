#include "ops/conv/cpu_dots.h"

static i64 floor_mod(i64 a, i64 b) { return (a % b + b) % b; }

static void plan_axis(flat_axis *a, tap_rule r, i64 taps, i64 source, i64 target) {
    a->taps = taps, a->up = r.up, a->down = r.down, a->cells = ceil_div(target, r.down), a->source = source;
    a->padded = false, a->planes = a->halo = 0;
    for (i64 t = 0; t < taps; t++) {
        i64 place = t * r.dilation + r.origin, phase = floor_mod(-place, r.down), reach = (place + phase) / r.down;
        i64 plane = 0;
        while (plane < a->planes && (reach - a->first[plane]) % r.up) plane++;
        a->first[plane] = plane < a->planes ? min_of(a->first[plane], reach) : reach;
        a->planes += plane == a->planes;
        a->reach[t] = reach, a->phase[t] = (u8)phase, a->plane[t] = (u8)plane;
        a->padded |= reach < 0 || (a->cells - 1) * r.up + reach >= source;
    }
    for (i64 t = 0; t < taps; t++) {
        a->shift[t] = (a->reach[t] - a->first[a->plane[t]]) / r.up;
        a->halo = max_of(a->halo, a->shift[t]);
    }
}

void flat_unfold(flat_axis *a) {
    a->planes = a->taps, a->halo = 0;
    for (i64 t = 0; t < a->taps; t++) a->first[t] = a->reach[t], a->plane[t] = (u8)t, a->shift[t] = 0;
}

static bool is_pointwise(const geometry *g, int axis) {
    tap_rule r = g->rule[axis];
    bool one_tap = axis == OUTER || g->weights.size[axis] == 1;
    return one_tap && r.up == 1 && r.down == 1 && !r.origin && g->source.size[axis] == g->target.size[axis];
}

static bool continues(const tensor_view *v, int axis) {
    return v->size[axis] == 1 || v->stride[axis] == v->stride[WIDTH] * v->size[WIDTH];
}

static void join_axes(geometry *g) {
    const conv_problem *p = g->problem;
    for (int i = HEIGHT; i >= OUTER && is_pointwise(g, WIDTH) && is_pointwise(g, i); i--) {
        tensor_view residual = view_like(&g->target, CONV_RESIDUAL, &p->residual);
        if (!continues(&g->source, i) || !continues(&g->target, i) || (p->has_residual && !continues(&residual, i)))
            return;
        g->source.size[WIDTH] = g->target.size[WIDTH] *= g->target.size[i];
        g->source.size[i] = g->target.size[i] = 1;
    }
}

const char *flat_geometry_of(const conv_problem *p, bool backward, flat_geometry *f) {
    f->unit = dot_unit_of(p->base.device, p->type);
    if (!f->unit) return "it needs bf16 on AVX-512-BF16 or AMX, or i8 on VNNI or AMX";
    if (!p->batch || !p->channels || !p->filters || !conv_x_pixels(p) || !conv_y_pixels(p)) return "a tensor is empty";
    if (p->groups > 1 && p->channels == 1 && p->filters == 1) return "a depthwise convolution has no sum over channels";
    geometry *g = &f->g;
    *g = geometry_of(p, backward);
    f->taps = conv_taps(p);
    for (int i = DEPTH; i < PLACE_AXES; i++)
        if (max_of(g->weights.size[i], max_of(g->rule[i].up, g->rule[i].down)) > MOST_DOT_TAPS)
            return "it takes up to 64 taps, and a stride of up to 64, on an axis";
    if (f->taps > MOST_DOT_STEPS) return "it takes up to 2048 taps";
    join_axes(g);
    for (int i = 0; i < PLACE_AXES; i++)
        plan_axis(&f->axis[i], g->rule[i], i == OUTER ? 1 : g->weights.size[i], g->source.size[i], g->target.size[i]);
    return NULL;
}

flat_patch flat_patch_of(const flat_geometry *f, const i32 tile[PLACE_AXES], int unfolded, i64 row_unit) {
    flat_patch patch = {.cells = 1};
    for (int i = WIDTH; i >= OUTER; i--) {
        const flat_axis *a = &f->axis[i];
        bool unfolds = i >= unfolded || flat_should_unfold(a, tile[i]);
        patch.length[i] = tile[i] + (unfolds ? 0 : a->halo), patch.planes[i] = unfolds ? a->taps : a->planes;
        patch.stride[i] = patch.cells;
        patch.cells *= i == WIDTH ? round_up(patch.length[i], row_unit) : patch.length[i];
    }
    for (int i = OUTER; i < PLACE_AXES; i++) patch.plane_stride[i] = patch.cells, patch.cells *= patch.planes[i];
    return patch;
}

/* ---- Tiles ---- */

/* Tiles that grow along each axis in turn, up to its limit. Those that end before axis `outermost` are left out. */
static void visit_chain(const flat_geometry *f, const i64 limit[PLACE_AXES], int outermost, i64 most,
                        tile_visitor *visit, void *context) {
    i32 tile[PLACE_AXES] = {1, 1, 1, 1};
    i64 inner = 1;
    for (int i = WIDTH; i >= OUTER && inner <= most; i--) {
        i64 cells = f->axis[i].cells, unit = i == WIDTH && cells > limit[i] ? DOT_SIDE : 1;
        i64 largest = cells <= limit[i] ? cells : even_block(cells, limit[i], unit);
        /* Each size is about two thirds of the one before. */
        for (i64 size = min_of(largest, most / inner), seen = 0; i <= outermost && size >= 1 && seen < 8; seen++) {
            unit = i == WIDTH && size < cells && size >= 2 * DOT_SIDE ? 2 * DOT_SIDE : 1;
            tile[i] = (i32)even_block(cells, size, unit);
            if (tile[i] > 1 || i == WIDTH) visit(tile, context);
            size = tile[i] * inner > 3 * DOT_SIDE ? min_of(tile[i] - 1, tile[i] * 3 / 4) : 0;
        }
        tile[i] = (i32)min_of(largest, most + 1);
        inner *= tile[i];
    }
}

void flat_tiles_visit(const flat_geometry *f, i64 most, tile_visitor *visit, void *context) {
    enum { NARROW = 64, LOW = 8 };
    const flat_axis *a = f->axis;
    const i64 any = INT32_MAX;
    visit_chain(f, (i64[]){any, any, any, any}, WIDTH, most, visit, context);
    /* Squarer tiles have less halo. */
    if (a[WIDTH].cells > NARROW && a[HEIGHT].halo)
        visit_chain(f, (i64[]){1, 1, any, NARROW}, HEIGHT, most, visit, context);
    if (a[DEPTH].halo && a[HEIGHT].cells > LOW)
        visit_chain(f, (i64[]){1, any, LOW, NARROW}, DEPTH, most, visit, context);
}

box_block flat_tile_at(const flat_geometry *f, const i32 tile[PLACE_AXES], i64 index) {
    const flat_axis *a = f->axis;
    return box_block_at((i64[]){a[0].cells, a[1].cells, a[2].cells, a[3].cells, 1, 1},
                        (i64[]){tile[0], tile[1], tile[2], tile[3], 1, 1}, index);
}
