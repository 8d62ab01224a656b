/* The simulated GPU's prelude: what nvidia.cuh and amd.cuh in src/blocks/gpu define, for the host's C++ compiler. WAVE
 * and one UNIT_ macro are already defined. Each matrix unit lays its fragments out as its vendor's manual says. */
#include "core/number.h"
#include "support/fibers.h"

typedef float f32;
struct f16 {
    u16 bits;
};
struct bf16 {
    u16 bits;
};

extern "C" {
sim_machine *sim;
/* <math.h> would take longer to compile than most kernels. */
float fmaf(float, float, float), fabsf(float), fminf(float, float), fmaxf(float, float), sqrtf(float), rintf(float);
float expf(float), exp2f(float), expm1f(float), logf(float), log2f(float), log1pf(float), powf(float, float);
float tanhf(float), erff(float), erfcf(float), floorf(float), copysignf(float, float);
double rint(double), sqrt(double), fmin(double, double), fmax(double, double);
}

#define MATRIX_UNIT UNIT_MMA
#define KERNEL(name, args_type, threads, blocks) extern "C" void name(const args_type &args)
#define DEVICE static inline
#define UNROLL
#define NO_UNROLL
#define UNROLL_BY_4

DEVICE int thread_id() { return sim->thread; }
DEVICE int block_id() { return sim->block; }
DEVICE int block_count() { return sim->blocks; }
DEVICE void block_barrier() { sim->block_barrier(); }
DEVICE void wave_barrier() { sim->exchange(); }
DEVICE void follow_last_launch() {}
DEVICE void admit_next_launch() {}
DEVICE char *shared_memory() { return sim->shared; }

DEVICE u32 wave_read(u32 value, int lane) {
    sim->my_slot()->word[0] = value;
    return sim->exchange()[lane & (WAVE - 1)].word[0];
}

DEVICE u32 wave_read_xor(u32 value, int mask) { return wave_read(value, sim->thread % WAVE ^ mask); }

DEVICE bool wave_any(bool mine) {
    for (int mask = 1; mask < WAVE; mask *= 2) mine |= wave_read_xor(mine, mask);
    return mine;
}

DEVICE void atomic_max(u32 *to, u32 value) { *to = *to > value ? *to : value; }

DEVICE u32 multiply_high(u32 a, u32 b) { return (u32)((u64)a * b >> 32); }
DEVICE u32 join_halves(u32 a, u32 b, bool high) { return high ? a >> 16 | b >> 16 << 16 : (a & 0xffff) | b << 16; }
DEVICE float to_f32(f16 x) { return f16_to_f32(x.bits); }
DEVICE u32 round_pair(float low, float high, f16) { return f16_from_f32(low) | (u32)f16_from_f32(high) << 16; }
DEVICE u32 round_pair(float low, float high, bf16) { return bf16_from_f32(low) | (u32)bf16_from_f32(high) << 16; }

