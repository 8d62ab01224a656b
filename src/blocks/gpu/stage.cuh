/* Moving a stretch of memory through shared memory, 16 bytes at a time wherever it starts and ends. Every thread of a
 * block of THREADS calls these. A stretch needs 16 bytes more room than its size, as it keeps its alignment. */
#pragma once

#include "blocks/gpu/common.cuh"

template <typename type> DEVICE type *staged_at(char *room, const type *memory) {
    return (type *)(room + (u32)(u64)memory % 16);
}

template <typename type> DEVICE void stage_move(type *to, const type *from, int count, bool in) {
    const int pack = 16 / sizeof(type);
    int head = MIN(count, (int)((0 - (u32)(u64)(in ? from : to)) % 16 / sizeof(type)));
    int tail = count - (count - head) % pack;
    NO_UNROLL
    for (int i = head + thread_id() * pack; i < tail; i += THREADS * pack) {
        if (in) copy_async(to + i, from + i, 16, true, false);
        else *(bytes16 *)(to + i) = *(const bytes16 *)(from + i);
    }
    int edge = thread_id() < head ? thread_id() : tail + thread_id() - head;
    if (edge < count) to[edge] = from[edge];
}

/* Gives where the stretch will be after stage_wait. */
template <typename type> DEVICE type *stage_in(char *room, const type *from, int count) {
    type *to = staged_at(room, from);
    stage_move(to, from, count, true);
    return to;
}

DEVICE void stage_wait() {
    copy_commit();
    copy_wait(0);
    block_barrier();
}

/* After a barrier. */
template <typename type> DEVICE void stage_out(type *to, char *room, int count) {
    stage_move(to, staged_at(room, to), count, false);
}
