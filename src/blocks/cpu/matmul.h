/* Whole matrix products. Sums are kept in f32 and rounded once. */
#pragma once

#include "blocks/cpu/dots.h"
#include "blocks/cpu/tasks.h"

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
    bool accumulate;      /* otherwise c is never read */
    const dot_unit *dots; /* multiplies a and b, which are then bf16; NULL means in f32. The caller lets it rest. */
    i64 side;             /* from matmul_side */
    float *scratch;       /* of matmul_scratch_floats, on a cache line */
} matmul;

enum { MATMUL_FEW_ROWS = 4, MATMUL_STRETCH = 256 /* the most floats or words of a row that are copied at once */ };

/* The most rows and columns of a task, whose sums should leave most of a core's cache to what streams past. */
static inline i64 matmul_side(const kiln_device *device) {
    i64 side = 128;
    while (side < 512 && (side + 64) * (side + 64) * (i64)sizeof(float) <= device->cpu.l2_bytes * 3 / 10) side += 64;
    return side;
}

enum { MATMUL_PART_TERMS = 1024 };

/* A small c with long sums would make too few tasks, so its terms are cut into parts. */
static inline i64 matmul_parts(const matmul *m) {
    enum { MOST_PARTS = 16, MOST_FLOATS = 1 << 20 };
    if (m->rows <= MATMUL_FEW_ROWS || !m->columns) return 1;
    return max_of(min_of(min_of(m->depth / MATMUL_PART_TERMS, MOST_PARTS), MOST_FLOATS / m->rows / m->columns), 1);
}

/* The distance between the rows of a task's sums. */
static inline i64 matmul_pitch(const matmul *m) { return min_of(round_up(m->columns, DOT_SIDE), m->side) | DOT_SIDE; }
/* The rows that its buffers have. */
static inline i64 matmul_height(const matmul *m) { return min_of(round_up(m->rows, DOT_SIDE), m->side); }
static inline i64 matmul_thread_floats(const matmul *m) {
    return matmul_height(m) * (matmul_pitch(m) + MATMUL_STRETCH + DOT_SIDE);
}

/* The scratch has the queue of tasks, each thread's buffers, and the sums of the parts. */
enum { MATMUL_QUEUE_FLOATS = sizeof(task_queue) / sizeof(float) };
static inline i64 matmul_scratch_floats(const matmul *m, i64 threads) {
    return MATMUL_QUEUE_FLOATS + threads * matmul_thread_floats(m) +
           (matmul_parts(m) > 1 ? matmul_parts(m) * m->rows * m->columns : 0);
}

#ifdef ISA
/* All threads of a parallel region call it, and it returns when all are done. The bits of c do not depend on how many
 * they are. */
void FN(matmul_together)(const matmul *m);

/* On one thread: to[j], for j < columns, becomes the sum over k < depth of row[k] b(k, j), where b.row must be 1.
 * It reads b where it lies, which is the faster way if b meets up to MATMUL_FEW_ROWS rows. */
void FN(matmul_row)(float *to, const float *row, matrix b, i64 columns, i64 depth);
#endif
