/* The merge of partial results that the caller brings. */
#include "ops/attention/gpu_merge.cuh"

KERNEL(attention_merge, merge_args, MERGE_THREADS, 1) {
    merged m = merge_parts(args.parts, args.columns, false);
    if (!m.leads) return;
    const i64 *a = args.o_stride, *b = args.lse_stride;
    if (args.lse && !m.column)
        args.lse[m.batch * b[0] + m.head * b[1] + m.query * b[2]] = m.all.top + fast_log(m.all.sum);
    UNROLL
    for (int i = 0; i < MERGE_RUN; i++) m.all.o[i] *= share_of(m.all.sum);
    i64 at = m.batch * a[0] + m.head * a[1] + m.query * a[2] + m.column * a[3];
    if (args.columns) store_numbers(args.o, at, m.all.o, MERGE_RUN, OUT_TYPE);
}
