/* The one parameter of all attention's kernels. */
#pragma once

#include "blocks/gpu/tensor_map_args.h"
#include "ops/attention/gpu_merge_args.h"
#include "ops/attention/operands_inline.h"
#include "ops/attention/sequence_inline.h"

enum { PART_RUN = 4 }; /* columns of a split's results that move at once */

enum { MOST_CLUSTER = 16 }; /* splits that join their sums themselves */

/* Which products Hopper's forward pass makes in FP8. */
enum { FP8_NONE, FP8_SCORES, FP8_BOTH };

typedef struct {
    i64 stride[4];
    i64 type;
} operand_layout;

/* What the backward pass needs to know of a query: p = e^(z - shift), and delta = o.d_o. */
typedef struct {
    float shift, delta;
} row_numbers;

/* How a launch's work is numbered: see work_of. */
typedef struct {
    divisor splits, tiles, owners;
    divisor pack;  /* the heads whose rows take turns in a tile */
    i64 units;     /* of work, for kernels whose blocks take several */
    i32 own_tiles; /* in one head. With `paired`, `tiles` counts pairs of them. */
    i32 paired;
    i32 clustered;     /* the splits are the blocks of a cluster */
    i32 admits_next;   /* the next launch may start at once: see admits_next_launch */
    i32 dq_tiles_here; /* how many of a fused pass's waiting sums shared memory holds */
} work_order;

typedef struct {
    void *data[ATTN_OPERANDS];
    operand_layout layout[ATTN_SEED];
    sequence_rule rule;
    i32 batch, heads;
    divisor group, page_size;
    i32 last_page, last_angle; /* the last rows of the cache and of the rotary tables */
    float scale, softcap, dropout;
    work_order schedule;
    parts_args parts;     /* forward, if the keys are split */
    char *values;         /* forward in FP8: see hopper_values.cu */
    row_numbers *numbers; /* backward, if there is a workspace: `padded_queries` for each head */
    i64 padded_queries;
    float *gradient_parts; /* backward, if a pass is split: see gpu_gradient_parts.cuh */
    float *waiting_dq;     /* backward in one launch: see hopper_dq.cuh */
    i32 dbias_shape[4];
} attention_args;

typedef struct {
    tensor_map own[3], other[2]; /* of the head size, of the value size, and o */
    attention_args attention;
} hopper_args;
