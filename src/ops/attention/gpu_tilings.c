/* The tilings of attention's kernels: which fit a problem, how they are launched, and how long they should take. */
#include "ops/attention/gpu.h"

#include <math.h>

enum { REGISTERS = 65536, MOST_SPLITS = 128, PANEL = 64, GATE_BYTES = 48, WORK_BYTES = 48, RESERVED_SHARED = 1024 };

/* Row waves, columns, stages, own stages and key waves. The last of each list fit anything in 64 KB. */
static const attention_tiling portable_tilings[] = {
    {8, 64, 2, 1, 1}, {4, 64, 2, 1, 1}, {4, 32, 2, 1, 1}, {4, 16, 2, 1, 1}, {2, 64, 3, 1, 2},
    {1, 64, 3, 1, 4}, {1, 64, 2, 1, 4}, {2, 32, 2, 1, 1}, {1, 32, 2, 1, 2}, {2, 16, 2, 1, 1},
    {2, 16, 1, 1, 1}, {1, 16, 1, 1, 1}, {2, 16, 1, 0, 1}, {1, 16, 1, 0, 1},
};

/* Hopper's have as many stages as fit. */
static const attention_tiling hopper_tilings[] = {
    {8, 128},  {8, 112}, {8, 96},  {8, 80},  {8, 64}, {8, 48}, {8, 32},
    {12, 128}, {12, 96}, {4, 128}, {4, 112}, {4, 80}, {4, 64},
};

/* ---- Sizes ---- */

static int threads_of(const attention_problem *p, attention_tiling t) {
    return (t.hopper ? t.row_waves + 4 : t.row_waves * t.key_waves * t.col_waves) * p->base.device->gpu.wave;
}

static i64 padded(attention_tiling t, i64 size) { return round_up(max_of(size, 1), 16 * t.col_waves); }

/* The columns of the results that a wave sums, if it has them all. */
static i64 summed_cols(const attention_problem *p, attention_tiling t) {
    if (t.pass == PASS_DBIAS) return 0;
    return (pass_has_head_sums(t.pass) ? padded(t, p->head_size) : 0) +
           (pass_has_value_sums(t.pass) || t.pass == PASS_O ? padded(t, p->value_size) : 0);
}

static i64 shared_bytes(const attention_problem *p, attention_tiling t) {
    i64 bytes = type_bytes(attention_tile_type(p)), rows = 16 * t.row_waves, panel = t.hopper ? PANEL : 1;
    i64 head = round_up(padded(t, p->head_size), panel), value = round_up(padded(t, p->value_size), panel);
    i64 own = rows * (head + (pass_has_head_sums(t.pass) + t.stages_o) * value) * bytes,
        stage = t.cols * (head + value) * bytes;
    if (pass_owns_keys(t.pass) && t.own_stages) stage += t.cols * (i64)sizeof(row_numbers);
    i64 tiles = t.own_stages * own + t.stages * stage +
                t.hopper * (max_of(t.stages, t.own_stages) * GATE_BYTES + t.own_stages * WORK_BYTES);
    i64 floats = t.pass == PASS_DBIAS ? rows * t.cols : (t.key_waves - 1) * rows * (value + 12 * t.col_waves);
    return max_of(tiles, floats * (i64)sizeof(float));
}

/* The registers that a score's mask or bias takes. */
static double read_registers(const attention_problem *p, attention_tiling t, int index) {
    u32 type = attention_tensor(p, index)->type;
    return !type ? 0 : type != KILN_F32 && attention_key_run(p, index) == 2 && !pass_owns_keys(t.pass) ? 0.5 : 1;
}

/* Roughly those of a thread: its sums, its scores, and the rest. */
static i64 registers_needed(const attention_problem *p, attention_tiling t) {
    double copies = t.pass == PASS_O ? 1 + 0.5 * t.hopper : t.pass == PASS_DBIAS ? 3 : 1 + pass_has_head_sums(t.pass);
    if (p->backward && p->softcap != 0) copies += 1;
    copies += read_registers(p, t, ATTN_BIAS) + read_registers(p, t, ATTN_MASK);
    if (t.hopper && t.pass == PASS_DK_DV) copies = fmax(copies, 2.25); /* for the row_numbers */
    double cols = (double)summed_cols(p, t) / t.col_waves + copies * t.cols / t.key_waves;
    i64 rest = t.hopper ? 30 : p->type == KILN_F32 || !p->base.device->gpu.matrix_unit ? 90 : 60;
    return (i64)(cols * 16 / p->base.device->gpu.wave) + rest + (p->drops ? 20 : 0);
}

