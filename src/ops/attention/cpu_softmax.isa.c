/* gqa_softmax on a CPU.
 * Tile:  one row. The weights of its first KEPT columns wait in a buffer, and any others are computed twice.
 * Flow:  the maximum; the weights and their sum, while fetching this row of y and the next of x; the results.
 * Why:   the exponentials take about as long as the memory does, so the two must overlap. */
#include "ops/attention/cpu_rows.h"

#include "blocks/cpu/strided.h"
#include "blocks/cpu/vecmath.h"
#include "ops/attention/softmax.h"

enum { KEPT = 1 << 15, SUMMED = 1 << 10 /* columns to a partial sum */ };

/* The columns of one row that its softmax covers, and how many zeros go before and after them. */
typedef struct {
    const char *x;
    char *y;
    i64 count, before, after;
} score_row;

typedef struct {
    u32 type;
    i64 bytes, x_step, y_step;
} row_format;

static score_row row_at(const gqa_softmax_problem *p, const call *c, i64 row) {
    const operand *o = p->base.operands;
    const kiln_tensor *x = &o[GQA_SOFTMAX_X].tensor, *y = &o[GQA_SOFTMAX_Y].tensor;
    i64 bytes = type_bytes(p->type), batch = row / (p->heads * p->rule.queries);
    const i32 *seqlens_k = (const i32 *)c->data[GQA_SOFTMAX_SEQLENS] + batch * o[GQA_SOFTMAX_SEQLENS].tensor.stride[0];
    softmax_span s = softmax_span_of(p->rule, seqlens_k, (i32)(row % p->rule.queries));
    return (score_row){(const char *)c->data[GQA_SOFTMAX_X] + (row_offset(x, 0, row) + s.low * x->stride[3]) * bytes,
                       (char *)c->data[GQA_SOFTMAX_Y] + (row_offset(y, 0, row) + s.low * y->stride[3]) * bytes,
                       s.end - s.low, s.low, s.written - s.end};
}

/* Minus infinity past the end. */
INLINE vec load_scores(row_format f, const score_row *r, i64 j) {
    if (j + LANES <= r->count) return vec_gather_as_n(f.type, r->x, j * f.x_step, f.x_step, LANES);
    vec x = vec_gather_as_n(f.type, r->x, j * f.x_step, f.x_step, r->count - j);
    return vec_select(vec_first(r->count - j), x, vec_splat(-INFINITY));
}

INLINE void store_shares(row_format f, const score_row *r, i64 j, i64 end, vec shares) {
    if (j + LANES <= end) vec_scatter_as_n(f.type, r->y, j * f.y_step, f.y_step, shares, LANES);
    else vec_scatter_as_n(f.type, r->y, j * f.y_step, f.y_step, shares, end - j);
}

INLINE void softmax_row(row_format f, score_row r, score_row next, vec *kept) {
    vec max = vec_splat(-INFINITY), other = max, total = vec_zero();
    for (i64 j = 0; j < r.count; j += LANES) {
        vec higher = vec_max(load_scores(f, &r, j), other); /* two take turns, to halve the wait for each result */
        other = max, max = higher;
    }
    float top = vec_largest(vec_max(max, other)), shift = top == -INFINITY ? 0 : top;
    for (i64 j = -r.before; j < 0; j += LANES) store_shares(f, &r, j, 0, vec_zero());
    for (i64 start = 0; start < r.count; start += SUMMED) {
        vec sum = vec_zero();
        for (i64 j = start; j < min_of(start + SUMMED, r.count); j += LANES) {
            __builtin_prefetch(next.x + j * f.x_step * f.bytes, 0, 2);
            __builtin_prefetch(r.y + j * f.y_step * f.bytes, 1, 2);
            vec weights = vec_exp_weight(load_scores(f, &r, j) - shift);
            if (j < KEPT) kept[j / LANES] = weights;
            sum += weights;
        }
        total += sum;
    }
    float sum = vec_sum(total), factor = sum == 0 ? 0 : 1 / sum;
    for (i64 j = 0; j < r.count; j += LANES) {
        vec weights = j < KEPT ? kept[j / LANES] : vec_exp_weight(load_scores(f, &r, j) - shift);
        store_shares(f, &r, j, r.count, weights * factor);
    }
    for (i64 j = r.count; j < r.count + r.after; j += LANES) store_shares(f, &r, j, r.count + r.after, vec_zero());
}

void FN(gqa_softmax_rows)(const problem *base, const call *c, i64 first, i64 end) {
    const gqa_softmax_problem *p = as_gqa_softmax(base);
    row_format f = {p->type, type_bytes(p->type), base->operands[GQA_SOFTMAX_X].tensor.stride[3],
                    base->operands[GQA_SOFTMAX_Y].tensor.stride[3]};
    i64 last = p->batch * p->heads * p->rule.queries - 1;
    vec kept[KEPT / LANES];
    score_row next = row_at(p, c, first);
    for (i64 row = first; row < end; row++) {
        score_row r = next;
        next = row_at(p, c, min_of(row + 1, last));
        if (f.x_step != 1 || f.y_step != 1) softmax_row(f, r, next, kept);
        else if (f.type == KILN_F16) softmax_row((row_format){KILN_F16, 2, 1, 1}, r, next, kept);
        else if (f.type == KILN_BF16) softmax_row((row_format){KILN_BF16, 2, 1, 1}, r, next, kept);
        else softmax_row((row_format){KILN_F32, 4, 1, 1}, r, next, kept);
    }
}
