/* Patch: up to 2048 elements (patch.h). A pile is up to 64 patches of one group.
 * Flow:  long rows of terms are joined where they lie. Otherwise a pile's patches are joined element by element, and
 *        that array is folded along whichever of its two axes are summed. Piles are then joined in double.
 * Why:   the input is read in long runs whichever axis is innermost, and no f32 sum has more than a few dozen terms.
 *        If groups are too few for the threads they are cut into parts, whose totals join in a fixed order. */
#include "blocks/cpu/reduce.h"

#include "blocks/cpu/join.h"
#include "blocks/cpu/map.h"
#include "blocks/cpu/tasks.h"
#include <math.h>

enum { PILE_PATCHES = 64, LONG_ROW = 16 * LANES, NARROWEST = 128 };
/* Sharing a group costs the threads a meeting, which lasts about as long as so many patches. */
enum { MEETING_PATCHES = 24 };

typedef struct {
    const reduce_group *group;
    reducer reducer;
    reduce_source *source;
    const void *context;
    bool locates;
    const void *wanted; /* as for reduce_group_join */
} job;

/* With positions, a result is a key from key_of. */
typedef union {
    double value;
    u64 key;
} total;

/* Joins the last half of the rows to the first until `most` are left. */
static void fold_rows(reducer r, float *pile, i64 rows, i64 columns, i64 most) {
    for (; rows > most; rows -= rows / 2)
        FN(join_elements)(r, pile, pile + (rows - rows / 2) * columns, (uintptr_t)pile, rows / 2 * columns);
}

static void join_pile(const job *j, i64 first, i64 end, float *results) {
    const reduce_group *g = j->group;
    reducer r = j->reducer, again = {TERM_PLAIN, r.join};
    i64 rows = g->results.rows, count = patch_elements(&g->first);
    bool along = !(g->kept & 1), direct = along && (count >= rows * LONG_ROW || end - first == 1);
    patch_buffer spare, buffer;
    float *pile = along && !direct ? spare.at : results;
    FN(join_clear)(r, pile, direct ? rows : max_of(count, patch_elements(&g->results)));
    patch p = first < end ? reduce_patch(g, first) : g->first;
    for (i64 i = first; i < end; i++) {
        const float *x = j->source(j->context, i, &p, &buffer);
        patch next = reduce_patch_after(g, i);
        const walk *w = g->grid->walk;
        bool asks = j->wanted && patch_is_dense(w, &next, 0);
        uintptr_t ahead = asks ? patch_place_of(w, &next, 0, j->wanted).start : (uintptr_t)x;
        if (direct) FN(join_rows)(r, pile, x, ahead, rows, rows > 1 ? p.columns : patch_elements(&p));
        else FN(join_elements)(r, pile, x, ahead, patch_elements(&p));
        p = next;
    }
    if (!along) fold_rows(again, pile, g->first.rows, g->first.columns, rows);
    if (pile == results) return;
    FN(join_clear)(r, results, rows);
    FN(join_rows)(again, results, pile, (uintptr_t)pile, rows, count / rows);
}

/* Where a term is the result: equal to it, or NaN like it. */
INLINE vmask is_result(u32 term, const float *x, vec result, i64 count) {
    vec t = vec_signed_term(term, vec_load_n(x, count));
    return vec_equal(t, result) | (vec_is_nan(t) & vec_is_nan(result));
}

/* In a row of terms, positions rise with the column. */
static void locate_along(u32 term, const float *x, i64 count, float result, i64 first, i64 step, u32 *position) {
    for (i64 at = 0; at < count && first + at * step < *position; at += LANES) {
        u32 found = vec_lanes(is_result(term, x + at, vec_splat(result), count - at));
        if (!found) continue;
        i64 column = at + __builtin_ctz(found);
        if (column < count) *position = (u32)min_of(*position, first + column * step);
    }
}

/* In a row of one term for each result, all have the same position. */
static void locate_across(u32 term, const float *x, i64 count, const float *results, u32 here, u32 *positions) {
    for (i64 at = 0; at < count; at += LANES) {
        vec before = vec_load_n((float *)positions + at, count - at);
        uvec earlier = (uvec)((uvec)before > here), least = (earlier & here) | (~earlier & (uvec)before);
        vmask found = is_result(term, x + at, vec_load_n(results + at, count - at), count - at);
        vec_store_n((float *)positions + at, vec_select(found, (vec)least, before), count - at);
    }
}

