#include "blocks/cpu/patch.h"

#include "blocks/cpu/box.h"
#include "blocks/cpu/vec.h"

/* With a crossed input both sides of a patch are runs of memory, so it is near to square. */
enum { CROSSED_COLUMNS = 32 };

patch_grid FN(patch_grid_of)(const walk *w, i64 widest) {
    if (w->crossed) widest = max_of(CROSSED_COLUMNS, PATCH_ELEMENTS / w->axis[1].size / LANES * LANES);
    i64 columns = max_of(min_of(w->axis[0].size, widest), 1), rows = PATCH_ELEMENTS / columns;
    if (rows > LANES && rows < w->axis[1].size) rows -= rows % LANES;
    patch_grid g = {.walk = w};
    for (int i = 0; i < KILN_MAX_RANK; i++) {
        g.extent[i] = i == 0 ? columns : i == 1 ? rows : 1;
        g.count[i] = ceil_div(w->axis[i].size, g.extent[i]);
    }
    return g;
}

i64 FN(patch_count)(const patch_grid *g, u32 axes) {
    i64 count = 1;
    for (int i = 0; i < g->walk->rank; i++)
        if (axes >> i & 1) count *= g->count[i];
    return count;
}

patch FN(patch_at)(const patch_grid *g, u32 axes, i64 index, i64 other_index) {
    patch p = {.rows = 1};
    for (int i = 0; i < g->walk->rank; i++) {
        const walk_axis *a = &g->walk->axis[i];
        i64 *rest = axes >> i & 1 ? &index : &other_index, first = 0;
        if (*rest < g->count[i]) first = *rest * g->extent[i], *rest = 0; /* spares a slow division */
        else if (g->count[i] > 1) first = *rest % g->count[i] * g->extent[i], *rest /= g->count[i];
        if (i < 2) *(i ? &p.rows : &p.columns) = min_of(g->extent[i], a->size - first);
        for (int k = 0; k < WALK_OPERANDS; k++) p.offset[k] += first * a->stride[k];
    }
    return p;
}

static box box_of(const walk *w, const patch *p, int which) {
    return (box){w->type[which],
                 2,
                 p->offset[which],
                 {{p->columns, 1, w->axis[0].stride[which]}, {p->rows, p->columns, w->axis[1].stride[which]}}};
}

const float *FN(patch_load)(const walk *w, const patch *p, int which, const void *data, patch_buffer *buffer) {
    if (patch_is_plain(w, p, which)) return (const float *)data + p->offset[which];
    box b = box_of(w, p, which);
    FN(box_load)(buffer->at, data, &b);
    return buffer->at;
}

void FN(patch_blend)(const walk *w, const patch *p, int which, const call *c, float *values) {
    box b = box_of(w, p, which);
    FN(box_blend)(values, patch_elements(p), c->data[which], &b, c->alpha, c->beta);
}
