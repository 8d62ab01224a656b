/* The end of a backward pass that was split: a thread adds up the parts of a run of columns, in a fixed order. */
#include "ops/attention/gpu_gradient_parts.cuh"

/* Gives the amax. */
DEVICE u32 store_run(const attention_args &args, int index, place own, int col, const float *sums) {
    u32 amax = 0;
    UNROLL
    for (int i = 0; i < PART_RUN; i++) {
        if (col + i >= (index == ATTN_DV ? VALUE : HEAD)) break;
        i64 at = offset_of(args, index, own) + (col + i) * column_stride(args, index, OUT_RUN);
        raise_amax(amax, sums[i]);
        store_number(args.data[index], at, sums[i] * factor(args, ATTN_SCALE_DQ + index - ATTN_DQ), OUT_TYPE);
    }
    return amax;
}

/* Units are runs of columns (pack), then own rows (tiles), then heads (owners). */
KERNEL(attention_add_parts, attention_args, THREADS, 1) {
    follow_last_launch();
    i64 unit = (i64)block_id() * THREADS + thread_id();
    u32 head_amax = 0, value_amax = 0;
    if (unit < args.schedule.units) {
        int col = (int)take_digit(unit, args.schedule.pack) * PART_RUN;
        int row = (int)take_digit(unit, args.schedule.tiles), head = (int)take_digit(unit, args.schedule.owners);
        place own = {(int)unit, head, row};
        float sums[PART_RUN] = {};
        UNROLL_BY_4
        for (int split = 0; split < (int)args.schedule.splits.value; split++) {
            float part[PART_RUN];
            load_f32(part, gradient_part(args, split, own) + col, PART_RUN);
            UNROLL
            for (int i = 0; i < PART_RUN; i++) sums[i] += part[i];
        }
        if (col < HEAD_PITCH) head_amax = store_run(args, ATTN_DQ + OWN_KEYS, own, col, sums);
        else value_amax = store_run(args, ATTN_DV, own, col - HEAD_PITCH, sums);
    }
    if (HEAD_SUMS) publish_amax(args, ATTN_AMAX_DQ + OWN_KEYS, head_amax);
    if (VALUE_SUMS) publish_amax(args, ATTN_AMAX_DV, value_amax);
}
