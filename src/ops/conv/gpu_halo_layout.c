/* Putting a convolution in the halo kernels' terms, and laying out their shared memory. */
#include "ops/conv/gpu_halo.h"

enum {
    BANKS_BYTES = 128,
    MOST_UNIT_OUT = 32,
    MOST_N_TILES = 8,
    MOST_PACKS = 16,
    MOST_PHASES = 8,
    MOST_ROW_REACH = 64,
    MOST_WALK = 8
};

/* A band's window starts at a multiple of the longest run that takes no further step. The image's width has no say in
 * the steps, which are compiled in. */
static void set_banded_window(halo_problem *h) {
    const window_axis *a = &h->window.axis[2];
    i64 end = last_met(a, 8 * a->phases) + 1, steps = ceil_div(end - floor_quotient(first_met(a), 2) * 2, 16);
    i64 run = max_of(h->window.in.column_run, 2);
    while (run > 2 && end - floor_quotient(first_met(a), run) * run > 16 * steps) run /= 2;
    h->column_origin = (int)(floor_quotient(first_met(a), run) * run);
    h->packs = 2 * (int)steps, h->pack_step = 1;
    h->window.in.column_run = (int)min_of(h->window.in.column_run, run);
}

static void set_window(halo_problem *h) {
    const window_axis *a = &h->window.axis[2];
    h->column_origin = (int)first_met(a);
    h->pack_step = a->phases > 1 ? 1 : (int)a->dilation;
    h->packs = (int)max_of((last_met(a, a->phases) - first_met(a)) / h->pack_step + 1, 1);
}

const char *halo_problem_of(const conv_problem *p, halo_problem *h) {
    bool banded = p->channels * p->filters == 1;
    if (p->base.device->gpu.matrix_unit != MATRIX_MMA) return "it needs NVIDIA's matrix unit";
    if (p->type == KILN_I8 || (p->type == KILN_F32 && (banded || p->pass == PASS_BACKWARD_WEIGHTS)))
        return "it does not take this type in this pass";
    if (!window_problem_of(p, &h->window)) return "its sums are empty, or its offsets too large";
    h->banded = banded;
    if (banded) set_banded_window(h);
    else set_window(h);

    const window_problem *w = &h->window;
    h->bundle = banded || p->groups == 1 ? 1 : (int)(8 / gcd_of(8, gcd_of(p->channels, p->filters)));
    i64 outputs = h->bundle * w->out.group, phases = w->axis[COLUMN_AXIS].phases;
    if (outputs > MOST_UNIT_OUT) return "its groups have enough outputs for a large matrix product";
    h->units = ceil_div(p->groups, h->bundle);
    h->unit_planes = banded ? 1 : (int)ceil_div(h->bundle * w->in.group, w->in.pack);
    h->n_tiles = (int)(banded ? phases : ceil_div(outputs * phases, 8));
    const window_axis *down = &w->axis[ROW_AXIS];
    bool fits = w->axis[LAYER_AXIS].phases == 1 && h->n_tiles <= MOST_N_TILES && h->packs <= MOST_PACKS &&
                down->phases <= MOST_PHASES && span_met(down, 1) + down->stride <= MOST_ROW_REACH;
    return fits ? NULL : "its filter or its stride is too wide for a tile";
}

/* ---- Tiles ---- */

halo_cell halo_cell_of(const halo_problem *h, halo_tile t, int axis) {
    const window_axis *a = &h->window.axis[axis];
    if (axis == COLUMN_AXIS) {
        i64 pack = h->banded ? 8 : 1;
        return (halo_cell){pack * a->phases, pack * a->stride, h->column_origin,
                           pack * ((h->packs - 1) * h->pack_step + 1)};
    }
    i64 outputs = axis == ROW_AXIS ? t.rows : 1;
    return (halo_cell){outputs, outputs * a->stride / a->phases, first_met(a), span_met(a, outputs)};
}

i64 halo_channels(const halo_problem *h, halo_tile t, bool in) {
    return t.units * (in ? t.planes * (i64)(h->banded ? 1 : h->window.in.pack) : h->bundle * h->window.out.group);
}

i64 halo_table_bytes(const halo_problem *h, halo_tile t) {
    const window_axis *a = h->window.axis;
    i64 rows = t.units * a[0].taps * a[1].taps, steps = halo_steps(h, t);
    if (h->window.weights) return 0;
    if (!h->banded) return rows * halo_slices(h, t) * steps * h->n_tiles * 256;
    return round_up(4 * rows * (16 * steps * a[2].phases + (8 * a[2].phases - 1) * a[2].stride), 16);
}

i64 halo_slabs(const halo_problem *h, halo_tile t) {
    return ceil_div(h->units, t.units) *
           (h->window.weights ? halo_slices(h, t) * halo_tasks(h, t) / t.waves / t.jobs : 1);
}

