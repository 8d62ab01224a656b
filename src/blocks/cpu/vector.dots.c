/* The micro-kernel of dots.h on AVX-512-BF16 and VNNI.
 * Tile:  up to 6 rows by up to 4 vectors of sums in registers.
 * Flow:  for each word, load the vectors of b, then broadcast each row's word of a and multiply; store once.
 * Why:   VNNI wants one side without a sign. So 128 is added to a, and what a row of zeros then gives is taken off. */
#include "blocks/cpu/dots.h"

#include "blocks/cpu/vec.h"

enum { MAX_ROWS = 6, MAX_VECTORS = 4 };

typedef struct {
    u32 type;
    int rows, vectors;
} tile_shape;

typedef vec tile_sums[MAX_ROWS][MAX_VECTORS];

INLINE vec add_dots(u32 type, vec sums, __m512i a, vec b) {
    if (type == KILN_BF16) return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
    return (vec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)((uvec)a ^ 0x80808080u), (__m512i)b);
}

/* With `zeros`, they stand in for a. */
INLINE void add_step(const dot_product *p, tile_shape s, tile_sums sums, const u32 *a, const u32 *b, bool zeros) {
    const i64 a_row = p->a_row, b_strip = p->b_strip, b_word = p->b_word;
    const u32 *end = a + p->words;
    do {
        vec right[MAX_VECTORS];
        UNROLL
        for (int v = 0; v < s.vectors; v++) right[v] = vec_load((const float *)b + v * b_strip);
        UNROLL
        for (int r = 0; r < s.rows; r++) {
            __m512i left = zeros ? _mm512_setzero_si512() : _mm512_broadcastd_epi32(_mm_loadu_si32(a + r * a_row));
            UNROLL
            for (int v = 0; v < s.vectors; v++) sums[r][v] = add_dots(s.type, sums[r][v], left, right[v]);
        }
    } while (b += b_word, ++a < end);
}

INLINE void add_steps(const dot_product *p, tile_shape s, tile_sums sums, const u32 *a, const u32 *b, bool zeros) {
    for (i64 i = 0; i < p->steps; i++) {
        offset_pair at = p->step_list ? p->step_list[i] : (offset_pair){i * p->a_step, i * p->b_step};
        if (p->ahead) lookahead_step(p->ahead);
        add_step(p, s, sums, a + at.a, b + at.other, zeros);
    }
}

INLINE void run_tile(const dot_product *p, tile_shape s, i64 row, i64 strip, const vec *start) {
    float *c = p->c + row * p->c_row + strip * LANES;
    tile_sums sums;
    UNROLL
    for (int i = 0; i < s.rows * s.vectors; i++) {
        int r = i / s.vectors, v = i % s.vectors;
        sums[r][v] = p->accumulate ? vec_load(c + r * p->c_row + v * LANES) : vec_zero();
        if (s.type == KILN_I8) sums[r][v] = (vec)((uvec)sums[r][v] - (uvec)start[v]);
    }
    add_steps(p, s, sums, p->a + row * p->a_row, p->b + strip * p->b_strip, false);
    const i64 c_row = p->c_row;
    UNROLL
    for (int i = 0; i < s.rows * s.vectors; i++)
        vec_store(c + i / s.vectors * c_row + i % s.vectors * LANES, sums[i / s.vectors][i % s.vectors]);
}

INLINE void run_strips(const dot_product *p, u32 type, int vectors, i64 strip) {
    tile_sums excess = {0};
    if (type == KILN_I8) add_steps(p, (tile_shape){type, 1, vectors}, excess, p->a, p->b + strip * p->b_strip, true);
    i64 row = 0;
    for (; row + MAX_ROWS <= p->rows; row += MAX_ROWS)
        run_tile(p, (tile_shape){type, MAX_ROWS, vectors}, row, strip, excess[0]);
    for (; row + 2 <= p->rows; row += 2) run_tile(p, (tile_shape){type, 2, vectors}, row, strip, excess[0]);
    if (row < p->rows) run_tile(p, (tile_shape){type, 1, vectors}, row, strip, excess[0]);
}

INLINE void run(const dot_product *p, u32 type) {
    i64 strips = ceil_div(p->columns, LANES), strip = 0;
    i64 visits = ceil_div(strips, MAX_VECTORS) * ceil_div(p->rows, MAX_ROWS) * p->steps;
    if (p->ahead && visits) p->ahead->step = ceil_div(p->ahead->quota, visits);
    for (; strip + MAX_VECTORS <= strips; strip += MAX_VECTORS) run_strips(p, type, MAX_VECTORS, strip);
    if (strips - strip == 3) run_strips(p, type, 3, strip);
    if (strips - strip == 2) run_strips(p, type, 2, strip);
    if (strips - strip == 1) run_strips(p, type, 1, strip);
}

void dots_vector_bf16(const dot_product *p) { run(p, KILN_BF16); }
void dots_vector_i8(const dot_product *p) { run(p, KILN_I8); }
