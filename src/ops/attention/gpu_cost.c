/* How long a tiling of attention's kernels should take. The constants are fitted to timings on an H200. */
#include "ops/attention/gpu_sizes.h"

#include <math.h>

double attention_mean_steps(const attention_problem *p, attention_tiling t) {
    i64 tiles = ceil_div(own_rows(p, t), 16 * t.row_waves);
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

/* The columns that are summed over to make a score and its gradient. */
static double depth_of(const attention_problem *p, attention_tiling t) {
    return (double)(padded(t, p->head_size) + (pass_has_head_sums(t.pass) ? padded(t, p->value_size) : 0));
}

static double stage_bytes(const attention_problem *p, attention_tiling t) {
    return (double)(t.cols * (p->head_size + p->value_size) * type_bytes(attention_tile_type(p)));
}

/* The cycles of a tile of own rows, while `together` blocks share the unit. A step waits for the matrix unit, for one
 * squad's products and arithmetic in turn, or for the cache. */
static double hopper_cycles(const attention_problem *p, attention_tiling t, double together, double steps) {
    double squads = together * t.row_waves / 4, depth = depth_of(p, t), summed = (double)summed_cols(p, t);
    double products = (fmax(t.cols, 32 + t.cols / 2.0) * depth + t.cols * summed) / 32;
    if (t.pass == PASS_FUSED) products *= 2.15; /* it waits for shared memory */
    if (t.fp8) products *= t.fp8 == FP8_BOTH ? 0.5 : 0.9;
    double each_col = (pass_owns_keys(t.pass) ? 14.5 : t.fp8 == FP8_BOTH ? 7 : 9) * (squads > 2 ? 1.5 : 1);
    each_col += (t.fp8 || attention_is_plain(p) ? 0 : 15) + (has_mask_or_bias(p) ? 15 : 0) + (p->drops ? 30 : 0);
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

static double compute_seconds(const attention_problem *p, const tiling_choice *choice, const work_order *numbering,
                              double steps) {
    const kiln_device *device = p->base.device;
    attention_tiling t = choice->tiling;
    double each = ceil((double)numbering->units / device->units);
    double together = fmax(fmin(each, attention_tiling_blocks(p, t)), 1);
    double own_tiles = t.pass == PASS_FUSED ? numbering->own_tiles : 1 + numbering->paired;
    double rounds = (t.hopper ? ceil(each / together) : each / together) * own_tiles;
    if (choice->splits > 1) steps = ceil(steps / choice->splits);
    return rounds * (t.hopper ? hopper_cycles : portable_cycles)(p, t, together, steps) /
           unit_cycles_per_second(device);
}

static double row_bytes(const attention_problem *p) {
    return (double)((p->head_size + p->value_size) * type_bytes(p->type));
}
static double query_bytes(const attention_problem *p) {
    return (double)(p->batch * p->heads * p->rule.queries) * row_bytes(p);
}

static double key_bytes(const attention_problem *p) {
    return (double)(p->batch * p->kv_heads) * fmin(p->rule.keys, p->rule.queries + p->rule.before) * row_bytes(p);
}

/* Of the launches that prepare for a tiled one, and of joining its splits. */
static double extra_seconds(const attention_problem *p, const tiling_choice *choice, const work_order *numbering) {
    const kiln_device *device = p->base.device;
    attention_tiling t = choice->tiling;
    double bytes = t.pass == PASS_FUSED ? query_bytes(p) : t.fp8 ? key_bytes(p) : 0, launches = bytes > 0;
    if (choice->splits > 1) {
        launches += choice->clustered ? 0.2 + 0.025 * fmin((double)own_rows(p, t), 16 * t.row_waves) : 0.75;
        if (!t.hopper && numbering->units > device->units) launches += 0.3; /* no room for the next to start early */
        double sums = (double)(p->batch * owners_of(p, t) * own_rows(p, t) * summed_cols(p, t));
        bytes += choice->clustered ? 0 : 2 * sizeof(float) * sums * choice->splits;
    }
    return launches * LAUNCH_SECONDS + bytes / device->gpu.memory_rate;
}

double attention_seconds(const attention_problem *p, const tiling_choice *choice, double steps) {
    attention_tiling t = choice->tiling;
    work_order numbering;
    attention_tiling_launch(p, choice, &numbering);
    double compute = compute_seconds(p, choice, &numbering, steps);
    double memory = (query_bytes(p) + key_bytes(p)) / p->base.device->gpu.memory_rate;
    double overlapped = fmax(compute, memory) + (t.key_waves > 1 ? 0.08 : 0.2) * fmin(compute, memory);
    return (1 + t.hopper) * LAUNCH_SECONDS + overlapped + extra_seconds(p, choice, &numbering);
}
