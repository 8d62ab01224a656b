/* The tiles on offer for a matrix product, and what each would cost. */
#include "blocks/gpu/gemm.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* Each also serves with m and n exchanged. */
static const gemm_tile tiles[] = {
    {256, 128, 128, 4, 2, 1, 3}, {128, 128, 128, 2, 2, 1, 3}, {128, 128, 64, 2, 2, 1, 4}, {256, 64, 64, 4, 1, 1, 4},
    {128, 64, 128, 2, 2, 1, 3},  {128, 64, 64, 2, 2, 1, 3},   {64, 64, 128, 2, 2, 1, 4},  {64, 64, 64, 2, 2, 1, 3},
    {128, 32, 64, 4, 1, 1, 3},   {128, 16, 64, 4, 1, 1, 3},   {128, 16, 128, 4, 1, 1, 3}, {64, 32, 128, 2, 1, 2, 4},
    {64, 16, 256, 1, 1, 4, 3},   {32, 32, 256, 1, 1, 4, 3},   {32, 32, 128, 2, 2, 1, 3},  {16, 16, 256, 1, 1, 4, 4},
};

/* Each fills a unit with two squads that multiply: those of one block, or of two. */
static const gemm_tile hopper_tiles[] = {
    {128, 256, 128, 8, 1, 1, 4, true}, {256, 128, 128, 8, 1, 1, 4, true}, {128, 128, 128, 4, 1, 1, 3, true},
    {128, 64, 128, 4, 1, 1, 4, true},  {64, 128, 128, 4, 1, 1, 4, true},  {64, 64, 128, 4, 1, 1, 6, true},
    {256, 64, 128, 8, 1, 1, 4, true},
};

enum {
    LONGEST_PLAIN_SUM = 16384, /* terms that one register may add up within every type's error bound */
    MOST_RUNS = 32,            /* that a thread copies of one operand in a step */
    UNIT_REGISTERS = 65536,
    THREAD_REGISTERS = 255,
    SQUAD_THREADS = 128,
};

static int waves_of(gemm_tile t) { return t.waves_m * t.waves_n * t.waves_k; }
static int extent_of(gemm_tile t, int side) { return side == GEMM_A ? t.m : t.n; }
static i64 tile_depth(const gemm *g, gemm_tile t) { return t.k_bytes / type_bytes(g->type); }
static i64 runs_in_step(const gemm *g, gemm_tile t, int side) {
    return extent_of(t, side) * tile_depth(g, t) / g->access[side].run;
}

int gemm_threads(gemm_tile t, const kiln_device *device) {
    return waves_of(t) * device->gpu.wave + (t.hopper ? SQUAD_THREADS : 0);
}

/* The ring, and the bands of gemm_store.cuh: in its place, or on Hopper after it and before the gates. */
int gemm_shared_bytes(gemm_tile t) {
    int ring = t.stages * (t.m + t.n) * t.k_bytes;
    if (t.hopper) return ring + t.waves_m * 16 * 64 * 4 + t.stages * 16;
    return (int)max_of(ring, (i64)t.waves_k * t.waves_m * 16 * (t.n + 8) * 4);
}

void gemm_describe(const gemm *g, const gemm_tiling *t, char *words, size_t capacity) {
    int at = snprintf(words, capacity, "tile=%dx%dx%" PRId64 "%s", t->tile.m, t->tile.n, tile_depth(g, t->tile),
                      t->tile.hopper ? " wgmma" : "");
    if (t->partial) snprintf(words + at, capacity - (size_t)at, " split=%" PRId64, t->splits);
}

/* A thread's registers, a little on the high side: sums, two sets of fragments, and what fetching keeps. */
static i64 registers_of(const gemm *g, const kiln_device *device, gemm_tile t, bool long_sum) {
    i64 wave = device->gpu.wave, threads = waves_of(t) * wave, m = t.m / t.waves_m, n = t.n / t.waves_n;
    i64 fragments = !device->gpu.matrix_unit ? 3 * (m + n) : g->type == KILN_F32 && !g->tf32 ? m + n + 16 : (m + n) / 2;
    if (!device->gpu.matrix_unit && g->type == KILN_I8) fragments += 24; /* to unpack bytes */
    i64 fetching = 0;
    for (int i = GEMM_A; i <= GEMM_B; i++) {
        i64 places = g->access[i].along_k ? ceil_div(8 * (i64)extent_of(t, i), threads) : 4;
        fetching += places * (1 + __builtin_popcountll(g->view[i].bounds)) * (g->wide ? 2 : 1) / 2;
        if (g->access[i].run * type_bytes(g->type) < 16) fetching += 3 * runs_in_step(g, t, i) / threads / 2;
    }
    return m * n / wave * (long_sum ? 2 : 1) + fragments + fetching + (g->wide ? 56 : 40);
}

