/* What stands behind a miopenTensorDescriptor_t. */
#pragma once

#include "object.h"

typedef struct {
    miopenDataType_t type;
    int rank;   /* 0 until it is set */
    int vector; /* channels that are stored side by side and count as one; 1 in the usual layouts */
    int64_t length[KILN_MAX_RANK], stride[KILN_MAX_RANK];
} tensor;

extern const object_kind tensor_kind;

miopenStatus_t type_check(miopenDataType_t type);
size_t type_bytes(miopenDataType_t type);

/* For a tensor that has not come through a setter. */
miopenStatus_t tensor_check(const tensor *t);
/* The stride of an axis of length 1 makes no difference. */
bool tensor_equal(const tensor *a, const tensor *b);

/* Refuses a tensor that is not set, or whose type or layout kiln lacks. */
miopenStatus_t tensor_to_native(const tensor *t, const char *name, kiln_tensor *out);
miopenStatus_t descriptor_to_native(miopenTensorDescriptor_t descriptor, const char *name, kiln_tensor *out);
#define TO_NATIVE(descriptor, out) descriptor_to_native(descriptor, #descriptor, out)

/* Of a tensor that came from the two above, whose count is known to fit. */
int64_t native_elements(const kiln_tensor *t);
bool native_is_row_major(const kiln_tensor *t);
/* Gives `t` the model's shape if it can take it: if it is row-major and has as many elements. */
void native_reshape(kiln_tensor *t, const kiln_tensor *model);
/* Fails with `status` unless `t` has the model's rank and lengths. */
miopenStatus_t check_shape(const kiln_tensor *t, const char *name, const kiln_tensor *model, miopenStatus_t status);