int attention_tiling_blocks(const attention_problem *p, attention_tiling t) {
    if (t.hopper) return t.row_waves == 4 ? 2 : 1;
    i64 by_memory = (p->base.device->gpu.shared_bytes + RESERVED_SHARED) / (shared_bytes(p, t) + RESERVED_SHARED);
    i64 by_registers = REGISTERS / (threads_of(p, t) * round_up(registers_needed(p, t), 8));
    return (int)max_of(min_of(min_of(by_memory, by_registers), min_of(1024 / threads_of(p, t), 8)), 1);
}

static bool fits(const attention_problem *p, attention_tiling t) {
    int shared = p->base.device->gpu.shared_bytes, groups = t.row_waves / 4;
    if (t.hopper)
        return shared_bytes(p, t) <= (groups == 1 ? (shared - RESERVED_SHARED) / 2 : shared) &&
               registers_needed(p, t) <= (groups == 3   ? 160
                                          : groups == 2 ? 232
                                                        : 216);
    i64 registers = min_of(thread_registers(p->base.device), REGISTERS / threads_of(p, t));
    bool smallest = t.cols == 16 && t.row_waves == 1;
    return shared_bytes(p, t) <= shared && threads_of(p, t) <= 512 && (smallest || registers_needed(p, t) <= registers);
}

/* ---- Launches ---- */

static i64 pack_of(const attention_problem *p, attention_tiling t) {
    return t.pass == PASS_O && !t.hopper && p->group * p->rule.queries <= MAX_LENGTH ? p->group : 1;
}

static i64 own_rows(const attention_problem *p, attention_tiling t) {
    return pass_owns_keys(t.pass) ? p->rule.keys : p->rule.queries * pack_of(p, t);
}

static i64 owners_of(const attention_problem *p, attention_tiling t) {
    return pass_owns_keys(t.pass) ? p->kv_heads : p->heads / pack_of(p, t);
}

launch_shape attention_tiling_launch(const attention_problem *p, attention_tiling t, int splits,
                                     work_order *numbering) {
    i64 tiles = ceil_div(own_rows(p, t), 16 * t.row_waves), batch = p->batch, owners = owners_of(p, t), parts = splits;
    if (t.pass == PASS_DBIAS) {
        const i64 *shape = attention_tensor(p, ATTN_DBIAS)->shape;
        batch = shape[0], owners = shape[1];
        tiles = ceil_div(shape[2], 16 * t.row_waves), parts = ceil_div(shape[3], t.cols);
    }
    i64 resident = (i64)p->base.device->units * attention_tiling_blocks(p, t);
    bool paired = t.hopper && !p->rule.after && batch * owners * tiles > resident;
    i64 units = batch * owners * ceil_div(tiles, 1 + paired) * parts;
    *numbering = (work_order){.splits = divisor_of(parts),
                              .tiles = divisor_of(ceil_div(tiles, 1 + paired)),
                              .owners = divisor_of(owners),
                              .pack = divisor_of(pack_of(p, t)),
                              .units = units,
                              .own_tiles = (i32)tiles,
                              .paired = paired};
    bool stays = t.hopper && units <= INT32_MAX;
    return (launch_shape){stays ? min_of(units, resident) : units, threads_of(p, t), (int)shared_bytes(p, t)};
}

void attention_tiling_describe(const tiling_choice *choice, text *out) {
    attention_tiling t = choice->tiling;
    text_printf(out, "%dx%dx%d%s", 16 * t.row_waves, t.cols, t.stages, t.own_stages ? "" : "/unstaged");
    if (choice->splits > 1) text_printf(out, " splits=%d", choice->splits);
}

/* ---- Cost ---- */

/* The tiles of other rows that a tile of own rows meets, on average, when the sequences are full. */
static double mean_steps(const attention_problem *p, attention_tiling t, i64 tiles) {
    sequence s = sequence_of(p->rule, NULL, NULL);
    bool keys = pass_owns_keys(t.pass);
    i64 samples = min_of(tiles, 16), rows = 16 * t.row_waves, steps = 0;
    for (i64 i = 0; i < samples; i++) {
        i64 first = (2 * i + 1) * tiles / (2 * samples) * rows;
        i32 low = (i32)(first / pack_of(p, t)),
            high = (i32)((min_of(first + rows, own_rows(p, t)) - 1) / pack_of(p, t));
        i64 seen = keys ? end_query(s, high) - first_query(s, low) : end_key(s, high) - first_key(s, low);
        steps += ceil_div(max_of(seen, 0), t.cols);
    }
    return (double)(steps * (keys ? p->group : 1)) / (double)max_of(samples, 1);
}

