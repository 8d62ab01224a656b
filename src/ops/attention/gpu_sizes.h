/* What gpu_sizes.c, gpu_cost.c and gpu_tilings.c share: the shape of a tiling's work. */
#pragma once

#include "ops/attention/gpu.h"

static inline int threads_of(const attention_problem *p, attention_tiling t) {
    return (t.hopper ? t.row_waves + 4 + 4 * (t.pass == PASS_FUSED) : t.row_waves * t.key_waves * t.col_waves) *
           p->base.device->gpu.wave;
}

static inline i64 padded(attention_tiling t, i64 size) { return round_up(max_of(size, 1), 16 * t.col_waves); }

/* The columns of the results that a wave sums, if it has them all. */
static inline i64 summed_cols(const attention_problem *p, attention_tiling t) {
    if (t.pass == PASS_DBIAS) return 0;
    return (pass_has_head_sums(t.pass) ? padded(t, p->head_size) : 0) +
           (pass_has_value_sums(t.pass) || t.pass == PASS_O ? padded(t, p->value_size) : 0);
}

static inline i64 pack_of(const attention_problem *p, attention_tiling t) {
    return t.pass == PASS_O && !t.hopper && p->group * p->rule.queries <= MAX_LENGTH ? p->group : 1;
}

static inline i64 own_rows(const attention_problem *p, attention_tiling t) {
    return pass_owns_keys(t.pass) ? p->rule.keys : p->rule.queries * pack_of(p, t);
}

static inline i64 owners_of(const attention_problem *p, attention_tiling t) {
    return pass_owns_keys(t.pass) ? p->kv_heads : p->heads / pack_of(p, t);
}

static inline bool has_mask_or_bias(const attention_problem *p) {
    return attention_has(p, ATTN_BIAS) || attention_has(p, ATTN_MASK);
}

/* Whether a block has the shared memory and the registers for it. */
bool attention_tiling_fits(const attention_problem *p, attention_tiling t);
/* The tiles of other rows that a tile of own rows meets, on average, when the sequences are full. */
double attention_mean_steps(const attention_problem *p, attention_tiling t);
/* `steps` is from attention_mean_steps. */
double attention_seconds(const attention_problem *p, const tiling_choice *choice, double steps);
