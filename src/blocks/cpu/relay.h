/* Threads that meet very often: work comes in rounds, each round is cut into the same shares, and none starts until
 * the one before is complete.
 *
 * A share normally stays with one thread, and so in one cache, and a meeting costs two transfers of a cache line. But a
 * thread that has waited a while takes over any share that is not yet begun. So on a busy machine the work goes on at
 * the pace of the threads that are running, where a barrier would wait for the scheduler in every round.
 *
 *     for (i64 round = 0; round < rounds; round++)
 *         for (relay_turn turn = relay_begin(round); relay_next(&r, &turn);) work(round, turn.share);
 */
#pragma once

#include "core/base.h"
#include <sched.h>
#include <stdatomic.h>

/* How many rounds of one share have been begun and done. Both start at 0. */
typedef struct {
    _Alignas(128) _Atomic i64 begun;
    _Alignas(128) _Atomic i64 done;
} relay_leg;

/* One thread's view. */
typedef struct {
    relay_leg *legs; /* one for each share */
    int shares;
    int first, end; /* the shares that are its own */
} relay;

typedef struct {
    i64 round;
    int share; /* what the thread holds, or -1 */
    int next;  /* counted from its first */
} relay_turn;

enum { RELAY_SPINS_TO_TAKE_OVER = 1 << 6, RELAY_SPINS_TO_YIELD = 1 << 11 };

static inline relay_turn relay_begin(i64 round) { return (relay_turn){round, -1, 0}; }

static inline bool relay_take(relay_leg *leg, i64 round) {
    return atomic_load_explicit(&leg->begun, memory_order_relaxed) == round &&
           atomic_compare_exchange_strong(&leg->begun, &round, round + 1);
}

static inline void relay_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* it waits about as long as x86's pause, where "yield" does not wait at all */
#endif
}

/* Hands in the share that the thread holds, and takes another. False when the round is complete. */
static inline bool relay_next(const relay *r, relay_turn *turn) {
    if (turn->share >= 0) atomic_store_explicit(&r->legs[turn->share].done, turn->round + 1, memory_order_release);
    while (turn->next < r->shares) {
        /* Its own come first, and then the others' from the last down, which their owners would reach last. */
        int share = r->first + turn->next++;
        i64 patience = share < r->end ? 0 : RELAY_SPINS_TO_TAKE_OVER;
        if (patience) share = r->first - 1 - (share - r->end);
        turn->share = share < 0 ? share + r->shares : share;
        relay_leg *leg = &r->legs[turn->share];
        for (i64 spins = 0; spins == patience || atomic_load_explicit(&leg->done, memory_order_acquire) <= turn->round;
             spins++) {
            if (spins == patience && relay_take(leg, turn->round)) return true;
            if (spins < RELAY_SPINS_TO_YIELD) relay_pause();
            else sched_yield();
        }
    }
    return false;
}
