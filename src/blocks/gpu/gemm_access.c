/* How the tensors of a matrix product are best reached: along which axis, and in how long runs. */
#include "blocks/gpu/gemm.h"

#include <math.h>
#include <stdlib.h>

enum { SECTOR_BYTES = 32 }; /* the least that memory delivers */

static bool in_use(const gemm *g, int axis, int digit) { return g->digits[axis] >> digit & 1; }

i64 gemm_size(const gemm *g, int axis) {
    i64 size = 1;
    for (int d = 0; d < GEMM_DIGITS; d++) size *= in_use(g, axis, d) ? g->size[axis][d] : 1;
    return size;
}

/* The longest run along an axis, up to `most`, that is always contiguous, aligned, and wholly in or out of bounds. */
static int longest_run(const gemm *g, const gemm_view *v, int axis, int most) {
    i64 dense = 1, run = gcd_of(most, v->origin);
    bool growing = true;
    for (int a = 0; a < GEMM_AXES; a++) {
        for (int d = 0; d < GEMM_DIGITS; d++) {
            const gemm_walk *walk = &v->along[a];
            /* A kernel may give a group's digit any value, so its stride counts even at size 1. */
            if (!in_use(g, a, d) || (g->size[a][d] == 1 && a != GEMM_G)) continue;
            if (a == axis) growing &= walk->stride[d] == dense && !(v->bounds >> d & 1 && walk->step[d]);
            if (a == axis && growing) dense *= g->size[a][d];
            else run = gcd_of(run, walk->stride[d]);
        }
    }
    return (int)gcd_of(run, dense);
}

/* Bytes delivered for each byte used, when neighbouring threads take neighbouring indices of an axis. */
static double waste_along(const gemm *g, const gemm_view *v, int axis, int bytes) {
    i64 together = 1, apart = 0;
    for (int d = 0; d < GEMM_DIGITS; d++) {
        if (!in_use(g, axis, d) || g->size[axis][d] <= 1) continue;
        i64 stride = max_of(llabs(v->along[axis].stride[d]), 1);
        if (!apart) apart = stride;
        if (stride != apart * together) break;
        together *= g->size[axis][d];
    }
    double alone = (double)SECTOR_BYTES / bytes;
    return fmin(fmax((double)apart, alone / (double)together), alone);
}

static gemm_access access_along(const gemm *g, int view, int axis, u32 type, int most) {
    const gemm_view *v = &g->view[view];
    return (gemm_access){longest_run(g, v, axis, most), axis == GEMM_K, waste_along(g, v, axis, type_bytes(type))};
}

static bool is_better(gemm_access a, gemm_access b) { return a.run != b.run ? a.run > b.run : a.waste < b.waste; }

static gemm_access operand_access(const gemm *g, const problem *p, int view) {
    int most = g->own_memory[view] ? 16 / type_bytes(g->type) : widest_access(p, g->type);
    gemm_access along_k = access_along(g, view, GEMM_K, g->type, most);
    gemm_access across = access_along(g, view, view == GEMM_A ? GEMM_M : GEMM_N, g->type, most);
    return g->type != KILN_I8 && is_better(across, along_k) ? across : along_k; /* i8 fragments cannot be transposed */
}

static gemm_access output_access(const gemm *g, const problem *p, int axis) {
    gemm_access access = access_along(g, GEMM_OUT, axis, g->epilogue.out_type, widest_access(p, g->epilogue.out_type));
    if (g->epilogue.has_residual) access.run = longest_run(g, &g->view[GEMM_RESIDUAL], axis, access.run);
    return access;
}

#define SWAP(a, b)                                                                                                     \
    do {                                                                                                               \
        char held[sizeof(a)];                                                                                          \
        memcpy(held, &(a), sizeof held), memcpy(&(a), &(b), sizeof held), memcpy(&(b), held, sizeof held);             \
    } while (0)

