/* Zeroes each amax that a call wants, for later kernels to raise. */
#include "blocks/gpu/common.cuh"
#include "ops/attention/gpu_args.h"

KERNEL(attention_clear, attention_args, WAVE, 1) {
    follow_last_launch();
    UNROLL
    for (int i = ATTN_AMAX_S; i < ATTN_OPERANDS; i++)
        if ((i <= ATTN_AMAX_O || i >= ATTN_AMAX_DS) && args.data[i] && !thread_id()) *(float *)args.data[i] = 0;
}
