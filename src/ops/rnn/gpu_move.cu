/* An rnn_move: a thread takes RUN neighbouring columns of one step of one sequence. */
#include "blocks/gpu/common.cuh"
#include "blocks/philox_inline.h"
#include "ops/rnn/gpu_args.h"

DEVICE elem *view_at(const rnn_view &view, i64 start, i64 sequence, i64 column) {
    return (elem *)view.data + start * view.step + sequence * view.sequence + column * view.column;
}

KERNEL(rnn_mover, rnn_move_args, RNN_HELPER_THREADS, 1) {
    const rnn_move &m = args.move;
    i64 t = (i64)block_id() * RNN_HELPER_THREADS + thread_id();
    u64 seed = m.seed + (m.more_seed ? m.more_seed[0] | (u64)m.more_seed[1] << 32 : 0);
    if (!t && m.saved_seed) m.saved_seed[0] = (u32)seed, m.saved_seed[1] = (u32)(seed >> 32);
    i64 column = take_digit(t, args.runs) * RUN, sequence = take_digit(t, args.batch);
    if (t >= m.time.steps || sequence >= m.time.batch) return;

    bool live = !m.time.lengths || t < m.time.lengths[sequence];
    if (!live && (m.time.starts || !m.to.fills)) return;
    i64 start = m.time.starts ? m.time.starts[t] : t;
    float sums[RUN], term[RUN];
    UNROLL
    for (int i = 0; i < RUN; i++) sums[i] = live ? 0 : m.to.padding;
    for (int k = 0; live && k < m.terms; k++) {
        load_f32(term, view_at(m.from, start, sequence, k * m.width + column), RUN);
        UNROLL
        for (int i = 0; i < RUN; i++) sums[i] += term[i];
    }
    if (live && m.drops) {
        dropout_rule rule = dropout_rule_of(m.probability, seed, m.layer);
        u64 element = ((m.time.starts ? start : t * m.time.batch) + sequence) * m.width + column;
        u32 kept = dropout_kept(rule, element / DROPOUT_BLOCK) >> element % DROPOUT_BLOCK;
        UNROLL
        for (int i = 0; i < RUN; i++) sums[i] *= kept >> i & 1 ? rule.gain : 0;
    }
    store_f32(view_at(m.to, start, sequence, column), sums, RUN);
}
