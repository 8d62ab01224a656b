/* The end of a forward pass whose keys were split among blocks. */
#include "ops/attention/gpu_finish.cuh"
#include "ops/attention/gpu_merge.cuh"

KERNEL(attention_combine, attention_args, MERGE_THREADS, 1) {
    follow_last_launch();
    merged m = merge_parts(args.parts, VALUE);
    u32 amax_s = 0, amax_o = 0;
    if (m.leads) {
        place query = {(int)m.batch, (int)m.head, (int)m.query};
        bool valid = SINKS && query.row < sequence_at(args, query.batch).queries;
        float gain = finish_row(args, query, valid, !m.column, m.all.top, m.all.sum, amax_s);
        UNROLL
        for (int i = 0; i < PART_RUN; i++) {
            if (m.column + i >= VALUE) break;
            float value = gain == 0 ? 0 : m.all.o[i] * gain;
            i64 at = offset_of(args, ATTN_O, query) + (m.column + i) * column_stride(args, ATTN_O, OUT_RUN);
            raise_amax(amax_o, value);
            store_number(args.data[ATTN_O], at, value * factor(args, ATTN_SCALE_O), OUT_TYPE);
        }
    }
    publish_amax(args, ATTN_AMAX_S, amax_s);
    publish_amax(args, ATTN_AMAX_O, amax_o);
}
