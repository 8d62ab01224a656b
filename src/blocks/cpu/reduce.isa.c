/* Patch: up to 2048 elements (patch.h). A group is all the patches that belong to the same outputs.
 * Flow:  add up to 32 of a group's patches element by element, fold that pile pairwise along whichever of its two axes
 *        are summed, and add the result to totals in double.
 * Why:   the input is read in long runs whichever axis is innermost, and no f32 sum has more than a few dozen terms.
 *        If groups are too few for the threads they are cut into parts, whose totals join in a fixed order. */
#include "blocks/cpu/reduce.h"

#include "blocks/cpu/map.h"
#include "blocks/cpu/patch.h"

enum { PILE_PATCHES = 32, ROW_VECTORS = 16 };

typedef struct {
    patch_grid grid;
    const call *call;
    u32 kept; /* a bit for each axis that is not summed */
    i64 group_patches;
} job;

/* A group's outputs: a patch that is one element long on a summed axis. */
typedef struct {
    i64 offset, columns, rows;
    double at[PATCH_ELEMENTS];
} totals;

static void add_to(float *sums, const float *terms, i64 count) {
    map_vectors(map_sum_of_two, NULL, 2, sums, (const float *[]){sums, terms}, count);
}

/* Adds the last half of the rows to the first until at most `most` are left, and gives their number. */
static i64 fold_rows(float *pile, i64 rows, i64 columns, i64 most) {
    for (; rows > most; rows -= rows / 2) add_to(pile, pile + (rows - rows / 2) * columns, rows / 2 * columns);
    return rows;
}

static float sum_of_row(float *row, i64 count) {
    count = fold_rows(row, count, 1, (i64)ROW_VECTORS * LANES);
    vec sum = vec_zero();
    for (i64 i = 0; i < count; i += LANES) sum += vec_load_n(row + i, count - i);
    return vec_sum(sum);
}

static void add_pile(const job *j, i64 group, i64 first, i64 end, totals *t) {
    const walk *w = j->grid.walk;
    patch_buffer pile, buffer;
    /* No patch of a group is larger than its first, and a smaller one is the start of the same array. */
    patch whole = FN(patch_at)(&j->grid, j->kept, group, 0);
    memset(pile.at, 0, (size_t)(whole.columns * whole.rows) * sizeof(float));
    for (i64 i = first; i < end; i++) {
        patch p = FN(patch_at)(&j->grid, j->kept, group, i);
        add_to(pile.at, FN(patch_load)(w, &p, REDUCE_IN, j->call->data[REDUCE_IN], &buffer), p.columns * p.rows);
    }
    fold_rows(pile.at, whole.rows, whole.columns, t->rows);
    for (i64 i = 0; i < t->rows * t->columns; i++)
        t->at[i] += j->kept & 1 ? pile.at[i] : sum_of_row(pile.at + i * whole.columns, whole.columns);
}

static void sum_part(const job *j, i64 group, i64 part, i64 parts, totals *t) {
    patch whole = FN(patch_at)(&j->grid, j->kept, group, 0);
    t->offset = whole.offset[REDUCE_OUT];
    t->columns = j->kept & 1 ? whole.columns : 1;
    t->rows = j->kept & 2 ? whole.rows : 1;
    memset(t->at, 0, (size_t)(t->rows * t->columns) * sizeof(double));
    i64 piles = ceil_div(j->group_patches, PILE_PATCHES);
    for (i64 i = piles * part / parts; i < piles * (part + 1) / parts; i++)
        add_pile(j, group, i * PILE_PATCHES, min_of((i + 1) * PILE_PATCHES, j->group_patches), t);
}

static void write_totals(const job *j, const totals *t) {
    const walk *w = j->grid.walk;
    const call *c = j->call;
    for (i64 row = 0; row < t->rows; row++) {
        for (i64 column = 0; column < t->columns; column++) {
            i64 at = t->offset + row * w->axis[1].stride[REDUCE_OUT] + column * w->axis[0].stride[REDUCE_OUT];
            double value = c->alpha * t->at[row * t->columns + column];
            if (c->beta != 0) value += (double)c->beta * scalar_load_as(w->type[REDUCE_OUT], c->data[REDUCE_OUT], at);
            scalar_store_as(w->type[REDUCE_OUT], c->data[REDUCE_OUT], at, (float)value);
        }
    }
}

static void run_whole_groups(const job *j, i64 groups, int threads) {
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (i64 group = 0; group < groups; group++) {
        totals t;
        sum_part(j, group, 0, 1, &t);
        write_totals(j, &t);
    }
}

static void run_parts(const job *j, i64 groups, i64 parts, int threads) {
    double so_far[PATCH_ELEMENTS];
#pragma omp parallel for num_threads(threads) ordered schedule(static, 1)
    for (i64 i = 0; i < groups * parts; i++) {
        totals t;
        i64 part = i % parts;
        sum_part(j, i / parts, part, parts, &t);
#pragma omp ordered
        for (i64 k = 0; k < t.rows * t.columns; k++) so_far[k] = t.at[k] += part ? so_far[k] : 0;
        if (part == parts - 1) write_totals(j, &t);
    }
}

void FN(reduce_run)(const problem *p, const walk *w, const call *c) {
    job j = {.grid = FN(patch_grid_of)(w), .call = c};
    for (int i = 0; i < w->rank; i++) j.kept |= (u32)!axis_is_summed(&w->axis[i]) << i;
    j.group_patches = FN(patch_count)(&j.grid, ~j.kept);
    i64 groups = FN(patch_count)(&j.grid, j.kept);
    int threads = walk_elements(w) / ELEMENTS_PER_THREAD > 1 ? p->threads : 1;
    i64 even_parts = groups / threads >= 4 ? 1 : threads / gcd_of(groups, threads);
    i64 parts = min_of(even_parts, ceil_div(j.group_patches, PILE_PATCHES));
    if (parts > 1) run_parts(&j, groups, parts, threads);
    else run_whole_groups(&j, groups, threads);
}
