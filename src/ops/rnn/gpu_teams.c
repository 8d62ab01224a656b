#include "ops/rnn/gpu_teams.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_WAVES = 16, MOST_COLUMNS = 32, MOST_ITEMS = 4, MOST_CHUNKS = 32, MOST_UNITS = 512, KEPT_LAYOUTS = 2 };

static int threads_of(const rnn_teams *t) { return t->waves_m * t->waves_k * 32; }
static int eights_of(const rnn_teams *t) { return (int)ceil_div(t->columns, 8); }
static int items_of(const rnn_teams *t) { return (int)ceil_div(t->columns, threads_of(t) / t->units); }
static int sums_of(const rnn_problem *p) { return rnn_is_forward(p) ? p->gates : 1; }
static int sends_of(const rnn_problem *p) { return rnn_is_forward(p) ? 1 : p->gates; }
static int chunk_bytes(const rnn_teams *t) { return t->tiles * 32 * threads_of(t); }
static int depth_bytes(const rnn_problem *p, const rnn_teams *t) {
    return t->blocks * t->units * sends_of(p) * type_bytes(p->type);
}

/* ---- What fits ---- */

/* Of a thread's registers, when all but the weights have theirs. Each quarter of a unit has its own waves and file. */
static int spare_registers(const rnn_problem *p, const rnn_teams *t) {
    int all = (int)min_of(512 / ceil_div(threads_of(t), 128) / 8 * 8, 255);
    int product = 4 * eights_of(t) * (t->tiles * t->chains + t->ahead) + (rnn_splits_f32(p) ? 16 : 8);
    int cells = items_of(t) * (sums_of(p) + (rnn_is_forward(p) ? 6 : 10));
    return all - (int)max_of(product, 12 * items_of(t) + 12) - cells - (rnn_gpu_is_wide(p) ? 48 : 32);
}

/* Completes a layout from its scope, units, columns and waves. */
static bool fit(const rnn_problem *p, rnn_teams *t) {
    int tiles = sums_of(p) * t->units / 16, chunks = (int)ceil_div(depth_bytes(p, t), 64);
    t->tiles = (int)ceil_div(tiles, t->waves_m), t->chunks = (int)ceil_div(chunks, t->waves_k);
    bool idle_waves = (t->waves_m - 1) * t->tiles >= tiles || (t->waves_k - 1) * t->chunks >= chunks;
    if (idle_waves || threads_of(t) < t->units || items_of(t) > MOST_ITEMS || t->chunks > MOST_CHUNKS) return false;
    t->chains = rnn_splits_f32(p) || t->tiles * eights_of(t) <= 2 ? 2 : 1;
    t->ahead = (int)min_of(t->chunks, max_of((t->scope == RNN_GRID ? 12 : 4) / eights_of(t), 2));
    int spare = spare_registers(p, t);
    if (spare < 0) return false;
    t->held = (int)min_of(t->chunks, spare / (8 * t->tiles));
    t->vector_bytes = chunks * t->columns * 64;
    t->shared_bytes = t->waves_k * t->columns * (t->waves_m * t->tiles * 16 + 4) * 4 +
                      (t->scope == RNN_GRID ? 0 : 16 + 2 * t->vector_bytes);
    int most_room = (p->base.device->gpu.shared_bytes - t->shared_bytes) / chunk_bytes(t);
    t->room = (int)max_of(max_of(t->chunks - t->held, 1), min_of(t->held, most_room));
    t->shared_bytes += t->room * chunk_bytes(t);
    return t->room <= most_room;
}

/* A cluster lies within one group of units. Those have 16 to 18 units, but a chip may have a smaller one. */
static i64 teams_at_once(const kiln_device *device, const rnn_teams *t) {
    if (t->scope != RNN_CLUSTER || t->blocks == 2) return device->units / t->blocks;
    return max_of((device->units / 16 - 1) * (16 / t->blocks) + 8 / t->blocks, 1);
}

/* From the scope and the units. False if the scope cannot have that many blocks, or fewer units need no more. */
static bool shape_blocks(const rnn_problem *p, rnn_teams *t) {
    const kiln_device *device = p->base.device;
    const int most[] = {1, device->gpu.cluster, device->gpu.cooperative ? device->units : 0};
    t->blocks = (int)ceil_div(p->hidden, t->units);
    t->teams_at_once = teams_at_once(device, t);
    return t->blocks <= most[t->scope] && (t->blocks > 1 || t->scope == RNN_BLOCK) &&
           t->blocks * (t->units - 16) < p->hidden;
}

