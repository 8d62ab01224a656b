#include "ops/rnn/gpu_teams.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_WAVES = 16, MOST_COLUMNS = 32, MOST_ITEMS = 4, MOST_CHUNKS = 32, MOST_UNITS = 512 };
enum { REGISTER_BYTES = 256 << 10 };

static int threads_of(const rnn_teams *t) { return t->waves_m * t->waves_k * 32; }
static int bands_of(const rnn_teams *t) { return t->by_fma ? t->columns : (int)ceil_div(t->columns, 8); }
static int groups_of(const rnn_teams *t) { return t->units / t->waves_m / 8; }
static int items_of(const rnn_teams *t) {
    return (int)(t->direct ? ceil_div((i64)groups_of(t) * t->columns, 4)
                           : ceil_div(t->columns, threads_of(t) / t->units));
}
static int sums_of(const rnn_problem *p) { return rnn_is_forward(p) ? p->gates : 1; }
static int sends_of(const rnn_problem *p) { return rnn_is_forward(p) ? 1 : p->gates; }
static int chunk_bytes(const rnn_teams *t) { return t->tiles * 32 * threads_of(t); }
/* For each sequence: by a block, and by the team. */
static int sent_bytes(const rnn_problem *p, const rnn_teams *t) { return t->units * sends_of(p) * type_bytes(p->type); }
static int depth_bytes(const rnn_problem *p, const rnn_teams *t) { return t->blocks * sent_bytes(p, t); }

/* ---- What fits ---- */

/* Of a thread's registers, when all but the weights have theirs. Each quarter of a unit has its own waves and file. */
static int spare_registers(const rnn_problem *p, const rnn_teams *t) {
    int all = (int)min_of(512 / ceil_div(threads_of(t), 128) / 8 * 8, 255);
    int product = 4 * bands_of(t) * (t->tiles * t->chains + t->ahead) + (t->split ? 16 : 8);
    int inputs = rnn_is_forward(p) ? p->gates : p->saved_gates + 2;
    int cells = items_of(t) * (inputs * (t->scope == RNN_BLOCK ? 2 : 1) + (rnn_is_forward(p) ? 6 : 5));
    return all - (int)max_of(product, 12 * items_of(t) + 12) - cells - (t->wide ? 48 : 32);
}

/* Cuts the block's weights among its waves. False if a wave would have nothing, or a thread too much. */
static bool share_out(const rnn_problem *p, rnn_teams *t) {
    int tiles = sums_of(p) * t->units / 16, chunks = (int)ceil_div(depth_bytes(p, t), 64);
    t->tiles = (int)(t->direct ? ceil_div((i64)groups_of(t) * sums_of(p), 2) : ceil_div(tiles, t->waves_m));
    t->chunks = (int)ceil_div(chunks, t->waves_k);
    t->vector_bytes = chunks * t->columns * 64;
    bool even = t->direct ? t->waves_k == 1 && t->units % (8 * t->waves_m) == 0 && !t->by_fma
                          : (t->waves_m - 1) * t->tiles < tiles && threads_of(t) >= t->units;
    return even && (t->waves_k - 1) * t->chunks < chunks && items_of(t) <= MOST_ITEMS && t->chunks <= MOST_CHUNKS;
}

/* The matrix unit keeps busy if a wave has four sums that do not wait for each other. */
static int count_chains(const rnn_teams *t) {
    int sums = t->tiles * bands_of(t);
    return t->split ? 2 : t->by_fma || sums > 3 ? 1 : sums == 1 && t->chunks > 4 ? 4 : 2;
}

