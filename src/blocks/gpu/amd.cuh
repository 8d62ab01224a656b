/* The AMD prelude: what nvidia.cuh is to NVIDIA, whose comments say what each function does. WAVE and one UNIT_ macro
 * are already defined. It includes no header of HIP's, which would take longer to compile than most kernels.
 * Nothing is here for blocks that wait for each other: kiln offers neither clusters nor cooperative launches on AMD. */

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

#define VECTOR(type, count) type __attribute__((ext_vector_type(count)))
#define IN_GLOBAL __attribute__((address_space(1)))
typedef VECTOR(u32, 2) u32x2;
typedef VECTOR(u32, 4) u32x4;

/* ---- Kernels, blocks and waves ---- */

#define MATRIX_UNIT 0 /* NVIDIA's */

#define DEVICE static inline __attribute__((device, always_inline))
/* The body reads its parameter in place, where a named one would be copied to scratch memory if it were indexed.
 * `blocks` is not passed on, as the compiler would spill to meet it. */
#define KERNEL(name, args_type, threads, blocks)                                                                       \
    DEVICE void name##_body(const args_type &args);                                                                    \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, threads))) void name(const args_type) {           \
        name##_body(*(const args_type *)__builtin_amdgcn_kernarg_segment_ptr());                                       \
    }                                                                                                                  \
    DEVICE void name##_body(const args_type &args)
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define UNROLL_BY_4 _Pragma("unroll 4")
/* Keeps the work on a number in its place among memory accesses. Left alone, the compiler moves all the loads of an
 * unrolled loop ahead of all its arithmetic, and spills what they bring. */
#define FINISH_HERE(number) asm volatile("" : "+v"(number)::"memory")
/* Makes a test of the number a real branch. Otherwise it only masks lanes, and matrix instructions heed no mask. */
#define SAME_IN_WAVE(number) __builtin_amdgcn_readfirstlane(number)

DEVICE int thread_id() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE int block_id() { return __builtin_amdgcn_workgroup_id_x(); }
extern "C" __attribute__((device, const)) unsigned long __ockl_get_num_groups(u32 axis);
DEVICE int block_count() { return __ockl_get_num_groups(0); }

DEVICE void block_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

DEVICE void wave_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

/* No launch starts early. */
DEVICE void follow_last_launch() {}
DEVICE void admit_next_launch() {}

DEVICE char *shared_memory() {
    extern __attribute__((shared, aligned(1024))) char memory[];
    return memory;
}

DEVICE u32 wave_read(u32 value, int lane) { return __builtin_amdgcn_ds_bpermute((lane & (WAVE - 1)) * 4, value); }
DEVICE u32 wave_read_xor(u32 value, int mask) { return wave_read(value, thread_id() ^ mask); }
#if WAVE == 32
DEVICE bool wave_any(bool mine) { return __builtin_amdgcn_ballot_w32(mine); }
#else
DEVICE bool wave_any(bool mine) { return __builtin_amdgcn_ballot_w64(mine); }
#endif

DEVICE void atomic_max(u32 *to, u32 value) {
    __hip_atomic_fetch_max(to, value, __ATOMIC_RELAXED, 4 /* among all blocks of this GPU */);
}

/* ---- Numbers ---- */

/* What takes more than a few instructions comes from AMD's device library, which hipRTC links. */
#define FROM_LIBRARY(name)                                                                                             \
    extern "C" __attribute__((device, const)) float __ocml_##name##_f32(float);                                        \
    DEVICE float name##f(float x) { return __ocml_##name##_f32(x); }
FROM_LIBRARY(exp)
FROM_LIBRARY(exp2)
FROM_LIBRARY(expm1)
FROM_LIBRARY(log)
FROM_LIBRARY(log2)
FROM_LIBRARY(log1p)
FROM_LIBRARY(tanh)
FROM_LIBRARY(erf)
FROM_LIBRARY(erfc)
extern "C" __attribute__((device, const)) float __ocml_pow_f32(float, float);
DEVICE float powf(float x, float y) { return __ocml_pow_f32(x, y); }

DEVICE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DEVICE float fabsf(float x) { return __builtin_fabsf(x); }
DEVICE float fminf(float a, float b) { return __builtin_fminf(a, b); }
DEVICE float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
DEVICE float sqrtf(float x) { return __builtin_sqrtf(x); }
DEVICE float rintf(float x) { return __builtin_rintf(x); }
DEVICE float floorf(float x) { return __builtin_floorf(x); }
DEVICE float copysignf(float x, float sign) { return __builtin_copysignf(x, sign); }
DEVICE double rint(double x) { return __builtin_rint(x); }
DEVICE double sqrt(double x) { return __builtin_sqrt(x); }
DEVICE double fmin(double a, double b) { return __builtin_fmin(a, b); }
DEVICE double fmax(double a, double b) { return __builtin_fmax(a, b); }

DEVICE u32 f32_bits(float x) { return __builtin_bit_cast(u32, x); }
DEVICE float f32_from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }
DEVICE u32 multiply_high(u32 a, u32 b) { return (u32)((u64)a * b >> 32); }
DEVICE u32 join_halves(u32 first, u32 second, bool high) {
    return __builtin_amdgcn_perm(second, first, high ? 0x07060302 : 0x05040100);
}
DEVICE float to_f32(f16 x) { return __builtin_bit_cast(_Float16, x.bits); }

DEVICE u32 round_pair(float low, float high, f16) {
    typedef VECTOR(_Float16, 2) pair;
    return __builtin_bit_cast(u32, pair{(_Float16)low, (_Float16)high});
}

