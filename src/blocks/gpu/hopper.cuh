/* Hopper's matrix unit, for 16-bit `elem`. Only kernels built for sm_90a may use it.
 *
 * A squad is four waves that start at a multiple of four. It multiplies 64 rows by 16 to 256 columns at once, while its
 * threads go on with other work. Wave w of it holds rows 16 w to 16 w + 15 as a row of tile.cuh's frag_sum.
 *
 *     squad_start();                  after the sums or a frag_a were written, and before the first product
 *     squad_multiply<...>(...);       any number of them
 *     squad_commit();
 *     squad_wait(pending);            all but the latest `pending` commits are done
 *     squad_settle(sums, count);      before the sums are read
 *
 * Operands are shared tiles that start at a multiple of 1024 bytes and are cut into panels: see panel_at. */
#pragma once

#include "blocks/gpu/hopper_names.cuh"
#include "blocks/gpu/tile.cuh"

#define SQUAD_WAVES 4
#define PANEL_COLS 64 /* the unit reads rows of at most 128 bytes */

/* tile_at for a tile of `rows` by `cols` that is stored as one tile for each PANEL_COLS columns. */
DEVICE elem *panel_at(const elem *tile, int rows, int cols, int row, int col, int rows_on = 0) {
    return tile_at(tile + (u32)col / PANEL_COLS * rows * PANEL_COLS, MIN(cols, PANEL_COLS), row, (u32)col % PANEL_COLS,
                   rows_on);
}

/* Describes the operand that starts at (row, col) of such a tile, multiples of 8 and 16, and takes 16 of k. Either the
 * columns count k, or the operand is transposed and the rows do; then `col` starts a panel. */
DEVICE u64 squad_operand(const elem *tile, int rows, int cols, int row, int col) {
    u32 pitch = MIN(cols, PANEL_COLS) * elem_bytes, swizzle = pitch == 128 ? 1 : pitch == 64 ? 2 : 3;
    u32 offset = (col / PANEL_COLS * rows + row) * pitch + col % PANEL_COLS * elem_bytes;
    u32 low = (shared_address(tile) & 0x3ffff) / 16 + offset / 16 + (rows * pitch / 16 << 16);
    return (u64)(8 * pitch / 16 | swizzle << 30) << 32 | low;
}

/* Shows the unit what was written to an operand's tile. Either each writer calls it before the barrier or gate that
 * hands the tile over, or each reader does after it. */
DEVICE void squad_publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void squad_start() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void squad_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
#define squad_wait(pending) asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")

/* Keeps the compiler from moving uses of the sums to before this point. */
DEVICE void squad_settle(frag_sum *sums, int count) {
    UNROLL
    for (int i = 0; i < count * SUM_SIZE; i++) asm volatile("" : "+f"(sums[i / SUM_SIZE].v[i % SUM_SIZE])::"memory");
}

/* Where squads have different roles, each role starts by giving up registers or by waiting for more. The counts are
 * constant multiples of 8, and must fit in what the block started with. */
#define squad_shrink(registers) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers))
#define squad_grow(registers) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers))

/* The compiler knows this to be the same in all lanes, and keeps what follows from it in uniform registers. */
DEVICE int squad_id() { return wave_read(wave_id() / SQUAD_WAVES, 0); }

/* One squad waits until another has passed. They meet at one of the block's barriers 1 to 15. */
DEVICE void squad_await(int barrier) { asm volatile("bar.sync %0, 256;" ::"r"(barrier) : "memory"); }
DEVICE void squad_pass(int barrier) { asm volatile("bar.arrive %0, 256;" ::"r"(barrier) : "memory"); }

DEVICE void squad_barrier(int barrier) { asm volatile("bar.sync %0, 128;" ::"r"(barrier) : "memory"); }

/* True in one lane of the wave. The compiler knows it, and gives that lane's copies no loop over the lanes. */
DEVICE bool is_elected() {
    u32 is;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(is));
    return is;
}

/* The reverse of load_matrices. */
DEVICE void store_matrices(void *row, const u32 *r, bool transposed) {
#define STMATRIX(mode)                                                                                                 \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" mode                                                                  \
                 ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),                                     \
                 "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])                                                            \
                 : "memory")
    if (transposed) STMATRIX(".trans");
    else STMATRIX("");
}

/* A gate is 8 bytes of shared memory, set up by one thread before a block_barrier. Each time that `arrivals` have come,
 * a round ends for gate_wait. Rounds count from 0, and round -1 is over from the start. */
DEVICE void gate_open(u64 *gate, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(gate)), "r"(arrivals) : "memory");
}

DEVICE void gate_arrive(u64 *gate) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(gate)) : "memory");
}

