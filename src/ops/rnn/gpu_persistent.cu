/* All turns of gpu_cell.cuh in one launch.
 * Tile:  a team of BLOCKS blocks takes one direction of up to COLUMNS sequences. Each block has UNITS of the units,
 *        and their weights for good. A thread has OWN_UNITS units of OWN_COLUMNS sequences, with their states.
 * Flow:  advance the cells; tell the team what they send; while that travels, store the results and fetch the next
 *        turn's inputs; wait for the team; multiply.
 * Why:   nothing that a step waits for leaves the chip. */
#include "ops/rnn/gpu_exchange.cuh"

#define DOWN (THREADS / UNITS)      /* unless DIRECT: sequences whose cells advance side by side */
#define SHARERS MAX(4 / COLUMNS, 1) /* if DIRECT: lanes that get the same sums, and take different groups */
#define OWN_UNITS (DIRECT ? CEIL_DIV(GROUPS, SHARERS) : 1)
#define OWN_COLUMNS (DIRECT ? CEIL_DIV(COLUMNS, 4) : CEIL_DIV(COLUMNS, MAX(DOWN, 1)))
#define ITEMS (OWN_UNITS * OWN_COLUMNS)
#define LEAD (BLOCKS == 1 ? 2 : 1) /* turns from a load to its use: one block's turn is shorter than a load */
#define PREFETCH_TURNS 4

/* The unit and the sequence of a thread's i-th cell, among the block's, if it is in_tile. */
DEVICE int own_group(int i) { return i / OWN_COLUMNS * SHARERS + lane_id() % 4 / COLUMNS; }
DEVICE int own_unit(int i) {
    return DIRECT ? (wave_id() * GROUPS + own_group(i)) * 8 + lane_id() / 4 : (u32)thread_id() % UNITS;
}

DEVICE int own_column(int i) {
    int j = i % OWN_COLUMNS;
    if (!DIRECT) return (u32)thread_id() / UNITS + j * DOWN;
    return COLUMNS < 8 ? lane_id() % 4 % COLUMNS : j / 2 * 8 + lane_id() % 4 * 2 + j % 2;
}

DEVICE bool in_tile(int i) {
    if (DIRECT) return GROUPS % SHARERS == 0 || own_group(i) < GROUPS;
    return thread_id() < DOWN * UNITS && own_column(i) < COLUMNS;
}

/* A thread's cells. One past the last unit or sequence has length 0 and state 0, so it sends zeros. */
struct cells {
    bool any, real[ITEMS];
    cell_place place[ITEMS];
    cell_state state[ITEMS];
    cell_inputs inputs[LEAD][ITEMS];
    float bias[OWN_UNITS][4], sums[ITEMS][4];
};

DEVICE cells take_cells(const rnn_layer &l, const team &t, int direction, int first_sequence) {
    cells c = {DIRECT || own_column(0) < MIN(DOWN, t.columns)};
    UNROLL
    for (int i = 0; i < ITEMS; i++) {
        int unit = t.rank * UNITS + own_unit(i);
        if (i % OWN_COLUMNS == 0) cell_biases(c.bias[i / OWN_COLUMNS], l, direction, MIN(unit, HIDDEN - 1));
        c.real[i] = in_tile(i) && unit < HIDDEN && own_column(i) < t.columns;
        c.place[i] = cell_place_of(l, direction, MIN(unit, HIDDEN - 1), c.real[i] ? first_sequence + own_column(i) : 0);
        c.place[i].length *= c.real[i];
        if (c.real[i]) c.state[i] = cell_start(l, c.place[i]);
    }
    return c;
}

DEVICE void advance_cells(cell_results *results, cells &c, cell_time now, const team &t, u32 turn) {
    UNROLL
    for (int i = 0; i < ITEMS; i++)
        results[i] =
            cell_advance(c.state[i], c.inputs[0][i], c.sums[i], c.bias[i / OWN_COLUMNS], is_live(c.place[i], now));
    UNROLL
    for (int f = 0; f < ITEMS * CELL_SENDS; f++) {
        int i = f / CELL_SENDS, g = f % CELL_SENDS;
        char *to = outbox_of(t, turn) + outbox_offset(t, own_column(0), g * UNITS + own_unit(i));
        to += (own_column(i) - own_column(0)) * 64; /* a constant, which saves registers */
        if ((!DIRECT && !i) || in_tile(i))
            set_f32(*(elem *)to, f32_from_bits(as_operand(f32_bits(results[i].sent[g]))));
    }
}