/* From the columns: as many teams as make whole rounds, so that each has as few sequences as it can. False if half the
 * columns would do. */
static bool shape_slice(const rnn_problem *p, rnn_teams *t) {
    i64 rounds = ceil_div(ceil_div(p->batch, t->columns) * p->directions, t->teams_at_once);
    t->slice = ceil_div(p->batch, rounds * t->teams_at_once / p->directions);
    t->teams = ceil_div(p->batch, t->slice) * p->directions;
    return t->slice > t->columns / 2;
}

/* ---- The cost model, in cycles. The constants were fitted to timings on an H200. ---- */

static double product_cycles(const rnn_problem *p, const rnn_teams *t) {
    double waves = t->waves_m * t->waves_k, crowd = ceil(waves / 4), products = rnn_splits_f32(p) ? 3 : 1;
    double unit = crowd * t->tiles * t->chunks * eights_of(t) * 2 * products * 8;
    double chain = t->chunks * 2 * 32 * (rnn_splits_f32(p) ? 2.0 : 1.0 / t->chains);
    double shared = waves * t->chunks * (double)t->slice / 2 + (t->chunks - t->held) * chunk_bytes(t) / 128.0;
    double sums = waves * t->tiles * eights_of(t) * (t->columns > 1 ? 4 : 2);
    return fmax(fmax(unit, chain), shared) + 0.3 * fmin(unit, shared) + sums;
}

static double cell_cycles(const rnn_problem *p, const rnn_teams *t) {
    double crowd = ceil(fmin(threads_of(t), (double)(t->slice * t->units)) / 128), work = p->gates > 1 ? 70 : 35;
    return 300 + crowd * items_of(t) * (work + 4 * t->waves_k * sums_of(p)) + 4 * t->waves_k;
}

static double exchange_cycles(const rnn_problem *p, const rnn_teams *t) {
    double bytes = (double)(depth_bytes(p, t) * t->slice);
    if (t->scope == RNN_BLOCK) return 0;
    if (t->scope == RNN_CLUSTER) return 450 + bytes * (t->blocks - 1) / t->blocks / 24;
    return 2000 + bytes / 32 + 400 * (double)ceil_div(t->chunks, t->ahead);
}

static double layer_seconds(const rnn_problem *p, const rnn_teams *t) {
    double start = 4000 + (double)(t->tiles * t->chunks * threads_of(t)) * (rnn_is_forward(p) ? 1 : 3);
    double turn = product_cycles(p, t) + cell_cycles(p, t) + exchange_cycles(p, t);
    double cycles = (double)ceil_div(t->teams, t->teams_at_once) * (start + (double)rnn_turns(p) * turn);
    return LAUNCH_SECONDS + cycles / unit_cycles_per_second(p->base.device);
}

/* ---- The search ---- */

/* Leaves `seconds` infinite if no waves fit. */
static rnn_teams with_best_waves(const rnn_problem *p, rnn_teams t) {
    rnn_teams best = {.seconds = INFINITY};
    for (t.waves_m = 1; t.waves_m <= MOST_WAVES; t.waves_m++) {
        for (t.waves_k = 1; t.waves_m * t.waves_k <= MOST_WAVES; t.waves_k++) {
            if (fit(p, &t) && (t.seconds = layer_seconds(p, &t)) < best.seconds) best = t;
        }
    }
    return best;
}

static int keep_if_fast(rnn_teams *best, int count, rnn_teams t) {
    if (isinf(t.seconds) || (count == KEPT_LAYOUTS && t.seconds >= best[count - 1].seconds)) return count;
    int at = count < KEPT_LAYOUTS ? count++ : count - 1;
    for (; at && t.seconds < best[at - 1].seconds; at--) best[at] = best[at - 1];
    best[at] = t;
    return count;
}

int rnn_team_layouts(const rnn_problem *p, int scope, rnn_teams *best) {
    int count = 0;
    for (rnn_teams t = {scope, .units = 16}; t.units <= MOST_UNITS; t.units += 16) {
        if (!shape_blocks(p, &t)) continue;
        for (t.columns = 1; t.columns <= MOST_COLUMNS; t.columns *= 2)
            if (shape_slice(p, &t)) count = keep_if_fast(best, count, with_best_waves(p, t));
    }
    return count;
}
