/* The tilings of attention's kernels, and which of them a problem is offered. */
#include "ops/attention/gpu_sizes.h"

enum { MOST_SPLITS = 128, ANY_CLUSTER = 8 /* up to which every size is allowed */ };

/* Row waves, columns, stages, own stages and key waves. A layer uses the first few that fit: see menu_size. The last
 * ones fit anything in 64 KB. */
static const attention_tiling portable_tilings[] = {
    {1, 64, 3, 1, 4}, {4, 64, 2, 1, 1}, {2, 64, 3, 1, 2}, {8, 64, 2, 1, 1}, {1, 64, 2, 1, 4},
    {2, 32, 2, 1, 1}, {4, 32, 2, 1, 1}, {1, 32, 2, 1, 2}, {4, 16, 2, 1, 1}, {2, 16, 2, 1, 1},
    {2, 16, 1, 1, 1}, {1, 16, 1, 1, 1}, {2, 16, 1, 0, 1}, {1, 16, 1, 0, 1},
};

/* Hopper's have as many stages as fit. */
static const attention_tiling hopper_tilings[] = {{8, 128}, {12, 128}, {4, 64}, {8, 112}, {8, 64}, {8, 48}, {8, 32}};

bool attention_maps(const kiln_tensor *t) {
    for (u32 axis = 0; axis < t->rank; axis++)
        if (t->shape[axis] != 1 && (t->stride[axis] <= 0 || t->stride[axis] >> 39)) return false;
    return true;
}

static bool multiplies_fp8(const attention_problem *p) {
    if (p->type != KILN_F8_E4M3 && p->type != KILN_F8_E5M2) return false;
    if (p->backward || p->page_size || p->softcap != 0 || attention_has(p, ATTN_BIAS)) return false;
    return last_axis_run(&p->base, attention_tensor(p, ATTN_Q), 16) == 16 &&
           last_axis_run(&p->base, attention_tensor(p, ATTN_K), 16) == 16;
}

/* Weights are rounded to FP8 only if the output is too, and only among enough queries for the errors to even out. */
static u8 fp8_products(const attention_problem *p) {
    if (!multiplies_fp8(p)) return FP8_NONE;
    bool coarse = type_is_fp8(attention_tensor(p, ATTN_O)->type) && p->rule.queries >= 64;
    return coarse && p->value_size <= 128 && !has_mask_or_bias(p) && !p->drops ? FP8_BOTH : FP8_SCORES;
}

/* The fused pass has registers only for narrow heads and the plainest arithmetic. */
static bool fuses(const attention_problem *p) {
    return max_of(p->head_size, p->value_size) <= 64 && attention_is_plain(p) && !has_mask_or_bias(p) && !p->drops;
}

static bool hopper_takes(const attention_problem *p) {
    if (p->base.device->gpu.capability != 90 || (type_bytes(p->type) != 2 && !multiplies_fp8(p)) ||
        p->page_size % PAGE_BOX || attention_input_run(p) < 8 || max_of(p->head_size, p->value_size) > 256)
        return false;
    const int inputs[] = {ATTN_Q, ATTN_K, ATTN_V, ATTN_DO, p->backward || p->rotary_pairs ? ATTN_O : ATTN_Q};
    for (int i = 0; i < COUNT(inputs); i++) {
        const kiln_tensor *t = attention_tensor(p, inputs[i]);
        if (t->type && (!tensor_elements(t) || !attention_maps(t))) return false;
    }
    return true;
}

/* Both fill in the rest of a listed tiling. False if it does not suit the pass, or does not fit. */
static bool complete_portable(const attention_problem *p, attention_tiling *t) {
    i64 most_cols = thread_registers(p->base.device) < 255 ? 128 : 256;
    while (summed_cols(p, *t) > most_cols * t->col_waves) t->col_waves *= 2;
    if (t->pass == PASS_DBIAS) t->stages = 1;
    return (t->key_waves == 1 || t->pass == PASS_O) && attention_tiling_fits(p, *t);
}

static bool suits_hopper(const attention_problem *p, attention_tiling t) {
    if (t.pass == PASS_FUSED) return fuses(p) && t.row_waves == 8 && t.cols == 64;
    if (t.fp8 == FP8_BOTH) return t.row_waves == 8 && t.cols == 128;
    return t.pass == PASS_O || t.row_waves <= 8;
}

