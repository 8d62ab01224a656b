/* A matrix product whose operands are described, not stored:  out[g,m,n] = epilogue(sum over k of a[g,m,k] b[g,n,k]).
 *
 * An index on each of the four axes is a number of up to five digits, digit 0 the fastest. A tensor's element is at
 *
 *     origin + sum over axes and digits d of  digit * stride[d]
 *
 * so a plain matrix uses one digit of each axis, and a convolution's input has pixels on one axis and channels and taps
 * on another. The digits also move five positions,
 *
 *     position[d] = start[d] + sum over axes of  digit d * step[d]
 *
 * and where a position named in `bounds` is outside 0 to limit[d] - 1, an input is 0 and no output is written. */
#pragma once

#include "blocks/gpu/divisor_args.h"
#include "blocks/gpu/epilogue_args.h"

enum { GEMM_DIGITS = 5 };
enum { GEMM_M, GEMM_N, GEMM_K, GEMM_G, GEMM_AXES };
enum { GEMM_A, GEMM_B, GEMM_OUT, GEMM_RESIDUAL, GEMM_BIAS, GEMM_VIEWS };

typedef struct {
    i64 size;
    divisor digit[GEMM_DIGITS];
} gemm_axis;

typedef struct {
    i64 stride[GEMM_DIGITS], step[GEMM_DIGITS];
} gemm_walk;

typedef struct {
    i64 origin;
    u64 bounds; /* a bit for each position to check. The residual and the bias follow the output's. */
    i64 start[GEMM_DIGITS], limit[GEMM_DIGITS];
    gemm_walk along[GEMM_AXES];
} gemm_view;

typedef struct {
    const void *a, *b;
    epilogue_args epilogue;

    /* Jobs count through groups, then the tiles of the axis with fewer, then the other's, then splits of k. */
    divisor groups, near_tiles, far_tiles;
    i64 jobs, near_is_n, split_length;

    /* With splits, sums go to partial[split][g][m][n] instead, and gemm_finish.cu adds them up. */
    void *partial;
    i64 splits, partial_pitch, partial_size; /* a row's length, and one split's */
    i64 finish_run, finish_lanes;            /* sums of a thread, and threads that share them */
    i64 finish_admits;                       /* as in relayout_args */
    divisor finish_columns, finish_rows;     /* runs in a row, and rows in a group */
    divisor finish_turn;                     /* if above 1, n is counted with its digit 0 as the slowest */

    gemm_axis axis[GEMM_AXES];
    gemm_view view[GEMM_VIEWS];
} gemm_args;
