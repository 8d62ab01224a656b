/* The micro-kernel for narrow numbers: bf16 on AVX-512-BF16 or AMX, and i8 on VNNI or AMX.
 *
 * These units multiply words. A word is 32 bits that hold neighbouring terms of a sum, two of bf16 or four of i8, and
 * the dot product of two words is added to a sum in f32 or i32. For every row m and column n, on one thread:
 *
 *     c[m * c_row + n]  =  (or +=)  sum over s < steps and w < words of
 *                                   a[m * a_row + A(s) + w] . b[n / 16 * b_strip + B(s) + w * b_word + n % 16]
 *
 *     A(s), B(s)  =  s * a_step, s * b_step    or  step_list[s].a, step_list[s].other
 *
 * - Columns are rounded up to a multiple of DOT_SIDE, and rows may be. The memory must be there, and may hold anything.
 * - An element's bits depend on the unit, and not on `rows` or `columns`. NaN and infinity behave as in f32, but
 *   subnormal numbers count as 0, and i32 wraps around.
 * - It is fastest with DOT_SIDE words in a step, and rows that start on cache lines.
 *
 * Only the files named *.dots.c hold these instructions. They are compiled once, as avx512 and on x86-64 alone. */
#pragma once

#include "blocks/cpu/box.h"
#include "blocks/cpu/product.h"

enum { DOT_SIDE = 16 };

typedef struct {
    i64 rows, columns, steps;
    i64 words; /* 1 to DOT_SIDE */
    const u32 *a, *b;
    float *c; /* for i8, the bits of i32 */
    i64 a_row, c_row, b_word, b_strip, a_step, b_step;
    const offset_pair *step_list; /* NULL means the strides */
    bool accumulate;              /* otherwise `c` is never read */
    lookahead *ahead;             /* may be NULL */
} dot_product;

typedef struct {
    const char *name; /* for the texts of choices; it is the value of KILN_ISA that brings the unit */
    void (*run)(const dot_product *p);
    void (*rest)(void); /* a thread calls it after its last product, before it leaves the library */
    /* Copies a box of bf16 or i8 into words. axis[0] is that of the terms: its size counts elements, and its buffer
     * stride is from word to word. The last word is filled up with zeros. The buffer need not be aligned at all. */
    void (*pack)(void *words, const void *tensor, const box *b);
    double (*pack_cycles)(const box *b);
    void (*store)(const float *buffer, void *tensor, const box *b); /* a faster box_store, for bf16 alone */
    /* Likewise for bf16 alone: turns a run of f32 into words, with zeros up to a multiple of DOT_SIDE. */
    void (*round)(u32 *words, const float *from, i64 count);

    /* For cost models: the rows that are computed together, and the cycles that a row takes for DOT_SIDE columns, as
     * a cost for each step and for each word. As in product.h, a cycle is the time of two multiplications in f32.
     */
    int rows;
    double step_cycles, word_cycles;
} dot_unit;

/* The best that the device has for a type, or NULL. */
const dot_unit *dot_unit_of(const kiln_device *device, u32 type);

static inline i64 terms_in_word(u32 type) { return type == KILN_I8 ? 4 : 2; }

static inline i64 words_of(u32 type, i64 terms) { return ceil_div(terms, terms_in_word(type)); }

/* A run of words is cut into equal steps. The last may reach past them, as far as a multiple of DOT_SIDE, and both
 * sides must have zeros there. */
static inline i64 dot_steps(i64 words) { return ceil_div(words, DOT_SIDE); }
static inline i64 dot_step_words(const dot_unit *u, i64 words) {
    if (words <= DOT_SIDE) return max_of(words, 1);
    return u->word_cycles > 0 ? ceil_div(words, dot_steps(words)) : DOT_SIDE;
}

/* Runs a product whose terms are one such run, in `a` and in `b` alike. */
static inline void dot_run(const dot_unit *u, dot_product p, i64 words) {
    p.steps = dot_steps(words), p.words = p.a_step = dot_step_words(u, words), p.b_step = p.words * p.b_word;
    u->run(&p);
}

static inline double dot_cycles(const dot_unit *u, i64 rows, i64 columns, i64 steps, i64 words) {
    const double storing = 2;
    double each = storing + (double)steps * (u->step_cycles + (double)words * u->word_cycles);
    return 100 + (double)(round_up(rows, u->rows) * ceil_div(columns, DOT_SIDE)) * each;
}

/* The time of a bf16 product with full steps, against that of the same in f32. */
static inline double dot_cost(const dot_unit *u) { return u->step_cycles / DOT_SIDE + u->word_cycles; }

/* Like `pack`, but one axis is cut into runs of so many elements, which start `stride` words apart in the buffer.
 * The box must have an axis to spare. */
void dot_pack_runs(const dot_unit *u, u32 *words, const void *tensor, box b, int axis, i64 run, i64 stride);

/* The address of something in a *.dots.c file, or NULL where those are not built. */
#ifdef __x86_64__
#define DOTS_ADDRESS(name) (&(name))
#else
#define DOTS_ADDRESS(name) NULL
#endif

/* What the units are made of. */
void dots_vector_bf16(const dot_product *p);
void dots_vector_i8(const dot_product *p);
void dots_amx_bf16(const dot_product *p);
void dots_amx_i8(const dot_product *p);
void dots_amx_rest(void);
void words_pack(void *words, const void *tensor, const box *b);
double words_pack_cycles(const box *b);
void words_round(u32 *words, const float *from, i64 count);
void words_store(const float *buffer, void *tensor, const box *b);
