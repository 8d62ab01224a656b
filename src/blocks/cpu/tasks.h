/* Sharing tasks among the threads of a parallel region. Each thread owns a run of neighbours, the same in every call,
 * so that what they share stays in its cache. One that is done helps the others, so a slow one holds up nobody. */
#pragma once

#include "core/base.h"
#include <omp.h>
#include <stdatomic.h>

/* For a parallel region: as many threads as were planned for, unless the caller has since asked OpenMP for fewer. */
static inline int threads_up_to(int planned) { return (int)min_of(planned, omp_get_max_threads()); }

enum { MOST_TASK_RUNS = 64 /* more threads than this share runs */ };

typedef struct {
    i64 count;
    struct {
        _Alignas(64) _Atomic i64 taken; /* past the first, which is the owner's; starts as 0 */
    } runs[MOST_TASK_RUNS];
} task_queue;

typedef struct {
    task_queue *queue;
    i64 runs, run, emptied; /* the run that it takes from, and how many it has found empty */
    i64 last, end;          /* the task that it took, and the end of the run */
    bool owns_first;
} task_cursor;

static inline i64 tasks_start(const task_cursor *c, i64 run) { return ceil_div(c->queue->count * run, c->runs); }

static inline task_cursor tasks_join(task_queue *q) {
    i64 runs = min_of(omp_get_num_threads(), MOST_TASK_RUNS), thread = omp_get_thread_num();
    return (task_cursor){q, runs, thread % runs, .owns_first = thread < runs};
}

/* -1 when there is none left. */
static inline i64 tasks_next(task_cursor *c) {
    for (; c->emptied < c->runs; c->emptied++, c->run = c->run + 1 < c->runs ? c->run + 1 : 0) {
        _Atomic i64 *taken = &c->queue->runs[c->run].taken;
        i64 start = tasks_start(c, c->run);
        c->end = tasks_start(c, c->run + 1);
        if (c->owns_first) c->last = start;
        else if (start + 1 < c->end && start + 1 + *taken < c->end) c->last = start + 1 + atomic_fetch_add(taken, 1);
        else c->last = c->end;
        c->owns_first = false;
        if (c->last < c->end) return c->last;
    }
    return -1;
}

/* The task that will probably come next, or -1. It is not taken, so it is only good for looking ahead. */
static inline i64 tasks_peek(const task_cursor *c) { return c->last + 1 < c->end ? c->last + 1 : -1; }
