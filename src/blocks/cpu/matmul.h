/* A whole matrix product on threads: c = a b, or c += a b. */
#pragma once

#include "blocks/cpu/isa.h"

/* Element (i, j) is data[i * row + j * column], so exchanging the strides transposes it. */
typedef struct {
    u32 type; /* f32, f16 or bf16 */
    void *data;
    i64 row, column;
} matrix;

typedef struct {
    i64 rows, columns, depth; /* a is rows x depth, and b is depth x columns; any may be 0 */
    matrix a, b, c;
    bool accumulate; /* otherwise c is never read */
} matmul;

/* Sums are kept in f32 and rounded once. The bits of an element of c depend only on its own row of a and column of b,
 * and not on `threads`. It needs no workspace, and about 230 KB of each thread's stack. */
typedef void matmul_function(const matmul *m, int threads);

ISA_DECLARE(matmul_function, matmul_run);

#ifdef ISA
/* The same within a parallel region: all its threads call it, and it returns when all are done. */
void FN(matmul_together)(const matmul *m);
#endif
