/* Tensor arithmetic on a CPU: floats through the element-wise map, and integers a row of a patch at a time. */
#include "blocks/cpu/map.h"
#include "blocks/cpu/patch.h"
#include "blocks/cpu/tasks.h"
#include "ops/arithmetic/arithmetic.h"

typedef struct {
    arithmetic_formula formula;
    float alpha, gamma; /* to set, the first is the value */
} scaled_formula;

INLINE vec one_vector(const void *context, const vec *in) {
    const scaled_formula *f = context;
    if (f->formula == FORMULA_SET) return vec_splat(f->alpha);
    if (f->formula == FORMULA_TRANSFORM) return f->alpha * in[0];
    vec a = f->alpha * in[0], b = f->gamma * in[1];
    if (f->formula == FORMULA_ADD) return a + b;
    if (f->formula == FORMULA_MULTIPLY) return a * b;
    return vec_select(vec_is_number(a), f->formula == FORMULA_MIN ? vec_min(a, b) : vec_max(a, b), a);
}

static void floats(const void *context, float *out, const float *const *in, i64 count) {
    const scaled_formula *f = context;
    UNROLL
    for (arithmetic_formula formula = 0; formula <= FORMULA_MAX; formula++)
        if (f->formula == formula)
            map_vectors(one_vector, &(scaled_formula){formula, f->alpha, f->gamma}, (int)min_of(formula, 2), out, in,
                        count);
}

INLINE i32 integer_at(u32 type, const void *data, i64 at) {
    return type == KILN_I8 ? ((const i8 *)data)[at] : ((const i32 *)data)[at];
}

INLINE void integer_patch(u32 type, integer_formula f, const walk *w, patch p, const call *c) {
    void *y = c->data[ARITHMETIC_Y], *a = c->data[ARITHMETIC_A];
    walk_axis along = w->axis[0], across = w->axis[1];
    i32 constant = integer_result(f, 0, 0);
    for (i64 row = 0; row < p.rows; row++) {
        for (i64 i = 0; i < p.columns; i++) {
            i64 to = p.offset[ARITHMETIC_Y] + row * across.stride[ARITHMETIC_Y] + i * along.stride[ARITHMETIC_Y];
            i64 from = p.offset[ARITHMETIC_A] + row * across.stride[ARITHMETIC_A] + i * along.stride[ARITHMETIC_A];
            i32 result =
                a ? integer_result(f, integer_at(type, a, from), f.beta != 0 ? integer_at(type, y, to) : 0) : constant;
            if (type == KILN_I8) ((i8 *)y)[to] = (i8)result;
            else ((i32 *)y)[to] = result;
        }
    }
}

static void integers(const arithmetic_problem *p, const call *c) {
    patch_grid grid = FN(patch_grid_of)(&p->walk, PATCH_ELEMENTS);
    integer_formula f = integer_formula_of(p, c);
    i64 patches = FN(patch_count)(&grid, ~0u);
#pragma omp parallel for num_threads(threads_up_to(p->base.threads)) if (walk_elements(&p->walk) > ELEMENTS_PER_THREAD)
    for (i64 i = 0; i < patches; i++) {
        patch here = FN(patch_at)(&grid, ~0u, i, 0);
        if (p->walk.type[ARITHMETIC_Y] == KILN_I8) integer_patch(KILN_I8, f, &p->walk, here, c);
        else integer_patch(KILN_I32, f, &p->walk, here, c);
    }
}

void FN(arithmetic_vectors)(const arithmetic_problem *p, const call *c) {
    if (p->integers) {
        integers(p, c);
        return;
    }
    bool set = p->formula == FORMULA_SET;
    scaled_formula f = {p->formula, set ? (float)arithmetic_value(c) : c->alpha, c->gamma};
    call blend = *c;
    blend.alpha = 1, blend.beta = set ? 0 : c->beta;
    FN(map_run)(&p->base, &p->walk, &blend, floats, &f);
}