/* Goes over the pile again, which is still in the cache, for the first term that gave each result. */
static void locate_in_pile(const job *j, i64 first, i64 end, const float *results, u32 *positions) {
    const reduce_group *g = j->group;
    const walk_axis *axis = g->grid->walk->axis;
    i64 step = axis[0].stride[REDUCE_POSITION];
    patch_buffer buffer;
    memset(positions, 0xff, (size_t)patch_elements(&g->results) * sizeof *positions);
    for (i64 i = first; i < end; i++) {
        patch p = reduce_patch(g, i);
        const float *x = j->source(j->context, i, &p, &buffer);
        for (i64 row = 0; row < p.rows; row++, x += p.columns) {
            i64 at = g->kept & 2 ? row * g->results.columns : 0;
            i64 here = p.offset[REDUCE_POSITION] + row * axis[1].stride[REDUCE_POSITION];
            if (g->kept & 1) locate_across(j->reducer.term, x, p.columns, results + at, (u32)here, positions + at);
            else locate_along(j->reducer.term, x, p.columns, results[at], here, step, positions + at);
        }
    }
}

/* At least one, and one for each thread. */
static i64 piles_of(const reduce_group *g) { return max_of(ceil_div(g->patches, PILE_PATCHES), g->threads); }

static void reduce_pile(const job *j, i64 pile, float *results, u32 *positions) {
    i64 patches = j->group->patches, piles = piles_of(j->group);
    i64 first = pile ? patches * pile / piles : 0, end = piles > 1 ? patches * (pile + 1) / piles : patches;
    join_pile(j, first, end, results);
    if (j->locates) locate_in_pile(j, first, end, results, positions);
}

static bool uses_keys(const job *j) { return j->reducer.join >= JOIN_LARGEST; }

static total joined(const job *j, total a, total b) {
    if (uses_keys(j)) return a.key > b.key ? a : b;
    return (total){j->reducer.join == JOIN_SUM ? a.value + b.value : a.value * b.value};
}

/* NOLINTBEGIN(clang-analyzer-core.*): it cannot know that a pile writes each result, nor that there is one */
static void reduce_piles(const job *j, i64 first, i64 end, total *totals) {
    patch_buffer results;
    u32 positions[PATCH_ELEMENTS];
    for (i64 pile = first; pile < end; pile++) {
        reduce_pile(j, pile, results.at, positions);
        i64 count = patch_elements(&j->group->results);
        if (j->reducer.join == JOIN_SUM && pile > first) {
#pragma omp simd
            for (i64 i = 0; i < count; i++) totals[i].value += results.at[i];
            continue;
        }
        for (i64 i = 0; i < count; i++) {
            total t = {results.at[i]};
            if (uses_keys(j)) t.key = key_of(j->reducer.join, results.at[i], j->locates ? positions[i] : 0);
            totals[i] = pile == first ? t : joined(j, totals[i], t);
        }
    }
}

static void reduce_parts(const job *j, i64 piles, total *totals) {
    i64 parts = j->group->threads;
#pragma omp parallel for num_threads(threads_up_to(j->group->threads)) ordered schedule(static, 1)
    for (i64 part = 0; part < parts; part++) {
        total mine[PATCH_ELEMENTS];
        reduce_piles(j, piles * part / parts, piles * (part + 1) / parts, mine);
#pragma omp ordered
        for (i64 i = 0; i < patch_elements(&j->group->results); i++)
            totals[i] = part ? joined(j, totals[i], mine[i]) : mine[i];
    }
}

static void join_group(job j, float *results, u32 *positions) {
    const reduce_group *g = j.group;
    i64 piles = piles_of(g);
    if (piles == 1) {
        reduce_pile(&j, 0, results, positions);
        return;
    }
    total totals[PATCH_ELEMENTS];
    if (g->threads > 1) reduce_parts(&j, piles, totals);
    else reduce_piles(&j, 0, piles, totals);
    for (i64 i = 0; i < patch_elements(&g->results); i++) {
        results[i] = uses_keys(&j) ? key_term(totals[i].key) : (float)totals[i].value;
        if (positions) positions[i] = key_position(totals[i].key);
    }
}

void FN(reduce_group_join)(const reduce_group *g, reducer r, reduce_source *source, const void *context,
                           const void *wanted, float *results) {
    join_group((job){g, r, source, context, .wanted = wanted}, results, NULL);
}

static reduce_group group_at(reduce_group g, i64 index) {
    g.index = index;
    g.results = g.first = FN(patch_at)(g.grid, g.kept, index, 0);
    g.next = FN(patch_at)(g.grid, g.kept, index + 1, 0);
    if (!(g.kept & 1)) g.results.columns = 1;
    if (!(g.kept & 2)) g.results.rows = 1;
    return g;
}

