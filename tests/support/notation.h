/* Problems written as lines of text, such as those in data/passes.txt:
 *
 *     name conv.0 x=[N,8,6,6]last w=f16[8,8,3,3] pad=1,1 function.mode=3 residual=x
 *
 * The second word is a family and the place of the op in it. The others set the fields of its description. A tensor is
 * another one's name, or its sizes with an optional type before them, and `last` or /[strides] after them. N is a size
 * that the reader chooses. The y of a convolution or a pooling may be left out. */
#pragma once

#include "core/planner.h"

typedef struct {
    _Alignas(8) char bytes[MAX_DESCRIPTION_BYTES];
} description;

typedef enum { TENSOR_FIELD, I64_FIELD, U32_FIELD, F64_FIELD, F32_FIELD } field_kind;

typedef struct {
    const char *name;
    size_t offset, bytes;
    field_kind kind;
} field;

/* The fields of a family's description, up to one with no name. */
const field *fields_of(const family *f);

typedef struct {
    char name[48], rest[464];
} problem_line;

/* The lines of a file in data/, but for comments. The caller frees them. Bad notation ends the program. */
problem_line *lines_read(const char *file, int *count);
/* `type` is that of the tensors that name none. */
description line_describe(const problem_line *line, u32 type, i64 n);
/* The largest N at which no operand has `most` elements. */
i64 line_rows_below(const problem_line *line, kiln_device *device, u32 type, i64 most);
