/* The pieces of the walk that do not depend on the step before, on a CPU. */
#include "ops/rnn/cpu.h"

#include "blocks/cpu/matmul.h"
#include "blocks/philox_inline.h"
#include <omp.h>

static u32 type_of(const rnn_job *job) { return as_rnn(job->plan->problem)->type; }

void FN(rnn_pad)(u32 type, const rnn_view *view, i64 at, i64 count) {
    for (i64 j = 0; view->fills && j < count; j += LANES)
        vec_scatter_as_n(type, view->data, at + j * view->column, view->column, vec_splat(view->padding), count - j);
}

static kiln_status multiply(const rnn_job *job, const rnn_product *m) {
    const rnn_cpu_layout *layout = job->plan->state;
    matmul whole = rnn_cpu_matmul(as_rnn(job->plan->problem), layout, m);
    whole.scratch = (float *)(job->call->workspace + layout->scratch);
    FN(matmul_together)(&whole);
    return KILN_OK;
}

/* ---- Moves ---- */

/* The factors of LANES elements from `element` on. */
static vec dropout_factors(dropout_rule rule, u64 element) {
    u32 kept = 0, skipped = element % DROPOUT_BLOCK;
    for (u32 i = 0; i < skipped + LANES; i += DROPOUT_BLOCK)
        kept |= dropout_kept(rule, (element + i) / DROPOUT_BLOCK) << i;
    uvec bits = (kept + (uvec){0}) >> skipped;
    return vec_from_ivec((ivec)(bits >> __builtin_convertvector(vec_iota(), uvec) & 1)) * rule.gain;
}

static void move_row(u32 type, const rnn_move *m, dropout_rule rule, i64 t, i64 b) {
    i64 from = rnn_view_at(&m->from, &m->time, t, b), to = rnn_view_at(&m->to, &m->time, t, b);
    for (i64 j = 0; j < m->width; j += LANES) {
        vec sum = vec_zero();
        for (i64 k = 0; k < m->terms; k++)
            sum += vec_gather_as_n(type, m->from.data, from + (k * m->width + j) * m->from.column, m->from.column,
                                   m->width - j);
        if (m->drops) sum *= dropout_factors(rule, (u64)(rnn_row_at(&m->time, t, b) * m->width + j));
        vec_scatter_as_n(type, m->to.data, to + j * m->to.column, m->to.column, sum, m->width - j);
    }
}

static kiln_status move(const rnn_job *job, const rnn_move *m) {
    u64 seed = 0;
    if (m->more_seed) memcpy(&seed, m->more_seed, sizeof seed);
    seed += m->seed;
    if (m->saved_seed && !omp_get_thread_num()) memcpy(m->saved_seed, &seed, sizeof seed);
    dropout_rule rule = dropout_rule_of(m->probability, seed, m->layer);
#pragma omp for schedule(static, 16)
    for (i64 i = 0; i < m->time.steps * m->time.batch; i++) {
        i64 t = i / m->time.batch, b = i % m->time.batch;
        if (rnn_is_live(&m->time, t, b)) move_row(type_of(job), m, rule, t, b);
        else if (!m->time.starts) FN(rnn_pad)(type_of(job), &m->to, rnn_view_at(&m->to, &m->time, t, b), m->width);
    }
    return KILN_OK;
}

/* ---- The biases' gradients ---- */

enum { SUM_COLUMNS = 1024, SUM_ROWS = 8, SUM_STRETCH = 512 };

/* Adds up to SUM_ROWS rows of `count` columns to `sums`. */
INLINE void add_rows(u32 type, vec *sums, const void *from, i64 at, i64 pitch, i64 rows, i64 count) {
    i64 j = 0;
    for (; type == KILN_F32 && rows == SUM_ROWS && j + LANES <= count; j += LANES) {
        const float *first = (const float *)from + at + j;
        vec sum = vec_zero();
        UNROLL
        for (int i = 0; i < SUM_ROWS; i++)
            sum += vec_load(first + i * pitch), __builtin_prefetch(first + (SUM_ROWS + i) * pitch);
        sums[j / LANES] += sum;
    }
    for (; j < count; j += LANES) {
        vec sum = vec_zero();
        for (i64 i = 0; i < rows; i++) sum += vec_load_as_n(type, from, at + i * pitch + j, count - j);
        sums[j / LANES] += sum;
    }
}

/* A sum in three levels keeps its accuracy over millions of rows. */
static void sum_columns(u32 type, const rnn_bias_sums *s, int which, i64 direction, i64 first, i64 count) {
    vec total[SUM_COLUMNS / LANES] = {0};
    i64 pitch = s->directions * s->columns;
    for (i64 start = 0; start < s->rows; start += SUM_STRETCH) {
        vec sums[SUM_COLUMNS / LANES] = {0};
        for (i64 row = start; row < min_of(start + SUM_STRETCH, s->rows); row += SUM_ROWS)
            add_rows(type, sums, s->from[which], row * pitch + direction * s->columns + first, pitch,
                     min_of(s->rows - row, SUM_ROWS), count);
        for (i64 j = 0; j < count; j += LANES) total[j / LANES] += sums[j / LANES];
    }
    for (int to = 0; to < 2; to++)
        for (i64 j = 0; j < count && (to == which || s->from[0] == s->from[1]); j += LANES)
            vec_store_as_n(type, s->to[to][direction], first + j, total[j / LANES], count - j);
}

static kiln_status sum_biases(const rnn_job *job, const rnn_bias_sums *s) {
    i64 sums = (s->from[0] == s->from[1] ? 1 : 2) * s->directions;
    i64 most = min_of(round_up(ceil_div(sums * s->columns, omp_get_num_threads()), RNN_CPU_LINE), SUM_COLUMNS);
    i64 blocks = ceil_div(s->columns, most);
#pragma omp for schedule(static)
    for (i64 i = 0; i < sums * blocks; i++) {
        i64 sum = i / blocks, first = i % blocks * most;
        sum_columns(type_of(job), s, (int)(sum / s->directions), sum % s->directions, first,
                    min_of(most, s->columns - first));
    }
    return KILN_OK;
}

static kiln_status recur(const rnn_job *job, const rnn_layer *layer) { return FN(rnn_cpu_recur)(job, layer, NULL); }

const rnn_engine FN(rnn_cpu_engine) = {multiply, move, sum_biases, recur, FN(rnn_cpu_recur)};
