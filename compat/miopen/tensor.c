#include "tensor.h"

#include <inttypes.h>
#include <limits.h>

/* The most elements that a descriptor may have or span, so that its size in bytes fits in 64 bits. */
#define MOST_ELEMENTS 0x1p60

const object_kind tensor_kind = {"a tensor descriptor", sizeof(tensor)};

static const struct {
    const char *name;
    size_t bytes;
    kiln_type native; /* 0 if there is none */
} types[] = {[miopenHalf] = {"miopenHalf", 2, KILN_F16},
             [miopenFloat] = {"miopenFloat", 4, KILN_F32},
             [miopenInt32] = {"miopenInt32", 4, KILN_I32},
             [miopenInt8] = {"miopenInt8", 1, KILN_I8},
             [miopenBFloat16] = {"miopenBFloat16", 2, KILN_BF16},
             [miopenDouble] = {"miopenDouble", 8, KILN_F64},
             [miopenFloat8_fnuz] = {"miopenFloat8_fnuz", 1},
             [miopenBFloat8_fnuz] = {"miopenBFloat8_fnuz", 1},
             [miopenInt64] = {"miopenInt64", 8}};

static const struct {
    int rank, vector;
    int order[5]; /* the axes in memory, outermost first */
} layouts[] = {[miopenTensorNCHW] = {4, 1, {0, 1, 2, 3}},    [miopenTensorNHWC] = {4, 1, {0, 2, 3, 1}},
               [miopenTensorCHWN] = {4, 1, {1, 2, 3, 0}},    [miopenTensorNCHWc4] = {4, 4, {0, 1, 2, 3}},
               [miopenTensorNCHWc8] = {4, 8, {0, 1, 2, 3}},  [miopenTensorCHWNc4] = {4, 4, {1, 2, 3, 0}},
               [miopenTensorCHWNc8] = {4, 8, {1, 2, 3, 0}},  [miopenTensorNCDHW] = {5, 1, {0, 1, 2, 3, 4}},
               [miopenTensorNDHWC] = {5, 1, {0, 2, 3, 4, 1}}};

static const int ROW_MAJOR[KILN_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};

/* ---- For the rest of the layer ---- */

miopenStatus_t type_check(miopenDataType_t type) {
    if ((unsigned)type < COUNT(types) && types[type].name) return miopenStatusSuccess;
    return bad_parameter("the data type is %d, which is no miopenDataType_t", (int)type);
}

size_t type_bytes(miopenDataType_t type) { return types[type].bytes; }

miopenStatus_t tensor_check(const tensor *t) {
    TRY(type_check(t->type));
    TRY(check_range(t->rank, 1, KILN_MAX_RANK, "the rank"));
    TRY(check_range(t->vector, 1, 8, "the vector length"));
    double elements = t->vector, span = t->vector;
    for (int i = 0; i < t->rank; i++) {
        if (t->length[i] < 1) return bad_parameter("length %d is %" PRId64 ", but must be at least 1", i, t->length[i]);
        elements *= (double)t->length[i];
        span += (double)(t->length[i] - 1) * (double)t->stride[i];
    }
    if (elements > MOST_ELEMENTS || span > MOST_ELEMENTS)
        return bad_parameter("the tensor has %.3g elements over %.3g places; the limit is 2^60", elements, span);
    for (int i = 0; i < t->rank; i++)
        if (t->stride[i] < 1) return bad_parameter("stride %d is %" PRId64 ", but must be at least 1", i, t->stride[i]);
    return miopenStatusSuccess;
}

bool tensor_equal(const tensor *a, const tensor *b) {
    bool equal = a->type == b->type && a->rank == b->rank && a->vector == b->vector;
    for (int i = 0; equal && i < a->rank; i++)
        equal = a->length[i] == b->length[i] && (a->length[i] == 1 || a->stride[i] == b->stride[i]);
    return equal;
}

miopenStatus_t tensor_to_native(const tensor *t, const char *name, kiln_tensor *out) {
    if (!t->rank) return bad_parameter("%s has not been set", name);
    if (!types[t->type].native)
        return failure(miopenStatusNotImplemented, "%s is %s, which this call does not take", name,
                       types[t->type].name);
    if (t->vector > 1)
        return failure(miopenStatusNotImplemented, "%s keeps its channels in vectors of %d, which no call takes", name,
                       t->vector);
    *out = (kiln_tensor){.type = types[t->type].native, .rank = (uint32_t)t->rank};
    for (int i = 0; i < t->rank; i++) {
        out->shape[i] = t->length[i];
        out->stride[i] = t->stride[i];
    }
    return miopenStatusSuccess;
}

