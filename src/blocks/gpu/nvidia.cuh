/* The NVIDIA prelude: every kernel starts with it, and it holds all that is spelt differently by another vendor. */

/* ---- Types ---- */

typedef signed char i8;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
struct f16 {
    u16 bits;
};
struct bf16 {
    u16 bits;
};

/* ---- Kernels, blocks and waves ---- */

#define WAVE 32
#define MATRIX_UNIT (__CUDA_ARCH__ >= 800) /* if so, mma_16x8 and load_matrices exist */

#ifdef ONE_BLOCK_FEWER
#define WANTED_BLOCKS(blocks) ((blocks) > 1 ? (blocks)-1 : 1)
#else
#define WANTED_BLOCKS(blocks) (blocks)
#endif

/* A kernel has one parameter, the struct `args`. It has `threads` threads and wants `blocks` on a unit at once.
 */
#define KERNEL(name, args_type, threads, blocks)                                                                       \
    extern "C" __global__ void __launch_bounds__(threads, WANTED_BLOCKS(blocks))                                       \
        name(const __grid_constant__ args_type args)
#define DEVICE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define UNROLL_BY_4 _Pragma("unroll 4")

DEVICE int thread_id() { return threadIdx.x; }
DEVICE int block_id() { return blockIdx.x; }
DEVICE int block_count() { return gridDim.x; }
DEVICE void block_barrier() { __syncthreads(); }
/* Orders the shared-memory accesses of one wave's lanes. */
DEVICE void wave_barrier() { __syncwarp(); }

/* In an early launch, every thread calls it before it touches global memory: it waits for the stream's last launch to
 * end. */
DEVICE void follow_last_launch() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Once all blocks have called it or ended, an early launch may take what room is free. If that is long before these
 * blocks end, and the next are few, they are spread unevenly. */
DEVICE void admit_next_launch() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* As many bytes as the launch asked for. */
DEVICE char *shared_memory() {
    extern __shared__ __align__(1024) char memory[];
    return memory;
}

/* Every lane of the wave must call it. */
DEVICE u32 wave_read(u32 value, int lane) { return __shfl_sync(0xffffffff, value, lane); }
DEVICE u32 wave_read_xor(u32 value, int mask) { return __shfl_xor_sync(0xffffffff, value, mask); }
DEVICE bool wave_any(bool mine) { return __any_sync(0xffffffff, mine); }

/* In global memory. The order of several makes no difference. */
DEVICE void atomic_max(u32 *to, u32 value) { atomicMax(to, value); }

/* ---- Numbers. fmaf, fabsf, fminf, fmaxf, expf, expm1f, log1pf, powf, tanhf, erfcf and rint are there too. ---- */

DEVICE u32 f32_bits(float x) { return __float_as_uint(x); }
DEVICE float f32_from_bits(u32 bits) { return __uint_as_float(bits); }
DEVICE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
/* The low halves of two words in one, or their high halves. */
DEVICE u32 join_halves(u32 first, u32 second, bool high) { return __byte_perm(first, second, high ? 0x7632 : 0x5410); }

DEVICE float to_f32(f16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

/* Two numbers rounded to nearest and packed in a word, the first in its low half. The last argument names the type. */
DEVICE u32 round_pair(float low, float high, f16) {
    u32 pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
    asm("{.reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
        : "=r"(pair)
        : "f"(low), "f"(high));
#endif
    return pair;
}

DEVICE u32 round_pair(float low, float high, bf16) {
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
#else
    u32 l = f32_bits(low), h = f32_bits(high);
    l = low != low ? 0x7fff0000 : l + 0x7fff + (l >> 16 & 1);
    h = high != high ? 0x7fff0000 : h + 0x7fff + (h >> 16 & 1);
    return l >> 16 | (h & 0xffff0000);
#endif
}

/* The hardware's approximations, within 2 units in the last place. Subnormals count as 0. */
DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* Its error is absolute, 2^-22, for x between 0.5 and 2. */
DEVICE float fast_log2(float x) {
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* ---- Global memory on a condition. These never branch, so the compiler can mix them with other work. ---- */

#define ONLY_IF(condition, instruction) "{.reg .pred p; setp.ne.b32 p, " condition ", 0; @p " instruction ";}"

/* 2 or 4 bytes (a constant). The word keeps its value if they are not wanted. */
DEVICE void load_if(bool wanted, u32 &word, const void *from, int bytes) {
    if (bytes == 2) asm volatile(ONLY_IF("%2", "ld.global.u16 %0, [%1]") : "+r"(word) : "l"(from), "r"((int)wanted));
    else asm volatile(ONLY_IF("%2", "ld.global.u32 %0, [%1]") : "+r"(word) : "l"(from), "r"((int)wanted));
}

DEVICE void store_if(bool wanted, void *to, u32 word, int bytes) {
    if (bytes == 2) asm volatile(ONLY_IF("%2", "st.global.u16 [%0], %1")::"l"(to), "r"(word), "r"((int)wanted));
    else asm volatile(ONLY_IF("%2", "st.global.u32 [%0], %1")::"l"(to), "r"(word), "r"((int)wanted));
}

/* Only as far as the cache that all units share. */
DEVICE void prefetch_if(bool wanted, const void *from) {
    asm volatile(ONLY_IF("%1", "prefetch.global.L2 [%0]")::"l"(from), "r"((int)wanted));
}

/* ---- Copies from global to shared memory that finish later ---- */

DEVICE u32 shared_address(const void *p) { return (u32)__cvta_generic_to_shared(p); }

/* Starts copying 4, 8 or 16 aligned bytes (a constant), or zeros if not `valid`, and then `from` is not read.
 * `reused` asks that they stay in the unit's cache too. */
DEVICE void copy_async(void *to, const void *from, int bytes, bool valid, bool reused) {
#if __CUDA_ARCH__ >= 800
#define CP_ASYNC(cache, size)                                                                                          \
    asm volatile("cp.async." cache ".shared.global [%0], [%1], " size ", %2;" ::"r"(shared_address(to)), "l"(from),    \
                 "r"(valid ? bytes : 0)                                                                                \
                 : "memory")
    if (bytes == 16 && !reused) CP_ASYNC("cg", "16");
    else if (bytes == 16) CP_ASYNC("ca", "16");
    else if (bytes == 8) CP_ASYNC("ca", "8");
    else CP_ASYNC("ca", "4");
#else
    if (bytes == 16) *(uint4 *)to = valid ? *(const uint4 *)from : make_uint4(0, 0, 0, 0);
    else if (bytes == 8) *(u64 *)to = valid ? *(const u64 *)from : 0;
    else *(u32 *)to = valid ? *(const u32 *)from : 0;
#endif
}

/* copy_commit closes a group of this thread's copies. copy_wait returns when all but its latest `pending` groups (a
 * constant) have landed; a barrier then shows them to other threads. */
#if __CUDA_ARCH__ >= 800
#define copy_commit() asm volatile("cp.async.commit_group;" ::: "memory")
#define copy_wait(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")
#else
#define copy_commit()
#define copy_wait(pending)
#endif

/* ---- Blocks that wait for each other ---- */

/* 16 bytes of global memory that other blocks watch or change. Each word arrives whole, but on its own. */
DEVICE void store_watched(void *to, const u32 *words) {
    asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3])
                 : "memory");
}