/* Completes a layout from its scope, units, columns, waves and `direct`. */
static bool fit(const rnn_problem *p, rnn_teams *t) {
    bool exact = !(p->base.flags & KILN_ALLOW_TF32);
    t->by_fma = p->type == KILN_F32 && t->columns <= (exact ? 4 : 2);
    t->split = p->type == KILN_F32 && exact && !t->by_fma;
    if (!share_out(p, t)) return false;
    t->chains = count_chains(t);
    t->ahead = (int)min_of(t->chunks, max_of((t->scope == RNN_GRID ? 12 : 4) / bands_of(t), 2));
    int spare = spare_registers(p, t);
    if (spare < 0) return false;
    t->held = (int)min_of(t->chunks, spare / (8 * t->tiles));

    int sums = t->direct ? 0 : t->waves_k * t->columns * (t->waves_m * t->tiles * 16 + 4) * 4;
    int outbox = t->scope == RNN_GRID ? (int)ceil_div(sent_bytes(p, t), 64) * t->columns * 64 : t->vector_bytes;
    t->shared_bytes = sums + 16 + 2 * outbox;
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

static double product_cycles(const rnn_teams *t) {
    double waves = t->waves_m * t->waves_k, crowd = ceil(waves / 4);
    double work = crowd * t->tiles * t->chunks * bands_of(t) * (t->split ? 44 : 8.6);
    double chain = t->by_fma ? 0 : 22.7 * t->chunks * (t->split ? 2.0 : 1.0 / t->chains);
    double vector = (t->scope == RNN_GRID ? 0.62 : 0.37) * waves * t->chunks * (double)t->slice;
    double spilled = 6 * waves * (t->chunks - t->held) * t->tiles;
    double sums = t->direct ? 0 : 69 + 3.4 * waves * t->tiles * bands_of(t);
    return work + chain + vector + spilled + sums + 38 * crowd;
}

/* A direct wave stores half sectors, which tells once a cell stores more than its h. */
static double cell_cycles(const rnn_problem *p, const rnn_teams *t) {
    int saves = p->pass == RNN_INFERENCE ? 0 : p->saved_gates + (p->gates > 1);
    double cells = (double)(t->slice * t->units);
    double each = ceil((t->direct ? threads_of(t) : fmin(threads_of(t), cells)) / 128) * items_of(t);
    double layout = t->direct ? 0.23 * saves * cells : 2.4 * each * t->waves_k * sums_of(p);
    return 143 + layout + 19.3 * each * (p->gates + 1) + 0.047 * cells * (p->gates + 1 + saves);
}

/* A block of a cluster gets only 9 bytes a cycle, and fewer if they come in half chunks. L2 gives far more. */
static double exchange_cycles(const rnn_problem *p, const rnn_teams *t) {
    double slice = (double)t->slice, bytes = sent_bytes(p, t);
    if (t->scope == RNN_CLUSTER) return 246 + (t->blocks - 1) * slice * (bytes / 9 + (bytes < 64 ? 7.8 : 0));
    return t->scope == RNN_GRID ? 1120 + 0.4 * t->blocks * slice + 190 * (double)ceil_div(t->chunks, t->ahead) : 0;
}

/* The start is spread over a usual number of turns. The true number would favour another kernel every few lengths. */
static double layer_seconds(const rnn_problem *p, const rnn_teams *t) {
    double usual_turns = p->steps <= 4 ? 3 : 64;
    double start = 12000 + 52.0 * t->tiles * t->chunks * t->waves_m * t->waves_k;
    double turn = product_cycles(t) + cell_cycles(p, t) + exchange_cycles(p, t);
    double cycles = (double)ceil_div(t->teams, t->teams_at_once) * (start + usual_turns * turn);
    return (LAUNCH_SECONDS + cycles / unit_cycles_per_second(p->base.device)) * (double)rnn_turns(p) / usual_turns;
}

/* ---- The search ---- */

/* Leaves `seconds` infinite if no waves fit. */
static rnn_teams with_best_waves(const rnn_problem *p, rnn_teams t) {
    rnn_teams best = {.seconds = INFINITY};
    for (t.waves_m = 1; t.waves_m <= MOST_WAVES; t.waves_m++) {
        for (int k = 0; t.waves_m * k <= MOST_WAVES; k++) {
            t.direct = !k, t.waves_k = k ? k : 1;
            if (fit(p, &t) && (t.seconds = layer_seconds(p, &t)) < best.seconds) best = t;
        }
    }
    return best;
}

static int keep_if_fast(rnn_teams *best, int count, rnn_teams t) {
    if (isinf(t.seconds) || (count == RNN_MOST_LAYOUTS && t.seconds >= best[count - 1].seconds)) return count;
    int at = count < RNN_MOST_LAYOUTS ? count++ : count - 1;
    for (; at && t.seconds < best[at - 1].seconds; at--) best[at] = best[at - 1];
    best[at] = t;
    return count;
}

static bool may_hold(const rnn_problem *p, int units) {
    i64 bytes = units * p->gates * p->hidden * type_bytes(p->type);
    return units <= MOST_UNITS && bytes < REGISTER_BYTES + p->base.device->gpu.shared_bytes;
}

int rnn_team_layouts(const rnn_problem *p, int scope, rnn_teams *best) {
    int count = 0;
    for (rnn_teams t = {scope, .units = 16, .wide = rnn_gpu_is_wide(p)}; may_hold(p, t.units); t.units += 16) {
        if (!shape_blocks(p, &t)) continue;
        for (t.columns = 1; t.columns <= MOST_COLUMNS; t.columns *= 2)
            if (shape_slice(p, &t)) count = keep_if_fast(best, count, with_best_waves(p, t));
    }
    return count;
}
