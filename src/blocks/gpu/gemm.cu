/* The matrix product with nothing added: see gemm.cuh. */
#include "blocks/gpu/gemm.cuh"

KERNEL(gemm, gemm_args, THREADS, RESIDENT) {
    gemm_job job = gemm_job_of(args);
    gemm_store(args, job, gemm_sum(args, job));
}
