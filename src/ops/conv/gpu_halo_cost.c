/* Fitting a halo tile to an image, and estimating its time. */
#include "ops/conv/gpu_halo.h"

#include <math.h>

enum { UNIT_REGISTERS = 65536, MOST_REGISTERS = 255, MOST_UNIT_WAVES = 48, MOST_CHAINED_PRODUCTS = 4096 };

static i64 sum_registers(const halo_problem *h, halo_tile t) {
    return 4 * (i64)h->n_tiles * t.jobs * (h->window.weights ? h->window.axis[1].taps : t.rows);
}

static i64 sums_while_loading(const halo_problem *h, halo_tile t) {
    return h->window.weights || halo_slices(h, t) > 1 || t.direct ? sum_registers(h, t) : 0;
}

int halo_batch(const halo_problem *h, halo_tile t) {
    return halo_turns(h, &h->window.in) && sums_while_loading(h, t) <= 32 ? 8 : 4;
}

int halo_resident(const halo_problem *h, halo_tile t) {
    i64 factors = 2 * h->n_tiles * (h->window.weights ? t.rows : min_of(h->window.axis[1].taps, t.rows));
    if (halo_splits_f32(h)) factors *= 4;
    i64 registers = max_of(sum_registers(h, t) + factors + (h->banded ? 44 + 8 * t.jobs : 40), 80);
    if (halo_turns(h, &h->window.in))
        registers =
            max_of(registers, sums_while_loading(h, t) + 8 * min_of(halo_batch(h, t), halo_walk(h, t, true)) + 40);
    registers = round_up(registers, 8);
    if (registers > MOST_REGISTERS) return 0;
    return (int)min_of(UNIT_REGISTERS / 4 / 32 / registers * 4, MOST_UNIT_WAVES) / t.waves;
}

/* ---- The time. The constants were fitted on Hopper. ---- */

static const struct {
    double issue_rate, fetch_rate;            /* of a unit: instructions and bytes a cycle */
    double cache, matrix, memory;             /* how much longer these take than their peak rates say */
    double per_step, per_slice;               /* a wave's instructions */
    double instruction, product, loading;     /* cycles of a wave that is alone, for each */
    double wait, hidden_wait;                 /* cycles for a load, and the share of them that two stages leave */
    double start, per_table_byte, torn_store; /* cycles */
    double two_stages;                        /* their further gain, as a factor on the whole */
} fitted = {.issue_rate = 2.9,
            .fetch_rate = 43,
            .cache = 1.3,
            .matrix = 1.28,
            .memory = 0.98,
            .per_step = 22,
            .per_slice = 110,
            .instruction = 2.6,
            .product = 3.6,
            .loading = 2.2,
            .wait = 1540,
            .hidden_wait = 0.4,
            .start = 3840,
            .per_table_byte = 0.24,
            .torn_store = 5.6,
            .two_stages = 0.88};

/* What one tile takes. */
typedef struct {
    double instructions, products; /* of all waves together */
    double cache_cycles;           /* of the unit's shared memory and cache, which are one */
    double fetched, torn;          /* bytes, and stores that fill part of a sector */
    double longest;                /* instructions of the wave that loads most */
    double waits;                  /* for memory, one after the other */
} tile_cost;

/* The bytes of a box's row that are neighbours in the image. */
static double stretch_of(const window_image *m, double channels, double columns) {
    return 16.0 / m->pack * (m->stride.channel == 1 ? channels : m->stride.axis[2] == 1 ? columns : 1);
}

static double spots_in(const halo_box *box, const window_image *m, double channels) {
    return (double)box->positions.value * ceil(channels / m->pack);
}

