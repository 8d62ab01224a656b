/* The host side of attention on a GPU. A plan is a list of launches that all take the same attention_args. */
#pragma once

#include "blocks/gpu/gpu.h"
#include "ops/attention/attention.h"
#include "ops/attention/gpu_args.h"

/* What a tiled kernel computes: see gpu_backward.cuh. */
typedef enum { PASS_O, PASS_DQ, PASS_DK_DV, PASS_FUSED, PASS_DK, PASS_DV, PASS_DBIAS } attention_pass;

static inline bool pass_owns_keys(int pass) { return pass >= PASS_DK_DV && pass <= PASS_DV; }
static inline bool pass_has_head_sums(int pass) { return pass != PASS_O && pass != PASS_DV; }
static inline bool pass_has_value_sums(int pass) { return pass_owns_keys(pass) && pass != PASS_DK; }

typedef struct {
    u8 row_waves;          /* each has 16 own rows */
    u8 cols;               /* other rows in a tile */
    u8 stages, own_stages; /* tiles of each kind in shared memory; the own may have none */
    u8 key_waves, col_waves;
    u8 pass;
    bool hopper, take_turns;
    bool stages_o; /* o comes with the own tiles, for delta */
    u8 fp8;        /* FP8_NONE and so on */
} attention_tiling;

/* ---- Choosing (gpu_tilings.c and gpu_sizes.c) ---- */

typedef struct {
    attention_tiling tiling;
    int splits;     /* of the other rows among blocks */
    bool clustered; /* those blocks are a cluster, and join their sums themselves */
    double seconds;
} tiling_choice;

typedef struct {
    tiling_choice choices[3];
    int passes;
    bool kept; /* the row_numbers are in the workspace */
} backward_config;

typedef enum { UNSPLIT, SPLIT_IN_WORKSPACE, SPLIT_IN_CLUSTER } split_kind;

/* Writes the best `most` tilings of a pass on one tier, fastest first, and gives their count. The portable tier always
 * has one, unless they have to be split. */
int attention_tilings(const attention_problem *p, attention_pass pass, bool hopper, split_kind split,
                      tiling_choice *best, int most);
/* The bytes of a tile of the other rows of the value size. */
i64 attention_value_tile_bytes(const attention_problem *p, attention_tiling t);
/* Of the mask or the bias: 0 unless its keys are neighbours, and 2 if they are read in pairs. */
int attention_key_run(const attention_problem *p, attention_tiling t, int index);
/* Whether Hopper's copy engine can follow a tensor's strides. */
bool attention_maps(const kiln_tensor *t);
/* "128x64x2" or "128x64x2 splits=4" or "16x64x3 cluster=8": own rows, other rows and stages. */
void attention_tiling_describe(const tiling_choice *choice, text *out);
launch_shape attention_tiling_launch(const attention_problem *p, const tiling_choice *choice, work_order *numbering);
/* Where in shared memory a block of a cluster receives from the others; 0 if the tiling never runs in clusters. */
i64 attention_inbox_at(const attention_problem *p, attention_tiling t);
int attention_worker_registers(attention_tiling t);                          /* of each of Hopper's working threads */
int attention_tiling_blocks(const attention_problem *p, attention_tiling t); /* on a unit at once */

/* ---- Building and running (gpu.c) ---- */

enum {
    MOST_STEPS = 9,
    PAGE_BOX = 16 /* rows that Hopper copies from a page at once */
};

typedef struct {
    const kernel *kernel;
    launch_shape shape;
    work_order schedule;
    attention_tiling tiling; /* zeros unless it is a tiled kernel */
    bool reads_rotated_q;    /* which is in o */
    bool only_for_amax;
} attention_step;

typedef struct {
    attention_args args;
    attention_step steps[MOST_STEPS];
    int step_count;
    size_t tops_at, sums_at, gradient_parts_at, values_at, waiting_dq_at; /* in the workspace */
} attention_state;

/* Among a problem's flags, beside the public ones: KILN_UNALIGNED holds only for the outputs. */
#define INPUTS_ALIGNED ((u64)1 << 63)

/* The most columns that may move at once in the operands of this list, which ends with -1. */
int attention_run(const attention_problem *p, const int *operands);
int attention_input_run(const attention_problem *p);
/* No softcap and no bias, and a gain that is known to be positive. */
bool attention_is_plain(const attention_problem *p);
/* The type in which tiles are multiplied. */
static inline u32 attention_tile_type(const attention_problem *p) { return type_is_fp8(p->type) ? KILN_BF16 : p->type; }

/* Fills in the arguments, and adds the step that every plan starts with. */
kiln_status attention_begin(kiln_plan *plan);
/* Both take a prefix with the kernel's own constants, and free it. */
kiln_status attention_add_step(kiln_plan *plan, const char *path, const char *entry, kernel_prefix *prefix,
                               attention_step step);
kiln_status attention_add_tiled(kiln_plan *plan, const tiling_choice *choice);
kiln_status attention_launch(const kiln_plan *plan, const call *c);

/* ---- Joining parts (gpu_merge.c) ---- */

/* Fills in the counts of `parts` from a shape of (parts, batch, heads, queries, columns), and adds the constants of
 * gpu_merge.cuh. */
launch_shape merge_prepare(const kiln_device *device, const i64 shape[5], u32 type, int run, parts_args *parts,
                           kernel_prefix *prefix);
/* The most elements, up to `most`, that may move at once along the tensor's last axis. */
int last_axis_run(const problem *p, const kiln_tensor *t, int most);
