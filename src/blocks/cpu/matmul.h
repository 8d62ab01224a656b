/* Whole matrix products. Sums are kept in f32 and rounded once. */
#pragma once

#include "blocks/cpu/isa.h"

/* Element (i, j) is data[i * row + j * column], so exchanging the strides transposes it. */
typedef struct {
    u32 type; /* f32, f16 or bf16 */
    void *data;
    i64 row, column;
} matrix;

/* c = a b, or c += a b. */
typedef struct {
    i64 rows, columns, depth; /* a is rows x depth, and b is depth x columns; any may be 0 */
    matrix a, b, c;
    bool accumulate; /* otherwise c is never read */
} matmul;

enum { MATMUL_FEW_ROWS = 4 };

#ifdef ISA
/* All threads of a parallel region call it, and it returns when all are done. The bits of c do not depend on how many
 * they are. It needs no workspace, and about 210 KB of each one's stack. */
void FN(matmul_together)(const matmul *m);

/* On one thread: to[j], for j < columns, becomes the sum over k < depth of row[k] b(k, j), where b.row must be 1.
 * It reads b where it lies, which is the faster way if b meets up to MATMUL_FEW_ROWS rows. */
void FN(matmul_row)(float *to, const float *row, matrix b, i64 columns, i64 depth);
#endif
