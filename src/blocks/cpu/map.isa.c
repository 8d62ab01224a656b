/* Patch: up to 2048 elements (patch.h).
 * Flow:  present each input's patch as an array, run the formula, blend, store. Dense f32 goes straight from memory to
 *        memory; an input whose patch is the one before, like a bias, is not loaded again.
 * Why:   one loop for each formula then serves every type and layout. Each thread takes one run of patches. */
#include "blocks/cpu/map.h"

#include "blocks/cpu/patch.h"

enum { OUT = 0 };

typedef struct {
    patch_grid grid;
    const call *call;
    map_formula *formula;
    const void *context;
} job;

INLINE vec scaled(const void *alpha, const vec *in) { return *(const float *)alpha * in[0]; }

INLINE vec blended(const void *factors, const vec *in) {
    const float *alpha_beta = factors;
    return vec_fma(vec_splat(alpha_beta[0]), in[0], alpha_beta[1] * in[1]);
}

static void write_patch(const job *j, const patch *p, const float *const *in) {
    const walk *w = j->grid.walk;
    const call *c = j->call;
    i64 count = p->columns * p->rows;
    patch_buffer result, old;
    bool plain = patch_is_plain(w, p, OUT), blends = c->alpha != 1 || c->beta != 0;
    float *out = plain ? (float *)c->data[OUT] + p->offset[OUT] : result.at;
    j->formula(j->context, blends ? result.at : out, in, count);
    if (blends) {
        const float factors[] = {c->alpha, c->beta};
        const float *terms[] = {result.at, c->beta != 0 ? FN(patch_load)(w, p, OUT, c->data[OUT], &old) : NULL};
        if (c->beta != 0) map_vectors(blended, factors, 2, out, terms, count);
        else map_vectors(scaled, factors, 1, out, terms, count);
    }
    if (!plain) FN(patch_store)(w, p, OUT, c->data[OUT], out);
}

static void run_patches(const job *j, i64 first, i64 end) {
    const walk *w = j->grid.walk;
    patch_buffer buffers[WALK_OPERANDS - 1];
    const float *in[WALK_OPERANDS - 1] = {0};
    patch before = {0};
    for (i64 index = first; index < end; index++) {
        patch p = FN(patch_at)(&j->grid, ~0u, index, 0);
        bool same_shape = p.columns == before.columns && p.rows == before.rows;
        for (int k = 1; k < w->operands; k++)
            if (!same_shape || p.offset[k] != before.offset[k])
                in[k - 1] = FN(patch_load)(w, &p, k, j->call->data[k], &buffers[k - 1]);
        write_patch(j, &p, in);
        before = p;
    }
}

void FN(map_run)(const problem *p, const walk *w, const call *c, map_formula *formula, const void *context) {
    job j = {FN(patch_grid_of)(w), c, formula, context};
    i64 patches = FN(patch_count)(&j.grid, ~0u);
    int shares = (int)min_of(p->threads, walk_elements(w) / ELEMENTS_PER_THREAD);
    if (shares <= 1) {
        run_patches(&j, 0, patches);
        return;
    }
    /* The whole team is asked for even if some will idle: OpenMP ends the threads that a smaller team leaves out. */
#pragma omp parallel for num_threads(p->threads) schedule(static, 1)
    for (int i = 0; i < shares; i++) run_patches(&j, patches * i / shares, patches * (i + 1) / shares);
}
