/* Memory that a thread will move next. A kernel asks for it a few cache lines at a time while it multiplies, so that
 * the wait for memory hides behind the arithmetic. It is only a hint, and changes no result. */
#pragma once

#include "core/base.h"

enum { LINE_BYTES = 64, LOOKAHEAD_PLANES = 256 };

/* So many rows of cache lines, with `gap` bytes from the end of one to the start of the next. */
typedef struct {
    uintptr_t next;
    i64 left, rows; /* lines of this row, and rows with this one */
    i64 row_lines, gap;
} line_plane;

/* A stack: what is needed soonest is added last. What does not fit is left out. */
typedef struct {
    i64 count, lines;
    i64 quota, step; /* the lines to ask for in one product, and at one time */
    line_plane planes[LOOKAHEAD_PLANES];
} lookahead;

static inline void lookahead_clear(lookahead *l) { l->count = l->lines = l->quota = l->step = 0; }

/* `rows` runs of `bytes`, `stride` bytes apart. */
static inline void lookahead_add(lookahead *l, const void *start, i64 bytes, i64 rows, i64 stride) {
    if (l->count == LOOKAHEAD_PLANES) return;
    uintptr_t first = (uintptr_t)start;
    i64 skew = stride % LINE_BYTES ? LINE_BYTES - 1 : (i64)(first % LINE_BYTES);
    i64 lines = ceil_div(skew + bytes, LINE_BYTES);
    l->planes[l->count++] = (line_plane){first, lines, rows, lines, stride - lines * LINE_BYTES};
    l->lines += rows * lines;
}

/* Shares all but the `kept` lowest lines among the next so many products. */
static inline void lookahead_pace(lookahead *l, i64 kept, i64 products) {
    l->quota = ceil_div(max_of(l->lines - kept, 0), products);
}

static inline void lookahead_step(lookahead *l) {
    if (!l->count) return;
    line_plane *p = &l->planes[l->count - 1];
    uintptr_t next = p->next;
    i64 left = p->left, wanted = l->step;
    l->lines -= wanted;
    while (wanted--) {
        __builtin_prefetch((const void *)next, 0, 2); /* it may pass the tensor */
        next += LINE_BYTES;
        if (--left) continue;
        if (--p->rows) next += (uintptr_t)p->gap, left = p->row_lines;
        else if (--l->count) p--, next = p->next, left = p->left;
        else break;
    }
    p->next = next, p->left = left;
    if (!l->count) l->lines = 0;
}