/* One arrival, which comes when all of this thread's copy_async so far have landed. */
DEVICE void gate_arrive_after_copies(u64 *gate) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(gate)) : "memory");
}

DEVICE void gate_wait(u64 *gate, int round) { mailbox_wait(gate, round); }

#define SUMS_16(s)                                                                                                     \
    "+f"((s)->v[0]), "+f"((s)->v[1]), "+f"((s)->v[2]), "+f"((s)->v[3]), "+f"((s)->v[4]), "+f"((s)->v[5]),              \
        "+f"((s)->v[6]), "+f"((s)->v[7])
#define SUMS_32(s) SUMS_16(s), SUMS_16((s) + 1)
#define SUMS_64(s) SUMS_32(s), SUMS_32((s) + 2)
#define SUMS_48(s) SUMS_32(s), SUMS_16((s) + 2)
#define SUMS_80(s) SUMS_64(s), SUMS_16((s) + 4)
#define SUMS_96(s) SUMS_64(s), SUMS_32((s) + 4)
#define SUMS_112(s) SUMS_64(s), SUMS_48((s) + 4)
#define SUMS_128(s) SUMS_64(s), SUMS_64((s) + 4)
#define SUMS_256(s) SUMS_128(s), SUMS_128((s) + 8)

/* The numbers are those of the inputs, which follow the sums. */
#define WGMMA_TEXT(type, n, add, a, b, turns)                                                                          \
    "{.reg .pred add; setp.ne.b32 add, %" #add ", 0; wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." #type "." #type  \
    " {" NAMES_##n "}, " a ", %" #b ", add, 1, 1, " turns ";}"
#define WGMMA_SHARED(type, n, i0, i1, i2, i3, i4, ...)                                                                 \
    if constexpr (N == n)                                                                                              \
        asm volatile(WGMMA_TEXT(type, n, i0, "%" #i3, i1, "%" #i4 ", %" #i2)                                           \
                     : SUMS_##n(sums)                                                                                  \
                     : "r"((int)add), "l"(b), "n"((int)B_TRANSPOSED), "l"(a), "n"((int)A_TRANSPOSED));
#define WGMMA_HELD(type, n, i0, i1, i2, i3, i4, i5, i6)                                                                \
    if constexpr (N == n)                                                                                              \
        asm volatile(WGMMA_TEXT(type, n, i0, "{%" #i3 ", %" #i4 ", %" #i5 ", %" #i6 "}", i1, "%" #i2)                  \
                     : SUMS_##n(sums)                                                                                  \
                     : "r"((int)add), "l"(b), "n"((int)B_TRANSPOSED), "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]),           \
                       "r"(a.r[3]));
#define EACH_WIDTH(FORM, type)                                                                                         \
    static_assert(N == 256 || (N >= 16 && N <= 128 && N % 16 == 0), "no instruction has this width");                  \
    FORM(type, 16, 8, 9, 10, 11, 12, 13, 14)                                                                           \
    FORM(type, 32, 16, 17, 18, 19, 20, 21, 22)                                                                         \
    FORM(type, 48, 24, 25, 26, 27, 28, 29, 30)                                                                         \
    FORM(type, 64, 32, 33, 34, 35, 36, 37, 38)                                                                         \
    FORM(type, 80, 40, 41, 42, 43, 44, 45, 46)                                                                         \
    FORM(type, 96, 48, 49, 50, 51, 52, 53, 54)                                                                         \
    FORM(type, 112, 56, 57, 58, 59, 60, 61, 62)                                                                        \
    FORM(type, 128, 64, 65, 66, 67, 68, 69, 70)                                                                        \
    FORM(type, 256, 128, 129, 130, 131, 132, 133, 134)

/* sums (N / 16 fragments) = a b^T, added to what they hold if `add`. b comes from squad_operand, and a from there too
 * or from each wave's registers, which must not change until the product is done. The last argument is elem(). */
#define SQUAD_MULTIPLY(type)                                                                                           \
    template <int N, bool A_TRANSPOSED, bool B_TRANSPOSED>                                                             \
    DEVICE void squad_multiply(frag_sum *sums, u64 a, u64 b, bool add, type) {                                         \
        EACH_WIDTH(WGMMA_SHARED, type);                                                                                \
    }                                                                                                                  \
    template <int N, bool B_TRANSPOSED>                                                                                \
    DEVICE void squad_multiply(frag_sum *sums, const frag_a &a, u64 b, bool add, type) {                               \
        EACH_WIDTH(WGMMA_HELD, type);                                                                                  \
    }
SQUAD_MULTIPLY(f16)
SQUAD_MULTIPLY(bf16)
