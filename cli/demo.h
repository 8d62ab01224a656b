/* The table of `kiln demo`: demo_rows.c says what is in it, and demo.c runs it. */
#pragma once

#include "cli.h"

/* Which rate tells how good a time is. */
typedef enum { RATE_FLOPS, RATE_INTEGER_OPS, RATE_BYTES } demo_rate;

typedef struct {
    const char *operation, *model;
    kiln_tensor input; /* the one that the table shows */
    demo_rate rate;
    uint64_t flags;
    union {
        kiln_conv conv;
        kiln_rnn rnn;
        kiln_attention attention;
        kiln_gqa_softmax gqa_softmax;
        kiln_bias bias;
        kiln_activation activation;
        kiln_softmax softmax;
        kiln_reduce reduce;
        kiln_dropout dropout;
        kiln_batch_norm batch_norm;
        kiln_pooling pooling;
    } problem;
} demo_row;

enum { DEMO_MOST_ROWS = 48 };

typedef struct {
    bool gpu;
    kiln_type type; /* the floating-point type that suits the device */
    demo_row rows[DEMO_MOST_ROWS];
    int count;
} demo;

void demo_add_rows(demo *d);
