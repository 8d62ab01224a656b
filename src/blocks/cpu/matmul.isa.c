/* Whole matrix products.
 * Tile:  a task sums a block of c, of at most 192 x 128, in a buffer on its stack.
 * Flow:  for each stretch of 96 terms, copy each panel of b and multiply, while the next stretch is fetched; store c
 *        once. Rows of f32 are read, and after a single stretch written, where they lie.
 * Why:   each copied element is used a hundred times or more, so copying afresh costs less than sharing would. */
#include "blocks/cpu/matmul.h"

#include "blocks/cpu/box.h"
#include "blocks/cpu/product.h"
#include "blocks/cpu/vec.h"
#include <omp.h>

enum { MOST_ROWS = 192, MOST_COLUMNS = 128, MOST_TERMS = 96, PANEL = PRODUCT_PANEL };

/* The part of a matrix from (i, j) on; the strides are the buffer's. */
static box part_of(const matrix *m, i64 i, i64 j, i64 rows, i64 row_stride, i64 columns, i64 column_stride) {
    return (box){
        m->type, 2, i * m->row + j * m->column, {{rows, row_stride, m->row}, {columns, column_stride, m->column}}};
}

typedef struct {
    i64 row, rows, column, columns;
} block;

static void store_block(const matmul *m, block at, float *sums) {
    box of_c = part_of(&m->c, at.row, at.column, at.rows, MOST_COLUMNS, at.columns, 1);
    if (m->accumulate) FN(box_add)(sums, m->c.data, &of_c, 1);
    FN(box_store)(sums, m->c.data, &of_c);
}

/* ---- A few rows ---- */

/* Lane i is the sum of the lanes of v[i]. */
INLINE vec sum_each(vec v[LANES]) {
    UNROLL
    for (int left = LANES / 2; left; left /= 2) {
        UNROLL
        for (int i = 0; i < left; i++) v[i] = vec_evens(v[2 * i], v[2 * i + 1]) + vec_odds(v[2 * i], v[2 * i + 1]);
    }
    return v[0];
}

/* Four columns at a time are enough to hide the latency, and few enough for the prefetchers to follow. */
INLINE void dot_four(u32 type, vec sums[4], const float *row, const void *data, const i64 at[4], i64 depth) {
    vec own[4] = {0};
    i64 k = 0;
    for (; k + LANES <= depth; k += LANES) {
        UNROLL
        for (int i = 0; i < 4; i++) own[i] = vec_fma(vec_load(row + k), vec_load_as(type, data, at[i] + k), own[i]);
    }
    UNROLL
    for (int i = 0; i < 4; i++)
        sums[i] = k == depth ? own[i]
                             : vec_fma(vec_load_n(row + k, depth - k), vec_load_as_n(type, data, at[i] + k, depth - k),
                                       own[i]);
}

INLINE void dot_columns(u32 type, float *to, const float *row, matrix b, i64 columns, i64 depth) {
    for (i64 first = 0; first < columns; first += LANES) {
        vec sums[LANES];
        for (int j = 0; j < LANES; j += 4) {
            i64 at[4];
            UNROLL
            for (int i = 0; i < 4; i++) at[i] = min_of(first + j + i, columns - 1) * b.column;
            dot_four(type, sums + j, row, b.data, at, depth);
        }
        vec_store_n(to + first, sum_each(sums), columns - first);
    }
}

void FN(matmul_row)(float *to, const float *row, matrix b, i64 columns, i64 depth) {
    if (b.type == KILN_F16) dot_columns(KILN_F16, to, row, b, columns, depth);
    else if (b.type == KILN_BF16) dot_columns(KILN_BF16, to, row, b, columns, depth);
    else dot_columns(KILN_F32, to, row, b, columns, depth);
}

enum { MOST_ROW_TERMS = 4096 };

static bool is_thin(const matmul *m) {
    return m->rows <= MATMUL_FEW_ROWS && m->b.row == 1 && m->depth <= MOST_ROW_TERMS;
}

static void multiply_thin_block(const matmul *m, block at) {
    _Alignas(64) float sums[MATMUL_FEW_ROWS * MOST_COLUMNS], a[MOST_ROW_TERMS];
    matrix b = m->b;
    if (m->depth) b.data = (char *)b.data + at.column * b.column * type_bytes(b.type);
    for (i64 i = 0; i < at.rows; i++) {
        box of_a = part_of(&m->a, at.row + i, 0, 1, 0, m->depth, 1);
        FN(box_load)(a, m->a.data, &of_a);
        FN(matmul_row)(sums + i * MOST_COLUMNS, a, b, at.columns, m->depth);
    }
    store_block(m, at, sums);
}