miopenStatus_t descriptor_to_native(miopenTensorDescriptor_t descriptor, const char *name, kiln_tensor *out) {
    OPEN_NAMED(tensor, t, descriptor, name);
    return tensor_to_native(t, name, out);
}

int64_t native_elements(const kiln_tensor *t) {
    int64_t count = 1;
    for (uint32_t i = 0; i < t->rank; i++) count *= t->shape[i];
    return count;
}

bool native_is_row_major(const kiln_tensor *t) {
    kiln_tensor dense = kiln_dense(t->type, t->rank, t->shape);
    for (uint32_t i = 0; i < t->rank; i++)
        if (t->shape[i] > 1 && t->stride[i] != dense.stride[i]) return false;
    return true;
}

void native_reshape(kiln_tensor *t, const kiln_tensor *model) {
    if (native_is_row_major(t) && native_elements(t) == native_elements(model))
        *t = kiln_dense(t->type, model->rank, model->shape);
}

miopenStatus_t check_shape(const kiln_tensor *t, const char *name, const kiln_tensor *model, miopenStatus_t status) {
    if (t->rank != model->rank) return failure(status, "%s has rank %u, but must have %u", name, t->rank, model->rank);
    for (uint32_t i = 0; i < t->rank; i++)
        if (t->shape[i] != model->shape[i])
            return failure(status, "length %u of %s is %" PRId64 ", but must be %" PRId64, i, name, t->shape[i],
                           model->shape[i]);
    return miopenStatusSuccess;
}

/* ---- Setting ---- */

miopenStatus_t miopenCreateTensorDescriptor(miopenTensorDescriptor_t *tensorDesc) {
    return object_create(&tensor_kind, &(tensor){.type = miopenFloat, .vector = 1}, tensorDesc);
}

miopenStatus_t miopenDestroyTensorDescriptor(miopenTensorDescriptor_t tensorDesc) {
    return object_destroy(&tensor_kind, tensorDesc);
}

/* Gives strides without gaps. Bad lengths wrap here; tensor_check finds them. */
static void lay_out(tensor *t, const int *order) {
    uint64_t step = (uint64_t)t->vector;
    for (int i = t->rank - 1; i >= 0; i--) {
        t->stride[order[i]] = (int64_t)step;
        step *= (uint64_t)t->length[order[i]];
    }
}

static miopenStatus_t check_lengths(miopenTensorDescriptor_t tensorDesc, const void *lengths, int rank) {
    OPEN(tensor, t, tensorDesc);
    if (!lengths) return failure(miopenStatusInvalidValue, "the lengths are NULL");
    if (rank < 1) return failure(miopenStatusInvalidValue, "the rank is %d, but must be at least 1", rank);
    if (rank > KILN_MAX_RANK)
        return failure(miopenStatusNotImplemented, "the rank is %d, and the most is %d", rank, KILN_MAX_RANK);
    return miopenStatusSuccess;
}