/* Whether the tile is needlessly large for the product, or would make a thread copy too many runs. */
static bool is_unwieldy(const gemm *g, gemm_tile t, i64 fetchers) {
    for (int i = GEMM_A; i <= GEMM_B; i++)
        if (runs_in_step(g, t, i) > MOST_RUNS * fetchers || tile_depth(g, t) > 64 * (i64)g->access[i].run ||
            (!g->access[i].along_k && tile_depth(g, t) > 64 && g->access[i].run < 4) ||
            extent_of(t, i) / 2 >= max_of(gemm_size(g, i == GEMM_A ? GEMM_M : GEMM_N), t.hopper ? 33 : 16))
            return true;
    return false;
}

/* 0 if the tile does not suit the product or the device. */
static int resident_blocks(const gemm *g, const kiln_device *device, gemm_tile t, bool long_sum) {
    if (t.hopper) { /* it has no registers for a second set of sums, and its copies must be asynchronous */
        bool copies = g->access[GEMM_A].run > 1 && g->access[GEMM_B].run > 1;
        return long_sum || !copies || is_unwieldy(g, t, SQUAD_THREADS) ? 0 : 8 / t.waves_m;
    }
    i64 threads = gemm_threads(t, device), registers = registers_of(g, device, t, long_sum);
    bool fallback = t.m == 32 && t.n == 32 && t.waves_k == 1; /* always on offer */
    if (!fallback && (is_unwieldy(g, t, threads) || registers > thread_registers(device))) return 0;
    i64 by_registers = UNIT_REGISTERS / (threads * round_up(min_of(registers, THREAD_REGISTERS), 8));
    return (int)min_of(min_of(by_registers, 6), (device->gpu.shared_bytes + 1024) / (gemm_shared_bytes(t) + 1024));
}

/* ---- The cost model, in cycles of one unit. The constants were fitted to timings of convolutions on an H200. ---- */

/* One step of one block, if the unit had nothing else to do. The busiest part of the unit sets the pace. */
static double step_cycles(const gemm *g, const kiln_device *device, gemm_tile t) {
    double per_cycle = 1 / unit_cycles_per_second(device) / device->units;
    double products = 2.0 * t.m * t.n * t.k_bytes / 2 / (device->gpu.matrix_flops * per_cycle);
    if (g->type == KILN_F32 && !g->tf32 && device->gpu.matrix_unit) products *= 3.5;
    i64 rows_read = t.hopper ? t.m + t.m / 64 * t.n : t.m * t.waves_n + t.n * t.waves_m;
    double shared = (double)rows_read * t.k_bytes / 128, issue = 0, fetched = 0;
    for (int i = GEMM_A; i <= GEMM_B; i++) {
        double runs = (double)runs_in_step(g, t, i), bytes = (double)extent_of(t, i) * t.k_bytes;
        double used = fmin(1, (double)gemm_size(g, i == GEMM_A ? GEMM_M : GEMM_N) / extent_of(t, i));
        shared += fmax(bytes / 128 * g->access[i].waste, runs / 8);
        issue += runs / 128 * (28 + 5 * __builtin_popcountll(g->view[i].bounds));
        fetched += bytes * used * fmin(g->access[i].waste, 3);
    }
    fetched /= 3 * device->gpu.memory_rate * per_cycle;
    if (t.hopper) products *= 0.67, shared *= 1.15, fetched *= 0.2;
    double most = fmax(fmax(products, shared), fmax(issue, fetched));
    return 20 + most + 0.17 * (products + shared + issue + fetched - most);
}

static double store_cycles(const gemm *g, const gemm_tiling *t) {
    gemm_access out = t->partial ? (gemm_access){.run = 4, .waste = 1} : g->access[GEMM_OUT];
    double sums = (double)t->tile.m * t->tile.n, bytes = t->partial ? 4 : type_bytes(g->epilogue.out_type);
    return sums * (t->tile.waves_k * 0.18 + 0.25 / out.run + bytes * (out.waste - 1) / 22);
}

static double tiling_seconds(const gemm *g, const kiln_device *device, const gemm_tiling *t, double bytes) {
    enum { START_CYCLES = 2000, FETCH_CYCLES = 2500 };
    gemm_tile tile = t->tile;
    i64 blocks = ceil_div(gemm_size(g, GEMM_M), tile.m) * ceil_div(gemm_size(g, GEMM_N), tile.n) *
                 gemm_size(g, GEMM_G) * t->splits;
    double steps = (double)ceil_div(ceil_div(gemm_size(g, GEMM_K), t->splits), tile_depth(g, tile));
    double step = step_cycles(g, device, tile), store = store_cycles(g, t);
    double alone = START_CYCLES + steps * fmax(step + 200, (double)FETCH_CYCLES / tile.stages) + 0.5 * store;
    double each = (double)ceil_div(blocks, device->units);
    double cycles = fmax(each * (steps * step + store + 250), fmax(each / t->resident, 1) * alone);
    /* Hopper's blocks start once, and fetch ahead into the next job. One without its partner cannot fill a unit. */
    double lone_steps = each < t->resident ? 0.5 * fmax(steps - 12, 0) : 0;
    if (tile.hopper)
        cycles = 1000 + (each + 0.07 * (t->resident - 1)) * ((steps + lone_steps) * step + 0.85 * store + 100);
    double busy = cycles / unit_cycles_per_second(device), moving = bytes / device->gpu.memory_rate;
    return LAUNCH_SECONDS + fmax(busy, moving) + 0.27 * fmin(busy, moving) +
           (t->partial ? gemm_finish_seconds(g, t->splits, device) : 0);
}