static bool complete_hopper(const attention_problem *p, attention_tiling *t) {
    t->fp8 = fp8_products(p), t->key_waves = 1, t->take_turns = t->row_waves > 4;
    if (!suits_hopper(p, *t)) return false;
    t->stages_o = t->pass == PASS_DQ && p->value_size <= 128 && attention_tensor(p, ATTN_O)->type == p->type;
    static const u8 stages[][2] = {{4, 2}, {3, 2}, {2, 2}, {3, 1}, {2, 1}};
    for (int i = t->pass == PASS_FUSED /* which has a use for the rest */; i < COUNT(stages); i++) {
        t->stages = stages[i][0], t->own_stages = stages[i][1];
        if (attention_tiling_fits(p, *t)) return true;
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

/* The count of splits that is fastest, or 1. Those are tried that give every unit a whole number of blocks. */
static tiling_choice split_best(const attention_problem *p, attention_tiling t, bool clustered, double steps) {
    const kiln_device *device = p->base.device;
    tiling_choice best = {t, 1};
    best.seconds = 1.5 * attention_seconds(p, &best, steps);
    if (clustered && !attention_inbox_at(p, t)) return best;
    /* A query's sums of dq must stay with one split, so every tile of keys has to meet the same queries. */
    if (t.pass == PASS_FUSED && (p->rule.before != NO_LIMIT || p->rule.after != NO_LIMIT)) return best;
    work_order numbering;
    i64 blocks = max_of(attention_tiling_launch(p, &best, &numbering).blocks, 1);
    i64 others = pass_owns_keys(t.pass) ? p->rule.queries : p->rule.keys;
    i64 most = min_of(clustered ? min_of(device->gpu.cluster, MOST_CLUSTER) : MOST_SPLITS, others / t.cols);
    for (i64 each = 1, last = 1; each <= 8 && last < most; each++) {
        i64 splits = min_of(each * device->units / blocks, most);
        /* A cluster keeps to one group of units, and those differ in size, so larger ones than pairs fill no GPU. */
        if (clustered && splits > 2) splits = max_of(min_of(splits, device->units * 4 / 5 / blocks), 2);
        if (clustered && splits < MOST_CLUSTER) splits = min_of(splits, ANY_CLUSTER);
        if (splits <= last) continue;
        tiling_choice choice = {t, (int)(last = splits), clustered};
        if (attention_tiling_launch(p, &choice, &numbering).shared_bytes > device->gpu.shared_bytes) break;
        choice.seconds = attention_seconds(p, &choice, steps);
        if (choice.seconds < best.seconds) best = choice;
    }
    return best;
}

/* How many tilings of a pass and tier one layer may use, whatever its lengths. With the small kernels before and after
 * them, they come to 8 for the forward pass and 8 for the backward one. Some count twice: see attention_key_run. */
static int menu_size(const attention_problem *p, attention_pass pass, bool hopper) {
    bool twice = has_mask_or_bias(p), wide = hopper && p->head_size + p->value_size > 256;
    if (pass == PASS_O && hopper) return twice ? 2 : 4 - p->rule.generating;
    if (pass == PASS_O) return hopper_takes(p) ? 3 - twice : twice ? 4 : 6;
    if (pass == PASS_DV || pass == PASS_DBIAS || (pass == PASS_DQ && wide && twice)) return 1;
    return twice || wide || (hopper && fuses(p)) ? 2 : 3;
}

int attention_tilings(const attention_problem *p, attention_pass pass, bool hopper, split_kind split,
                      tiling_choice *best, int most) {
    if (hopper && !hopper_takes(p)) return 0;
    int count = 0, left = menu_size(p, pass, hopper);
    bool found = false;
    for (int i = 0; left && i < (hopper ? COUNT(hopper_tilings) : COUNT(portable_tilings)); i++) {
        attention_tiling t = hopper ? hopper_tilings[i] : portable_tilings[i];
        t.pass = (u8)pass, t.hopper = hopper, t.col_waves = 1;
        bool last_resort = !hopper && t.stages == 1;
        if (found && last_resort) break;
        if (!(hopper ? complete_hopper : complete_portable)(p, &t)) continue;
        found = true, left--;
        double steps = attention_mean_steps(p, t);
        tiling_choice choice = {t, 1};
        if (split) choice = split_best(p, t, split == SPLIT_IN_CLUSTER, steps);
        else choice.seconds = attention_seconds(p, &choice, steps);
        if (!split || choice.splits > 1) consider(best, most, &count, choice);
    }
    return count;
}
