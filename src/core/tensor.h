/* Checking tensors, and asking about their shapes and strides. All but tensor_check want a checked tensor. */
#pragma once

#include "core/number.h"
#include "core/random.h"
#include "core/status.h"
#include "core/text.h"

/* The most elements that a tensor may have or span. Products of a size and a few small factors then fit in 64 bits. */
#define MAX_ELEMENTS ((i64)1 << 46)

/* Refuses a bad type, rank, size or stride in a sentence that starts "<op>: <name>". Then zeroes what means nothing,
 * so that equal tensors have equal bytes: entries past the rank, and strides of an empty tensor or size-1 axis. */
kiln_status tensor_check(kiln_tensor *t, const char *op, const char *name);
kiln_status tensor_check_same_shape(const kiln_tensor *t, const kiln_tensor *like, const char *op, const char *name,
                                    const char *like_name);
/* The same shape and the same type. */
kiln_status tensor_check_alike(const kiln_tensor *t, const kiln_tensor *like, const char *op, const char *name,
                               const char *like_name);
kiln_status tensor_check_float(const kiln_tensor *t, const char *op, const char *name);

i64 tensor_elements(const kiln_tensor *t);
/* The offset of the lowest element (negative if a stride is), and the count of places from there to the highest. */
i64 tensor_lowest(const kiln_tensor *t);
i64 tensor_span(const kiln_tensor *t);
/* The offset of the element that comes `index`-th in row-major order. */
i64 tensor_offset(const kiln_tensor *t, i64 index);

/* The axes from the largest stride to the smallest, by magnitude; axes of size 1 come first. */
void tensor_order(const kiln_tensor *t, int order[KILN_MAX_RANK]);
/* True if each stride steps over all that the smaller ones cover, so that no two elements share a place. */
bool tensor_is_disjoint(const kiln_tensor *t);
bool tensor_same_strides(const kiln_tensor *a, const kiln_tensor *b);

/* "f16[8,3,32,32]/[3072,1024,32,1]". Tuning records are keyed on it, so it must not change. */
void tensor_describe(const kiln_tensor *t, text *out);

typedef struct {
    char chars[KILN_MAX_RANK * 22 + 2];
} shape_text;
/* "[8,3,32,32]", for sentences: tensor_shape(t).chars. */
shape_text tensor_shape(const kiln_tensor *t);

/* For random problems: the same type and shape, with axes in any order, and perhaps gaps or a reversed axis. */
kiln_tensor tensor_scrambled(kiln_tensor t, rng *r);
