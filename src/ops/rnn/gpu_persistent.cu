/* All turns of gpu_cell.cuh in one launch.
 * Tile:  a team of BLOCKS blocks takes one direction of up to COLUMNS sequences. Each block has UNITS of the units, and
 *        their weights for good. A thread has one unit of ITEMS sequences, and their states in registers.
 * Flow:  advance the cells; put what they send in the team's vector; tell the team; store results and fetch the next
 *        turn's inputs while that travels; wait for the team; multiply.
 * Why:   a step is a chain of latencies, and the exchange is the longest. One block needs only its barrier. A cluster
 *        sends into each other's shared memory, where the bytes' arrival is the signal. A grid meets in L2.
 *        Two vectors take turns, and no block can be two turns ahead of another, so nothing else needs a barrier. */
#include "ops/rnn/gpu_args.h"
#include "ops/rnn/gpu_product.cuh"

#define IN_CLUSTER (SCOPE == 1)
#define IN_GRID (SCOPE == 2)
#define DOWN (THREADS / UNITS) /* sequences whose cells advance side by side */
#define ITEMS CEIL_DIV(COLUMNS, DOWN)
#define PIECES (BLOCK_DEPTH / PIECE) /* that a block sends for each sequence */

struct team {
    int rank, columns;
    char *vectors;
    u64 *mailboxes;
    u32 *counter;
};

DEVICE char *vector_of(const team &t, u32 turn) { return t.vectors + turn % 2 * VECTOR_BYTES; }
DEVICE bool speaks_for_block() { return thread_id() == THREADS - 1; } /* it is the least likely to have cells */

/* Follows a barrier, after which the block's own part of the vector is complete. */
DEVICE void tell_team(const team &t, u32 turn) {
#if IN_CLUSTER
    const int messages = PIECES * COLUMNS, senders = MAX(THREADS / messages, 1);
    u64 *box = t.mailboxes + turn % 2;
    if (speaks_for_block()) mailbox_expect(box, (BLOCKS - 1) * PIECES * 16 * t.columns);
    UNROLL
    for (int i = 0; i < messages; i += THREADS) {
        u32 message = (u32)(i + thread_id()) % messages, sender = (u32)(i + thread_id()) / messages;
        if (sender >= senders || message / PIECES >= t.columns) continue;
        char *piece =
            vector_of(t, turn) + vector_offset(message / PIECES, t.rank * BLOCK_DEPTH + message % PIECES * PIECE);
        u32 words[4];
        load_words(words, piece, 16);
        UNROLL
        for (int on = 1; on < BLOCKS; on += senders) /* each block starts with another, so that none gets all at once */
            if (on + sender < BLOCKS) mailbox_send((t.rank + on + sender) % BLOCKS, piece, words, box);
    }
#elif IN_GRID
    if (speaks_for_block()) counter_raise(t.counter);
#endif
}

DEVICE void wait_for_team(const team &t, u32 turn) {
#if IN_CLUSTER
    mailbox_wait(t.mailboxes + turn % 2, turn / 2);
#elif IN_GRID
    if (speaks_for_block()) counter_wait(t.counter, (turn + 1) * BLOCKS);
    block_barrier();
#endif
}

DEVICE team join_team(const rnn_persistent_args &args, int number, int columns, char *room) {
    team t = {(int)((u32)block_id() % BLOCKS), columns, room + 16, (u64 *)room,
              args.counters + number * RNN_COUNTER_WORDS};
    if (IN_GRID) t.vectors = args.exchange + (i64)number * 2 * VECTOR_BYTES;
#if IN_CLUSTER
    if (thread_id() < 2) mailbox_open(t.mailboxes + thread_id());
    cluster_barrier();
#endif
    return t;
}

KERNEL(rnn_persistent, rnn_persistent_args, THREADS, 1) {
    const rnn_layer &l = args.layer;
    u32 number = (u32)block_id() / BLOCKS, overall = (u32)args.first_team + number;
    int direction = overall % DIRECTIONS, first = overall / DIRECTIONS * (int)args.slice;
    float *sums = (float *)(shared_memory() + ROOM_BYTES);
    team t = join_team(args, number, (int)MIN(args.slice, l.time.batch - first), (char *)sums + SUMS_BYTES);
    lane_weights weights;
    take_weights(weights, (const elem *)l.weights[direction].recurrent, t.rank, shared_memory());

    /* A cell past the last unit or sequence has length 0 and state 0, so it sends zeros and touches no tensor. */
    int row = (u32)thread_id() % UNITS, unit = t.rank * UNITS + row, column = (u32)thread_id() / UNITS;
    bool has_cells = column < MIN(DOWN, t.columns), real[ITEMS];
    cell_place places[ITEMS];
    cell_state states[ITEMS];
    cell_inputs inputs[ITEMS] = {};
    float bias[4];
    cell_biases(bias, l, direction, MIN(unit, HIDDEN - 1));
    UNROLL
    for (int i = 0; i < ITEMS; i++) {
        real[i] = has_cells && unit < HIDDEN && column + i * DOWN < t.columns;
        places[i] = cell_place_of(l, direction, unit, real[i] ? first + column + i * DOWN : first);
        places[i].sequence = first + column + i * DOWN, places[i].length *= real[i];
        states[i] = real[i] ? cell_start(l, places[i]) : cell_state();
    }
    for (int i = thread_id(); i < SUMS_BYTES / 4; i += THREADS) sums[i] = 0;
    block_barrier();

    cell_time now = cell_time_of(l, direction, 0), next = cell_time_of(l, direction, 1);
    NO_UNROLL
    for (u32 turn = 0;; turn++) {
        cell_results results[ITEMS];
        if (has_cells) {
            UNROLL
            for (int i = 0; i < ITEMS; i++) {
                float v[4];
                UNROLL
                for (int g = 0; g < CELL_SUMS; g++)
                    v[g] = read_sum(sums, MIN(column + i * DOWN, COLUMNS - 1), g * UNITS + row);
                results[i] = cell_advance(states[i], inputs[i], v, bias, is_live(places[i], now));
            }
            UNROLL
            for (int f = 0; f < ITEMS * CELL_SENDS; f++) {
                int i = f / CELL_SENDS, g = f % CELL_SENDS;
                char *to =
                    vector_of(t, turn) + vector_offset(column, t.rank * BLOCK_DEPTH + g * UNITS + row) + i * DOWN * 64;
                if (!i || column + i * DOWN < COLUMNS) set_f32(*(elem *)to, results[i].sent[g]);
            }
        }
        block_barrier();
        bool last = turn == last_turn(l);
        if (!last) tell_team(t, turn);
        cell_time later = cell_time_of(l, direction, turn + 2);
        if (has_cells) {
            UNROLL
            for (int i = 0; i < ITEMS; i++) cell_fetch(inputs[i], l, places[i], next);
            UNROLL
            for (int i = 0; i < ITEMS; i++)
                if (real[i]) cell_save(results[i], l, places[i], now);
        }
        if (last) break;
        wait_for_team(t, turn);
        /* TF32's mask, which only seems to depend on the turn. */
        multiply(sums, weights, vector_of(t, turn), t.columns, 0xffffe000 | turn / 0x80000001);
        block_barrier();
        now = next, next = later;
    }
    UNROLL
    for (int i = 0; i < ITEMS; i++)
        if (real[i]) cell_finish(l, places[i], states[i]);
#if IN_CLUSTER
    cluster_barrier(); /* no block leaves while its messages travel */
#endif
}