static bool has_mask_or_bias(const attention_problem *p) {
    return attention_tensor(p, ATTN_BIAS)->type || attention_tensor(p, ATTN_MASK)->type;
}

/* The columns that are summed over to make a score and its gradient. */
static double depth_of(const attention_problem *p, attention_tiling t) {
    return (double)(padded(t, p->head_size) + (pass_has_head_sums(t.pass) ? padded(t, p->value_size) : 0));
}

static double stage_bytes(const attention_problem *p, attention_tiling t) {
    return (double)(t.cols * (p->head_size + p->value_size) * type_bytes(attention_tile_type(p)));
}

/* The cycles of a tile of own rows, while `together` blocks share the unit. A step waits for the matrix unit, for one
 * squad's products and arithmetic in turn, or for the cache. The constants are fitted to timings on an H200. */
static double hopper_cycles(const attention_problem *p, attention_tiling t, double together, double steps) {
    double squads = together * t.row_waves / 4, depth = depth_of(p, t), summed = (double)summed_cols(p, t);
    double products = (fmax(t.cols, 32 + t.cols / 2.0) * depth + t.cols * summed) / 32;
    double each_col = (pass_owns_keys(t.pass) ? 14.5 : 9) * (squads > 2 ? 1.5 : 1);
    each_col += (attention_is_plain(p) ? 0 : 15) + (has_mask_or_bias(p) ? 15 : 0) + (p->drops ? 30 : 0);
    double limits[] = {1.21 * products * squads, products + 335 + each_col * t.cols, together * stage_bytes(p, t) / 46};
    double step = pow(pow(limits[0], 6) + pow(limits[1], 6) + pow(limits[2], 6), 1 / 6.0);
    return steps * step + 1100 + 14 * (summed + (t.pass == PASS_DQ ? depth : 0)) + (t.own_stages == 1 ? 270 : 0);
}

/* Likewise. Few waves cannot hide each other's latencies, and few stages cannot hide the memory's. */
static double portable_cycles(const attention_problem *p, attention_tiling t, double together, double steps) {
    const kiln_device *device = p->base.device;
    double rows = 16 * t.row_waves, scores = rows * t.cols;
    double products = scores * (depth_of(p, t) * t.col_waves + (double)summed_cols(p, t));
    double softmax = scores * t.col_waves * (attention_is_plain(p) && !p->drops ? 0.06 : 0.15);
    double rate = device->gpu.matrix_flops / 2 / device->units / unit_cycles_per_second(device);
    if (p->type == KILN_F32 && device->gpu.matrix_unit) rate /= 8;
    int run = attention_input_run(p), run_bytes = run * type_bytes(p->type);
    bool through_registers = type_is_fp8(p->type) || run_bytes < 4;
    double fetch = stage_bytes(p, t) / 96 * (through_registers ? 6 + 16.0 / run : 16.0 / run_bytes);
    double busy = together * (products / rate + softmax + fetch + rows) * (t.own_stages ? 1 : 3);
    double waves = together * threads_of(p, t) / device->gpu.wave, alone = together < 2 ? 1.15 : 1;
    double ends = 3000 + together * rows * (depth_of(p, t) + (double)summed_cols(p, t)) / 12;
    return steps * fmax(busy * alone * (1 + 3 / waves), 1200.0 / fmax(t.stages - 1, 0.6)) + ends;
}

static double seconds_of(const attention_problem *p, attention_tiling t, int splits) {
    const kiln_device *device = p->base.device;
    work_order numbering;
    attention_tiling_launch(p, t, splits, &numbering);
    double steps = mean_steps(p, t, numbering.own_tiles), each = ceil((double)numbering.units / device->units);
    double together = fmax(fmin(each, attention_tiling_blocks(p, t)), 1);
    double rounds = (t.hopper ? ceil(each / together) : each / together) * (numbering.paired ? 2 : 1);
    if (splits > 1) steps = ceil(steps / splits);
    double cycles = rounds * (t.hopper ? hopper_cycles : portable_cycles)(p, t, together, steps);
    double compute = cycles / unit_cycles_per_second(device);

    double row_bytes = (double)((p->head_size + p->value_size) * type_bytes(p->type));
    double bytes = (double)(p->batch * p->kv_heads) * fmin(p->rule.keys, p->rule.queries + p->rule.before) * row_bytes;
    bytes += (double)(p->batch * p->heads * p->rule.queries) * row_bytes;
    bytes += (double)(p->batch * owners_of(p, t) * own_rows(p, t) * summed_cols(p, t)) * 8 * (splits - 1);
    double memory = bytes / device->gpu.memory_rate, launches = 1 + (splits > 1) + t.hopper;
    return launches * LAUNCH_SECONDS + fmax(compute, memory) + 0.2 * fmin(compute, memory);
}