/* The least number from `bytes` on that falls in the same bank as `like`. */
static i32 in_bank_of(i64 bytes, i64 like) { return (i32)(bytes + ((like - bytes) & (BANKS_BYTES - 1))); }

/* How far apart this many neighbouring lanes should be, to meet all banks. */
static i32 bank_share(i64 lanes) { return lanes > 4 ? 16 : lanes > 2 ? 32 : 64; }

static halo_box box_of(const halo_problem *h, const window_image *m, bool in) {
    halo_box box = {.stride = m->stride, .channels = (i32)(h->window.conv->groups * m->group)};
    for (int a = 0; a < 3; a++) box.size[a] = (i32)(in ? h->window.axis[a].in : h->window.axis[a].out);
    return box;
}

/* A box that is `alone` on this axis leaves out the padding. Columns come in whole packs, or in aligned pairs. */
static void set_extent(halo_box *box, int axis, halo_cell cell, i64 cells, bool alone, i64 pack, bool pairs) {
    i64 first = cell.origin, end = first + (cells - 1) * cell.advance + cell.span;
    if (alone) first += max_of(-first, 0) / pack * pack, end = min_of(end, box->size[axis]);
    if (pairs) first = floor_quotient(first, 2) * 2, end = floor_quotient(end + 1, 2) * 2;
    box->first[axis] = (i32)first;
    box->advance[axis] = (i32)(cells * cell.advance);
    box->skip[axis] = (i32)((first - cell.origin) / pack);
    box->held[axis] = (i32)max_of(ceil_div(max_of(end - first, 0), pack), pairs ? 2 : 1);
}

static void count_positions(halo_box *box, i64 across, i64 cell_rows, i64 walk) {
    box->across.value = across;
    box->down.value = box->held[1] / cell_rows * ceil_div(cell_rows, walk) + ceil_div(box->held[1] % cell_rows, walk);
    box->positions.value = across * box->down.value * box->held[0];
}

/* A block waits for its slowest wave, so walks are as short as they can be without outnumbering the threads. */
int halo_walk(const halo_problem *h, halo_tile t, bool in) {
    const window_image *m = in ? &h->window.in : &h->window.out;
    bool stored = !in && !h->window.weights;
    if (stored && !has_channel_runs(m)) return 1; /* short rows are stored one after the other */
    halo_cell down = halo_cell_of(h, t, ROW_AXIS), along = halo_cell_of(h, t, COLUMN_AXIS);
    i64 rows = in ? down.advance : t.rows, halo = in ? max_of(down.span - rows, 0) / 2 : 0;
    i64 run = h->banded || stored || halo_turns(h, m) ? 2 : 1;
    i64 columns = (in ? along.advance : along.outputs) * 16 * t.m_tiles;
    i64 across = columns / run * ceil_div(halo_channels(h, t, in), m->pack);
    i64 walks = ceil_div(rows, MOST_WALK);
    while (walks < rows && across * (walks + 1) * (rows + halo) <= 32 * rows * t.waves) walks++;
    return (int)ceil_div(rows, walks);
}

int halo_direct_run(const halo_problem *h) { return h->banded && h->n_tiles % 2 == 0 ? 4 : 2; }

/* Whether a lane's pair of sums are neighbours in an output whose few channels come last. */
static bool has_interleaved_pairs(const halo_problem *h) {
    const window_problem *w = &h->window;
    window_strides s = w->out.stride;
    if (s.channel != 1 || w->conv->has_residual || w->conv->base.flags & KILN_UNALIGNED) return false;
    if (w->out.group % 2 == 0) return w->out.channel_run > 1;
    return s.axis[2] == w->out.group && !w->conv->bias_type && (s.outer | s.axis[0] | s.axis[1]) % 2 == 0 &&
           (w->axis[2].phases | w->axis[2].out) % 2 == 0;
}

static int store_run(const halo_problem *h, halo_tile t, i64 columns) {
    const window_image *m = &h->window.out;
    if (!t.direct) return has_channel_runs(m) ? 2 : (int)gcd_of(gcd_of(m->column_run, 4), columns);
    if (!h->banded && m->stride.channel == 1) return has_interleaved_pairs(h) ? 2 : 1;
    return h->banded || h->window.axis[2].phases % 2 == 0 ? (int)min_of(m->column_run, halo_direct_run(h)) : 1;
}

static i32 sums_row_bytes(const halo_problem *h, halo_tile t) {
    return 64 * t.m_tiles * (i32)halo_cell_of(h, t, COLUMN_AXIS).outputs;
}

i32 halo_sums_plane(const halo_problem *h, halo_tile t) { return t.rows * sums_row_bytes(h, t) + (h->banded ? 0 : 16); }