DEVICE u32 round_pair(float low, float high, bf16) {
    u32 l = f32_bits(low), h = f32_bits(high);
    l = low != low ? 0x7fff0000 : l + 0x7fff + (l >> 16 & 1);
    h = high != high ? 0x7fff0000 : h + 0x7fff + (h >> 16 & 1);
    return l >> 16 | (h & 0xffff0000);
}

DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
DEVICE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
DEVICE float fast_log2(float x) { return __builtin_amdgcn_logf(x); }

/* ---- Global memory on a condition ---- */

DEVICE void load_if(bool wanted, u32 &word, const void *from, int bytes) {
    if (wanted) word = bytes == 2 ? *(const u16 *)from : *(const u32 *)from;
}

DEVICE void store_if(bool wanted, void *to, u32 word, int bytes) {
    if (wanted && bytes == 2) *(u16 *)to = (u16)word;
    if (wanted && bytes == 4) *(u32 *)to = word;
}

DEVICE void prefetch_if(bool, const void *) {}

/* ---- Copies from global to shared memory. They pass through registers, and so finish at once. ---- */

/* Reading these in place of what is not valid spares a branch, so that a thread's loads can wait together. */
__attribute__((device)) u32x4 zeros_to_copy;

DEVICE void copy_async(void *to, const void *from, int bytes, bool valid, bool) {
    const IN_GLOBAL void *source = valid ? (const IN_GLOBAL void *)from : (const IN_GLOBAL void *)&zeros_to_copy;
    if (bytes == 16) *(u32x4 *)to = *(const IN_GLOBAL u32x4 *)source;
    else if (bytes == 8) *(u32x2 *)to = *(const IN_GLOBAL u32x2 *)source;
    else *(u32 *)to = *(const IN_GLOBAL u32 *)source;
}

#define copy_commit()
#define copy_wait(pending)

/* ---- The matrix unit, for tile_amd.cuh ----
 * mma_16x16(c, a, b, type): c (16 x 16) += a (16 rows of 32 bytes) times b (likewise) transposed. */

template <typename vector, typename number> DEVICE vector as_vector(const number *numbers) {
    vector v;
    __builtin_memcpy(&v, numbers, sizeof v);
    return v;
}

template <typename vector, typename number> DEVICE void from_vector(number *numbers, vector v) {
    __builtin_memcpy(numbers, &v, sizeof v);
}

typedef VECTOR(float, 256 / WAVE) f32_sums;
typedef VECTOR(i32, 256 / WAVE) i32_sums;

#if UNIT_MFMA
typedef VECTOR(_Float16, 4) f16_operand;
typedef VECTOR(short, 4) bf16_operand;
#define MFMA(name, sums, operand, at)                                                                                  \
    from_vector(c, __builtin_amdgcn_mfma_##name(as_vector<operand>(a + at), as_vector<operand>(b + at),                \
                                                as_vector<sums>(c), 0, 0, 0))

DEVICE void mma_16x16(float *c, const u32 *a, const u32 *b, f16) { MFMA(f32_16x16x16f16, f32_sums, f16_operand, 0); }
DEVICE void mma_16x16(float *c, const u32 *a, const u32 *b, bf16) {
    MFMA(f32_16x16x16bf16_1k, f32_sums, bf16_operand, 0);
}

DEVICE void mma_16x16(float *c, const u32 *a, const u32 *b, f32) {
    MFMA(f32_16x16x4f32, f32_sums, float, 0);
    MFMA(f32_16x16x4f32, f32_sums, float, 1);
}

DEVICE void mma_16x16(i32 *c, const u32 *a, const u32 *b, i8) {
#ifdef __gfx90a__
    MFMA(i32_16x16x16i8, i32_sums, i32, 0);
    MFMA(i32_16x16x16i8, i32_sums, i32, 1);
#else
    MFMA(i32_16x16x32_i8, i32_sums, long, 0);
#endif
}

#elif UNIT_WMMA_GFX11 || UNIT_WMMA_GFX12
#if UNIT_WMMA_GFX11
#define WMMA_NUMBERS 16
#define WMMA(name) __builtin_amdgcn_wmma_##name##_w32
#else
#define WMMA_NUMBERS 8
#define WMMA(name) __builtin_amdgcn_wmma_##name##_w32_gfx12
#endif

template <typename vector, typename number> DEVICE void finish_sums_in(number *c, vector sums) {
    FINISH_HERE(sums);
    from_vector(c, sums);
}

DEVICE void mma_16x16(float *c, const u32 *a, const u32 *b, f16) {
    typedef VECTOR(_Float16, WMMA_NUMBERS) operand;
    finish_sums_in(c, WMMA(f32_16x16x16_f16)(as_vector<operand>(a), as_vector<operand>(b), as_vector<f32_sums>(c)));
}

DEVICE void mma_16x16(float *c, const u32 *a, const u32 *b, bf16) {
    typedef VECTOR(short, WMMA_NUMBERS) operand;
    finish_sums_in(c, WMMA(f32_16x16x16_bf16)(as_vector<operand>(a), as_vector<operand>(b), as_vector<f32_sums>(c)));
}

DEVICE void mma_16x16(i32 *c, const u32 *a, const u32 *b, i8) {
    typedef VECTOR(i32, WMMA_NUMBERS / 4) operand;
    const bool is_signed = true, saturates = false;
    UNROLL
    for (int at = 0; at < WMMA_NUMBERS / 2; at += WMMA_NUMBERS / 4)
        finish_sums_in(c, WMMA(i32_16x16x16_iu8)(is_signed, as_vector<operand>(a + at), is_signed,
                                                 as_vector<operand>(b + at), as_vector<i32_sums>(c), saturates));
}
#endif
