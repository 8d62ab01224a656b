/* Before an FP8 forward pass on Hopper: lays v out as the tiles that it will have in shared memory.
 * Tile:  COLS keys of one head. Those past the sequence's length become zeros.
 * Why:   the matrix unit takes FP8 only with k along the rows, which for v means transposed, and takes 16-bit weights
 *        only with 16-bit values. Done here it is done once, rather than once for each tile of queries. */
#include "blocks/gpu/hopper_fp8.cuh"
#include "ops/attention/gpu_operands.cuh"
#include "ops/attention/hopper_tiles.cuh"

DEVICE const u8 *value_at(const attention_args &args, place first, int key, int col) {
    return (const u8 *)args.data[ATTN_V] + offset_of(args, ATTN_V, place{first.batch, first.head, first.row + key}) +
           col;
}

/* Byte j of word i changes places with byte i of word j. */
DEVICE void transpose_bytes(u32 *w) {
    u32 a = pick_bytes(w[0], w[1], 0x5140), b = pick_bytes(w[0], w[1], 0x7362);
    u32 c = pick_bytes(w[2], w[3], 0x5140), d = pick_bytes(w[2], w[3], 0x7362);
    w[0] = pick_bytes(a, c, 0x5410), w[1] = pick_bytes(a, c, 0x7632);
    w[2] = pick_bytes(b, d, 0x5410), w[3] = pick_bytes(b, d, 0x7632);
}

/* A wave takes 16 keys, and a lane 4 columns. */
DEVICE void transpose_tile(const attention_args &args, elem *to, place first, int valid) {
    static_assert(FP8 != FP8_BOTH || (THREADS == COLS / 16 * WAVE && VALUE <= 4 * WAVE), "a tile takes one round");
    int col = 4 * lane_id();
    u32 words[16] = {};
    UNROLL
    for (int i = 0; i < 16; i++) {
        int key = 16 * wave_id() + fp8_k_at(i);
        load_if(key < valid && col < VALUE, words[i], value_at(args, first, key, col), 4);
    }
    UNROLL
    for (int i = 0; i < 16; i += 4) transpose_bytes(words + i);
    UNROLL
    for (int i = 0; i < 4; i++)
        if (col < 16 * VALUE_FRAGS)
            *(bytes16 *)tile_at((elem *)shared_memory(), PANEL_COLS, col + i, 8 * wave_id()) =
                bytes16{{words[i], words[4 + i], words[8 + i], words[12 + i]}};
    const u32 ones = TYPE == TYPE_E4M3 ? 0x38383838 : 0x3c3c3c3c;
    ((u32 *)shared_memory())[16 * VALUE_FRAGS * COLS / 4 + thread_id()] = ones;
    block_barrier();
    UNROLL_BY_4
    for (int i = thread_id(); i < VALUE_TILE_BYTES / 16; i += THREADS)
        ((bytes16 *)to)[i] = ((const bytes16 *)shared_memory())[i];
}

DEVICE void widen_tile(const attention_args &args, elem *to, place first, int valid) {
    const int runs = VALUE_TILE_BYTES / COLS / 16;
    UNROLL_BY_4
    for (int i = thread_id(); i < COLS * runs; i += THREADS) {
        int key = i / runs, col = i % runs * 8;
        bool present = key < valid && col < VALUE;
        float values[8];
        load_numbers(values, value_at(args, first, present ? key : 0, present ? col : 0), 0, 8, TYPE);
        UNROLL
        for (int j = 0; j < 8; j++) values[j] = present ? values[j] : 0;
        store_f32(panel_at(to, COLS, PANEL_COLS, key, col), values, 8);
    }
}

/* Units are tiles, then heads (owners). */
KERNEL(attention_values, attention_args, THREADS, 1) {
    follow_last_launch();
    int batch = block_id(), tile = take_digit(batch, args.schedule.tiles);
    int head = take_digit(batch, args.schedule.owners);
    place first = {batch, head, tile * COLS};
    int valid = sequence_at(args, batch).keys - first.row;
    if (valid <= 0) return;
    elem *to = (elem *)laid_out_values(args, first);
    if (FP8 == FP8_BOTH) transpose_tile(args, to, first, valid);
    else widen_tile(args, to, first, valid);
}
