#pragma once

#include "blocks/gpu/gemm_args.h"
#include "ops/rnn/walk_args.h"

typedef struct {
    gemm_args gemm;
    rnn_layer layer;
    i64 turn;
    void *sent;   /* (directions, batch, width of the next product's sum) */
    float *h, *c; /* (directions, batch, width of each): what is carried between launches */
} rnn_step_args;
