/* The sizes of Hopper's tiles. gpu_sizes.c counts shared memory the same way. */
#pragma once

#include "blocks/gpu/hopper.cuh"
#include "ops/attention/gpu_operands.cuh"

#define HEAD_FRAGS CEIL_DIV(HEAD, 16)
#define VALUE_FRAGS (FP8 == FP8_BOTH ? 4 * CEIL_DIV(VALUE, 64) : CEIL_DIV(VALUE, 16))
#define TRANSPOSED_ROWS (16 * VALUE_FRAGS + 8) /* those after the columns of v are ones */
#define HEAD_ELEMS (FP8 ? HEAD / 2 : HEAD)     /* each holds two FP8 numbers */
#define TILE_BYTES(rows, size) ((rows)*CEIL_DIV(size, PANEL_COLS) * PANEL_COLS * elem_bytes)
#define VALUE_TILE_BYTES (FP8 == FP8_BOTH ? TRANSPOSED_ROWS * COLS : TILE_BYTES(COLS, VALUE))

/* The tile that hopper_values.cu has made of the keys from `first` on. */
DEVICE char *laid_out_values(const attention_args &args, place first) {
    i64 head = (i64)first.batch * quotient(args.heads, args.group) + first.head;
    return args.values + (head * CEIL_DIV(args.rule.keys, COLS) + (u32)first.row / COLS) * VALUE_TILE_BYTES;
}