double gemm_finish_seconds(const gemm *g, i64 splits, const kiln_device *device) {
    return 1.25 * LAUNCH_SECONDS + 1.75 * (double)gemm_partial_bytes(g, splits) / device->gpu.memory_rate;
}

/* ---- The list ---- */

static int add_tiling(const gemm *g, const kiln_device *device, double bytes, gemm_tiling t, gemm_tiling *to) {
    t.long_sum = g->type != KILN_I8 && gemm_size(g, GEMM_K) / t.splits / t.tile.waves_k > LONGEST_PLAIN_SUM;
    t.resident = resident_blocks(g, device, t.tile, t.long_sum);
    if (!t.resident) return 0;
    t.workspace = t.partial ? gemm_partial_bytes(g, t.splits) : 0;
    t.seconds = tiling_seconds(g, device, &t, bytes);
    *to = t;
    return 1;
}

/* The tile unsplit, and split so that one block, or as many as fit, land on each unit. */
static int add_tile(const gemm *g, const kiln_device *device, double bytes, gemm_tile tile, gemm_tiling *to) {
    enum { FEWEST_STEPS = 2 };
    int resident = resident_blocks(g, device, tile, false);
    if (!resident) return 0;
    int count = add_tiling(g, device, bytes, (gemm_tiling){.tile = tile, .splits = 1}, to);
    i64 blocks = ceil_div(gemm_size(g, GEMM_M), tile.m) * ceil_div(gemm_size(g, GEMM_N), tile.n) * gemm_size(g, GEMM_G);
    i64 steps = ceil_div(gemm_size(g, GEMM_K), tile_depth(g, tile)), last = 0;
    for (int i = 0; i < 2 && steps; i++) {
        i64 splits = max_of(min_of(device->units * (i64)(i ? resident : 1) / blocks, steps / FEWEST_STEPS), 1);
        if (blocks < 4 * (i64)device->units)
            splits *= ceil_div(gemm_size(g, GEMM_K), splits * LONGEST_PLAIN_SUM * tile.waves_k);
        splits = ceil_div(steps, ceil_div(steps, splits));
        if (splits != last && (splits > 1 || gemm_finish_turn(g) > 1))
            count += add_tiling(g, device, bytes, (gemm_tiling){.tile = tile, .splits = splits, .partial = true},
                                to + count);
        last = splits;
    }
    return count;
}

/* Hopper's tiles count as being of middling depth. */
static bool has_tile(const gemm_tiling *t, int longer, int shorter, int k_bytes) {
    return max_of(t->tile.m, t->tile.n) == longer && min_of(t->tile.m, t->tile.n) == shorter &&
           (t->tile.hopper ? 64 : t->tile.k_bytes) == k_bytes;
}

/* The largest tile of middling depth that suits the product, split just if it grows in k, and one small tile. */
static void mark_usual(const gemm *g, gemm_tiling *tilings, int count) {
    int large = 0, small = 32;
    bool hopper = false;
    for (const gemm_tiling *t = tilings; t < tilings + count; t++) {
        for (int side = 16; side <= 128; side *= 2)
            if (side >= large && has_tile(t, 128, side, 64)) large = side, hopper = t->tile.hopper;
        if (has_tile(t, 64, 64, 128)) small = 64;
    }
    for (gemm_tiling *t = tilings; t < tilings + count; t++)
        t->is_usual = has_tile(t, small, small, 128) ||
                      (has_tile(t, 128, large, 64) && t->tile.hopper == hopper && t->partial == g->grows_in_k);
}

int gemm_tilings(const gemm *g, const kiln_device *device, double bytes, gemm_tiling *tilings) {
    _Static_assert((2 * COUNT(tiles) + COUNT(hopper_tiles)) * 3 <= GEMM_MOST_TILINGS, "each tile has three splits");
    int count = 0;
    for (const gemm_tile *t = tiles; t < tiles + COUNT(tiles); t++) {
        gemm_tile mirrored = {t->n, t->m, t->k_bytes, t->waves_n, t->waves_m, t->waves_k, t->stages};
        count += add_tile(g, device, bytes, *t, tilings + count);
        if (t->m != t->n) count += add_tile(g, device, bytes, mirrored, tilings + count);
    }
    bool hopper = device->gpu.capability == 90 && type_bytes(g->type) == 2 && !g->portable_only;
    for (int i = 0; hopper && i < COUNT(hopper_tiles); i++)
        count += add_tile(g, device, bytes, hopper_tiles[i], tilings + count);
    mark_usual(g, tilings, count);
    return count;
}