DEVICE float flushed(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
DEVICE float fast_exp2(float x) { return flushed(exp2f(x)); }
DEVICE float fast_reciprocal(float x) { return flushed(1 / flushed(x)); }
DEVICE float fast_log2(float x) { return log2f(flushed(x)); }

DEVICE void load_if(bool wanted, u32 &word, const void *from, int bytes) {
    if (wanted) word = bytes == 2 ? *(const u16 *)from : *(const u32 *)from;
}

DEVICE void store_if(bool wanted, void *to, u32 word, int bytes) {
    if (wanted) __builtin_memcpy(to, &word, bytes);
}

DEVICE void prefetch_if(bool wanted, const void *from) {
    if (wanted) (void)*(const volatile char *)from;
}

DEVICE void copy_async(void *to, const void *from, int bytes, bool valid, bool) {
    sim->copy_async(to, valid ? from : nullptr, bytes);
}
#define copy_commit() sim->copy_commit()
#define copy_wait(pending) sim->copy_wait(pending)

DEVICE void grid_fence() {}
DEVICE void store_watched(void *to, const u32 *words) { __builtin_memcpy(to, words, 16); }
DEVICE void load_watched_if(bool wanted, u32 *words, const void *from) {
    if (!wanted) return;
    sim->poll();
    __builtin_memcpy(words, from, 16);
}

struct sim_mailbox {
    i32 awaited; /* bytes */
    u16 expecting, round;
};

DEVICE void settle(sim_mailbox *box) {
    if (box->expecting && !box->awaited) box->expecting = 0, box->round++;
}

DEVICE void cluster_barrier() { sim->cluster_barrier(); }
DEVICE void mailbox_open(u64 *box) { *box = 0; }
DEVICE void mailbox_expect(u64 *box, int bytes) {
    sim_mailbox *mine = (sim_mailbox *)box;
    if (mine->expecting++) __builtin_trap();
    mine->awaited += bytes;
    settle(mine);
}

DEVICE void mailbox_wait(u64 *box, u32 round) {
    while (((sim_mailbox *)box)->round % 2 == round % 2) sim->poll();
}

DEVICE void mailbox_send(int rank, void *to, const u32 *words, u64 *box) {
    i64 offset = sim->shared_of(rank) - sim->shared;
    if ((size_t)to % 16) __builtin_trap();
    __builtin_memcpy((char *)to + offset, words, 16);
    sim_mailbox *theirs = (sim_mailbox *)((char *)box + offset);
    theirs->awaited -= 16;
    settle(theirs);
}

#if MATRIX_UNIT
#define F32_OPERAND_BITS 0xffffe000
#else
#define F32_OPERAND_BITS 0xffffffff
#endif

DEVICE float operand_of(u32 word, int i, f16) { return f16_to_f32((u16)(word >> 16 * i)); }
DEVICE float operand_of(u32 word, int i, bf16) { return bf16_to_f32((u16)(word >> 16 * i)); }
DEVICE float operand_of(u32 word, int, f32) { return f32_from_bits(word & F32_OPERAND_BITS); }
DEVICE float operand_of(u32 word, int i, i8) { return (i8)(word >> 8 * i); }

#if MATRIX_UNIT
DEVICE void load_matrices(u32 *r, const void *row, bool transposed) {
    if ((size_t)row % 16) __builtin_trap();
    sim->my_slot()->pointer = row;
    const sim_slot *rows = sim->exchange();
    int across = sim->thread % 32 / 4, along = sim->thread % 4 * 2;
    for (int m = 0; m < 4; m++, rows += 8)
        r[m] = transposed ? ((const u16 *)rows[along].pointer)[across] |
                                (u32)((const u16 *)rows[along + 1].pointer)[across] << 16
                          : *(const u32 *)((const u16 *)rows[across].pointer + along);
    sim->exchange(); /* on the real unit no lane moves on before all have read */
}

/* Lane 4 r + t holds word t of row r in each quarter. A's quarters go down the rows first. */
template <typename sum, typename type> DEVICE void mma_16x8(sum *c, const u32 *a, u32 b0, u32 b1, type) {
    const int n = 4 / sizeof(type);
    u32 words[6] = {a[0], a[2], a[1], a[3], b0, b1};
    float *mine = sim->my_slot()->number;
    for (int i = 0; i < 6 * n; i++) mine[i] = operand_of(words[i / n], i % n, type());
    const sim_slot *lanes = sim->exchange();
    for (int i = 0; i < 4; i++) {
        const sim_slot *row = lanes + sim->thread % 32 / 4 * 4, *column = lanes + (sim->thread % 4 * 2 + i % 2) * 4;
        double total = 0;
        for (int t = 0; t < 4; t++)
            for (int k = 0; k < 2 * n; k++)
                total += (double)row[t].number[i / 2 * 2 * n + k] * column[t].number[4 * n + k];
        c[i] = (sum)(c[i] + total);
    }
}
#endif

#if UNIT_MFMA || UNIT_WMMA_GFX11 || UNIT_WMMA_GFX12
/* In all of AMD's 16 x 16 products, lane l has a part of row l % 16 of A, the same part of column l % 16 of B, and a
 * part of that column of the result. The lane's group, l / 16, says which. This is the row of its v-th result. */
DEVICE int result_row(int group, int v) {
#if UNIT_MFMA
    return 4 * group + v;
#elif UNIT_WMMA_GFX11
    return 2 * v + group;
#else
    return 8 * group + v;
#endif
}

/* One instruction, whose operands take `words` registers each. On gfx11 both halves of a wave must bring the same
 * operands, so there a lane reads A from the other half and B from its own. */
template <typename sum, typename type>
DEVICE void amd_instruction(sum *c, const u32 *a, const u32 *b, int words, type) {
    const int each = 4 / sizeof(type), n = words * each, groups = WAVE / 16;
    const int group = sim->thread % WAVE / 16, column = sim->thread % 16;
    float *mine = sim->my_slot()->number;
    for (int e = 0; e < n; e++)
        mine[e] = operand_of(a[e / each], e % each, type()), mine[n + e] = operand_of(b[e / each], e % each, type());
    const sim_slot *lanes = sim->exchange();
    for (int v = 0; v < 256 / WAVE; v++) {
        const int row = result_row(group, v);
        double total = 0;
#if UNIT_WMMA_GFX11
        for (int e = 0; e < n; e++)
            total += (double)lanes[16 * !group + row].number[e] * lanes[16 * group + column].number[n + e];
#else
        for (int g = 0; g < groups; g++)
            for (int e = 0; e < n; e++)
                total += (double)lanes[16 * g + row].number[e] * lanes[16 * g + column].number[n + e];
#endif
        c[v] = (sum)(c[v] + total);
    }
}

template <typename sum, typename type> DEVICE void mma_16x16(sum *c, const u32 *a, const u32 *b, type) {
#if UNIT_MFMA
    const int words = 2, instructions = sizeof(type) == 4 ? 2 : 1;
#elif UNIT_WMMA_GFX11
    const int words = 8, instructions = sizeof(type) == 1 ? 2 : 1;
#else
    const int words = 4, instructions = sizeof(type) == 1 ? 2 : 1;
#endif
    for (int at = 0; at < words; at += words / instructions)
        amd_instruction(c, a + at, b + at, words / instructions, type());
}
#endif