/* The pitches make the packs of successive cells fall in successive banks. Gives the box's bytes. */
static i64 lay_out_packs(const halo_problem *h, const halo_config *c, const halo_args *args, bool in, halo_box *box) {
    const window_image *m = in ? &h->window.in : &h->window.out;
    i64 pack = h->banded ? 8 : 1, planes = (i64)c->tile.units * (in ? c->tile.planes : h->n_tiles);
    bool copied = h->banded ? !has_channel_runs(m) && m->column_run > 1 : has_channel_runs(m);
    halo_cell cell[3];
    *box = box_of(h, m, in);
    for (int a = 0; a < 3; a++) {
        cell[a] = halo_cell_of(h, c->tile, a);
        if (!in) cell[a] = (halo_cell){cell[a].outputs, cell[a].outputs, 0, cell[a].outputs};
        set_extent(box, a, cell[a], c->cells[a], h->banded && args->tiles[a].value == 1, a == COLUMN_AXIS ? pack : 1,
                   a == COLUMN_AXIS && !h->banded && !copied);
    }
    box->run = m->column_run;
    i64 run = !copied ? 2 : h->banded ? m->column_run : 1;
    count_positions(box, box->held[2] * pack / run, cell[1].advance, halo_walk(h, c->tile, in));

    i64 pixel = 16 * (h->banded ? 1 : planes), strip = pixel * c->cells[2] * cell[2].advance / pack;
    bool swizzled = pixel % 32 == 0;
    i64 row = round_up(pixel * box->held[2], swizzled ? BANKS_BYTES : 1);
    box->skew = c->cells[1] > 1 && !swizzled ? in_bank_of(0, strip - cell[1].advance * row) : 0;
    i64 layer = box->held[1] * row + (box->held[1] - 1) / cell[1].advance * box->skew;
    if (c->cells[0] > 1 && !swizzled) layer = in_bank_of(layer, c->cells[1] * strip);
    box->row = (i32)row, box->layer = (i32)layer;
    if (!h->banded) return round_up(box->held[0] * layer, BANKS_BYTES);
    box->plane = (i32)(box->held[0] * layer);
    box->plane_skew = has_channel_runs(m) ? bank_share(planes / 8) : 0;
    return round_up(planes * box->held[0] * layer + (planes - 1) / 8 * box->plane_skew, BANKS_BYTES);
}

/* A plane of sums holds the first row of every cell, then the second, and so on. Gives the box's bytes. */
static i64 lay_out_sums(const halo_problem *h, const halo_config *c, halo_box *box) {
    *box = box_of(h, &h->window.out, false);
    for (int a = 0; a < 3; a++) {
        box->advance[a] = (i32)(c->cells[a] * halo_cell_of(h, c->tile, a).outputs);
        box->held[a] = (i32)min_of(box->advance[a], box->size[a]);
    }
    box->run = store_run(h, c->tile, box->advance[2]);
    count_positions(box, ceil_div(box->held[2], box->run), c->tile.rows, halo_walk(h, c->tile, false));
    if (c->tile.direct) return 0;

    i64 channels = halo_channels(h, c->tile, false);
    box->row = sums_row_bytes(h, c->tile);
    box->skew = 4 * box->advance[2] - c->tile.rows * box->row;
    box->layer = 4 * box->advance[2] * c->cells[1];
    box->plane = halo_sums_plane(h, c->tile);
    box->plane_skew = has_channel_runs(&h->window.out) ? bank_share(channels / h->window.out.pack) : 0;
    return round_up(channels * box->plane + (channels - 1) / h->window.out.pack * box->plane_skew, BANKS_BYTES);
}

i64 halo_lay_out(const halo_problem *h, const halo_config *c, halo_args *args) {
    i64 tiles = h->window.outer;
    for (int a = 0; a < 3; a++) {
        args->cells[a].value = c->cells[a];
        i64 outputs = c->cells[a] * halo_cell_of(h, c->tile, a).outputs;
        args->tiles[a].value = ceil_div(h->window.axis[a].out, outputs);
        tiles *= args->tiles[a].value;
    }
    args->cell_count = c->cells[0] * c->cells[1] * c->cells[2];
    args->tile_count = (i32)tiles;
    i64 in = lay_out_packs(h, c, args, true, &args->in), stage;
    if (h->window.weights) stage = in + lay_out_packs(h, c, args, false, &args->out), args->out.at = (i32)in;
    else stage = max_of(in, lay_out_sums(h, c, &args->out));
    i64 table_at = HALO_ZERO_BYTES + c->tile.stages * stage;
    args->stage_bytes = (i32)stage, args->table_at = (i32)table_at;
    i64 diagonals = h->window.weights && h->banded ? c->tile.waves * h->window.axis[1].taps * 512 : 0;
    return max_of(table_at + halo_table_bytes(h, c->tile), diagonals);
}