static void transpose(gemm *g) {
    g->swapped = true;
    SWAP(g->size[GEMM_M], g->size[GEMM_N]);
    SWAP(g->digits[GEMM_M], g->digits[GEMM_N]);
    SWAP(g->view[GEMM_A], g->view[GEMM_B]);
    SWAP(g->own_memory[GEMM_A], g->own_memory[GEMM_B]);
    SWAP(g->reused[GEMM_A], g->reused[GEMM_B]);
    for (int v = 0; v < GEMM_VIEWS; v++) SWAP(g->view[v].along[GEMM_M], g->view[v].along[GEMM_N]);
}

/* The largest number that a kernel may meet in a view. The last tile may run a little past an axis's end. */
static double reach(const gemm *g, const gemm_view *v) {
    enum { OVERRUN = 512 };
    double offset = fabs((double)v->origin), most = 0;
    for (int d = 0; d < GEMM_DIGITS; d++) {
        double position = fabs((double)v->start[d]) + (double)v->limit[d];
        for (int a = 0; a < GEMM_AXES; a++) {
            if (!in_use(g, a, d)) continue;
            offset += (double)g->size[a][d] * fabs((double)v->along[a].stride[d]);
            position += (double)(g->size[a][d] + OVERRUN) * fabs((double)v->along[a].step[d]);
        }
        most = fmax(most, position);
    }
    return fmax(most, offset);
}

/* Whether every view takes digit `high` of an axis as a continuation of digit `low`. */
static bool continues(const gemm *g, int axis, int low, int high) {
    for (const gemm_view *v = g->view; v < g->view + GEMM_VIEWS; v++) {
        const gemm_walk *walk = &v->along[axis];
        bool checked = (v->bounds >> low & 1 && walk->step[low]) || (v->bounds >> high & 1 && walk->step[high]);
        if (checked || (g->size[axis][high] != 1 && walk->stride[high] != walk->stride[low] * g->size[axis][low]))
            return false;
    }
    return true;
}

/* Each digit that is joined to the one below saves a kernel a division for every place. */
static void join_digits(gemm *g, int axis) {
    for (int high = 0, low = -1; high < GEMM_DIGITS; high++) {
        if (!in_use(g, axis, high)) continue;
        if (low < 0 || !continues(g, axis, low, high)) {
            low = high;
        } else {
            g->size[axis][low] *= g->size[axis][high];
            g->digits[axis] &= ~(1u << high);
        }
    }
}

void gemm_settle(gemm *g, const problem *p) {
    for (int axis = GEMM_M; axis <= GEMM_K; axis++) join_digits(g, axis);
    if (is_better(output_access(g, p, GEMM_M), output_access(g, p, GEMM_N))) transpose(g);
    g->access[GEMM_A] = operand_access(g, p, GEMM_A);
    g->access[GEMM_B] = operand_access(g, p, GEMM_B);
    g->access[GEMM_OUT] = output_access(g, p, GEMM_N);
    g->tf32 = g->type == KILN_F32 && p->flags & KILN_ALLOW_TF32;
    double outputs = (double)gemm_size(g, GEMM_M) * (double)gemm_size(g, GEMM_N) * (double)gemm_size(g, GEMM_G);
    g->wide |= outputs > NARROW_INDEX_LIMIT || gemm_size(g, GEMM_K) > NARROW_INDEX_LIMIT / 2;
    for (int v = 0; v < GEMM_VIEWS; v++) g->wide |= reach(g, &g->view[v]) > NARROW_INDEX_LIMIT;
}

i64 gemm_finish_turn(const gemm *g) {
    const i64 *size = g->size[GEMM_N], *stride = g->view[GEMM_OUT].along[GEMM_N].stride;
    i64 upper = in_use(g, GEMM_N, 0) ? gemm_size(g, GEMM_N) / size[0] : 1;
    return upper > 1 && stride[0] == upper ? upper : 1;
}
