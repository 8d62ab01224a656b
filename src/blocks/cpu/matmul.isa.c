/* Whole matrix products.
 * Tile:  a task sums a block of c in a buffer that stays in the level-2 cache.
 * Flow:  for each stretch of terms, copy the rows of a; then copy each panel of b and multiply, while the next stretch
 *        is fetched. In the last stretch each panel of c is stored as soon as it is done.
 * Why:   each copied element is used hundreds of times, so copying afresh costs less than sharing would. */
#include "blocks/cpu/matmul.h"

#include "blocks/cpu/box.h"
#include "blocks/cpu/product.h"
#include "blocks/cpu/vec.h"
#include <omp.h>

/* AMX reads a panel so fast that it must stay in the level-1 cache, so its stretches have half the bytes. */
enum { PANEL = PRODUCT_PANEL, WORD_PANEL = 4 * DOT_SIDE, STRETCH_WORDS = MATMUL_STRETCH / 2 };
enum { A_PITCH = MATMUL_STRETCH + DOT_SIDE, THIN_COLUMNS = 128 };

/* The part of a matrix from (i, j) on; the strides are the buffer's. */
static box part_of(const matrix *m, i64 i, i64 j, i64 rows, i64 row_stride, i64 columns, i64 column_stride) {
    return (box){
        m->type, 2, i * m->row + j * m->column, {{rows, row_stride, m->row}, {columns, column_stride, m->column}}};
}

typedef struct {
    i64 row, rows, column, columns;
} block;

static void store_block(const matmul *m, block at, float *sums, i64 pitch) {
    box of_c = part_of(&m->c, at.row, at.column, at.rows, pitch, at.columns, 1);
    if (m->accumulate) FN(box_add)(sums, m->c.data, &of_c, 1);
    FN(box_store)(sums, m->c.data, &of_c);
}

/* ---- A few rows ---- */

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
        vec_store_n(to + first, vec_sum_each(sums), columns - first);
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
    _Alignas(64) float sums[MATMUL_FEW_ROWS * THIN_COLUMNS], a[MOST_ROW_TERMS];
    matrix b = m->b;
    if (m->depth) b.data = (char *)b.data + at.column * b.column * type_bytes(b.type);
    for (i64 i = 0; i < at.rows; i++) {
        box of_a = part_of(&m->a, at.row + i, 0, 1, 0, m->depth, 1);
        FN(box_load)(a, m->a.data, &of_a);
        FN(matmul_row)(sums + i * THIN_COLUMNS, a, b, at.columns, m->depth);
    }
    store_block(m, at, sums, THIN_COLUMNS);
}

/* ---- Many rows ---- */

/* A block, and the terms that it sums. */
typedef struct {
    block at;
    i64 part, first, end;
} task;

typedef struct {
    const matmul *m;
    float *sums, *a;
    i64 pitch, terms; /* of the sums, and of a stretch */
    lookahead ahead;
    _Alignas(64) float b[MATMUL_STRETCH * WORD_PANEL];
} worker;

static void expect_part(lookahead *ahead, const matrix *m, i64 i, i64 j, i64 rows, i64 columns) {
    box part = part_of(m, i, j, rows, 0, columns, 0);
    FN(box_kernels).expect(ahead, m->data, &part);
}

static void expect_stretch(worker *w, const task *t, i64 k) {
    i64 depth = min_of(t->end - k, w->terms);
    lookahead_clear(&w->ahead);
    expect_part(&w->ahead, &w->m->b, k, t->at.column, depth, t->at.columns);
    expect_part(&w->ahead, &w->m->a, t->at.row, k, t->at.rows, depth);
}

