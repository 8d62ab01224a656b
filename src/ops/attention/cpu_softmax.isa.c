/* gqa_softmax on a CPU.
 * Tile:  one row. The weights of its first KEPT columns wait in a buffer, and any others are computed twice.
 * Flow:  the maximum; the weights and their sum, while fetching the next row of x and of y; the results.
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

typedef struct {
    i64 batch, head, token;
} row_place;

/* Gives the row at a place, and moves the place on; after the last row comes the first. Dividing a row's number would
 * take as long as a short row's softmax. */
static score_row take_row(const gqa_softmax_problem *p, const call *c, row_place *at) {
    const operand *o = p->base.operands;
    const i64 *x = o[GQA_SOFTMAX_X].tensor.stride, *y = o[GQA_SOFTMAX_Y].tensor.stride, bytes = type_bytes(p->type);
    const i32 *seqlens_k =
        (const i32 *)c->data[GQA_SOFTMAX_SEQLENS] + at->batch * o[GQA_SOFTMAX_SEQLENS].tensor.stride[0];
    softmax_span s = softmax_span_of(p->rule, seqlens_k, (i32)at->token);
    i64 x_offset = at->batch * x[0] + at->head * x[1] + at->token * x[2] + s.low * x[3];
    i64 y_offset = at->batch * y[0] + at->head * y[1] + at->token * y[2] + s.low * y[3];
    if (++at->token == p->rule.queries) at->token = 0, at->head++;
    if (at->head == p->heads) at->head = 0, at->batch++;
    if (at->batch == p->batch) at->batch = 0;
    return (score_row){(const char *)c->data[GQA_SOFTMAX_X] + x_offset * bytes,
                       (char *)c->data[GQA_SOFTMAX_Y] + y_offset * bytes, s.end - s.low, s.low, s.written - s.end};
}

/* Minus infinity from the n-th lane on. */
INLINE vec load_scores(row_format f, score_row r, i64 j, i64 n) {
    vec x = vec_gather_as_n(f.type, r.x, j * f.x_step, f.x_step, n);
    return n >= LANES ? x : vec_select(vec_first(n), x, vec_splat(-INFINITY));
}

INLINE float largest_score(row_format f, score_row r) {
    vec max = vec_splat(-INFINITY), other = max;
    i64 j = 0;
    for (; j + 2 * LANES <= r.count; j += 2 * LANES) {
        max = vec_max(load_scores(f, r, j, LANES), max);
        other = vec_max(load_scores(f, r, j + LANES, LANES), other);
    }
    for (; j < r.count; j += LANES) max = vec_max(load_scores(f, r, j, r.count - j), max);
    return vec_largest(vec_max(max, other));
}

/* Gives the sum of the weights from column j to `end`. */
INLINE vec weigh(row_format f, score_row r, score_row next, i64 j, i64 end, float shift, vec *weights) {
    vec sum = vec_zero();
    for (; j + LANES <= end; j += LANES) {
        /* Backwards, or the processor would run on ahead into the columns that are masked. */
        __builtin_prefetch(next.x + (next.count - 1 - j) * f.x_step * f.bytes);
        __builtin_prefetch(next.y + j * f.y_step * f.bytes);
        sum += *weights++ = vec_exp_weight(load_scores(f, r, j, LANES) - shift);
    }
    if (j < end) sum += *weights = vec_exp_weight(load_scores(f, r, j, end - j) - shift);
    return sum;
}

INLINE void store_shares(row_format f, score_row r, i64 j, i64 end, const vec *weights, float factor) {
    for (; j + LANES <= end; j += LANES)
        vec_scatter_as_n(f.type, r.y, j * f.y_step, f.y_step, *weights++ * factor, LANES);
    if (j < end) vec_scatter_as_n(f.type, r.y, j * f.y_step, f.y_step, *weights * factor, end - j);
}

INLINE void store_zeros(row_format f, score_row r, score_row next, i64 j, i64 end) {
    for (; j + LANES <= end; j += LANES) {
        __builtin_prefetch(next.y + j * f.y_step * f.bytes);
        vec_scatter_as_n(f.type, r.y, j * f.y_step, f.y_step, vec_zero(), LANES);
    }
    if (j < end) vec_scatter_as_n(f.type, r.y, j * f.y_step, f.y_step, vec_zero(), end - j);
}

INLINE void softmax_row(row_format f, score_row r, score_row next, vec *kept) {
    float max = largest_score(f, r), shift = max == -INFINITY ? 0 : max;
    vec total = vec_zero(), *spare = kept + KEPT / LANES;
    for (i64 j = 0; j < r.count; j += SUMMED)
        total += weigh(f, r, next, j, min_of(j + SUMMED, r.count), shift, j < KEPT ? kept + j / LANES : spare);
    float sum = vec_sum(total), factor = sum == 0 ? 0 : 1 / sum;
    store_zeros(f, r, next, -r.before, 0);
    store_shares(f, r, 0, min_of(r.count, KEPT), kept, factor);
    for (i64 j = KEPT; j < r.count; j += SUMMED) {
        weigh(f, r, next, j, min_of(j + SUMMED, r.count), shift, spare);
        store_shares(f, r, j, min_of(j + SUMMED, r.count), spare, factor);
    }
    store_zeros(f, r, next, r.count, r.count + r.after);
}

void FN(gqa_softmax_rows)(const problem *base, const call *c, i64 first, i64 end) {
    const gqa_softmax_problem *p = as_gqa_softmax(base);
    row_format f = {p->type, type_bytes(p->type), base->operands[GQA_SOFTMAX_X].tensor.stride[3],
                    base->operands[GQA_SOFTMAX_Y].tensor.stride[3]};
    row_place at = {first / p->rule.queries / p->heads, first / p->rule.queries % p->heads, first % p->rule.queries};
    vec kept[(KEPT + SUMMED) / LANES];
    score_row next = take_row(p, c, &at);
    for (i64 row = first; row < end; row++) {
        score_row r = next;
        next = take_row(p, c, &at);
        if (f.x_step != 1 || f.y_step != 1) softmax_row(f, r, next, kept);
        else if (f.type == KILN_F16) softmax_row((row_format){KILN_F16, 2, 1, 1}, r, next, kept);
        else if (f.type == KILN_BF16) softmax_row((row_format){KILN_BF16, 2, 1, 1}, r, next, kept);
        else softmax_row((row_format){KILN_F32, 4, 1, 1}, r, next, kept);
    }
}
