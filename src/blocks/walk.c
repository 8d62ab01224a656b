#include "blocks/walk.h"

#include <assert.h>
#include <stdlib.h>

kiln_tensor axes_of(const kiln_tensor *t, u32 axes) {
    kiln_tensor part = *t;
    for (u32 i = 0; i < t->rank; i++)
        if (!(axes >> i & 1)) part.shape[i] = 1, part.stride[i] = 0;
    return part;
}

kiln_tensor packed_like(kiln_tensor t) {
    int order[KILN_MAX_RANK];
    tensor_order(&t, order);
    i64 step = 1;
    for (int i = (int)t.rank - 1; i >= 0; step *= t.shape[order[i--]])
        t.stride[order[i]] = t.shape[order[i]] > 1 ? step : 0;
    return t;
}

kiln_status check_spreads(const kiln_tensor *t, const kiln_tensor *whole, const char *op, const char *name,
                          const char *whole_name) {
    bool spreads = t->rank == whole->rank;
    for (u32 i = 0; i < t->rank; i++) spreads &= t->shape[i] == 1 || t->shape[i] == whole->shape[i];
    if (spreads) return KILN_OK;
    return bad_argument("%s: %s has shape %s, but %s is %s, and each size must be the same or 1", op, name,
                        tensor_shape(t).chars, whole_name, tensor_shape(whole).chars);
}

static bool follows(const walk_axis *outer, const walk_axis *inner) {
    for (int k = 0; k < WALK_OPERANDS; k++)
        if (outer->stride[k] != inner->stride[k] * inner->size) return false;
    return true;
}

walk walk_of(const kiln_tensor *const *tensors, int count) {
    assert(count <= WALK_OPERANDS);
    walk w = {.operands = count};
    for (int k = 0; k < count; k++) w.type[k] = tensors[k]->type;
    for (int i = 0; i < KILN_MAX_RANK; i++) w.axis[i].size = 1;
    int order[KILN_MAX_RANK];
    tensor_order(tensors[0], order);
    for (int i = (int)tensors[0]->rank - 1; i >= 0; i--) {
        walk_axis a = {.size = tensors[0]->shape[order[i]]};
        if (a.size == 1) continue;
        for (int k = 0; k < count; k++) a.stride[k] = tensors[k]->stride[order[i]];
        if (w.rank && follows(&a, &w.axis[w.rank - 1])) w.axis[w.rank - 1].size *= a.size;
        else w.axis[w.rank++] = a;
    }
    w.rank = (int)max_of(w.rank, 1);
    return w;
}

/* An operand that stands still along axis 0 is content with that axis. */
static int innermost_axis(const walk *w, int which) {
    int best = 0;
    for (int i = 1; i < w->rank; i++) {
        i64 stride = llabs(w->axis[i].stride[which]);
        if (stride && stride < llabs(w->axis[best].stride[which])) best = i;
    }
    return best;
}

walk walk_for_map(const kiln_tensor *const *tensors, int count) {
    walk w = walk_of(tensors, count);
    for (int k = 1; k < count; k++) {
        int inner = innermost_axis(&w, k);
        if (!inner || (w.crossed && inner != 1)) continue;
        walk_axis moved = w.axis[inner];
        for (int i = inner; i > 1; i--) w.axis[i] = w.axis[i - 1];
        w.axis[1] = moved;
        w.crossed |= 1u << k;
    }
    return w;
}

i64 walk_elements(const walk *w) {
    i64 count = 1;
    for (int i = 0; i < w->rank; i++) count *= w->axis[i].size;
    return count;
}

bool walk_is_dense(const walk *w, int which) {
    i64 covered = 1;
    for (int i = 0; i < w->rank; i++) {
        if (w->axis[i].size > 1 && w->axis[i].stride[which] != covered) return false;
        covered *= w->axis[i].size;
    }
    return true;
}

bool walk_has_runs(const walk *w, int which, int axis, int width) {
    bool runs = w->axis[axis].stride[which] == 1;
    for (int i = 0; i < w->rank; i++) runs &= (i == axis ? w->axis[i].size : w->axis[i].stride[which]) % width == 0;
    return runs || width == 1;
}

int walk_run_width(const walk *w, int operands, int most) {
    for (int k = 0; k < operands; k++)
        while (!walk_has_runs(w, k, 0, most)) most /= 2;
    return most;
}

i64 walk_reach(const walk *w) {
    i64 reach = walk_elements(w);
    for (int k = 0; k < w->operands; k++) {
        i64 span = 1;
        for (int i = 0; i < w->rank; i++) span += (w->axis[i].size - 1) * llabs(w->axis[i].stride[k]);
        reach = max_of(reach, span);
    }
    return reach;
}

kiln_status bind_blend(const problem *p, const void *args, call *c) {
    (void)p;
    const blend_args *a = args;
    if (a->alpha) c->alpha = *a->alpha;
    if (a->beta) c->beta = *a->beta;
    return KILN_OK;
}

void walk_cpu_propose(const problem *p, proposals *out) { offer(out, NULL, 0, walk_cpu_seconds(p), 0, "%s", ""); }

float reducer_factor(reducer r, const walk *w) {
    double terms = 1;
    for (int i = 0; i < w->rank; i++)
        if (axis_is_summed(w, i)) terms *= (double)w->axis[i].size;
    return r.mean ? (float)(1 / terms) : r.term == TERM_NEGATED ? -1 : 1;
}

u32 walk_sample_axes(u32 rank, rng *r) {
    u32 all = (1u << rank) - 1;
    return (u32)RANDOM_PICK(r, all, 1u << (rank - 1), 1u << random_between(r, 0, rank - 1), random_between(r, 1, all));
}

kiln_tensor walk_sample_shape(rng *r, int least_rank) {
    kiln_tensor t = {.type = (u32)RANDOM_PICK(r, KILN_F32, KILN_F32, KILN_F16, KILN_BF16),
                     .rank =
                         (u32)max_of(least_rank, RANDOM_PICK(r, 0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, KILN_MAX_RANK))};
    i64 room = random_one_in(r, 4) ? 300000 : 20000, first = random_between(r, 0, KILN_MAX_RANK);
    bool round_sizes = random_one_in(r, 2);
    for (u32 i = 0; i < t.rank; i++) {
        i64 size = random_between(r, 1, RANDOM_PICK(r, 3, 8, 40, 40, 150, 5000));
        if (round_sizes) size = round_up(size, RANDOM_PICK(r, 2, 8, 8));
        size = min_of(size, room);
        room /= size;
        t.shape[(first + i) % t.rank] = random_one_in(r, 80) ? 0 : size;
    }
    return t;
}

kiln_tensor walk_sample_strides(kiln_tensor t, bool input, rng *r) {
    t = kiln_dense(t.type, t.rank, t.shape);
    if (random_one_in(r, 4)) t = tensor_scrambled(t, r);
    else if (random_one_in(r, 2)) t = kiln_channels_last(t);
    if (input && t.rank && random_one_in(r, 6)) t.stride[random_between(r, 0, t.rank - 1)] = 0;
    return t;
}