/* Rows of a few terms would leave most of each vector empty, so their patches are turned as they are loaded. */
static bool is_better_turned(const walk *w) {
    return axis_is_summed(w, 0) && !axis_is_summed(w, 1) && w->axis[0].size > 1 && w->axis[0].size < LANES / 2 &&
           w->axis[1].size >= NARROWEST;
}

static i64 widest_patch(const walk *w, i64 held) {
    if (!held || axis_is_summed(w, 0) || !axis_is_summed(w, 1) || w->axis[1].size <= held) return PATCH_ELEMENTS;
    return max_of(PATCH_ELEMENTS / power_of_two_above(ceil_div(w->axis[1].size, held)), NARROWEST);
}

void FN(reduce_each_group)(const problem *p, const walk *w, i64 held,
                           void (*visit)(const reduce_group *g, const void *context), const void *context) {
    walk turned = *w;
    i64 widest = widest_patch(w, held);
    if (is_better_turned(w)) {
        turned.axis[0] = w->axis[1], turned.axis[1] = w->axis[0];
        widest = PATCH_ELEMENTS / w->axis[0].size / LANES * LANES, w = &turned;
    }
    patch_grid grid = FN(patch_grid_of)(w, widest);
    reduce_group g = {.grid = &grid, .threads = 1};
    for (int i = 0; i < w->rank; i++) g.kept |= (u32)!axis_is_summed(w, i) << i;
    g.patches = FN(patch_count)(&grid, ~g.kept);
    i64 groups = FN(patch_count)(&grid, g.kept);
    int threads = walk_elements(w) / ELEMENTS_PER_THREAD > 1 ? p->threads : 1;
    i64 if_shared = groups * (ceil_div(g.patches, threads) + MEETING_PATCHES);
    if (g.patches >= threads && if_shared < ceil_div(groups, threads) * g.patches) g.threads = threads;
    if (threads == 1 || g.threads > 1) {
        for (i64 i = 0; i < groups; i++) visit((reduce_group[]){group_at(g, i)}, context);
        return;
    }
#pragma omp parallel for num_threads(threads_up_to(threads))
    for (i64 i = 0; i < groups; i++) visit((reduce_group[]){group_at(g, i)}, context);
}

/* ---- A reduction and nothing more ---- */

typedef struct {
    const walk *walk; /* the group's */
    const call *call;
    reducer reducer;
    float factor;
} plain_job;

static const float *input_patch(const void *context, i64 i, const patch *p, patch_buffer *buffer) {
    const plain_job *j = context;
    (void)i;
    return FN(patch_load)(j->walk, p, REDUCE_IN, j->call->data[REDUCE_IN], buffer);
}

INLINE vec finished(const void *context, const vec *in) {
    const plain_job *j = context;
    return j->factor * (j->reducer.term == TERM_SQUARE ? vec_sqrt(in[0]) : in[0]) + 0; /* so that no 0 is negative */
}

static void finish(const void *j, float *out, const float *const *in, i64 count) {
    map_vectors(finished, j, 1, out, in, count);
}

static void write_positions(const walk *w, const patch *p, const u32 *positions, void *indices) {
    for (i64 row = 0; row < p->rows; row++) {
        for (i64 column = 0; column < p->columns; column++) {
            i64 at = p->offset[REDUCE_INDEX] + row * w->axis[1].stride[REDUCE_INDEX] +
                     column * w->axis[0].stride[REDUCE_INDEX];
            if (w->type[REDUCE_INDEX] == KILN_I64) ((i64 *)indices)[at] = *positions++;
            else ((u32 *)indices)[at] = *positions++;
        }
    }
}
/* NOLINTEND(clang-analyzer-core.*) */

static void reduce_and_write(const reduce_group *g, const void *context) {
    plain_job mine = *(const plain_job *)context, *j = &mine;
    j->walk = g->grid->walk;
    patch_buffer results;
    u32 positions[PATCH_ELEMENTS];
    bool locates = reduction_locates(j->walk);
    join_group((job){g, j->reducer, input_patch, j, locates, j->call->data[REDUCE_IN]}, results.at,
               locates ? positions : NULL);
    FN(map_patch)(j->walk, &g->results, REDUCE_OUT, j->call, finish, j, (const float *[]){results.at});
    if (locates) write_positions(j->walk, &g->results, positions, j->call->data[REDUCE_INDEX]);
}

void FN(reduce_run)(const problem *p, const walk *w, reducer r, const call *c) {
    FN(reduce_each_group)(p, w, 0, reduce_and_write, &(plain_job){NULL, c, r, reducer_factor(r, w)});
}
