/* The micro-kernel of dots.h on AMX.
 * Tile:  32 x 32 sums in tile registers 0 to 3; a step of a is in 4 and 5, and one of b in 6 and 7.
 * Flow:  32 rows of a meet all columns of b, which streams past them, before the next rows are touched.
 * Why:   four products for four loads is the best that eight registers allow. A convolution's steps overlap in a, so
 *        that is the side which fits the level-1 cache. */
#include "blocks/cpu/dots.h"

#include "blocks/cpu/vec.h"

enum { WORD_BYTES = 4, BLOCK = 2 * DOT_SIDE };

typedef struct {
    _Alignas(64) u8 palette;
    u8 reserved[15];
    u16 row_bytes[16];
    u8 rows[16];
} tile_config;

/* GCC's tile intrinsics do not say which memory they touch. */
INLINE void settle_memory(const void *also) { __asm__ volatile("" : : "r"(also) : "memory"); }

/* Loading a configuration is slow, so it stays from one product to the next. Other libraries may have changed it. */
static void configure(i64 words) {
    tile_config c;
    _tile_storeconfig(&c);
    settle_memory(&c);
    const u8 w = (u8)words, bytes = (u8)(words * WORD_BYTES);
    const tile_config wanted = {1, {0}, {64, 64, 64, 64, bytes, bytes, 64, 64}, {16, 16, 16, 16, 16, 16, w, w}};
    if (!memcmp(&c, &wanted, sizeof c)) return;
    settle_memory(&wanted);
    _tile_loadconfig(&wanted);
    settle_memory(&wanted);
}

void dots_amx_rest(void) { _tile_release(); }

/* A register's number must be a literal. */
#define MULTIPLY(type, sums, a, b)                                                                                     \
    if ((type) == KILN_I8) _tile_dpbssd(sums, a, b);                                                                   \
    else _tile_dpbf16ps(sums, a, b)
#define EACH_SUM(X, tall, wide, c, c_row)                                                                              \
    X(0, c, c_row);                                                                                                    \
    if (wide) X(1, (c) + DOT_SIDE, c_row);                                                                             \
    if (tall) X(2, (c) + DOT_SIDE * (c_row), c_row);                                                                   \
    if ((tall) && (wide)) X(3, (c) + DOT_SIDE * (c_row) + DOT_SIDE, c_row)
#define ZERO(tile, c, c_row) _tile_zero(tile)
#define LOAD(tile, c, c_row) _tile_loadd(tile, c, (c_row)*WORD_BYTES)
#define STORE(tile, c, c_row) _tile_stored(tile, c, (c_row)*WORD_BYTES)

INLINE void run_block(const dot_product *p, u32 type, bool tall, bool wide, i64 row, i64 column) {
    const i64 a_row = p->a_row, b_word = p->b_word, b_strip = p->b_strip, c_row = p->c_row;
    const u32 *a = p->a + row * a_row, *b = p->b + column / DOT_SIDE * b_strip;
    float *c = p->c + row * c_row + column;
    if (p->accumulate) {
        EACH_SUM(LOAD, tall, wide, c, c_row);
    } else {
        EACH_SUM(ZERO, tall, wide, c, c_row);
    }
    for (i64 i = 0; i < p->steps; i++) {
        offset_pair at = p->step_list ? p->step_list[i] : (offset_pair){i * p->a_step, i * p->b_step};
        LOAD(4, a + at.a, a_row);
        LOAD(6, b + at.other, b_word);
        MULTIPLY(type, 0, 4, 6);
        if (wide) {
            LOAD(7, b + at.other + b_strip, b_word);
            MULTIPLY(type, 1, 4, 7);
        }
        if (tall) {
            LOAD(5, a + at.a + DOT_SIDE * a_row, a_row);
            MULTIPLY(type, 2, 5, 6);
        }
        if (tall && wide) {
            MULTIPLY(type, 3, 5, 7);
        }
        if (p->ahead) lookahead_step(p->ahead);
    }
    EACH_SUM(STORE, tall, wide, c, c_row);
}

INLINE void run(const dot_product *p, u32 type) {
    i64 visits = ceil_div(p->rows, BLOCK) * ceil_div(p->columns, BLOCK) * p->steps;
    if (p->ahead && visits) p->ahead->step = ceil_div(p->ahead->quota, visits);
    configure(p->words);
    for (i64 row = 0; row < p->rows; row += BLOCK)
        for (i64 column = 0; column < p->columns; column += BLOCK)
            run_block(p, type, row + DOT_SIDE < p->rows, column + DOT_SIDE < p->columns, row, column);
    settle_memory(p);
}

void dots_amx_bf16(const dot_product *p) { run(p, KILN_BF16); }
void dots_amx_i8(const dot_product *p) { run(p, KILN_I8); }
