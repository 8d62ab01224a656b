/* Attention on a CPU: how a problem is cut up, and the memory that a thread works in.
 *
 * The query heads that share a head of k and v are taken together, as the rows of one "group": row r is query
 * r / heads in the group, of head r % heads in the group. A block of such rows meets tiles of keys. */
#pragma once

#include "blocks/cpu/dots.h"
#include "blocks/cpu/tasks.h"
#include "ops/attention/attention.h"

enum {
    MOST_TILE_KEYS = 256,
    MOST_THREADS = 256,
    WORD_ROWS = 32, /* a panel in bf16: as many as one step sums over */
    THIN_ROWS = 4,  /* the thin products may compute rows up to a multiple of this */
    /* Up to these sizes the stack serves, and no workspace is needed. */
    STACK_SCRATCH_FLOATS = 1 << 16,
    STACK_SHARED_FLOATS = 1 << 13,
};

typedef struct {
    i32 rows, keys; /* of a block and of a tile */
    i32 panel;      /* the rows of a block whose scores are held at once */
    i32 splits;     /* forward: the parts that a block's keys are cut into, each a task of its own */
    i32 threads;
    bool thin;            /* forward: too few rows to repay copying k and v, so they are read in place */
    bool two_sweeps;      /* backward: dk and dv get a sweep of their own, and so need no sums in f32 */
    const dot_unit *dots; /* multiplies in bf16; NULL means in f32 */
} attention_tiling;

/* What a thread knows of one row of its block. */
typedef struct {
    i64 head;
    i32 query;
    i32 first, end;    /* the keys that it sees */
    float max, factor; /* backward: p = e^(z - max) factor. Forward: the largest z so far, and in the end the sum. */
    float delta;       /* backward */
} block_row;

/* A thread's buffers. A name that ends in _T is transposed, with keys along its rows. With a dot unit the
 * tiles of k and v hold words, and there are some more buffers of words. */
enum {
    ROWS_INFO,
    ROWS_Q,
    ROWS_O, /* backward: d_o */
    ROWS_SUMS,
    ROWS_DQ,
    TILE_K,
    TILE_K_T,
    TILE_V,
    TILE_V_T,
    TILE_DK,
    TILE_DV,
    PANEL_P,
    PANEL_DS,
    DBIAS_SUMS,
    WORDS_Q,
    WORDS_DO,
    WORDS_Q_T, /* in runs of WORD_ROWS rows */
    WORDS_DO_T,
    WORDS_PANEL, /* forward p, and backward ds */
    WORDS_PAGES, /* the keys of a tile, gathered from their pages */
    PAIRS_P,     /* of the whole block, with two rows in a word */
    PAIRS_DS,
    SUMS_T, /* of dk or dv */
    BUFFERS
};

/* The distance between the rows of a buffer: an odd number of cache lines, so that a column meets every set. */
static inline i64 pitch_of(i64 columns) { return round_up(columns, 16) | 16; }
/* The words of a row of bf16, with their padding. */
static inline i64 padded_words(i64 columns) { return round_up(ceil_div(columns, 2), DOT_SIDE); }

static inline i64 group_rows(const attention_problem *p) { return p->group * p->rule.queries; }
/* Every group has at least one, which in the backward pass writes the zeros of dk and dv. */
static inline i64 group_blocks(const attention_problem *p, i64 rows) {
    return max_of(ceil_div(group_rows(p), rows), 1);
}
/* Forward: a row of one split's result holds o, then its max and its sum. */
static inline i64 partial_floats(const attention_problem *p) { return p->value_size + 2; }

typedef struct {
    const attention_problem *p;
    const call *c;
    attention_tiling tiling;
    i64 head_pitch, value_pitch, key_pitch;
    const struct word_steps *words; /* NULL without a dot unit */
    float score_gain; /* what a panel's scores, and a row's max until its last tile, have yet to be multiplied by */
    dropout_rule dropout;
    float *buffer[BUFFERS];
    lookahead *ahead;
    task_queue *queue;        /* forward: of the blocks and their splits. Backward: of whole groups. */
    float *shared;            /* among the threads: the splits' results, or the sums of dk and dv */
    struct progress *markers; /* backward: one for each thread */
    u32 amax[ATTN_OPERANDS];  /* this thread's, as bits, among which NaN is the largest */
} worker;

struct progress {
    _Alignas(64) _Atomic i64 reached;
};

/* Every thread of a team calls it. */
typedef void attention_pass(worker *w);

extern const struct word_steps attention_word_steps;
ISA_DECLARE(attention_pass, attention_forward);
ISA_DECLARE(attention_pass, attention_backward);
