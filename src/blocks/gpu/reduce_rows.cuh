/* A reduction's grid for rows that follow each other in memory (reduce_rows_for). A block stages some whole rows, and
 * TEAM lanes share each. The rows past the last are worked on too, and hold junk. */
#pragma once

#include "blocks/gpu/reduce_join.cuh"
#include "blocks/gpu/stage.cuh"

enum { TEAMS = THREADS / TEAM };

struct row_block {
    reduce_place place; /* for join_lanes */
    i64 first, start;   /* its first row, and its first element */
    int rows, length;
    int terms; /* of this lane, which has every TEAM-th */
};

DEVICE row_block row_block_of(const reduce_grid &g) {
    int lane = (u32)thread_id() % TEAM, length = (int)g.summed.count;
    i64 first = (i64)block_id() * g.staged_rows;
    reduce_place place = {lane, TEAM, (int)((u32)thread_id() / TEAM), TEAMS, 1};
    return row_block{place,          first,
                     first * length, (int)MIN(g.staged_rows, g.kept.count - first),
                     length,         (int)CEIL_DIV((u32)(length - lane), TEAM)};
}

/* For the k-th operand that is staged. The tallies come first. */
DEVICE char *room_of(const reduce_grid &g, int k) { return shared_memory() + THREADS * sizeof(u64) + k * g.room_bytes; }