/* ---- Many rows ---- */

static bool is_plain(const matrix *m) { return m->type == KILN_F32 && m->column == 1; }

static void expect_part(lookahead *ahead, const matrix *m, i64 i, i64 j, i64 rows, i64 columns) {
    box part = part_of(m, i, j, rows, 0, columns, 0);
    FN(box_kernels).expect(ahead, m->data, &part);
}

/* What the stretch from term k on will touch. */
static void expect_stretch(lookahead *ahead, const matmul *m, block at, i64 k, i64 terms) {
    i64 depth = min_of(m->depth - k, terms);
    if (k + terms >= m->depth) expect_part(ahead, &m->c, at.row, at.column, at.rows, at.columns);
    expect_part(ahead, &m->b, k, at.column, depth, at.columns);
    expect_part(ahead, &m->a, at.row, k, at.rows, depth);
}

static void multiply_block(const matmul *m, block at, block next) {
    _Alignas(64) float sums[MOST_ROWS * MOST_COLUMNS], a[(MOST_ROWS + LANES) * MOST_TERMS], b[MOST_TERMS * PANEL];
    lookahead ahead;
    i64 terms = even_block(m->depth, MOST_TERMS, LANES);
    bool by_rows = m->a.row != 1; /* a copy of a keeps its order, which saves a transposition */
    bool a_in_place = is_plain(&m->a) && m->depth, c_in_place = is_plain(&m->c) && m->depth <= terms;
    product p = {.rows = at.rows, .a = a, .b = b, .b_term = PANEL, .ahead = &ahead};
    p.a_row = a_in_place ? m->a.row : by_rows ? MOST_TERMS : 1;
    p.a_term = a_in_place || by_rows ? 1 : MOST_ROWS + LANES;
    p.c_row = c_in_place ? m->c.row : MOST_COLUMNS;
    float *c = c_in_place ? (float *)m->c.data + at.row * m->c.row + at.column : sums;
    for (i64 k = 0; !k || k < m->depth; k += terms) {
        p.depth = min_of(m->depth - k, terms);
        p.accumulate = c_in_place ? m->accumulate : k > 0;
        box of_a = part_of(&m->a, at.row, k, at.rows, p.a_row, p.depth, p.a_term);
        if (a_in_place) p.a = (const float *)m->a.data + of_a.offset;
        else FN(box_load)(a, m->a.data, &of_a);
        lookahead_clear(&ahead);
        if (k + terms < m->depth) expect_stretch(&ahead, m, at, k + terms, terms);
        else expect_stretch(&ahead, m, next, 0, terms);
        lookahead_pace(&ahead, 0, ceil_div(at.columns, PANEL));
        for (i64 j = 0; j < at.columns; j += PANEL) {
            p.columns = min_of(at.columns - j, PANEL);
            p.c = c + j;
            box of_b = part_of(&m->b, k, at.column + j, p.depth, PANEL, p.columns, 1);
            FN(box_load)(b, m->b.data, &of_b);
            FN(product_run)(&p);
        }
    }
    if (!c_in_place) store_block(m, at, sums);
}

static block block_at(const i64 whole[BOX_AXES], const i64 most[BOX_AXES], i64 index) {
    box_block b = box_block_at(whole, most, index);
    return (block){b.start[0], b.size[0], b.start[1], b.size[1]};
}

void FN(matmul_together)(const matmul *m) {
    i64 threads = omp_get_num_threads(), whole[BOX_AXES] = {m->rows, m->columns, 1, 1, 1, 1};
    i64 most[BOX_AXES] = {even_block(m->rows, MOST_ROWS, 6), even_block(m->columns, MOST_COLUMNS, PANEL), 1, 1, 1, 1};
    i64 tasks = box_block_count(whole, most);
    /* Smaller blocks, until they share out evenly or are so many that it does not matter. */
    while (tasks % threads && tasks < 8 * threads && (most[0] > 24 || most[1] > PANEL)) {
        if (most[1] > PANEL && most[0] <= 48) most[1] = PANEL;
        else most[0] = even_block(m->rows, most[0] - 6, 6);
        tasks = box_block_count(whole, most);
    }
#pragma omp for schedule(static)
    for (i64 task = 0; task < tasks; task++) {
        block at = block_at(whole, most, task);
        if (is_thin(m)) multiply_thin_block(m, at);
        else multiply_block(m, at, task + 1 < tasks ? block_at(whole, most, task + 1) : (block){0});
    }
}
