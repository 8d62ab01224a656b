/* The matrix micro-kernel; product.h has its contract.
 * Tile:  up to 9 rows by up to 4 vectors of sums in registers: 6 x 4 with 32 registers, 6 x 2 with 16.
 * Flow:  for each term, load the vectors of b, then broadcast each row's element of a and multiply; store once.
 * Why:   every shape has its own loop, so an edge costs no wasted arithmetic. Nine rows is what the general registers
 *        can point to, and it holds a 3 x 3 filter. */
#include "blocks/cpu/product.h"

#include "blocks/cpu/vec.h"

enum { MAX_ROWS = 9, MAX_VECTORS = 4, GOOD_ROWS = 6 };
enum { STRETCH = 32 /* terms between two steps of the lookahead */, BURST = 4 /* terms in one turn of a loop */ };

/* The rows that fit beside the vectors of b and one element of a. */
INLINE i64 rows_beside(i64 vectors) { return min_of((VEC_REGISTERS - 1) / vectors - 1, MAX_ROWS); }

typedef struct {
    int rows, vectors;
    i64 lanes; /* of each vector; fewer than LANES only in a strip's last columns */
} tile_shape;

typedef vec tile_sums[MAX_ROWS][MAX_VECTORS];

/* With 16 registers a term has few multiplications, and the loop's own instructions would hold them up. */
INLINE bool is_unrolled(tile_shape s) { return VEC_REGISTERS == 16 && LANES == 8 && s.rows * s.vectors >= 10; }

/* Or the compiler would put a sum where this factor was, and have to move all of them back at the end of the loop. */
INLINE void keep_register(tile_shape s, vec factor) {
#ifdef __AVX2__
    if (is_unrolled(s)) __asm__("" : : "v"(factor));
#else
    (void)s, (void)factor;
#endif
}

INLINE void add_term(tile_shape s, bool lanewise, tile_sums sums, const float *const *a, i64 at, const float *b) {
    vec right[MAX_VECTORS];
    UNROLL
    for (int v = 0; v < s.vectors; v++) right[v] = vec_load_n(b + v * LANES, s.lanes);
    UNROLL
    for (int r = 0; r < s.rows; r++) {
        vec left = lanewise ? vec_load(a[r] + at) : vec_splat(a[r][at]);
        UNROLL
        for (int v = 0; v < s.vectors; v++) sums[r][v] = vec_fma(left, right[v], sums[r][v]);
        keep_register(s, left);
    }
    UNROLL
    for (int v = 0; v < s.vectors; v++) keep_register(s, right[v]);
}

/* Takes a step of the lookahead, and says how many of the terms that are left come before the next. */
INLINE i64 next_stretch(const product *p, i64 left) {
    if (!p->ahead || !p->ahead->count) return left;
    lookahead_step(p->ahead);
    return min_of(left, STRETCH);
}

/* Where the terms' offsets come from. */
typedef enum { STRIDED, ADJACENT /* in `a` */, LISTED, LANEWISE } term_source;

typedef struct {
    i64 at, a_term, b_term;
    const float *b;
    const offset_pair *list;
} term_cursor;

/* The next `count` terms, which is a constant. */
INLINE void add_burst(tile_shape s, term_source from, int count, tile_sums sums, const float *const *a,
                      term_cursor *t) {
    UNROLL
    for (int i = 0; i < count; i++) {
        if (from == LISTED || from == LANEWISE) {
            add_term(s, from == LANEWISE, sums, a, t->list[i].a, t->b + t->list[i].other);
            continue;
        }
        add_term(s, false, sums, a, t->at + (from == ADJACENT ? i : 0), t->b);
        t->b += t->b_term;
        if (from == STRIDED) t->at += t->a_term;
        __asm__("" : "+r"(t->b)); /* or each term of the burst would get a register */
        if (from == STRIDED) __asm__("" : "+r"(t->at));
    }
    if (from == LISTED || from == LANEWISE) t->list += count;
    if (from == ADJACENT) t->at += count;
}

INLINE void add_terms_from(const product *p, tile_shape s, term_source from, tile_sums sums, const float *const *a,
                           const float *b) {
    term_cursor t = {0, p->a_term, p->b_term, b, p->term_list};
    for (i64 left = p->depth, stretch; left > 0; left -= stretch) {
        i64 k = stretch = next_stretch(p, left);
        for (; is_unrolled(s) && k >= BURST; k -= BURST) add_burst(s, from, BURST, sums, a, &t);
        for (; k; k--) add_burst(s, from, 1, sums, a, &t);
    }
}

INLINE void add_terms(const product *p, tile_shape s, tile_sums sums, const float *const *a, const float *b) {
    if (p->lanewise) add_terms_from(p, s, LANEWISE, sums, a, b);
    else if (p->term_list) add_terms_from(p, s, LISTED, sums, a, b);
    else if (is_unrolled(s) && p->a_term == 1) add_terms_from(p, s, ADJACENT, sums, a, b);
    else add_terms_from(p, s, STRIDED, sums, a, b);
}