static void copy_rows(const worker *w, block at, i64 k, i64 depth) {
    const matmul *m = w->m;
    box rows = part_of(&m->a, at.row, k, at.rows, A_PITCH, depth, 1);
    if (!m->dots) {
        FN(box_load)(w->a, m->a.data, &rows);
        return;
    }
    i64 words = ceil_div(depth, 2);
    for (i64 i = 0; words % DOT_SIDE && i < at.rows; i++)
        memset(w->a + i * A_PITCH + words / DOT_SIDE * DOT_SIDE, 0, DOT_SIDE * sizeof(u32));
    m->dots->pack(w->a, m->a.data, &(box){rows.type, 2, rows.offset, {rows.axis[1], rows.axis[0]}});
}

static void multiply_words(worker *w, block panel, i64 k, i64 depth, float *sums, bool accumulate) {
    enum { STRIP = STRETCH_WORDS * DOT_SIDE };
    const matmul *m = w->m;
    i64 words = ceil_div(depth, 2);
    if (words % DOT_SIDE) memset(w->b, 0, sizeof(u32[STRETCH_WORDS * WORD_PANEL]));
    box of_b = part_of(&m->b, k, panel.column, depth, DOT_SIDE, panel.columns, 1);
    dot_pack_runs(m->dots, (u32 *)w->b, m->b.data, of_b, 1, DOT_SIDE, STRIP);
    dot_product p = {
        panel.rows,         panel.columns,    .a = (u32 *)w->a, .a_row = A_PITCH,  .b = (u32 *)w->b,
        .b_word = DOT_SIDE, .b_strip = STRIP, .c = sums,        .c_row = w->pitch, .accumulate = accumulate,
        .ahead = &w->ahead};
    dot_run(m->dots, p, words);
}

static void multiply_floats(worker *w, block panel, i64 k, i64 depth, float *sums, i64 pitch, bool accumulate) {
    box of_b = part_of(&w->m->b, k, panel.column, depth, PANEL, panel.columns, 1);
    FN(box_load)(w->b, w->m->b.data, &of_b);
    product p = {
        panel.rows,        panel.columns, depth, w->a, w->b, sums, A_PITCH, pitch, 1, PANEL, .accumulate = accumulate,
        .ahead = &w->ahead};
    FN(product_run)(&p);
}

/* `to` has the c that the task's sums go to. */
static void multiply_stretch(worker *w, const task *t, i64 k, const matmul *to) {
    i64 depth = min_of(t->end - k, w->terms), width = w->m->dots ? WORD_PANEL : PANEL;
    bool last = k + depth == t->end;
    bool in_place = last && k == t->first && !w->m->dots && to->c.type == KILN_F32 && to->c.column == 1;
    copy_rows(w, t->at, k, depth);
    for (i64 j = 0; j < t->at.columns; j += width) {
        block panel = {t->at.row, t->at.rows, t->at.column + j, min_of(t->at.columns - j, width)};
        i64 for_later = w->ahead.lines - w->ahead.lines / ceil_div(t->at.columns - j, width);
        if (last) expect_part(&w->ahead, &to->c, panel.row, panel.column, panel.rows, panel.columns);
        lookahead_pace(&w->ahead, for_later, 1);
        if (in_place)
            multiply_floats(w, panel, k, depth, (float *)to->c.data + panel.row * to->c.row + panel.column, to->c.row,
                            to->accumulate);
        else if (w->m->dots) multiply_words(w, panel, k, depth, w->sums + j, k > t->first);
        else multiply_floats(w, panel, k, depth, w->sums + j, w->pitch, k > t->first);
        if (last && !in_place) store_block(to, panel, w->sums + j, w->pitch);
    }
}

/* ---- Sharing the work ---- */

typedef struct {
    i64 parts, whole[BOX_AXES], most[BOX_AXES]; /* the axes are parts, rows and columns */
} grid;

