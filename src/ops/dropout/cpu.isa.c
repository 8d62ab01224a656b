/* Dropout on a CPU.
 * Flow:  a patch of the mask is runs of neighbouring draws, along its rows or, if it is crossed, its columns. List the
 *        Philox blocks of all runs, draw them together, and compare each run with the threshold.
 * Why:   a run alone may have too few blocks to fill a vector. */
#include "blocks/cpu/box.h"
#include "blocks/cpu/map.h"
#include "blocks/cpu/philox.h"
#include "ops/dropout/dropout.h"

typedef struct {
    const walk *walk;
    dropout_rule rule;
    u8 *mask;
} job;

typedef struct {
    i64 count, length, first, step;
} runs;

static runs runs_of(const walk *w, const patch *p, bool crossed) {
    runs r = {crossed ? p->columns : p->rows, crossed ? p->rows : p->columns, p->offset[DROPOUT_MASK],
              w->axis[!crossed].stride[DROPOUT_MASK]};
    return r.step == r.length ? (runs){1, r.count * r.length, r.first} : r;
}

static i64 blocks_of(i64 start, i64 length) { return ceil_div(start % DROPOUT_BLOCK + length, DROPOUT_BLOCK); }

static void draw_runs(const job *j, runs r, float *kept) {
    u64 blocks[PATCH_ELEMENTS];
    u16 draws[PATCH_ELEMENTS * DROPOUT_BLOCK];
    i64 count = 0;
    for (i64 run = 0, start = r.first; run < r.count; run++, start += r.step)
        for (i64 i = 0; i < blocks_of(start, r.length); i++) blocks[count++] = (u64)(start / DROPOUT_BLOCK + i);
    memset(blocks + count, 0, (size_t)(round_up(count, PHILOX_LANES) - count) * sizeof *blocks);
    philox_draws(j->rule, blocks, count, draws);

    const u16 *next = draws;
    vec threshold = vec_splat((float)j->rule.threshold);
    for (i64 run = 0, start = r.first; run < r.count; run++, start += r.step, kept += r.length) {
        const u16 *from = next + start % DROPOUT_BLOCK;
        next += blocks_of(start, r.length) * DROPOUT_BLOCK;
        for (i64 i = 0; i < r.length; i += LANES) {
            vec draw = vec_from_ivec((ivec)hvec_widen(hvec_load_n(from + i, r.length - i)));
            vec_store_n(kept + i, vec_select(vec_less(draw, threshold), vec_zero(), vec_splat(1)), r.length - i);
        }
        if (!j->mask) continue;
        u8 *mask = j->mask + start;
        u32 least = j->rule.threshold;
#pragma omp simd
        for (i64 i = 0; i < r.length; i++) mask[i] = from[i] >= least;
    }
}

static const float *draw_patch(const void *context, const patch *p, patch_buffer *buffer) {
    const job *j = context;
    bool crossed = j->walk->crossed >> DROPOUT_MASK & 1;
    patch_buffer columns;
    draw_runs(j, runs_of(j->walk, p, crossed), crossed ? columns.at : buffer->at);
    box turned = {KILN_F32, 2, 0, {{p->columns, 1, p->rows}, {p->rows, p->columns, 1}}};
    if (crossed) FN(box_load)(buffer->at, columns.at, &turned);
    return buffer->at;
}

INLINE vec dropped(const void *gain, const vec *in) {
    return vec_select(vec_equal(in[0], vec_zero()), vec_zero(), *(const float *)gain * in[1]);
}

static void apply(const void *context, float *out, const float *const *in, i64 count) {
    map_vectors(dropped, &(float){((const job *)context)->rule.gain}, 2, out, in, count);
}

void FN(dropout_vectors)(const dropout_problem *p, const call *c) {
    job j = {&p->walk, dropout_host_rule(c), c->data[DROPOUT_MASK]};
    FN(map_run_made)(&p->base, &p->walk, c, p->draws ? draw_patch : NULL, apply, &j);
}
