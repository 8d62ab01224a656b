/* A whole matrix product on threads.
 * Tile:  a task sums a block of c, of at most 192 x 128, in a buffer on its stack.
 * Flow:  for each stretch of 128 terms, copy the block of a, then copy each panel of b and multiply; store c once.
 * Why:   each copied element is used a hundred times or more, so copying afresh costs less than sharing would. */
#include "blocks/cpu/matmul.h"

#include "blocks/cpu/box.h"
#include "blocks/cpu/product.h"
#include "blocks/cpu/vec.h"
#include <omp.h>

enum { MOST_ROWS = 192, MOST_COLUMNS = 128, MOST_TERMS = 128, PANEL = PRODUCT_PANEL, WORK_FOR_A_THREAD = 1 << 17 };

/* The part of a matrix from (i, j) on; the strides are the buffer's. */
static box part_of(const matrix *m, i64 i, i64 j, i64 rows, i64 row_stride, i64 columns, i64 column_stride) {
    return (box){
        m->type, 2, i * m->row + j * m->column, {{rows, row_stride, m->row}, {columns, column_stride, m->column}}};
}

static void multiply_block(const matmul *m, i64 row, i64 rows, i64 column, i64 columns) {
    _Alignas(64) float sums[MOST_ROWS * MOST_COLUMNS], a[(MOST_ROWS + LANES) * MOST_TERMS], b[MOST_TERMS * PANEL];
    /* The copy of a keeps its order, which saves a transposition. */
    bool by_rows = m->a.row != 1;
    product p = {.rows = rows, .a = a, .b = b, .c_row = MOST_COLUMNS, .b_term = PANEL};
    p.a_row = by_rows ? MOST_TERMS : 1;
    p.a_term = by_rows ? 1 : MOST_ROWS + LANES;
    for (i64 k = 0; !k || k < m->depth; k += MOST_TERMS) {
        p.depth = min_of(m->depth - k, MOST_TERMS);
        p.accumulate = k > 0;
        box of_a = part_of(&m->a, row, k, rows, p.a_row, p.depth, p.a_term);
        FN(box_load)(a, m->a.data, &of_a);
        for (i64 j = 0; j < columns; j += PANEL) {
            p.columns = min_of(columns - j, PANEL);
            p.c = sums + j;
            box of_b = part_of(&m->b, k, column + j, p.depth, PANEL, p.columns, 1);
            FN(box_load)(b, m->b.data, &of_b);
            FN(product_run)(&p);
        }
    }
    box of_c = part_of(&m->c, row, column, rows, MOST_COLUMNS, columns, 1);
    if (m->accumulate) FN(box_add)(sums, m->c.data, &of_c, 1);
    FN(box_store)(sums, m->c.data, &of_c);
}

void FN(matmul_together)(const matmul *m) {
    int threads = omp_get_num_threads();
    i64 whole[BOX_AXES] = {m->rows, m->columns, 1, 1, 1, 1};
    i64 most[BOX_AXES] = {even_block(m->rows, MOST_ROWS, 6), even_block(m->columns, MOST_COLUMNS, PANEL), 1, 1, 1, 1};
    while (box_block_count(whole, most) < threads && (most[0] > 24 || most[1] > PANEL)) {
        if (most[1] > PANEL && most[1] >= most[0] / 2) most[1] = round_up(most[1] / 2, PANEL);
        else most[0] = round_up(most[0] / 2, 6);
    }
    i64 tasks = box_block_count(whole, most);
#pragma omp for schedule(static)
    for (i64 task = 0; task < tasks; task++) {
        box_block b = box_block_at(whole, most, task);
        multiply_block(m, b.start[0], b.size[0], b.start[1], b.size[1]);
    }
}

void FN(matmul_run)(const matmul *m, int threads) {
    if ((double)m->rows * (double)m->columns * (double)m->depth < WORK_FOR_A_THREAD) threads = 1;
#pragma omp parallel num_threads(threads)
    FN(matmul_together)(m);
}
