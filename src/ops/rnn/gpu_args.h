/* The arguments of the network's GPU kernels that walk_args.h does not already give. */
#pragma once

#include "blocks/gpu/divisor_args.h"
#include "ops/rnn/walk_args.h"

enum { RNN_HELPER_THREADS = 256, RNN_SUM_ACROSS = 16 };

typedef struct {
    rnn_move move;
    divisor runs, batch; /* `runs` in a row */
} rnn_move_args;

/* Adds up the rows of `tensors` matrices, each in `parts` ranges. */
typedef struct {
    const void *from[2];
    i64 rows, columns, tensors, parts, part_rows;
    float *partial;   /* (tensors, parts, columns) */
    void *to[2][2];   /* instead, in the last pass: as in rnn_bias_sums */
    i64 bias_columns; /* of one direction */
} rnn_sum_args;

typedef struct {
    rnn_layer layer;
    i64 first_team, slice; /* a team of blocks takes `slice` sequences in one direction */
    i64 prefetches;        /* the inputs are too many to be in the cache */
    char *rings;           /* across the grid: RNN_RING blank vectors for each team */
} rnn_persistent_args;

typedef struct {
    char *rings;
    i64 pieces;
} rnn_blank_args;

#define RNN_BLANK 0xffffffff /* a word that has not been sent: NaN in every type */
enum { RNN_RING = 17 };
enum { RNN_BLOCK, RNN_CLUSTER, RNN_GRID, RNN_SCOPES };
