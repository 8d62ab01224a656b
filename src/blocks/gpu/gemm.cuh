/* Any product that gemm_args.h can describe. A kernel of BLOCK_THREADS threads calls gemm_run(args).
 * Tile:  TILE_M x TILE_N sums, shared by WAVES_M x WAVES_N waves; WAVES_K such sets each take a slice of every step.
 *        The waves take turns at the rows, 16 each.
 * Flow:  steps of TILE_K pass through a ring of STAGES shared tiles to one of two main loops. At the end the sums cross
 *        shared memory, so that each thread stores runs of neighbouring outputs.
 * Needs: n is the axis on which the output is contiguous; the host exchanges a and b to make it so. */
#pragma once

#include "blocks/gpu/gemm_job.cuh"
#include "blocks/gpu/gemm_store.cuh"

#if HOPPER
#include "blocks/gpu/gemm_loop_hopper.cuh"
#else
#include "blocks/gpu/gemm_loop.cuh"
#endif
