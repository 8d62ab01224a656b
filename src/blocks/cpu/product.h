/* The batch-reduce matrix micro-kernel, which lies under convolution, recurrent networks and attention.
 *
 * For every row m < rows and column n < columns, on one thread and in f32:
 *
 *     c[C(m) + n]  =  (or +=)  sum over the terms k < depth of  a[A(m) + A(k)] * b[B(k) + n]
 *
 * The offsets come from strides, or from lists:
 *
 *     A(m), C(m)  =  m * a_row,  m * c_row     or  row_list[m].a,  row_list[m].other
 *     A(k), B(k)  =  k * a_term, k * b_term    or  term_list[k].a, term_list[k].other
 *
 * So `a` may lie any way, since its elements are broadcast, while rows of `b` and `c` are contiguous. A term list
 * joins many small products (a filter's taps, say) into one sum that stays in registers.
 *
 * - Any size works, 0 too. Nothing but the elements above is read or written, and nothing need be aligned.
 * - An element's terms are summed in order from zero, and only then added to `c`. Its bits do not depend on `rows` or
 *   `columns`, and a long sum that is cut into several calls is a two-level sum.
 * - It is fastest when `b` is a panel: PRODUCT_PANEL columns, aligned to 64 bytes, with nothing between its rows.
 *   Each panel's width of `b` meets all of `a` before the next is touched, so `a` should fit in the level-2 cache.
 *   A depth of 128 or more hides the cost of updating `c`. Columns past the last whole vector are slower. */
#pragma once

#include "blocks/cpu/isa.h"
#include "blocks/cpu/lookahead.h"

typedef struct {
    i64 a, other;
} offset_pair;

typedef struct {
    i64 rows, columns, depth;
    const float *a, *b;
    float *c;
    i64 a_row, c_row, a_term, b_term;
    const offset_pair *row_list, *term_list; /* NULL means the strides */
    bool accumulate;                         /* otherwise `c` is never read */
    /* Each lane has its own product: column n takes a[A(m) + A(k) + n % lanes]. Needs a term list and whole vectors. */
    bool lanewise;
    lookahead *ahead; /* may be NULL */
} product;

typedef struct {
    void (*run)(const product *p);
    int lanes, panel; /* LANES and PRODUCT_PANEL, for code that is not compiled for each instruction set */
    double flops;     /* a rough rate for cost models: what one core does in a second */
    double (*cycles)(const product *p, double depth); /* an estimate from the rows, the columns and an average depth */
} product_kernel;

ISA_DECLARE(const product_kernel, product_kernel);

#ifdef ISA
#define PRODUCT_PANEL (VEC_REGISTERS / 8 * LANES)
void FN(product_run)(const product *p);
/* The best width of a panel for so many rows, a power of two. Very few need more than PRODUCT_PANEL. */
i64 FN(product_panel)(i64 rows);
#endif