static void add_load(tile_cost *cost, const halo_problem *h, halo_tile t, const halo_box *box, bool in) {
    const window_image *m = in ? &h->window.in : &h->window.out;
    double times = h->window.weights ? 1 : halo_slices(h, t), channels = (double)halo_channels(h, t, in);
    double walk = halo_walk(h, t, in), spots = spots_in(box, m, channels), share = fmin(channels, m->pack);
    double columns = box->held[2] * (h->banded ? 8 : 1), stretch = stretch_of(m, channels, columns);
    double bytes = 16.0 / m->pack * channels * columns * box->held[0] * box->held[1];
    bool lone = !has_channel_runs(m) && m->column_run == 1 && m->pack > 4, turned = lone || halo_turns(h, m);
    double row = turned ? (lone ? 13 : 8) * share : h->banded ? 4 * share : 8;
    cost->instructions += times * ceil(spots / 32) * (60 + walk * row);
    cost->cache_cycles += times * bytes * ((turned ? 1.0 / 48 : 1.0 / 96) + 1 / fmin(stretch, 128));
    cost->fetched += times * bytes * (1 + 32 / stretch);
    double batches = ceil(spots / 32 / t.waves) * ceil(walk / halo_batch(h, t)) * (lone ? 2 : 1);
    cost->longest += times * ceil(spots / 32 / t.waves) * (60 + walk * row);
    cost->waits += times * (turned ? batches : t.stages == 1 ? 1 : fitted.hidden_wait);
}

static void add_store(tile_cost *cost, const halo_problem *h, halo_tile t, const halo_box *box) {
    const window_image *m = &h->window.out;
    double channels = (double)halo_channels(h, t, false), rows = (double)box->held[0] * box->held[1];
    double stretch = stretch_of(m, channels, box->held[2]), sums = 4.0 * t.units * t.m_tiles * t.rows * h->n_tiles;
    double bytes = 16.0 / m->pack * channels * rows * box->held[2];
    cost->fetched += bytes;
    cost->cache_cycles += bytes / fmin(stretch, 128);
    if (t.direct) {
        cost->instructions += sums / box->run * (6 + 40.0 / t.rows);
        if (box->run < halo_direct_run(h)) cost->torn += bytes / 5;
        return;
    }
    double row = 10 + fmin(channels, m->pack) * (has_channel_runs(m) ? 3 : 6);
    cost->instructions += 2 * sums + ceil(spots_in(box, m, channels) / 32) * (60 + halo_walk(h, t, false) * row);
    cost->cache_cycles += 2 * sums;
    if (stretch < 32 && m->stride.channel == 1) cost->torn += bytes / stretch;
}

static tile_cost tile_cost_of(const halo_problem *h, halo_tile t, const halo_args *args) {
    const window_axis *down = &h->window.axis[ROW_AXIS];
    double slices = h->window.weights ? 1 : halo_slices(h, t), taps = (double)down->taps;
    double steps = h->window.weights ? (double)ceil_div(args->cell_count, 16) * t.waves * t.jobs
                                     : t.m_tiles * slices * (double)halo_tasks(h, t);
    double loads = steps * (fmin((double)span_met(down, t.rows), t.rows * taps) +
                            h->n_tiles * (h->window.weights ? t.rows : taps) / 2);
    double products = (halo_splits_f32(h) ? 3 : 1) * steps * t.rows * taps * h->n_tiles / (double)down->phases;
    double each_load = h->banded || h->window.weights ? 5 : h->window.in.pack == 4 ? 12 : 2;
    tile_cost cost = {products + each_load * loads + fitted.per_step * steps + fitted.per_slice * slices * t.waves,
                      products, 4 * loads};
    add_load(&cost, h, t, &args->in, true);
    if (h->window.weights) add_load(&cost, h, t, &args->out, false);
    else add_store(&cost, h, t, &args->out);
    return cost;
}

/* Parts of the chip that work side by side hold each other up most when their times are close. */
static double together(double a, double b, double c, double d) {
    return cbrt(a * a * a + b * b * b + c * c * c + d * d * d);
}

