/* How the blocks of a persistent kernel's team pass their parts of a vector to each other.
 * Flow:  the cells write to the block's outbox; a barrier; tell_team; wait_for_team; the vector is multiplied.
 *        One block needs only the barrier. A cluster sends into each other's shared memory, and a mailbox counts the
 *        bytes. A grid writes to global memory that was blank, and readers try again until no word is.
 * Why:   a step is a chain of latencies, and the exchange is the longest, so the data's arrival is the only signal.
 *        No block can be two turns ahead of another, so two vectors that take turns would be enough. A grid has a ring
 *        of them, so that one fence in FENCE_TURNS comes between blanking a vector and looking at it again. */
#pragma once

#include "ops/rnn/gpu_product.cuh"

#define PIECES (BLOCK_DEPTH / PIECE) /* that a block sends for each sequence */
#define MESSAGES (PIECES * COLUMNS)
#define OUTBOX_BYTES (IN_GRID ? CEIL_DIV(BLOCK_DEPTH, CHUNK) * COLUMNS * 64 : VECTOR_BYTES)
/* Within so many turns of a blanking its thread passes a fence, and within as many more so does each reader. */
#define FENCE_TURNS ((RNN_RING - 1) / 2)

struct team {
    int rank, columns;
    u64 *mailboxes;
    char *outboxes, *ring; /* but for a grid, an outbox is the block's copy of the whole vector */
};

DEVICE char *outbox_of(const team &t, u32 turn) { return t.outboxes + turn % 2 * OUTBOX_BYTES; }
DEVICE int outbox_offset(const team &t, int column, int k) {
    return vector_offset(column, IN_GRID ? k : t.rank * BLOCK_DEPTH + k);
}
DEVICE char *vector_of(const team &t, u32 turn) {
    return IN_GRID ? t.ring + turn % RNN_RING * VECTOR_BYTES : outbox_of(t, turn);
}

DEVICE team join_team(char *rings, int columns, char *shared) {
    u32 number = (u32)block_id() / BLOCKS, rank = (u32)block_id() % BLOCKS;
    team t = {(int)rank, columns, (u64 *)shared, shared + 16, rings + (i64)number * RNN_RING * VECTOR_BYTES};
#if IN_CLUSTER
    if (thread_id() < 2) mailbox_open(t.mailboxes + thread_id());
    cluster_barrier();
#endif
    return t;
}

DEVICE void tell_team(const team &t, u32 turn) {
#if IN_CLUSTER
    const int senders = MAX(THREADS / MESSAGES, 1);
    u64 *box = t.mailboxes + turn % 2;
    if (thread_id() == THREADS - 1) mailbox_expect(box, (BLOCKS - 1) * PIECES * 16 * t.columns);
    UNROLL
    for (int i = 0; i < MESSAGES; i += THREADS) {
        u32 message = (u32)(i + thread_id()) % MESSAGES, sender = (u32)(i + thread_id()) / MESSAGES, words[4];
        if (sender >= senders || message / PIECES >= t.columns) continue;
        char *piece = outbox_of(t, turn) + outbox_offset(t, message / PIECES, message % PIECES * PIECE);
        load_words(words, piece, 16);
        UNROLL
        for (int on = 1; on < BLOCKS; on += senders) /* each block starts with another, so that none gets all at once */
            if (on + sender < BLOCKS) mailbox_send((t.rank + on + sender) % BLOCKS, piece, words, box);
    }
#elif IN_GRID
    const u32 blanks[4] = {RNN_BLANK, RNN_BLANK, RNN_BLANK, RNN_BLANK};
    UNROLL
    for (int i = 0; i < MESSAGES; i += THREADS) {
        u32 column = (u32)(i + thread_id()) / PIECES, k = (u32)(i + thread_id()) % PIECES * PIECE, words[4];
        if (column >= t.columns) continue;
        load_words(words, outbox_of(t, turn) + outbox_offset(t, column, k), 16);
        UNROLL
        for (int j = 0; j < 4; j++) words[j] = MIN(words[j], RNN_BLANK - 1); /* one NaN for another */
        int at = vector_offset(column, t.rank * BLOCK_DEPTH + k);
        store_watched(vector_of(t, turn) + at, words);
        store_watched(vector_of(t, turn + RNN_RING - 2) + at, blanks);
    }
    if (turn % FENCE_TURNS == FENCE_TURNS - 1) grid_fence();
#endif
}

DEVICE void wait_for_team(const team &t, u32 turn) {
#if IN_CLUSTER
    mailbox_wait(t.mailboxes + turn % 2, turn / 2);
#endif
}

/* No block of a cluster may end while its messages travel. */
DEVICE void leave_team() {
#if IN_CLUSTER
    cluster_barrier();
#endif
}
