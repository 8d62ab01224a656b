/* One layer's recurrence on a CPU: where its states and packed matrices lie, and how threads share the units. */
#pragma once

#include "blocks/cpu/product.h"
#include "ops/rnn/cpu.h"

enum { GROUP_COLUMNS = 512, SUMS_PITCH = GROUP_COLUMNS + RNN_CPU_LINE, MOST_TERMS = 512 };

typedef struct {
    const rnn_problem *p;
    const rnn_cpu_layout *layout;
    const rnn_layer *l;
    const rnn_input *input; /* NULL unless the job is fused */
    bool forward;
    i64 panel; /* the columns of packed weights that lie side by side */
    float *directions, *states;
    relay_leg *legs;
} context;

static inline float *direction_of(const context *c, i64 d) { return c->directions + d * c->layout->direction_floats; }
static inline float *state_of(const context *c, i64 d, i64 b) {
    return c->states + (d * c->p->batch + b) * c->layout->state_floats;
}
static inline i64 length_of(const context *c, i64 b) {
    return c->l->time.lengths ? c->l->time.lengths[b] : c->p->steps;
}

/* ---- Groups of units ---- */

/* Its columns are the units of gate 0, those of gate 1, and so on. They are packed as panels of (depth, panel), or for
 * a dot unit as strips of (words, DOT_SIDE). */
typedef struct {
    i64 first, units; /* whole cache lines, so the last group may reach past the stage's units */
} group;

/* In cache lines of units. Groups are made of blocks, of which the last may be cut short. */
typedef struct {
    i64 first, count, block;
    i64 groups, blocks, longer; /* each group has so many blocks, and the first so many have one more */
} share;

static inline share share_of(const context *c, int stage, i64 index) {
    rnn_cpu_stage s = c->layout->stage[stage];
    i64 lines = ceil_div(s.units, RNN_CPU_LINE), shares = c->layout->split.shares, parts = c->layout->parts;
    i64 first = lines * index / shares, count = lines * (index + 1) / shares - first;
    i64 block = parts > 1 ? RNN_CPU_PART_LINES : 1, blocks = ceil_div(count, block);
    i64 groups = max_of(ceil_div(blocks, GROUP_COLUMNS / RNN_CPU_LINE / s.gates / block), min_of(parts, blocks));
    return groups ? (share){first, count, block, groups, blocks / groups, blocks % groups} : (share){0};
}

static inline group group_of(share s, i64 index) {
    i64 first = (index * s.blocks + min_of(index, s.longer)) * s.block;
    i64 lines = min_of((s.blocks + (index < s.longer)) * s.block, s.count - first);
    return (group){(s.first + first) * RNN_CPU_LINE, lines * RNN_CPU_LINE};
}

static inline const void *weights_of(const context *c, int stage, i64 d) {
    if (stage == RNN_CPU_INPUT) return c->input->weights[d];
    return stage == RNN_CPU_RECURRENT ? c->l->weights[d].recurrent : c->l->weights[d].projection;
}

/* The first of a gate's rows in the weights. */
static inline i64 gate_row(const context *c, int stage, i64 gate) {
    return c->layout->stage[stage].gates > 1 ? c->l->gate_at[gate] : 0;
}

static inline float *packed_of(const context *c, int stage, i64 d, group g) {
    rnn_cpu_stage s = c->layout->stage[stage];
    return direction_of(c, d) + c->layout->packed_at[stage] + g.first * s.gates * rnn_packed_depth(c->layout, stage);
}

/* ---- Around the steps. All threads call these. ---- */

/* Packs the matrices and takes in the states. */
void FN(rnn_cpu_start)(const context *c);
void FN(rnn_cpu_give_states)(const context *c);