DEVICE void load_watched_if(bool wanted, u32 *words, const void *from) {
    asm volatile(ONLY_IF("%5", "ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4]")
                 : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
                 : "l"(from), "r"((int)wanted)
                 : "memory");
}

/* Orders this thread's accesses before it and after it, for all blocks. */
DEVICE void grid_fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

#if __CUDA_ARCH__ >= 900
DEVICE void cluster_barrier() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

/* A mailbox is 8 bytes of shared memory that count what other blocks of the cluster send. One thread opens it before a
 * cluster_barrier, and says for each round how many bytes to expect. Rounds count from 0. */
DEVICE void mailbox_open(u64 *box) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(shared_address(box))
                 : "memory");
}

DEVICE void mailbox_expect(u64 *box, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(box)), "r"(bytes) : "memory");
}

DEVICE void mailbox_wait(u64 *box, u32 round) {
    asm volatile(
        "{.reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again;}" ::"r"(
            shared_address(box)),
        "r"(round % 2)
        : "memory");
}

/* Sends 16 bytes to the block of the cluster with this rank. `to` and `box` name the same places in this block. */
DEVICE void mailbox_send(int rank, void *to, const u32 *words, u64 *box) {
    u32 offset;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(offset) : "r"(shared_address(shared_memory())), "r"(rank));
    offset -= shared_address(shared_memory());
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
            shared_address(to) + offset),
        "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(shared_address(box) + offset)
        : "memory");
}
#endif

/* ---- The matrix unit, for tile_mma.cuh ---- */

#if MATRIX_UNIT
/* Loads four 8x8 matrices of 16-bit numbers from shared memory. Lane l names row l % 8 of matrix l / 8, and receives
 * from each matrix the pair at row l / 4 and columns 2 (l % 4) onwards; transposed, rows and columns change places. */
DEVICE void load_matrices(u32 *r, const void *row, bool transposed) {
#define LDMATRIX(mode)                                                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" mode ".shared.b16 {%0, %1, %2, %3}, [%4];"                            \
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])                                                      \
                 : "r"(shared_address(row))                                                                            \
                 : "memory")
    if (transposed) LDMATRIX(".trans");
    else LDMATRIX("");
}

/* c (16x8) += a (16 rows of 32 bytes) times b (8 rows of 32 bytes) transposed. The last argument names the operands'
 * type; f32 operands are cut to TF32. */
#define MMA(instruction, sum)                                                                                          \
    asm("mma.sync.aligned." instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"             \
        : sum(c[0]), sum(c[1]), sum(c[2]), sum(c[3])                                                                   \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
DEVICE void mma_16x8(float *c, const u32 *a, u32 b0, u32 b1, f16) { MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f"); }
DEVICE void mma_16x8(float *c, const u32 *a, u32 b0, u32 b1, bf16) { MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f"); }
DEVICE void mma_16x8(float *c, const u32 *a, u32 b0, u32 b1, f32) { MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f"); }
DEVICE void mma_16x8(i32 *c, const u32 *a, u32 b0, u32 b1, i8) { MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r"); }
#endif
