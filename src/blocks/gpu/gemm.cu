/* The matrix product with nothing added: see gemm.cuh. */
#include "blocks/gpu/gemm.cuh"

KERNEL(gemm, gemm_args, BLOCK_THREADS, RESIDENT) { gemm_run(args); }
