#include "blocks/cpu/dots.h"

#ifdef __x86_64__
static void stay(void) {}

#define PACKING words_pack, words_pack_cycles, words_store, words_round
static const dot_unit vector_i8 = {"avx512_vnni", dots_vector_i8, stay, PACKING, 1, 0, 0.6};
static const dot_unit vector_bf16 = {"avx512_bf16", dots_vector_bf16, stay, PACKING, 1, 0, 0.55};
/* Intel's vectors multiply bf16 more slowly than f32. */
static const dot_unit slow_bf16 = {"avx512_bf16", dots_vector_bf16, stay, PACKING, 1, 0, 2.1};
static const dot_unit amx_i8 = {"amx", dots_amx_i8, dots_amx_rest, PACKING, DOT_SIDE, 2, 0};
static const dot_unit amx_bf16 = {"amx", dots_amx_bf16, dots_amx_rest, PACKING, DOT_SIDE, 2, 0};

const dot_unit *dot_unit_of(const kiln_device *device, u32 type) {
    cpu_dots has = device->cpu.isa == ISA_AVX512 ? device->cpu.dots : DOTS_NONE;
    if (type == KILN_I8 && has >= DOTS_VNNI) return has == DOTS_AMX ? &amx_i8 : &vector_i8;
    if (type != KILN_BF16 || has < DOTS_BF16) return NULL;
    return has == DOTS_AMX ? &amx_bf16 : __builtin_cpu_is("intel") ? &slow_bf16 : &vector_bf16;
}
#else
const dot_unit *dot_unit_of(const kiln_device *device, u32 type) {
    (void)device, (void)type;
    return NULL;
}
#endif

void dot_pack_runs(const dot_unit *u, u32 *words, const void *tensor, box b, int axis, i64 run, i64 stride) {
    box_axis whole = b.axis[axis];
    i64 runs = whole.size / run;
    b.axis[axis].size = run;
    b.axis[b.rank++] = (box_axis){runs, stride, run * whole.tensor};
    if (runs) u->pack(words, tensor, &b);
    b.rank--;
    b.axis[axis].size = whole.size % run;
    b.offset += runs * run * whole.tensor;
    if (whole.size % run) u->pack(words + runs * stride, tensor, &b);
}
