/* Finding elements in the views of gemm_args.h, and writing results through them.
 * The prefix gives `index_t`, the digits in use on each axis (M_DIGITS, N_DIGITS, G_DIGITS), OUT_BOUNDS and OUT_RUN. */
#pragma once

#include "blocks/gpu/epilogue.cuh"
#include "blocks/gpu/gemm_args.h"

struct digits {
    index_t of[GEMM_DIGITS];
};

/* An offset and positions, or the share of them that comes from one axis. What goes unused is compiled away. */
struct place {
    index_t offset, position[GEMM_DIGITS];
};

/* `used` is a constant. The top digit takes what is left, so an axis of one digit costs nothing. */
DEVICE digits digits_of(const gemm_axis &axis, int used, index_t i) {
    digits d;
    UNROLL
    for (int j = 0; j < GEMM_DIGITS; j++)
        d.of[j] = !(used >> j & 1) ? 0 : used >> j == 1 ? i : take_digit(i, axis.digit[j]);
    return d;
}

DEVICE place moved(place p, const gemm_walk &walk, const digits &d) {
    UNROLL
    for (int j = 0; j < GEMM_DIGITS; j++) {
        p.offset += d.of[j] * (index_t)walk.stride[j];
        p.position[j] += d.of[j] * (index_t)walk.step[j];
    }
    return p;
}

DEVICE place group_origin(const gemm_view &view, const digits &group) {
    place p = {(index_t)view.origin};
    UNROLL
    for (int j = 0; j < GEMM_DIGITS; j++) p.position[j] = (index_t)view.start[j];
    return moved(p, view.along[GEMM_G], group);
}

/* Whether the sum of two shares is inside the view. `bounds` is a constant. */
DEVICE bool inside(const gemm_view &view, int bounds, const place &p, const place &q) {
    bool is = true;
    UNROLL
    for (int j = 0; j < GEMM_DIGITS; j++) {
        index_t at = p.position[j] + q.position[j];
        if (bounds >> j & 1) is &= sizeof(index_t) == 4 ? (u32)at < (u32)view.limit[j] : (u64)at < (u64)view.limit[j];
    }
    return is;
}

/* A column of results in the three tensors that the epilogue touches. */
struct out_column {
    place out, residual, bias;
};

DEVICE out_column out_column_at(const gemm_args &args, const digits &group, index_t n) {
    digits d = digits_of(args.axis[GEMM_N], N_DIGITS, n);
    const gemm_view &out = args.view[GEMM_OUT], &residual = args.view[GEMM_RESIDUAL], &bias = args.view[GEMM_BIAS];
    return {moved(group_origin(out, group), out.along[GEMM_N], d),
            moved(group_origin(residual, group), residual.along[GEMM_N], d),
            moved(group_origin(bias, group), bias.along[GEMM_N], d)};
}

/* Finishes the `count` sums that start at row m of a column. `no_beta` is a constant too, for a caller that knows. */
template <typename sum>
DEVICE void store_run(const gemm_args &args, const out_column &column, index_t m, const sum *sums, int count,
                      bool no_beta = false) {
    digits d = digits_of(args.axis[GEMM_M], M_DIGITS, m);
    const gemm_view &out = args.view[GEMM_OUT], &bias = args.view[GEMM_BIAS];
    place row = moved(place(), out.along[GEMM_M], d);
    if (!inside(out, OUT_BOUNDS, column.out, row)) return;
    int lowest = 0;
    while (!(N_DIGITS >> lowest & 1)) lowest++;
    epilogue_place at = {column.out.offset + row.offset,
                         moved(column.residual, args.view[GEMM_RESIDUAL].along[GEMM_M], d).offset,
                         moved(column.bias, bias.along[GEMM_M], d).offset, (index_t)bias.along[GEMM_N].stride[lowest]};
    epilogue_args e = args.epilogue;
    if (no_beta) e.beta = 0;
    epilogue_store(e, at, sums, count);
}