/* The blocks that let the last thread finish soonest. Copying a row or a column costs as much as COPYING products. */
static grid grid_of(const matmul *m, i64 threads) {
    enum { COPYING = 12 };
    i64 parts = is_thin(m) ? 1 : matmul_parts(m), least = INT64_MAX;
    i64 row_unit = m->dots ? DOT_SIDE : 6, column_unit = m->dots ? 2 * DOT_SIDE : PANEL;
    i64 tallest = m->side / row_unit * row_unit, widest = is_thin(m) ? THIN_COLUMNS : m->side;
    grid g = {parts, {parts, m->rows, m->columns, 1, 1, 1}, {1, 1, 1, 1, 1, 1}};
    for (i64 width = widest; width > 0; width -= column_unit) {
        width = even_block(m->columns, width, column_unit);
        i64 across = max_of(ceil_div(m->columns, width), 1) * parts;
        i64 fewest = max_of(ceil_div(across * ceil_div(m->rows, tallest), threads), 1);
        for (i64 turns = fewest; turns < fewest + 3; turns++) {
            i64 height = round_up(ceil_div(max_of(m->rows, 1), turns * threads / across), row_unit);
            i64 cost =
                ceil_div(across * ceil_div(m->rows, height), threads) * (height * width + COPYING * (height + width));
            if (cost < least) least = cost, g.most[1] = height, g.most[2] = width;
        }
    }
    return g;
}

static task task_at(const matmul *m, const grid *g, i64 index) {
    box_block b = box_block_at(g->whole, g->most, index);
    i64 each = round_up(ceil_div(m->depth, g->parts), 2 * DOT_SIDE), first = b.start[0] * each;
    return (task){{b.start[1], b.size[1], b.start[2], b.size[2]}, b.start[0], first, min_of(first + each, m->depth)};
}

static float *thread_buffers(const matmul *m, i64 thread) {
    return m->scratch + MATMUL_QUEUE_FLOATS + thread * matmul_thread_floats(m);
}

static float *part_sums(const matmul *m, i64 part) {
    return thread_buffers(m, omp_get_num_threads()) + part * m->rows * m->columns;
}

static void run_task(worker *w, const grid *g, const task *t, const task *next) {
    const matmul *m = w->m;
    matmul to = *m;
    if (g->parts > 1) to.c = (matrix){KILN_F32, part_sums(m, t->part), m->columns, 1}, to.accumulate = false;
    w->terms = even_block(t->end - t->first, MATMUL_STRETCH, m->dots ? 2 * DOT_SIDE : LANES);
    for (i64 k = t->first; k == t->first || k < t->end; k += w->terms) {
        if (k + w->terms < t->end) expect_stretch(w, t, k + w->terms);
        else expect_stretch(w, next, next->first);
        multiply_stretch(w, t, k, &to);
    }
}

static void join_parts(const matmul *m, i64 parts) {
#pragma omp for schedule(static)
    for (i64 i = 0; i < m->rows; i++) {
        float *sums = part_sums(m, 0) + i * m->columns;
        for (i64 j = 0; j < m->columns; j += LANES) {
            vec sum = vec_zero();
            for (i64 part = 0; part < parts; part++)
                sum += vec_load_n(sums + part * m->rows * m->columns + j, m->columns - j);
            vec_store_n(sums + j, sum, m->columns - j);
        }
        store_block(m, (block){i, 1, 0, m->columns}, sums, m->columns);
    }
}

void FN(matmul_together)(const matmul *m) {
    grid g = grid_of(m, omp_get_num_threads());
    task_queue *queue = (task_queue *)m->scratch;
#pragma omp single
    *queue = (task_queue){box_block_count(g.whole, g.most)};
    worker w; /* too large to clear for each call */
    w.m = m, w.pitch = matmul_pitch(m);
    w.sums = thread_buffers(m, omp_get_thread_num()), w.a = w.sums + matmul_height(m) * w.pitch;
    task_cursor cursor = tasks_join(queue);
    for (i64 index; (index = tasks_next(&cursor)) >= 0;) {
        task t = task_at(m, &g, index), next = tasks_peek(&cursor) >= 0 ? task_at(m, &g, index + 1) : (task){0};
        if (is_thin(m)) multiply_thin_block(m, t.at);
        else run_task(&w, &g, &t, &next);
    }
#pragma omp barrier
    if (g.parts > 1) join_parts(m, g.parts);
}
