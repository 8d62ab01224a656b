/* Sharing tasks among the threads of a parallel region, for a thread that wants to know its next task before it starts
 * on this one. Threads take ever shorter ranges, so that they mostly work on neighbours and a slow one holds up nobody.
 */
#pragma once

#include "core/base.h"
#include <omp.h>
#include <stdatomic.h>

/* For a parallel region: as many threads as were planned for, unless the caller has since asked OpenMP for fewer. */
static inline int threads_up_to(int planned) { return (int)min_of(planned, omp_get_max_threads()); }

typedef struct {
    i64 count;
    _Atomic i64 taken; /* past the threads' first ranges; starts as 0 */
} task_queue;

typedef struct {
    task_queue *queue;
    i64 threads, reserved, next, end;
} task_cursor;

/* The first range goes by the thread's number, so that one which looks ahead cannot take another's only task. */
static inline task_cursor tasks_join(task_queue *q) {
    i64 threads = omp_get_num_threads(), size = ceil_div(q->count, 2 * threads), first = omp_get_thread_num() * size;
    return (task_cursor){q, threads, threads * size, first, first + size};
}

/* -1 when there is none left. */
static inline i64 tasks_next(task_cursor *c) {
    if (c->next == c->end) {
        i64 size = max_of((c->queue->count - c->reserved - c->queue->taken) / (2 * c->threads), 1);
        c->next = c->reserved + atomic_fetch_add(&c->queue->taken, size);
        c->end = c->next + size;
    }
    return c->next < c->queue->count ? c->next++ : -1;
}
