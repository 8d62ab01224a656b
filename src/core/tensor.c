#include "core/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Gives the axes strides without gaps, the last of `order` innermost. Bad sizes wrap here; tensor_check finds them. */
static void lay_out(kiln_tensor *t, const int *order) {
    u64 step = 1;
    for (int i = (int)t->rank - 1; i >= 0; i--) {
        t->stride[order[i]] = (i64)step;
        step *= (u64)max_of(t->shape[order[i]], 1);
    }
}

kiln_tensor kiln_dense(kiln_type type, uint32_t rank, const int64_t *shape) {
    kiln_tensor t = {.type = type, .rank = rank};
    if (rank > KILN_MAX_RANK) return t;
    for (u32 i = 0; i < rank; i++) t.shape[i] = shape ? shape[i] : -1;
    lay_out(&t, (const int[KILN_MAX_RANK]){0, 1, 2, 3, 4, 5, 6, 7});
    return t;
}

kiln_tensor kiln_channels_last(kiln_tensor t) {
    if (t.rank > KILN_MAX_RANK) return t;
    int order[KILN_MAX_RANK] = {0};
    for (int i = 1; i < (int)t.rank; i++) order[i] = i + 1 < (int)t.rank ? i + 1 : 1;
    lay_out(&t, order);
    return t;
}

size_t kiln_tensor_bytes(const kiln_tensor *tensor) {
    if (!tensor) return 0;
    kiln_tensor t = *tensor;
    return tensor_check(&t, "kiln_tensor_bytes", "the tensor") ? 0 : (size_t)(tensor_span(&t) * type_bytes(t.type));
}

kiln_status tensor_check(kiln_tensor *t, const char *op, const char *name) {
    if (!t->type) return bad_argument("%s: %s is not described: its type is 0", op, name);
    if (!type_bytes(t->type)) return bad_argument("%s: %s has type %u, which is no kiln_type", op, name, t->type);
    if (t->rank > KILN_MAX_RANK)
        return bad_argument("%s: %s has rank %u, and the most is %d", op, name, t->rank, KILN_MAX_RANK);
    double elements = 1, span = 1;
    for (u32 i = 0; i < t->rank; i++) {
        if (t->shape[i] < 0) return bad_argument("%s: %s has size %" PRId64 " on axis %u", op, name, t->shape[i], i);
        double size = (double)max_of(t->shape[i], 1), stride = (double)t->stride[i];
        elements *= size;
        span += (size - 1) * (stride < 0 ? -stride : stride);
    }
    if (elements > (double)MAX_ELEMENTS || span > (double)MAX_ELEMENTS)
        return failure(KILN_UNSUPPORTED, "%s: %s of shape %s has %.3g elements over %.3g places; the limit is 2^46", op,
                       name, tensor_shape(t).chars, elements, span);
    bool empty = tensor_elements(t) == 0;
    for (u32 i = 0; i < KILN_MAX_RANK; i++) {
        if (i >= t->rank) t->shape[i] = 0;
        if (empty || t->shape[i] <= 1) t->stride[i] = 0;
    }
    return KILN_OK;
}

kiln_status tensor_check_same_shape(const kiln_tensor *t, const kiln_tensor *like, const char *op, const char *name,
                                    const char *like_name) {
    if (t->rank == like->rank && !memcmp(t->shape, like->shape, t->rank * sizeof(i64))) return KILN_OK;
    return bad_argument("%s: %s has shape %s, but %s is %s", op, name, tensor_shape(t).chars, like_name,
                        tensor_shape(like).chars);
}

kiln_status tensor_check_alike(const kiln_tensor *t, const kiln_tensor *like, const char *op, const char *name,
                               const char *like_name) {
    TRY(tensor_check_same_shape(t, like, op, name, like_name));
    if (t->type == like->type) return KILN_OK;
    return bad_argument("%s: %s is %s, but %s is %s", op, name, kiln_type_name(t->type), like_name,
                        kiln_type_name(like->type));
}

kiln_status tensor_check_float(const kiln_tensor *t, const char *op, const char *name) {
    if (!type_is_integer(t->type) && !type_is_fp8(t->type)) return KILN_OK;
    return bad_argument("%s: %s is %s, but must be f32, f16 or bf16", op, name, kiln_type_name(t->type));
}

i64 tensor_elements(const kiln_tensor *t) {
    i64 count = t->type != 0;
    for (u32 i = 0; i < t->rank; i++) count *= t->shape[i];
    return count;
}

i64 tensor_lowest(const kiln_tensor *t) {
    i64 lowest = 0;
    for (u32 i = 0; i < t->rank; i++) lowest += (t->shape[i] - 1) * min_of(t->stride[i], 0);
    return lowest;
}

i64 tensor_span(const kiln_tensor *t) {
    if (!tensor_elements(t)) return 0;
    i64 span = 1;
    for (u32 i = 0; i < t->rank; i++) span += (t->shape[i] - 1) * llabs(t->stride[i]);
    return span;
}

i64 tensor_offset(const kiln_tensor *t, i64 index) {
    i64 offset = 0;
    for (int i = (int)t->rank - 1; i >= 0; i--) {
        offset += index % t->shape[i] * t->stride[i];
        index /= t->shape[i];
    }
    return offset;
}

static i64 order_key(const kiln_tensor *t, int axis) {
    return t->shape[axis] == 1 ? INT64_MAX : llabs(t->stride[axis]);
}

void tensor_order(const kiln_tensor *t, int order[KILN_MAX_RANK]) {
    for (int axis = 0; axis < (int)t->rank; axis++) {
        int at = axis;
        for (; at > 0 && order_key(t, order[at - 1]) < order_key(t, axis); at--) order[at] = order[at - 1];
        order[at] = axis;
    }
}

bool tensor_is_disjoint(const kiln_tensor *t) {
    if (!tensor_elements(t)) return true;
    int order[KILN_MAX_RANK];
    tensor_order(t, order);
    i64 covered = 1;
    for (int i = (int)t->rank - 1; i >= 0 && t->shape[order[i]] > 1; i--) {
        i64 stride = llabs(t->stride[order[i]]);
        if (stride < covered) return false;
        covered += (t->shape[order[i]] - 1) * stride;
    }
    return true;
}

bool tensor_same_strides(const kiln_tensor *a, const kiln_tensor *b) {
    return !memcmp(a->stride, b->stride, sizeof a->stride);
}

void tensor_describe(const kiln_tensor *t, text *out) {
    text_printf(out, "%s%s/[", kiln_type_name(t->type), tensor_shape(t).chars);
    text_list(out, t->stride, (int)t->rank, ",");
    text_printf(out, "]");
}

shape_text tensor_shape(const kiln_tensor *t) {
    shape_text s = {"["};
    size_t at = 1;
    for (u32 i = 0; i < t->rank; i++)
        at += (size_t)snprintf(s.chars + at, sizeof s.chars - at, "%s%" PRId64, i ? "," : "", t->shape[i]);
    s.chars[at] = ']';
    return s;
}

kiln_tensor tensor_scrambled(kiln_tensor t, rng *r) {
    int order[KILN_MAX_RANK] = {0};
    for (int i = 0; i < (int)t.rank; i++) {
        int j = (int)random_between(r, 0, i);
        order[i] = order[j];
        order[j] = i;
    }
    i64 step = 1;
    for (int i = (int)t.rank - 1; i >= 0; i--) {
        if (random_one_in(r, 4)) step += RANDOM_PICK(r, 1, 3, 8);
        t.stride[order[i]] = random_one_in(r, 8) ? -step : step;
        step *= max_of(t.shape[order[i]], 1);
    }
    return t;
}