/* A descriptor keeps its earlier value when a setter fails. */
static miopenStatus_t set(miopenTensorDescriptor_t tensorDesc, const tensor *value) {
    OPEN(tensor, t, tensorDesc);
    TRY(tensor_check(value));
    *t = *value;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetTensorDescriptorV2(miopenTensorDescriptor_t tensorDesc, miopenDataType_t dataType, int nbDims,
                                           const size_t *dimsA, const size_t *stridesA) {
    TRY(check_lengths(tensorDesc, dimsA, nbDims));
    tensor t = {.type = dataType, .rank = nbDims, .vector = 1};
    for (int i = 0; i < nbDims; i++) {
        t.length[i] = (int64_t)dimsA[i];
        if (stridesA) t.stride[i] = (int64_t)stridesA[i];
    }
    if (!stridesA) lay_out(&t, ROW_MAJOR);
    return set(tensorDesc, &t);
}

miopenStatus_t miopenSetTensorDescriptor(miopenTensorDescriptor_t tensorDesc, miopenDataType_t dataType, int nbDims,
                                         const int *dimsA, const int *stridesA) {
    TRY(check_lengths(tensorDesc, dimsA, nbDims));
    size_t lengths[KILN_MAX_RANK], strides[KILN_MAX_RANK];
    for (int i = 0; i < nbDims; i++) {
        lengths[i] = (size_t)dimsA[i];
        if (stridesA) strides[i] = (size_t)stridesA[i];
    }
    return miopenSetTensorDescriptorV2(tensorDesc, dataType, nbDims, lengths, stridesA ? strides : NULL);
}

miopenStatus_t miopenSet4dTensorDescriptor(miopenTensorDescriptor_t tensorDesc, miopenDataType_t dataType, int n, int c,
                                           int h, int w) {
    return miopenSetTensorDescriptor(tensorDesc, dataType, 4, (int[]){n, c, h, w}, NULL);
}

miopenStatus_t miopenSet4dTensorDescriptorEx(miopenTensorDescriptor_t tensorDesc, miopenDataType_t dataType, int n,
                                             int c, int h, int w, int nStride, int cStride, int hStride, int wStride) {
    return miopenSetTensorDescriptor(tensorDesc, dataType, 4, (int[]){n, c, h, w},
                                     (int[]){nStride, cStride, hStride, wStride});
}

miopenStatus_t miopenSetNdTensorDescriptorWithLayout(miopenTensorDescriptor_t tensorDesc, miopenDataType_t dataType,
                                                     miopenTensorLayout_t tensorLayout, const int *lens, int num_lens) {
    TRY(check_range(tensorLayout, 0, COUNT(layouts) - 1, "tensorLayout"));
    if (lens && num_lens > 0 && num_lens != layouts[tensorLayout].rank)
        return bad_parameter("layout %d has %d axes, but there are %d lengths", (int)tensorLayout,
                             layouts[tensorLayout].rank, num_lens);
    TRY(check_lengths(tensorDesc, lens, num_lens));
    const int *order = layouts[tensorLayout].order;
    tensor t = {.type = dataType, .rank = num_lens, .vector = layouts[tensorLayout].vector};
    if (lens[1] % t.vector) return bad_parameter("%d channels do not split into vectors of %d", lens[1], t.vector);
    /* MIOpen stores a vector layout's lengths in memory order, and counts its channels in vectors. */
    for (int i = 0; i < t.rank; i++) {
        int axis = t.vector > 1 ? order[i] : i;
        t.length[i] = axis == 1 ? lens[axis] / t.vector : lens[axis];
    }
    lay_out(&t, t.vector > 1 ? ROW_MAJOR : order);
    return set(tensorDesc, &t);
}

/* ---- Getting ---- */

miopenStatus_t miopenGetTensorDescriptor(miopenTensorDescriptor_t tensorDesc, miopenDataType_t *dataType, int *dimsA,
                                         int *stridesA) {
    OPEN(tensor, t, tensorDesc);
    for (int i = 0; i < t->rank; i++)
        if ((dimsA && t->length[i] > INT_MAX) || (stridesA && t->stride[i] > INT_MAX))
            return bad_parameter("axis %d has length %" PRId64 " and stride %" PRId64 ", too much for an int", i,
                                 t->length[i], t->stride[i]);
    if (dataType) *dataType = t->type;
    for (int i = 0; i < t->rank; i++) {
        if (dimsA) dimsA[i] = (int)t->length[i];
        if (stridesA) stridesA[i] = (int)t->stride[i];
    }
    return miopenStatusSuccess;
}

miopenStatus_t miopenGet4dTensorDescriptor(miopenTensorDescriptor_t tensorDesc, miopenDataType_t *dataType, int *n,
                                           int *c, int *h, int *w, int *nStride, int *cStride, int *hStride,
                                           int *wStride) {
    OPEN(tensor, t, tensorDesc);
    if (!(dataType && n && c && h && w && nStride && cStride && hStride && wStride))
        return bad_parameter("one of the places for the type, lengths and strides is NULL");
    if (t->rank != 4) return bad_parameter("tensorDesc has rank %d, but this call is for rank 4", t->rank);
    int lengths[4] = {0}, strides[4] = {0};
    TRY(miopenGetTensorDescriptor(tensorDesc, dataType, lengths, strides));
    *n = lengths[0], *c = lengths[1], *h = lengths[2], *w = lengths[3];
    *nStride = strides[0], *cStride = strides[1], *hStride = strides[2], *wStride = strides[3];
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetTensorDescriptorSize(miopenTensorDescriptor_t tensorDesc, int *size) {
    OPEN(tensor, t, tensorDesc);
    REQUIRE(size);
    *size = t->rank;
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetTensorNumBytes(miopenTensorDescriptor_t tensorDesc, size_t *numBytes) {
    OPEN(tensor, t, tensorDesc);
    REQUIRE(numBytes);
    int64_t span = t->vector;
    for (int i = 0; i < t->rank; i++) span += (t->length[i] - 1) * t->stride[i];
    *numBytes = (size_t)span * types[t->type].bytes;
    return miopenStatusSuccess;
}
