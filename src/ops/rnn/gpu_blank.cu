/* Blanks the rings of gpu_exchange.cuh, 16 bytes to a thread. */
#include "blocks/gpu/common.cuh"
#include "ops/rnn/gpu_args.h"

KERNEL(rnn_blank, rnn_blank_args, RNN_HELPER_THREADS, 1) {
    i64 at = (i64)block_id() * RNN_HELPER_THREADS + thread_id();
    if (at < args.pieces) ((bytes16 *)args.rings)[at] = bytes16{{RNN_BLANK, RNN_BLANK, RNN_BLANK, RNN_BLANK}};
}
