/* Joining what the threads of a reduction's grid have found. A tally is a float, or a key from key_of. */
#pragma once

#include "blocks/gpu/reduce_grid.cuh"
#include "blocks/reducer_inline.h"

#if LOCATES
typedef u64 tally;
DEVICE tally joined(int, tally a, tally b) { return MAX(a, b); }
DEVICE tally tally_of_lane(tally t, int mask) {
    return (u64)wave_read_xor((u32)(t >> 32), mask) << 32 | wave_read_xor((u32)t, mask);
}
#else
typedef float tally;
DEVICE tally joined(int join, tally a, tally b) {
    if (join == JOIN_LARGEST) return a > b || a != a ? a : b;
    return join == JOIN_SUM ? a + b : join == JOIN_PRODUCT ? a * b : fmaxf(a, b);
}
DEVICE tally tally_of_lane(tally t, int mask) { return wave_read_xor(t, mask); }
#endif

/* Gives each thread the SUMS tallies of all its term lanes, joined in a fixed order: by shuffles within a wave, and by
 * shared memory across waves. Every thread must call it, and shared memory must have room for the tallies of all. */
DEVICE void join_lanes(const reduce_place &p, int join, tally *tallies) {
    int threads = p.term_lanes * p.kept_lanes, high = p.lane_step * p.term_lanes, low = MAX(p.lane_step, WAVE);
    NO_UNROLL
    for (int mask = p.lane_step; mask < MIN(high, WAVE); mask *= 2) {
        UNROLL
        for (int j = 0; j < SUMS; j++) tallies[j] = joined(join, tallies[j], tally_of_lane(tallies[j], mask));
    }
    if (high <= low) return;
    tally *mine = (tally *)shared_memory() + thread_id();
    int behind = thread_id() & (high - low); /* how far back the row's first wave has the same lane */
    block_barrier();
    UNROLL
    for (int j = 0; j < SUMS; j++) mine[j * threads] = tallies[j];
    block_barrier();
    if (!behind) {
        UNROLL_BY_4
        for (int at = low; at < high; at += low) {
            UNROLL
            for (int j = 0; j < SUMS; j++) tallies[j] = joined(join, tallies[j], mine[j * threads + at]);
        }
        UNROLL
        for (int j = 0; j < SUMS; j++) mine[j * threads] = tallies[j];
    }
    block_barrier();
    UNROLL
    for (int j = 0; j < SUMS; j++) tallies[j] = mine[j * threads - behind];
}