INLINE void run_tile(const product *p, tile_shape s, i64 row, i64 column) {
    const offset_pair *list = p->row_list;
    const float *a[MAX_ROWS];
    tile_sums sums;
    UNROLL
    for (int r = 0; r < s.rows; r++) {
        a[r] = p->a + (list ? list[row + r].a : (row + r) * p->a_row);
        __asm__("" : "+r"(a[r])); /* one register for each row, or the loops would work the addresses out anew */
        UNROLL
        for (int v = 0; v < s.vectors; v++) sums[r][v] = vec_zero();
    }
    add_terms(p, s, sums, a, p->b + column);
    float *first = p->c + column;
    i64 c_row = p->c_row;
    bool accumulate = p->accumulate;
    UNROLL
    for (int r = 0; r < s.rows; r++) {
        float *c = first + (list ? list[row + r].other : (row + r) * c_row);
        if (accumulate) {
            UNROLL
            for (int v = 0; v < s.vectors; v++) sums[r][v] += vec_load_n(c + v * LANES, s.lanes);
        }
        UNROLL
        for (int v = 0; v < s.vectors; v++) vec_store_n(c + v * LANES, sums[r][v], s.lanes);
    }
}

/* The tiles of one shape from `row` to `end`, in the columns from `column` on. */
typedef void tile_run(const product *p, i64 row, i64 end, i64 column);

/* A width of 0 vectors stands for the part of one that the columns end with. */
#define DEFINE_RUN(height, width)                                                                                      \
    static void run_##height##x##width(const product *p, i64 row, i64 end, i64 column) {                               \
        tile_shape s = {height, (width) ? (width) : 1, (width) ? LANES : p->columns - column};                         \
        for (; s.rows <= rows_beside(s.vectors) && row < end; row += s.rows) run_tile(p, s, row, column);              \
    }
#define NAME_RUN(height, width) run_##height##x##width,
#define EACH_HEIGHT(X, v) X(1, v) X(2, v) X(3, v) X(4, v) X(5, v) X(6, v) X(7, v) X(8, v) X(9, v)
#define EACH_SHAPE(X) EACH_HEIGHT(X, 0) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)

EACH_SHAPE(DEFINE_RUN)
static tile_run *const runs[] = {EACH_SHAPE(NAME_RUN)};

/* All rows of one strip of columns, in tiles whose heights differ by at most one. */
static void run_strip(const product *p, i64 vectors, i64 column) {
    i64 tiles = ceil_div(p->rows, rows_beside(max_of(vectors, 1))), height = p->rows / tiles,
        tall = p->rows % tiles * (height + 1);
    if (p->ahead && p->depth)
        p->ahead->step = ceil_div(p->ahead->quota * vectors * LANES, p->columns * tiles * ceil_div(p->depth, STRETCH));
    if (tall) runs[vectors * MAX_ROWS + height](p, 0, tall, column);
    runs[vectors * MAX_ROWS + height - 1](p, tall, p->rows, column);
}

static i64 widest_tile(i64 rows) {
    i64 vectors = MAX_VECTORS;
    while (rows_beside(vectors) < min_of(rows, GOOD_ROWS)) vectors--;
    return vectors;
}

i64 FN(product_panel)(i64 rows) { return widest_tile(rows) == MAX_VECTORS ? MAX_VECTORS * LANES : PRODUCT_PANEL; }

void FN(product_run)(const product *p) {
    if (!p->rows) return;
    i64 widest = widest_tile(p->rows), column = 0;
    for (i64 left = p->columns / LANES; left;) {
        /* A strip of one vector loads more than it multiplies, so the last two strips share what is left. */
        i64 vectors = left == widest + 1 ? ceil_div(left, 2) : min_of(left, widest);
        run_strip(p, vectors, column);
        left -= vectors;
        column += vectors * LANES;
    }
    if (column < p->columns) run_strip(p, 0, column);
}

static double cycles(const product *p, double depth) {
    if (!p->rows) return 0;
    const double multiply = 0.5, latency = 4; /* a cycle multiplies two vectors, and loads two */
    i64 all = ceil_div(p->columns, LANES), strips = ceil_div(all, widest_tile(p->rows));
    i64 tiles = ceil_div(p->rows, rows_beside(ceil_div(all, strips)));
    double vectors = (double)all / (double)strips, rows = (double)p->rows / (double)tiles;
    double loads = vectors + rows * (all > 1 ? 0.5 : 0.6) + 1; /* with one vector, each multiplication has its own */
    double busy = rows * vectors * multiply > latency ? rows * vectors * multiply : latency;
    double term = (busy > loads ? busy : loads) + loads / 8;
    return 80 + (double)(strips * tiles) * (20 + 2 * rows * vectors * multiply + depth * term);
}

const product_kernel FN(product_kernel) = {FN(product_run), LANES, PRODUCT_PANEL, LANES == 4 ? 30e9 : 100e9, cycles};