static double seconds_of(const halo_problem *h, const halo_config *c, tile_cost cost, i64 tiles, i64 resident) {
    const kiln_device *device = h->window.conv->base.device;
    halo_tile t = c->tile;
    double clock = unit_cycles_per_second(device), blocks = (double)(halo_slabs(h, t) * c->splits);
    double each = ceil(blocks / device->units), rounds = ceil(each / (double)resident);
    double repeats = (double)ceil_div(tiles, c->splits);
    double product = 4096 * clock * device->units / device->gpu.matrix_flops;
    double busy = together(cost.instructions / fitted.issue_rate, fitted.cache * cost.cache_cycles,
                           fitted.matrix * product * cost.products, cost.fetched / fitted.fetch_rate);
    double alone = fitted.wait * cost.waits + fitted.loading * cost.longest +
                   (fitted.instruction * cost.instructions + fitted.product * product * cost.products) / t.waves;
    double table = (double)halo_table_bytes(h, t) / t.waves * fitted.per_table_byte;
    double moving = problem_bytes(&h->window.conv->base) / device->gpu.memory_rate * clock;
    double torn = cost.torn * (double)(tiles * halo_slabs(h, t)) / device->units * fitted.torn_store;
    double cycles = together(each * repeats * busy, rounds * repeats * alone, fitted.memory * moving, torn);
    cycles += rounds * (table + fitted.start);
    return LAUNCH_SECONDS + cycles * (t.stages > 1 ? fitted.two_stages : 1) / clock;
}

/* About as many blocks as run at once, or a few times that. No sum may be long: the matrix unit rounds towards zero. */
static void try_cells(const halo_problem *h, halo_config c, halo_config *best, double *least) {
    const kiln_device *device = h->window.conv->base.device;
    halo_args args;
    i64 bytes = halo_lay_out(h, &c, &args), room = device->gpu.shared_bytes;
    if (bytes > room) return;
    i64 resident = min_of(halo_resident(h, c.tile), (room + 1024) / (bytes + 1024));
    tile_cost cost = tile_cost_of(h, c.tile, &args);
    for (i64 rounds = 1; rounds <= 3; rounds++) {
        i64 repeats = ceil_div(args.tile_count, max_of(rounds * device->units * resident / halo_slabs(h, c.tile), 1));
        if (h->window.weights) repeats = min_of(repeats, MOST_CHAINED_PRODUCTS / c.tile.m_tiles / c.tile.rows);
        c.splits = (int)ceil_div(args.tile_count, repeats);
        double seconds = seconds_of(h, &c, cost, args.tile_count, resident);
        if (!*least || seconds < *least) *least = seconds, *best = c;
        if (repeats == 1) break;
    }
}

/* The fewest cells, up to `most`, that cover `all` in as few tiles as `most` would. */
static int evenly(i64 all, i64 most) { return (int)ceil_div(all, ceil_div(all, most)); }

double halo_fit(const halo_problem *h, halo_config *best) {
    halo_config c = *best;
    i64 all[3], slots = 16 * (i64)c.tile.m_tiles, even = h->banded ? 1 : 2;
    for (int a = 0; a < 3; a++) all[a] = ceil_div(h->window.axis[a].out, halo_cell_of(h, c.tile, a).outputs);
    double least = 0;
    for (i64 widest = slots, last = 0; widest >= (h->banded ? 2 : 8); widest /= 2) {
        c.cells[2] = (int)round_up(evenly(all[2], widest), even);
        if (c.cells[2] == last) continue;
        last = c.cells[2];
        i64 left = slots / c.cells[2];
        for (i64 tallest = min_of(left, all[1]); tallest; tallest /= 2) {
            c.cells[1] = evenly(all[1], tallest);
            c.cells[0] = evenly(all[0], left / c.cells[1]);
            try_cells(h, c, best, &least);
            if (c.cells[0] == all[0] || (h->window.axis[0].taps == 1 && 4 * tallest <= left)) break;
        }
    }
    return least;
}
