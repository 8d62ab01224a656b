/* The end of a forward pass whose keys were split among blocks. */
#include "ops/attention/gpu_finish.cuh"
#include "ops/attention/gpu_merge.cuh"

KERNEL(attention_combine, attention_args, MERGE_THREADS, 1) {
    merged m = merge_parts(args.parts, VALUE, true);
    amaxes seen = {};
    if (m.leads) {
        place query = {(int)m.batch, (int)m.head, (int)m.query};
        bool valid = SINKS && query.row < sequence_at(args, query.batch).queries;
        finish_run(args, query, valid, (int)m.column, m.all.top, m.all.sum, m.all.o, seen);
    }
    publish_amaxes(args, seen);
}
