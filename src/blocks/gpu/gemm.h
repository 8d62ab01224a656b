/* Planning and launching the matrix product of gemm_args.h.
 *
 * Fill in a zeroed `gemm`, call gemm_settle, choose one of gemm_tilings, and gemm_build it. For each call, gemm_bind
 * and gemm_launch. A plain row-major out = a b^T, for instance:
 *
 *     gemm g = {.type = KILN_F16, .epilogue = {.out_type = KILN_F16}};
 *     gemm_digit(&g, GEMM_M, 0, rows), gemm_digit(&g, GEMM_N, 0, cols), gemm_digit(&g, GEMM_K, 0, depth);
 *     g.view[GEMM_A].along[GEMM_M].stride[0] = depth, g.view[GEMM_A].along[GEMM_K].stride[0] = 1;   and so on
 *
 * Pointers must be aligned as the problem's flags promise; put any further offset into the view's origin. */
#pragma once

#include "blocks/gpu/epilogue.h"
#include "blocks/gpu/gemm_args.h"

/* How a tensor is read or written. */
typedef struct {
    int run;      /* neighbouring elements moved at once */
    bool along_k; /* operands: runs lie along k, not along m or n */
    double waste; /* bytes that memory delivers for each byte used */
} gemm_access;

typedef struct {
    u32 type; /* of a and b: f32, f16, bf16 or i8 */
    epilogue_form epilogue;
    i64 size[GEMM_AXES][GEMM_DIGITS]; /* set by gemm_digit. m, n and g are not empty; k may be. */
    u32 digits[GEMM_AXES];
    gemm_view view[GEMM_VIEWS]; /* a bias moves along n by n's lowest digit or not at all, and likewise along m */
    bool own_memory[2];         /* a or b is in the workspace, and so aligned whatever the flags say */
    bool reused[2];             /* successive steps read much the same memory of a or b */
    bool grows_in_k;            /* larger inputs lengthen k, not m or n */
    bool portable_only;         /* its kernel does not go through gemm_run */
    bool wide;                  /* indices need 64 bits; gemm_settle sets it if the views say so */

    /* From gemm_settle. */
    bool swapped; /* m and n, and a and b, have changed places */
    bool tf32;
    gemm_access access[3]; /* of a, b and the output */
} gemm;

/* Puts a digit to use. Kernels are shared between products that use the same digits, whatever their sizes. */
static inline void gemm_digit(gemm *g, int axis, int digit, i64 size) {
    g->size[axis][digit] = size;
    g->digits[axis] |= 1u << digit;
}

i64 gemm_size(const gemm *g, int axis);
/* Works out how each tensor is best reached, which may join digits and exchange the operands. */
void gemm_settle(gemm *g, const problem *p);

typedef struct {
    int m, n, k_bytes;
    int waves_m, waves_n, waves_k;
    int stages;
    bool hopper; /* for gemm_loop_hopper.cuh */
} gemm_tile;

typedef struct {
    gemm_tile tile;
    int resident;     /* blocks that fit on a unit */
    bool long_sum;    /* see gemm.cuh */
    bool partial;     /* sums pass through the workspace and a second kernel */
    bool is_usual;    /* one of the few that between them serve all sizes */
    i64 splits;       /* of k, among blocks */
    size_t workspace; /* aligned to WORKSPACE_ALIGNMENT */
    double seconds;
} gemm_tiling;

enum { GEMM_MOST_TILINGS = 120 };

/* Gives how many tilings it wrote. At least one needs no workspace. `bytes` is what must cross the memory bus. */
int gemm_tilings(const gemm *g, const kiln_device *device, double bytes, gemm_tiling *tilings);
int gemm_threads(gemm_tile tile, const kiln_device *device);
int gemm_shared_bytes(gemm_tile tile);
/* "tile=128x64x32 split=4" */
void gemm_describe(const gemm *g, const gemm_tiling *t, char *words, size_t capacity);

typedef struct {
    gemm_args args;
    bool swapped;
    const kernel *product, *finish; /* the second may be NULL */
    launch_shape product_shape, finish_shape;
} gemm_plan;

/* A kernel other than gemm.cu that runs gemm.cuh's loop. Its arguments start with a gemm_args. */
typedef struct {
    const char *path, *entry;
    kernel_prefix *prefix; /* its own constants, which gemm_build frees; may be NULL */
} gemm_kernel;

/* `custom` may be NULL. */
kiln_status gemm_build(gemm_plan *plan, const gemm *g, const gemm_tiling *t, kiln_device *device,
                       const gemm_kernel *custom);
/* a and b as the caller described them, whether or not they were exchanged. */
void gemm_bind(const gemm_plan *plan, gemm_args *args, const void *a, const void *b, epilogue_args epilogue,
               void *workspace);
kiln_status gemm_launch(const gemm_plan *plan, const gemm_args *args, void *stream);

/* For kernels that make partial sums some other way: gemm_launch then only adds them up. k, a and b are not used. */
i64 gemm_partial_pitch(const gemm *g);
size_t gemm_partial_bytes(const gemm *g, i64 splits);
double gemm_finish_seconds(const gemm *g, i64 splits, const kiln_device *device);
kiln_status gemm_build_finish(gemm_plan *plan, const gemm *g, i64 splits, kiln_device *device);
/* How many elements of n are counted before digit 0 moves, if that order suits the output better; else 1. */
i64 gemm_finish_turn(const gemm *g);
