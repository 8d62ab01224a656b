/* The merge of partial results on a CPU: a stretch of a row is summed over the parts in a buffer, and stored once. */
#include "ops/attention/cpu_rows.h"

#include "blocks/cpu/strided.h"
#include "ops/attention/merge.h"
#include <math.h>

/* The offset of a row in a tensor whose axes from `axis` on are batch, heads and queries. */
static i64 row_offset(const kiln_tensor *t, int axis, i64 row) {
    const i64 *shape = t->shape + axis, *stride = t->stride + axis, head = row / shape[2];
    return head / shape[1] * stride[0] + head % shape[1] * stride[1] + row % shape[2] * stride[2];
}

enum { STRETCH = 512 };

static void merge_row(const merge_problem *p, const call *c, i64 row) {
    const kiln_tensor *part_o = &p->base.operands[MERGE_PART_O].tensor, *o = &p->base.operands[MERGE_O].tensor;
    const kiln_tensor *part_lse = &p->base.operands[MERGE_PART_LSE].tensor;
    const float *lse = c->data[MERGE_PART_LSE];
    i64 first_lse = row_offset(part_lse, 1, row), from = row_offset(part_o, 1, row), to = row_offset(o, 0, row);
    float max = -INFINITY, total = 0;
    for (i64 i = 0; i < p->parts; i++) max = fmaxf(max, lse[first_lse + i * part_lse->stride[0]]);
    if (max == -INFINITY) max = 0;
    for (i64 i = 0; i < p->parts; i++) total += expf(lse[first_lse + i * part_lse->stride[0]] - max);
    if (c->data[MERGE_LSE])
        ((float *)c->data[MERGE_LSE])[row_offset(&p->base.operands[MERGE_LSE].tensor, 0, row)] = max + logf(total);

    for (i64 start = 0; start < p->value_size; start += STRETCH) {
        i64 count = min_of(p->value_size - start, STRETCH);
        vec sums[STRETCH / LANES];
        memset(sums, 0, (size_t)ceil_div(count, LANES) * sizeof(vec));
        for (i64 i = 0; i < p->parts; i++) {
            float own = lse[first_lse + i * part_lse->stride[0]];
            vec share = vec_splat(expf(own - max) / total);
            for (i64 j = 0; own != -INFINITY && j < count; j += LANES) {
                i64 at = from + i * part_o->stride[0] + (start + j) * part_o->stride[4];
                vec part = vec_gather_as_n(part_o->type, c->data[MERGE_PART_O], at, part_o->stride[4], count - j);
                sums[j / LANES] = vec_fma(share, part, sums[j / LANES]);
            }
        }
        for (i64 j = 0; j < count; j += LANES)
            vec_scatter_as_n(o->type, c->data[MERGE_O], to + (start + j) * o->stride[3], o->stride[3], sums[j / LANES],
                             count - j);
    }
}

void FN(merge_rows)(const problem *p, const call *c, i64 first, i64 end) {
    for (i64 row = first; row < end; row++) merge_row(as_merge(p), c, row);
}