/* Moves the inputs on by a turn, and starts loading those of the time `when`. */
DEVICE void fetch_inputs(cells &c, const rnn_persistent_args &args, cell_time when, u32 turn) {
    UNROLL
    for (int i = 0; i < ITEMS; i++) {
        c.inputs[0][i] = c.inputs[LEAD - 1][i];
        cell_fetch(&c.inputs[LEAD - 1][i], args.layer, c.place[i], when, true);
    }
    if (BLOCKS > 1 && !args.prefetches) return; /* one block has no wait in which to hide a branch */
    cell_time later = cell_time_of(args.layer, c.place[0].direction, turn + PREFETCH_TURNS);
    UNROLL
    for (int i = 0; i < ITEMS; i++) cell_fetch(nullptr, args.layer, c.place[i], later, args.prefetches);
}

/* A DIRECT lane picks its cells' sums from its own. */
DEVICE void pick_sums(cells &c, const lane_sums &mine) {
    UNROLL
    for (int f = 0; f < ITEMS * CELL_SUMS * SHARERS; f++) {
        int sharer = f % SHARERS, g = f / SHARERS % CELL_SUMS, i = f / SHARERS / CELL_SUMS, j = i % OWN_COLUMNS;
        int group = i / OWN_COLUMNS * SHARERS + sharer, half = group * CELL_SUMS + g;
        if (group < GROUPS && (!sharer || own_group(i) == group))
            c.sums[i][g] = sum_at(mine, half / 2, j / 2, half % 2 * 2 + j % 2);
    }
}

DEVICE void share_sums(cells &c, const lane_sums &mine, float *shared) {
    if (BY_FMA) write_quarter_sums(shared, mine);
    else write_sums(shared, mine);
    block_barrier();
    UNROLL
    for (int f = 0; f < ITEMS * CELL_SUMS; f++) {
        int i = f / CELL_SUMS, g = f % CELL_SUMS, column = i ? MIN(own_column(i), COLUMNS - 1) : own_column(0);
        if (c.any) c.sums[i][g] = read_sum(shared, column, g * UNITS + own_unit(i));
    }
}

KERNEL(rnn_persistent, rnn_persistent_args, THREADS, 1) {
    const rnn_layer &l = args.layer;
    u32 number = (u32)args.first_team + (u32)block_id() / BLOCKS;
    int direction = number % DIRECTIONS, first = number / DIRECTIONS * (int)args.slice;
    float *sums = (float *)(shared_memory() + ROOM_BYTES);
    team t = join_team(args.rings, (int)MIN(args.slice, l.time.batch - first), (char *)sums + SUMS_BYTES);
    cells c = take_cells(l, t, direction, first);
    lane_weights weights;
    take_weights(weights, (const elem *)l.weights[direction].recurrent, t.rank, shared_memory());

    cell_time now = cell_time_of(l, direction, 0), next = cell_time_of(l, direction, 1);
    if (LEAD > 1) fetch_inputs(c, args, next, 0);
    NO_UNROLL
    for (u32 turn = 0;; turn++) {
        cell_results results[ITEMS] = {};
        if (c.any) advance_cells(results, c, now, t, turn);
        block_barrier();
        tell_team(t, turn);
        cell_time after = cell_time_of(l, direction, turn + 2);
        if (BLOCKS == 1 || c.any) {
            fetch_inputs(c, args, LEAD > 1 ? after : next, turn);
            UNROLL
            for (int i = 0; i < ITEMS; i++) cell_save(results[i], l, c.place[i], now, c.real[i]);
        }
        now = next, next = after;
        wait_for_team(t, turn);
        u32 tf32_mask = 0xffffe000 | turn / 0x80000001; /* it only seems to depend on the turn: see low_part */
        lane_sums mine = multiply(weights, vector_of(t, turn), t.columns, tf32_mask);
        if (DIRECT) pick_sums(c, mine);
        else share_sums(c, mine, sums);
        if (turn == last_turn(l)) break;
    }
    UNROLL
    for (int i = 0; i < ITEMS; i++)
        if (c.real[i]) cell_finish(l, c.place[i], c.state[i]);
    leave_team();
}