/* ---- Choosing ---- */

bool attention_maps(const kiln_tensor *t) {
    for (u32 axis = 0; axis < t->rank; axis++)
        if (t->shape[axis] != 1 && (t->stride[axis] <= 0 || t->stride[axis] >> 39)) return false;
    return true;
}

static bool hopper_takes(const attention_problem *p) {
    if (p->base.device->gpu.capability != 90 || type_bytes(p->type) != 2 || p->page_size % PAGE_BOX ||
        attention_input_run(p) < 8 || max_of(p->head_size, p->value_size) > 256)
        return false;
    const int inputs[] = {ATTN_Q, ATTN_K, ATTN_V, ATTN_DO, p->backward || p->rotary_pairs ? ATTN_O : ATTN_Q};
    for (int i = 0; i < COUNT(inputs); i++) {
        const kiln_tensor *t = attention_tensor(p, inputs[i]);
        if (t->type && (!tensor_elements(t) || !attention_maps(t))) return false;
    }
    return true;
}

/* Fills in the rest of a listed tiling. False if it does not fit. */
static bool complete(const attention_problem *p, attention_tiling *t) {
    t->col_waves = 1;
    if (!t->hopper) {
        i64 most_cols = thread_registers(p->base.device) < 255 ? 128 : 256;
        while (summed_cols(p, *t) > most_cols * t->col_waves) t->col_waves *= 2;
        if (t->pass == PASS_DBIAS) t->stages = 1;
        return (t->key_waves == 1 || t->pass == PASS_O) && fits(p, *t);
    }
    if (t->row_waves > 8 && t->pass != PASS_O) return false;
    t->key_waves = 1, t->take_turns = t->row_waves > 4;
    t->stages_o = t->pass == PASS_DQ && p->value_size <= 128 && attention_tensor(p, ATTN_O)->type == p->type;
    static const u8 stages[][2] = {{4, 2}, {3, 2}, {2, 2}, {3, 1}, {2, 1}};
    for (int i = 0; i < COUNT(stages); i++) {
        t->stages = stages[i][0], t->own_stages = stages[i][1];
        if (fits(p, *t)) return true;
    }
    return false;
}

/* Keeps the list in order of time. */
static void consider(tiling_choice *best, int most, int *count, tiling_choice choice) {
    int at = *count < most ? (*count)++ : most;
    for (; at && best[at - 1].seconds > choice.seconds; at--)
        if (at < most) best[at] = best[at - 1];
    if (at < most) best[at] = choice;
}

/* The count of splits that is fastest, or 1. */
static tiling_choice split_best(const attention_problem *p, attention_tiling t) {
    tiling_choice best = {t, 1, 1.5 * seconds_of(p, t, 1)};
    work_order numbering;
    i64 blocks = max_of(attention_tiling_launch(p, t, 1, &numbering).blocks, 1), units = p->base.device->units;
    i64 others = pass_owns_keys(t.pass) ? p->rule.queries : p->rule.keys;
    i64 most = min_of(min_of(MOST_SPLITS, others / t.cols), 8 * units / blocks);
    for (int splits = 2; splits <= most; splits++) {
        double seconds = seconds_of(p, t, splits);
        if (seconds < best.seconds) best = (tiling_choice){t, splits, seconds};
    }
    return best;
}

int attention_tilings(const attention_problem *p, attention_pass pass, bool hopper, bool split, tiling_choice *best,
                      int most) {
    if (hopper && !hopper_takes(p)) return 0;
    int count = 0;
    for (int i = 0; i < (hopper ? COUNT(hopper_tilings) : COUNT(portable_tilings)); i++) {
        attention_tiling t = hopper ? hopper_tilings[i] : portable_tilings[i];
        t.pass = (u8)pass, t.hopper = hopper;
        bool last_resort = !hopper && t.stages == 1;
        if (count && last_resort) break;
        if (!complete(p, &t)) continue;
        tiling_choice choice = split ? split_best(p, t) : (tiling_choice){t, 1, seconds_of(p, t, 1)};
        if (!split || choice.splits > 1) consider(best, most, &count, choice);
    }
    return count;
}
