/* Patch: up to 2048 elements (patch.h).
 * Flow:  present each input's patch as an array, run the formula, blend, store. Dense f32 goes straight from memory to
 *        memory; an input whose patch is the one before, like a bias, is not loaded again.
 * Why:   one loop for each formula then serves every type and layout. Each thread takes one run of patches. */
#include "blocks/cpu/map.h"

#include "blocks/cpu/tasks.h"

enum { OUT = 0 };

typedef struct {
    patch_grid grid;
    const call *call;
    patch_source *make;
    map_formula *formula;
    const void *context;
} job;

INLINE vec blended(const void *factors, const vec *in) {
    const float *alpha_beta = factors;
    return vec_fma(vec_splat(alpha_beta[0]), in[0], alpha_beta[1] * in[1]);
}

void FN(map_patch)(const walk *w, const patch *p, int out, const call *c, map_formula *formula, const void *context,
                   const float *const *in) {
    patch_buffer result;
    float *target = patch_target(w, p, out, c, &result);
    formula(context, target, in, patch_elements(p));
    if (target != result.at) return;
    if (c->beta != 0 && patch_is_plain(w, p, out)) {
        float *plain = (float *)c->data[out] + p->offset[out];
        map_vectors(blended, (const float[]){c->alpha, c->beta}, 2, plain, (const float *[]){result.at, plain},
                    patch_elements(p));
    } else {
        FN(patch_blend)(w, p, out, c, result.at);
    }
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
                in[k - 1] = k == 1 && j->make ? j->make(j->context, &p, buffers)
                                              : FN(patch_load)(w, &p, k, j->call->data[k], &buffers[k - 1]);
        FN(map_patch)(w, &p, OUT, j->call, j->formula, j->context, in);
        before = p;
    }
}

void FN(map_run)(const problem *p, const walk *w, const call *c, map_formula *formula, const void *context) {
    FN(map_run_made)(p, w, c, NULL, formula, context);
}

void FN(map_run_made)(const problem *p, const walk *w, const call *c, patch_source *make, map_formula *formula,
                      const void *context) {
    job j = {FN(patch_grid_of)(w, PATCH_ELEMENTS), c, make, formula, context};
    i64 patches = FN(patch_count)(&j.grid, ~0u);
    int shares = (int)min_of(p->threads, walk_elements(w) / ELEMENTS_PER_THREAD);
    if (shares <= 1) {
        run_patches(&j, 0, patches);
        return;
    }
    /* The whole team is asked for even if some will idle: OpenMP ends the threads that a smaller team leaves out. */
#pragma omp parallel for num_threads(threads_up_to(p->threads)) schedule(static, 1)
    for (int i = 0; i < shares; i++) run_patches(&j, patches * i / shares, patches * (i + 1) / shares);
}
